"""Index a graph's operations by program and by rank, and describe them in error messages."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.tasks.graph import ANY, COLLECTIVE, KIND_NAMES, RECEIVE, SEND, IntArray, TaskGraph

MAX_LISTED_OPERATIONS = 6
"""The maximum number of operations that one error message names."""


def get_offsets(counts: IntArray) -> IntArray:
    """Return the start of each of the consecutive ranges with `counts`, and then their end."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def expand_ranges(starts: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the index of the range, and the value, for each element of the given ranges."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - get_offsets(counts)[:-1])[owners]


class Programs:
    """The operations of `graph` sorted by program. An *index* refers to this order."""

    def __init__(self, graph: TaskGraph) -> None:
        self.graph, programs = graph, graph.operations["program"]
        self.is_shared = graph.rank_programs is not None
        self.rank_programs = (
            np.arange(graph.rank_count) if graph.rank_programs is None else graph.rank_programs
        )
        self.count = int(max(self.rank_programs.max(), programs.max(initial=0))) + 1
        self.graph_indices = np.argsort(programs, kind="stable")
        self.columns = {
            name: column[self.graph_indices] if column.strides[0] else column
            for name, column in graph.operations.items()
        }
        self.offsets = get_offsets(np.bincount(programs, minlength=self.count))

    @cached_property
    def rank_offsets(self) -> IntArray:
        """The number of operations that all lower ranks execute, for each rank and the end."""
        return get_offsets(np.diff(self.offsets)[self.rank_programs])

    def sum_by_rank(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Return, for each rank, the sum of `values`, which has one element per operation."""
        sums = np.bincount(self.columns["program"], values, self.count)
        return np.asarray(sums[self.rank_programs])

    def expand_to_ranks(self, indices: IntArray) -> tuple[IntArray, IntArray]:
        """Return (rank, position in `indices`) for each execution of the sorted `indices`."""
        bounds = np.searchsorted(indices, self.offsets)
        return expand_ranges(bounds[self.rank_programs], np.diff(bounds)[self.rank_programs])

    def get_peers(self, ranks: IntArray, indices: IntArray) -> IntArray:
        """Return the rank, or ANY, with which operations `indices` of `ranks` communicate."""
        peers = self.columns["peer"][indices]
        if not self.is_shared:
            return peers
        return np.where(peers == ANY, ANY, (ranks + peers) % self.graph.rank_count)

    def describe_operation(self, rank: int, index: int) -> str:
        """Return a phrase such as `send "a" to rank 1 with tag 0 (job.goal:7)`."""
        graph, columns = self.graph, self.columns
        kind, program, line = (int(columns[key][index]) for key in ("kind", "program", "line"))
        noun = KIND_NAMES[kind]
        if kind == COLLECTIVE:
            noun = graph.collectives[columns["collective"][index]].type
        name = None if graph.names is None else graph.names[int(self.graph_indices[index])]
        text = f'{noun} "{name}"' if name else f"{noun} #{index - self.offsets[program]}"
        if kind in (SEND, RECEIVE):
            peer = self.get_peers(np.array([rank]), np.array([index]))[0]
            tag = int(columns["tag"][index])
            text += " to " if kind == SEND else " from "
            text += "any rank" if peer == ANY else f"rank {peer}"
            text += " with any tag" if tag == ANY else f" with tag {tag % (1 << 64)}"
        if not graph.sources:
            return f"{text} (line {line})" if line else text
        source = graph.sources[program if len(graph.sources) > 1 else 0]
        return f"{text} ({source}:{line})" if line else f"{text} ({source})"

    def describe_with_rank(self, index: int, rank: int | None = None) -> str:
        """Describe operation `index` of `rank`, or of the lowest rank that executes it."""
        rank = self.find_rank(index) if rank is None else rank
        return f"{self.describe_operation(rank, index)} of rank {rank}"

    def find_rank(self, index: int) -> int:
        """Return the lowest rank that executes operation `index`."""
        return int(np.argmax(self.rank_programs == self.columns["program"][index]))
