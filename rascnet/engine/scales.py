"""A fabric's rates, round trip and queue sizes, from which protocol defaults are derived."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.engine.ideal_times import compute_ideal_times_ps
from rascnet.engine.settings import DEFAULT_QUEUE_BYTES, Settings
from rascnet.engine.state import Engine
from rascnet.jit import as_array, zeros

_MAX_PROBES = 256

Floats = NDArray[np.float64]


class FabricScales:
    """Each array has one value per port. Rates are those of the undamaged fabric."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine, self._settings, routes = engine, settings, engine.routes
        self.mtu_bytes, topology = settings.mtu_bytes, routes.topology
        rate_bps = routes.map_links_to_ports(
            topology.rate_bps, int(topology.rate_bps.max(initial=1))
        )
        self.rate_bps: Floats = rate_bps.astype(float)
        self.is_switch_port = topology.hosts_forward | (
            as_array(engine.buffers)["node"] >= topology.host_count
        )
        self.queue_bytes: Floats = np.full(len(rate_bps), settings.queue_bytes or np.inf, float)
        """The size of the port's own queue, which is also its link's PFC threshold."""

    @functools.cached_property
    def max_round_trip_ps(self) -> int:
        """The longest idle RTT, found by probing from host 0 and then from the farthest host."""
        _, farthest_host = self._probe_round_trips(0)
        return self._probe_round_trips(farthest_host)[0]

    @property
    def bdp_bytes(self) -> Floats:
        """The port's rate times `max_round_trip_ps`."""
        return self.rate_bps * (self.max_round_trip_ps / 8e12)

    @functools.cached_property
    def alphas(self) -> Floats:
        """The dynamic-threshold factor: `alpha` on the slowest host link, more on faster ports."""
        alpha = self._settings.features.alpha
        host_rates_bps = self._engine.routes.topology.get_host_rates_bps()
        base_rate_bps = host_rates_bps[host_rates_bps > 0].min(
            initial=int(self.rate_bps.max(initial=1))
        )
        return np.asarray(np.clip(alpha * self.rate_bps / base_rate_bps, alpha, max(alpha, 1)))

    def get_capacity_bytes(self, congested_port_count: int = 1) -> Floats:
        """Return the backlog at which the port drops or pauses, given how many share its buffer."""
        if not self._settings.features.shared_bytes:
            return self.queue_bytes
        pool_bytes = self._settings.features.shared_bytes
        if len(self._engine.free_pool_bytes):
            pool_bytes = as_array(self._engine.free_pool_bytes)[
                as_array(self._engine.buffers)["node"]
            ]
        shared_bytes = pool_bytes * self.alphas / (1 + congested_port_count * self.alphas)
        return np.where(
            self.is_switch_port, np.maximum(shared_bytes, self.mtu_bytes), self.queue_bytes
        )

    def get_drain_times_ps(self) -> Floats:
        """Return, per host, the longest time to drain one full queue on a path to or from it."""
        topology, routes = self._engine.routes.topology, self._engine.routes
        capacity_bytes = np.nan_to_num(self.get_capacity_bytes(), posinf=DEFAULT_QUEUE_BYTES)
        link_ps = (capacity_bytes * 8e12 / self.rate_bps)[routes.port_of_link]
        first_end = np.minimum(topology.link_src, topology.link_dst)
        is_access_link = (first_end < topology.host_count) & (not topology.hosts_forward)
        drain_ps = np.full(topology.host_count, link_ps[~is_access_link].max(initial=0))
        np.maximum.at(drain_ps, first_end[is_access_link], link_ps[is_access_link])
        return drain_ps

    def summarise_ports(self, values: Floats) -> Any:
        """Return `summarise_values` of the ports that forward, or of all if none does."""
        ports = self._engine.routes.port_of_link
        switch_ports = ports[self.is_switch_port[ports]]
        return summarise_values(values[switch_ports if len(switch_ports) else ports])

    def _probe_round_trips(self, src: int) -> tuple[int, int]:
        """Return the longest RTT from `src` to a sample of the hosts, and the host that has it."""
        host_count = self._engine.routes.topology.host_count
        probes = as_array(zeros(Flow, min(host_count, _MAX_PROBES)))
        probes["src"], probes["bytes"] = src, 1
        probes["dst"] = np.linspace(0, host_count - 1, len(probes))
        compute_ideal_times_ps(self._engine, probes)
        farthest = probes[np.argmax(probes["round_trip_ps"])]
        return max(int(farthest["round_trip_ps"]), 1), int(farthest["dst"])


def summarise_values(values: NDArray[Any]) -> Any:
    """Return a derived parameter for the summary: an integer, its range, or None if unlimited."""
    if not len(values) or np.isinf(values).any():
        return None
    minimum, maximum = round(values.min()), round(values.max())
    return minimum if minimum == maximum else {"min": minimum, "max": maximum}
