"""A trace with one file per rank. It is a directory, or the ZIP archive that a run saves of it."""

import io
import re
import zipfile
from pathlib import Path

from rascnet.errors import InputError
from rascnet.io.files import MAX_FILE_BYTES, check_input_file
from rascnet.memory import require_memory

RANK_FILE = re.compile(r"(.*?)(?:\.([0-9]{1,9}))?\.et(?:\.gz)?")
"""Matches the name of a rank's file. Its groups are the prefix and the rank."""
_READ_WRITE_BITS = 0o666
_ZIP_MAGIC = b"PK\x03\x04"


def read_trace_files(path: Path) -> dict[str, bytes]:
    """Return the rank files and group files at `path` by name, or else the one file that it is."""
    try:
        if path.is_dir():
            paths = {name: path / name for name in _select_names(path, _list_names(path))}
            _check_total_size(path, sum(map(check_input_file, paths.values())))
            return {name: member.read_bytes() for name, member in paths.items()}
        _check_total_size(path, check_input_file(path))
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(str(error.strerror), path=error.filename or path) from None
    return _unpack_archive(path, contents) if contents.startswith(_ZIP_MAGIC) else {"": contents}


def pack_trace_directory(path: Path) -> tuple[bytes, int]:
    """Return a ZIP archive of the trace, and the read and write permissions common to its files.

    The archive depends only on the files' names and contents.
    """
    mode = path.stat().st_mode & _READ_WRITE_BITS
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, contents in read_trace_files(path).items():
            member = zipfile.ZipInfo(name)
            member.create_system = 0
            archive.writestr(member, contents)
            mode &= (path / name).stat().st_mode
    return buffer.getvalue(), mode


def _list_names(directory: Path) -> list[str]:
    return [member.name for member in directory.iterdir()]


def _select_names(path: Path, names: list[str]) -> list[str]:
    """Return the sorted names of the rank files, of `PREFIX.json` and of `*comm_group*.json`."""
    names = [name for name in names if not name.startswith(".")]
    matches = list(filter(None, map(RANK_FILE.fullmatch, names)))
    if not matches:
        raise InputError(
            "expected a plain file or a Chakra trace, got a directory with no PREFIX.RANK.et file",
            path=path,
        )
    expected_names = {name for match in matches for name in (match[0], f"{match[1]}.json")}
    return sorted(
        name for name in names if name in expected_names or re.search(r"comm_group.*\.json$", name)
    )


def _check_total_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"the size, {size_bytes:,} bytes, exceeds the maximum of 2GiB", path=path)
    require_memory(3 * size_bytes, f"{path}: reading the trace", InputError)


def _unpack_archive(path: Path, contents: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(contents)) as archive:
            members = [archive.getinfo(name) for name in _select_names(path, archive.namelist())]
            _check_total_size(path, sum(member.file_size for member in members))
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise InputError("the ZIP archive is compressed. Extract it", path=path)
            return {member.filename: archive.read(member) for member in members}
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"the ZIP archive is unreadable: {error}", path=path) from None
