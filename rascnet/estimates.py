"""Means over seeds, with 95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    mean: float
    low: float | None = None
    high: float | None = None
    """`low` and `high` bound the 95% confidence interval. Both are None for a single sample."""


def estimate_mean(samples: Sequence[float]) -> Estimate:
    """Return the mean of `samples`, with a confidence interval from Student's t distribution."""
    return estimate_pooled_interval(statistics.fmean(samples), samples)


def estimate_pooled_interval(pooled: float, samples: Sequence[float]) -> Estimate:
    """Return `pooled`, a statistic of all seeds' data, with an interval from each seed's own.

    The variance is that of `samples` about `pooled`, which is the method of sectioning.
    """
    if (sample_count := len(samples)) < 2:
        return Estimate(pooled)
    from scipy.special import stdtrit

    variance = math.fsum((sample - pooled) ** 2 for sample in samples) / (sample_count - 1)
    half_width = float(stdtrit(sample_count - 1, 0.975)) * math.sqrt(variance / sample_count)
    if min(samples) == max(samples) and math.isclose(pooled, samples[0]):
        half_width = 0  # Rounding in `pooled` is not variation.
    return Estimate(pooled, pooled - half_width, pooled + half_width)


def estimate_paired_ratio(samples: Sequence[float], baselines: Sequence[float]) -> Estimate:
    """Return the geometric mean of the pairwise ratios of `samples` to `baselines`.

    Swapping the arguments yields the reciprocal.
    """
    log_estimate = estimate_mean([math.log(a / b) for a, b in zip(samples, baselines, strict=True)])
    low, high = (None if bound is None else math.exp(min(bound, 700)) for bound in log_estimate[1:])
    return Estimate(math.exp(log_estimate.mean), low, high)
