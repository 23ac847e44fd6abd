"""A calendar queue of pending events.

Time is divided into buckets. Each bucket of a ring collects sort keys in a list of chunks, which
are sorted once when the bucket opens. Events scheduled into the open bucket go to the `near` heap,
and events beyond the ring to the `far` heap. The event order is independent of the bucket width.

A packet keeps its index from `allocate_packet` to `free_packet`, so a hop touches one cache line.
In a partitioned run, the queue has only one partition's events of one window, and later events are
moved to `mailboxes`.
"""

from rascnet.engine.events.event_heap import (
    MAX_INSERTS_PER_EVENT,
    EventHeap,
    is_earlier_event,
    push_event,
    remove_first_event,
)
from rascnet.engine.events.mailboxes import Mailboxes, copy_header, get_posted_header, post_event
from rascnet.engine.events.sorting import (
    CHUNK_KEYS,
    MAX_PACKETS,
    PACKET_INDEX_MASK,
    make_sort_key,
    merge_chunks,
    sort_chunk,
)
from rascnet.engine.records import NEVER, HeaderWord, Packet
from rascnet.jit import (
    I32,
    Span,
    Struct,
    clear_record,
    copy_record,
    count_trailing_zeros,
    get_record_index,
    kernel,
    likely,
    noinline_kernel,
    prefetch,
    unlikely,
    zeros,
)
from rascnet.runtime.pool import Pool, StopRequest, allocate_slot, free_slot

BUCKET_COUNT = 1 << 16
_NO_HORIZON = (1 << 63) - 1


class PendingInsert(Struct):
    time_ps: int
    packet_index: I32
    identity: I32


class CalendarQueue(Struct):
    now_ps: int
    width_bits: int
    """The log2 of the bucket width in ps. At 61, all events go through the `near` heap."""
    bucket_end_ps: int
    """The end of the open bucket."""
    horizon_ps: int
    """Events at or after this time go to `mailboxes`. With one partition, no event is so late."""
    mailboxes: Mailboxes
    insert_buffer: Span[PendingInsert]
    """Events for later buckets, inserted in one batch before the next bucket opens."""
    insert_count: int
    order: Span[int]
    """The sorted events of the open bucket, with the packet index in the low bits."""
    dispatched_count: int
    prefetched_count: int
    """The number of sorted events whose queue state has been prefetched."""
    sorted_count: int
    packets: Span[Packet]
    """All packets and timers, including packets in port queues."""
    headers: Span[HeaderWord]
    """`header_word_count` words for each of `packets`."""
    header_word_count: int
    pool: Pool
    keys: Span[int]
    tails: Span[I32]
    """Per bucket, the index in `keys` after its last key."""
    occupied: Span[int]
    """A bitmap of the non-empty buckets."""
    nonempty_bucket_count: int
    heap_due_ps: int
    """The time of the earliest event in either heap."""
    opened_bucket_count: int
    instant_bucket_count: int
    """The number of opened buckets whose events were all simultaneous."""
    chunks: Pool
    """A chunk's `next_slot` is the previous tail of its bucket."""
    near: EventHeap
    far: EventHeap
    stop_request: StopRequest

    def __init__(self, stop_request: StopRequest) -> None:
        super().__init__(
            heap_due_ps=NEVER,
            horizon_ps=_NO_HORIZON,
            pool=Pool(stop_request, "packets in flight", MAX_INSERTS_PER_EVENT, MAX_PACKETS),
            tails=zeros(I32, BUCKET_COUNT),
            occupied=zeros(int, BUCKET_COUNT // 64),
            chunks=Pool(
                stop_request, "blocks of events", MAX_INSERTS_PER_EVENT, (1 << 29) // CHUNK_KEYS
            ),
            near=EventHeap(stop_request),
            far=EventHeap(stop_request),
            stop_request=stop_request,
        )
        self.pool.attach(self, "packets")
        self.pool.attach(self, "insert_buffer")
        self.chunks.attach(self, "keys", CHUNK_KEYS)
        self.chunks.attach(self, "order", CHUNK_KEYS)

    def set_bucket_width(self, bits: int) -> None:
        """Set the bucket width to 2**`bits` ps. The queue must be empty."""
        self.width_bits, self.bucket_end_ps = bits, ((self.now_ps >> bits) + 1) << bits

    def allocate_headers(self, word_count: int) -> None:
        """Give each packet `word_count` words of header fields. No packet may be in flight."""
        self.header_word_count = word_count
        self.pool.attach(self, "headers", word_count)

    def grow(self) -> None:
        for part in (self.pool, self.chunks, self.near, self.far):
            part.grow()
        if self.is_partitioned:
            self.mailboxes.chunks.grow()

    @property
    def is_partitioned(self) -> bool:
        return hasattr(self, "mailboxes")


@kernel
def allocate_packet(calendar: CalendarQueue) -> Packet:
    packet = calendar.packets[allocate_slot(calendar.pool)]
    clear_record(packet)
    return packet


@kernel
def free_packet(calendar: CalendarQueue, packet: Packet) -> None:
    free_slot(calendar.pool, get_record_index(calendar.packets, packet))


@kernel
def get_header_words(calendar: CalendarQueue, packet: Packet) -> Span[HeaderWord]:
    word_count = calendar.header_word_count
    return calendar.headers.subspan(
        get_record_index(calendar.packets, packet) * word_count, word_count
    )


@kernel
def copy_packet(calendar: CalendarQueue, destination: Packet, source: Packet) -> None:
    copy_record(destination, source)
    copy_header(get_header_words(calendar, destination), get_header_words(calendar, source))


@kernel
def schedule_event(calendar: CalendarQueue, event: Packet, time_ps: int) -> None:
    packet_index = get_record_index(calendar.packets, event)
    event.time_ps = time_ps
    if likely(time_ps >= calendar.bucket_end_ps) or time_ps >= calendar.horizon_ps:
        pending = calendar.insert_buffer[calendar.insert_count]
        pending.time_ps, pending.packet_index, pending.identity = (
            time_ps,
            packet_index,
            event.identity,
        )
        calendar.insert_count += 1
    else:
        _push_to_heap(calendar, calendar.near, packet_index)


@kernel
def insert_posted_event(calendar: CalendarQueue, event: Packet) -> None:
    """Schedule a copy of `event`, which is in `calendar.mailboxes`."""
    copy = calendar.packets[allocate_slot(calendar.pool)]
    copy_record(copy, event)
    if unlikely(calendar.header_word_count != 0):
        copy_header(get_header_words(calendar, copy), get_posted_header(calendar.mailboxes, event))
    schedule_event(calendar, copy, event.time_ps)


@kernel
def rewind_calendar(calendar: CalendarQueue, start_ps: int, horizon_ps: int) -> None:
    """Prepare the empty queue for the events from `start_ps` to before `horizon_ps`."""
    calendar.now_ps, calendar.horizon_ps = start_ps, horizon_ps
    calendar.bucket_end_ps = start_ps >> calendar.width_bits << calendar.width_bits


@noinline_kernel
def _push_to_heap(calendar: CalendarQueue, heap: EventHeap, packet_index: int) -> None:
    time_ps = calendar.packets[packet_index].time_ps
    heap.push_count += time_ps > calendar.now_ps
    push_event(heap, calendar.packets, packet_index)
    calendar.heap_due_ps = min(calendar.heap_due_ps, time_ps)


@noinline_kernel
def flush_insert_buffer(calendar: CalendarQueue) -> None:
    """Move the buffered events to their buckets or mailboxes, until done or a stop is requested."""
    insert_buffer = calendar.insert_buffer
    tails = calendar.tails
    keys = calendar.keys
    count = calendar.insert_count
    width_bits, last = calendar.width_bits, _get_open_bucket_number(calendar) + BUCKET_COUNT - 1
    while count:
        pending = insert_buffer[count - 1]
        bucket_number = pending.time_ps >> width_bits
        tail = tails[bucket_number & (BUCKET_COUNT - 1)]
        if pending.time_ps >= calendar.horizon_ps:
            if calendar.stop_request.is_requested:
                break
            event = calendar.packets[pending.packet_index]
            posted = post_event(calendar.mailboxes, event)
            if unlikely(calendar.header_word_count != 0):
                header = get_header_words(calendar, event)
                copy_header(get_posted_header(calendar.mailboxes, posted), header)
            free_slot(calendar.pool, pending.packet_index)
        elif likely(bucket_number <= last) and likely(tail & (CHUNK_KEYS - 1) != 0):
            prefetch(keys.subspan(tail + 1, 0))
            tails[bucket_number & (BUCKET_COUNT - 1)], keys[tail] = tail + 1, _get_sort_key(pending)
        elif calendar.stop_request.is_requested:
            break
        elif bucket_number <= last:
            _start_chunk(calendar, bucket_number & (BUCKET_COUNT - 1), _get_sort_key(pending))
        else:
            _push_to_heap(calendar, calendar.far, pending.packet_index)
        count -= 1
    calendar.insert_count = count


@kernel
def _get_sort_key(pending: PendingInsert) -> int:
    return make_sort_key(pending.time_ps, pending.identity, pending.packet_index)


@kernel
def _start_chunk(calendar: CalendarQueue, bucket: int, key: int) -> None:
    chunk, tail = allocate_slot(calendar.chunks), calendar.tails[bucket]
    calendar.nonempty_bucket_count += tail == 0
    calendar.occupied[bucket >> 6] |= 1 << (bucket & 63)
    calendar.chunks.next_slot[chunk] = tail
    calendar.tails[bucket], calendar.keys[chunk * CHUNK_KEYS] = chunk * CHUNK_KEYS + 1, key


@kernel
def get_sorted_event(calendar: CalendarQueue, index: int) -> Packet:
    return calendar.packets[calendar.order[index] & PACKET_INDEX_MASK]


@kernel
def is_heap_event_next(calendar: CalendarQueue) -> bool:
    """Return True if the earliest pending event, if any, is in a heap."""
    if calendar.dispatched_count == calendar.sorted_count:
        return True
    event = get_sorted_event(calendar, calendar.dispatched_count)
    if event.time_ps < calendar.heap_due_ps:
        return False
    return is_earlier_event(_peek_heap(calendar, _get_earlier_heap(calendar)), event)


@noinline_kernel
def pop_heap(calendar: CalendarQueue) -> int:
    """Remove the earliest event of the two heaps, and return its packet index."""
    heap = _get_earlier_heap(calendar)
    packet_index = heap.entries[0].packet_index
    remove_first_event(heap, calendar.packets)
    heap = _get_earlier_heap(calendar)
    calendar.heap_due_ps = heap.entries[0].time_ps if heap.size else NEVER
    return packet_index


@kernel
def _peek_heap(calendar: CalendarQueue, heap: EventHeap) -> Packet:
    return calendar.packets[heap.entries[0].packet_index]


@kernel
def _get_earlier_heap(calendar: CalendarQueue) -> EventHeap:
    near, far = calendar.near, calendar.far
    if far.size and (
        near.size == 0 or is_earlier_event(_peek_heap(calendar, far), _peek_heap(calendar, near))
    ):
        return far
    return near


@noinline_kernel
def open_next_bucket(calendar: CalendarQueue, until_ps: int) -> int:
    """Open and sort the next non-empty bucket, and return its event count.

    Return 0 if `until_ps` or a heap event comes first. The insert buffer must be empty.
    """
    width_bits = calendar.width_bits
    bucket_number = _get_open_bucket_number(calendar) + 1
    last = min(until_ps, calendar.heap_due_ps) >> width_bits
    while bucket_number <= last and calendar.nonempty_bucket_count:
        bucket = bucket_number & (BUCKET_COUNT - 1)
        bits = calendar.occupied[bucket >> 6] >> (bucket & 63)
        if bits & 1:
            calendar.bucket_end_ps = (bucket_number + 1) << width_bits
            return _sort_bucket(calendar, bucket)
        bucket_number += min(count_trailing_zeros(bits), 64 - (bucket & 63))
    calendar.bucket_end_ps = max(calendar.bucket_end_ps, (last + 1) << width_bits)
    return 0


@kernel
def _get_open_bucket_number(calendar: CalendarQueue) -> int:
    return (calendar.bucket_end_ps >> calendar.width_bits) - 1


@kernel
def _sort_bucket(calendar: CalendarQueue, bucket: int) -> int:
    count, chunks = 0, 0
    while calendar.tails[bucket]:
        keys = pop_chunk(calendar, bucket)
        for key in keys:
            prefetch(calendar.packets[key & PACKET_INDEX_MASK])
        sort_chunk(keys, calendar.order, chunks)
        count, chunks = count + len(keys), chunks + 1
    merge_chunks(calendar.order, count, calendar.packets)
    calendar.dispatched_count, calendar.prefetched_count, calendar.sorted_count = 0, 0, count
    calendar.opened_bucket_count += 1
    first, last = get_sorted_event(calendar, 0), get_sorted_event(calendar, count - 1)
    calendar.instant_bucket_count += first.time_ps == last.time_ps
    return count


@kernel
def pop_chunk(calendar: CalendarQueue, bucket: int) -> Span[int]:
    """Remove the last chunk of `bucket` and return its keys, valid until the next flush."""
    tail = calendar.tails[bucket]
    calendar.tails[bucket] = earlier = get_previous_tail(calendar, tail)
    calendar.occupied[bucket >> 6] ^= (earlier == 0) << (bucket & 63)
    calendar.nonempty_bucket_count -= earlier == 0
    free_slot(calendar.chunks, (tail - 1) // CHUNK_KEYS)
    return get_chunk_keys(calendar, tail)


@kernel
def get_chunk_keys(calendar: CalendarQueue, tail: int) -> Span[int]:
    first = (tail - 1) & -CHUNK_KEYS
    return calendar.keys.subspan(first, tail - first)


@kernel
def get_previous_tail(calendar: CalendarQueue, tail: int) -> int:
    """Return the tail of the chunk before the one that ends at `tail`, or 0."""
    return calendar.chunks.next_slot[(tail - 1) // CHUNK_KEYS]
