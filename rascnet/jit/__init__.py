"""Typed Python, compiled by Numba to machine code that later runs load without Numba."""

from rascnet.jit.intrinsics import (
    bit_length,
    clear_record,
    copy_record,
    count_trailing_zeros,
    fmin,
    get_record_index,
    is_finite,
    is_set,
    likely,
    multiply_high,
    prefetch,
    select,
    unlikely,
)
from rascnet.jit.kernels import call_as_python, kernel, noinline_kernel
from rascnet.jit.structs import F32, I32, U8, U16, Inline, Span, Struct, as_array, to_span, zeros

__all__ = [
    "F32",
    "I32",
    "U8",
    "U16",
    "Inline",
    "Span",
    "Struct",
    "as_array",
    "bit_length",
    "call_as_python",
    "clear_record",
    "copy_record",
    "count_trailing_zeros",
    "fmin",
    "get_record_index",
    "is_finite",
    "is_set",
    "kernel",
    "likely",
    "multiply_high",
    "noinline_kernel",
    "prefetch",
    "select",
    "to_span",
    "unlikely",
    "zeros",
]
