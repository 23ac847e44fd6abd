"""Broadcasts: a control packet that spreads from a flow's source along a shortest-path tree.

Every node changes the sender's reference count, so the run must have a single partition.
"""

from rascnet.engine.connections import release_at_sender
from rascnet.engine.events.calendar_queue import allocate_packet, schedule_event
from rascnet.engine.records import ARRIVED, BROADCAST, CONTROL_BYTES, UNBOUNDED, Connection, Packet
from rascnet.engine.state import Engine, get_stack
from rascnet.engine.switch.forwarding import forward_packet
from rascnet.jit import copy_record, kernel, noinline_kernel
from rascnet.runtime.rng import hash64
from rascnet.topology.forwarding_table import UNWIRED, get_shortest_path_ports, select_hashed_port

_MAX_PORTS_PER_EVENT = 8
_BROADCAST_STREAM = -300


@noinline_kernel
def start_broadcast(engine: Engine, connection: Connection, value: float) -> None:
    """Send a packet with `transport_value` set to `value` to the `on_hop` hook of every node."""
    packet, now_ps = allocate_packet(engine.calendar), engine.calendar.now_ps
    packet.kind, packet.size, packet.flags = BROADCAST, CONTROL_BYTES, UNBOUNDED
    packet.node = packet.waypoint = packet.dst = connection.src
    packet.owner, packet.transport_value, packet.sent_ps = connection.slot, value, now_ps
    packet.identity = hash64(
        hash64(connection.key, _BROADCAST_STREAM), 2 * connection.sent + (value > 0)
    )
    packet.port = ARRIVED
    connection.reference_count += 1
    schedule_event(engine.calendar, packet, now_ps)


@noinline_kernel
def forward_broadcast(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Copy `packet` to a batch of its node's tree ports, from port `seq`; reschedule the rest."""
    connection, node = engine.connections[packet.owner], engine.routes.nodes[packet.node]
    first = packet.seq
    if first == 0:
        stack = get_stack(engine, packet)
        stack.on_hop(stack.transport, packet)
    if first + _MAX_PORTS_PER_EVENT < node.ports:
        continuation = _clone_packet(engine, packet, packet.node)
        continuation.seq = first + _MAX_PORTS_PER_EVENT
        schedule_event(engine.calendar, continuation, now_ps)
    for number in range(first, min(first + _MAX_PORTS_PER_EVENT, node.ports)):
        port = node.first_port + number
        if _is_tree_port(engine, connection, port):
            child = _clone_packet(engine, packet, engine.routes.peers[port])
            child.port, child.seq, child.identity = port, 0, hash64(packet.identity, port)
            forward_packet(engine, engine.ports[port], child, now_ps)
    release_at_sender(engine, connection)


@kernel
def _clone_packet(engine: Engine, packet: Packet, dst: int) -> Packet:
    clone = allocate_packet(engine.calendar)
    copy_record(clone, packet)
    clone.waypoint = clone.dst = dst
    engine.connections[packet.owner].reference_count += 1
    return clone


@kernel
def _is_tree_port(engine: Engine, connection: Connection, port: int) -> bool:
    routes, peer, src = engine.routes, engine.routes.peers[port], connection.src
    if peer == UNWIRED or peer == src or len(get_shortest_path_ports(routes, peer, src)) == 0:
        return False
    return select_hashed_port(routes, peer, src, connection.label) == engine.reverse_ports[port]
