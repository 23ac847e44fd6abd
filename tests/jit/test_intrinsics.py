"""Each intrinsic's machine code against a Python or NumPy reference."""

import itertools

import numpy as np
import pytest

from rascnet.jit import (
    F32,
    I32,
    Span,
    Struct,
    bit_length,
    clear_record,
    copy_record,
    count_trailing_zeros,
    fmin,
    get_record_index,
    is_set,
    kernel,
    likely,
    multiply_high,
    prefetch,
    select,
    to_span,
    unlikely,
    zeros,
)
from rascnet.jit.intrinsics import (
    LANES,
    SUM_LANES,
    VECTOR_LANES,
    add_scaled_rows,
    add_scaled_vector,
    compare_exchange_lanes,
    compare_exchange_mirrored,
    sort_bitonic_lanes,
    sort_lanes,
)

MAX_INT64 = 2**63 - 1
NON_NEGATIVE = [0, MAX_INT64, *(2**shift + delta for shift in range(63) for delta in (-1, 0, 1))]
SIGNED = [-(2**63), -(2**32), -1, 0, 1, 3, 2**32, 0x123456789ABCDEF, MAX_INT64]


class Record(Struct):
    """The size, 24 bytes, is not a power of two."""

    key: int
    weight: float
    count: I32


class Holder(Struct):
    record: Record


def create_records(count):
    records = zeros(Record, count)
    records[:] = [(index + 1, index + 0.5, -index - 1) for index in range(count)]
    return records


def generate_keys(count, seed):
    """Return random int64 keys that include duplicates and both extremes."""
    rng = np.random.default_rng(seed)
    return rng.choice(np.append(rng.integers(-(2**63), MAX_INT64, 100), SIGNED), count)


def test_bit_length_matches_python():
    @kernel
    def get_bit_length(value: int) -> int:
        return bit_length(value)

    for value in NON_NEGATIVE:
        assert get_bit_length(value) == bit_length(value) == len(f"{value:b}".lstrip("0"))


def test_count_trailing_zeros_matches_binary_string():
    @kernel
    def count_zeros(value: int) -> int:
        return count_trailing_zeros(value)

    for value in NON_NEGATIVE + SIGNED:
        expected = 64 - len(f"{value % 2**64:064b}".rstrip("0"))
        assert count_zeros(value) == count_trailing_zeros(value) == expected


def test_multiply_high_treats_operands_as_unsigned():
    @kernel
    def multiply(first: int, second: int) -> int:
        return multiply_high(first, second)

    assert multiply(-1, 10) == 9
    for first, second in itertools.product(SIGNED, repeat=2):
        assert multiply(first, second) % 2**64 == multiply_high(first, second)


def test_fmin_matches_min():
    @kernel
    def get_minimum(first: float, second: float) -> float:
        return fmin(first, second)

    for first, second in itertools.product([-np.inf, -1.5, 0.0, 1e-300, 2.0, np.inf], repeat=2):
        assert get_minimum(first, second) == min(first, second)


def test_select_matches_conditional_expression():
    @kernel
    def select_values(condition: bool, records: Span[Record]) -> float:
        record = select(condition, records[0], records[1])
        return select(condition, 100, 200) + select(condition, 0.25, 0.75) + record.key

    records = create_records(2)

    assert (select_values(True, records), select_values(False, records)) == (101.25, 202.75)


def test_branch_hints_preserve_condition():
    @kernel
    def encode_hints(condition: bool) -> int:
        return (1 if likely(condition) else 0) + (2 if unlikely(condition) else 0)

    assert (encode_hints(True), encode_hints(False)) == (3, 0)


def test_is_set_detects_null_pointer():
    @kernel
    def has_record(holder: Holder) -> bool:
        return is_set(holder.record)

    holder = Holder()
    assert not has_record(holder)
    holder.record = Record()
    assert has_record(holder)
    holder.record = None
    assert not has_record(holder)


def test_copy_and_clear_modify_exactly_one_record():
    @kernel
    def move_record(records: Span[Record], destination: int, source: int) -> None:
        copy_record(records[destination], records[source])
        clear_record(records[source])

    records, expected = create_records(5), create_records(5).tolist()
    expected[1], expected[3] = expected[3], (0, 0.0, 0)

    move_record(records, 1, 3)

    assert records.tolist() == expected


def test_get_record_index_inverts_indexing_and_prefetch_modifies_nothing():
    @kernel
    def get_index(records: Span[Record], index: int) -> int:
        prefetch(records)
        prefetch(records[index])
        return get_record_index(records, records[index])

    records = create_records(9)

    assert [get_index(records, index) for index in range(9)] == list(range(9))
    assert records.tolist() == create_records(9).tolist()


def test_sort_lanes_matches_sorted_for_every_length():
    @kernel
    def sort_prefix(values: Span[int], length: int, output: Span[int]) -> None:
        sort_lanes(values.subspan(0, length), output)

    for length in range(LANES + 1):
        values, output = generate_keys(LANES, seed=length), zeros(int, LANES + 1)

        sort_prefix(values, length, output)

        assert output.tolist() == sorted(values[:length]) + [MAX_INT64] * (LANES - length) + [0]


def test_sort_bitonic_lanes_sorts_every_rotation():
    @kernel
    def sort_bitonic(values: Span[int]) -> None:
        sort_bitonic_lanes(values)

    for rotation in range(LANES):
        keys, peak = generate_keys(LANES, seed=rotation), 7 * rotation % LANES
        values = np.roll(np.append(np.sort(keys[:peak]), np.sort(keys[peak:])[::-1]), rotation)

        sort_bitonic(values)

        assert values.tolist() == sorted(keys)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_compare_exchange_matches_numpy(is_mirrored):
    @kernel
    def compare_exchange(low: Span[int], high: Span[int], is_mirrored: bool) -> None:
        if is_mirrored:
            compare_exchange_mirrored(low, high)
        else:
            compare_exchange_lanes(low, high)

    low, high = generate_keys(LANES, seed=1), generate_keys(LANES, seed=2)
    paired = high[::-1] if is_mirrored else high
    expected = np.minimum(low, paired).tolist(), np.maximum(low, paired).tolist()

    compare_exchange(low, high, is_mirrored)

    assert (low.tolist(), paired.tolist()) == expected


@pytest.mark.parametrize("has_base", [False, True])
@pytest.mark.parametrize("lane_count", [0, 1, 16, 17, SUM_LANES - 1, SUM_LANES])
def test_add_scaled_rows_matches_matrix_product(lane_count, has_base):
    @kernel
    def add_rows(
        sums: Span[float],
        base: Span[float],
        table: Span[F32],
        starts: Span[int],
        ends: Span[int],
        factors: Span[float],
    ) -> None:
        add_scaled_rows(sums, base, table, starts, ends, factors)

    # Small integers and power-of-two factors make every sum exact.
    rng = np.random.default_rng(lane_count)
    table, starts = to_span(F32, rng.integers(0, 99, 300)), rng.integers(0, 300 - SUM_LANES, 6)
    ends, factors = np.array([1, 1, 4, 6]), np.array([2.0, 8.0, -0.5, 0.25])
    base = to_span(float, rng.integers(0, 99, lane_count if has_base else 0))
    rows = table[np.add.outer(starts, np.arange(lane_count))]
    expected = np.repeat(factors, np.diff(ends, prepend=0)) @ rows + (base if has_base else 0)
    output = np.full(SUM_LANES + 1, -1.0)

    add_rows(output[:lane_count], base, table, starts, ends, factors)

    assert output[:lane_count].tolist() == expected.tolist()
    assert (output[lane_count:] == -1).all()


def test_add_scaled_vector_updates_exactly_its_lanes():
    @kernel
    def add_vector(sums: Span[F32], values: Span[F32], factor: float) -> None:
        add_scaled_vector(sums, values, factor)

    sums, values = to_span(F32, np.ones(VECTOR_LANES + 2)), to_span(F32, np.arange(VECTOR_LANES))

    add_vector(sums[1:-1], values, -0.5)

    assert sums.tolist() == [1, *(1 - 0.5 * values), 1]
