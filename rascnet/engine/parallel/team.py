"""Create the workers of a partitioned run, and run them on threads."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.events.calendar_queue import CalendarQueue
from rascnet.engine.events.mailboxes import Mailboxes, reset_outboxes
from rascnet.engine.loop import run_events
from rascnet.engine.parallel.drivers import Driver, SliceResult
from rascnet.engine.parallel.layout import Layout
from rascnet.engine.parallel.rounds import DONE, REPORTING, Report, Team, Worker, run_thread
from rascnet.engine.parallel.thread_count import ThreadCount
from rascnet.engine.records import Stack
from rascnet.engine.state import Engine
from rascnet.jit import I32, as_array, to_span, zeros
from rascnet.jit.replicas import Replicator
from rascnet.runtime.pool import StopRequest

_MIN_TIMED_SECONDS = 0.01


class TeamDriver(Driver):
    """Runs the partitions of `layout`. If `is_adaptive`, it may use fewer threads than workers."""

    def __init__(
        self, engine: Engine, stacks: list[Stack], layout: Layout, is_adaptive: bool
    ) -> None:
        worker_count, partitions = layout.worker_count, layout.partition_of_node
        buffers = as_array(engine.buffers)
        buffers["defers_to_window_end"] = buffers["lazy_dequeue_limit"] > 0
        buffers["lazy_dequeue_limit"], engine.dequeues_at_arrival = 0, False
        super().__init__(engine)
        self.partition_count = layout.partition_count
        if worker_count > 1:
            self.engines = [_replicate_engine(engine, stacks) for _ in range(worker_count)]
        self._worker_of_node = partitions * worker_count // self.partition_count
        self.worker_of_port = self._worker_of_node[buffers["node"]]
        self._workers = [self._create_worker(index, partitions) for index in range(worker_count)]
        self._team = Team(
            run_events=run_events,
            workers=to_span(Worker, self._workers),
            reports=zeros(Report, 2 * worker_count),
        )
        self._records = as_array(self._team.workers)
        self._is_adaptive, self._threads = is_adaptive, ThreadCount(worker_count)
        self._executor = ThreadPoolExecutor(max(self._threads.maximum - 1, 1), "rascnet")

    def _create_worker(self, index: int, partitions: NDArray[np.int64]) -> Worker:
        engine, is_local = self.engines[index], self._worker_of_node == index
        destinations = np.where(
            is_local, partitions - partitions[is_local].min(), ~self._worker_of_node
        )
        mailboxes = Mailboxes(
            engine.stop_request,
            engine.lookahead_ps,
            destinations,
            len(self.engines),
            engine.calendar.header_word_count,
        )
        reset_outboxes(mailboxes, 1)
        engine.calendar.mailboxes, engine.calendar.horizon_ps = mailboxes, 0
        engine.worker = index
        home_nodes = np.zeros(mailboxes.partition_count, int)
        home_nodes[destinations[is_local]] = np.flatnonzero(is_local)
        return Worker(
            engine=engine,
            index=index,
            home_nodes=to_span(I32, home_nodes),
            claim_count=zeros(int, 1),
            phase=DONE,
        )

    @property
    def now_ps(self) -> int:
        return int(self._records["latest_ps"].max())

    def run_slice(self, until_ps: int, max_events: int) -> SliceResult:
        team, records = self._team, self._records
        if (records["phase"] == DONE).all():
            records["phase"] = REPORTING
            team.stops_at_completion = self.foreground_count > 0
        for engine in self.engines:
            engine.stop_request.is_requested = False
        team.until_ps, team.is_interrupted = until_ps, False
        records["remaining_events"], first_round = max_events, int(records["round_number"][0])
        granted_cores = self._run_threads()
        event_count = int((max_events - records["remaining_events"]).sum())
        if self._is_adaptive:
            round_count = max(int(records["round_number"][0]) - first_round, 1)
            self._threads.adapt_to_slice(event_count // round_count, granted_cores)
        is_complete = team.stops_at_completion and not self.foreground_count
        has_more = is_complete or bool((records["phase"] != DONE).any())
        return SliceResult(event_count, not records["remaining_events"].all(), has_more)

    def _run_threads(self) -> float:
        """Run until the team is done or interrupted. Return the mean number of cores obtained."""
        futures, start_seconds, start_cpu_seconds = [], time.perf_counter(), time.process_time()
        try:
            for thread in range(1, self._threads.value):
                first_worker = thread * len(self.engines) // self._threads.value
                futures.append(self._executor.submit(run_thread, self._team, first_worker))
            run_thread(self._team, 0)
        finally:  # After Ctrl-C too, no thread may still be changing the state.
            self._team.is_interrupted = True
            wait(futures)
        for future in futures:
            future.result()  # Raises the failure of a hook on that thread.
        seconds = time.perf_counter() - start_seconds
        if seconds < _MIN_TIMED_SECONDS:
            return self._threads.value
        return (time.process_time() - start_cpu_seconds) / seconds


def _replicate_engine(engine: Engine, stacks: list[Stack]) -> Engine:
    stop_request = StopRequest()
    calendar = CalendarQueue(stop_request)
    calendar.set_bucket_width(engine.calendar.width_bits)
    calendar.allocate_headers(engine.calendar.header_word_count)
    replicator = Replicator(
        {engine.stop_request: stop_request, engine.calendar: calendar, engine.routes: engine.routes}
    )
    replica = replicator.replicate(engine)
    replica.stacks = to_span(Stack, [replicator.replicate(stack) for stack in stacks])
    return replica
