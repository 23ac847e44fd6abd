"""The dense link fractions of a torus, restricted to a few selected links."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import F32, I32, Span, Struct, as_array, kernel, to_span, zeros
from rascnet.jit.intrinsics import SUM_LANES
from rascnet.maxmin.dense_fractions import DenseTable


class LinkSubset(Struct):
    """Selected links are numbered from 0, in the order of their selection."""

    private_fields = ("offsets", "capacity_bps")

    values: Span[F32]
    """The table's values by port number, so that a link's values in successive rows adjoin."""
    row_starts: Span[I32]
    all_offsets: Span[I32]
    """Offset of each link's value from the start of a row."""
    port_capacity_bps: Span[float]
    link_count: int
    offsets: Span[int]
    capacity_bps: Span[float]

    def __init__(self, table: DenseTable, port_capacity_bps: NDArray[Any], max_links: int) -> None:
        port_count = len(port_capacity_bps)
        planes = as_array(table.values)[:-SUM_LANES].reshape(-1, port_count).T
        node_offsets, ports = np.divmod(as_array(table.offsets), port_count)
        super().__init__(
            values=to_span(F32, planes),
            row_starts=to_span(I32, as_array(table.row_starts) // port_count),
            all_offsets=to_span(I32, ports * planes.shape[1] + node_offsets),
            port_capacity_bps=to_span(float, port_capacity_bps),
            offsets=zeros(int, max_links),
            capacity_bps=zeros(float, max_links),
        )


@kernel
def select_links(subset: LinkSubset, links: Span[I32]) -> None:
    port_capacity_bps, subset.link_count = subset.port_capacity_bps, len(links)
    for index in range(len(links)):
        subset.offsets[index] = subset.all_offsets[links[index]]
        subset.capacity_bps[index] = port_capacity_bps[links[index] % len(port_capacity_bps)]


@kernel
def add_subset_row(subset: LinkSubset, row: int, coefficient: float, totals: Span[float]) -> None:
    """Add `row`, multiplied by `coefficient`, to the `totals` of the selected links."""
    values, offsets, start = subset.values, subset.offsets, subset.row_starts[row]
    for link in range(subset.link_count):
        totals[link] += coefficient * values[start + offsets[link]]


@kernel
def get_subset_fraction(subset: LinkSubset, row: int, link: int) -> float:
    return subset.values[subset.row_starts[row] + subset.offsets[link]]
