"""The counter-based RNG against Python integer arithmetic and its expected distributions."""

import itertools

import numpy as np
import pytest
from scipy import stats

from rascnet.runtime.rng import (
    fast_hash64,
    hash64,
    multiply_wrapping,
    permute_index,
    uniform_float,
    uniform_int,
)

OPERANDS = [-(2**63), -1, 0, 1, 12345, 2**40 + 7, 2**63 - 1]
MULTIPLIER = 0xD6E8FEB86659FD93
MIN_P_VALUE = 1e-4
"""A correct generator fails one statistical test with this probability. The inputs are fixed."""


def compute_reference_hash(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    for _ in range(2):
        bits = (bits ^ bits >> 32) * MULTIPLIER % 2**64
    return bits ^ bits >> 32


def test_hashes_and_product_match_python_integers():
    for first, second in itertools.product(OPERANDS, repeat=2):
        assert hash64(first, second) % 2**64 == compute_reference_hash(first, second)
        assert fast_hash64(first, second) % 2**64 == (first ^ second) * MULTIPLIER % 2**64
        assert multiply_wrapping(first, second) % 2**64 == first * second % 2**64


def test_uniform_ranges_include_zero_and_exclude_upper_bound():
    assert (uniform_int(0, 10), uniform_int(-1, 10)) == (0, 9)
    assert (uniform_float(0), uniform_float(-1)) == (0, 1 - 2**-53)


@pytest.mark.parametrize("hash_function", [hash64, fast_hash64])
@pytest.mark.parametrize("count", [2, 7, 100])
def test_uniform_int_passes_chi_square_test(hash_function, count):
    values = [uniform_int(hash_function(1, counter), count) for counter in range(5000)]

    assert stats.chisquare(np.bincount(values, minlength=count)).pvalue > MIN_P_VALUE


def test_streams_with_adjacent_keys_are_uniform_and_uncorrelated():
    first, second = (
        [uniform_float(hash64(key, counter)) for counter in range(5000)] for key in (1, 2)
    )

    assert stats.kstest(first, "uniform").pvalue > MIN_P_VALUE
    assert stats.pearsonr(first, second).pvalue > MIN_P_VALUE
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > MIN_P_VALUE


def list_permutation(seed, count):
    return [permute_index(hash64(seed, 0), index, count) for index in range(count)]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 63, 64, 65, 1000])
def test_permute_index_is_a_bijection(count):
    for seed in range(3):
        assert sorted(list_permutation(seed, count)) == list(range(count))


def test_different_keys_select_different_permutations():
    assert len({tuple(list_permutation(seed, 50)) for seed in range(20)}) == 20
