"""The `rascnet place` command."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.commands.help_format import TopicCommand
from rascnet.io.locking import lock_output_directory
from rascnet.io.output_directory import check_output_directory, create_unique_directory
from rascnet.io.text_table import format_percentage
from rascnet.placement.options import Placement
from rascnet.placement.results import PLACEMENT_FILES, run_placement

_HEADLINE_COLUMNS = {
    "acceptance": ("by count", "percentage"),
    "resource_hours_acceptance": ("by resource-hours", "percentage"),
    "remote_share": ("remote share", "percentage"),
    "cost": ("cost", ",.9g"),
    "power_w": ("power (W)", ",.9g"),
    "availability": ("availability", "percentage"),
    "lost": ("lost", ","),
    "migrations": ("migrations", ","),
    "outages": ("outages", ","),
    "min_reliability": ("min reliability", ".9f"),
}
"""The heading and format of each summary key in the first table. Absent keys are omitted."""


@click.command("place", cls=TopicCommand)
@click.argument("file", metavar="[PLACEMENT.toml]", required=False, type=click.Path(path_type=Path))
@options.add_field_options(Placement.model_fields)
@options.add_output_options
def command(file: Path | None, as_json: bool, force: bool, **overrides: Any) -> None:
    """Place requests on a fabric's resources, and simulate their traffic.

    `rascnet list policies`, `list resources` and `list requests` list the available specs.
    """
    values = options.merge_options(file, overrides, Placement)
    out, no_plot = values.pop("out", None), values.pop("no_plot", False)
    placement = options.check_options(Placement, values, file, overrides)
    with lock_output_directory(out):
        if out and not force:
            check_output_directory(Path(out), placement.compute_fingerprint(), PLACEMENT_FILES)
        with display.show_progress(placement.policy) as progress:
            result = run_placement(placement, progress)
        result.summary["notes"] += placement.list_plot_notes(plot=not no_plot)
        directory = Path(out or create_unique_directory(f"place-{placement.policy}"))
        result.save(directory, force=force, plot=not no_plot)
    if as_json:
        display.print_json(result.summary | {"folder": str(directory)})
    else:
        _print_summary(placement.policy, result.summary)
    display.print_warnings(result.summary.get("warnings", ()), to_stderr=as_json)
    display.print_notes(result.summary.get("notes", ()))
    click.echo(f"Results are in {directory}", err=as_json)
    if "partial" in result.summary:
        from rascnet.commands.run import report_exit_status

        sys.exit(report_exit_status(result.summary))


def _print_summary(policy: str, summary: Mapping[str, Any]) -> None:
    cells = {"policy": policy, "accepted": f"{summary['accepted']:,}/{summary['requests']:,}"}
    for key, (heading, format_spec) in _HEADLINE_COLUMNS.items():
        if key in summary:
            cells[heading] = _format_cell(summary[key], format_spec)
    display.print_table(list(cells), [list(cells.values())])
    _print_rows(
        "tier",
        summary.get("tiers"),
        requests=",",
        admitted=",",
        admission="percentage",
        availability="percentage",
        slo="percentage",
        met="",
    )
    if any(tier["admitted"] < tier["requests"] for tier in summary.get("tiers", {}).values()):
        click.echo("Availability and met cover only the admitted requests.")
    _print_rows(
        "resource",
        summary["usage"],
        acceptance="percentage",
        remote_share="percentage",
        capacity=",.9g",
        peak_demand=",.9g",
        utilisation=".1%",
        stranded=".1%",
        rejections="",
    )
    cost_formats = {key: ",.9g" for key in ("cost", "power_w") if key in summary}
    _print_rows("item", summary.get("cost_items"), quantity=",.9g", **cost_formats)
    points = dict(enumerate(summary.get("front", []), 1))
    solver_formats = (
        {"status": "", "most_accepted": ","} if "most_accepted" in points.get(1, {}) else {}
    )
    _print_rows("front", points, min_reliability=".9f", accepted=",", **solver_formats)
    balance = "imbalance {imbalance:.4g}, makespan {makespan:.4g}, skew {skew:.4g}"
    click.echo(f"\nBalance: {balance.format(**summary)}.")
    if summary["rejections"]:
        click.echo(f"Rejected: {_format_cell(summary['rejections'], '')}.")
    if solution := summary.get("solver"):
        click.echo(
            "Solver: {status}. Objective {objective:.9g}, bound {bound:.9g}.".format(**solution)
        )
    counts = dict.fromkeys(("ranks", "placed", "hosts", "servers"), ",")
    times = dict.fromkeys(("iteration_ns", "exposed_communication_ns"), "time")
    _print_rows("job", summary.get("jobs"), **counts, **times)
    if "wire" in summary:
        _print_wire(summary)
    if "timeline" in summary:
        _print_timeline(summary)


def _print_timeline(summary: Mapping[str, Any]) -> None:
    timeline = summary["timeline"]
    simulated = display.format_time_cell(timeline["simulated_ns"])
    click.echo(
        f"\nTimeline of {simulated} from {timeline['from_s']:,.12g} s, with "
        f"{timeline['tenants']:,} tenants and {timeline['migrations']:,} migrations on the fabric:"
    )
    _print_classes(summary, "retried", "aborted")
    click.echo(
        "Peak link utilisation: {peak_utilisation:.0%}; {drops:,} drops. "
        "Simulated {packet_hops:,} packet-hops in {seconds:.2f} s.".format(**timeline)
    )


def _print_classes(summary: Mapping[str, Any], *count_keys: str) -> None:
    rows = [
        [
            name,
            f"{stats['finished']:,}/{stats['operations']:,}",
            *_format_latency_cells(stats),
            *(f"{stats[key]:,}" for key in count_keys),
        ]
        for name, stats in summary["classes"].items()
        if name not in summary.get("jobs", ())
    ]
    if rows:
        display.print_table(["class", "finished", *display.TIME_KEYS, *count_keys], rows)
        display.print_footnotes(rows)


def _print_wire(summary: Mapping[str, Any]) -> None:
    wire, tiers = summary["wire"], summary["wire_tiers"]
    click.echo(f"\nTraffic at {summary['at_s']:,.9g} s, with {wire['running']:,} requests running:")
    _print_classes(summary)
    if len(tiers) > 1:
        means = {key: "time" for row in tiers.values() for key in row if key.endswith("_mean_ns")}
        limits = dict.fromkeys(("held", "broken") if wire["limited"] else (), ",")
        _print_rows("tier", tiers, running=",", **limits, **means)
    if wire["limited"]:
        click.echo(
            "Of {limited:,} requests' latency limits, {held:,} were met by every access, "
            "and {held_on_mean:,} by the mean.".format(**wire)
        )
    click.echo("Peak link utilisation: {peak_utilisation:.0%}; {drops:,} drops.".format(**wire))


def _format_latency_cells(stats: Mapping[str, Any]) -> list[str]:
    return display.format_time_cells(
        display.TIME_KEYS, stats["latency_ns"], stats["latency_at_least_ns"], stats["operations"]
    )


def _print_rows(heading: str, rows: Mapping[Any, Mapping[str, Any]] | None, **formats: str) -> None:
    if rows:
        click.echo()
        display.print_table(
            [heading, *(_format_heading(key) for key in formats)],
            [
                [
                    name,
                    *(_format_cell(row.get(k), format_spec) for k, format_spec in formats.items()),
                ]
                for name, row in rows.items()
            ],
        )


def _format_heading(key: str) -> str:
    return "power (W)" if key == "power_w" else key.removesuffix("_ns").replace("_", " ")


def _format_cell(value: Any, format_spec: str) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count:,} {cause}" for cause, count in value.items()) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "-"
    if format_spec == "percentage":
        return format_percentage(value)
    return display.format_time_cell(value) if format_spec == "time" else format(value, format_spec)
