"""Repeat a workload's flows, and estimate the number of rounds for a background workload."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.topology.model import Topology
from rascnet.units import MAX_RATE_BPS, MAX_TIME_PS
from rascnet.workload.model import (
    MAX_FLOWS,
    UNLIMITED_OPERATIONS,
    Clients,
    Flows,
    Job,
    check_count,
    label_components,
)

MAX_BACKGROUND_FLOWS = 1_000_000
"""Maximum number of flows in a background workload, unless `repeat=` is set."""
_SLOWDOWN_MARGIN = 30
"""Slowdown of the foreground, relative to idle links, that a background workload outlasts."""
_ROUND_TRIP_HOPS, _PACKET_BYTES = 12, 1500
"""Assumed round-trip hop count of an operation, and the bytes queued ahead of it at each hop."""


def repeat_back_to_back(flows: Flows, round_count: int) -> Flows:
    """Return `round_count` rounds of `flows`. Each connected component restarts when it ends."""
    return (
        chain_rounds(flows, round_count, _pair_sinks_with_sources(flows, round_count))
        if len(flows)
        else flows
    )


def chain_rounds(flows: Flows, round_count: int, round_edges: NDArray[np.int64]) -> Flows:
    """Return `round_count` copies of `flows`, with dependencies between consecutive rounds.

    Each row of `round_edges` is a pair (predecessor in one round, successor in the next).
    """
    count = len(flows)
    if round_count == 1:
        return flows
    check_count(count * round_count)
    check_count((len(flows.dependencies) + len(round_edges)) * round_count, "dependencies")
    offsets = count * np.arange(round_count)[:, None, None]
    dependencies = [flows.dependencies + offsets, round_edges + np.array([0, count]) + offsets[:-1]]
    round_index, row = np.divmod(np.arange(count * round_count), count)
    suffix = "/" + pl.Series(round_index + 1).cast(pl.String)
    predecessor_count = pl.when(pl.col("predecessor_count") > 0).then("predecessor_count")
    table = flows.table[row].with_columns(
        pl.col("id") + suffix, predecessor_count=predecessor_count
    )
    return replace(
        flows, table=table, dependencies=np.concatenate(dependencies, axis=None).reshape(-1, 2)
    )


def extend_clients(flows: Flows, round_count: int, is_unlimited: bool) -> Flows:
    """Return `flows` with each client's operation count and duration times `round_count`.

    If `is_unlimited`, clients that make any remote access have no limit instead.
    """
    (clients,) = flows.clients
    has_no_limit = pl.lit(is_unlimited) & (pl.col("local") < 1) & (pl.col("remaining") > 0)
    client_table = clients.table.with_columns(
        pl.when(has_no_limit)
        .then(maximum)
        .otherwise((pl.col(name).cast(pl.Int128) * round_count).clip(0, maximum).cast(pl.Int64))
        .alias(name)
        for name, maximum in (("remaining", UNLIMITED_OPERATIONS), ("duration_ps", MAX_TIME_PS))
    )
    return replace(flows, clients=(replace(clients, table=client_table),))


def estimate_horizon_ps(foreground: list[Flows], topology: Topology) -> float:
    """Return a time by which the `foreground` workloads finish with high probability."""
    last_start_ps = max((_get_last_start_ps(each) for each in foreground), default=0)
    busiest = (
        _estimate_busy_ps(each, topology, endpoint).max()
        for each in foreground
        for endpoint in ("src", "dst")
    )
    client_durations_ps = [
        _estimate_client_duration_ps(clients, topology)
        for each in foreground
        for clients in each.clients
    ]
    return (
        last_start_ps
        + _SLOWDOWN_MARGIN * float(sum(busiest)) / 2
        + max(client_durations_ps, default=0)
        + max((_estimate_delay_ps(each) for each in foreground), default=0)
    )


def _estimate_delay_ps(flows: Flows) -> float:
    """Return a generous estimate of the longest chain of delays and compute steps in `flows`."""
    host_delays_ps = np.concatenate(
        [
            np.bincount(flows.table["src"], flows.table["delay_ps"].fill_null(0), 1),
            *(job.schedule.sum_delays_ps() * job.round_count for job in flows.jobs),
        ]
    )
    return float(min(host_delays_ps.sum(), _SLOWDOWN_MARGIN * host_delays_ps.max()))


def _estimate_client_duration_ps(clients: Clients, topology: Topology) -> float:
    """Return a time by which all `clients` receive their last response with high probability."""
    byte_ps = 8e12 / float(topology.rate_bps.min(initial=MAX_RATE_BPS))
    round_trip_ps = _ROUND_TRIP_HOPS * (
        float(topology.latency_ps.max(initial=0)) + _PACKET_BYTES * byte_ps
    )
    count, slots = pl.col("remaining").cast(pl.Float64), pl.col("unused_slots")
    operation_ps = (
        round_trip_ps + pl.max_horizontal("read_ps", "write_ps") + pl.col("size_bytes") * byte_ps
    )
    gap_ps = pl.col("mean_gap_ps") + pl.col("period_ps") / pl.col("accesses").clip(1)
    busy_ps = count * (
        1.5 * gap_ps + (pl.col("think_ps") + _SLOWDOWN_MARGIN * operation_ps) / slots
    )
    duration_ps = (
        pl.min_horizontal(busy_ps, "duration_ps") + _SLOWDOWN_MARGIN * operation_ps * slots.sqrt()
    )
    return float(clients.table.select(duration_ps.max()).item())


def estimate_round_count(flows: Flows, duration_ps: float, topology: Topology) -> int:
    """Return the number of rounds of `flows` that last at least `duration_ps` on idle links."""
    if flows.jobs:
        return _estimate_job_round_count(flows.jobs[0], duration_ps, topology)
    if flows.arrivals:
        round_ps = float(flows.arrivals[0].last_ps - flows.arrivals[0].first_ps)
    else:
        busy_ps = _estimate_busy_ps(flows, topology, "src")
        round_ps = busy_ps[busy_ps > 0].min(initial=math.inf)
    maximum = MAX_BACKGROUND_FLOWS // max(len(flows), 1)
    return max(min(math.ceil(duration_ps / max(round_ps, 1)), maximum), 1)


def _estimate_job_round_count(job: Job, duration_ps: float, topology: Topology) -> int:
    """Return the rounds that fill `duration_ps` at the pace of the mean rank, on idle links."""
    schedule, rate_bps = job.schedule, topology.get_host_rates_bps()[job.hosts].sum(dtype=float)
    round_ps = max(schedule.sum_delays_ps().mean(), schedule.total_bytes * 8e12 / max(rate_bps, 1))
    if schedule.message_count:
        round_ps += topology.latency_ps.min(initial=MAX_TIME_PS)
    return min(max(math.ceil(duration_ps / round_ps), 1), MAX_FLOWS) if round_ps else 1


def _get_last_start_ps(flows: Flows) -> int:
    return int(flows.table["start_ps"].to_numpy().max(initial=0))


def _estimate_busy_ps(flows: Flows, topology: Topology, endpoint: str) -> NDArray[np.float64]:
    """Return the approximate busy time of each host in column `endpoint`.

    For open-loop `flows`, return only the longest transfer time of a single flow.
    """
    hosts, sizes = flows.table[endpoint].to_numpy(), flows.table["bytes"].to_numpy()
    transfer_ps = sizes * 8e12 / topology.get_host_rates_bps().clip(1)[hosts]
    transfer_ps += 2 * topology.latency_ps.max(initial=0)
    if flows.arrivals:
        return np.array([transfer_ps.max(initial=0)])
    return np.bincount(hosts, transfer_ps, minlength=1).astype(float)


def _pair_sinks_with_sources(flows: Flows, round_count: int) -> NDArray[np.int64]:
    """Return all (sink, source) row pairs within each component of the dependency graph."""
    rows = np.arange(len(flows))
    edges = flows.dependencies
    group = label_components(len(flows), edges, "weak") if len(edges) else rows
    sinks, sources = (
        pl.DataFrame({"row": rows, "group": group}).filter(~np.isin(rows, side)) for side in edges.T
    )
    count = np.sum(np.bincount(sinks["group"]) * np.bincount(sources["group"]))
    check_count(int(count) * (round_count - 1), "dependencies")
    pairs = sinks.join(sources, on="group", maintain_order="left_right")
    return pairs.drop("group").to_numpy()
