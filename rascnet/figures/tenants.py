"""The figure of a placement's timeline: latency over time, by class and by tenant."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from rascnet.figures.figure import PanelFigure
from rascnet.figures.quantities import choose_time_unit
from rascnet.figures.style import get_line_style
from rascnet.figures.text import SMALL_SIZE, TEXT_STYLE, shorten_text
from rascnet.figures.ticks import set_fixed_ticks, set_scale
from rascnet.figures.timelines import TimeAxis
from rascnet.io.frames import partition_by_column

_MAX_TENANTS, _MAX_FAILURES = 40, 50
_TENANT_LABEL_SIZE = 5.5
_STALLED_COLOUR = "0.55"


def draw_tenant_timeline(
    tables: Mapping[str, pl.DataFrame], summary: Mapping[str, Any]
) -> PanelFigure:
    """Return each class's p99, the most affected tenants' p99, and the data left to copy.

    `summary` is the `timeline` entry of the placement's summary.
    """
    unit_ns, _ = choose_time_unit(summary["simulated_ns"])
    label = f"Time since {summary['from_s']:.12g} s"
    time_axis = TimeAxis(summary["from_s"] * 1e9, unit_ns, label)
    figure = PanelFigure(width=6)
    axes = figure.add_panel(aspect=0.28).axes
    _draw_classes(axes, tables["timeline_classes"], time_axis, summary["step_ns"])
    _draw_tenants(figure, tables["timeline"], time_axis, summary)
    if len(tables["copies"]):
        _draw_copies(figure.add_panel(aspect=0.17).axes, tables["copies"], time_axis, summary)
    end = max(summary["simulated_ns"], 1) / unit_ns
    failures_s = np.unique(tables["failures"]["at_s"] if "failures" in tables else np.zeros(0))
    times = time_axis.convert_times(np.multiply(failures_s, 1e9))
    for index, time in enumerate(times[(times >= 0) & (times <= end)][:_MAX_FAILURES]):
        axes.axvline(
            time, color="0.2", linewidth=0.8, linestyle=":", label=None if index else "failure"
        )
    axes.set_xlim(0, end)
    figure.set_quantity("x", time_axis.quantity)
    handles, labels = axes.get_legend_handles_labels()
    figure.layout.legend_entries.update(zip(labels, handles, strict=True))
    return figure.arrange_panels()


def _draw_classes(axes: Axes, steps: pl.DataFrame, time_axis: TimeAxis, step_ns: float) -> None:
    steps = steps.drop_nulls("latency_p99_ns")
    for index, (name, rows) in enumerate(partition_by_column(steps, "class").items()):
        times = time_axis.convert_times(rows["time_ns"].to_numpy() + step_ns / 2)
        axes.plot(times, rows["latency_p99_ns"] / 1000, label=name, **get_line_style(index))
    p99_ns = steps["latency_p99_ns"].to_numpy()
    if len(p99_ns) and p99_ns.max() > 10 * p99_ns.min():
        set_scale(axes, "y", "log")
    else:
        axes.set_ylim(0, 1.1 * p99_ns.max(initial=1) / 1000)
    axes.set_ylabel("p99, all tenants (µs)")


def _draw_tenants(
    figure: PanelFigure, timeline: pl.DataFrame, time_axis: TimeAxis, summary: Mapping[str, Any]
) -> None:
    """Draw a heat map of the first class, for the tenants whose p99 varies most."""
    panel = figure.add_panel(aspect=1.3, has_grid=False)
    axes, p99_ns = panel.axes, pl.col("latency_p99_ns")
    name = "memory" if "memory" in timeline["class"] else str(timeline["class"].min())
    rows = timeline.filter(pl.col("class").eq_missing(name))
    if not rows["latency_p99_ns"].count():
        style: Any = {"ha": "center", "size": SMALL_SIZE, "transform": axes.transAxes}
        axes.text(0.5, 0.5, "No operation completed", **style, **TEXT_STYLE)
        axes.set_yticks([])
        return
    ranking = rows.group_by("request", maintain_order=True).agg(
        change=p99_ns.max() / p99_ns.median() + p99_ns.null_count() * (pl.mean("operations") > 5)
    )
    requests = ranking.sort("change", descending=True, nulls_last=True, maintain_order=True)[
        "request"
    ]
    shown = requests.head(_MAX_TENANTS)
    rows = rows.join(shown.to_frame().with_row_index("rank"), "request")
    step_count = int(np.ceil(summary["simulated_ns"] / summary["step_ns"]))
    steps = ((rows["time_ns"] - time_axis.origin_ns) / summary["step_ns"]).round().cast(pl.Int64)
    cells = np.full((len(shown), step_count), np.nan)
    cells[rows["rank"], steps.clip(0, step_count - 1)] = (
        rows["latency_p99_ns"].fill_null(1e-9) / 1000
    )
    measured = cells[cells > 1e-9]
    low, high = (measured.min(), measured.max()) if len(measured) else (1, 1)
    image = axes.imshow(
        cells,
        colormaps["YlOrRd"].with_extremes(under=_STALLED_COLOUR),
        LogNorm(0.99 * low, max(high, 2 * low)),
        aspect="auto",
        interpolation="nearest",
        extent=(0, step_count * summary["step_ns"] / time_axis.unit_ns, len(shown) - 0.5, -0.5),
    )
    set_fixed_ticks(axes.yaxis, range(len(shown)), [shorten_text(str(r), 16) for r in shown])
    axes.tick_params(axis="y", labelsize=_TENANT_LABEL_SIZE)
    panel.max_height = 1.2 * _TENANT_LABEL_SIZE * max(len(shown), _MAX_TENANTS // 2)
    axes.set_ylabel("Request")
    axes.title.set_text(
        f"The {len(shown):,} most affected of {len(requests):,} tenants. Grey: stalled"
    )
    set_scale(figure.add_colorbar(panel, image, f"p99 of {name} (µs)"), "y", "log")


def _draw_copies(
    axes: Axes, copies: pl.DataFrame, time_axis: TimeAxis, summary: Mapping[str, Any]
) -> None:
    remaining = copies.group_by("time_ns").agg(
        size=(pl.col("bytes") - pl.col("delivered_bytes")).sum()
    )
    steps = np.ceil(
        (remaining["time_ns"].to_numpy() - time_axis.origin_ns) / summary["step_ns"] - 0.01
    )
    sizes = np.bincount(
        steps.astype(int), remaining["size"], int(summary["simulated_ns"] / summary["step_ns"]) + 1
    )
    scale, unit = (1e9, "GB") if sizes.max() >= 1e9 else (1e6, "MB")
    times = np.arange(len(sizes)) * summary["step_ns"] / time_axis.unit_ns
    axes.plot(times[1:], sizes[1:] / scale, color=get_line_style(1)["color"])
    axes.set(ylim=(0, 1.1 * sizes.max() / scale or 1), ylabel=f"To copy ({unit})")
