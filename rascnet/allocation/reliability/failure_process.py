"""Random failures and repairs, as SimPy processes. They do not depend on the placement."""

from collections.abc import Generator
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from rascnet.allocation.model import Outage, Problem, create_stream_rng
from rascnet.errors import InputError

MAX_FAILURES = 1_000_000


class FailureProcess:
    """An element with a standby has two units, and is down only while both have failed."""

    def __init__(self, problem: Problem, elements: NDArray[Any]) -> None:
        """Sample the failures of the `Element` records in `elements`."""
        self.outages: list[Outage] = []
        self.renewals: list[tuple[float, int]] = []
        """The time and element of each repair of a unit, which resets the element's age."""
        self._problem, self._elements = problem, elements
        self._rng = create_stream_rng(problem.seed, "failures")
        self._env = simpy.Environment(problem.period_s[0])
        self._working_unit_counts = (elements["shape"] > 0) * (1 + elements["has_standby"])
        self._failed_s: dict[int, float] = {}
        self._simulate_failures()

    def _simulate_failures(self) -> None:
        (first_s, last_s), scale_s = self._problem.period_s, self._problem.failures.scale_s
        unit_elements = np.repeat(np.arange(len(self._elements)), self._working_unit_counts)
        if len(unit_elements) * (last_s - first_s) / scale_s > MAX_FAILURES:
            raise InputError(
                f"scale_s={scale_s:g} would exceed the maximum "
                f"of {MAX_FAILURES:,} failures. Increase scale_s, or shorten the requests' period",
                option="failures",
            )
        times_to_failure_s = self._sample_time_to_failure_s(
            unit_elements, first_s - self._elements["installed_at_s"][unit_elements]
        )
        for element, time_to_failure_s in zip(
            unit_elements.tolist(), times_to_failure_s.tolist(), strict=True
        ):
            if first_s + time_to_failure_s < last_s:
                self._env.process(self._simulate_unit(element, time_to_failure_s))
        self._env.run(last_s)
        self.outages += [Outage(element, at_s, np.inf) for element, at_s in self._failed_s.items()]

    def _sample_time_to_failure_s(self, element: Any, age_s: Any) -> Any:
        """Return a random residual lifetime of `element`, conditional on its age `age_s`."""
        shape, scale_s = self._elements["shape"][element], self._problem.failures.scale_s
        hazard = (age_s / scale_s) ** shape + self._rng.exponential(size=np.shape(element))
        return np.maximum(scale_s * hazard ** (1 / shape) - age_s, 0)

    def _simulate_unit(self, element: int, time_to_failure_s: float) -> Generator[Any, None, None]:
        env = self._env
        while True:
            yield env.timeout(time_to_failure_s)
            self._working_unit_counts[element] -= 1
            if not self._working_unit_counts[element]:
                self._failed_s[element] = env.now
            yield env.timeout(self._rng.exponential(self._problem.failures.repair_s))
            if not self._working_unit_counts[element]:
                self.outages.append(Outage(element, self._failed_s.pop(element), env.now))
            self._working_unit_counts[element] += 1
            self.renewals.append((env.now, element))
            time_to_failure_s = float(self._sample_time_to_failure_s(element, 0.0))
