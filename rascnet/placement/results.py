"""Run a placement, and save its results to an output directory."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rascnet import __version__
from rascnet.allocation.pareto_front import compute_pareto_front
from rascnet.allocation.reliability.tables import build_failure_table, build_migration_table
from rascnet.allocation.report import AllocationReport
from rascnet.allocation.run import ProgressCallback
from rascnet.allocation.summary import summarise_allocation
from rascnet.allocation.traffic import TrafficSnapshot, find_peak_migration_time_s
from rascnet.errors import add_error_context
from rascnet.io.input_snapshot import InputSnapshot
from rascnet.io.output_directory import SUMMARY_FILE, VERSION_KEY, open_output_directory
from rascnet.jit.cache import get_loading_seconds
from rascnet.jit.kernels import install_python_hooks
from rascnet.memory import free_previous_runs
from rascnet.placement.offered_traffic import WireParameters
from rascnet.placement.options import Placement
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.results.presentation import format_latency_table, format_metric_row, list_summary_notes
from rascnet.scenario.options import FORMAT

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

_OPTIONS_FILE = "placement.toml"
_TABLES = (
    "placements",
    "outcomes",
    "utilisation",
    "paths",
    "failures",
    "migrations",
    "front",
    "wire",
    "links",
    "ranks",
    "timeline",
    "timeline_classes",
    "tenants",
    "copies",
)
_OVERVIEW_KEYS = ("requests", "accepted", "acceptance", "remote_share", "cost", "availability")
_FIGURES = ("utilisation", "placement", "front", "timeline")
PLACEMENT_FILES = (
    SUMMARY_FILE,
    _OPTIONS_FILE,
    *(f"{name}.csv" for name in _TABLES),
    *(f"{name}.png" for name in _FIGURES),
)


@dataclass(frozen=True, repr=False)
class PlacementResult(NotebookResult):
    options: Placement
    report: AllocationReport
    summary: dict[str, Any]
    optional_tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    """The tables of `--front` (`front`), `--simulate`, `--workload` or `--timeline`."""
    inputs: InputSnapshot = field(default_factory=InputSnapshot, repr=False, compare=False)
    """The contents of the input files at the time of the run."""

    @property
    def placements(self) -> pl.DataFrame:
        return self.report.placements

    @property
    def outcomes(self) -> pl.DataFrame:
        return self.report.outcomes

    @property
    def wire(self) -> pl.DataFrame | None:
        """A table with one row per running request, or None if no traffic was simulated."""
        return self.optional_tables.get("wire")

    @property
    def ranks(self) -> pl.DataFrame | None:
        """The host and times of each rank, or None if no job ran."""
        return self.optional_tables.get("ranks")

    @property
    def timeline(self) -> pl.DataFrame | None:
        """The latency of each request and class in each step, or None without `timeline`."""
        return self.optional_tables.get("timeline")

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """All result tables, keyed by the stem of their file name."""
        report = self.report
        tables = {"placements": self.placements, "outcomes": self.outcomes}
        if any(name.startswith(("traffic_", "latency_")) for name in report.requests.columns):
            tables["paths"] = report.paths
        if report.problem.can_fail:
            tables["failures"] = build_failure_table(report.allocation)
        if report.problem.can_fail or report.allocation.migrations:
            tables["migrations"] = build_migration_table(report.allocation)
        return tables | {"utilisation": report.timeline} | self.optional_tables

    def save(self, directory: Path | str, *, force: bool = False, plot: bool = True) -> None:
        """Write the tables to `directory`, and then the figures if `plot` is set.

        Raises `InputError` if `directory` contains other results, unless `force` is set.
        """
        fingerprint = self.options.compute_fingerprint(self.inputs)
        with open_output_directory(directory, fingerprint, PLACEMENT_FILES, force=force) as output:
            stale_files = () if output.previous_summary else _list_previous_files(output.path)
            output.write_results(self.summary, self.tables, self._write_options, stale_files)
            if plot:
                self._save_figures(output.path)

    def _write_options(self, directory: Path) -> None:
        self.options.write_with_inputs(directory / _OPTIONS_FILE, self.inputs)

    def build_overview(self) -> Overview:
        summary = self.summary
        tables = [format_metric_row(summary, _OVERVIEW_KEYS)]
        tables += [format_latency_table(summary["classes"])] if summary.get("classes") else []
        return Overview(f"Placement by {self.options.policy}", tables, list_summary_notes(summary))

    def get_frames(self) -> dict[str, pl.DataFrame]:
        return self.tables

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        from rascnet.figures.appearance import draw_named_figure

        return draw_named_figure(self._list_figures(), options)

    def _save_figures(self, directory: Path) -> None:
        from rascnet.figures.style import save_figure

        for name, draw in self._list_figures().items():
            save_figure(draw(), directory / f"{name}.png")

    def _list_figures(self) -> dict[str, Callable[[], "PanelFigure"]]:
        """Return the function that draws each figure, by name."""
        from rascnet.figures import placement, tenants

        report, policy, tables = self.report, self.options.policy, self.optional_tables
        figures = {
            "utilisation": lambda: placement.draw_utilisation(report.timeline),
            "placement": lambda: placement.draw_placement(
                report, self.summary["at_s"], policy, tables.get("links")
            ),
        }
        optional_figures = {
            "timeline": lambda: tenants.draw_tenant_timeline(self.tables, self.summary["timeline"]),
            "front": lambda: placement.draw_pareto_fronts({"": {policy: tables["front"]}}),
        }
        return figures | {name: draw for name, draw in optional_figures.items() if name in tables}


def _list_previous_files(directory: Path) -> set[str]:
    """Return the names of the files that a previous placement may have written in `directory`."""
    if not (directory / _OPTIONS_FILE).exists():
        return set()
    if any((directory / name).exists() for name in ("wire.csv", "timeline.csv", "ranks.csv")):
        return set(PLACEMENT_FILES)
    return set(PLACEMENT_FILES) - {"links.csv"}  # Another command wrote it.


def _select_snapshot_time_s(
    options: Placement, wire: WireParameters | None, report: AllocationReport
) -> float:
    if options.at_s is not None:
        return options.at_s
    if report.problem.jobs:
        return float(report.requests["start_s"][-1])
    if interval := options.parse_timeline():
        return interval.from_s
    migration_s = find_peak_migration_time_s(report) if wire and wire.migration else None
    return report.find_peak_time_s() if migration_s is None else migration_s


def run_placement(options: Placement, progress: ProgressCallback | None = None) -> PlacementResult:
    """Place the requests of `options`, and compute the front and traffic that it specifies."""
    with install_python_hooks(options.debug):
        return _run_placement(options, progress)


def _run_placement(options: Placement, progress: ProgressCallback | None) -> PlacementResult:
    free_previous_runs()
    with options.snapshot_inputs() as inputs:
        policy, problem = options.create_scheme("policy"), options.build_problem()
    costs = options.compute_costs(problem.hardware)
    wire, interval, traffic_results = options.parse_wire(), options.parse_timeline(), None
    start_s = time.perf_counter() - get_loading_seconds()
    if wire and interval:
        from rascnet.placement.timeline.run import simulate_timeline

        scenario = options.build_scenario(until=f"{interval.duration_ps}ps")
        allocation, traffic_results = simulate_timeline(
            problem, policy, interval, wire, scenario, progress
        )
        start_s += traffic_results.summary["timeline"]["seconds"]
    else:
        with add_error_context("policy"):
            allocation = policy.allocate_requests(problem, progress)
    placing_seconds = time.perf_counter() - get_loading_seconds() - start_s
    report = AllocationReport(allocation)
    snapshot_time_s = _select_snapshot_time_s(options, wire, report)
    summary = (
        {"format": FORMAT}
        | summarise_allocation(report)
        | costs
        | {"at_s": snapshot_time_s, "placing_seconds": placing_seconds}
    )
    optional_tables = {}
    if options.front:
        optional_tables["front"] = compute_pareto_front(problem, policy)
        summary["front"] = optional_tables["front"].to_dicts()
    if (wire or problem.jobs) and not interval:
        from rascnet.placement.simulation import simulate_traffic

        traffic_results = simulate_traffic(
            TrafficSnapshot(report, snapshot_time_s), wire, options.build_scenario(), progress
        )
    if traffic_results:
        summary |= traffic_results.summary
        optional_tables |= traffic_results.tables
    return PlacementResult(
        options, report, summary | {VERSION_KEY: __version__}, optional_tables, inputs
    )
