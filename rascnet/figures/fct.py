"""CDFs and CCDFs, with seeds pooled: of flow completion times, or of any metric's samples."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.figures.figure import PanelFigure
from rascnet.figures.metrics import create_metric_quantity, format_metric_title
from rascnet.figures.runs import Runs
from rascnet.figures.style import Chart
from rascnet.figures.ticks import scale_axis, set_scale
from rascnet.metrics.distribution import Distribution
from rascnet.metrics.names import MetricName

_MAX_STEPS = 1000
FloatArray = NDArray[np.float64]
_SAMPLE_NAMES = {"queue": "time", "paused": "links", "paused_fraction": "links"}


class Cdf(NamedTuple):
    """The points of an empirical CDF."""

    values: FloatArray
    fractions: FloatArray
    sample_count: int
    """The number of samples, including unfinished ones."""


def select_measured_flows(flows: pl.DataFrame, class_name: str | None = None) -> pl.DataFrame:
    """Return the measured `flows` of `class_name`, or of the foreground if it is None."""
    is_selected = ~pl.col("background") if class_name is None else pl.col("class") == class_name
    return flows.filter("measured", is_selected).select("bytes", "fct_ns", "slowdown")


def compute_cdf(times_ns: pl.Series, counts: pl.Series | None = None) -> Cdf:
    """Return the subsampled CDF of `times_ns`, weighted by `counts` if given.

    A null time is an unfinished sample, and keeps the CDF below 1.
    """
    is_unfinished = times_ns.is_null().to_numpy()
    return subsample_cdf(Distribution.from_samples(times_ns.fill_null(0), counts, is_unfinished))


def subsample_cdf(distribution: Distribution) -> Cdf:
    values, fractions = distribution.compute_cdf()
    if len(values):
        ranks = _choose_ranks(distribution.finished_count)
        indices = np.unique(distribution.cumulative_counts.searchsorted(ranks))
        values, fractions = values[np.append(0, indices)], np.append(0, fractions[indices])
    return Cdf(values, fractions, distribution.sample_count)


def _choose_ranks(count: int) -> NDArray[np.int64]:
    """Return ranks from 1 to `count`: evenly spaced, plus geometrically spaced in the tail."""
    uniform, tail = np.linspace(1, count, _MAX_STEPS), np.geomspace(1, count, _MAX_STEPS)
    return np.concatenate([uniform, count + 1 - tail]).round().astype(np.int64)


def draw_fct_cdf(runs: Mapping[str, pl.DataFrame]) -> PanelFigure:
    """Return a figure with one FCT CDF for each label and flow table in `runs`."""
    cdfs = {name: compute_cdf(select_measured_flows(each)["fct_ns"]) for name, each in runs.items()}
    return draw_cdf_panels({"": cdfs}, MetricName("max"), tail=False)


def draw_distribution(runs: Runs, metric: MetricName, tail: bool) -> PanelFigure:
    """Return the CDF, or with `tail` the CCDF, of the samples that `metric` is a statistic of."""

    def pool_seeds(curve: Runs) -> Cdf:
        parts = (curve.load_run(run).get_distribution(metric) for run in curve.table["run"])
        return subsample_cdf(Distribution.pool(parts))

    panels = {
        title: {label: pool_seeds(curve) for label, curve in curves.items()}
        for title, curves in runs.group_into_panels().items()
    }
    return draw_cdf_panels(panels, metric, tail)


def draw_cdf_panels(
    panels: Mapping[str, Mapping[str, Cdf]], metric: MetricName, tail: bool
) -> PanelFigure:
    chart = Chart(panels)
    cdfs = [cdf for _, cdf, _ in chart.iter_curves()]
    all_values = np.concatenate([[], *(cdf.values for cdf in cdfs)])
    low, high = (all_values.min(), all_values.max()) if len(all_values) else (0, 0)
    title = format_metric_title(metric, has_statistic=False).replace("FCT", "flow completion time")
    quantity = create_metric_quantity(metric.column, title, high)
    unit = quantity.unit_ns or 1
    min_fraction = 0.5 / max([1, *(cdf.sample_count for cdf in cdfs)])
    for axes, (values, fractions, sample_count), style in chart.iter_curves():
        heights = np.maximum(1 - fractions, min_fraction) if tail else fractions
        axes.step(values / unit, heights, where="post", **style)
        if sample_count and fractions.max(initial=0) < 1:
            marker_style = {"marker": "x", "linestyle": "none", "color": style["color"]}
            axes.plot(values[-1:] / unit, heights[-1:], **marker_style)
            chart.add_legend_entry("the rest did not finish", **marker_style)
    scale_axis(chart.axes[0], "x", low / unit, high / unit)
    chart.axes[0].set_ylim((min_fraction, 1.2) if tail else (0, 1.02))
    if tail:
        set_scale(chart.axes[0], "y", "log")
    samples = _SAMPLE_NAMES.get(metric.quantity) or (
        "operations" if metric.quantity.endswith("latency") else "flows"
    )
    y_label = f"Share of {samples} " + ("above (CCDF)" if tail else "(CDF)")
    return chart.finish_figure(quantity, y_label, metric_axis="x")
