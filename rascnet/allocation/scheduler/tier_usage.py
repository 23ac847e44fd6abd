"""Resource usage per node and tier, so that preemption does not scan every request."""

from rascnet.allocation.draft import shelves_of
from rascnet.allocation.records import Assignment, AssignmentListEntry, Cluster, NodeQuery, Ranking
from rascnet.allocation.scheduler.ranking import find_best_node_in, get_max_free, update_ancestors
from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel


class TierUsage(Struct):
    tier_count: int
    used: Span[int]
    """Allocated amount by node, tier and resource."""
    list_heads: Span[I32]
    """Index in `list_entries` of the newest assignment, by node and tier."""
    list_entries: Span[AssignmentListEntry]
    """One entry per component grant. Entries of ended assignments are removed lazily."""
    max_free_by_tier: Span[int]
    """For each tier, `Ranking.max_free` assuming that all lower tiers are preempted."""
    ranking: Ranking
    """A ranking whose `max_free` points to one tier's slice of `max_free_by_tier`."""
    stale_nodes: Span[I32]
    """Nodes whose rows in `max_free_by_tier` are out of date."""
    stale_count: int
    is_stale: Span[bool]


@kernel
def index_assignment(tier_usage: TierUsage, cluster: Cluster, assignment_index: int) -> None:
    """Add `assignment_index` to the list of each node that the assignment uses."""
    assignment = cluster.assignments[assignment_index]
    for index in range(assignment.first_grant, assignment.first_grant + assignment.grant_count):
        node = cluster.components[cluster.component_grants[index].component].node
        head = node * tier_usage.tier_count + cluster.requests[assignment.request].tier
        tier_usage.list_entries[index].assignment = assignment_index
        tier_usage.list_entries[index].next = tier_usage.list_heads[head]
        tier_usage.list_heads[head] = index


@kernel
def update_tier_usage(
    tier_usage: TierUsage, cluster: Cluster, assignment: Assignment, sign: int
) -> None:
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        component = cluster.components[grant.component]
        row = component.node * tier_usage.tier_count + cluster.requests[assignment.request].tier
        tier_usage.used[row * cluster.resource_count + component.resource] += sign * grant.amount
        mark_node_stale(tier_usage, component.node)


@kernel
def mark_node_stale(tier_usage: TierUsage, node: int) -> None:
    if not tier_usage.is_stale[node]:
        tier_usage.is_stale[node], tier_usage.stale_nodes[tier_usage.stale_count] = True, node
        tier_usage.stale_count += 1


@noinline_kernel
def find_preemptible_node(
    tier_usage: TierUsage, cluster: Cluster, query: NodeQuery, tier: int
) -> int:
    """Return the first node that fits `query` if all below `tier` are preempted, or NO_INDEX."""
    for node in tier_usage.stale_nodes.subspan(0, tier_usage.stale_count):
        _refresh_node(tier_usage, cluster, node)
    tier_usage.stale_count = 0
    return find_best_node_in(cluster, _get_tier_ranking(tier_usage, tier), query)


@kernel
def _get_tier_ranking(tier_usage: TierUsage, tier: int) -> Ranking:
    length = len(tier_usage.max_free_by_tier) // tier_usage.tier_count
    tier_usage.ranking.max_free = tier_usage.max_free_by_tier.subspan(tier * length, length)
    return tier_usage.ranking


@kernel
def _refresh_node(tier_usage: TierUsage, cluster: Cluster, node: int) -> None:
    tier_usage.is_stale[node], leaf = False, tier_usage.ranking.leaf_by_node[node]
    for tier in range(tier_usage.tier_count):
        ranking, has_changed = _get_tier_ranking(tier_usage, tier), False
        max_free = get_max_free(ranking, leaf)
        for resource in range(cluster.resource_count):
            amount = shelves_of(cluster, node)[resource].free
            for row in range(
                node * tier_usage.tier_count + tier + 1, (node + 1) * tier_usage.tier_count
            ):
                amount += tier_usage.used[row * cluster.resource_count + resource]
            has_changed |= amount != max_free[resource]
            max_free[resource] = amount
        if has_changed:
            update_ancestors(cluster, ranking, leaf)
