"""Best fit."""

import numpy as np

from rascnet.allocation.draft import shelves_of
from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy
from rascnet.allocation.policies.ordered_index import (
    OrderedIndex,
    find_first_feasible_node,
    update_indexed_node,
)
from rascnet.allocation.records import NO_INDEX, Chooser, Cluster, NodeQuery
from rascnet.allocation.scheduler.ranking import find_best_node
from rascnet.jit import Span, Struct, as_array, kernel, to_span

MIN_INDEXED_NODES = 64
"""With fewer nodes, an `OrderedIndex` costs more time than it saves. Results are identical."""


class ResourceScale(Struct):
    """Normalises the amounts of different resources."""

    max_capacity: Span[float]
    """Maximum capacity of any node, by resource."""

    def __init__(self, cluster: Cluster) -> None:
        max_capacity = (
            as_array(cluster.node_resources)["capacity"]
            .reshape(-1, cluster.resource_count)
            .max(axis=0)
        )
        super().__init__(max_capacity=to_span(float, np.maximum(max_capacity, 1)))


class IndexedState(Struct):
    scale: ResourceScale
    index: OrderedIndex


@POLICIES.add("best-fit")
class BestFit(DeterministicPolicy):
    """The feasible node with the least free capacity, summed over resources.

    Keeps large nodes free for large requests, but loads the other nodes unevenly.
    """

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        scale = ResourceScale(cluster)
        if len(cluster.hosts) < MIN_INDEXED_NODES:
            return Chooser(state=scale, rank=rank_by_free_capacity)
        state = IndexedState(scale=scale, index=OrderedIndex(cluster))
        return Chooser(state=state, rank=rank_and_index_node, select_node=select_indexed_node)


@kernel
def rank_by_free_capacity(scale: ResourceScale, cluster: Cluster, node: int) -> float:
    free = 0.0
    for resource in range(cluster.resource_count):
        free += shelves_of(cluster, node)[resource].free / scale.max_capacity[resource]
    return free


@kernel
def rank_and_index_node(state: IndexedState, cluster: Cluster, node: int) -> float:
    key = rank_by_free_capacity(state.scale, cluster, node)
    update_indexed_node(state.index, cluster, node, key)
    return key


@kernel
def select_indexed_node(state: IndexedState, cluster: Cluster, query: NodeQuery) -> int:
    if query.domain != NO_INDEX:  # Only the scheduler's tree prunes by domain.
        return find_best_node(cluster, query)
    return find_first_feasible_node(state.index, cluster, query)
