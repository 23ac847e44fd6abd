"""A host's NICs, one per port. Each injects control packets first, then data by priority.

A connection routes its next packet in advance, and waits at the NIC of that packet's port. So a
host never overflows its own port, and a busy port does not block the others. If the routing selects
ports at random, a NIC may run ahead of its port by a burst that fits the queue; otherwise one
connection could not keep several ports busy.
"""

from rascnet.engine.connections import arm_deadline, retire_if_idle, set_connection_timer
from rascnet.engine.events.calendar_queue import allocate_packet, free_packet
from rascnet.engine.events.timer_kinds import NIC_FREE, WAKE_TIMER
from rascnet.engine.flow_records import Message
from rascnet.engine.messages import find_message, get_sender_counts
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.nic.tenants import (
    claim_tenant_entry,
    get_packet_cost,
    has_tenant,
    transfer_tenant_entry,
)
from rascnet.engine.paths import select_output_port
from rascnet.engine.programs.hooks import create_headers, run_send_hooks
from rascnet.engine.records import (
    ACK_NOW,
    CONTROL,
    CONTROL_BYTES,
    DATA,
    MARKED,
    NEVER,
    ROUTED_PER_HOP,
    TRACED,
    TRIMMED,
    UNBOUNDED,
    Connection,
    Packet,
    Receiver,
    compute_serialisation_ps,
)
from rascnet.engine.state import (
    Engine,
    Nic,
    dequeue_packet,
    enqueue_packet,
    get_burst_packets,
    set_timer,
)
from rascnet.engine.switch.forwarding import forward_packet
from rascnet.engine.switch.hop_routing import (
    UNROUTABLE,
    route_packet_at_hop,
)
from rascnet.engine.switch.transmission import drop_packet
from rascnet.engine.tracing import record_packet
from rascnet.engine.validation import INVALID_RATE, is_valid_rate, report_invalid_value
from rascnet.jit import (
    count_trailing_zeros,
    get_record_index,
    is_finite,
    is_set,
    kernel,
    noinline_kernel,
    unlikely,
)
from rascnet.runtime.pool import NULL_SLOT, SlotQueue, append_slot, pop_slot, prepend_slot
from rascnet.runtime.rng import hash64
from rascnet.topology.forwarding_table import get_shortest_path_ports

_MAX_PACKETS_PER_CALL = 8
"""Bounds the work of one event."""


@kernel
def reschedule_connection(
    engine: Engine, connection: Connection, now_ps: int, may_send: bool
) -> None:
    """Act on the `ready_ps` and `deadline_ps` that a transport hook has just set.

    If `may_send`, packets that find their NIC idle go at once. Otherwise they wait for a NIC_FREE
    event, by which all flows that start at this instant are known.
    """
    budget = _MAX_PACKETS_PER_CALL * may_send
    while _is_due(engine, connection, now_ps):
        packet = _route_next_packet(engine, connection, now_ps)
        nic = engine.nics[connection.port]
        is_blocked = nic.has_timer | (nic.paused_priorities >> connection.priority & 1)
        if budget == 0 or nic.next_injection_ps > now_ps or is_blocked:
            _activate_connection(engine, nic, connection, now_ps)
            return
        _send_data(engine, nic, connection, packet, now_ps)
        budget -= 1


@kernel
def _is_due(engine: Engine, connection: Connection, now_ps: int) -> bool:
    """Return True if `connection` can send now. Otherwise set its wake timer, or retire it."""
    arm_deadline(engine, connection, now_ps)
    if connection.ready_ps == NEVER:
        retire_if_idle(engine, connection)
        return False
    if connection.is_active:
        return False
    due_ps = max(connection.ready_ps, connection.next_paced_ps)
    if due_ps <= max(
        now_ps, engine.nics[connection.port].next_injection_ps * connection.has_fixed_port
    ):
        return True
    if due_ps < connection.wake_timer_ps:
        connection.wake_timer_ps = due_ps
        set_connection_timer(engine, connection, WAKE_TIMER, due_ps)
    return False


@kernel
def _route_next_packet(engine: Engine, connection: Connection, now_ps: int) -> Packet:
    stack, packet = engine.stacks[connection.stack], allocate_packet(engine.calendar)
    packet.kind, packet.owner = DATA, connection.slot
    packet.time_ps = packet.sent_ps = now_ps
    packet.flags = stack.packet_flags | connection.packet_flags
    packet.node, packet.waypoint, packet.dst = connection.src, connection.dst, connection.dst
    packet.label = packet.identity = hash64(connection.key, 2 * connection.sent)
    if connection.route_index != NULL_SLOT:
        packet.label = connection.route_index
    elif is_set(stack.route):
        stack.route(stack.routing, connection, packet)
    _select_port(engine, packet, now_ps)
    if stack.nic_selects_port and not connection.has_fixed_port:
        _select_first_free_port(engine, packet, now_ps)
    connection.is_active, connection.port = True, packet.port
    connection.next_packet = get_record_index(engine.calendar.packets, packet)
    return packet


@kernel
def _select_port(engine: Engine, packet: Packet, now_ps: int) -> None:
    select_output_port(engine, packet)
    if unlikely(packet.flags & ROUTED_PER_HOP != 0):
        route_packet_at_hop(engine, packet, now_ps)


@kernel
def _select_first_free_port(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Keep the routing's port if its NIC is free; otherwise take the one that is free first."""
    if engine.nics[packet.port].next_injection_ps > now_ps and packet.waypoint != UNROUTABLE:
        first_port = engine.routes.nodes[packet.node].first_port
        for choice in get_shortest_path_ports(engine.routes, packet.node, packet.waypoint):
            if (
                engine.nics[first_port + choice].next_injection_ps
                < engine.nics[packet.port].next_injection_ps
            ):
                packet.port = first_port + choice


@kernel
def _activate_connection(engine: Engine, nic: Nic, connection: Connection, now_ps: int) -> None:
    if not has_tenant(engine, connection) or claim_tenant_entry(engine, connection):
        _join_active_list(engine, nic, connection)
    _schedule_service(engine, connection.port, now_ps)


@kernel
def _get_active_list(engine: Engine, port: int, priority: int) -> SlotQueue:
    return engine.active_lists[priority * len(engine.nics) + port]


@kernel
def _ranks_senders(engine: Engine) -> bool:
    return is_set(engine.pifo) and is_set(engine.pifo.push_sender)


@kernel
def _join_active_list(engine: Engine, nic: Nic, connection: Connection) -> None:
    active_list = _get_active_list(engine, connection.port, connection.priority)
    nic.active_priorities |= 1 << connection.priority
    if unlikely(_ranks_senders(engine)):
        engine.pifo.push_sender(engine, active_list, connection)
    elif connection.has_quantum_left:
        prepend_slot(engine.connection_pool, active_list, connection.slot)
    else:
        append_slot(engine.connection_pool, active_list, connection.slot)


@kernel
def _pop_next_sender(engine: Engine, nic: Nic, port: int) -> Connection:
    """Remove and return the next connection by weighted round robin within the top priority."""
    priority = count_trailing_zeros(nic.active_priorities & ~nic.paused_priorities)
    active_list = _get_active_list(engine, port, priority)
    if unlikely(_ranks_senders(engine)):
        connection = engine.connections[engine.pifo.pop_sender(engine, active_list)]
    else:
        connection = engine.connections[pop_slot(engine.connection_pool, active_list)]
    nic.active_priorities ^= (active_list.first == NULL_SLOT) << priority
    if engine.priority_count:
        used_quantum = connection.used_quantum
        used_quantum += get_packet_cost(engine, connection) * engine.min_weight / connection.weight
        connection.has_quantum_left = used_quantum < 0.9999
        connection.used_quantum = used_quantum - (not connection.has_quantum_left)
        successor = transfer_tenant_entry(engine, connection) if connection.tenant else NULL_SLOT
        if successor != NULL_SLOT:
            _join_active_list(engine, nic, engine.connections[successor])
    return connection


@kernel
def _has_work(nic: Nic) -> bool:
    return (
        nic.control_queue.first != NULL_SLOT or nic.active_priorities & ~nic.paused_priorities != 0
    )


@kernel
def _schedule_service(engine: Engine, port: int, now_ps: int) -> None:
    nic = engine.nics[port]
    if not nic.has_timer and _has_work(nic):
        nic.has_timer = True
        set_timer(
            engine, NIC_FREE, port, hash64(~engine.seed, ~port), max(nic.next_injection_ps, now_ps)
        )


@kernel
def toggle_nic_pause(engine: Engine, port: int, priority: int, now_ps: int) -> None:
    engine.nics[port].paused_priorities ^= 1 << priority
    _schedule_service(engine, port, now_ps)


@noinline_kernel
def serve_nic(engine: Engine, port: int, now_ps: int) -> None:
    """Handle the NIC_FREE event of `port`: inject the due packets, and schedule the next event."""
    nic = engine.nics[port]
    for _ in range(_MAX_PACKETS_PER_CALL):
        if nic.next_injection_ps > now_ps or not _has_work(nic):
            break
        if nic.control_queue.first != NULL_SLOT:
            _inject_packet(engine, nic, dequeue_packet(engine, nic.control_queue), now_ps)
        else:
            connection = _pop_next_sender(engine, nic, port)
            packet = engine.calendar.packets[connection.next_packet]
            _send_data(engine, nic, connection, packet, now_ps)
            reschedule_connection(engine, connection, now_ps, True)
    nic.has_timer = False
    _schedule_service(engine, port, now_ps)


@kernel
def _send_data(
    engine: Engine, nic: Nic, connection: Connection, packet: Packet, now_ps: int
) -> None:
    stack, packet.sent_ps = engine.stacks[connection.stack], now_ps
    if unlikely(engine.has_programs):
        create_headers(engine, packet, stack.program)
    if connection.ready_ps <= now_ps and stack.send_packet(
        stack.transport, connection, packet, now_ps
    ):
        _fill_from_message(engine, connection, packet)
        if unlikely(engine.has_programs):
            run_send_hooks(engine, connection, packet, now_ps)
        if not is_finite(connection.demand_bps) or connection.demand_bps:
            _pace_connection(engine, connection, packet.size, now_ps)
        connection.sent += 1
        connection.reference_count += 1
        connection.last_sent_ps = now_ps
        _inject_packet(engine, nic, packet, now_ps)
    else:
        free_packet(engine.calendar, packet)
    connection.is_active = False


@kernel
def _pace_connection(engine: Engine, connection: Connection, size_bytes: int, now_ps: int) -> None:
    """Set the time of the next packet. The pacer recovers up to one gap of NIC delay."""
    if not is_valid_rate(connection.demand_bps):
        report_invalid_value(engine, connection, INVALID_RATE, connection.demand_bps)
        return
    previous_ps = connection.next_paced_ps if connection.sent else now_ps
    gap_ps = compute_serialisation_ps(size_bytes, connection.demand_bps)
    connection.next_paced_ps = max(now_ps, previous_ps + gap_ps)


@kernel
def _fill_from_message(engine: Engine, connection: Connection, packet: Packet) -> None:
    """Set the size and flags that follow from `packet.seq`, and count the packet in its flow."""
    connection.message_cursor = find_message(engine, connection.message_cursor, packet.seq)
    message = engine.messages[connection.message_cursor]
    counts, is_last = get_sender_counts(engine, message.flow), packet.seq == message.end_seq - 1
    packet.size = message.last_bytes if is_last else connection.full_bytes
    packet.flags |= ACK_NOW * is_last | TRACED * engine.flows[message.flow].is_traced
    counts.sent_packets += 1
    counts.retransmits += packet.seq < connection.next_new_seq
    if is_last and message.tag != NULL_SLOT and packet.seq >= connection.next_new_seq:
        _report_sent_message(engine, message, packet)
    connection.next_new_seq = max(connection.next_new_seq, packet.seq + 1)


@kernel
def _report_sent_message(engine: Engine, message: Message, packet: Packet) -> None:
    application = engine.stacks[message.stack].application
    if is_set(application.on_message_sent):
        end_ps = packet.sent_ps + get_serialisation_ps(engine.ports[packet.port], packet.size)
        application.on_message_sent(application, message.tag, end_ps)


@kernel
def send_ack(engine: Engine, receiver: Receiver, packet: Packet, now_ps: int) -> None:
    """Return `packet` to the sender as a control packet."""
    packet.kind, packet.size = CONTROL, CONTROL_BYTES
    packet.size += engine.stacks[receiver.stack].extra_ack_bytes
    packet.owner, packet.hop_count = receiver.slot, 0
    packet.waypoint = packet.dst = receiver.src
    packet.identity = hash64(receiver.key, 2 * receiver.ack_count + 1)
    packet.flags = packet.flags & (MARKED | TRIMMED | UNBOUNDED | TRACED) | receiver.packet_flags
    if receiver.route_index != NULL_SLOT:
        packet.label = receiver.return_route_index
    receiver.ack_count += 1
    receiver.reference_count += 1
    _select_port(engine, packet, now_ps)
    nic = engine.nics[packet.port]
    if nic.next_injection_ps <= now_ps and not nic.has_timer:
        _inject_packet(engine, nic, packet, now_ps)
    else:
        enqueue_packet(engine, nic.control_queue, packet)
        _schedule_service(engine, packet.port, now_ps)


@kernel
def _inject_packet(engine: Engine, nic: Nic, packet: Packet, now_ps: int) -> None:
    port, burst_packets = engine.ports[packet.port], get_burst_packets(engine, packet)
    burst_ps = burst_packets * get_serialisation_ps(port, engine.mtu_bytes) if burst_packets else 0
    nic.next_injection_ps = max(nic.next_injection_ps, now_ps - burst_ps) + get_serialisation_ps(
        port, packet.size
    )
    if unlikely(packet.flags & TRACED != 0):
        record_packet(engine, packet, now_ps, False)
    if unlikely(packet.waypoint == UNROUTABLE):
        drop_packet(engine, packet)
    else:
        forward_packet(engine, port, packet, now_ps)
