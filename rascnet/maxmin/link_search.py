"""Find the most utilised links of a torus under VLB, without visiting every link.

A row of link fractions has a sharp peak at its host. It is therefore split into a near field, a
fixed number of links around the host, and a far field, which is averaged over blocks of nodes. Only
the links of hosts that send or receive are ranked. The cost is proportional to the number of rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import F32, I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.jit.intrinsics import VECTOR_LANES, add_scaled_vector
from rascnet.maxmin.far_field import FarField, add_far_row, get_far_load, sum_far_rows
from rascnet.maxmin.link_fractions import LinkWeights
from rascnet.maxmin.row_sums import RowSums
from rascnet.runtime.min_heap import HeapEntry, ScratchHeap, pop_minimum, push_entry

_MAX_NEAR_LINES = 13
"""A near field has VECTOR_LANES links on each of this many lines, the rings of the first axis."""
_KEY_SCALE = 2.0**30


class NodeIndices(Struct):
    """Where a node's first link is in the arrays of `LinkSearch`."""

    near_index: I32
    wrapped_index: I32
    """The same link in its line's padding, or else an entry of `near_loads` that stays 0."""
    line: I32


class LinkSearch(Struct):
    """Loads are relative to each link's capacity."""

    private_fields = ("near_loads",)

    port_count: int
    nodes: Span[NodeIndices]
    upstream_nodes: Span[I32]
    """Per node and port number, the node whose port of that number leads to it."""
    near_line_count: int
    near_offsets: Span[I32]
    """Per leg, line and near line: the distance in `near_loads` from a node to its vector."""
    near_fractions: Span[F32]
    """One vector per leg and near line."""
    near_loads: Span[F32]
    """Per link. Each line is padded at both ends, so that a vector never wraps."""
    far_field: FarField
    heap: ScratchHeap

    def __init__(self, weights: LinkWeights, port_capacities: NDArray[Any], max_links: int) -> None:
        """`weights` must be those of a torus. `port_capacities` has one entry per port number."""
        routes, table, port_count = weights.trace.routes, weights.table, len(port_capacities)
        super().__init__(port_count=port_count, nodes=zeros(NodeIndices, weights.host_count))
        self.heap = ScratchHeap(entries=zeros(HeapEntry, max_links + 1))
        peers = as_array(routes.peers).reshape(-1, port_count)
        self.upstream_nodes = to_span(I32, np.argsort(peers, axis=0))
        fractions = np.array([table.get_row(0), table.get_row(weights.host_count)])
        assert routes.topology.grid is not None
        fractions = fractions.reshape(2, *routes.topology.grid.shape[::-1], port_count)
        fractions = fractions * (port_capacities.max() / port_capacities)
        self._extract_near_field(fractions)
        port_axes = np.argmax(np.unravel_index(peers[0], fractions.shape[1:-1]), axis=0)
        self.far_field = FarField(fractions, port_axes)

    def _extract_near_field(self, fractions: NDArray[Any]) -> None:
        """Move the largest entries of `fractions`, host 0's two rows, to `near_fractions`."""
        *line_shape, length, port_count = fractions.shape[1:]
        lines, width = fractions.reshape(2, -1, length, port_count), VECTOR_LANES // port_count
        width, line_count = min(width, length), lines.shape[1]
        margin, stride = width // 2, (length + width - 1) * port_count
        columns = np.arange(-margin, width - margin)
        energies = np.square(lines[:, :, columns]).sum(axis=(2, 3))
        near_lines = np.argsort(-energies, kind="stable")[:, :_MAX_NEAR_LINES]
        near_links = np.arange(2)[:, None, None], near_lines[:, :, None], columns
        vectors = np.zeros((*near_lines.shape, VECTOR_LANES))
        vectors[:, :, : width * port_count] = lines[near_links].reshape(*near_lines.shape, -1)
        lines[near_links] = 0
        self.near_line_count, self.near_fractions = near_lines.shape[1], to_span(F32, vectors)

        line_shape = line_shape or [1]
        coordinates = np.indices(line_shape).reshape(len(line_shape), -1)
        shifted = coordinates[:, None, :, None] + coordinates[:, near_lines][:, :, None]
        shifts = np.ravel_multi_index(tuple(shifted), line_shape, "wrap")
        shifts -= np.arange(line_count)[:, None]
        self.near_offsets = to_span(I32, shifts * stride - margin * port_count)
        self.near_loads = zeros(F32, line_count * stride + VECTOR_LANES)

        nodes = as_array(self.nodes)
        nodes["line"], column = np.divmod(np.arange(len(nodes)), length)
        nodes["near_index"] = nodes["line"] * stride + (column + margin) * port_count
        nodes["wrapped_index"] = np.select(
            [column >= length - margin, column < width - 1 - margin],
            [nodes["near_index"] - length * port_count, nodes["near_index"] + length * port_count],
            line_count * stride,
        )


@noinline_kernel
def append_busiest_links(
    search: LinkSearch, sums: RowSums, rows: Span[I32], links: Span[I32], known_count: int
) -> int:
    """Fill `links` after its first `known_count` with other links, and return its new count.

    The links are those with the highest estimated load under the `rows` of `sums`.
    """
    max_coefficient = 0.0
    for row in rows:
        max_coefficient = max(max_coefficient, sums.coefficients[row])
    if max_coefficient == 0:
        return known_count
    _add_rows(search, sums, rows, 1 / max_coefficient)
    sum_far_rows(search.far_field)
    _rank_links(search, sums, rows, links.subspan(0, known_count), len(links) - known_count)
    _clear_near_loads(search, rows)
    link_count = known_count + search.heap.size
    for index in range(known_count, link_count):
        links[index] = pop_minimum(search.heap)[1]
    return link_count


@kernel
def _locate_row(search: LinkSearch, row: int) -> tuple[int, NodeIndices, Span[I32]]:
    """Return the leg of `row`, its node, and the offsets of its near field."""
    leg = int(row >= len(search.nodes))
    node = search.nodes[row - leg * len(search.nodes)]
    first = leg * (len(search.near_offsets) >> 1) + node.line * search.near_line_count
    return leg, node, search.near_offsets.subspan(first, search.near_line_count)


@noinline_kernel
def _add_rows(search: LinkSearch, sums: RowSums, rows: Span[I32], scale: float) -> None:
    """Add both fields of each of `rows`, with its coefficient multiplied by `scale`."""
    loads, fractions = search.near_loads, search.near_fractions
    for row in rows:
        leg, node, offsets = _locate_row(search, row)
        coefficient, near_index = sums.coefficients[row] * scale, node.near_index
        add_far_row(search.far_field, row - leg * len(search.nodes), leg, coefficient)
        first = leg * len(offsets) * VECTOR_LANES
        for index in range(len(offsets)):
            add_scaled_vector(
                loads.subspan(near_index + offsets[index], VECTOR_LANES),
                fractions.subspan(first + index * VECTOR_LANES, VECTOR_LANES),
                coefficient,
            )


@kernel
def _clear_near_loads(search: LinkSearch, rows: Span[I32]) -> None:
    loads = search.near_loads
    if len(loads) <= len(rows) * search.near_line_count * VECTOR_LANES:
        loads.fill(0.0)
        return
    for row in rows:
        _, node, offsets = _locate_row(search, row)
        for offset in offsets:
            loads.subspan(node.near_index + offset, VECTOR_LANES).fill(0.0)


@noinline_kernel
def _rank_links(
    search: LinkSearch, sums: RowSums, rows: Span[I32], known_links: Span[I32], max_count: int
) -> None:
    """Leave in `heap` the `max_count` busiest links that leave a source or enter a destination."""
    heap, port_count, host_count = search.heap, search.port_count, len(search.nodes)
    min_load = -1.0
    for row in rows:
        for port in range(port_count):
            node = row
            if row >= host_count:
                node = search.upstream_nodes[(row - host_count) * port_count + port]
            load, link = _estimate_load(search, node, port), node * port_count + port
            if load > min_load:
                is_ranked = row >= host_count and sums.coefficients[node] != 0
                if not is_ranked and not _contains_link(known_links, link):
                    push_entry(heap, int(load * _KEY_SCALE), link)
                    if heap.size > max_count:
                        pop_minimum(heap)
                        min_load = heap.entries[0].key / _KEY_SCALE


@kernel
def _estimate_load(search: LinkSearch, node: int, port: int) -> float:
    loads, indices = search.near_loads, search.nodes[node]
    near_load = loads[indices.near_index + port] + loads[indices.wrapped_index + port]
    return near_load + get_far_load(search.far_field, node, port)


@kernel
def _contains_link(links: Span[I32], link: int) -> bool:
    is_found = False
    for each in links:
        is_found |= each == link
    return is_found
