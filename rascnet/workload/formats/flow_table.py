"""The native flow format: a table with the columns `src,dst,bytes` and optional others."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.io.cells import parse_number
from rascnet.io.csv_table import Table
from rascnet.io.headers import Field, Schema
from rascnet.topology.model import Topology
from rascnet.topology.naming import lookup_node_indices
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS, PS_PER_UNIT, parse_rate, parse_time
from rascnet.workload.model import (
    MAX_PRIORITY,
    MAX_WEIGHT,
    MIN_WEIGHT,
    Flows,
    check_count,
    find_flow_in_cycle,
)

START_FIELD = Field(
    "start",
    "time",
    aliases=("start_time", "time", "timestamp", "arrival", "arrival_time", "begin", "release_time"),
    ambiguous=("t", "ts", "at", "release", "launch", "send_time", "offset", "delay"),
)
PRIORITY_FIELD = Field("priority", aliases=("prio",))
_AFTER_FIELD = Field("after", aliases=("depends_on", "dependencies", "deps", "predecessors"))
_SCHEMA = Schema(
    (
        Field("src", aliases=("source", "sender", "from", "src_host", "src_id"), required=True),
        Field(
            "dst",
            aliases=("dest", "destination", "receiver", "target", "to", "dst_host", "dst_id"),
            required=True,
        ),
        Field("bytes", "size", aliases=("size", "message_size"), required=True),
        START_FIELD,
        PRIORITY_FIELD,
        Field("id"),
        _AFTER_FIELD,
        Field("connection", aliases=("connection_id", "conn", "conn_id", "qp", "queue_pair")),
        Field("after_event"),
        Field("pull_priority"),
        Field("class"),
        Field("weight"),
        Field(
            "demand", "rate", aliases=("max_rate", "rate_limit"), ambiguous=("rate", "bandwidth")
        ),
    ),
    prefixes=("flow",),
)
_DEPENDENCY_SCHEMA = replace(
    _SCHEMA, fields=(*_SCHEMA.fields, Field("delay", "time", aliases=("after_delay",)))
)
"""The schema of a table with dependencies. In any other, `delay` may mean the start time."""
_RESULT_COLUMNS = (
    *("fct_ns", "ideal_ns", "slowdown", "status", "reason", "measured", "background"),
    *("sent_packets", "drops", "retransmits", "timeouts", "trims", "reorder_packets", "mean_hops"),
)
"""The columns that a run adds to flows.csv. They are ignored without a note in such a file."""
OPTIONAL_COLUMNS = ("after_event", "pull_priority", "delay_ps")
"""The columns that are written only if at least one flow has a value."""
_COLUMN_BY_OPTION = {"name": "class"} | {
    key: key for key in ("priority", "weight", "stack", "background")
}


def read_flow_table(
    path: Path, topology: Topology, mtu_bytes: int, options: Collection[str]
) -> Flows:
    """Return the flows in the table at `path`. `options` names the options that the user set."""
    table = Table.read_csv(path, _SCHEMA.list_missing)
    check_count(len(table))
    labels, is_result = table.cells[:, 0], "fct_ns" in table and "ideal_ns" in table
    has_after = any(name in table for name in (_AFTER_FIELD.name, *_AFTER_FIELD.aliases))
    schema = _DEPENDENCY_SCHEMA if has_after else _SCHEMA
    table = table.select_fields(schema, silent=_RESULT_COLUMNS if is_result else ())
    table = table.add_notes(describe_overridden(table, options))
    ids = read_unique_ids(table)
    columns = {
        "id": ids,
        **read_flow_endpoints(table, topology),
        "bytes": _read_sizes(table, mtu_bytes),
        **_read_start_times_and_delays(table),
        "connection": table.get_text("connection"),
        "class": table.get_text("class"),
        "priority": table.parse_integers("priority", 0, MAX_PRIORITY),
        "pull_priority": table.parse_integers("pull_priority", 0, MAX_PRIORITY),
        "after_ack": _read_after_ack(table),
        "weight": _read_weights(table),
        "demand_bps": table.parse_quantities("demand", parse_rate, pl.Int64),
    }
    _reject_total_row(table, labels, columns["bytes"])
    return replace(Flows.of(_read_dependencies(table, ids), **columns), notes=table.notes)


def read_unique_ids(table: Table) -> pl.Series:
    ids = table.get_text("id")
    table.check_rows(ids.is_first_distinct() | ids.is_null(), 'the id "{}" is not unique', ids)
    return ids


def _reject_total_row(table: Table, labels: pl.Series, sizes: pl.Series) -> None:
    """Reject a last row that has a label such as `Total` and the sum of the other sizes."""
    is_labelled = len(table) > 2 and str(labels[-1]).lower() in ("total", "sum")
    if is_labelled and 2 * sizes[-1] == sizes.sum():
        table.reject_row(len(table) - 1, f'row "{labels[-1]}" is the sum of the others. Remove it')


def build_flow_table(flows: Flows, topology: Topology) -> pl.DataFrame:
    """Return `flows` in the format that `read_flow_table` reads, with start times in ps."""
    table, names = flows.table, pl.Series(topology.ids)
    after_event = pl.when("after_ack").then(pl.lit("ack")).alias("after_event")
    optional_columns = table.select(after_event, "pull_priority", "delay_ps")
    return table.select(
        "id",
        *(names.gather(table[end]).alias(end) for end in ("src", "dst")),
        *("bytes", "start_ps", "class", "priority", "weight"),
        demand=pl.col("demand_bps").cast(pl.String) + "bps",
        after=_format_dependencies(table["id"], flows.dependencies),
        connection="connection",
    ).with_columns(column for column in optional_columns if column.count())


def _format_dependencies(ids: pl.Series, dependencies: NDArray[np.int64]) -> pl.Series:
    """Return the `after` column: the space-separated ids of each flow's predecessors.

    Only flows with several predecessors are grouped; grouping all would double the memory use.
    """
    edges = pl.DataFrame({"row": dependencies[:, 1], "after": ids.gather(dependencies[:, 0])})
    has_multiple = np.bincount(dependencies[:, 1])[dependencies[:, 1]] > 1
    joined = edges.filter(has_multiple).group_by("row").agg(pl.col("after").str.join(" "))
    rows, after = pl.concat([edges.filter(~has_multiple), joined])
    return ids.clear(len(ids)).scatter(rows, after)


def check_exportable(flows: Flows) -> None:
    """Raise `InputError` if `flows` has a feature that a flow file cannot represent."""
    table = flows.table
    has_spaces = table["id"].gather(flows.dependencies[:, 0]).str.contains(r"\s")
    features = {
        "a task graph, whose messages depend on the run": pl.Series(flows.is_rank),
        "requests and replies, whose times depend on the run": table["is_client"],
        "stack=. Specify stack= when you run the file": table["stack"].is_not_null(),
        "background=. Export each workload separately, and mix the files": table["background"],
        "a flow that never ends": table["endless"],
        "triggers that wait for only some of several flows": flows.has_partial_dependencies(),
        "a dependency on a flow whose id contains a space": has_spaces,
    }
    for feature, is_used in features.items():
        if is_used.any():
            raise InputError(f"a flow file cannot represent {feature}")


def read_flow_endpoints(table: Table, topology: Topology) -> dict[str, Any]:
    src, dst = (read_host_column(table, name, topology) for name in ("src", "dst"))
    message = "a flow goes from {} to itself. src and dst must differ"
    table.check_rows(src != dst, message, table.get_text("src"))
    return {"src": src, "dst": dst}


def read_host_column(table: Table, name: str, topology: Topology) -> pl.Series:
    text = table.get_text(name, required=True)
    indices = lookup_node_indices(topology, text)
    table.check_rows(indices.is_not_null(), f'{name}: the fabric has no node "{{}}"', text)
    table.check_rows(
        indices < topology.host_count, f"{name}: {{}} is a switch. Specify a host", text
    )
    return indices


def _read_sizes(table: Table, mtu_bytes: int) -> pl.Series:
    sizes = table.parse_sizes("bytes", mtu_bytes)
    message = f"{table.get_header('bytes')}: {{}} is not between 1B and 1000TB"
    table.check_rows(sizes.is_between(1, MAX_SIZE_BYTES), message, table.get_text("bytes"))
    return sizes


def _read_times(table: Table, name: str) -> pl.Series:
    if unit := table.get_unit(name):
        return table.parse_integers(name, 0, MAX_TIME_PS, PS_PER_UNIT[unit])
    return table.parse_column(name, parse_time, pl.Int64)


def _read_start_times_and_delays(table: Table) -> dict[str, Any]:
    """Return both columns. The delay of a flow with no predecessor counts from time 0."""
    start_ps, delay_ps = _read_times(table, "start"), _read_times(table, "delay")
    if delay_ps.count():
        earliest_ps = pl.when(table.get_text("after").is_null()).then(delay_ps)
        start_ps = pl.select(pl.max_horizontal(start_ps, earliest_ps)).to_series()
    return {"start_ps": start_ps, "delay_ps": delay_ps}


def describe_overridden(table: Table, options: Collection[str]) -> list[str]:
    """Return a message for each column of `table` that one of the workload's `options` replaces."""
    return [
        f"column {table.get_header(name)} is overridden by {key}="
        for key, name in _COLUMN_BY_OPTION.items()
        if key in options and table.get_text(name).count()
    ]


def _read_after_ack(table: Table) -> pl.Series:
    events = table.get_text("after_event").str.to_lowercase()
    message = 'after_event: "{}" must be delivery or ack'
    table.check_rows(events.is_in(["delivery", "ack"]), message, table.get_text("after_event"))
    return events == "ack"


def _read_weights(table: Table) -> pl.Series:
    text = table.get_text("weight")
    precomputed = None if table.decimal_comma else text.cast(pl.Float64, strict=False)
    weights = table.parse_column(
        "weight", lambda cell: float(parse_number(cell)), pl.Float64, precomputed
    )
    message = f"weight: {{}} is not between {MIN_WEIGHT} and {MAX_WEIGHT:g}"
    table.check_rows(weights.is_between(MIN_WEIGHT, MAX_WEIGHT), message, text)
    return weights


def _read_dependencies(table: Table, ids: pl.Series) -> NDArray[np.int64] | None:
    if table.get_text("after").is_null().all():
        return None
    names = pl.DataFrame({"name": table.get_text("after").str.extract_all(r"\S+")}).with_row_index()
    names = names.explode("name").drop_nulls().unique(maintain_order=True)
    rows = ids.is_not_null().arg_true()
    predecessors = names["name"].replace_strict(
        ids.drop_nulls(), rows, default=None, return_dtype=pl.Int64
    )
    if predecessors.has_nulls():
        row, name = names.filter(predecessors.is_null()).row(0)
        table.reject_row(row, f'after: no flow has the id "{name}"')
    dependencies = np.stack([predecessors.to_numpy(), names["index"].to_numpy()], axis=1).astype(
        np.int64
    )
    if (row := find_flow_in_cycle(len(table), dependencies)) is not None:
        table.reject_row(row, f'after: flow "{ids[row]}" is in a dependency cycle. Break the cycle')
    return dependencies
