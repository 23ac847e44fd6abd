"""Draft a request node by node, using the policy's hooks."""

from rascnet.allocation.draft import (
    get_demand,
    get_network_requirements,
    get_total_free,
    roll_back_draft,
    shelves_of,
    try_grant_resources,
)
from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Chooser, Cluster, NodeQuery
from rascnet.allocation.scheduler.ranking import (
    exclude_node,
    find_best_node,
    get_max_free,
    is_feasible,
    is_sufficient,
    reset_query,
)
from rascnet.jit import count_trailing_zeros, is_set, kernel, noinline_kernel

MAX_PRIMARY_CANDIDATES = 64
"""Maximum number of primary nodes tried for a request that spans several nodes."""
MAX_REMOTE_FAILURES = 64
"""Maximum number of rejected remote nodes per part and primary node."""


@noinline_kernel
def try_draft_request(chooser: Chooser, cluster: Cluster) -> bool:
    """Draft the current request and return True, or leave the draft empty and return False."""
    if cluster.part_count == 0:
        return True
    if not is_sufficient(get_total_free(cluster), get_demand(cluster, cluster.request)):
        return False
    if is_set(chooser.place_request):
        if chooser.place_request(chooser.state, cluster):
            return True
        roll_back_draft(cluster, 0)
        if not chooser.allows_fallback:
            return False
    is_divisible = cluster.part_count > 1 or cluster.parts[0] & cluster.pooled_mask != 0
    return _try_single_node(chooser, cluster) or (
        is_divisible and _try_multiple_nodes(chooser, cluster)
    )


@kernel
def get_requested_mask(cluster: Cluster) -> int:
    resource_mask = 0
    for part in cluster.parts.subspan(0, cluster.part_count):
        resource_mask |= part
    return resource_mask


@kernel
def prepare_primary_query(cluster: Cluster) -> None:
    """Query for the entire first part, or for one quantum of it if the resource is pooled."""
    part = cluster.parts[0]
    reset_query(cluster, cluster.primary_query, part, NO_INDEX)
    if part & cluster.pooled_mask:
        cluster.primary_query.amounts[count_trailing_zeros(part)] = 1


@kernel
def prepare_remote_query(cluster: Cluster, primary_node: int, resource: int) -> None:
    query = cluster.remote_query
    reset_query(cluster, query, 1 << resource, cluster.hosts[primary_node].domain)
    query.source_node = primary_node
    for node_grant in cluster.node_grants.subspan(0, cluster.node_grant_count):
        if node_grant.node == primary_node:
            _, limit_ps = get_network_requirements(
                cluster, cluster.request, node_grant.resource, resource
            )
            query.max_latency_ps = min(query.max_latency_ps, limit_ps)


@kernel
def select_node(chooser: Chooser, cluster: Cluster, query: NodeQuery) -> int:
    if not is_set(chooser.select_node):
        return find_best_node(cluster, query)
    node = chooser.select_node(chooser.state, cluster, query)
    return (
        node if 0 <= node < len(cluster.hosts) and is_feasible(cluster, query, node) else NO_INDEX
    )


@kernel
def _try_single_node(chooser: Chooser, cluster: Cluster) -> bool:
    reset_query(cluster, cluster.primary_query, get_requested_mask(cluster), NO_INDEX)
    while True:
        node = select_node(chooser, cluster, cluster.primary_query)
        if node == NO_INDEX or try_grant_resources(
            cluster, node, get_requested_mask(cluster), UNBOUNDED
        ):
            return node != NO_INDEX
        exclude_node(cluster.primary_query, node)


@noinline_kernel
def _try_multiple_nodes(chooser: Chooser, cluster: Cluster) -> bool:
    reset_query(
        cluster, cluster.primary_query, get_requested_mask(cluster) & ~cluster.pooled_mask, NO_INDEX
    )
    if not is_sufficient(get_max_free(cluster.ranking, 1), cluster.primary_query.amounts):
        return False
    prepare_primary_query(cluster)
    for _ in range(MAX_PRIMARY_CANDIDATES):
        primary_node = select_node(chooser, cluster, cluster.primary_query)
        if primary_node == NO_INDEX:
            break
        if try_primary_node(chooser, cluster, primary_node):
            return True
        exclude_node(cluster.primary_query, primary_node)
    return False


@noinline_kernel
def try_primary_node(chooser: Chooser, cluster: Cluster, primary_node: int) -> bool:
    """Draft every part, preferring `primary_node`. On failure, empty the draft and return False."""
    for part in cluster.parts.subspan(0, cluster.part_count):
        if part & cluster.local_mask:
            is_supplied = try_grant_resources(cluster, primary_node, part, UNBOUNDED)
        else:
            resource = count_trailing_zeros(part)
            prepare_remote_query(cluster, primary_node, resource)
            demand = cluster.remote_query.amounts[resource]
            is_supplied = try_supply_amount(chooser, cluster, primary_node, resource, demand)
        if not is_supplied:
            roll_back_draft(cluster, 0)
            return False
    return True


@kernel
def try_supply_amount(
    chooser: Chooser, cluster: Cluster, primary_node: int, resource: int, remaining: int
) -> bool:
    """Grant `remaining` of `resource` from `primary_node`, then from nodes in `remote_query`."""
    query, is_pooled = cluster.remote_query, cluster.pooled_mask >> resource & 1
    node, failure_count = primary_node, 0
    while node != NO_INDEX and failure_count < MAX_REMOTE_FAILURES:
        amount = min(remaining, shelves_of(cluster, node)[resource].free)
        if (amount == remaining or (is_pooled and amount)) and try_grant_resources(
            cluster, node, 1 << resource, amount
        ):
            remaining -= amount
        else:
            failure_count += 1
        if remaining == 0:
            return True
        exclude_node(query, node)
        query.amounts[resource] = remaining
        node = select_node(chooser, cluster, query)
        if node == NO_INDEX and is_pooled:
            query.amounts[resource] = 1
            node = select_node(chooser, cluster, query)
    return False
