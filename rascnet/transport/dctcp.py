"""Data Center TCP (Alizadeh and others, 2010; RFC 8257)."""

from typing import Any

import numpy as np

from rascnet.engine.api import FabricScales, Floats, Simulation
from rascnet.engine.records import Stack
from rascnet.jit import I32, Span, Struct, clear_record, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.defaults import set_ecn_thresholds
from rascnet.transport.tcp import Tcp, increase_window
from rascnet.transport.window import Rule, Window
from rascnet.units import Bytes

_MIN_MARK_PACKETS = 20


class MarkEstimate(Struct):
    alpha: float
    """The moving average of the fraction of marked packets per RTT."""
    acked_count: I32
    marked_count: I32
    round_end_seq: I32
    recovery_end_seq: I32
    """Both limits are values of `Window.arrived`."""


class DctcpRule(Rule):
    gain: float
    estimates: Span[MarkEstimate]


@TRANSPORTS.add("dctcp")
class Dctcp(Tcp):
    """TCP that reduces its window in proportion to the fraction of ECN-marked packets.

    A threshold below a seventh of the bandwidth-delay product underutilises links.
    """

    mark: Bytes | None = option(
        None,
        "The queue length above which a port marks packets. By default, half of the port's "
        "bandwidth-delay product, at least 20 packets and at most half of its queue",
    )
    gain: float = option(1 / 16, "The EWMA gain of alpha", gt=0, le=1)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        mark_bytes = self._derive_mark_bytes(simulation.scales)
        thresholds = set_ecn_thresholds(stack, simulation, mark_bytes, mark_bytes, pmax=1)
        return super().install(stack, simulation, routing) | {"mark": thresholds["kmin"]}

    def _derive_mark_bytes(self, scales: FabricScales) -> Floats:
        if self.mark is not None:
            return np.full_like(scales.rate_bps, self.mark)
        mark_bytes = np.maximum(scales.bdp_bytes / 2, _MIN_MARK_PACKETS * scales.mtu_bytes)
        return np.minimum(mark_bytes, scales.get_capacity_bytes() / 2)

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        rule = DctcpRule(on_open=on_open, on_ack=on_ack, gain=self.gain)
        simulation.engine.connection_pool.attach(rule, "estimates")
        return self.configure_new_reno(rule)


@kernel
def on_open(rule: DctcpRule, window: Window, now_ps: int) -> None:
    clear_record(rule.estimates[window.slot])
    rule.estimates[window.slot].alpha = 1.0


@kernel
def on_ack(rule: DctcpRule, window: Window, now_ps: int) -> None:
    estimate = rule.estimates[window.slot]
    estimate.acked_count += window.newly_arrived
    estimate.marked_count += window.newly_arrived * window.is_marked
    if window.arrived > estimate.round_end_seq:
        estimate.alpha += rule.gain * (
            estimate.marked_count / estimate.acked_count - estimate.alpha
        )
        estimate.acked_count, estimate.marked_count, estimate.round_end_seq = 0, 0, window.sent
    if window.is_marked and window.arrived > estimate.recovery_end_seq:
        used = min(window.size, window.outstanding)
        window.size = window.ssthresh = max(used * (1 - estimate.alpha / 2), 2.0)
        estimate.recovery_end_seq = window.sent
    elif window.arrived > estimate.recovery_end_seq:
        increase_window(rule, window, now_ps)
