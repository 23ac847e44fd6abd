"""The `clients` workload: a table with one row per client, giving its servers and settings."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl

from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.io.headers import Field, Schema
from rascnet.specs import option
from rascnet.topology.model import Topology
from rascnet.topology.naming import lookup_node_indices, parse_node_list
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.formats.flow_table import (
    PRIORITY_FIELD,
    START_FIELD,
    describe_overridden,
    read_host_column,
    read_unique_ids,
)
from rascnet.workload.model import COLUMNS, Flows, check_count
from rascnet.workload.rpc.base import CLIENT_SETTINGS, SyntheticRpcWorkload, build_client_flows

_FLOW_COLUMNS = {
    "start": "start_ps",
    "priority": "priority",
    "weight": "weight",
    "background": "background",
}
_DEVICE_COLUMNS = ("node", "device", "parallelism", "bandwidth")
_FIELDS = (
    Field("client", required=True),
    Field("servers", aliases=("server",), required=True),
    START_FIELD,
    PRIORITY_FIELD,
    Field("size", "size", aliases=("bytes", "block_size", "io_size", "request_size")),
    Field("outstanding", aliases=("queue_depth", "iodepth", "qd"), ambiguous=("depth",)),
    Field("operations", aliases=("ops", "requests"), ambiguous=("count",)),
    Field("reads", "fraction", aliases=("read_fraction", "read_ratio"), ambiguous=("writes",)),
    Field("local", "fraction", aliases=("local_fraction",)),
    Field("interleave", "size"),
    *(
        Field(key, "time", aliases=(f"{key}_time",))
        for key in ("think", "service", "write_service")
    ),
    *(Field(key, "time") for key in ("duration", "timeout", "local_latency")),
    *(Field(key, "rate") for key in ("rate", "bandwidth")),
    *map(Field, ("id", "class", "device", "stack", "weight", "background")),
)
_SCHEMA = Schema(
    (
        *_FIELDS,
        *(Field(key) for key in CLIENT_SETTINGS if all(key != field.name for field in _FIELDS)),
    )
)


@WORKLOADS.add("clients")
class ClientTable(SyntheticRpcWorkload):
    """A CSV file of clients: `client,servers`, and any option of `memory` as a column."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the client table")

    def generate(self, context: WorkloadContext) -> Flows:
        if self.hosts:
            raise InputError(f"hosts={self.hosts} does not apply to a client table. Remove hosts=")
        table = Table.read_csv(self.path, _SCHEMA.list_missing)
        table = table.select_fields(_SCHEMA)
        table = table.add_notes(describe_overridden(table, self.model_fields_set))
        if not len(table):
            return Flows.of(src=np.zeros(0, np.int64))
        settings = [
            self._parse_option_column(table, key, CLIENT_SETTINGS[key], context)
            for key in CLIENT_SETTINGS
            if key in table
        ]
        clients = read_host_column(table, "client", context.topology).alias("src")
        rows = pl.DataFrame([clients, table.get_text("device"), *settings])
        rows = self.fill_settings(rows.with_row_index("row"))
        pairs = _read_client_servers(table, context.topology)
        pairs = pairs.join(rows, on="row", maintain_order="left")
        devices = pairs.select(_DEVICE_COLUMNS).unique(maintain_order=True).with_row_index("member")
        members = pairs.join(devices, on=_DEVICE_COLUMNS, nulls_equal=True, maintain_order="left")
        rows = rows.hstack(_compute_member_ranges(pairs))
        flows = build_client_flows(
            rows, members["member"].to_numpy().astype(np.int64), devices, table.reject_row
        )
        return replace(self._add_flow_columns(flows, table, context), notes=table.notes)

    def _add_flow_columns(self, flows: Flows, table: Table, context: WorkloadContext) -> Flows:
        columns = {
            name: self._parse_option_column(table, key, COLUMNS[name], context)
            for key, name in _FLOW_COLUMNS.items()
        }
        texts = read_unique_ids(table), table.get_text("class"), table.get_text("stack")
        return replace(flows, table=flows.table.with_columns(*texts, **columns))

    def _parse_option_column(
        self, table: Table, key: str, dtype: Any, context: WorkloadContext
    ) -> pl.Series:
        """Return column `key` as `dtype`, with each cell validated as the option `key`."""

        def parse_cell(cell: str) -> Any:
            try:
                options = SyntheticRpcWorkload.check({key: cell}, mtu_bytes=context.mtu_bytes)
            except InputError as error:
                raise InputError(str(error).removeprefix(f"{key}: ")) from None
            return getattr(options, key)

        return table.parse_quantities(key, parse_cell, dtype)


def _read_client_servers(table: Table, topology: Topology) -> pl.DataFrame:
    """Return one (`row`, `node`) pair per server of each client. Single hosts are vectorised."""
    tokens = table.get_text("servers", required=True).str.extract_all(r"[^\s+]+")
    table.check_rows(tokens.list.len() > 0, "servers is empty, but at least 1 host is required")
    pairs = tokens.to_frame().with_row_index("row").explode("servers")
    indices = lookup_node_indices(topology, pairs["servers"]).fill_null(topology.host_count)
    pairs, is_single_host = pairs.with_columns(node=indices), indices < topology.host_count
    parse_hosts = functools.cache(lambda token: parse_node_list(topology, token, "host"))
    rows, nodes, server_count = (
        [pairs["row"].to_numpy()[is_single_host]],
        [indices.to_numpy()[is_single_host]],
        0,
    )
    for row, token, _ in pairs.filter(~is_single_host).iter_rows():
        try:
            nodes.append(parse_hosts(token))
            check_count(server_count := server_count + len(nodes[-1]), "servers of clients")
        except InputError as error:
            table.reject_row(row, f"servers: {error}")
        rows.append(np.full(len(nodes[-1]), row, np.uint32))
    pairs = pl.DataFrame({"row": np.concatenate(rows), "node": np.concatenate(nodes)})
    return pairs.unique(maintain_order=True).sort("row", maintain_order=True)


def _compute_member_ranges(pairs: pl.DataFrame) -> pl.DataFrame:
    local_index = (pl.col("node") == pl.col("src")).arg_true().first().fill_null(pl.len())
    groups = pairs.with_row_index().group_by("row", maintain_order=True)
    ranges = groups.agg(first_member=pl.first("index"), members=pl.len(), own_member=local_index)
    return ranges.drop("row").cast(pl.Int64)
