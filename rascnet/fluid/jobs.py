"""The fluid engine's backend for the task executor."""

from collections.abc import Callable
from typing import Any

from rascnet.engine.flow_records import RUNNING, Flow
from rascnet.engine.flows import get_path_label
from rascnet.engine.ideal_times import PathSearch, compute_ideal_time_ps
from rascnet.fluid.loop import (
    FluidApplication,
    FluidEngine,
    begin_transfer,
    finish_flow,
    get_flow,
)
from rascnet.fluid.transfers import Transfer
from rascnet.jit import I32, Span, Struct, copy_record, kernel, noinline_kernel, zeros
from rascnet.runtime.min_heap import MinHeap, pop_minimum, push_entry
from rascnet.runtime.pool import NULL_SLOT, Pool, allocate_slot, free_slot
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.tasks.collectives.paths import select_lane_label
from rascnet.tasks.executor import events
from rascnet.tasks.executor.messages import get_connection_name
from rascnet.tasks.executor.records import NONE, RUN, Executor, Rank, TaskMessage

_DELIVERY = -1
"""The kind of the backend's own timer, at which a message's last bit arrives."""
_BUCKET_COUNT, _MAX_SLOTS = 1 << 20, 1 << 27
_TIMERS_PER_EVENT = 16


class TaskTimer(Struct):
    rank: Rank
    kind: I32
    index: I32
    cause: I32


class TaskConnection(Struct):
    name: int
    first_packet_bytes: int
    first_packet_ps: int
    """The cached ideal time of a message of `first_packet_bytes`."""
    last_message: I32
    """The latest message that is sending or queued, or NULL_SLOT."""


class QueueEntry(Struct):
    connection: I32
    next_message: I32


class JobBackend(FluidApplication):
    fluid: FluidEngine
    executor: Executor
    search: PathSearch
    timer_records: Span[TaskTimer]
    timer_pool: Pool
    connections: Span[TaskConnection]
    connection_pool: Pool
    buckets: Span[I32]
    """A hash table of `connections` by name."""
    queue_entries: Span[QueueEntry]
    """One for each slot of `Executor.messages`."""

    def __init__(self, fluid: FluidEngine, create_pool: Callable[[str, int, int], Pool]) -> None:
        super().__init__(
            on_start=_start_rank,
            on_timer=_handle_timer,
            on_transmission_end=_end_transmission,
            timers=MinHeap(),
            fluid=fluid,
            search=PathSearch(fluid.network),
            timer_pool=create_pool("timers", _MAX_SLOTS, _TIMERS_PER_EVENT),
            connection_pool=create_pool("persistent connections", _MAX_SLOTS, 1),
            buckets=zeros(I32, _BUCKET_COUNT),
        )
        self.timer_pool.attach(self, "timer_records")
        self.timer_pool.attach(self.timers, "entries")
        self.connection_pool.attach(self, "connections")

    def get_hooks(self) -> dict[str, Any]:
        """Return the fields of `Executor` that refer to this backend."""
        hooks = {"set_timer": _set_timer, "transmit": _transmit_message, "end_row": _end_row}
        return {"backend": self, **hooks}

    def install(self, executor: Executor) -> None:
        self.executor, self.fluid.application = executor, self
        executor.message_pool.attach(self, "queue_entries")
        executor.message_pool.attach(self.fluid, "unlogged_flows")


@noinline_kernel
def _start_rank(backend: JobBackend, row: int) -> None:
    executor, fluid = backend.executor, backend.fluid
    events.start_rank(executor, executor.ranks[fluid.flows[row].client_index], fluid.now_ps)


@noinline_kernel
def _set_timer(
    backend: JobBackend, rank: Rank, kind: int, index: int, cause: int, identity: int, time_ps: int
) -> None:
    slot = allocate_slot(backend.timer_pool)
    timer = backend.timer_records[slot]
    timer.rank, timer.kind, timer.index, timer.cause = rank, kind, index, cause
    push_entry(backend.timers, 2 * time_ps + (kind == RUN), slot)


@noinline_kernel
def _handle_timer(backend: JobBackend) -> None:
    _, slot = pop_minimum(backend.timers)
    timer, now_ps = backend.timer_records[slot], backend.fluid.now_ps
    if timer.kind == _DELIVERY:
        events.on_message_end(backend.executor, timer.index, 0, now_ps)
    else:
        events.handle_timer(
            backend.executor, timer.rank, timer.kind, timer.index, timer.cause, now_ps
        )
    free_slot(backend.timer_pool, slot)


@noinline_kernel
def _end_row(backend: JobBackend, row: int, failure: int) -> None:
    finish_flow(backend.fluid, row)


@kernel
def _get_flow_index(message: TaskMessage, slot: int) -> int:
    return ~slot if message.row == NONE else message.row


@noinline_kernel
def _transmit_message(backend: JobBackend, slot: int) -> None:
    """Begin the transfer of a message, or queue it behind the others of its connection."""
    fluid, message = backend.fluid, backend.executor.messages[slot]
    flow = get_flow(fluid, _get_flow_index(message, slot))
    if message.row == NONE:
        copy_record(flow, fluid.flows[message.sender.row])
        flow.dst, flow.bytes = message.receiver.host, message.bytes
    flow.state, flow.start_ps, flow.predecessor_count = RUNNING, fluid.now_ps, 0
    entry = backend.queue_entries[slot]
    entry.connection = _find_connection(backend, get_connection_name(message))
    connection = backend.connections[entry.connection]
    previous, connection.last_message, entry.next_message = connection.last_message, slot, NULL_SLOT
    if previous == NULL_SLOT:
        _begin_message(backend, slot)
    else:
        backend.queue_entries[previous].next_message = slot


@kernel
def _find_connection(backend: JobBackend, name: int) -> int:
    bucket, pool = uniform_int(hash64(name, 0), len(backend.buckets)), backend.connection_pool
    index = backend.buckets[bucket]
    while index != NULL_SLOT and backend.connections[index].name != name:
        index = pool.next_slot[index]
    if index == NULL_SLOT:
        index = allocate_slot(pool)
        backend.connections[index].name = name
        pool.next_slot[index], backend.buckets[bucket] = backend.buckets[bucket], index
    return index


@noinline_kernel
def _begin_message(backend: JobBackend, slot: int) -> None:
    fluid, message = backend.fluid, backend.executor.messages[slot]
    index = _get_flow_index(message, slot)
    flow, routes = get_flow(fluid, index), backend.search.network.routes
    connection = backend.connections[backend.queue_entries[slot].connection]
    first_packet_ps = _get_first_packet_ps(backend, connection, flow)
    label = get_path_label(hash64(fluid.seed, connection.name))
    label = select_lane_label(routes, fluid.seed, flow.src, flow.dst, message.lane, label)
    begin_transfer(fluid, index, label, first_packet_ps).message = slot


@kernel
def _get_first_packet_ps(backend: JobBackend, connection: TaskConnection, flow: Flow) -> int:
    size_bytes = min(flow.bytes, backend.fluid.network.payload_bytes)
    if size_bytes != connection.first_packet_bytes:
        packet = backend.fluid.unlogged_flows[NULL_SLOT]
        packet.src, packet.dst, packet.bytes = flow.src, flow.dst, size_bytes
        connection.first_packet_bytes = size_bytes
        connection.first_packet_ps = compute_ideal_time_ps(backend.search, packet)
    return connection.first_packet_ps


@noinline_kernel
def _end_transmission(backend: JobBackend, transfer: Transfer, arrival_ps: int) -> None:
    fluid, slot = backend.fluid, transfer.message
    message, entry = backend.executor.messages[slot], backend.queue_entries[slot]
    if message.row == NONE:
        flow, totals = fluid.unlogged_flows[slot], fluid.flows[message.sender.row]
        totals.sent_packets += flow.sent_packets
        fluid.flows[message.receiver.row].delivered_packets += flow.delivered_packets
    _set_timer(backend, message.receiver, _DELIVERY, slot, NONE, 0, arrival_ps)
    events.on_message_sent(backend.executor, slot, fluid.now_ps, fluid.now_ps)
    if entry.next_message == NULL_SLOT:
        backend.connections[entry.connection].last_message = NULL_SLOT
    else:
        _begin_message(backend, entry.next_message)
