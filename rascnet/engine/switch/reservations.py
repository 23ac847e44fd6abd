"""Round robin over unbounded per-flow queues, by reserving departure times.

With one packet per round, the heads of the flow queues depart in FIFO order. So a packet reserves
its departure when its predecessor in the flow queue starts transmission.
"""

from rascnet.engine.events.calendar_queue import schedule_event
from rascnet.engine.events.timer_kinds import RESERVATION
from rascnet.engine.network import (
    Port,
    get_bypass_limit_ps,
    get_serialisation_ps,
    set_bypass_limit_ps,
)
from rascnet.engine.records import DATA, NEVER, Packet
from rascnet.engine.state import (
    Engine,
    FlowQueue,
    dequeue_packet,
    enqueue_packet,
    get_connection_info,
)
from rascnet.engine.switch.flow_queues import get_flow_queue
from rascnet.engine.switch.transmission import transmit_packet
from rascnet.jit import kernel, select
from rascnet.runtime.pool import NULL_SLOT


@kernel
def _get_next_reservation_ps(queue: FlowQueue) -> int:
    """Return when the queue's next packet may reserve, or NEVER while a RESERVATION is pending."""
    return queue.backlog_cost


@kernel
def _set_next_reservation_ps(queue: FlowQueue, time_ps: int) -> None:
    queue.backlog_cost = time_ps


@kernel
def reserve_departure(engine: Engine, port: Port, packet: Packet, now_ps: int) -> None:
    """Transmit `packet` if it heads its flow queue. Otherwise queue it behind its predecessor."""
    size_ps = get_serialisation_ps(port, packet.size)
    start_ps, is_due = max(port.busy_until_ps, now_ps), packet.kind == RESERVATION
    port.queued_ps += select(is_due, 0, size_ps)
    occupancy_ps = start_ps - now_ps + port.queued_ps
    if occupancy_ps > get_bypass_limit_ps(port):
        engine.buffers[packet.port].peak_ps = occupancy_ps
        set_bypass_limit_ps(port, occupancy_ps)
    if get_connection_info(engine, packet).is_single_packet:  # It needs no flow queue.
        port.queued_ps -= size_ps
        transmit_packet(engine, port, packet, start_ps + size_ps)
        return
    queue = get_flow_queue(engine, packet)
    if is_due | (_get_next_reservation_ps(queue) <= now_ps):
        port.queued_ps -= size_ps
        _set_next_reservation_ps(queue, start_ps)
        packet.kind = DATA
        transmit_packet(engine, port, packet, start_ps + size_ps)
        if queue.packets.first != NULL_SLOT:
            _schedule_reservation(engine, queue, dequeue_packet(engine, queue.packets))
    elif _get_next_reservation_ps(queue) != NEVER:
        _schedule_reservation(engine, queue, packet)
    else:
        enqueue_packet(engine, queue.packets, packet)


@kernel
def _schedule_reservation(engine: Engine, queue: FlowQueue, packet: Packet) -> None:
    packet.kind = RESERVATION
    schedule_event(engine.calendar, packet, _get_next_reservation_ps(queue))
    _set_next_reservation_ps(queue, NEVER)
