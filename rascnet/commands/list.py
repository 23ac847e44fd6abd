"""The `rascnet list` command."""

import textwrap
from collections.abc import Iterator
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.commands.api_reference import format_api_page
from rascnet.commands.catalog import build_catalog
from rascnet.errors import InputError, create_unknown_name_error


@click.command("list")
@click.argument("kind", required=False)
@options.plugin_option
@click.option("--markdown", is_flag=True, help="Print the reference page.")
@click.option("--api", is_flag=True, help="Print the reference page of the plug-in API.")
@options.json_option
def command(kind: str | None, markdown: bool, api: bool, as_json: bool) -> None:
    """Show each topology, workload, stack, policy, service and so on, with its parameters."""
    if api:
        if kind or as_json:
            raise InputError("prints one Markdown page. Remove KIND and --json", option="api")
        click.echo("\n".join(format_api_page()))
        return
    catalog = build_catalog()
    if kind:
        singular = kind.lower().replace("ies", "y").removesuffix("s")
        if singular not in catalog:
            raise create_unknown_name_error("kind", kind, catalog)
        catalog = {singular: catalog[singular]}
    if as_json:
        display.print_json(catalog)
        return
    if markdown:
        click.echo("\n".join(_format_reference_page(catalog)))
        return
    for category, schemes in catalog.items():
        click.secho(category.upper(), bold=True)
        for name, scheme in schemes.items():
            _print_scheme(name, scheme)
        click.echo()


def _format_reference_page(catalog: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield "# Reference\n\nEvery scheme and parameter, as `rascnet list --markdown` prints them."
    for category, schemes in catalog.items():
        yield f"\n## {category.title()}\n\n| Name | Parameter | Meaning |\n|---|---|---|"
        for name, scheme in schemes.items():
            yield f"| **`{name}`** | | {scheme['summary']} |"
            for key, parameter in scheme["parameters"].items():
                yield f"| | `{_format_setting(key, parameter)}` | {parameter['help']} |"


def _format_setting(key: str, parameter: dict[str, Any]) -> str:
    return f"{key}={'' if parameter['default'] is None else parameter['default']}"


def _print_scheme(name: str, scheme: dict[str, Any]) -> None:
    click.echo(_wrap_entry(f"  {name}", scheme["summary"]))
    for key, parameter in scheme["parameters"].items():
        click.echo(_wrap_entry(f"      {_format_setting(key, parameter)}", parameter["help"]))


def _wrap_entry(term: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"{term:<27} ", subsequent_indent=" " * 28)
