"""Assemble a task graph from a trace's operations, one at a time."""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.tasks.graph import (
    OPERATION_COLUMNS,
    IntArray,
    TaskGraph,
    create_operations,
)
from rascnet.workload.base import WorkloadContext
from rascnet.workload.generators.collective_options import CollectiveOptions
from rascnet.workload.jobs import check_host_count

_ZERO_COLUMNS = dict.fromkeys(OPERATION_COLUMNS, 0)


class TraceBuilder:
    """Collects operations, groups and collectives. Equal collectives share one spec."""

    def __init__(
        self, options: CollectiveOptions, context: WorkloadContext, rank_count: int
    ) -> None:
        check_host_count(rank_count, context.hosts)
        self._options, self._context, self.rank_count = options, context, rank_count
        self._names: list[str] = []
        self._rows = array("q")
        self._dependencies = array("q")
        self.groups: list[IntArray] = []
        self._specs: list[CollectiveSpec] = []
        self._spec_indices: dict[tuple[str, int, int], int] = {}

    def __len__(self) -> int:
        return len(self._names)

    def add_group(self, ranks: IntArray) -> int:
        """Return the index of a new group. `ranks` is as in `TaskGraph.groups`."""
        self.groups.append(ranks)
        return len(self.groups) - 1

    def add_collective(self, collective_type: str, group: int, size_bytes: int) -> int:
        """Return the index of the collective's spec."""
        key = collective_type, group, size_bytes
        if key not in self._spec_indices:
            hosts = self._context.hosts[self.groups[group]]
            self._specs.append(
                self._options.create_spec(self._context, collective_type, hosts, size_bytes)
            )
            self._spec_indices[key] = len(self._specs) - 1
        return self._spec_indices[key]

    def add_operation(self, name: str, predecessors: Iterable[int] = (), **columns: int) -> int:
        """Append an operation with the given OPERATION_COLUMNS, and return its index."""
        index = len(self._names)
        self._names.append(name)
        self._rows.extend((_ZERO_COLUMNS | columns).values())
        for predecessor in predecessors:
            self._dependencies.extend((predecessor, index))
        return index

    def add_dependencies(self, predecessors: IntArray, successors: IntArray) -> None:
        self._dependencies.frombytes(np.stack([predecessors, successors], axis=1).tobytes())

    def build_graph(self, **fields: Any) -> TaskGraph:
        """Return the graph. `fields` sets further fields of `TaskGraph`."""
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, len(OPERATION_COLUMNS))
        return TaskGraph(
            self.rank_count,
            create_operations(len(rows), **dict(zip(OPERATION_COLUMNS, rows.T, strict=True))),
            np.frombuffer(self._dependencies, np.int64).reshape(-1, 2),
            groups=self.groups,
            collectives=self._specs,
            names=self._names,
            **fields,
        )
