"""`Comparison`, the results of a study."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rascnet import __version__
from rascnet.io.output_directory import VERSION_KEY
from rascnet.io.text_table import TextTable, format_warning
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.scenario.options import FORMAT
from rascnet.study.curves.table import CurveTable
from rascnet.study.lead import summarise_verdicts
from rascnet.study.run_cache import RESULTS_FILE
from rascnet.study.runs import Run, build_results_table, order_quantities
from rascnet.study.table import ComparisonTable
from rascnet.study.verdicts import Verdict, judge_rows

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions
    from rascnet.study.drawing import StudyFigures

_MAX_ERRORS_SHOWN = 10
_INTENDED_CURVE_WARNINGS = ("saturated", "not-warmed-up")
"""A load curve runs loads near saturation on purpose, and has its own remarks."""


@dataclass(frozen=True, repr=False)
class Comparison(NotebookResult):
    """The results of a study."""

    directory: Path
    runs: list[Run]
    """The runs, in the row order of `results`."""
    table: ComparisonTable
    found: list[dict[str, Any]]
    """For each searched point: its labels, the boundary value, `fails_at` and `outcome`.

    For each load curve: its labels, `saturation_load`, `zero_load_latency_ns` and `points`.
    """
    reused_count: int
    """The number of runs that were loaded from the cache."""

    @functools.cached_property
    def results(self) -> pl.DataFrame:
        """The rows of results.csv. Varied values with units are enums in numeric order."""
        return order_quantities(self.csv_table, self.table.study.varied_keys)

    @functools.cached_property
    def csv_table(self) -> pl.DataFrame:
        study = self.table.study
        return build_results_table(self.runs, study.kind.alternative_keys, study.specs_by_name)

    @functools.cached_property
    def verdicts(self) -> list[list[Verdict]]:
        """For each row of `table`, the outcome of each requirement. Empty without requirements."""
        return judge_rows(self.table) if self.table.study.require else []

    @functools.cached_property
    def figures(self) -> "StudyFigures":
        from rascnet.study.drawing import StudyFigures

        study = self.table.study
        draw_curves = self.table.draw_figures if isinstance(self.table, CurveTable) else None
        return StudyFigures(
            study.kind, self.directory, self.csv_table, study.varied_keys, draw_curves
        )

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        verdicts = [verdict.to_json() for row in self.verdicts for verdict in row]
        specs_by_name = self.table.study.specs_by_name
        return {
            "format": FORMAT,
            "runs": [_serialize_run(run, specs_by_name) for run in self.runs],
            "table": [row.to_json() for row in self.table.rows],
            **({"found": self.found} if self.found else {}),
            **({"requirements": verdicts} if verdicts else {}),
            "notes": self.notes,
            "warnings": self.warnings,
            "failed_runs": sum(bool(run.failure_reason) for run in self.runs),
            "reused_runs": self.reused_count,
            "folder": str(self.directory),
            VERSION_KEY: __version__,
        }

    @property
    def tables(self) -> list[TextTable]:
        return list(filter(None, (self.table.format_metrics(), self.table.format_costs())))

    @property
    def notes(self) -> list[str]:
        study, notes = self.table.study, []
        if study.find:
            requirements = " and ".join(study.require)
            notes.append(
                f"Searched {study.find} for values at which every seed has {requirements}."
            )
        return [*notes, *self.table.list_notes(), *self._merge_run_notes()]

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """For each warning `code` among the table's runs: the first `message`, and its `runs`."""
        ignored_codes = _INTENDED_CURVE_WARNINGS if self.table.study.curve else ()
        groups = defaultdict[str, dict[int, str]](dict)
        runs = [run for row in self.table.rows for run in row.runs]
        for index, run in enumerate(runs):
            for warning in run.summary.get("warnings", ()):
                if warning["code"] not in ignored_codes:
                    groups[warning["code"]].setdefault(index, warning["message"])
        return [
            {
                "code": code,
                "message": f"{self._describe_runs(runs[min(messages)], len(messages))}: "
                f"{messages[min(messages)]}",
                "runs": len(messages),
            }
            for code, messages in groups.items()
        ]

    @property
    def error_messages(self) -> list[str]:
        """One message for each of the first failed or partial runs. results.csv lists all."""
        failed_runs = [run for run in self.runs if run.failure_reason]
        messages = [
            f"{self._describe_run(run)}: {run.failure_reason}"
            for run in failed_runs[:_MAX_ERRORS_SHOWN]
        ]
        if omitted_count := len(failed_runs) - len(messages):
            messages.append(f"and {omitted_count:,} more, in {RESULTS_FILE}")
        return messages

    def _merge_run_notes(self) -> Iterator[str]:
        """Yield the runs' notes. Of notes that differ only in numbers, yield the first."""
        groups = defaultdict(list)
        for run in self.runs:
            for note in run.summary.get("notes", ()):
                groups[re.sub(r"\d[\d,.]*( [mun]?s\b)?", "", note)].append((run, note))
        for (run, note), *others in groups.values():
            yield f"{self._describe_runs(run, 1 + len(others))}: {note}"

    def _describe_runs(self, first: Run, count: int) -> str:
        return self._describe_run(first) + (f", and {count - 1:,} more" if count > 1 else "")

    def _describe_run(self, run: Run) -> str:
        return ", ".join([*(run.labels[key] for key in self.table.keys), f"seed {run.seed}"])

    def build_overview(self) -> Overview:
        warnings = map(format_warning, self.warnings)
        tables, notes = (
            [self.table.format_metrics()],
            [*self.error_messages, *warnings, *self.notes],
        )
        if self.verdicts and not self.found:
            lead = summarise_verdicts(self.table, self.verdicts)
            tables, notes = [*tables, lead.table], [f"{lead.headline}.", *notes]
        return Overview("", tables, notes)

    def get_frames(self) -> dict[str, pl.DataFrame]:
        return {"results": self.results}

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        return self.figures.draw_figure(options)

    def __str__(self) -> str:
        return self.build_overview().format_text()


def _serialize_run(run: Run, specs_by_name: dict[str, dict[str, str]]) -> dict[str, Any]:
    alternatives = {
        key: specs_by_name.get(key, {}).get(label, label)
        for key, label in run.labels.items()
        if key in run.summary
    }
    identity = {"point": run.labels, "seed": run.seed, "run": run.directory, "error": run.error}
    return run.summary | alternatives | identity
