"""The event loop, and the dispatch of each event kind."""

from rascnet.engine.connections import release_at_receiver, release_at_sender, retire_datagram
from rascnet.engine.endpoints import (
    handle_connection_timer,
    handle_notice,
    handle_receiver_timer,
    receive_ack,
    receive_data,
    start_flow,
)
from rascnet.engine.events.calendar_queue import (
    CalendarQueue,
    flush_insert_buffer,
    free_packet,
    get_sorted_event,
    is_heap_event_next,
    open_next_bucket,
    pop_heap,
)
from rascnet.engine.events.sorting import PACKET_INDEX_MASK
from rascnet.engine.events.timer_kinds import (
    APPLICATION_TIMER,
    CANCEL,
    CREDIT,
    DEADLINE_TIMER,
    DELIVER_MESSAGES,
    DELIVERY_NOTICE,
    DROP_NOTICE,
    IDLE_TIMER,
    NEXT_START,
    NIC_FREE,
    PAUSE,
    PORT_FREE,
    RECEIVER_TIMER,
    RELEASE,
    RELEASE_MESSAGES,
    START,
    TRIM_NOTICE,
    WAKE_TIMER,
)
from rascnet.engine.flows import STILL_WAITING, cancel_dependent, release_dependent, schedule_start
from rascnet.engine.messages import deliver_messages, release_acked_messages
from rascnet.engine.nic.scheduler import serve_nic, toggle_nic_pause
from rascnet.engine.records import (
    ARRIVED,
    BROADCAST,
    CONTROL,
    DATA,
    HAS_HOP_HOOK,
    ROUTED_PER_HOP,
    TRACED,
    Packet,
)
from rascnet.engine.state import END_OF_STARTS, Engine, get_stack, get_upstream_port, set_timer
from rascnet.engine.switch.broadcast import forward_broadcast
from rascnet.engine.switch.forwarding import forward_packet
from rascnet.engine.switch.hop_routing import route_and_trace_packet
from rascnet.engine.switch.pfc import toggle_port_pause
from rascnet.engine.switch.prefetch import (
    PREFETCH_BATCH,
    exceeds_cpu_cache,
    prefetch_connections,
    prefetch_queues,
)
from rascnet.engine.switch.scheduled import dequeue_due_packets, dequeue_if_due, schedule_port_timer
from rascnet.engine.switch.transmission import drop_packet
from rascnet.jit import is_set, kernel, likely, noinline_kernel, prefetch, select, unlikely

_PORT_SHIFT = 32


@noinline_kernel
def run_events(engine: Engine, until_ps: int, max_events: int) -> int:
    """Handle the events due by `until_ps` and return their count. A later call resumes exactly.

    The loop returns early after `max_events`, or on a stop request.
    """
    calendar, handled = engine.calendar, 0
    while handled < max_events and not engine.stop_request.is_requested:
        if calendar.dispatched_count == calendar.sorted_count:
            flush_insert_buffer(calendar)
            if engine.stop_request.is_requested:
                break
            _open_bucket(engine, until_ps)
        if is_heap_event_next(calendar):
            if calendar.heap_due_ps > until_ps:
                break
            step = _encode_step(calendar, pop_heap(calendar))
        elif get_sorted_event(calendar, calendar.dispatched_count).time_ps > until_ps:
            break
        else:
            step = calendar.order[calendar.dispatched_count]
            calendar.dispatched_count += 1
        handled += _dispatch_bucket(engine, step, until_ps, max_events - handled)
    return handled


@noinline_kernel
def _open_bucket(engine: Engine, until_ps: int) -> None:
    calendar, ports = engine.calendar, engine.ports
    order = calendar.order.subspan(0, open_next_bucket(calendar, until_ps))
    for index in range(len(order)):
        order[index] = _encode_step(calendar, order[index] & PACKET_INDEX_MASK)
        prefetch(ports[max(order[index] >> _PORT_SHIFT, 0)])
    if len(order) == 0:
        return
    if is_set(calendar.mailboxes):
        prefetch_connections(engine)
    if is_set(engine.credits):
        engine.credits.prefetch_bucket(engine)


@kernel
def _encode_step(calendar: CalendarQueue, packet_index: int) -> int:
    """Pack an event's action and `packet_index` into one word, so dispatch needs no load."""
    return _get_action(calendar.packets[packet_index]) << _PORT_SHIFT | packet_index


@kernel
def _get_action(event: Packet) -> int:
    """Return the output port of `event` or, if it has arrived, the complement of its kind."""
    return select(event.port == ARRIVED, ~event.kind, event.port)


@kernel
def _dispatch_bucket(engine: Engine, step: int, until_ps: int, max_events: int) -> int:
    """Dispatch `step` and the sorted events before the next heap event. Return their count."""
    calendar = engine.calendar
    first = index = calendar.dispatched_count
    stop = min(calendar.sorted_count, first + max_events - 1)
    if exceeds_cpu_cache(engine):
        stop = min(stop, first + PREFETCH_BATCH - 1)
        if calendar.prefetched_count < min(first + PREFETCH_BATCH // 2, calendar.sorted_count):
            prefetch_queues(engine)
    if stop > first and get_sorted_event(calendar, stop - 1).time_ps > until_ps:
        stop = first
    event = calendar.packets[step & PACKET_INDEX_MASK]
    while True:
        now_ps = event.time_ps
        _dispatch_event(engine, event, step >> _PORT_SHIFT, now_ps)
        if unlikely(index == stop):
            break
        step, event = calendar.order[index], get_sorted_event(calendar, index)
        if unlikely(event.time_ps >= calendar.heap_due_ps) or unlikely(
            engine.stop_request.is_requested
        ):
            break
        index += 1
    calendar.dispatched_count, calendar.now_ps = index, now_ps
    return 1 + index - first


@kernel
def _dispatch_event(engine: Engine, event: Packet, action: int, now_ps: int) -> None:
    if unlikely(engine.dequeues_at_arrival):
        dequeue_if_due(engine, get_upstream_port(engine, event), now_ps)
    if event.flags & (HAS_HOP_HOOK | ROUTED_PER_HOP | TRACED):
        if event.flags & HAS_HOP_HOOK:
            stack = get_stack(engine, event)
            stack.on_hop(stack.transport, event)
        if unlikely(event.flags & (ROUTED_PER_HOP | TRACED) != 0):
            if not route_and_trace_packet(engine, event, now_ps):
                engine.calendar.now_ps = now_ps
                _free_input_buffer(engine, event, now_ps)
                drop_packet(engine, event)
                return
            action = _get_action(event)
    if likely(action >= 0):
        forward_packet(engine, engine.ports[action], event, now_ps)
    else:
        engine.calendar.now_ps = now_ps
        _handle_local_event(engine, event, ~action, now_ps)


@kernel
def _handle_local_event(engine: Engine, event: Packet, kind: int, now_ps: int) -> None:
    if kind == DATA:
        _free_input_buffer(engine, event, now_ps)
        receive_data(engine, engine.receivers[event.owner], event, now_ps)
        return
    if kind == CONTROL:
        _free_input_buffer(engine, event, now_ps)
        receive_ack(engine, engine.connections[event.owner], event, now_ps)
    elif kind == CREDIT or (kind == PORT_FREE and is_set(engine.credits)):
        engine.credits.handle_event(engine, event, now_ps)
    elif kind == PORT_FREE:
        dequeue_due_packets(engine, event.owner, now_ps)
    elif kind == NIC_FREE:
        serve_nic(engine, event.owner, now_ps)
    elif kind == WAKE_TIMER or kind == DEADLINE_TIMER or kind == IDLE_TIMER:
        handle_connection_timer(engine, engine.connections[event.owner], event, now_ps)
    else:
        _handle_rare_event(engine, event, kind, now_ps)
    free_packet(engine.calendar, event)


@kernel
def _free_input_buffer(engine: Engine, packet: Packet, now_ps: int) -> None:
    if unlikely(is_set(engine.credits)):
        engine.credits.handle_event(engine, packet, now_ps)


@noinline_kernel
def _handle_rare_event(engine: Engine, event: Packet, kind: int, now_ps: int) -> None:
    if kind == NEXT_START:
        start_flow(engine, engine.start_order[event.owner], now_ps)
        schedule_next_start(engine, event.owner + 1)
    elif kind == START:
        start_flow(engine, event.owner, now_ps)
    elif kind == RELEASE:
        _start_if_released(engine, event, now_ps)
    elif kind == DELIVERY_NOTICE:
        retire_datagram(engine, engine.receivers[event.owner])
    elif kind == CANCEL:
        cancel_dependent(engine, event.owner, event.transport_tag)
    elif kind == TRIM_NOTICE or kind == DROP_NOTICE:
        handle_notice(engine, event)
    elif kind == PAUSE:
        _handle_pause_frame(engine, event.owner, event.transport_tag, now_ps)
    elif kind == RECEIVER_TIMER:
        handle_receiver_timer(engine, engine.stacks[event.transport_tag], event.owner, now_ps)
    elif kind == BROADCAST:
        if event.hop_count and event.seq == 0:
            _free_input_buffer(engine, event, now_ps)
        forward_broadcast(engine, event, now_ps)
    elif kind == APPLICATION_TIMER:
        application = engine.stacks[engine.flows[event.owner].stack].application
        application.on_timer(application, event, now_ps)
    elif kind == DELIVER_MESSAGES:
        engine.receivers[event.owner].has_delivery_timer = False
        deliver_messages(engine, engine.receivers[event.owner])
        release_at_receiver(engine, engine.receivers[event.owner])
    elif kind == RELEASE_MESSAGES:
        release_acked_messages(engine, engine.connections[event.owner])
        release_at_sender(engine, engine.connections[event.owner])


@kernel
def _handle_pause_frame(engine: Engine, sender: int, traffic_class: int, now_ps: int) -> None:
    if sender >= len(engine.ports):
        toggle_nic_pause(
            engine, sender - len(engine.ports), traffic_class - engine.control_class_count, now_ps
        )
    elif toggle_port_pause(engine, sender, traffic_class, now_ps):
        schedule_port_timer(engine, sender, now_ps)


@kernel
def _start_if_released(engine: Engine, timer: Packet, now_ps: int) -> None:
    index = release_dependent(engine, timer, now_ps)
    if index == STILL_WAITING:
        return
    flow = engine.flows[index]
    flow.start_ps = max(flow.start_ps, now_ps + flow.delay_ps)
    if flow.start_ps == now_ps:
        start_flow(engine, index, now_ps)
    else:
        schedule_start(engine, index, now_ps)


@kernel
def schedule_next_start(engine: Engine, position: int) -> None:
    """Schedule the start of `start_order[position]`, ahead of simultaneous events."""
    if position < len(engine.start_order) and engine.start_order[position] != END_OF_STARTS:
        flow = engine.flows[engine.start_order[position]]
        set_timer(engine, NEXT_START, position, 0, flow.start_ps).node = flow.src
