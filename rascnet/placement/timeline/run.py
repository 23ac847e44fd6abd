"""Run a placement whose timeline is simulated, and build the timeline's results."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import Policy
from rascnet.allocation.policies.co_scheduling import CoScheduler
from rascnet.allocation.run import Allocation, AllocationRun, ProgressCallback
from rascnet.errors import StallError, add_error_context, describe_memory_error
from rascnet.jit import as_array
from rascnet.jit.cache import get_loading_seconds
from rascnet.placement.offered_traffic import WireParameters
from rascnet.placement.simulation import TrafficResults
from rascnet.placement.timeline.interval import Interval
from rascnet.placement.timeline.lockstep import Lockstep
from rascnet.placement.timeline.recorder import STREAM_CLASSES
from rascnet.scenario.config import Scenario
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.signals import defer_interrupts

_MAX_OMITTED_FRACTION = 0.01
"""The fraction of incomplete operations above which they would determine the p99."""


def simulate_timeline(
    problem: Problem,
    policy: Policy,
    interval: Interval,
    wire: WireParameters,
    scenario: Scenario,
    progress: ProgressCallback | None = None,
) -> tuple[Allocation, TrafficResults]:
    """Place all requests of `problem`, with `interval` on the packet engine.

    After Ctrl-C, a stall or memory exhaustion, the timeline is partial and `cause` is set.
    """
    with add_error_context("policy"):
        # A policy may search for the best order or solution of a batch, which is then repeated.
        planned = policy.allocate_requests(problem) if problem.is_batch else None
        run = AllocationRun(problem, planned.install if planned else policy.install)
        driver, recovery = run.start_run(planned.order if planned else None), run.enable_recovery()
        driver.advance_to(interval.from_s)
    controller = None
    if isinstance(policy, CoScheduler):
        controller = policy.create_controller(problem, run.cluster)
    start_seconds = time.perf_counter() - get_loading_seconds()
    with add_error_context("timeline"):
        lockstep = Lockstep(driver, recovery, interval, wire, scenario, controller)
        cause = _run_lockstep(lockstep, progress)
    seconds = time.perf_counter() - get_loading_seconds() - start_seconds
    allocation = replace(run.finish_run(), notes=planned.notes if planned else {})
    return allocation, _build_results(lockstep, allocation, wire, cause, seconds)


def _run_lockstep(lockstep: Lockstep, progress: ProgressCallback | None) -> str | None:
    """Return the cause of an early end, or None."""
    cause = None
    with defer_interrupts() as deliver_signals:

        def on_slice(now_ps: int) -> None:
            if progress:
                progress(now_ps / lockstep.interval.duration_ps)
            deliver_signals()

        try:
            lockstep.run(on_slice)
        except KeyboardInterrupt:
            cause = INTERRUPTED
        except StallError as error:
            cause = str(error)
        except MemoryError as error:
            cause = describe_memory_error(error)
        lockstep.finish()
    return cause


def _build_results(
    lockstep: Lockstep,
    allocation: Allocation,
    wire: WireParameters,
    cause: str | None,
    seconds: float,
) -> TrafficResults:
    problem, interval, simulation = lockstep.problem, lockstep.interval, lockstep.network.simulation
    series = lockstep.recorder.list_series()
    series = series.hstack(problem.requests.select(request="id", tier="tier")[series["row"]])
    steps = lockstep.recorder.list_steps()
    tenants, links = _build_tenant_table(lockstep, series, steps), _build_link_table(lockstep)
    timeline = steps.join(series, "series").sort("time_ns", "row", "class")
    summary = {
        "partial": cause is not None,
        "cause": cause,
        "failed": 0,
        "timeline": {
            "from_s": interval.from_s,
            "to_s": interval.to_s,
            "step_ns": interval.step_ps / 1000,
            "simulated_ns": lockstep.now_ps / 1000,
            "tenants": tenants["request"].n_unique(),
            "migrations": len({migration for _, migration, _ in lockstep.copy_progress}),
            "peak_utilisation": links["utilisation"].max() or 0.0,
            "drops": int(links["drops"].sum()),
            "packet_hops": int(links["packets"].sum()),
            "engine_seconds": simulation.seconds,
            "seconds": seconds,
            "unstated_bps": wire.get_unstated_bps(problem),
        },
        "classes": _summarise_classes(lockstep, tenants),
        "notes": [*problem.notes, *lockstep.network.notes, *_list_notes(lockstep, wire, tenants)],
    }
    tables = {
        "timeline": timeline.select("time_ns", "request", "class", "operations", "latency_p99_ns"),
        "timeline_classes": lockstep.recorder.list_class_steps(),
        "tenants": tenants,
        "copies": _build_copy_table(lockstep, allocation),
        "links": links,
    }
    return TrafficResults(summary, tables)


def _build_tenant_table(
    lockstep: Lockstep, series: pl.DataFrame, steps: pl.DataFrame
) -> pl.DataFrame:
    """Return one row per request and class. Latencies cover the steps after the warm-up."""
    tenants, keys, streams = (
        lockstep.tenants,
        lockstep.recorder.series_indices,
        lockstep.network.streams,
    )
    series_by_stream = as_array(lockstep.network.rpc.clients)["class_index"][: len(streams)]
    failed_counts = np.bincount(series_by_stream, streams["failed_count"], len(keys)).astype(int)
    counts = series.with_columns(
        retried=np.array([tenants.retried_counts[key] for key in keys], np.int64),
        aborted=np.array([tenants.aborted_counts[key] for key in keys], np.int64) + failed_counts,
        unfinished=tenants.count_unfinished(lockstep.now_ps),
    )
    operations = pl.sum("operations")
    latencies = (
        steps.filter("is_measured")
        .group_by("series")
        .agg(
            operations,
            latency_mean_ns=(pl.sum("latency_sum_ns") / operations).fill_nan(None).round(3),
            latency_max_ns=pl.when(operations > 0).then(pl.max("latency_max_ns")),
        )
    )
    return (
        counts.join(latencies, "series", "left")
        .sort("row", "class")
        .select(
            *("request", "tier", "class", pl.col("operations").fill_null(0)),
            *("latency_mean_ns", "latency_max_ns", "retried", "aborted", "unfinished"),
        )
    )


def _summarise_classes(lockstep: Lockstep, tenants: pl.DataFrame) -> dict[str, Any]:
    classes = {}
    for name in (name for name in STREAM_CLASSES if name in tenants["class"]):
        rows = tenants.filter(pl.col("class") == name)
        counts = rows.select(
            pl.sum("retried", "aborted", "unfinished"), finished=pl.sum("operations")
        )
        entry = counts.row(0, named=True)
        latency = lockstep.recorder.compute_class_statistics(name) | {
            "max": rows["latency_max_ns"].max()
        }
        classes[name] = entry | {
            "operations": entry["finished"] + entry["aborted"] + entry["unfinished"],
            "latency_ns": latency,
            "latency_at_least_ns": latency,
        }
    return classes


def _build_link_table(lockstep: Lockstep) -> pl.DataFrame:
    topology, span_ps = lockstep.problem.hardware.topology, max(lockstep.now_ps, 1)
    counts = lockstep.network.simulation.get_link_counts(lockstep.now_ps)
    columns = {
        "src": topology.ids[topology.link_src],
        "dst": topology.ids[topology.link_dst],
        **{name: getattr(counts, name) for name in ("bytes", "packets", "drops")},
        "utilisation": counts.bytes * (8e12 / span_ps) / topology.rate_bps,
    }
    return pl.DataFrame(columns)


def _build_copy_table(lockstep: Lockstep, allocation: Allocation) -> pl.DataFrame:
    """Return the bytes that each migration had delivered by the end of each step."""
    indices = {migration: index for index, migration in enumerate(allocation.migrations)}
    rows = [
        (
            lockstep.interval.convert_to_clock_ns(time_ps),
            indices[migration],
            migration.request,
            delivered_bytes,
            migration.size_bytes,
        )
        for time_ps, migration, delivered_bytes in lockstep.copy_progress
    ]
    names = ("time_ns", "migration", "request", "delivered_bytes", "bytes")
    table = pl.DataFrame(rows, dict.fromkeys(names, pl.Int64), orient="row")
    return table.with_columns(request=lockstep.problem.requests["id"].gather(table["request"]))


def _list_notes(lockstep: Lockstep, wire: WireParameters, tenants: pl.DataFrame) -> list[str]:
    notes, (first_s, last_s) = [], lockstep.problem.period_s
    if not len(lockstep.requests):
        notes.append(
            f"No request is running in --timeline. They span {first_s:.9g} to {last_s:.9g} s."
        )
    elif tenants.is_empty():
        cause = "no running request has traffic between nodes"
        notes.append(f"No tenant's traffic crossed the fabric: {cause}. See --pool and --remote.")
    omitted_count = int((tenants["unfinished"] + tenants["aborted"]).sum())
    if omitted_count > _MAX_OMITTED_FRACTION * float(tenants["operations"].sum()):
        notes.append(
            f"Latencies omit {omitted_count:,} aborted or unfinished operations, so they are "
            "lower bounds. See tenants.csv."
        )
    if count := lockstep.copies.incomplete_count:
        notes.append(f"{count:,} copies lost data, and count as complete. Use a reliable --stack.")
    if "duration" in wire.model_fields_set:
        notes.append("wire: duration has no effect: --timeline sets the interval.")
    return notes + wire.list_unused_class_notes(set(tenants["class"]))
