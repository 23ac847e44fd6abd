"""The data model of a workload: a flow table and the dependencies between its rows."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.memory import require_memory
from rascnet.workload.matrix import TrafficMatrix
from rascnet.workload.sizes import SizeDistribution

if TYPE_CHECKING:
    from rascnet.tasks.analysis.message_log import MessageLog
    from rascnet.tasks.analysis.schedule import Schedule
    from rascnet.tasks.graph import TaskGraph

MAX_FLOWS = 50_000_000
_BYTES_PER_FLOW = 160
MAX_OPERATION_BYTES = 1 << 30
MAX_PRIORITY = (1 << 31) - 1
MIN_WEIGHT, MAX_WEIGHT = 0.01, 100.0

COLUMNS: dict[str, Any] = {
    "id": pl.String,  # Null until workloads are combined, unless the user specified one.
    "src": pl.Int64,  # Node index in the topology, which may differ from the node's name.
    "dst": pl.Int64,
    "bytes": pl.Int64,
    "start_ps": pl.Int64,  # Earliest start time, if the flow has dependencies.
    "predecessor_count": pl.Int64,  # Predecessors that must finish first. Null means all.
    "delay_ps": pl.Int64,  # Time from the end of the predecessors to the start.
    "after_ack": pl.Boolean,  # Predecessors must be acknowledged, not only delivered.
    "connection": pl.String,  # Rows with equal connection, src and dst share one. Null shares none.
    "class": pl.String,
    "priority": pl.Int64,
    "pull_priority": pl.Int64,  # Orders an NDP receiver's pulls within a priority.
    "weight": pl.Float64,
    "demand_bps": pl.Int64,
    "stack": pl.String,
    "background": pl.Boolean,
    "open_loop": pl.Boolean,  # The flow was sampled from an `Arrivals` process.
    "endless": pl.Boolean,  # The flow is unbounded, and `bytes` is a placeholder.
    "is_client": pl.Boolean,  # The row is not a flow: it is an RPC client, or a job's rank.
}
UNLIMITED_OPERATIONS = 1 << 60
"""The operation count of a client that has no limit."""


@dataclass(frozen=True)
class Arrivals:
    """An open-loop arrival process: offered rates in bit/s, flow sizes and time interval."""

    rate_matrix: TrafficMatrix
    sizes: SizeDistribution
    first_ps: int
    last_ps: int
    stack: str | None = None


@dataclass(frozen=True)
class Clients:
    """RPC clients and servers. Column names match the fields of the records in `rascnet.rpc`."""

    table: pl.DataFrame
    """One row per client, in the order of the clients' rows in the flow table."""
    members: NDArray[np.int64]
    """Row indices into `servers`. Each client uses a contiguous range of this array."""
    servers: pl.DataFrame
    accesses: pl.DataFrame = field(default_factory=pl.DataFrame)


@dataclass(frozen=True)
class Job:
    """A task graph on hosts. From `first_row`, it has a row per logged message, then per rank."""

    schedule: "Schedule"
    hosts: NDArray[np.int64]
    """The host of each rank."""
    round_count: int = 1
    log: "MessageLog | None" = None
    first_row: int = 0
    message_row_count: int = 0

    @property
    def graph(self) -> "TaskGraph":
        return self.schedule.graph

    @property
    def rank_rows(self) -> slice:
        start = self.first_row + self.message_row_count
        return slice(start, start + len(self.hosts))


def _create_empty_dependencies() -> NDArray[np.int64]:
    return np.zeros((0, 2), np.int64)


@dataclass(frozen=True)
class Flows:
    table: pl.DataFrame
    """Contains all COLUMNS. Nulls are filled from the workload's options or the defaults."""
    dependencies: NDArray[np.int64] = field(default_factory=_create_empty_dependencies)
    """Pairs of row indices: (predecessor, successor)."""
    arrivals: tuple[Arrivals, ...] = ()
    notes: tuple[str, ...] = ()
    """Messages for the user about how the input was interpreted."""
    clients: tuple[Clients, ...] = ()
    jobs: tuple[Job, ...] = ()

    @classmethod
    def of(cls, dependencies: NDArray[np.int64] | None = None, **columns: Any) -> Self:
        """Return flows from `columns`, each an array or a scalar. `src` is required."""
        table = pl.DataFrame({"src": columns["src"]}).with_columns(
            _to_expression(columns.get(name)).cast(dtype).alias(name)
            for name, dtype in COLUMNS.items()
        )
        if dependencies is None:
            dependencies = _create_empty_dependencies()
        return cls(table.select(list(COLUMNS)), dependencies)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_rank(self) -> NDArray[np.bool_]:
        is_rank = np.zeros(len(self), bool)
        for job in self.jobs:
            is_rank[job.rank_rows] = True
        return is_rank

    @property
    def is_rpc_client(self) -> NDArray[np.bool_]:
        return np.asarray(self.table["is_client"].to_numpy() & ~self.is_rank)

    def has_partial_dependencies(self) -> pl.Series:
        """Return, for each flow, whether it can start before all its predecessors finish."""
        counts = pl.Series(np.bincount(self.dependencies[:, 1], minlength=len(self)))
        return (self.table["predecessor_count"] < counts).fill_null(False)


def check_count(count: float, item_name: str = "flows") -> None:
    """Raise InputError if `count` items exceed MAX_FLOWS or the available memory."""
    if count > MAX_FLOWS:
        raise InputError(f"{count:,.0f} {item_name} exceed the maximum of {MAX_FLOWS:,}")
    require_memory(count * _BYTES_PER_FLOW, f"{count:,.0f} {item_name}", InputError)


def find_flow_in_cycle(flow_count: int, dependencies: NDArray[np.int64]) -> int | None:
    """Return the lowest row index on a cycle of `dependencies`, or None if there is no cycle."""
    if (dependencies[:, 0] < dependencies[:, 1]).all():
        return None
    component = label_components(flow_count, dependencies, "strong")
    cycle_edges = dependencies[component[dependencies[:, 0]] == component[dependencies[:, 1]]]
    return int(cycle_edges.min()) if len(cycle_edges) else None


def label_components(
    flow_count: int, dependencies: NDArray[np.int64], connection: str
) -> NDArray[np.int64]:
    """Return each flow's connected component. `connection` is "weak" or "strong"."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array(
        (np.ones(len(dependencies), bool), tuple(dependencies.T)), shape=(flow_count, flow_count)
    )
    return np.asarray(csgraph.connected_components(graph, connection=connection)[1], np.int64)


def _to_expression(values: Any) -> pl.Expr:
    return pl.lit(pl.Series(values) if isinstance(values, np.ndarray) else values)
