"""The guarantees of the capacity search, on acceptance functions with known minima."""

import numpy as np
import pytest

from rascnet.allocation.report import IntervalSet
from rascnet.pooling.search import RELATIVE_TOLERANCE, CapacitySearch, compute_lower_bound


def run_search(is_sufficient, step_count=32):
    search = CapacitySearch(lambda capacity: int(is_sufficient(capacity)), required_count=1)
    search.find_minimum(100, 1e6, step_count)
    return search


@pytest.mark.parametrize("step_count", [0, 32])
@pytest.mark.parametrize("threshold", [100.00001, 100 * np.pi, 777, 999_999])
def test_monotonic_minimum_is_found_within_tolerance(threshold, step_count):
    search = run_search(lambda capacity: capacity >= threshold, step_count)

    assert search.insufficient_capacity < threshold <= search.capacity == search.stable_capacity
    assert search.capacity - search.insufficient_capacity <= RELATIVE_TOLERANCE * search.capacity


def test_scan_finds_a_sufficient_interval_that_bisection_misses():
    def is_sufficient(capacity):
        return 130 <= capacity <= 136 or capacity >= 190

    search = run_search(is_sufficient)

    assert run_search(is_sufficient, step_count=0).capacity == 190
    assert search.capacity == 130
    assert 190 <= search.stable_capacity <= 200


def test_stable_capacity_is_above_a_failure_near_the_minimum():
    search = run_search(lambda capacity: not 107 <= capacity <= 120)

    assert search.capacity == 100
    assert 120 < search.stable_capacity < 123


def test_search_ends_if_no_capacity_is_sufficient():
    search = run_search(lambda capacity: False)

    assert search.capacity is search.stable_capacity is None
    assert max(search.accepted_counts) == 1e6


@pytest.mark.parametrize(("max_rejections", "expected"), [(0, 12), (1, 7), (2, 4), (4, 0)])
def test_lower_bound_omits_the_largest_requests(max_rejections, expected):
    demand = np.array([5.0, 4, 3, 9])
    lifetimes = IntervalSet(np.array([0.0, 0, 0, 1]), np.array([1.0, 1, 1, 2]))

    assert compute_lower_bound(demand, lifetimes, max_rejections) == expected
