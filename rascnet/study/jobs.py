"""One run of a study as a self-contained request and result, since workers share no disk."""

import functools
import hashlib
import re
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rascnet
from rascnet.errors import InputError, describe_memory_error
from rascnet.io.input_snapshot import InputFile
from rascnet.memory import free_previous_runs
from rascnet.presets import load_presets
from rascnet.study.experiment import Experiment

_PRESENTATION_PACKAGES = ("commands", "figures")
_registry_lock = threading.Lock()
"""Serialises the lazy loading of registries, since a Dask worker may have several threads."""


class Job(NamedTuple):
    experiment: Experiment
    """The experiment, with each input path replaced by its stored name."""
    code_digest: str
    """The result of `compute_code_digest` that the worker must have."""


@dataclass(frozen=True)
class JobResult:
    summary: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """The run's output files by relative path, without the copies of its input files."""
    error: str | None = None
    is_input_error: bool = False


def execute_job(job: Job, *inputs: InputFile) -> JobResult:
    """Run `job` on a worker with the files `inputs`. A failure is returned in `JobResult.error`."""
    if job.code_digest != compute_code_digest():
        return JobResult(
            error="the worker's rascnet or NumPy differs from the client's. "
            "Install the same versions on every machine"
        )
    free_previous_runs()
    try:
        with tempfile.TemporaryDirectory(prefix="rascnet-run-") as scratch:
            return _execute_in_directory(job, inputs, Path(scratch))
    except Exception as error:  # One failed run must not stop the others.
        scratch_prefix = rf"{re.escape(tempfile.gettempdir())}/rascnet-run-\w+/"
        message = re.sub(scratch_prefix, "", describe_error(error))
        return JobResult(error=message, is_input_error=isinstance(error, InputError))


def describe_error(error: Exception) -> str:
    """Return a message for `error`, prefixed with its type if the error is unexpected."""
    if isinstance(error, MemoryError):
        return describe_memory_error(error)
    if isinstance(error, InputError | OSError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _execute_in_directory(job: Job, inputs: Sequence[InputFile], scratch: Path) -> JobResult:
    directory = scratch / "run"
    directory.mkdir()
    for input_file in inputs:
        input_file.write_copy(scratch)
    experiment = job.experiment.map_input_paths(scratch.joinpath)
    with _registry_lock:
        experiment.check_specs()
    summary = experiment.execute(directory)
    copies = {directory / input_file.stored_name for input_file in inputs}
    paths = (path for path in directory.rglob("*") if path.is_file() and path not in copies)
    return JobResult(summary, {p.relative_to(directory).as_posix(): p.read_bytes() for p in paths})


@functools.cache
def compute_code_digest() -> str:
    """Return a digest of the code that determines results: source, presets and NumPy's version."""
    package = Path(rascnet.__file__).parent
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    data = [np.__version__, *map(load_presets, ("topologies", "workloads", "topologies/hardware"))]
    digest = hashlib.sha256(repr(data).encode())
    for name, path in sorted(sources.items()):
        if not name.startswith(_PRESENTATION_PACKAGES):
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
