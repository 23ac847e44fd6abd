"""The `rascnet workload` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from rascnet.commands import display, options
from rascnet.errors import add_error_context
from rascnet.io.frames import write_csv
from rascnet.results.csv_tables import convert_to_decimal_ns
from rascnet.scenario.config import Scenario
from rascnet.scenario.inputs import build_scenario_topology
from rascnet.workload.composition import build_flows
from rascnet.workload.formats.flow_table import build_flow_table, check_exportable
from rascnet.workload.metrics import compute_workload_metrics


@click.command("workload")
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@options.add_scenario_options(("topology", "hardware", "link", "latency", "mtu", "header", "seed"))
@click.option(
    "-o", "--out", metavar="FILE", type=click.Path(path_type=Path), help="Export a flow file."
)
@options.plugin_option
@options.json_option
def command(specs: tuple[str, ...], out: Path | None, as_json: bool, **overrides: Any) -> None:
    """Show the metrics of a workload or a mix of workloads, and export its flows."""
    scenario = Scenario.check(options.merge_options(None, overrides))
    topology = build_scenario_topology(scenario)
    flows = build_flows(
        specs,
        topology,
        scenario.seed,
        scenario.mtu_bytes,
        scenario.header_bytes,
        expands_collectives=bool(out),
    )
    if out:
        with add_error_context(f"{out} was not written"):
            check_exportable(flows)
        write_csv(convert_to_decimal_ns(build_flow_table(flows, topology)), out)
    metrics = compute_workload_metrics(flows, topology)
    if as_json:
        display.print_json(metrics)
    else:
        has_flows = metrics["flows"] or not (flows.clients or flows.jobs)
        rows = _format_flow_rows(metrics) if has_flows else []
        rows += _format_job_rows(metrics) if flows.jobs else []
        header, *rows = rows + (_format_client_rows(metrics) if flows.clients else [])
        display.print_table(header, rows, text_columns=2)
    display.print_notes(metrics["notes"])
    if out:
        click.echo(f"The flows are in {out}", err=as_json)


def _format_job_rows(metrics: Mapping[str, Any]) -> list[list[str]]:
    rows = {key: f"{metrics[key]:,}" for key in ("ranks", "send", "recv", "calc", "collectives")}
    rows["send"] += f", with {metrics['send_bytes']:,} B"
    rows["calc"] += f", for {display.format_time_cell(metrics['calc_ns'])}"
    rows["collectives"] += f", with {metrics['collective_bytes']:,} B of buffers"
    rows |= {f"  {name}": f"{count:,}" for name, count in metrics["collective_types"].items()}
    rows["dependencies"] = f"{metrics['requires'] + metrics['irequires']:,}"
    if per_rank := metrics.get("per_rank"):
        rows["each rank"] = (
            f"{per_rank['calc']:,} calc for {display.format_time_cell(per_rank['calc_ns'])}, "
            f"{per_rank['collectives']:,} collectives with {per_rank['collective_bytes']:,} B"
        )
    return [list(row) for row in rows.items()]


def _format_client_rows(metrics: Mapping[str, Any]) -> list[list[str]]:
    if metrics["operations"] is None:
        metrics = {**metrics, "operations": "unlimited"}
    keys = ("clients", "servers", "operations", "reads", "writes", "operation_bytes")
    return [
        [key.replace("_", " "), f"{value:,}" if isinstance(value, int) else value]
        for key in keys
        if (value := metrics[key]) is not None
    ]


def _format_flow_rows(metrics: Mapping[str, Any]) -> list[list[str]]:
    rows = {key: f"{metrics[key]:,}" for key in ("flows", "bytes", "senders", "receivers")}
    if metrics["bytes"]:
        rows["sizes"] = "{min:,} to {max:,} B, median {p50:,.0f} B".format(**metrics["size_bytes"])
    if "size_mean_bytes" in metrics:
        rows["mean size"] = f"{metrics['size_mean_bytes']:,.0f} B, of the distribution"
        rows["offered load"] = f"{metrics['offered_load']:.4g}"
    if metrics["flows"]:
        rows["starts"] = " to ".join(map(display.format_time_cell, metrics["start_ns"].values()))
    counts = ("dependent_flows", "endless_flows")
    rows |= {key.replace("_", " "): f"{metrics[key]:,}" for key in counts if metrics[key]}
    return [list(row) for row in rows.items()]
