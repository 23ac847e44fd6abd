"""Sends and receives.

A send's *envelope* is a timer that carries no data. Matching envelopes, and not data, keeps the
order of two ranks' messages under any stack. It is one lookahead ahead of the first byte, so that
the sender can learn of the match as that byte arrives.
"""

from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, Pool, SlotQueue, append_slot, free_slot
from rascnet.tasks.executor.messages import create_message, submit_message
from rascnet.tasks.executor.operations import (
    append_waiter,
    complete_operation,
    get_operation,
    set_remote_timer,
)
from rascnet.tasks.executor.records import (
    ENVELOPE,
    MATCHED,
    NONE,
    Executor,
    Operation,
    Rank,
    TaskMessage,
)
from rascnet.tasks.graph import ANY


@kernel
def _get_peer(rank: Rank, operation: Operation) -> int:
    job = rank.job
    if job.has_relative_peers:
        return (rank.index - job.first_rank + operation.peer) % job.rank_count
    return operation.peer


@noinline_kernel
def start_send(executor: Executor, rank: Rank, index: int) -> None:
    operation, job = get_operation(rank, index), rank.job
    number = rank.first_send + operation.ordinal
    peer = _get_peer(rank, operation)
    slot = create_message(executor, rank, peer, number, max(operation.bytes, 1))
    message = executor.messages[slot]
    message.operation, message.order, message.lane = index, number, operation.nic
    message.cause, message.receive = rank.first_instance + index, NONE
    message.first_byte_ps = executor.now_ps + job.send_latencies_ps[number]
    envelope_ps = max(message.first_byte_ps - executor.lookahead_ps, executor.now_ps)
    set_remote_timer(executor, rank, message.receiver, ENVELOPE, slot, NONE, envelope_ps)
    rank.unfinished_count += 1  # Until the NIC is free.
    submit_message(executor, slot)
    if operation.bytes <= job.eager_bytes:
        complete_operation(executor, rank, index, NONE)


@noinline_kernel
def post_receive(executor: Executor, rank: Rank, index: int) -> None:
    """Match receive `index` with the oldest unexpected message, or else queue it."""
    job, pool = rank.job, executor.message_pool
    position = rank.first_receive + get_operation(rank, index).ordinal
    channel = job.channels[job.receive_channels[position]]
    previous, slot = NULL_SLOT, channel.unexpected_messages.first
    while slot != NULL_SLOT and not _can_match(rank, index, executor.messages[slot]):
        previous, slot = slot, pool.next_slot[slot]
    if slot == NULL_SLOT:
        append_waiter(executor, channel.posted_receives, index)
    else:
        _remove_slot(pool, channel.unexpected_messages, previous, slot)
        _match_message(executor, slot, index, True)


@noinline_kernel
def match_envelope(executor: Executor, rank: Rank, slot: int) -> None:
    """Match the message in `slot` with the oldest posted receive, or else queue it."""
    job, pool, message = rank.job, executor.waiter_pool, executor.messages[slot]
    channel = job.channels[job.send_channels[message.order]]
    previous, waiter = NULL_SLOT, channel.posted_receives.first
    while waiter != NULL_SLOT and not _can_match(rank, executor.waiters[waiter], message):
        previous, waiter = waiter, pool.next_slot[waiter]
    if waiter == NULL_SLOT:
        append_slot(executor.message_pool, channel.unexpected_messages, slot)
    else:
        _remove_slot(pool, channel.posted_receives, previous, waiter)
        _match_message(executor, slot, executor.waiters[waiter], False)
        free_slot(pool, waiter)


@kernel
def _can_match(rank: Rank, index: int, message: TaskMessage) -> bool:
    receive, source = get_operation(rank, index), message.sender.index - rank.job.first_rank
    return (
        message.round_number == rank.started_rounds
        and (receive.peer == ANY or _get_peer(rank, receive) == source)
        and (receive.tag == ANY or receive.tag == _get_send(message).tag)
    )


@kernel
def _get_send(message: TaskMessage) -> Operation:
    return get_operation(message.sender, message.operation)


@kernel
def _remove_slot(pool: Pool, queue: SlotQueue, previous: int, slot: int) -> None:
    if previous == NULL_SLOT:
        queue.first = pool.next_slot[slot]
    else:
        pool.next_slot[previous] = pool.next_slot[slot]
    if queue.last == slot:
        queue.last = previous


@noinline_kernel
def _match_message(executor: Executor, slot: int, index: int, is_unexpected: bool) -> None:
    message = executor.messages[slot]
    rank, message.receive = message.receiver, index
    if _get_send(message).bytes > rank.job.eager_bytes:
        cause = rank.first_instance + index if is_unexpected else NONE
        due_ps = max(message.first_byte_ps, executor.now_ps)
        set_remote_timer(executor, rank, message.sender, MATCHED, message.operation, cause, due_ps)
    if message.has_arrived:
        complete_operation(executor, rank, index, NONE if is_unexpected else message.cause)
        free_slot(executor.message_pool, slot)


@kernel
def receive_send_data(executor: Executor, slot: int) -> None:
    message = executor.messages[slot]
    message.has_arrived = True
    if message.receive != NONE:
        complete_operation(executor, message.receiver, message.receive, message.cause)
        free_slot(executor.message_pool, slot)
