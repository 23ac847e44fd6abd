"""Find the feasible node with the minimum key by a pruned search of a tournament tree."""

import math

from rascnet.allocation.draft import get_demand, shelves_of
from rascnet.allocation.paths import get_path_tree
from rascnet.allocation.records import (
    LATENCY,
    NO_INDEX,
    UNBOUNDED,
    Chooser,
    Cluster,
    NodeQuery,
    Ranking,
    RankingEntry,
)
from rascnet.jit import Span, is_set, kernel, noinline_kernel


@kernel
def reset_query(cluster: Cluster, query: NodeQuery, resource_mask: int, domain: int) -> None:
    """Set `query` to the current demand for the resources in `resource_mask`, with no exclusions.

    If `domain` is NO_INDEX, the query is for a primary node.
    """
    demand = get_demand(cluster, cluster.request)
    for resource in range(cluster.resource_count):
        query.amounts[resource] = demand[resource] * (resource_mask >> resource & 1)
    query.kind_mask = cluster.requests[cluster.request].kind_mask if domain == NO_INDEX else -1
    query.domain, query.min_node, query.max_latency_ps = domain, 0, UNBOUNDED
    query.stamp += 1


@kernel
def exclude_node(query: NodeQuery, node: int) -> None:
    query.exclusion_stamps[node] = query.stamp


@kernel
def is_sufficient(amounts: Span[int], required: Span[int]) -> bool:
    is_enough = True
    for resource in range(len(required)):
        is_enough &= amounts[resource] >= required[resource]
    return is_enough


@kernel
def has_domain_capacity(cluster: Cluster, domain: int) -> bool:
    free = cluster.domain_free.subspan(domain * cluster.resource_count, cluster.resource_count)
    return is_sufficient(free, get_demand(cluster, cluster.request))


@kernel
def is_feasible(cluster: Cluster, query: NodeQuery, node: int) -> bool:
    """Return True if `node` satisfies every constraint of `query`."""
    host, node_resources = cluster.hosts[node], shelves_of(cluster, node)
    for resource in range(cluster.resource_count):
        if node_resources[resource].free < query.amounts[resource]:
            return False
    if (
        not host.kind_bit & query.kind_mask
        or query.exclusion_stamps[node] == query.stamp
        or node < query.min_node
    ):
        return False
    if query.domain == NO_INDEX:
        return has_domain_capacity(cluster, host.domain)
    if host.domain != query.domain:
        return False
    has_limit = query.max_latency_ps < UNBOUNDED
    if (
        has_limit
        and get_path_tree(cluster.network, query.source_node)[node].latency_ps
        > query.max_latency_ps
    ):
        cluster.rejection_cause = LATENCY
        return False
    return True


@kernel
def get_max_free(ranking: Ranking, index: int) -> Span[int]:
    return ranking.max_free.subspan(index * ranking.column_count, ranking.column_count)


@kernel
def compute_profile_units(cluster: Cluster, amounts: Span[int], profile_units: Span[int]) -> None:
    """Set `profile_units` to the number of units of each demand profile that fit in `amounts`.

    In a full data centre, most nodes have exhausted one resource but not the others. This bound
    lets a search prune entire subtrees of such nodes.
    """
    for profile in range(len(profile_units)):
        min_units = float(UNBOUNDED)
        for resource in range(cluster.resource_count):
            scale = cluster.profile_scales[profile * cluster.resource_count + resource]
            min_units = min(min_units, amounts[resource] * scale) if scale else min_units
        profile_units[profile] = int(min_units)


@kernel
def _is_ranked_before(entry: RankingEntry, other: RankingEntry) -> bool:
    return entry.key < other.key or (entry.key == other.key and entry.node < other.node)


@kernel
def _can_contain_match(ranking: Ranking, index: int, query: NodeQuery) -> bool:
    entry, max_free = ranking.entries[index], get_max_free(ranking, index)
    return (
        entry.kind_mask & query.kind_mask != 0
        and entry.max_node >= query.min_node
        and (query.domain == NO_INDEX or entry.min_domain <= query.domain <= entry.max_domain)
        and is_sufficient(max_free, query.amounts)
        and is_sufficient(
            max_free.subspan(len(query.amounts), len(query.profile_units)), query.profile_units
        )
    )


@kernel
def _search_ranking(cluster: Cluster, ranking: Ranking, query: NodeQuery, is_current: bool) -> int:
    entries, stack = ranking.entries, ranking.stack
    stack[0], stack_size, best = 1, 1, 0
    if not is_sufficient(get_max_free(ranking, 1), query.amounts):
        return NO_INDEX
    compute_profile_units(cluster, query.amounts, query.profile_units)
    while stack_size:
        stack_size -= 1
        index = stack[stack_size]
        if (
            best and not _is_ranked_before(entries[index], entries[best])
        ) or not _can_contain_match(ranking, index, query):
            continue
        node = entries[index].node
        leaf = ranking.leaf_by_node[node]
        if (
            is_feasible(cluster, query, node)
            if is_current
            else _can_contain_match(ranking, leaf, query)
        ):
            best = leaf
        elif index < ranking.leaf_count:
            best_child = 2 * index + (entries[2 * index].node != node)
            stack[stack_size], stack[stack_size + 1] = best_child ^ 1, best_child
            stack_size += 2
    return entries[best].node if best else NO_INDEX


@noinline_kernel
def find_best_node(cluster: Cluster, query: NodeQuery) -> int:
    """Return the feasible node with the minimum key, or NO_INDEX. Ties go to the lowest index."""
    return _search_ranking(cluster, cluster.ranking, query, True)


@noinline_kernel
def find_best_node_in(cluster: Cluster, ranking: Ranking, query: NodeQuery) -> int:
    """Return the best node for `query` using the free capacities in `ranking`, or NO_INDEX."""
    return _search_ranking(cluster, ranking, query, False)


@noinline_kernel
def update_node_rank(chooser: Chooser, cluster: Cluster, node: int) -> None:
    _update_leaf(chooser, cluster, node)
    update_ancestors(cluster, cluster.ranking, cluster.ranking.leaf_by_node[node])


@kernel
def update_ancestors(cluster: Cluster, ranking: Ranking, leaf: int) -> None:
    """Propagate a change in the key or free capacity of `leaf` towards the root."""
    _update_profile_units(cluster, ranking, leaf)
    index = leaf >> 1
    while index and _merge_children(ranking, index):
        index >>= 1


@kernel
def _update_profile_units(cluster: Cluster, ranking: Ranking, leaf: int) -> None:
    max_free, resource_count = get_max_free(ranking, leaf), cluster.resource_count
    compute_profile_units(
        cluster, max_free, max_free.subspan(resource_count, len(max_free) - resource_count)
    )


@noinline_kernel
def rank_all_nodes(chooser: Chooser, cluster: Cluster) -> None:
    ranking = cluster.ranking
    for node in range(ranking.leaf_count):
        is_host = node < len(cluster.hosts)
        leaf = ranking.entries[ranking.leaf_by_node[node] if is_host else ranking.leaf_count + node]
        leaf.node, leaf.max_node, leaf.key = node, node, math.inf
        if is_host:
            leaf.kind_mask = cluster.hosts[node].kind_bit
            leaf.min_domain = leaf.max_domain = cluster.hosts[node].domain
            _update_leaf(chooser, cluster, node)
            _update_profile_units(cluster, ranking, ranking.leaf_by_node[node])
    for index in range(ranking.leaf_count - 1, 0, -1):
        entry = ranking.entries[index]
        left, right = ranking.entries[2 * index], ranking.entries[2 * index + 1]
        entry.kind_mask = left.kind_mask | right.kind_mask
        entry.max_node = max(left.max_node, right.max_node)
        entry.min_domain = min(left.min_domain, right.min_domain)
        entry.max_domain = max(left.max_domain, right.max_domain)
        _merge_children(ranking, index)


@kernel
def _update_leaf(chooser: Chooser, cluster: Cluster, node: int) -> None:
    ranking, index = cluster.ranking, cluster.ranking.leaf_by_node[node]
    key = chooser.rank(chooser.state, cluster, node) if is_set(chooser.rank) else 0.0
    ranking.entries[index].key = key
    max_free, node_resources = get_max_free(ranking, index), shelves_of(cluster, node)
    for resource in range(cluster.resource_count):
        max_free[resource] = node_resources[resource].free


@kernel
def _merge_children(ranking: Ranking, index: int) -> bool:
    """Recompute entry `index` from its two children, and return True if the entry changed."""
    entries = ranking.entries
    first = entries[2 * index + _is_ranked_before(entries[2 * index + 1], entries[2 * index])]
    has_changed = (entries[index].key != first.key) | (entries[index].node != first.node)
    entries[index].key, entries[index].node = first.key, first.node
    max_free = get_max_free(ranking, index)
    left, right = get_max_free(ranking, 2 * index), get_max_free(ranking, 2 * index + 1)
    for column in range(len(max_free)):
        maximum = max(left[column], right[column])
        has_changed |= maximum != max_free[column]
        max_free[column] = maximum
    return has_changed
