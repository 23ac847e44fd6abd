"""Reader and writer of CSV topology files, which have one row per cable."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.io.csv_table import Table
from rascnet.io.frames import write_csv
from rascnet.io.headers import Field, Schema
from rascnet.topology.formats.parsing import (
    LINK_FIELDS,
    LINK_PREFIXES,
    Link,
    Source,
    TopologyBuilder,
)
from rascnet.topology.model import Topology, parse_latency
from rascnet.units import parse_rate

_KINDS = ("host", "switch", "forwarding-host")
_SCHEMA = Schema(
    (
        *(Field(end) for end in "ab"),
        *(Field(f"{end}_kind", aliases=(f"{end}_type", f"kind_{end}")) for end in "ab"),
        *LINK_FIELDS,
    ),
    LINK_PREFIXES,
)
_INTEGER_PATTERN = r"(?i)^(\d+(\.0*)?|\d(\.\d+)?e\+\d+|\d{1,3}([,.'\s]\d{3})+)$"
"""Matches an integer in a spreadsheet's notation, such as 7.0, 5E+00 or 1,000."""
_INVALID_NAME_PATTERN = r"(?i)^(-[\d.]+|[-+]?(nan|inf|infinity)|#?n/a|#.*[!?])$|\p{Cc}"


def read_cable_table(source: Source) -> Topology:
    table = Table.parse_csv(str(source.path), source.text, ("a", "b"))
    source.notes.extend(table.notes)
    values = {
        header: set(table.get_text(name).drop_nulls().unique())
        for name, header in table.headers.items()
    }
    table = table.select_columns(source.resolve_fields(_SCHEMA, values))
    ends, builder = _read_ends(table), TopologyBuilder(source)
    kinds = _read_kinds(table, ends)
    builder.is_switch = {node: kinds.get(node) == "switch" for node in pl.concat(ends).unique()}
    table.check_rows(
        ends[0] != ends[1], "a cable connects node {} to itself. Remove the row", ends[0]
    )
    rates = _read_link_values(table, "rate", parse_rate)
    latencies = _read_link_values(table, "latency", parse_latency)
    builder.ends, builder.links = _interleave_values(*ends), list(map(Link, rates, latencies))
    return builder.build_topology(True if "forwarding-host" in kinds.values() else None)


def _read_ends(table: Table) -> list[pl.Series]:
    ends = [table.get_text(name, required=True) for name in "ab"]
    for text in ends:
        message = f'{text.name}: "{{}}" is not a valid node id. Use a name or an integer from 0'
        table.check_rows(~text.str.contains(_INVALID_NAME_PATTERN), message, text)
    if all(text.str.contains(_INTEGER_PATTERN).all() for text in ends):
        return [table.parse_integers(name, 0, 10**18) for name in "ab"]
    names = pl.concat(ends).unique(maintain_order=True)
    case_variants = names.filter(~names.str.to_lowercase().is_first_distinct()).to_list()
    for text in ends:
        problem = '"{}" differs from another node only in letter case. Use one spelling'
        table.check_rows(~text.is_in(case_variants), problem, text)
    is_a, is_b = ([text.str.to_lowercase() == name for text in ends] for name in "ab")
    is_header, use_count = is_a[0] & is_b[1], pl.concat(is_a + is_b).sum()
    if use_count == 2 * is_header.sum() < 2 * len(table):  # Only these rows use a and b.
        table.check_rows(~is_header, 'the header is repeated ("a", "b"). Remove the row')
    return ends


def _read_kinds(table: Table, ends: list[pl.Series]) -> dict[Any, str]:
    kinds: dict[Any, str] = {}
    for name, nodes in zip(("a_kind", "b_kind"), ends, strict=True):
        row_kinds = table.parse_column(name, _parse_kind, pl.String)
        for row, (node, kind) in enumerate(zip(nodes, row_kinds, strict=True)):
            if kind and kinds.setdefault(node, kind) != kind:
                problem = f"{name}: node {node} is a {kind}, but another row has {kinds[node]}"
                table.reject_row(row, f"{problem}. Use one kind per node")
    return kinds


def _parse_kind(cell: str) -> str:
    if cell.lower() not in _KINDS:
        raise create_unknown_name_error("node kind", cell, _KINDS)
    return cell.lower()


def _read_link_values(table: Table, name: str, parse: Callable[[str], int]) -> list[Any]:
    """Return `name` for each link. The reverse direction takes `name_back` where that is set."""
    forward, reverse = (
        table.parse_quantities(key, parse, pl.Int64) for key in (name, f"{name}_back")
    )
    return _interleave_values(forward, reverse.fill_null(forward))


def _interleave_values(first: pl.Series, second: pl.Series) -> list[Any]:
    return [value for pair in zip(first.to_list(), second.to_list(), strict=True) for value in pair]


def write_cable_table(topology: Topology, path: Path) -> None:
    isolated_ids = topology.ids[np.setdiff1d(np.arange(topology.node_count), topology.ends)]
    if len(isolated_ids):
        raise InputError(f"node {isolated_ids[0]} has no cable. Export to GraphML", path=path)
    cables = topology.to_cable_table()
    if topology.host_count < topology.node_count:
        host_kind = "forwarding-host" if topology.hosts_forward else "host"
        a_kind, b_kind = np.where(
            np.sort(topology.ends) < topology.host_count, host_kind, "switch"
        ).T
        cables = cables.with_columns(a_kind=a_kind, b_kind=b_kind)
    write_csv(cables, path)
