"""Snapshots of the latency histograms, including unfinished operations."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flows import get_flow_key
from rascnet.jit import as_array, kernel, noinline_kernel
from rascnet.jit.replicas import list_replicas
from rascnet.rpc.clients import compute_arrival_ps, is_write_operation
from rascnet.rpc.histograms import is_measured, record_operation
from rascnet.rpc.records import Client, Operation, RpcState
from rascnet.runtime.pool import get_used_count
from rascnet.runtime.rng import hash64


class HistogramSnapshot(NamedTuple):
    """The operations of one class that have completed, or those that are unfinished."""

    stats: dict[str, Any]
    """The fields of a `LatencyStats` record, over reads and writes."""
    times_ps: NDArray[np.float64]
    """Mean latency of each non-empty bucket of the reads, then of the writes."""
    counts: NDArray[np.int64]
    is_write: NDArray[np.bool_]


def snapshot_classes(
    state: RpcState, end_ps: int
) -> list[tuple[HistogramSnapshot, HistogramSnapshot]]:
    """Return a pair of snapshots per class: the completed and the unfinished operations.

    Unfinished operations are recorded as if they ended at `end_ps`.
    """
    for replica in list_replicas(state):
        _move_statistics(replica, state)
    _record_all_unfinished(state, Operation(), end_ps)
    stats = as_array(state.stats).reshape(2, 2, state.write_offset)
    buckets = as_array(state.buckets).reshape(*stats.shape, -1)
    completed, unfinished = map(_snapshot_histograms, stats, buckets)
    buckets[1][stats[1]["operations"] > 0] = stats[1] = 0
    return list(zip(completed, unfinished, strict=True))


def _snapshot_histograms(stats: NDArray[Any], buckets: NDArray[Any]) -> list[HistogramSnapshot]:
    """Return one snapshot per class. Both arguments are indexed by `is_write`, then class."""
    totals, snapshots = stats[0].copy(), []
    _add_statistics(stats[1], totals)
    for index, values in enumerate(totals.tolist()):
        reads, writes = map(_list_buckets, stats[:, index], buckets[:, index])
        rows = np.concatenate([reads, writes])
        fields = dict(zip(totals.dtype.names or (), values, strict=True))
        times_ps, is_write = rows["sum_ps"] / rows["count"], np.arange(len(rows)) >= len(reads)
        snapshots.append(HistogramSnapshot(fields, times_ps, rows["count"], is_write))
    return snapshots


def _list_buckets(stats: np.void, histogram: NDArray[Any]) -> NDArray[Any]:
    """Return the non-empty buckets. The minimum and maximum get their own, so they are exact."""
    if not stats["operations"]:
        return histogram[:0]
    rows, extremes = histogram[histogram["count"] > 0], []
    for index, field in ((0, "min_latency_ps"), (-1, "max_latency_ps")):
        if rows["count"][index] > 1:
            rows["count"][index] -= 1
            rows["sum_ps"][index] -= stats[field]
            extremes.append((1, stats[field]))
    return np.concatenate([rows, np.array(extremes, rows.dtype)])


def _add_statistics(part: NDArray[Any], total: NDArray[Any]) -> None:
    """Add the `LatencyStats` records `part` to `total`."""
    has_part, has_total = part["operations"] > 0, total["operations"] > 0
    for name in part.dtype.names or ():
        if name in ("min_latency_ps", "first_start_ps"):
            is_lower = has_part & (~has_total | (part[name] < total[name]))
            total[name] = np.where(is_lower, part[name], total[name])
        elif name in ("max_latency_ps", "last_end_ps"):
            total[name] = np.maximum(total[name], part[name])
        else:
            total[name] += part[name]


def _move_statistics(source: RpcState, destination: RpcState) -> None:
    """Add one worker's statistics and histograms to `destination`, and clear them."""
    part = as_array(source.stats)
    _add_statistics(part, as_array(destination.stats))
    part_buckets, total_buckets = as_array(source.buckets), as_array(destination.buckets)
    used = np.flatnonzero(part_buckets["count"])
    for name in ("count", "sum_ps"):
        total_buckets[name][used] += part_buckets[name][used]
    part[:] = part_buckets[used] = 0


@noinline_kernel
def _record_all_unfinished(state: RpcState, scratch: Operation, end_ps: int) -> None:
    for operation in state.operations.subspan(0, get_used_count(state.operation_pool)):
        if operation.pending_responses:
            _record_unfinished(state, state.clients[operation.client], operation, end_ps)
    for client in state.clients:
        if client.started and (client.mean_gap_ps or client.timed):
            _record_backlog(state, client, scratch, end_ps)


@kernel
def _record_backlog(state: RpcState, client: Client, scratch: Operation, end_ps: int) -> None:
    """Record the open-loop operations of `client` that have arrived but have no slot yet."""
    key, scratch.start_ps = get_flow_key(state.engine.seed, client.flow), client.last_arrival_ps
    last_ps = min(end_ps, state.window_end_ps, client.stop_ps)
    for number in range(client.started, client.started + client.remaining):
        scratch.key = hash64(key, number)
        scratch.start_ps = compute_arrival_ps(state, client, number, scratch.key, scratch.start_ps)
        if scratch.start_ps >= last_ps:
            break
        scratch.is_write = is_write_operation(state, client, number, scratch.key)
        _record_unfinished(state, client, scratch, end_ps)


@kernel
def _record_unfinished(state: RpcState, client: Client, operation: Operation, end_ps: int) -> None:
    if operation.start_ps < end_ps and is_measured(state, operation.start_ps):
        stats_index = len(state.stats) // 2 + client.class_index
        record_operation(state, stats_index, operation, 0, end_ps)
