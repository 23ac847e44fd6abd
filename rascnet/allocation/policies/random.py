"""Random placement."""

from typing import ClassVar

from rascnet.allocation.model import Problem, create_stream_rng
from rascnet.allocation.policies.base import POLICIES, Policy
from rascnet.allocation.records import NO_INDEX, Chooser, Cluster, NodeQuery
from rascnet.allocation.scheduler.ranking import find_best_node, is_feasible
from rascnet.jit import Struct, kernel
from rascnet.runtime.rng import hash64, uniform_int

MAX_RANDOM_PROBES = 32


class RandomState(Struct):
    key: int
    counter: int


@POLICIES.add("random")
class Random(Policy):
    """A feasible node, selected uniformly at random."""

    uses_routing: ClassVar[bool] = False

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        return Chooser(
            state=RandomState(key=create_stream_rng(problem.seed, "policy").integers(1 << 62)),
            select_node=select_random_node,
        )


@kernel
def select_random_node(state: RandomState, cluster: Cluster, query: NodeQuery) -> int:
    for _ in range(MAX_RANDOM_PROBES):
        node = sample_index(state, len(cluster.hosts))
        if is_feasible(cluster, query, node):
            return node
    selected, feasible_count = NO_INDEX, 0
    if find_best_node(cluster, query) != NO_INDEX:
        for node in range(len(cluster.hosts)):
            if is_feasible(cluster, query, node):
                feasible_count += 1
                selected = node if sample_index(state, feasible_count) == 0 else selected
    return selected


@kernel
def sample_index(state: RandomState, count: int) -> int:
    state.counter += 1
    return uniform_int(hash64(state.key, state.counter), count)
