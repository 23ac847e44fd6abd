"""Per-hop processing beyond a table lookup: adaptive routing, rerouting and tracing."""

from rascnet.engine.events.timer_kinds import RESERVATION
from rascnet.engine.records import ARRIVED, ROUTED_PER_HOP, TRACED, Packet
from rascnet.engine.state import Engine, get_connection_info, get_stack
from rascnet.engine.tracing import record_packet
from rascnet.engine.validation import INVALID_PORT, report_invalid_value
from rascnet.jit import is_set, kernel, noinline_kernel
from rascnet.topology.forwarding_table import (
    UNWIRED,
    get_shortest_path_ports,
    select_hashed_port,
)

UNROUTABLE = -1
"""The `waypoint` of a packet with no route. Its drop is counted at its `port`."""


@noinline_kernel
def route_packet_at_hop(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Make the final choice of `packet.port`, or set `packet.waypoint` to UNROUTABLE."""
    if (
        packet.port != ARRIVED
        and is_set(engine.eventual_routes)
        and not _reselect_port(engine, packet)
    ):
        packet.waypoint, packet.port = UNROUTABLE, _get_first_wired_port(engine, packet.node)
    elif packet.port != ARRIVED and is_set(get_stack(engine, packet).route_at_hop):
        stack = get_stack(engine, packet)
        default_port = packet.port
        stack.route_at_hop(stack.routing, packet, now_ps)
        if packet.port != default_port and not _is_own_port(engine, packet):
            info = get_connection_info(engine, packet)
            report_invalid_value(engine, info, INVALID_PORT, packet.port)
            packet.port = default_port


@kernel
def _is_own_port(engine: Engine, packet: Packet) -> bool:
    node = engine.routes.nodes[packet.node]
    is_in_range = node.first_port <= packet.port < node.first_port + node.ports
    return is_in_range and engine.routes.peers[packet.port] != UNWIRED


@noinline_kernel
def route_and_trace_packet(engine: Engine, packet: Packet, now_ps: int) -> bool:
    """Return False if `packet` has no route; the caller must then drop it."""
    if packet.flags & ROUTED_PER_HOP:
        route_packet_at_hop(engine, packet, now_ps)
    if packet.flags & TRACED and packet.kind != RESERVATION:
        record_packet(engine, packet, now_ps, False)
    return packet.waypoint != UNROUTABLE


@kernel
def _reselect_port(engine: Engine, packet: Packet) -> bool:
    """Route `packet` by the current tables, skipping an unreachable waypoint. False if none."""
    routes = engine.routes
    if len(get_shortest_path_ports(routes, packet.node, packet.waypoint)) == 0:
        packet.waypoint = packet.dst
        if packet.node == packet.dst:
            packet.port = ARRIVED
            return True
        if len(get_shortest_path_ports(routes, packet.node, packet.dst)) == 0:
            return False
    packet.port = select_hashed_port(routes, packet.node, packet.waypoint, packet.label)
    return True


@kernel
def _get_first_wired_port(engine: Engine, node: int) -> int:
    port = engine.routes.nodes[node].first_port
    while engine.routes.peers[port] == UNWIRED:
        port += 1
    return port
