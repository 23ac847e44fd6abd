"""The `rascnet compare` command."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.commands.help_format import TopicCommand
from rascnet.commands.study_progress import show_study_progress
from rascnet.errors import EXIT_FAILED
from rascnet.io.text_table import replace_unprintable
from rascnet.study.comparison import Comparison
from rascnet.study.definition import PrecisionSettings, Study, load_study
from rascnet.study.executors import create_executor
from rascnet.study.experiment import list_experiment_kinds
from rascnet.study.lead import summarise_verdicts
from rascnet.study.output import open_study

_KINDS = list_experiment_kinds()
_FIELDS = {name: field for kind in reversed(_KINDS) for name, field in kind.model_fields.items()}
"""The fields of all kinds of experiment. Where names collide, the first kind's field is used."""
_ALTERNATIVE_FIELDS = {name for kind in _KINDS for name in kind.alternative_keys}


def add_sweep_options(function: Callable[..., Any]) -> Callable[..., Any]:
    vary = click.option(
        "--vary",
        multiple=True,
        metavar="KEY=A,B,...",
        help="Add an axis. KEY is an option, topology.KEY, stack.KEY, CLASS.KEY or a bare key. "
        "Repeatable.",
    )
    seeds = click.option(
        "--seeds", metavar="N", help="Run seeds 1 to N, for means and 95% confidence intervals."
    )
    label = click.option(
        "--label",
        multiple=True,
        metavar="NAME=SPEC",
        help="A short name for an alternative or a varied value. Repeatable.",
    )
    return vary(seeds(label(function)))


def add_execution_options(function: Callable[..., Any]) -> Callable[..., Any]:
    jobs = click.option(
        "-j",
        "--jobs",
        type=int,
        metavar="N",
        help="Number of worker processes.  [default: all cores]",
    )
    cluster = click.option(
        "--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."
    )
    return jobs(cluster(options.add_output_options(function)))


@click.command("compare", cls=TopicCommand)
@click.argument("file", metavar="[STUDY.toml]", required=False, type=click.Path(path_type=Path))
@options.add_field_options(_FIELDS, repeated=_ALTERNATIVE_FIELDS)
@add_sweep_options
@options.add_field_options(PrecisionSettings.model_fields)
@click.option(
    "--baseline",
    multiple=True,
    metavar="NAME",
    help="Show ratios to this alternative or KEY=VALUE.",
)
@click.option("--find", metavar="KEY=LOW..HIGH", help="Search this range for a boundary.")
@click.option(
    "--require",
    multiple=True,
    metavar="'METRIC<LIMIT'",
    help="A requirement, such as 'p99<5ms', to check or to search with --find. Repeatable.",
)
@add_execution_options
def command(file: Path | None, as_json: bool, force: bool, **overrides: Any) -> None:
    """Run a grid of alternatives, and produce a table, figures and a report.

    Repeat -t, -s and --policy to compare alternatives. Options override the file. Each run is saved
    when it ends, so repeating the command executes only the missing runs. With any placement
    option, the runs are those of `rascnet place`.
    """
    execute_study(*load_study(file, overrides), as_json, force)


def execute_study(study: Study, execution: dict[str, Any], as_json: bool, force: bool) -> None:
    """Run `study` with the options in `execution`, and print and save its results."""
    executor = create_executor(execution.get("jobs"), execution.get("cluster"))
    out = Path(execution["out"]) if "out" in execution else None
    will_draw = not execution.get("no_plot")
    with open_study(study, out, force) as output:
        with show_study_progress() as progress:
            comparison = output.run(executor, progress, will_draw)
        if not as_json:
            _print_comparison(comparison)
        display.print_warnings(comparison.warnings, to_stderr=as_json)
        display.print_notes([f"rascnet: {message}" for message in comparison.error_messages])
        if will_draw:
            output.save_figures(comparison)
    if as_json:
        display.print_json(comparison.summary)
    if comparison.reused_count:
        click.echo(f"Runs reused from the cache: {comparison.reused_count:,}.", err=as_json)
    click.echo(f"Results and report.html are in {comparison.directory}", err=as_json)
    failure_keys = ("failed", "failed_clients")
    if any(
        run.failure_reason or any(map(run.summary.get, failure_keys)) for run in comparison.runs
    ):
        sys.exit(EXIT_FAILED)


def _print_comparison(comparison: Comparison) -> None:
    for index, table in enumerate(comparison.tables):
        display.print_table(*table)
        notes = comparison.notes if index == 0 else []
        click.echo("".join(f"{replace_unprintable(note)}\n" for note in notes))
    if comparison.verdicts and not comparison.found:
        lead = summarise_verdicts(comparison.table, comparison.verdicts)
        display.print_table(*lead.table)
        click.echo(f"{replace_unprintable(lead.headline)}.\n")
