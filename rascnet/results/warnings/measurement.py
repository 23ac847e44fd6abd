"""Detect runs whose statistics depend on the run's length or on its measuring window."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from rascnet.metrics.names import (
    MIN_TAIL_SAMPLES,
    count_required_samples,
    format_statistic,
    is_undersampled,
    parse_metric,
)
from rascnet.results.warnings.evidence import RunEvidence
from rascnet.scenario.window import get_load_period_ps
from rascnet.units import format_time

_MIN_SERVED_FRACTION = 0.9
"""The fraction of the arriving bytes or operations that a steady state serves, despite noise."""
_MIN_BACKLOG_FRACTION, _MIN_BACKLOG_SLOWDOWN = 0.04, 5
"""The mean latency of saturated clients, relative to the run and to their minimum latency."""
_WARMUP_FCTS = 2
"""A sufficient warm-up, as a multiple of the byte-weighted mean FCT."""
_TREND_PARTS, _MIN_FLOWS_PER_PART, _MIN_TREND_RATIO = 4, 100, 1.5
_MIN_OVERLAP = 0.25
_HEADLINE_STATISTIC = "p99"


def check_saturation(evidence: RunEvidence) -> Iterator[str]:
    summary = evidence.result.summary
    if summary.get("saturated"):
        limit = summary["throughput_limit"]
        yield (
            f"The load is past saturation: {summary['offered_load']:.3g} is offered and "
            f"{summary['delivered_load']:.3g} delivered"
            + (f", with a throughput limit of {limit:.3g}" if limit else "")
            + ". The backlog grows for as long as flows arrive, so FCT and latency only measure "
            "the run's length. Lower load=."
        )
    for name, clients in evidence.client_classes.items():
        if clients["offered_per_s"] and clients["operations_per_s"]:
            yield from _check_client_backlog(name, clients)


def _check_client_backlog(name: str, clients: Mapping[str, Any]) -> Iterator[str]:
    offered, served = clients["offered_per_s"], clients["operations_per_s"]
    latency_ns, span_ns = clients["latency_at_least_ns"], 1e9 * clients["finished"] / served
    backlog_ns = max(_MIN_BACKLOG_FRACTION * span_ns, _MIN_BACKLOG_SLOWDOWN * latency_ns["min"])
    if served < _MIN_SERVED_FRACTION * offered and latency_ns["mean"] > backlog_ns:
        yield (
            f"Class {name} is past saturation: it offers {offered:,.0f} operations/s and completes "
            f"{served:,.0f}. Its mean latency of {format_time(1000 * latency_ns['mean'])} only "
            "measures the run's length. Lower iops=, or increase outstanding=."
        )


def check_warmup(evidence: RunEvidence) -> Iterator[str]:
    summary = evidence.result.summary
    if summary.get("generated_load") and not summary["saturated"]:
        flows = evidence.flows.filter("open_loop")
        if len(flows):
            yield from _check_fill_time(evidence, flows)
            yield from _check_slowdown_trend(flows)


def _check_fill_time(evidence: RunEvidence, flows: pl.DataFrame) -> Iterator[str]:
    """Report if the window ends while the initially empty fabric is still filling with flows."""
    summary, resolved = evidence.result.summary, evidence.resolved
    first_ps, last_ps = get_load_period_ps(resolved, evidence.raw.end_ps)
    warmup_ps = first_ps - min(process.first_ps for process in resolved.flows.arrivals)
    fct_ps = float(np.average(flows["elapsed_ps"], weights=flows["bytes"].cast(pl.Float64)))
    served = (summary["delivered_load"] or 0) / (summary["generated_load"] or 1)
    is_filling = fct_ps - warmup_ps / _WARMUP_FCTS > (1 - _MIN_SERVED_FRACTION) * (
        last_ps - first_ps
    )
    if is_filling and served < _MIN_SERVED_FRACTION:
        warmup = format_time(float(f"{_WARMUP_FCTS * fct_ps:.1g}")).replace(" ", "")
        yield (
            f"The fabric starts empty, and delivered only {served:.0%} of the bytes that arrived "
            f"in the {format_time(last_ps - first_ps)} measured, so flows met less than the "
            f"offered load. The byte-weighted mean FCT is {format_time(fct_ps)}. "
            f"Use --warmup {warmup} or more, and increase flows= or duration=."
        )


def _check_slowdown_trend(flows: pl.DataFrame) -> Iterator[str]:
    """Report if the geometric mean slowdown rises through each quarter of the flows."""
    if len(flows) < _TREND_PARTS * _MIN_FLOWS_PER_PART:
        return
    slowdowns = (flows["elapsed_ps"].clip(1) / flows["ideal_ps"]).to_numpy()
    order = flows["start_ps"].to_numpy().argsort(kind="stable")
    means = np.exp([part.mean() for part in np.array_split(np.log(slowdowns[order]), _TREND_PARTS)])
    if (np.diff(means) > 0).all() and means[-1] >= _MIN_TREND_RATIO * means[0]:
        yield (
            f"The mean slowdown rises throughout the run, from {means[0]:.3g} in the first quarter "
            f"of the flows to {means[-1]:.3g} in the last, so queues are still filling. "
            "Increase flows= or duration=, and --warmup."
        )


def check_overlap(evidence: RunEvidence) -> Iterator[str]:
    """Report a foreground class that is alone for most of its time from first start to last end."""
    flows, window_start_ps = evidence.resolved.flows, evidence.resolved.scenario.window_ps[0]
    names = flows.table["class"]
    if names.n_unique() < 2:
        return
    predecessors, successors = (names.gather(rows) for rows in flows.dependencies.T)
    if (predecessors != successors).any():  # The classes are phases of one application.
        return
    spans = evidence.rows.group_by("class", maintain_order=True).agg(
        pl.min("start_ps").clip(window_start_ps),
        pl.max("end_ps").clip(window_start_ps),
        pl.col("background").all(),
    )
    shared_ps = _compute_shared_times_ps(spans)
    for (name, start_ps, end_ps, is_background), shared in zip(
        spans.rows(), shared_ps, strict=True
    ):
        if not is_background and shared < _MIN_OVERLAP * (end_ps - start_ps):
            yield (
                f"Class {name} runs from {format_time(start_ps)} to {format_time(end_ps)}, and "
                f"other classes run during only {shared / (end_ps - start_ps):.0%} of that time, "
                "so its statistics show little interference. Align the classes with start= and "
                "duration=, or give the interfering class background=true."
            )


def _compute_shared_times_ps(spans: pl.DataFrame) -> list[int]:
    """Return, for each of `spans`, the part of its duration that another one also covers."""
    starts_ps, ends_ps = spans["start_ps"].to_numpy(), spans["end_ps"].to_numpy()
    edges_ps = np.union1d(starts_ps, ends_ps)
    started, ended = (
        np.sort(ps).searchsorted(edges_ps[:-1], "right") for ps in (starts_ps, ends_ps)
    )
    totals_ps = np.append(0, np.cumsum(np.diff(edges_ps) * (started - ended > 1)))
    return list(
        totals_ps[edges_ps.searchsorted(ends_ps)] - totals_ps[edges_ps.searchsorted(starts_ps)]
    )


def check_sample_counts(evidence: RunEvidence) -> Iterator[str]:
    """Report percentiles of random processes. The flows of a batch are its whole population."""
    classes = evidence.result.summary["classes"]
    yield from check_requested_statistics(evidence.result.summary)
    open_loop = evidence.flows.filter("open_loop")["class"].unique(maintain_order=True)
    for names, remedy in ((evidence.client_classes, "operations="), (open_loop, "flows=")):
        for name in names:
            if is_undersampled(_HEADLINE_STATISTIC, count := classes[name]["operations"]) and count:
                remedy = f"Increase {remedy}, duration= or --measure"
                yield _describe_sample_count(f"Class {name}", _HEADLINE_STATISTIC, count, remedy)


def check_requested_statistics(summary: Mapping[str, Any]) -> Iterator[str]:
    """Report the entries of the `statistics` of `summary` that have too few random samples."""
    is_random = "offered_load" in summary or "operations" in summary
    for entry in summary.get("statistics", ()):
        metric, count = parse_metric(entry["metric"]), entry["sample_count"]
        if not is_undersampled(metric.statistic, count):
            continue
        if metric.quantity == "queue":
            yield _describe_sample_count(metric.title, metric.statistic, count, "Decrease --sample")
        elif is_random and not metric.quantity.startswith("paused"):
            remedy = "Increase flows=, operations= or duration="
            yield _describe_sample_count(metric.title, metric.statistic, count, remedy)


def _describe_sample_count(subject: str, statistic: str, sample_count: int, remedy: str) -> str:
    return (
        f"{subject} has {sample_count:,} samples, but {count_required_samples(statistic):,} are "
        f"needed for {MIN_TAIL_SAMPLES} to exceed its {format_statistic(statistic)}. {remedy}."
    )
