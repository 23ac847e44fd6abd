"""The base of `hpcc` and `timely`: paced flows that start at line rate on a lossless fabric."""

import math
from typing import Any, ClassVar

from rascnet.engine.api import Simulation, summarise_values
from rascnet.engine.records import MAX_WINDOW_PACKETS, Stack
from rascnet.jit import kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.defaults import MIN_RTO_HELP
from rascnet.transport.window import Rule, Window, WindowTransport
from rascnet.units import BitsPerSecond, Picoseconds

_MIN_RATE_BPS, _MIN_RATE_FRACTION = 1e9, 0.1


class PacedRule(Rule):
    min_rate_bps: float
    """0 selects the default."""
    max_window_packets: float
    """The window at line rate, or 0 for no window."""


class PacedTransport(WindowTransport):
    is_lossless: ClassVar[bool] = True
    min_rto: Picoseconds | None = option(None, MIN_RTO_HELP, gt=0)
    min_rate: BitsPerSecond | None = option(
        None, "The minimum rate. By default, 1Gbps or a tenth of the line rate, whichever is less"
    )

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        stack.needs_pfc = stack.queues_acks_with_data = True
        default_bps = _MIN_RATE_FRACTION * simulation.routes.topology.get_host_rates_bps()
        min_rate_bps = self.min_rate or summarise_values(default_bps.clip(max=_MIN_RATE_BPS))
        return super().install(stack, simulation, routing) | {"min_rate": min_rate_bps}

    def configure_pacing(
        self, rule: PacedRule, simulation: Simulation, window_bytes: float
    ) -> Rule:
        """Return `rule`, whose window at line rate is `window_bytes` of payload, or unlimited."""
        rule.min_rate_bps = self.min_rate or 0
        rule.max_window_packets = window_bytes / simulation.engine.payload_bytes
        return rule


@kernel
def set_rate(rule: PacedRule, window: Window, rate_bps: float) -> None:
    """Set the rate to `rate_bps`, within its limits, and the window in proportion."""
    min_rate_bps = rule.min_rate_bps or min(
        _MIN_RATE_BPS, _MIN_RATE_FRACTION * window.line_rate_bps
    )
    window.rate_bps = min(max(rate_bps, min_rate_bps), window.line_rate_bps)
    size = rule.max_window_packets * window.rate_bps / window.line_rate_bps
    window.size = math.ceil(size) or MAX_WINDOW_PACKETS


def summarise_step(step_bps: int | None, fraction: float, simulation: Simulation) -> Any:
    """Return `step_bps` for the summary or, if it is None, `fraction` of the hosts' rates."""
    return step_bps or summarise_values(fraction * simulation.routes.topology.get_host_rates_bps())
