"""Figures of a summary metric against a varied key: the mean over seeds, and its 95% interval."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from numpy.typing import NDArray

from rascnet.dimensions import find_dimension
from rascnet.errors import InputError, create_unknown_name_error
from rascnet.figures.figure import PanelFigure
from rascnet.figures.intervals import draw_error_bars, estimate_groups
from rascnet.figures.metrics import RunValues, create_metric_quantity
from rascnet.figures.quantities import Quantity, choose_time_unit, create_time_quantity
from rascnet.figures.runs import ALTERNATIVE_KEYS, Runs
from rascnet.figures.style import HOLLOW_MARKER, Chart
from rascnet.figures.ticks import scale_axis, set_categories, set_fixed_ticks, set_scale
from rascnet.io.labels import format_key_value
from rascnet.metrics.names import is_metric_name

_VALUE_COLUMN, _BOUND_COLUMN = "figure.value", "figure.is_lower_bound"
_MAX_TICKS = 12


def choose_x_key(runs: Runs, requested_key: str | None = None) -> str:
    """Return `requested_key` if given, else the key of the load, else the first varied key."""
    known_keys = [*runs.varied_keys, *ALTERNATIVE_KEYS]
    if requested_key is not None and requested_key not in known_keys:
        raise create_unknown_name_error("key", requested_key, known_keys)
    differing_keys = [key for key in known_keys if key in runs.keys]
    load_keys = [key for key in differing_keys if key.rpartition(".")[2] in ("load", "offered")]
    return requested_key or [*load_keys, *differing_keys, "stack"][0]


def draw_metric_sweep(runs: Runs, key: str, metric: RunValues) -> PanelFigure:
    """Return the mean over seeds of `metric`, which has one value per run, against `key`."""
    is_saturated = runs.has_warning("saturated") & is_metric_name(metric.column)
    causes = {"lower bound": metric.is_lower_bound, "saturated": is_saturated}
    flag_label = " or ".join(name for name, flags in causes.items() if flags.any())
    columns = {_VALUE_COLUMN: metric.values, _BOUND_COLUMN: metric.is_lower_bound | is_saturated}
    runs = replace(runs, table=runs.table.with_columns(**columns))
    max_value = metric.values.drop_nulls().to_numpy().max(initial=0)
    y_quantity = create_metric_quantity(metric.column, metric.title, max_value)
    y = pl.col(_VALUE_COLUMN) / (y_quantity.unit_ns or 1)
    chart = Chart(runs.group_into_panels(key), markers=True)
    distinct = runs.table[key].unique(maintain_order=True)
    positions, x_quantity = _set_x_axis(chart.axes[0], runs, key, distinct)
    is_numeric = x_quantity.parse is not None
    position = pl.col(key).replace_strict(distinct, positions, return_dtype=pl.Float64)
    drawn_curves = []
    for axes, curve, style in chart.iter_curves():
        if not is_numeric:
            style["linestyle"] = "none"
        rank = list(chart.styles.values()).index(style)
        x_offset = 0 if is_numeric else 0.6 * ((rank + 0.5) / len(chart.styles) - 0.5)
        points = _estimate_points(curve, key, position + x_offset, y, pl.col(_BOUND_COLUMN))
        # As in the table, a lower bound has no interval.
        points = points.with_columns(pl.when(~pl.col("is_flagged")).then(pl.col("low", "high")))
        _draw_curve(chart, axes, points, style, flag_label)
        drawn_curves.append(points)
    _scale_y_axis(chart.axes[0], drawn_curves, 10 if "latency" in metric.column else 50)
    return chart.finish_figure(x_quantity, y_quantity)


def draw_latency_against_load(runs: Runs, key: str) -> PanelFigure:
    if not runs.has_values("offered_load"):
        raise InputError("the figure latency requires open-loop traffic. Use a poisson workload")
    chart = Chart(runs.group_into_panels(key), markers=True)
    time_ns = pl.col("packet_latency_mean_ns").cast(pl.Float64)
    saturated = pl.col("saturated").cast(pl.Boolean).fill_null(False)
    unit_ns, _ = choose_time_unit(runs.table.select(time_ns.max()).item() or 0)
    drawn_curves = []
    for index, (axes, curve, style) in enumerate(chart.iter_curves()):
        points = _estimate_points(curve, key, pl.col("offered_load"), time_ns / unit_ns, saturated)
        _draw_curve(chart, axes, points, style, "saturated")
        drawn_curves.append(points)
        if curve.has_values("throughput_limit"):
            dashes = (index % 3, (1, 2))  # Phase offsets keep equal limits visible.
            marker_style: dict[str, Any] = {
                "linestyle": dashes,
                "linewidth": 1.3,
                "color": style["color"],
            }
            axes.axvline(
                curve.table["throughput_limit"].drop_nulls().to_numpy().mean(), **marker_style
            )
            chart.add_legend_entry("throughput limit", **marker_style)
    _scale_y_axis(chart.axes[0], drawn_curves, 50)
    chart.axes[0].set_xlim(left=0)
    return chart.finish_figure(
        "Offered load (link rates per host)", create_time_quantity("Mean packet latency", unit_ns)
    )


def _scale_y_axis(axes: Axes, curves: Sequence[pl.DataFrame], max_linear_ratio: float) -> None:
    """Fit the tops of all error bars. Use a log scale if the means span over `max_linear_ratio`."""
    points = pl.concat(curves)
    means = points["mean"].to_numpy()
    y_max = points.select(pl.coalesce("high", "mean").max()).item() or 0
    if len(means) and means.max() > max_linear_ratio * means.min() > 0:
        axes.set_ylim(means.min() / 1.5, 1.2 * y_max)  # An error bar can extend below zero.
        set_scale(axes, "y", "log")
    else:
        scale_axis(axes, "y", 0, y_max)


def _estimate_points(
    runs: Runs, key: str, x: pl.Expr, y: pl.Expr, is_flagged: pl.Expr
) -> pl.DataFrame:
    """Return the mean and interval of `y` per value of `key`, flagged if any seed `is_flagged`."""
    x, y = x.cast(pl.Float64), y.cast(pl.Float64)
    rows = runs.table.select(point=key, x=x, y=y, is_flagged=is_flagged)
    points = estimate_groups(rows, ["point"], pl.mean("x"), pl.col("is_flagged").any())
    return points.drop_nulls("x").sort("x")


def _draw_curve(
    chart: Chart[Runs], axes: Axes, points: pl.DataFrame, style: dict[str, Any], flag_label: str
) -> None:
    axes.plot(points["x"], points["mean"], **style)
    draw_error_bars(chart, axes, points, style["color"])
    if len(flagged := points.filter("is_flagged")):
        marker_style = HOLLOW_MARKER | {"color": style["color"]}
        axes.plot(flagged["x"], flagged["mean"], **marker_style)
        chart.add_legend_entry(flag_label, **marker_style)


def _set_x_axis(
    axes: Axes, runs: Runs, key: str, values: pl.Series
) -> tuple[list[float], Quantity]:
    """Put a tick at each of the `values` of `key`. Return their positions and their quantity."""
    label = key[:1].upper() + key[1:].replace(".", " ")
    texts = [runs.get_label(key, value) for value in values]
    if not (dimension := find_dimension(map(format_key_value, values))):
        set_categories(axes, texts)
        return list(map(float, range(len(texts)))), Quantity(label, parse=None)
    positions = [dimension.parse_value(format_key_value(value)) for value in values]
    is_log = max(positions) >= 16 * min(positions) > 0
    indices = _choose_tick_indices(np.log(positions) if is_log else np.array(positions))
    set_fixed_ticks(axes.xaxis, [positions[i] for i in indices], [texts[i] for i in indices])
    if is_log:
        set_scale(axes, "x", "log")
    return positions, Quantity(label, dimension.parse_value)


def _choose_tick_indices(coordinates: NDArray[np.float64]) -> list[int]:
    """Return the indices of about `_MAX_TICKS` of `coordinates` at most, without close pairs."""
    first, *others = coordinates.argsort().tolist()
    indices = [first]
    for index in others:
        if coordinates[index] - coordinates[indices[-1]] >= np.ptp(coordinates) / _MAX_TICKS:
            indices.append(index)
    return indices
