"""The `rascnet capacity` command."""

from typing import Any

import click

from rascnet.allocation.tiers import EXAMPLE_PLAN_NAME, TierPlan
from rascnet.commands import display, options
from rascnet.errors import InputError

_COLUMNS = ("availability", "multiplier", "tiered", "demand", "designated", "delivered")


@click.command("capacity")
@click.argument("file", metavar="[PLAN.toml]", default=EXAMPLE_PLAN_NAME)
@click.option(
    "--raw", metavar="[RESOURCE=]N", multiple=True, help="Raw capacity to divide into tiers."
)
@click.option("--demand", metavar="[RESOURCE=]A,B,...", multiple=True, help="Each tier's demand.")
@options.json_option
def command(file: str, raw: tuple[str, ...], demand: tuple[str, ...], as_json: bool) -> None:
    """Convert raw capacity to tiered capacity, or tiered demand to the minimum raw capacity.

    With no plan, the tiers are the six of the example by Huang and others.
    """
    plan = TierPlan.read_file(file)
    queries: dict[str, dict[str, Any]] = {} if raw or demand else {"": {}}
    queries |= {name: {} for name in plan.resources}
    for key, texts in (("raw", raw), ("demand", demand)):
        for name, _, value in (text.lower().rpartition("=") for text in texts):
            values = queries.setdefault(name.strip(), {})
            if key in values:
                raise InputError(f"--{key} is given twice for one resource. Remove one")
            values[key] = value if key == "raw" else value.split(",")
    common_query = queries.get("", {})
    results = {
        name: plan.get_tiers(name).apply_overrides(common_query | query).compute_capacities()
        for name, query in queries.items()
    }
    notes = plan.list_unknown_resource_notes(queries)
    if as_json:
        common = results.pop("", {}) | ({"notes": notes} if notes else {})
        display.print_json(common | ({"resources": results} if results else {}))
        return
    for name, result in results.items():
        columns = [column for column in _COLUMNS if column in result]
        rows = zip(*(result[column] for column in columns), strict=True)
        display.print_table(
            [f"{name} tier".strip(), *columns],
            [[tier, *(f"{value:,.6g}" for value in row)] for tier, row in enumerate(rows, 1)],
        )
        if "raw" in result:
            click.echo(f"The minimum raw capacity for this demand is {result['raw']:,.7g}.")
    display.print_notes(notes)
