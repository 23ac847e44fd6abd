"""The summary of task graphs: iteration times, bus bandwidth, and messages that have no row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import FAILED, FINISHED
from rascnet.results.job_tables import MAX_LISTED_OPERATIONS, JobRun, build_job_tables
from rascnet.results.result import Result
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import RawResults
from rascnet.scenario.sampling import count_delivered_bytes
from rascnet.units import MAX_TIME_PS

_LOSS_COUNTERS = ("drops", "retransmits", "timeouts")


def add_job_results(
    result: Result, resolved: ResolvedScenario, raw: RawResults, empty_class: dict[str, Any]
) -> Result:
    """Return `result` with the tables of its jobs. `empty_class` summarises a class of no flows."""
    assert raw.jobs is not None
    runs = [JobRun(resolved, raw.flows, raw.jobs, index) for index in range(len(raw.jobs.jobs))]
    summary, tables = cast(dict[str, Any], result.summary), build_job_tables(runs)
    summary["ranks"] = len(tables["ranks"])
    runs_by_class: dict[str, list[JobRun]] = {}
    for run in runs:
        runs_by_class.setdefault(run.class_name, []).append(run)
    for name, class_runs in runs_by_class.items():
        entry = summary["classes"].setdefault(name, empty_class | {"stack": class_runs[0].stack})
        entry |= _summarise_runs(class_runs)
    has_window = resolved.scenario.window_ps != (0, MAX_TIME_PS + 1)
    if not has_window:
        for run in runs:
            _count_unlogged_messages(summary, run)
        _set_completion_times(result, resolved, raw, runs)
    summary["notes"] += [note for run in runs for note in _list_notes(run, has_window)]
    if sum(len(run.states) for run in runs) > MAX_LISTED_OPERATIONS:
        summary["notes"].append(
            f"operations.csv and timeline.json are limited to {MAX_LISTED_OPERATIONS:,} "
            "operations, those of the lowest ranks."
        )
    return replace(result, job_tables=tables)


def _compute_mean(values: list[float | None]) -> float | None:
    return None if None in values else round(float(np.mean(values)), 6)  # type: ignore[arg-type]


def _summarise_runs(runs: list[JobRun]) -> dict[str, Any]:
    """Return the means over the jobs of one class."""
    metrics = [_compute_job_metrics(run) for run in runs]
    return {
        "ranks": sum(len(run.ranks) for run in runs),
        "finished_ranks": sum(int(np.sum(run.rows["state"] == FINISHED)) for run in runs),
        "iterations": sum(run.job.round_count * run.job.graph.iteration_count for run in runs),
        **{key: _compute_mean([each[key] for each in metrics]) for key in metrics[0]},
    }


def _compute_job_metrics(run: JobRun) -> dict[str, float | None]:
    compute_ps, exposed_ps = run.compute_ps.mean(), run.exposed_ps.mean()
    critical_compute_ps, critical_communication_ps = run.split_critical_path_ps()
    return {
        "iteration_ns": _compute_iteration_ns(run),
        "bus_bandwidth_gbps": _compute_bus_bandwidth_gbps(run.ranks),
        **{
            key: time_ps / 1000 if run.is_finished else None
            for key, time_ps in {
                "compute_ns": compute_ps,
                "exposed_communication_ns": exposed_ps,
                "critical_compute_ns": critical_compute_ps,
                "critical_communication_ns": critical_communication_ps,
            }.items()
        },
    }


def _compute_iteration_ns(run: JobRun) -> float | None:
    """Return the slowest rank's mean time per iteration, over the rounds that it completed."""
    ranks, rows = run.ranks, run.rows
    round_counts = ranks["started_rounds"] - ~ranks["has_ended"]
    if ranks["failure"].any() or round_counts.min() < 1:
        return None
    end_ps = np.where(ranks["has_ended"], rows["finish_ps"], ranks["round_start_ps"])
    round_ps = np.max((end_ps - rows["start_ps"]) / round_counts)
    return float(round_ps) / run.job.graph.iteration_count / 1000


def _compute_bus_bandwidth_gbps(ranks: NDArray[Any]) -> float | None:
    """Return the lowest ratio of a rank's bus bytes to its time in collectives."""
    is_counted = (ranks["bus_time_ps"] > 0) & (ranks["bus_bytes"] > 0)
    if ranks["failure"].any() or not is_counted.any():
        return None
    return float(np.min(8000 * ranks["bus_bytes"][is_counted] / ranks["bus_time_ps"][is_counted]))


def _count_messages(run: JobRun) -> int:
    """Return the number of messages between hosts that the job sent or, if foreground, has."""
    if run.is_background or run.ranks["has_ended"].all():
        return int(run.ranks["sent_messages"].sum())
    return run.job.schedule.message_count * run.job.round_count


def _count_unlogged_messages(summary: dict[str, Any], run: JobRun) -> None:
    """Add the messages of `run` that have no row to the counts in `summary`."""
    if not run.is_sampled:
        return
    ranks, entry, states = run.ranks, summary["classes"][run.class_name], run.messages["state"]
    listed_count = np.count_nonzero(states) if run.is_background else len(states)
    count = _count_messages(run) - int(listed_count)
    finished = int(ranks["received_messages"].sum() - np.sum(states == FINISHED))
    failed = ranks["undelivered_messages"][ranks["failure"] == FAILED].sum()
    failed = max(int(failed - np.sum(states == FAILED)), 0)
    entry["operations"] += count
    entry["finished"] += finished
    if not run.is_background:
        counts = {"flows": count, "finished": finished, "failed": failed}
        counts["unfinished"] = count - finished - failed
        for key, value in (counts | {key: run.rows[key].sum() for key in _LOSS_COUNTERS}).items():
            summary[key] += int(value)


def _set_completion_times(
    result: Result, resolved: ResolvedScenario, raw: RawResults, runs: list[JobRun]
) -> None:
    """Extend the completion times to the ranks, and derive each class's throughput from them."""
    summary, end_ps = result.summary, raw.end_ps
    spans = result.exact_flows.select(
        "class", "background", "start_ps", end_ps=pl.col("start_ps") + pl.col("fct_ps")
    )
    job_spans = [(run.class_name, run.is_background, run.start_ps, run.finish_ps) for run in runs]
    spans = pl.concat([spans, pl.DataFrame(job_spans, spans.schema, orient="row")])
    completion_ns = pl.when(~pl.col("end_ps").has_nulls()).then(
        (pl.max("end_ps") - pl.min("start_ps")) / 1000
    )
    summary["completion_ns"] = spans.filter(background=False).select(completion_ns).item()
    delivered_bytes = _sum_delivered_bytes(resolved, raw, runs)
    by_class = spans.filter(pl.col("class").is_in(list(delivered_bytes))).group_by("class")
    for name, start_ps, time_ns in by_class.agg(pl.min("start_ps"), ns=completion_ns).rows():
        entry, span_ns = summary["classes"][name], time_ns or (end_ps - start_ps) / 1000
        size_bytes = delivered_bytes[name]
        entry["completion_ns"] = time_ns
        entry["throughput_gbps"] = 8 * size_bytes / span_ns if span_ns > 0 else None


def _sum_delivered_bytes(
    resolved: ResolvedScenario, raw: RawResults, runs: list[JobRun]
) -> dict[str, float]:
    """Return the delivered payload of each class that has a job, logged or not."""
    sizes = count_delivered_bytes(resolved, raw.flows)
    for run in runs:
        logged_bytes = run.messages["bytes"][run.messages["state"] == FINISHED].sum(dtype=float)
        sizes[run.job.rank_rows] = run.ranks["received_bytes"]
        sizes[run.job.rank_rows.start] -= logged_bytes
    table = resolved.flows.table.select("class", size=sizes)
    totals = dict(table.group_by("class").sum().rows())
    return {run.class_name: totals[run.class_name] for run in runs}


def _list_notes(run: JobRun, has_window: bool) -> Iterator[str]:
    name, failures = run.class_name, run.ranks["failure"]
    if run.is_sampled:
        yield (
            f"Class {name} has {_count_messages(run):,} messages, so flows.csv and the FCT "
            f"statistics have a random sample of 1 in {run.log_stride:,}. "
            + ("So do the counts." if has_window else "The counts include all messages.")
        )
    if failures.any():
        yield (
            f"Class {name} did not complete: messages to {np.count_nonzero(failures):,} of its "
            f"{len(failures):,} ranks were lost, had no path, or depended on such a message."
        )
    elif run.is_background and run.is_finished and not run.job.message_row_count:
        yield f"Background class {name} ended before the end of the run. Increase its repeat=."
