"""Rooted patterns: trees over `length` positions, with the root at position 0.

In step s, a member forwards chunk s - 1 and receives chunk s, so the chunks are pipelined.

CHAIN    Each position is the parent of the next.
TREE     An in-order binary tree below the root. Subtrees are contiguous, and odd positions are
         leaves.
STAR     The root is the parent of all other positions.
SCATTER  A STAR whose edges each carry only the child's block.
"""

from rascnet.jit import kernel
from rascnet.tasks.collectives.plan import CHAIN, TREE


@kernel
def get_parent(pattern: int, length: int, position: int) -> int:
    if pattern == CHAIN:
        return position - 1
    if pattern != TREE:
        return 0
    lowest_bit = position & -position
    parent = (position - lowest_bit) | (lowest_bit << 1)
    return parent if parent < length else position - lowest_bit


@kernel
def count_children(pattern: int, length: int, position: int) -> int:
    has_successor = int(position + 1 < length)
    if pattern == CHAIN:
        return has_successor
    if pattern != TREE:
        return length - 1 if position == 0 else 0
    return 0 if position & 1 else int(position > 0) + has_successor


@kernel
def get_child(pattern: int, length: int, position: int, index: int) -> int:
    if pattern != TREE:
        return position + 1 + index
    lowest_bit = position & -position
    if position > 0 and index == 0:
        return position - (lowest_bit >> 1)
    distance = 1
    while 2 * distance != lowest_bit and position + 2 * distance < length:
        distance *= 2
    return position + distance
