"""Tables and progress bars for the terminal."""

import contextlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import click

from rascnet.io.text_table import (
    TextTable,
    format_number,
    format_warning,
    list_footnotes,
    replace_unprintable,
)
from rascnet.metrics.names import MetricName, format_statistic, is_undersampled, parse_metric
from rascnet.units import format_time

TIME_KEYS = ("mean", "p50", "p99", "max")
_TAIL_KEYS = ("mean", "p50", "p99", "p999", "p9999", "max")
_CLIENT_TOTALS = ("clients", "finished", "operations", "drops", "timeouts")
_MAX_CLASSES = 40


def print_json(value: Mapping[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1
) -> None:
    """Print `rows` below `header`, with the first `text_columns` columns left-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    heading, *lines = TextTable(header, cells, text_columns).format_lines()
    click.echo("\n".join([click.style(heading, bold=True), *lines]))


def print_run(summary: Mapping[str, Any]) -> None:
    """Print a run's `summary` as tables of totals, classes and clients."""
    classes = dict(itertools.islice(summary["classes"].items(), _MAX_CLASSES))
    clients = {name: each for name, each in classes.items() if "clients" in each}
    rows = _print_totals(summary, has_flows=summary["flows"] or not clients)
    if clients or len(classes) > 1:
        rows += _print_classes(classes, _TAIL_KEYS if clients else TIME_KEYS)
    if omitted_count := len(summary["classes"]) - len(classes):
        click.echo(f"and {omitted_count:,} more classes, in summary.json")
    if clients:
        _print_clients(clients)
    if summary.get("statistics"):
        rows += print_statistics(summary["statistics"])
    print_footnotes(rows)
    if summary.get("offered_load") is not None and summary["saturated"] is None:
        click.echo("The run is too short to tell whether the load is below saturation.")


def _print_totals(summary: Mapping[str, Any], has_flows: bool) -> list[list[str]]:
    """Print the totals of the foreground traffic, or of all clients if there are no flows."""
    class_stacks = dict.fromkeys(each["stack"] for each in summary["classes"].values())
    cells = {"stack": summary["flow_stack"] or " + ".join(class_stacks) or summary["stack"]}
    if has_flows:
        times = format_time_cells(
            TIME_KEYS, summary["fct_ns"], summary["fct_at_least_ns"], summary["flows"]
        )
        cells["finished"] = f"{summary['finished']:,}/{summary['flows']:,}"
        cells |= {f"FCT {key}": time for key, time in zip(TIME_KEYS, times, strict=True)}
    else:
        classes = [each for each in summary["classes"].values() if "clients" in each]
        summary = {**summary, **{key: sum(each[key] for each in classes) for key in _CLIENT_TOTALS}}
        cells["clients"] = f"{summary['clients']:,}"
        cells["finished"] = f"{summary['finished']:,}/{summary['operations']:,}"
    if summary["engine"] != "fluid":  # The fluid engine models no queues or losses.
        cells["drops"] = f"{summary['drops']:,}"
        cells |= {key: f"{summary[key]:,}" for key in ("timeouts", "trims") if summary[key]}
        if summary["paused_ns"]:
            cells["paused"] = format_time_cell(summary["paused_ns"])
        cells["peak queue"] = f"{summary['peak_queue_packets']:,}p"
    rows = [list(cells.values())]
    print_table(list(cells), rows)
    return rows


def _print_classes(classes: Mapping[str, Any], keys: Sequence[str]) -> list[list[str]]:
    has_mixed_stacks = len({each["stack"] for each in classes.values()}) > 1
    label_headings = ["class", "stack"] if has_mixed_stacks else ["class"]
    rows = [
        [
            *([name, each["stack"]] if has_mixed_stacks else [name]),
            f"{each['finished']:,}/{each['operations']:,}",
            *format_time_cells(
                keys, each["latency_ns"], each["latency_at_least_ns"], each["operations"]
            ),
            format_number(each["throughput_gbps"], 3),
            format_time_cell(each["completion_ns"]),
        ]
        for name, each in classes.items()
    ]
    headings = map(format_statistic, keys)
    header = [*label_headings, "finished", *headings, "Gb/s", "completion"]
    print_table(header, rows, len(label_headings))
    return rows


def _print_clients(classes: Mapping[str, Any]) -> None:
    has_timeouts = any(each["timeouts"] for each in classes.values())
    counters = ["drops", "timeouts"] if has_timeouts else ["drops"]
    header = ["class", "clients", "operations/s", "in fabric", "in device", *counters]
    rows = [
        [
            name,
            f"{each['clients']:,}",
            format_number(each["operations_per_s"], 3),
            format_time_cell(each["fabric_mean_ns"]),
            format_time_cell(each["device_mean_ns"]),
            *(f"{each[key]:,}" for key in counters),
            format_number(each["application_slowdown"], 3),
        ]
        for name, each in classes.items()
    ]
    print_table([*header, "slowdown"], rows)


def print_statistics(statistics: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Print and return one row for each entry of a summary's `statistics`."""
    rows = []
    for entry in statistics:
        metric, count = parse_metric(entry["metric"]), entry["sample_count"]
        cell = _format_measurement(metric, entry["value"], entry["at_least"], count)
        rows.append([metric.title, cell, f"{count:,}"])
    print_table(["metric", "value", "samples"], rows)
    return rows


def _format_measurement(
    metric: MetricName, value: float | None, at_least: float | None, sample_count: int
) -> str:
    if at_least is None:
        return "-"
    shown = at_least if value is None else value
    text = format_time_cell(shown) if metric.is_time else format_number(shown) + metric.unit
    prefix = ">" if value is None else ""
    return prefix + text + ("*" if is_undersampled(metric.statistic, sample_count) else "")


def format_time_cell(time_ns: float | None) -> str:
    return "-" if time_ns is None else format_time(1000 * time_ns)


def format_time_cells(
    keys: Sequence[str],
    exact_ns: Mapping[str, Any],
    at_least_ns: Mapping[str, Any],
    sample_count: int,
) -> list[str]:
    return [
        _format_measurement(MetricName(key), exact_ns[key], at_least_ns[key], sample_count)
        for key in keys
    ]


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        click.echo(replace_unprintable(note), err=True)


def print_warnings(warnings: Sequence[Mapping[str, Any]], to_stderr: bool = False) -> None:
    for warning in warnings:
        click.secho(format_warning(warning), bold=True, err=to_stderr)


def print_footnotes(rows: Sequence[Sequence[object]]) -> None:
    for note in list_footnotes([str(cell) for row in rows for cell in row[1:]], "transfers"):
        click.echo(note)


@contextlib.contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a callback that takes the completed fraction, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=1)
        yield lambda fraction: bar.update(task, completed=fraction)
