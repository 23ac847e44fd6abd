"""The tables in the overviews of results, and the figures of one run, for a notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from rascnet.io.text_table import TextTable, format_number, format_warning
from rascnet.metrics.columns import flatten_summary
from rascnet.results.notebook import Overview
from rascnet.scenario.inputs import shorten_input_paths
from rascnet.scenario.stacks import get_stack_title
from rascnet.units import format_time

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions
    from rascnet.results.result import Result

_STATISTICS = ("mean", "p50", "p99", "max")


def build_run_overview(result: "Result") -> Overview:
    summary, scenario = result.summary, result.scenario
    topology = shorten_input_paths(scenario.topology)
    title = f"Result of {scenario.stack} on {topology}, seed {scenario.seed}"
    tables = [format_latency_table(summary["classes"])]
    return Overview(title, tables, list_summary_notes(summary))


def format_latency_table(classes: Mapping[str, Mapping[str, Any]]) -> TextTable:
    """Return one row for each of `classes`, which are entries of a summary's `classes`."""

    def format_cell(entry: Mapping[str, Any], key: str) -> str:
        exact_ns, bound_ns = entry["latency_ns"][key], entry.get("latency_at_least_ns", {}).get(key)
        if exact_ns is not None:
            return format_time(1000 * exact_ns)
        return "-" if bound_ns is None else f">{format_time(1000 * bound_ns)}"

    rows = [
        [
            name,
            f"{entry['finished']:,}/{entry['operations']:,}",
            *(format_cell(entry, key) for key in _STATISTICS),
        ]
        for name, entry in classes.items()
    ]
    return TextTable(["class", "finished", *_STATISTICS], rows, 1)


def format_metric_row(metrics: Mapping[str, Any], keys: Sequence[str]) -> TextTable:
    """Return a table of one row, with those `keys` that have a value in `metrics`."""
    cells = {
        key.removesuffix("_ns"): format_time(1000 * value)
        if key.endswith("_ns")
        else format_number(value)
        for key in keys
        if (value := metrics.get(key)) is not None
    }
    return TextTable(list(cells), [list(cells.values())], 0)


def list_summary_notes(summary: Mapping[str, Any]) -> list[str]:
    """Return the cause of partial results, the warnings and the notes in `summary`."""
    return [
        *([f"The results are partial: {summary['cause']}"] if summary.get("partial") else []),
        *map(format_warning, summary.get("warnings", ())),
        *summary.get("notes", ()),
    ]


def draw_run_figure(result: "Result", options: "FigureOptions") -> "PanelFigure":
    from rascnet.figures.kinds import draw_figure
    from rascnet.figures.runs import Runs

    identity = result.scenario.model_dump(include={"topology", "stack", "seed"})
    table = pl.DataFrame([flatten_summary(result.summary) | identity | {"run": "the result"}])
    runs = Runs(table, (), lambda _: result, {"stack": get_stack_title})
    return draw_figure(runs, options.model_copy(update={"kind": options.kind or "fct"}))
