"""Prefetch the queue state of upcoming events, when that state exceeds the CPU cache.

A port points to its queue, and the queue to a packet. Each pass over a batch of events prefetches
the records that the next pass reads.
"""

from rascnet.engine.events.calendar_queue import get_sorted_event
from rascnet.engine.events.timer_kinds import PORT_FREE
from rascnet.engine.records import ARRIVED, CONTROL, DATA, HAS_CACHED_ROUTE, Packet
from rascnet.engine.state import Engine, get_class_count, get_upstream_port
from rascnet.engine.switch.class_queues import get_class_queue
from rascnet.engine.switch.flow_queues import prefetch_flow_queue, prefetch_next_reservation
from rascnet.engine.switch.modes import PortMode, has_flow_queues
from rascnet.jit import is_set, kernel, noinline_kernel, prefetch, select
from rascnet.runtime.pool import NULL_SLOT, get_used_count

PREFETCH_BATCH = 32
"""The state of a larger batch would exceed the L1 cache."""
_CACHED_PACKETS = 1 << 14


@kernel
def exceeds_cpu_cache(engine: Engine) -> bool:
    is_large = has_flow_queues(engine) or get_used_count(engine.calendar.pool) > _CACHED_PACKETS
    return engine.port_mode >= PortMode.RESERVED and is_large


@noinline_kernel
def prefetch_queues(engine: Engine) -> None:
    calendar = engine.calendar
    start = max(calendar.prefetched_count, calendar.dispatched_count)
    calendar.prefetched_count = stop = min(start + PREFETCH_BATCH, calendar.sorted_count)
    if is_set(calendar.mailboxes) and not has_flow_queues(engine):  # The ports are in the cache.
        for index in range(start, stop):
            _prefetch_first_packets(engine, _get_event_port(get_sorted_event(calendar, index)))
        return
    for index in range(start, stop):
        prefetch(get_sorted_event(calendar, min(index + PREFETCH_BATCH, calendar.sorted_count - 1)))
        _prefetch_records(engine, get_sorted_event(calendar, index))
    for index in range(start, stop):
        _prefetch_queue_heads(engine, get_sorted_event(calendar, index))


@noinline_kernel
def prefetch_connections(engine: Engine) -> None:
    """Prefetch the routes and endpoints of the open bucket, which a partition does not contain."""
    calendar = engine.calendar
    for index in range(calendar.sorted_count):
        event = get_sorted_event(calendar, index)
        is_cached = event.flags & HAS_CACHED_ROUTE != 0
        route_index = select(is_cached, event.label + event.hop_count + 1, 0)
        prefetch(engine.cached_routes.subspan(route_index, 0))
        prefetch(engine.routes.nodes[select(is_cached, 0, max(event.waypoint, 0))])
        prefetch(engine.connections[_get_arrival_slot(event, CONTROL)])
        prefetch(engine.receivers[_get_arrival_slot(event, DATA)])


@kernel
def _get_event_port(event: Packet) -> int:
    return select(event.kind == PORT_FREE, event.owner, max(event.port, 0))


@kernel
def _get_arrival_slot(event: Packet, kind: int) -> int:
    return select((event.port == ARRIVED) & (event.kind == kind), event.owner, NULL_SLOT)


@kernel
def _prefetch_records(engine: Engine, event: Packet) -> None:
    output_port = _get_event_port(event)
    prefetch(engine.ports[output_port])
    if has_flow_queues(engine):
        prefetch_flow_queue(engine, event)
    if engine.port_mode != PortMode.RESERVED:
        upstream_port = get_upstream_port(engine, event)
        prefetch(engine.connections[_get_arrival_slot(event, CONTROL)])
        prefetch(engine.receivers[_get_arrival_slot(event, DATA)])
        prefetch(engine.ports[upstream_port])
        for port in (output_port, upstream_port):
            prefetch(engine.buffers[port])
            prefetch(get_class_queue(engine, port, 0))


@kernel
def _prefetch_queue_heads(engine: Engine, event: Packet) -> None:
    if engine.port_mode == PortMode.RESERVED:
        prefetch_next_reservation(engine, event)
    elif not has_flow_queues(engine):
        _prefetch_first_packets(engine, _get_event_port(event))
        _prefetch_first_packets(engine, get_upstream_port(engine, event))


@kernel
def _prefetch_first_packets(engine: Engine, port: int) -> None:
    calendar = engine.calendar
    first = get_class_queue(engine, port, 0).first
    second = get_class_queue(engine, port, get_class_count(engine) - 1).first
    prefetch(calendar.packets[first])
    prefetch(calendar.packets[second])
    prefetch(calendar.pool.next_slot.subspan(first, 1))
    prefetch(calendar.pool.next_slot.subspan(second, 1))
