"""TCP's NewReno congestion control (RFC 5681)."""

import math

from rascnet.engine.api import Simulation
from rascnet.engine.records import Stack
from rascnet.fluid.model import FluidModel
from rascnet.jit import kernel
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.window import Rule, Window, WindowTransport
from rascnet.units import Packets


@TRANSPORTS.add("tcp")
class Tcp(WindowTransport):
    """NewReno with SACK recovery, one ACK per packet, and exponential timeout backoff.

    It treats reordering as loss, so it suits single-path routings.
    """

    initial_window: Packets = option(10, "The initial congestion window", ge=1, le=1 << 20)
    ssthresh: Packets | None = option(
        None,
        "The initial slow-start threshold, in packets. By default, unbounded",
        ge=1,
        le=1 << 40,
    )

    def get_fluid_model(self) -> FluidModel | None:
        # A subclass has other window dynamics, for which max-min rates are not validated.
        return FluidModel(needs_ordering=True) if type(self) is Tcp else None

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        return self.configure_new_reno(Rule(on_ack=increase_window))

    def configure_new_reno(self, rule: Rule) -> Rule:
        """Set NewReno's initial window and loss responses in `rule`, and return it."""
        rule.initial_size, rule.initial_ssthresh = self.initial_window, self.ssthresh or math.inf
        rule.on_loss, rule.on_timeout = halve, restart
        return rule


@kernel
def increase_window(_: Rule, window: Window, now_ps: int) -> None:
    if window.size < 2 * window.outstanding:  # Only a window that is in use grows.
        window.size += 1.0 if window.size < window.ssthresh else 1.0 / window.size


@kernel
def halve(_: Rule, window: Window, now_ps: int) -> None:
    window.ssthresh = max(min(window.size, window.outstanding) / 2, 2.0)
    window.size = window.ssthresh


@kernel
def restart(rule: Rule, window: Window, now_ps: int) -> None:
    halve(rule, window, now_ps)
    window.size = 1.0
