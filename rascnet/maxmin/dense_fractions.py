"""Dense link fractions: one row of links per source host, then one per destination host.

To read the table, add terms (a row and a coefficient), and then evaluate their sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import (
    F32,
    Span,
    Struct,
    as_array,
    kernel,
    noinline_kernel,
    prefetch,
    to_span,
    zeros,
)
from rascnet.jit.intrinsics import SUM_LANES, add_scaled_rows

_LINKS_PER_CACHE_LINE, _PREFETCH_LINKS = 8, 6 * SUM_LANES


class LinkBlock(Struct):
    """Up to SUM_LANES links that are contiguous in every row."""

    first_link: int
    link_count: int
    offset: int
    """Offset of the block's first value from the start of a row."""


class DenseTable(Struct):
    private_fields = ("term_starts", "group_ends", "coefficients", "sums")

    values: Span[F32]
    row_starts: Span[int]
    """Index in `values` of each row's start. On a torus, the rows overlap."""
    blocks: Span[LinkBlock]
    offsets: Span[int]
    """Offset of each link's value from the start of a row."""
    term_count: int
    term_starts: Span[int]
    group_count: int
    """Number of groups. A group comprises consecutive terms with one coefficient."""
    group_ends: Span[int]
    coefficients: Span[float]
    max_group_size: int
    """Maximum number of rows whose sum is exact in single precision, which is faster."""
    group_residual: int
    """Number of further terms that fit in the last group."""
    sums: Span[float]

    def __init__(
        self, values: Any, row_starts: Any, run_offsets: NDArray[Any], links_per_run: int
    ) -> None:
        """A row comprises one run of `links_per_run` values at each of `run_offsets`.

        `values` must end with SUM_LANES elements of padding.
        """
        super().__init__(values=to_span(F32, values), row_starts=to_span(int, row_starts))
        block_offsets, first_links = (
            np.arange(0, links_per_run, SUM_LANES),
            links_per_run * np.arange(len(run_offsets)),
        )
        self.blocks = zeros(LinkBlock, len(run_offsets) * len(block_offsets))
        as_array(self.blocks)["first_link"] = np.add.outer(first_links, block_offsets).ravel()
        as_array(self.blocks)["link_count"] = np.tile(
            np.minimum(links_per_run - block_offsets, SUM_LANES), len(run_offsets)
        )
        as_array(self.blocks)["offset"] = np.add.outer(run_offsets, block_offsets).ravel()
        self.offsets = to_span(int, np.add.outer(run_offsets, np.arange(links_per_run)))
        row_count = len(self.row_starts)
        self.term_starts, self.group_ends = zeros(int, 2 * row_count), zeros(int, 2 * row_count)
        self.coefficients, self.sums = zeros(float, 2 * row_count), zeros(float, len(self.offsets))

    def get_row(self, row: int) -> NDArray[np.float32]:
        return np.asarray(as_array(self.values)[self.row_starts[row] + as_array(self.offsets)])

    def set_quantum(self, quantum: float) -> None:
        """Set `max_group_size`, for values that are multiples of `quantum`, a power of two."""
        self.max_group_size = int(
            2**24 * quantum / max(float(as_array(self.values).max()), quantum)
        )


def allocate_dense_table(
    host_count: int, link_count: int
) -> tuple[DenseTable, NDArray[np.float32]]:
    """Return a zeroed table, and a writable view of its values indexed by leg, host and link."""
    values = np.zeros(2 * host_count * link_count + SUM_LANES, np.float32)
    table = DenseTable(
        values, link_count * np.arange(2 * host_count), np.zeros(1, np.int64), link_count
    )
    return table, values[:-SUM_LANES].reshape(2, host_count, link_count)


def build_torus_table(first_rows: NDArray[np.float32], shape: tuple[int, ...]) -> DenseTable:
    """Return the table of a torus of `shape`, from `first_rows`, the two rows of host 0.

    Tiled along each axis, these rows contain the rows of every other host as a sub-array.
    """
    grid_rows = first_rows.reshape(2, *shape[::-1], -1)
    tiled = np.pad(
        grid_rows, [(0, 0), *((length - 1, 0) for length in shape[::-1]), (0, 0)], "wrap"
    )
    strides = np.array(tiled.strides[1:-1]) // tiled.itemsize
    node_offsets = strides @ np.indices(shape[::-1]).reshape(len(shape), -1)
    row_starts = np.add.outer([0, tiled[0].size], node_offsets[-1] - node_offsets)
    values = np.append(tiled, np.zeros(SUM_LANES, np.float32))
    return DenseTable(values, row_starts, node_offsets[:: shape[0]], shape[0] * grid_rows.shape[-1])


@kernel
def add_row_term(table: DenseTable, row: int, coefficient: float) -> None:
    if (
        not table.group_count
        or coefficient != table.coefficients[table.group_count - 1]
        or table.group_residual <= 0
    ):
        table.coefficients[table.group_count], table.group_residual = (
            coefficient,
            table.max_group_size,
        )
        table.group_count += 1
    table.term_starts[table.term_count] = table.row_starts[row]
    table.term_count, table.group_residual = table.term_count + 1, table.group_residual - 1
    table.group_ends[table.group_count - 1] = table.term_count


@kernel
def add_flow_terms(table: DenseTable, src: int, dst: int, coefficient: float) -> None:
    add_row_term(table, src, coefficient)
    add_row_term(table, len(table.row_starts) // 2 + dst, coefficient)


@kernel
def sum_terms(table: DenseTable) -> Span[float]:
    """Return the per-link sum of the pending terms, valid until the next call, and clear them."""
    _evaluate_terms(table, table.sums, False)
    return table.sums


@kernel
def accumulate_terms(table: DenseTable, totals: Span[float]) -> None:
    """Add the pending terms to the per-link `totals`, and clear them."""
    _evaluate_terms(table, totals, True)


@noinline_kernel
def _evaluate_terms(table: DenseTable, totals: Span[float], should_accumulate: bool) -> None:
    group_ends, coefficients = table.group_ends.subspan(0, table.group_count), table.coefficients
    for block in table.blocks:
        for distance in range(_PREFETCH_LINKS, _PREFETCH_LINKS + SUM_LANES, _LINKS_PER_CACHE_LINE):
            prefetch(totals.subspan(min(block.first_link + distance, len(totals)), 0))
        values = table.values.subspan(block.offset, len(table.values) - block.offset)
        sums = totals.subspan(block.first_link, block.link_count)
        add_scaled_rows(
            sums,
            sums.subspan(0, should_accumulate * len(sums)),
            values,
            table.term_starts,
            group_ends,
            coefficients,
        )
    table.term_count = table.group_count = 0


@noinline_kernel
def accumulate_rows(table: DenseTable, coefficients: Span[float], loads: Span[float]) -> None:
    """Add each row of `table`, multiplied by its entry in `coefficients`, to `loads`."""
    for row in range(len(coefficients)):
        if coefficients[row]:
            add_row_term(table, row, coefficients[row])
    accumulate_terms(table, loads)


@kernel
def get_fraction(table: DenseTable, row: int, link: int) -> float:
    return table.values[table.row_starts[row] + table.offsets[link]]
