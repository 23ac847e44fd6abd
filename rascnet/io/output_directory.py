"""The writer of output directories: lock, check, tables and summary, then figures.

    with open_output_directory(path, fingerprint, file_names, force=force) as output:
        output.write_results(summary, tables)
        save_figures(output.path)

No write leaves a partial file, or overwrites other results without `force`.
"""

import contextlib
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from rascnet import __version__
from rascnet.errors import InputError
from rascnet.io.frames import write_csv
from rascnet.io.locking import check_writable, lock_output_directory

SUMMARY_FILE = "summary.json"
VERSION_KEY = "rascnet_version"
_UNRECORDED_VERSION = "0.1.0"
"""The only release whose results have no `VERSION_KEY`."""


@dataclass(frozen=True)
class OutputDirectory:
    """A locked and checked output directory, from `open_output_directory`."""

    path: Path
    fingerprint: str
    previous_summary: dict[str, Any] | None
    """The saved summary, if it has the same fingerprint and version and `force` is not set."""

    def write_results(
        self,
        summary: Mapping[str, Any],
        tables: Mapping[str, pl.DataFrame] | None = None,
        write_other_files: Callable[[Path], object] | None = None,
        stale_files: Iterable[str] = (),
    ) -> None:
        """Atomically write `summary`, and each of `tables` as NAME.csv.

        `write_other_files` is called with the staging directory. Afterwards, the `stale_files`
        that this call did not write are deleted.
        """
        with write_directory_atomically(self.path) as staging:
            if write_other_files:
                write_other_files(staging)
            for name, table in (tables or {}).items():
                write_csv(table, staging / f"{name}.csv")
            write_summary(staging, summary, self.fingerprint)
            obsolete_files = set(stale_files) - {path.name for path in staging.iterdir()}
        for name in obsolete_files:
            (self.path / name).unlink(missing_ok=True)


@contextlib.contextmanager
def open_output_directory(
    directory: Path | str,
    fingerprint: str,
    file_names: Iterable[str],
    *,
    force: bool = False,
    version: str = __version__,
) -> Iterator[OutputDirectory]:
    """Lock `directory` and, unless `force` is set, apply `check_output_directory` to it.

    The lock is reentrant, so a command may open the directory before its work and again to save.
    A study, which has a manifest and no summary, uses the same two primitives as this writer:
    `lock_output_directory` and `write_directory_atomically`.
    """
    path = Path(directory)
    with lock_output_directory(path):
        previous = None if force else check_output_directory(path, fingerprint, file_names, version)
        yield OutputDirectory(path, fingerprint, previous)


def create_unique_directory(label: str) -> Path:
    """Create and return a new directory under results/, named after the time and `label`."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^a-z0-9+]+', '-', label.lower())[:40]}"
    for number in itertools.count(1):
        directory = Path("results", stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory


def check_output_directory(
    directory: Path, fingerprint: str, file_names: Iterable[str], version: str = __version__
) -> dict[str, Any] | None:
    """Raise InputError if writing `file_names` in `directory` would overwrite other results.

    Return the saved summary if it has this `fingerprint` and `version`, and otherwise None.
    """
    check_writable(directory)
    summary = _read_summary(directory)
    if "fingerprint" in summary:
        check_version(directory, summary, version)
    if summary.get("fingerprint") == fingerprint:
        return summary
    if existing := [name for name in file_names if (directory / name).exists()]:
        raise InputError(
            f"{directory}: contains a {existing[0]} that is not of this run. "
            "Choose another --out, or replace it with --force"
        )
    return None


def get_version(summary: Mapping[str, Any]) -> str:
    """Return the version of rascnet that wrote a summary or a study's manifest."""
    return str(summary.get(VERSION_KEY, _UNRECORDED_VERSION))


def check_version(directory: Path, summary: Mapping[str, Any], version: str = __version__) -> None:
    if get_version(summary) != version:
        raise InputError(
            f"{directory}: contains results of rascnet {get_version(summary)}, which may differ "
            f"from those of {version}. Choose another --out, or replace them with --force"
        )


def write_summary(directory: Path, summary: Mapping[str, Any], fingerprint: str) -> None:
    text = json.dumps({**summary, "fingerprint": fingerprint}, indent=2)
    (directory / SUMMARY_FILE).write_text(text + "\n", "utf-8")


def _read_summary(directory: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((directory / SUMMARY_FILE).read_bytes()))
    return {}


@contextlib.contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a staging directory. On success, move its files into `directory`, the summary last."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".writing-") as name:
        staging = Path(name)
        yield staging
        written = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
        new, old = _read_summary(staging), _read_summary(directory)
        if new and any(new.get(key) != old.get(key) for key in ("fingerprint", VERSION_KEY)):
            # If the process is killed, the old summary must not remain beside new tables.
            (directory / SUMMARY_FILE).unlink(missing_ok=True)
        for path in sorted(written, key=lambda path: path == Path(SUMMARY_FILE)):
            (directory / path).parent.mkdir(exist_ok=True)
            os.replace(staging / path, directory / path)
