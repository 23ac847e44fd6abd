"""Apply failures and repairs to a running placement, and recover the requests that they hit."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rascnet.allocation.model import Outage, Problem
from rascnet.allocation.records import NO_INDEX, AssignmentListEntry, Chooser
from rascnet.allocation.reliability.holdings import ClusterView, Holdings, Location
from rascnet.allocation.reliability.migration import Migration, Migrator
from rascnet.allocation.reliability.outages import (
    DependencyIndex,
    fail_element,
    repair_element,
    try_move_request,
    update_dependency_index,
)
from rascnet.allocation.scheduler.driver import SchedulerDriver
from rascnet.allocation.scheduler.layout import Layout
from rascnet.errors import InputError
from rascnet.jit import I32, as_array, to_span, zeros


class Hit(NamedTuple):
    """The effect of one outage on one request."""

    outage: int
    request: int
    outcome: str
    """`lost`, `migrated`, `failed over`, `replica lost`, `rerouted` or `copy restarted`."""
    migration: Migration | None
    """The copies that the outage caused."""


class Recovery:
    """Schedules the outages of a problem, in `outages`, and logs their effects in `hits`."""

    def __init__(self, problem: Problem, driver: SchedulerDriver) -> None:
        self.problem, self._driver, self._scheduler = problem, driver, driver.scheduler
        self._chooser, self._elements = self._scheduler.chooser, as_array(driver.cluster.elements)
        self._installed_at_s = self._elements["installed_at_s"].copy()
        self._dependencies = DependencyIndex(
            list_heads=to_span(I32, np.full(len(self._elements), NO_INDEX)),
            entries=zeros(AssignmentListEntry, 2 * len(self._elements)),
        )
        self.view = ClusterView(problem, self._scheduler)
        self.migrator = Migrator(problem, driver, self.view)
        self.hits: list[Hit] = []
        self.cluster, self.applied_count = driver.cluster, 0
        """`applied_count` is the number of `outages` that have begun."""
        self.outages = self._list_outages()
        for at_s, group in itertools.groupby(enumerate(self.outages), lambda item: item[1].at_s):
            indices = [index for index, _ in group]
            driver.schedule_event(at_s, functools.partial(self._fail_elements, indices))

    def _list_outages(self) -> list[Outage]:
        """Return all outages in time order, and schedule the age resets of random failures."""
        problem = self.problem
        outages = [outage for failure in problem.chosen_failures for outage in failure.outages]
        if self._chooser.is_offline and any(each.at_s <= problem.period_s[0] for each in outages):
            raise InputError(
                "the policy does not plan for failed hardware. Set at= of --fail later than the "
                f"requests' start at {problem.period_s[0]:g} s, or use another policy"
            )
        if problem.failures.is_enabled and not problem.is_batch:
            from rascnet.allocation.reliability.failure_process import FailureProcess

            process = FailureProcess(problem, self._elements)
            outages += process.outages
            for time_s, element in process.renewals:
                self._driver.schedule_event(time_s, functools.partial(self._reset_age, element))
        return sorted(outages, key=lambda outage: outage.at_s)

    def restore_hardware(self) -> None:
        """Undo all failures after the run, so that the cluster can be used for another."""
        for element in np.flatnonzero(self.view.outage_counts).tolist():
            repair_element(self._scheduler, element)
        self._elements["installed_at_s"] = self._installed_at_s
        self._scheduler.chooser = self._chooser

    def move_request(
        self, request: int, resources: Collection[int], src: int, dst: int
    ) -> Migration | None:
        """Start a live migration of what `request` has of `resources` on node `src` to node `dst`.

        Returns None, and changes nothing, if that would violate a limit or move nothing.
        """
        assignment = self.view.get_assignment(request)
        if (
            assignment == NO_INDEX
            or request in self.migrator.active
            or not self.view.is_running(assignment)
        ):
            return None
        old, amounts = self.view.get_holdings(assignment), Counter[Location]()
        for (resource, node), quanta in old.amounts.items():
            amounts[resource, dst if node == src and resource in resources else node] += quanta
        layout = self.view.build_layout(amounts, old.replica_nodes, can_add_nodes=False)
        self._driver.resize_logs()
        if amounts == old.amounts or not try_move_request(self._scheduler, request, layout):
            return None
        self._mark_stale_replicas(request, old.replica_nodes)
        return self.migrator.start_migration("live", request, old, old.amounts)

    def _reset_age(self, element: int) -> None:
        self._elements["installed_at_s"][element] = self.cluster.now_s

    def _repair_element(self, element: int) -> None:
        self.view.outage_counts[element] -= 1
        if not self.view.outage_counts[element]:
            repair_element(self._scheduler, element)

    def _fail_elements(self, outage_indices: list[int]) -> None:
        """Apply simultaneous outages together, so that no request migrates to one of them."""
        if self._chooser.is_offline:
            self._scheduler.chooser = Chooser()
        self.applied_count += len(outage_indices)
        victims: dict[int, int] = {}
        broken: dict[Migration, int] = {}
        for index in outage_indices:
            victims |= dict.fromkeys(self._fail_element(self.outages[index]), index)
            broken = (
                dict.fromkeys(filter(self._is_broken, self.migrator.active.values()), index)
                | broken
            )
        for migration in broken:
            self.migrator.end_migration(migration)
        aborted = {migration.request: migration for migration in broken}
        if self.problem.failures.migrate and self.problem.migration.size:
            self._recover_requests(victims, aborted)
        else:
            self._replace_requests(victims)
        for migration, index in broken.items():
            if migration.request not in victims and self.view.is_running(migration.assignment):
                holdings = self.view.get_holdings(migration.assignment)
                present = holdings.amounts - _list_pending_amounts(migration)
                restarted = self.migrator.start_migration(
                    "restore", migration.request, holdings, present
                )
                self.hits.append(Hit(index, migration.request, "copy restarted", restarted))

    def _fail_element(self, outage: Outage) -> list[int]:
        """Apply `outage`, and return the requests that it interrupts, in the order of recovery."""
        scheduler, dependencies = self._scheduler, self._dependencies
        repair = functools.partial(self._repair_element, outage.element)
        self._driver.schedule_event(outage.repair_s, repair)
        self.view.outage_counts[outage.element] += 1
        if self.view.outage_counts[outage.element] > 1:
            return []
        while not update_dependency_index(scheduler, dependencies):
            dependencies.resize("entries", 2 * len(dependencies.entries))
        can_migrate = self.problem.failures.migrate
        count = fail_element(scheduler, dependencies, outage.element, can_migrate)
        victims = as_array(scheduler.victims)[:count][::-1]
        tiers = as_array(scheduler.cluster.requests)["tier"][victims]
        return list(victims[np.argsort(tiers, kind="stable")].tolist())

    def _is_broken(self, migration: Migration) -> bool:
        """Return True if a source of `migration` has failed or is cut off from its destination."""
        view = self.view
        return not all(map(view.is_component_up, migration.retained)) or not all(
            copy.src is None or view.is_reachable(copy.src, copy.dst) for copy in migration.copies
        )

    def _replace_requests(self, victims: dict[int, int]) -> None:
        """Place `victims` again without any copy, unless they have been ended as lost."""
        for request, outage in victims.items():
            if self.problem.failures.migrate:
                self._driver.place_displaced_request()
            is_running = self.view.is_running(self.view.get_assignment(request))
            self.hits.append(Hit(outage, request, "migrated" if is_running else "lost", None))

    def _recover_requests(self, victims: dict[int, int], aborted: dict[int, Migration]) -> None:
        """Recover `victims` in order. Each retains its surviving data until its own turn."""
        surviving = {
            request: self.view.get_holdings(self.view.get_assignment(request), only_surviving=True)
            for request in victims
        }
        for holdings in surviving.values():
            self.migrator.retain_components(holdings.components, 1)
        for request, outage in victims.items():
            self.migrator.retain_components(surviving[request].components, -1)
            outcome = self._recover_request(request, surviving[request], aborted.get(request))
            migration = self.migrator.active.get(request)
            is_new = migration and migration.start_s == self.cluster.now_s
            self.hits.append(Hit(outage, request, outcome, migration if is_new else None))

    def _recover_request(self, request: int, surviving: Holdings, aborted: Migration | None) -> str:
        """Place displaced `request` again, start its copies, and return the outcome."""
        view, migrator = self.view, self.migrator
        old_assignment, active = view.get_assignment(request), migrator.active.get(request)
        old, present = view.get_holdings(old_assignment), surviving.amounts
        if (unfinished := active or aborted) and unfinished.assignment == old_assignment:
            present = present - _list_pending_amounts(unfinished)
        stale = migrator.stale_replicas.get(request, set())
        replica_nodes = {
            resource: node
            for resource, node in surviving.replica_nodes.items()
            if resource not in stale
        }
        kept = Counter(
            {key: quanta for key, quanta in old.amounts.items() if view.is_node_up(key[1])}
        )
        promoted = self._list_promotions(old, present, replica_nodes)
        for resource, node in promoted.items():
            kept, present = (
                _replace_resource(each, old, resource, node) for each in (kept, present)
            )
            del replica_nodes[resource]
        if not self._try_place(request, kept, surviving.replica_nodes):
            if active:
                migrator.end_migration(active)
            return "lost"
        new = view.get_holdings(view.get_assignment(request))
        is_unchanged = (
            new.amounts == surviving.amounts and new.replica_nodes == surviving.replica_nodes
        )
        if active and is_unchanged and active.assignment == old_assignment:
            active.assignment = view.get_assignment(request)
            return "rerouted"
        if active:
            migrator.end_migration(active)
        self._mark_stale_replicas(request, replica_nodes)
        if migrator.start_migration("restore", request, surviving, present):
            return "migrated"
        if promoted:
            return "failed over"
        if new.amounts != old.amounts:
            return "migrated"
        return "rerouted" if new.replica_nodes == old.replica_nodes else "replica lost"

    def _list_promotions(
        self, old: Holdings, present: Counter[Location], replica_nodes: dict[int, int]
    ) -> dict[int, int]:
        """Return the node of each usable replica whose resource has lost data or is cut off."""
        (_, primary_node), view = next(iter(old.amounts)), self.view
        return {
            resource: replica_nodes[resource]
            for (resource, node), quanta in old.amounts.items()
            if resource in replica_nodes
            and (
                present[resource, node] < quanta
                or (
                    not view.is_reachable(node, primary_node)
                    and view.is_reachable(replica_nodes[resource], primary_node)
                )
            )
        }

    def _try_place(
        self, request: int, kept: Counter[Location], replica_nodes: dict[int, int]
    ) -> bool:
        """Place `request`, on the nodes in `kept` if possible. Return False if it is lost."""
        chooser = self._scheduler.chooser
        selects_nodes = chooser.allows_fallback or not getattr(chooser, "place_request", None)
        self._scheduler.target_layout = self.view.build_layout(kept, replica_nodes, selects_nodes)
        self._scheduler.target_layout.can_omit_replicas = True
        self._driver.place_displaced_request()
        self._scheduler.target_layout = Layout()
        return self.view.is_running(self.view.get_assignment(request))

    def _mark_stale_replicas(self, request: int, current_nodes: dict[int, int]) -> None:
        """Record the replicas of `request` that are not on `current_nodes`, which have the data."""
        replica_nodes = self.view.get_holdings(self.view.get_assignment(request)).replica_nodes
        self.migrator.stale_replicas[request] = {
            resource
            for resource, node in replica_nodes.items()
            if current_nodes.get(resource) != node
        }


def _list_pending_amounts(migration: Migration) -> Counter[Location]:
    """Return the quanta that `migration` has yet to deliver, except to replicas."""
    pending = Counter[Location]()
    for copy in migration.copies if migration.kind != "replica" else ():
        pending[copy.resource, copy.dst] += copy.quanta
    return pending


def _replace_resource(
    amounts: Counter[Location], old: Holdings, resource: int, node: int
) -> Counter[Location]:
    """Return `amounts` with the entire demand of `old` for `resource` on `node`."""
    demand = sum(quanta for (index, _), quanta in old.amounts.items() if index == resource)
    others = {key: quanta for key, quanta in amounts.items() if key[0] != resource}
    return Counter(others | {(resource, node): demand})
