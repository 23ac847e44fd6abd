"""One load curve: its measured points, its saturation point, and the loads still to be run."""

import itertools
import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from rascnet.study.definition import CurveSettings
from rascnet.study.grid import Point
from rascnet.study.runs import Run
from rascnet.study.search import list_midpoints

ZERO_LOAD = 1e-5
"""The offered load at which the zero-load latency is measured."""
MAX_LOAD = 1024
LATENCY_COLUMN = "packet_latency_mean_ns"
_OVERLOAD_FACTORS = (1.1, 1.25, 1.5)
"""The loads beyond saturation that show the accepted throughput, relative to saturation."""


@dataclass(frozen=True)
class LoadSample:
    """The runs, one per seed, at one offered load."""

    load: float
    runs: list[Run]

    def get_mean(self, column: str) -> float | None:
        """Return the mean of `column` over the seeds, or None if a run has no value."""
        values: list[Any] = [run.metrics.get(column) for run in self.runs]
        return None if None in values else statistics.fmean(values)


@dataclass
class LoadCurve:
    point: Point
    settings: CurveSettings
    samples: list[LoadSample] = field(default_factory=list)
    """The samples so far, sorted by load. The first is at ZERO_LOAD."""

    @property
    def zero_load_latency_ns(self) -> float | None:
        return self.samples[0].get_mean(LATENCY_COLUMN)

    @property
    def throughput_limit(self) -> float | None:
        return self.samples[0].get_mean("throughput_limit")

    @property
    def has_failed_run(self) -> bool:
        return any(run.error for sample in self.samples for run in sample.runs)

    def is_saturated(self, sample: LoadSample) -> bool:
        """Return True if the latency exceeds the threshold, or a run is saturated or deadlocked.

        Finite queues that drop packets can bound the latency at any load.
        """
        latency_ns = sample.get_mean(LATENCY_COLUMN)
        return (latency_ns is not None and latency_ns > self.threshold_ns) or any(
            run.summary.get("saturated") or run.summary.get("partial") for run in sample.runs
        )

    @property
    def threshold_ns(self) -> float:
        return self.settings.latency_factor * (self.zero_load_latency_ns or math.inf)

    def find_bracket(self) -> tuple[LoadSample, LoadSample] | None:
        """Return the lowest saturated sample above ZERO_LOAD, and the sample before it."""
        pairs = itertools.pairwise(self.samples)
        return next((pair for pair in pairs if self.is_saturated(pair[1])), None)

    def interpolate_saturation_load(self) -> float | None:
        """Return the load at which the latency reaches the threshold, or None if it is unknown."""
        if self.has_failed_run or not (bracket := self.find_bracket()):
            return None
        low, high = bracket
        low_ns, high_ns = low.get_mean(LATENCY_COLUMN), high.get_mean(LATENCY_COLUMN)
        fraction = 1.0
        if low_ns and high_ns and high_ns > self.threshold_ns:
            fraction = (self.threshold_ns - low_ns) / (high_ns - low_ns)
        return float(f"{low.load + fraction * (high.load - low.load):.4g}")

    def select_search_loads(self) -> list[float]:
        """Return the next load of the search for saturation, or none if the search has ended.

        The search starts at the throughput limit, doubles the load until it saturates, and bisects.
        """
        if self.has_failed_run or not self.zero_load_latency_ns:
            return []
        if bracket := self.find_bracket():
            low, high = bracket
            if low.load == ZERO_LOAD:
                return [round_load(high.load / 2)] if high.load > 4 * ZERO_LOAD else []
            return list_midpoints(low.load, high.load)[:1]
        if len(self.samples) == 1:
            return [round_load(1.01 * (self.throughput_limit or 1))]
        return [2 * self.samples[-1].load] if 2 * self.samples[-1].load <= MAX_LOAD else []

    def select_curve_loads(self) -> list[float]:
        """Return evenly spaced loads below saturation and a few above, if none is near."""
        if not (saturation_load := self.interpolate_saturation_load()):
            return []
        step_count = self.settings.points + 1
        factors = [step / step_count for step in range(1, step_count)] + [*_OVERLOAD_FACTORS]
        loads = {round_load(factor * saturation_load) for factor in factors}
        min_distance = saturation_load / step_count / 4
        return [
            load
            for load in sorted(loads)
            if all(abs(load - sample.load) > min_distance for sample in self.samples)
        ]

    def to_json(self) -> dict[str, Any]:
        accepted_loads = [sample.get_mean("delivered_load") for sample in self.samples[1:]]
        return self.point.labels | {
            "zero_load_latency_ns": self.zero_load_latency_ns,
            "saturation_load": self.interpolate_saturation_load(),
            "max_accepted_load": max(filter(None, accepted_loads), default=None),
            "throughput_limit": self.throughput_limit,
            "points": [
                {
                    "load": sample.load,
                    "accepted_load": sample.get_mean("delivered_load"),
                    "latency_ns": sample.get_mean(LATENCY_COLUMN),
                    "saturated": self.is_saturated(sample),
                }
                for sample in self.samples
            ],
        }


def round_load(load: float) -> float:
    return float(f"{load:.3g}")
