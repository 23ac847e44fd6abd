"""The `rascnet run` command."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.commands.help_format import TopicCommand
from rascnet.commands.job_display import print_jobs
from rascnet.errors import EXIT_FAILED, EXIT_INTERRUPTED
from rascnet.io.locking import check_writable, lock_output_directory
from rascnet.io.output_directory import create_unique_directory
from rascnet.io.text_table import format_number
from rascnet.results.result import check_run_directory
from rascnet.results.run import run_scenario
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario
from rascnet.scenario.raw_results import INTERRUPTED


@click.command("run", cls=TopicCommand)
@click.argument("file", metavar="[SCENARIO.toml]", required=False, type=click.Path(path_type=Path))
@options.add_scenario_options()
@options.add_output_options
def command(file: Path | None, as_json: bool, force: bool, **overrides: Any) -> None:
    """Run one simulation. Options override the file."""
    values = options.merge_options(file, overrides)
    out, no_plot = values.pop("out", None), values.pop("no_plot", False)
    scenario = options.check_options(Scenario, values, file, overrides)
    with scenario.snapshot_inputs() as inputs:
        resolved = resolve_scenario(scenario)
    check_writable(Path(out or "results"))
    with lock_output_directory(out):
        if out and not force:
            check_run_directory(Path(out), scenario, resolved.flows)
        with display.show_progress(scenario.stack) as progress:
            result = replace(run_scenario(resolved, progress), inputs=inputs)
        summary, directory = result.summary, Path(out or create_unique_directory(scenario.stack))
        try:
            is_saved = result.save_tables(directory, force)
        finally:  # Print even if the disk is full, and save even if stdout is closed.
            _print_result(summary, directory, as_json)
        click.echo(f"Results are in {directory}", err=as_json)
        if is_saved and not no_plot and summary["cause"] != INTERRUPTED:
            result.save_figures(directory)
    sys.exit(report_exit_status(summary))


def _print_result(summary: Mapping[str, Any], directory: Path, as_json: bool) -> None:
    if as_json:
        display.print_json({**summary, "folder": str(directory)})
    else:
        print_summary(summary)
    display.print_warnings(summary["warnings"], to_stderr=as_json)
    display.print_notes(summary["notes"])


def print_summary(summary: Mapping[str, Any]) -> None:
    if "ranks" in summary:
        print_jobs(summary)
    display.print_run(summary)
    if summary.get("offered_load") is not None:
        _print_loads(summary)
    elif summary["completion_ns"]:
        completion = display.format_time_cell(summary["completion_ns"])
        click.echo(f"Completion time, first start to last finish: {completion}.")
    if summary["view"]:
        click.echo(f"Rates were computed from a {summary['view']} view.")
    simulated = display.format_time_cell(summary["simulated_ns"])
    seconds = summary["engine_seconds"]
    click.echo(
        f"Simulated {simulated} and {summary['packet_hops']:,} packet-hops in {seconds:.2f} s."
    )


def report_exit_status(summary: Mapping[str, Any]) -> int:
    """Return the exit status for a run's `summary`. Print the cause if it is partial."""
    if summary["partial"]:
        click.echo(f"rascnet: the results are partial: {summary['cause']}", err=True)
        return EXIT_INTERRUPTED if summary["cause"] == INTERRUPTED else EXIT_FAILED
    return EXIT_FAILED if summary["failed"] or summary.get("failed_clients") else 0


def _print_loads(summary: Mapping[str, Any]) -> None:
    loads = ("offered_load", "generated_load", "delivered_load", "throughput_limit")
    cells = {key.replace("_", " "): format_number(summary[key], 3) for key in loads} | {
        "mean size": f"{summary['size_mean_bytes']:,.0f} B",
        "hops": format_number(summary["mean_hops"], 3),
        "packet latency": display.format_time_cell(summary["packet_latency_ns"]["mean"]),
    }
    display.print_table(list(cells), [list(cells.values())], text_columns=0)
