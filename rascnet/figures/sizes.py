"""A statistic of slowdown or FCT by flow size, with seeds pooled."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.estimates import estimate_pooled_interval
from rascnet.figures.fct import select_measured_flows
from rascnet.figures.figure import PanelFigure
from rascnet.figures.intervals import draw_error_bars
from rascnet.figures.metrics import create_metric_quantity, format_metric_title
from rascnet.figures.quantities import create_size_quantity
from rascnet.figures.runs import Runs
from rascnet.figures.style import Chart
from rascnet.figures.ticks import set_scale
from rascnet.metrics.distribution import Distribution
from rascnet.metrics.names import MetricName

_MIN_BINS, _MAX_BINS = 4, 12
_MIN_FLOWS_PER_BIN = 100
_POINT_SCHEMA = dict.fromkeys(("x", "mean", "low", "high"), pl.Float64)


def draw_statistic_by_size(runs: Runs, metrics: Sequence[MetricName]) -> PanelFigure:
    """Return a figure of `metrics`, one per size bin. One without a selector gets equal bins."""
    metric = metrics[0]._replace(selector=None)
    if metric.quantity not in ("slowdown", "fct", "latency"):
        reason = f"{metric.quantity} has no flow size. Use slowdown or fct, as in fct_p99"
        raise InputError(reason, option="statistic")
    panels = {
        title: {label: _load_flows(curve, metric) for label, curve in curves.items()}
        for title, curves in runs.group_into_panels().items()
    }
    chart = Chart(panels, markers=True)
    tables = [flows for _, flows, _ in chart.iter_curves()]
    edges = _get_edges(metrics) if metrics[0].selector else _choose_edges(tables)
    max_value = max(flows["value"].drop_nulls().to_numpy().max(initial=0) for flows in tables)
    quantity = create_metric_quantity(metric.column, format_metric_title(metric), max_value)
    for axes, flows, style in chart.iter_curves():
        flows = flows.with_columns(pl.col("value") / (quantity.unit_ns or 1))
        points = compute_binned_statistic(flows, edges, metric.statistic)
        axes.plot(points["x"], points["mean"], **style)
        draw_error_bars(chart, axes, points, style["color"])
        if len(unknown := points.filter(pl.col("mean").is_null())):
            marker_style = {"marker": "x", "linestyle": "none", "color": style["color"]}
            heights = np.full(len(unknown), 0.98)
            axes.plot(unknown["x"], heights, transform=axes.get_xaxis_transform(), **marker_style)
            chart.add_legend_entry("too few finished", **marker_style)
        axes.update_datalim([(size, 1) for size in points["x"]], updatey=not metric.is_time)
    if not all(np.isfinite(chart.axes[0].dataLim.extents)):
        chart.axes[0].update_datalim([(1, 1)])
    set_scale(chart.axes[0], "x", "log")
    set_scale(chart.axes[0], "y", "log")
    return chart.finish_figure(create_size_quantity("Flow size"), quantity)


def _load_flows(runs: Runs, metric: MetricName) -> pl.DataFrame:
    """Return `bytes`, `value` (null if unfinished) and `run` of the flows of all `runs`."""
    value = pl.col("fct_ns" if metric.is_time else "slowdown").cast(pl.Float64)
    return pl.concat(
        select_measured_flows(runs.load_run(run).flows, metric.class_name).select(
            pl.col("bytes").cast(pl.Float64), value=value, run=index
        )
        for index, run in enumerate(runs.table["run"])
    )


def _get_edges(metrics: Sequence[MetricName]) -> NDArray[np.float64]:
    highs = [metric.size_range_bytes[1] or np.inf for metric in metrics]
    return np.array([metrics[0].size_range_bytes[0] or -1, *highs], float)


def _choose_edges(tables: Sequence[pl.DataFrame]) -> NDArray[np.float64]:
    """Return the edges of bins that contain about equal numbers of the flows in `tables`."""
    sizes = np.concatenate([flows["bytes"] for flows in tables])
    bin_count = int(np.clip(min(map(len, tables)) // _MIN_FLOWS_PER_BIN, _MIN_BINS, _MAX_BINS))
    highs = np.unique(sizes)
    if len(highs) > bin_count:
        fractions = np.arange(1, bin_count + 1) / bin_count
        highs = np.unique(np.quantile(sizes, fractions, method="higher"))
    return np.append(-1, highs)


def compute_binned_statistic(
    flows: pl.DataFrame, edges: NDArray[np.float64], statistic: str
) -> pl.DataFrame:
    """Return the median size `x`, the statistic `mean`, and `low` and `high`, of each bin.

    A bin includes its upper edge. A statistic that depends on an unfinished flow is null. So is
    an interval, unless every run has a statistic in the bin.
    """

    def compute_statistic(rows: pl.DataFrame) -> float | None:
        values, is_unfinished = rows["value"].fill_null(0), rows["value"].is_null().to_numpy()
        return Distribution.from_samples(values, None, is_unfinished).compute_statistic(statistic)

    binned = flows.with_columns(bin=pl.Series(np.searchsorted(edges, flows["bytes"])))
    points = []
    for rows in binned.filter(pl.col("bin").is_between(1, len(edges) - 1)).partition_by("bin"):
        pooled, by_run = compute_statistic(rows), map(compute_statistic, rows.partition_by("run"))
        samples = [value for value in by_run if value is not None]
        interval: tuple[float | None, ...] = None, None
        if pooled is not None and len(samples) == flows["run"].n_unique():
            interval = estimate_pooled_interval(pooled, samples)[1:]
        points.append((rows["bytes"].median(), pooled, *interval))
    return pl.DataFrame(points, _POINT_SCHEMA, orient="row").sort("x")
