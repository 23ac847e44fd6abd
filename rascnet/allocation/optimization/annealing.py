"""Deterministic simulated annealing for the batch placement program.

A solver is slow to find tight packings, but often bounds them quickly. This search accepts one
request more than fits, and then anneals until the overflow is zero.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.records import NO_INDEX
from rascnet.jit import I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.runtime.rng import hash64, uniform_float, uniform_int

MAX_STEPS = 2_000_000
_STEPS_PER_COOLING_CYCLE = 200_000
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.02, 0.002
"""Fractions of the largest capacity."""
_OVERFLOW_TOLERANCE = 1e-7


class Packing(Struct):
    first_column: Span[I32]
    """Index of each request's first column. Every request has at least one column."""
    first_entry: Span[I32]
    """Index in `rows` and `values` of each column's first entry."""
    rows: Span[I32]
    values: Span[float]
    excess: Span[float]
    """Load minus capacity, by row."""
    overflow: float
    chosen: Span[I32]
    best: Span[I32]
    """Each request's column in the best feasible packing, or NO_INDEX."""
    order: Span[I32]
    """Request indices, of which the first `accepted_count` are accepted."""
    accepted_count: int


def anneal_packing(
    matrix: Any, capacity: Any, request: NDArray[np.int64], max_count: int
) -> NDArray[np.int64]:
    """Return up to `max_count` columns of the CSC `matrix` whose sum is within `capacity`.

    `request` maps columns to requests. At most one column is selected per request.
    """
    first_columns = np.unique(request, return_index=True)[1]
    packing = Packing(
        first_column=to_span(I32, np.append(first_columns, len(request))),
        first_entry=to_span(I32, matrix.indptr),
        rows=to_span(I32, matrix.indices),
        values=to_span(float, matrix.data),
        excess=to_span(float, -capacity),
        chosen=zeros(I32, len(first_columns)),
        best=to_span(I32, np.full(len(first_columns), NO_INDEX)),
        order=to_span(I32, np.arange(len(first_columns))),
    )
    _run_annealing(packing, min(max_count, len(first_columns)), float(capacity.max()), MAX_STEPS)
    best = as_array(packing.best).astype(np.int64)
    return np.array(best[best != NO_INDEX])


@noinline_kernel
def _run_annealing(packing: Packing, max_count: int, scale: float, max_steps: int) -> None:
    for step in range(max_steps):
        if packing.overflow > _OVERFLOW_TOLERANCE:
            cycle_fraction = step % _STEPS_PER_COOLING_CYCLE / _STEPS_PER_COOLING_CYCLE
            _try_move(
                packing,
                hash64(0, step),
                scale
                * (
                    _INITIAL_TEMPERATURE
                    + (_FINAL_TEMPERATURE - _INITIAL_TEMPERATURE) * cycle_fraction
                ),
            )
            continue
        packing.best.fill(NO_INDEX)
        for request in packing.order.subspan(0, packing.accepted_count):
            packing.best[request] = packing.chosen[request]
        if packing.accepted_count == max_count:
            return
        request = packing.order[packing.accepted_count]
        packing.chosen[request] = packing.first_column[request]
        _apply_column(packing, packing.chosen[request], 1)
        packing.accepted_count += 1


@kernel
def _try_move(packing: Packing, key: int, temperature: float) -> None:
    """Propose a new column for a random request. An unaccepted request replaces an accepted one."""
    order, prior_overflow = packing.order, packing.overflow
    entering = uniform_int(hash64(key, 0), len(order))
    leaving = (
        entering
        if entering < packing.accepted_count
        else uniform_int(hash64(key, 1), packing.accepted_count)
    )
    request, old_column = order[entering], packing.chosen[order[leaving]]
    first = packing.first_column[request]
    new_column = first + uniform_int(hash64(key, 2), packing.first_column[request + 1] - first)
    _apply_column(packing, old_column, -1)
    _apply_column(packing, new_column, 1)
    if packing.overflow - prior_overflow <= -temperature * math.log(
        1 - uniform_float(hash64(key, 3))
    ):
        packing.chosen[request] = new_column
        order[entering], order[leaving] = order[leaving], request
    else:
        _apply_column(packing, new_column, -1)
        _apply_column(packing, old_column, 1)
        packing.overflow = prior_overflow


@kernel
def _apply_column(packing: Packing, column: int, sign: int) -> None:
    change = 0.0
    for entry in range(packing.first_entry[column], packing.first_entry[column + 1]):
        old_excess = packing.excess[packing.rows[entry]]
        new_excess = packing.excess[packing.rows[entry]] = old_excess + sign * packing.values[entry]
        change += max(new_excess, 0.0) - max(old_excess, 0.0)
    packing.overflow += change
