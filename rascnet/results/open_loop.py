"""The offered and delivered load of open-loop traffic, and the detection of saturation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import FAILED, FINISHED
from rascnet.results.summary import OptionalSummary
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import DeliveryLog
from rascnet.scenario.sampling import count_delivered_bytes
from rascnet.scenario.throughput_limits import compute_scenario_limit, get_arrivals_stack
from rascnet.scenario.window import choose_checkpoints_ps, get_load_period_ps
from rascnet.units import parse_fraction
from rascnet.workload.metrics import (
    compute_mean_size_bytes,
    compute_offered_bytes,
    compute_sender_capacity_bps,
)

_ALLOWED_SLOWDOWN = 10.0
"""The deadlines of a flow's bytes are spread evenly over this multiple of its ideal FCT."""
_MIN_BACKLOG_GROWTH = 0.02
"""Minimum growth rate of the backlog that counts as saturation, relative to the arrival rate."""
_NOISE_SIGMAS, _SIGNIFICANT_SIGMAS = 1.0, 2.5
"""Thresholds on the backlog's growth, in standard deviations of the bytes that arrive meanwhile."""
_MIN_DELIVERED_FRACTION = 0.8
"""A run that delivers less, with no growth of overdue bytes, is too short for its flow sizes."""
_MIN_CHECKPOINT_COUNT = 8


def summarise_load(
    resolved: ResolvedScenario,
    records: NDArray[Any],
    ideal_ps: NDArray[np.int64],
    end_ps: int,
    log: DeliveryLog | None,
) -> OptionalSummary:
    """Return the loads over the part of the measuring window in which flows arrive.

    If `log` is None, delivery times are estimated from `records`.
    """
    arrivals, is_open_loop = resolved.flows.arrivals, resolved.flows.table["open_loop"].to_numpy()
    if not arrivals:
        return {}
    open_loop_flows = records if is_open_loop.all() else records[is_open_loop]
    sizes, starts_ps = open_loop_flows["bytes"], open_loop_flows["start_ps"]
    cutoff_ps = end_ps if (starts_ps > end_ps).any() else resolved.scenario.until_ps
    first_ps, last_ps = period = get_load_period_ps(resolved, cutoff_ps)
    mean_size_bytes = compute_mean_size_bytes(arrivals)
    if last_ps <= first_ps:
        return {
            "size_mean_bytes": mean_size_bytes,
            "offered_load": None,
            "generated_load": None,
            "delivered_load": None,
            "throughput_limit": None,
            "saturated": None,
        }
    log = log or _estimate_delivery(
        resolved, open_loop_flows, end_ps, choose_checkpoints_ps(resolved, cutoff_ps)
    )
    bytes_before, bytes_after = np.interp(period, *log)
    generated_bytes = sizes.sum(dtype=float, where=(starts_ps >= first_ps) & (starts_ps < last_ps))
    capacity_bps = compute_sender_capacity_bps(
        resolved.topology, (process.rate_matrix for process in arrivals)
    )
    capacity_bytes = capacity_bps * (last_ps - first_ps) / 8e12
    offered_load = compute_offered_bytes(arrivals, period) / capacity_bytes
    limit = compute_scenario_limit(resolved)
    limit = limit and limit * _compute_payload_fraction(resolved, sizes)
    is_saturated: bool | None = limit is not None and bool(offered_load >= limit)
    if not is_saturated:
        is_saturated = _detect_backlog_growth(
            resolved, open_loop_flows, ideal_ps[is_open_loop], log, last_ps
        )
        if is_saturated and limit is not None and _is_limit_attainable(resolved, records):
            is_saturated = None  # The queues are stable, and have not yet reached steady state.
    return {
        "size_mean_bytes": mean_size_bytes,
        "offered_load": round(offered_load, 9),
        "generated_load": round(float(generated_bytes) / capacity_bytes, 9),
        "delivered_load": round(float(bytes_after - bytes_before) / capacity_bytes, 9),
        "throughput_limit": limit and round(limit, 9),
        "saturated": is_saturated,
    }


def _is_limit_attainable(resolved: ResolvedScenario, records: NDArray[Any]) -> bool:
    """Return True if only link capacity limits the traffic, with no feedback, loss or PFC."""
    models = [stack.transport.get_fluid_model() for stack in resolved.stacks.values()]
    return bool(
        resolved.flows.table["open_loop"].all()
        and all(model and not model.has_acks for model in models)
        and not (resolved.pfc or records["drops"].any())
    )


def _detect_backlog_growth(
    resolved: ResolvedScenario,
    records: NDArray[Any],
    ideal_ps: NDArray[np.int64],
    log: DeliveryLog,
    last_ps: int,
) -> bool | None:
    """Return whether overdue bytes grow with time, or None if the run is too short to decide.

    The growth rate is a least-squares slope over the last three quarters of the arrivals up to
    `last_ps`. The first quarter is skipped, as queues fill during it at any load.
    """
    origin_ps = min(process.first_ps for process in resolved.flows.arrivals)
    duration_ps, starts_ps = last_ps - origin_ps, records["start_ps"]
    is_fitted = (log.times_ps >= origin_ps + duration_ps / 4) & (log.times_ps <= last_ps + 1)
    sizes = np.where((records["state"] != FAILED) & (starts_ps < last_ps), records["bytes"], 0.0)
    if is_fitted.sum() < _MIN_CHECKPOINT_COUNT or not sizes.any():
        return None
    times_ps, deadlines_ps = log.times_ps[is_fitted], starts_ps + _ALLOWED_SLOWDOWN * ideal_ps
    due_bytes = _accumulate_bytes(sizes, starts_ps, deadlines_ps, times_ps)
    survival_rate = _get_survival_rate(resolved, records)
    backlog_bytes = due_bytes * survival_rate - log.delivered_bytes[is_fitted]
    growth_bytes = np.polyfit((times_ps - origin_ps) / duration_ps, backlog_bytes, 1)[0]
    # The variance of a compound Poisson sum is the sum of its squared terms.
    sigma_bytes, min_growth_bytes = np.sqrt(sizes @ sizes), _MIN_BACKLOG_GROWTH * sizes.sum()
    if growth_bytes > max(min_growth_bytes, _SIGNIFICANT_SIGMAS * sigma_bytes):
        return True
    is_flat = growth_bytes <= max(min_growth_bytes, _NOISE_SIGMAS * sigma_bytes)
    is_steady = np.interp(last_ps, *log) >= _MIN_DELIVERED_FRACTION * survival_rate * sizes.sum()
    return False if is_flat and is_steady else None


def _get_survival_rate(resolved: ResolvedScenario, records: NDArray[Any]) -> float:
    """Return the fraction of bytes that survives the scenario's `loss`, or 1 if they are resent."""
    if not resolved.scenario.loss or records["retransmits"].any():
        return 1.0
    mean_hops = records["hop_sum"].sum() / max(records["delivered_packets"].sum(), 1)
    return float((1 - parse_fraction(resolved.scenario.loss)) ** mean_hops)


def _compute_payload_fraction(resolved: ResolvedScenario, sizes: NDArray[np.int64]) -> float:
    """Return the fraction of the link rate that remains after headers and transport headroom."""
    scenario = resolved.scenario
    packet_counts = -(-sizes // scenario.payload_bytes)
    overhead = (
        scenario.header_bytes * packet_counts.sum(dtype=float) / max(sizes.sum(dtype=float), 1)
    )
    transports = (
        get_arrivals_stack(resolved, process).transport for process in resolved.flows.arrivals
    )
    return float(
        (1 - min(getattr(transport, "headroom", 0) for transport in transports)) / (1 + overhead)
    )


def _estimate_delivery(
    resolved: ResolvedScenario, records: NDArray[Any], end_ps: int, times_ps: NDArray[np.int64]
) -> DeliveryLog:
    """Return a log at `times_ps`, with each flow's packets spread around their mean arrival."""
    packet_counts, is_finished = records["delivered_packets"], records["state"] == FINISHED
    mean_ps = records["arrival_sum_ps"] / np.maximum(packet_counts, 1)
    latest_ps = np.where(is_finished, records["finish_ps"], end_ps)
    half_width_ps = np.minimum(mean_ps - records["start_ps"], latest_ps - mean_ps) * (
        packet_counts > 1
    )
    sizes = count_delivered_bytes(resolved, records)
    return DeliveryLog(
        times_ps,
        _accumulate_bytes(sizes, mean_ps - half_width_ps, mean_ps + half_width_ps, times_ps),
    )


def _accumulate_bytes(
    sizes: NDArray[Any], from_ps: NDArray[Any], to_ps: NDArray[Any], times_ps: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the bytes before each of `times_ps`, with each size spread over its own interval."""
    durations_ps = (to_ps - from_ps).clip(1)
    first_indices = times_ps.searchsorted(from_ps, "right")
    is_step = first_indices == times_ps.searchsorted(from_ps + durations_ps)
    steps = np.bincount(first_indices, sizes * is_step, len(times_ps) + 1)[:-1].cumsum()
    # Only an interval that contains one of `times_ps` needs interpolation.
    sizes, from_ps, durations_ps = sizes[~is_step], from_ps[~is_step], durations_ps[~is_step]
    ramps = [sizes @ ((time - from_ps) / durations_ps).clip(0, 1) for time in times_ps]
    return np.asarray(steps + ramps, float)
