"""Defaults that several transports derive from link rates, round trips and queue sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.api import Floats, Simulation
from rascnet.engine.records import NEVER, EcnThresholds, Stack
from rascnet.jit import as_array, zeros

MIN_RTO_HELP = (
    "The minimum retransmission timeout. By default, twice the longest RTT (at least 15 us) plus "
    "the time to drain 6 full queues"
)
_MIN_BASE_TIMEOUT_PS = 15_000_000
_QUEUES_PER_ROUND_TRIP = 6
"""This and the 15 us are uet-htsim's."""


def derive_min_rto_ps(simulation: Simulation, slowdown: float = 1) -> NDArray[np.int64]:
    """Return, per host, a timeout that queueing alone does not reach.

    Where ports never drop, a packet may also wait for one full queue from every host. `slowdown` is
    the factor by which control packets can slow the drain of one queue.
    """
    scales, settings = simulation.scales, simulation.settings
    queue_count = _QUEUES_PER_ROUND_TRIP + slowdown - 1
    if settings.is_lossless or settings.queue_bytes is None:
        queue_count += simulation.routes.topology.host_count
    base_ps = max(2 * scales.max_round_trip_ps, _MIN_BASE_TIMEOUT_PS)
    timeouts_ps = base_ps + queue_count * scales.get_drain_times_ps()
    return np.asarray(np.minimum(timeouts_ps, NEVER // 8), np.int64)


def set_ecn_thresholds(
    stack: Stack, simulation: Simulation, kmin_bytes: Floats, kmax_bytes: Floats, pmax: float
) -> dict[str, Any]:
    """Turn on ECN with per-port thresholds. Return `kmin` and `kmax` for the summary."""
    thresholds = zeros(EcnThresholds, len(kmin_bytes))
    as_array(thresholds)["kmin_bytes"], as_array(thresholds)["kmax_bytes"] = kmin_bytes, kmax_bytes
    stack.ecn_thresholds, stack.ecn_pmax = thresholds, pmax
    summarise_ports = simulation.scales.summarise_ports
    return {"kmin": summarise_ports(kmin_bytes), "kmax": summarise_ports(kmax_bytes)}
