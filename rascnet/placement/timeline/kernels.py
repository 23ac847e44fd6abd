"""The engine application of a timeline: open-loop RPC streams that can stop and fail over.

Unlike a client of `rascnet.rpc`, a stream creates an operation only when it is due, so Python can
stop or replace the stream at any time.
"""

from rascnet.engine.connections import fail_connection
from rascnet.engine.events.timer_kinds import APPLICATION_TIMER
from rascnet.engine.flow_records import FAILED
from rascnet.engine.flows import get_flow_key, get_timer_identity, schedule_start
from rascnet.engine.paths import estimate_round_trip_ps
from rascnet.engine.records import Application, Packet
from rascnet.engine.state import Engine, set_timer
from rascnet.jit import I32, Span, Struct, clear_record, kernel, noinline_kernel
from rascnet.rpc.clients import compute_arrival_ps
from rascnet.rpc.histograms import get_bucket_count, get_bucket_index, record_operation
from rascnet.rpc.messages import create_message, send_message, submit_to_connection
from rascnet.rpc.records import HistogramBucket, RpcState
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, free_slot
from rascnet.runtime.rng import hash64, uniform_float

NO_REPLICA = -1
_KIND_SALT = -2


class Stream(Struct):
    """The state of a stream, beside the `Client` record with the same index."""

    next_arrival_ps: int
    """The arrival time of the next new operation. It is in the past while there is a backlog."""
    failed_count: int
    """The number of operations that ended because no path remained."""
    server: I32
    replica: I32
    """The node that also receives each write, or NO_REPLICA."""
    max_outstanding: I32
    first_retry: I32
    retry_count: I32
    """With `first_retry`, the range of `Streams.retry_start_ps` that is issued first."""
    has_timer: bool
    is_stopped: bool
    """No further operation is issued."""
    is_broken: bool
    """An end has failed, so no request is served and no operation completes."""


class Streams(Application):
    rpc: RpcState
    """`Client.class_index` selects the statistics of one request and traffic class."""
    streams: Span[Stream]
    retry_start_ps: Span[int]
    """The arrival times of the operations that are issued again after a failover."""


@noinline_kernel
def start_row(engine: Engine, row: int, now_ps: int) -> None:
    flow = engine.flows[row]
    flow.round_trip_ps = estimate_round_trip_ps(engine, flow.src, flow.dst) or flow.round_trip_ps
    schedule_start(engine, row, now_ps)


@noinline_kernel
def abort_connection(engine: Engine, slot: int) -> None:
    fail_connection(engine, engine.connections[slot])


@kernel
def on_start(state: Streams, row: int, now_ps: int) -> None:
    index = state.rpc.engine.flows[row].client_index
    _draw_next_arrival(state, index)
    _arm_timer(state, index, now_ps)


@kernel
def on_timer(state: Streams, timer: Packet, now_ps: int) -> None:
    """Submit the response in `timer.transport_tag` or, if that is NULL_SLOT, issue an operation."""
    if timer.transport_tag != NULL_SLOT:
        submit_to_connection(state.rpc, timer.transport_tag, now_ps)
        return
    index = state.rpc.engine.flows[timer.owner].client_index
    stream = state.streams[index]
    if not stream.is_stopped:
        _issue_operation(state, index, now_ps)
    stream.has_timer = False
    _arm_timer(state, index, now_ps)


@kernel
def on_message_end(state: Streams, tag: int, final_state: int) -> None:
    rpc, message = state.rpc, state.rpc.messages[tag]
    index, slot, now_ps = message.client, message.operation, rpc.engine.calendar.now_ps
    server, is_response = message.server, message.is_response
    free_slot(rpc.message_pool, tag)
    if state.streams[index].is_broken:
        return
    if is_response or final_state == FAILED:
        rpc.operations[slot].pending_responses -= 1
        if rpc.operations[slot].pending_responses == 0:
            _end_operation(state, slot, final_state, now_ps)
    else:
        response = create_message(rpc, slot, server, True)
        send_message(rpc, response, now_ps + rpc.clients[index].read_ps, now_ps)


@kernel
def _end_operation(state: Streams, slot: int, final_state: int, now_ps: int) -> None:
    rpc, operation = state.rpc, state.rpc.operations[slot]
    index, client = operation.client, rpc.clients[operation.client]
    if final_state == FAILED:
        state.streams[index].failed_count += 1
    else:
        record_operation(rpc, client.class_index, operation, client.read_ps, now_ps)
    free_slot(rpc.operation_pool, slot)
    client.outstanding -= 1
    _arm_timer(state, index, now_ps)


@kernel
def _arm_timer(state: Streams, index: int, now_ps: int) -> None:
    stream, client, engine = state.streams[index], state.rpc.clients[index], state.rpc.engine
    if stream.has_timer or stream.is_stopped or client.outstanding == stream.max_outstanding:
        return
    stream.has_timer = True
    due_ps = now_ps if stream.retry_count else max(stream.next_arrival_ps, now_ps)
    identity = get_timer_identity(get_flow_key(engine.seed, client.flow), APPLICATION_TIMER)
    set_timer(engine, APPLICATION_TIMER, client.flow, identity, due_ps).transport_tag = NULL_SLOT


@kernel
def _get_operation_key(state: Streams, index: int) -> int:
    client = state.rpc.clients[index]
    return hash64(get_flow_key(state.rpc.engine.seed, client.flow), client.started)


@kernel
def _draw_next_arrival(state: Streams, index: int) -> None:
    stream, client = state.streams[index], state.rpc.clients[index]
    stream.next_arrival_ps = compute_arrival_ps(
        state.rpc, client, client.started, _get_operation_key(state, index), stream.next_arrival_ps
    )


@kernel
def _issue_operation(state: Streams, index: int, now_ps: int) -> None:
    rpc, stream, client = state.rpc, state.streams[index], state.rpc.clients[index]
    slot = allocate_slot(rpc.operation_pool)
    operation = rpc.operations[slot]
    clear_record(operation)
    operation.client, operation.key = index, _get_operation_key(state, index)
    operation.size_bytes = client.size_bytes
    operation.is_write = uniform_float(hash64(operation.key, _KIND_SALT)) >= client.reads
    client.started, client.outstanding = client.started + 1, client.outstanding + 1
    if stream.retry_count:
        operation.start_ps = state.retry_start_ps[stream.first_retry]
        stream.first_retry, stream.retry_count = stream.first_retry + 1, stream.retry_count - 1
    else:
        operation.start_ps = stream.next_arrival_ps
        _draw_next_arrival(state, index)
    is_mirrored = operation.is_write and stream.replica != NO_REPLICA
    operation.pending_responses = 1 + is_mirrored
    for copy in range(operation.pending_responses):
        request = create_message(rpc, slot, stream.replica if copy else stream.server, False)
        send_message(rpc, request, now_ps, now_ps)


@noinline_kernel
def drain_histograms(
    rpc: RpcState, class_by_series: Span[I32], totals: Span[HistogramBucket], p99_ps: Span[float]
) -> None:
    """Set `p99_ps` of each series, and move its histogram to its class's row of `totals`."""
    bucket_count = get_bucket_count(rpc.precision_bits)
    for series in range(len(class_by_series)):
        stats, count_above = rpc.stats[series], 0
        first = get_bucket_index(rpc.precision_bits, stats.min_latency_ps)
        for index in range(
            get_bucket_index(rpc.precision_bits, stats.max_latency_ps), first - 1, -1
        ):
            bucket = rpc.buckets[series * bucket_count + index]
            if bucket.count == 0:
                continue
            if count_above <= stats.operations // 100:
                p99_ps[series] = bucket.sum_ps / bucket.count
            count_above += bucket.count
            total = totals[class_by_series[series] * bucket_count + index]
            total.count, total.sum_ps = total.count + bucket.count, total.sum_ps + bucket.sum_ps
            clear_record(bucket)
