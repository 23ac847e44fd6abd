"""Output port selection. A single-path connection caches its route as a list of ports."""

from rascnet.engine.events.calendar_queue import allocate_packet, free_packet
from rascnet.engine.network import Port, get_overlap_ps, get_rate_bps, get_serialisation_ps
from rascnet.engine.records import (
    ARRIVED,
    CONTROL_BYTES,
    HAS_CACHED_ROUTE,
    ROUTED_PER_HOP,
    ConnectionInfo,
    Packet,
)
from rascnet.engine.state import Engine, get_stack
from rascnet.jit import is_set, kernel, noinline_kernel, select
from rascnet.runtime.pool import NULL_SLOT, allocate_block, free_block
from rascnet.topology.forwarding_table import get_shortest_path_ports, select_hashed_port

MAX_CACHED_HOPS = 255


@kernel
def select_output_port(engine: Engine, packet: Packet) -> None:
    """Set the packet's `port` at its `node`."""
    if packet.flags & HAS_CACHED_ROUTE:
        packet.port = engine.cached_routes[_get_route_index(packet) + packet.hop_count]
    else:
        node = packet.node
        packet.waypoint = waypoint = select(node == packet.waypoint, packet.dst, packet.waypoint)
        port = select_hashed_port(engine.routes, node, waypoint, packet.label)
        packet.port = select(node == waypoint, ARRIVED, port)


@noinline_kernel
def get_node_delay_ps(engine: Engine, port: Port, packet: Packet) -> int:
    """Return the time from the arrival of the tail of `packet` from `port` to its next event.

    It is negative if the packet cuts through. A first hop includes the sender's NIC latency.
    """
    delay_ps = engine.nic_latency_ps * (packet.hop_count == 1)
    if packet.port == ARRIVED:
        return delay_ps + engine.nic_latency_ps
    overlap_ps = get_overlap_ps(engine, port, engine.ports[packet.port], packet.size)
    if packet.flags & ROUTED_PER_HOP and engine.is_cut_through:  # It may take a faster port.
        first_port = engine.routes.nodes[packet.node].first_port
        for choice in get_shortest_path_ports(engine.routes, packet.node, packet.waypoint):
            other_port = engine.ports[first_port + choice]
            overlap_ps = min(overlap_ps, get_serialisation_ps(other_port, packet.size))
    return delay_ps + engine.switch_latency_ps - overlap_ps


@kernel
def _get_route_index(packet: Packet) -> int:
    """Return the start of the cached route, which replaces `label` under HAS_CACHED_ROUTE."""
    return packet.label


@noinline_kernel
def cache_route(engine: Engine, info: ConnectionInfo) -> None:
    """Cache the ports that `info.label` leads to, from `src` to `dst` and then back."""
    probe = allocate_packet(engine.calendar)
    probe.node, probe.label, probe.owner = info.src, info.label, info.slot
    outward_count = _list_ports(engine, probe, info.dst, 0)
    port_count = _list_ports(engine, probe, info.src, outward_count)
    if port_count < len(engine.route_scratch):
        info.route_index = allocate_block(engine.route_pool, port_count)
        info.return_route_index = info.route_index + outward_count
        info.packet_flags = info.packet_flags & ~ROUTED_PER_HOP | HAS_CACHED_ROUTE
        for index in range(port_count):
            engine.cached_routes[info.route_index + index] = engine.route_scratch[index]
    free_packet(engine.calendar, probe)


@kernel
def _list_ports(engine: Engine, probe: Packet, dst: int, count: int) -> int:
    """Append the ports toward `dst` and then ARRIVED to the scratch list. Return its new length."""
    stack, ports = get_stack(engine, probe), engine.route_scratch
    probe.waypoint = probe.dst = dst
    while count < len(ports):
        if probe.node == dst:
            ports[count] = ARRIVED
            return count + 1
        probe.port = select_hashed_port(engine.routes, probe.node, dst, probe.label)
        if is_set(stack.route_at_hop):
            stack.route_at_hop(stack.routing, probe, engine.calendar.now_ps)
        ports[count] = probe.port
        probe.node, count = engine.routes.peers[probe.port], count + 1
    return count


@kernel
def free_cached_route(engine: Engine, info: ConnectionInfo) -> None:
    if info.route_index != NULL_SLOT:
        last = info.return_route_index
        while engine.cached_routes[last] != ARRIVED:
            last += 1
        free_block(engine.route_pool, info.route_index, last + 1 - info.route_index)


@noinline_kernel
def get_line_rate_bps(engine: Engine, info: ConnectionInfo) -> float:
    """Return the total rate of the sender's ports that the connection can use at once."""
    routes, node = engine.routes, engine.routes.nodes[info.src]
    if info.route_index != NULL_SLOT:
        return get_rate_bps(engine.ports[engine.cached_routes[info.route_index]])
    choices, rate_bps = get_shortest_path_ports(routes, info.src, info.dst), 0.0
    if len(choices) == 0:  # A failure has disconnected the destination.
        for port in engine.ports.subspan(node.first_port, node.ports):
            rate_bps = max(rate_bps, get_rate_bps(port) if port.scaled_byte_ps else 0.0)
    elif engine.stacks[info.stack].is_single_path:
        rate_bps = get_rate_bps(
            engine.ports[select_hashed_port(routes, info.src, info.dst, info.label)]
        )
    else:
        for choice in choices:
            rate_bps += get_rate_bps(engine.ports[node.first_port + choice])
    return rate_bps


@noinline_kernel
def estimate_round_trip_ps(engine: Engine, src: int, dst: int) -> int:
    """Return the idle RTT of a full packet on one shortest path, or 0 if there is no path."""
    routes, node, previous_index = engine.routes, src, ARRIVED
    round_trip_ps = 4 * engine.nic_latency_ps
    while node != dst:
        choices = get_shortest_path_ports(routes, node, dst)
        if len(choices) == 0:
            return 0
        index = routes.nodes[node].first_port + choices[0]
        port, reverse_port = engine.ports[index], engine.ports[engine.reverse_ports[index]]
        round_trip_ps += get_serialisation_ps(port, engine.mtu_bytes) + port.latency_ps
        round_trip_ps += get_serialisation_ps(reverse_port, CONTROL_BYTES) + reverse_port.latency_ps
        if previous_index != ARRIVED:
            previous = engine.ports[previous_index]
            round_trip_ps += 2 * engine.switch_latency_ps
            round_trip_ps -= get_overlap_ps(engine, previous, port, engine.mtu_bytes)
            round_trip_ps -= get_overlap_ps(engine, previous, port, CONTROL_BYTES)
        node, previous_index = port.peer, index
    return round_trip_ps
