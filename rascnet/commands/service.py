"""The `rascnet service` command."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import click
from pydantic.fields import FieldInfo

from rascnet.commands import display, options
from rascnet.commands.help_format import TopicCommand
from rascnet.errors import EXIT_FAILED, StallError
from rascnet.io.text_table import format_number
from rascnet.scenario.config import Scenario
from rascnet.services.run import DEFAULTS, OPTIONS, service

_MESSAGE_LOST_ERROR = (
    "a message was lost permanently: no path remains, or the stack has no loss recovery"
)
_NON_METRIC_KEYS = ("format", "service", "topology", "stack", "seed", "simulated_ns", "cpu_seconds")


def _build_field(name: str) -> FieldInfo:
    field = copy.copy(Scenario.model_fields[name])
    field.default = DEFAULTS.get(name, field.default)
    if name == "workload":
        field.default, field.description = None, "Background traffic. Repeat it to mix workloads"
    return field


@click.command("service", cls=TopicCommand)
@click.argument("spec", metavar="NAME[:KEY=VALUE,...]")
@options.add_field_options({name: _build_field(name) for name in OPTIONS})
@options.json_option
def command(spec: str, as_json: bool, **overrides: Any) -> None:
    """Run a data-center service on a fabric.

    NAME is sockets, shared-state, caching or reconfiguration. `rascnet list services` shows their
    parameters.
    """
    try:
        with display.show_progress(spec) as progress:
            summary = service(
                spec, progress=progress, **options.merge_options(None, overrides)
            ).summary
    except (ConnectionError, StallError) as error:
        click.echo(
            f"rascnet: {error if isinstance(error, StallError) else _MESSAGE_LOST_ERROR}", err=True
        )
        sys.exit(EXIT_FAILED)
    if as_json:
        display.print_json(summary)
    else:
        _print_summary(summary)
    display.print_notes(summary["notes"])


def _print_summary(summary: Mapping[str, Any]) -> None:
    keys, latency_ns = display.TIME_KEYS, summary["latency_ns"]
    times = display.format_time_cells(keys, latency_ns, latency_ns, summary["operations"])
    rows = [
        [_format_heading(key), format_number(value)]
        for key, value in summary.items()
        if isinstance(value, int | float) and key not in _NON_METRIC_KEYS
    ] + [[f"latency {key}", cell] for key, cell in zip(keys, times, strict=True)]
    display.print_table([summary["service"], ""], rows)
    display.print_footnotes(rows)
    if sites := summary.get("sites"):
        rows = [
            [str(index), *map(format_number, site.values())] for index, site in enumerate(sites)
        ]
        display.print_table(["site", *map(_format_heading, sites[0])], rows)
    simulated = display.format_time_cell(summary["simulated_ns"])
    click.echo(f"Simulated {simulated} in {summary['cpu_seconds']:.2f} s.")


def _format_heading(key: str) -> str:
    return key.replace("_per_s", " per second").replace("_", " ")
