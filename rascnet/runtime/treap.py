"""Ordered sets as treaps (Seidel and Aragon). Many trees can share one array of nodes."""

from typing import Annotated

from rascnet.jit.kernels import kernel, noinline_kernel
from rascnet.jit.structs import I32, Span, Struct
from rascnet.runtime.pool import NULL_SLOT
from rascnet.runtime.rng import hash64

LEFT, RIGHT = range(2)


class TreapNode(Struct):
    key: int
    serial: int
    """Breaks ties between equal keys. It is unique within a tree."""
    children: Annotated[Span[I32], 2]


@kernel
def _get_priority(node: TreapNode) -> int:
    return hash64(node.serial, 0)


@kernel
def _get_side(node: TreapNode, key: int, serial: int) -> int:
    """Return the subtree of `node` in which (`key`, `serial`) belongs."""
    return RIGHT if (node.key, node.serial) < (key, serial) else LEFT


@kernel
def _link_child(nodes: Span[TreapNode], root: int, parent: int, side: int, child: int) -> int:
    """Attach `child` to `parent` or, if that is NULL_SLOT, make it the root. Return the root."""
    if parent == NULL_SLOT:
        return child
    nodes[parent].children[side] = child
    return root


@noinline_kernel
def insert_node(nodes: Span[TreapNode], root: int, index: int) -> int:
    """Insert node `index` into the tree at `root`, and return the new root."""
    node, parent, side, current = nodes[index], NULL_SLOT, LEFT, root
    while current != NULL_SLOT and _get_priority(nodes[current]) > _get_priority(node):
        parent, side = current, _get_side(nodes[current], node.key, node.serial)
        current = nodes[current].children[side]
    _split_below(nodes, index, current)
    return _link_child(nodes, root, parent, side, index)


@kernel
def _split_below(nodes: Span[TreapNode], index: int, current: int) -> None:
    """Divide the subtree at `current` between the two sides of node `index`."""
    node, low, low_side, high, high_side = nodes[index], index, LEFT, index, RIGHT
    while current != NULL_SLOT:
        side = _get_side(nodes[current], node.key, node.serial)
        if side == RIGHT:
            nodes[low].children[low_side], low, low_side = current, current, RIGHT
        else:
            nodes[high].children[high_side], high, high_side = current, current, LEFT
        current = nodes[current].children[side]
    nodes[low].children[low_side] = nodes[high].children[high_side] = NULL_SLOT


@noinline_kernel
def remove_node(nodes: Span[TreapNode], root: int, index: int) -> int:
    """Remove node `index` from the tree at `root`, and return the new root."""
    node, parent, side, current = nodes[index], NULL_SLOT, LEFT, root
    while current != index:
        parent, side = current, _get_side(nodes[current], node.key, node.serial)
        current = nodes[current].children[side]
    low, high = node.children[LEFT], node.children[RIGHT]
    while low != NULL_SLOT and high != NULL_SLOT:
        if _get_priority(nodes[low]) > _get_priority(nodes[high]):
            root = _link_child(nodes, root, parent, side, low)
            parent, side, low = low, RIGHT, nodes[low].children[RIGHT]
        else:
            root = _link_child(nodes, root, parent, side, high)
            parent, side, high = high, LEFT, nodes[high].children[LEFT]
    return _link_child(nodes, root, parent, side, max(low, high))


@kernel
def find_end_node(nodes: Span[TreapNode], root: int, side: int) -> int:
    """Return the minimum (LEFT) or maximum (RIGHT) of the non-empty tree at `root`."""
    while nodes[root].children[side] != NULL_SLOT:
        root = nodes[root].children[side]
    return root


@kernel
def find_lower_bound(nodes: Span[TreapNode], root: int, key: int, serial: int) -> int:
    """Return the first node that is not before (`key`, `serial`), or NULL_SLOT."""
    found = NULL_SLOT
    while root != NULL_SLOT:
        side = _get_side(nodes[root], key, serial)
        if side == LEFT:
            found = root
        root = nodes[root].children[side]
    return found
