"""The `rascnet curve` command."""

import copy
from pathlib import Path
from typing import Any

import click

from rascnet.commands import compare, options
from rascnet.commands.help_format import TopicCommand
from rascnet.scenario.config import Scenario
from rascnet.study.definition import CURVE_DEFAULTS, CurveSettings, load_study

_FIELDS = {name: copy.copy(field) for name, field in Scenario.model_fields.items()}
_FIELDS["workload"].description = "A poisson spec without load=. By default, flows are one packet"
for _name, _default in CURVE_DEFAULTS.items():
    _FIELDS[_name].default = _default


@click.command("curve", cls=TopicCommand)
@click.argument("file", metavar="[STUDY.toml]", required=False, type=click.Path(path_type=Path))
@options.add_field_options(_FIELDS | CurveSettings.model_fields, repeated=("topology", "stack"))
@compare.add_sweep_options
@compare.add_execution_options
def command(file: Path | None, as_json: bool, force: bool, **overrides: Any) -> None:
    """Draw latency and accepted throughput against offered load, and find saturation.

    Repeat -t and -s, or add --vary, for several curves. Options override the file. Each run is
    saved when it ends, so repeating the command executes only the missing runs.
    """
    compare.execute_study(*load_study(file, overrides, is_curve=True), as_json, force)
