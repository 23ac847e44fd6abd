"""Checked Python access to native memory, for kernels that run as plain Python."""

import ctypes
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from rascnet.jit.structs import (
    Span,
    Struct,
    describe_unknown_field,
    get_c_type,
    get_dtype,
    get_inline_array,
    get_inline_struct,
    is_number,
    is_struct,
)

_WORD_BYTES = 8


class CheckedInt(int):
    """An integer whose arithmetic raises OverflowError where compiled code would wrap."""

    __slots__ = ()


def _is_called_by_user() -> bool:
    """Return False if the innermost kernel is built in. Those may wrap on purpose."""
    frame: Any = sys._getframe()
    while frame.f_globals["__name__"].startswith("rascnet.jit."):
        frame = frame.f_back
    return not frame.f_globals["__name__"].startswith("rascnet.")


def _check_word(value: Any) -> Any:
    if type(value) is not int:
        return value
    if not -(1 << 63) <= value < 1 << 63 and _is_called_by_user():
        raise OverflowError(f"{value:,} overflows a 64-bit integer. Compute with floats")
    return CheckedInt(ctypes.c_int64(value).value)


def _create_checked_operator(name: str) -> Callable[..., Any]:
    method = getattr(int, name)
    return lambda *operands: _check_word(method(*operands))


for _name in (
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
):
    for _method_name in (f"__{_name}__", f"__r{_name}__"):
        setattr(CheckedInt, _method_name, _create_checked_operator(_method_name))


def convert_number(annotation: Any, value: Any) -> Any:
    """Return `value` as a kernel receives it in a parameter of the number type `annotation`."""
    kind = get_dtype(annotation).kind
    return bool(value) if kind == "b" else float(value) if kind == "f" else _check_word(int(value))


def create_view(annotation: Any, address: int) -> "RecordView | None":
    """Return the record that the pointer `address` refers to, or None if it is null."""
    return RecordView(annotation if is_struct(annotation) else Struct, address) if address else None


def _read_word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _load_number(annotation: Any, address: int) -> Any:
    return convert_number(annotation, get_c_type(annotation).from_address(address).value)


def _store_number(annotation: Any, address: int, value: Any, name: str, may_wrap: bool) -> None:
    target, number = get_c_type(annotation).from_address(address), convert_number(annotation, value)
    target.value = number
    is_intact = not math.isnan(number) if type(number) is float else target.value == number
    if not (is_intact or may_wrap) and _is_called_by_user():
        raise ArithmeticError(f"{name} ({get_dtype(annotation)}) cannot store {value}")


class RecordView:
    """A `Struct` at an address."""

    __slots__ = ("_struct", "address")
    _struct: type[Struct]
    address: int

    def __init__(self, struct: type[Struct], address: int) -> None:
        object.__setattr__(self, "_struct", struct)
        object.__setattr__(self, "address", address)

    @property
    def _memory(self) -> NDArray[np.uint8]:
        size_bytes = self._struct.dtype.itemsize
        return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(self.address))

    def _locate_field(self, name: str) -> tuple[Any, int]:
        if (field := self._struct.layout.get(name)) is None:
            raise AttributeError(describe_unknown_field(self._struct, name))
        return field.annotation, self.address + field.offset

    def __getattr__(self, name: str) -> Any:
        annotation, address = self._locate_field(name)
        if is_number(annotation):
            return _load_number(annotation, address)
        if struct := get_inline_struct(annotation):
            return RecordView(struct, address)
        if array := get_inline_array(annotation):
            return SpanView(array.element, address, array.length)
        word = _read_word(address)
        if get_origin(annotation) is Span:
            return SpanView(get_args(annotation)[0], word, _read_word(address + _WORD_BYTES))
        if get_origin(annotation) is Callable:
            return HookPointer(annotation, word) if word else None
        return create_view(annotation, word)

    def __setattr__(self, name: str, value: Any) -> None:
        annotation, address = self._locate_field(name)
        if is_number(annotation):
            may_wrap = name in self._struct.wrapping_fields
            _store_number(annotation, address, value, f"{self._struct.__name__}.{name}", may_wrap)
        else:
            for index, word in enumerate(encode_arguments([annotation], [value])):
                ctypes.c_int64.from_address(address + index * _WORD_BYTES).value = word

    def __dir__(self) -> list[str]:
        return list(self._struct.layout)

    def __repr__(self) -> str:
        names = [name for name, field in self._struct.layout.items() if is_number(field.annotation)]
        values = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self._struct.__name__}({values})"


class SpanView:
    """A `Span` at an address."""

    def __init__(self, element: Any, address: int, length: int) -> None:
        self.element, self.address, self.length = element, address, length

    def _locate_element(self, index: int, length: int = 1) -> int:
        index = operator.index(index)
        if not 0 <= index <= index + length <= self.length:
            raise IndexError(f"index {index} is outside a span of length {self.length}")
        return self.address + index * get_dtype(self.element).itemsize

    def __getitem__(self, index: int) -> Any:
        if is_struct(self.element):
            return RecordView(self.element, self._locate_element(index))
        return _load_number(self.element, self._locate_element(index))

    def __setitem__(self, index: int, value: Any) -> None:
        _store_number(self.element, self._locate_element(index), value, f"element {index}", False)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.length))

    def __repr__(self) -> str:
        return f"Span({list(self) if self.length <= 16 else f'{self.length} elements'})"

    def fill(self, value: Any) -> None:
        for index in range(self.length):
            self[index] = value

    def subspan(self, start: int, length: int) -> "SpanView":
        return SpanView(self.element, self._locate_element(start, length), length)


class HookPointer:
    """A function pointer of the `Callable` type `annotation`."""

    def __init__(self, annotation: Any, address: int) -> None:
        (self.parameters, self.returns), self.address = get_args(annotation), address

    def __call__(self, *values: Any) -> Any:
        native = get_prototype(self.parameters, self.returns)(self.address)
        return decode_result(self.returns, native(*encode_arguments(self.parameters, values)))


def get_prototype(parameters: list[Any], returns: Any) -> Any:
    """Return the ctypes function type of a kernel. A span is an address and a length."""
    c_types = {float: ctypes.c_double, bool: ctypes.c_bool, None: None, type(None): None}
    argument_types: list[Any] = []
    for annotation in parameters:
        word_count = 2 if get_origin(annotation) is Span else 1
        argument_types += [c_types.get(annotation, ctypes.c_int64)] * word_count
    return ctypes.CFUNCTYPE(c_types.get(returns, ctypes.c_int64), *argument_types)


def encode_arguments(parameters: list[Any], values: Any) -> list[Any]:
    """Return the native words of `values`, which are numbers, views or None."""
    words: list[Any] = []
    for annotation, value in zip(parameters, values, strict=True):
        if is_number(annotation):
            words.append(convert_number(annotation, value))
        elif isinstance(value, SpanView):
            words += [value.address, value.length]
        else:
            words.append(0 if value is None else value.address)
    return words


def decode_arguments(parameters: list[Any], words: Any) -> list[Any]:
    remaining = iter(words)
    return [
        SpanView(get_args(annotation)[0], next(remaining), next(remaining))
        if get_origin(annotation) is Span
        else decode_result(annotation, next(remaining))
        for annotation in parameters
    ]


def decode_result(annotation: Any, word: Any) -> Any:
    if is_number(annotation):
        return convert_number(annotation, word)
    return create_view(annotation, word)
