"""Spread the lanes between two hosts over the sender's links, under a single-path routing."""

from rascnet.jit import noinline_kernel
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports, select_hashed_port


@noinline_kernel
def select_lane_label(routes: Routes, seed: int, src: int, dst: int, lane: int, label: int) -> int:
    """Return a variant of the path `label` with which consecutive lanes take consecutive ports.

    The port of lane 0 is random, and later hops still follow the hash.
    """
    choices = get_shortest_path_ports(routes, src, dst)
    if len(choices) < 2:
        return label
    first_choice = uniform_int(hash64(hash64(seed, src), dst), len(choices))
    port = routes.nodes[src].first_port + choices[(first_choice + lane) % len(choices)]
    attempt = 0
    while select_hashed_port(routes, src, dst, label ^ attempt) != port:
        attempt += 1
    return label ^ attempt
