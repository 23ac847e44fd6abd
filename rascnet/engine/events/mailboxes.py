"""The events of a partitioned run that are due after the current window.

Each worker has a mailbox per partition and window, and an outbox per other worker. A mailbox stores
events by value in a list of chunks, so it is written and read sequentially. The windows form a
ring, and an event that is more than one revolution ahead is posted again when its mailbox opens.
"""

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.events.event_heap import MAX_INSERTS_PER_EVENT
from rascnet.engine.events.sorting import MAX_PACKETS
from rascnet.engine.records import NEVER, HeaderWord, Packet
from rascnet.jit import (
    I32,
    Span,
    Struct,
    copy_record,
    get_record_index,
    kernel,
    prefetch,
    select,
    to_span,
    unlikely,
    zeros,
)
from rascnet.runtime.pool import Pool, StopRequest, allocate_slot, free_slot

RING_WINDOWS = 1 << 10
CHUNK_EVENTS = 32
_OUTGOING = RING_WINDOWS
"""The index in `Mailboxes.earliest_ps` of the open outboxes."""


class Mailboxes(Struct):
    window_ps: int
    destinations: Span[I32]
    """Per node, the index of its partition within this worker, or the complement of its worker."""
    partition_count: int
    worker_count: int
    tails: Span[I32]
    """Per mailbox, the index in `events` after its last event, or 0 if it is empty."""
    first_outbox: int
    """The index in `tails` of the open outboxes. Two sets alternate, so that one can be read."""
    earliest_ps: Span[int]
    """Per window of the ring, the time of its earliest event."""
    events: Span[Packet]
    headers: Span[HeaderWord]
    header_word_count: int
    chunks: Pool
    """A chunk's `next_slot` is the previous tail of its mailbox."""

    def __init__(
        self,
        stop_request: StopRequest,
        window_ps: int,
        destinations: NDArray[np.int64],
        worker_count: int,
        header_word_count: int,
    ) -> None:
        partition_count = int(destinations.max()) + 1
        super().__init__(
            window_ps=window_ps,
            destinations=to_span(I32, destinations),
            partition_count=partition_count,
            worker_count=worker_count,
            header_word_count=header_word_count,
            tails=zeros(I32, RING_WINDOWS * partition_count + 2 * worker_count),
            first_outbox=RING_WINDOWS * partition_count,
            earliest_ps=to_span(int, np.full(RING_WINDOWS + 1, NEVER)),
            chunks=Pool(
                stop_request,
                "blocks of packets in flight",
                MAX_INSERTS_PER_EVENT,
                MAX_PACKETS // CHUNK_EVENTS,
            ),
        )
        self.chunks.attach(self, "events", CHUNK_EVENTS)
        self.chunks.attach(self, "headers", CHUNK_EVENTS * header_word_count)


@kernel
def post_event(mailboxes: Mailboxes, event: Packet) -> Packet:
    """Return a copy of `event` in the mailbox of its node and time, or in its worker's outbox."""
    destination = mailboxes.destinations[event.node]
    position = _get_ring_position(mailboxes, event.time_ps)
    mailbox = select(
        destination >= 0,
        position * mailboxes.partition_count + destination,
        mailboxes.first_outbox + ~destination,
    )
    position = select(destination >= 0, position, _OUTGOING)
    mailboxes.earliest_ps[position] = min(mailboxes.earliest_ps[position], event.time_ps)
    tail = mailboxes.tails[mailbox]
    if unlikely(tail & (CHUNK_EVENTS - 1) == 0):
        chunk = allocate_slot(mailboxes.chunks)
        mailboxes.chunks.next_slot[chunk], tail = tail, chunk * CHUNK_EVENTS
    prefetch(mailboxes.events.subspan(min(tail + 2, len(mailboxes.events)), 0))
    copy_record(mailboxes.events[tail], event)
    mailboxes.tails[mailbox] = tail + 1
    return mailboxes.events[tail]


@kernel
def get_posted_header(mailboxes: Mailboxes, event: Packet) -> Span[HeaderWord]:
    word_count = mailboxes.header_word_count
    first_word = get_record_index(mailboxes.events, event) * word_count
    return mailboxes.headers.subspan(first_word, word_count)


@kernel
def copy_header(destination: Span[HeaderWord], source: Span[HeaderWord]) -> None:
    for index in range(len(source)):
        destination[index].bits = source[index].bits


@kernel
def _get_ring_position(mailboxes: Mailboxes, time_ps: int) -> int:
    return time_ps // mailboxes.window_ps & (RING_WINDOWS - 1)


@kernel
def find_earliest_event_ps(mailboxes: Mailboxes, from_ps: int) -> int:
    """Return the time of the earliest event, or NEVER. No event may be earlier than `from_ps`."""
    earliest_ps, first_window = mailboxes.earliest_ps[_OUTGOING], from_ps // mailboxes.window_ps
    for window in range(first_window, first_window + RING_WINDOWS):
        earliest_ps = min(earliest_ps, mailboxes.earliest_ps[window & (RING_WINDOWS - 1)])
        if earliest_ps < (window + 1) * mailboxes.window_ps:
            break
    return earliest_ps


@kernel
def open_mailboxes(mailboxes: Mailboxes, time_ps: int) -> int:
    """Return the first mailbox of the window at `time_ps`. The caller must empty all of them."""
    position = _get_ring_position(mailboxes, time_ps)
    mailboxes.earliest_ps[position] = NEVER
    return position * mailboxes.partition_count


@kernel
def get_outbox(mailboxes: Mailboxes, round_number: int, worker: int) -> int:
    """Return the mailbox that `worker` reads after the barrier of round `round_number`."""
    first = RING_WINDOWS * mailboxes.partition_count
    return first + (round_number & 1) * mailboxes.worker_count + worker


@kernel
def reset_outboxes(mailboxes: Mailboxes, round_number: int) -> None:
    """Discard the outboxes of two rounds earlier, and open them for round `round_number`."""
    mailboxes.first_outbox = first = get_outbox(mailboxes, round_number, 0)
    mailboxes.earliest_ps[_OUTGOING] = NEVER
    for outbox in range(first, first + mailboxes.worker_count):
        while mailboxes.tails[outbox]:
            mailboxes.tails[outbox] = free_chunk(mailboxes, mailboxes.tails[outbox])


@kernel
def get_chunk_events(mailboxes: Mailboxes, tail: int) -> Span[Packet]:
    first = (tail - 1) & -CHUNK_EVENTS
    return mailboxes.events.subspan(first, tail - first)


@kernel
def get_earlier_tail(mailboxes: Mailboxes, tail: int) -> int:
    """Return the tail of the chunk before the one that ends at `tail`, or 0."""
    return mailboxes.chunks.next_slot[(tail - 1) // CHUNK_EVENTS]


@kernel
def free_chunk(mailboxes: Mailboxes, tail: int) -> int:
    """Free the chunk that ends at `tail`, and return the tail of the chunk before it."""
    earlier_tail = get_earlier_tail(mailboxes, tail)
    free_slot(mailboxes.chunks, (tail - 1) // CHUNK_EVENTS)
    return earlier_tail


@kernel
def copy_posted_events(mailboxes: Mailboxes, destination: Span[Packet]) -> int:
    """Copy the events of all mailboxes and open outboxes to `destination`. Return their count."""
    count = 0
    for mailbox in range(len(mailboxes.tails)):
        is_open_outbox = 0 <= mailbox - mailboxes.first_outbox < mailboxes.worker_count
        tail = mailboxes.tails[mailbox] * (mailbox < get_outbox(mailboxes, 0, 0) or is_open_outbox)
        while tail:
            for event in get_chunk_events(mailboxes, tail):
                copy_record(destination[count], event)
                count += 1
            tail = get_earlier_tail(mailboxes, tail)
    return count
