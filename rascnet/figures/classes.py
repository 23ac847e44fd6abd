"""Latency CDFs by class, from the histograms of operations and the FCTs of flows."""

from collections.abc import Mapping, Sequence

import polars as pl

from rascnet.errors import create_unknown_name_error
from rascnet.figures.fct import Cdf, compute_cdf, draw_cdf_panels
from rascnet.figures.figure import PanelFigure
from rascnet.figures.runs import MAX_PANELS, Runs, RunTables, check_figure_limit
from rascnet.io.frames import partition_by_column
from rascnet.metrics.names import MetricName

_MAX_CLASSES = 8


def _build_histograms(run: RunTables) -> pl.DataFrame:
    """Return `class`, `latency_ns` (null if unfinished) and `operations` for `run`."""
    flows = run.flows.filter("measured")
    flow_rows = flows.select("class", latency_ns="fct_ns", operations=pl.lit(1))
    tables = [flow_rows] if run.latencies is None else [run.latencies[flow_rows.columns], flow_rows]
    return pl.concat(tables, how="vertical_relaxed")


def draw_run_latency(run: RunTables) -> PanelFigure:
    return _draw_latency_panels({"": _compute_class_cdfs([run], None)}, tail=False)


def draw_pooled_latency(runs: Runs, class_name: str | None, tail: bool) -> PanelFigure:
    """Return a figure with one curve per class, or panels per class if `runs` differ in a key."""
    if not runs.keys:
        return _draw_latency_panels({"": _pool_seeds(runs, class_name)}, tail)
    by_class: dict[str, dict[str, dict[str, Cdf]]] = {}
    for title, curves in runs.group_into_panels().items():
        for label, curve in curves.items():
            for name, cdf in _pool_seeds(curve, class_name).items():
                panel_title = ", ".join(filter(None, (name, title)))
                by_class.setdefault(name, {}).setdefault(panel_title, {})[label] = cdf
    panels = {
        title: curves
        for class_panels in by_class.values()
        for title, curves in class_panels.items()
    }
    check_figure_limit(len(panels), MAX_PANELS, "panels")
    return _draw_latency_panels(panels or {"": {}}, tail)


def count_classes(run: RunTables) -> int:
    return min(_build_histograms(run)["class"].n_unique(), _MAX_CLASSES)


def _pool_seeds(runs: Runs, class_name: str | None) -> dict[str, Cdf]:
    return _compute_class_cdfs([runs.load_run(run) for run in runs.table["run"]], class_name)


def _compute_class_cdfs(runs: Sequence[RunTables], class_name: str | None) -> dict[str, Cdf]:
    """Return the latency CDF of each class. Classes beyond `_MAX_CLASSES` are merged into one."""
    table = pl.concat(map(_build_histograms, runs), how="vertical_relaxed")
    names = table["class"].unique(maintain_order=True)
    if class_name is not None:
        if class_name not in names:
            raise create_unknown_name_error("class", class_name, names.head(_MAX_CLASSES))
        table = table.filter(pl.col("class") == class_name)
    elif len(names) > _MAX_CLASSES:
        is_kept = pl.col("class").is_in(names.head(_MAX_CLASSES - 1).implode())
        other_label = pl.lit(f"{len(names) - _MAX_CLASSES + 1:,} other classes")
        table = table.with_columns(pl.when(is_kept).then("class").otherwise(other_label))
    parts = partition_by_column(table, "class").items()
    return {name: compute_cdf(rows["latency_ns"], rows["operations"]) for name, rows in parts}


def _draw_latency_panels(panels: Mapping[str, Mapping[str, Cdf]], tail: bool) -> PanelFigure:
    return draw_cdf_panels(panels, MetricName("max", "latency"), tail)
