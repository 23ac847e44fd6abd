"""The input side of a switch: VC queues, their requests for output ports, and credit return."""

from rascnet.engine.credit_state import NO_CREDITS, SOURCE, Credits, InputQueue
from rascnet.engine.credits.classes import select_vc_class
from rascnet.engine.events.timer_kinds import CREDIT, PAUSE
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.records import BROADCAST, Packet
from rascnet.engine.state import (
    Engine,
    dequeue_packet,
    enqueue_packet,
    get_burst_packets,
    get_connection_info,
    get_ingress_port,
    get_ingress_vc,
    get_stack,
    set_timer,
)
from rascnet.jit import get_record_index, is_set, kernel
from rascnet.runtime.pool import NULL_SLOT, SlotQueue
from rascnet.runtime.rng import hash64, uniform_int

_VC_STREAM = -210


@kernel
def get_lane(engine: Engine, packet: Packet) -> int:
    credits = engine.credits
    if credits.lane_count == 1:
        return 0
    return credits.lane_of_priority[get_connection_info(engine, packet).priority]


@kernel
def get_requests(credits: Credits, port: int, lane: int) -> SlotQueue:
    return credits.requests[port * credits.lane_count + lane]


@kernel
def get_input_queue(engine: Engine, packet: Packet) -> InputQueue:
    credits = engine.credits
    stride = credits.vc_count + credits.lane_count
    if packet.hop_count == 0 or packet.kind == BROADCAST:  # Each node sends a broadcast anew.
        return credits.inputs[
            1 + packet.port * stride + credits.vc_count + get_lane(engine, packet)
        ]
    return credits.inputs[
        1 + get_ingress_port(engine, packet) * stride + get_ingress_vc(engine, packet)
    ]


@kernel
def push_input(engine: Engine, queue: InputQueue, packet: Packet) -> bool:
    """Append `packet` to `queue`. Return True if it is the first, and so requests its port."""
    was_empty = queue.packets.first == NULL_SLOT
    enqueue_packet(engine, queue.packets, packet)
    queue.bytes += packet.size
    _add_backlog(engine, packet.port, packet.size)
    if was_empty:
        _request_output(engine, queue, packet)
    return was_empty


@kernel
def pop_input(engine: Engine, queue: InputQueue, now_ps: int) -> Packet:
    """Remove the first packet of `queue`, which has left its request list, and free its buffer."""
    packet = dequeue_packet(engine, queue.packets)
    queue.bytes -= packet.size
    _add_backlog(engine, packet.port, -packet.size)
    if queue.packets.first != NULL_SLOT:
        _request_output(engine, queue, engine.calendar.packets[queue.packets.first])
    if queue.input_port != SOURCE:
        return_credit(engine, packet, now_ps)
    elif queue.has_paused_nic and not exceeds_burst(engine, queue, packet):
        queue.has_paused_nic, nic = False, len(engine.ports) + packet.port
        resume = set_timer(engine, PAUSE, nic, packet.identity, now_ps)
        resume.transport_tag = get_connection_info(engine, packet).priority
    return packet


@kernel
def exceeds_burst(engine: Engine, queue: InputQueue, packet: Packet) -> bool:
    """Return True if the source `queue` has more than the NIC may inject ahead of its port."""
    return queue.bytes > engine.mtu_bytes * get_burst_packets(engine, packet)


@kernel
def _add_backlog(engine: Engine, index: int, size_bytes: int) -> None:
    port, output = engine.ports[index], engine.credits.ports[index]
    output.queued_bytes += size_bytes
    port.queued_ps = get_serialisation_ps(port, output.queued_bytes) * (output.queued_bytes > 0)


@kernel
def _request_output(engine: Engine, queue: InputQueue, packet: Packet) -> None:
    credits, lane = engine.credits, get_lane(engine, packet)
    output, first = credits.ports[packet.port], lane * credits.class_count
    end = first + credits.class_count
    if not output.is_host_link:
        first += min(select_vc_class(engine, packet), credits.class_count - 1)
        end = first + 1
    queue.output_port, queue.needed_bytes = packet.port, min(packet.size, output.buffer_bytes)
    queue.first_vc = credits.first_vcs[first]
    queue.vc_count = credits.first_vcs[end] - queue.first_vc
    stack = get_stack(engine, packet)
    if stack.is_single_path and is_set(stack.on_ack):  # One VC per connection keeps its order.
        key = hash64(get_connection_info(engine, packet).key, _VC_STREAM)
        queue.first_vc += uniform_int(key, queue.vc_count)
        queue.vc_count = 1
    requests, index = (
        get_requests(credits, packet.port, lane),
        get_record_index(credits.inputs, queue),
    )
    if requests.first == NULL_SLOT:
        requests.first = index
    else:
        credits.inputs[requests.last].next_request = index
    requests.last, queue.next_request = index, NULL_SLOT


@kernel
def remove_request(credits: Credits, requests: SlotQueue, previous: int) -> InputQueue:
    """Remove and return the request after index `previous`, or the first if that is NULL_SLOT."""
    if previous == NULL_SLOT:
        queue = credits.inputs[requests.first]
        requests.first = queue.next_request
    else:
        queue = credits.inputs[credits.inputs[previous].next_request]
        credits.inputs[previous].next_request = queue.next_request
    if queue.next_request == NULL_SLOT:
        requests.last = previous
    return queue


@kernel
def return_credit(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Send upstream the credit for the buffer that `packet` took on its last link, if any."""
    port = get_ingress_port(engine, packet)
    delay_ps = engine.credits.ports[port].credit_delay_ps
    if delay_ps != NO_CREDITS:
        identity = hash64(packet.identity, port)
        credit = set_timer(engine, CREDIT, engine.reverse_ports[port], identity, now_ps + delay_ps)
        credit.node, credit.size = engine.ports[port].peer, packet.size
        credit.transport_tag = get_ingress_vc(engine, packet)
