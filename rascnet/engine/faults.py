"""Apply link failures, slowdowns and repairs while the event loop is paused."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.credits.outputs import wake_output
from rascnet.engine.network import set_rates
from rascnet.engine.records import NEVER, TRIMMED
from rascnet.engine.settings import Fault
from rascnet.engine.state import Engine
from rascnet.engine.switch.class_queues import copy_queued_packets
from rascnet.engine.switch.scheduled import schedule_port_timer
from rascnet.engine.switch.setup import get_full_packet_ps
from rascnet.jit import as_array
from rascnet.topology.forwarding_table import Routes


class FaultSchedule:
    def __init__(
        self,
        engine: Engine,
        faults: Sequence[Fault],
        grow: Callable[[], None],
        get_port_engine: Callable[[int], Engine],
    ) -> None:
        self._engine, self._faults, self._grow = engine, faults, grow
        self._get_port_engine = get_port_engine
        self.rate_bps = self.known_bps = engine.routes.topology.rate_bps
        """Per link, the actual rate and the rate known to routing and rate control; 0 if down."""
        times = {time for fault in faults for time in (fault.at_ps, fault.repair_ps)}
        times |= {time for fault in faults for time in _get_known_interval_ps(fault)}
        self._times_ps = sorted((time for time in times if time < NEVER), reverse=True)
        self._has_outages = any(not fault.rate_bps for fault in faults)
        if self._has_outages:
            engine.routes.check_searchable()
            engine.eventual_routes = engine.routes

    @property
    def due_ps(self) -> int:
        return self._times_ps[-1] if self._times_ps else NEVER

    @property
    def ports(self) -> NDArray[np.int64]:
        """The ports that any fault affects."""
        links = np.concatenate([np.zeros(0, np.int64), *(fault.links for fault in self._faults)])
        return np.asarray(self._engine.routes.port_of_link[links])

    def list_link_states(self) -> list[NDArray[np.bool_]]:
        """Return each distinct mask of the links that routing uses while some link is down."""
        masks = (self._get_known_rates_bps(time_ps) > 0 for time_ps in self._times_ps)
        return list({mask.tobytes(): mask for mask in masks if not mask.all()}.values())

    def apply_next_change(self) -> bool:
        """Apply the changes at `due_ps`. Return True if `known_bps` changed."""
        now_ps, previous_bps = self._times_ps.pop(), self.known_bps
        self._set_links(
            self._get_rates_bps(lambda fault: fault.at_ps <= now_ps < fault.repair_ps), now_ps
        )
        self.known_bps = self._get_known_rates_bps(now_ps)
        routes, is_up = self._engine.routes, self.known_bps > 0
        if not np.array_equal(is_up, previous_bps > 0):
            routes.reroute(is_up)
        if self._has_outages:
            is_eventually_up = self._get_rates_bps(
                lambda fault: _get_known_interval_ps(fault)[0] <= now_ps and _is_permanent(fault)
            )
            self._set_eventual_routes(is_eventually_up > 0, is_up)
        return not np.array_equal(self.known_bps, previous_bps)

    def _set_eventual_routes(
        self, is_eventually_up: NDArray[np.bool_], is_up: NDArray[np.bool_]
    ) -> None:
        engine, links = self._engine, self._engine.routes.port_of_link
        if np.array_equal(is_eventually_up, is_up):
            engine.eventual_routes = engine.routes
        elif not np.array_equal(is_eventually_up, as_array(engine.eventual_routes.usable)[links]):
            engine.eventual_routes = Routes(engine.routes.topology)
            engine.eventual_routes.reroute(is_eventually_up)

    def _get_known_rates_bps(self, now_ps: int) -> NDArray[np.int64]:
        return self._get_rates_bps(lambda fault: now_ps in range(*_get_known_interval_ps(fault)))

    def _get_rates_bps(self, is_active: Callable[[Fault], bool]) -> NDArray[np.int64]:
        rate_bps = self._engine.routes.topology.rate_bps.copy()
        for fault in filter(is_active, self._faults):
            rate_bps[fault.links] = np.minimum(rate_bps[fault.links], fault.rate_bps)
        return rate_bps

    def _set_links(self, rate_bps: NDArray[np.int64], now_ps: int) -> None:
        """Set each link's rate to `rate_bps`. A transmission in progress completes unchanged."""
        engine, routes = self._engine, self._engine.routes
        changed, self.rate_bps = routes.port_of_link[rate_bps != self.rate_bps], rate_bps
        buffers, before_ps = as_array(engine.buffers), get_full_packet_ps(engine)
        set_rates(engine, np.where(rate_bps > 0, rate_bps, routes.topology.rate_bps))
        buffers["is_down"][routes.port_of_link] = rate_bps == 0
        ratio = get_full_packet_ps(engine)[changed] / before_ps[changed]
        buffers["peak_ps"][changed] = buffers["peak_ps"][changed] * ratio
        is_backlogged = (buffers["backlogged_classes"] != 0) | (
            as_array(engine.ports)["queued_ps"] > 0
        )
        for port in changed[is_backlogged[changed]].tolist():
            owner = self._get_port_engine(port)
            if hasattr(engine, "credits"):
                wake_output(owner, port, now_ps)
            else:
                self._recompute_queue_times(owner, port)
                schedule_port_timer(owner, port, now_ps)
            if owner.stop_request.needs_growth:
                self._grow()

    def _recompute_queue_times(self, engine: Engine, index: int) -> None:
        packets = copy_queued_packets(engine, index)
        byte_time = int(as_array(engine.ports)["scaled_byte_ps"][index])
        times_ps = np.array([(size * byte_time >> 32) + 1 for size in packets["size"].tolist()])
        is_control = packets["kind"] > engine.last_data_class_kind
        is_control |= packets["flags"] & TRIMMED != 0
        as_array(engine.ports)["queued_ps"][index] = times_ps.sum()
        as_array(engine.buffers)["control_queue_ps"][index] = (
            times_ps[is_control].sum() * engine.control_class_count
        )


def _get_known_interval_ps(fault: Fault) -> tuple[int, int]:
    """Return the interval in which routing knows of `fault`. A fault at time 0 has no delay."""
    return fault.at_ps and fault.at_ps + fault.delay_ps, fault.repair_ps + fault.delay_ps


def _is_permanent(fault: Fault) -> bool:
    return fault.repair_ps >= NEVER
