"""Search for the minimum capacity at which enough requests are accepted.

An online policy can accept fewer requests with more capacity, so bisection alone can stop at a
boundary far above the lowest one. The search therefore scans upwards from a proven lower bound.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.report import IntervalSet

RELATIVE_TOLERANCE = 1e-4
MARGINS = (0.01, 0.02, 0.04, 0.08, 0.16)
"""Fractions above the result at which the search checks that the requirement still holds."""
_MAX_MARGIN_ROUNDS = 5
_INITIAL_GAP = 1 / 64


class CapacitySearch:
    def __init__(self, count_accepted: Callable[[float], int], required_count: int) -> None:
        """`count_accepted` places all requests on a total capacity."""
        self._count_accepted, self.required_count = count_accepted, required_count
        self.accepted_counts: dict[float, int] = {}
        """The result of each probe, by capacity."""

    @property
    def capacity(self) -> float | None:
        """The lowest probed capacity that is sufficient."""
        return min(filter(self.is_sufficient, self.accepted_counts), default=None)

    @property
    def stable_capacity(self) -> float | None:
        """The lowest probed capacity at and above which every probe is sufficient."""
        highest_failure = max(self._list_failures(math.inf), default=0)
        return min((each for each in self.accepted_counts if each > highest_failure), default=None)

    @property
    def insufficient_capacity(self) -> float | None:
        """The highest probed capacity below `capacity`."""
        return max(self._list_failures(self.capacity or math.inf), default=None)

    def is_sufficient(self, capacity: float) -> bool:
        """Return whether `capacity` meets the requirement. Each capacity is probed once."""
        if capacity not in self.accepted_counts:
            self.accepted_counts[capacity] = self._count_accepted(capacity)
        return self.accepted_counts[capacity] >= self.required_count

    def find_minimum(self, lower_bound: float, upper_bound: float, step_count: int) -> None:
        """Probe capacities until `capacity` is the result, or None if no probe is sufficient."""
        if not self.is_sufficient(lower_bound):
            self._expand_range(lower_bound, upper_bound)
            grid = np.geomspace(lower_bound, self.capacity or upper_bound, step_count + 2)
            for capacity in grid[1:-1]:
                self.is_sufficient(_round_capacity(capacity))
        if minimum := self.capacity:
            self._probe_margins(self._bisect_below(minimum) if minimum > lower_bound else minimum)

    def _probe_margins(self, base: float) -> None:
        """Probe `MARGINS` above `base`, and repeat above the highest failure while that rises."""
        for _ in range(_MAX_MARGIN_ROUNDS):
            for margin in MARGINS:
                self.is_sufficient(_round_capacity(base * (1 + margin)))
            highest_failure = max(self._list_failures(math.inf), default=0)
            if highest_failure <= base:
                return
            base = highest_failure

    def _expand_range(self, lower_bound: float, upper_bound: float) -> None:
        """Double the distance from `lower_bound` until a probe is sufficient or `upper_bound`."""
        gap, capacity = _INITIAL_GAP, lower_bound
        while capacity < upper_bound and not self.is_sufficient(capacity):
            gap, capacity = 2 * gap, _round_capacity(lower_bound * (1 + gap))
        self.is_sufficient(min(capacity, upper_bound))

    def _bisect_below(self, high: float) -> float:
        """Return the boundary between the sufficient capacity `high` and the probe below it."""
        low = max(self._list_failures(high))
        while high - low > RELATIVE_TOLERANCE * high:
            middle = _round_capacity((low + high) / 2)
            low, high = (low, middle) if self.is_sufficient(middle) else (middle, high)
        shortest = _find_shortest_decimal(low, high)
        return shortest if self.is_sufficient(shortest) else high

    def _list_failures(self, limit: float) -> list[float]:
        return [c for c in self.accepted_counts if c < limit and not self.is_sufficient(c)]


def compute_lower_bound(
    demand: NDArray[np.float64], lifetimes: IntervalSet | None, max_rejections: int
) -> float:
    """Return a capacity below which no policy can reject only `max_rejections` requests.

    It is the larger of the peak demand less its largest requests, and of the largest request that
    must be accepted. `lifetimes` is None if requests can be interrupted, so that no peak is known.
    """
    largest_accepted = float(np.sort(demand)[::-1][max_rejections:].max(initial=0))
    if lifetimes is None:
        return largest_accepted
    peak_time_s, _ = lifetimes.find_peak(demand)
    running = np.sort(demand[lifetimes.get_active_mask(peak_time_s)])[::-1]
    return max(largest_accepted, float(f"{running[max_rejections:].sum():.12g}"))


def _round_capacity(capacity: float) -> float:
    return float(f"{capacity:.7g}")


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the number in (`low`, `high`] with the fewest digits, which is often exact."""
    candidates = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 8))
    return next((each for each in candidates if low < each <= high), high)
