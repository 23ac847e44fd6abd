"""Read the flow files of the ns-3 RDMA simulators: a flow count, then one line per flow."""

from dataclasses import replace

import polars as pl

from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.io.headers import format_notes
from rascnet.topology.model import Topology
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS, PS_PER_UNIT
from rascnet.workload.formats.flow_table import read_flow_endpoints
from rascnet.workload.model import MAX_FLOWS, Flows

DIALECTS = {
    "hpcc": ("src", "dst", "group", "port", "bytes", "start"),
    "conweave": ("src", "dst", "group", "bytes", "start"),
    "ns3-rdma": ("src", "dst", "group", "packets", "start", "stop"),
}
_PACKET_BYTES = 1000
_MAX_PORT = 65535


def read_ns3(source: str, text: str, topology: Topology, dialect: str | None) -> Flows:
    lines = Table.from_lines(source, text)
    if not len(lines):
        raise InputError(f"{source}:1: the file is empty. The first line must be the flow count")
    head = replace(lines, cells=lines.cells.head(1).rename({"line": "count"}))
    count = head.parse_integers("count", 0, MAX_FLOWS)[0]
    body, rest = (
        replace(lines, cells=lines.cells.slice(*bounds)) for bounds in ((1, count), (1 + count,))
    )
    is_flow = _is_flow_line(body)
    if (actual := int(is_flow.sum())) < count and is_flow.head(actual).all():
        head.reject_row(0, f"the header declares {count} flows, but the file has {actual}")
    dialect = dialect or _detect_dialect(body)
    flows, notes = _split_columns(body, DIALECTS[dialect]), []
    if len(rest):
        notes.append(
            f"the header declares {count:,} flows, so {len(rest):,} further lines were ignored "
            f"({_is_flow_line(rest).sum():,} of them look like flows)"
        )
    if dialect == "ns3-rdma":
        sizes = flows.parse_integers("packets", 1, MAX_SIZE_BYTES // _PACKET_BYTES) * _PACKET_BYTES
        notes.append(f"sizes were read as packets of {_PACKET_BYTES} B, and stop times ignored")
    else:
        sizes = flows.parse_integers("bytes", 1, MAX_SIZE_BYTES)
    if flows.parse_integers("group", 0, _MAX_PORT).n_unique() > 1:
        notes.append("the priority groups were ignored")
    start_ps = flows.parse_integers("start", 0, MAX_TIME_PS, PS_PER_UNIT["s"])
    result = Flows.of(**read_flow_endpoints(flows, topology), bytes=sizes, start_ps=start_ps)
    return replace(result, notes=format_notes(source, notes))


def _is_flow_line(lines: Table) -> pl.Series:
    return lines.get_text("line").str.contains("^-?[0-9]")


def _detect_dialect(body: Table) -> str:
    """Return the dialect of the flow lines in `body`, or raise InputError if it is ambiguous.

    Columns 5 and 6 are start and stop times in ns3-rdma, but a size and a start time in HPCC.
    """
    if not len(body) or body.get_text("line")[0].count(" ") == len(DIALECTS["conweave"]) - 1:
        return "conweave"
    first = _split_columns(replace(body, cells=body.cells.head(100)), DIALECTS["hpcc"])
    port, size, start = (
        first.get_text(name).cast(pl.Float64, strict=False) for name in ("port", "bytes", "start")
    )
    if not (size.is_between(0, start, closed="left") & start.is_finite()).fill_null(False).all():
        return "hpcc"
    if (port > _MAX_PORT).any() or first.get_text("bytes").str.contains(r"\.|^0$").any():
        return "ns3-rdma"
    body.reject_row(0, "the ns-3 dialect is ambiguous. Add format=hpcc or format=ns3-rdma")


def _split_columns(lines: Table, names: tuple[str, ...]) -> Table:
    line = lines.get_text("line")
    lines.check_rows(
        line.str.count_matches(" ", literal=True) == len(names) - 1,
        f"expected {len(names)} numbers: {', '.join(names)}",
    )
    cells = line.str.splitn(" ", len(names)).struct.rename_fields(names).struct.unnest()
    return replace(lines, cells=lines.cells.hstack(cells))
