"""Find by bisection the value of a key at which a requirement starts or stops being satisfied."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from rascnet.errors import InputError, add_error_context
from rascnet.study.definition import Range
from rascnet.study.grid import Grid, Point
from rascnet.study.requested_metrics import Requirement
from rascnet.study.runs import Run, StudyRunner
from rascnet.units import parse_rate, parse_size, parse_time

RELATIVE_TOLERANCE = 0.01
MAX_STEPS = 20
_QUANTITY = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d{1,2})?|\.\d+)\s*([^\d\s]*)")


@dataclass(frozen=True)
class NumericRange:
    """A search range as numbers, in the unit of its low end."""

    low: float
    high: float
    unit: str

    @classmethod
    def from_range(cls, find: Range) -> Self:
        low, high = (_QUANTITY.fullmatch(end) for end in (find.low, find.high))
        if not (low and high):
            raise InputError(f'"{find}" is not a numeric range. Use the form load=0.1..1')
        unit = low[2] or ("" if float(low[1]) else high[2])
        high_value = float(high[1]) * (1 if high[2] == unit else _get_unit_ratio(high[2], unit))
        if not float(low[1]) < high_value:
            raise InputError(f'"{find}" is empty. Order its ends from low to high')
        return cls(float(low[1]), high_value, unit)

    def format_value(self, value: float) -> str:
        return f"{value:.15g}{self.unit}"


def list_midpoints(low: float, high: float) -> list[float]:
    """Return round values near the middle of `low` and `high`, or none if they have converged.

    The later candidates are for keys that accept only integers, or only even ones.
    """
    if high - low <= RELATIVE_TOLERANCE * high:
        return []
    middle = math.sqrt(low * high) if 0 < 4 * low < high else (low + high) / 2
    candidates = float(f"{middle:.3g}"), round(middle), 2 * round(middle / 2)
    return [value for value in candidates if low < value < high]


def _get_unit_ratio(unit: str, base_unit: str) -> float:
    parsers: list[Callable[[str], int]] = [parse_time, parse_size, parse_rate]
    for parse in parsers:
        with contextlib.suppress(InputError):
            return parse(f"100{unit}") / parse(f"100{base_unit}")
    raise InputError(f'cannot convert "{unit}" to "{base_unit}". Use the same unit at both ends')


class Probe(NamedTuple):
    """The runs, one per seed, at one value of the searched key."""

    value: float
    runs: list[Run]
    is_satisfied: bool


@dataclass
class SearchState:
    """The progress of the search at one grid point."""

    point: Point
    probes: list[Probe] = field(default_factory=list)
    """The probes so far, sorted by value."""

    @property
    def bracket(self) -> tuple[Probe, Probe] | None:
        """The adjacent probes of which exactly one satisfies the requirements."""
        pairs = itertools.pairwise(self.probes)
        return next(((a, b) for a, b in pairs if a.is_satisfied != b.is_satisfied), None)

    @property
    def has_failed_run(self) -> bool:
        return any(run.error for probe in self.probes for run in probe.runs)

    @property
    def best_probe(self) -> Probe:
        """The satisfying probe at the boundary, or an end of the range if there is no boundary."""
        if self.bracket:
            return next(probe for probe in self.bracket if probe.is_satisfied)
        return self.probes[-1 if self.probes[0].is_satisfied else 0]

    @property
    def boundary(self) -> float | None:
        return self.best_probe.value if self.bracket and not self.has_failed_run else None

    def to_json(self, key: str) -> dict[str, Any]:
        best = self.best_probe
        failing = [probe for probe in self.bracket or () if not probe.is_satisfied]
        if self.has_failed_run:
            outcome = "a run failed"
        elif self.bracket:
            outcome = "most" if self.probes[0].is_satisfied else "least"
        else:
            outcome = "holds at both ends" if best.is_satisfied else "holds at neither end"
        is_found = best.is_satisfied and not self.has_failed_run
        return self.point.labels | {
            key: best.runs[0].labels[key] if is_found else None,
            "fails_at": failing[0].runs[0].labels[key] if failing else None,
            "outcome": outcome,
        }


class BisectionSearch:
    """Bisects at all grid points in lockstep. Every seed must satisfy the requirements."""

    def __init__(self, grid: Grid, find: Range) -> None:
        self.grid, self.key = grid, find.key
        self._requirements = [Requirement.parse(text) for text in grid.study.require]
        with add_error_context("find"):
            self._range = NumericRange.from_range(find)
            self._high_points = [grid.move_point(each, find.key, find.high) for each in grid.points]

    def run(self, runner: StudyRunner) -> list[SearchState]:
        states = [SearchState(point) for point in self.grid.points]
        steps = [(state, self._range.low, state.point) for state in states]
        steps += zip(states, itertools.repeat(self._range.high), self._high_points)
        for _ in range(MAX_STEPS):
            points = [point for *_, point in steps]
            groups = runner.run_points(points, on_run=lambda run: self._is_satisfied([run]))
            for (state, value, _), runs in zip(steps, groups, strict=True):
                state.probes.append(Probe(value, runs, self._is_satisfied(runs)))
                state.probes.sort(key=lambda probe: probe.value)
            steps = [step for state in states if (step := self._select_next_step(state))]
        return states

    def _is_satisfied(self, runs: Sequence[Run]) -> bool:
        completed = [run for run in runs if run.summary]
        verdicts = [each.is_satisfied(run) for run in completed for each in self._requirements]
        return all(verdicts) and not any(run.failure_reason for run in runs)

    def _select_next_step(self, state: SearchState) -> tuple[SearchState, float, Point] | None:
        if state.has_failed_run or not state.bracket:
            return None
        for value in list_midpoints(*(probe.value for probe in state.bracket)):
            with contextlib.suppress(InputError):
                text = self._range.format_value(value)
                return state, value, self.grid.move_point(state.point, self.key, text)
        return None
