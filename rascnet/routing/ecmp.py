"""Equal-cost multi-path routing."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import Connection, Packet, Stack
from rascnet.jit import Struct, kernel
from rascnet.maxmin.link_fractions import FractionList, LinkWeights, add_link_fraction
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports, select_hashed_port


@ROUTINGS.add("ecmp")
class Ecmp(Routing):
    """Each flow uses one shortest path, selected by a hash at each node.

    It never reorders packets, but flows can collide on one link while others are idle.
    """

    preserves_order: ClassVar[bool] = True

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.route, stack.is_single_path, stack.has_fixed_route = route_packet, True, True

    def get_link_fractions(self, routes: Routes) -> LinkWeights:
        return LinkWeights(routes, trace_flow=trace_link_fractions)


@kernel
def route_packet(_: Struct, connection: Connection, packet: Packet) -> None:
    packet.label = connection.label


@kernel
def trace_link_fractions(_: Struct, trace: FractionList, node: int, dst: int, label: int) -> None:
    while node != dst and len(get_shortest_path_ports(trace.routes, node, dst)):
        link = select_hashed_port(trace.routes, node, dst, label)
        add_link_fraction(trace, link, 1.0)
        node = trace.routes.peers[link]
