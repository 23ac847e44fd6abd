"""The kernels that expand a plan: the messages that a member sends and awaits in each step.

A lane enters a step when its previous step has received all its messages. A message is received on
the lane that sent it, in the step that `get_send_step` returns.
"""

from rascnet.jit import kernel, noinline_kernel
from rascnet.tasks.collectives.plan import (
    CHAIN,
    DIRECT,
    SCATTER,
    Phase,
    Plan,
    count_block_bytes,
    get_member_at,
    get_position,
)
from rascnet.tasks.collectives.rooted import count_children, get_child, get_parent
from rascnet.tasks.collectives.symmetric import count_blocks, get_first_block, get_peer_position


@kernel
def count_steps(plan: Plan) -> int:
    return plan.step_count


@noinline_kernel
def count_sends(plan: Plan, member: int, lane: int, step: int) -> int:
    phase = plan.phases[find_phase_index(plan, lane, step)]
    if _is_rooted(phase) and step == phase.first_step:
        return 0
    return _count_peers(plan, phase, member, phase.is_reduction)


@noinline_kernel
def count_receives(plan: Plan, member: int, lane: int, step: int) -> int:
    phase = plan.phases[find_phase_index(plan, lane, step)]
    if _is_rooted(phase) and step == phase.first_step + phase.chunk_count:
        return 0
    return _count_peers(plan, phase, member, not phase.is_reduction)


@noinline_kernel
def get_send_peer(plan: Plan, member: int, lane: int, step: int, index: int) -> int:
    phase = plan.phases[find_phase_index(plan, lane, step)]
    axis = plan.axes[phase.axis]
    position = get_position(axis, member)
    if not _is_rooted(phase):
        peer = get_peer_position(phase, axis.length, position, step - phase.first_step, index)
    elif phase.is_reduction:
        peer = get_parent(phase.pattern, axis.length, position)
    else:
        peer = get_child(phase.pattern, axis.length, position, index)
    return get_member_at(axis, member, peer)


@noinline_kernel
def get_send_step(plan: Plan, member: int, lane: int, step: int, index: int) -> int:
    """Return the step in which the peer awaits the message."""
    return step - 1 if _is_rooted(plan.phases[find_phase_index(plan, lane, step)]) else step


@noinline_kernel
def get_send_bytes(plan: Plan, member: int, lane: int, step: int, index: int) -> int:
    phase = plan.phases[find_phase_index(plan, lane, step)]
    axis, phase_step = plan.axes[phase.axis], step - phase.first_step
    position = get_position(axis, member)
    if phase.pattern == SCATTER:
        child = position if phase.is_reduction else index + 1
        return count_block_bytes(phase.size_bytes, axis.length, child, 1)
    if _is_rooted(phase):
        return count_block_bytes(phase.size_bytes, phase.chunk_count, phase_step - 1, 1)
    block = get_first_block(phase, axis.length, position, phase_step, index)
    if len(plan.cumulative_fractions):
        return _count_skewed_block_bytes(plan, phase.size_bytes, block)
    segment_bytes = phase.size_bytes
    for outer_axis in plan.axes.subspan(
        phase.first_outer_axis, phase.axis - phase.first_outer_axis
    ):
        owned_block = get_position(outer_axis, member)
        segment_bytes = count_block_bytes(segment_bytes, outer_axis.length, owned_block, 1)
    block_count = count_blocks(phase, axis.length, phase_step)
    return count_block_bytes(segment_bytes, axis.length, block, block_count)


@kernel
def find_phase_index(plan: Plan, lane: int, step: int) -> int:
    index = lane * plan.phases_per_lane
    while step >= plan.phases[index].first_step + plan.phases[index].step_count:
        index += 1
    return index


@kernel
def _is_rooted(phase: Phase) -> bool:
    return phase.pattern >= CHAIN


@kernel
def _count_peers(plan: Plan, phase: Phase, member: int, is_toward_root: bool) -> int:
    """Return the number of members with which `member` communicates in one direction."""
    axis = plan.axes[phase.axis]
    if not _is_rooted(phase):
        return axis.length - 1 if phase.pattern == DIRECT else 1
    for outer_index in range(phase.first_outer_axis, phase.axis):
        if get_position(plan.axes[outer_index], member) != 0:
            return 0
    position = get_position(axis, member)
    if is_toward_root:
        return int(position != 0)
    return count_children(phase.pattern, axis.length, position)


@kernel
def _count_skewed_block_bytes(plan: Plan, size_bytes: int, block: int) -> int:
    """Return 1 plus the block's fraction of the bytes that remain after 1 for each member."""
    fractions, shared_bytes = plan.cumulative_fractions, size_bytes - plan.member_count
    return 1 + int(shared_bytes * fractions[block + 1]) - int(shared_bytes * fractions[block])
