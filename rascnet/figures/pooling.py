"""Figures of `rascnet pool`: the search, tenants' slowdown, and saving against slowdown."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from rascnet.figures.figure import PanelFigure
from rascnet.figures.intervals import draw_error_bars, estimate_groups
from rascnet.figures.style import Chart
from rascnet.figures.text import SMALL_SIZE, TEXT_STYLE
from rascnet.figures.ticks import TickFormatter, set_scale
from rascnet.io.frames import partition_by_column

_MAX_CAPACITY_RATIO = 1.2
"""Probes above this multiple of the larger minimum are omitted."""
_MIN_LABEL_DISTANCE = 0.035
"""Labels of points that are closer, as a fraction of the axes, are merged."""
_LABEL_ANCHORS: tuple[dict[str, Any], ...] = (
    {"xytext": (-3, 4), "ha": "right"},
    {"xytext": (3, -11), "ha": "left"},
)


def draw_probes(probes: pl.DataFrame, summary: Mapping[str, Any]) -> PanelFigure:
    """Return a plot of the rejected requests against capacity, with each minimum marked."""
    minima = [summary["unpooled_capacity"], summary["pooled_capacity"]]
    shown = probes.filter(pl.col("capacity") <= _MAX_CAPACITY_RATIO * max(minima))
    shown = shown.filter(pl.col("capacity") >= summary["lower_bound"])
    chart = Chart({"": partition_by_column(shown, "mode")}, markers=True)
    for (axes, rows, style), minimum in zip(chart.iter_curves(), minima, strict=True):
        axes.plot(rows["capacity"], summary["requests"] - rows["accepted"], **style, clip_on=False)
        axes.axvline(minimum, color=style["color"], linestyle=":", linewidth=1.2)
    axes = chart.axes[0]
    axes.set_yscale("symlog", linthresh=1, linscale=0.4)
    axes.set_ylim(0, 2 * max(summary["requests"] - shown["accepted"].min(), 1))
    axes.yaxis.set_major_formatter(TickFormatter())
    chart.add_legend_entry("minimum", linestyle=":", linewidth=1.2)
    return chart.finish_figure(f"Total {summary['resource']}", "Rejected requests")


def draw_slowdown_tail(tenants: pl.DataFrame) -> PanelFigure:
    """Return the complementary CDF of the tenants' slowdown."""
    chart = Chart({"": {"": tenants["slowdown"].sort().to_numpy()}})
    for axes, slowdowns, style in chart.iter_curves():
        percentages = 100 * np.arange(len(slowdowns), 0, -1) / len(slowdowns)
        axes.step(slowdowns, percentages, where="pre", **style)
    set_scale(chart.axes[0], "y", "log")
    return chart.finish_figure("Application slowdown", "Tenants at or above it (%)", "x")


def draw_saving_against_slowdown(table: pl.DataFrame, point_key: str, resource: str) -> PanelFigure:
    """Return one curve per `line` of `table`, through the means at each value of `point_key`."""
    samples = table.select(
        "line",
        point=pl.col(point_key).cast(pl.String),
        x=100 * (pl.col("slowdown_mean").cast(pl.Float64) - 1),
        y=100 * pl.col("saving").cast(pl.Float64),
    )
    points = estimate_groups(samples, ["line", "point"], pl.mean("x")).drop_nulls("x")
    chart = Chart({"": partition_by_column(points, "line")}, markers=True)
    spans = [np.abs(points[name].to_numpy()).max(initial=0) or 1 for name in ("x", "mean")]
    for (axes, rows, style), anchor in zip(chart.iter_curves(), itertools.cycle(_LABEL_ANCHORS)):
        axes.plot(rows["x"], rows["mean"], **style)
        draw_error_bars(chart, axes, rows, style["color"])
        for position, label in _merge_labels(rows, np.array(spans)).items():
            axes.annotate(
                label,
                position,
                **anchor,
                textcoords="offset points",
                size=SMALL_SIZE,
                color=style["color"],
                **TEXT_STYLE,
            )
    chart.axes[0].update_datalim([(0, 0)])
    chart.axes[0].margins(0.08)
    return chart.finish_figure(
        f"Mean application slowdown (%), by {point_key.replace('_', ' ')}",
        f"Saving of {resource} (%)",
    )


def _merge_labels(rows: pl.DataFrame, spans: Any) -> dict[tuple[float, float], str]:
    """Return the labels of `rows` by position. Nearly coincident points share one label."""
    labels: dict[tuple[float, float], list[str]] = {}
    for x, y, label in rows.select("x", "mean", "point").iter_rows():
        neighbours = (
            position
            for position in labels
            if (np.abs(np.subtract(position, (x, y))) < _MIN_LABEL_DISTANCE * spans).all()
        )
        labels.setdefault(next(neighbours, (x, y)), []).append(label)
    return {position: ", ".join(texts) for position, texts in labels.items()}
