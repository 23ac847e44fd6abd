"""Reading text files with size checks, and writing files atomically."""

import contextlib
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rascnet.errors import InputError
from rascnet.io.memory_inputs import get_memory_input
from rascnet.memory import require_memory

MAX_FILE_BYTES = 1 << 31
_MEMORY_PER_FILE_BYTE = 16


def check_input_file(path: Path) -> int:
    """Return the size of `path` in bytes. Reject a file that is not regular, or is too large."""
    if path.exists() and not path.is_file():  # A run reads each input again to save a copy.
        raise InputError("expected a plain file, got a directory, pipe or device", path=path)
    if (size_bytes := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"the size, {size_bytes:,} bytes, exceeds the maximum of 2GiB", path=path)
    return size_bytes


def read_text(path: Path, max_length: int | None = None) -> str:
    """Return the UTF-8 text at `path`, or only its first `max_length` characters, unvalidated."""
    if memory_input := get_memory_input(path):
        return memory_input.encode(memory_input.value).decode("utf-8-sig")[:max_length]
    try:
        needed_bytes = check_input_file(path) * _MEMORY_PER_FILE_BYTE
        require_memory(needed_bytes, f"{path}: reading the file", InputError)
        with path.open(encoding="utf-8-sig", errors="replace" if max_length else "strict") as file:
            return file.read(max_length)
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"byte {error.object[error.start]:#x} is not UTF-8 text"
        raise InputError(f"{problem}. Save the file as UTF-8", path=path, line=line) from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(str(error), path=path) from None


@contextlib.contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block succeeds.

    If `path` exists and is not a regular file, such as /dev/stdout, yield `path` itself.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as directory:
        yield Path(directory, path.name)
        Path(directory, path.name).replace(target)
