"""List the events of a calendar queue, and tune its bucket width to their density."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.events.calendar_queue import (
    CalendarQueue,
    flush_insert_buffer,
    get_chunk_keys,
    get_previous_tail,
    pop_chunk,
    schedule_event,
)
from rascnet.engine.events.mailboxes import CHUNK_EVENTS, copy_posted_events
from rascnet.engine.events.sorting import MAX_WIDTH_BITS, PACKET_INDEX_MASK
from rascnet.engine.records import NEVER, Packet
from rascnet.jit import Span, as_array, kernel, noinline_kernel, zeros

_MIN_BUCKET_EVENTS, _MAX_BUCKET_EVENTS = 40, 128
"""Below the minimum, per-bucket overhead dominates. Above the maximum, a bucket exceeds L1."""
_CACHED_BUCKETS, _MAX_DENSITY_SCALE = 256, 4
"""With more non-empty buckets, their tails miss the cache, so larger buckets are faster."""


def list_pending_events(calendar: CalendarQueue) -> NDArray[Any]:
    """Return an unordered copy of all pending events."""
    keys = zeros(int, calendar.pool.used_count)
    indices = as_array(keys)[: _list_keys(calendar, keys)] & PACKET_INDEX_MASK
    events = np.asarray(as_array(calendar.packets)[indices])
    if calendar.is_partitioned:
        posted = zeros(Packet, calendar.mailboxes.chunks.used_count * CHUNK_EVENTS)
        posted_count = copy_posted_events(calendar.mailboxes, posted)
        events = np.concatenate([events, as_array(posted)[:posted_count]])
    return events


def count_event_slots(calendar: CalendarQueue) -> int:
    """Return an upper bound on the number of pending events."""
    chunk_count = calendar.mailboxes.chunks.used_count if calendar.is_partitioned else 0
    return calendar.pool.used_count + chunk_count * CHUNK_EVENTS


def tune_bucket_width(calendar: CalendarQueue, event_count: int) -> None:
    """Adjust the bucket width from the statistics of the last `event_count` events."""
    width_bits = min(
        max(calendar.width_bits + _compute_width_change(calendar, event_count), 0), MAX_WIDTH_BITS
    )
    if width_bits != calendar.width_bits:
        keys, moved_count = zeros(int, calendar.pool.used_count), 0
        count = _list_keys(calendar, keys)
        _clear_events(calendar)
        calendar.set_bucket_width(width_bits)
        while moved_count < count:
            calendar.grow()
            calendar.stop_request.is_requested = False
            moved_count = _reschedule_events(calendar, keys, moved_count, count)
    calendar.opened_bucket_count = calendar.instant_bucket_count = 0
    calendar.near.push_count = calendar.far.push_count = 0


def _compute_width_change(calendar: CalendarQueue, event_count: int) -> int:
    bucket_count = calendar.opened_bucket_count
    near = calendar.near.push_count
    far = calendar.far.push_count
    scale = min(
        max(math.sqrt(calendar.nonempty_bucket_count / _CACHED_BUCKETS), 1), _MAX_DENSITY_SCALE
    )
    density = event_count / max(bucket_count, 1) / scale
    if far > event_count / 8 and far > 2 * near:
        return 1
    if (
        far < event_count / 64
        and density > _MAX_BUCKET_EVENTS
        and calendar.instant_bucket_count < bucket_count / 4
    ):
        return -min(math.ceil(math.log2(density / _MAX_BUCKET_EVENTS)), 3)
    if far < event_count / 64 and near > 8 * bucket_count:
        return -1
    return int(density < _MIN_BUCKET_EVENTS and near < bucket_count / 16)


@noinline_kernel
def _list_keys(calendar: CalendarQueue, destination: Span[int]) -> int:
    undispatched = calendar.order.subspan(
        calendar.dispatched_count, calendar.sorted_count - calendar.dispatched_count
    )
    count = _append_keys(destination, 0, undispatched)
    for tail in calendar.tails:
        while tail:
            count = _append_keys(destination, count, get_chunk_keys(calendar, tail))
            tail = get_previous_tail(calendar, tail)
    for pending in calendar.insert_buffer.subspan(0, calendar.insert_count):
        destination[count] = pending.packet_index
        count += 1
    for heap in (calendar.near, calendar.far):
        for entry in heap.entries.subspan(0, heap.size):
            destination[count] = entry.packet_index
            count += 1
    return count


@kernel
def _append_keys(destination: Span[int], count: int, keys: Span[int]) -> int:
    for index in range(len(keys)):
        destination[count + index] = keys[index]
    return count + len(keys)


@noinline_kernel
def _clear_events(calendar: CalendarQueue) -> None:
    for bucket in range(len(calendar.tails)):
        while calendar.tails[bucket]:
            pop_chunk(calendar, bucket)
    calendar.dispatched_count = calendar.prefetched_count = calendar.sorted_count = 0
    calendar.near.size = calendar.far.size = 0
    calendar.insert_count, calendar.heap_due_ps = 0, NEVER


@noinline_kernel
def _reschedule_events(
    calendar: CalendarQueue, keys: Span[int], moved_count: int, count: int
) -> int:
    while moved_count < count and not calendar.stop_request.is_requested:
        event = calendar.packets[keys[moved_count] & PACKET_INDEX_MASK]
        schedule_event(calendar, event, event.time_ps)
        flush_insert_buffer(calendar)
        moved_count += 1
    return moved_count
