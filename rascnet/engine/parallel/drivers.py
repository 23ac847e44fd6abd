"""Run the event loop from Python, on one engine or on a team of workers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.events.calendar_queue import CalendarQueue
from rascnet.engine.events.tuning import list_pending_events
from rascnet.engine.loop import run_events
from rascnet.engine.state import Engine


class SliceResult(NamedTuple):
    event_count: int
    is_full: bool
    """The slice ended at its limit on events."""
    has_more: bool
    """More events may be due."""


class Driver:
    """Runs all nodes as one partition, on the calling thread."""

    def __init__(self, engine: Engine) -> None:
        self.engines = [engine]
        """One engine per worker. They share the network, flows and connections."""
        self.partition_count, self.worker_of_port = 1, np.zeros(len(engine.ports), np.int64)

    @property
    def now_ps(self) -> int:
        return self.engines[0].calendar.now_ps

    @property
    def calendars(self) -> list[CalendarQueue]:
        return [engine.calendar for engine in self.engines]

    @property
    def foreground_count(self) -> int:
        return sum(engine.foreground_count for engine in self.engines)

    def get_port_engine(self, port: int) -> Engine:
        """Return the engine that has the queued packets and the timers of `port`."""
        return self.engines[int(self.worker_of_port[port])]

    def list_pending_events(self) -> NDArray[Any]:
        return np.concatenate([list_pending_events(calendar) for calendar in self.calendars])

    def run_slice(self, until_ps: int, max_events: int) -> SliceResult:
        """Handle the events due by `until_ps`, but no more than `max_events` per worker."""
        engine = self.engines[0]
        engine.stop_request.is_requested = False
        event_count = run_events(engine, until_ps, max_events)
        is_full = event_count == max_events
        return SliceResult(event_count, is_full, is_full or engine.stop_request.is_requested)
