"""LLVM code generators for the vector intrinsics. LLVM splits vectors to the register width."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rascnet.jit import intrinsics
from rascnet.jit.backend.lowering import (
    WORD,
    SpanType,
    emit_element_address,
    emit_element_load,
    emit_llvm_call,
    register_builtin,
)
from rascnet.jit.intrinsics import LANES, SUM_LANES

_INDEX = ir.IntType(32)
_KEYS = ir.VectorType(WORD, LANES)
_SHORT_SORT_LANES = 16
_MAX_INT64 = (1 << 63) - 1

# LLVM scalarises a vector whose length is not a power of two, so SUM_LANES takes several of these.
_DOUBLES, _FLOATS = (ir.VectorType(scalar, 16) for scalar in (ir.DoubleType(), ir.FloatType()))
_PARTS = range(SUM_LANES // _DOUBLES.count)
_MASKED_LOAD, _MASKED_STORE = "llvm.masked.load.v16f64.p0", "llvm.masked.store.v16f64.p0"


@register_builtin(intrinsics.sort_lanes, SpanType, SpanType, returns=lambda *_: types.none)
def _emit_sort_lanes(context: Any, builder: Any, signature: Any, spans: Any) -> Any:
    is_short = builder.icmp_signed(
        "<=", builder.extract_value(spans[0], 1), WORD(_SHORT_SORT_LANES)
    )
    with builder.if_else(is_short) as branches:
        for branch, lanes in zip(branches, (_SHORT_SORT_LANES, LANES), strict=True):
            with branch:
                _emit_bitonic_sort(builder, spans[0], spans[1], ir.VectorType(WORD, lanes))


def _emit_bitonic_sort(builder: Any, source: Any, destination: Any, vector: Any) -> None:
    pointer, mask = _emit_pointer_and_mask(builder, source, vector, 0)
    values = builder.select(mask, builder.load(pointer, align=8), vector(_MAX_INT64))
    runs = _list_strides(vector.count)[::-1]
    stages = [bits for run in runs for bits in (2 * run - 1, *_list_strides(run))]
    # With their bits reversed, the ranks that are compared most often are in different registers.
    ranks = [int(f"{lane:0{len(runs)}b}"[::-1], 2) for lane in range(vector.count)]
    _emit_sorting_network(builder, values, ranks, stages, [destination])


def _list_strides(count: int) -> list[int]:
    return [count >> shift for shift in range(1, count.bit_length())]


def _register_in_place_network(function: Any, span_count: int, stages: list[int]) -> None:
    @register_builtin(function, *[SpanType] * span_count, returns=lambda *_: types.none)
    def generate_code(context: Any, builder: Any, signature: Any, spans: Any) -> Any:
        parts = [
            builder.load(_emit_pointer_and_mask(builder, span, _KEYS, 0)[0], align=8)
            for span in spans
        ]
        ranks = list(range(span_count * LANES))
        _emit_sorting_network(
            builder, _emit_shuffle(builder, parts[0], parts[-1], ranks), ranks, stages, spans
        )


_register_in_place_network(intrinsics.sort_bitonic_lanes, 1, _list_strides(LANES))
_register_in_place_network(intrinsics.compare_exchange_lanes, 2, [LANES])
_register_in_place_network(intrinsics.compare_exchange_mirrored, 2, [2 * LANES - 1])


def _emit_sorting_network(
    builder: Any, values: Any, ranks: list[int], stages: list[int], outputs: Any
) -> None:
    """Emit a sorting network over `values`, and store the result in the spans `outputs`.

    Each bit mask in `stages` compares and exchanges the lanes whose ranks differ by that mask.
    `ranks` tracks each lane's position, since restoring the order after every stage would double
    the shuffles.
    """
    for bits in stages:
        pairs = [(lane, ranks.index(rank ^ bits)) for lane, rank in enumerate(ranks)]
        sides = list(zip(*(pair for pair in pairs if pair[0] < pair[1]), strict=True))
        first, second = (_emit_shuffle(builder, values, values, side) for side in sides)
        less = builder.icmp_signed("<", first, second)
        low, high = builder.select(less, first, second), builder.select(less, second, first)
        values = _emit_shuffle(builder, low, high, range(len(ranks)))
        ranks = [
            extremum(ranks[lane], ranks[lane] ^ bits)
            for extremum in (min, max)
            for lane in sides[0]
        ]
    lanes = [ranks.index(rank) for rank in range(len(ranks))] + [len(ranks)] * LANES
    for index, span in enumerate(outputs):
        part = _emit_shuffle(
            builder, values, values.type(_MAX_INT64), lanes[index * LANES :][:LANES]
        )
        builder.store(part, _emit_pointer_and_mask(builder, span, _KEYS, 0)[0], align=8)


@register_builtin(intrinsics.add_scaled_rows, *[SpanType] * 6, returns=lambda *_: types.none)
def _emit_add_scaled_rows(context: Any, builder: Any, signature: Any, spans: Any) -> Any:
    sums, base, table, starts, ends, factors = zip(signature.args, spans, strict=True)
    totals = [cgutils.alloca_once_value(builder, _DOUBLES(None)) for _ in _PARTS]
    first = cgutils.alloca_once_value(builder, WORD(0))
    with cgutils.for_range(builder, builder.extract_value(ends[1], 1)) as group:
        end = emit_element_load(context, builder, *ends, group.index)
        group_sums = [cgutils.alloca_once_value(builder, _FLOATS(-0.0)) for _ in _PARTS]
        with cgutils.for_range(builder, end, builder.load(first)) as row:
            start = emit_element_load(context, builder, *starts, row.index)
            run = emit_element_address(builder, *table, start, WORD(SUM_LANES))
            for part in _PARTS:
                pointer = _emit_vector_pointer(builder, run, _FLOATS, part)
                _emit_accumulate(builder, group_sums[part], builder.load(pointer, align=4))
        builder.store(end, first)
        factor = _emit_splat(
            builder, emit_element_load(context, builder, *factors, group.index), _DOUBLES
        )
        for total, run in zip(totals, group_sums, strict=True):
            _emit_accumulate(
                builder, total, builder.fmul(builder.fpext(builder.load(run), _DOUBLES), factor)
            )
    for part in _PARTS:
        pointer, mask = _emit_pointer_and_mask(builder, base[1], _DOUBLES, part)
        base_values = emit_llvm_call(
            builder, _MASKED_LOAD, _DOUBLES, pointer, _INDEX(8), mask, _DOUBLES(None)
        )
        pointer, mask = _emit_pointer_and_mask(builder, sums[1], _DOUBLES, part)
        total = builder.fadd(base_values, builder.load(totals[part]))
        emit_llvm_call(builder, _MASKED_STORE, ir.VoidType(), total, pointer, _INDEX(8), mask)


@register_builtin(
    intrinsics.add_scaled_vector, SpanType, SpanType, types.Float, returns=lambda *_: types.none
)
def _emit_add_scaled_vector(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = ir.VectorType(ir.FloatType(), intrinsics.VECTOR_LANES)
    sums, values = (
        _emit_vector_pointer(builder, builder.extract_value(span, 0), vector, 0)
        for span in arguments[:2]
    )
    factor = context.cast(builder, arguments[2], signature.args[2], types.float32)
    product = builder.fmul(builder.load(values, align=4), _emit_splat(builder, factor, vector))
    builder.store(builder.fadd(builder.load(sums, align=4), product), sums, align=4)


def _emit_accumulate(builder: Any, total: Any, values: Any) -> None:
    builder.store(builder.fadd(builder.load(total), values), total)


def _emit_vector_pointer(builder: Any, address: Any, vector: Any, part: int) -> Any:
    return builder.gep(builder.bitcast(address, vector.as_pointer()), [WORD(part)])


def _emit_pointer_and_mask(builder: Any, span: Any, vector: Any, part: int) -> tuple[Any, Any]:
    """Return a pointer to vector number `part` of `span`, and the mask of its in-bounds lanes."""
    index_vector = ir.VectorType(_INDEX, vector.count)
    length = _emit_splat(
        builder, builder.trunc(builder.extract_value(span, 1), _INDEX), index_vector
    )
    lanes = index_vector([part * vector.count + lane for lane in range(vector.count)])
    pointer = _emit_vector_pointer(builder, builder.extract_value(span, 0), vector, part)
    return pointer, builder.icmp_signed("<", lanes, length)


def _emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _emit_splat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), value, WORD(0))
    return _emit_shuffle(builder, first, first, [0] * vector.count)
