"""Dimension-order routing."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import Packet, Stack
from rascnet.errors import InputError
from rascnet.jit import U8, Span, Struct, kernel, to_span
from rascnet.maxmin.link_fractions import (
    ANY_LABEL,
    FractionList,
    LinkWeights,
    add_link_fraction,
    add_spray_fractions,
)
from rascnet.routing import ecmp
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.topology.axes import find_grid_axes
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports


class Axes(Struct):
    routes: Routes
    axis_of_port: Span[U8]


@ROUTINGS.add("dor")
class Dor(Routing):
    """Each flow is routed along x, then y, and so on. A tie on a ring is broken at random.

    It never reorders packets, and has no path diversity.
    """

    preserves_order: ClassVar[bool] = True

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing = create_axes(engine.routes, self.kind)
        stack.is_single_path = stack.has_fixed_route = stack.is_dimension_ordered = True
        stack.route, stack.route_at_hop = ecmp.route_packet, route_at_hop

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        axes = create_axes(routes, self.kind)
        weights = LinkWeights(routes, routing=axes, trace_flow=trace_link_fractions)
        weights.trace.port_ranks = axes.axis_of_port
        return weights


def create_axes(routes: Routes, routing_name: str) -> Axes:
    """Return each port's axis. A host link has axis 0, as it is never one of several choices."""
    grid_axes = find_grid_axes(routes.topology)
    if grid_axes is None:
        raise InputError(
            f"{routing_name} needs a fabric with axes and no inter-rack switches, such as a torus, "
            "mesh or HyperX. Use another routing"
        )
    axis_of_port = routes.map_links_to_ports(grid_axes.axis_of_link.clip(0))
    return Axes(routes=routes, axis_of_port=to_span(U8, axis_of_port))


@kernel
def _select_next_port(axes: Axes, node: int, dst: int, label: int) -> int:
    """Return the shortest-path port on the lowest axis, with ties broken by a hash of `label`."""
    node_record, best_port, best_rank = axes.routes.nodes[node], -1, 1 << 62
    for choice in get_shortest_path_ports(axes.routes, node, dst):
        port = node_record.first_port + choice
        rank = axes.axis_of_port[port] << 32 | uniform_int(
            hash64(node_record.salt ^ label, choice), 1 << 32
        )
        if rank < best_rank:
            best_port, best_rank = port, rank
    return best_port


@kernel
def route_at_hop(axes: Axes, packet: Packet, now_ps: int) -> None:
    packet.port = _select_next_port(axes, packet.node, packet.waypoint, packet.label)


@kernel
def trace_link_fractions(axes: Axes, trace: FractionList, node: int, dst: int, label: int) -> None:
    if label == ANY_LABEL:
        add_spray_fractions(trace, node, dst)
        return
    while node != dst and len(get_shortest_path_ports(axes.routes, node, dst)):
        port = _select_next_port(axes, node, dst, label)
        add_link_fraction(trace, port, 1.0)
        node = axes.routes.peers[port]
