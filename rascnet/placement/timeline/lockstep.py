"""Advance the scheduler and the packet engine on one clock.

The engine runs until the next arrival, departure, failure or step, or until a copy ends. The
scheduler then handles that event, and the streams and copies follow its decisions.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl

from rascnet.allocation.policies.co_scheduling import Controller, Observation
from rascnet.allocation.records import NO_INDEX, RUNNING
from rascnet.allocation.reliability.holdings import Holdings
from rascnet.allocation.reliability.migration import Migration
from rascnet.allocation.reliability.recovery import Recovery
from rascnet.allocation.scheduler.driver import SchedulerDriver
from rascnet.allocation.traffic import tabulate_demands
from rascnet.errors import InputError
from rascnet.jit import as_array
from rascnet.placement.failures import build_interval_faults, convert_to_ps, get_detection_delay_ps
from rascnet.placement.offered_traffic import WireParameters, check_operation_count
from rascnet.placement.timeline.copies import CopyFlows
from rascnet.placement.timeline.interval import Interval
from rascnet.placement.timeline.network import TimelineNetwork
from rascnet.placement.timeline.recorder import LatencyRecorder
from rascnet.placement.timeline.tenants import Tenants
from rascnet.scenario.config import Scenario

MAX_ROWS = 50_000_000


class Lockstep:
    def __init__(
        self,
        driver: SchedulerDriver,
        recovery: Recovery,
        interval: Interval,
        wire: WireParameters,
        scenario: Scenario,
        controller: Controller | None,
    ) -> None:
        """`driver` must have been advanced to the start of `interval`."""
        self.problem = problem = recovery.problem
        self.interval, self.now_ps, self._controller = interval, 0, controller
        self._driver, self._recovery, self._migrator = driver, recovery, recovery.migrator
        starts_s, ends_s = (problem.requests[name].to_numpy() for name in ("start_s", "end_s"))
        self.requests = np.flatnonzero((starts_s <= interval.to_s) & (ends_s > interval.from_s))
        """The requests whose lifetime overlaps the interval."""
        if (row_count := len(self.requests) * interval.step_count) > MAX_ROWS:
            raise InputError(
                f"{len(self.requests):,} requests in {interval.step_count:,} steps need "
                f"{row_count:,} rows, which exceeds the maximum of {MAX_ROWS:,}. Increase step"
            )
        faults = build_interval_faults(problem, recovery.outages, interval.from_s, interval.to_s)
        self.network = TimelineNetwork(
            scenario, problem.hardware.topology, faults, self._list_priorities()
        )
        self.recorder = LatencyRecorder(self.network.rpc, interval)
        self.tenants = Tenants(problem, wire, scenario, self.network, self.recorder)
        self.copies = CopyFlows(self._migrator, self.network, problem.copy_priority)
        self.copy_progress: list[tuple[int, Migration, int]] = []
        """The end of each step in ps, with each active migration and its delivered bytes."""
        self._assignments = np.full(len(self.requests), NO_INDEX)
        self._outage_count, self._hit_count = recovery.applied_count, len(recovery.hits)
        self._step_start_ps = 0
        self._link_bytes = np.zeros(2 * problem.hardware.topology.cable_count, np.int64)
        self._changed: set[int] = set()
        self._frozen_until_s: dict[int, float] = {}
        """The requests whose clients have not yet detected a failure."""
        self._paused_until_s: dict[int, float] = {}
        self._unstarted = list(self._migrator.active.values())
        self._migrations = dict(self._migrator.active)
        self._migrator.on_start = self._unstarted.append

    def run(self, on_slice: Callable[[int], None]) -> None:
        """Simulate the interval. `on_slice` receives the engine's time, and may raise to end it."""
        interval, simulation = self.interval, self.network.simulation
        self._follow_scheduler()
        iops = sum(
            spec.demand.rate_bps / spec.model.wire_bits for spec, _ in self.tenants.iter_streams()
        )
        check_operation_count(iops, interval.duration_ps, "Shorten the interval")
        while self._step_start_ps < interval.duration_ps:
            step_end_ps = min(self._step_start_ps + interval.step_ps, interval.duration_ps)
            event_s = self._driver.get_next_event_s()
            event_ps = (
                convert_to_ps(event_s, interval.from_s) if event_s < interval.to_s else math.inf
            )
            until_ps = int(min(step_end_ps, max(event_ps, self.now_ps)))
            while not simulation.engine.ended_count and simulation.advance(until_ps - 1):
                self.now_ps = max(self.now_ps, simulation.now_ps)
                on_slice(self.now_ps)
            if simulation.engine.ended_count:
                self._advance_scheduler(event_s)
                self._complete_migrations()
            elif until_ps == step_end_ps:
                self.now_ps = until_ps
                self._end_step(event_s)
            else:
                self.now_ps = until_ps
                self._driver.advance_to(event_s)
            self._follow_scheduler()
            on_slice(self.now_ps)

    def finish(self) -> None:
        """Record the last partial step, and return the active migrations to the scheduler."""
        if self.now_ps > self._step_start_ps or not self.now_ps:
            self._record_step()
        self._advance_scheduler(self._driver.get_next_event_s())
        self._migrator.on_start = self._migrator.schedule_completion
        self.copies.schedule_remainders()

    def _list_priorities(self) -> set[int]:
        """Return the priorities in use. A single one lets the engine use plain FIFO ports."""
        interval, tiers = self.interval, self.problem.requests["tier"].to_numpy()[self.requests]
        has_outage = any(
            interval.from_s < each.at_s <= interval.to_s for each in self._recovery.outages
        )
        can_migrate = has_outage or self._migrator.active or self._controller
        priorities = set((tiers - 1).tolist()) or {0}
        return priorities | {self.problem.copy_priority} if can_migrate else priorities

    def _advance_scheduler(self, next_event_s: float) -> None:
        """Set the scheduler's clock to the engine's, but keep it before `next_event_s`."""
        time_s = min(self.interval.from_s + self.now_ps / 1e12, math.nextafter(next_event_s, 0))
        self._driver.advance_to(max(time_s, self._driver.cluster.now_s))

    def _complete_migrations(self) -> None:
        for migration in self.copies.pop_finished_migrations():
            self._migrator.complete_migration(migration)
        self._driver.advance_to(self._driver.cluster.now_s)

    def _end_step(self, next_event_s: float) -> None:
        duration_ps, step = self.now_ps - self._step_start_ps, self._record_step()
        if self._controller and self.now_ps < self.interval.duration_ps:
            self._advance_scheduler(next_event_s)
            self._controller(self._build_observation(step, duration_ps))

    def _record_step(self) -> pl.DataFrame:
        step = self.recorder.record_step(self._step_start_ps, self.tenants.list_active_series())
        self.copy_progress += [(self.now_ps, *entry) for entry in self.copies.list_progress()]
        self._step_start_ps = self.now_ps
        return step

    def _build_observation(self, step: pl.DataFrame, duration_ps: int) -> Observation:
        link_bytes = self.network.simulation.get_link_counts(self.now_ps - 1).bytes
        rates_bps = (link_bytes - self._link_bytes) * (8e12 / duration_ps)
        self._link_bytes = link_bytes.copy()
        latencies = step.join(self.recorder.list_series(), "series").select(
            *("row", "class", "operations", "latency_p99_ns"),
            latency_mean_ns=(pl.col("latency_sum_ns") / pl.col("operations")).fill_nan(None),
        )
        accesses = (
            tabulate_demands(spec.demand for spec, _ in self.tenants.iter_streams())
            .join(latencies, ["row", "class"], "left", maintain_order="left")
            .drop("limit_ps")
        )
        return Observation(
            self._driver.cluster.now_s,
            rates_bps / self.problem.hardware.topology.rate_bps,
            accesses,
            {*self._migrator.active, *self._frozen_until_s, *self._paused_until_s},
            self._recovery,
        )

    def _follow_scheduler(self) -> None:
        """Apply to the engine all that the scheduler has changed since the previous call."""
        now_s = self._driver.cluster.now_s
        self._follow_failures(now_s)
        self._follow_assignments()
        self._follow_migrations(now_s)
        for deadlines_s in (self._frozen_until_s, self._paused_until_s):
            for request in [key for key, until_s in deadlines_s.items() if until_s <= now_s]:
                del deadlines_s[request]
                self._changed.add(request)
        for migration in [m for m in self._unstarted if m.request not in self._frozen_until_s]:
            self._unstarted.remove(migration)
            self.copies.start_flows(migration, now_s, self.now_ps)
        self._update_tenants()

    def _follow_failures(self, now_s: float) -> None:
        """Break the streams that use failed hardware, and freeze their requests until detection."""
        recovery, view = self._recovery, self._recovery.view
        outages = recovery.outages[self._outage_count : recovery.applied_count]
        self._outage_count = recovery.applied_count
        hits, self._hit_count = recovery.hits[self._hit_count :], len(recovery.hits)
        if not outages:
            return
        failed_nodes: dict[int, set[int]] = defaultdict(set)
        for hit in hits:
            if (element := recovery.outages[hit.outage].element) < len(view.locations):
                failed_nodes[hit.request].add(view.locations[element][1])
        victims = {hit.request for hit in hits}
        requests = self.tenants.break_streams(
            lambda request, node: not view.is_node_up(node) or node in failed_nodes[request],
            lambda request, src, dst: request in victims and not view.is_reachable(src, dst),
        )
        delay_ps = max(get_detection_delay_ps(self.problem, outage) for outage in outages)
        self._set_deadlines(self._frozen_until_s, requests | victims, now_s + delay_ps / 1e12)

    def _follow_assignments(self) -> None:
        states = as_array(self._driver.scheduler.request_states)[self.requests]
        assignments = np.where(states["status"] == RUNNING, states["assignment"], NO_INDEX)
        self._changed.update(self.requests[assignments != self._assignments].tolist())
        self._assignments = assignments

    def _follow_migrations(self, now_s: float) -> None:
        self.copies.cancel_ended_migrations()
        previous, self._migrations = self._migrations, dict(self._migrator.active)
        self._changed.update(request for request, _ in previous.items() ^ self._migrations.items())
        switching = {
            request
            for request, each in previous.items()
            if each.kind == "live" and each.is_complete
        }
        pause_s = self.problem.migration.pause / 1e12
        self._set_deadlines(self._paused_until_s, switching, now_s + pause_s)

    def _set_deadlines(
        self, deadlines_s: dict[int, float], requests: set[int], until_s: float
    ) -> None:
        if requests:
            deadlines_s |= dict.fromkeys(requests, until_s)
            self._driver.schedule_event(until_s, lambda: None)

    def _update_tenants(self) -> None:
        view = self._recovery.view
        changes: dict[int, Holdings | None] = {}
        suspended = set()
        for request in sorted(self._changed - self._frozen_until_s.keys()):
            assignment, migration = view.get_assignment(request), self._migrations.get(request)
            kind = migration.kind if migration and migration.assignment == assignment else None
            if assignment == NO_INDEX or not view.is_running(assignment):
                changes[request] = None
            elif kind == "restore" or request in self._paused_until_s:
                changes[request] = None
                suspended.add(request)
            elif kind != "live":
                changes[request] = view.get_holdings(assignment)
        self._changed.clear()
        if changes:
            self.tenants.update_requests(changes, suspended, self.now_ps)
