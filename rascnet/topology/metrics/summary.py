"""Summary metrics of a topology: hardware counts, hop counts and bisection bandwidth."""

from typing import Any

import numpy as np

from rascnet.topology.metrics.bisection import estimate_bisection_bps
from rascnet.topology.metrics.distances import count_distances
from rascnet.topology.model import Topology


def summarize_topology(topology: Topology) -> dict[str, Any]:
    forwarding = {"hosts_forward": topology.hosts_forward}
    return (
        count_hardware(topology)
        | forwarding
        | summarize_hops(topology)
        | summarize_bisection(topology)
    )


def count_hardware(topology: Topology) -> dict[str, int | float]:
    """Return the node, cable and port counts, and the mean total link rate per host."""
    is_host_link = topology.link_src < topology.host_count
    return {
        "hosts": topology.host_count,
        "switches": topology.node_count - topology.host_count,
        "cables": topology.cable_count,
        "ports": 2 * topology.cable_count,
        "switch_ports": int((~is_host_link).sum()),
        "gbps_per_host": float(topology.rate_bps[is_host_link].sum(dtype=float))
        / topology.host_count
        / 1e9,
    }


def summarize_hops(topology: Topology) -> dict[str, Any]:
    """Return the diameter and mean hop count over pairs of distinct hosts.

    Both are None if there is only one host, or if any pair has no path.
    """
    pair_counts, is_exact = count_distances(topology)
    unreachable_count = round(topology.host_count**2 - pair_counts.sum())
    is_defined = topology.host_count > 1 and not unreachable_count
    return {
        "diameter": len(pair_counts) - 1 if is_defined else None,
        "mean_hops": float(np.arange(len(pair_counts)) @ pair_counts / pair_counts[1:].sum())
        if is_defined
        else None,
        "hops_exact": is_exact,
        "pairs_without_path": unreachable_count // 2,
    }


def summarize_bisection(topology: Topology) -> dict[str, Any]:
    """Return the one-way rate of the minimum cut that halves the hosts, and whether it is exact."""
    known_bps = topology.bisection_bps
    rate_bps = estimate_bisection_bps(topology) if known_bps is None else known_bps
    return {"bisection_gbps": round(rate_bps) / 1e9, "bisection_exact": known_bps is not None}
