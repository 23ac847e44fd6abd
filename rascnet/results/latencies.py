"""The results of clients: a summary and a histogram per class, and a row per client."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import FAILED, FINISHED
from rascnet.jit import as_array
from rascnet.metrics.distribution import Distribution
from rascnet.results.result import Result
from rascnet.results.statistics import LATENCY_KEYS, TIME_DECIMALS, compute_statistics
from rascnet.rpc.records import RpcState
from rascnet.rpc.snapshots import HistogramSnapshot, snapshot_classes
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.clients import list_client_classes

DISTINCT_STACKS = pl.col("stack").unique(maintain_order=True).str.join(" + ")
"""An aggregation that lists the distinct values of the column `stack` in one string."""
STATUS_NAMES = {FINISHED: "finished", FAILED: "failed"}
_LOSS_COUNTERS: Final = ("drops", "retransmits", "timeouts")
_MAX_SLOWDOWN_ERROR = 0.05


def add_client_results(
    result: Result, resolved: ResolvedScenario, state: RpcState, records: NDArray[Any], end_ps: int
) -> Result:
    clients, class_names = (
        _build_client_table(resolved, state, records),
        list_client_classes(resolved.flows),
    )
    snapshots = snapshot_classes(state, end_ps)
    stacks = resolved.flows.table.filter(resolved.flows.is_rpc_client)["stack"].fill_null(
        resolved.scenario.stack
    )
    by_class = clients.with_columns(stacks).group_by("class", maintain_order=True)
    totals = by_class.agg(
        pl.col(_LOSS_COUNTERS).sum(),
        clients=pl.len(),
        failed_clients=(pl.col("status") == "failed").sum(),
        stack=DISTINCT_STACKS,
    )
    classes = {
        total.pop("class"): _summarise_client_class(*pair) | total
        for total, pair in zip(totals.iter_rows(named=True), snapshots, strict=True)
    }
    foreground, summary = clients.filter(background=False), result.summary.copy()
    for name in _LOSS_COUNTERS:
        summary[name] += int(foreground[name].sum())
    summary["operations"] = sum(entry["operations"] for entry in classes.values())
    summary["unfinished_operations"] = sum(entry["unfinished"] for entry in classes.values())
    summary["failed_clients"] = foreground.filter(status="failed").height
    summary["classes"] = classes | summary["classes"]
    summary["notes"] = summary["notes"] + _describe_failed_clients(clients)
    latencies = _build_histogram_table(class_names, snapshots)
    return replace(result, summary=summary, clients=clients, latencies=latencies)


def _describe_failed_clients(clients: pl.DataFrame) -> list[str]:
    failed = clients.filter(status="failed")["client"]
    return [
        f"{len(failed):,} of the clients lost every path to a server, and stopped. "
        f"The first is on node {node}."
        for node in failed.head(1)
    ]


def _summarise_client_class(
    completed: HistogramSnapshot, pending: HistogramSnapshot
) -> dict[str, Any]:
    stats, unfinished_count = completed.stats, pending.stats["operations"]
    count, span_ps = stats["operations"], _get_span_ps(completed, pending)
    return {
        "operations": count + unfinished_count,
        "finished": count,
        "unfinished": unfinished_count,
        "writes": stats["writes"],
        "local_accesses": stats["local_operations"],
        "operations_per_s": count * 1e12 / span_ps if count else None,
        "throughput_gbps": stats["bytes"] * 8e3 / span_ps if count else None,
        **_summarise_latencies(completed, pending),
        "fabric_mean_ns": _compute_mean_ns(stats["latency_sum_ps"] - stats["device_sum_ps"], count),
        "device_mean_ns": _compute_mean_ns(stats["device_sum_ps"], count),
        "application_slowdown": _compute_application_slowdown(stats, pending.stats),
        "completion_ns": span_ps / 1000 if count and not unfinished_count else None,
    }


def _get_span_ps(completed: HistogramSnapshot, pending: HistogramSnapshot) -> int:
    """Return the time from the first start to the last end of `completed` and `pending`."""
    all_stats = [
        snapshot.stats for snapshot in (completed, pending) if snapshot.stats["operations"]
    ]
    first_start_ps = min((stats["first_start_ps"] for stats in all_stats), default=0)
    return int(max((stats["last_end_ps"] for stats in all_stats), default=0) - first_start_ps)


def _summarise_latencies(
    completed: HistogramSnapshot, pending: HistogramSnapshot
) -> dict[str, Any]:
    """Return the statistics of all operations, of the reads and of the writes."""
    times_ns, counts, is_write, is_unfinished = _concatenate_buckets([completed, pending])

    def build_distribution(mask: NDArray[np.bool_] | slice) -> Distribution:
        return Distribution.from_samples(times_ns[mask], counts[mask], is_unfinished[mask])

    latencies = build_distribution(slice(None))
    return {
        "latency_ns": compute_statistics(latencies, LATENCY_KEYS),
        "latency_at_least_ns": compute_statistics(latencies.lower_bounds, LATENCY_KEYS),
        "read_latency_ns": compute_statistics(build_distribution(~is_write), LATENCY_KEYS),
        "write_latency_ns": compute_statistics(build_distribution(is_write), LATENCY_KEYS),
    }


def _concatenate_buckets(snapshots: list[HistogramSnapshot]) -> tuple[NDArray[Any], ...]:
    """Return each bucket's time in ns, count, `is_write` and `is_unfinished`.

    `snapshots` alternate between completed and unfinished operations.
    """
    lengths = [len(snapshot.counts) for snapshot in snapshots]
    return (
        (np.concatenate([each.times_ps for each in snapshots]) / 1000).round(TIME_DECIMALS),
        np.concatenate([each.counts for each in snapshots]),
        np.concatenate([each.is_write for each in snapshots]),
        np.repeat(np.arange(len(snapshots)) % 2 == 1, lengths),
    )


def _compute_mean_ns(sum_ps: float, count: int) -> float | None:
    return round(sum_ps / count / 1000, 3) if count else None


def _compute_application_slowdown(
    stats: dict[str, Any], pending_stats: dict[str, Any]
) -> float | None:
    """Return the clients' elapsed time, divided by their time if every access had been local.

    The progress of an unfinished operation is unknown, so it counts as half an access. Return
    None if the resulting error can exceed `_MAX_SLOWDOWN_ERROR`.
    """
    if not stats["all_local_sum_ps"]:
        return None
    unfinished_ratio = pending_stats["operations"] / (
        stats["operations"] + stats["local_operations"]
    )
    if unfinished_ratio / 2 > _MAX_SLOWDOWN_ERROR:
        return None
    stalled_ps = stats["stalled_sum_ps"] + pending_stats["latency_sum_ps"]
    elapsed_ps = stats["think_sum_ps"] * (1 + unfinished_ratio) + stats["local_sum_ps"] + stalled_ps
    all_local_ps = (stats["think_sum_ps"] + stats["all_local_sum_ps"]) * (1 + unfinished_ratio / 2)
    return float(round(elapsed_ps / all_local_ps, 6))


def _build_client_table(
    resolved: ResolvedScenario, state: RpcState, records: NDArray[Any]
) -> pl.DataFrame:
    clients = as_array(state.clients)
    rows = records[clients["flow"]]
    is_finished = pl.Series(rows["state"] == FINISHED)
    counts = pl.Series(clients["completed"].copy())
    return resolved.flows.table.filter(resolved.flows.is_rpc_client).select(
        "id",
        client=pl.Series(resolved.topology.ids[rows["src"]]),
        **{name: name for name in ("class", "priority", "weight", "background")},
        status=pl.Series(rows["state"]).replace_strict(STATUS_NAMES, default="unfinished"),
        completion_ns=pl.when(is_finished).then(
            pl.Series(rows["finish_ps"] - rows["start_ps"]) / 1e3
        ),
        operations=counts,
        mean_ns=pl.when(counts > 0)
        .then(pl.Series(clients["latency_sum_ps"] / 1e3) / counts)
        .round(3),
        max_ns=pl.when(counts > 0).then(pl.Series(clients["max_latency_ps"] / 1e3)),
        **{
            name: pl.Series(rows[name].astype(np.int64))
            for name in ("sent_packets", *_LOSS_COUNTERS)
        },
        slowest_start_ns=pl.when(counts > 0).then(pl.Series(clients["slowest_start_ps"] / 1e3)),
    )


def _build_histogram_table(
    class_names: pl.Series, snapshots: list[tuple[HistogramSnapshot, HistogramSnapshot]]
) -> pl.DataFrame:
    """Return the rows of latencies.csv. Unfinished operations have only an `elapsed_ns`."""
    times_ns, counts, is_write, is_unfinished = _concatenate_buckets(
        [snapshot for pair in snapshots for snapshot in pair]
    )
    lengths = [len(completed.counts) + len(pending.counts) for completed, pending in snapshots]
    class_indices = np.repeat(np.arange(len(class_names)), lengths)
    table = pl.DataFrame(
        {
            "class": class_names.gather(class_indices),
            "latency_ns": pl.Series(np.where(is_unfinished, np.nan, times_ns), nan_to_null=True),
            "operations": counts,
            "kind": pl.Series(["read", "write"]).gather(is_write.astype(np.int64)),
            "elapsed_ns": pl.Series(np.where(is_unfinished, times_ns, np.nan), nan_to_null=True),
        }
    )
    return table[np.lexsort((times_ns, is_unfinished, class_indices))]
