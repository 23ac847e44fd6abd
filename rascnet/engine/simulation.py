"""Allocate the packet engine's state, and drive its event loop from Python."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.counters import read_flow_counts, revert_later_states
from rascnet.engine.events.calendar_queue import CalendarQueue
from rascnet.engine.events.event_heap import MAX_INSERTS_PER_EVENT
from rascnet.engine.events.sorting import MAX_PACKETS, MAX_WIDTH_BITS
from rascnet.engine.events.tuning import count_event_slots, tune_bucket_width
from rascnet.engine.faults import FaultSchedule
from rascnet.engine.flow_records import FINISHED, Flow
from rascnet.engine.flow_table import build_flow_table
from rascnet.engine.loop import schedule_next_start
from rascnet.engine.monitors.watchdog import Watchdog, check_for_deadlock
from rascnet.engine.parallel.drivers import Driver
from rascnet.engine.parallel.layout import Layout, LayoutSummary, choose_layout, get_lookahead_ps
from rascnet.engine.parallel.merging import has_remote_dependency
from rascnet.engine.paths import MAX_CACHED_HOPS
from rascnet.engine.persistent import resize_persistent_table
from rascnet.engine.port_configuration import PortConfiguration
from rascnet.engine.programs.declared_state import DeclaredState, allocate_declared_spans
from rascnet.engine.programs.setup import configure_programs
from rascnet.engine.reassembly import MAX_BITMAP_WORDS
from rascnet.engine.records import NEVER, EgressPort, Program, Stack
from rascnet.engine.scales import FabricScales
from rascnet.engine.settings import Settings
from rascnet.engine.state import (
    END_OF_STARTS,
    Engine,
    InvalidValue,
    get_window_end_ps,
)
from rascnet.engine.switch.flow_queues import rebuild_flow_queues
from rascnet.engine.switch.pifo import create_pifo
from rascnet.engine.switch.scheduled import dequeue_all_due_packets
from rascnet.engine.switch.setup import (
    LinkCounts,
    create_ports,
    get_full_packet_ps,
    read_link_counts,
    set_loss_probabilities,
    set_thresholds,
)
from rascnet.engine.validation import check_reported_values
from rascnet.errors import InputError
from rascnet.jit import I32, as_array, to_span, zeros
from rascnet.jit.cache import get_loading_seconds
from rascnet.runtime.pool import Pool, SlotQueue, StopRequest
from rascnet.topology.forwarding_table import Routes

MAX_RUNNING_FLOWS = 1 << 25
_SLICE_SECONDS = 0.03
_FIRST_SLICE_EVENTS = 1 << 12
_MAX_UNTUNED_EVENTS = 1 << 18
"""A run that is paused often is tuned no more often than one that is not."""


class Simulation:
    """One run of the packet engine: install stacks, call `load_flows`, then `advance`."""

    def __init__(self, routes: Routes, settings: Settings) -> None:
        self.routes, self.settings = routes, settings
        self.seconds = 0.0
        """The wall time spent simulating, excluding compilation."""
        self.stop_request = StopRequest()
        self._pools: list[Pool] = []
        self._slice_events, self._untuned_events = _FIRST_SLICE_EVENTS, 0
        self._min_tuning_events = _FIRST_SLICE_EVENTS
        self.engine = engine = Engine(
            stop_request=self.stop_request,
            routes=routes,
            hosts_forward=routes.topology.hosts_forward,
            seed=settings.seed,
            lookahead_ps=get_lookahead_ps(routes.topology, settings),
            switching=settings.switching,
            mtu_bytes=settings.mtu_bytes,
            header_bytes=settings.header_bytes,
            ended_flows=zeros(I32, MAX_INSERTS_PER_EVENT),
            shared_bytes=settings.features.shared_bytes,
            calendar=CalendarQueue(self.stop_request),
            egress_port=EgressPort(),
            invalid_value=InvalidValue(),
            route_pool=self.create_pool("hops of running flows", 1 << 30, 2 * MAX_CACHED_HOPS + 2),
            route_scratch=zeros(I32, 2 * MAX_CACHED_HOPS + 2),
            message_pool=self.create_pool("queued messages", 4 * MAX_RUNNING_FLOWS, margin=32),
            persistent_pool=self.create_pool("persistent connections", 2 * MAX_RUNNING_FLOWS, 16),
            connection_pool=self.create_pool("flows at once", MAX_RUNNING_FLOWS, margin=16),
            bitmap_pool=self.create_pool("words of reorder buffer", 1 << 30, MAX_BITMAP_WORDS),
        )
        engine.route_pool.attach(engine, "cached_routes")
        for field in ("connections", "receivers"):
            engine.connection_pool.attach(engine, field)
        engine.message_pool.attach(engine, "messages")
        engine.persistent_pool.attach(engine, "persistent_connections")
        resize_persistent_table(engine, 1)
        engine.bitmap_pool.attach(engine, "bitmaps")
        create_ports(engine)
        set_loss_probabilities(engine, settings.features.loss)
        engine.active_lists = zeros(SlotQueue, len(engine.nics))
        self.scales = FabricScales(engine, settings)
        engine.calendar.set_bucket_width(self._get_initial_width_bits())
        self.driver, self.watchdog = Driver(engine), Watchdog()
        self.faults = FaultSchedule(
            engine, settings.faults, self.grow_pools, lambda port: self.driver.get_port_engine(port)
        )
        self.stacks: list[Stack] = []
        self.ports = PortConfiguration(engine, settings, self.scales, self.faults, self.stacks)
        self.merge_reason = None if engine.lookahead_ps else "a link or its credits have no latency"
        """The reason why the run must have a single partition, if any."""
        self._end_ps: int | None = None
        self.on_reroute: list[Callable[[], None]] = []
        """Called when routes, or `faults.known_bps`, have changed."""
        self.on_growth: list[Callable[[], None]] = []
        self.describe_flow: Callable[[int], str] = "flow {}".format
        """Names a flow row in an error."""

    def set_scheduler(self, program: Program) -> None:
        """Run `program` on the packets of all stacks. Call it before they are installed."""
        self.engine.scheduler = program
        allocate_declared_spans(self.engine, program)
        if hasattr(program, "rank"):
            self.engine.pifo = create_pifo(
                self.engine, self.create_pool("queued packets", MAX_PACKETS)
            )
        elif hasattr(program, "rank_sender") or program.keeps_flow_order:
            raise InputError("rank_sender and keeps_flow_order need a rank hook. Set rank")

    def allocate_declared_state(self, stack: Stack) -> None:
        """Allocate the arrays that the schemes of `stack` declare, unless that has been done."""
        if "cleared_records" not in vars(stack):
            self.on_growth.append(DeclaredState(self.engine, stack).update_addresses)

    def _prepare_stacks(self, stacks: list[Stack]) -> None:
        for stack in stacks:
            self.allocate_declared_state(stack)
        configure_programs(self.engine, stacks, self.scales)

    def create_pool(
        self, description: str, max_slots: int, margin: int = MAX_INSERTS_PER_EVENT
    ) -> Pool:
        """Return a pool that grows up to `max_slots`. `description` names its slots in errors."""
        self._pools.append(Pool(self.stop_request, description, margin, max_slots))
        return self._pools[-1]

    def merge_partitions(self, reason: str) -> None:
        """Run all nodes as one partition, in which state may cross nodes with no delay.

        Call it before `load_flows`. The summary shows `reason`.
        """
        self.merge_reason, self.engine.lookahead_ps = self.merge_reason or reason, 0

    def load_flows(
        self, stacks: list[Stack], flows: NDArray[Any], dependencies: NDArray[np.int64]
    ) -> None:
        """Load the `Flow` records in `flows`. See `build_flow_table` for `dependencies`."""
        engine = self.engine
        self._prepare_stacks(stacks)
        self.stacks += stacks
        engine.stacks = to_span(Stack, stacks)
        engine.flows, engine.start_order, engine.dependents = build_flow_table(flows, dependencies)
        self.ports.configure(flows)
        if has_remote_dependency(stacks, flows, dependencies):
            self.merge_partitions("a flow starts after an event at another host, with no delay")
        layout = Layout(np.zeros(self.routes.topology.node_count, np.int64), 1)
        if not self.merge_reason:
            layout = choose_layout(self.routes.topology, self.settings, flows)
        if layout.partition_count > 1:
            self._start_workers(layout)
        self.set_foreground_flows(flows["is_foreground"])
        self._schedule_first_starts(layout)

    def _start_workers(self, layout: Layout) -> None:
        from rascnet.engine.parallel.team import TeamDriver  # A small run does not import threads.

        if self.settings.has_clients and layout.worker_count > 1:
            self.engine.sender_counts = zeros(Flow, len(self.flows))
        for pool in self._pools:
            pool.margin *= layout.worker_count
        self.driver = TeamDriver(self.engine, self.stacks, layout, not self.settings.thread_count)
        self.grow_pools()

    def _schedule_first_starts(self, layout: Layout) -> None:
        """Split the start order by partition, and schedule the first start of each part."""
        rows = as_array(self.engine.start_order)
        if layout.partition_count > 1:
            partitions = layout.partition_of_node[self.flows["src"][rows]]
            ends = np.cumsum(np.bincount(partitions))[:-1]
            rows = np.insert(rows[np.argsort(partitions, kind="stable")], ends, END_OF_STARTS)
            self.engine.start_order = to_span(I32, rows)
        for position in (0, *(np.flatnonzero(rows == END_OF_STARTS) + 1).tolist()):
            schedule_next_start(self.driver.engines[0], position)
            if self.driver.engines[0].stop_request.needs_growth:
                self.grow_pools()

    def add_stack(self, stack: Stack) -> int:
        """Append `stack` and return its index."""
        self.stacks.append(stack)
        self._prepare_stacks([stack])
        self.engine.stacks = to_span(Stack, self.stacks)
        return len(self.stacks) - 1

    @property
    def has_lossy_links(self) -> bool:
        """Whether links can lose packets: at random, by failing, or in the scheduler's hook."""
        has_random_loss = len(self.engine.loss_probabilities) and not self.settings.credits
        has_drop_hook = hasattr(getattr(self.engine, "scheduler", None), "on_enqueue")
        return bool(has_random_loss or self.settings.faults or has_drop_hook)

    def summarise_ports(self) -> dict[str, Any]:
        return self.ports.summarise()

    def set_foreground_flows(self, is_foreground: NDArray[np.bool_]) -> None:
        """Make the run end when all flows selected by `is_foreground` have ended."""
        self.flows["is_foreground"] = is_foreground
        for engine in self.driver.engines:
            engine.foreground_count = 0
        engine.foreground_count = int(np.sum(is_foreground & (self.flows["state"] < FINISHED)))

    @property
    def flows(self) -> NDArray[Any]:
        return as_array(self.engine.flows)

    @property
    def now_ps(self) -> int:
        """The time of the latest event or, once the foreground flows have ended, the run's end."""
        return self.driver.now_ps if self._end_ps is None else self._end_ps

    @property
    def foreground_count(self) -> int:
        return self.driver.foreground_count

    @property
    def delivered_bytes(self) -> int:
        return sum(engine.delivered_bytes for engine in self.driver.engines)

    def advance(self, until_ps: int, max_events: int | None = None) -> bool:
        """Run one slice of about 30 ms. Return False once no event is due by `until_ps`.

        Raises StallError if the flows can never finish.
        """
        pause_ps = min(self.faults.due_ps, self.watchdog.due_ps)
        stop_ps, had_foreground = min(until_ps, pause_ps - 1), self.foreground_count
        self._end_ps = None
        if self._run_slice(stop_ps, max_events or self._slice_events):
            if self.engine.lookahead_ps and had_foreground and not self.foreground_count:
                self._finish_window(stop_ps)
            return True
        if pause_ps > until_ps:
            return False
        if pause_ps == self.faults.due_ps:
            self.run_timed(self._apply_link_change)
        else:
            self.run_timed(lambda: self.watchdog.check_progress(self.driver))
        return True

    def _finish_window(self, until_ps: int) -> None:
        """Complete the window in which the last foreground flow ended, as other partitions do."""
        end_ps = max(engine.last_end_ps for engine in self.driver.engines)
        until_ps = min(until_ps, get_window_end_ps(self.engine, end_ps) - 1)
        while self._run_slice(until_ps, self._slice_events):
            pass
        self._dequeue_due_packets(until_ps)
        self._end_ps = end_ps

    def _apply_link_change(self) -> None:
        if self.faults.apply_next_change():
            for callback in self.on_reroute:
                callback()
        set_thresholds(self.engine, self.scales, self.stacks)

    def _run_slice(self, until_ps: int, event_count: int) -> bool:
        start_seconds = time.perf_counter() - get_loading_seconds()
        needs_growth = any(engine.stop_request.needs_growth for engine in self.driver.engines)
        if needs_growth or self._untuned_events >= self._min_tuning_events:
            self.grow_pools()
        result = self.driver.run_slice(until_ps, event_count)
        seconds = time.perf_counter() - get_loading_seconds() - start_seconds
        self.seconds += seconds
        check_reported_values(self.driver.engines, self.describe_flow)
        if result.is_full:
            self._slice_events = (
                2 * event_count if seconds < _SLICE_SECONDS else max(event_count // 2, 1)
            )
        self._untuned_events += result.event_count
        self.watchdog.count_events(result.event_count, self.driver.now_ps)
        return result.has_more

    def run_timed(self, function: Callable[[], Any]) -> Any:
        """Return the result of `function`, and add its wall time to `seconds`."""
        start_seconds = time.perf_counter() - get_loading_seconds()
        result = function()
        self.seconds += time.perf_counter() - get_loading_seconds() - start_seconds
        return result

    def get_occupancy_ps(self, now_ps: int) -> NDArray[np.int64]:
        """Return, per port, the time needed to transmit its queued packets."""
        ports = as_array(self.engine.ports)
        in_service_ps = np.maximum(
            ports["busy_until_ps"] - now_ps, -ports["queued_ps"] * self.engine.has_lazy_ports
        )
        return np.asarray(in_service_ps + ports["queued_ps"])

    @property
    def pending_event_count(self) -> int:
        return sum(map(count_event_slots, self.driver.calendars))

    def check_for_deadlock(self) -> None:
        check_for_deadlock(self.driver)

    def get_flow_progress(self) -> NDArray[Any]:
        return self.flows

    def get_flow_counts(self) -> NDArray[Any]:
        flows = read_flow_counts(self.driver)
        return flows if self._end_ps is None else revert_later_states(flows, self._end_ps)

    def get_link_counts(self, end_ps: int) -> LinkCounts:
        self._dequeue_due_packets(end_ps)
        return read_link_counts(self.engine, self.driver.list_pending_events(), end_ps)

    def _dequeue_due_packets(self, now_ps: int) -> None:
        buffers = as_array(self.engine.buffers)
        is_lazy = (buffers["lazy_dequeue_limit"] > 0) | buffers["defers_to_window_end"]
        for worker, engine in enumerate(self.driver.engines if self.engine.has_lazy_ports else ()):
            ports = to_span(int, np.flatnonzero(is_lazy & (self.driver.worker_of_port == worker)))
            while not dequeue_all_due_packets(engine, ports, now_ps):
                self.grow_pools()

    def summarise_layout(self) -> LayoutSummary:
        driver = self.driver
        return LayoutSummary(len(driver.engines), driver.partition_count, self.merge_reason)

    def grow_pools(self) -> None:
        engines, calendars = self.driver.engines, self.driver.calendars
        packet_count = sum(calendar.pool.used_count for calendar in calendars)
        self._min_tuning_events = max(self._min_tuning_events, 2 * packet_count)
        if self.settings.width_bits is None and self._untuned_events >= self._min_tuning_events:
            for calendar in calendars:
                tune_bucket_width(calendar, self._untuned_events // len(calendars))
            self._min_tuning_events = min(2 * self._untuned_events, _MAX_UNTUNED_EVENTS)
            self._untuned_events = 0
        for calendar in calendars:
            calendar.grow()
        for pool in self._pools:
            pool.grow()
        resize_persistent_table(self.engine, len(engines))
        for engine in engines:
            if engine.free_flow_queue_count < 0:
                rebuild_flow_queues(engine)
        for callback in self.on_growth:
            callback()
        for engine in (self.engine, *engines):
            engine.stop_request.is_requested = engine.stop_request.needs_growth = False

    def _get_initial_width_bits(self) -> int:
        if self.settings.width_bits is not None:
            return self.settings.width_bits
        full_ps = get_full_packet_ps(self.engine)[self.routes.port_of_link]
        min_hop_ps = (self.routes.topology.latency_ps + full_ps // 32).min(initial=NEVER)
        return min(max(int(min_hop_ps).bit_length() - 1, 0), MAX_WIDTH_BITS)
