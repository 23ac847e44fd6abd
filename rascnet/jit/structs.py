"""The data types that Python and kernels share: records with named fields, and arrays.

A kernel receives a `Struct` as one pointer and a `Span` as a pointer and a length, so neither is
copied, and Python can replace an array with a larger one between two calls.
"""

import difflib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    TypeVar,
    cast,
    get_args,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.memory import require_memory

T = TypeVar("T")

# Narrow storage types. A kernel widens each to a 64-bit `int` or `float`.
I32 = Annotated[int, np.int32]
U16 = Annotated[int, np.uint16]
U8 = Annotated[int, np.uint8]
F32 = Annotated[float, np.float32]

Inline = Annotated[T, "inline"]
"""A struct that is embedded in another by value. Only kernels can access its fields."""

BOUNDS_CHECKS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
"""Whether kernels are compiled to check every index into a `Span`."""
CACHE_LINE_BYTES = 64
_SCALAR_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}
_SPAN_DTYPE = np.dtype([("address", np.int64), ("length", np.int64)], align=True)


class Span(Generic[T]):
    """A one-dimensional NumPy array as passed to a kernel. Negative indices are not supported."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __iter__(self) -> Iterator[T]: ...
        def __len__(self) -> int: ...
        def fill(self, value: T) -> None: ...
        def subspan(self, start: int, length: int) -> "Span[T]": ...


class Field(NamedTuple):
    annotation: Any
    offset: int
    owner: type


class InlineArray(NamedTuple):
    """The shape of a field of type `Annotated[Span[element], length]`, which is stored by value."""

    element: Any
    length: int


class Struct:
    """A record whose annotated fields are numbers, spans, other structs or kernels.

    A struct or kernel field is stored as a pointer. Fields are zero-initialised. Only the class's
    own methods may add Python attributes; assigning to any other undeclared name is an error.
    """

    dtype: ClassVar[np.dtype[np.void]]
    layout: ClassVar[dict[str, Field]] = {}
    private_fields: ClassVar[tuple[str, ...]] = ()
    """The spans of which each thread has its own copy. See `replicas`."""
    wrapping_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that keep the low bits of a hash, so that debug mode allows their overflow."""
    declares_spans: ClassVar[bool] = False
    """Whether the engine allocates the spans that a scheme leaves unset, as for any plug-in's."""
    replicators: tuple[Any, ...] = ()
    address: int
    _memory: NDArray[Any]

    def __init_subclass__(cls, cache_aligned: bool = False) -> None:
        """Compute the layout. `cache_aligned` pads the size to a multiple of the cache line."""
        declared = {name: (field.annotation, field.owner) for name, field in cls.layout.items()}
        declared |= {
            name: (annotation, cls) for name, annotation in inspect.get_annotations(cls).items()
        }
        cls.dtype = np.dtype(
            [(name, _get_field_dtype(annotation)) for name, (annotation, _) in declared.items()],
            True,
        )
        offsets = cls.dtype.fields
        assert offsets is not None
        if cache_aligned:
            formats = [field[0] for field in offsets.values()]
            itemsize = -(-cls.dtype.itemsize // CACHE_LINE_BYTES) * CACHE_LINE_BYTES
            cls.dtype = np.dtype(
                {"names": list(offsets), "formats": formats, "itemsize": itemsize}, True
            )
        cls.layout = {
            name: Field(annotation, offsets[name][1], owner)
            for name, (annotation, owner) in declared.items()
        }
        for name, field in cls.layout.items():
            if is_number(field.annotation):
                setattr(cls, name, _make_number_property(field))
            elif get_origin(field.annotation) is Span:
                setattr(cls, name, np.zeros(0, get_dtype(get_args(field.annotation)[0])))

    def __init__(self, **fields: Any) -> None:
        super().__setattr__("_memory", as_array(zeros(type(self), 1)))
        super().__setattr__("address", self._memory.ctypes.data)
        for name, value in fields.items():
            if name not in self.layout:
                raise InputError(describe_unknown_field(type(self), name))
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        field = self.layout.get(name)
        if field is None:
            # A Python attribute must already exist, or be assigned by a method of this instance.
            if not hasattr(self, name) and sys._getframe(1).f_locals.get("self") is not self:
                raise InputError(describe_unknown_field(type(self), name))
        elif is_number(field.annotation):
            pass  # The field's property writes the value.
        elif get_origin(field.annotation) is Span:
            self._memory[name] = get_address_and_length(value, field.annotation)
        elif value is None:
            self._memory[name] = 0
        elif get_origin(field.annotation) is not Callable:
            self._memory[name] = value.address
        elif hasattr(value, "get_hook_address"):
            self._memory[name] = value.get_hook_address(name, field.annotation)
        else:
            function_name = getattr(value, "__name__", value)
            raise InputError(f"the hook {name} must be a kernel. Add @kernel to {function_name}")
        super().__setattr__(name, value)
        for replicator in self.replicators if field else ():
            replicator.copy_field(self, name)

    def get_element_type(self, field: str) -> Any:
        return get_args(self.layout[field].annotation)[0]

    def resize(self, field: str, length: int) -> None:
        """Grow the span `field` to `length` elements, preserving its contents."""
        old, new = getattr(self, field), zeros(self.get_element_type(field), length)
        require_memory(old.nbytes, f"resizing {field} to {length:,} elements")
        as_array(new).view(np.uint8)[: old.nbytes] = old.view(np.uint8)
        setattr(self, field, new)


def describe_unknown_field(struct: type[Struct], name: str) -> str:
    closest = difflib.get_close_matches(name, struct.layout, n=1, cutoff=0)
    remedy = f'The closest field is "{closest[0]}"' if closest else "Declare it with an annotation"
    return f'{struct.__name__} has no field "{name}". {remedy}'


@functools.cache
def is_number(annotation: Any) -> bool:
    return annotation in (int, float, bool, I32, U16, U8, F32)


def get_inline_struct(annotation: Any) -> "type[Struct] | None":
    """Return `struct` if `annotation` is `Inline[struct]`, otherwise None."""
    return get_args(annotation)[0] if get_args(annotation)[1:] == ("inline",) else None


def get_inline_array(annotation: Any) -> InlineArray | None:
    if get_origin(annotation) is Annotated and get_origin(get_args(annotation)[0]) is Span:
        span, length = get_args(annotation)
        return InlineArray(get_args(span)[0], length)
    return None


def is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


@functools.cache
def get_dtype(element: Any) -> np.dtype[Any]:
    """Return the NumPy dtype that stores `element`, a number type or a struct class."""
    if is_struct(element):
        return cast(np.dtype[Any], element.dtype)
    return np.dtype(_SCALAR_DTYPES.get(element) or get_args(element)[1])


def zeros(element: Any, length: int) -> Span[Any]:
    """Return a zeroed, cache-aligned array of `length` items of type `element`."""
    dtype = get_dtype(element)
    buffer = np.zeros(length * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    padding = -buffer.ctypes.data % CACHE_LINE_BYTES
    return cast(Span[Any], buffer[padding : padding + length * dtype.itemsize].view(dtype))


def to_span(element: Any, values: Any) -> Span[Any]:
    """Return `values` (numbers, or a list of structs) as a contiguous array of type `element`.

    Structs are copied shallowly: keep the originals alive while their pointers are in use.
    """
    if is_struct(element) and isinstance(values, list):
        return cast(
            Span[Any], np.frombuffer(bytearray().join(v._memory for v in values), element.dtype)
        )
    return cast(Span[Any], np.ascontiguousarray(values, get_dtype(element)).reshape(-1))


def as_array(values: Span[Any]) -> NDArray[Any]:
    """Return the span `values`, typed as the NumPy array that it is outside kernels."""
    return cast(NDArray[Any], values)


def get_address_and_length(values: NDArray[Any], annotation: Any) -> tuple[int, int]:
    expected = get_dtype(get_args(annotation)[0])
    if values.dtype != expected or values.ndim != 1 or not values.flags.c_contiguous:
        raise TypeError(
            f"expected a contiguous 1-D array of {expected}, got {values.dtype} with shape "
            f"{values.shape} and strides {values.strides}. Convert it with to_span"
        )
    return values.ctypes.data, len(values)


@functools.cache
def _get_field_dtype(annotation: Any) -> np.dtype[Any]:
    if is_number(annotation) or get_inline_struct(annotation):
        stored: Any = get_inline_struct(annotation) or annotation
        return get_dtype(stored)
    if array := get_inline_array(annotation):
        return np.dtype((get_dtype(array.element), (array.length,)))
    return _SPAN_DTYPE if get_origin(annotation) is Span else np.dtype(np.int64)


@functools.cache
def get_c_type(annotation: Any) -> Any:
    return np.ctypeslib.as_ctypes_type(get_dtype(annotation))


def _make_number_property(field: Field) -> property:
    from_address = get_c_type(field.annotation).from_address

    def get_value(struct: Struct) -> Any:
        return from_address(struct.address + field.offset).value

    def set_value(struct: Struct, value: Any) -> None:
        from_address(struct.address + field.offset).value = value

    return property(get_value, set_value)
