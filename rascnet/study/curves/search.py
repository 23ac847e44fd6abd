"""Run the load curves of a study in lockstep, and size each run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from rascnet.errors import InputError, add_error_context
from rascnet.results.result import Result
from rascnet.scenario.config import Scenario
from rascnet.specs import Spec
from rascnet.study.curves.curve import ZERO_LOAD, LoadCurve, LoadSample
from rascnet.study.definition import LOAD_KEY, CurveSettings
from rascnet.study.grid import Grid, Point
from rascnet.study.kinds.simulation import SimulationExperiment
from rascnet.study.runs import StudyRunner
from rascnet.units import parse_time
from rascnet.workload.composition import create_workload
from rascnet.workload.generators.poisson import Poisson

_DURATION_LATENCIES = 400
"""The default arrival period, in zero-load latencies."""
_MIN_FLOWS, _MAX_FLOWS = 10_000, 500_000
"""Bounds on the default number of flows at the throughput limit."""
_ZERO_LOAD_FLOWS = 10_000
_WARMUP_FRACTION = 0.2


class CurveExperiment(SimulationExperiment):
    """A simulation that saves no flow rows, which with one per packet would fill gigabytes."""

    kind: ClassVar[str] = "curve"

    def save_result(self, result: Result, directory: Path) -> None:
        super().save_result(replace(result, exact_flows=result.exact_flows.clear()), directory)


class CurveSearch:
    def __init__(self, grid: Grid, settings: CurveSettings) -> None:
        self.grid, self._settings = grid, settings
        with add_error_context("workload"):
            for point in grid.points:
                _check_workload(_get_scenario(point))

    def run(self, runner: StudyRunner) -> list[LoadCurve]:
        curves = [LoadCurve(point, self._settings) for point in self.grid.points]
        _sample_loads(runner, curves, lambda _: [ZERO_LOAD])
        while _sample_loads(runner, curves, LoadCurve.select_search_loads):
            pass
        _sample_loads(runner, curves, LoadCurve.select_curve_loads)
        return curves


def _get_scenario(point: Point) -> Scenario:
    if not isinstance(point.experiment, Scenario):
        raise InputError("a load curve accepts only the options of run. Remove those of place")
    return point.experiment


def _check_workload(scenario: Scenario) -> None:
    text, *others = scenario.workload
    workload = create_workload(text, scenario.mtu_bytes)
    if others or not isinstance(workload, Poisson):
        raise InputError(
            f"a load curve requires one poisson workload, got {' and '.join(scenario.workload)}. "
            "Use a form such as poisson:pattern=tornado"
        )
    if keys := workload.model_fields_set & {"load", "offered", "start", "repeat", "background"}:
        raise InputError(f"a load curve sets the load and timing itself. Remove {min(keys)}=")


def _sample_loads(
    runner: StudyRunner,
    curves: Sequence[LoadCurve],
    select_loads: Callable[[LoadCurve], list[float]],
) -> bool:
    """Run the loads that `select_loads` returns for each of `curves`. Return False if none."""
    steps = [(curve, load) for curve in curves for load in select_loads(curve)]
    groups = runner.run_points([_create_point(curve, load) for curve, load in steps])
    for (curve, load), runs in zip(steps, groups, strict=True):
        curve.samples.append(LoadSample(load, runs))
        curve.samples.sort(key=lambda sample: sample.load)
    return bool(steps)


def _create_point(curve: LoadCurve, load: float) -> Point:
    """Return the point of `curve` at `load`. By default, each flow is one full packet."""
    point, scenario, load_text = curve.point, _get_scenario(curve.point), f"{load:.15g}"
    spec = Spec.parse(scenario.workload[0])
    keys = create_workload(scenario.workload[0], scenario.mtu_bytes).model_fields_set
    options = spec.options | {"load": load_text}
    if keys.isdisjoint({"size", "sizes"}):
        options["size"] = f"{scenario.payload_bytes}B"
    updates: dict[str, Any] = {}
    if load == ZERO_LOAD:  # A window or duration that suits the other loads would contain no flow.
        options.pop("duration", None)
        options["flows"] = str(_ZERO_LOAD_FLOWS)
        updates = {"warmup": "0s", "measure": None, "until": None, "sample": None, "trace": None}
    elif keys.isdisjoint({"flows", "duration"}):
        warmup_ps, duration_ps = _choose_arrival_period_ps(curve, scenario)
        options["duration"] = f"{duration_ps}ps"
        updates = {"warmup": f"{warmup_ps}ps"}
    updates["workload"] = (str(Spec(spec.head, options)),)
    return replace(
        point,
        labels=point.labels | {LOAD_KEY: load_text},
        experiment=CurveExperiment.check(dict(scenario) | updates),
    )


def _choose_arrival_period_ps(curve: LoadCurve, scenario: Scenario) -> tuple[int, int]:
    """Return the warm-up, and the length of the arrival period that includes it."""
    warmup_ps = parse_time(scenario.warmup)
    if scenario.measure:
        return warmup_ps, scenario.window_ps[1]
    zero_load_gap_ps = 1000 * (curve.samples[0].get_mean("simulated_ns") or 0) / _ZERO_LOAD_FLOWS
    gap_ps = zero_load_gap_ps * ZERO_LOAD / (curve.throughput_limit or 1)
    duration_ps = 1000 * _DURATION_LATENCIES * (curve.zero_load_latency_ns or 0)
    duration_ps = min(max(duration_ps, _MIN_FLOWS * gap_ps), _MAX_FLOWS * gap_ps)
    duration_ps = math.ceil(float(f"{duration_ps:.2g}"))
    if warmup_ps:
        return warmup_ps, warmup_ps + duration_ps
    return round(_WARMUP_FRACTION * duration_ps), duration_ps
