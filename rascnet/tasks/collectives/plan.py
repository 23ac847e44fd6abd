"""The records that describe a collective without listing its messages.

A collective is a set of independent lanes, each with a fraction of the buffer. A lane is a sequence
of phases, and a phase runs one communication pattern along one axis of the members.
"""

from rascnet.jit import I32, Span, Struct, kernel, to_span

RING, DIRECT, PAIRWISE, DOUBLING, CYCLE = range(5)
"""Symmetric patterns, in which every member sends and receives the same number of messages."""
CHAIN, TREE, STAR, SCATTER = range(5, 9)
"""Rooted patterns, in which messages follow the edges of a tree whose root has position 0."""


class Axis(Struct):
    """A partition of the members into subgroups, in each of which only one coordinate varies."""

    stride: int
    length: int
    coordinates: Span[I32]
    """The coordinate at each position of the ring, chain or tree."""
    positions: Span[I32]
    """The inverse permutation of `coordinates`."""


class Phase(Struct):
    pattern: int
    is_reduction: bool
    """Whether data moves toward the root or each block's owner, as opposed to away from it."""
    axis: int
    first_outer_axis: int
    """The axes from this index up to `axis` have already split or reduced the data."""
    size_bytes: int
    """The lane's bytes, before the outer axes split them."""
    chunk_count: int
    """The number of pipelined messages on each edge of a rooted pattern."""
    first_step: int
    step_count: int


class Plan(Struct):
    member_count: int
    lane_count: int
    step_count: int
    step_ps: int
    """The delay before the sends of each step."""
    message_count: int
    total_bytes: int
    phases_per_lane: int
    phases: Span[Phase]
    axes: Span[Axis]
    cumulative_fractions: Span[float]
    """The fraction of the buffer before each block and after the last; empty for equal blocks."""

    def set_axes(self, axes: list[Axis]) -> None:
        """Set `axes`, and keep alive the arrays to which its records point."""
        self.axes, self._original_axes = to_span(Axis, axes), axes


@kernel
def get_position(axis: Axis, member: int) -> int:
    return axis.positions[member // axis.stride % axis.length]


@kernel
def get_member_at(axis: Axis, member: int, position: int) -> int:
    """Return the member at `position` in the subgroup of `member`."""
    coordinate = member // axis.stride % axis.length
    return member + (axis.coordinates[position] - coordinate) * axis.stride


@kernel
def count_block_bytes(size_bytes: int, block_count: int, first: int, count: int) -> int:
    """Return the bytes in `count` blocks from index `first`, cyclically, of an even split.

    The last blocks contain the remainder, one byte each.
    """
    small_count, end = block_count - size_bytes % block_count, first + count
    large_count = max(min(end, block_count) - max(first, small_count), 0)
    wrapped_large_count = max(end - block_count - small_count, 0)
    return size_bytes // block_count * count + large_count + wrapped_large_count
