"""The events at a connection's two ends, and the transport hooks that they call."""

from rascnet.engine.connections import (
    allocate_connection,
    attach_persistent,
    fail_connection,
    get_open_slot,
    get_timer_tag,
    release_at_receiver,
    release_at_sender,
    retire_datagram,
    retire_if_idle,
)
from rascnet.engine.events.calendar_queue import allocate_packet, free_packet
from rascnet.engine.events.timer_kinds import DEADLINE_TIMER, IDLE_TIMER, TRIM_NOTICE, WAKE_TIMER
from rascnet.engine.flow_records import RUNNING
from rascnet.engine.messages import (
    append_message,
    count_packets,
    get_sender_counts,
    record_arrival,
    release_acked_messages,
)
from rascnet.engine.nic.scheduler import reschedule_connection, send_ack
from rascnet.engine.notices import find_notice_row
from rascnet.engine.paths import cache_route
from rascnet.engine.persistent import find_persistent_connection
from rascnet.engine.programs.hooks import bind_stack_header, create_headers, run_receive_hooks
from rascnet.engine.reassembly import accept_packet
from rascnet.engine.records import (
    NEVER,
    ROUTED_PER_HOP,
    TRACED,
    TRIMMED,
    Connection,
    ConnectionInfo,
    Packet,
    Receiver,
    Stack,
)
from rascnet.engine.state import Engine
from rascnet.engine.switch.hop_routing import UNROUTABLE
from rascnet.engine.tracing import record_state
from rascnet.jit import (
    clear_record,
    copy_record,
    is_set,
    kernel,
    noinline_kernel,
    prefetch,
    unlikely,
)
from rascnet.runtime.pool import NULL_SLOT
from rascnet.runtime.rng import hash64
from rascnet.topology.forwarding_table import count_hops


@noinline_kernel
def start_flow(engine: Engine, index: int, now_ps: int) -> None:
    flow = engine.flows[index]
    flow.state = RUNNING
    if flow.dependent_count:
        prefetch(engine.flows[engine.dependents[flow.first_dependent]])
    application = engine.stacks[flow.stack].application
    if is_set(application):
        application.on_start(application, index, now_ps)
        return
    connection = _get_connection(engine, index)
    append_message(engine, connection, index, flow.bytes, NULL_SLOT)
    submit_message(engine, connection, now_ps, now_ps)


@kernel
def _get_connection(engine: Engine, index: int) -> Connection:
    """Return the connection that is to carry row `index`, allocating it if it is not open."""
    flow = engine.flows[index]
    if not flow.connection:
        return allocate_connection(engine, index)
    persistent = find_persistent_connection(engine, flow.connection)
    slot = get_open_slot(engine, persistent, count_packets(engine, flow.bytes))
    connection = (
        engine.connections[slot] if slot != NULL_SLOT else allocate_connection(engine, index)
    )
    attach_persistent(engine, connection, persistent)
    first_flow = engine.flows[flow.connection - 1]
    first_flow.unstarted_messages -= 1
    keeps_state = engine.stacks[flow.stack].keeps_state
    connection.stays_open = keeps_state and first_flow.unstarted_messages != 0
    return connection


@noinline_kernel
def submit_message(engine: Engine, connection: Connection, ready_ps: int, now_ps: int) -> None:
    """Notify the transport of the message that was just appended to `connection`.

    The first message opens the connection, which may send from `ready_ps`.
    """
    stack = engine.stacks[connection.stack]
    if connection.has_failed:
        retire_if_idle(engine, connection)
        return
    if not connection.is_open:
        connection.ready_ps = ready_ps
        _open_connection(engine, stack, connection, now_ps)
    elif is_set(stack.on_message):
        stack.on_message(stack.transport, connection, now_ps)
    else:
        connection.ready_ps = min(connection.ready_ps, now_ps)
    # A single packet need not wait for other flows of this instant, unless one may outrank it.
    is_order_free = engine.priority_count <= 1
    reschedule_connection(engine, connection, now_ps, connection.is_single_packet and is_order_free)


@kernel
def _open_connection(engine: Engine, stack: Stack, connection: Connection, now_ps: int) -> None:
    can_fail, node = is_set(engine.eventual_routes), engine.routes.nodes[connection.src]
    connection.is_open = True
    connection.is_single_packet = (
        connection.packet_count == 1 and connection.persistent == NULL_SLOT
    )
    awaits_ack = is_set(stack.on_ack) or engine.flows[connection.flow].has_ack_dependents
    connection.is_datagram = (
        connection.is_single_packet and stack.sends_datagrams and not awaits_ack
    )
    connection.worker = engine.worker
    connection.packet_flags = ROUTED_PER_HOP * (is_set(stack.route_at_hop) or can_fail)
    if stack.has_fixed_route and not connection.is_single_packet and not can_fail:
        cache_route(engine, connection)
    is_pinned = connection.route_index != NULL_SLOT
    connection.port = engine.cached_routes[connection.route_index] if is_pinned else node.first_port
    connection.has_fixed_port = is_pinned or node.ports == 1
    receiver = engine.receivers[connection.slot]
    clear_record(receiver)
    _copy_info(receiver, connection)
    receiver.first_message = receiver.message_cursor = connection.first_message
    for records in stack.cleared_records:
        size_bytes = records.record_bytes
        records.memory.subspan(connection.slot * size_bytes, size_bytes).fill(0)
    if is_set(stack.on_receiver_open):
        stack.on_receiver_open(stack.transport, receiver)
    if is_set(stack.on_open):
        stack.on_open(stack.transport, connection, now_ps)


@kernel
def _copy_info(destination: ConnectionInfo, source: ConnectionInfo) -> None:
    copy_record(destination, source)


@kernel
def receive_data(engine: Engine, receiver: Receiver, packet: Packet, now_ps: int) -> None:
    stack, receiver.is_traced = engine.stacks[receiver.stack], packet.flags & TRACED != 0
    is_usable = not (
        packet.flags & TRIMMED
        or (stack.drops_out_of_order and packet.seq > receiver.next_expected_seq)
    )
    is_first_copy = is_usable and accept_packet(engine, receiver, packet.seq)
    if is_first_copy:
        record_arrival(engine, receiver, packet, now_ps)
    if unlikely(engine.has_programs):
        run_receive_hooks(engine, receiver, packet, now_ps)
    if is_set(stack.receive_packet) and stack.receive_packet(
        stack.transport, receiver, packet, now_ps, is_first_copy
    ):
        send_ack(engine, receiver, packet, now_ps)
    else:
        free_packet(engine.calendar, packet)
    if receiver.is_datagram:
        retire_datagram(engine, receiver)
    else:
        release_at_receiver(engine, receiver)


@kernel
def handle_receiver_timer(engine: Engine, stack: Stack, port: int, now_ps: int) -> None:
    """Call `on_receiver_timer`, which may send an unsolicited control packet from `port`."""
    packet = allocate_packet(engine.calendar)
    packet.node, packet.sent_ps = engine.buffers[port].node, now_ps
    if engine.has_programs:
        create_headers(engine, packet, stack.program)
    slot = stack.on_receiver_timer(stack.transport, port, packet, now_ps)
    if slot == NULL_SLOT:
        free_packet(engine.calendar, packet)
        return
    receiver = engine.receivers[slot]
    packet.label = receiver.label
    if not stack.has_fixed_route:
        packet.label = hash64(receiver.key, ~receiver.ack_count) >> 32
    packet.flags = TRACED * receiver.is_traced
    send_ack(engine, receiver, packet, now_ps)
    release_at_receiver(engine, receiver)


@kernel
def receive_ack(engine: Engine, connection: Connection, packet: Packet, now_ps: int) -> None:
    stack = engine.stacks[connection.stack]
    if connection.has_failed:
        release_at_sender(engine, connection)
        return
    if unlikely(engine.has_programs):
        bind_stack_header(engine, packet, stack.program)
    if is_set(stack.on_path_feedback):
        stack.on_path_feedback(stack.routing, connection, packet)
    stack.on_ack(stack.transport, connection, packet, now_ps)
    if connection.acked >= engine.messages[connection.first_message].end_seq:
        release_acked_messages(engine, connection)
    if packet.flags & TRACED:
        record_state(engine, connection.slot)
    connection.reference_count -= 1
    reschedule_connection(engine, connection, now_ps, True)


@kernel
def handle_notice(engine: Engine, notice: Packet) -> None:
    """Count a trim or a drop. A packet that had no route fails a connection that will have none."""
    connection = engine.connections[notice.owner]
    counts = get_sender_counts(engine, find_notice_row(engine, notice))
    if notice.kind == TRIM_NOTICE:
        counts.trims += 1
        return
    counts.drops += 1
    connection.has_drops = True
    if (
        notice.waypoint == UNROUTABLE
        and count_hops(engine.eventual_routes, connection.src, connection.dst) < 0
    ):
        fail_connection(engine, connection)
    release_at_sender(engine, connection)


@kernel
def handle_connection_timer(
    engine: Engine, connection: Connection, timer: Packet, now_ps: int
) -> None:
    """Handle a connection's `timer`. Timers are never cancelled, so stale ones are ignored."""
    if not connection.is_allocated or get_timer_tag(connection) != timer.transport_tag:
        return
    if timer.kind == WAKE_TIMER and connection.wake_timer_ps == now_ps:
        connection.wake_timer_ps = NEVER
    elif timer.kind == DEADLINE_TIMER and connection.deadline_timer_ps == now_ps:
        connection.deadline_timer_ps = NEVER
        if connection.deadline_ps <= now_ps:
            _handle_timeout(engine, connection, now_ps)
    else:
        if timer.kind == IDLE_TIMER and connection.idle_timer_ps == now_ps:
            connection.idle_timer_ps = NEVER
            retire_if_idle(engine, connection)
        return
    reschedule_connection(engine, connection, now_ps, True)


@kernel
def _handle_timeout(engine: Engine, connection: Connection, now_ps: int) -> None:
    """Call `on_timeout`, and count the timeout in the oldest unacknowledged flow."""
    stack, earlier_timeouts = engine.stacks[connection.stack], connection.timeout_count
    connection.deadline_ps = NEVER
    stack.on_timeout(stack.transport, connection, now_ps)
    counts = get_sender_counts(engine, engine.messages[connection.first_message].flow)
    counts.timeouts += connection.timeout_count - earlier_timeouts
