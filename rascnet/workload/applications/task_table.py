"""The native format of task graphs: a table with one row per operation."""

import re
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl

from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.io.headers import Field, Schema
from rascnet.io.memory_inputs import get_memory_input
from rascnet.specs import option
from rascnet.tasks.collectives.spec import ALGORITHMS, CollectiveSpec
from rascnet.tasks.graph import (
    ALWAYS_EAGER,
    ANY,
    COLLECTIVE,
    KIND_NAMES,
    MAX_NICS,
    MAX_RANKS,
    IntArray,
    TaskGraph,
    create_operations,
)
from rascnet.units import MAX_SIZE_BYTES, Bytes, parse_size, parse_time
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.generators.collective_options import CollectiveOptions
from rascnet.workload.jobs import check_host_count, create_job_flows
from rascnet.workload.model import Flows

_SIZED_TYPES = tuple(name for name in ALGORITHMS if name != "barrier")
_KINDS_BY_COLUMN = {
    "duration": ("compute",),
    "bytes": ("send", *_SIZED_TYPES),
    "peer": ("send", "receive"),
    "tag": ("send", "receive"),
    "stream": ("compute",),
    "nic": ("send",),
    "group": tuple(ALGORITHMS),
    "root": ("broadcast", "reduce", "gather", "scatter"),
}
"""The kinds of operation to which each column applies."""
_REQUIRED_COLUMNS = ("duration", "bytes", "peer")
_KIND_CODES = {name: KIND_NAMES.index(name) for name in KIND_NAMES[:COLLECTIVE]}
_KIND_CODES |= dict.fromkeys(ALGORITHMS, COLLECTIVE)
_SCHEMA = Schema(
    (
        Field("rank", required=True),
        Field("kind", required=True),
        Field("duration", "time"),
        Field("bytes", "size", aliases=("size",)),
        *map(Field, ("id", "peer", "tag", "stream", "nic", "group", "root")),
        *map(Field, ("after", "after_start")),
    )
)


@WORKLOADS.add("tasks")
class TaskFile(CollectiveOptions):
    """A task graph from a CSV file, with a row for each operation of each rank."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the file")
    ranks: int | None = option(
        None, "Number of ranks; by default, 1 more than the highest", ge=1, le=MAX_RANKS
    )
    eager: Bytes | None = option(
        None, "Largest send that completes without waiting for its receive; by default, any"
    )

    def generate(self, context: WorkloadContext) -> Flows:
        table = Table.read_csv(self.path, _SCHEMA.list_missing).select_fields(_SCHEMA)
        if not len(table):
            raise InputError("the table has no operations. Add a row", path=self.path)
        kinds = _read_kinds(table)
        table.get_text("rank", required=True)
        ranks = table.parse_integers("rank", 0, (self.ranks or MAX_RANKS) - 1)
        rank_count = self.ranks or int(ranks.to_numpy().max()) + 1
        check_host_count(rank_count, context.hosts)
        columns = _read_number_columns(table, rank_count, context.mtu_bytes)
        groups, columns["group"] = _read_groups(table, rank_count)
        roots = columns.pop("root")
        keys = pl.DataFrame(
            {"type": kinds, "group": columns["group"], "bytes": columns["bytes"], "root": roots}
        )
        specs, columns["collective"] = self._create_specs(context, table, keys, groups)
        is_file = get_memory_input(self.path) is None
        columns["line"] = table.line_numbers.to_numpy() * is_file
        codes = kinds.replace_strict(_KIND_CODES).to_numpy()
        operations = create_operations(len(table), program=ranks.to_numpy(), kind=codes, **columns)
        ids = pl.DataFrame({"rank": ranks, "id": table.get_text("id")})
        is_unique = ids.select(pl.struct("rank", "id").is_first_distinct() | pl.col("id").is_null())
        table.check_rows(is_unique.to_series(), 'the id "{}" is not unique in its rank', ids["id"])
        graph = TaskGraph(
            rank_count,
            operations,
            _read_dependencies(table, "after", ids),
            _read_dependencies(table, "after_start", ids),
            groups=groups,
            collectives=specs,
            eager_bytes=ALWAYS_EAGER if self.eager is None else self.eager,
            names=ids["id"],
            sources=[self.path.name] if is_file else [],
        )
        return create_job_flows(graph, context.hosts, table.notes + self.describe_fallbacks(specs))

    def _create_specs(
        self, context: WorkloadContext, table: Table, keys: pl.DataFrame, groups: list[IntArray]
    ) -> tuple[list[CollectiveSpec], IntArray]:
        """Return a spec for each distinct collective in `keys`, and each row's index among them."""
        is_collective = pl.col("type").is_in(list(ALGORITHMS))
        distinct = keys.with_row_index("row").filter(is_collective)
        distinct, specs = distinct.unique(keys.columns, keep="first", maintain_order=True), []
        for row, collective_type, group, size_bytes, root in distinct.iter_rows():
            members = groups[group]
            if root != ANY and root not in members:
                table.reject_row(row, f"root: rank {root} is not in the group")
            hosts, root_index = context.hosts[members], int(np.argmax(members == root))
            specs.append(self.create_spec(context, collective_type, hosts, size_bytes, root_index))
        joined = keys.join(distinct.with_row_index(), keys.columns, "left", maintain_order="left")
        return specs, joined["index"].fill_null(0).to_numpy()


def _read_kinds(table: Table) -> pl.Series:
    """Return the column `kind`, after checking that each row has the values that it needs."""
    kinds = table.get_text("kind", required=True).str.to_lowercase()
    message = f'kind: "{{}}" is unknown. Use {", ".join(_KIND_CODES)}'
    table.check_rows(kinds.is_in(list(_KIND_CODES)), message, table.get_text("kind"))
    for name, allowed_kinds in _KINDS_BY_COLUMN.items():
        applies, has_value = kinds.is_in(allowed_kinds), table.get_text(name).is_not_null()
        table.check_rows(applies | ~has_value, f"{name} does not apply to {{}}. Remove it", kinds)
        if name in _REQUIRED_COLUMNS:
            table.check_rows(has_value | ~applies, f"{{}} requires a value for {name}", kinds)
    return kinds


def _read_number_columns(table: Table, rank_count: int, mtu_bytes: int) -> dict[str, Any]:
    sizes = table.parse_quantities("bytes", lambda cell: parse_size(cell, mtu_bytes), pl.Int64)
    table.check_rows(sizes <= MAX_SIZE_BYTES, "bytes: {} exceeds the maximum of 1000TB", sizes)
    columns = {
        "bytes": sizes,
        "duration_ps": table.parse_quantities("duration", parse_time, pl.Int64),
        "peer": table.parse_integers("peer", ANY, rank_count - 1),
        "tag": table.parse_integers("tag", ANY, 1 << 62),
        "stream": table.parse_integers("stream", 0, np.iinfo(np.int32).max),
        "nic": table.parse_integers("nic", 0, MAX_NICS - 1),
        "root": table.parse_integers("root", 0, rank_count - 1).fill_null(ANY),
    }
    return {name: column.fill_null(0).to_numpy() for name, column in columns.items()}


def _read_groups(table: Table, rank_count: int) -> tuple[list[IntArray], IntArray]:
    """Return the distinct groups, of which the first has all ranks, and each row's index."""
    groups = {tuple(range(rank_count)): 0}

    def parse_group(text: str) -> int:
        members: list[int] = []
        for part in re.split(r"\s*\+\s*|\s+", text):
            if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
                raise InputError(f'"{text}" is not a list of ranks, such as 0+3+8-15')
            first, last = int(match[1]), int(match[2] or match[1])
            if not first <= last < rank_count or len(members) + last - first >= rank_count:
                raise InputError(f'"{text}" must list distinct ranks from 0 to {rank_count - 1}')
            members += range(first, last + 1)
        return groups.setdefault(tuple(members), len(groups))

    indices = table.parse_column("group", parse_group, pl.Int64).fill_null(0).to_numpy()
    return [np.array(members) for members in groups], indices


def _read_dependencies(table: Table, name: str, ids: pl.DataFrame) -> IntArray:
    """Return the (predecessor, successor) rows for column `name`. `ids` has `rank` and `id`."""
    references = ids.with_columns(id=table.get_text(name).str.extract_all(r"\S+"))
    references = references.with_row_index("successor").explode("id").drop_nulls()
    pairs = references.join(ids.with_row_index(), ("rank", "id"), "left", maintain_order="left")
    for row, rank, label, _ in pairs.filter(pl.col("index").is_null()).head(1).iter_rows():
        table.reject_row(row, f'{name}: rank {rank} has no operation with the id "{label}"')
    return pairs["index", "successor"].to_numpy().astype(np.int64)
