"""The life cycle that all operations share: dependencies, resources and timers."""

from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.min_heap import push_entry
from rascnet.runtime.pool import (
    NULL_SLOT,
    SlotQueue,
    allocate_slot,
    append_slot,
    free_slot,
    pop_slot,
)
from rascnet.runtime.rng import hash64
from rascnet.tasks.executor.records import (
    NONE,
    RUN,
    BusyTime,
    Executor,
    Operation,
    OperationState,
    Rank,
)


@kernel
def get_operation(rank: Rank, index: int) -> Operation:
    return rank.job.operations[rank.first_operation + index]


@kernel
def get_state(rank: Rank, index: int) -> OperationState:
    return rank.job.states[rank.first_instance + index]


@kernel
def encode_event(rank: Rank, index: int, is_start: bool) -> int:
    return 2 * (rank.first_instance + index) + is_start


@noinline_kernel
def set_remote_timer(
    executor: Executor, source: Rank, target: Rank, kind: int, index: int, cause: int, time_ps: int
) -> None:
    """Schedule a timer from an event of `source`, no earlier than it can affect `target`."""
    source.timer_count += 1
    source.pending_count += 1
    if target.host != source.host:
        time_ps = max(time_ps, executor.now_ps + executor.lookahead_ps)
    identity = hash64(hash64(source.index, source.timer_count), kind)
    executor.set_timer(executor.backend, target, kind, index, cause, identity, time_ps)


@kernel
def set_local_timer(executor: Executor, rank: Rank, kind: int, index: int, time_ps: int) -> None:
    set_remote_timer(executor, rank, rank, kind, index, NONE, time_ps)


@kernel
def has_work(rank: Rank) -> bool:
    has_queued_work = rank.envelopes.first != NULL_SLOT or rank.active_lanes.first != NULL_SLOT
    is_round_over = rank.unfinished_count == 0 and rank.started_rounds > 0 and not rank.has_ended
    return has_queued_work or rank.ready.size > 0 or is_round_over


@kernel
def request_run(executor: Executor, rank: Rank) -> None:
    """Do the work of `rank` after the other events of this instant, whatever their order."""
    if not rank.has_run_timer and has_work(rank):
        rank.has_run_timer = True
        set_local_timer(executor, rank, RUN, 0, executor.now_ps)


@kernel
def mark_ready(rank: Rank, index: int, cause: int) -> None:
    state = get_state(rank, index)
    state.satisfied_count, state.start_cause = 0, cause
    push_entry(rank.ready, index, index)


@noinline_kernel
def notify_successors(rank: Rank, index: int, is_start: bool) -> None:
    """Count the start or the completion of operation `index` in those that depend on it."""
    operation = get_operation(rank, index)
    first, count = operation.first_successor, operation.start_successor_count
    if not is_start:
        first, count = first + count, operation.successor_count - count
    for successor in rank.job.successors.subspan(first, count):
        state = get_state(rank, successor)
        state.satisfied_count += 1
        if state.satisfied_count == get_operation(rank, successor).predecessor_count:
            mark_ready(rank, successor, encode_event(rank, index, is_start))


@kernel
def complete_operation(executor: Executor, rank: Rank, index: int, cause: int) -> None:
    """Complete operation `index`. `cause` is another rank's instance that delayed it, or NONE."""
    state = get_state(rank, index)
    state.finish_ps = executor.now_ps
    state.finish_cause = rank.first_instance + index if cause == NONE else cause
    rank.unfinished_count -= 1
    rank.finished_operations += 1
    notify_successors(rank, index, False)


@kernel
def append_waiter(executor: Executor, queue: SlotQueue, index: int) -> None:
    slot = allocate_slot(executor.waiter_pool)
    executor.waiters[slot] = index
    append_slot(executor.waiter_pool, queue, slot)


@kernel
def acquire_resource(executor: Executor, rank: Rank, index: int) -> bool:
    """Return True if operation `index` may start. Otherwise queue it for its stream or NIC."""
    resource_index = get_operation(rank, index).resource
    if resource_index == NONE:
        return True
    resource = rank.job.resources[rank.first_resource + resource_index]
    if resource.is_held and resource.holder != index:
        append_waiter(executor, resource.waiters, index)
        return False
    resource.is_held, resource.holder = True, index
    return True


@noinline_kernel
def release_resource(executor: Executor, rank: Rank, index: int, is_send: bool) -> None:
    """Pass the stream or NIC of operation `index` to the operation that has waited longest."""
    resource_index = get_operation(rank, index).resource
    if resource_index == NONE:
        return
    resource = rank.job.resources[rank.first_resource + resource_index]
    resource.is_held = resource.waiters.first != NULL_SLOT
    if resource.is_held:
        slot = pop_slot(executor.waiter_pool, resource.waiters)
        resource.holder = executor.waiters[slot]
        free_slot(executor.waiter_pool, slot)
        mark_ready(rank, resource.holder, encode_event(rank, index, is_send))


@kernel
def add_activity(time: BusyTime, change: int, now_ps: int) -> None:
    """Update `time`, and then change its number of operations in progress by `change`."""
    if time.active_count:
        time.total_ps += now_ps - time.since_ps
    time.since_ps = now_ps
    time.active_count += change
