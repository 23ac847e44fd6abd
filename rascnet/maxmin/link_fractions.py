"""The fraction of a flow's traffic that each link carries, under an oblivious routing.

Links are indexed by port. A routing either lists each flow's links (sparse) or, if it routes
through intermediates, provides two dense rows to add: the source's and the destination's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import I32, U8, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.maxmin.dense_fractions import DenseTable, allocate_dense_table, build_torus_table
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports

MAX_DENSE_ENTRIES = 1 << 27
"""Maximum product of host count and link count for dense weights. A torus needs fewer entries."""
ANY_LABEL = 0
"""The path label that requests the mean over all of a flow's possible paths."""
_QUANTUM = 2.0**-22
"""Dense weights are multiples of this value, so that their sums are exact and reversible."""


class LinkFraction(Struct):
    link: I32
    slot: I32
    """The flow's index in `FlowEntries.entries`."""
    fraction: float


class FractionList(Struct):
    """The link fractions of one flow, filled in by a routing. A link may occur twice."""

    private_fields = ("shares", "inflow", "reached")

    routes: Routes
    count: int
    shares: Span[LinkFraction]
    inflow: Span[float]
    reached: Span[I32]
    port_ranks: Span[U8]
    """Optional rank per port. Spraying uses only the shortest-path ports of minimum rank."""

    def __init__(self, routes: Routes) -> None:
        super().__init__(
            routes=routes,
            shares=zeros(LinkFraction, 2 * len(routes.peers)),
            inflow=zeros(float, len(routes.nodes)),
            reached=zeros(I32, len(routes.nodes)),
        )


class LinkWeights(Struct):
    """The link fractions of every source and destination under one routing."""

    link_count: int
    host_count: int
    is_dense: bool
    is_torus: bool
    """Whether the dense rows are translations of those of host 0."""
    table: DenseTable
    """The dense rows. Set only if `is_dense`."""
    trace: FractionList
    routing: Any
    trace_flow: Callable[[Any, FractionList, int, int, int], None]
    """Unless `is_dense`: appends a flow's fractions, given (routing, list, src, dst, label)."""

    def __init__(self, routes: Routes, **fields: Any) -> None:
        host_count = routes.topology.host_count
        super().__init__(
            link_count=len(routes.peers),
            host_count=host_count,
            trace=FractionList(routes),
            **fields,
        )


@kernel
def add_link_fraction(trace: FractionList, link: int, fraction: float) -> None:
    entry = trace.shares[trace.count]
    entry.link, entry.fraction = link, fraction
    trace.count += 1


@kernel
def add_spray_fractions(trace: FractionList, src: int, dst: int) -> None:
    """Append to `trace` the fractions of an even split over shortest paths at each hop."""
    routes = trace.routes
    trace.inflow[src], trace.reached[0] = 1.0, src
    visited_count, reached_count = 0, 1
    while visited_count < reached_count:
        node = trace.reached[visited_count]
        visited_count += 1
        inflow, trace.inflow[node] = trace.inflow[node], 0.0
        if node == dst:
            break
        port_offsets, first_port = (
            get_shortest_path_ports(routes, node, dst),
            routes.nodes[node].first_port,
        )
        rank, port_count = _find_min_rank(trace, first_port, port_offsets)
        for port_offset in port_offsets:
            link = first_port + port_offset
            if len(trace.port_ranks) and trace.port_ranks[link] != rank:
                continue
            peer = routes.peers[link]
            if trace.inflow[peer] == 0:
                trace.reached[reached_count] = peer
                reached_count += 1
            fraction = max(inflow / port_count, 1e-300)
            trace.inflow[peer] += fraction
            add_link_fraction(trace, link, fraction)


@kernel
def _find_min_rank(
    trace: FractionList, first_port: int, port_offsets: Span[I32]
) -> tuple[int, int]:
    """Return the minimum rank among `port_offsets`, and the number of ports with that rank."""
    if not len(trace.port_ranks):
        return 0, len(port_offsets)
    min_rank, port_count = 1 << 8, 0
    for port_offset in port_offsets:
        rank = trace.port_ranks[first_port + port_offset]
        port_count = 1 if rank < min_rank else port_count + (rank == min_rank)
        min_rank = min(min_rank, rank)
    return min_rank, port_count


@kernel
def trace_link_fractions(
    weights: LinkWeights, src: int, dst: int, label: int
) -> Span[LinkFraction]:
    """Return the link fractions from `src` to `dst` for `label`, valid until the next call."""
    weights.trace.count = 0
    weights.trace_flow(weights.routing, weights.trace, src, dst, label)
    return weights.trace.shares.subspan(0, weights.trace.count)


def build_two_leg_weights(
    routes: Routes,
    intermediates: NDArray[np.int64],
    quantum: float = _QUANTUM,
    port_ranks: Span[U8] | None = None,
) -> LinkWeights:
    """Return dense weights for spraying via a uniformly random node of `intermediates`.

    With `port_ranks`, each hop uses only its shortest-path ports of minimum rank.
    """
    weights, grid = LinkWeights(routes, is_dense=True), routes.topology.grid
    if port_ranks is not None:
        weights.trace.port_ranks = port_ranks
    host_count, link_count = weights.host_count, weights.link_count
    weights.is_torus = bool(grid and grid.wraps and routes.are_all_links_up)
    if not (
        grid
        and weights.is_torus
        and math.prod(2 * n - 1 for n in grid.shape) * link_count <= MAX_DENSE_ENTRIES * host_count
    ):
        check_dense_size(host_count, link_count)
    if grid and weights.is_torus:
        weights.table = build_torus_table(
            _compute_leg_rows(weights, 0, intermediates, quantum), grid.shape
        )
    else:
        weights.table, rows = allocate_dense_table(host_count, link_count)
        for host in range(host_count):
            rows[:, host] = _compute_leg_rows(weights, host, intermediates, quantum)
    weights.table.set_quantum(quantum)
    return weights


def check_dense_size(host_count: int, link_count: int) -> None:
    """Raise InputError if an array of `link_count` entries per host would be too large."""
    if host_count * link_count > MAX_DENSE_ENTRIES:
        raise InputError(
            f"dense link weights for {host_count:,} hosts x {link_count:,} links exceed the "
            f"maximum of {MAX_DENSE_ENTRIES:,} entries. Use a smaller topology, a minimal routing, "
            "or a torus with no failures and approximate rates"
        )


def _compute_leg_rows(
    weights: LinkWeights, host: int, intermediates: NDArray[np.int64], quantum: float
) -> NDArray[Any]:
    """Return the source and destination rows of `host`, rounded up to multiples of `quantum`."""
    sums = zeros(float, 2 * weights.link_count)
    _sum_legs(weights.trace, host, to_span(I32, intermediates), sums)
    quanta = np.ceil(as_array(sums) / len(intermediates) / quantum - 1e-6)
    return np.asarray(quanta.reshape(2, -1) * quantum, np.float32)


@noinline_kernel
def _sum_legs(trace: FractionList, host: int, intermediates: Span[I32], sums: Span[float]) -> None:
    link_count = len(sums) // 2
    for intermediate in intermediates:
        _add_leg(trace, host, intermediate, sums.subspan(0, link_count))
        _add_leg(trace, intermediate, host, sums.subspan(link_count, link_count))


@kernel
def _add_leg(trace: FractionList, src: int, dst: int, sums: Span[float]) -> None:
    trace.count = 0
    add_spray_fractions(trace, src, dst)
    for entry in trace.shares.subspan(0, trace.count):
        sums[entry.link] += entry.fraction
