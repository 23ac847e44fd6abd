"""Shortest paths from all nodes to one target, by hop count or by `Topology.route_cost`.

Ties in cost go to the fewest hops. So all shortest paths from a node to a target have the same
hop count, and each next hop is exactly one hop closer: link weights, ideal times and
`count_hops` rely on that. The path in the opposite direction may have another hop count.
"""

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, to_span, zeros
from rascnet.runtime.min_heap import HeapEntry, MinHeap, pop_minimum, push_entry
from rascnet.topology.model import Topology

UNREACHED = 1 << 30


class ShortestPathSearch(Struct):
    """A graph as adjacency lists, and the scratch arrays of a search."""

    first_neighbour: Span[I32]
    """For each node, the index of its first entry in `neighbours`."""
    neighbours: Span[I32]
    forwards: Span[bool]
    distance: Span[I32]
    """Each node's hop count to the target. All entries are UNREACHED between searches."""
    reached: Span[I32]
    outgoing_cost: Span[int]
    """The cost of the link to each of `neighbours`. Empty if routes minimise hop count."""
    incoming_cost: Span[int]
    """The cost of the link from each of `neighbours`."""
    path_cost: Span[int]
    """Each node's cost to the target, valid where `distance` is not UNREACHED."""
    heap: MinHeap
    server_of_host: Span[I32]
    """Empty unless the topology is a GPU cluster."""

    def __init__(self, topology: Topology, links: NDArray[np.int64]) -> None:
        """`links` contains both directions of each usable cable, sorted by source node."""
        node_count, costs = topology.node_count, topology.route_cost
        first_neighbour = np.searchsorted(topology.link_src[links], np.arange(node_count + 1))
        super().__init__(
            first_neighbour=to_span(I32, first_neighbour),
            neighbours=to_span(I32, topology.link_dst[links]),
            forwards=to_span(
                bool, (np.arange(node_count) >= topology.host_count) | topology.hosts_forward
            ),
            distance=to_span(I32, np.full(node_count, UNREACHED)),
            reached=zeros(I32, node_count),
        )
        if costs is not None:
            self.outgoing_cost = to_span(int, costs[links])
            self.incoming_cost = to_span(int, costs[links ^ 1])
            self.path_cost = zeros(int, node_count)
            self.heap = MinHeap(entries=zeros(HeapEntry, len(links) + 1))
        if topology.server_of_host is not None:
            self.server_of_host = to_span(I32, topology.server_of_host)


@kernel
def measure_distances(search: ShortestPathSearch, target: int) -> int:
    """Set `distance` and `reached` for `target`, and return the number of nodes reached."""
    search.distance[target], search.reached[0] = 0, target
    if len(search.outgoing_cost):
        return _search_by_cost(search, target)
    return _search_breadth_first(search, target)


@kernel
def is_next_hop(search: ShortestPathSearch, node: int, edge_index: int, target: int) -> bool:
    """Return True if `neighbours[edge_index]` follows `node` on a shortest path to `target`."""
    neighbour = search.neighbours[edge_index]
    if search.distance[neighbour] != search.distance[node] - 1:
        return False
    if neighbour != target and not search.forwards[neighbour]:
        return False
    if len(search.outgoing_cost) == 0:
        return True
    link_cost = search.outgoing_cost[edge_index] + _get_transit_cost(search, neighbour, target)
    return search.path_cost[neighbour] + link_cost == search.path_cost[node]


@kernel
def _get_transit_cost(search: ShortestPathSearch, node: int, target: int) -> int:
    """Return 1 for another host of the server of `target`, so that the source's server relays."""
    servers = search.server_of_host
    if node == target or max(node, target) >= len(servers):
        return 0
    return int(servers[node] == servers[target])


@kernel
def _search_breadth_first(search: ShortestPathSearch, target: int) -> int:
    expanded_count, reached_count = 0, 1
    while expanded_count < reached_count:
        node = search.reached[expanded_count]
        expanded_count += 1
        if node != target and not search.forwards[node]:
            continue
        for edge_index in range(search.first_neighbour[node], search.first_neighbour[node + 1]):
            neighbour = search.neighbours[edge_index]
            if search.distance[neighbour] == UNREACHED:
                search.distance[neighbour] = search.distance[node] + 1
                search.reached[reached_count] = neighbour
                reached_count += 1
    return reached_count


@noinline_kernel
def _search_by_cost(search: ShortestPathSearch, target: int) -> int:
    """Run Dijkstra's algorithm. Costs are positive, so a node's hop count is final when popped."""
    search.path_cost[target], reached_count = 0, 1
    push_entry(search.heap, 0, target)
    while search.heap.size:
        node_cost, node = pop_minimum(search.heap)
        if node_cost > search.path_cost[node]:
            continue
        hop_count = search.distance[node] + 1
        node_cost += _get_transit_cost(search, node, target)
        for edge_index in range(search.first_neighbour[node], search.first_neighbour[node + 1]):
            neighbour = search.neighbours[edge_index]
            cost = node_cost + search.incoming_cost[edge_index]
            is_new = search.distance[neighbour] == UNREACHED
            if is_new:
                search.reached[reached_count] = neighbour
                reached_count += 1
            if is_new or cost < search.path_cost[neighbour]:
                search.path_cost[neighbour], search.distance[neighbour] = cost, hop_count
                if search.forwards[neighbour]:
                    push_entry(search.heap, cost, neighbour)
            elif cost == search.path_cost[neighbour]:
                search.distance[neighbour] = min(search.distance[neighbour], hop_count)
    return reached_count
