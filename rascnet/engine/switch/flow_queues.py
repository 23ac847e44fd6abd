"""Deficit round robin (DRR) over the flow queues of one traffic class.

Whether a queue is empty is unpredictable, so this code avoids branches: it uses `select`, and
directs unneeded writes to NULL_SLOT.
"""

from rascnet.engine.events.event_heap import MAX_INSERTS_PER_EVENT
from rascnet.engine.events.timer_kinds import RESERVATION
from rascnet.engine.flow_records import OWN_QUEUE
from rascnet.engine.records import UNBOUNDED, ConnectionInfo, Packet
from rascnet.engine.state import (
    Engine,
    FlowQueue,
    enqueue_packet,
    get_connection_info,
    is_control_class,
)
from rascnet.engine.switch.modes import PortMode
from rascnet.jit import (
    I32,
    Span,
    copy_record,
    kernel,
    noinline_kernel,
    prefetch,
    select,
    zeros,
)
from rascnet.runtime.pool import NULL_SLOT, SlotQueue, copy_queue_slots, pop_slot, request_growth
from rascnet.runtime.rng import hash64

QUANTUM = 1 << 24
"""The deficit that a queue gains per round."""
_UNUSED = 0
_MAX_QUEUES_COMPARED = 16
_MAX_DIRECT_MAPPED = 1 << 21
"""Up to this length, the hash table has one entry per possible key."""


@kernel
def _set_packet_cost(packet: Packet, cost: int) -> None:
    """Store the DRR `cost` in `time_ps`, which a queued packet does not use."""
    packet.time_ps = cost


@kernel
def _get_packet_cost(packet: Packet) -> int:
    return packet.time_ps


@kernel
def push_to_flow_queue(engine: Engine, active_list: SlotQueue, packet: Packet) -> None:
    connection = get_connection_info(engine, packet)
    index = find_flow_queue(engine, _get_queue_key(engine, packet, connection))
    queue = engine.flow_queues[index]
    cost = int(packet.size * engine.cost_per_byte / connection.weight + 0.5)
    _set_packet_cost(packet, min(cost, QUANTUM))
    was_empty = queue.packets.first == NULL_SLOT
    enqueue_packet(engine, queue.packets, packet)
    queue.deficit = select(was_empty, QUANTUM, queue.deficit)
    queue.backlog_cost += _get_packet_cost(packet)
    _append_to_active_list(engine, active_list, index, was_empty)


@kernel
def pop_from_active_list(engine: Engine, active_list: SlotQueue) -> int:
    """Dequeue the next packet in DRR order, and return its index."""
    index = active_list.first
    queue = engine.flow_queues[index]
    packet_index = pop_slot(engine.calendar.pool, queue.packets)
    is_empty = queue.packets.first == NULL_SLOT
    deficit = queue.deficit - _get_packet_cost(engine.calendar.packets[packet_index])
    queue.backlog_cost -= _get_packet_cost(engine.calendar.packets[packet_index])
    queue.deficit = deficit + QUANTUM * (deficit <= 0)
    next_index = select(index == active_list.last, NULL_SLOT, queue.next)
    active_list.first = select(is_empty | (deficit <= 0), next_index, index)
    _append_to_active_list(engine, active_list, index, (deficit <= 0) & (not is_empty))
    return packet_index


@kernel
def evict_from_flow_queue(
    engine: Engine, active_list: SlotQueue, arrival: Packet, is_same_class: bool
) -> int:
    """Remove a packet of the longest queue in favour of `arrival`. Return its index or NULL_SLOT.

    Within the class of `arrival`, that queue must exceed the arrival's own by more than a quantum.
    """
    queue = _find_longest_queue(engine, active_list)
    if (
        is_same_class
        and queue.backlog_cost <= get_flow_queue(engine, arrival).backlog_cost + QUANTUM
    ):
        return NULL_SLOT
    has_one_packet = queue.packets.first == queue.packets.last
    packet_index = select(
        has_one_packet, engine.flow_queues[active_list.first].packets.first, queue.packets.first
    )
    if engine.calendar.packets[packet_index].flags & UNBOUNDED:  # Its transport assumes no loss.
        return NULL_SLOT
    if has_one_packet:
        return pop_from_active_list(engine, active_list)
    queue.backlog_cost -= _get_packet_cost(engine.calendar.packets[packet_index])
    return pop_slot(engine.calendar.pool, queue.packets)


@kernel
def _find_longest_queue(engine: Engine, active_list: SlotQueue) -> FlowQueue:
    longest = index = active_list.first
    for _ in range(_MAX_QUEUES_COMPARED):
        if index == active_list.last:
            break
        index = engine.flow_queues[index].next
        longest = select(
            engine.flow_queues[index].backlog_cost > engine.flow_queues[longest].backlog_cost,
            index,
            longest,
        )
    return engine.flow_queues[longest]


@kernel
def get_flow_queue(engine: Engine, packet: Packet) -> FlowQueue:
    key = _get_queue_key(engine, packet, get_connection_info(engine, packet))
    return engine.flow_queues[find_flow_queue(engine, key)]


@kernel
def _append_to_active_list(
    engine: Engine, active_list: SlotQueue, index: int, is_joining: bool
) -> None:
    is_list_empty = active_list.first == NULL_SLOT
    engine.flow_queues[
        select(is_joining & (not is_list_empty), active_list.last, NULL_SLOT)
    ].next = index
    active_list.first = select(is_joining & is_list_empty, index, active_list.first)
    active_list.last = select(is_joining, index, active_list.last)


@kernel
def _get_queue_key(engine: Engine, packet: Packet, connection: ConnectionInfo) -> int:
    """Return the hash key of the flow queue of `packet`. Keys are dense, so few collide."""
    key = select(
        connection.queue_id == OWN_QUEUE,
        engine.shared_queue_count + connection.slot,
        connection.queue_id,
    )
    key = select(is_control_class(engine, packet), 0, key + engine.control_class_count)
    return 1 + key * len(engine.ports) + packet.port


@kernel
def find_flow_queue(engine: Engine, key: int) -> int:
    """Return the index of the queue with `key`, creating it if needed."""
    queues = engine.flow_queues
    index, probe_count = key & (len(queues) - 1), 0
    while queues[index].key != key:
        if queues[index].key == _UNUSED and index != NULL_SLOT:
            queues[index].key = key
            engine.free_flow_queue_count -= 1
            if engine.free_flow_queue_count < 0:
                request_growth(engine.stop_request)
        else:
            probe_count += 1
            index = index ^ 1 if probe_count & 1 else hash64(key, probe_count) & (len(queues) - 1)
    return index


@kernel
def list_flow_queue_packets(
    engine: Engine, active_list: SlotQueue, packet_indices: Span[I32], count: int
) -> int:
    """Append the packets of `active_list` to `packet_indices[count:]`. Return the new count."""
    index = active_list.first
    while index != NULL_SLOT:
        count = copy_queue_slots(
            engine.calendar.pool, engine.flow_queues[index].packets, packet_indices, count
        )
        index = select(index == active_list.last, NULL_SLOT, engine.flow_queues[index].next)
    return count


def rebuild_flow_queues(engine: Engine) -> None:
    old, busy_count = engine.flow_queues, _count_busy_queues(engine)
    key_count = (1 + engine.shared_queue_count + engine.connection_pool.used_count) * len(
        engine.ports
    )
    min_length = max(3 * busy_count, min(5 * key_count // 4, _MAX_DIRECT_MAPPED), 4096)
    engine.flow_queues = zeros(FlowQueue, 1 << min_length.bit_length())
    eighths = 7 if key_count < len(engine.flow_queues) else 5  # A collision costs a cache miss.
    engine.free_flow_queue_count = eighths * len(engine.flow_queues) // 8 - MAX_INSERTS_PER_EVENT
    _rehash_busy_queues(engine, old)


@kernel
def _is_busy(engine: Engine, queue: FlowQueue) -> bool:
    """Other partitions may be up to one lookahead behind the calendar queue."""
    earliest_ps = max(engine.calendar.now_ps - engine.lookahead_ps, 0)
    return (queue.packets.first != NULL_SLOT) | (queue.backlog_cost > earliest_ps)


@noinline_kernel
def _count_busy_queues(engine: Engine) -> int:
    count = 0
    for queue in engine.flow_queues:
        count += _is_busy(engine, queue)
    return count


@noinline_kernel
def _rehash_busy_queues(engine: Engine, old: Span[FlowQueue]) -> None:
    for queue in old:
        if _is_busy(engine, queue):
            copy_record(engine.flow_queues[find_flow_queue(engine, queue.key)], queue)
    for active_list in engine.class_queues:
        index, last = active_list.first, active_list.last
        active_list.first = NULL_SLOT
        while index != NULL_SLOT:
            _append_to_active_list(
                engine, active_list, find_flow_queue(engine, old[index].key), True
            )
            index = select(index == last, NULL_SLOT, old[index].next)


@kernel
def prefetch_flow_queue(engine: Engine, event: Packet) -> None:
    connection = engine.connections[select(event.port < 0, NULL_SLOT, event.owner)]
    key = _get_queue_key(engine, event, connection) * (
        not (engine.port_mode == PortMode.RESERVED) & connection.is_single_packet
    )
    prefetch(engine.flow_queues[key & (len(engine.flow_queues) - 1)])


@kernel
def prefetch_next_reservation(engine: Engine, event: Packet) -> None:
    """Prefetch the packet that follows `event` in its flow queue."""
    connection = engine.connections[select(event.kind == RESERVATION, event.owner, NULL_SLOT)]
    key = _get_queue_key(engine, event, connection) * (event.kind == RESERVATION)
    packet_index = engine.flow_queues[key & (len(engine.flow_queues) - 1)].packets.first
    prefetch(engine.calendar.packets[packet_index])
    prefetch(engine.calendar.pool.next_slot.subspan(packet_index, 1))
