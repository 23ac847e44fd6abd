"""The messages of a connection: appended and released by its sender, delivered by its receiver.

One ACK or one packet can complete any number of messages, and each completion may schedule
events. So an event completes one such message, and a timer at the same instant continues.
"""

from rascnet.engine.events.timer_kinds import DELIVER_MESSAGES, RELEASE_MESSAGES
from rascnet.engine.flow_records import FINISHED, NO_FLOW, RUNNING, Flow, Message
from rascnet.engine.flows import end_flow, get_timer_identity, schedule_release
from rascnet.engine.reassembly import free_bitmap
from rascnet.engine.records import MAX_SEQ, Connection, ConnectionInfo, Packet, Receiver
from rascnet.engine.state import Engine, set_timer
from rascnet.jit import is_set, kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, free_slot


@kernel
def count_packets(engine: Engine, size_bytes: int) -> int:
    return (size_bytes - 1) // engine.payload_bytes + 1


@kernel
def create_sentinel(engine: Engine, connection: Connection, flow_index: int) -> int:
    """Return the index of a new record that ends the connection's message list."""
    index = allocate_slot(engine.message_pool)
    sentinel = engine.messages[index]
    sentinel.first_seq, sentinel.end_seq = connection.packet_count, MAX_SEQ
    sentinel.previous, sentinel.next = connection.sentinel_message, NULL_SLOT
    sentinel.flow, sentinel.tag = flow_index, NULL_SLOT
    return index


@kernel
def append_message(
    engine: Engine, connection: Connection, flow_index: int, size_bytes: int, tag: int
) -> Message:
    """Queue `size_bytes` of payload behind the connection's earlier messages."""
    message = engine.messages[connection.sentinel_message]
    packet_count = count_packets(engine, size_bytes)
    payload_bytes = engine.payload_bytes
    connection.packet_count += packet_count
    message.end_seq, message.flow, message.tag = connection.packet_count, flow_index, tag
    message.last_bytes = engine.header_bytes + size_bytes - (packet_count - 1) * payload_bytes
    message.arrival_flow = flow_index if tag == NULL_SLOT else NO_FLOW
    message.stack = engine.flows[flow_index].stack
    message.next = connection.sentinel_message = create_sentinel(engine, connection, flow_index)
    return message


@kernel
def find_message(engine: Engine, cursor: int, seq: int) -> int:
    """Return the index of the message that contains `seq`, searching from index `cursor`.

    If that message has been released, return the oldest one that remains.
    """
    messages = engine.messages
    while seq >= messages[cursor].end_seq:
        cursor = messages[cursor].next
    while seq < messages[cursor].first_seq and messages[cursor].previous != NULL_SLOT:
        cursor = messages[cursor].previous
    return cursor


@kernel
def get_sender_counts(engine: Engine, row: int) -> Flow:
    """Return the record that counts the transmissions, losses and timeouts of flow `row`."""
    return engine.sender_counts[row] if len(engine.sender_counts) else engine.flows[row]


@kernel
def record_arrival(engine: Engine, receiver: Receiver, packet: Packet, now_ps: int) -> None:
    """Count the first copy of a data packet in its flow, and deliver completed messages."""
    receiver.message_cursor = find_message(engine, receiver.message_cursor, packet.seq)
    message = engine.messages[receiver.message_cursor]
    if message.arrival_flow != NO_FLOW:
        flow = engine.flows[message.arrival_flow]
        header_bytes = engine.header_bytes + engine.stacks[receiver.stack].extra_data_bytes
        engine.delivered_bytes += packet.size - header_bytes
        flow.delivered_packets += 1
        flow.arrival_sum_ps += now_ps
        flow.hop_sum += packet.hop_count
        flow.peak_out_of_order = max(flow.peak_out_of_order, receiver.out_of_order_count)
        is_complete = flow.delivered_packets == message.end_seq - message.first_seq
        if is_complete and message.tag == NULL_SLOT and engine.stacks[receiver.stack].is_unreliable:
            end_flow(engine, message.flow, FINISHED)
    if receiver.next_expected_seq >= engine.messages[receiver.first_message].end_seq:
        deliver_messages(engine, receiver)


@kernel
def _can_end_message(engine: Engine, receiver: Receiver) -> bool:
    end_seq = engine.messages[receiver.first_message].end_seq
    return receiver.next_expected_seq >= end_seq or (
        receiver.abort_state != 0 and end_seq != MAX_SEQ
    )


@noinline_kernel
def deliver_messages(engine: Engine, receiver: Receiver) -> None:
    """End the messages that have arrived in order or, after an abort, all that remain."""
    if receiver.has_delivery_timer or not _can_end_message(engine, receiver):
        return
    message = engine.messages[receiver.first_message]
    if receiver.message_cursor == receiver.first_message:
        receiver.message_cursor = message.next
    receiver.first_message = message.next
    if _can_end_message(engine, receiver):
        receiver.has_delivery_timer = True
        receiver.reference_count += 1
        _schedule_continuation(engine, receiver, DELIVER_MESSAGES)
    if receiver.out_of_order_count == 0:  # The bitmap returns to the thread that allocated it.
        free_bitmap(engine, receiver)
    state = FINISHED if receiver.next_expected_seq >= message.end_seq else receiver.abort_state
    _end_message(engine, message, state)
    has_acks = is_set(engine.stacks[receiver.stack].on_ack)
    if receiver.abort_state or (not has_acks and engine.lookahead_ps == 0):
        connection = engine.connections[receiver.slot]  # No ACK will come to release the message.
        connection.acked = message.end_seq
        release_acked_messages(engine, connection)


@kernel
def _end_message(engine: Engine, message: Message, state: int) -> None:
    if message.tag != NULL_SLOT:
        application = engine.stacks[message.stack].application
        application.on_message_end(application, message.tag, state)
    elif engine.flows[message.flow].state == RUNNING:
        end_flow(engine, message.flow, state)


@noinline_kernel
def release_acked_messages(engine: Engine, connection: Connection) -> None:
    """Free the messages below `connection.acked`, and notify the flows that wait for their ACK."""
    while engine.messages[connection.first_message].end_seq <= connection.acked:
        index = connection.first_message
        message = engine.messages[index]
        if connection.message_cursor == index:
            connection.message_cursor = message.next
        connection.first_message, engine.messages[message.next].previous = message.next, NULL_SLOT
        free_slot(engine.message_pool, index)
        flow = engine.flows[message.flow]
        if message.tag == NULL_SLOT and flow.has_ack_dependents and flow.state == FINISHED:
            schedule_release(engine, message.flow, True)
            connection.reference_count += 1
            _schedule_continuation(engine, connection, RELEASE_MESSAGES)
            return


@kernel
def _schedule_continuation(engine: Engine, info: ConnectionInfo, kind: int) -> None:
    set_timer(engine, kind, info.slot, get_timer_identity(info.key, kind), engine.calendar.now_ps)
