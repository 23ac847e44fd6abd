"""Migrations that take time: the copies of each, and the source capacity that it retains."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rascnet.allocation.model import Problem
from rascnet.allocation.reliability.holdings import ClusterView, Holdings, Location
from rascnet.allocation.reliability.outages import retain_capacity
from rascnet.allocation.scheduler.driver import SchedulerDriver

MigrationKind = Literal["restore", "live", "replica"]
"""`restore` suspends the request, `live` runs it on its old nodes, and `replica` on its new."""
_MAX_CHECKPOINT_CANDIDATES = 64


class Copy(NamedTuple):
    resource: int
    src: int | None
    """None if the source is a checkpoint that no reachable host can supply."""
    dst: int
    quanta: int
    size_bytes: int
    is_from_checkpoint: bool


@dataclass(eq=False)
class Migration:
    """Copies that run concurrently, and share the migration rate in proportion to their sizes."""

    kind: MigrationKind
    request: int
    assignment: int
    """The assignment that receives the data."""
    copies: list[Copy]
    start_s: float
    retained: Counter[int] = field(default_factory=Counter)
    """The quanta, by component, that stay allocated at the sources until the migration ends."""
    end_s: float = math.inf
    """The expected end while the migration is active; infinite if the packet engine decides."""
    is_complete: bool = False

    @property
    def size_bytes(self) -> int:
        return sum(copy.size_bytes for copy in self.copies)


class Migrator:
    """Starts and ends migrations. A request has at most one active migration."""

    def __init__(self, problem: Problem, driver: SchedulerDriver, view: ClusterView) -> None:
        self.migrations: list[Migration] = []
        self.active: dict[int, Migration] = {}
        """By request."""
        self.stale_replicas: dict[int, set[int]] = {}
        """By request, the resources whose replica does not have the data yet."""
        self.rate_bps = problem.migration.get_rate_bps(problem.hardware)
        self.on_start: Callable[[Migration], None] = self.schedule_completion
        self._problem, self._driver, self._view = problem, driver, view
        self._bytes_per_quantum = (
            problem.migration.get_bytes_per_unit(problem.hardware) / problem.quanta_per_unit
        )

    def start_migration(
        self, kind: MigrationKind, request: int, old: Holdings, present: Counter[Location]
    ) -> Migration | None:
        """Copy to the current assignment of `request` the data that is not `present` there.

        `old` is the surviving part of the previous assignment, which has been released. Returns
        None if the request needs no copy, except possibly for a replica.
        """
        assignment = self._view.get_assignment(request)
        new = self._view.get_holdings(assignment)
        copies = list(self._plan_copies(request, present, new.amounts))
        if not copies and kind != "live":
            self._start_replica_copies(request)
            return None
        sources = {(copy.resource, copy.src) for copy in copies if not copy.is_from_checkpoint}
        retained = Counter(
            {
                component: quanta
                for component, quanta in (old.components - new.components).items()
                if kind == "live" or self._view.locations[component] in sources
            }
        )
        now_s = self._driver.cluster.now_s
        return self._activate(Migration(kind, request, assignment, copies, now_s, retained))

    def schedule_completion(self, migration: Migration, size_bytes: float | None = None) -> None:
        """End `migration` after `size_bytes`, by default all its bytes, at the migration rate."""
        size_bytes = migration.size_bytes if size_bytes is None else size_bytes
        migration.end_s = self._driver.cluster.now_s + 8 * size_bytes / self.rate_bps
        self._driver.schedule_event(
            migration.end_s, functools.partial(self._complete_if_due, migration)
        )

    def complete_migration(self, migration: Migration) -> None:
        self.end_migration(migration)
        migration.is_complete = True
        if migration.kind == "replica" or not self._view.is_running(migration.assignment):
            self.stale_replicas.pop(migration.request, None)
        else:
            self._start_replica_copies(migration.request)

    def end_migration(self, migration: Migration) -> None:
        """Release the sources of `migration`, whether or not its copies are complete."""
        del self.active[migration.request]
        migration.end_s = self._driver.cluster.now_s
        self.retain_components(migration.retained, -1)

    def retain_components(self, components: Counter[int], sign: int) -> None:
        """Allocate (`sign` 1) or release (`sign` -1) quanta that belong to no assignment."""
        for component, quanta in components.items():
            retain_capacity(self._driver.scheduler, component, sign * quanta)

    def _activate(self, migration: Migration) -> Migration:
        self.migrations.append(migration)
        self.active[migration.request] = migration
        self.retain_components(migration.retained, 1)
        request_end_s = self._problem.requests["end_s"][migration.request]
        self._driver.schedule_event(request_end_s, functools.partial(self._cancel, migration))
        self.on_start(migration)
        return migration

    def _complete_if_due(self, migration: Migration) -> None:
        is_due = migration.end_s == self._driver.cluster.now_s
        if is_due and self.active.get(migration.request) is migration:
            self.complete_migration(migration)

    def _cancel(self, migration: Migration) -> None:
        if self.active.get(migration.request) is migration:
            self.end_migration(migration)

    def _start_replica_copies(self, request: int) -> None:
        if not (resources := self.stale_replicas.get(request)):
            return
        assignment = self._view.get_assignment(request)
        holdings = self._view.get_holdings(assignment)
        copies = [
            self._create_copy(resource, node, holdings.replica_nodes[resource], quanta, False)
            for (resource, node), quanta in holdings.amounts.items()
            if resource in resources & holdings.replica_nodes.keys()
            and self._bytes_per_quantum[resource]
        ]
        if copies:
            now_s = self._driver.cluster.now_s
            self._activate(Migration("replica", request, assignment, copies, now_s))
        else:
            del self.stale_replicas[request]

    def _plan_copies(
        self, request: int, present: Counter[Location], required: Counter[Location]
    ) -> Iterator[Copy]:
        """Yield copies from the nodes that the request leaves, or else from its checkpoint."""
        surplus = present - required
        for (resource, dst), missing in (required - present).items():
            if not self._bytes_per_quantum[resource]:
                continue
            for (source_resource, src), available in surplus.items():
                quanta = min(missing, available) if source_resource == resource else 0
                if quanta and self._view.is_reachable(src, dst):
                    surplus[resource, src], missing = available - quanta, missing - quanta
                    yield self._create_copy(resource, src, dst, quanta, False)
            if missing:
                checkpoint_node = self._select_checkpoint_node(request, dst)
                yield self._create_copy(resource, checkpoint_node, dst, missing, True)

    def _create_copy(
        self, resource: int, src: int | None, dst: int, quanta: int, is_from_checkpoint: bool
    ) -> Copy:
        size_bytes = max(round(quanta * self._bytes_per_quantum[resource]), 1)
        return Copy(resource, src, dst, quanta, size_bytes, is_from_checkpoint)

    def _select_checkpoint_node(self, request: int, dst: int) -> int | None:
        """Return a working host other than `dst`. Requests are spread over hosts by their index."""
        for hosts in self._view.checkpoint_hosts:
            for offset in range(min(len(hosts), _MAX_CHECKPOINT_CANDIDATES)):
                node = int(hosts[(request + offset) % len(hosts)])
                if node != dst and self._view.is_reachable(node, dst):
                    return node
        return None
