"""A member's progress through a collective, whose messages are created as they become due."""

from rascnet.jit import clear_record, kernel, noinline_kernel
from rascnet.runtime.pool import (
    NULL_SLOT,
    allocate_block,
    allocate_slot,
    append_slot,
    free_block,
    free_slot,
    pop_slot,
)
from rascnet.tasks.analysis.plans import get_first_message
from rascnet.tasks.collectives.plan import Plan
from rascnet.tasks.collectives.steps import (
    count_receives,
    count_sends,
    count_steps,
    get_send_bytes,
    get_send_peer,
    get_send_step,
)
from rascnet.tasks.executor.messages import create_message, insert_in_order, submit_message
from rascnet.tasks.executor.operations import (
    add_activity,
    complete_operation,
    get_operation,
    get_state,
    set_local_timer,
)
from rascnet.tasks.executor.records import (
    COLLECTIVE_END,
    NONE,
    STEP_DELAY_END,
    Executor,
    Operation,
    Rank,
)


@kernel
def _get_plan(rank: Rank, index: int) -> Plan:
    return rank.job.plans.records[get_operation(rank, index).plan]


@kernel
def _get_membership(rank: Rank, operation: Operation) -> tuple[int, int]:
    """Return the start of the group in `JobState.members`, and the rank's position in the group."""
    index = rank.job.rank_members[rank.first_group + operation.group_slot]
    first_member = rank.job.members[index].first_member
    return first_member, index - first_member


@noinline_kernel
def _find_run(executor: Executor, rank: Rank, index: int, round_number: int) -> int:
    """Return the slot of the run of collective `index` in a round, creating it if necessary."""
    state = get_state(rank, index)
    slot = state.first_run
    while slot != NULL_SLOT and executor.runs[slot].round_number != round_number:
        slot = executor.runs[slot].next_run
    if slot != NULL_SLOT:
        return slot
    slot, lane_count = allocate_slot(executor.run_pool), _get_plan(rank, index).lane_count
    run = executor.runs[slot]
    clear_record(run)
    run.operation, run.round_number, run.unfinished_lanes = index, round_number, lane_count
    run.next_run, state.first_run = state.first_run, slot
    run.first_lane = allocate_block(executor.lane_pool, lane_count)
    for lane in executor.lanes.subspan(run.first_lane, lane_count):
        clear_record(lane)
        lane.run, lane.step = slot, NONE
    return slot


@noinline_kernel
def start_collective(executor: Executor, rank: Rank, index: int) -> None:
    job, operation = rank.job, get_operation(rank, index)
    if _get_plan(rank, index).lane_count == 0:
        complete_operation(executor, rank, index, NONE)
        return
    add_activity(rank.collective_time, 1, executor.now_ps)
    run = executor.runs[_find_run(executor, rank, index, rank.started_rounds)]
    run.latest_start_ps, run.cause = executor.now_ps, rank.first_instance + index
    first_member, member = _get_membership(rank, operation)
    first_number = job.members[first_member].first_message + operation.earlier_messages
    for lane in range(run.unfinished_lanes):
        offset = get_first_message(job.plans, operation.plan, member, lane)
        executor.lanes[run.first_lane + lane].next_number = first_number + offset
        activate_lane(executor, rank, run.first_lane + lane)


@kernel
def activate_lane(executor: Executor, rank: Rank, slot: int) -> None:
    append_slot(executor.lane_pool, rank.active_lanes, slot)


@noinline_kernel
def advance_lane(executor: Executor, rank: Rank) -> None:
    """Let the first active lane enter its next step if it can, and send at most one message."""
    slot = rank.active_lanes.first
    lane = executor.lanes[slot]
    is_step_complete = lane.next_send == lane.send_count and lane.missing_messages == 0
    if is_step_complete and not _enter_next_step(executor, rank, slot):
        return
    if lane.next_send < lane.send_count:
        _send_next_message(executor, rank, slot)
    if lane.next_send == lane.send_count and lane.missing_messages:
        lane.is_waiting = True
        pop_slot(executor.lane_pool, rank.active_lanes)


@kernel
def _enter_next_step(executor: Executor, rank: Rank, slot: int) -> bool:
    """Return True if the lane stays active: it has neither ended nor begun a step's delay."""
    lane = executor.lanes[slot]
    run = executor.runs[lane.run]
    plan = _get_plan(rank, run.operation)
    lane.step += 1
    if lane.step == count_steps(plan):
        pop_slot(executor.lane_pool, rank.active_lanes)
        _end_lane(executor, rank, lane.run)
        return False
    _, member = _get_membership(rank, get_operation(rank, run.operation))
    lane.next_send, lane.send_count = 0, count_sends(plan, member, slot - run.first_lane, lane.step)
    lane.missing_messages = count_receives(plan, member, slot - run.first_lane, lane.step)
    early, pool = lane.early_messages, executor.message_pool
    while early.first != NULL_SLOT and executor.messages[early.first].order == lane.step:
        free_slot(pool, pop_slot(pool, early))
        lane.missing_messages -= 1
    if lane.send_count and plan.step_ps and not rank.failure:
        pop_slot(executor.lane_pool, rank.active_lanes)
        set_local_timer(executor, rank, STEP_DELAY_END, slot, executor.now_ps + plan.step_ps)
        return False
    return True


@kernel
def _send_next_message(executor: Executor, rank: Rank, lane_slot: int) -> None:
    job, lane = rank.job, executor.lanes[lane_slot]
    run = executor.runs[lane.run]
    operation, plan = get_operation(rank, run.operation), _get_plan(rank, run.operation)
    first_member, member = _get_membership(rank, operation)
    lane_index, step, index = lane_slot - run.first_lane, lane.step, lane.next_send
    peer = job.members[first_member + get_send_peer(plan, member, lane_index, step, index)]
    size_bytes = get_send_bytes(plan, member, lane_index, step, index)
    slot = create_message(executor, rank, peer.rank, lane.next_number, size_bytes)
    message = executor.messages[slot]
    message.operation = job.collective_indices[peer.first_collective + operation.ordinal]
    message.run, message.lane = lane.run, lane_index
    message.order = get_send_step(plan, member, lane_index, step, index)
    message.latest_start_ps, message.cause = run.latest_start_ps, run.cause
    lane.next_send += 1
    lane.next_number += 1
    run.unsent_messages += 1
    submit_message(executor, slot)


@kernel
def receive_collective_data(executor: Executor, slot: int) -> None:
    message = executor.messages[slot]
    rank = message.receiver
    run = executor.runs[_find_run(executor, rank, message.operation, message.round_number)]
    if message.latest_start_ps > run.latest_start_ps:
        run.latest_start_ps, run.cause = message.latest_start_ps, message.cause
    lane_slot = run.first_lane + message.lane
    lane = executor.lanes[lane_slot]
    if message.order != lane.step:
        insert_in_order(executor, lane.early_messages, slot)
        return
    free_slot(executor.message_pool, slot)
    lane.missing_messages -= 1
    if lane.missing_messages == 0 and lane.is_waiting:
        lane.is_waiting = False
        activate_lane(executor, rank, lane_slot)


@kernel
def _end_lane(executor: Executor, rank: Rank, run_slot: int) -> None:
    run = executor.runs[run_slot]
    run.unfinished_lanes -= 1
    if run.unfinished_lanes == 0 and run.unsent_messages == 0:
        if run.sent_ps > executor.now_ps:
            set_local_timer(executor, rank, COLLECTIVE_END, run_slot, run.sent_ps)
        else:
            end_collective(executor, rank, run_slot)


@noinline_kernel
def end_collective(executor: Executor, rank: Rank, slot: int) -> None:
    """Complete the run in `slot`, which has received and transmitted all its messages."""
    run = executor.runs[slot]
    state = get_state(rank, run.operation)
    if state.first_run == slot:
        state.first_run = run.next_run
    else:
        previous = executor.runs[state.first_run]
        while previous.next_run != slot:
            previous = executor.runs[previous.next_run]
        previous.next_run = run.next_run
    add_activity(rank.collective_time, -1, executor.now_ps)
    rank.bus_bytes += rank.job.plans.bus_bytes[get_operation(rank, run.operation).plan]
    rank.bus_time_ps = rank.collective_time.total_ps
    complete_operation(executor, rank, run.operation, run.cause)
    free_block(executor.lane_pool, run.first_lane, _get_plan(rank, run.operation).lane_count)
    free_slot(executor.run_pool, slot)
