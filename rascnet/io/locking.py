"""An exclusive lock on an output directory. The kernel releases it if the process dies."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from rascnet.errors import InputError

_LOCK_FILE = ".rascnet.lock"
_locked_directories: ContextVar[tuple[Path, ...]] = ContextVar("locked_directories", default=())


@contextlib.contextmanager
def lock_output_directory(directory: Path | str | None) -> Iterator[None]:
    """Create and lock `directory`, unless it is None or this thread already holds its lock.

    Raises `InputError` if another writer holds the lock. Directories that were created here and
    are still empty at exit are removed.
    """
    if not directory or (resolved := Path(directory).resolve()) in _locked_directories.get():
        yield
        return
    check_writable(Path(directory))
    with contextlib.ExitStack() as cleanup:
        for path in reversed((resolved, *resolved.parents)):
            if not path.exists():
                cleanup.callback(_remove_if_empty, path)
        cleanup.enter_context(_acquire_lock_file(Path(directory)))
        cleanup.callback((resolved / _LOCK_FILE).unlink, missing_ok=True)
        token = _locked_directories.set((*_locked_directories.get(), resolved))
        cleanup.callback(_locked_directories.reset, token)
        yield


def check_writable(directory: Path) -> None:
    """Raise InputError if `directory` cannot be created or written to."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: this is a file, not a directory. Choose another --out")
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(
            f"{directory}: results cannot be written in {ancestor.absolute()}. Choose another --out"
        )


def _acquire_lock_file(directory: Path) -> BinaryIO:
    """Retry if the previous holder unlinks the lock file between `open` and `flock`."""
    path = directory / _LOCK_FILE
    while True:
        directory.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"{directory}: another rascnet command is writing to this output directory. "
                "Wait for it to finish, or choose another --out"
            ) from None
        except OSError as error:  # For example Lustre, when mounted without flock.
            logging.getLogger("rascnet").warning(
                "%s: cannot be locked against concurrent writers: %s", directory, error.strerror
            )
            return file
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
