"""LLVM code generators for the scalar intrinsics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rascnet.jit import intrinsics
from rascnet.jit.backend.lowering import (
    WORD,
    SpanType,
    StructType,
    emit_llvm_call,
    register_builtin,
)
from rascnet.jit.structs import CACHE_LINE_BYTES


@register_builtin(intrinsics.copy_record, StructType, StructType, returns=lambda *_: types.none)
def _emit_copy_record(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    cgutils.raw_memmove(builder, *values, WORD(signature.args[0].struct.dtype.itemsize), 1)


@register_builtin(intrinsics.clear_record, StructType, returns=lambda _: types.none)
def _emit_clear_record(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    cgutils.memset(builder, values[0], WORD(signature.args[0].struct.dtype.itemsize), 0)


@register_builtin(intrinsics.get_record_index, SpanType, StructType, returns=lambda *_: types.int64)
def _emit_record_index(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    base, address = (
        builder.ptrtoint(pointer, WORD)
        for pointer in (builder.extract_value(values[0], 0), values[1])
    )
    return builder.udiv(builder.sub(address, base), WORD(signature.args[1].struct.dtype.itemsize))


@register_builtin(intrinsics.prefetch, types.Type, returns=lambda _: types.none)
def _emit_prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    read_access, max_locality, data_cache = (ir.IntType(32)(flag) for flag in (0, 3, 1))
    is_span = isinstance(signature.args[0], SpanType)
    address = builder.extract_value(values[0], 0) if is_span else values[0]
    size = 1 if is_span else signature.args[0].struct.dtype.itemsize
    for offset in range(0, size, CACHE_LINE_BYTES):
        line = builder.gep(address, [WORD(offset)])
        emit_llvm_call(
            builder, "llvm.prefetch.p0", ir.VoidType(), line, read_access, max_locality, data_cache
        )


@register_builtin(intrinsics.is_set, types.Type, returns=lambda _: types.boolean)
def _emit_is_set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return cgutils.is_not_null(builder, values[0])


@register_builtin(intrinsics.is_finite, types.Float, returns=lambda _: types.boolean)
def _emit_is_finite(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    exponent_mask = WORD(0x7FF << 52)
    exponent = builder.and_(builder.bitcast(values[0], WORD), exponent_mask)
    return builder.icmp_unsigned("!=", exponent, exponent_mask)


@register_builtin(
    intrinsics.select, types.Boolean, types.Type, types.Type, returns=lambda _, a, b: a
)
def _emit_select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    result = builder.select(*values)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


@register_builtin(intrinsics.likely, types.Boolean, returns=lambda _: types.boolean)
def _emit_likely(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return emit_llvm_call(builder, "llvm.expect.i1", values[0].type, values[0], cgutils.true_bit)


@register_builtin(intrinsics.unlikely, types.Boolean, returns=lambda _: types.boolean)
def _emit_unlikely(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return emit_llvm_call(builder, "llvm.expect.i1", values[0].type, values[0], cgutils.false_bit)


@register_builtin(intrinsics.fetch_add, SpanType, types.Integer, returns=lambda *_: types.int64)
def _emit_fetch_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = builder.bitcast(builder.extract_value(values[0], 0), WORD.as_pointer())
    return builder.atomic_rmw("add", pointer, values[1], "acq_rel")


@register_builtin(intrinsics.memory_fence, returns=lambda: types.none)
def _emit_memory_fence(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.fence("acq_rel")


@register_builtin(intrinsics.yield_thread, returns=lambda: types.none)
def _emit_yield_thread(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    emit_llvm_call(builder, "sched_yield", ir.IntType(32))


@register_builtin(
    intrinsics.multiply_high, types.Integer, types.Integer, returns=lambda *_: types.int64
)
def _emit_multiply_high(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    int128 = ir.IntType(128)
    product = builder.mul(*(builder.zext(value, int128) for value in values))
    return builder.trunc(builder.lshr(product, int128(64)), WORD)


@register_builtin(intrinsics.fmin, types.Float, types.Float, returns=lambda *_: types.float64)
def _emit_fmin(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return emit_llvm_call(
        builder, "llvm.minnum.f64", values[0].type, *values, fastmath=("nnan", "nsz")
    )


@register_builtin(intrinsics.bit_length, types.Integer, returns=lambda _: types.int64)
def _emit_bit_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.sub(WORD(64), builder.ctlz(values[0], cgutils.false_bit))


@register_builtin(intrinsics.count_trailing_zeros, types.Integer, returns=lambda _: types.int64)
def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.cttz(values[0], cgutils.false_bit)
