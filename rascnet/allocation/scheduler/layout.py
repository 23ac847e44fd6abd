"""Draft a request on nodes that it already uses, and add its replicas."""

from rascnet.allocation.draft import (
    get_demand,
    get_draft,
    roll_back_draft,
    shelves_of,
    try_grant_resources,
)
from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Chooser, Cluster
from rascnet.allocation.scheduler.assembly import (
    MAX_PRIMARY_CANDIDATES,
    MAX_REMOTE_FAILURES,
    prepare_primary_query,
    prepare_remote_query,
    select_node,
    try_supply_amount,
)
from rascnet.allocation.scheduler.ranking import exclude_node, is_feasible
from rascnet.jit import I32, Span, Struct, count_trailing_zeros, kernel, noinline_kernel


class LayoutEntry(Struct):
    amount: int
    node: I32
    resource: I32


class Layout(Struct):
    """The nodes that a migrating request should keep. It is empty at any other time."""

    entries: Span[LayoutEntry]
    replica_nodes: Span[I32]
    """The preferred node for the replica of each resource, or NO_INDEX."""
    can_add_nodes: bool
    """True if the policy may select nodes for the demand that `entries` do not supply."""
    can_omit_replicas: bool
    """True if the request may run without a replica that fits nowhere."""


@noinline_kernel
def try_draft_layout(chooser: Chooser, cluster: Cluster, layout: Layout) -> bool:
    """Draft the current request on `layout`. On failure, leave the draft empty and return False."""
    query, first_node = cluster.primary_query, layout.entries[0].node
    prepare_primary_query(cluster)
    query.domain, query.source_node = cluster.hosts[first_node].domain, first_node
    for entry in layout.entries:
        if cluster.parts[0] >> entry.resource & 1 and is_feasible(cluster, query, entry.node):
            if _try_parts(chooser, cluster, layout, entry.node):
                return True
            exclude_node(query, entry.node)
    for _ in range(MAX_PRIMARY_CANDIDATES if layout.can_add_nodes else 0):
        primary_node = select_node(chooser, cluster, query)
        if primary_node == NO_INDEX:
            break
        if _try_parts(chooser, cluster, layout, primary_node):
            return True
        exclude_node(query, primary_node)
    return False


@noinline_kernel
def _try_parts(chooser: Chooser, cluster: Cluster, layout: Layout, primary_node: int) -> bool:
    for part in cluster.parts.subspan(0, cluster.part_count):
        if part & cluster.local_mask:
            is_supplied = try_grant_resources(cluster, primary_node, part, UNBOUNDED)
        else:
            resource = count_trailing_zeros(part)
            is_supplied = _try_resource(chooser, cluster, layout, primary_node, resource)
        if not is_supplied:
            roll_back_draft(cluster, 0)
            return False
    return True


@kernel
def _try_resource(
    chooser: Chooser, cluster: Cluster, layout: Layout, primary_node: int, resource: int
) -> bool:
    """Grant the entries of `resource` that are still feasible, and then the remaining demand."""
    prepare_remote_query(cluster, primary_node, resource)
    remaining = get_demand(cluster, cluster.request)[resource]
    for entry in layout.entries:
        if entry.resource == resource:
            exclude_node(cluster.remote_query, entry.node)
            is_free = shelves_of(cluster, entry.node)[resource].free >= entry.amount
            if is_free and try_grant_resources(cluster, entry.node, 1 << resource, entry.amount):
                remaining -= entry.amount
    return remaining == 0 or (
        layout.can_add_nodes
        and try_supply_amount(chooser, cluster, primary_node, resource, remaining)
    )


@noinline_kernel
def try_draft_replicas(chooser: Chooser, cluster: Cluster, layout: Layout) -> bool:
    """Append the replicas to a complete draft. On failure, empty the draft and return False."""
    draft, demand = get_draft(cluster), get_demand(cluster, cluster.request)
    prior_grant_count = draft.grant_count
    for resource in range(cluster.resource_count):
        is_replicated = cluster.replicated_mask >> resource & 1 and demand[resource] > 0
        is_missing = is_replicated and not _try_replica(chooser, cluster, layout, resource)
        if is_missing and not layout.can_omit_replicas:
            roll_back_draft(cluster, 0)
            return False
    draft.replica_grant_count = draft.grant_count - prior_grant_count
    return True


@kernel
def _try_replica(chooser: Chooser, cluster: Cluster, layout: Layout, resource: int) -> bool:
    """Grant `resource` again, on one node that is neither the primary node nor supplies it."""
    query, primary_node = cluster.remote_query, cluster.node_grants[0].node
    prepare_remote_query(cluster, primary_node, resource)
    exclude_node(query, primary_node)
    for node_grant in cluster.node_grants.subspan(0, cluster.node_grant_count):
        if node_grant.resource == resource:
            exclude_node(query, node_grant.node)
    node = layout.replica_nodes[resource] if len(layout.replica_nodes) else NO_INDEX
    for _ in range(MAX_REMOTE_FAILURES):
        if node == NO_INDEX or not is_feasible(cluster, query, node):
            node = select_node(chooser, cluster, query)
        if node == NO_INDEX or try_grant_resources(cluster, node, 1 << resource, UNBOUNDED):
            return node != NO_INDEX
        exclude_node(query, node)
    return False
