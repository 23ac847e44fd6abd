"""Randomised local balance (Singh, Dally, Towles and Gupta, "Locality-Preserving Randomized
Oblivious Routing on Torus Networks", 2002), which R2C2 calls weighted load balancing."""

import numpy as np

from rascnet.engine.api import Engine
from rascnet.engine.records import DATA, Connection, Packet, Stack
from rascnet.errors import InputError
from rascnet.jit import I32, Span, Struct, clear_record, kernel, to_span, zeros
from rascnet.maxmin.link_fractions import FractionList, LinkWeights, add_link_fraction
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.topology.axes import find_grid_axes
from rascnet.topology.forwarding_table import Routes, select_hashed_port
from rascnet.topology.model import NO_AXIS

_MAX_AXES = 20
_DIRECT = 1 << _MAX_AXES
"""A label bit that selects shortest paths. Each lower bit selects the negative direction of an
axis.
"""
_DIRECTION_STREAM, _DISTANCE_STREAM = -400, -440
"""The random streams of the first axis."""


class AxisProbabilities(Struct):
    """For one flow and one coordinate of an axis, probabilities over the intermediate node."""

    via: float
    """The probability that the intermediate has this coordinate."""
    first_up: float
    """The probability that the first leg leaves this coordinate in the positive direction."""
    first_down: float
    second_up: float
    second_down: float


class Lattice(Struct):
    private_fields = ("probabilities",)

    routes: Routes
    wraps: bool
    first_router: int
    """The node at grid point 0. The nodes before it are hosts with one link to a router."""
    lengths: Span[I32]
    coordinates: Span[I32]
    """For each node and axis."""
    probabilities: Span[AxisProbabilities]
    max_length: int
    times: Span[float]
    """Gauss-Legendre points from 0 to 1, and their weights."""
    time_weights: Span[float]


@ROUTINGS.add("wlb")
class Wlb(Routing):
    """Each packet selects a direction on each ring, weighted toward the shorter, and an
    intermediate.

    Each leg traverses the axes in random order. Local traffic stays local and the rest is balanced,
    but the worst-case throughput is below VLB's.
    """

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing = _create_lattice(engine.routes)
        stack.route, stack.route_at_hop = route_packet, route_at_hop
        stack.max_hop_count = sum(length - 1 for length in engine.routes.topology.shape)

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        return LinkWeights(routes, routing=_create_lattice(routes), trace_flow=trace_link_fractions)


def _create_lattice(routes: Routes) -> Lattice:
    topology = routes.topology
    grid = find_grid_axes(topology) if topology.router_grid else None
    if grid is None or len(grid.shape) > _MAX_AXES:
        raise InputError(f"wlb needs a torus or a mesh of up to {_MAX_AXES} axes. Use vlb here")
    points, weights = np.polynomial.legendre.leggauss((len(grid.shape) + 1) // 2)
    return Lattice(
        routes=routes,
        wraps=grid.wraps,
        first_router=topology.host_count if topology.hosts_per_point else 0,
        lengths=to_span(I32, grid.shape),
        coordinates=to_span(I32, grid.coordinates),
        probabilities=zeros(AxisProbabilities, len(grid.shape) * max(grid.shape)),
        max_length=max(grid.shape),
        times=to_span(float, (points + 1) / 2),
        time_weights=to_span(float, weights / 2),
    )


@kernel
def _get_coordinates(lattice: Lattice, node: int) -> Span[I32]:
    return lattice.coordinates.subspan(node * len(lattice.lengths), len(lattice.lengths))


@kernel
def _wrap_coordinate(coordinate: int, length: int) -> int:
    return coordinate + length * ((coordinate < 0) - (coordinate >= length))


@kernel
def _count_downward_cases(lattice: Lattice, start: int, end: int, length: int) -> int:
    """Return how many of `length` equally likely cases take the negative direction."""
    return _wrap_coordinate(end - start, length) if lattice.wraps else length * (end < start)


@kernel
def route_packet(lattice: Lattice, connection: Connection, packet: Packet) -> None:
    packet.label &= -2 * _DIRECT
    starts, ends, via, stride = (
        _get_coordinates(lattice, packet.node),
        _get_coordinates(lattice, packet.dst),
        lattice.first_router,
        1,
    )
    for axis in range(len(starts)):
        length, start, end = lattice.lengths[axis], starts[axis], ends[axis]
        case = uniform_int(hash64(packet.identity, _DIRECTION_STREAM - axis), length)
        step = -1 if case < _count_downward_cases(lattice, start, end, length) else 1
        hops = _wrap_coordinate(step * (end - start), length)
        steps = uniform_int(hash64(packet.identity, _DISTANCE_STREAM - axis), hops + 1)
        via, stride = via + stride * _wrap_coordinate(start + step * steps, length), stride * length
        packet.label |= (step < 0) << axis
    packet.waypoint = via


@kernel
def route_at_hop(lattice: Lattice, packet: Packet, now_ps: int) -> None:
    """Forward `packet` along its next random axis, or by shortest paths if that link is down."""
    if packet.kind != DATA or packet.label & _DIRECT or packet.node < lattice.first_router:
        return
    current, target = (
        _get_coordinates(lattice, packet.node),
        _get_coordinates(lattice, packet.waypoint),
    )
    key, first, first_rank = hash64(packet.identity, packet.waypoint), NO_AXIS, 1 << 62
    for axis in range(len(current)):
        rank = uniform_int(hash64(key, axis), 1 << 32)
        if current[axis] != target[axis] and rank < first_rank:
            first, first_rank = axis, rank
    if first == NO_AXIS:  # Only the link to the destination host remains.
        return
    port = lattice.routes.nodes[packet.node].first_port + 2 * first + (packet.label >> first & 1)
    if lattice.routes.usable[port]:
        packet.port = port
    else:
        packet.label |= _DIRECT


@kernel
def trace_link_fractions(
    lattice: Lattice, trace: FractionList, src: int, dst: int, label: int
) -> None:
    starts, ends = _get_coordinates(lattice, src), _get_coordinates(lattice, dst)
    for axis in range(len(starts)):
        _compute_axis_probabilities(lattice, axis, starts[axis], ends[axis])
    if lattice.first_router and src != dst:
        routes = lattice.routes
        add_link_fraction(trace, routes.nodes[src].first_port, 1.0)
        add_link_fraction(trace, select_hashed_port(routes, routes.nodes[dst].gateway, dst, 0), 1.0)
    for node in range(lattice.first_router, len(lattice.routes.nodes)):
        current, first_port = _get_coordinates(lattice, node), lattice.routes.nodes[node].first_port
        for axis in range(len(current)):
            entry = lattice.probabilities[axis * lattice.max_length + current[axis]]
            first = _compute_line_probability(lattice, current, starts, axis)
            second = _compute_line_probability(lattice, current, ends, axis)
            up = first * entry.first_up + second * entry.second_up
            down = first * entry.first_down + second * entry.second_down
            if up > 0:
                add_link_fraction(trace, first_port + 2 * axis, up)
            if down > 0:
                add_link_fraction(trace, first_port + 2 * axis + 1, down)


@kernel
def _compute_axis_probabilities(lattice: Lattice, axis: int, start: int, end: int) -> None:
    length = lattice.lengths[axis]
    probabilities = lattice.probabilities.subspan(axis * lattice.max_length, length)
    for entry in probabilities:
        clear_record(entry)
    down_probability = _count_downward_cases(lattice, start, end, length) / length
    for step in (1, -1):
        probability = down_probability if step < 0 else 1 - down_probability
        hops = _wrap_coordinate(step * (end - start), length)
        for offset in range(hops + 1):
            entry = probabilities[_wrap_coordinate(start + step * offset, length)]
            entry.via += probability / (hops + 1)
            first = probability * (hops - offset) / (hops + 1)
            second = probability - first if offset < hops else 0.0
            if step > 0:
                entry.first_up, entry.second_up = first, second
            else:
                entry.first_down, entry.second_down = first, second


@kernel
def _compute_line_probability(
    lattice: Lattice, current: Span[I32], end: Span[I32], axis: int
) -> float:
    """Return the probability that the leg at `end` crosses `axis` on the line through `current`.

    A random order assigns each axis a uniform time. At time t, another axis has been crossed with
    probability t, so the integrand is a polynomial.
    """
    total = 0.0
    for point in range(len(lattice.times)):
        time, probability = lattice.times[point], lattice.time_weights[point]
        for other in range(len(current)):
            via = lattice.probabilities[other * lattice.max_length + current[other]].via
            probability *= (
                1.0 if other == axis else time * via + (1 - time) * (current[other] == end[other])
            )
        total += probability
    return total
