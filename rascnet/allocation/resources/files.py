"""Nodes from a CSV file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.columns import Columns, MappedFile, check_not_empty
from rascnet.allocation.model import Hardware
from rascnet.allocation.resources.base import (
    RESOURCES,
    HardwareContext,
    Resources,
    assemble_hardware,
    rename_first_hosts,
)
from rascnet.errors import add_error_context
from rascnet.io.csv_table import Table, read_prefix
from rascnet.topology.model import Topology
from rascnet.topology.naming import lookup_node_indices

_NODE_FIELDS = ("node", "kind", "domain", "component")
_ALIBABA_COLUMNS = {
    "node": "sn",
    "kind": "model",
    "cpu": "cpu_milli/1000",
    "memory": "memory_mib/1024",
    "gpu": "gpu",
}


@RESOURCES.add("file")
class NodeFile(Resources, MappedFile):
    """A CSV file: `node`, one column per resource and, optionally, `kind`, `domain` and
    `component`.

    Alibaba's node list is detected by its header.
    """

    def build_hardware(self, context: HardwareContext) -> Hardware:
        prefix = read_prefix(Path(self.path), 4096)
        words = set(re.findall(r"\w+", prefix.lower()))
        is_alibaba = words.issuperset(Columns.list_required(_ALIBABA_COLUMNS, []))
        mapping = self.merge_with_layout(_ALIBABA_COLUMNS if is_alibaba else {}, _NODE_FIELDS)
        table = Table.read_csv(Path(self.path), Columns.list_required(mapping, ["node"]))
        check_not_empty(table, "nodes")
        columns = Columns(table, mapping)
        names = columns.read_row_names("node").str.replace(r"^(\d+)\.0+$", "$1")
        with add_error_context(self.path):
            topology = context.resolve_topology(names.n_unique())
        topology, nodes = _map_nodes_to_hosts(table, names, topology, topology is context.topology)
        rows = pl.DataFrame([pl.Series("node", nodes), *map(columns.get_text, _NODE_FIELDS[1:])])
        is_unique = rows.select(pl.struct("node", "component").is_first_distinct()).to_series()
        table.check_rows(
            is_unique,
            "node {} is listed twice. Add a component column to distinguish its rows",
            names,
        )
        for name in ("kind", "domain"):
            is_consistent = rows.select(pl.col(name).eq_missing(pl.col(name).first().over("node")))
            table.check_rows(
                is_consistent.to_series(),
                f"node {{}} has a different {name} in an earlier row. Use one {name} per node",
                names,
            )
        amounts = {
            name: columns.parse_numbers(name).fill_null(0).to_numpy()
            for name in columns.list_other_names(_NODE_FIELDS, self.ignore)
        }
        domains = rows["domain"].rank("dense").fill_null(0).to_numpy()
        with add_error_context(self.path):
            hardware = assemble_hardware(topology, nodes, amounts, rows["kind"], domains)
        messages = columns.describe_unused([*_NODE_FIELDS, *amounts], self.ignore)
        return replace(hardware, notes=table.add_notes(messages).notes)


def _map_nodes_to_hosts(
    table: Table, names: pl.Series, topology: Topology, is_user_topology: bool
) -> tuple[Topology, NDArray[np.int64]]:
    """Return the topology, and the host index for each of `names`.

    Names are matched to the topology's host ids. If none is a number or an id, hosts are assigned
    in order and renamed.
    """
    indices = lookup_node_indices(topology, names).fill_null(topology.host_count)
    is_host = indices < topology.host_count
    if is_host.all() or (
        is_user_topology and (is_host.any() or names.str.contains(r"^\d+$").any())
    ):
        table.check_rows(is_host, 'the fabric has no host "{}"', names)
        return topology, indices.to_numpy()
    unique_names = names.unique(maintain_order=True)
    nodes = names.replace_strict(unique_names, np.arange(len(unique_names))).to_numpy()
    return rename_first_hosts(topology, unique_names.to_list()), nodes
