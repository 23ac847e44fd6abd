"""Call the hooks of a packet's programs: its stack's, and the scheduler."""

from rascnet.engine.events.calendar_queue import get_header_words
from rascnet.engine.network import get_rate_bps
from rascnet.engine.records import (
    BROADCAST,
    CONTROL,
    DATA,
    MARKED,
    NEVER,
    TRIMMED,
    Connection,
    EgressPort,
    Packet,
    Program,
    Receiver,
)
from rascnet.engine.state import Engine, get_class_count, get_stack
from rascnet.jit import is_set, kernel, noinline_kernel


@kernel
def _bind_header(engine: Engine, program: Program, packet: Packet) -> None:
    """Point `program.header` and `program.hops` at the header of `packet`."""
    words = get_header_words(engine.calendar, packet)
    if program.has_header:
        program.header = words[program.header_offset]
        program.hops = words.subspan(program.hops_offset, program.hop_capacity)


@noinline_kernel
def bind_stack_header(engine: Engine, packet: Packet, program: Program) -> None:
    if is_set(program):
        _bind_header(engine, program, packet)


@noinline_kernel
def create_headers(engine: Engine, packet: Packet, program: Program) -> None:
    """Clear the headers of the new `packet`, and bind the one of its stack's `program`."""
    for word in get_header_words(engine.calendar, packet):
        word.bits = 0
    bind_stack_header(engine, packet, program)


@noinline_kernel
def run_send_hooks(engine: Engine, connection: Connection, packet: Packet, now_ps: int) -> None:
    stack = engine.stacks[connection.stack]
    packet.size += stack.extra_data_bytes
    for program in (stack.program, engine.scheduler):
        if is_set(program) and is_set(program.on_send):
            _bind_header(engine, program, packet)
            program.on_send(program, connection, packet, now_ps)


@noinline_kernel
def run_receive_hooks(engine: Engine, receiver: Receiver, packet: Packet, now_ps: int) -> None:
    for program in (engine.stacks[receiver.stack].program, engine.scheduler):
        if is_set(program):
            _bind_header(engine, program, packet)
            if is_set(program.on_receive):
                program.on_receive(program, receiver, packet, now_ps)


@noinline_kernel
def run_enqueue_hooks(engine: Engine, packet: Packet, now_ps: int) -> bool:
    """Return False if a hook drops `packet`. Otherwise compute its rank."""
    if is_set(engine.pifo):
        engine.pifo.arrival_rank = -NEVER
    if packet.kind == BROADCAST:
        return True
    old_flags, scheduler = packet.flags, engine.scheduler
    for program in (get_stack(engine, packet).program, scheduler):
        if _handles_packet(program, packet) and is_set(program.on_enqueue):
            port = _prepare_call(engine, program, packet)
            if not program.on_enqueue(program, port, packet, now_ps):
                return False
    if is_set(engine.pifo) and _handles_packet(scheduler, packet):
        port = _prepare_call(engine, scheduler, packet)
        engine.pifo.arrival_rank = scheduler.rank(scheduler, port, packet, now_ps)
    _count_new_mark(engine, packet, old_flags)
    return True


@kernel
def run_dequeue_hooks(engine: Engine, packet: Packet, now_ps: int) -> None:
    if packet.kind == DATA or (packet.kind == CONTROL and engine.has_control_hooks):
        _call_dequeue_hooks(engine, packet, now_ps)


@noinline_kernel
def _call_dequeue_hooks(engine: Engine, packet: Packet, now_ps: int) -> None:
    old_flags = packet.flags
    for program in (get_stack(engine, packet).program, engine.scheduler):
        if _handles_packet(program, packet) and is_set(program.on_dequeue):
            program.on_dequeue(program, _prepare_call(engine, program, packet), packet, now_ps)
    _count_new_mark(engine, packet, old_flags)


@kernel
def _handles_packet(program: Program, packet: Packet) -> bool:
    is_data = packet.kind == DATA and not packet.flags & TRIMMED
    return is_set(program) and (is_data or program.handles_control)


@kernel
def _count_new_mark(engine: Engine, packet: Packet, old_flags: int) -> None:
    if packet.flags & ~old_flags & MARKED:
        engine.port_counts[packet.port].marks += 1


@kernel
def _prepare_call(engine: Engine, program: Program, packet: Packet) -> EgressPort:
    """Bind the header of `packet`, and return the state of its output port."""
    _bind_header(engine, program, packet)
    view, port = engine.egress_port, engine.ports[packet.port]
    view.index, view.node, view.rate_bps = packet.port, packet.node, get_rate_bps(port)
    view.sent_bytes, view.queue_bytes = port.bytes, _count_queued_bytes(engine, packet.port)
    return view


@kernel
def _count_queued_bytes(engine: Engine, index: int) -> int:
    if is_set(engine.credits):
        return engine.credits.ports[index].queued_bytes
    class_count, total_bytes = get_class_count(engine), 0
    for queue in engine.class_queues.subspan(index * class_count, class_count):
        total_bytes += queue.bytes
    return total_bytes
