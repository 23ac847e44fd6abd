"""A counter-based RNG: each value is a pure function of a key and a counter."""

import numpy as np

from rascnet.jit.intrinsics import bit_length, multiply_high
from rascnet.jit.kernels import kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF_WIDTH = np.uint64(32)


@kernel
def hash64(key: int, counter: int) -> int:
    """Return 64 random bits for position `counter` of stream `key`, usable as a new key."""
    bits = np.uint64(key) + np.uint64(counter) * _GOLDEN_RATIO + _GOLDEN_RATIO
    bits = (bits ^ (bits >> _HALF_WIDTH)) * _MULTIPLIER
    bits = (bits ^ (bits >> _HALF_WIDTH)) * _MULTIPLIER
    return int(np.int64(bits ^ (bits >> _HALF_WIDTH)))


@kernel
def fast_hash64(first: int, second: int) -> int:
    """Return a multiplicative hash of `first` and `second`, for the innermost loop.

    Only the high bits are random, so reduce the result with `uniform_int`.
    """
    return int(np.int64((np.uint64(first) ^ np.uint64(second)) * _MULTIPLIER))


@kernel
def uniform_int(bits: int, count: int) -> int:
    """Map 64 random `bits` to a uniform integer in [0, `count`)."""
    return multiply_high(bits, count)


@kernel
def uniform_float(bits: int) -> float:
    """Map 64 random `bits` to a uniform float in [0, 1)."""
    return float(bits & ((1 << 53) - 1)) / (1 << 53)


@kernel
def multiply_wrapping(first: int, second: int) -> int:
    """Return `first * second` modulo 2^64. The compiler may assume that `*` does not overflow."""
    return int(np.int64(np.uint64(first) * np.uint64(second)))


@kernel
def permute_index(key: int, index: int, count: int) -> int:
    """Return element `index` of the pseudorandom permutation of `range(count)` selected by `key`.

    Each round is a bijection on the next power of two. Cycle walking maps the result into range.
    """
    bit_count = max(bit_length(count - 1), 2)
    mask, half_width = (1 << bit_count) - 1, (bit_count + 1) >> 1
    while True:
        for shift in (0, 16, 32, 48):
            index = ((index + (key >> shift & 0xFFFFFFFF)) * 0x2C9277B5) & mask
            index ^= index >> half_width
        if index < count:
            return index
