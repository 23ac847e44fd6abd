"""The smooth part of the link loads on a torus, averaged over a bounded number of node groups.

Nodes are grouped into blocks, and separately into the planes across each axis. A link's load is
its block's mean, plus a correction from its plane, which resolves the face of a slab of senders.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import F32, I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.jit.intrinsics import VECTOR_LANES, add_scaled_vector

_MAX_GROUPS = 64
"""The maximum number of blocks, and of planes per axis."""


class _Grouping(NamedTuple):
    node_groups: NDArray[np.int64]
    fractions: NDArray[np.float64]
    """The mean fraction, by leg, the group of the row, and the group and port of the link."""


class GroupRow(Struct):
    """The mean of the rows of one leg and one group, over the groups of the same grouping."""

    first_fraction: I32
    first_load: I32
    length: I32


class FarField(Struct):
    private_fields = ("coefficients", "loads")

    grouping_count: int
    node_groups: Span[I32]
    """Per node: its block, then its plane on each axis. All groups are numbered consecutively."""
    port_groupings: Span[I32]
    """Per port number, the grouping into planes across its axis."""
    rows: Span[GroupRow]
    """Per group and leg, like `coefficients`."""
    coefficients: Span[float]
    fractions: Span[F32]
    loads: Span[F32]
    """Per group and port number."""

    def __init__(self, fractions: NDArray[Any], port_axes: NDArray[Any]) -> None:
        """`fractions` has host 0's rows, indexed by leg, by each axis and by port number."""
        block_counts = _choose_block_counts(fractions.shape[1:-1])
        groupings = [_average_blocks(fractions, block_counts)]
        groupings += [_average_planes(fractions, *each) for each in enumerate(block_counts)]
        super().__init__(grouping_count=len(groupings), port_groupings=to_span(I32, port_axes + 1))
        vectors, first_loads, node_groups, group_count = [], [], [], 0
        for grouping in groupings:
            count = grouping.fractions.shape[1]
            rows = grouping.fractions.swapaxes(0, 1).reshape(2 * count, -1)
            vectors += list(np.pad(rows, [(0, 0), (0, -rows.shape[1] % VECTOR_LANES)]))
            first_loads += [group_count * len(port_axes)] * len(rows)
            node_groups.append(group_count + grouping.node_groups)
            group_count += count
        self.node_groups = to_span(I32, np.transpose(node_groups))
        self.fractions = to_span(F32, np.concatenate(vectors))
        self.rows, self.coefficients = zeros(GroupRow, len(vectors)), zeros(float, len(vectors))
        lengths, records = [len(vector) for vector in vectors], as_array(self.rows)
        records["length"], records["first_load"] = lengths, first_loads
        records["first_fraction"] = np.cumsum(lengths) - lengths
        self.loads = zeros(F32, group_count * len(port_axes) + VECTOR_LANES)


def _choose_block_counts(shape: tuple[int, ...]) -> list[int]:
    """Return the number of blocks along each axis, splitting the longest side while possible."""
    counts = [1] * len(shape)
    while True:
        axis = int(np.argmax(np.divide(shape, counts)))
        next_count = math.prod(counts) // counts[axis] * (counts[axis] + 1)
        if counts[axis] == shape[axis] or next_count > _MAX_GROUPS:
            return counts
        counts[axis] += 1


def _average_blocks(fractions: NDArray[Any], block_counts: list[int]) -> _Grouping:
    lengths, block_count = fractions.shape[1:-1], math.prod(block_counts)
    axis_blocks = [
        np.arange(length) * count // length
        for length, count in zip(lengths, block_counts, strict=True)
    ]
    for blocks in axis_blocks:  # Replace the first axis by two at the end: from and to.
        fractions = np.tensordot(fractions, _get_distance_distribution(blocks), (1, 0))
    pair_axes = range(2, fractions.ndim)
    fractions = fractions.transpose(0, *pair_axes[::2], *pair_axes[1::2], 1)
    node_blocks = np.ravel_multi_index(np.ix_(*axis_blocks), block_counts)
    return _Grouping(node_blocks.ravel(), fractions.reshape(2, block_count, block_count, -1))


def _average_planes(fractions: NDArray[Any], axis: int, block_count: int) -> _Grouping:
    """Return the planes across `axis`, minus the means that its `block_count` blocks include."""
    plane_count, is_axis = (
        min(fractions.shape[1 + axis], _MAX_GROUPS),
        np.arange(fractions.ndim - 2) == axis,
    )
    planes, slabs = (
        _average_blocks(fractions, np.where(is_axis, count, 1).tolist())
        for count in (plane_count, block_count)
    )
    plane_slabs = np.arange(plane_count) * block_count // plane_count
    slab_fractions = slabs.fractions[:, plane_slabs[:, None], plane_slabs]
    return _Grouping(planes.node_groups, planes.fractions - slab_fractions)


def _get_distance_distribution(blocks: NDArray[Any]) -> NDArray[np.float64]:
    """Return the probability of each distance along a ring, from each block to each block."""
    length, block_count = len(blocks), blocks[-1] + 1
    counts = np.zeros((length, block_count, block_count))
    for distance in range(length):
        np.add.at(counts[distance], (blocks, np.roll(blocks, -distance)), 1)
    return np.asarray(counts / counts.sum(axis=0))


@kernel
def add_far_row(field: FarField, node: int, leg: int, coefficient: float) -> None:
    for group in field.node_groups.subspan(node * field.grouping_count, field.grouping_count):
        field.coefficients[2 * group + leg] += coefficient


@noinline_kernel
def sum_far_rows(field: FarField) -> None:
    """Set `loads` to the sum of the rows added since the last call."""
    loads, fractions, coefficients = field.loads, field.fractions, field.coefficients
    loads.fill(0.0)
    for index in range(len(coefficients)):
        row = field.rows[index]
        for lane in range(0, row.length if coefficients[index] else 0, VECTOR_LANES):
            add_scaled_vector(
                loads.subspan(row.first_load + lane, VECTOR_LANES),
                fractions.subspan(row.first_fraction + lane, VECTOR_LANES),
                coefficients[index],
            )
    coefficients.fill(0.0)


@kernel
def get_far_load(field: FarField, node: int, port: int) -> float:
    first, port_count = node * field.grouping_count, len(field.port_groupings)
    block, plane = field.node_groups[first], field.node_groups[first + field.port_groupings[port]]
    return field.loads[block * port_count + port] + field.loads[plane * port_count + port]
