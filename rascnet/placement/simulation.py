"""Simulation of a placement's traffic, and of its jobs, at one point in time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

import numpy as np
import polars as pl

from rascnet.allocation.traffic import TRAFFIC_CLASSES, TrafficSnapshot
from rascnet.errors import add_error_context
from rascnet.io.frames import encode_csv
from rascnet.io.memory_inputs import MemoryInput, add_memory_input
from rascnet.placement.failures import build_interval_faults
from rascnet.placement.jobs import (
    list_job_notes,
    locate_jobs,
    summarise_jobs,
)
from rascnet.placement.offered_traffic import WireParameters
from rascnet.results.result import Result
from rascnet.results.run import run_scenario
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.scenario.runner import ProgressCallback

_RUN_SUMMARY_KEYS: Final = ("drops", "peak_queue_packets", "packet_hops", "engine_seconds")
_WARNING_CODES = ("timeout-dominated", "saturated", "unsuitable-stack")
"""The other warnings concern workload options, which a placement derives from its requests."""
_MIN_IOPS = 1e-3
_LIMIT_RATIO_COLUMNS = ("limit_used", "mean_limit_used")
"""Ratios of latency to its limit on a request's worst path: for the maximum and for the mean."""
_MEASUREMENT_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("row", "operations", "unfinished"), pl.Int64),
    "class": pl.String,
    **dict.fromkeys(("sum_ns", "max_ns", *_LIMIT_RATIO_COLUMNS), pl.Float64),
    "is_unmeasured": pl.Boolean,
}
"""One row per client or flow. `is_unmeasured` is true for a latency limit with no accesses."""


class TrafficResults(NamedTuple):
    summary: dict[str, Any]
    """The entries to add to the placement's summary."""
    tables: dict[str, pl.DataFrame]


def simulate_traffic(
    traffic: TrafficSnapshot,
    wire: WireParameters | None,
    scenario: Scenario,
    progress: ProgressCallback | None = None,
) -> TrafficResults:
    """Run the snapshot's complete jobs and, if `wire` is set, the traffic of its requests."""
    jobs, topology = locate_jobs(traffic), traffic.report.hardware.topology
    workloads = [job.format_workload() for job in jobs if job.is_complete]
    if wire:
        summary, tables = _simulate_requests(traffic, wire, scenario, workloads, progress)
    elif workloads:
        summary, tables = _collect_results(
            traffic, _run_workloads(traffic, scenario, workloads, progress)
        )
    else:
        summary, tables = {"notes": list(traffic.problem.notes)}, {}
    if jobs:
        summary["jobs"] = summarise_jobs(jobs, topology, summary.get("classes", {}))
        summary["notes"] += list_job_notes(jobs)
    return TrafficResults(summary, tables)


def _simulate_requests(
    traffic: TrafficSnapshot,
    wire: WireParameters,
    scenario: Scenario,
    job_workloads: Sequence[str],
    progress: ProgressCallback | None,
) -> TrafficResults:
    with add_error_context("wire"):
        clients = wire.build_client_table(traffic, scenario)
        flows = wire.build_flow_table(traffic, scenario)
        client_input, flow_input = _register_inputs(traffic, clients, flows)
        workloads = (
            f"clients:path={client_input.path},duration={wire.duration}ps,reads=0.5,parallelism=0",
            str(flow_input.path),
            *job_workloads,
        )
        result = _run_workloads(traffic, scenario, workloads, progress)
    measured = pl.concat([_measure_clients(clients, result), _measure_flows(flows, result)])
    requests = _aggregate_by_request(traffic, measured)
    summary, tables = _collect_results(traffic, result, wire.duration)
    summary["wire"] = (
        _count_verdicts(requests)
        | {key: result.summary[key] for key in _RUN_SUMMARY_KEYS}
        | {"peak_utilisation": tables["links"]["utilisation"].max() or 0.0}
        | {"unstated_bps": wire.get_unstated_bps(traffic.problem)}
    )
    summary["wire_tiers"] = _summarize_tiers(requests)
    summary["notes"] += _list_notes(wire, measured)
    summary["notes"] += wire.list_unused_notes(traffic, set(measured["class"].unique()))
    return TrafficResults(summary, {"wire": requests.drop("limited")} | tables)


def _collect_results(
    traffic: TrafficSnapshot, result: Result, min_span_ps: int = 1
) -> TrafficResults:
    """Return the status, classes, links and ranks of `result`, with the topology's own ids."""
    topology, classes = traffic.report.hardware.topology, result.summary["classes"]
    span_ps, ids = max(min_span_ps, 1000 * result.summary["simulated_ns"]), pl.Series(topology.ids)
    tables = {
        "links": result.links.with_columns(
            src=ids[topology.link_src],
            dst=ids[topology.link_dst],
            utilisation=pl.col("bytes") * (8e12 / span_ps) / pl.Series(topology.rate_bps),
        )
    }
    if result.ranks is not None:
        tables["ranks"] = result.ranks.with_columns(host=ids[result.ranks["host"]])
    names = (*TRAFFIC_CLASSES, *(job.name for job in traffic.problem.jobs))
    summary = {
        **{key: result.summary[key] for key in ("partial", "cause", "failed")},
        "classes": {name: classes[name] for name in names if name in classes},
        "warnings": [each for each in result.summary["warnings"] if each["code"] in _WARNING_CODES],
        "notes": [*traffic.problem.notes, *result.summary["notes"]],
    }
    return TrafficResults(summary, tables)


def _register_inputs(
    traffic: TrafficSnapshot, clients: pl.DataFrame, flows: pl.DataFrame
) -> tuple[MemoryInput, MemoryInput]:
    """Return `clients` and `flows` as in-memory workload files, with their tiers' priorities."""
    priority = pl.lit(traffic.report.requests["tier"]).gather(pl.col("row")) - 1
    clients = clients.select(
        *("class", "size", "outstanding"),
        client="src",
        servers="dst",
        service=pl.format("{}ps", "service_ps"),
        iops=pl.col("iops").round_sig_figs(4).clip(_MIN_IOPS),
        priority=priority,
    )
    is_copy, copy_priority = pl.col("class") == "migration", traffic.report.problem.copy_priority
    priority = pl.when(is_copy).then(copy_priority).otherwise(priority)
    flows = flows.select("src", "dst", "bytes", "start_ps", "class", priority=priority)
    return (
        add_memory_input("clients.csv", clients, encode_csv),
        add_memory_input("flows.csv", flows, encode_csv),
    )


def _run_workloads(
    traffic: TrafficSnapshot,
    scenario: Scenario,
    workloads: Sequence[str],
    progress: ProgressCallback | None,
) -> Result:
    """Simulate `workloads`. Nodes are identified by index: a name may contain "+"."""
    topology = traffic.report.hardware.topology
    topology = replace(topology, ids=np.arange(topology.node_count), notes=())
    resolved = resolve_scenario(
        scenario.model_copy(update={"workload": tuple(workloads)}), topology
    )
    allocation, time_s = traffic.report.allocation, traffic.time_s
    faults = build_interval_faults(allocation.problem, allocation.outages, time_s, time_s)
    result = run_scenario(replace(resolved, faults=faults), progress)
    if result.summary["cause"] == INTERRUPTED:
        raise KeyboardInterrupt
    return result


def _measure_clients(clients: pl.DataFrame, result: Result) -> pl.DataFrame:
    """Return one row per client. A limit applies to (round-trip time - service time) / 2."""
    if result.clients is None:
        return pl.DataFrame(schema=_MEASUREMENT_SCHEMA)
    round_trips_ps = (1000 * pl.col(name) - pl.col("service_ps") for name in ("max_ns", "mean_ns"))
    ratio = ((rtt_ps.round() / 2 / pl.col("limit_ps")).fill_nan(0) for rtt_ps in round_trips_ps)
    table = clients.hstack(result.clients.select("status", "operations", "mean_ns", "max_ns"))
    return table.with_columns(
        **dict(zip(_LIMIT_RATIO_COLUMNS, ratio, strict=True)),
        unfinished=pl.col("status") != "finished",
        sum_ns=pl.col("mean_ns") * pl.col("operations"),
        is_unmeasured=pl.col("limit_ps").is_not_null() & pl.col("max_ns").is_null(),
    ).select(pl.col(name).cast(dtype) for name, dtype in _MEASUREMENT_SCHEMA.items())


def _measure_flows(flows: pl.DataFrame, result: Result) -> pl.DataFrame:
    fct_ns = result.flows["fct_ns"].head(len(flows))
    return flows.with_columns(
        operations=fct_ns.is_not_null(),
        unfinished=fct_ns.is_null(),
        sum_ns=fct_ns,
        max_ns=fct_ns,
        limit_used=None,
        mean_limit_used=None,
        is_unmeasured=False,
    ).select(pl.col(name).cast(dtype) for name, dtype in _MEASUREMENT_SCHEMA.items())


def _aggregate_by_request(traffic: TrafficSnapshot, measured: pl.DataFrame) -> pl.DataFrame:
    """Return one row per running request. A limit that applies to no path is satisfied."""
    limits = [name for name in traffic.running_requests.columns if name.startswith("latency_")]
    limited = pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in limits))
    columns = [pl.max(*_LIMIT_RATIO_COLUMNS), pl.col("is_unmeasured").any(), pl.sum("unfinished")]
    for name in [name for name in TRAFFIC_CLASSES if name in measured["class"]]:
        count, sum_ns, max_ns = (
            pl.col(key).filter(pl.col("class") == name)
            for key in ("operations", "sum_ns", "max_ns")
        )
        columns += [
            count.sum().alias(f"{name}_operations"),
            (sum_ns.sum() / count.sum()).fill_nan(None).round(3).alias(f"{name}_mean_ns"),
            max_ns.max().alias(f"{name}_max_ns"),
        ]
    table = traffic.running_requests.select("row", request="id", tier="tier", limited=limited).join(
        measured.group_by("row").agg(columns), "row", "left", maintain_order="left"
    )
    ratio, is_evaluated = (
        pl.col("limit_used"),
        pl.col("limited") & ~pl.col("is_unmeasured").fill_null(False),
    )
    return table.select(
        *("request", "tier", "limited"),
        pl.when(ratio > 1).then(False).when(is_evaluated).then(True).alias("held"),
        pl.col(_LIMIT_RATIO_COLUMNS).round(6).fill_null(pl.when(is_evaluated).then(0.0)),
        pl.col("^.*_(operations|ns)$"),
        "unfinished",
    ).with_columns(pl.col("^.*_operations$", "unfinished").fill_null(0))


def _count_verdicts(requests: pl.DataFrame) -> dict[str, Any]:
    held = pl.col("held")
    counts = requests.select(
        running=pl.len(),
        limited=pl.sum("limited"),
        held=held.sum(),
        broken=(~held).sum(),
        held_on_mean=(pl.col("mean_limit_used") <= 1).sum(),
    )
    return counts.row(0, named=True)


def _summarize_tiers(requests: pl.DataFrame) -> dict[str, Any]:
    tiers = {}
    for (tier,), rows in requests.sort("tier").group_by("tier", maintain_order=True):
        tiers[str(tier)] = _count_verdicts(rows)
        for name in TRAFFIC_CLASSES:
            if f"{name}_operations" in rows and (counts := rows[f"{name}_operations"]).sum():
                mean_ns = float((rows[f"{name}_mean_ns"] * counts).sum()) / float(counts.sum())
                tiers[str(tier)] |= {
                    f"{name}_mean_ns": round(mean_ns, 3),
                    f"{name}_max_ns": rows[f"{name}_max_ns"].max(),
                }
    return tiers


def _list_notes(wire: WireParameters, measured: pl.DataFrame) -> list[str]:
    notes = []
    if measured.is_empty():
        cause = "no running request has traffic between nodes"
        notes.append(f"Nothing crossed the fabric: {cause}. See --pool and --remote.")
    if wire.migration and "migration" not in measured["class"]:
        notes.append("No memory had migrated by the simulated time.")
    if measured["is_unmeasured"].any():
        remedy = "Increase the duration in --wire"
        notes.append(f"Latency limits on paths with no accesses were not judged. {remedy}.")
    return notes
