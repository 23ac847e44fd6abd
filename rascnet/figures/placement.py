"""Figures of placements: utilisation over time, fabric load, and acceptance against reliability."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.report import AllocationReport
from rascnet.figures.fabric import Shading, draw_fabric
from rascnet.figures.figure import PanelFigure
from rascnet.figures.intervals import draw_error_bars, estimate_groups
from rascnet.figures.quantities import Quantity
from rascnet.figures.style import PANEL_ASPECT, Chart
from rascnet.figures.text import shorten_text
from rascnet.figures.ticks import set_categories, set_fixed_ticks, set_scale
from rascnet.io.frames import partition_by_column

_MAX_CABLES, _MAX_STAR_HOSTS = 5000, 64
Panels = Mapping[str, Mapping[str, pl.DataFrame]]


def draw_utilisation(timeline: pl.DataFrame) -> PanelFigure:
    by_resource = partition_by_column(timeline, "resource")
    chart = Chart(
        {
            title: {name: rows["time_s", column] for name, rows in by_resource.items()}
            for title, column in (("In use", "utilisation"), ("Stranded", "stranded"))
        }
    )
    for axes, rows, style in chart.iter_curves():
        axes.plot(*rows, **style)
    chart.axes[0].set_ylim(0, 1.02)
    return chart.finish_figure("Time (s)", "Share of capacity")


def draw_placement(
    report: AllocationReport, time_s: float, policy: str, links: pl.DataFrame | None = None
) -> PanelFigure:
    """Return a drawing of the load at `time_s`, or a heat map if the fabric is too large."""
    topology, is_active = report.hardware.topology, report.get_active_mask(time_s)
    title = f"{policy}: {is_active.sum():,} requests at {time_s:,.9g} s"
    is_star = topology.node_count == topology.host_count + 1 == topology.cable_count + 1
    if topology.cable_count <= (_MAX_STAR_HOSTS if is_star else _MAX_CABLES):
        peak_utilisation = np.fmax.reduce(report.compute_node_utilisation(is_active), axis=1)
        nodes = Shading(peak_utilisation, "Fullest resource", (0, 1))
        if links is not None and links["bytes"].sum():
            return draw_fabric(topology, Shading(links["utilisation"], "Link use"), nodes, title)
        return draw_fabric(topology, _count_paths_per_cable(report, is_active), nodes, title)
    return _draw_load_heatmap(report, is_active, title)


def _draw_load_heatmap(
    report: AllocationReport, is_active: NDArray[np.bool_], title: str
) -> PanelFigure:
    figure = PanelFigure()
    panel = figure.add_panel(PANEL_ASPECT, title, has_grid=False)
    axes = panel.axes
    exists = report.hardware.capacity.any(axis=0)
    load = report.compute_node_utilisation(is_active)[:, exists].T
    image = axes.imshow(load, "GnBu", aspect="auto", interpolation="nearest", vmin=0, vmax=1)
    names = [shorten_text(name, 16) for name in np.array(report.hardware.resources)[exists]]
    set_fixed_ticks(axes.yaxis, range(len(names)), names)
    axes.set_facecolor("0.75")
    figure.set_quantity("x", Quantity("Node"))
    figure.add_colorbar(panel, image, "In use")
    return figure.arrange_panels()


def _count_paths_per_cable(
    report: AllocationReport, is_active: NDArray[np.bool_]
) -> Shading | None:
    """Return the number of paths of active requests on each link, or None if there are none."""
    allocation, topology = report.allocation, report.hardware.topology
    is_active_link = np.repeat(
        np.repeat(is_active, allocation.assignments["path_count"]), allocation.paths["link_count"]
    )
    path_counts = np.bincount(
        allocation.path_links[is_active_link] // 2, minlength=topology.cable_count
    )
    return Shading(np.repeat(path_counts, 2), "Least-delay paths") if path_counts.any() else None


def draw_pareto_fronts(panels: Panels, scatter_labels: tuple[str, ...] = ()) -> PanelFigure:
    """Return a plot of `acceptance` against `min_reliability`. `scatter_labels` get no line."""
    chart = Chart(panels, markers=True)
    for rank, label in enumerate(scatter_labels):  # Later labels get larger markers, drawn on top.
        chart.styles[label].update(linestyle="", markersize=1.5 + 3 * rank, zorder=1 + 2 * rank)
    for axes, rows, style in chart.iter_curves():
        axes.plot(1e6 * (1 - rows["min_reliability"]), rows["acceptance"], **style)
    chart.axes[0].set_ylim(0, 1)
    if any(rows["min_reliability"].min() != 1 for _, rows, _ in chart.iter_curves() if len(rows)):
        set_scale(chart.axes[0], "x", "log")
    return chart.finish_figure("Worst chance of failure (ppm)", "Acceptance")


def draw_mean_lines(
    table: pl.DataFrame, line_key: str, x: str, y: str, x_label: str, y_label: str
) -> PanelFigure:
    """Return a plot of the mean of `y` over seeds against `x`, with one line per `line_key`."""
    samples = table.select(line=line_key, x=x, y=pl.col(y).cast(pl.Float64))
    categories = [] if samples["x"].dtype.is_numeric() else _list_categories(samples["x"])
    if categories:
        indices = range(len(categories))
        samples = samples.with_columns(
            pl.col("x").cast(pl.String).replace_strict(categories, indices)
        )
    chart = Chart(
        {"": partition_by_column(estimate_groups(samples, ["line", "x"]), "line")}, markers=True
    )
    for axes, rows, style in chart.iter_curves():
        axes.plot(rows["x"], rows["mean"], **style)
        draw_error_bars(chart, axes, rows, style["color"])
    if categories:
        set_categories(chart.axes[0], categories)
    bottom = chart.axes[0].get_ylim()[0] if (samples["y"] < 0).any() else 0
    chart.axes[0].set_ylim(bottom, 1.08 * chart.axes[0].get_ylim()[1])
    return chart.finish_figure(Quantity(x_label, parse=None) if categories else x_label, y_label)


def _list_categories(values: pl.Series) -> list[str]:
    return values.cast(pl.String).unique(maintain_order=True).to_list()
