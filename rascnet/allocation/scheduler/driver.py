"""Run the compiled scheduler from Python, together with events that Python schedules."""

import heapq
import itertools
import math
from collections.abc import Callable

from rascnet.allocation.draft import MAX_LINKS_PER_ASSIGNMENT, MAX_PATHS_PER_ASSIGNMENT
from rascnet.allocation.scheduler.loop import NEEDS_RESIZE, TIME_REACHED, advance_scheduler
from rascnet.allocation.scheduler.request_state import Scheduler
from rascnet.errors import LimitError
from rascnet.jit import as_array

MAX_LOG_ENTRIES = 1 << 29
_STEPS_PER_CALL = 5000
ProgressCallback = Callable[[float], None]


class SchedulerDriver:
    """At one instant, departures come first, then scheduled events, and then arrivals."""

    def __init__(self, scheduler: Scheduler, progress: ProgressCallback | None) -> None:
        self.scheduler, self.cluster, self.progress = scheduler, scheduler.cluster, progress
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._sequence_numbers = itertools.count()
        self._margins = {
            "assignments": 2,
            "component_grants": 2 * len(self.cluster.components),
            "paths": MAX_PATHS_PER_ASSIGNMENT,
            "path_links": 2 * MAX_LINKS_PER_ASSIGNMENT,
        }

    def schedule_event(self, time_s: float, callback: Callable[[], None]) -> None:
        """Call `callback` at `time_s`. Simultaneous events run in the order of scheduling."""
        if time_s < math.inf:
            heapq.heappush(self._events, (time_s, next(self._sequence_numbers), callback))

    def advance_to(self, until_s: float) -> None:
        """Process everything that is due by `until_s`."""
        while self._events and self._events[0][0] <= until_s:
            time_s, _, callback = heapq.heappop(self._events)
            self._run_scheduler(time_s, math.nextafter(time_s, -math.inf))
            callback()
        self._run_scheduler(until_s, until_s)

    def get_next_event_s(self) -> float:
        """Return the time of the next arrival, departure or scheduled event, or infinity."""
        scheduler, requests = self.scheduler, as_array(self.cluster.requests)
        arrivals = as_array(scheduler.arrivals)[scheduler.arrival_count :][:1]
        departures = as_array(scheduler.departures)[scheduler.departure_count :][:1]
        event_s = self._events[0][0] if self._events else math.inf
        return float(min([event_s, *requests["start_s"][arrivals], *requests["end_s"][departures]]))

    def place_displaced_request(self) -> None:
        """Place the first displaced request again, or end it as lost."""
        self.resize_logs()
        advance_scheduler(self.scheduler, self.cluster.now_s, self.cluster.now_s, 1)

    def _run_scheduler(self, until_s: float, last_arrival_s: float) -> None:
        scheduler = self.scheduler
        while (
            status := advance_scheduler(scheduler, until_s, last_arrival_s, _STEPS_PER_CALL)
        ) != TIME_REACHED:
            if status == NEEDS_RESIZE:
                self.resize_logs()
            if self.progress:
                self.progress(scheduler.arrival_count / len(scheduler.arrivals))

    def get_log_lengths(self) -> dict[str, int]:
        """Return the number of used entries of each log, by its field name in `Cluster`."""
        draft = as_array(self.cluster.assignments)[self.cluster.assignment_count]
        return {
            "assignments": self.cluster.assignment_count,
            "component_grants": int(draft["first_grant"]),
            "paths": int(draft["first_path"]),
            "path_links": self.cluster.path_link_count,
        }

    def resize_logs(self) -> None:
        """Grow each log that might not have capacity for another assignment."""
        cluster = self.cluster
        for name, length in self.get_log_lengths().items():
            if length > MAX_LOG_ENTRIES:
                raise LimitError(
                    f"the log of {name} has {length:,} entries, which exceeds the maximum of "
                    f"{MAX_LOG_ENTRIES:,}. Use fewer requests"
                )
            if (required := length + self._margins[name]) > len(getattr(cluster, name)):
                cluster.resize(name, 2 * length + required)
        tier_usage = self.scheduler.tier_usage if self.scheduler.has_plan else None
        if tier_usage and len(tier_usage.list_entries) < len(cluster.component_grants):
            tier_usage.resize("list_entries", len(cluster.component_grants))
