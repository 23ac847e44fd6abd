"""Ports that store packets in queues, and select the next one at each dequeue.

A dequeue has no visible effect until another packet is enqueued or a transmitted packet arrives. So
the port defers its dequeues until then, and a hop is still one event. In a partitioned run, an
arrival cannot reach the upstream port, so that port catches up at the end of each window.
"""

from rascnet.engine.events.timer_kinds import PORT_FREE
from rascnet.engine.network import (
    Port,
    get_bypass_limit_ps,
    get_serialisation_ps,
    set_bypass_limit_ps,
)
from rascnet.engine.programs.hooks import run_dequeue_hooks
from rascnet.engine.records import Packet
from rascnet.engine.state import (
    Engine,
    PortBuffer,
    get_stack,
    get_traffic_class,
    get_window_end_ps,
    is_control_class,
    set_timer,
)
from rascnet.engine.switch.admission import (
    mark_ecn,
)
from rascnet.engine.switch.class_queues import (
    get_class_queue,
    pop_packet,
    push_packet,
)
from rascnet.engine.switch.pfc import charge_ingress, discharge_ingress
from rascnet.engine.switch.transmission import drop_packet, transmit_packet
from rascnet.jit import Span, count_trailing_zeros, kernel, noinline_kernel, unlikely
from rascnet.runtime.rng import hash64

MAX_LAZY_PACKETS = 48
"""The limit on the deferred dequeues of one port."""


@kernel
def can_bypass_queue(port: Port, departure_ps: int, now_ps: int) -> bool:
    is_idle = (port.busy_until_ps <= now_ps) & (port.queued_ps == 0)
    return is_idle & (departure_ps - now_ps <= get_bypass_limit_ps(port))


@kernel
def transmit_or_enqueue(
    engine: Engine, port: Port, buffer: PortBuffer, packet: Packet, now_ps: int
) -> None:
    size_ps, traffic_class = (
        get_serialisation_ps(port, packet.size),
        get_traffic_class(engine, packet),
    )
    if not buffer.is_scheduled or (
        port.busy_until_ps <= now_ps and not buffer.paused_classes >> traffic_class & 1
    ):
        if unlikely(engine.has_port_hooks):
            run_dequeue_hooks(engine, packet, now_ps)
        transmit_packet(engine, port, packet, max(port.busy_until_ps, now_ps) + size_ps)
        if buffer.is_scheduled and not (buffer.paused_classes or buffer.aqm_threshold_ps == 0):
            buffer.peak_ps = max(buffer.peak_ps, size_ps)
            set_bypass_limit_ps(port, max(get_bypass_limit_ps(port), size_ps))
    elif (
        len(engine.ingress_counters)
        and traffic_class
        and not charge_ingress(engine, packet, traffic_class, now_ps)
    ):
        drop_packet(engine, packet)
    else:
        had_timer = _needs_timer(buffer)
        push_packet(engine, packet, traffic_class)
        port.queued_ps += size_ps
        buffer.control_queue_ps += size_ps * (traffic_class < engine.control_class_count)
        if _needs_timer(buffer) and not had_timer:
            schedule_port_timer(engine, packet.port, now_ps)


@kernel
def account_dequeue(
    engine: Engine, port: Port, buffer: PortBuffer, packet: Packet, now_ps: int
) -> int:
    """Update the port's counters for the removal of `packet`. Return its serialisation time."""
    size_ps, is_control = get_serialisation_ps(port, packet.size), is_control_class(engine, packet)
    port.queued_ps -= size_ps
    buffer.control_queue_ps -= size_ps * is_control
    if len(engine.ingress_counters):
        discharge_ingress(engine, packet, get_traffic_class(engine, packet), now_ps)
    return size_ps


@kernel
def get_sendable_classes(buffer: PortBuffer) -> int:
    return buffer.backlogged_classes & ~buffer.paused_classes


@kernel
def _select_next_class(engine: Engine, buffer: PortBuffer) -> int:
    """Return the highest sendable class, skipping control once its burst limit is reached."""
    classes = get_sendable_classes(buffer)
    if engine.max_control_burst:
        classes -= classes & (classes > 1) & (buffer.control_burst == engine.max_control_burst)
        buffer.control_burst = (buffer.control_burst + 1) * (classes & (classes > 1))
    return count_trailing_zeros(classes)


@kernel
def _needs_timer(buffer: PortBuffer) -> bool:
    return (buffer.packet_count > buffer.lazy_dequeue_limit) & (get_sendable_classes(buffer) != 0)


@kernel
def dequeue_if_due(engine: Engine, index: int, now_ps: int) -> None:
    """Perform the deferred dequeues of port `index`, if it has any."""
    port = engine.ports[index]
    if (port.busy_until_ps <= now_ps) & (port.queued_ps != 0):
        dequeue_due_packets(engine, index, now_ps)


@noinline_kernel
def dequeue_due_packets(engine: Engine, index: int, now_ps: int) -> None:
    """Transmit the packets of port `index` whose transmission starts by `now_ps`."""
    port, buffer = engine.ports[index], engine.buffers[index]
    if buffer.is_down:
        _drop_queued_packet(engine, index, now_ps)
        return
    was_due = port.busy_until_ps <= now_ps
    while (get_sendable_classes(buffer) != 0) & (port.busy_until_ps <= now_ps):
        traffic_class = _select_next_class(engine, buffer)
        packet = pop_packet(engine, index, traffic_class)
        size_ps = account_dequeue(engine, port, buffer, packet, now_ps)
        if port.queued_ps >= buffer.aqm_threshold_ps and get_stack(engine, packet).marks_at_dequeue:
            mark_ecn(engine, packet, get_class_queue(engine, index, traffic_class).bytes)
        if unlikely(engine.has_port_hooks):
            run_dequeue_hooks(engine, packet, port.busy_until_ps)
        transmit_packet(engine, port, packet, port.busy_until_ps + size_ps)
    if _needs_timer(buffer) & was_due:
        schedule_port_timer(engine, index, now_ps)


@noinline_kernel
def _drop_queued_packet(engine: Engine, index: int, now_ps: int) -> None:
    """Drop one packet of port `index`, whose link is down, and schedule the next drop."""
    port, buffer = engine.ports[index], engine.buffers[index]
    if buffer.backlogged_classes:
        engine.calendar.now_ps = now_ps
        packet = pop_packet(engine, index, count_trailing_zeros(buffer.backlogged_classes))
        account_dequeue(engine, port, buffer, packet, now_ps)
        drop_packet(engine, packet)
        set_timer(engine, PORT_FREE, index, hash64(~engine.seed, index), now_ps)


@noinline_kernel
def schedule_port_timer(engine: Engine, index: int, now_ps: int) -> None:
    """Schedule a PORT_FREE event for the next dequeue of port `index`."""
    port, buffer = engine.ports[index], engine.buffers[index]
    due_ps = port.busy_until_ps = max(port.busy_until_ps, now_ps)
    if buffer.defers_to_window_end:
        due_ps = get_window_end_ps(engine, due_ps) - 1
        if due_ps == buffer.timer_ps:
            return
        buffer.timer_ps = due_ps
    set_timer(engine, PORT_FREE, index, hash64(~engine.seed, index), due_ps).node = buffer.node


@noinline_kernel
def dequeue_all_due_packets(engine: Engine, indices: Span[int], now_ps: int) -> bool:
    """Perform the deferred dequeues of the ports `indices`. Return False on a stop request."""
    for index in indices:
        dequeue_due_packets(engine, index, now_ps)
        if engine.stop_request.is_requested:
            return False
    return True
