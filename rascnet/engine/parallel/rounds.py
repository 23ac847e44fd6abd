"""The kernels that advance a partitioned run, one window of simulated time per round.

A window lasts one lookahead, so no event can affect another partition within it. A worker owns
several partitions and one calendar queue. In each round it reports to the other workers, waits for
their reports, imports the events that they sent, and runs its partitions one after another. It can
stop in any phase and resume there, on any thread.
"""

from collections.abc import Callable

from rascnet.engine.events.calendar_queue import (
    flush_insert_buffer,
    insert_posted_event,
    rewind_calendar,
)
from rascnet.engine.events.mailboxes import (
    CHUNK_EVENTS,
    copy_header,
    find_earliest_event_ps,
    free_chunk,
    get_chunk_events,
    get_earlier_tail,
    get_outbox,
    get_posted_header,
    open_mailboxes,
    post_event,
    reset_outboxes,
)
from rascnet.engine.records import NEVER
from rascnet.engine.state import Engine, get_window_end_ps
from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, prefetch
from rascnet.jit.intrinsics import fetch_add, memory_fence, yield_thread

REPORTING, WAITING, IMPORTING, RUNNING, DONE = range(5)
_MAX_SPINS = 20_000
"""A thread yields its core after about 20 us at a barrier."""


class Report(Struct, cache_aligned=True):
    round_number: int
    earliest_ps: int
    foreground_count: int


class Worker(Struct, cache_aligned=True):
    engine: Engine
    index: int
    home_nodes: Span[I32]
    """One node of each of the worker's partitions."""
    claim_count: Span[int]
    """One atomic counter, which is 0 while no thread runs the worker."""
    phase: int
    round_number: int
    next_source: int
    """The next worker to import from, or the next partition to run."""
    unread_tail: int
    """The rest of the mailbox that is being read."""
    first_mailbox: int
    start_ps: int
    """The time of the earliest event of this round, in any partition."""
    end_ps: int
    latest_ps: int
    """The time of the latest event that the worker has handled."""
    remaining_events: int


class Team(Struct):
    run_events: Callable[[Engine, int, int], int]
    """A pointer to the event loop, which is then compiled only once."""
    workers: Span[Worker]
    reports: Span[Report]
    """Two per worker, for even and odd rounds."""
    until_ps: int
    stops_at_completion: bool
    is_interrupted: bool
    """A worker must return to Python, so all threads do."""


@noinline_kernel
def run_thread(team: Team, first_worker: int) -> None:
    """Run workers until all are DONE or the team is interrupted.

    A thread runs any worker that no other thread has claimed, so a thread that has lost its core
    while waiting does not delay the rest.
    """
    is_done = False
    while not is_done and not team.is_interrupted:
        is_done, has_progress = True, False
        for offset in range(len(team.workers)):
            worker = team.workers[(first_worker + offset) % len(team.workers)]
            if worker.claim_count[0] == 0 and worker.phase != DONE:
                if fetch_add(worker.claim_count, 1) == 0:
                    has_progress |= _run_worker(team, worker)
                fetch_add(worker.claim_count, -1)
            is_done &= worker.phase == DONE
        if not has_progress:
            yield_thread()


@kernel
def _run_worker(team: Team, worker: Worker) -> bool:
    """Run `worker` until it is blocked, DONE or interrupted. Return False if it stayed blocked."""
    has_progress = False
    while worker.phase != DONE and not team.is_interrupted:
        if worker.phase == REPORTING:
            _publish_report(team, worker)
        elif worker.phase == IMPORTING:
            _import_events(team, worker)
        elif worker.phase == RUNNING:
            _run_next_partition(team, worker)
        elif _wait_for_reports(team, worker):
            reset_outboxes(worker.engine.calendar.mailboxes, worker.round_number + 1)
            worker.phase, worker.next_source = IMPORTING, 0
        else:
            break
        if worker.engine.stop_request.is_requested or worker.remaining_events == 0:
            team.is_interrupted = True
        has_progress = True
    return has_progress


@kernel
def _get_report(team: Team, worker_index: int, round_number: int) -> Report:
    return team.reports[2 * worker_index + (round_number & 1)]


@kernel
def _publish_report(team: Team, worker: Worker) -> None:
    calendar = worker.engine.calendar
    calendar.horizon_ps = 0  # Any event that Python has scheduled goes to a mailbox.
    flush_insert_buffer(calendar)
    if calendar.insert_count == 0:
        worker.phase, worker.round_number = WAITING, worker.round_number + 1
        report = _get_report(team, worker.index, worker.round_number)
        report.earliest_ps = find_earliest_event_ps(calendar.mailboxes, worker.end_ps)
        report.foreground_count = worker.engine.foreground_count
        memory_fence()
        report.round_number = worker.round_number


@kernel
def _wait_for_reports(team: Team, worker: Worker) -> bool:
    """Return True once all workers have reported, or False if one is late or has no thread."""
    for other in team.workers:
        report, spin_count = _get_report(team, other.index, worker.round_number), 0
        while report.round_number != worker.round_number:
            if spin_count == _MAX_SPINS or other.claim_count[0] == 0:
                return False
            spin_count += 1
            memory_fence()
    memory_fence()
    return True


@kernel
def _import_events(team: Team, worker: Worker) -> None:
    """Post the events of the next worker's outbox or, after the last worker, open the window."""
    if worker.unread_tail == 0 and worker.next_source == len(team.workers):
        _open_window(team, worker)
        return
    if worker.unread_tail == 0:
        source = team.workers[worker.next_source].engine.calendar.mailboxes
        worker.unread_tail = source.tails[get_outbox(source, worker.round_number, worker.index)]
        worker.next_source += 1
    source = team.workers[worker.next_source - 1].engine.calendar.mailboxes
    mailboxes = worker.engine.calendar.mailboxes
    while worker.unread_tail and not worker.engine.stop_request.is_requested:
        for event in get_chunk_events(source, worker.unread_tail):
            posted = post_event(mailboxes, event)
            if source.header_word_count:
                copy_header(get_posted_header(mailboxes, posted), get_posted_header(source, event))
        worker.unread_tail = get_earlier_tail(source, worker.unread_tail)


@kernel
def _open_window(team: Team, worker: Worker) -> None:
    """Select the window of the earliest event. All workers read the same reports, so they agree."""
    earliest_ps, foreground_count = NEVER, 0
    for index in range(len(team.workers)):
        report = _get_report(team, index, worker.round_number)
        earliest_ps = min(earliest_ps, report.earliest_ps)
        foreground_count += report.foreground_count
    if earliest_ps > team.until_ps or (team.stops_at_completion and foreground_count == 0):
        worker.phase = DONE
        return
    worker.phase, worker.next_source, worker.start_ps = RUNNING, 0, earliest_ps
    worker.end_ps = min(get_window_end_ps(worker.engine, earliest_ps), team.until_ps + 1)
    worker.first_mailbox = open_mailboxes(worker.engine.calendar.mailboxes, earliest_ps)
    _open_next_partition(worker)


@kernel
def _open_next_partition(worker: Worker) -> None:
    """Detach the next mailbox of this window that has events. If none remains, end the round."""
    engine, tails = worker.engine, worker.engine.calendar.mailboxes.tails
    while worker.next_source < len(worker.home_nodes):
        mailbox, worker.next_source = (
            worker.first_mailbox + worker.next_source,
            worker.next_source + 1,
        )
        if tails[mailbox]:
            worker.unread_tail, tails[mailbox] = tails[mailbox], 0
            engine.home_node = worker.home_nodes[worker.next_source - 1]
            rewind_calendar(engine.calendar, worker.start_ps, worker.end_ps)
            return
    worker.phase = REPORTING


@kernel
def _run_next_partition(team: Team, worker: Worker) -> None:
    engine = worker.engine
    _load_mailbox(worker)
    worker.remaining_events -= team.run_events(engine, worker.end_ps - 1, worker.remaining_events)
    worker.latest_ps = max(worker.latest_ps, engine.calendar.now_ps)
    if worker.remaining_events and not engine.stop_request.is_requested:
        _open_next_partition(worker)


@kernel
def _load_mailbox(worker: Worker) -> None:
    """Move the unread events to the calendar queue, until done or a stop is requested."""
    calendar = worker.engine.calendar
    mailboxes = calendar.mailboxes
    while worker.unread_tail and not calendar.stop_request.is_requested:
        earlier_tail = get_earlier_tail(mailboxes, worker.unread_tail)
        if earlier_tail:
            prefetch(mailboxes.chunks.next_slot.subspan((earlier_tail - 1) // CHUNK_EVENTS, 0))
            for event in get_chunk_events(mailboxes, earlier_tail):
                prefetch(event)
        for event in get_chunk_events(mailboxes, worker.unread_tail):
            insert_posted_event(calendar, event)
        worker.unread_tail = free_chunk(mailboxes, worker.unread_tail)
