"""In-memory inputs: graphs and data frames that a spec refers to by a virtual path.

A reader that finds such a path uses the object directly. The object is encoded as a file only to
save results or to send a job to a worker.
"""

import os
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MEMORY_DIRECTORY_PATTERN = r"<memory>/[0-9a-f]+/"
_inputs: "weakref.WeakValueDictionary[Path, MemoryInput]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class MemoryInput:
    """A `value` that is readable at the virtual `path` while this instance is referenced."""

    path: Path
    value: Any = field(repr=False)
    encode: Callable[[Any], bytes]
    """Returns the file contents for `value`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _register_input, (self.path, self.value, self.encode)


def add_memory_input(file_name: str, value: Any, encode: Callable[[Any], bytes]) -> MemoryInput:
    """Register `value`, which must not be modified afterwards, under a new virtual path."""
    return _register_input(Path("<memory>", os.urandom(8).hex(), file_name), value, encode)


def get_memory_input(path: Path) -> MemoryInput | None:
    return _inputs.get(path)


def get_memory_value(path: Path) -> Any:
    """Return the object at the virtual `path`, or None if `path` is not an in-memory input."""
    memory_input = _inputs.get(path)
    return memory_input.value if memory_input else None


def find_memory_inputs(text: str) -> list[MemoryInput]:
    """Return the in-memory inputs whose virtual paths occur in `text`."""
    paths = map(Path, re.findall(rf"{MEMORY_DIRECTORY_PATTERN}[\w.-]+", text))
    return list(filter(None, map(_inputs.get, paths)))


def _register_input(path: Path, value: Any, encode: Callable[[Any], bytes]) -> MemoryInput:
    return _inputs.setdefault(path, MemoryInput(path, value, encode))
