"""Lay out the headers that programs declare, and check their hooks."""

from rascnet.engine.records import Header, HeaderWord, Program, Stack
from rascnet.engine.scales import FabricScales
from rascnet.engine.state import Engine
from rascnet.errors import InputError
from rascnet.jit import Struct
from rascnet.jit.digests import CompiledFunction
from rascnet.jit.signatures import check_state_type
from rascnet.jit.structs import get_dtype, is_struct

MAX_HEADER_BYTES = 1 << 14
_MAX_PACKET_BYTES = (1 << 16) - 1
_WORD_BYTES = HeaderWord.dtype.itemsize


def check_own_hooks(state: Struct) -> None:
    """Raise InputError unless each hook of `state` accepts `state` as its first argument."""
    for name, value in vars(state).items():
        if name in state.layout and isinstance(value, CompiledFunction):
            check_state_type(value, name, state)


def configure_programs(engine: Engine, stacks: list[Stack], scales: FabricScales) -> None:
    """Allocate the headers of the scheduler and of `stacks`, and set their sizes on the wire."""
    schedulers = [engine.scheduler] if hasattr(engine, "scheduler") else []
    first_word = word_count = sum(_lay_out_header(each, 0) for each in schedulers)
    for stack in stacks:
        programs = list(schedulers)
        if hasattr(stack, "program"):
            _check_stack_program(stack.program)
            word_count = max(word_count, _lay_out_header(stack.program, first_word))
            programs.append(stack.program)
        for program in programs:
            check_own_hooks(program)
            engine.has_programs = True
            engine.has_port_hooks |= program.has_port_hooks
            engine.has_control_hooks |= program.handles_control
            engine.has_enqueue_hooks |= hasattr(program, "on_enqueue") or hasattr(program, "rank")
        stack.extra_data_bytes = sum(program.data_header_bytes for program in programs)
        stack.extra_ack_bytes = sum(program.ack_header_bytes for program in programs)
        _check_packet_size(engine, scales, stack.extra_data_bytes, stack.extra_ack_bytes)
    if word_count > engine.calendar.header_word_count:
        engine.calendar.allocate_headers(word_count)


def _check_stack_program(program: Program) -> None:
    for hook in ("rank", "rank_sender"):
        if hasattr(program, hook):
            raise InputError(
                f"{type(program).__name__} sets {hook}, which orders the packets of all stacks. "
                "Return that program from a Scheduler, and select it with --scheduler"
            )


def _lay_out_header(program: Program, first_word: int) -> int:
    """Place the header of `program` at `first_word`, and return the word after its end."""
    name, header_type = type(program).__name__, program.layout["header"].annotation
    if not is_struct(header_type):
        raise InputError(f"{name}.header must be annotated with a subclass of Header")
    if program.get_element_type("hops") is not HeaderWord and program.hop_capacity <= 0:
        raise InputError(f"{name} declares hops. Set hop_capacity to the number of records")
    hop_bytes = max(get_dtype(program.get_element_type("hops")).itemsize, _WORD_BYTES)
    fixed_bytes, hops_bytes = header_type.dtype.itemsize, program.hop_capacity * hop_bytes
    if fixed_bytes + hops_bytes > MAX_HEADER_BYTES:
        raise InputError(f"the header of {name} exceeds the maximum of {MAX_HEADER_BYTES:,} B")
    program.has_header = header_type is not Header or hops_bytes > 0
    program.header_offset = first_word
    program.hops_offset = first_word + -(-fixed_bytes // _WORD_BYTES)
    end_word = program.hops_offset + -(-hops_bytes // _WORD_BYTES)
    return max(end_word, first_word + program.has_header)


def _check_packet_size(engine: Engine, scales: FabricScales, *extra_sizes: int) -> None:
    if min(extra_sizes) < 0:
        raise InputError(f"a header has {min(extra_sizes)} bytes on the wire. Use 0 or more")
    size_bytes = engine.mtu_bytes + max(extra_sizes)
    reason = f"with its {max(extra_sizes)} B of header fields, a packet has {size_bytes:,} B"
    if size_bytes > _MAX_PACKET_BYTES:
        raise InputError(f"{reason}, over {_MAX_PACKET_BYTES:,} B. Decrease mtu", option="mtu")
    if max(extra_sizes) and size_bytes > scales.queue_bytes.min(initial=size_bytes):
        raise InputError(f"{reason}, more than a queue holds. Increase queue", option="queue")
