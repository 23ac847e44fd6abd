"""The data model of an application: operations, and their dependencies within each rank.

A *program* is the list of operations that one rank executes. Several ranks may share a program.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rascnet.errors import InputError
from rascnet.memory import require_memory

IntArray = NDArray[np.int64]

COMPUTE, SEND, RECEIVE, COLLECTIVE = range(4)
KIND_NAMES = ("compute", "send", "receive", "collective")

ANY = -1
"""The wildcard for the `peer` or the `tag` of a receive."""
NO_STREAM = -1
"""The `stream` of a compute operation that is only a delay, and occupies no stream."""
ALWAYS_EAGER = 1 << 62

MAX_RANKS = 1 << 20
MAX_OPERATIONS = 50_000_000
MAX_EXECUTED_OPERATIONS = 500_000_000
"""The maximum number of operations if a shared program is counted once for each of its ranks."""
MAX_NICS = 1 << 20
_BYTES_PER_OPERATION = 160

OPERATION_COLUMNS: dict[str, type] = {
    "program": np.int64,  # The rank, unless `TaskGraph.rank_programs` is set.
    "kind": np.int64,
    "duration_ps": np.int64,  # Compute only.
    "bytes": np.int64,  # Sends only. A receive takes the size of its send.
    "peer": np.int64,  # The rank to which a send goes, or from which a receive comes.
    "tag": np.int64,
    "stream": np.int64,  # Each stream of a rank runs one compute operation at a time.
    "nic": np.int64,  # Each NIC of a rank transmits one send at a time.
    "collective": np.int64,  # An index into `TaskGraph.collectives`.
    "group": np.int64,  # An index into `TaskGraph.groups`.
    "line": np.int64,  # The line in the source file, or 0.
}


def create_operations(count: int, **columns: ArrayLike) -> dict[str, IntArray]:
    """Return all OPERATION_COLUMNS from `columns`, each an array or a scalar. The default is 0."""
    check_operation_count(count)
    if unknown := columns.keys() - OPERATION_COLUMNS.keys():
        raise TypeError(f"unknown operation columns: {sorted(unknown)}")
    return {
        name: np.broadcast_to(np.asarray(columns.get(name, 0), dtype), count)
        for name, dtype in OPERATION_COLUMNS.items()
    }


def check_operation_count(count: int) -> None:
    """Raise InputError if `count` operations exceed MAX_OPERATIONS or the available memory."""
    if count > MAX_OPERATIONS:
        raise InputError(f"{count:,} operations exceed the maximum of {MAX_OPERATIONS:,}")
    require_memory(count * _BYTES_PER_OPERATION, f"{count:,} operations", InputError)


def _create_empty_pairs() -> IntArray:
    return np.zeros((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class TaskGraph:
    """An application. Only dependencies order its operations; their indices break ties."""

    rank_count: int
    operations: dict[str, IntArray]
    """The result of `create_operations`. The operations of different programs may interleave."""
    dependencies: IntArray = field(default_factory=_create_empty_pairs)
    """Pairs (a, b) of indices of operations in one program: b may start when a has completed."""
    start_dependencies: IntArray = field(default_factory=_create_empty_pairs)
    """Pairs (a, b): b may start when a has started."""
    groups: Sequence[IntArray] = ()
    """Each is an array of ranks, in member order, or a matrix with one disjoint group per row.

    A rank's k-th collective with one `group` value meets the k-th of each rank in its row.
    """
    collectives: Sequence[Any] = ()
    """`CollectiveSpec` objects: each has a collective's type, size, root and algorithm."""
    rank_programs: IntArray | None = None
    """The program of each rank. If it is set, the `peer` of a send or receive is an offset.

    The peer of rank r is then (r + `peer`) modulo `rank_count`, with `peer` >= 0.
    """
    eager_bytes: int = ALWAYS_EAGER
    """A send of at most this size completes as it starts; a larger one, when it is matched."""
    iteration_count: int = 1
    """The number of the application's iterations that one execution of the graph contains."""
    names: Any = None
    """Optional. A sequence or Polars series with each operation's name, or None."""
    sources: Sequence[str] = ()
    """Optional. The file to which `line` refers: one for all programs, or one for each."""

    def __len__(self) -> int:
        return len(self.operations["kind"])
