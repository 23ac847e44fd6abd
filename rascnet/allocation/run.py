"""Simulate the requests of a `Problem` under one policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.cluster import build_cluster, build_records
from rascnet.allocation.model import Outage, Problem
from rascnet.allocation.records import NO_INDEX, AssignmentListEntry, Chooser, Cluster, Ranking
from rascnet.allocation.scheduler.driver import ProgressCallback as ProgressCallback
from rascnet.allocation.scheduler.driver import SchedulerDriver
from rascnet.allocation.scheduler.layout import Layout
from rascnet.allocation.scheduler.ranking import rank_all_nodes
from rascnet.allocation.scheduler.request_state import RequestState, Scheduler
from rascnet.allocation.scheduler.tier_usage import TierUsage
from rascnet.jit import I32, as_array, to_span, zeros

if TYPE_CHECKING:
    from rascnet.allocation.reliability.migration import Migration
    from rascnet.allocation.reliability.recovery import Hit, Recovery

Installer = Callable[[Problem, Cluster], Chooser]


@dataclass(frozen=True)
class Allocation:
    """The complete log of a run. The arrays contain the records defined in `records.py`."""

    problem: Problem
    request_states: NDArray[Any]
    assignments: NDArray[Any]
    component_grants: NDArray[Any]
    paths: NDArray[Any]
    path_links: NDArray[np.int32]
    install: Installer
    order: NDArray[np.int64] | None
    """With `install`, the arguments with which an `AllocationRun` repeats this run."""
    outages: Sequence[Outage] = ()
    hits: Sequence["Hit"] = ()
    migrations: Sequence["Migration"] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    """Entries that the policy adds to the summary."""

    @property
    def accepted_count(self) -> int:
        return int((self.request_states["assignment"] != NO_INDEX).sum())

    @property
    def worst_hazard(self) -> float:
        return float(self.assignments["hazard"].max(initial=0))


class AllocationRun:
    def __init__(
        self,
        problem: Problem,
        install: Installer,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.problem, self.install, self.progress = problem, install, progress
        self.cluster = cluster = build_cluster(problem)
        tier_count = len(problem.plan.common.slo) if problem.plan else 1
        requests = as_array(cluster.requests)
        self.scheduler = Scheduler(
            cluster=cluster,
            chooser=install(problem, cluster),
            target_layout=Layout(),
            arrivals=to_span(I32, np.argsort(requests["start_s"], kind="stable")),
            departures=to_span(I32, np.argsort(requests["end_s"], kind="stable")),
            tier_count=tier_count,
            has_plan=problem.plan is not None,
            quota=to_span(int, _compute_quotas(problem)),
            running_demand=zeros(int, tier_count * cluster.resource_count),
            victims=zeros(I32, len(requests)),
        )

    def simulate_requests(self, order: NDArray[np.int64] | None = None) -> Allocation:
        """Run until all requests have ended. A batch can be rerun with another arrival `order`."""
        self.start_run(order)
        return self.finish_run()

    def start_run(self, order: NDArray[np.int64] | None = None) -> SchedulerDriver:
        """Reset the cluster, and return the driver that advances it."""
        problem, cluster, scheduler = self.problem, self.cluster, self.scheduler
        request_count = len(problem.requests)
        self_links = np.arange(request_count + 2 * scheduler.tier_count + 1)
        scheduler.request_states = build_records(
            RequestState, len(self_links), next=self_links, previous=self_links, assignment=NO_INDEX
        )
        scheduler.arrival_count = scheduler.departure_count = 0
        cluster.assignment_count = cluster.path_link_count = 0
        scheduler.retry_tier, cluster.now_s = scheduler.tier_count, problem.period_s[0]
        as_array(cluster.assignments)[:1].view(np.uint8).fill(0)
        if order is not None:
            scheduler.arrivals = to_span(I32, order)
        if scheduler.has_plan:
            scheduler.tier_usage = _build_tier_usage(cluster, scheduler.tier_count)
        rank_all_nodes(scheduler.chooser, cluster)
        self._order, self._driver = order, SchedulerDriver(scheduler, self.progress)
        self._recovery: Recovery | None = None
        if problem.chosen_failures or (problem.failures.is_enabled and not problem.is_batch):
            self.enable_recovery()
        return self._driver

    def enable_recovery(self) -> "Recovery":
        """Return the handler of the current run's failures and migrations."""
        from rascnet.allocation.reliability.recovery import Recovery

        self._recovery = self._recovery or Recovery(self.problem, self._driver)
        return self._recovery

    def finish_run(self) -> Allocation:
        """Run until all requests have ended, and return the log."""
        self._driver.advance_to(np.inf)
        lengths = self._driver.get_log_lengths()
        logs = {name: getattr(self.cluster, name)[:length] for name, length in lengths.items()}
        if self._order is not None:
            logs = {name: log.copy() for name, log in logs.items()}
        problem, states = self.problem, as_array(self.scheduler.request_states)
        if recovery := self._recovery:
            recovery.restore_hardware()
            migrations = recovery.migrator.migrations
            logs |= {"outages": recovery.outages, "hits": recovery.hits, "migrations": migrations}
            if problem.chosen_failures and migrations:
                last_s = max(migration.end_s for migration in migrations)
                problem = replace(problem, min_end_s=max(problem.min_end_s, last_s))
        states = states[: len(problem.requests)]
        return Allocation(problem, states, install=self.install, order=self._order, **logs)


def _build_tier_usage(cluster: Cluster, tier_count: int) -> TierUsage:
    """Return the tier usage of an idle `cluster`."""
    host_count, idle_ranking = len(cluster.hosts), cluster.idle_ranking
    return TierUsage(
        tier_count=tier_count,
        used=zeros(int, len(cluster.node_resources) * tier_count),
        list_heads=to_span(I32, np.full(host_count * tier_count, NO_INDEX)),
        list_entries=zeros(AssignmentListEntry, len(cluster.component_grants)),
        max_free_by_tier=to_span(int, np.tile(as_array(idle_ranking.max_free), tier_count)),
        ranking=Ranking(
            leaf_count=idle_ranking.leaf_count,
            column_count=idle_ranking.column_count,
            leaf_by_node=idle_ranking.leaf_by_node,
            entries=idle_ranking.entries,
            stack=idle_ranking.stack,
        ),
        stale_nodes=zeros(I32, host_count),
        is_stale=zeros(bool, host_count),
    )


def _compute_quotas(problem: Problem) -> NDArray[np.int64]:
    raw_capacity = problem.hardware.total_capacity
    return problem.convert_to_quanta(
        problem.plan.compute_quotas(raw_capacity) if problem.plan else np.zeros(len(raw_capacity))
    )
