"""`TaskGraphBuilder`: describe an application in Python, one operation at a time."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from rascnet.errors import InputError
from rascnet.tasks.graph import ANY, MAX_OPERATIONS

_COLUMNS = (
    *("rank", "id", "kind", "duration", "bytes", "peer", "tag", "stream", "nic"),
    *("group", "root", "after", "after_start"),
)
Predecessors = str | Iterable[str] | None


class TaskGraphBuilder:
    """A workload of `rank_count` ranks. `options` are those of the workload `tasks`.

    Each `add_` method returns the new operation's id, which is `name` if that is given. It may
    start when the ids in `after` have completed, and those in `after_start` have started. Both
    refer to operations of the same rank. Values are checked when the workload is run.
    """

    def __init__(self, rank_count: int, **options: Any) -> None:
        self.options = {"ranks": rank_count, **options}
        self._rows: list[tuple[str | None, ...]] = []

    def add_compute(self, rank: int, duration: str, *, stream: int = 0, **common: Any) -> str:
        """Occupy `stream` for `duration`, such as "10us"."""
        return self._add_row(rank, "compute", {"duration": duration, "stream": stream}, **common)

    def add_send(
        self, rank: int, peer: int, size: int | str, *, tag: int = 0, nic: int = 0, **common: Any
    ) -> str:
        cells = {"peer": peer, "bytes": size, "tag": tag, "nic": nic}
        return self._add_row(rank, "send", cells, **common)

    def add_receive(
        self, rank: int, peer: int | None, *, tag: int | None = 0, **common: Any
    ) -> str:
        """Wait for a message. A `peer` or `tag` of None matches any."""
        cells = {"peer": ANY if peer is None else peer, "tag": ANY if tag is None else tag}
        return self._add_row(rank, "receive", cells, **common)

    def add_collective(
        self,
        rank: int,
        kind: str,
        size: int | str | None = None,
        *,
        group: Iterable[int] | None = None,
        root: int | None = None,
        **common: Any,
    ) -> str:
        """Add one rank's part of a collective, such as "all-reduce", on `group` or on all ranks."""
        members = None if group is None else "+".join(map(str, group))
        if members == "":
            raise InputError(f"the group of rank {rank}'s {kind} is empty. List its ranks")
        return self._add_row(rank, kind, {"bytes": size, "group": members, "root": root}, **common)

    def to_frame(self) -> pl.DataFrame:
        """Return the operations as a table, which `tasks:FILE` reads from CSV."""
        return pl.DataFrame(self._rows, dict.fromkeys(_COLUMNS, pl.String), orient="row")

    def _add_row(
        self,
        rank: int,
        kind: str,
        cells: dict[str, Any],
        *,
        name: str | None = None,
        after: Predecessors = None,
        after_start: Predecessors = None,
    ) -> str:
        if len(self._rows) == MAX_OPERATIONS:
            raise InputError(f"a task graph is limited to {MAX_OPERATIONS:,} operations")
        name = f"{kind}{len(self._rows)}" if name is None else name
        if name.split() != [name]:
            raise InputError(f'name="{name}" must be one word. Remove its spaces')
        cells |= {"rank": rank, "id": name, "kind": kind}
        for column, ids in (("after", after), ("after_start", after_start)):
            cells[column] = ids if isinstance(ids, str | None) else " ".join(ids)
        values = (cells.get(column) for column in _COLUMNS)
        self._rows.append(tuple(None if value is None else str(value) for value in values))
        return name
