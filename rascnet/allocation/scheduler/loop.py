"""Event loop: process arrivals, departures, retries and migrations in time order."""

from rascnet.allocation.draft import (
    MAX_LINKS_PER_ASSIGNMENT,
    MAX_PATHS_PER_ASSIGNMENT,
    begin_attempt,
    get_demand,
    get_draft,
)
from rascnet.allocation.records import (
    DISPLACED,
    DONE,
    LOST,
    NEVER_FITS,
    NO_INDEX,
    QUOTA,
    REJECTED,
    WAITING,
    Cluster,
)
from rascnet.allocation.scheduler.diagnosis import diagnose_rejection, find_scarcest_resource
from rascnet.allocation.scheduler.preemption import try_place_request
from rascnet.allocation.scheduler.ranking import is_sufficient
from rascnet.allocation.scheduler.request_state import (
    Scheduler,
    add_tier_demand,
    end_request,
    get_first_request,
    get_list_head,
    get_tier_row,
    set_status,
)
from rascnet.jit import kernel, noinline_kernel, prefetch

MAX_FAILED_RETRIES = 8
"""When capacity is freed, each tier's waiting requests are retried until this many have failed."""
TIME_REACHED, STEP_LIMIT_REACHED, NEEDS_RESIZE = range(3)


@noinline_kernel
def advance_scheduler(
    scheduler: Scheduler, until_s: float, last_arrival_s: float, max_steps: int
) -> int:
    """Process events up to `until_s`, but arrivals only up to `last_arrival_s`.

    Return TIME_REACHED, or the reason for an early stop.
    """
    cluster, request_count = scheduler.cluster, len(scheduler.arrivals)
    for _ in range(max_steps):
        if not _has_log_capacity(cluster):
            return NEEDS_RESIZE
        next_departure = scheduler.departures[
            min(scheduler.departure_count, len(scheduler.departures) - 1)
        ]
        next_arrival = scheduler.arrivals[min(scheduler.arrival_count, request_count - 1)]
        end_s = cluster.requests[next_departure].end_s
        start_s = cluster.requests[next_arrival].start_s
        is_arrival_due = scheduler.arrival_count < request_count and start_s <= last_arrival_s
        is_departure_due = scheduler.departure_count < request_count and end_s <= (
            start_s if is_arrival_due else until_s
        )
        displaced = get_first_request(scheduler, get_list_head(scheduler, DISPLACED, 0))
        if displaced != NO_INDEX:
            _migrate_request(scheduler, displaced)
        elif scheduler.retry_tier < scheduler.tier_count and not (
            is_departure_due and end_s <= cluster.now_s
        ):
            _retry_waiting_request(scheduler)
        elif is_departure_due:
            cluster.now_s = end_s
            scheduler.departure_count += 1
            end_request(scheduler, next_departure, DONE)
        elif is_arrival_due:
            cluster.now_s = start_s
            scheduler.arrival_count += 1
            _handle_arrival(scheduler, next_arrival)
        else:
            cluster.now_s = until_s
            return TIME_REACHED
    return STEP_LIMIT_REACHED


@kernel
def _has_log_capacity(cluster: Cluster) -> bool:
    assignment = get_draft(cluster)
    return (
        cluster.assignment_count + 2 <= len(cluster.assignments)
        and assignment.first_grant + 2 * len(cluster.components) <= len(cluster.component_grants)
        and assignment.first_path + MAX_PATHS_PER_ASSIGNMENT <= len(cluster.paths)
        and cluster.path_link_count + 2 * MAX_LINKS_PER_ASSIGNMENT <= len(cluster.path_links)
    )


@kernel
def _handle_arrival(scheduler: Scheduler, request: int) -> None:
    cluster, state = scheduler.cluster, scheduler.request_states[request]
    demand = get_demand(cluster, request)
    quota = get_tier_row(scheduler, scheduler.quota, cluster.requests[request].tier)
    is_admitted = not scheduler.has_plan or is_sufficient(quota, demand)
    begin_attempt(cluster, request)
    if not (is_admitted and try_place_request(scheduler, request, True)):
        state.cause, state.resource = diagnose_rejection(cluster)
        if not is_admitted and state.cause != NEVER_FITS:
            state.cause, state.resource = QUOTA, find_scarcest_resource(quota, demand)
        can_wait = scheduler.has_plan and is_admitted and state.cause != NEVER_FITS
        set_status(scheduler, request, WAITING if can_wait else REJECTED)
    if state.status != REJECTED:
        add_tier_demand(scheduler, scheduler.quota, request, -1)
    if cluster.requests[request].end_s <= cluster.now_s:
        end_request(scheduler, request, DONE)


@kernel
def _retry_waiting_request(scheduler: Scheduler) -> None:
    request = get_first_request(scheduler, get_list_head(scheduler, WAITING, scheduler.retry_tier))
    if request == NO_INDEX or scheduler.failed_retry_count == MAX_FAILED_RETRIES:
        scheduler.retry_tier, scheduler.failed_retry_count = scheduler.retry_tier + 1, 0
        return
    _prefetch_request(scheduler, scheduler.request_states[request].next)
    if not try_place_request(scheduler, request, scheduler.failed_retry_count == 0):
        scheduler.failed_retry_count += 1
        set_status(scheduler, request, WAITING)


@kernel
def _prefetch_request(scheduler: Scheduler, request: int) -> None:
    if request < len(scheduler.arrivals):
        prefetch(scheduler.request_states[request])
        prefetch(scheduler.cluster.requests[request])
        prefetch(get_demand(scheduler.cluster, request))


@kernel
def _migrate_request(scheduler: Scheduler, request: int) -> None:
    if try_place_request(scheduler, request, True):
        scheduler.cluster.assignments[
            scheduler.request_states[request].assignment
        ].is_migration = True
    else:
        end_request(scheduler, request, LOST)
