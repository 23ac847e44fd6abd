"""Read the flows' counters, which workers and notices in flight may hold part of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.events.timer_kinds import DROP_NOTICE, TRIM_NOTICE
from rascnet.engine.flow_records import RUNNING, WAITING
from rascnet.engine.notices import find_notice_rows
from rascnet.engine.parallel.drivers import Driver
from rascnet.engine.records import Packet
from rascnet.jit import as_array, to_span, zeros

_SENDER_FIELDS = ("sent_packets", "retransmits", "timeouts", "drops", "trims")


def read_flow_counts(driver: Driver) -> NDArray[Any]:
    """Return the `Flow` records with complete counters. They are a copy only where necessary."""
    engine = driver.engines[0]
    flows, port_counts = as_array(engine.flows), as_array(engine.port_counts)
    if len(engine.sender_counts):
        flows = flows.copy()
        for field in _SENDER_FIELDS:
            flows[field] += sum(as_array(each.sender_counts)[field] for each in driver.engines)
    for field, kind in (("drops", DROP_NOTICE), ("trims", TRIM_NOTICE)):
        if flows[field].sum() < port_counts[field].sum():
            events, flows = driver.list_pending_events(), flows.copy()
            notices = to_span(Packet, events[events["kind"] == kind])
            rows = zeros(int, len(notices))
            find_notice_rows(engine, notices, rows)
            np.add.at(flows[field], as_array(rows), 1)
    return flows


def revert_later_states(flows: NDArray[Any], end_ps: int) -> NDArray[Any]:
    """Return `flows` with the states that they had at `end_ps`, before the last window ended."""
    is_late = (flows["finish_ps"] > end_ps) | (flows["start_ps"] > end_ps) & (
        flows["state"] == RUNNING
    )
    if is_late.any():
        flows = flows.copy()
        has_started = (flows["start_ps"] <= end_ps) & (flows["predecessor_count"] == 0)
        flows["state"][is_late] = np.where(has_started[is_late], RUNNING, WAITING)
    return flows
