"""The lanes of each algorithm: their axes, and the pattern and member order on each axis."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.tasks.collectives.plan import (
    CHAIN,
    CYCLE,
    DIRECT,
    DOUBLING,
    PAIRWISE,
    RING,
    SCATTER,
    STAR,
    TREE,
)
from rascnet.tasks.collectives.spec import CollectiveSpec

IntArray = NDArray[np.int64]


class LaneAxis(NamedTuple):
    pattern: int
    stride: int
    coordinates: IntArray
    """The coordinate at each position of the pattern."""


def list_lanes(spec: CollectiveSpec) -> list[list[LaneAxis]]:
    """Return the axes of each lane, in the order in which a reduction visits them.

    Lanes that differ only in their channel are consecutive, and so take different links.
    """
    algorithm = spec.selected_algorithm
    is_bidirectional = algorithm == "axes" if spec.bidirectional is None else spec.bidirectional
    has_second_order = algorithm == "tree" or (is_bidirectional and spec.has_rings)
    lanes = []
    for is_second_order in (False, True) if has_second_order else (False,):
        channels = [_list_axes(spec, channel, is_second_order) for channel in range(spec.channels)]
        axis_count = len(channels[0])
        for first in range(axis_count if algorithm == "axes" else min(axis_count, 1)):
            lanes += [axes[first:] + axes[:first] for axes in channels]
    return lanes


def _list_axes(spec: CollectiveSpec, channel: int, is_second_order: bool) -> list[LaneAxis]:
    """Return the axes of `channel`. The second order reverses a ring, and shifts a tree by one."""
    axes, lengths = [], _list_axis_lengths(spec)
    for index, length in enumerate(lengths):
        pattern, stride = _select_pattern(spec, index), prod(lengths[:index])
        order = _order_channel(spec, length, channel)
        if spec.is_rooted:
            order = np.roll(order, -np.argmax(order == spec.root // stride % length))
        if is_second_order:
            order[1:] = np.roll(order[1:], 1) if pattern == TREE else order[:0:-1]
        if length > 1:
            axes.append(LaneAxis(pattern, stride, order))
    return axes


def _list_axis_lengths(spec: CollectiveSpec) -> tuple[int, ...]:
    count, algorithm = spec.member_count, spec.selected_algorithm
    if algorithm == "axes":
        return spec.shape or (count,)
    if algorithm in ("hierarchical", "in-switch") and spec.domain_size:
        return spec.domain_size, count // spec.domain_size
    if algorithm == "halving-doubling":
        power_of_two = count & -count
        return (2,) * (power_of_two.bit_length() - 1) + (count // power_of_two,)
    return (count,)


def _select_pattern(spec: CollectiveSpec, axis_index: int) -> int:
    algorithm = spec.selected_algorithm
    if spec.type in ("gather", "scatter"):
        return SCATTER
    if spec.type == "all-to-all":
        return PAIRWISE if algorithm == "ring" else DIRECT
    if algorithm == "tree":
        return TREE
    if algorithm == "in-switch" and axis_index == 0:
        return CYCLE
    if algorithm == "direct":
        return STAR if spec.is_rooted else DIRECT
    if algorithm == "halving-doubling":
        return DOUBLING
    return CHAIN if spec.is_rooted else RING


def _order_channel(spec: CollectiveSpec, length: int, channel: int) -> IntArray:
    """Return the coordinates in the order of `channel`.

    The channels of a ring or tree enter a domain at different members, and so use different NICs.
    In a ring, every second domain is reversed, so that it leaves and enters on the same rail.
    """
    order, algorithm = np.arange(length), spec.selected_algorithm
    if spec.channels == 1 or not (algorithm == "tree" or (algorithm == "ring" and spec.has_rings)):
        return order
    domain_size = spec.domain_size or length
    entry = channel * domain_size // max(spec.channels, domain_size)
    domains = np.roll(order.reshape(-1, domain_size), -entry, axis=1)
    if algorithm == "ring":
        domains[1::2] = domains[1::2, ::-1]
    return domains.ravel()
