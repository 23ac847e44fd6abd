"""Workload metrics that require no simulation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.topology.model import Topology
from rascnet.workload.job_metrics import compute_job_metrics
from rascnet.workload.matrix import TrafficMatrix
from rascnet.workload.model import UNLIMITED_OPERATIONS, Arrivals, Clients, Flows


def compute_workload_metrics(flows: Flows, topology: Topology) -> dict[str, Any]:
    """Return the counts, sizes, start times and load of `flows`. Sizes exclude endless flows."""
    table, arrivals = flows.table.filter(~pl.col("is_client")), flows.arrivals
    sizes = table.filter(~pl.col("endless"))["bytes"]
    times = table.select(first=pl.min("start_ps") / 1000, last=pl.max("start_ps") / 1000)
    metrics: dict[str, Any] = {
        "flows": len(table),
        "bytes": sizes.cast(pl.Int128).sum(),
        "size_bytes": {"min": sizes.min(), "p50": sizes.median(), "max": sizes.max()},
        "senders": table["src"].n_unique(),
        "receivers": table["dst"].n_unique(),
        "start_ns": times.row(0, named=True),
        "dependent_flows": (table["predecessor_count"] > 0).sum(),
        "endless_flows": table["endless"].sum(),
        "notes": [*topology.notes, *flows.notes],
    }
    if flows.clients:
        metrics |= _compute_client_metrics(flows.clients)
    if flows.jobs:
        metrics |= compute_job_metrics([job.graph for job in flows.jobs])
    for job in flows.jobs:  # The table has only a sample of a large job's messages.
        logged_sizes = flows.table["bytes"].slice(job.first_row, job.message_row_count)
        total_bytes = job.round_count * round(job.schedule.total_bytes)
        metrics["bytes"] += total_bytes - logged_sizes.cast(pl.Int128).sum()
        for key in ("flows", "dependent_flows"):
            metrics[key] += job.round_count * job.schedule.message_count - len(logged_sizes)
    if not arrivals:
        return metrics
    capacity_bps = compute_sender_capacity_bps(topology, (each.rate_matrix for each in arrivals))
    load = float(sum(each.rate_matrix.amount.sum() for each in arrivals)) / capacity_bps
    return metrics | {
        "size_mean_bytes": compute_mean_size_bytes(arrivals),
        "offered_load": round(load, 9),
    }


def _compute_client_metrics(parts: Sequence[Clients]) -> dict[str, Any]:
    """Return the expected operation totals of `parts`; None if an operation count is unlimited."""
    client_table = pl.concat(map(_compute_client_totals, parts))
    is_finite = (client_table["remaining"] < UNLIMITED_OPERATIONS).all()
    return {
        "clients": len(client_table),
        "servers": pl.concat(each.servers["node"].cast(pl.Int64) for each in parts).n_unique(),
        **{
            key: round(client_table[key].sum()) if is_finite else None
            for key in ("operations", "reads", "writes", "operation_bytes")
        },
    }


def _compute_client_totals(clients: Clients) -> pl.DataFrame:
    client_table = clients.table
    count = client_table["remaining"].to_numpy() * (1 - client_table["local"].to_numpy())
    writes = count * (1 - client_table["reads"].to_numpy())
    size_bytes = count * client_table["size_bytes"].to_numpy()
    if len(clients.accesses):
        writes, size_bytes = (
            _sum_trace_column(clients, name) for name in ("is_write", "size_bytes")
        )
    totals = {"operations": count, "reads": count - writes, "writes": writes}
    return pl.DataFrame(
        totals | {"operation_bytes": size_bytes, "remaining": client_table["remaining"]}
    )


def _sum_trace_column(clients: Clients, column: str) -> NDArray[np.float64]:
    """Return, for each client, the sum of `column` over all the trace rows that it replays."""
    sums = np.append(0, clients.accesses[column].to_numpy().cumsum(dtype=float))
    first, length, count = clients.table["first_access", "accesses", "remaining"].to_numpy().T
    rounds, remainder = np.divmod(count, length)
    full_sum, partial_sum = (sums[first + rows] - sums[first] for rows in (length, remainder))
    return np.asarray(rounds * full_sum + partial_sum)


def compute_sender_capacity_bps(topology: Topology, matrices: Iterable[TrafficMatrix]) -> float:
    """Return the sum of one link's rate over the senders in `matrices`: the rate at load 1."""
    senders = np.unique(np.concatenate([matrix.src for matrix in matrices]))
    return float(topology.get_host_rates_bps()[senders].sum(dtype=float))


def compute_mean_size_bytes(arrivals: Sequence[Arrivals]) -> float:
    """Return the mean flow size of `arrivals`, weighted by flow arrival rate."""
    means = np.array([each.sizes.mean_bytes for each in arrivals])
    rates = np.array([each.rate_matrix.amount.sum() for each in arrivals]) / means
    return round(float(np.average(means, weights=rates)), 6)


def compute_offered_bytes(arrivals: Iterable[Arrivals], period: tuple[int, int]) -> float:
    """Return the expected bytes that `arrivals` offer in `period`, a (start, end) pair in ps."""
    return sum(
        float(each.rate_matrix.amount.sum())
        * max(min(each.last_ps, period[1]) - max(each.first_ps, period[0]), 0)
        / 8e12
        for each in arrivals
    )
