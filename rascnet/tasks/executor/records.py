"""The executor's records.

A rank's events change only that rank's records. A message's record is shared by two ranks, which
write different fields.
"""

from collections.abc import Callable
from typing import Any

from rascnet.jit import I32, U8, Inline, Span, Struct
from rascnet.runtime.min_heap import HeapEntry, MinHeap
from rascnet.runtime.pool import Pool, SlotQueue
from rascnet.tasks.analysis.plans import Plans

NONE = -1
"""No operation, resource, flow row or time."""
MAX_WORK_PER_EVENT = 16

(
    RUN,
    COMPUTE_END,
    NIC_FREE,
    ENVELOPE,
    ARRIVAL,
    MATCHED,
    STEP_DELAY_END,
    COLLECTIVE_END,
) = range(8)
"""The kinds of timers. A RUN timer must follow all other events of its instant."""


class Operation(Struct):
    """The constant part of an operation. Its *index* counts from the start of its program."""

    duration_ps: int
    bytes: int
    tag: int
    earlier_messages: int
    """For a collective, the number of messages in the earlier collectives of its group."""
    peer: I32
    nic: I32
    resource: I32
    """The index of its stream or NIC among those of its program, or NONE."""
    ordinal: I32
    """Its position among the program's sends, receives, or collectives on the same group."""
    plan: I32
    group_slot: I32
    """The position of its group among those that the program uses."""
    predecessor_count: I32
    first_successor: I32
    start_successor_count: I32
    """The number of successors that wait for its start. They are listed first."""
    successor_count: I32
    kind: U8


class OperationState(Struct):
    """One rank's execution of an operation, in the rank's current round.

    An *instance* is an index into `JobState.states`.
    """

    start_ps: int
    finish_ps: int
    satisfied_count: I32
    start_cause: I32
    """The event that let it start: 2 * instance, plus 1 for a start; or NONE."""
    finish_cause: I32
    """The instance whose start determined its finish: itself, or one on another rank."""
    first_run: I32
    """For a collective, a list of its runs: one for each round that has begun at any member."""


class Resource(Struct):
    """A compute stream or a NIC."""

    waiters: Inline[SlotQueue]
    holder: I32
    is_held: bool


class Channel(Struct):
    posted_receives: Inline[SlotQueue]
    unexpected_messages: Inline[SlotQueue]


class Member(Struct):
    first_message: int
    """The number of the first message of the group's collectives."""
    rank: I32
    first_member: I32
    first_collective: I32
    """The start of its collectives on this group in `JobState.collective_indices`."""


class JobState(Struct):
    """A task graph's arrays. Its scalar fields are constant during a run."""

    operations: Span[Operation]
    successors: Span[I32]
    states: Span[OperationState]
    ready_entries: Span[HeapEntry]
    resources: Span[Resource]
    channels: Span[Channel]
    send_channels: Span[I32]
    send_latencies_ps: Span[int]
    """For each send, the time in which its first byte arrives on an idle path."""
    receive_channels: Span[I32]
    members: Span[Member]
    rank_members: Span[I32]
    collective_indices: Span[I32]
    plans: Plans
    logged_numbers: Span[int]
    """The number of the one logged message in each block of `log_stride` messages."""
    logged_rows: Span[I32]
    log_stride: int
    messages_per_round: int
    round_count: int
    eager_bytes: int
    first_rank: int
    rank_count: int
    has_relative_peers: bool


class BusyTime(Struct):
    """The time during which at least one operation of some kind is in progress."""

    total_ps: int
    since_ps: int
    active_count: int


class Rank(Struct, cache_aligned=True):
    job: JobState
    index: I32
    """The index in `Executor.ranks`."""
    row: I32
    host: I32
    stack: I32
    """The index of the stack that carries its messages."""
    first_operation: I32
    operation_count: I32
    first_instance: I32
    first_resource: I32
    first_send: I32
    first_receive: I32
    first_group: I32
    """The start of its part of `JobState.rank_members`."""
    # The remaining fields change during a run.
    started_rounds: I32
    unfinished_count: I32
    """The round's incomplete operations, plus the NICs that are still transmitting."""
    failure: U8
    """The flow state of a message to this rank that was not delivered, or 0."""
    has_run_timer: bool
    has_ended: bool
    ready: Inline[MinHeap]
    """The operations that can start now, by index."""
    envelopes: Inline[SlotQueue]
    active_lanes: Inline[SlotQueue]
    round_start_ps: int
    timer_count: int
    pending_count: int
    """The timers and messages that it has created, minus those that it has handled."""
    finished_operations: int
    sent_messages: int
    sent_bytes: int
    received_messages: int
    received_bytes: int
    undelivered_messages: int
    compute_time: Inline[BusyTime]
    collective_time: Inline[BusyTime]
    bus_bytes: float
    """The sum over its completed collectives, as nccl-tests counts them."""
    bus_time_ps: int
    """The value of `collective_time` when the latest collective completed."""


class TaskMessage(Struct):
    sender: Rank
    receiver: Rank
    bytes: int
    order: int
    """Its position in a sorted queue: a send's number, or a collective's step at the receiver."""
    first_byte_ps: int
    latest_start_ps: int
    """For a collective, the latest start of any member that is known to the sender."""
    cause: I32
    """The instance that started at `latest_start_ps`, or the send's own."""
    operation: I32
    """The index of the send at the sender, or of the collective at the receiver."""
    round_number: I32
    lane: I32
    row: I32
    """Its row in the flow table, or NONE."""
    run: I32
    """The sender's `CollectiveRun`, or NULL_SLOT for a send."""
    receive: I32
    """The index of the matched receive, or NONE."""
    failure: U8
    is_sent: bool
    has_arrived: bool


class CollectiveRun(Struct):
    """One member's state in one round of a collective, from its start or its first message."""

    latest_start_ps: int
    sent_ps: int
    """The latest end of the transmission of one of its messages."""
    cause: I32
    operation: I32
    round_number: I32
    next_run: I32
    first_lane: I32
    unfinished_lanes: I32
    unsent_messages: I32


class Lane(Struct):
    next_number: int
    """The number of the next message that it sends."""
    early_messages: Inline[SlotQueue]
    """Messages that have arrived for later steps."""
    run: I32
    step: I32
    next_send: I32
    send_count: I32
    missing_messages: I32
    is_waiting: bool
    """It has issued the sends of its step, and `missing_messages` is not 0."""


class Executor(Struct):
    """The ranks of all jobs, and the hooks through which they use an engine."""

    backend: Any
    """The first argument of each hook."""
    set_timer: Callable[[Any, Rank, int, int, int, int, int], None]
    """Schedule `handle_timer(rank, kind, index, cause)`, given a random identity and a time."""
    transmit: Callable[[Any, int], None]
    """Send the message in a slot. Call `on_message_sent` and `on_message_end` once each."""
    end_row: Callable[[Any, int, int], None]
    """End the flow row of a rank or a message, with a failure or 0."""
    now_ps: int
    lookahead_ps: int
    """The minimum delay of a timer for another host: the smallest link latency."""
    ranks: Span[Rank]
    messages: Span[TaskMessage]
    message_pool: Pool
    waiters: Span[I32]
    """Indices of operations, in the queues of resources and channels."""
    waiter_pool: Pool
    runs: Span[CollectiveRun]
    run_pool: Pool
    lanes: Span[Lane]
    lane_pool: Pool
