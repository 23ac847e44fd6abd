"""The `file` workload: a list of flows from a file or a data frame."""

import re
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import polars as pl

from rascnet.errors import InputError
from rascnet.io.csv_table import read_prefix
from rascnet.io.files import read_text
from rascnet.io.headers import format_notes
from rascnet.specs import option
from rascnet.units import TimeUnit
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.formats.flow_table import read_flow_table
from rascnet.workload.formats.htsim import read_htsim
from rascnet.workload.formats.ns3 import read_ns3
from rascnet.workload.formats.traces import is_trace_format
from rascnet.workload.model import Flows

_APPLICATION_HEADERS = {
    "goal": r"(?m)^num_ranks[ \t]+\d",
    "aicb": r"\A(HYBRID_TRANSFORMER\w*|MICRO|DATA)\b[^\n,]*\n\d+\s*\n\S+\s+-1\s",
}


@WORKLOADS.add("file")
class FlowFile(Workload):
    """Flows from a CSV, htsim or ns-3 file. A bare path, as in `-w flows.csv`, is equivalent."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the flow file")
    format: Literal["csv", "htsim", "ns3", "hpcc", "conweave", "ns3-rdma"] | None = option(
        None, "File format: csv, htsim, ns3, hpcc, conweave or ns3-rdma; detected by default"
    )
    start_unit: TimeUnit | None = option(
        None, "Unit of the start times in an htsim file: ps, ns, us, ms or s"
    )

    def generate(self, context: WorkloadContext) -> Flows:
        flows = self._read_flows(context)
        selected = _filter_by_hosts(flows, context)
        if len(selected) == len(flows):
            return selected
        message = f"hosts= excludes {len(flows) - len(selected):,} of {len(flows):,} flows"
        return replace(selected, notes=flows.notes + format_notes(self.path, [message]))

    def _read_flows(self, context: WorkloadContext) -> Flows:
        path, prefix = self.path, read_prefix(self.path, 1 << 16)
        for name, pattern in _APPLICATION_HEADERS.items():
            if not self.format and re.search(pattern, prefix):
                raise InputError(f"the file is an application trace. Use {name}:PATH", path=path)
        file_format = self.format or _detect_format(prefix)
        if file_format == "csv" and "src" not in prefix.lower() and is_trace_format(prefix):
            remedy = "Replay it with storage:trace=PATH or memory:trace=PATH"
            raise InputError(f"the file is an access trace. {remedy}", path=path)
        if file_format == "htsim":
            return read_htsim(str(path), read_text(path), context, self.start_unit)
        if self.start_unit:
            problem = f"start_unit={self.start_unit} requires an htsim file, got {file_format}"
            raise InputError(f"{problem}. Remove start_unit", path=path)
        if file_format == "csv":
            return read_flow_table(path, context.topology, context.mtu_bytes, self.model_fields_set)
        return read_ns3(
            str(path),
            read_text(path),
            context.topology,
            None if file_format == "ns3" else file_format,
        )


def _detect_format(prefix: str) -> str:
    if re.search(r"(?im)^[ \t]*(connections[ \t]+\d+[ \t]*$|\d+->\d)", prefix):
        return "htsim"
    return "ns3" if re.match(r"\s*-?\d+[ \t]*(\n\s*(-?\d|$)|$)", prefix) else "csv"


def _filter_by_hosts(flows: Flows, context: WorkloadContext) -> Flows:
    """Return the `flows` between `context.hosts`, without dependencies on the excluded flows."""
    if len(context.hosts) == context.topology.host_count:
        return flows
    selection = flows.table.select(
        pl.all_horizontal(pl.col("src", "dst").is_in(context.hosts.tolist()))
    )
    is_selected = selection.to_series().to_numpy()
    dependencies = flows.dependencies[is_selected[flows.dependencies].all(axis=1)]
    if flows.has_partial_dependencies().any():
        raise InputError("hosts= cannot filter flows that share a trigger. Remove hosts=")
    table = flows.table.filter(is_selected).with_columns(predecessor_count=pl.lit(None, pl.Int64))
    return replace(flows, table=table, dependencies=(is_selected.cumsum() - 1)[dependencies])
