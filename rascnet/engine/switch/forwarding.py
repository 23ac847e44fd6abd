"""Forward a packet one hop: the FIFO fast path, and admission to the other disciplines.

A FIFO port computes a packet's departure time at enqueue, so a hop is one event. FIFO and scheduled
ports apply the same admission rule.
"""

from rascnet.engine.network import (
    Port,
    convert_time_to_bytes,
    get_serialisation_ps,
)
from rascnet.engine.programs.hooks import run_dequeue_hooks
from rascnet.engine.records import UNBOUNDED, Packet
from rascnet.engine.state import (
    Engine,
    PortBuffer,
    get_stack,
    get_traffic_class,
    is_control_class,
)
from rascnet.engine.switch.admission import (
    get_shared_limit_ps,
    is_admitted,
    is_lost,
    mark_ecn,
    swap_with_tail,
    trim_packet,
)
from rascnet.engine.switch.class_queues import (
    evict_packet,
    get_class_queue,
)
from rascnet.engine.switch.modes import PortMode
from rascnet.engine.switch.reservations import reserve_departure
from rascnet.engine.switch.scheduled import (
    account_dequeue,
    can_bypass_queue,
    dequeue_due_packets,
    get_sendable_classes,
    transmit_or_enqueue,
)
from rascnet.engine.switch.transmission import drop_packet, transmit_packet
from rascnet.jit import kernel, likely, noinline_kernel, unlikely
from rascnet.runtime.pool import NULL_SLOT

_MAX_EVICTIONS = 8
_CONTROL_QUEUE_FACTOR = 2
"""The size of the control queue, in data queues, as in htsim."""


@kernel
def forward_packet(engine: Engine, port: Port, packet: Packet, now_ps: int) -> None:
    """Transmit, enqueue or drop `packet` at its output `port`."""
    departure_ps = max(port.busy_until_ps, now_ps) + get_serialisation_ps(port, packet.size)
    if likely(departure_ps - now_ps <= port.fast_path_limit_ps):
        transmit_packet(engine, port, packet, departure_ps)
    elif engine.port_mode == PortMode.RESERVED:
        reserve_departure(engine, port, packet, now_ps)
    elif can_bypass_queue(port, departure_ps, now_ps):
        if unlikely(engine.has_port_hooks):
            run_dequeue_hooks(engine, packet, now_ps)
        transmit_packet(engine, port, packet, departure_ps)
    else:
        _admit_packet(engine, port, packet, now_ps)


@noinline_kernel
def _admit_packet(engine: Engine, port: Port, packet: Packet, now_ps: int) -> None:
    if engine.port_mode == PortMode.CREDITS:
        engine.credits.enqueue_packet(engine, packet, now_ps)
        return
    buffer = engine.buffers[packet.port]
    if port.busy_until_ps <= now_ps and get_sendable_classes(buffer):
        dequeue_due_packets(engine, packet.port, now_ps)
    engine.calendar.now_ps = now_ps
    if buffer.is_down or is_lost(engine, packet) or not is_admitted(engine, packet, now_ps):
        drop_packet(engine, packet)
    elif not is_control_class(engine, packet) and _admit_data_packet(
        engine, port, buffer, packet, now_ps
    ):
        transmit_or_enqueue(engine, port, buffer, packet, now_ps)
    else:
        _enqueue_control_or_drop(engine, port, buffer, packet, now_ps)


@kernel
def _admit_data_packet(
    engine: Engine, port: Port, buffer: PortBuffer, packet: Packet, now_ps: int
) -> bool:
    ahead_ps = max(port.busy_until_ps - now_ps, 0) + port.queued_ps - buffer.control_queue_ps
    occupancy_ps, limit_ps = ahead_ps + get_serialisation_ps(port, packet.size), buffer.limit_ps
    if occupancy_ps > buffer.aqm_threshold_ps and buffer.uses_shared_buffer:
        limit_ps = get_shared_limit_ps(engine, packet.port, ahead_ps, now_ps)
    if occupancy_ps > limit_ps and not packet.flags & UNBOUNDED:
        if buffer.is_scheduled:
            occupancy_ps -= _evict_packets(engine, packet, occupancy_ps - limit_ps, now_ps)
        if occupancy_ps > limit_ps:
            swap_with_tail(engine, packet)
            return False
    if occupancy_ps > buffer.aqm_threshold_ps and not get_stack(engine, packet).marks_at_dequeue:
        mark_ecn(engine, packet, _get_bytes_ahead(engine, port, packet, ahead_ps))
    buffer.peak_ps = max(buffer.peak_ps, occupancy_ps)
    if not buffer.is_scheduled:
        port.fast_path_limit_ps = min(buffer.peak_ps, buffer.limit_ps, buffer.aqm_threshold_ps)
    return True


@kernel
def _get_bytes_ahead(engine: Engine, port: Port, packet: Packet, ahead_ps: int) -> int:
    """Return the backlog that `packet` finds in its own traffic class."""
    if engine.priority_count > 1:
        return get_class_queue(engine, packet.port, get_traffic_class(engine, packet)).bytes
    return convert_time_to_bytes(port, ahead_ps)


@kernel
def _enqueue_control_or_drop(
    engine: Engine, port: Port, buffer: PortBuffer, packet: Packet, now_ps: int
) -> None:
    """Enqueue a control packet or a trimmed header in the control queue, or drop `packet`."""
    is_forwarded = is_control_class(engine, packet) or trim_packet(engine, packet)
    control_ps = buffer.control_queue_ps + get_serialisation_ps(port, packet.size)
    if is_forwarded and control_ps // _CONTROL_QUEUE_FACTOR <= buffer.limit_ps:
        transmit_or_enqueue(engine, port, buffer, packet, now_ps)
    else:
        drop_packet(engine, packet)


@noinline_kernel
def _evict_packets(engine: Engine, packet: Packet, needed_ps: int, now_ps: int) -> int:
    """Evict packets that `packet` may displace, to free `needed_ps`. Return the time freed."""
    port, buffer, freed_ps = engine.ports[packet.port], engine.buffers[packet.port], 0
    for _ in range(_MAX_EVICTIONS):
        packet_index = evict_packet(engine, packet) if freed_ps < needed_ps else NULL_SLOT
        if packet_index == NULL_SLOT:
            break
        freed_ps += account_dequeue(
            engine, port, buffer, engine.calendar.packets[packet_index], now_ps
        )
        _enqueue_control_or_drop(
            engine, port, buffer, engine.calendar.packets[packet_index], now_ps
        )
    return freed_ps
