"""Round robin."""

from rascnet.allocation.model import MAX_NODE_KINDS, Problem
from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy
from rascnet.allocation.records import NO_INDEX, Chooser, Cluster, NodeQuery
from rascnet.allocation.scheduler.ranking import find_best_node
from rascnet.jit import Span, Struct, count_trailing_zeros, kernel, zeros


class Cursors(Struct):
    next_node: Span[int]


@POLICIES.add("round-robin")
class RoundRobin(DeterministicPolicy):
    """The next feasible node in cyclic order. Each node kind has its own cursor."""

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        return Chooser(
            state=Cursors(next_node=zeros(int, MAX_NODE_KINDS + 3)), select_node=select_next_node
        )


@kernel
def select_next_node(cursors: Cursors, cluster: Cluster, query: NodeQuery) -> int:
    cursor = count_trailing_zeros(query.kind_mask) if query.kind_mask != -1 else MAX_NODE_KINDS
    cursor += query.domain != NO_INDEX  # Remote nodes have a separate cursor.
    query.min_node = cursors.next_node[cursor]
    node = find_best_node(cluster, query)
    query.min_node = 0
    if node == NO_INDEX:
        node = find_best_node(cluster, query)
    if node != NO_INDEX:
        cursors.next_node[cursor] = node + 1
    return node
