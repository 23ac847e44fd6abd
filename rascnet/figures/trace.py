"""The timeline of a traced flow: its packets, their queueing delays and the state of the sender."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rascnet.errors import InputError
from rascnet.figures.figure import PanelFigure
from rascnet.figures.layout import Panel
from rascnet.figures.quantities import choose_time_unit, create_time_quantity
from rascnet.figures.style import get_line_style

_MAX_POINTS = 4000
_MAX_LINKS = 4
_MAX_STATE_PANELS = 3
_PRIMARY_STATE_SUFFIXES = (".size", ".rate_bps", ".credit")
"""Columns of state.csv are RECORD.FIELD. Field names are stable across result formats."""
_INTERNAL_RECORDS = {
    *("sender", "window", "source", "pacer", "ackstate"),
    *("flowentry", "entropycache", "flowletstate"),
    *("claim", "recycled", "burst"),  # The names of the previous three records in format 1.
}
_POINT_STYLE: dict[str, Any] = {"marker": ".", "markersize": 2, "linestyle": "none"}
_EVENT_MARKERS = {
    "marked": ("#E69F00", "."),
    "trimmed": ("#CC79A7", "+"),
    "dropped": ("#D55E00", "x"),
}


def draw_flow_timeline(tables: Mapping[str, pl.DataFrame]) -> PanelFigure:
    if "trace" not in tables:
        raise InputError("trace.csv is missing. Run with --trace flow=ID")
    trace, state = tables["trace"], tables["state"]
    columns, data = _select_state_columns(state), trace.filter(kind="data")
    figure = PanelFigure(width=6.5)
    unit_ns, _ = choose_time_unit(trace["time_ns"].to_numpy().max(initial=0))
    data = data.with_columns(time=pl.col("time_ns") / unit_ns, dropped=pl.col("event") == "dropped")
    _draw_packets(figure.add_panel(aspect=0.26), data)
    _draw_waits(figure.add_panel(aspect=0.26), data.drop_nulls("wait_ns"))
    for column in columns:
        _draw_state(figure.add_panel(aspect=0.14).axes, _subsample_rows(state), column, unit_ns)
    figure.set_quantity("x", create_time_quantity("Time", unit_ns))
    return figure.arrange_panels()


def _draw_points(panel: Panel, x: pl.Series, y: pl.Series, label: str, **style: Any) -> None:
    style = _POINT_STYLE | style
    panel.axes.plot(x, y, **style)
    style["markersize"] = 5
    panel.legend_entries[label] = Line2D([], [], **style)


def _draw_packets(panel: Panel, data: pl.DataFrame) -> None:
    for label, rows, colour in (
        ("sent", data.filter(hop=0), "0.6"),
        ("arrived", data.filter(event="arrived"), "#0072B2"),
    ):
        times, numbers = _subsample_rows(rows)["time", "seq"]
        _draw_points(panel, times, numbers, label, color=colour)
    for label, (colour, marker) in _EVENT_MARKERS.items():
        if len(rows := data.filter(label)):
            times, numbers = _subsample_rows(rows)["time", "seq"]
            style = {"marker": marker, "markersize": 4, "color": colour}
            _draw_points(panel, times, numbers, f"{label} ({len(rows):,})", **style)
    panel.axes.set_ylabel("Packet number")


def _draw_waits(panel: Panel, data: pl.DataFrame) -> None:
    """Plot the queueing delay of each packet: in total, and at the links with the most delay."""
    path_waits = data.group_by("packet", maintain_order=True).agg(
        pl.first("time"), pl.sum("wait_ns")
    )
    unit_ns, unit = choose_time_unit(path_waits["wait_ns"].to_numpy().max(initial=0))
    links = data.group_by("node", "next_node", maintain_order=True).agg(pl.sum("wait_ns"))
    top_links = links.filter(pl.col("wait_ns") > 0).top_k(_MAX_LINKS, by="wait_ns")
    curves = [("whole path", path_waits, "0.6")]
    for index, (node, peer, wait_ns) in enumerate(
        top_links.sort("wait_ns", descending=True).rows()
    ):
        label = f"{node} > {peer} ({wait_ns / links['wait_ns'].sum():.0%})"
        curves.append(
            (label, data.filter(node=node, next_node=peer), get_line_style(index)["color"])
        )
    for label, rows, colour in curves:
        times, waits_ns = _subsample_rows(rows)["time", "wait_ns"]
        _draw_points(panel, times, waits_ns / unit_ns, label, color=colour)
    panel.axes.set(ylabel=f"Wait in queues ({unit})", ylim=0)


def _draw_state(axes: Axes, state: pl.DataFrame, column: str, unit_ns: float) -> None:
    label, values = column, state[column].to_numpy()
    if column.endswith("_bps"):
        label, values = f"{column.removesuffix('_bps')} (Gb/s)", values / 1e9
    elif column.endswith("_ps"):
        label, values = f"{column.removesuffix('_ps')} (µs)", values / 1e6
    axes.step(state["time_ns"] / unit_ns, values, where="post", color="#0072B2", linewidth=1)
    axes.set_ylabel(label.replace(".", "\n"))


def _select_state_columns(state: pl.DataFrame) -> list[str]:
    """Return the window or rate that changes, then scheme fields that oscillate, then the RTT."""
    deltas = {name: state[name].diff().to_numpy() for name in state.columns[1:]}
    primary = [
        name for suffix in _PRIMARY_STATE_SUFFIXES for name in deltas if name.endswith(suffix)
    ]
    primary = [name for name in primary if deltas[name][1:].any()] or primary[:1]
    oscillating = [
        name
        for name, delta in deltas.items()
        if name.partition(".")[0] not in _INTERNAL_RECORDS
        and not name.endswith("_count")
        and (delta > 0).any()
        and (delta < 0).any()
    ]
    rtt = [name for name in deltas if name.endswith(".rtt_ps")]
    return list(dict.fromkeys([*primary, *oscillating, *rtt]))[:_MAX_STATE_PANELS]


def _subsample_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.gather_every(len(rows) // _MAX_POINTS + 1)
