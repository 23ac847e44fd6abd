"""Symmetric patterns. The data is split into `length` blocks, and position p owns block p.

A reduction ends with each block's sum at its owner. The reverse copies each block to all positions.

RING      `length` - 1 steps; each passes one block to the next position.
DIRECT    One step with a message to every other position.
PAIRWISE  The messages of DIRECT, one per step.
DOUBLING  ceil(log2(`length`)) steps at distances 1, 2, 4, ..., or the reverse in a reduction.
CYCLE     One message with all blocks to the next position.
"""

from rascnet.jit import kernel
from rascnet.tasks.collectives.plan import CYCLE, DIRECT, DOUBLING, PAIRWISE, RING, Phase


def count_symmetric_steps(pattern: int, length: int) -> int:
    if pattern == DOUBLING:
        return (length - 1).bit_length()
    return length - 1 if pattern in (RING, PAIRWISE) else 1


@kernel
def _get_doubling_distance(phase: Phase, step: int) -> int:
    return 1 << (phase.step_count - 1 - step if phase.is_reduction else step)


@kernel
def get_peer_position(phase: Phase, length: int, position: int, step: int, index: int) -> int:
    offset = 1
    if phase.pattern == DIRECT or phase.pattern == PAIRWISE:
        offset += step + index
    elif phase.pattern == DOUBLING:
        distance = _get_doubling_distance(phase, step)
        offset = distance if phase.is_reduction else length - distance
    return (position + offset) % length


@kernel
def get_first_block(phase: Phase, length: int, position: int, step: int, index: int) -> int:
    """Return the first of the cyclically consecutive blocks in a message."""
    if phase.pattern == RING:
        return (position + length - step - phase.is_reduction) % length
    if phase.is_reduction:
        return get_peer_position(phase, length, position, step, index)
    return position


@kernel
def count_blocks(phase: Phase, length: int, step: int) -> int:
    """Return the number of blocks in each message of `step`."""
    if phase.pattern == DOUBLING:
        distance = _get_doubling_distance(phase, step)
        return min(distance, length - distance)
    return length if phase.pattern == CYCLE else 1
