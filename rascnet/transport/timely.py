"""TIMELY (Mittal and others, SIGCOMM 2015), by the rules and defaults of the HPCC fork of ns-3."""

from typing import Any, Self

import pydantic

from rascnet.engine.api import Simulation
from rascnet.engine.records import Stack
from rascnet.errors import InputError
from rascnet.fluid.model import FluidModel
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.paced import PacedRule, PacedTransport, set_rate, summarise_step
from rascnet.transport.path_extremes import find_path_extremes
from rascnet.transport.window import Rule, Window, ignore_event
from rascnet.units import BitsPerSecond, Picoseconds

_TIMESTAMP_BYTES = 8
_INCREASE, _HYPER_INCREASE = 0.001, 0.005
"""The default steps, as fractions of a connection's line rate."""
_ADDITIVE_STEP_COUNT = 5


class TimelyState(Struct):
    previous_rtt_ps: int
    rtt_change_ps: float
    """The moving average of the difference between consecutive RTT samples."""
    round_end_seq: I32
    increase_count: I32
    """The number of consecutive increases."""


class TimelyRule(PacedRule):
    states: Span[TimelyState]
    gain: float
    beta: float
    low_rtt_ps: int
    high_rtt_ps: int
    min_rtt_ps: int
    increase_bps: float
    hyper_increase_bps: float
    """Each step is 0 if it follows the connection's line rate."""


@TRANSPORTS.add("timely")
class Timely(PacedTransport):
    """A rate controlled once per RTT by the RTT and its gradient, on a lossless fabric.

    Its thresholds are absolute times, which suit fabrics whose idle RTT is well below `low_rtt`.
    """

    low_rtt: Picoseconds = option("50us", "Below this RTT, the rate always rises")
    high_rtt: Picoseconds = option("500us", "Above this RTT, the rate always falls")
    min_rtt: Picoseconds = option("20us", "The RTT change that is a gradient of 1", gt=0)
    gain: float = option(0.875, "The weight of the latest RTT change", gt=0, le=1)
    beta: float = option(0.8, "The factor of multiplicative decrease", gt=0, le=1)
    increase: BitsPerSecond | None = option(None, "The additive step; 0.1% of the line rate")
    hyper_increase: BitsPerSecond | None = option(
        None, "The step after 5 consecutive increases; 0.5% of the line rate"
    )
    window: bool = option(False, "Add a window: the largest BDP at line rate, and less below it")

    @pydantic.model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.low_rtt > self.high_rtt:
            raise InputError(
                f"low_rtt={self.low_rtt / 1e6:g}us exceeds high_rtt={self.high_rtt / 1e6:g}us. "
                "Increase high_rtt"
            )
        return self

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(needs_ordering=True)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        return super().install(stack, simulation, routing) | {
            "increase": summarise_step(self.increase, _INCREASE, simulation),
            "hyper_increase": summarise_step(self.hyper_increase, _HYPER_INCREASE, simulation),
        }

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        rule = TimelyRule(on_open=on_open, on_ack=on_ack, on_timeout=ignore_event)
        rule.data_header_bytes, rule.gain, rule.beta = _TIMESTAMP_BYTES, self.gain, self.beta
        rule.low_rtt_ps, rule.high_rtt_ps, rule.min_rtt_ps = (
            self.low_rtt,
            self.high_rtt,
            self.min_rtt,
        )
        rule.increase_bps, rule.hyper_increase_bps = self.increase or 0, self.hyper_increase or 0
        rtt_ps = simulation.scales.max_round_trip_ps
        window_bytes = find_path_extremes(simulation, rtt_ps).bdp_bytes if self.window else 0
        return self.configure_pacing(rule, simulation, window_bytes)


@kernel
def on_open(rule: TimelyRule, window: Window, now_ps: int) -> None:
    set_rate(rule, window, window.line_rate_bps)


@kernel
def on_ack(rule: TimelyRule, window: Window, now_ps: int) -> None:
    state = rule.states[window.slot]
    if window.arrived <= state.round_end_seq:
        return
    if state.round_end_seq:
        change_ps = window.rtt_ps - state.previous_rtt_ps
        state.rtt_change_ps += rule.gain * (change_ps - state.rtt_change_ps)
        set_rate(rule, window, _compute_rate_bps(rule, state, window))
    state.previous_rtt_ps, state.round_end_seq = window.rtt_ps, window.sent


@kernel
def _compute_rate_bps(rule: TimelyRule, state: TimelyState, window: Window) -> float:
    gradient = state.rtt_change_ps / rule.min_rtt_ps
    if window.rtt_ps > rule.high_rtt_ps:
        excess = 1 - rule.high_rtt_ps / window.rtt_ps
    elif window.rtt_ps >= rule.low_rtt_ps and gradient > 0:
        excess = gradient
    else:
        state.increase_count = min(state.increase_count, _ADDITIVE_STEP_COUNT) + 1
        if state.increase_count <= _ADDITIVE_STEP_COUNT:
            return window.rate_bps + (rule.increase_bps or _INCREASE * window.line_rate_bps)
        return window.rate_bps + (rule.hyper_increase_bps or _HYPER_INCREASE * window.line_rate_bps)
    state.increase_count = 0
    return window.rate_bps * (1 - rule.beta * excess)
