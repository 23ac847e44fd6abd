"""Report the failures and the `print` output of user kernels, which native code cannot raise.

A failed kernel returns 0 and records an exception. `Kernel.__call__` raises it when its thread next
returns to Python.
"""

import ctypes
import functools
import json
import os
import signal
import struct
import sys
import threading
import traceback
from typing import Any

from rascnet.errors import EXIT_FAILED, InputError

MESSAGE_SYMBOL = "rascnet_handle_message"
DEBUG_HINT = "Run with --debug (in Python, debug=True) to execute hooks as Python"
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)

pending_failures: dict[int, BaseException] = {}
"""The first failure of each thread, until it is raised."""
_user_files: dict[str, None] = {}


def record_failure(error: BaseException) -> None:
    pending_failures.setdefault(threading.get_ident(), error)


def has_pending_failure() -> bool:
    return threading.get_ident() in pending_failures


def raise_pending_failure() -> None:
    if error := pending_failures.pop(threading.get_ident(), None):
        raise error


def _handle_message(encoded: bytes, values_address: int) -> None:
    """Print a compiled kernel's message or, if it has a location, record it as a failure.

    `encoded` is JSON. Each of its `parts` is text, or a one-item list with the `struct` format of
    the next word at `values_address`.
    """
    if has_pending_failure():
        return
    try:
        message = json.loads(encoded)
        words = _format_parts(message["parts"], values_address)
        if "line" not in message:
            print(*words)
            return
        path = getattr(sys.modules.get(message["module"]), "__file__", message["module"])
        record_failure(
            InputError(f"{' '.join(words)}. {DEBUG_HINT}", path=path, line=message["line"])
        )
    except BaseException as error:  # Such as Ctrl-C, which ctypes would discard.
        record_failure(error)


def _format_parts(parts: list[Any], address: int) -> list[str]:
    words = []
    for part in parts:
        if isinstance(part, list):
            part = struct.unpack_from(part[0], ctypes.string_at(address, 8))[0]
            address += 8
        words.append(str(part))
    return words


def report_crashes(path: str) -> None:
    """From now on, end a crash in native code with a message that names the user's file `path`."""
    _user_files[path] = None
    _install_crash_handler()


@functools.cache
def _install_crash_handler() -> None:
    for number in _CRASH_SIGNALS:  # A handler of the `signal` module would run too late.
        ctypes.CDLL(None).signal(number, _CRASH_HANDLER)


def _handle_crash(number: int) -> None:
    message = f"the run crashed with {signal.Signals(number).name}"
    frames = [frame for frame in traceback.extract_stack() if frame.filename in _user_files]
    if has_pending_failure():
        message = str(pending_failures[threading.get_ident()])
    elif frames:
        message = f"{frames[-1].filename}:{frames[-1].lineno}: {message}"
    else:
        files = ", ".join(_user_files)
        message += f", probably on an invalid index from the plug-in {files}. {DEBUG_HINT}"
    print(f"rascnet: {message}", file=sys.stderr, flush=True)
    os._exit(EXIT_FAILED)


MESSAGE_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(_handle_message)
_CRASH_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_handle_crash)
