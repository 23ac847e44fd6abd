"""The statistics that every summary contains."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.metrics.distribution import Distribution
from rascnet.results.summary import TimeStatistics

FCT_KEYS = ("min", "mean", "p50", "p95", "p99", "p999", "max")
LATENCY_KEYS = ("min", "mean", "p50", "p95", "p99", "p999", "p9999", "max")
SLOWDOWN_KEYS = ("mean", "p50", "p95", "p99", "max")
TIME_DECIMALS, RATIO_DECIMALS = 3, 6
"""The precision of times in nanoseconds, and of other quantities."""


def compute_statistics(
    distribution: Distribution, keys: tuple[str, ...], decimals: int = TIME_DECIMALS
) -> TimeStatistics:
    values = map(distribution.compute_statistic, keys)
    return {
        key: None if value is None else round(value, decimals)
        for key, value in zip(keys, values, strict=True)
    }


def compute_time_statistics(times_ps: NDArray[Any]) -> TimeStatistics:
    """Return the `FCT_KEYS` statistics of `times_ps`, in nanoseconds."""
    return compute_statistics(Distribution.from_samples(times_ps / 1000), FCT_KEYS)


def compute_histogram_statistics(
    times_ps: NDArray[np.float64], counts: NDArray[np.int64]
) -> TimeStatistics:
    """Return the `LATENCY_KEYS` statistics of `times_ps` with `counts`, in nanoseconds."""
    return compute_statistics(Distribution.from_samples(times_ps / 1000, counts), LATENCY_KEYS)
