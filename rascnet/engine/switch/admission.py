"""Admission control: random loss, ECN marking, trimming and shared-buffer limits."""

from rascnet.engine.events.calendar_queue import allocate_packet, copy_packet, free_packet
from rascnet.engine.events.timer_kinds import TRIM_NOTICE
from rascnet.engine.network import convert_time_to_bytes, get_serialisation_ps
from rascnet.engine.notices import send_notice
from rascnet.engine.programs.hooks import run_enqueue_hooks
from rascnet.engine.records import CONTROL_BYTES, DATA, MARKED, TRIMMED, Packet
from rascnet.engine.state import (
    Engine,
    get_backlog_ps,
    get_connection_info,
    get_stack,
    get_traffic_class,
)
from rascnet.engine.switch.class_queues import get_class_queue
from rascnet.engine.switch.modes import has_flow_queues
from rascnet.jit import is_set, kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT
from rascnet.runtime.rng import hash64, uniform_float

_LOSS_STREAM, _MARK_STREAM, _TRIM_STREAM = -200, -201, -202
"""The random stream of each decision."""
_MAX_RETRY_PROBABILITY = 0.999


@kernel
def _get_decision_key(engine: Engine, packet: Packet, stream: int) -> int:
    key = hash64(hash64(get_connection_info(engine, packet).key, packet.identity), stream)
    return hash64(key, packet.port)


@kernel
def _draw_uniform(engine: Engine, packet: Packet, stream: int) -> float:
    return uniform_float(_get_decision_key(engine, packet, stream))


@kernel
def is_lost(engine: Engine, packet: Packet) -> bool:
    probabilities = engine.loss_probabilities
    return (
        len(probabilities) > 0
        and _draw_uniform(engine, packet, _LOSS_STREAM) < probabilities[packet.port]
    )


@kernel
def is_admitted(engine: Engine, packet: Packet, now_ps: int) -> bool:
    """Return False if an `on_enqueue` hook drops `packet`."""
    return not engine.has_enqueue_hooks or run_enqueue_hooks(engine, packet, now_ps)


@kernel
def count_link_retries(engine: Engine, packet: Packet) -> int:
    """Return how many transmissions of `packet` are corrupted before one succeeds."""
    probability = min(engine.loss_probabilities[packet.port], _MAX_RETRY_PROBABILITY)
    key = hash64(_get_decision_key(engine, packet, _LOSS_STREAM), packet.hop_count)
    retry_count = 0
    while uniform_float(hash64(key, retry_count)) < probability:
        retry_count += 1
    return retry_count


@kernel
def mark_ecn(engine: Engine, packet: Packet, queue_bytes: int) -> None:
    """Apply RED to `packet` at a queue of `queue_bytes`, with its own stack's thresholds."""
    stack = get_stack(engine, packet)
    kmin_bytes, kmax_bytes = stack.ecn_kmin_bytes, stack.ecn_kmax_bytes
    if len(stack.ecn_thresholds):
        thresholds = stack.ecn_thresholds[packet.port]
        kmin_bytes, kmax_bytes = thresholds.kmin_bytes, thresholds.kmax_bytes
    excess, ramp = queue_bytes - kmin_bytes, kmax_bytes - kmin_bytes
    is_markable = stack.ecn_pmax > 0 and packet.kind == DATA and not packet.flags & TRIMMED
    if not is_markable or excess <= 0:
        return
    if (
        excess > ramp
        or _draw_uniform(engine, packet, _MARK_STREAM) * ramp < excess * stack.ecn_pmax
    ):
        packet.flags |= MARKED
        engine.port_counts[packet.port].marks += 1


@noinline_kernel
def swap_with_tail(engine: Engine, packet: Packet) -> None:
    """At a full port, make the last queued packet the one to be trimmed, with probability 1/2.

    This is NDP's remedy for phase effects, which would let one sender take every free position.
    """
    if (
        not get_stack(engine, packet).uses_trimming
        or has_flow_queues(engine)
        or is_set(engine.pifo)
    ):
        return
    queue = get_class_queue(engine, packet.port, get_traffic_class(engine, packet))
    if queue.first == NULL_SLOT or _draw_uniform(engine, packet, _TRIM_STREAM) < 0.5:
        return
    tail = engine.calendar.packets[queue.last]
    if tail.size == packet.size and get_stack(engine, tail).uses_trimming:
        scratch = allocate_packet(engine.calendar)
        copy_packet(engine.calendar, scratch, tail)
        copy_packet(engine.calendar, tail, packet)
        copy_packet(engine.calendar, packet, scratch)
        free_packet(engine.calendar, scratch)


@kernel
def trim_packet(engine: Engine, packet: Packet) -> bool:
    """Trim `packet` to its header and return True, if its stack uses trimming."""
    if not get_stack(engine, packet).uses_trimming:
        return False
    packet.flags |= TRIMMED
    packet.size = min(packet.size, CONTROL_BYTES)
    engine.port_counts[packet.port].trims += 1
    send_notice(engine, packet, TRIM_NOTICE)
    return True


@noinline_kernel
def _get_free_shared_bytes(engine: Engine, node: int, now_ps: int) -> int:
    """Return the free bytes of `node`'s shared buffer. Each port reserves one MTU outside it."""
    node_record, used_bytes = engine.routes.nodes[node], 0
    for index in range(node_record.first_port, node_record.first_port + node_record.ports):
        backlog_ps = get_backlog_ps(engine, index, now_ps)
        if backlog_ps > 0:
            used_bytes += max(
                convert_time_to_bytes(engine.ports[index], backlog_ps) - engine.mtu_bytes, 0
            )
    return max(engine.shared_bytes - used_bytes, 0)


@kernel
def get_shared_limit_ps(engine: Engine, index: int, ahead_ps: int, now_ps: int) -> int:
    """Return the dynamic threshold (Choudhury and Hahne) of port `index`."""
    port = engine.ports[index]
    free_bytes = _get_free_shared_bytes(engine, engine.buffers[index].node, now_ps)
    reserved_ps = get_serialisation_ps(port, engine.mtu_bytes)
    free_ps = free_bytes * 2.0**-32 * port.scaled_byte_ps
    return int(
        min(reserved_ps + engine.alphas[index] * free_ps, max(reserved_ps, ahead_ps) + free_ps)
    )
