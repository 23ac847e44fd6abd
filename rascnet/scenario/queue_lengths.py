"""The time-weighted distribution of each link's queue length, estimated by stratified sampling.

Each interval of the measuring window has one sample, at a uniformly random time within it. The
estimate is therefore unbiased for any traffic, including traffic whose period is the interval.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.records import NEVER
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.sampling import QueueReader, count_max_samples
from rascnet.scenario.simulator import Simulator
from rascnet.scenario.window import find_first_start_ps


class QueueLengthProbe:
    """At the sample limit, it keeps a random one of each pair and doubles its interval."""

    def __init__(self, resolved: ResolvedScenario, simulator: Simulator) -> None:
        scenario, self._reader = resolved.scenario, QueueReader(resolved, simulator)
        first_ps, self._last_ps = scenario.window_ps
        self._origin_ps = max(first_ps, find_first_start_ps(simulator.flows))
        self._interval_ps, self._max_samples = scenario.sample_ps, count_max_samples(resolved)
        self._rng = np.random.default_rng(scenario.seed)
        self._lengths: list[NDArray[np.int32]] = []
        self.due_ps = self._draw_next_time_ps()

    def record_sample(self) -> None:
        self._lengths.append(np.ceil(self._reader.read_depths(self.due_ps)).astype(np.int32))
        if len(self._lengths) == self._max_samples:
            offsets = self._rng.integers(2, size=self._max_samples // 2).tolist()
            self._lengths = [self._lengths[2 * pair + each] for pair, each in enumerate(offsets)]
            self._interval_ps *= 2
        self.due_ps = self._draw_next_time_ps()

    def _draw_next_time_ps(self) -> int:
        offset_ps = int(self._rng.integers(self._interval_ps))
        time_ps = self._origin_ps + len(self._lengths) * self._interval_ps + offset_ps
        return time_ps if time_ps < self._last_ps else NEVER

    def build_table(self) -> pl.DataFrame:
        """Return the number of `samples` in which each `link` had a queue of `packets`."""
        sample_count = len(self._lengths)
        by_link = np.array(self._lengths, np.int32, order="F").T
        by_link.sort(axis=-1)
        lengths = by_link.ravel()
        is_run_start = np.ones(len(lengths), bool)
        np.not_equal(lengths[1:], lengths[:-1], out=is_run_start[1:])
        is_run_start[:: sample_count or 1] = True
        starts = np.flatnonzero(is_run_start)
        return pl.DataFrame(
            {
                "link": starts // (sample_count or 1),
                "packets": lengths[starts].astype(np.int64),
                "samples": np.diff(starts, append=len(lengths)),
            }
        )
