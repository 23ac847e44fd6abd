"""Means over seeds and their error bars, computed as in a study's table."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from matplotlib.axes import Axes

from rascnet.estimates import estimate_mean
from rascnet.figures.style import Chart

_ESTIMATE_SCHEMA = dict.fromkeys(("mean", "low", "high"), pl.Float64)


def estimate_groups(
    table: pl.DataFrame, keys: Sequence[str], *aggregations: pl.Expr
) -> pl.DataFrame:
    """Return `mean`, `low` and `high` of the column `y`, and the `aggregations`, per group.

    A group in which any `y` is null is omitted, since the mean of the rest would be biased.
    """
    groups = table.group_by(keys, maintain_order=True).agg(pl.col("y"), *aggregations)
    groups = groups.filter(pl.col("y").list.len() == pl.col("y").list.drop_nulls().list.len())
    estimates = [tuple(estimate_mean(samples)) for samples in groups["y"].to_list()]
    return groups.drop("y").hstack(pl.DataFrame(estimates, _ESTIMATE_SCHEMA, orient="row"))


def draw_error_bars(chart: Chart[Any], axes: Axes, points: pl.DataFrame, color: str) -> None:
    """Draw a bar from `low` to `high` at each `x` that has an interval, and add a legend entry."""
    bars = points.drop_nulls("low")
    if not bars.is_empty():
        axes.vlines(bars["x"], bars["low"], bars["high"], color=color, linewidth=0.9)
        chart.add_legend_entry(
            "95% interval over seeds", linestyle="none", marker="|", markersize=10
        )
