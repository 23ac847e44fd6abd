"""Minimum-latency paths over the links that are up and have enough free bandwidth."""

from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Network, PathTreeEntry
from rascnet.jit import Span, kernel, noinline_kernel
from rascnet.runtime.min_heap import pop_minimum, push_entry


@kernel
def get_path_tree(network: Network, source: int) -> Span[PathTreeEntry]:
    """Return the path tree rooted at `source`, ignoring bandwidth. An outage clears the cache."""
    row, node_count = source % len(network.tree_roots), len(network.can_forward)
    tree = network.trees.subspan(row * node_count, node_count)
    if network.tree_roots[row] != source:
        network.tree_roots[row] = source
        _run_dijkstra(network, tree, source, NO_INDEX, 0)
    return tree


@kernel
def find_tree_with_bandwidth(
    network: Network, source: int, target: int, rate_bps: int
) -> Span[PathTreeEntry]:
    """Return a tree whose path from `source` to `target`, if any, has `rate_bps` free."""
    tree, node = get_path_tree(network, source), target
    if rate_bps == 0 or tree[target].latency_ps == UNBOUNDED:
        return tree
    while node != source and network.links[tree[node].parent_link].free_bps >= rate_bps:
        node = network.links[tree[node].parent_link].src
    if node != source:
        tree = network.trees.subspan(len(network.tree_roots) * len(tree), len(tree))
        _run_dijkstra(network, tree, source, target, rate_bps)
    return tree


@noinline_kernel
def connects_all_hosts(network: Network, host_count: int) -> bool:
    """Return True if the last node forwards and reaches every host, which connects all pairs."""
    last_node = len(network.can_forward) - 1
    is_connected = network.can_forward[last_node]
    for entry in get_path_tree(network, last_node).subspan(0, host_count):
        is_connected &= entry.latency_ps < UNBOUNDED
    return is_connected


@noinline_kernel
def _run_dijkstra(
    network: Network, tree: Span[PathTreeEntry], source: int, target: int, rate_bps: int
) -> None:
    """Fill `tree` using links with `rate_bps` free. Stop at `target`, unless it is NO_INDEX."""
    for entry in tree:
        entry.latency_ps = UNBOUNDED
    tree[source].latency_ps = 0
    network.heap.size = 0
    push_entry(network.heap, 0, source)
    while network.heap.size:
        latency_ps, node = pop_minimum(network.heap)
        if node == target:
            return
        if latency_ps > tree[node].latency_ps or not (node == source or network.can_forward[node]):
            continue
        latency_ps += 2 * network.nic_latency_ps if node == source else network.switch_latency_ps
        for index in range(network.first_out_link[node], network.first_out_link[node + 1]):
            link = network.links[network.out_links[index]]
            neighbour, arrival_ps = tree[link.dst], latency_ps + link.latency_ps
            if arrival_ps < neighbour.latency_ps and link.free_bps >= rate_bps and not link.is_down:
                neighbour.latency_ps, neighbour.parent_link = arrival_ps, network.out_links[index]
                push_entry(network.heap, arrival_ps, link.dst)
