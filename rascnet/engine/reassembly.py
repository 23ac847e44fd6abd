"""A receiver's reorder buffer: a cumulative count, and a circular bitmap of later packets."""

from rascnet.engine.records import MAX_WINDOW_PACKETS, Receiver
from rascnet.engine.state import Engine
from rascnet.jit import Span, bit_length, kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, allocate_block, free_block

MAX_BITMAP_WORDS = 2 * MAX_WINDOW_PACKETS // 64
_MIN_BITMAP_WORDS = 4


@kernel
def accept_packet(engine: Engine, receiver: Receiver, seq: int) -> bool:
    """Record the arrival of data packet `seq`. Return True if it is the first copy."""
    if seq == receiver.next_expected_seq and receiver.out_of_order_count == 0:
        receiver.next_expected_seq += 1
        return True
    if has_packet(engine, receiver, seq):
        return False
    receiver.out_of_order_count += 1
    # Only an unreliable flow that has lost a packet exceeds the window.
    if seq - receiver.next_expected_seq < MAX_WINDOW_PACKETS:
        if _get_word_offset(receiver, seq) >= receiver.bitmap_words:
            _grow_bitmap(engine, receiver, seq)
        bitmap = _get_bitmap(engine, receiver)
        _toggle_bit(bitmap, seq)
        while _get_bit(bitmap, receiver.next_expected_seq):
            _toggle_bit(bitmap, receiver.next_expected_seq)
            receiver.next_expected_seq += 1
            receiver.out_of_order_count -= 1
    return True


@kernel
def has_packet(engine: Engine, receiver: Receiver, seq: int) -> bool:
    if seq < receiver.next_expected_seq:
        return True
    is_in_ring = _get_word_offset(receiver, seq) < receiver.bitmap_words
    return is_in_ring and _get_bit(_get_bitmap(engine, receiver), seq)


@kernel
def find_missing_packet(engine: Engine, receiver: Receiver, seq: int) -> int:
    """Return the first sequence number from `seq` on that `receiver` lacks."""
    seq = max(seq, receiver.next_expected_seq)
    while has_packet(engine, receiver, seq):
        seq += 1
    return seq


@kernel
def free_bitmap(engine: Engine, receiver: Receiver) -> None:
    if receiver.bitmap != NULL_SLOT:
        free_block(engine.bitmap_pool, receiver.bitmap, receiver.bitmap_words)
        receiver.bitmap, receiver.bitmap_words = NULL_SLOT, 0


@noinline_kernel
def _grow_bitmap(engine: Engine, receiver: Receiver, seq: int) -> None:
    word_count = max(1 << bit_length(_get_word_offset(receiver, seq)), _MIN_BITMAP_WORDS)
    first_word = allocate_block(engine.bitmap_pool, word_count)
    old, new = _get_bitmap(engine, receiver), engine.bitmaps.subspan(first_word, word_count)
    new.fill(0)
    for word in range(
        receiver.next_expected_seq >> 6, (receiver.next_expected_seq >> 6) + len(old)
    ):
        new[word & (len(new) - 1)] = old[word & (len(old) - 1)]
    free_bitmap(engine, receiver)
    receiver.bitmap, receiver.bitmap_words = first_word, word_count


@kernel
def _get_bitmap(engine: Engine, receiver: Receiver) -> Span[int]:
    return engine.bitmaps.subspan(receiver.bitmap, receiver.bitmap_words)


@kernel
def _get_word_offset(receiver: Receiver, seq: int) -> int:
    return (seq >> 6) - (receiver.next_expected_seq >> 6)


@kernel
def _get_bit(bitmap: Span[int], seq: int) -> bool:
    return bitmap[seq >> 6 & (len(bitmap) - 1)] >> (seq & 63) & 1 == 1


@kernel
def _toggle_bit(bitmap: Span[int], seq: int) -> None:
    bitmap[seq >> 6 & (len(bitmap) - 1)] ^= 1 << (seq & 63)
