"""Operations that compile to a few machine instructions.

The Python bodies are reference implementations. `backend.instructions` and `backend.vectors`
generate the code that kernels run.
"""

import math
import os
from typing import cast

from rascnet.jit.structs import F32, Span, Struct, T

LANES = 64
SUM_LANES = 48
VECTOR_LANES = 32


def copy_record(destination: Struct, source: Struct) -> None:
    """Overwrite `destination` with `source`, a record of the same type."""
    destination._memory[:] = source._memory


def clear_record(record: Struct) -> None:
    """Set every field of `record` to zero."""
    record._memory[:] = 0


def get_record_index(records: Span[T], record: T) -> int:
    """Return the index of `record`, which must be an element of `records`."""
    first, element = cast(Struct, records[0]), cast(Struct, record)
    return (element.address - first.address) // element._memory.nbytes


def prefetch(record: object) -> None:
    """Prefetch all cache lines of the struct `record`, or the first cache line if it is a span."""


def is_set(pointer: object) -> bool:
    """Return True if `pointer`, a struct or kernel field, is not null."""
    return pointer is not None


def is_finite(value: float) -> bool:
    """Return `math.isfinite(value)`, which the compiler may assume to hold in a built-in kernel."""
    return math.isfinite(value)


def select(condition: bool, if_true: T, if_false: T) -> T:
    """Return `if_true` or `if_false` without a branch, for an unpredictable `condition`."""
    return if_true if condition else if_false


def likely(condition: bool) -> bool:
    """Return `condition`, with a hint to the compiler that it is usually true."""
    return condition


def unlikely(condition: bool) -> bool:
    """Return `condition`, with a hint to the compiler that it is usually false."""
    return condition


def fetch_add(counter: Span[int], increment: int) -> int:
    """Atomically add `increment` to `counter[0]`, and return its previous value. It is a fence."""
    counter[0] += increment
    return counter[0] - increment


def memory_fence() -> None:
    """Keep other threads' view of the earlier and later loads, and of the stores, in order."""


def yield_thread() -> None:
    """Offer this thread's core to another thread."""
    os.sched_yield()


def multiply_high(first: int, second: int) -> int:
    """Return the high 64 bits of the unsigned product of `first` and `second`."""
    return (first % 2**64) * (second % 2**64) >> 64


def sort_lanes(values: Span[int], destination: Span[int]) -> None:
    """Sort up to LANES `values` into `destination`, padded to LANES with the maximum int64.

    The memory behind `values` must be readable for LANES elements.
    """
    for lane, value in enumerate(sorted([*values, *[2**63 - 1] * (LANES - len(values))])):
        destination[lane] = value


def sort_bitonic_lanes(values: Span[int]) -> None:
    """Sort LANES `values` in place. They must be bitonic: a rotation of a rise and then a fall."""
    sort_lanes(values, values)


def compare_exchange_lanes(low: Span[int], high: Span[int]) -> None:
    """For each of LANES lanes, store the minimum in `low` and the maximum in `high`."""
    for lane in range(LANES):
        low[lane], high[lane] = sorted((low[lane], high[lane]))


def compare_exchange_mirrored(low: Span[int], high: Span[int]) -> None:
    """Compare and exchange `low[i]` with `high[LANES - 1 - i]`, storing the minimum in `low`."""
    for lane in range(LANES):
        low[lane], high[LANES - 1 - lane] = sorted((low[lane], high[LANES - 1 - lane]))


def add_scaled_rows(
    sums: Span[float],
    base: Span[float],
    table: Span[F32],
    starts: Span[int],
    ends: Span[int],
    factors: Span[float],
) -> None:
    """Set up to SUM_LANES `sums` to `base` (0 if empty) plus a weighted sum of rows of `table`.

    `starts` contains each row's offset in `table`. Group g comprises `starts[ends[g - 1]:ends[g]]`,
    is summed in single precision, and is then multiplied by `factors[g]`.
    """
    for lane in range(len(sums)):
        rows = [table[start + lane] for start in starts]
        groups = zip([0, *ends], ends, factors, strict=False)
        total = sum(factor * sum(rows[first:end]) for first, end, factor in groups)
        sums[lane] = total + (base[lane] if len(base) else 0.0)


def add_scaled_vector(sums: Span[F32], values: Span[F32], factor: float) -> None:
    """Add VECTOR_LANES `values`, multiplied by `factor`, to `sums`, in single precision."""
    for lane in range(VECTOR_LANES):
        sums[lane] += factor * values[lane]


def fmin(first: float, second: float) -> float:
    """Return the minimum of `first` and `second`. Unlike `min`, it vectorises in a reduction."""
    return min(first, second)


def bit_length(value: int) -> int:
    """Return the number of bits needed to represent the non-negative `value`."""
    return value.bit_length()


def count_trailing_zeros(value: int) -> int:
    """Return the index of the lowest set bit of `value`, or 64 if `value` is 0."""
    return (value & -value).bit_length() - 1 if value else 64
