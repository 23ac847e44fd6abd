"""Read the engine's counters at fixed times, while it is paused. Probes change no result."""

from typing import Protocol

import numpy as np

from rascnet.engine.records import NEVER
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import DeliveryLog, WindowSnapshots
from rascnet.scenario.sampling import count_delivered_bytes
from rascnet.scenario.simulator import Simulator
from rascnet.scenario.window import choose_checkpoints_ps, find_first_start_ps


class Probe(Protocol):
    @property
    def due_ps(self) -> int:
        """The time of the next sample, or NEVER."""

    def record_sample(self) -> None:
        """Read the counters. The engine must have processed all events up to `due_ps`."""


class LinkProbe:
    """Reads the link counters just before each edge of the measuring window."""

    def __init__(self, resolved: ResolvedScenario, simulator: Simulator) -> None:
        self._simulator, self.snapshots = simulator, WindowSnapshots()
        first_ps, last_ps = resolved.scenario.window_ps
        has_warmup_traffic = first_ps > find_first_start_ps(simulator.flows)
        self._pending_edges_ps = {"at_start": first_ps} if has_warmup_traffic else {}
        if last_ps <= resolved.scenario.until_ps:
            self._pending_edges_ps["at_end"] = last_ps

    @property
    def due_ps(self) -> int:
        return min((edge_ps - 1 for edge_ps in self._pending_edges_ps.values()), default=NEVER)

    def record_sample(self) -> None:
        edge = next(iter(self._pending_edges_ps))
        counts = self._simulator.get_link_counts(self.due_ps)
        self.snapshots = self.snapshots._replace(**{edge: counts})
        del self._pending_edges_ps[edge]


class DeliveryProbe:
    """Reads the cumulative payload that open-loop flows have delivered."""

    def __init__(self, resolved: ResolvedScenario, simulator: Simulator) -> None:
        self._resolved, self._simulator = resolved, simulator
        self._times_ps = choose_checkpoints_ps(resolved, NEVER)
        self._delivered_bytes: list[int] = []
        is_other = ~resolved.flows.table["open_loop"].to_numpy() & ~resolved.flows.is_rpc_client
        self._other_rows = np.flatnonzero(is_other if resolved.flows.arrivals else [])

    @property
    def due_ps(self) -> int:
        index = len(self._delivered_bytes)
        return int(self._times_ps[index]) - 1 if index < len(self._times_ps) else NEVER

    def record_sample(self) -> None:
        self._delivered_bytes.append(self._count_bytes())

    def build_log(self, end_ps: int) -> DeliveryLog:
        """Return the recorded samples, and a final sample for the run's end at `end_ps`."""
        times_ps = self._times_ps[: len(self._delivered_bytes)]
        return DeliveryLog(
            np.append(times_ps, max(end_ps, times_ps.max(initial=0)) + 1),
            np.array([*self._delivered_bytes, self._count_bytes()], float),
        )

    def _count_bytes(self) -> int:
        total_bytes: int = self._simulator.delivered_bytes
        if len(self._other_rows):
            others = self._simulator.get_flow_progress()[self._other_rows]
            total_bytes -= int(count_delivered_bytes(self._resolved, others).sum())
        return total_bytes
