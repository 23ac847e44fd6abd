"""Run the copies of migrations as flows, so that the network decides when each migration ends."""

import math
from dataclasses import dataclass, field

from rascnet.allocation.reliability.migration import Migration, Migrator
from rascnet.placement.timeline.network import TimelineNetwork


@dataclass
class _Transfer:
    remaining_fraction: float
    """The fraction of each copy that had not been sent when the timeline took it over."""
    rows: list[int] = field(default_factory=list)
    pending_count: int = 0


class CopyFlows:
    def __init__(self, migrator: Migrator, network: TimelineNetwork, priority: int) -> None:
        self._migrator, self._network, self._priority = migrator, network, priority
        self._transfers: dict[Migration, _Transfer] = {}
        self._migration_by_row: dict[int, Migration] = {}
        self._ended: list[tuple[Migration, int]] = []
        """The migrations that have ended in the current step, with their delivered bytes."""
        self.incomplete_count = 0
        """The number of copies that ended without all their data."""

    def start_flows(self, migration: Migration, now_s: float, now_ps: int) -> None:
        """Start the copies of `migration`, or their remainder if it has a scheduled end.

        A migration with no data, or with a copy that has no source, keeps the nominal rate.
        """
        if self._migrator.active.get(migration.request) is not migration:
            return
        if not migration.copies or any(copy.src is None for copy in migration.copies):
            if migration.end_s == math.inf:
                self._migrator.schedule_completion(migration)
            return
        nominal_s = 8 * migration.size_bytes / self._migrator.rate_bps
        transfer = _Transfer(min((migration.end_s - now_s) / nominal_s, 1))
        self._transfers[migration], migration.end_s = transfer, math.inf
        for copy in migration.copies:
            assert copy.src is not None
            size_bytes = math.ceil(copy.size_bytes * transfer.remaining_fraction)
            rate_bps = self._migrator.rate_bps * copy.size_bytes / migration.size_bytes
            row = self._network.add_copy(
                copy.src, copy.dst, size_bytes, rate_bps, self._priority, now_ps
            )
            transfer.rows.append(row)
            transfer.pending_count += 1
            self._migration_by_row[row] = migration

    def pop_finished_migrations(self) -> list[Migration]:
        """Return the migrations whose last flow has ended since the previous call."""
        finished = []
        for row, is_finished in self._network.pop_ended_copies():
            migration = self._migration_by_row.pop(row)
            self.incomplete_count += not is_finished
            self._transfers[migration].pending_count -= 1
            if not self._transfers[migration].pending_count:
                self._remove_transfer(migration)
                finished.append(migration)
        return finished

    def cancel_ended_migrations(self) -> None:
        """Stop the flows of the migrations that the scheduler has ended."""
        active = self._migrator.active
        for migration in [each for each in self._transfers if active.get(each.request) is not each]:
            for row in self._transfers[migration].rows:
                if self._migration_by_row.pop(row, None):
                    self._network.cancel_copy(row)
            self._remove_transfer(migration)

    def list_progress(self) -> list[tuple[Migration, int]]:
        """Return the bytes delivered so far by each migration active since the last call."""
        ended, self._ended = self._ended, []
        return ended + [(each, self._count_delivered_bytes(each)) for each in self._transfers]

    def schedule_remainders(self) -> None:
        """Let the unfinished migrations continue at the nominal rate, without the engine."""
        for migration in self._migrator.active.values():
            if migration.end_s == math.inf:
                is_started = migration in self._transfers
                delivered_bytes = self._count_delivered_bytes(migration) if is_started else 0
                self._migrator.schedule_completion(
                    migration, migration.size_bytes - delivered_bytes
                )

    def _remove_transfer(self, migration: Migration) -> None:
        self._ended.append((migration, self._count_delivered_bytes(migration)))
        del self._transfers[migration]

    def _count_delivered_bytes(self, migration: Migration) -> int:
        transfer = self._transfers[migration]
        earlier_bytes = round(migration.size_bytes * (1 - transfer.remaining_fraction))
        simulated_bytes = sum(map(self._network.count_delivered_bytes, transfer.rows))
        return min(earlier_bytes + simulated_bytes, migration.size_bytes)
