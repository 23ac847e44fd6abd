"""The interface through which the runner and the probes use either engine."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.parallel.layout import LayoutSummary
from rascnet.engine.switch.setup import LinkCounts
from rascnet.topology.forwarding_table import Routes


class Simulator(Protocol):
    routes: Routes
    seconds: float
    """Wall-clock simulation time, excluding compilation."""

    @property
    def foreground_count(self) -> int:
        """The number of foreground flows that have not ended. The run is complete at 0."""

    @property
    def delivered_bytes(self) -> int: ...

    @property
    def flows(self) -> NDArray[Any]:
        """The `Flow` records. Use `get_flow_counts` for the counters of running flows."""

    @property
    def now_ps(self) -> int: ...

    @property
    def pending_event_count(self) -> int:
        """An upper bound on the number of packet events that `get_link_counts` copies."""

    def advance(self, until_ps: int, /) -> bool:
        """Run one slice of events. Return False if no event is due by `until_ps`."""

    def set_foreground_flows(self, is_foreground: NDArray[np.bool_], /) -> None:
        """End the run when the flows that the mask `is_foreground` selects have ended."""

    def check_for_deadlock(self) -> None:
        """Raise `StallError` if PFC has paused a cycle of ports."""

    def get_flow_progress(self) -> NDArray[Any]:
        """Return the `Flow` records, in which at least `delivered_packets` is current."""

    def get_flow_counts(self) -> NDArray[Any]:
        """Return the `Flow` records, with counters that are current at `now_ps`."""

    def get_link_counts(self, end_ps: int, /) -> LinkCounts:
        """Return each link's counters for the transmissions that are complete at `end_ps`."""

    def get_occupancy_ps(self, now_ps: int, /) -> NDArray[np.int64] | None:
        """Return each port's backlog at `now_ps`, or None if the engine has no queues."""

    def summarise_ports(self) -> dict[str, Any] | None:
        """Return the port parameters for the summary, or None if the engine has no queues."""

    def summarise_layout(self) -> LayoutSummary: ...
