"""The strict-priority traffic classes of a scheduled port."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.records import UNBOUNDED, Packet
from rascnet.engine.state import (
    ClassQueue,
    Engine,
    enqueue_packet,
    get_class_count,
    get_traffic_class,
)
from rascnet.engine.switch.flow_queues import (
    evict_from_flow_queue,
    list_flow_queue_packets,
    pop_from_active_list,
    push_to_flow_queue,
)
from rascnet.engine.switch.modes import has_flow_queues
from rascnet.jit import (
    I32,
    Span,
    as_array,
    bit_length,
    is_set,
    kernel,
    noinline_kernel,
    prefetch,
    to_span,
)
from rascnet.runtime.pool import NULL_SLOT, copy_queue_slots, pop_slot


@kernel
def get_class_queue(engine: Engine, port: int, traffic_class: int) -> ClassQueue:
    return engine.class_queues[port * get_class_count(engine) + traffic_class]


@kernel
def push_packet(engine: Engine, packet: Packet, traffic_class: int) -> None:
    class_queue, buffer = (
        get_class_queue(engine, packet.port, traffic_class),
        engine.buffers[packet.port],
    )
    if has_flow_queues(engine):
        push_to_flow_queue(engine, class_queue, packet)
    elif is_set(engine.pifo):
        engine.pifo.push(engine, class_queue, packet)
    else:
        enqueue_packet(engine, class_queue, packet)
    buffer.backlogged_classes |= 1 << traffic_class
    buffer.packet_count += 1
    class_queue.bytes += packet.size


@kernel
def pop_packet(engine: Engine, port: int, traffic_class: int) -> Packet:
    class_queue = get_class_queue(engine, port, traffic_class)
    if has_flow_queues(engine):
        packet_index = pop_from_active_list(engine, class_queue)
    elif is_set(engine.pifo):
        packet_index = engine.pifo.pop(engine, class_queue)
    else:
        packet_index = pop_slot(engine.calendar.pool, class_queue)
        prefetch(engine.calendar.packets[class_queue.first])
        prefetch(engine.calendar.pool.next_slot.subspan(class_queue.first, 0))
    _record_removal(engine, port, traffic_class, engine.calendar.packets[packet_index].size)
    return engine.calendar.packets[packet_index]


@kernel
def _record_removal(engine: Engine, port: int, traffic_class: int, size_bytes: int) -> None:
    class_queue = get_class_queue(engine, port, traffic_class)
    class_queue.bytes -= size_bytes
    engine.buffers[port].backlogged_classes ^= (class_queue.first == NULL_SLOT) << traffic_class
    engine.buffers[port].packet_count -= 1


@noinline_kernel
def evict_packet(engine: Engine, packet: Packet) -> int:
    """Remove a queued packet that `packet` may displace. Return its index or NULL_SLOT."""
    own_class, port = get_traffic_class(engine, packet), packet.port
    traffic_class = bit_length(engine.buffers[port].backlogged_classes) - 1
    if traffic_class < own_class:
        return NULL_SLOT
    class_queue, packet_index = get_class_queue(engine, port, traffic_class), NULL_SLOT
    if has_flow_queues(engine):
        packet_index = evict_from_flow_queue(
            engine, class_queue, packet, traffic_class == own_class
        )
    elif is_set(engine.pifo):
        packet_index = engine.pifo.evict(engine, class_queue, traffic_class == own_class)
    elif (
        traffic_class > own_class
        and not engine.calendar.packets[class_queue.first].flags & UNBOUNDED
    ):
        packet_index = pop_slot(engine.calendar.pool, class_queue)
    if packet_index != NULL_SLOT:
        _record_removal(engine, port, traffic_class, engine.calendar.packets[packet_index].size)
    return packet_index


def copy_queued_packets(engine: Engine, port: int) -> NDArray[Any]:
    """Return a copy of the packets queued at `port`."""
    packet_indices = to_span(
        I32, np.empty(as_array(engine.buffers)["packet_count"][port], np.int32)
    )
    _list_packet_indices(engine, port, packet_indices)
    return np.asarray(as_array(engine.calendar.packets)[as_array(packet_indices)])


@noinline_kernel
def _list_packet_indices(engine: Engine, port: int, packet_indices: Span[I32]) -> None:
    count = 0
    for class_queue in engine.class_queues.subspan(
        port * get_class_count(engine), get_class_count(engine)
    ):
        if has_flow_queues(engine):
            count = list_flow_queue_packets(engine, class_queue, packet_indices, count)
        elif is_set(engine.pifo):
            count = engine.pifo.list_packets(engine, class_queue, packet_indices, count)
        else:
            count = copy_queue_slots(engine.calendar.pool, class_queue, packet_indices, count)
