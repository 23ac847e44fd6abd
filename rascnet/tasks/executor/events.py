"""The executor's entry points, which an engine calls.

An event only updates its rank's queues. Operations start in a RUN timer at the end of the instant.
After a rank has missed a message, its operations take no time and its messages fail unsent, so
that every rank ends.
"""

from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.min_heap import pop_minimum
from rascnet.runtime.pool import NULL_SLOT, pop_slot
from rascnet.tasks.executor.lanes import (
    activate_lane,
    advance_lane,
    end_collective,
    receive_collective_data,
    start_collective,
)
from rascnet.tasks.executor.messages import insert_in_order, record_transmission
from rascnet.tasks.executor.operations import (
    acquire_resource,
    add_activity,
    complete_operation,
    get_operation,
    get_state,
    has_work,
    mark_ready,
    notify_successors,
    release_resource,
    request_run,
    set_local_timer,
    set_remote_timer,
)
from rascnet.tasks.executor.point_to_point import (
    match_envelope,
    post_receive,
    receive_send_data,
    start_send,
)
from rascnet.tasks.executor.records import (
    ARRIVAL,
    COLLECTIVE_END,
    COMPUTE_END,
    ENVELOPE,
    MATCHED,
    MAX_WORK_PER_EVENT,
    NIC_FREE,
    NONE,
    RUN,
    STEP_DELAY_END,
    Executor,
    Rank,
)
from rascnet.tasks.graph import COMPUTE, RECEIVE, SEND


@kernel
def start_rank(executor: Executor, rank: Rank, now_ps: int) -> None:
    executor.now_ps = now_ps
    rank.ready.entries = rank.job.ready_entries.subspan(rank.first_instance, rank.operation_count)
    _start_round(rank, now_ps)
    request_run(executor, rank)


@noinline_kernel
def handle_timer(
    executor: Executor, rank: Rank, kind: int, index: int, cause: int, now_ps: int
) -> None:
    executor.now_ps = now_ps
    rank.pending_count -= 1
    if kind == RUN:
        _run_rank(executor, rank)
    elif kind == COMPUTE_END:
        add_activity(rank.compute_time, -1, now_ps)
        _end_compute(executor, rank, index)
    elif kind == NIC_FREE:
        rank.unfinished_count -= 1
        release_resource(executor, rank, index, True)
    elif kind == ENVELOPE:
        insert_in_order(executor, rank.envelopes, index)
    elif kind == ARRIVAL:
        _receive_message(executor, index)
    elif kind == MATCHED:
        complete_operation(executor, rank, index, cause)
    elif kind == STEP_DELAY_END:
        activate_lane(executor, rank, index)
    elif kind == COLLECTIVE_END:
        end_collective(executor, rank, index)
    request_run(executor, rank)


@kernel
def on_message_sent(executor: Executor, slot: int, end_ps: int, now_ps: int) -> None:
    """At the sender: the last byte of the message in `slot` leaves at `end_ps`."""
    executor.now_ps = now_ps
    record_transmission(executor, executor.messages[slot], end_ps)


@kernel
def on_message_end(executor: Executor, slot: int, failure: int, now_ps: int) -> None:
    """At the receiver if `failure` is 0. Otherwise at the sender, which informs the receiver."""
    executor.now_ps, message = now_ps, executor.messages[slot]
    sender, receiver = message.sender, message.receiver
    if failure:
        sender.pending_count -= 1
        message.failure = failure
        if not message.is_sent:
            record_transmission(executor, message, now_ps)
        set_remote_timer(executor, sender, receiver, ARRIVAL, slot, NONE, now_ps)
    else:
        receiver.pending_count -= 1
        _receive_message(executor, slot)
        request_run(executor, receiver)


@noinline_kernel
def _receive_message(executor: Executor, slot: int) -> None:
    message = executor.messages[slot]
    rank = message.receiver
    rank.failure = max(rank.failure, message.failure)
    if message.sender.host != rank.host:
        rank.undelivered_messages += message.failure != 0
        rank.received_messages += message.failure == 0
        rank.received_bytes += 0 if message.failure else message.bytes
    if message.row != NONE:
        executor.end_row(executor.backend, message.row, message.failure)
    if message.run == NULL_SLOT:
        receive_send_data(executor, slot)
    else:
        receive_collective_data(executor, slot)


@kernel
def _run_rank(executor: Executor, rank: Rank) -> None:
    """Do a bounded amount of work, as the pools' margins require.

    Stop after creating a timer or a message: if it is due now, it precedes the remaining work.
    """
    pending_count = rank.pending_count
    for _ in range(MAX_WORK_PER_EVENT):
        if not has_work(rank) or rank.pending_count != pending_count:
            break
        if rank.envelopes.first != NULL_SLOT:
            match_envelope(executor, rank, pop_slot(executor.message_pool, rank.envelopes))
        elif rank.active_lanes.first != NULL_SLOT:
            advance_lane(executor, rank)
        elif rank.ready.size:
            _start_operation(executor, rank, pop_minimum(rank.ready)[0])
        elif rank.started_rounds < rank.job.round_count and rank.operation_count:
            _start_round(rank, executor.now_ps)
        else:
            rank.has_ended = True
            executor.end_row(executor.backend, rank.row, rank.failure)
    rank.has_run_timer = False


@noinline_kernel
def _start_round(rank: Rank, now_ps: int) -> None:
    rank.started_rounds += 1
    rank.unfinished_count, rank.round_start_ps = rank.operation_count, now_ps
    for index in range(rank.operation_count):
        state = get_state(rank, index)
        state.start_ps = state.finish_ps = NONE
        if get_operation(rank, index).predecessor_count == 0:
            mark_ready(rank, index, NONE)


@kernel
def _start_operation(executor: Executor, rank: Rank, index: int) -> None:
    if not acquire_resource(executor, rank, index):
        return
    operation, now_ps = get_operation(rank, index), executor.now_ps
    get_state(rank, index).start_ps = now_ps
    notify_successors(rank, index, True)
    if operation.kind == SEND:
        start_send(executor, rank, index)
    elif operation.kind == RECEIVE:
        post_receive(executor, rank, index)
    elif operation.kind != COMPUTE:
        start_collective(executor, rank, index)
    elif operation.duration_ps and not rank.failure:
        add_activity(rank.compute_time, 1, now_ps)
        set_local_timer(executor, rank, COMPUTE_END, index, now_ps + operation.duration_ps)
    else:
        _end_compute(executor, rank, index)


@kernel
def _end_compute(executor: Executor, rank: Rank, index: int) -> None:
    release_resource(executor, rank, index, False)
    complete_operation(executor, rank, index, NONE)
