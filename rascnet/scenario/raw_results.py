"""The records that a run produces, from which `rascnet.results` builds tables and a summary."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.parallel.layout import LayoutSummary
from rascnet.engine.switch.setup import LinkCounts
from rascnet.rpc.records import RpcState

if TYPE_CHECKING:
    from rascnet.scenario.jobs import LoadedJobs

INTERRUPTED = "interrupted"
"""The `cause` of a run that was stopped by Ctrl-C or SIGTERM."""


class WindowSnapshots(NamedTuple):
    """Link counters at the measuring window's edges. None if the run did not pause at the edge."""

    at_start: LinkCounts | None = None
    at_end: LinkCounts | None = None

    def subtract_warmup(self, counts: LinkCounts, field: str) -> NDArray[np.int64]:
        """Return the increase of the counter `field` from the window's start to `counts`."""
        return np.asarray(getattr(counts, field) - getattr(self.at_start, field, 0))


class DeliveryLog(NamedTuple):
    """The cumulative payload of open-loop flows that was delivered before each time."""

    times_ps: NDArray[np.int64]
    delivered_bytes: NDArray[np.float64]


class Samples(NamedTuple):
    tables: dict[str, pl.DataFrame]
    interval_ps: int
    """The final interval, which exceeds the configured one if samples were decimated."""
    queue_lengths: pl.DataFrame | None = None


class TraceTables(NamedTuple):
    tables: dict[str, pl.DataFrame]
    is_complete: bool
    """False if recording stopped at the row limit."""


@dataclass(frozen=True)
class RawResults:
    flows: NDArray[Any]
    """`Flow` records."""
    ideal_ps: NDArray[np.int64]
    links: LinkCounts
    end_ps: int
    seconds: float
    parameters: dict[str, dict[str, Any]]
    """The parameters of each stack, by spec."""
    cause: str | None
    """The reason why the run ended early, or None if it is complete."""
    operations: RpcState | None = None
    window_snapshots: WindowSnapshots = field(default_factory=WindowSnapshots)
    delivery_log: DeliveryLog | None = None
    ports: dict[str, Any] | None = None
    """The result of `Simulator.summarise_ports`."""
    layout: LayoutSummary = field(default_factory=LayoutSummary)
    samples: Samples | None = None
    trace: TraceTables | None = None
    jobs: "LoadedJobs | None" = None
