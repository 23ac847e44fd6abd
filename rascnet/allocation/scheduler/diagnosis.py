"""Determine why a request was rejected, and which resource was the binding constraint."""

from rascnet.allocation.draft import get_demand, get_total_free
from rascnet.allocation.records import CAPACITY, FRAGMENTED, NEVER_FITS, NO_INDEX, Cluster, Ranking
from rascnet.allocation.scheduler.assembly import prepare_primary_query
from rascnet.allocation.scheduler.ranking import (
    find_best_node,
    find_best_node_in,
    get_max_free,
    is_sufficient,
    reset_query,
)
from rascnet.jit import Span, kernel, noinline_kernel


@noinline_kernel
def diagnose_rejection(cluster: Cluster) -> tuple[int, int]:
    """Return the cause of the failed attempt, and the binding resource or NO_INDEX."""
    demand = get_demand(cluster, cluster.request)
    prepare_primary_query(cluster)
    if not is_sufficient(cluster.max_supply, demand):
        return NEVER_FITS, find_scarcest_resource(cluster.max_supply, demand)
    if find_best_node_in(cluster, cluster.idle_ranking, cluster.primary_query) == NO_INDEX:
        return NEVER_FITS, _find_binding_local_resource(cluster, cluster.idle_ranking)
    if not is_sufficient(get_total_free(cluster), demand):
        return CAPACITY, find_scarcest_resource(get_total_free(cluster), demand)
    if cluster.rejection_cause != FRAGMENTED:
        return cluster.rejection_cause, NO_INDEX
    is_all_local = cluster.part_count == 1 and cluster.parts[0] & cluster.local_mask != 0
    primary_node = (
        NO_INDEX
        if is_all_local
        else find_best_node_in(cluster, cluster.ranking, cluster.primary_query)
    )
    if primary_node == NO_INDEX:
        return FRAGMENTED, _find_binding_local_resource(cluster, cluster.ranking)
    return FRAGMENTED, _find_binding_remote_resource(cluster, cluster.hosts[primary_node].domain)


@kernel
def find_scarcest_resource(available: Span[int], demand: Span[int]) -> int:
    """Return the resource with the highest ratio of `demand` to `available`."""
    scarcest, max_ratio = 0, 0.0
    for resource in range(len(demand)):
        ratio = _get_demand_ratio(available, demand, resource)
        if ratio > max_ratio:
            scarcest, max_ratio = resource, ratio
    return scarcest


@kernel
def _get_demand_ratio(available: Span[int], demand: Span[int], resource: int) -> float:
    return demand[resource] / (available[resource] + 0.5)


@noinline_kernel
def _find_binding_local_resource(cluster: Cluster, ranking: Ranking) -> int:
    """Return the resource that prevents all nodes in `ranking` from satisfying `primary_query`.

    This is the scarcest resource without which the request would fit, or else the scarcest of
    all. Returns NO_INDEX if no node is of the requested kind.
    """
    amounts, max_free = cluster.primary_query.amounts, get_max_free(ranking, 1)
    if not ranking.entries[1].kind_mask & cluster.primary_query.kind_mask:
        return NO_INDEX
    scarcest = find_scarcest_resource(max_free, amounts)
    if amounts[scarcest] > max_free[scarcest] or _can_fit_without_resource(
        cluster, ranking, scarcest
    ):
        return scarcest
    binding, max_ratio = scarcest, 0.0
    for resource in range(cluster.resource_count):
        ratio = _get_demand_ratio(max_free, amounts, resource) if resource != scarcest else 0.0
        if ratio > max_ratio and _can_fit_without_resource(cluster, ranking, resource):
            binding, max_ratio = resource, ratio
    return binding


@kernel
def _can_fit_without_resource(cluster: Cluster, ranking: Ranking, resource: int) -> bool:
    query = cluster.primary_query
    amount = query.amounts[resource]
    query.amounts[resource] = 0
    node = find_best_node_in(cluster, ranking, query)
    query.amounts[resource] = amount
    return node != NO_INDEX


@noinline_kernel
def _find_binding_remote_resource(cluster: Cluster, domain: int) -> int:
    """Return a remote or pooled resource that `domain` cannot supply, or NO_INDEX."""
    demand = get_demand(cluster, cluster.request)
    for resource in range(cluster.resource_count):
        if cluster.domain_free[domain * cluster.resource_count + resource] < demand[resource]:
            return resource
        if not (cluster.local_mask | cluster.pooled_mask) >> resource & 1:
            reset_query(cluster, cluster.remote_query, 1 << resource, domain)
            if find_best_node(cluster, cluster.remote_query) == NO_INDEX:
                return resource
    return NO_INDEX
