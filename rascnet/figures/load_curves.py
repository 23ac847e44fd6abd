"""Latency and accepted throughput against offered load, side by side."""

from collections.abc import Mapping
from typing import Any

from rascnet.figures.figure import PanelFigure
from rascnet.figures.quantities import choose_time_unit, create_time_quantity
from rascnet.figures.style import HOLLOW_MARKER, Chart

_IDEAL_LINE: dict[str, Any] = {"linestyle": ":", "linewidth": 1, "color": "0.3"}
_LATENCY_HEADROOM = 1.6
"""The top of the latency axis, relative to the highest saturation threshold."""


def draw_load_curves(curves: Mapping[str, Mapping[str, Any]], latency_factor: float) -> PanelFigure:
    """Return both panels for `curves`, which maps labels to elements of `Comparison.found`."""
    chart = Chart({"Latency": curves, "Throughput": curves}, markers=True, shares_y=False)
    latency_axes, throughput_axes = chart.axes
    max_zero_load_ns = max(curve["zero_load_latency_ns"] for curve in curves.values())
    max_latency_ns = _LATENCY_HEADROOM * latency_factor * max_zero_load_ns
    unit_ns, _ = choose_time_unit(max_latency_ns)
    for label, curve in curves.items():
        style: dict[str, Any] = chart.styles[label] | {"markersize": 3}
        points = [point for point in curve["points"] if point["latency_ns"] is not None]
        loads = [point["load"] for point in points]
        latency_axes.plot(loads, [point["latency_ns"] / unit_ns for point in points], **style)
        throughput_axes.plot(loads, [point["accepted_load"] for point in points], **style)
        if saturation_load := curve["saturation_load"]:
            threshold = latency_factor * curve["zero_load_latency_ns"] / unit_ns
            latency_axes.plot(saturation_load, threshold, color=style["color"], **HOLLOW_MARKER)
            chart.add_legend_entry("saturation", **HOLLOW_MARKER)
    latency_axes.set(xlim=0, ylim=(0, max_latency_ns / unit_ns))
    throughput_axes.set_ylim(0, 1.08 * throughput_axes.get_ylim()[1])
    throughput_axes.axline((0, 0), slope=1, **_IDEAL_LINE)
    chart.add_legend_entry("accepted = offered", **_IDEAL_LINE)
    throughput_axes.yaxis.label.set_text("Accepted load (link rates)")
    latency = create_time_quantity("Mean packet latency", unit_ns)
    return chart.finish_figure("Offered load (link rates)", latency)
