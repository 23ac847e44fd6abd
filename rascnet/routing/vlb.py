"""Valiant load balancing, and the RASC-NET paper's variant of it."""

from typing import Annotated, Literal

from rascnet.engine.api import Engine
from rascnet.engine.records import Connection, Packet, Stack
from rascnet.errors import InputError
from rascnet.jit import I32, U8, Span, Struct, as_array, kernel, noinline_kernel, to_span
from rascnet.maxmin.link_fractions import LinkWeights, build_two_leg_weights
from rascnet.routing import dor
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.runtime.rng import hash64, permute_index, uniform_int
from rascnet.specs import AnyCase, option
from rascnet.topology.forwarding_table import Routes, count_hops, find_unreachable_router

_INTERMEDIATE_STREAM = -100


class Intermediates(Struct):
    nodes: Span[I32]
    axes: dor.Axes
    """Set only if the legs use dimension order."""


@ROUTINGS.add("vlb")
class Vlb(Routing):
    """Each packet is sprayed to a random intermediate node, and from there to its destination.

    Any traffic pattern loads the fabric evenly, at twice the hop count. The intermediates are all
    hosts if hosts forward, and otherwise the edge switches. ACKs take shortest paths.
    """

    legs: Annotated[Literal["spray", "dor"], AnyCase] = option(
        "spray", "Routing of each leg: spray over shortest paths, or dor on a fabric with axes"
    )

    def install(self, stack: Stack, engine: Engine) -> None:
        intermediates = Intermediates(nodes=get_intermediates(engine.routes, self.kind))
        if self.legs == "dor":
            intermediates.axes = self._create_axes(engine.routes)
            stack.route_at_hop, stack.is_dimension_ordered = route_in_dimension_order, True
        stack.routing, stack.route, stack.has_detours = intermediates, route_at_random, True

    def check_routes(self, routes: Routes) -> None:
        get_intermediates(routes, self.kind)

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        return build_two_leg_weights(
            routes, routes.find_edge_routers(), port_ranks=self.get_port_ranks(routes)
        )

    def get_port_ranks(self, routes: Routes) -> Span[U8] | None:
        """Return the rank by which a leg selects its ports, or None if it uses all of them."""
        return self._create_axes(routes).axis_of_port if self.legs == "dor" else None

    def _create_axes(self, routes: Routes) -> dor.Axes:
        return dor.create_axes(routes, f"{self.kind} with legs=dor")

    def visits_every_host(self, routes: Routes) -> bool:
        return routes.topology.hosts_forward


@ROUTINGS.add("vlb+")
class VlbPlus(Vlb):
    """VLB in which each n packets of a flow visit the n intermediates in a new random order.

    So every intermediate has seen a flow after n packets, not n log n.
    """

    def install(self, stack: Stack, engine: Engine) -> None:
        super().install(stack, engine)
        stack.route = route_in_rounds


def get_intermediates(routes: Routes, kind: str) -> Span[I32]:
    nodes, ids = to_span(I32, routes.find_edge_routers()), routes.topology.ids
    if len(nodes) == 0:
        raise InputError(f"{kind} needs forwarding nodes as intermediates, found none. Use spray")
    # Separate planes are usable if each host is attached to all of them.
    if find_unreachable_router(routes, nodes) >= 0:
        for node in as_array(nodes):
            if (host := _find_unreachable_host(routes, routes.topology.host_count, node)) >= 0:
                raise InputError(
                    f"{kind} needs each host connected to each intermediate, but no path leads "
                    f"from {ids[host]} to {ids[node]}. Try spray, as in spray/maxmin"
                )
    return nodes


@noinline_kernel
def _find_unreachable_host(routes: Routes, host_count: int, node: int) -> int:
    """Return the first host with no path to `node`, or -1."""
    for host in range(host_count):
        if count_hops(routes, host, node) < 0:
            return host
    return -1


@kernel
def draw_intermediate(nodes: Span[I32], packet: Packet) -> int:
    return nodes[uniform_int(hash64(packet.identity, _INTERMEDIATE_STREAM), len(nodes))]


@kernel
def route_at_random(intermediates: Intermediates, connection: Connection, packet: Packet) -> None:
    packet.waypoint = draw_intermediate(intermediates.nodes, packet)


@kernel
def route_in_dimension_order(intermediates: Intermediates, packet: Packet, now_ps: int) -> None:
    dor.route_at_hop(intermediates.axes, packet, now_ps)


@kernel
def route_in_rounds(intermediates: Intermediates, connection: Connection, packet: Packet) -> None:
    nodes = intermediates.nodes
    round_number, position = divmod(connection.sent, len(nodes))
    key = hash64(hash64(connection.key, _INTERMEDIATE_STREAM), round_number)
    packet.waypoint = nodes[permute_index(key, position, len(nodes))]
