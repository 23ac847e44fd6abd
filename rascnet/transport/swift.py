"""Swift (Kumar and others, SIGCOMM 2020), by the rules of csg-htsim's implementation.

A connection's idle RTT takes the place of the paper's per-hop term in the target delay.
"""

import math
from typing import Any

import numpy as np

from rascnet.engine.api import DEFAULT_QUEUE_BYTES, FabricScales, Floats, Simulation
from rascnet.engine.records import Stack
from rascnet.fluid.model import FluidModel
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.defaults import MIN_RTO_HELP
from rascnet.transport.window import Rule, Window, WindowTransport
from rascnet.units import Picoseconds

_SCALING_MIN_WINDOW, _SCALING_MAX_WINDOW = 0.1, 100.0
"""The target rises by the scaling range between these windows, in proportion to 1 / sqrt(size)."""
_RANGE_TARGETS, _MIN_TARGET_PACKETS, _QUEUE_TARGETS = 5, 16, 4
_RESET_TIMEOUT_COUNT = 5


class SwiftState(Struct):
    target_ps: float
    """The current target for the RTT."""
    decreased_ps: int
    timeout_count: I32
    """The number of consecutive timeouts."""


class SwiftRule(Rule):
    states: Span[SwiftState]
    target_ps: int
    range_ps: int
    increase: float
    beta: float
    max_decrease: float
    min_size: float
    mtu_bytes: int


@TRANSPORTS.add("swift")
class Swift(WindowTransport):
    """A window that grows additively below a target delay, and shrinks in proportion above it.

    A window below one packet is paced, so it suits large incasts. Its target is then higher.
    """

    min_rto: Picoseconds | None = option(None, MIN_RTO_HELP, gt=0)
    target: Picoseconds | None = option(
        None,
        "The target queueing delay of a large window. By default, the longest idle RTT, and at "
        "least 16 packet times",
        gt=0,
    )
    scaling_range: Picoseconds | None = option(
        None,
        "The increase in the target from a window of 100 packets to 0.1. By default, 5 targets",
    )
    increase: float = option(1, "The additive increase, in packets per RTT", gt=0, le=1e6)
    beta: float = option(0.8, "The decrease per unit of relative excess delay", gt=0, le=1)
    max_decrease: float = option(0.5, "The largest decrease per RTT, as a fraction", gt=0, lt=1)
    min_window: float = option(0.001, "The minimum window, in packets", ge=1e-6, le=1)
    initial_window: float | None = option(
        None, "The initial window, in packets. By default, the flow's BDP", ge=1e-6, le=1 << 20
    )

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(needs_ordering=True)

    def derive_queue_bytes(self, scales: FabricScales) -> Floats:
        drain_ps = _QUEUE_TARGETS * sum(self._derive_delays_ps(scales))
        return np.maximum(np.ceil(scales.rate_bps * (drain_ps / 8e12)), DEFAULT_QUEUE_BYTES)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        target_ps, range_ps = self._derive_delays_ps(simulation.scales)
        delays = {"target": target_ps, "scaling_range": range_ps}
        return super().install(stack, simulation, routing) | delays

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        rule = SwiftRule(on_open=on_open, on_ack=on_ack, on_loss=on_loss, on_timeout=on_timeout)
        rule.target_ps, rule.range_ps = self._derive_delays_ps(simulation.scales)
        rule.increase, rule.beta, rule.max_decrease = self.increase, self.beta, self.max_decrease
        rule.min_size, rule.initial_size = self.min_window, self.initial_window or 0
        rule.mtu_bytes, rule.sees_all_events = simulation.scales.mtu_bytes, True
        return rule

    def _derive_delays_ps(self, scales: FabricScales) -> tuple[int, int]:
        """Return the target and the scaling range."""
        packet_ps = scales.mtu_bytes * 8e12 / scales.rate_bps.min(initial=math.inf)
        target_ps = self.target or max(
            scales.max_round_trip_ps, int(_MIN_TARGET_PACKETS * packet_ps)
        )
        range_ps = _RANGE_TARGETS * target_ps if self.scaling_range is None else self.scaling_range
        return target_ps, range_ps


@kernel
def on_open(rule: SwiftRule, window: Window, now_ps: int) -> None:
    window.size = rule.initial_size or math.ceil(_count_packets(rule, window, window.base_rtt_ps))


@kernel
def on_ack(rule: SwiftRule, window: Window, now_ps: int) -> None:
    state = rule.states[window.slot]
    state.target_ps, state.timeout_count = compute_target_ps(rule, window), 0
    if window.rtt_ps < state.target_ps:
        size = window.size + rule.increase * window.newly_arrived / max(window.size, 1.0)
        # A flow that its own link limits sees no delay, and would grow without bound.
        max_size = _count_packets(rule, window, state.target_ps) + 1
        window.size = max(min(size, max_size), window.size)
    else:
        excess = 1 - state.target_ps / window.rtt_ps
        _decrease_window(rule, window, min(rule.beta * excess, rule.max_decrease), now_ps)


@kernel
def on_loss(rule: SwiftRule, window: Window, now_ps: int) -> None:
    _decrease_window(rule, window, rule.max_decrease, now_ps)


@kernel
def on_timeout(rule: SwiftRule, window: Window, now_ps: int) -> None:
    state = rule.states[window.slot]
    state.timeout_count += 1
    is_reset = state.timeout_count >= _RESET_TIMEOUT_COUNT
    _decrease_window(rule, window, 1.0 if is_reset else rule.max_decrease, now_ps)


@kernel
def compute_target_ps(rule: SwiftRule, window: Window) -> float:
    low, high = 1 / math.sqrt(_SCALING_MAX_WINDOW), 1 / math.sqrt(_SCALING_MIN_WINDOW)
    fraction = (1 / math.sqrt(window.size) - low) / (high - low)
    return window.base_rtt_ps + rule.target_ps + rule.range_ps * min(max(fraction, 0.0), 1.0)


@kernel
def _decrease_window(rule: SwiftRule, window: Window, fraction: float, now_ps: int) -> None:
    """Remove `fraction` of the window, unless it has decreased within the last RTT."""
    state = rule.states[window.slot]
    if now_ps - state.decreased_ps >= window.rtt_ps:
        window.size, state.decreased_ps = max(window.size * (1 - fraction), rule.min_size), now_ps


@kernel
def _count_packets(rule: SwiftRule, window: Window, duration_ps: float) -> float:
    """Return the number of packets that the sender's link transmits in `duration_ps`."""
    return window.line_rate_bps * duration_ps / 8e12 / rule.mtu_bytes
