"""The distribution of hop counts between a topology's hosts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import Span, noinline_kernel, to_span
from rascnet.topology.model import Grid, Topology
from rascnet.topology.shortest_paths import UNREACHED, ShortestPathSearch, measure_distances

MAX_STEPS = 1 << 31
"""Maximum links visited by all searches together. Above it, the source hosts are sampled."""


class Distances(NamedTuple):
    pair_counts: NDArray[np.float64]
    """Number of ordered host pairs, indexed by hop count."""
    is_exact: bool


def count_distances(topology: Topology) -> Distances:
    if topology.grid:
        return Distances(_count_grid_distances(topology.grid), True)
    if topology.switch_grid:
        pair_counts = _count_grid_distances(topology.switch_grid) * topology.hosts_per_point**2
        pair_counts[0] -= topology.host_count
        return Distances(np.append([topology.host_count, 0], pair_counts), True)
    src, host_count = topology.link_src, topology.host_count
    search = ShortestPathSearch(topology, np.argsort(src, kind="stable"))
    _, sources, multiplicities = np.unique(
        topology.find_attachment_nodes(), return_index=True, return_counts=True
    )
    sample = np.random.default_rng(0).permutation(len(sources))[: MAX_STEPS // (len(src) + 1)]
    pair_counts = np.zeros(topology.node_count)
    for source, weight in zip(
        sources[sample].tolist(), multiplicities[sample].tolist(), strict=True
    ):
        _add_pair_counts(search, source, host_count, weight, to_span(float, pair_counts))
    return Distances(
        np.trim_zeros(pair_counts * host_count / pair_counts[0], "b"), len(sample) == len(sources)
    )


def _count_grid_distances(grid: Grid) -> NDArray[np.float64]:
    """Return the pair counts of `grid`: the convolution of the per-axis counts."""
    pair_counts = np.ones(1)
    for length in grid.shape:
        offset = np.arange(length)
        hops = np.minimum(offset, length - offset) if grid.wraps else offset
        pair_counts = np.convolve(
            pair_counts, np.bincount(hops, (length - offset) * np.where(offset, 2, 1))
        )
    return pair_counts


@noinline_kernel
def _add_pair_counts(
    search: ShortestPathSearch, source: int, host_count: int, weight: int, pair_counts: Span[float]
) -> None:
    for node in search.reached.subspan(0, measure_distances(search, source)):
        if node < host_count:
            pair_counts[search.distance[node]] += weight
        search.distance[node] = UNREACHED
