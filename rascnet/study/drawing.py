"""Draw the figures of a study from its results, whether it has just run or was saved."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from rascnet.errors import InputError, add_error_context
from rascnet.figures.appearance import apply_appearance, draw_named_figure
from rascnet.figures.figure import PanelFigure
from rascnet.figures.kinds import draw_figure, resolve_kind
from rascnet.figures.options import DEFAULT_DPI, FigureOptions
from rascnet.figures.runs import Runs
from rascnet.figures.selection import select_figures
from rascnet.figures.style import save_figure
from rascnet.figures.sweeps import choose_x_key
from rascnet.io.labels import add_label_columns, get_label_column
from rascnet.study.definition import read_figure_settings
from rascnet.study.experiment import Experiment
from rascnet.study.grid import Grid
from rascnet.study.kinds.simulation import SimulationExperiment
from rascnet.study.results.saved import create_study_runs, list_varied_keys, read_study_table
from rascnet.study.runs import Run, build_results_table

NamedFigures = Iterable[tuple[str, str, PanelFigure]]
"""The name, the title and the figure of each figure that takes no selection of runs."""


class DrawnFigure(NamedTuple):
    file_names: tuple[str, ...]
    title: str
    figure: PanelFigure
    dpi: int = DEFAULT_DPI


@dataclass(frozen=True)
class StudyFigures:
    kind: type[Experiment]
    directory: Path
    results: pl.DataFrame
    """The rows of results.csv."""
    varied_keys: Sequence[str]
    draw_curves: Callable[[], NamedFigures] | None = None
    """For load curves, the function that draws them."""

    @functools.cached_property
    def runs(self) -> Runs:
        return create_study_runs(self.directory, self.results, self.varied_keys)

    def draw_figure(self, options: FigureOptions) -> PanelFigure:
        """Return the figure that `options` select, with its default appearance."""
        is_curve = self.draw_curves and options.kind in (None, "curve")
        if issubclass(self.kind, SimulationExperiment) and not is_curve:
            kind = options.kind or ("percentile" if self.runs.keys else "fct")
            return draw_figure(self.runs, options.model_copy(update={"kind": kind}))
        figures = {name: figure for name, _, figure in self._draw_named_figures()}
        return draw_named_figure({name: lambda n=name: figures[n] for name in figures}, options)

    def draw_listed_figures(self, listed: Sequence[FigureOptions]) -> Iterator[DrawnFigure]:
        for options in listed:
            name = str(options.output)
            with add_error_context(f"figure {name}"):
                figure = apply_appearance(self.draw_figure(options), options)
            yield DrawnFigure((name,), name, figure, options.dpi or DEFAULT_DPI)

    def draw_default_figures(self, lead: FigureOptions, metric_title: str) -> Iterator[DrawnFigure]:
        """Yield the figures that apply to the study. `lead` shows the metric in question."""
        if self.draw_curves or not issubclass(self.kind, SimulationExperiment):
            for name, title, figure in self._draw_named_figures():
                yield DrawnFigure((f"{name}.png", f"{name}.pdf"), title, figure)
            return
        for name, title, runs, options in select_figures(self.runs, lead, metric_title):
            figure = draw_figure(runs, options)
            if options.target:
                apply_appearance(figure, options)
            yield DrawnFigure((f"{name}.png", f"{name}.pdf"), title, figure)

    def _draw_named_figures(self) -> NamedFigures:
        if self.draw_curves:
            return self.draw_curves()
        keys = (*self.kind.alternative_keys, *self.varied_keys)
        labelled = self.results.with_columns(
            pl.coalesce(get_label_column(key), pl.col(key).cast(pl.String)).alias(key)
            for key in keys
            if get_label_column(key) in self.results
        )
        return self.kind.draw_figures(self.directory, labelled, self.varied_keys)


def check_listed_figures(grid: Grid) -> None:
    """Raise `InputError` for those errors in the study's figures that need no results to detect."""
    study = grid.study
    if not issubclass(study.kind, SimulationExperiment):
        return
    planned = [Run(point.labels, seed, "", {}) for point in grid.points for seed in study.seeds]
    table = build_results_table(planned, study.kind.alternative_keys, study.specs_by_name)
    runs = create_study_runs(Path(), table, study.varied_keys)
    for options in study.figures:
        if study.curve and options.kind == "curve":
            continue
        with add_error_context("figure"), add_error_context(options.output):
            resolve_kind(options)
            if not (study.find or study.curve or study.precision):  # These choose their own runs.
                runs.add_labels(options.label).filter_by_all(options.where)
                choose_x_key(runs, options.x)


def redraw_study_figures(
    file: Path, directory: Path | None, output_directory: Path | None, overrides: dict[str, Any]
) -> Iterator[Path]:
    """Draw the figures that `file` lists from the saved results, and yield each one's path.

    `directory` defaults to the file's `out`, and both directories to that of `file`.
    """
    settings = read_figure_settings(file)
    if not settings.figures:
        raise InputError("lists no figure. Add a [[figure]] table with kind and output", path=file)
    if any(options.kind == "curve" for options in settings.figures):
        reason = "the figure curve needs the search. Repeat rascnet curve, which reuses its runs"
        raise InputError(reason, path=file)
    directory = directory or settings.out or file.parent
    results = read_study_table(directory, settings.kind.alternative_keys)
    figures = StudyFigures(settings.kind, directory, results, list_varied_keys(results))
    with add_error_context(file):
        keys = (*settings.kind.alternative_keys, *figures.varied_keys)
        figures = replace(figures, results=add_label_columns(results, keys, settings.labels))
        listed = [
            FigureOptions.from_values(each.to_values() | overrides) for each in settings.figures
        ]
        for (name,), _, figure, dpi in figures.draw_listed_figures(listed):
            save_figure(figure, path := (output_directory or file.parent) / name, dpi)
            yield path
