"""The slot pool and its queues against a set and a deque."""

from collections import deque

import numpy as np
import pytest

from rascnet.errors import LimitError
from rascnet.jit import I32, Span, Struct, zeros
from rascnet.runtime.pool import (
    NULL_SLOT,
    Pool,
    SlotQueue,
    StopRequest,
    allocate_block,
    allocate_slot,
    append_slot,
    copy_queue_slots,
    free_block,
    free_slot,
    pop_slot,
    prepend_slot,
)


class Owner(Struct):
    values: Span[int]


def create_pool(margin, max_slots=1 << 20):
    return Pool(StopRequest(), "test slots", margin, max_slots)


def test_allocated_blocks_never_overlap():
    pool, rng = create_pool(margin=16), np.random.default_rng(1)
    blocks, allocated_slots = [], {NULL_SLOT}

    for _ in range(2000):
        if blocks and rng.random() < 0.45:
            block = blocks.pop(rng.integers(len(blocks)))
            free_block(pool, block.start, len(block))
            allocated_slots -= set(block)
        else:
            length = int(rng.integers(1, 17))
            first_slot = allocate_block(pool, length)
            blocks.append(range(first_slot, first_slot + length))
            assert allocated_slots.isdisjoint(blocks[-1])
            assert blocks[-1].stop <= len(pool.next_slot)
            allocated_slots |= set(blocks[-1])
            pool.grow()


def test_freed_slots_are_reused_in_lifo_order():
    pool = create_pool(margin=1)
    assert [allocate_slot(pool) for _ in range(3)] == [1, 2, 3]

    free_slot(pool, 1)
    free_slot(pool, 3)

    assert [allocate_slot(pool) for _ in range(3)] == [3, 1, 4]


@pytest.mark.parametrize("margin", [1, 5, 40])
def test_growth_is_requested_when_fewer_than_margin_slots_remain(margin):
    pool = create_pool(margin)

    for _ in range(len(pool.next_slot) - margin - 1):
        allocate_slot(pool)
    assert not pool.stop_request.is_requested
    allocate_slot(pool)

    assert pool.stop_request.is_requested and pool.stop_request.needs_growth


def test_growth_preserves_attached_arrays_and_stops_at_limit():
    pool, owner = create_pool(margin=1), Owner()
    pool.attach(owner, "values", width=2)
    pool.limit_capacity(170, "limited slots")
    pool.limit_capacity(1000, "ignored slots")

    with pytest.raises(LimitError, match="limit of 160 limited slots"):
        for _ in range(200):
            slot = allocate_slot(pool)
            owner.values[2 * slot : 2 * slot + 2] = slot
            pool.grow()

    assert owner.values.tolist() == np.repeat(range(160), 2).tolist()


def test_queues_sharing_one_pool_match_deques():
    pool, rng, slots = create_pool(margin=1), np.random.default_rng(2), zeros(I32, 1000)
    pairs = [(SlotQueue(), deque()) for _ in range(3)]

    for index, operation in rng.integers(0, (3, 4), (1000, 2)):
        queue, expected = pairs[index]
        if operation == 0:
            expected.append(allocate_slot(pool))
            append_slot(pool, queue, expected[-1])
        elif operation == 1:
            expected.appendleft(allocate_slot(pool))
            prepend_slot(pool, queue, expected[0])
        elif expected:
            assert pop_slot(pool, queue) == expected[0]
            free_slot(pool, expected.popleft())
        pool.grow()

        count = copy_queue_slots(pool, queue, slots, 2)
        assert slots[2:count].tolist() == list(expected)
