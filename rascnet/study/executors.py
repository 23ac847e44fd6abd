"""Executors, which run tasks in this process, in local worker processes or on a Dask cluster.

Local workers do not use `concurrent.futures` or loky. In both, one dead worker fails every pending
task, and busy workers outlive a killed parent.
"""

import contextlib
import functools
import importlib
import logging
import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from rascnet.cores import call_with_core_share, count_usable_cores
from rascnet.errors import InputError
from rascnet.io.input_snapshot import InputFile
from rascnet.study.worker import call_task

MAX_JOBS = 1024
_CONNECT_TIMEOUT_S = 5
_log = logging.getLogger("rascnet")

T = TypeVar("T")
TaskProgress = Callable[[str, float], None]
"""A callback that takes a task's name and its completed fraction."""


class Task(NamedTuple):
    """A picklable `function`, which is called with an `InputFile` for each of `input_paths`."""

    function: Callable[..., Any]
    input_paths: Sequence[Path] = ()

    def read_inputs(self) -> list[InputFile]:
        return [InputFile.from_path(path) for path in self.input_paths]

    def limit_cores(self, core_count: int) -> "Task":
        """Return this task, in which `threads=auto` uses at most `core_count` cores."""
        return self._replace(
            function=functools.partial(call_with_core_share, core_count, self.function)
        )


class Executor:
    """The executor interface. This base class runs tasks serially in the calling process."""

    has_workers: ClassVar[bool] = False

    def run_tasks(
        self, tasks: Mapping[str, Task], on_progress: TaskProgress
    ) -> Iterator[tuple[str, Any]]:
        """Yield each task's name and result, in order of completion.

        The result of a failed task is its exception: `ChildProcessError` if its worker died.
        """
        for name, task in tasks.items():
            report_progress = functools.partial(on_progress, name)
            yield name, call_task(task.function, task.read_inputs(), report_progress)

    def close(self) -> None:
        """Stop all workers immediately, including those that are running a task."""


def create_executor(jobs: Any, cluster: Any) -> Executor:
    """Return an executor for `cluster`, or else for `jobs` processes (None for one per core).

    `cluster` is None, a scheduler's address, or a Dask cluster or client.
    """
    if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MAX_JOBS):
        raise InputError(f'"{jobs}" is not an integer between 1 and {MAX_JOBS:,}', option="jobs")
    if cluster:
        return _DaskExecutor(cluster)
    return Executor() if jobs == 1 else _ProcessExecutor(jobs or count_usable_cores())


def map_in_parallel(function: Callable[[Any], T], arguments: Iterable[Any], jobs: int) -> list[T]:
    """Return `function(argument)` for each of `arguments`, computed in up to `jobs` processes.

    `function` must be importable by name. The first failure is raised, and cancels the other calls.
    """
    tasks = {
        str(index): Task(functools.partial(function, argument))
        for index, argument in enumerate(arguments)
    }
    results = {}
    with contextlib.closing(create_executor(jobs, None)) as executor:
        for name, result in executor.run_tasks(tasks, lambda *_: None):
            if isinstance(result, Exception):
                raise result
            results[name] = result
    return [results[name] for name in tasks]


class _WorkerProcess:
    def __init__(self) -> None:
        self.scratch_directory = tempfile.mkdtemp(prefix="rascnet-")
        script = (
            "import sys; sys.path[:] = sys.argv[2:];"
            "from rascnet.study.worker import serve_tasks; serve_tasks(sys.argv[1])"
        )
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", script, self.scratch_directory, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Only the parent receives Ctrl-C. It then stops its workers.
        )

    def run_task(self, task: Task) -> Iterator[tuple[str, Any]]:
        """Send `task` to the worker, and yield its (kind, payload) messages up to the result."""
        request = task.function, task.read_inputs()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            while (message := pickle.load(self.process.stdout))[0] != "result":
                yield message
            yield message
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            reason = f"the worker process died with exit status {self.process.returncode}"
            yield "result", ChildProcessError(reason)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        shutil.rmtree(self.scratch_directory, ignore_errors=True)


class _ProcessExecutor(Executor):
    """A pool of persistent workers. A dead worker fails only its own task, and is replaced."""

    has_workers = True

    def __init__(self, worker_count: int) -> None:
        self._worker_count, self._is_closed = worker_count, False
        self._workers: dict[int, _WorkerProcess] = {}
        self._lock = threading.Lock()

    def run_tasks(
        self, tasks: Mapping[str, Task], on_progress: TaskProgress
    ) -> Iterator[tuple[str, Any]]:
        core_count = max(count_usable_cores() // min(self._worker_count, len(tasks) or 1), 1)
        pending = [(name, task.limit_cores(core_count)) for name, task in tasks.items()][::-1]
        remaining_count = len(tasks)
        messages: queue.SimpleQueue[tuple[str, str, Any]] = queue.SimpleQueue()
        for slot in range(min(self._worker_count, remaining_count)):
            arguments = slot, pending, messages
            threading.Thread(target=self._dispatch_tasks, args=arguments, daemon=True).start()
        while remaining_count:
            name, kind, payload = messages.get()
            if kind == "result":
                remaining_count -= 1
                yield name, payload
            elif kind == "progress":
                on_progress(name, payload)
            else:
                _log.log(payload[0], "%s", payload[1])

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._workers.values():
            worker.process.kill()
        for worker in self._workers.values():
            worker.stop()

    def _dispatch_tasks(
        self, slot: int, pending: list[tuple[str, Task]], messages: "queue.SimpleQueue[Any]"
    ) -> None:
        """Run `pending` tasks on the worker in `slot`, and append its messages to `messages`."""
        while True:
            with self._lock:
                if self._is_closed or not pending:
                    return
                name, task = pending.pop()
            try:
                for message in self._ensure_worker(slot).run_task(task):
                    messages.put((name, *message))
            except Exception as error:  # Without a result, `run_tasks` would block forever.
                failure = ChildProcessError(f"the task could not be sent to a worker: {error}")
                messages.put((name, "result", failure))

    def _ensure_worker(self, slot: int) -> _WorkerProcess:
        """Return the worker in `slot`, after starting one if the slot has no live worker."""
        with self._lock:
            worker = self._workers.get(slot)
            if not self._is_closed and (worker is None or worker.process.poll() is not None):
                if worker:
                    worker.stop()
                self._workers[slot] = _WorkerProcess()
            return self._workers[slot]


class _DaskExecutor(Executor):
    """Runs tasks on a Dask cluster, which reschedules the tasks of a dead worker."""

    has_workers = True

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self._client: Any = None
        self._file_futures: dict[Path, Any] = {}
        self._task_names: dict[Any, str] = {}

    def run_tasks(
        self, tasks: Mapping[str, Task], on_progress: TaskProgress
    ) -> Iterator[tuple[str, Any]]:
        if not tasks:
            return
        dask = self._connect()
        for name, task in tasks.items():
            inputs = map(self._upload_file, task.input_paths)
            function = task.limit_cores(1).function  # Dask runs one task per core.
            self._task_names[self._client.submit(function, *inputs, pure=False)] = name
        for future in dask.as_completed(list(self._task_names), loop=self._client.loop):
            try:
                result = future.result()
            except dask.KilledWorker:
                result = ChildProcessError("every Dask worker that ran the task died")
            except Exception as error:
                result = ChildProcessError(f"the Dask task failed: {' '.join(str(error).split())}")
            yield self._task_names.pop(future), result
            future.release()

    def close(self) -> None:
        for future in [*self._task_names, *self._file_futures.values()]:
            future.release()
        if self._client is not None and self._client is not self._cluster:
            self._client.close()

    def _upload_file(self, path: Path) -> Any:
        """Return a future of the file's contents, which are submitted once.

        They are submitted as a task because, unlike scattered data, a task survives a dead worker.
        """
        if path not in self._file_futures:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = self._client.submit(InputFile, *InputFile.from_path(path), pure=False)
            self._file_futures[path] = future
        return self._file_futures[path]

    def _connect(self) -> Any:
        """Create the client if there is none, and return the `distributed` module."""
        try:
            dask = importlib.import_module("distributed")
        except ImportError:
            reason = "Dask is not installed. Run pip install 'rascnet[cluster]'"
            raise InputError(reason, option="cluster") from None
        if self._client is None:
            try:
                if isinstance(self._cluster, str):  # A malformed address makes `Client` log errors.
                    dask.comm.get_address_host_port(self._cluster)
                self._client = (
                    self._cluster
                    if isinstance(self._cluster, dask.Client)
                    else dask.Client(
                        self._cluster, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
                    )
                )
            except (OSError, ValueError, TypeError) as error:
                reason = f'cannot connect to a Dask scheduler at "{self._cluster}": {error}'
                raise InputError(reason, option="cluster") from None
            if not self._client.nthreads():
                _log.info("The cluster has no workers yet. Runs start when one joins.")
        return dask
