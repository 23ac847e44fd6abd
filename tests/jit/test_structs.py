"""Record layouts against ctypes and NumPy, and the fields that Python and kernels share."""

import ctypes
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import rascnet
from rascnet.errors import InputError
from rascnet.jit import (
    F32,
    I32,
    U8,
    U16,
    Inline,
    Span,
    Struct,
    kernel,
    noinline_kernel,
    to_span,
    zeros,
)

OUT_OF_BOUNDS_PROGRAM = """
import resource
from rascnet.jit import Span, kernel, zeros

@kernel
def get_item(values: Span[int], index: int) -> int:
    return values[index]

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print(get_item(zeros(int, 3), 2), flush=True)
get_item(zeros(int, 3), 3)
"""


class Scalars(Struct):
    flag: bool
    int32: I32
    uint8: U8
    uint16: U16
    int64: int
    float32: F32
    float64: float


class Derived(Scalars):
    extra: U16


class Composite(Struct):
    tag: U8
    embedded: Inline[Scalars]
    values: Span[I32]
    pointer: Scalars
    callback: Callable[[int], int]


class Aligned(Struct, cache_aligned=True):
    tag: U8
    embedded: Inline[Scalars]
    values: Span[I32]
    last: I32


def define_c_struct(**fields):
    return type("CStruct", (ctypes.Structure,), {"_fields_": list(fields.items())})


C_SCALAR_FIELDS = {
    "flag": ctypes.c_bool,
    "int32": ctypes.c_int32,
    "uint8": ctypes.c_uint8,
    "uint16": ctypes.c_uint16,
    "int64": ctypes.c_int64,
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
}
C_SCALARS = define_c_struct(**C_SCALAR_FIELDS)
C_PREFIX = {"tag": ctypes.c_uint8, "embedded": C_SCALARS, "values": ctypes.c_int64 * 2}
SCALAR_VALUES = (True, -(2**31), 255, 65535, -(2**62), 0.5, 1e300)


@kernel
def write_scalars(record: Scalars) -> None:
    record.float64, record.float32, record.int64 = 1e300, 0.5, -(1 << 62)
    record.uint16, record.uint8, record.int32, record.flag = 65535, 255, -(1 << 31), True


@pytest.mark.parametrize(
    ("struct", "c_fields"),
    [
        (Scalars, C_SCALAR_FIELDS),
        (Derived, C_SCALAR_FIELDS | {"extra": ctypes.c_uint16}),
        (Composite, C_PREFIX | {"pointer": ctypes.c_void_p, "callback": ctypes.c_void_p}),
    ],
)
def test_layout_matches_c_struct(struct, c_fields):
    c_struct = define_c_struct(**c_fields)

    offsets = {name: field.offset for name, field in struct.layout.items()}

    assert offsets == {name: getattr(c_struct, name).offset for name in c_fields}
    assert struct.dtype.itemsize == ctypes.sizeof(c_struct)


def test_cache_aligned_pads_size_and_keeps_offsets():
    @kernel
    def write_indices(records: Span[Aligned]) -> None:
        for index in range(len(records)):
            records[index].last = index + 1

    c_struct, records = define_c_struct(**C_PREFIX, last=ctypes.c_int32), zeros(Aligned, 3)

    write_indices(records)

    assert (ctypes.sizeof(c_struct), records.itemsize, records.ctypes.data % 64) == (72, 128, 0)
    assert [c_struct.from_buffer(records, 128 * index).last for index in range(3)] == [1, 2, 3]


def test_kernel_writes_are_visible_to_python_and_numpy():
    @kernel
    def write_embedded(records: Span[Composite]) -> None:
        write_scalars(records[1].embedded)

    record, records = Derived(extra=7), zeros(Composite, 3)

    write_scalars(record)
    write_embedded(records)

    assert tuple(getattr(record, name) for name in Derived.layout) == (*SCALAR_VALUES, 7)
    assert records["embedded"].tolist() == [(0,) * 7, SCALAR_VALUES, (0,) * 7]


def test_kernel_widens_narrow_fields_with_their_signedness():
    @kernel
    def read_scalars(record: Scalars, output: Span[float]) -> None:
        output[0], output[1], output[2] = record.flag, record.int32 - 1, record.uint8 + 1
        output[3], output[4] = -record.uint16, record.int64
        output[5], output[6] = record.float32, record.float64

    output = zeros(float, 7)

    read_scalars(Scalars(**dict(zip(Scalars.layout, SCALAR_VALUES, strict=True))), output)

    assert output.tolist() == [1, -(2**31) - 1, 256, -65535, -(2**62), 0.5, 1e300]


def test_kernel_follows_struct_span_and_function_pointers():
    @noinline_kernel
    def square_value(value: int) -> int:
        return value * value

    @kernel
    def sum_fields(record: Composite) -> int:
        total = square_value(record.pointer.int64)
        for value in record.values:
            total += record.callback(value)
        return total + 1000 * len(record.values)

    values = to_span(I32, [1, -2, 3])
    record = Composite(values=values, pointer=Derived(int64=10), callback=square_value)

    assert sum_fields(record) == 3114
    record.resize("values", 5)
    assert sum_fields(record) == 5114


def test_subspan_fill_matches_numpy_slice():
    @kernel
    def fill_range(values: Span[U16], start: int, length: int) -> None:
        values.subspan(start, length).fill(9)

    for start, length in [(0, 0), (0, 6), (2, 3), (6, 0)]:
        values, expected = to_span(U16, range(6)), np.arange(6)
        expected[start : start + length] = 9

        fill_range(values, start, length)

        assert values.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "values", [np.zeros(4), np.zeros((2, 2), np.int32), np.zeros(4, np.int32)[::2]]
)
def test_span_field_rejects_incompatible_array(values):
    with pytest.raises(TypeError, match="contiguous 1-D array of int32"):
        Composite(values=values)


def test_unknown_field_error_names_struct_and_closest_field():
    message = 'Composite has no field "calback". The closest field is "callback"'

    with pytest.raises(InputError, match=message):
        Composite(calback=None)
    with pytest.raises(InputError, match=message):
        Composite().calback = None


def test_only_own_methods_can_add_python_attributes():
    class Labelled(Struct):
        count: int

        def __init__(self):
            super().__init__(count=1)
            self.label = "initial"

        def set_note(self, record):
            record.note = "text"

    record = Labelled()
    record.label = "changed"
    record.set_note(record)

    assert (record.count, record.label, record.note) == (1, "changed", "text")
    with pytest.raises(InputError, match='Labelled has no field "note"'):
        record.set_note(Labelled())


def test_bounds_checks_abort_at_first_index_past_end(start_python):
    environment = {"NUMBA_BOUNDSCHECK": "1", "PYTHONUNBUFFERED": "1"}
    program = f"__name__ = 'rascnet.example'\n{OUT_OF_BOUNDS_PROGRAM}"  # A built-in kernel.
    process = start_python("-c", program, env=environment, stdout=subprocess.PIPE)

    output = process.communicate()[0]

    assert process.returncode != 0
    assert re.fullmatch(r"0\n.*get_item.*: index 3 is outside a .* of length 3\n", output)


def test_only_backend_imports_numba():
    package = Path(rascnet.__file__).parent

    directories = {
        path.parent
        for path in package.rglob("*.py")
        if re.search(r"^\s*(from|import) numba\b", path.read_text(), re.MULTILINE)
    }

    assert directories == {package / "jit" / "backend"}
