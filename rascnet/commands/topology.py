"""The `rascnet topology` command."""

from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.errors import InputError
from rascnet.scenario.config import Scenario
from rascnet.scenario.inputs import build_scenario_topology
from rascnet.scenario.throughput_limits import compute_pattern_limit
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.formats.files import WRITERS
from rascnet.topology.metrics.summary import summarize_topology
from rascnet.topology.model import Topology


@click.command("topology")
@click.argument("spec")
@options.add_scenario_options(("hardware", "link", "latency", "seed"))
@click.option(
    "--routing", metavar="SPEC", help="Routing for the throughput limit.  [default: spray]"
)
@click.option(
    "--traffic",
    metavar="SPEC",
    help="Traffic pattern for the throughput limit.  [default: uniform]",
)
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    multiple=True,
    help="Draw the fabric to a .png, .pdf or .svg, or export it to a .csv or .graphml. Repeatable.",
)
@options.plugin_option
@options.json_option
def command(
    spec: str,
    routing: str | None,
    traffic: str | None,
    output: tuple[Path, ...],
    as_json: bool,
    **overrides: Any,
) -> None:
    """Show a fabric's metrics and throughput limit, draw it, or export it.

    SPEC is a topology such as torus:8x8x8 or fat-tree:k=8, a preset, or a file.
    """
    scenario = Scenario.check(options.merge_options(None, overrides) | {"topology": spec})
    topology = build_scenario_topology(scenario)
    limit: dict[str, Any] = {}
    if routing or traffic:
        limit = {"routing": routing or "spray", "traffic": traffic or "uniform"}
        throughput = compute_pattern_limit(
            topology, limit["routing"], limit["traffic"], scenario.seed
        )
        limit["throughput"] = throughput
    for path in output:
        _save_topology(topology, spec, path)
    metrics = summarize_topology(topology) | limit | {"notes": list(topology.notes)}
    display.print_notes(topology.notes)
    if as_json:
        display.print_json(metrics)
        return
    display.print_table(["topology", spec], _format_rows(metrics), text_columns=2)
    if preset := TOPOLOGIES.presets.get(spec.lower()):
        click.echo(f"\n{preset['summary']} It expands to {preset['spec']}")
        for key in ("published", "assumed"):
            click.echo(click.wrap_text(f"{key.capitalize()}: {preset[key]}", 100))


def _save_topology(topology: Topology, title: str, path: Path) -> None:
    if write := WRITERS.get(path.suffix.lower()):
        write(topology, path)
        return
    from rascnet.figures.fabric import draw_fabric
    from rascnet.figures.options import FORMATS
    from rascnet.figures.style import save_figure

    if path.suffix.lower() not in FORMATS:
        raise InputError(f"the file name must end in {', '.join([*FORMATS, *WRITERS])}", path=path)
    save_figure(draw_fabric(topology, title=title), path)


def _format_rows(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    hops_suffix = "" if metrics["hops_exact"] else " (an estimate, from a sample of hosts)"
    bisection_suffix = (
        "" if metrics["bisection_exact"] else " (an estimate: the smallest cut found)"
    )
    rows = [
        (
            "hosts",
            f"{metrics['hosts']:,}" + (", which also forward" if metrics["hosts_forward"] else ""),
        ),
        *((key, f"{metrics[key]:,}") for key in ("switches", "cables", "ports")),
        ("bandwidth per host", f"{metrics['gbps_per_host']:,.10g} Gb/s"),
        ("bisection", f"{metrics['bisection_gbps']:,.10g} Gb/s{bisection_suffix}"),
    ]
    if metrics["diameter"]:
        rows.append(("diameter", f"{metrics['diameter']}{hops_suffix}"))
        rows.append(("mean hops", f"{metrics['mean_hops']:.6g}{hops_suffix}"))
    if metrics["pairs_without_path"]:
        rows.append(("pairs with no path", f"{metrics['pairs_without_path']:,}{hops_suffix}"))
    if "throughput" in metrics:
        case = f"{metrics['routing']} under {metrics['traffic']}"
        rows.append(
            ("throughput limit", f"{metrics['throughput']:.4g} link rates per host ({case})")
        )
    return rows
