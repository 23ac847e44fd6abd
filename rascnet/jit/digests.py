"""Digests of all inputs to a kernel's compilation.

Digests are computed from the objects in memory, which are also the compiler's input: bytecode,
signatures, struct layouts, and the values of the closure variables, globals and module attributes
that the code references. A source file may have been edited since it was imported.
"""

import enum
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from rascnet.jit.structs import is_struct

_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})
_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy"}
"""Packages whose functions Numba reimplements, so that a function's name identifies its code."""


class Description(NamedTuple):
    """The digest and references of one definition: a kernel, a Python function or a struct."""

    digest: bytes
    """Digest of the definition itself, with a placeholder for each reference."""
    references: tuple[Any, ...]
    """The definitions that this definition references directly."""


class CompiledFunction:
    """The attributes of a `Kernel` that determine its machine code."""

    function: Callable[..., Any]
    inline: bool
    parameters: list[Any]
    returns: Any


def describe_reachable(
    kernel: CompiledFunction, describe: Callable[[Any], Description]
) -> dict[Any, Description]:
    """Return the description of `kernel` and of each definition that it uses, at any depth."""
    descriptions: dict[Any, Description] = {}
    pending: list[Any] = [kernel]
    while pending:
        if (definition := pending.pop()) not in descriptions:
            descriptions[definition] = describe(definition)
            pending += descriptions[definition].references
    return descriptions


def compute_digest(descriptions: dict[Any, Description], prefix: bytes) -> str:
    """Return the definition graph's digest. References are indices, since structs form cycles."""
    indices = {definition: index for index, definition in enumerate(descriptions)}
    digest = hashlib.sha256(prefix)
    for description in descriptions.values():
        digest.update(description.digest)
        digest.update(repr([indices[each] for each in description.references]).encode())
    return digest.hexdigest()


def is_builtin(definition: Any) -> bool:
    """Return True if rascnet defines `definition` at module level, so that it never changes."""
    return not is_user_code(definition) and "<" not in definition.__qualname__


def is_user_code(definition: Any) -> bool:
    return not str(definition.__module__).startswith("rascnet.")


def describe_memoized(definition: Any) -> Description:
    return (_describe_builtin if is_builtin(definition) else describe_definition)(definition)


def describe_definition(definition: Any) -> Description:
    encoder = _Encoder()
    parts = [definition.__module__, definition.__qualname__]
    if is_struct(definition):
        parts.append(encoder.encode(definition.__bases__))
        for name, field in definition.layout.items():
            parts += [name, field.offset, field.owner.__name__, encoder.encode(field.annotation)]
    elif isinstance(definition, FunctionType):
        parts += encoder.encode_function(definition)
    else:
        signature = (definition.inline, definition.returns, *definition.parameters)
        parts += [encoder.encode(signature), *encoder.encode_function(definition.function)]
        if is_user_code(definition):  # Its failure messages contain line numbers.
            parts.append(list(definition.function.__code__.co_lines()))
    return Description(hashlib.sha256(repr(parts).encode()).digest(), tuple(encoder.references))


_describe_builtin = functools.cache(describe_definition)


class _Encoder:
    """Converts values to nested lists whose `repr` is the same in every process."""

    def __init__(self) -> None:
        self.references: list[Any] = []
        self._names: Sequence[str] = ()
        """The global and attribute names in the function's bytecode."""
        self._modules: set[ModuleType] = set()

    def encode_function(self, function: FunctionType) -> list[Any]:
        self._names = list(_iterate_names(function.__code__))
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        values = (function.__code__, function.__defaults__, cells)
        return [self.encode(values), self._encode_namespace(function.__globals__)]

    def encode(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES or value is int or value is float or value is bool:
            return value
        if _is_definition(value):
            self.references.append(value)
            return ...
        if isinstance(value, tuple):
            return [getattr(value, "_fields", None), *map(self.encode, value)]
        if isinstance(value, CodeType):
            parameters = value.co_varnames[: value.co_argcount]
            return [value.co_code, value.co_names, parameters, self.encode(value.co_consts)]
        if isinstance(value, ModuleType):
            is_new = value not in self._modules
            self._modules.add(value)
            return [value.__name__, self._encode_namespace(vars(value)) if is_new else None]
        if origin := get_origin(value):
            return [origin.__name__, *map(self.encode, _list_type_arguments(value))]
        return [type(value).__qualname__, self._encode_object(value)]

    def _encode_object(self, value: Any) -> Any:
        if type(value) is type:
            return [value.__module__, value.__qualname__, getattr(value, "_fields", None)]
        if isinstance(value, np.ndarray | np.generic):
            return [value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, enum.EnumType):
            return repr(value.__members__)
        if isinstance(value, enum.Enum):
            return self.encode((value.value, type(value)))
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, int | float | str | np.dtype):
            return repr(value)
        if callable(value):  # `py_func` is the source of a Numba dispatcher.
            keys = ("__module__", "__name__", "py_func")
            return [self.encode(getattr(value, key, None)) for key in keys]
        return None  # Numba rejects other objects, so this only shares its name with an attribute.

    def _encode_namespace(self, namespace: dict[str, Any]) -> list[Any]:
        return [(name, self.encode(namespace[name])) for name in self._names if name in namespace]


def _is_definition(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return str(value.__module__).partition(".")[0] not in _LIBRARIES
    return isinstance(value, CompiledFunction) or is_struct(value)


def _list_type_arguments(annotation: Any) -> list[Any]:
    """Return `get_args(annotation)`, with a `Callable`'s parameter list converted to a tuple."""
    return [tuple(each) if isinstance(each, list) else each for each in get_args(annotation)]


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)
