"""Request status lists, and the resource accounting of running requests."""

from rascnet.allocation.draft import apply_component_grant, get_demand, reserve_bandwidth
from rascnet.allocation.records import DISPLACED, NO_INDEX, RUNNING, Assignment, Chooser, Cluster
from rascnet.allocation.scheduler.layout import Layout
from rascnet.allocation.scheduler.ranking import update_node_rank
from rascnet.allocation.scheduler.tier_usage import TierUsage, update_tier_usage
from rascnet.jit import I32, U8, Span, Struct, is_set, kernel, noinline_kernel


class RequestState(Struct):
    next: I32
    previous: I32
    assignment: I32
    resource: I32
    status: U8
    cause: U8
    is_preempted: bool
    """True while the request's resources are tentatively released for a higher tier."""


class Scheduler(Struct):
    cluster: Cluster
    chooser: Chooser
    target_layout: Layout
    request_states: Span[RequestState]
    """One per request, then circular list heads: running and waiting (per tier), and displaced."""
    arrivals: Span[I32]
    arrival_count: int
    departures: Span[I32]
    departure_count: int
    tier_count: int
    has_plan: bool
    quota: Span[int]
    """Remaining admission quota, by tier and resource."""
    running_demand: Span[int]
    """Total demand of running requests, by tier and resource."""
    retry_tier: int
    failed_retry_count: int
    victims: Span[I32]
    victim_count: int
    """Number of entries of `victims` that are tentatively preempted."""
    tier_usage: TierUsage
    """Set only if `has_plan` is True."""


@kernel
def get_list_head(scheduler: Scheduler, status: int, tier: int) -> int:
    return len(scheduler.arrivals) + (status - RUNNING) * scheduler.tier_count + tier


@kernel
def get_first_request(scheduler: Scheduler, head: int) -> int:
    return (
        NO_INDEX
        if scheduler.request_states[head].next == head
        else scheduler.request_states[head].next
    )


@kernel
def is_running(scheduler: Scheduler, assignment: int) -> bool:
    state = scheduler.request_states[scheduler.cluster.assignments[assignment].request]
    return state.status == RUNNING and state.assignment == assignment


@noinline_kernel
def set_status(scheduler: Scheduler, request: int, status: int) -> None:
    """Move `request` to the tail of the list for `status`."""
    request_states, state = scheduler.request_states, scheduler.request_states[request]
    if RUNNING <= state.status <= DISPLACED:
        request_states[state.previous].next = state.next
        request_states[state.next].previous = state.previous
    state.status = status
    if status <= DISPLACED:
        tier = 0 if status == DISPLACED else scheduler.cluster.requests[request].tier
        head = get_list_head(scheduler, status, tier)
        state.next, state.previous = head, request_states[head].previous
        request_states[state.previous].next = request_states[head].previous = request


@kernel
def get_tier_row(scheduler: Scheduler, table: Span[int], tier: int) -> Span[int]:
    return table.subspan(tier * scheduler.cluster.resource_count, scheduler.cluster.resource_count)


@kernel
def add_tier_demand(scheduler: Scheduler, table: Span[int], request: int, sign: int) -> None:
    if scheduler.has_plan:
        row = get_tier_row(scheduler, table, scheduler.cluster.requests[request].tier)
        for resource in range(len(row)):
            row[resource] += sign * get_demand(scheduler.cluster, request)[resource]


@kernel
def restart_retries(scheduler: Scheduler) -> None:
    if scheduler.has_plan:
        scheduler.retry_tier = scheduler.failed_retry_count = 0


@noinline_kernel
def end_request(scheduler: Scheduler, request: int, status: int) -> None:
    """Release the resources and quota of `request`, and set its final `status`."""
    state = scheduler.request_states[request]
    if state.status == RUNNING:
        apply_assignment(scheduler, scheduler.cluster.assignments[state.assignment], -1)
        restart_retries(scheduler)
    if RUNNING <= state.status <= DISPLACED:
        add_tier_demand(scheduler, scheduler.quota, request, 1)
        set_status(scheduler, request, status)


@kernel
def interrupt_request(scheduler: Scheduler, request: int, status: int) -> None:
    assignment = scheduler.cluster.assignments[scheduler.request_states[request].assignment]
    apply_assignment(scheduler, assignment, -1)
    assignment.to_s = scheduler.cluster.now_s
    set_status(scheduler, request, status)
    restart_retries(scheduler)


@noinline_kernel
def apply_assignment(scheduler: Scheduler, assignment: Assignment, sign: int) -> None:
    """Acquire (`sign` 1) or release (`sign` -1) the components and paths of `assignment`."""
    cluster = scheduler.cluster
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        apply_component_grant(cluster, grant, sign)
    for path in cluster.paths.subspan(assignment.first_path, assignment.path_count):
        reserve_bandwidth(cluster, path, sign)
    notify_assignment_change(scheduler, assignment, sign)


@noinline_kernel
def notify_assignment_change(scheduler: Scheduler, assignment: Assignment, sign: int) -> None:
    """Update the tier totals, the policy and the ranking after `assignment` starts or ends."""
    cluster, chooser, previous_node = scheduler.cluster, scheduler.chooser, NO_INDEX
    add_tier_demand(scheduler, scheduler.running_demand, assignment.request, sign)
    if scheduler.has_plan:
        update_tier_usage(scheduler.tier_usage, cluster, assignment, sign)
    if is_set(chooser.on_assignment_change):
        chooser.on_assignment_change(chooser.state, cluster, assignment, sign)
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        if cluster.components[grant.component].node != previous_node:
            previous_node = cluster.components[grant.component].node
            update_node_rank(chooser, cluster, previous_node)
