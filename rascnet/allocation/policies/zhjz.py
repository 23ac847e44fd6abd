"""The load index of Zheng and others, as Xu and Tian describe it."""

from rascnet.allocation.draft import shelves_of
from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy
from rascnet.allocation.policies.best_fit import ResourceScale
from rascnet.allocation.records import Chooser, Cluster
from rascnet.jit import kernel


@POLICIES.add("zhjz")
class Zhjz(DeterministicPolicy):
    """The node with the lowest current load, normalised to one reference machine.

    Does not use the lifetimes of requests.
    """

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        return Chooser(state=ResourceScale(cluster), rank=rank_by_load)


@kernel
def rank_by_load(scale: ResourceScale, cluster: Cluster, node: int) -> float:
    load = 0.0
    for resource in range(cluster.resource_count):
        node_resource = shelves_of(cluster, node)[resource]
        load += (node_resource.capacity - node_resource.free) / scale.max_capacity[resource]
    return load
