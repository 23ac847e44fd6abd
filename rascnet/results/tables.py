"""Build the tables and the summary of a `Result` from the raw results of a run."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet import __version__
from rascnet.engine.flow_records import FAILED, FINISHED, WAITING
from rascnet.engine.records import NEVER
from rascnet.results.distributions import build_flow_distribution
from rascnet.results.latencies import DISTINCT_STACKS, STATUS_NAMES, add_client_results
from rascnet.results.open_loop import summarise_load
from rascnet.results.result import Result
from rascnet.results.statistics import (
    FCT_KEYS,
    LATENCY_KEYS,
    RATIO_DECIMALS,
    SLOWDOWN_KEYS,
    compute_statistics,
)
from rascnet.results.summary import FlowSummary, LinkEventSummary, PacketSummary, RunSummary
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.options import FORMAT
from rascnet.scenario.raw_results import RawResults
from rascnet.scenario.sampling import count_delivered_bytes
from rascnet.scenario.window import find_first_start_ps, get_utilisation_interval_ps
from rascnet.units import format_time
from rascnet.workload.formats.flow_table import OPTIONAL_COLUMNS, build_flow_table
from rascnet.workload.model import Flows

_FAILED_DEPENDENCY_REASON = "it waits for a flow that failed"


def build_result(resolved: ResolvedScenario, raw: RawResults) -> Result:
    end_ps, cause = raw.end_ps, raw.cause
    interval_ps = get_utilisation_interval_ps(resolved, raw.flows, end_ps)
    flows, links = _build_flow_table(resolved, raw), _build_link_table(resolved, raw, interval_ps)
    is_client = resolved.flows.table["is_client"]
    flows = flows.with_columns(pl.col("measured") & ~is_client)
    open_loop = resolved.flows.table["open_loop"]
    measured = flows.with_columns(
        open_loop,
        resolved.flows.table["stack"].fill_null(resolved.scenario.stack),
        delivered_bytes=count_delivered_bytes(resolved, raw.flows),
    ).filter("measured")
    foreground = measured.filter(background=False)
    is_timed = flows["measured"] & (open_loop if open_loop.any() else ~flows["background"])
    reorder = foreground["reorder_packets"]
    summary: RunSummary = {
        "format": FORMAT,
        "topology": resolved.scenario.topology,
        "stack": resolved.scenario.stack,
        "seed": resolved.scenario.seed,
        "partial": cause is not None,
        "cause": cause,
        "flow_stack": foreground.select(DISTINCT_STACKS).item() or None,
        **_summarise_flows(foreground, end_ps),
        **_summarise_packets(raw.flows, is_timed.to_numpy()),
        **summarise_load(resolved, raw.flows, raw.ideal_ps, end_ps, raw.delivery_log),
        "drops": int(foreground["drops"].sum()),
        "retransmits": int(foreground["retransmits"].sum()),
        "timeouts": int(foreground["timeouts"].sum()),
        **_sum_link_events(raw),
        "peak_queue_packets": int(links["peak_queue_packets"].to_numpy().max(initial=0)),
        "reorder_packets": {"p50": reorder.median(), "max": reorder.max()},
        "packet_hops": int(links["packets"].sum()),
        "simulated_ns": end_ps / 1000,
        "utilisation_interval_ns": {"start": interval_ps[0] / 1000, "end": interval_ps[1] / 1000},
        "engine_seconds": raw.seconds,
        "view": raw.parameters[resolved.scenario.stack].get("view"),
        "stacks": raw.parameters,
        "classes": {
            name: _summarise_flow_class(rows, end_ps)
            for (name,), rows in measured.partition_by("class", as_dict=True).items()
        },
        "notes": [
            *resolved.notes,
            *_describe_late_start(raw),
            *_describe_failed_flows(flows.filter(~is_client)),
            *_describe_exhausted_background(flows.filter(~is_client), end_ps),
        ],
        "warnings": [],
        "rascnet_version": __version__,
    }
    is_unused = flows["background"].to_numpy() & (raw.flows["state"] == WAITING)
    result = Result(resolved.scenario, summary, flows.filter(~is_unused, ~is_client), links)
    if raw.jobs:
        from rascnet.results.jobs import add_job_results  # Slow to import.

        result = add_job_results(result, resolved, raw, _summarise_flow_class(measured[:0], 0))
    if raw.operations:
        return add_client_results(result, resolved, raw.operations, raw.flows, end_ps)
    return result


def _summarise_flows(
    flows: pl.DataFrame, end_ps: int, keys: tuple[str, ...] = FCT_KEYS
) -> FlowSummary:
    """Return the counts of `flows` by status, and the statistics `keys` of their FCTs."""
    fcts = build_flow_distribution(flows, end_ps, is_slowdown=False)
    slowdowns = build_flow_distribution(flows, end_ps, is_slowdown=True)
    status_counts = Counter(dict(flows["status"].value_counts().rows()))
    return {
        "flows": len(flows),
        "finished": status_counts["finished"],
        "unfinished": status_counts["unfinished"],
        "failed": status_counts["failed"],
        "fct_ns": compute_statistics(fcts, keys),
        "fct_at_least_ns": compute_statistics(fcts.lower_bounds, keys),
        "slowdown": compute_statistics(slowdowns, SLOWDOWN_KEYS, RATIO_DECIMALS),
        "completion_ns": _compute_completion_ns(flows),
    }


def _summarise_flow_class(flows: pl.DataFrame, end_ps: int) -> dict[str, Any]:
    summary = _summarise_flows(flows, end_ps, LATENCY_KEYS)
    delivered_bytes = float(flows["delivered_bytes"].sum())
    span_ns = (
        summary["completion_ns"]
        or (end_ps - flows["start_ps"].to_numpy().min(initial=end_ps)) / 1000
    )
    return {
        "operations": summary["flows"],
        "finished": summary["finished"],
        "throughput_gbps": 8 * delivered_bytes / span_ns if span_ns > 0 else None,
        "latency_ns": summary["fct_ns"],
        "latency_at_least_ns": summary["fct_at_least_ns"],
        "slowdown": summary["slowdown"],
        "completion_ns": summary["completion_ns"],
        "stack": flows.select(DISTINCT_STACKS).item(),
        "open_loop": flows["open_loop"].any(),
    }


def _sum_link_events(raw: RawResults) -> LinkEventSummary:
    """Return the totals over all links, from the end of the warm-up to the end of the run."""
    marks, trims, paused_ps = (
        int(raw.window_snapshots.subtract_warmup(raw.links, name).sum())
        for name in ("marks", "trims", "paused_ps")
    )
    return {"marks": marks, "trims": trims, "paused_ns": paused_ps / 1000}


def _describe_late_start(raw: RawResults) -> list[str]:
    first_start_ps = find_first_start_ps(raw.flows)
    if raw.cause or first_start_ps <= raw.end_ps:
        return []
    return [f"The run ended before its first flow starts, at {format_time(first_start_ps)}."]


def _compute_completion_ns(flows: pl.DataFrame) -> float | None:
    """Return the time from the first start to the last finish, or None if a flow is unfinished."""
    if flows.is_empty() or flows["fct_ps"].has_nulls():
        return None
    last_ps = (pl.col("start_ps") + pl.col("fct_ps")).max()
    return float(flows.select(last_ps - pl.min("start_ps")).item() / 1000)


def _summarise_packets(records: NDArray[Any], is_counted: NDArray[np.bool_]) -> PacketSummary:
    """Return the means over delivered packets, with latency measured from the start of the flow."""
    packet_counts = np.where(is_counted, records["delivered_packets"], 0.0)
    if not packet_counts.any():
        return {"mean_hops": None, "packet_latency_ns": {"mean": None}}
    latency_sum_ps = np.sum(
        records["arrival_sum_ps"] - packet_counts * records["start_ps"], where=is_counted
    )
    return {
        "mean_hops": float(records["hop_sum"].sum(where=is_counted) / packet_counts.sum()),
        "packet_latency_ns": {"mean": round(float(latency_sum_ps / packet_counts.sum() / 1000), 3)},
    }


def _describe_failed_flows(flows: pl.DataFrame) -> list[str]:
    failed = flows.filter(status="failed")
    return [
        f"{len(failed):,} failed. The first is flow {name}: {reason}."
        for name, reason in failed.head(1).select("id", "reason").iter_rows()
    ]


def _describe_exhausted_background(flows: pl.DataFrame, end_ps: int) -> list[str]:
    is_finished = pl.col("fct_ps").is_not_null().all()
    by_class = flows.filter("background").group_by("class", maintain_order=True)
    class_ends = by_class.agg(done=is_finished, ps=(pl.col("start_ps") + pl.col("fct_ps")).max())
    return [
        f"Background class {name} ran out of flows at {format_time(last_finish_ps)}, "
        "before the end of the run. Increase its repeat=."
        for name, _, last_finish_ps in class_ends.filter("done", pl.col("ps") < end_ps).iter_rows()
    ]


def _build_flow_table(resolved: ResolvedScenario, raw: RawResults) -> pl.DataFrame:
    records, is_background = raw.flows, resolved.flows.table["background"]
    input_table = build_flow_table(
        _drop_late_dependencies(resolved.flows, records), resolved.topology
    )
    first_ps, last_ps = resolved.scenario.window_ps

    def get_column(name: str) -> pl.Series:
        return pl.Series(records[name].astype(np.int64))

    is_finished, start_ps = get_column("state") == FINISHED, get_column("start_ps")
    fct_ps = pl.when(is_finished).then(get_column("finish_ps") - start_ps)
    no_path_reason = pl.format("no path leads from node {} to node {}", "src", "dst")
    reason = (
        pl.when(get_column("predecessor_count") > 0)
        .then(pl.lit(_FAILED_DEPENDENCY_REASON))
        .otherwise(no_path_reason)
    )
    is_optional = is_background | (raw.end_ps >= last_ps - 1)
    is_excluded = (get_column("state") == WAITING) & is_optional
    return input_table.select(
        *("id", "src", "dst", "bytes"),
        start_ps=start_ps,
        fct_ps=fct_ps,
        ideal_ps=pl.Series(raw.ideal_ps),
        slowdown=fct_ps / pl.Series(raw.ideal_ps),
        status=get_column("state").replace_strict(STATUS_NAMES, default="unfinished"),
        **{name: get_column(name) for name in ("sent_packets", "drops", "retransmits", "timeouts")},
        trims=get_column("trims"),
        reorder_packets=get_column("peak_out_of_order"),
        mean_hops=get_column("hop_sum") / get_column("delivered_packets").replace(0, None),
        measured=start_ps.is_between(first_ps, last_ps, closed="left") & ~is_excluded,
        **{name: name for name in ("class", "priority", "weight")},
        background=is_background,
        demand="demand",
        after="after",
        connection="connection",
        **{name: name for name in OPTIONAL_COLUMNS if name in input_table},
        reason=pl.when(get_column("state") == FAILED).then(reason),
    )


def _drop_late_dependencies(flows: Flows, records: NDArray[Any]) -> Flows:
    """Return `flows` without optional predecessors that finished after their successor began."""
    predecessors, successors = flows.dependencies.T
    finish_ps = np.where(records["state"] == FINISHED, records["finish_ps"], NEVER)
    is_on_time = finish_ps[predecessors] <= records["start_ps"][successors]
    is_required = ~flows.has_partial_dependencies().to_numpy()[successors]
    return replace(flows, dependencies=flows.dependencies[is_on_time | is_required])


def _build_link_table(
    resolved: ResolvedScenario, raw: RawResults, interval_ps: tuple[int, int]
) -> pl.DataFrame:
    """Return the rows of links.csv. Only `utilisation` is restricted to `interval_ps`."""
    topology, counts, snapshots = resolved.topology, raw.links, raw.window_snapshots
    interval_bytes = snapshots.subtract_warmup(snapshots.at_end or counts, "bytes")
    duration_ps = max(interval_ps[1] - interval_ps[0], 1)
    table = pl.DataFrame(
        {
            "src": topology.ids[topology.link_src],
            "dst": topology.ids[topology.link_dst],
            "bytes": counts.bytes,
            "packets": counts.packets,
            "drops": counts.drops,
            # A packet that straddles the interval's start is counted in full.
            "utilisation": np.minimum(interval_bytes * 8e12 / topology.rate_bps / duration_ps, 1),
            "peak_queue_packets": counts.peak_queue_packets,
            "marks": counts.marks,
            "trims": counts.trims,
            "paused_ns": counts.paused_ps / 1000,
        }
    )
    if counts.credit_stall_ps is None:
        return table
    return table.with_columns(credit_stall_ns=counts.credit_stall_ps / 1000, retries=counts.retries)
