"""Run a study, and write its tables, figures and report."""

import contextlib
import functools
import importlib
import logging
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rascnet import __version__
from rascnet.errors import InputError
from rascnet.figures.options import FigureOptions
from rascnet.io.frames import write_csv
from rascnet.io.locking import lock_output_directory
from rascnet.scenario.inputs import deduplicate_logged_notes
from rascnet.study.comparison import Comparison
from rascnet.study.curves.search import CurveSearch
from rascnet.study.curves.table import CurveTable
from rascnet.study.definition import Study, add_source_context
from rascnet.study.executors import Executor
from rascnet.study.grid import Grid
from rascnet.study.lead import Lead, select_lead_metric, summarise_metric, summarise_verdicts
from rascnet.study.precision import run_until_precise
from rascnet.study.report import Image, Report
from rascnet.study.requested_metrics import Requirement, add_requested_statistics
from rascnet.study.run_cache import (
    REPORT_FILE,
    RESULTS_FILE,
    STUDY_FILE,
    RunCache,
    StudyInputs,
    compute_digest,
    copy_inputs,
)
from rascnet.study.runs import Run, StudyProgress, StudyRunner
from rascnet.study.search import BisectionSearch
from rascnet.study.study_file import format_study_toml
from rascnet.study.table import ComparisonTable

_MAX_ALTERNATIVES_IN_TITLE = 6
_DRAWING_MODULES = ("matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf")
_BOUNDARY_NAMES = {"most": "maximum", "least": "minimum"}
_StudyResults = tuple[list[Run], ComparisonTable, list[dict[str, Any]]]
_log = logging.getLogger("rascnet")


@contextlib.contextmanager
def open_study(study: Study, out: Path | None, force: bool = False) -> Iterator["StudyOutput"]:
    """Snapshot the study's input files, and lock and check its output directory.

    If `out` is None, the directory is in results/, named after the study and rascnet's version.
    """
    with add_source_context(study.sources):
        grid = Grid(study)
        search = _create_search(grid)
        if study.figures:
            from rascnet.study.drawing import check_listed_figures

            check_listed_figures(grid)
    with tempfile.TemporaryDirectory(prefix="rascnet-inputs-") as snapshot_directory:
        inputs = StudyInputs(Path(snapshot_directory))
        experiments = (point.create_experiment(s) for point in grid.points for s in study.seeds)
        requirements = study.require if study.find else ()  # Otherwise they select no runs.
        search_settings = ["curve"] if study.curve else [study.find, requirements]
        fingerprints = {
            compute_digest([inputs.compute_fingerprint(experiment), *search_settings])
            for experiment in experiments
        }
        digest = compute_digest([__version__, *sorted(fingerprints)])
        directory = out or Path("results", f"compare-{digest[:8]}")
        with lock_output_directory(directory):
            fallback_directories = () if out else sorted(directory.parent.glob("compare-*"))
            cache = RunCache(directory, force, fallback_directories)
            listed_files = [str(options.output) for options in study.figures]
            cache.claim_directory(fingerprints, listed_files or study.kind.figure_files)
            yield StudyOutput(grid, search, inputs, cache)


def _create_search(grid: Grid) -> BisectionSearch | CurveSearch | None:
    if grid.study.curve:
        return CurveSearch(grid, grid.study.curve)
    return BisectionSearch(grid, grid.study.find) if grid.study.find else None


def _run_curves(search: CurveSearch, runner: StudyRunner) -> _StudyResults:
    curves = search.run(runner)
    runs = [run for curve in curves for sample in curve.samples for run in sample.runs]
    return runs, CurveTable(search.grid.study, curves), [curve.to_json() for curve in curves]


def _run_sweep(grid: Grid, runner: StudyRunner) -> _StudyResults:
    if grid.study.precision:
        table = run_until_precise(grid, runner, grid.study.precision)
    else:
        requirements = [Requirement.parse(text) for text in grid.study.require]
        groups = runner.run_points(  # An invalid requirement stops the study after one run.
            grid.points, on_run=lambda run: [each.measure(run) for each in requirements]
        )
        table = ComparisonTable(grid.study, groups)
    return [run for row in table.rows for run in row.runs], table, []


def _run_search(search: BisectionSearch, runner: StudyRunner) -> _StudyResults:
    states = search.run(runner)
    found = [state.to_json(search.key) for state in states]
    table = ComparisonTable(search.grid.study, [state.best_probe.runs for state in states])
    table.mark_boundaries([*map(_format_outcome, found)], [state.boundary for state in states])
    return [run for state in states for probe in state.probes for run in probe.runs], table, found


@dataclass(frozen=True)
class StudyOutput:
    """A study with its locked output directory."""

    grid: Grid
    search: BisectionSearch | CurveSearch | None
    inputs: StudyInputs
    cache: RunCache

    def run(
        self, executor: Executor, progress: StudyProgress | None = None, will_draw: bool = False
    ) -> Comparison:
        """Execute the uncached runs, close `executor`, and save the tables and the report.

        With `will_draw`, matplotlib is imported while this process waits for its workers.
        """
        directory = self.cache.directory
        study = self.grid.study
        add_statistics = functools.partial(add_requested_statistics, study)
        runner = StudyRunner(
            self.inputs, self.cache, executor, study.seeds, progress, add_statistics
        )
        try:
            with (
                ThreadPoolExecutor(1) as importer,
                contextlib.closing(executor),
                deduplicate_logged_notes(),
            ):
                if will_draw and executor.has_workers:
                    importer.map(importlib.import_module, _DRAWING_MODULES)
                results = self._collect_results(runner)
        except KeyboardInterrupt:
            if saved_count := sum(not result.error for result in runner.results.values()):
                message = "Finished runs saved in %s: %s. Repeat the command to resume."
                _log.info(message, directory, saved_count)
            raise
        comparison = Comparison(directory, *results, runner.reused_count)
        if all(run.is_input_error for run in comparison.runs):
            raise InputError(str(comparison.runs[0].error))
        self._save_tables(comparison)
        return comparison

    def _collect_results(self, runner: StudyRunner) -> _StudyResults:
        if isinstance(self.search, CurveSearch):
            return _run_curves(self.search, runner)
        return _run_search(self.search, runner) if self.search else _run_sweep(self.grid, runner)

    def save_figures(self, comparison: Comparison) -> None:
        """Draw the figures of `comparison`, and add them to the report."""
        with self.cache.stage_files() as staging:
            self._write_report(comparison, self._write_figures(comparison, staging), staging)

    def _save_tables(self, comparison: Comparison) -> None:
        stored_names = self.inputs.stored_names
        with self.cache.stage_files() as staging:
            copy_inputs(map(self.inputs.get_snapshot_path, stored_names), staging)
            (staging / STUDY_FILE).write_text(format_study_toml(self.grid, stored_names), "utf-8")
            write_csv(comparison.csv_table.rename(_escape_formula), staging / RESULTS_FILE)
        self.cache.remove_stale_files(current_files=(STUDY_FILE, RESULTS_FILE))
        with self.cache.stage_files() as staging:
            self._write_report(comparison, [], staging)

    def _write_report(self, comparison: Comparison, images: list[Image], staging: Path) -> None:
        report = Report(
            title=_format_title(self.grid.study),
            lead=_select_lead(comparison),
            tables=comparison.tables,
            notes=comparison.notes,
            warnings=comparison.warnings,
            error_messages=comparison.error_messages,
            study_toml=(self.cache.directory / STUDY_FILE).read_text("utf-8"),
            images=images,
        )
        (staging / REPORT_FILE).write_text(report.render_html(), "utf-8")

    def _write_figures(self, comparison: Comparison, staging: Path) -> list[Image]:
        """Write the files of each figure to `staging`, and return the images for the report."""
        if not any(run.directory for run in comparison.runs):
            return []
        if listed := self.grid.study.figures:
            drawn = comparison.figures.draw_listed_figures(listed)
        else:
            drawn = comparison.figures.draw_default_figures(*_select_lead_figure(comparison))
        images = []
        for file_names, title, figure, dpi in drawn:
            images.append(Image(title, figure.encode_image("png", dpi), figure.get_figwidth()))
            for name in file_names:
                if self.cache.is_foreign(name) and not self.cache.force:
                    _log.warning("%s is not from this study. Use --force to replace it.", name)
                    continue
                extension = name.rpartition(".")[2].lower()
                contents = images[-1].png if extension == "png" else figure.encode_image(extension)
                (staging / name).write_bytes(contents)
        return images


def _select_lead(comparison: Comparison) -> Lead | None:
    if comparison.verdicts:
        return summarise_verdicts(comparison.table, comparison.verdicts)
    metric = None if comparison.table.study.curve else select_lead_metric(comparison.table)
    return summarise_metric(comparison.table, metric) if metric else None


def _select_lead_figure(comparison: Comparison) -> tuple[FigureOptions, str]:
    """Return the options of the figure of the metric in question, and the metric's name."""
    find, metric = comparison.table.study.find, select_lead_metric(comparison.table)
    values = {"kind": "percentile", "x": find and find.key, "statistic": metric and metric.column}
    title = metric.heading if metric else "FCT p99"
    measured = (row[0] for row in comparison.verdicts if row[0].limit is not None)
    if verdict := next(measured, None):
        target = f"{verdict.limit}{'ns' if verdict.column.endswith('_ns') else ''}"
        values |= {"statistic": verdict.column, "target": target}
        title = verdict.requirement.metric
    return FigureOptions.from_values(values), title


def _escape_formula(heading: str) -> str:
    """Return `heading` quoted if a spreadsheet would evaluate it. It may contain a class name."""
    return re.sub(r"^(?=[=+\-@])", "'", heading)


def _format_outcome(found: dict[str, Any]) -> str:
    if boundary_name := _BOUNDARY_NAMES.get(found["outcome"]):
        return f"the {boundary_name} that holds ({found['fails_at']} fails)"
    return str(found["outcome"])


def _format_title(study: Study) -> str:
    varied_axes = [axis for axis in study.axes if len(axis.values) > 1] or study.axes
    return ", ".join(
        " vs ".join(axis.labels)
        if axis.key in study.kind.alternative_keys
        and len(axis.values) <= _MAX_ALTERNATIVES_IN_TITLE
        else f"by {axis.key}"
        for axis in varied_axes
    )
