"""Combine the workload specs of a run into one flow table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rascnet.errors import InputError, add_error_context
from rascnet.specs import Spec
from rascnet.topology.model import Topology
from rascnet.units import MAX_TIME_PS
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.model import Flows, check_count
from rascnet.workload.repeats import estimate_horizon_ps


def create_workload(text: str, mtu_bytes: int) -> Workload:
    with add_error_context("workload"):
        spec = Spec.parse(text)
        return WORKLOADS.create(spec, mtu_bytes=mtu_bytes, typed=spec.options.keys())


def build_flows(
    specs: Sequence[str],
    topology: Topology,
    seed: int,
    mtu_bytes: int,
    header_bytes: int,
    background_ps: float = 0,
    node_latency_ps: int = 0,
    expands_collectives: bool = False,
) -> Flows:
    """Return the combined flows of the workloads in `specs`.

    Background workloads last until the others finish, and for at least `background_ps`. The
    estimate of that time adds `node_latency_ps` to each link.
    """
    workloads = [create_workload(text, mtu_bytes) for text in specs]
    parts: dict[int, Flows] = {}
    for background in sorted({workload.background for workload in workloads}):
        end_ps: float = 0
        if background:
            delayed = replace(topology, latency_ps=topology.latency_ps + node_latency_ps)
            end_ps = max(estimate_horizon_ps([*parts.values()], delayed), background_ps)
        for index, workload in enumerate(workloads):
            if workload.background == background:
                hosts, rng = np.arange(topology.host_count), np.random.default_rng([seed, index])
                context = WorkloadContext(
                    topology, hosts, rng, mtu_bytes, header_bytes, end_ps, expands_collectives
                )
                with add_error_context("workload"):
                    parts[index] = workload.build(context)
                    _validate_flows(parts[index], topology)
                    check_count(sum(map(len, parts.values())))
    flows = _concatenate_flows([parts[index] for index in sorted(parts)])
    if flows.table["background"].all() and not background_ps:  # No foreground: measure it all.
        return replace(flows, table=flows.table.with_columns(background=False))
    return flows


def _validate_flows(flows: Flows, topology: Topology) -> None:
    """Raise InputError for an invalid row of `flows`. Kernels do not check plug-in output."""
    src, dst, hosts = pl.col("src"), pl.col("dst"), (0, topology.host_count - 1)
    has_valid_hosts = src.is_between(*hosts) & dst.is_between(*hosts) & (src != dst)
    is_valid_flow = has_valid_hosts & (pl.col("bytes") > 0) & (pl.col("start_ps") >= 0)
    is_valid = is_valid_flow.fill_null(False) | pl.col("is_client")
    invalid_rows = flows.table.select(~is_valid).to_series().arg_true()
    if len(invalid_rows):
        row = flows.table["src", "dst", "bytes", "start_ps"].row(invalid_rows[0], named=True)
        raise InputError(f"a flow requires two different hosts, bytes > 0, start_ps >= 0: {row}")
    edges = flows.dependencies
    if len(edges) and not 0 <= edges.min() <= edges.max() < len(flows):
        raise InputError(
            f"dependencies must be rows from 0 to {len(flows) - 1}, "
            f"got {edges.min()} to {edges.max()}"
        )


def require_finite_run(flows: Flows, until_ps: int) -> None:
    endless_ids = flows.table["id"].filter(flows.table["endless"] & ~flows.table["background"])
    if until_ps >= MAX_TIME_PS and len(endless_ids):
        raise InputError(f"flow {endless_ids[0]} has size 0, so it never ends. Set --until")


def _concatenate_flows(parts: list[Flows]) -> Flows:
    """Return `parts` as one table, in which a flow without an id has its row index as id.

    If ids then collide, each explicit id is prefixed with the number of its workload.
    """
    offsets = np.cumsum([0, *map(len, parts)])
    table = pl.concat(_qualify_connections([part.table for part in parts]), rechunk=True)
    dependencies = np.concatenate(
        [part.dependencies + offset for part, offset in zip(parts, offsets, strict=False)]
    )
    if (table["start_ps"] > MAX_TIME_PS).any():
        raise InputError(
            "a start time exceeds the limit of 1,000,000 s. Decrease start=", option="workload"
        )
    explicit_ids = table["id"]
    ids = explicit_ids.fill_null(pl.int_range(len(table), eager=True).cast(pl.String))
    if explicit_ids.is_not_null().any() and ids.is_duplicated().any():
        numbers = pl.Series(np.repeat(np.arange(1, len(parts) + 1), np.diff(offsets)))
        ids = (numbers.cast(pl.String) + ":" + explicit_ids).fill_null(ids)
    in_degree = pl.Series(np.bincount(dependencies[:, 1], minlength=len(table)))
    predecessor_count = table["predecessor_count"].fill_null(in_degree)
    arrivals = tuple(each for part in parts for each in part.arrivals)
    notes = tuple(note for part in parts for note in part.notes)
    clients = tuple(each for part in parts for each in part.clients)
    jobs = tuple(
        replace(job, first_row=int(offset))
        for part, offset in zip(parts, offsets, strict=False)
        for job in part.jobs
    )
    table = table.with_columns(id=ids, predecessor_count=predecessor_count)
    return Flows(table, dependencies, arrivals, notes, clients, jobs)


def _qualify_connections(tables: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """If several workloads name connections, prefix each name with its workload's number."""
    if sum(table["connection"].count() > 0 for table in tables) < 2:
        return tables
    return [
        table.with_columns(connection=f"{number}:" + pl.col("connection"))
        for number, table in enumerate(tables, 1)
    ]
