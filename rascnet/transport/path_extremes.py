"""The longest path and the largest bandwidth-delay product between two hosts."""

from typing import NamedTuple

import numpy as np

from rascnet.engine.api import Simulation
from rascnet.jit import Span, Struct, as_array, noinline_kernel, zeros
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports, select_hashed_port

_MAX_PATH_COUNT = 1 << 17
"""Above this many host pairs, the sources are sampled."""


class PathExtremes(NamedTuple):
    hop_count: int
    bdp_bytes: float
    """The largest product of a path's idle RTT and its slowest link's rate."""


class PathMetrics(Struct):
    """The metrics of a path, or of the one link of a port."""

    hop_count: int
    rtt_ps: float
    rate_bps: float


def find_path_extremes(simulation: Simulation, max_rtt_ps: int) -> PathExtremes:
    """Return the extremes of shortest paths, with RTTs offset so the longest is `max_rtt_ps`."""
    routes, scales = simulation.routes, simulation.scales
    links, host_count = zeros(PathMetrics, len(scales.rate_bps)), routes.topology.host_count
    latency_ps = routes.map_links_to_ports(routes.topology.latency_ps)
    as_array(links)["rtt_ps"] = 2 * latency_ps + scales.mtu_bytes * 8e12 / scales.rate_bps
    as_array(links)["rate_bps"] = scales.rate_bps
    source_count = min(max(_MAX_PATH_COUNT // host_count, 2), host_count)
    paths = zeros(PathMetrics, source_count * host_count)
    _measure_paths(routes, links, paths, host_count)
    metrics = as_array(paths)
    rtts_ps = metrics["rtt_ps"] + (max_rtt_ps - metrics["rtt_ps"].max())
    bdp_bytes = np.max(rtts_ps * metrics["rate_bps"] / 8e12, initial=1)
    return PathExtremes(int(metrics["hop_count"].max()), float(bdp_bytes))


@noinline_kernel
def _measure_paths(
    routes: Routes, links: Span[PathMetrics], paths: Span[PathMetrics], host_count: int
) -> None:
    """Fill in the `paths` from evenly spaced sources to every host."""
    source_count = len(paths) // host_count
    for index in range(len(paths)):
        path, dst = paths[index], index % host_count
        node = index // host_count * host_count // source_count
        while node != dst and len(get_shortest_path_ports(routes, node, dst)):
            port = select_hashed_port(routes, node, dst, index)
            rate_bps = links[port].rate_bps
            path.rate_bps = min(path.rate_bps, rate_bps) if path.hop_count else rate_bps
            path.hop_count += 1
            path.rtt_ps += links[port].rtt_ps
            node = routes.peers[port]
