"""Obtain a study's runs from the run cache or an executor, and tabulate their summaries."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from rascnet.dimensions import parse_quantities
from rascnet.io.labels import get_label_column
from rascnet.metrics.columns import flatten_summary
from rascnet.study.executors import Executor, Task
from rascnet.study.grid import Point
from rascnet.study.jobs import JobResult, describe_error, execute_job
from rascnet.study.run_cache import RunCache, StudyInputs, get_run_name

StudyProgress = Callable[[int, int, float], None]
"""A callback that takes the finished and known run counts, and the sum of running fractions."""
_NONDETERMINISTIC_KEYS = ("engine_seconds",)
"""Summary keys that results.csv omits, so that it is identical on every machine."""


@dataclass(frozen=True)
class Run:
    labels: dict[str, str]
    """The run's value of each alternative and varied key."""
    seed: int
    directory: str | None
    """The run's directory, relative to the study's. None if the run failed."""
    summary: dict[str, Any]
    error: str | None = None
    is_input_error: bool = False

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """The summary, flattened to the column names of results.csv."""
        return flatten_summary(self.summary)

    @property
    def failure_reason(self) -> str | None:
        """The reason that the results are missing or partial, or None if they are complete."""
        return self.error or (self.summary["cause"] if self.summary.get("partial") else None)


class StudyRunner:
    """Executes each distinct run of a study once, unless the cache already contains it."""

    def __init__(
        self,
        inputs: StudyInputs,
        cache: RunCache,
        executor: Executor,
        seeds: Sequence[int],
        on_progress: StudyProgress | None,
        add_statistics: Callable[[dict[str, Any], Path], dict[str, Any]],
    ) -> None:
        """`add_statistics` returns a summary with the study's metrics, from a run's directory."""
        self._add_statistics = add_statistics
        self._inputs, self._cache, self._executor = inputs, cache, executor
        self._seeds, self._on_progress = seeds, on_progress
        self.results: dict[str, JobResult] = {}
        self.reused_count = self._known_count = 0
        self._fractions: dict[str, float] = {}

    def run_points(
        self,
        points: Sequence[Point],
        on_run: Callable[[Run], object] | None = None,
        seeds: Sequence[int] = (),
    ) -> list[list[Run]]:
        """Return, for each of `points`, one run per seed: of `seeds`, or else of the study.

        `on_run` is called as each new run succeeds, and may raise to stop the study early.
        """
        names, tasks, seeds = {}, {}, seeds or self._seeds
        executor = self._executor
        for seed, (index, point) in itertools.product(seeds, enumerate(points)):
            job, input_paths = self._inputs.create_job(point.create_experiment(seed))
            name = names[index, seed] = get_run_name(job)
            if getattr(job.experiment, "debug", False):  # pdb needs this process's terminal.
                executor = Executor()
            elif name in self.results or name in tasks or self._load_cached_run(name):
                continue
            if name not in self.results:
                tasks[name] = Task(functools.partial(execute_job, job), input_paths)
        self._known_count += len(tasks)
        self._report_progress()
        for name, result in executor.run_tasks(tasks, self._update_fraction):
            if isinstance(result, Exception):
                self.results[name] = JobResult(error=describe_error(result))
            elif result.error:
                error = self._inputs.restore_paths(result.error)
                self.results[name] = JobResult(error=error, is_input_error=result.is_input_error)
            else:
                self._cache.save_run(name, result, tasks[name].input_paths)
                self._store_summary(name, result.summary)
                if on_run:
                    on_run(Run({}, 0, name, self.results[name].summary))
            self._fractions.pop(name, None)
            if any(not each.is_input_error for each in self.results.values()):
                self._report_progress()  # Otherwise the study may yet be rejected as a whole.
        return [
            [self._build_run(point, seed, names[index, seed]) for seed in seeds]
            for index, point in enumerate(points)
        ]

    def _load_cached_run(self, name: str) -> bool:
        """Add the run `name` to `results` and return True, if the cache contains it."""
        if (summary := self._cache.load_summary(name)) is not None:
            self._store_summary(name, summary)
            self.reused_count += 1
            self._known_count += 1
        return summary is not None

    def _store_summary(self, name: str, summary: dict[str, Any]) -> None:
        directory = self._cache.directory / "runs" / name
        self.results[name] = JobResult(self._add_statistics(summary, directory))

    def _update_fraction(self, name: str, fraction: float) -> None:
        self._fractions[name] = fraction
        self._report_progress()

    def _report_progress(self) -> None:
        if self._on_progress:
            self._on_progress(len(self.results), self._known_count, sum(self._fractions.values()))

    def _build_run(self, point: Point, seed: int, name: str) -> Run:
        result = self.results[name]
        path = None if result.error else f"runs/{name}"
        return Run(point.labels, seed, path, result.summary, result.error, result.is_input_error)


def build_results_table(
    runs: Sequence[Run],
    alternative_keys: Sequence[str],
    specs_by_name: Mapping[str, Mapping[str, str]] | None = None,
) -> pl.DataFrame:
    """Return the rows of results.csv, one for each of `runs`. See `Study.specs_by_name`."""
    labels = {key: [run.labels[key] for run in runs] for key in runs[0].labels}
    added: dict[str, list[Any]] = {}
    for key, specs in (specs_by_name or {}).items():
        added[get_label_column(key)] = [name if name in specs else None for name in labels[key]]
        labels[key] = [specs.get(name, name) for name in labels[key]]
    columns: dict[str, list[Any]] = {key: labels[key] for key in alternative_keys}
    columns["seed"] = [run.seed for run in runs]
    columns |= {key: _convert_labels(labels[key]) for key in labels if key not in alternative_keys}
    for name in dict.fromkeys(name for run in runs for name in run.metrics):
        if name not in (*alternative_keys, "seed", *_NONDETERMINISTIC_KEYS):
            column = f"summary_{name}" if name in labels else name
            columns[column] = [run.metrics.get(name) for run in runs]
    for key in labels:
        if key not in alternative_keys and isinstance(columns[key][0], str):
            suffix, numbers = parse_quantities(labels[key])
            added |= {key + suffix: list(map(numbers.get, labels[key]))} if suffix else {}
    columns |= {name: values for name, values in added.items() if name not in columns}
    columns |= {"run": [run.directory for run in runs], "error": [run.error for run in runs]}
    return pl.DataFrame(columns, strict=False)


def order_quantities(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return `table` with each of `keys` whose values have units as an enum in numeric order."""
    for key in keys:
        values = table[key].unique(maintain_order=True).to_list()
        if table[key].dtype == pl.String and (numbers := parse_quantities(values)[1]):
            words = [value for value in values if value not in numbers]
            table = table.cast({key: pl.Enum([*sorted(numbers, key=numbers.__getitem__), *words])})
    return table


def _convert_labels(labels: list[str]) -> list[Any]:
    """Return `labels` as integers or floats if all are numeric, and otherwise unchanged."""
    if all(re.fullmatch(r"-?\d{1,18}", label) for label in labels):
        return [int(label) for label in labels]
    if all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?", label) for label in labels):
        return [float(label) for label in labels]
    return labels
