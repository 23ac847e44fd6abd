"""Sort the events of one bucket with few data-dependent branches.

A sort key packs the low bits of the time, the high bits of the tie rank, and the packet index.
Batcher's bitonic network sorts the keys in chunks that fit the vector registers.
"""

from rascnet.engine.events.event_heap import get_tie_rank, is_earlier_event
from rascnet.engine.records import Packet
from rascnet.jit import Span, kernel, noinline_kernel
from rascnet.jit.intrinsics import (
    LANES,
    compare_exchange_lanes,
    compare_exchange_mirrored,
    sort_bitonic_lanes,
    sort_lanes,
)

CHUNK_KEYS = LANES
MAX_WIDTH_BITS, _TIE_BITS, _INDEX_BITS = 20, 16, 27
MAX_PACKETS = 1 << _INDEX_BITS
PACKET_INDEX_MASK = MAX_PACKETS - 1


@kernel
def make_sort_key(time_ps: int, identity: int, packet_index: int) -> int:
    """Return the event's key. Its sign bit is a time bit that is constant within a bucket."""
    tie = get_tie_rank(identity, time_ps) >> (32 - _TIE_BITS)
    return (time_ps << _TIE_BITS | tie) << _INDEX_BITS | packet_index


@kernel
def sort_chunk(keys: Span[int], order: Span[int], chunk: int) -> None:
    sort_lanes(keys, _get_chunk(order, chunk))


@kernel
def _get_chunk(order: Span[int], chunk: int) -> Span[int]:
    return order.subspan(chunk * CHUNK_KEYS, CHUNK_KEYS)


@kernel
def merge_chunks(order: Span[int], count: int, packets: Span[Packet]) -> None:
    """Merge the sorted chunks of `order`. At most one is partial, and a scratch chunk follows."""
    chunk_count, run_length = (count + CHUNK_KEYS - 1) // CHUNK_KEYS, 1
    while run_length < chunk_count:
        _merge_runs(order, chunk_count, run_length)
        run_length *= 2
    has_tie = False
    for chunk in range(chunk_count):
        for index in range(chunk * CHUNK_KEYS, (chunk + 1) * CHUNK_KEYS):
            has_tie |= _is_tie(order[index], order[index + 1]) & (index + 1 < count)
    if has_tie:
        _break_ties(order.subspan(0, count), packets)


@kernel
def _merge_runs(order: Span[int], chunk_count: int, run_length: int) -> None:
    """Merge each pair of sorted runs of `run_length` chunks."""
    for chunk in range(run_length, chunk_count):
        if chunk & run_length:
            compare_exchange_mirrored(
                _get_chunk(order, chunk ^ (2 * run_length - 1)), _get_chunk(order, chunk)
            )
    while run_length > 1:
        run_length //= 2
        for chunk in range(run_length, chunk_count):
            if chunk & run_length:
                compare_exchange_lanes(
                    _get_chunk(order, chunk ^ run_length), _get_chunk(order, chunk)
                )
    for chunk in range(chunk_count):
        sort_bitonic_lanes(_get_chunk(order, chunk))


@kernel
def _is_tie(key: int, other: int) -> bool:
    return (key ^ other) >> _INDEX_BITS == 0


@noinline_kernel
def _break_ties(keys: Span[int], packets: Span[Packet]) -> None:
    for index in range(1, len(keys)):
        key, position = keys[index], index
        while position and _is_tie(key, keys[position - 1]):
            if not is_earlier_event(
                packets[key & PACKET_INDEX_MASK], packets[keys[position - 1] & PACKET_INDEX_MASK]
            ):
                break
            keys[position], keys[position - 1], position = keys[position - 1], key, position - 1
