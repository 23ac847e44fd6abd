"""The tables of task graphs: ranks.csv, operations.csv and critical_path.csv."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import FINISHED
from rascnet.jit import as_array
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.jobs import LoadedJobs
from rascnet.tasks.executor.records import NONE
from rascnet.tasks.executor.reports import CriticalPath, find_critical_path, locate_instances
from rascnet.tasks.graph import ANY, COLLECTIVE, COMPUTE, KIND_NAMES, RECEIVE, SEND, IntArray

MAX_LISTED_OPERATIONS = 50_000


class JobRun:
    """The final records of job number `index`. `records` has the `Flow` records of the run."""

    def __init__(
        self, resolved: ResolvedScenario, records: NDArray[Any], loaded: LoadedJobs, index: int
    ) -> None:
        self.job = job = loaded.jobs[index]
        self.ranks, self.states = loaded.get_ranks(index), as_array(loaded.states[index].states)
        self.rows, self.messages = (
            records[job.rank_rows],
            records[job.first_row : job.rank_rows.start],
        )
        row = resolved.flows.table.row(job.rank_rows.start, named=True)
        self.class_name, self.is_background = row["class"], row["background"]
        self.stack = row["stack"] or resolved.scenario.stack
        self.host_ids = resolved.topology.ids[job.hosts]
        self.log_stride = loaded.states[index].log_stride
        self.is_sampled = self.log_stride > 1
        self.is_finished = bool((self.rows["state"] == FINISHED).all())
        self.start_ps = int(self.rows["start_ps"].min())
        self.finish_ps = int(self.rows["finish_ps"].max()) if self.is_finished else None
        self.compute_ps = self.ranks["compute_time"]["total_ps"]
        self.exposed_ps = self.rows["finish_ps"] - self.rows["start_ps"] - self.compute_ps

    @cached_property
    def critical_path(self) -> CriticalPath:
        return find_critical_path(self.states[: len(self.states) * self.is_finished])

    def split_critical_path_ps(self) -> tuple[int, int]:
        """Return the time of the critical path in compute operations, and in all others."""
        path, programs = self.critical_path, self.job.schedule.programs
        _, indices = locate_instances(programs, path.instances)
        is_compute, durations_ps = (
            programs.columns["kind"][indices] == COMPUTE,
            path.end_ps - path.start_ps,
        )
        return int(durations_ps[is_compute].sum()), int(durations_ps[~is_compute].sum())


def build_job_tables(runs: list[JobRun]) -> dict[str, pl.DataFrame]:
    limit = max(MAX_LISTED_OPERATIONS // len(runs), 1)
    return {
        "ranks": pl.concat(map(_build_rank_table, runs)),
        "operations": pl.concat(_list_started_operations(run, limit) for run in runs),
        "critical_path": pl.concat(_describe_instances(run, *run.critical_path) for run in runs),
    }


def _convert_to_ns(times_ps: IntArray, is_known: NDArray[np.bool_]) -> pl.Series:
    return pl.Series(np.where(is_known, times_ps / 1000, np.nan), nan_to_null=True)


def _build_rank_table(run: JobRun) -> pl.DataFrame:
    is_finished = run.rows["state"] == FINISHED
    return pl.DataFrame(
        {
            "class": run.class_name,
            "rank": np.arange(len(run.ranks)),
            "host": run.host_ids,
            "finish_ns": _convert_to_ns(run.rows["finish_ps"], is_finished),
            "compute_ns": run.compute_ps / 1000,
            "exposed_communication_ns": _convert_to_ns(run.exposed_ps, is_finished),
        }
    )


def _list_started_operations(run: JobRun, limit: int) -> pl.DataFrame:
    states = run.states[: limit if run.ranks["started_rounds"].all() else 0]
    instances = np.flatnonzero(states["start_ps"] != NONE)
    states = states[instances]
    return _describe_instances(run, instances, states["start_ps"], states["finish_ps"])


def _describe_instances(
    run: JobRun, instances: IntArray, start_ps: IntArray, finish_ps: IntArray
) -> pl.DataFrame:
    graph, programs = run.job.graph, run.job.schedule.programs
    ranks, indices = locate_instances(programs, instances)
    kinds, sizes = programs.columns["kind"][indices], programs.columns["bytes"][indices]
    is_collective = kinds == COLLECTIVE
    specs = programs.columns["collective"][indices[is_collective]]
    sizes[is_collective] = np.array([spec.size_bytes for spec in graph.collectives], np.int64)[
        specs
    ]
    label_indices = kinds.copy()
    label_indices[is_collective] = len(KIND_NAMES) + specs
    labels = pl.Series([*KIND_NAMES, *(spec.type for spec in graph.collectives)])
    peers = programs.get_peers(ranks, indices)
    table = pl.DataFrame(
        {
            "rank": ranks,
            "operation": instances - programs.rank_offsets[ranks],
            "name": _gather_names(graph.names, programs.graph_indices[indices]),
            "kind": labels.gather(label_indices),
            "peer": _mask(peers, np.isin(kinds, (SEND, RECEIVE)) & (peers != ANY)),
            "bytes": _mask(sizes, is_collective | (kinds == SEND)),
            "start_ns": start_ps / 1000,
            "finish_ns": _convert_to_ns(finish_ps, finish_ps != NONE),
        }
    )
    return table.with_columns(pl.lit(run.class_name).alias("class")).select("class", *table.columns)


def _mask(values: IntArray, is_known: NDArray[np.bool_]) -> pl.Series:
    return pl.select(pl.when(pl.Series(is_known)).then(pl.Series(values))).to_series()


def _gather_names(names: Any, indices: IntArray) -> pl.Series:
    if isinstance(names, pl.Series):
        return names.gather(indices).cast(pl.String).replace("", None)
    if names is None:
        return pl.Series(dtype=pl.String).clear(len(indices))
    return pl.Series([names[index] or None for index in indices.tolist()], dtype=pl.String)
