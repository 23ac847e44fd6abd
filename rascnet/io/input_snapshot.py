"""Snapshots of input files, so that saved copies and digests match the contents that a run read."""

import hashlib
import re
import stat
from pathlib import Path
from typing import NamedTuple, Self

from rascnet.io.files import check_input_file
from rascnet.io.memory_inputs import get_memory_input

_PERMISSION_BITS = 0o777


class InputFile(NamedTuple):
    stored_name: Path
    """The path of the file's copy, relative to an output directory."""
    contents: bytes
    mode: int | None
    """The original's permission bits, or None for an in-memory input."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Read the file at `path`, or encode the trace directory or in-memory input there."""
        if memory_input := get_memory_input(path):
            contents, mode = memory_input.encode(memory_input.value), None
        elif path.is_dir():
            from rascnet.io.trace_directory import pack_trace_directory

            contents, mode = pack_trace_directory(path)
            path = Path(f"{path.resolve().name}.zip")
        else:
            check_input_file(path)
            contents, mode = path.read_bytes(), path.stat().st_mode & _PERMISSION_BITS
        return cls(_make_stored_name(path, hashlib.sha256(contents).hexdigest()), contents, mode)

    def write_copy(self, directory: Path) -> None:
        """Write the copy under `directory`, with the original's permissions."""
        path = directory / self.stored_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if self.mode is None:
            path.write_bytes(self.contents)
            return
        path.touch(0o600)  # Private until its contents are written.
        path.write_bytes(self.contents)
        path.chmod(self.mode | stat.S_IRUSR)


class InputSnapshot(dict[Path, InputFile]):
    """Input files by path. A file is read on its first lookup."""

    def __missing__(self, path: Path) -> InputFile:
        self[path] = InputFile.from_path(path)
        return self[path]

    def __repr__(self) -> str:
        return f"InputSnapshot({list(self)})"


def compute_stored_name(path: Path) -> Path:
    """Return the path of an input file's copy, relative to an output directory."""
    if get_memory_input(path) or path.is_dir():
        return InputFile.from_path(path).stored_name
    with path.open("rb") as file:
        return _make_stored_name(path, hashlib.file_digest(file, "sha256").hexdigest())


def _make_stored_name(path: Path, digest: str) -> Path:
    prefix = f"{digest[:16]}-"
    return Path("inputs", prefix + re.sub(r"[^\w.-]", "_", path.name.removeprefix(prefix)))
