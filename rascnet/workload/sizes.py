"""Flow size distributions."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Interpolation = Literal["linear", "step"]


class SizeDistribution(Protocol):
    @property
    def mean_bytes(self) -> float: ...

    def compute_quantiles(self, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the inverse CDF, in bytes, at each of `probabilities` in [0, 1)."""


@dataclass(frozen=True)
class Cdf:
    """An empirical CDF with non-decreasing points. The first point is a point mass."""

    sizes: NDArray[np.float64]
    probabilities: NDArray[np.float64]
    interpolation: Interpolation = "linear"
    unit_bytes: int = 1

    @property
    def mean_bytes(self) -> float:
        midpoints = (self._lower_sizes + self.sizes) / 2
        return round(float(midpoints @ np.diff(self.probabilities, prepend=0)) * self.unit_bytes, 6)

    def compute_quantiles(self, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        edges = np.append(0, self.probabilities)
        rows = np.searchsorted(self.probabilities, probabilities, side="right")
        fraction = (probabilities - edges[rows]) / np.diff(edges)[rows]
        sizes = self._lower_sizes[rows] + fraction * (self.sizes - self._lower_sizes)[rows]
        return np.asarray(np.rint(sizes).clip(1) * self.unit_bytes, np.int64)

    @property
    def _lower_sizes(self) -> NDArray[np.float64]:
        return (
            self.sizes
            if self.interpolation == "step"
            else np.append(self.sizes[0], self.sizes[:-1])
        )


def create_constant_cdf(size_bytes: int) -> Cdf:
    return Cdf(np.array([float(size_bytes)]), np.ones(1))


@dataclass(frozen=True)
class Pareto:
    """A Pareto distribution clipped at `largest_bytes`, whose mean after clipping is as given."""

    mean_bytes: float
    shape: float
    largest_bytes: int

    def compute_quantiles(self, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        sizes = self._solve_scale_bytes() * (1 - probabilities) ** (-1 / self.shape)
        return np.rint(sizes).clip(1, self.largest_bytes).astype(np.int64)

    def _solve_scale_bytes(self) -> float:
        """Return the scale (minimum size) that yields `mean_bytes`, found by bisection."""
        low, high = 0.0, self.mean_bytes
        for _ in range(100):
            middle = (low + high) / 2
            clipped_term = (middle / self.largest_bytes) ** (self.shape - 1)
            too_small = middle * (self.shape - clipped_term) / (self.shape - 1) < self.mean_bytes
            low, high = (middle, high) if too_small else (low, middle)
        return high
