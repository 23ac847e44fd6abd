"""The figures of the RDMA services paper, from tables of `scheme`, `x` and the metrics of a run."""

from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.patches import Patch

from rascnet.figures.figure import PanelFigure
from rascnet.figures.quantities import Quantity
from rascnet.figures.style import Chart
from rascnet.figures.text import TEXT_STYLE
from rascnet.figures.ticks import scale_axis, set_categories
from rascnet.io.frames import partition_by_column


class Panel(NamedTuple):
    x_label: str
    column: str
    y_label: str
    is_linear: bool = False
    """If True, the y axis is linear and starts at 0 for any range of values."""


_REQUEST_RATE_AXIS = "operations_per_s", "Requests a second"
PANELS = {
    "3a": Panel("Message size (KiB)", "latency_us", "One-way latency (µs)"),
    "3b": Panel("Message size (KiB)", "megabytes_per_s", "Throughput (MB/s)", is_linear=True),
    "5a": Panel("Busy threads on the server", "latency_us", "Latency of a 64 B get (µs)"),
    "5b": Panel("Busy threads on the server", "megabytes_per_s", "64 KiB gets (MB/s)"),
    "7a": Panel("Updates (% of requests)", *_REQUEST_RATE_AXIS),
    "7b": Panel("Busy threads on each application server", *_REQUEST_RATE_AXIS),
    "9a": Panel("Burst length (requests)", *_REQUEST_RATE_AXIS),
    "9b": Panel("", "met", "Guarantee met (% of time)"),
}


def draw_panel(table: pl.DataFrame, panel: Panel) -> PanelFigure:
    if panel.column not in table.columns:
        return _draw_guarantees(table, panel)
    chart = Chart({"": partition_by_column(table, "scheme")}, markers=True)
    for axes, rows, style in chart.iter_curves():
        axes.plot(rows["x"], rows[panel.column], **style)
    xs, ys = table["x"].to_numpy(), table[panel.column].to_numpy()
    scale_axis(chart.axes[0], "x", xs.min(), xs.max())
    scale_axis(chart.axes[0], "y", 0 if panel.is_linear else ys.min(), ys.max())
    return chart.finish_figure(panel.x_label, panel.y_label)


def _draw_guarantees(table: pl.DataFrame, panel: Panel) -> PanelFigure:
    """Return one panel per site, with one group of bars per traffic case in `table`."""
    sites = {f"{site.capitalize()} priority": f"{site}_met" for site in ("high", "low")}
    schemes = partition_by_column(table, "scheme")
    chart = Chart(dict.fromkeys(sites, schemes))
    for index, (scheme, rows) in enumerate(schemes.items()):
        style = {"facecolor": chart.styles[scheme]["color"], "hatch": "//" * index}
        chart.figure.layout.legend_entries[scheme] = Patch(**style)
        for axes, column in zip(chart.axes, sites.values(), strict=True):
            bars = axes.bar(
                np.arange(len(rows)) + 0.28 * (index - 1), 100 * rows[column], 0.26, **style
            )
            axes.bar_label(bars, fmt="%.0f", size=7, **TEXT_STYLE)
    set_categories(chart.axes[0], table["x"].unique(maintain_order=True).to_list())
    chart.axes[0].set_ylim(0, 110)
    return chart.finish_figure(Quantity(panel.x_label, parse=None), panel.y_label)
