"""Create and transmit the messages of sends and collectives."""

from rascnet.jit import clear_record, kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, SlotQueue, allocate_slot, append_slot
from rascnet.tasks.executor.operations import set_local_timer, set_remote_timer
from rascnet.tasks.executor.records import (
    ARRIVAL,
    COLLECTIVE_END,
    NIC_FREE,
    NONE,
    Executor,
    Rank,
    TaskMessage,
)
from rascnet.tasks.graph import MAX_NICS, MAX_RANKS


@kernel
def create_message(executor: Executor, rank: Rank, peer: int, number: int, size_bytes: int) -> int:
    """Return the slot of a message to rank `peer` of the same job. `number` is within the round."""
    job, slot = rank.job, allocate_slot(executor.message_pool)
    message = executor.messages[slot]
    clear_record(message)
    message.sender, message.receiver = rank, executor.ranks[job.first_rank + peer]
    message.bytes, message.round_number = size_bytes, rank.started_rounds
    number += (rank.started_rounds - 1) * job.messages_per_round
    block = number // job.log_stride
    message.row = job.logged_rows[block] if job.logged_numbers[block] == number else NONE
    return slot


@noinline_kernel
def submit_message(executor: Executor, slot: int) -> None:
    """Transmit a message, unless it stays on its host or its sender has failed."""
    message = executor.messages[slot]
    sender, receiver = message.sender, message.receiver
    message.failure = sender.failure
    if sender.host != receiver.host:
        sender.sent_messages += 1
        sender.sent_bytes += message.bytes
    if sender.host == receiver.host or sender.failure:
        record_transmission(executor, message, executor.now_ps)
        set_remote_timer(executor, sender, receiver, ARRIVAL, slot, NONE, executor.now_ps)
    else:
        sender.pending_count += 1
        executor.transmit(executor.backend, slot)


@noinline_kernel
def record_transmission(executor: Executor, message: TaskMessage, end_ps: int) -> None:
    """At the sender, record that the last byte of `message` leaves at `end_ps`."""
    message.is_sent = True
    if message.run == NULL_SLOT:
        set_local_timer(executor, message.sender, NIC_FREE, message.operation, end_ps)
        return
    run = executor.runs[message.run]
    run.unsent_messages -= 1
    run.sent_ps = max(run.sent_ps, end_ps)
    if run.unsent_messages == 0 and run.unfinished_lanes == 0:
        set_local_timer(executor, message.sender, COLLECTIVE_END, message.run, run.sent_ps)


@kernel
def get_connection_name(message: TaskMessage) -> int:
    """Return a name that is unique to the two ranks and the lane, and that no flow file uses."""
    pair = message.sender.index * MAX_RANKS + message.receiver.index
    return 1 << 62 | pair * MAX_NICS + message.lane


@noinline_kernel
def insert_in_order(executor: Executor, queue: SlotQueue, slot: int) -> None:
    """Insert the message in `slot` into `queue`, which is sorted by `TaskMessage.order`."""
    messages, next_slot = executor.messages, executor.message_pool.next_slot
    order = messages[slot].order
    if queue.first == NULL_SLOT or messages[queue.last].order <= order:
        append_slot(executor.message_pool, queue, slot)
    elif order < messages[queue.first].order:
        next_slot[slot], queue.first = queue.first, slot
    else:
        previous = queue.first
        while messages[next_slot[previous]].order <= order:
            previous = next_slot[previous]
        next_slot[slot], next_slot[previous] = next_slot[previous], slot
