"""Ultra Ethernet's NSCC congestion control, by the rules of the consortium's public htsim."""

from typing import Any, ClassVar

import numpy as np

from rascnet.engine.api import FabricScales, Floats, Simulation
from rascnet.engine.records import Stack
from rascnet.jit import I32, Span, Struct, clear_record, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.defaults import MIN_RTO_HELP, set_ecn_thresholds
from rascnet.transport.window import Rule, Window, WindowTransport
from rascnet.units import Packets, Picoseconds

# The gains are given for a fabric of 100 Gb/s and 12 us, and scale from there.
_REFERENCE_BDP_BYTES, _REFERENCE_DELAY_PS = 150_000, 12_000_000
_PROPORTIONAL_GAIN, _FAIR_GAIN, _STEADY_GAIN, _FAST_GAIN = 4.0, 5.0, 0.15, 0.25
_DECREASE_GAIN, _MAX_DECREASE, _DELAY_GAIN = 0.8, 0.5, 0.0125
_NO_DELAY_PS = 1_000_000
_ADJUST_PACKETS = 8
_BACKOFF_GROWTH, _BACKOFF_THRESHOLD, _MAX_BACKOFF = 1.15, 2.0, 1e5
"""The backoff grows with each trim and halves with each ACK: it settles at 5 trims per packet."""
_MIN_BDP_PACKETS = 16
"""A floor on the bandwidth-delay product that sizes queues and ECN thresholds."""


class NsccState(Struct):
    """One connection's NSCC state. Sizes are in packets."""

    max_size: float
    scale: float
    """The sender's bandwidth-delay product, relative to the reference fabric's."""
    delay_ps: float
    """The average queueing delay."""
    backoff: float
    """At a window of one packet, a retransmission waits this many base RTTs less the threshold."""
    increase: float
    """The pending increase, times the window."""
    adjusted_ps: int
    decreased_ps: int
    period_ends_ps: int
    period_acked_count: I32
    """Packets acknowledged in this quick-adapt period."""
    unadjusted_count: I32
    undelayed_count: I32
    """The number of consecutive packets with no queueing delay."""
    ignore_count: I32
    """Packets that were in flight at the last quick adapt, and are not yet reported."""
    was_trimmed: bool
    is_fast_increase: bool


class NsccRule(Rule):
    states: Span[NsccState]
    mtu_bytes: int
    fabric_rtt_ps: int
    target_ps: float
    has_backoff: bool


@TRANSPORTS.add("uec")
class Uec(WindowTransport):
    """A window controlled by ECN and delay together, with trimming for fast loss notification.

    The initial window is 1.5 bandwidth-delay products, and the default queue is one. It suits
    spraying.
    """

    tolerates_reordering: ClassVar[bool] = True
    min_rto: Picoseconds | None = option(None, MIN_RTO_HELP, gt=0)
    base_rtt: Picoseconds | None = option(
        None, "The fabric's longest idle round trip. By default, computed from the topology", gt=0
    )
    target: Picoseconds | None = option(
        None, "The target queueing delay. By default, 3/4 of base_rtt", gt=0
    )
    ack_every: Packets = option(4, "Data packets per ACK", ge=1, le=1 << 16)
    trim_backoff: bool = option(
        True,
        "Delay retransmissions that are trimmed repeatedly at the minimum window. htsim does not, "
        "so the headers of a large incast can fill its link",
    )

    def derive_queue_bytes(self, scales: FabricScales) -> Floats:
        return derive_bdp_bytes(scales, self._get_base_rtt_ps(scales))

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        scales = simulation.scales
        return {
            **super().install(stack, simulation, routing),
            **enable_marking(stack, simulation, self.derive_queue_bytes(scales)),
            "base_rtt": self._get_base_rtt_ps(scales),
            "target": self._get_target_ps(scales),
        }

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        scales = simulation.scales
        rule = NsccRule(on_open=on_open, on_ack=on_ack, on_trim=on_trim, on_timeout=on_timeout)
        rule.ack_every, rule.mtu_bytes = self.ack_every, scales.mtu_bytes
        rule.has_backoff = self.trim_backoff
        rule.fabric_rtt_ps = self._get_base_rtt_ps(scales)
        rule.target_ps = self._get_target_ps(scales)
        simulation.engine.connection_pool.attach(rule, "states")
        return rule

    def _get_base_rtt_ps(self, scales: FabricScales) -> int:
        return self.base_rtt or scales.max_round_trip_ps

    def _get_target_ps(self, scales: FabricScales) -> int:
        return self.target or 3 * self._get_base_rtt_ps(scales) // 4


def derive_bdp_bytes(scales: FabricScales, rtt_ps: int) -> Floats:
    """Return each port's bandwidth-delay product, rounded up to whole packets."""
    bdp_packets = scales.rate_bps * (rtt_ps / 8e12 / scales.mtu_bytes)
    return np.maximum(np.ceil(bdp_packets), _MIN_BDP_PACKETS) * scales.mtu_bytes


def enable_marking(stack: Stack, simulation: Simulation, bdp_bytes: Floats) -> dict[str, Any]:
    """Mark from 0.2 to 0.8 of `bdp_bytes` or of a smaller queue. Return `kmin` and `kmax`."""
    range_bytes = np.minimum(bdp_bytes, simulation.scales.get_capacity_bytes())
    stack.marks_at_dequeue = True
    return set_ecn_thresholds(stack, simulation, 0.2 * range_bytes, 0.8 * range_bytes, pmax=1)


@kernel
def on_open(rule: NsccRule, window: Window, now_ps: int) -> None:
    state, bytes_per_ps = rule.states[window.slot], window.line_rate_bps / 8e12
    clear_record(state)
    bdp_packets = window.base_rtt_ps * bytes_per_ps / rule.mtu_bytes
    window.size = state.max_size = max(1.5 * bdp_packets, bdp_packets + rule.ack_every)
    state.scale = max(rule.fabric_rtt_ps * bytes_per_ps, rule.mtu_bytes) / _REFERENCE_BDP_BYTES
    state.adjusted_ps = state.decreased_ps = now_ps


@kernel
def on_ack(rule: NsccRule, window: Window, now_ps: int) -> None:
    state, delay_ps = rule.states[window.slot], max(window.rtt_ps - window.base_rtt_ps, 0)
    is_late = delay_ps >= rule.target_ps
    sample_ps = window.base_rtt_ps // 4 if is_late and not window.is_marked else delay_ps
    state.delay_ps += _DELAY_GAIN * (sample_ps - state.delay_ps)
    state.backoff /= 2
    state.period_acked_count += window.newly_arrived
    state.unadjusted_count += window.newly_arrived
    state.ignore_count = max(state.ignore_count - window.newly_arrived, 0)
    if _apply_quick_adapt(
        rule, state, window, window.is_marked, delay_ps > 4 * rule.target_ps, now_ps
    ):
        return
    if not window.is_marked and is_late:
        state.increase += _FAIR_GAIN * state.scale * window.newly_arrived
    elif not window.is_marked:
        _increase_window(rule, state, window, delay_ps)
    elif is_late:
        _decrease_window(rule, state, window, now_ps)
    _apply_increase(rule, state, window, now_ps)


@kernel
def on_trim(rule: NsccRule, window: Window, now_ps: int) -> None:
    state = rule.states[window.slot]
    state.delay_ps += _DELAY_GAIN * (rule.fabric_rtt_ps - state.delay_ps)
    state.was_trimmed, state.ignore_count = True, max(state.ignore_count - 1, 0)
    if not _apply_quick_adapt(rule, state, window, True, True, now_ps):
        window.size = max(window.size - 1, 1.0)
    if rule.has_backoff and window.size < 2 and window.in_flight == 0:
        state.backoff = min(max(state.backoff, 1.0) * _BACKOFF_GROWTH, _MAX_BACKOFF)
        window.next_send_ps = now_ps + int(
            (state.backoff - _BACKOFF_THRESHOLD) * window.base_rtt_ps
        )


@kernel
def on_timeout(_: NsccRule, window: Window, now_ps: int) -> None:
    window.size = max(window.size - 1, 1.0)


@kernel
def _apply_quick_adapt(
    rule: NsccRule,
    state: NsccState,
    window: Window,
    is_congested: bool,
    is_severe: bool,
    now_ps: int,
) -> bool:
    """Under severe congestion, set `window.size` to the packets acknowledged in the last period.

    Return True if the window was set, or if the signal predates the last quick adapt.
    """
    is_handled = is_congested and state.ignore_count > 0
    if not is_handled and now_ps > state.period_ends_ps:
        is_starved = state.period_ends_ps > 0 and state.period_acked_count < state.max_size / 8
        is_handled = is_starved and (is_severe or state.was_trimmed)
        if is_handled:
            window.size = max(float(state.period_acked_count), 1.0)
            state.ignore_count, state.was_trimmed = window.in_flight, False
        state.period_acked_count = 0
        state.period_ends_ps = now_ps + window.base_rtt_ps + int(rule.target_ps)
    if is_handled:
        state.increase, state.unadjusted_count = 0.0, 0
    return is_handled


@kernel
def _increase_window(rule: NsccRule, state: NsccState, window: Window, delay_ps: int) -> None:
    is_idle = delay_ps < _NO_DELAY_PS
    state.undelayed_count = (state.undelayed_count + window.newly_arrived) * is_idle
    state.is_fast_increase = is_idle and (
        state.is_fast_increase or state.undelayed_count > window.size
    )
    if state.is_fast_increase:
        window.size += _FAST_GAIN * state.scale * window.newly_arrived
    else:
        slack = (rule.target_ps - delay_ps) / _REFERENCE_DELAY_PS
        state.increase += _PROPORTIONAL_GAIN * state.scale * slack * window.newly_arrived


@kernel
def _decrease_window(rule: NsccRule, state: NsccState, window: Window, now_ps: int) -> None:
    state.is_fast_increase, state.undelayed_count = False, 0
    if state.delay_ps > rule.target_ps and now_ps - state.decreased_ps > window.base_rtt_ps:
        excess = (state.delay_ps - rule.target_ps) / state.delay_ps
        window.size = max(window.size * (1 - min(_DECREASE_GAIN * excess, _MAX_DECREASE)), 1.0)
        state.decreased_ps = now_ps


@kernel
def _apply_increase(rule: NsccRule, state: NsccState, window: Window, now_ps: int) -> None:
    is_due = now_ps - state.adjusted_ps >= rule.fabric_rtt_ps
    if is_due or state.unadjusted_count > _ADJUST_PACKETS:
        window.size += state.increase / window.size + _STEADY_GAIN * state.scale * is_due
        state.increase, state.unadjusted_count = 0.0, 0
        state.adjusted_ps = now_ps if is_due else state.adjusted_ps
    window.size = min(window.size, state.max_size)
