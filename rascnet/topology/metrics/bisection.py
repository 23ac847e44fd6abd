"""Estimate the minimum cut that halves a topology's hosts, by simulated annealing.

The result is the rate of an actual cut, and so an upper bound on the bisection bandwidth.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, to_span
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.topology.axes import find_grid_points
from rascnet.topology.model import Topology

_SWEEPS, _MAX_MOVES, _MAX_UPDATES = 1500, 1 << 22, 1 << 25
_TEMPERATURES = (0, 0.3, 0.5, 0.7, 1, 1.5)
"""Initial temperature of each run, relative to the standard deviation of a node's gain."""
_IMBALANCE_PENALTY = 0.05


class _Partition(Struct):
    """A two-way partition. A host with one cable is merged into its switch and moves with it."""

    first_neighbour: Span[I32]
    neighbours: Span[I32]
    rates: Span[float]
    host_counts: Span[int]
    """Number of hosts that each node represents."""
    side: Span[float]
    """Each node's side: 1 or -1."""
    net_rate: Span[float]
    """Each node's total cable rate to side 1, minus its total rate to side -1."""
    cut_bps: float
    imbalance: float
    """Number of hosts on side 1 minus the number on side -1."""
    max_host_rate: float
    """Maximum increase in the cut when one host changes sides."""
    penalty: float


def estimate_bisection_bps(topology: Topology) -> float:
    rates = topology.build_rate_matrix()
    rates = (rates + rates.T) / 2
    host_rates, attachment_nodes = (
        rates.sum(axis=1)[: topology.host_count],
        topology.find_attachment_nodes(),
    )
    min_cut_bps = float(np.sort(host_rates)[: topology.host_count // 2].sum())
    core_nodes = np.union1d(attachment_nodes, np.arange(topology.host_count, topology.node_count))
    core, host_counts = (
        rates[core_nodes][:, core_nodes],
        np.bincount(attachment_nodes, minlength=topology.node_count)[core_nodes],
    )
    gain_deviation = math.sqrt((core.data**2).sum() / len(core_nodes))
    move_count = min(
        _SWEEPS * len(core_nodes), _MAX_MOVES, _MAX_UPDATES * len(core_nodes) // (core.nnz + 1)
    )
    starts = [
        _create_initial_sides(topology, rates, order)[core_nodes]
        for order in _iterate_host_orders(topology)
    ]
    best = min(starts, key=lambda side: -side @ (core @ side))
    for seed, (start, temperature) in enumerate(
        [(s, 0.0) for s in starts] + [(best, h) for h in _TEMPERATURES]
    ):
        partition = _Partition(
            first_neighbour=to_span(I32, core.indptr),
            neighbours=to_span(I32, core.indices),
            rates=to_span(float, core.data),
            host_counts=to_span(int, host_counts),
            side=to_span(float, start.copy()),
            net_rate=to_span(float, core @ start),
            cut_bps=(core.sum() - start @ (core @ start)) / 4,
            imbalance=start @ host_counts,
            max_host_rate=host_rates.max(),
            penalty=_IMBALANCE_PENALTY * core.sum() / max(core.nnz, 1) / host_counts.max() ** 2,
        )
        min_cut_bps = min(
            min_cut_bps,
            _anneal_partition(
                partition,
                move_count if temperature else move_count // 50,
                temperature * gain_deviation,
                seed,
            ),
        )
    return min_cut_bps


def _iterate_host_orders(topology: Topology) -> Iterator[NDArray[np.int64]]:
    """Yield the hosts sorted by index, and then by each coordinate."""
    hosts = np.arange(topology.host_count)
    yield hosts
    if topology.shape:
        points = find_grid_points(topology)[hosts]
        for coordinates in np.unravel_index(points, topology.shape, "F"):
            yield np.argsort(coordinates, kind="stable")


def _create_initial_sides(
    topology: Topology, rates: Any, order: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return each node's side: hosts are split by `order`, and switches follow their neighbours."""
    side = np.zeros(topology.node_count)
    side[order] = np.where(np.arange(topology.host_count) < topology.host_count // 2, 1, -1)
    for _ in range(8):
        side[topology.host_count :] = np.sign(rates @ side)[topology.host_count :]
    return np.where(side > 0, 1.0, -1.0)


@noinline_kernel
def _anneal_partition(
    partition: _Partition, move_count: int, temperature: float, seed: int
) -> float:
    min_cut_bps = _bound_balanced_cut(partition)
    for move in range(move_count):
        random_bits = hash64(hash64(seed, 1), move)
        node = uniform_int(random_bits, len(partition.side))
        side = partition.side[node]
        imbalance = partition.imbalance - 2 * side * partition.host_counts[node]
        cost_increase = side * partition.net_rate[node] + partition.penalty * (
            imbalance**2 - partition.imbalance**2
        )
        uniform = (1 + (random_bits & 0xFFFF)) / 0x10000
        if cost_increase <= -temperature * (1 - move / move_count) * math.log(uniform):
            _flip_node(partition, node)
            min_cut_bps = min(min_cut_bps, _bound_balanced_cut(partition))
    return min_cut_bps


@kernel
def _bound_balanced_cut(partition: _Partition) -> float:
    """Return an upper bound on the cut of `partition` after moving hosts to balance it."""
    return partition.cut_bps + abs(partition.imbalance) // 2 * partition.max_host_rate


@kernel
def _flip_node(partition: _Partition, node: int) -> None:
    side = partition.side[node]
    partition.side[node] = -side
    partition.cut_bps += side * partition.net_rate[node]
    partition.imbalance -= 2 * side * partition.host_counts[node]
    for edge_index in range(partition.first_neighbour[node], partition.first_neighbour[node + 1]):
        partition.net_rate[partition.neighbours[edge_index]] -= (
            2 * side * partition.rates[edge_index]
        )
