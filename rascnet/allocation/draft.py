"""Build and roll back the draft assignment of a request. All placement limits are enforced here."""

from rascnet.allocation.hazard import compute_draft_hazard, get_element_hazard
from rascnet.allocation.paths import find_tree_with_bandwidth, get_path_tree
from rascnet.allocation.records import (
    BANDWIDTH,
    FRAGMENTED,
    LATENCY,
    NO_INDEX,
    NO_PATH,
    RELIABILITY,
    UNBOUNDED,
    Assignment,
    Cluster,
    ComponentGrant,
    NodeGrant,
    NodeResource,
    Path,
)
from rascnet.jit import Span, clear_record, kernel, noinline_kernel

MAX_PATHS_PER_ASSIGNMENT = 1 << 14
MAX_LINKS_PER_ASSIGNMENT = 1 << 20


@kernel
def get_draft(cluster: Cluster) -> Assignment:
    return cluster.assignments[cluster.assignment_count]


@kernel
def get_demand(cluster: Cluster, request: int) -> Span[int]:
    return cluster.demands.subspan(request * cluster.resource_count, cluster.resource_count)


@kernel
def shelves_of(cluster: Cluster, node: int) -> Span[NodeResource]:
    """Return the `NodeResource` records of `node`, indexed by resource."""
    return cluster.node_resources.subspan(node * cluster.resource_count, cluster.resource_count)


@kernel
def get_total_free(cluster: Cluster) -> Span[int]:
    return cluster.domain_free.subspan(
        len(cluster.domain_free) - cluster.resource_count, cluster.resource_count
    )


@kernel
def get_network_requirements(
    cluster: Cluster, request: int, first: int, second: int
) -> tuple[int, int]:
    """Return the rate in bit/s and latency limit in ps between resources `first` and `second`."""
    pair = cluster.pair_columns[first * cluster.resource_count + second]
    if pair == NO_INDEX:
        return 0, UNBOUNDED
    index = request * cluster.pair_count + pair
    return cluster.traffic_bps[index], cluster.limit_ps[index]


@noinline_kernel
def begin_attempt(cluster: Cluster, request: int) -> None:
    """Make `request` the current request, and split its demand into `cluster.parts`."""
    cluster.attempt_count += 1
    cluster.request, cluster.rejection_cause = request, FRAGMENTED
    demand, requested_mask = get_demand(cluster, request), 0
    for resource in range(cluster.resource_count):
        requested_mask |= int(demand[resource] > 0) << resource
    cluster.parts[0] = requested_mask & cluster.local_mask
    cluster.part_count = int(cluster.parts[0] != 0)
    for resource in range(cluster.resource_count):
        if (requested_mask & ~cluster.local_mask) >> resource & 1:
            cluster.parts[cluster.part_count] = 1 << resource
            cluster.part_count += 1


@noinline_kernel
def commit_draft(cluster: Cluster) -> Assignment:
    """Append the draft to the assignment log, start an empty draft, and return the assignment."""
    assignment = get_draft(cluster)
    assignment.request, assignment.hazard = cluster.request, compute_draft_hazard(cluster)
    assignment.from_s, assignment.to_s = cluster.now_s, cluster.requests[cluster.request].end_s
    cluster.assignment_count += 1
    cluster.node_grant_count = 0
    clear_record(get_draft(cluster))
    get_draft(cluster).first_grant = assignment.first_grant + assignment.grant_count
    get_draft(cluster).first_path = assignment.first_path + assignment.path_count
    return assignment


@noinline_kernel
def roll_back_draft(cluster: Cluster, node_grant_count: int) -> None:
    """Restore the draft to the state in which it had `node_grant_count` node grants."""
    if node_grant_count == cluster.node_grant_count:
        return
    assignment, checkpoint = get_draft(cluster), cluster.node_grants[node_grant_count]
    while assignment.grant_count > checkpoint.prior_grant_count:
        assignment.grant_count -= 1
        apply_component_grant(
            cluster, cluster.component_grants[assignment.first_grant + assignment.grant_count], -1
        )
    while assignment.path_count > checkpoint.prior_path_count:
        assignment.path_count -= 1
        path = cluster.paths[assignment.first_path + assignment.path_count]
        reserve_bandwidth(cluster, path, -1)
        cluster.path_link_count = path.first_link
    cluster.node_grant_count = node_grant_count


@noinline_kernel
def try_grant_resources(cluster: Cluster, node: int, resource_mask: int, max_amount: int) -> bool:
    """Grant up to `max_amount` of each resource in `resource_mask` from `node`'s free capacity.

    Return False and set `cluster.rejection_cause` if a network or reliability limit is violated.
    The draft is then unchanged.
    """
    prior_count = cluster.node_grant_count
    grant_resources(cluster, node, resource_mask, max_amount)
    if validate_grants(cluster, prior_count):
        return True
    roll_back_draft(cluster, prior_count)
    return False


@kernel
def grant_resources(cluster: Cluster, node: int, resource_mask: int, max_amount: int) -> None:
    """Add the grants of `try_grant_resources` to the draft without checking any limit."""
    demand = get_demand(cluster, cluster.request)
    for resource in range(cluster.resource_count):
        if resource_mask >> resource & 1:
            amount = min(demand[resource], max_amount)
            add_node_grant(cluster, node, resource, amount / demand[resource])
            _grant_components(cluster, shelves_of(cluster, node)[resource], amount)


@noinline_kernel
def validate_grants(cluster: Cluster, prior_count: int) -> bool:
    """Route the node grants added after `prior_count`, and return True if all limits are met.

    Each new grant is connected to the prior grants of other resources. If the request has only one
    part, each is connected to the first grant instead.
    """
    if cluster.is_routed:
        is_single_part = cluster.part_count == 1
        source_count = min(prior_count, 1) if is_single_part else prior_count
        new_count = cluster.node_grant_count - prior_count
        for target in cluster.node_grants.subspan(prior_count, new_count):
            for source in cluster.node_grants.subspan(0, source_count):
                is_peer = is_single_part or source.resource != target.resource
                needs_path = is_peer and source.node != target.node
                if needs_path and not _try_add_path(cluster, source, target):
                    return False
    if cluster.max_hazard < UNBOUNDED and compute_draft_hazard(cluster) > cluster.max_hazard:
        cluster.rejection_cause = RELIABILITY
        return False
    return True


@kernel
def add_node_grant(cluster: Cluster, node: int, resource: int, fraction: float) -> None:
    node_grant, assignment = cluster.node_grants[cluster.node_grant_count], get_draft(cluster)
    node_grant.node, node_grant.resource, node_grant.fraction = node, resource, fraction
    node_grant.prior_grant_count = assignment.grant_count
    node_grant.prior_path_count = assignment.path_count
    cluster.node_grant_count += 1


@kernel
def add_component_grant(cluster: Cluster, component: int, amount: int) -> None:
    assignment = get_draft(cluster)
    grant = cluster.component_grants[assignment.first_grant + assignment.grant_count]
    grant.component, grant.amount = component, amount
    assignment.grant_count += 1
    apply_component_grant(cluster, grant, 1)


@noinline_kernel
def _grant_components(cluster: Cluster, node_resource: NodeResource, amount: int) -> None:
    """Grant `amount` from the most reliable exact fit, or else in order of reliability."""
    first, remaining = node_resource.first_component, amount
    while remaining > 0:
        best, is_best_exact = NO_INDEX, False
        for index in range(first, first + node_resource.component_count):
            free = cluster.components[index].free
            is_exact = free == amount and remaining == amount
            if free == 0 or (is_best_exact and not is_exact):
                continue
            is_preferred = best == NO_INDEX or is_exact != is_best_exact
            if is_preferred or get_element_hazard(cluster, index) < get_element_hazard(
                cluster, best
            ):
                best, is_best_exact = index, is_exact
        granted = min(remaining, cluster.components[best].free)
        add_component_grant(cluster, best, granted)
        remaining -= granted


@kernel
def apply_component_grant(cluster: Cluster, grant: ComponentGrant, sign: int) -> None:
    """Subtract `grant` from the free capacity if `sign` is 1, or release it if `sign` is -1."""
    add_free_capacity(cluster, grant.component, -sign * grant.amount)


@kernel
def add_free_capacity(cluster: Cluster, component_index: int, amount: int) -> None:
    component = cluster.components[component_index]
    node, resource = component.node, component.resource
    component.free += amount
    shelves_of(cluster, node)[resource].free += amount
    cluster.domain_free[cluster.hosts[node].domain * cluster.resource_count + resource] += amount
    get_total_free(cluster)[resource] += amount


@kernel
def reserve_bandwidth(cluster: Cluster, path: Path, sign: int) -> None:
    if path.rate_bps:
        for link in cluster.path_links.subspan(path.first_link, path.link_count):
            cluster.network.links[link].free_bps -= sign * path.rate_bps
            cluster.network.links[link ^ 1].free_bps -= sign * path.rate_bps


@noinline_kernel
def _try_add_path(cluster: Cluster, source: NodeGrant, target: NodeGrant) -> bool:
    """Reserve a path from `source` to `target`. Return False if no path meets the limits."""
    network, assignment = cluster.network, get_draft(cluster)
    total_bps, limit_ps = get_network_requirements(
        cluster, cluster.request, source.resource, target.resource
    )
    rate_bps = int(total_bps * source.fraction * target.fraction)
    min_latency_ps = get_path_tree(network, source.node)[target.node].latency_ps
    if min_latency_ps == UNBOUNDED or min_latency_ps > limit_ps:
        cluster.rejection_cause = NO_PATH if min_latency_ps == UNBOUNDED else LATENCY
        return False
    tree = find_tree_with_bandwidth(network, source.node, target.node, rate_bps)
    if tree[target.node].latency_ps > min(limit_ps, UNBOUNDED - 1):
        cluster.rejection_cause = BANDWIDTH
        return False
    first_link = (
        cluster.paths[assignment.first_path].first_link
        if assignment.path_count
        else cluster.path_link_count
    )
    if (
        assignment.path_count == MAX_PATHS_PER_ASSIGNMENT
        or cluster.path_link_count - first_link > MAX_LINKS_PER_ASSIGNMENT
    ):
        return False
    path, node = cluster.paths[assignment.first_path + assignment.path_count], target.node
    path.rate_bps, path.first_link = rate_bps, cluster.path_link_count
    path.resource_pair = source.resource * cluster.resource_count + target.resource
    while node != source.node:
        cluster.path_links[cluster.path_link_count] = tree[node].parent_link
        cluster.path_link_count += 1
        node = network.links[tree[node].parent_link].src
    path.link_count = cluster.path_link_count - path.first_link
    assignment.path_count += 1
    reserve_bandwidth(cluster, path, 1)
    return True
