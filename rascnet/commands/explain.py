"""The `rascnet explain` command."""

from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.explanation.api import ExplainOptions, explain_run

_FIELDS = dict(ExplainOptions.model_fields)
_CLASS_HELP = f"{_FIELDS.pop('class_name').description}."


@click.command("explain")
@click.argument("directory", type=click.Path(path_type=Path))
@options.add_field_options(_FIELDS)
@click.option("--class", "class_name", metavar="NAME", help=_CLASS_HELP)
@options.json_option
def command(directory: Path, as_json: bool, **values: Any) -> None:
    """Show whose traffic filled a run's busiest links, and what delayed its slowest flows.

    DIRECTORY is the output of `rascnet run`, or one of a study's runs. Its scenario is simulated
    again with every packet observed, and the rerun is checked against the saved tables.
    """
    settings = ExplainOptions.check(
        {key: value for key, value in values.items() if value not in (None, ())}
    )
    with display.show_progress("rerun") as progress:
        explanation = explain_run(directory, settings, progress)
    if as_json:
        display.print_json(explanation.summary)
    else:
        click.echo(explanation)
