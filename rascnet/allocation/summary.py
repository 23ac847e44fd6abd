"""Summary metrics of an allocation."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.records import LOST, NO_INDEX, REJECTED
from rascnet.allocation.report import AllocationReport, IntervalSet
from rascnet.allocation.tiers import TierPlan


def summarise_allocation(report: AllocationReport) -> dict[str, Any]:
    allocation, problem, request_count = report.allocation, report.problem, len(report.requests)
    first_s, last_s = problem.period_s
    mean_load = report.compute_node_utilisation(report.duration_s / (last_s - first_s))
    rejections = report.outcomes.drop_nulls("cause").group_by("cause", "short_of").len()
    usage = _summarise_usage(report, mean_load, rejections)
    return {
        "requests": request_count,
        "accepted": allocation.accepted_count,
        "acceptance": allocation.accepted_count / request_count,
        "rejected": request_count - allocation.accepted_count,
        "resource_hours_acceptance": min(_list_values(usage, "acceptance"), default=None),
        "remote_share": max(_list_values(usage, "remote_share"), default=None),
        **_summarise_balance(report, mean_load),
        **(_summarise_reliability(report) if problem.can_fail or allocation.migrations else {}),
        **allocation.notes,
        "rejections": _count_by_cause(rejections),
        "usage": usage,
        **({"tiers": _summarise_tiers(report, problem.plan)} if problem.plan else {}),
        "notes": list(problem.notes),
    }


def _list_values(usage: dict[str, Any], key: str) -> list[float]:
    return [entry[key] for entry in usage.values() if entry[key] is not None]


def _compute_weighted_share(mask: NDArray[np.bool_], weights: NDArray[Any]) -> float | None:
    """Return the fraction of the sum of `weights` that `mask` selects, or None if the sum is 0."""
    total = weights.sum()
    return round(float(weights[mask].sum() / total), 12) if total else None


def _count_by_cause(rejections: pl.DataFrame) -> dict[str, int]:
    return dict(rejections.group_by("cause").agg(pl.sum("len")).sort("cause").rows())


def _summarise_balance(
    report: AllocationReport, mean_load: NDArray[np.float64]
) -> dict[str, float]:
    has_capacity = report.hardware.capacity > 0
    load = mean_load[has_capacity.any(axis=1)][:, has_capacity.any(axis=0)]
    mean = np.nanmean(load, axis=1)
    is_processor = report.resource == report.hardware.resources.index(report.hardware.processor)
    cpu_seconds = np.bincount(
        report.node, report.amount * report.duration_s[report.assignment] * is_processor
    )
    return {
        "imbalance": float(np.nanvar(load, axis=0).sum()),
        "makespan": float(mean.max()),
        "skew": float(mean.min() / mean.max()) if mean.max() else 1.0,
        "cpu_makespan": float(cpu_seconds.max(initial=0)),
    }


def _summarise_reliability(report: AllocationReport) -> dict[str, Any]:
    allocation = report.allocation
    min_reliability = float(np.exp(-allocation.worst_hazard))
    has_reliability = allocation.accepted_count and report.problem.failures.is_enabled
    requested_s = report.lifetime_s[allocation.request_states["status"] != REJECTED].sum()
    return {
        "min_reliability": min_reliability if has_reliability else None,
        "outages": len(allocation.outages),
        "migrations": int(allocation.assignments["is_migration"].sum()),
        "lost": int((allocation.request_states["status"] == LOST).sum()),
        "migrated_bytes": sum(
            each.size_bytes for each in allocation.migrations if each.is_complete
        ),
        "migration_downtime_s": float(report.downtime_s.sum()),
        "availability": round(report.served_s.sum() / requested_s, 12) if requested_s else None,
    }


def _summarise_usage(
    report: AllocationReport, mean_load: NDArray[np.float64], rejections: pl.DataFrame
) -> dict[str, Any]:
    intervals = IntervalSet(
        report.requests["start_s"].to_numpy(), report.requests["end_s"].to_numpy()
    )
    stranded = dict(report.timeline.group_by("resource").agg(pl.mean("stranded")).rows())
    is_accepted = report.allocation.request_states["assignment"] != NO_INDEX
    granted_seconds = report.amount * report.duration_s[report.assignment]
    usage = {}
    for index, name in enumerate(report.hardware.resources):
        capacity, demand = report.hardware.capacity[:, index], report.problem.demand[:, index]
        if capacity.any() or demand.any():
            used = np.nansum(mean_load[:, index] * capacity)
            is_resource = (report.resource == index) & ~report.is_replica
            usage[name] = {
                "acceptance": _compute_weighted_share(is_accepted, demand * report.lifetime_s),
                "remote_share": _compute_weighted_share(
                    report.is_remote[is_resource], granted_seconds[is_resource]
                ),
                "capacity": float(capacity.sum()),
                "peak_demand": intervals.find_peak(demand)[1],
                "utilisation": float(used / (capacity.sum() or 1)),
                "stranded": round(stranded.get(name, 0.0), 9),
                "rejections": _count_by_cause(rejections.filter(short_of=name)),
            }
    return usage


def _summarise_tiers(report: AllocationReport, plan: TierPlan) -> dict[str, Any]:
    """Return per-tier metrics. Availability is served time over requested time, if admitted."""
    request_states = report.allocation.request_states
    request_tiers, tiers = report.requests["tier"].to_numpy(), {}
    for tier, slo in enumerate(plan.common.slo.tolist(), 1):
        is_admitted = (request_tiers == tier) & (request_states["status"] != REJECTED)
        requested_s = report.lifetime_s[is_admitted].sum()
        served_s = report.served_s[is_admitted].sum()
        availability = round(float(served_s / requested_s), 12) if requested_s else None
        request_count, admitted_count = int((request_tiers == tier).sum()), int(is_admitted.sum())
        tiers[str(tier)] = {
            "requests": request_count,
            "admitted": admitted_count,
            "admission": admitted_count / request_count if request_count else None,
            "slo": slo,
            "availability": availability,
            "met": None if availability is None else availability >= slo - 1e-9,
        }
    return tiers
