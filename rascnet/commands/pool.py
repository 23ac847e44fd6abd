"""The `rascnet pool` command."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from rascnet.commands import compare, display, options
from rascnet.commands.help_format import TopicCommand
from rascnet.io.locking import lock_output_directory
from rascnet.io.output_directory import check_output_directory, create_unique_directory
from rascnet.io.text_table import format_percentage
from rascnet.pooling.options import PLACE_ONLY_OPTIONS, Pooling
from rascnet.pooling.results import MODES, POOLING_FILES, run_pooling
from rascnet.study.definition import load_study
from rascnet.study.pooling_options import REPEATABLE_KEYS, convert_to_study_options

_FIELDS = {k: field for k, field in Pooling.model_fields.items() if k not in PLACE_ONLY_OPTIONS}


def _format_amount(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:,.0f}" if amount >= 1e5 else f"{amount:,.6g}"


_MODE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "capacity": ("minimum", _format_amount),
    "stable_capacity": ("stable", _format_amount),
    "acceptance": ("accepted", format_percentage),
    "resource_hours_acceptance": ("by resource-hours", format_percentage),
    "utilisation": ("utilisation", format_percentage),
    "stranded": ("stranded", format_percentage),
    "cost": ("cost", _format_amount),
    "power_w": ("power (W)", _format_amount),
}
"""The heading and formatter of each summary key that exists with and without pooling."""


@click.command("pool", cls=TopicCommand)
@click.argument("file", metavar="[POOLING.toml]", required=False, type=click.Path(path_type=Path))
@options.add_field_options(_FIELDS, repeated=REPEATABLE_KEYS)
@compare.add_sweep_options
@compare.add_execution_options
def command(file: Path | None, as_json: bool, force: bool, **values: Any) -> None:
    """Find the minimum capacity of a resource with and without pooling.

    The requests are fixed, and the resource is scaled by one factor on all nodes. With --simulate,
    also report each tenant's slowdown. Repeat --pool-size, --policy, -t or -s to compare
    alternatives, as `rascnet compare` does.
    """
    for key in REPEATABLE_KEYS:
        values[key] = values[key][0] if len(values[key]) == 1 else values[key]
    overrides = {key: value for key, value in values.items() if value not in (None, ())}
    if (study_options := convert_to_study_options(file, overrides)) is not None:
        compare.execute_study(*load_study(file, study_options), as_json, force)
    else:
        _run_search(file, values, as_json, force)


def _run_search(file: Path | None, overrides: dict[str, Any], as_json: bool, force: bool) -> None:
    values = options.merge_options(file, overrides, Pooling)
    out, no_plot = values.pop("out", None), values.pop("no_plot", False)
    pooling = options.check_options(Pooling, values, file, overrides)
    with lock_output_directory(out):
        if out and not force:
            check_output_directory(Path(out), pooling.compute_fingerprint(), POOLING_FILES)
        with display.show_progress(pooling.resource) as progress:
            result = run_pooling(pooling, progress)
        directory = Path(out or create_unique_directory(f"pool-{pooling.resource}"))
        result.save(directory, force=force, plot=not no_plot)
    if as_json:
        display.print_json(result.summary | {"folder": str(directory)})
    else:
        _print_capacities(result.summary)
        _print_tenants(result.summary)
    display.print_notes(result.summary["notes"])
    click.echo(f"Results are in {directory}", err=as_json)
    if result.tenants is not None:
        from rascnet.commands.run import report_exit_status

        sys.exit(report_exit_status(result.summary))


def _print_capacities(summary: Mapping[str, Any]) -> None:
    saving, stable_saving, remote_share, required, given = (
        format_percentage(summary[key])
        for key in (
            *("saving", "stable_saving", "remote_share"),
            *("required_acceptance", "given_acceptance"),
        )
    )
    resource = summary["resource"]
    click.echo(
        f"At an acceptance of {required}, pooling saves {saving} of {resource} "
        f"(stable: {stable_saving}), and serves {remote_share} of it remotely.\n"
    )
    columns = {key: each for key, each in _MODE_COLUMNS.items() if f"pooled_{key}" in summary}
    rows = [
        [mode, *(formatter(summary[f"{mode}_{key}"]) for key, (_, formatter) in columns.items())]
        for mode in MODES
    ]
    display.print_table([resource, *(heading for heading, _ in columns.values())], rows)
    click.echo(
        f"The given {_format_amount(summary['given_capacity'])} accepts {given} without pooling. "
        f"The lower bound for any policy is {_format_amount(summary['lower_bound'])}."
    )


def _print_tenants(summary: Mapping[str, Any]) -> None:
    if "slowdown" not in summary:
        return
    click.echo(
        "\nAt {at_s:,.9g} s, {remote_tenants:,} of {tenants:,} tenants use remote {resource}. "
        "Peak link utilisation is {peak_link_utilisation:.0%}.".format(**summary)
    )
    slowdowns = summary["slowdown"]
    rows = [
        ["slowdown", *("-" if each is None else f"{each:.3f}" for each in slowdowns.values())],
        ["remote latency", *map(display.format_time_cell, summary["remote_latency_ns"].values())],
    ]
    display.print_table(["", *slowdowns], rows)
