"""Sparse traffic matrices."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

ANY_HOST = -1
"""A destination that stands for a uniform distribution over all hosts except the source."""


@dataclass(frozen=True)
class TrafficMatrix:
    """A traffic matrix as rows of (source, destination or ANY_HOST, amount)."""

    hosts: NDArray[np.int64]
    """The hosts that ANY_HOST ranges over, in ascending order."""
    src: NDArray[np.int64]
    dst: NDArray[np.int64]
    amount: NDArray[np.float64]

    @classmethod
    def from_weights(
        cls, hosts: ArrayLike, src: ArrayLike, dst: ArrayLike, weight: ArrayLike = 1.0
    ) -> Self:
        """Return a matrix with `weight` normalised to sum to 1 per sender, without self-traffic."""
        src, dst, weight = (each.ravel() for each in np.broadcast_arrays(src, dst, weight))
        kept = (src != dst) & (weight > 0)
        src, dst, weight = src[kept], dst[kept], weight[kept]
        return cls(np.sort(hosts), src, dst, weight / np.bincount(src, weight)[src])

    def scale_amounts(self, factor: ArrayLike) -> Self:
        return replace(self, amount=self.amount * np.asarray(factor))

    def sample_destinations(
        self, rows: NDArray[np.int64], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Return the destinations of `rows`, with a random host in place of each ANY_HOST."""
        others = rng.integers(len(self.hosts) - 1, size=len(rows))
        others += self.hosts[others] >= self.src[rows]
        return np.where(self.dst[rows] == ANY_HOST, self.hosts[others], self.dst[rows])
