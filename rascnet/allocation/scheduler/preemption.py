"""Place a request, preempting lower tiers if there is not enough free capacity."""

from rascnet.allocation.draft import (
    begin_attempt,
    commit_draft,
    get_demand,
    get_total_free,
    shelves_of,
)
from rascnet.allocation.records import NO_INDEX, RUNNING, WAITING, Cluster
from rascnet.allocation.scheduler.assembly import try_draft_request
from rascnet.allocation.scheduler.layout import try_draft_layout, try_draft_replicas
from rascnet.allocation.scheduler.ranking import reset_query
from rascnet.allocation.scheduler.request_state import (
    Scheduler,
    apply_assignment,
    get_list_head,
    get_tier_row,
    interrupt_request,
    is_running,
    notify_assignment_change,
    set_status,
)
from rascnet.allocation.scheduler.tier_usage import find_preemptible_node, index_assignment
from rascnet.jit import kernel, noinline_kernel


@noinline_kernel
def try_place_request(scheduler: Scheduler, request: int, can_preempt: bool) -> bool:
    cluster, scheduler.victim_count = scheduler.cluster, 0
    begin_attempt(cluster, request)
    is_placed = _try_draft(scheduler)
    if (
        not is_placed
        and can_preempt
        and scheduler.has_plan
        and _can_fit_with_preemption(scheduler, request)
    ):
        is_placed = _try_preemption(scheduler, cluster.requests[request].tier)
    if is_placed:
        start_assignment(scheduler, request)
    for tier in range(scheduler.tier_count):
        for index in range(scheduler.victim_count - 1, -1, -1):
            if cluster.requests[scheduler.victims[index]].tier == tier:
                _restore_request(scheduler, scheduler.victims[index])
    return is_placed


@kernel
def start_assignment(scheduler: Scheduler, request: int) -> None:
    """Commit the draft as the running assignment of `request`."""
    cluster = scheduler.cluster
    scheduler.request_states[request].assignment = cluster.assignment_count
    notify_assignment_change(scheduler, commit_draft(cluster), 1)
    set_status(scheduler, request, RUNNING)
    if scheduler.has_plan:
        index_assignment(scheduler.tier_usage, cluster, cluster.assignment_count - 1)


@kernel
def _try_draft(scheduler: Scheduler) -> bool:
    """Draft the current request with its replicas: on the target layout, or else by the policy."""
    chooser, cluster, layout = scheduler.chooser, scheduler.cluster, scheduler.target_layout
    if (
        len(layout.entries)
        and try_draft_layout(chooser, cluster, layout)
        and try_draft_replicas(chooser, cluster, layout)
    ):
        return True
    return try_draft_request(chooser, cluster) and (
        cluster.replicated_mask == 0 or try_draft_replicas(chooser, cluster, layout)
    )


@kernel
def _can_fit_with_preemption(scheduler: Scheduler, request: int) -> bool:
    cluster = scheduler.cluster
    for resource in range(cluster.resource_count):
        available = get_total_free(cluster)[resource]
        for tier in range(cluster.requests[request].tier + 1, scheduler.tier_count):
            available += get_tier_row(scheduler, scheduler.running_demand, tier)[resource]
        if available < get_demand(cluster, request)[resource]:
            return False
    return True


@noinline_kernel
def _try_preemption(scheduler: Scheduler, tier: int) -> bool:
    """Free one node per unpooled part, then preempt cluster-wide. Return True if drafted."""
    cluster, domain = scheduler.cluster, NO_INDEX
    for index in range(cluster.part_count):
        if not cluster.parts[index] & cluster.pooled_mask:
            reset_query(cluster, cluster.primary_query, cluster.parts[index], NO_INDEX)
            cluster.primary_query.kind_mask = cluster.primary_query.kind_mask if index == 0 else -1
            if (
                find_preemptible_node(scheduler.tier_usage, cluster, cluster.primary_query, tier)
                == NO_INDEX
            ):
                return False
            cluster.primary_query.domain = domain
            node = _preempt_on_best_node(scheduler, tier)
            domain = domain if node == NO_INDEX else cluster.hosts[node].domain
    if scheduler.victim_count and _try_draft(scheduler):
        return True
    return _preempt_cluster_wide(scheduler, tier)


@kernel
def _preempt_on_best_node(scheduler: Scheduler, tier: int) -> int:
    """Free and return the first node for `primary_query` that needs the fewest tiers preempted."""
    for lowest_kept_tier in range(scheduler.tier_count - 1, tier - 1, -1):
        node = find_preemptible_node(
            scheduler.tier_usage,
            scheduler.cluster,
            scheduler.cluster.primary_query,
            lowest_kept_tier,
        )
        if node != NO_INDEX:
            for lower_tier in range(scheduler.tier_count - 1, lowest_kept_tier, -1):
                _preempt_tier_on_node(scheduler, node, lower_tier)
            return node
    return NO_INDEX


@kernel
def _preempt_tier_on_node(scheduler: Scheduler, node: int, tier: int) -> None:
    """Preempt `tier` on `node`, newest first, until the node satisfies `primary_query`.

    List entries of ended assignments are unlinked during the scan.
    """
    cluster = scheduler.cluster
    tier_usage = scheduler.tier_usage
    head = node * scheduler.tier_count + tier
    index, previous_index = tier_usage.list_heads[head], NO_INDEX
    while index != NO_INDEX and _has_shortfall(cluster, node):
        entry = tier_usage.list_entries[index]
        if is_running(scheduler, entry.assignment):
            _preempt_request(scheduler, cluster.assignments[entry.assignment].request)
            previous_index = index
        elif previous_index == NO_INDEX:
            tier_usage.list_heads[head] = entry.next
        else:
            tier_usage.list_entries[previous_index].next = entry.next
        index = entry.next


@kernel
def _has_shortfall(cluster: Cluster, node: int) -> bool:
    has_shortfall = False
    for resource in range(cluster.resource_count):
        has_shortfall |= (
            shelves_of(cluster, node)[resource].free < cluster.primary_query.amounts[resource]
        )
    return has_shortfall


@noinline_kernel
def _preempt_cluster_wide(scheduler: Scheduler, tier: int) -> bool:
    """Preempt requests below `tier`, lowest tier and newest first. Return True if drafted.

    Placement is attempted after 1, 2, 4, ... preemptions, and at the end of each tier.
    """
    request_states, preempted_count = scheduler.request_states, 0
    for lower_tier in range(scheduler.tier_count - 1, tier, -1):
        head = get_list_head(scheduler, RUNNING, lower_tier)
        victim = request_states[head].previous
        while victim != head:
            _preempt_request(scheduler, victim)
            preempted_count, victim = preempted_count + 1, request_states[victim].previous
            is_attempt_due = victim == head or preempted_count & (preempted_count - 1) == 0
            if is_attempt_due and _try_draft(scheduler):
                return True
    return False


@noinline_kernel
def _preempt_request(scheduler: Scheduler, request: int) -> None:
    state = scheduler.request_states[request]
    if not state.is_preempted:
        apply_assignment(scheduler, scheduler.cluster.assignments[state.assignment], -1)
        state.is_preempted, scheduler.victims[scheduler.victim_count] = True, request
        scheduler.victim_count += 1


@kernel
def _restore_request(scheduler: Scheduler, request: int) -> None:
    """Resume preempted `request` on its previous resources if they are free, or make it wait."""
    cluster = scheduler.cluster
    assignment = cluster.assignments[scheduler.request_states[request].assignment]
    apply_assignment(scheduler, assignment, 1)
    scheduler.request_states[request].is_preempted, is_within_capacity = False, True
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        is_within_capacity &= cluster.components[grant.component].free >= 0
    for path in cluster.paths.subspan(assignment.first_path, assignment.path_count):
        for link in cluster.path_links.subspan(path.first_link, path.link_count):
            is_within_capacity &= cluster.network.links[link].free_bps >= 0
    if not is_within_capacity:
        interrupt_request(scheduler, request, WAITING)
