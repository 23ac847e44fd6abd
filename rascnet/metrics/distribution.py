"""Empirical distributions, with unfinished flows or operations as right-censored samples."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rascnet.metrics.names import get_percent, parse_statistic


class Measurement(NamedTuple):
    value: float | None
    """None if there are no samples, or if the value depends on an unfinished one."""
    at_least: float | None
    """A lower bound, in which each unfinished sample ends with the run."""
    sample_count: int


@dataclass(frozen=True, eq=False)
class Distribution:
    """The ascending `values` of the finished samples, each of which occurs `counts` times."""

    values: NDArray[np.float64]
    counts: NDArray[np.int64]
    unfinished: "Distribution | None" = None
    """Lower bounds on the other samples, which rank above all of `values`."""

    @classmethod
    def from_samples(
        cls,
        values: ArrayLike,
        counts: ArrayLike | None = None,
        is_unfinished: NDArray[np.bool_] | None = None,
    ) -> Self:
        """Return the distribution of `values`, which are lower bounds where `is_unfinished`."""
        samples = np.asarray(values, float)
        if is_unfinished is not None and is_unfinished.any():
            weights = np.ones(len(samples), np.int64) if counts is None else np.asarray(counts)
            finished, unfinished = (
                cls.from_samples(samples[mask], weights[mask])
                for mask in (~is_unfinished, is_unfinished)
            )
            return cls(finished.values, finished.counts, unfinished)
        if counts is None:
            return cls(np.sort(samples), np.ones(len(samples), np.int64))
        order = samples.argsort(kind="stable")
        return cls(samples[order], np.asarray(counts, np.int64)[order])

    @classmethod
    def pool(cls, parts: Iterable["Distribution"]) -> Self:
        """Return the distribution of the samples of all `parts`, such as a study's seeds."""
        parts = list(parts)
        finished = cls._merge(parts)
        unfinished = [part.unfinished for part in parts if part.unfinished]
        return cls(finished.values, finished.counts, cls._merge(unfinished) if unfinished else None)

    @classmethod
    def _merge(cls, parts: list["Distribution"]) -> Self:
        """Return the distribution of the finished samples of `parts`."""
        values = np.concatenate([[], *(part.values for part in parts)])
        return cls.from_samples(values, np.concatenate([[], *(part.counts for part in parts)]))

    @functools.cached_property
    def cumulative_counts(self) -> NDArray[np.int64]:
        return self.counts.cumsum()

    @property
    def finished_count(self) -> int:
        return int(self.cumulative_counts[-1]) if len(self.counts) else 0

    @property
    def sample_count(self) -> int:
        return self.finished_count + (self.unfinished.finished_count if self.unfinished else 0)

    @functools.cached_property
    def lower_bounds(self) -> "Distribution":
        """The distribution in which each unfinished sample equals its lower bound."""
        return self._merge([self, self.unfinished]) if self.unfinished else self

    def compute_statistic(self, statistic: str) -> float | None:
        """Return `statistic`, or None if it depends on an unfinished sample.

        Percentiles interpolate linearly between ranks, as `numpy.percentile` does.
        """
        key = parse_statistic(statistic)
        if not self.finished_count:
            return None
        if key == "mean":
            total = float((self.values * self.counts).sum())
            return None if self.unfinished else total / self.finished_count
        rank = (self.sample_count - 1) * get_percent(key) / 100
        if math.ceil(rank) >= self.finished_count:
            return None
        ranks = math.floor(rank), math.ceil(rank)
        low, high = self.values[self.cumulative_counts.searchsorted(ranks, "right")].tolist()
        return float(low + (high - low) * (rank % 1))

    def measure_statistic(self, statistic: str, decimals: int) -> Measurement:
        """Return `statistic` and its lower bound, rounded to `decimals`."""
        values = (each.compute_statistic(statistic) for each in (self, self.lower_bounds))
        value, at_least = (None if each is None else round(each, decimals) for each in values)
        return Measurement(value, at_least, self.sample_count)

    def compute_cdf(self) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """Return `values`, and the fraction of all samples up to each of them."""
        return self.values, self.cumulative_counts / max(self.sample_count, 1)
