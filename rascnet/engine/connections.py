"""The connection lifecycle: allocation, failure, idling and retirement.

Each end counts its own changes to the references to a slot, and only the sender's worker frees it.
The sender reads the receiver's record only as it was one lookahead earlier, which no partition can
still change.
"""

from rascnet.engine.events.timer_kinds import DEADLINE_TIMER, DELIVERY_NOTICE, IDLE_TIMER
from rascnet.engine.flow_records import FAILED, LOST
from rascnet.engine.flows import get_flow_key, get_flow_label, get_timer_identity
from rascnet.engine.messages import create_sentinel, deliver_messages, release_acked_messages
from rascnet.engine.paths import free_cached_route
from rascnet.engine.reassembly import free_bitmap
from rascnet.engine.records import MAX_SEQ, NEVER, Connection, Receiver
from rascnet.engine.state import Engine, set_timer
from rascnet.jit import clear_record, is_set, kernel, noinline_kernel
from rascnet.jit.intrinsics import memory_fence
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, free_slot

_SHORT_FLOW_ROUND_TRIPS = 32
_LOSSY_BACKOFF_DIVISOR = 16
"""After a drop, the idle check decides when a flow is reported as lost, so it backs off slowly."""


@kernel
def allocate_connection(engine: Engine, flow_index: int) -> Connection:
    """Return a connection with the ends, stack and class of a flow, and with no message yet."""
    flow, slot = engine.flows[flow_index], allocate_slot(engine.connection_pool)
    connection = engine.connections[slot]
    clear_record(connection)
    connection.is_allocated, connection.slot, connection.flow = True, slot, flow_index
    connection.src, connection.dst, connection.stack = flow.src, flow.dst, flow.stack
    connection.priority, connection.weight = flow.priority, flow.weight
    connection.queue_id, connection.tenant = flow.queue_id, flow.tenant
    connection.demand_bps, connection.round_trip_ps = flow.demand_bps, flow.round_trip_ps
    connection.key = get_flow_key(engine.seed, flow_index)
    connection.label = get_flow_label(engine.seed, flow, flow_index)
    connection.full_bytes = engine.mtu_bytes
    connection.deadline_ps = connection.wake_timer_ps = connection.deadline_timer_ps = NEVER
    connection.idle_timer_ps = NEVER
    connection.sentinel_message = create_sentinel(engine, connection, flow_index)
    connection.first_message = connection.message_cursor = connection.sentinel_message
    return connection


@kernel
def get_open_slot(engine: Engine, persistent: int, packet_count: int) -> int:
    """Return the slot of entry `persistent` if `packet_count` more packets fit, else NULL_SLOT."""
    slot = engine.persistent_connections[persistent].slot
    if slot != NULL_SLOT and engine.connections[slot].packet_count + packet_count >= MAX_SEQ:
        _detach_persistent(engine, engine.connections[slot])
        return NULL_SLOT
    return slot


@kernel
def attach_persistent(engine: Engine, connection: Connection, persistent: int) -> None:
    connection.persistent = persistent
    engine.persistent_connections[persistent].slot = connection.slot


@kernel
def _detach_persistent(engine: Engine, connection: Connection) -> None:
    """Make later messages with the same connection name open a new connection."""
    engine.persistent_connections[connection.persistent].slot = NULL_SLOT
    connection.persistent, connection.stays_open = NULL_SLOT, False


@kernel
def set_connection_timer(engine: Engine, connection: Connection, kind: int, time_ps: int) -> None:
    timer = set_timer(
        engine, kind, connection.slot, get_timer_identity(connection.key, kind), time_ps
    )
    timer.transport_tag = get_timer_tag(connection)


@kernel
def get_timer_tag(connection: Connection) -> int:
    """Return the value that distinguishes the connection's timers from an earlier slot user's."""
    return connection.key >> 32


@kernel
def arm_deadline(engine: Engine, connection: Connection, now_ps: int) -> None:
    """Schedule a timer for `connection.deadline_ps`, unless an earlier one is pending.

    The first timer is early: most flows end first, and a near event is cheaper than a far one.
    """
    if connection.deadline_ps < connection.deadline_timer_ps:
        due_ps = connection.deadline_ps
        if not connection.has_armed_deadline:
            due_ps = min(due_ps, now_ps + _SHORT_FLOW_ROUND_TRIPS * connection.round_trip_ps)
        connection.deadline_timer_ps, connection.has_armed_deadline = max(due_ps, now_ps), True
        set_connection_timer(engine, connection, DEADLINE_TIMER, connection.deadline_timer_ps)


@noinline_kernel
def fail_connection(engine: Engine, connection: Connection) -> None:
    """Stop a connection that has no path. Once it is idle, all its messages fail."""
    if connection.has_failed:
        return
    stack = engine.stacks[connection.stack]
    if is_set(stack.on_abort):
        stack.on_abort(stack.transport, connection)
    connection.has_failed, connection.ready_ps, connection.deadline_ps = True, NEVER, NEVER


@kernel
def _release_delivered_messages(engine: Engine, connection: Connection) -> None:
    connection.acked = engine.messages[engine.receivers[connection.slot].first_message].first_seq
    release_acked_messages(engine, connection)


@kernel
def _abort_messages(engine: Engine, connection: Connection, state: int) -> None:
    """End each undelivered message with `state`, and release the delivered ones without an ACK."""
    receiver = engine.receivers[connection.slot]
    receiver.abort_state = state
    _release_delivered_messages(engine, connection)
    deliver_messages(engine, receiver)


@kernel
def release_at_sender(engine: Engine, connection: Connection) -> None:
    connection.reference_count -= 1
    retire_if_idle(engine, connection)


@kernel
def release_at_receiver(engine: Engine, receiver: Receiver) -> None:
    receiver.released_ps = engine.calendar.now_ps
    memory_fence()
    receiver.reference_count -= 1
    if engine.lookahead_ps == 0:
        retire_if_idle(engine, engine.connections[receiver.slot])


@kernel
def _is_unreferenced(engine: Engine, connection: Connection) -> bool:
    """Return True if no reference remains, and the receiver had released all one lookahead ago."""
    receiver = engine.receivers[connection.slot]
    if connection.reference_count + receiver.reference_count != 0:
        return False
    memory_fence()
    return receiver.released_ps + engine.lookahead_ps <= engine.calendar.now_ps


@kernel
def retire_if_idle(engine: Engine, connection: Connection) -> None:
    """Free `connection` if it has no pending packet, timer or data."""
    is_pending = connection.is_active or connection.ready_ps != NEVER
    if not is_pending and connection.deadline_ps == NEVER:
        if _is_unreferenced(engine, connection):
            _handle_idle_connection(engine, connection)
        elif not connection.is_datagram:
            _schedule_idle_check(engine, connection)


@noinline_kernel
def retire_datagram(engine: Engine, receiver: Receiver) -> None:
    """Free the slot of a delivered datagram, on its sender's worker. No result depends on when."""
    if receiver.worker == engine.worker:
        _release_delivered_messages(engine, engine.connections[receiver.slot])
        _retire_connection(engine, engine.connections[receiver.slot])
    else:
        due_ps = engine.calendar.now_ps + engine.lookahead_ps
        set_timer(engine, DELIVERY_NOTICE, receiver.slot, receiver.key, due_ps).node = receiver.src


@kernel
def _schedule_idle_check(engine: Engine, connection: Connection) -> None:
    """Poll for the last release, with exponential backoff: a receiver cannot wake the sender."""
    now_ps = engine.calendar.now_ps
    delay_ps = now_ps - connection.last_sent_ps
    if connection.has_drops:
        delay_ps //= _LOSSY_BACKOFF_DIVISOR
    due_ps = now_ps + max(delay_ps, connection.round_trip_ps, engine.lookahead_ps)
    if engine.lookahead_ps and due_ps < connection.idle_timer_ps:
        connection.idle_timer_ps = due_ps
        set_connection_timer(engine, connection, IDLE_TIMER, due_ps)


@noinline_kernel
def _handle_idle_connection(engine: Engine, connection: Connection) -> None:
    stack, now_ps = engine.stacks[connection.stack], engine.calendar.now_ps
    if connection.has_failed:  # It keeps its slot, so that later messages fail too.
        _abort_messages(engine, connection, FAILED)
        return
    if is_set(stack.on_idle):
        stack.on_idle(stack.transport, connection, now_ps)
    if connection.deadline_ps != NEVER:
        arm_deadline(engine, connection, now_ps)
        return
    if not is_set(stack.on_ack):
        _release_delivered_messages(engine, connection)
    if connection.first_message != connection.sentinel_message:
        _detach_persistent(engine, connection)
        _abort_messages(engine, connection, LOST)
    if not _is_unreferenced(engine, connection):
        _schedule_idle_check(engine, connection)
    elif not connection.stays_open:
        _retire_connection(engine, connection)


@kernel
def _retire_connection(engine: Engine, connection: Connection) -> None:
    stack = engine.stacks[connection.stack]
    if is_set(stack.on_close):
        stack.on_close(stack.transport, connection)
    _detach_persistent(engine, connection)
    free_slot(engine.message_pool, connection.sentinel_message)
    free_bitmap(engine, engine.receivers[connection.slot])
    free_cached_route(engine, connection)
    connection.is_allocated = False
    free_slot(engine.connection_pool, connection.slot)
