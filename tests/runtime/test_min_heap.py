"""The binary heap against a sorted list."""

import numpy as np
import pytest

from rascnet.jit import Span, kernel, zeros
from rascnet.runtime.min_heap import HeapEntry, MinHeap, pop_minimum, push_entry


@kernel
def pop_to_span(heap: MinHeap, output: Span[int]) -> None:
    output[0], output[1] = pop_minimum(heap)


@pytest.mark.parametrize("max_key", [3, 2**62])
def test_heap_pops_every_entry_once_in_key_order(max_key):
    rng, capacity = np.random.default_rng(1), 50
    heap, output, expected = MinHeap(entries=zeros(HeapEntry, capacity)), zeros(int, 2), []

    # The first phase fills the heap, and the second drains it.
    for value, push_probability in enumerate([0.7] * 300 + [0.3] * 300):
        if not expected or (len(expected) < capacity and rng.random() < push_probability):
            expected.append((int(rng.integers(-max_key, max_key)), value))
            push_entry(heap, *expected[-1])
        else:
            pop_to_span(heap, output)
            assert output[0] == min(expected)[0]
            expected.remove(tuple(output))
        assert heap.size == len(expected)
