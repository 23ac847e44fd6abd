"""Kahn's algorithm, which accepts a large valid graph in less time than SciPy takes to import."""

from rascnet.jit import Span, Struct, noinline_kernel, to_span, zeros
from rascnet.tasks.graph import IntArray


class _Node(Struct):
    in_degree: int
    last_edge: int
    """The number, counted from 1, of the node's last outgoing edge, or 0."""


def is_acyclic(edges: IntArray) -> bool:
    """Return whether `edges`, which are pairs of non-negative node indices, have no cycle."""
    node_count = int(edges.max(initial=-1)) + 1
    scratch = zeros(_Node, node_count), zeros(int, len(edges)), zeros(int, node_count)
    return _count_sorted_nodes(to_span(int, edges), *scratch) == node_count


@noinline_kernel
def _count_sorted_nodes(
    ends: Span[int], nodes: Span[_Node], previous_edges: Span[int], order: Span[int]
) -> int:
    """Write a topological order of the nodes that no cycle precedes, and return its length."""
    for edge in range(len(previous_edges)):
        source = nodes[ends[2 * edge]]
        previous_edges[edge], source.last_edge = source.last_edge, edge + 1
        nodes[ends[2 * edge + 1]].in_degree += 1
    sorted_count = visited_count = 0
    for node in range(len(nodes)):
        if nodes[node].in_degree == 0:
            order[sorted_count], sorted_count = node, sorted_count + 1
    while visited_count < sorted_count:
        edge = nodes[order[visited_count]].last_edge - 1
        visited_count += 1
        while edge >= 0:
            successor, edge = ends[2 * edge + 1], previous_edges[edge] - 1
            nodes[successor].in_degree -= 1
            if nodes[successor].in_degree == 0:
                order[sorted_count], sorted_count = successor, sorted_count + 1
    return sorted_count
