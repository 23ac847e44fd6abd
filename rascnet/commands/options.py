"""Options that several commands share. Those of a scenario are generated from its fields."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_origin

import click
from pydantic.fields import FieldInfo

from rascnet.commands.help_format import get_value_type
from rascnet.errors import InputError
from rascnet.plugins import load_plugins
from rascnet.scenario.config import Scenario
from rascnet.scenario.options import Options

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
OptionsT = TypeVar("OptionsT", bound=Options)
_SHORT_FLAGS = {"topology": ["-t"], "stack": ["-s"], "workload": ["-w"]}

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

plugin_option = click.option(
    "--plugin",
    metavar="FILE",
    multiple=True,
    expose_value=False,
    callback=lambda _context, _option, paths: load_plugins(paths),
    help=f"{Scenario.model_fields['plugin'].description}.",
)


def add_scenario_options(names: Collection[str] = tuple(Scenario.model_fields)) -> Decorator:
    return add_field_options({name: Scenario.model_fields[name] for name in names})


def add_field_options(fields: Mapping[str, FieldInfo], repeated: Collection[str] = ()) -> Decorator:
    """Return a decorator that adds an option for each of `fields`.

    An option is repeatable if its field is a tuple or is in `repeated`.
    """

    def add_options(function: Callable[..., Any]) -> Callable[..., Any]:
        for name, field in reversed(list(fields.items())):
            function = _create_option(name, field, name in repeated)(function)
        return function

    return add_options


def _create_option(name: str, field: FieldInfo, is_repeated: bool) -> Decorator:
    flag = name.replace("_", "-")
    help_text = f"{field.description}."
    if field.default and not field.is_required():
        help_text += f"  [default: {field.default}]"
    if field.annotation in (bool, bool | None):
        flags = f"--{flag}" if field.annotation is bool else f"--{flag}/--no-{flag}"
        return click.option(flags, is_flag=True, default=None, help=help_text)
    return click.option(
        *_SHORT_FLAGS.get(name, []),
        f"--{flag}",
        # A placement leaves the validation of its network options to `Scenario`.
        metavar=get_value_type(name, Scenario.model_fields.get(name, field)),
        multiple=is_repeated or get_origin(field.annotation) is tuple,
        default=None,
        help=help_text,
    )


def add_directory_options(function: Callable[..., Any]) -> Callable[..., Any]:
    force = click.option("--force", is_flag=True, help="Replace other results in that directory.")
    out = click.option(
        "--out", metavar="DIR", help="Output directory.  [default: a new one in results/]"
    )
    return out(force(function))


def add_output_options(function: Callable[..., Any]) -> Callable[..., Any]:
    no_plot = click.option("--no-plot", is_flag=True, default=None, help="Do not draw figures.")
    return add_directory_options(no_plot(json_option(function)))


def merge_options(
    file: Path | None, options: Mapping[str, Any], kind: type[Options] = Scenario
) -> dict[str, Any]:
    """Return the values in `file`, overridden by the command-line `options` that are set."""
    overrides = {key: value for key, value in options.items() if value not in (None, ())}
    return kind.merge_with_file(file, options, overrides)


def check_options(
    kind: type[OptionsT], values: Mapping[str, Any], file: Path | None, options: Mapping[str, Any]
) -> OptionsT:
    """Validate `values` as `kind`. An error names `file` unless its option is set in `options`."""
    try:
        return kind.check(values)
    except InputError as error:
        if file and options.get(error.option or "") in (None, ()):
            raise error.with_context(file) from None
        raise
