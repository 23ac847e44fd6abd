"""Push-in first-out queues (Sivaraman and others, 2016), ordered by a scheduler's `rank` hook.

Each traffic class of a port has one tree ordered by rank and, if the scheduler `keeps_flow_order`,
one ordered by connection. `ClassQueue.first` and `last` are their roots. With `rank_sender`, each
active list of a NIC is a tree too, whose root is its `first`.
"""

from rascnet.engine.records import DATA, NEVER, UNBOUNDED, Connection, Packet
from rascnet.engine.state import ClassQueue, Engine, Pifo, is_control_class
from rascnet.jit import I32, Span, get_record_index, kernel, noinline_kernel
from rascnet.runtime.pool import (
    NULL_SLOT,
    Pool,
    SlotQueue,
    allocate_slot,
    free_slot,
)
from rascnet.runtime.treap import (
    LEFT,
    RIGHT,
    find_end_node,
    find_lower_bound,
    insert_node,
    remove_node,
)


def create_pifo(engine: Engine, pool: Pool) -> Pifo:
    pifo = Pifo(pool=pool, push=push_packet, pop=pop_packet, evict=evict_packet)
    pifo.list_packets = list_packets
    if hasattr(engine.scheduler, "rank_sender"):
        pifo.push_sender, pifo.pop_sender = push_sender, pop_sender
        engine.connection_pool.attach(pifo, "senders")
    for field in ("by_rank", "by_connection", "packet_indices"):
        pool.attach(pifo, field)
    return pifo


@noinline_kernel
def push_packet(engine: Engine, queue: ClassQueue, packet: Packet) -> None:
    pifo, index = engine.pifo, allocate_slot(engine.pifo.pool)
    pifo.packet_indices[index] = get_record_index(engine.calendar.packets, packet)
    pifo.arrival_count += 1
    node = pifo.by_rank[index]
    node.key = -NEVER if is_control_class(engine, packet) else pifo.arrival_rank
    node.serial = pifo.arrival_count
    queue.first = insert_node(pifo.by_rank, queue.first, index)
    if engine.scheduler.keeps_flow_order:
        node = pifo.by_connection[index]
        node.key = packet.owner if packet.kind == DATA else -pifo.arrival_count
        node.serial = pifo.arrival_count
        queue.last = insert_node(pifo.by_connection, queue.last, index)


@noinline_kernel
def pop_packet(engine: Engine, queue: ClassQueue) -> int:
    """Remove the packet of the lowest rank, or its connection's oldest. Return its index."""
    pifo = engine.pifo
    index = find_end_node(pifo.by_rank, queue.first, LEFT)
    if engine.scheduler.keeps_flow_order:
        index = find_lower_bound(pifo.by_connection, queue.last, pifo.by_connection[index].key, 0)
    return _remove_entry(engine, queue, index)


@noinline_kernel
def evict_packet(engine: Engine, queue: ClassQueue, is_same_class: bool) -> int:
    """Remove the packet of the highest rank, unless it outranks the arrival. Return its index."""
    pifo = engine.pifo
    index = find_end_node(pifo.by_rank, queue.first, RIGHT)
    is_exempt = engine.calendar.packets[pifo.packet_indices[index]].flags & UNBOUNDED
    if is_exempt or (is_same_class and pifo.by_rank[index].key <= pifo.arrival_rank):
        return NULL_SLOT
    return _remove_entry(engine, queue, index)


@kernel
def _remove_entry(engine: Engine, queue: ClassQueue, index: int) -> int:
    pifo = engine.pifo
    queue.first = remove_node(pifo.by_rank, queue.first, index)
    if engine.scheduler.keeps_flow_order:
        queue.last = remove_node(pifo.by_connection, queue.last, index)
    free_slot(pifo.pool, index)
    return pifo.packet_indices[index]


@noinline_kernel
def list_packets(engine: Engine, queue: ClassQueue, packet_indices: Span[I32], count: int) -> int:
    """Write the packets of `queue` to `packet_indices[count:]`, by rank. Return the new count."""
    nodes = engine.pifo.by_rank
    index = find_end_node(nodes, queue.first, LEFT) if queue.first != NULL_SLOT else NULL_SLOT
    while index != NULL_SLOT:
        packet_indices[count], count = engine.pifo.packet_indices[index], count + 1
        index = find_lower_bound(nodes, queue.first, nodes[index].key, nodes[index].serial + 1)
    return count


@noinline_kernel
def push_sender(engine: Engine, active_list: SlotQueue, connection: Connection) -> None:
    pifo = engine.pifo
    pifo.arrival_count += 1
    node = pifo.senders[connection.slot]
    node.key = engine.scheduler.rank_sender(engine.scheduler, connection)
    node.serial = pifo.arrival_count
    active_list.first = insert_node(pifo.senders, active_list.first, connection.slot)


@noinline_kernel
def pop_sender(engine: Engine, active_list: SlotQueue) -> int:
    """Remove the connection of the lowest rank from a NIC's `active_list`. Return its slot."""
    slot = find_end_node(engine.pifo.senders, active_list.first, LEFT)
    active_list.first = remove_node(engine.pifo.senders, active_list.first, slot)
    return slot
