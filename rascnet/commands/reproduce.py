"""The `rascnet reproduce` command."""

from pathlib import Path

import click

import rascnet.services.paper  # noqa: F401  Registers a paper from outside rascnet.papers.
from rascnet import __version__
from rascnet.commands import display, options
from rascnet.cores import count_usable_cores
from rascnet.io.output_directory import (
    SUMMARY_FILE,
    VERSION_KEY,
    create_unique_directory,
    open_output_directory,
)
from rascnet.papers.base import PAPERS, Claim
from rascnet.scenario.options import FORMAT
from rascnet.specs import Spec


@click.command("reproduce")
@click.argument("name")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Number of workers.  [default: all cores]",
)
@options.add_directory_options
@options.json_option
def command(name: str, jobs: int | None, out: str | None, force: bool, as_json: bool) -> None:
    """Run a paper's experiments, and compare the results with its published claims."""
    paper = PAPERS.create(Spec.parse(name))
    directory = Path(out or create_unique_directory(paper.kind))
    fingerprint = f"{paper.kind} {paper.model_dump_json()}"
    file_names = SUMMARY_FILE, *paper.tables, *(path.name for path in directory.glob("figure-*"))
    with open_output_directory(directory, fingerprint, file_names, force=force) as output:
        claims = paper.run_experiments(directory, jobs or count_usable_cores(), force)
        rows = [claim._asdict() for claim in claims]
        summary = {"format": FORMAT, "claims": rows, VERSION_KEY: __version__}
        output.write_results(summary)
        if as_json:
            display.print_json(summary | {"fingerprint": fingerprint, "folder": str(directory)})
        else:
            _print_claims(claims)
        click.echo(f"Results are in {directory}", err=as_json)
        paper.save_figures(directory)


def _print_claims(claims: list[Claim]) -> None:
    rows = [[*map(_format_value, claim[:3]), "yes" if claim.holds else "no"] for claim in claims]
    display.print_table(["claim", "published", "obtained", "holds"], rows)


def _format_value(value: float | str) -> str:
    return f"{value:,.4g}" if isinstance(value, float) else str(value)
