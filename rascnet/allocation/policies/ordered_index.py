"""An index of nodes in key order, for policies whose lowest keys belong to infeasible nodes.

The scheduler's tournament tree is in node order, so under best fit it visits every feasible node.
This index is one treap per node kind, augmented with each subtree's maximum free capacity. An
in-order search skips the subtrees that are too full, and stops at the first feasible node.
"""

import numpy as np

from rascnet.allocation.cluster import build_records
from rascnet.allocation.draft import shelves_of
from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Cluster, NodeQuery
from rascnet.allocation.scheduler.ranking import compute_profile_units, is_feasible, is_sufficient
from rascnet.jit import I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros

_LEFT, _RIGHT = 0, 1


class TreapEntry(Struct):
    key: float
    priority: int
    """A fixed random value, which is at most that of the parent."""
    parent: I32
    header: I32
    """The header entry of the node's kind."""


class OrderedIndex(Struct):
    entries: Span[TreapEntry]
    """One per node, then `null`, then one header per kind, whose left child is that kind's root."""
    null: int
    kind_bits: Span[int]
    """The kind of each header."""
    children: Span[I32]
    """Indexed by entry and side."""
    column_count: int
    """The resources, then the demand profiles, as in `Ranking.max_free`."""
    free: Span[int]
    """Indexed by entry and column."""
    max_free: Span[int]
    """The maximum of `free` over each entry's subtree."""
    stack: Span[I32]

    def __init__(self, cluster: Cluster) -> None:
        kind_bits, kinds = np.unique(as_array(cluster.hosts)["kind_bit"], return_inverse=True)
        null, column_count = len(cluster.hosts), cluster.ranking.column_count
        entry_count = null + 1 + len(kind_bits)
        entries = build_records(TreapEntry, entry_count, priority=UNBOUNDED, parent=null)
        as_array(entries)["priority"][:null] = np.random.default_rng(0).permutation(null)
        as_array(entries)["header"][:null] = null + 1 + kinds
        super().__init__(
            entries=entries,
            null=null,
            kind_bits=to_span(int, kind_bits),
            children=to_span(I32, np.full(2 * entry_count, null)),
            column_count=column_count,
            free=zeros(int, entry_count * column_count),
            max_free=to_span(int, np.full(entry_count * column_count, -1)),
            stack=zeros(I32, null),
        )


@noinline_kernel
def update_indexed_node(index: OrderedIndex, cluster: Cluster, node: int, key: float) -> None:
    """Insert or move `node`, with `key` and its current free capacity."""
    if index.entries[node].parent != index.null:
        _remove_node(index, node)
    index.entries[node].key = key
    free, resource_count = _get_row(index, index.free, node), cluster.resource_count
    for resource in range(resource_count):
        free[resource] = shelves_of(cluster, node)[resource].free
    compute_profile_units(cluster, free, free.subspan(resource_count, len(free) - resource_count))
    _insert_node(index, node)


@noinline_kernel
def find_first_feasible_node(index: OrderedIndex, cluster: Cluster, query: NodeQuery) -> int:
    """Return the feasible node with the minimum key, or NO_INDEX. Ties go to the lowest index."""
    compute_profile_units(cluster, query.amounts, query.profile_units)
    best = NO_INDEX
    for kind in range(len(index.kind_bits)):
        if index.kind_bits[kind] & query.kind_mask:
            root = index.children[2 * (index.null + 1 + kind) + _LEFT]
            best = _search_tree(index, cluster, query, root, best)
    return best


@kernel
def _search_tree(
    index: OrderedIndex, cluster: Cluster, query: NodeQuery, root: int, best: int
) -> int:
    """Return the first feasible node below `root` if it precedes `best`, and otherwise `best`."""
    node, stack_size = root, 0
    while True:
        while _can_contain_match(index, node, query):
            index.stack[stack_size] = node
            node, stack_size = index.children[2 * node + _LEFT], stack_size + 1
        if stack_size == 0:
            return best
        stack_size -= 1
        node = index.stack[stack_size]
        if best != NO_INDEX and _is_ordered_before(index, best, node):
            return best
        if is_feasible(cluster, query, node):
            return node
        node = index.children[2 * node + _RIGHT]


@kernel
def _can_contain_match(index: OrderedIndex, node: int, query: NodeQuery) -> bool:
    max_free = _get_row(index, index.max_free, node)
    max_units = max_free.subspan(len(query.amounts), len(query.profile_units))
    return is_sufficient(max_free, query.amounts) and is_sufficient(max_units, query.profile_units)


@kernel
def _remove_node(index: OrderedIndex, node: int) -> None:
    entries = index.entries
    while True:
        left, right = index.children[2 * node + _LEFT], index.children[2 * node + _RIGHT]
        if left == index.null or right == index.null:
            break
        _rotate_up(index, left if entries[left].priority > entries[right].priority else right)
    ancestor = entries[node].parent
    _set_child(index, ancestor, _get_side(index, node), right if left == index.null else left)
    index.children[2 * node + _LEFT] = index.children[2 * node + _RIGHT] = index.null
    _refresh_ancestors(index, ancestor)


@kernel
def _insert_node(index: OrderedIndex, node: int) -> None:
    entry = index.entries[node]
    parent, side = int(entry.header), _LEFT
    while index.children[2 * parent + side] != index.null:
        parent = index.children[2 * parent + side]
        side = int(_is_ordered_before(index, parent, node))
    _set_child(index, parent, side, node)
    _refresh_entry(index, node)
    _refresh_ancestors(index, parent)
    while index.entries[entry.parent].priority < entry.priority:
        _rotate_up(index, node)


@kernel
def _rotate_up(index: OrderedIndex, node: int) -> None:
    """Exchange `node` with its parent, and preserve the key order."""
    parent, side = index.entries[node].parent, _get_side(index, node)
    _set_child(index, index.entries[parent].parent, _get_side(index, parent), node)
    _set_child(index, parent, side, index.children[2 * node + 1 - side])
    _set_child(index, node, 1 - side, parent)
    _refresh_entry(index, parent)
    _refresh_entry(index, node)


@kernel
def _refresh_ancestors(index: OrderedIndex, node: int) -> None:
    """Recompute `max_free` from `node` towards the root, until an entry does not change."""
    while node < index.null and _refresh_entry(index, node):
        node = index.entries[node].parent


@kernel
def _refresh_entry(index: OrderedIndex, node: int) -> bool:
    """Recompute `max_free` of `node` from its children, and return True if it changed."""
    free, max_free = _get_row(index, index.free, node), _get_row(index, index.max_free, node)
    left = _get_row(index, index.max_free, index.children[2 * node + _LEFT])
    right = _get_row(index, index.max_free, index.children[2 * node + _RIGHT])
    has_changed = False
    for column in range(index.column_count):
        maximum = max(free[column], max(left[column], right[column]))
        has_changed |= maximum != max_free[column]
        max_free[column] = maximum
    return has_changed


@kernel
def _is_ordered_before(index: OrderedIndex, node: int, other: int) -> bool:
    key, other_key = index.entries[node].key, index.entries[other].key
    return (key < other_key) | ((key == other_key) & (node < other))


@kernel
def _get_side(index: OrderedIndex, node: int) -> int:
    return int(index.children[2 * index.entries[node].parent + _RIGHT] == node)


@kernel
def _set_child(index: OrderedIndex, parent: int, side: int, child: int) -> None:
    index.children[2 * parent + side], index.entries[child].parent = child, parent


@kernel
def _get_row(index: OrderedIndex, table: Span[int], node: int) -> Span[int]:
    return table.subspan(node * index.column_count, index.column_count)
