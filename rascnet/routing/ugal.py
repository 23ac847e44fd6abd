"""UGAL with local queues (Singh, "Load-Balanced Routing in Interconnection Networks", 2005).

The rules for dragonfly groups are those of BookSim's `ugal_dragonflynew`.
"""

from rascnet.engine.api import Engine, get_backlog_ps, get_packet_time_ps
from rascnet.engine.records import DATA, Packet, Stack
from rascnet.jit import I32, Span, Struct, kernel, to_span
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.routing.vlb import draw_intermediate, get_intermediates
from rascnet.specs import option
from rascnet.topology.forwarding_table import (
    UNWIRED,
    Routes,
    count_hops,
    get_shortest_path_ports,
    select_hashed_port,
)
from rascnet.units import Packets


class UgalState(Struct):
    engine: Engine
    intermediates: Span[I32]
    first_router_hops: int
    bias_packets: int
    group_of_node: Span[I32]
    """Empty unless the topology is a dragonfly."""


@ROUTINGS.add("ugal")
class Ugal(Routing):
    """At its first router, each packet takes a shortest path or a VLB one, by queue times hops.

    It uses only that router's queues, which fill late under remote congestion. It reorders packets.
    A detour never revisits that router or the destination's, and on a dragonfly it is taken only
    if both the destination and the intermediate are in other groups than the source.
    """

    bias: Packets = option(
        2, "The queue length up to which routing is always minimal", ge=0, le=1 << 20
    )

    def install(self, stack: Stack, engine: Engine) -> None:
        groups = engine.routes.topology.group_of_node
        stack.routing = UgalState(
            engine=engine,
            intermediates=get_intermediates(engine.routes, self.kind),
            first_router_hops=not engine.routes.topology.hosts_forward,
            bias_packets=self.bias,
            group_of_node=to_span(I32, [] if groups is None else groups),
        )
        stack.route_at_hop, stack.has_detours = route_at_hop, True


@kernel
def route_at_hop(state: UgalState, packet: Packet, now_ps: int) -> None:
    if packet.hop_count != state.first_router_hops or packet.kind != DATA:
        return
    engine, routes, node = state.engine, state.engine.routes, packet.node
    bias_ps = state.bias_packets * get_packet_time_ps(engine, packet.port)
    direct_ps = get_backlog_ps(engine, packet.port, now_ps) - bias_ps
    if direct_ps <= 0:
        return
    via = draw_intermediate(state.intermediates, packet)
    if _is_local(state, packet, via):
        return
    detour_hops = _count_detour_hops(routes, packet, via)
    if detour_hops > 0:
        port = select_hashed_port(routes, node, via, packet.label)
        direct_hops = count_hops(routes, node, packet.dst)
        if get_backlog_ps(engine, port, now_ps) * detour_hops < direct_ps * direct_hops:
            packet.waypoint, packet.port = via, port


@kernel
def _is_local(state: UgalState, packet: Packet, via: int) -> bool:
    """Return True if `packet.dst` is on the current switch, or it or `via` is in the same group."""
    if state.first_router_hops and state.engine.routes.peers[packet.port] == packet.dst:
        return True
    groups, node = state.group_of_node, packet.node
    return len(groups) > 0 and (groups[node] == groups[packet.dst] or groups[node] == groups[via])


@kernel
def _count_detour_hops(routes: Routes, packet: Packet, via: int) -> int:
    """Return the hop count of the path through `via`, or -1 if it is unusable.

    It is unusable if it starts on the direct port, passes the destination's router before `via`,
    or returns to the current router, where it would join the queue that it was meant to avoid.
    """
    gateway = routes.nodes[packet.dst].gateway
    last_router = packet.dst if gateway == UNWIRED else gateway
    outward_hops = _count_leg_hops(routes, packet.node, via, packet.label, last_router)
    if (
        outward_hops <= 0
        or select_hashed_port(routes, packet.node, via, packet.label) == packet.port
    ):
        return -1
    onward_hops = _count_leg_hops(routes, via, packet.dst, packet.label, packet.node)
    return outward_hops + onward_hops if onward_hops >= 0 else -1


@kernel
def _count_leg_hops(routes: Routes, node: int, dst: int, label: int, excluded_node: int) -> int:
    """Return the hop count of `label`'s path, or -1 if none exists or it leaves `excluded_node`."""
    hop_count = 0
    while node != dst:
        if node == excluded_node or len(get_shortest_path_ports(routes, node, dst)) == 0:
            return -1
        node = routes.peers[select_hashed_port(routes, node, dst, label)]
        hop_count = hop_count + 1
    return hop_count
