"""The order of events, and a binary heap in that order."""

from rascnet.engine.records import Packet
from rascnet.jit import Span, Struct, copy_record, kernel, noinline_kernel, zeros
from rascnet.runtime.pool import StopRequest, request_growth
from rascnet.runtime.rng import multiply_wrapping

MAX_INSERTS_PER_EVENT = 1024


class EventHeapEntry(Struct):
    time_ps: int
    packet_index: int


class EventHeap(Struct):
    size: int
    push_count: int
    """The number of pushes that a different bucket width could have avoided."""
    entries: Span[EventHeapEntry]
    stop_request: StopRequest

    def __init__(self, stop_request: StopRequest) -> None:
        super().__init__(
            stop_request=stop_request, entries=zeros(EventHeapEntry, 4 * MAX_INSERTS_PER_EVENT)
        )

    def grow(self) -> None:
        if self.size + MAX_INSERTS_PER_EVENT > len(self.entries):
            self.resize("entries", 2 * len(self.entries))


@kernel
def get_tie_rank(identity: int, time_ps: int) -> int:
    """Return an unbiased, deterministic rank among events at `time_ps`. Identity 0 ranks first."""
    return multiply_wrapping(identity, 2 * time_ps + 1) & 0xFFFFFFFF


@kernel
def invert_tie_rank(tie_rank: int, time_ps: int) -> int:
    """Return the identity for which `get_tie_rank` returns the low 32 bits of `tie_rank`."""
    factor = inverse = 2 * time_ps + 1
    for _ in range(4):  # Newton's method doubles the correct low bits, from 3.
        inverse = multiply_wrapping(inverse, 2 - (multiply_wrapping(factor, inverse) & 0xFFFFFFFF))
    return multiply_wrapping(tie_rank, inverse)


@kernel
def is_earlier_event(event: Packet, other: Packet) -> bool:
    time_ps = event.time_ps
    if time_ps != other.time_ps:
        return time_ps < other.time_ps
    if event.identity != other.identity:
        return get_tie_rank(event.identity, time_ps) < get_tie_rank(other.identity, time_ps)
    return (event.kind, event.seq, event.sent_ps) < (other.kind, other.seq, other.sent_ps)


@kernel
def _is_before_entry(
    packets: Span[Packet], time_ps: int, packet_index: int, other: EventHeapEntry
) -> bool:
    if time_ps != other.time_ps:
        return time_ps < other.time_ps
    return is_earlier_event(packets[packet_index], packets[other.packet_index])


@noinline_kernel
def push_event(heap: EventHeap, packets: Span[Packet], packet_index: int) -> None:
    entries, position, time_ps = heap.entries, heap.size, packets[packet_index].time_ps
    heap.size += 1
    if heap.size + MAX_INSERTS_PER_EVENT > len(entries):
        request_growth(heap.stop_request)
    while position > 0 and _is_before_entry(
        packets, time_ps, packet_index, entries[(position - 1) >> 1]
    ):
        copy_record(entries[position], entries[(position - 1) >> 1])
        position = (position - 1) >> 1
    entries[position].time_ps, entries[position].packet_index = time_ps, packet_index


@noinline_kernel
def remove_first_event(heap: EventHeap, packets: Span[Packet]) -> None:
    heap.size -= 1
    entries, last = heap.entries, heap.entries[heap.size]
    position, child = 0, 1
    while child < heap.size:
        right = entries[child + 1]  # May be `last` itself, which leaves the result unchanged.
        child += _is_before_entry(packets, right.time_ps, right.packet_index, entries[child])
        if not _is_before_entry(packets, entries[child].time_ps, entries[child].packet_index, last):
            break
        copy_record(entries[position], entries[child])
        position, child = child, 2 * child + 1
    copy_record(entries[position], last)
