"""Detect livelock and deadlock. Checks run at fixed simulated times, so they are repeatable."""

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.credits.deadlock import find_credit_cycle
from rascnet.engine.events.timer_kinds import PAUSE
from rascnet.engine.parallel.drivers import Driver
from rascnet.engine.records import MAX_SEQ, NEVER
from rascnet.engine.state import Engine, get_class_count
from rascnet.engine.switch.class_queues import copy_queued_packets
from rascnet.engine.switch.setup import get_upstream_ports
from rascnet.errors import StallError
from rascnet.jit import as_array, noinline_kernel
from rascnet.units import format_time

MAX_IDLE_EVENTS = 300_000_000
_FIRST_CHECK_PS = 50_000_000


class Watchdog:
    def __init__(self) -> None:
        self.due_ps = _FIRST_CHECK_PS
        self.allows_no_progress = False
        """Disables the livelock check, for a run that has an end time."""
        self._event_count = self._digest = self._instant_event_count = self._instant_ps = 0

    def count_events(self, event_count: int, now_ps: int) -> None:
        self._event_count += event_count
        self._instant_event_count = event_count + self._instant_event_count * (
            now_ps == self._instant_ps
        )
        self._instant_ps = now_ps
        if self._instant_event_count > MAX_IDLE_EVENTS:
            raise StallError(
                f"the run has stalled: {self._instant_event_count:,} events occurred at "
                f"{format_time(now_ps)}. Check that each hook advances ready_ps or deadline_ps"
            )

    def check_progress(self, driver: Driver) -> None:
        self.due_ps = min(self.due_ps + max(self.due_ps // 4, _FIRST_CHECK_PS), NEVER)
        check_for_deadlock(driver)
        if self._event_count > MAX_IDLE_EVENTS and not self.allows_no_progress:
            digest, self._digest, event_count = (
                self._digest,
                _get_progress_digest(driver.engines[0], driver.foreground_count),
                self._event_count,
            )
            self._event_count = 0
            if digest and digest == self._digest:
                raise StallError(
                    f"the run has stalled: no data was delivered in {event_count:,} events. "
                    "Increase queue, reduce the load, or set until"
                )


@noinline_kernel
def _get_progress_digest(engine: Engine, foreground_count: int) -> int:
    """Return a digest of the progress of all foreground flows, or 0 if none is running."""
    digest = 0
    for connection in engine.connections:
        if connection.is_allocated and not connection.has_failed:
            receiver = engine.receivers[connection.slot]
            message = engine.messages[receiver.first_message]
            if message.end_seq != MAX_SEQ and engine.flows[message.flow].is_foreground:
                digest += (
                    (connection.key >> 32)
                    + receiver.next_expected_seq
                    + receiver.out_of_order_count
                )
    return digest and digest + foreground_count


def check_for_deadlock(driver: Driver) -> None:
    """Raise StallError if blocked queues form a cycle that can never drain."""
    engine = driver.engines[0]
    has_credits = hasattr(engine, "credits")
    if ports := find_credit_cycle(engine) if has_credits else _find_pause_cycle(driver):
        nodes = as_array(engine.buffers)["node"][[*ports, ports[0]]]
        names = " > ".join(map(str, engine.routes.topology.ids[nodes]))
        raise StallError(
            f"{'credit' if has_credits else 'PFC'} deadlock in the cycle of ports {names}"
        )


def _find_pause_cycle(driver: Driver) -> list[int]:
    engine = driver.engines[0]
    if not len(engine.ingress_counters) or not (candidates := _find_cycle_candidates(engine)).any():
        return []
    wait_graph = _build_wait_graph(driver, candidates)
    while unblocked := [
        queue for queue, successors in wait_graph.items() if not successors <= wait_graph.keys()
    ]:
        for queue in unblocked:
            del wait_graph[queue]
    if not wait_graph:
        return []
    path = [min(wait_graph)]
    while (successor := min(wait_graph[path[-1]])) not in path:
        path.append(successor)
    return [port for port, _ in path[path.index(successor) :]]


def _find_cycle_candidates(engine: Engine) -> NDArray[np.bool_]:
    """Return a mask of the paused ports whose peer node has another such port."""
    buffers, peers = as_array(engine.buffers), as_array(engine.routes.peers)
    is_candidate = (buffers["paused_classes"] != 0) & ~buffers["is_down"]
    while True:
        successors = np.bincount(buffers["node"][is_candidate], minlength=len(engine.routes.nodes))[
            peers
        ]
        if (successors[is_candidate] > 0).all():
            return np.asarray(is_candidate)
        is_candidate &= successors > 0


def _build_wait_graph(
    driver: Driver, candidates: NDArray[np.bool_]
) -> dict[tuple[int, int], set[tuple[int, int]]]:
    """Map each paused (port, class) whose bytes all wait at paused queues to those queues."""
    engine = driver.engines[0]
    buffers, class_count = as_array(engine.buffers), get_class_count(engine)
    buffered_bytes = (
        as_array(engine.ingress_counters)["bytes"].reshape(-1, class_count)[: len(buffers)].copy()
    )
    paused = (buffers["paused_classes"][:, None] >> np.arange(class_count) & 1 == 1) & candidates[
        :, None
    ]
    events = driver.list_pending_events()
    frames = events[(events["kind"] == PAUSE) & (events["owner"] < len(buffers))]
    paused[frames["owner"], frames["transport_tag"]] = False
    wait_graph: dict[tuple[int, int], set[tuple[int, int]]] = {}
    for port in np.flatnonzero(paused.any(axis=1)).tolist():
        packets = copy_queued_packets(driver.get_port_engine(port), port)
        is_pausable = packets["kind"] <= engine.last_data_class_kind
        packets = packets[(packets["hop_count"] > 0) & is_pausable]
        senders = get_upstream_ports(engine, packets)
        classes = (
            as_array(engine.connections)["priority"][packets["owner"]] + engine.control_class_count
        )
        is_blocked = paused[port, classes]
        np.subtract.at(
            buffered_bytes, (senders[is_blocked], classes[is_blocked]), packets["size"][is_blocked]
        )
        for queue in set(
            zip(senders[is_blocked].tolist(), classes[is_blocked].tolist(), strict=True)
        ):
            wait_graph.setdefault(queue, set()).add((port, queue[1]))
    return {
        queue: blockers
        for queue, blockers in wait_graph.items()
        if paused[queue] and not buffered_bytes[queue]
    }
