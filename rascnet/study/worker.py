"""The worker side of an executor: call tasks, and send their results to the parent process.

A local worker is a new interpreter that does not import its parent's `__main__`. Scripts therefore
need no `__main__` guard, notebooks work, and no polars thread is forked.
"""

import contextlib
import logging
import os
import pickle
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, BinaryIO

PROGRESS: ContextVar[Callable[[float], None] | None] = ContextVar("progress", default=None)
"""The running task's progress callback, if any. It takes the completed fraction."""


def call_task(
    function: Callable[..., Any], arguments: Sequence[Any], on_progress: Callable[[float], None]
) -> Any:
    """Return the result of `function(*arguments)`, or the exception that it raised."""
    token = PROGRESS.set(on_progress)
    try:
        return function(*arguments)
    except Exception as error:
        return error
    finally:
        PROGRESS.reset(token)


class _ParentChannel(logging.Handler):
    """Sends (kind, payload) messages to the parent. `kind` is "log", "progress" or "result"."""

    def __init__(self, pipe: BinaryIO) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self.send_message("log", (record.levelno, record.getMessage()))

    def send_message(self, kind: str, payload: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((kind, payload), self._pipe)
            self._pipe.flush()

    def send_progress(self, fraction: float) -> None:
        self.send_message("progress", fraction)


def serve_tasks(scratch_directory: str) -> None:
    """Run the tasks that arrive on stdin. Exit when the parent closes stdin or dies."""
    parent = _ParentChannel(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Text that a task prints must not corrupt the message stream.
    logging.getLogger("rascnet").addHandler(parent)
    logging.getLogger("rascnet").setLevel(logging.INFO)
    tempfile.tempdir = scratch_directory
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive_tasks, args=(tasks, scratch_directory), daemon=True).start()
    while True:
        function, arguments = tasks.get()
        parent.send_message("result", call_task(function, arguments, parent.send_progress))


def _receive_tasks(tasks: "queue.SimpleQueue[Any]", scratch_directory: str) -> None:
    """Append tasks from stdin to `tasks`. At end of file, exit even if a task is running."""
    try:
        with os.fdopen(0, "rb", closefd=False) as pipe:
            while True:
                tasks.put(pickle.load(pipe))
    finally:
        shutil.rmtree(scratch_directory, ignore_errors=True)
        os._exit(0)
