"""Build the fluid engine's state, and run its event loop as a `Simulator`."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import FINISHED
from rascnet.engine.flow_table import FlowTable
from rascnet.engine.ideal_times import compute_ideal_times_ps
from rascnet.engine.network import Network
from rascnet.engine.parallel.layout import LayoutSummary
from rascnet.engine.records import CONTROL_BYTES
from rascnet.engine.simulation import MAX_RUNNING_FLOWS
from rascnet.engine.switch.setup import LinkCounts
from rascnet.errors import InputError
from rascnet.fluid.loop import (
    FluidEngine,
    LinkTraffic,
    run_events,
    update_delivered_bytes,
    update_running_flow_counters,
)
from rascnet.fluid.model import FluidModel
from rascnet.fluid.transfers import Transfers
from rascnet.jit import I32, Span, as_array, noinline_kernel, to_span, zeros
from rascnet.jit.cache import get_loading_seconds
from rascnet.maxmin.dense_fractions import DenseTable, accumulate_rows, add_row_term, sum_terms
from rascnet.maxmin.flow_entries import FlowEntries, get_fraction_pool_margin
from rascnet.maxmin.link_fractions import LinkWeights
from rascnet.maxmin.water_filling import WaterFilling
from rascnet.runtime.min_heap import HeapEntry, MinHeap
from rascnet.runtime.pool import Pool, StopRequest
from rascnet.topology.forwarding_table import Routes
from rascnet.units import format_time

RECOMPUTE_FRACTION = 1 / 32
"""The fraction of running flows that may start or end between two max-min computations."""
_WORK_PER_SLICE = 1 << 14


class FluidSimulation:
    """The flows of `flow_table` on `network`, at the max-min rates that `model` specifies."""

    pending_event_count = 0

    def __init__(
        self,
        network: Network,
        flow_table: FlowTable,
        model: FluidModel,
        get_link_fractions: Callable[[Routes], LinkWeights],
        seed: int,
        recompute_fraction: float = RECOMPUTE_FRACTION,
    ) -> None:
        self._network, self._model, self.seconds = network, model, 0.0
        self.routes, self.flows = network.routes, as_array(flow_table.flows)
        with self._measure_time():
            self._weights = weights = get_link_fractions(self.routes)
        if not model.is_responsive:
            self._limit_demands()
        if not model.is_responsive or self.flows["priority"].any():
            recompute_fraction = 0  # Provisional rates are valid only for equal-priority sharing.
        self._stop_request, self._pools, flow_count = StopRequest(), list[Pool](), len(self.flows)
        counter_count = 2 * weights.host_count if weights.is_dense else weights.link_count
        self.engine = FluidEngine(
            network=network,
            transfers=self._create_transfers(recompute_fraction),
            stop_request=self._stop_request,
            flows=flow_table.flows,
            start_order=flow_table.start_order,
            dependents=flow_table.dependents,
            timers=MinHeap(entries=zeros(HeapEntry, flow_count)),
            first_packet_ps=to_span(int, self._get_first_packet_ps()),
            ack_return_ps=to_span(int, self._get_ack_return_ps()),
            last_on_connection=zeros(I32, flow_count),
            next_on_connection=zeros(I32, flow_count),
            host_rates_bps=to_span(float, self.routes.topology.get_host_rates_bps()),
            row_hops=zeros(float, counter_count),
            completed_traffic=LinkTraffic(
                bytes=zeros(float, counter_count), packets=zeros(float, counter_count)
            ),
            seed=seed,
        )
        self.set_foreground_flows(self.flows["is_foreground"])
        if weights.is_dense:
            with self._measure_time():
                _sum_rows(weights.table, self.engine.row_hops)

    @property
    def now_ps(self) -> int:
        return self.engine.now_ps

    def create_pool(self, description: str, max_slots: int, margin: int) -> Pool:
        """Return a pool that grows up to `max_slots`. `description` names its slots in errors."""
        self._pools.append(Pool(self._stop_request, description, margin, max_slots))
        return self._pools[-1]

    def advance(self, until_ps: int) -> bool:
        """Run one slice of events. Return False if no event is due by `until_ps`."""
        with self._measure_time():
            has_due_events = self._run_slice(until_ps)
        if self.engine.transfers.has_unmet_demand and not self._model.is_responsive:
            raise InputError(
                f"fluid has no queues or losses, but unresponsive flows overload a link by "
                f"{format_time(self.now_ps)}. Use a responsive transport or the packet engine",
                option="engine",
            )
        return has_due_events

    def set_foreground_flows(self, is_foreground: NDArray[np.bool_]) -> None:
        self.flows["is_foreground"] = is_foreground
        self.engine.foreground_count = int(np.sum(is_foreground & (self.flows["state"] < FINISHED)))

    def check_for_deadlock(self) -> None:
        """Do nothing, since the fluid engine has no PFC."""

    @property
    def foreground_count(self) -> int:
        return self.engine.foreground_count

    @property
    def delivered_bytes(self) -> int:
        return self.engine.delivered_bytes

    def summarise_layout(self) -> LayoutSummary:
        return LayoutSummary(merge_reason="the fluid engine changes all rates at once")

    def get_flow_progress(self) -> NDArray[Any]:
        return self.get_flow_counts()

    def get_flow_counts(self) -> NDArray[Any]:
        self._update_counters(self.now_ps)
        return self.flows

    def get_link_counts(self, end_ps: int) -> LinkCounts:
        traffic, ports = self._update_counters(end_ps), self.routes.port_of_link
        sent_bytes = self._expand_to_links(traffic.bytes)[ports]
        sent_packets = self._expand_to_links(traffic.packets)[ports]
        return LinkCounts(sent_bytes, sent_packets, *[np.zeros(len(ports), np.int64)] * 5)

    def get_occupancy_ps(self, now_ps: int) -> None:
        return None

    def summarise_ports(self) -> None:
        return None

    @contextlib.contextmanager
    def _measure_time(self) -> Iterator[None]:
        """Add the duration of the block, excluding compilation, to `seconds`."""
        start_seconds = time.perf_counter() - get_loading_seconds()
        yield
        self.seconds += time.perf_counter() - get_loading_seconds() - start_seconds

    def _limit_demands(self) -> None:
        """Cap each flow's demand at the sending rate of an unresponsive transport."""
        flows = self.flows
        rates_bps = self._model.rate_bps or self.routes.topology.get_host_rates_bps()[flows["src"]]
        demands_bps = np.where(flows["demand_bps"] > 0, flows["demand_bps"], np.inf)
        flows["demand_bps"] = np.minimum(demands_bps, rates_bps)

    def _create_transfers(self, recompute_fraction: float) -> Transfers:
        routes, model, margin = self.routes, self._model, get_fraction_pool_margin(self._weights)
        slot_pool = self.create_pool("flows at once", MAX_RUNNING_FLOWS, 1)
        fraction_pool = self.create_pool("links of running flows", 1 << 28, margin)
        capacity_bps = routes.map_links_to_ports(routes.topology.rate_bps) * (1 - model.headroom)
        entries = FlowEntries(self._weights, slot_pool, fraction_pool)
        filling = WaterFilling(entries, slot_pool, capacity_bps, model.max_rounds)
        return Transfers(filling, slot_pool, recompute_fraction)

    def _run_slice(self, until_ps: int) -> bool:
        engine = self.engine
        for pool in self._pools:
            pool.grow()
        engine.stop_request.is_requested = False
        max_work = _WORK_PER_SLICE + engine.transfers.running_count
        has_due_events = run_events(engine, until_ps, max_work)
        if not has_due_events:
            engine.now_ps = max(engine.now_ps, until_ps)
        update_delivered_bytes(engine, self.now_ps)
        return has_due_events

    def _update_counters(self, now_ps: int) -> LinkTraffic:
        """Update the running flows' counters, and return the traffic of all flows at `now_ps`."""
        completed = self.engine.completed_traffic
        traffic = LinkTraffic(
            bytes=as_array(completed.bytes).copy(), packets=as_array(completed.packets).copy()
        )
        update_running_flow_counters(self.engine, now_ps, traffic)
        return traffic

    def _expand_to_links(self, counters: Span[float]) -> NDArray[np.int64]:
        """Return one integer per port for a `LinkTraffic` field."""
        if self._weights.is_dense:
            row_counters, counters = counters, zeros(float, self._weights.link_count)
            accumulate_rows(self._weights.table, row_counters, counters)
        return as_array(counters).round().astype(np.int64)

    def _get_ack_return_ps(self) -> NDArray[np.int64]:
        if not (self._model.has_acks and self.flows["after_ack"].any()):
            return np.zeros(0, np.int64)
        acks = self.flows.copy()
        acks["src"], acks["dst"] = self.flows["dst"], self.flows["src"]
        acks["bytes"] = max(CONTROL_BYTES - self._network.header_bytes, 1)
        return compute_ideal_times_ps(self._network, acks)

    def _get_first_packet_ps(self) -> NDArray[np.int64]:
        first_packets = self.flows.copy()
        first_packets["bytes"] = np.minimum(self.flows["bytes"], self._network.payload_bytes)
        return compute_ideal_times_ps(self._network, first_packets)


@noinline_kernel
def _sum_rows(table: DenseTable, sums: Span[float]) -> None:
    """Store the sum of each row of `table` in `sums`.

    Fractions have 22 fractional bits, so they are added as integers, which the compiler vectorises.
    """
    for row in range(len(sums)):
        add_row_term(table, row, 1.0)
        quanta = 0
        for fraction in sum_terms(table):
            quanta += int(fraction * 2.0**22)
        sums[row] = quanta / 2.0**22
