"""The output side of a switch: allocation of a port and a VC to one of the waiting packets.

A packet starts when its output port and its input port are idle, and a VC of its class has credit
for it. An output serves its lanes by strict priority, and its input ports round-robin.
"""

from rascnet.engine.credit_state import SOURCE, Credits, InputQueue, OutputVc
from rascnet.engine.credits.classes import select_vc_class
from rascnet.engine.credits.inputs import (
    exceeds_burst,
    get_input_queue,
    get_requests,
    pop_input,
    push_input,
    remove_request,
    return_credit,
)
from rascnet.engine.events.timer_kinds import CREDIT, PORT_FREE
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.programs.hooks import run_dequeue_hooks
from rascnet.engine.records import DATA, NEVER, Packet
from rascnet.engine.state import Engine, get_connection_info, set_ingress_vc, set_timer
from rascnet.engine.switch.admission import count_link_retries, is_admitted, mark_ecn
from rascnet.engine.switch.transmission import drop_packet, transmit_packet
from rascnet.jit import Span, is_set, kernel, noinline_kernel, unlikely
from rascnet.runtime.pool import NULL_SLOT, SlotQueue
from rascnet.runtime.rng import hash64

_MAX_CANDIDATES = 16
"""Round robin compares only the oldest requests that can start, which bounds its cost."""
_NO_REQUEST = -1


@noinline_kernel
def enqueue_at_input(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Queue `packet`, which has arrived or been injected, and start it if it can leave."""
    engine.calendar.now_ps = now_ps
    queue, index = get_input_queue(engine, packet), packet.port
    is_misrouted = unlikely(is_set(engine.eventual_routes)) and _has_no_class(engine, queue, packet)
    if is_misrouted or not is_admitted(engine, packet, now_ps):
        if queue.input_port != SOURCE:
            return_credit(engine, packet, now_ps)
        drop_packet(engine, packet)
        return
    is_first = push_input(engine, queue, packet)
    port, buffer = engine.ports[index], engine.buffers[index]
    buffer.peak_ps = max(buffer.peak_ps, max(port.busy_until_ps - now_ps, 0) + port.queued_ps)
    is_own_data = queue.input_port == SOURCE and packet.kind == DATA
    if is_first:
        serve_output(engine, index, now_ps)
    if is_own_data and queue.bytes and exceeds_burst(engine, queue, packet):
        queue.has_paused_nic = True
        engine.nics[index].paused_priorities |= 1 << get_connection_info(engine, packet).priority


@kernel
def _has_no_class(engine: Engine, queue: InputQueue, packet: Packet) -> bool:
    """Return True if rerouting in mid-path has taken `packet` beyond the last VC class."""
    credits = engine.credits
    return queue.input_port != SOURCE and select_vc_class(engine, packet) >= credits.class_count


@noinline_kernel
def handle_event(engine: Engine, event: Packet, now_ps: int) -> None:
    """Handle a CREDIT or PORT_FREE event, or free the buffer of a packet that goes no further."""
    credits, index = engine.credits, event.owner
    if event.kind == CREDIT:
        credits.outputs[index * credits.vc_count + event.transport_tag].credit_bytes += event.size
        if credits.ports[index].awaits_credit:
            serve_output(engine, index, now_ps)
    elif event.kind != PORT_FREE:
        return_credit(engine, event, now_ps)
    elif credits.ports[index].timer_ps == now_ps:
        credits.ports[index].timer_ps = NEVER
        serve_output(engine, index, now_ps)


@kernel
def wake_output(engine: Engine, index: int, time_ps: int) -> None:
    """Serve port `index` at `time_ps`, unless it will be served earlier."""
    output = engine.credits.ports[index]
    if time_ps < output.timer_ps:
        output.timer_ps = time_ps
        timer = set_timer(engine, PORT_FREE, index, hash64(~engine.seed, index), time_ps)
        timer.node = engine.buffers[index].node


@noinline_kernel
def serve_output(engine: Engine, index: int, now_ps: int) -> None:
    """Start one packet on port `index` if any can start, and arrange the next attempt."""
    credits, port = engine.credits, engine.ports[index]
    output = credits.ports[index]
    if port.busy_until_ps > now_ps:
        wake_output(engine, index, port.busy_until_ps)
        return
    if output.stalled_since_ps != NEVER:
        engine.port_counts[index].credit_stall_ps += now_ps - output.stalled_since_ps
    output.stalled_since_ps, output.awaits_credit = NEVER, False
    for lane in range(credits.lane_count):
        requests = get_requests(credits, index, lane)
        is_down = engine.buffers[index].is_down and requests.first != NULL_SLOT
        previous = NULL_SLOT if is_down else _select_request(engine, index, requests, now_ps)
        if previous != _NO_REQUEST:
            output.stalled_since_ps, output.awaits_credit = NEVER, False
            _dispatch_packet(engine, remove_request(credits, requests, previous), now_ps)
            if _has_requests(credits, index):
                wake_output(engine, index, max(port.busy_until_ps, now_ps))
            return


@kernel
def _has_requests(credits: Credits, index: int) -> bool:
    for lane in range(credits.lane_count):
        if get_requests(credits, index, lane).first != NULL_SLOT:
            return True
    return False


@kernel
def _select_request(engine: Engine, index: int, requests: SlotQueue, now_ps: int) -> int:
    """Return the predecessor of the request to serve now, or _NO_REQUEST.

    If none can start, set the port's timer for the earliest that has credit.
    """
    credits, output = engine.credits, engine.credits.ports[index]
    best_previous, best_rank, wake_ps, candidate_count = _NO_REQUEST, NEVER, NEVER, 0
    previous, request = NULL_SLOT, requests.first
    while request != NULL_SLOT and candidate_count < _MAX_CANDIDATES:
        queue = credits.inputs[request]
        start_ps = _check_request(credits, queue, now_ps)
        rank = (queue.input_port - output.last_input - 1) & 0xFFFFFFFF
        if start_ps > now_ps:
            wake_ps = min(wake_ps, start_ps)
        elif rank < best_rank:
            best_previous, best_rank = previous, rank
        candidate_count += start_ps <= now_ps
        previous, request = request, queue.next_request
    if best_previous == _NO_REQUEST:
        wake_output(engine, index, wake_ps)
    return best_previous


@kernel
def _get_candidate_vcs(credits: Credits, queue: InputQueue) -> Span[OutputVc]:
    first = queue.output_port * credits.vc_count + queue.first_vc
    return credits.outputs.subspan(first, queue.vc_count)


@kernel
def _check_request(credits: Credits, queue: InputQueue, now_ps: int) -> int:
    """Return when the first packet of `queue` can start, or NEVER. Record any lack of credit."""
    output, start_ps = credits.ports[queue.output_port], NEVER
    for vc in _get_candidate_vcs(credits, queue):
        if vc.credit_bytes >= queue.needed_bytes:
            start_ps = min(start_ps, vc.ready_ps)
    output.awaits_credit |= start_ps > now_ps
    if start_ps == NEVER:
        output.stalled_since_ps = now_ps
    if queue.input_port != SOURCE:
        start_ps = max(
            start_ps, queue.ready_ps, credits.ports[queue.input_port].input_busy_until_ps
        )
    return start_ps


@kernel
def _dispatch_packet(engine: Engine, queue: InputQueue, now_ps: int) -> None:
    """Transmit the first packet of `queue`, or drop it if its link is down."""
    index, vc_number = queue.output_port, _select_vc(engine.credits, queue, now_ps)
    packet = pop_input(engine, queue, now_ps)
    if engine.buffers[index].is_down:
        drop_packet(engine, packet)
    else:
        _occupy_input(engine, queue, packet, now_ps)
        _transmit_on_vc(engine, packet, vc_number, now_ps)
    if queue.packets.first != NULL_SLOT:
        start_ps = max(queue.ready_ps, engine.ports[queue.output_port].busy_until_ps, now_ps)
        wake_output(engine, queue.output_port, start_ps)


@kernel
def _select_vc(credits: Credits, queue: InputQueue, now_ps: int) -> int:
    """Return the idle VC with the most credit, of those that the first packet may take."""
    vcs, best_offset, best_bytes = _get_candidate_vcs(credits, queue), 0, -1
    for offset in range(len(vcs)):
        if vcs[offset].ready_ps <= now_ps and vcs[offset].credit_bytes > best_bytes:
            best_offset, best_bytes = offset, vcs[offset].credit_bytes
    return queue.first_vc + best_offset


@kernel
def _occupy_input(engine: Engine, queue: InputQueue, packet: Packet, now_ps: int) -> None:
    """A packet crosses the switch at the faster of its two links' rates."""
    credits = engine.credits
    credits.ports[packet.port].last_input = queue.input_port
    if queue.input_port != SOURCE:
        ingress = credits.ports[queue.input_port]
        output_ps = get_serialisation_ps(engine.ports[packet.port], packet.size)
        end_ps = now_ps + min(int(packet.size * ingress.input_byte_ps), output_ps)
        ingress.input_busy_until_ps = end_ps
        queue.ready_ps = end_ps + credits.allocation_ps


@kernel
def _transmit_on_vc(engine: Engine, packet: Packet, vc_number: int, now_ps: int) -> None:
    credits, index = engine.credits, packet.port
    port, output = engine.ports[index], credits.ports[index]
    size_ps = get_serialisation_ps(port, packet.size)
    departure_ps = now_ps + size_ps
    if len(engine.loss_probabilities):  # Each retry waits for the peer's NAK, and resends.
        retry_count = count_link_retries(engine, packet)
        round_trip_ps = port.latency_ps + engine.ports[engine.reverse_ports[index]].latency_ps
        departure_ps += retry_count * (round_trip_ps + size_ps)
        engine.port_counts[index].retries += retry_count
    if port.queued_ps >= engine.buffers[index].aqm_threshold_ps:
        mark_ecn(engine, packet, output.queued_bytes)
    if unlikely(engine.has_port_hooks):
        run_dequeue_hooks(engine, packet, now_ps)
    vc = credits.outputs[index * credits.vc_count + vc_number]
    vc.credit_bytes -= packet.size * (output.buffer_bytes > 0)
    is_injection = output.is_host_link and packet.hop_count == 0
    vc.ready_ps = departure_ps + credits.allocation_ps * (not is_injection)
    transmit_packet(engine, port, packet, departure_ps)
    set_ingress_vc(engine, packet, vc_number)
