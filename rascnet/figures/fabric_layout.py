"""The positions of the nodes and the curves of the links in a drawing of a topology.

A link is the half of its cable nearer its source, so the two directions can differ in colour.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.topology.axes import NO_POINT, find_grid_points
from rascnet.topology.model import Topology

Points = NDArray[np.complex128]
"""Positions in the plane, as x + iy."""

_STUB_LENGTH = 0.42
_SLICE_GAP = 1.2
_HOST_RADIUS = 0.34
_MAX_CAPTIONS = 64
_HALF_CURVE_PARAMETERS = np.linspace(0, 0.5, 5)
_MAX_FORCE_DIRECTED_NODES = 300


class Layout(NamedTuple):
    nodes: Points
    links: Points
    """One row of curve points per link."""
    spacing: float
    """The distance between neighbouring hosts."""
    captions: tuple[tuple[complex, str], ...] = ()


def compute_layout(topology: Topology) -> Layout:
    if topology.shape:
        return _compute_slice_layout(topology)
    tiers = topology.compute_tiers()
    top_tier_size = np.count_nonzero(tiers == tiers.max())
    is_intra_tier = tiers[topology.link_src] == tiers[topology.link_dst]
    if tiers.max() > 1 or (tiers.max() == 1 and (top_tier_size <= 2 or not is_intra_tier.any())):
        return _compute_tier_layout(topology, tiers)
    if (
        topology.node_count <= _MAX_FORCE_DIRECTED_NODES
        and is_intra_tier.sum() <= 4 * top_tier_size
    ):
        return _compute_force_directed_layout(topology)
    return _compute_ring_layout(topology, tiers)


def _compute_slice_layout(topology: Topology) -> Layout:
    """Return one slice per x-y plane. A wrap-around or inter-slice cable is drawn as two stubs."""
    shape = topology.shape[: -1 if topology.rack_count > 1 else None]
    shape += (1,) * (2 - len(shape))
    width, height = shape[:2]
    point_count, point_of_node = math.prod(topology.shape), find_grid_points(topology)
    *rack_axes, rack = np.unravel_index(np.arange(point_count), (*shape, topology.rack_count), "F")
    coordinates, slice_count = np.stack(rack_axes, axis=1), point_count // (width * height)
    column_count = _choose_column_count(
        slice_count, slice_count // topology.rack_count if len(shape) > 2 else slice_count
    )
    row, column = np.divmod(np.arange(point_count) // (width * height), column_count)
    points = (
        coordinates[:, 0]
        + column * (width + _SLICE_GAP)
        + 1j * (coordinates[:, 1] - row * (height + _SLICE_GAP))
    )
    nodes, is_inter_rack = points[point_of_node], point_of_node == NO_POINT
    switch_positions = _compute_even_positions(int(is_inter_rack.sum()))
    nodes[is_inter_rack] = switch_positions * points.real.max() + 1j * (height + 1.5)
    spacing = 1.0
    if topology.hosts_per_point:
        offsets = _compute_host_offsets(topology.hosts_per_point)
        nodes[: topology.host_count] += np.tile(offsets, point_count)
        spacing = min(0.6, 1.2 / topology.hosts_per_point)
    ends = point_of_node[topology.ends]
    rack_of_end = np.append(rack, NO_POINT)[ends]
    intra_rack = np.flatnonzero(rack_of_end[:, 0] == rack_of_end[:, 1])
    steps = coordinates[ends[intra_rack, 1]] - coordinates[ends[intra_rack, 0]]
    is_stub, stubs = _find_stubs(steps, np.array(shape))
    bends = np.full(topology.cable_count, 0.1)
    bends[intra_rack] = np.where(abs(steps).sum(axis=1) > 1, 0.2, 0)
    links = _compute_link_curves(
        topology, nodes, bends, is_curved=~np.isin(range(len(bends)), intra_rack[is_stub])
    )
    for direction, sign in enumerate((2, -2)):
        stub_links = 2 * intra_rack[is_stub] + direction
        links[stub_links] = (
            links[stub_links, :1] + sign * stubs[is_stub, None] * _HALF_CURVE_PARAMETERS
        )
    if not 1 < slice_count <= _MAX_CAPTIONS:
        return Layout(nodes, links, spacing)
    caption_offset = (width - 1) / 2 + 1j * (height - 0.4)
    captions = tuple(
        (points[point] + caption_offset, _format_caption(coordinates[point], rack, point))
        for point in range(0, point_count, width * height)
    )
    return Layout(nodes, links, spacing, captions)


def _compute_host_offsets(hosts_per_point: int) -> Points:
    """Return each host's offset from its switch: an arc at the upper left, which has no stubs."""
    return np.asarray(_HOST_RADIUS * 1j ** (1 + _compute_even_positions(hosts_per_point)), complex)


def _choose_column_count(slice_count: int, rack_slices: int) -> int:
    """Return a column count of 1 to 2 times the root of `slice_count`, preferring full rows."""
    min_columns = math.ceil(math.sqrt(slice_count))
    candidates = (
        n
        for n in range(min_columns, 2 * min_columns + 1)
        if rack_slices % n == 0 or n % rack_slices == 0
    )
    return next((n for n in candidates if slice_count % n == 0), min_columns)


def _format_caption(coordinates: NDArray[Any], rack: NDArray[Any], point: int) -> str:
    """Return the rack and coordinates of a slice, or its first `point` beyond 4 dimensions."""
    if len(coordinates) > 4:
        return f"{point}+"
    parts = [f"{name}={value}" for name, value in zip("zw", coordinates[2:], strict=False)]
    return " ".join([f"rack {rack[point]}", *parts] if rack[-1] else parts)


def _find_stubs(steps: NDArray[Any], shape: NDArray[Any]) -> tuple[NDArray[np.bool_], Points]:
    """Return a mask of the cables that are drawn as stubs, and the vector of each stub."""
    wraps = (steps == 1 - shape) & (steps != 0)
    axis = np.where(wraps.any(axis=1), wraps.argmax(axis=1), (steps != 0).argmax(axis=1))
    step = steps[np.arange(len(steps)), axis] % shape[axis]
    leaves_slice = axis >= 2
    categories, category = np.unique((axis * shape.max() + step)[leaves_slice], return_inverse=True)
    quarter_turns = axis.astype(float)
    quarter_turns[leaves_slice] = (1 + category) / (1 + len(categories))
    return leaves_slice | wraps.any(axis=1), _STUB_LENGTH * 1j**quarter_turns


def _compute_tier_layout(topology: Topology, tiers: NDArray[np.int64]) -> Layout:
    tier_height = min(0.25, 0.5 / tiers.max())
    nodes = _compute_tier_positions(topology, tiers) + 1j * tier_height * tiers
    is_intra_tier = tiers[topology.ends[:, 0]] == tiers[topology.ends[:, 1]]
    return Layout(
        nodes,
        _compute_link_curves(topology, nodes, 0.15 * is_intra_tier),
        1 / np.bincount(tiers).max(),
    )


def _compute_ring_layout(topology: Topology, tiers: NDArray[np.int64]) -> Layout:
    radii = np.where(tiers < tiers.max(), 1.15, 1)
    nodes = np.exp(2j * np.pi * _compute_tier_positions(topology, tiers)) * radii
    first, second = nodes[topology.ends].T
    is_intra_tier = tiers[topology.ends[:, 0]] == tiers[topology.ends[:, 1]]
    angle = np.angle(second / first)
    inward_bends = 0.5 * np.sign(angle) * (1 - abs(angle) / np.pi) ** 2
    links = _compute_link_curves(topology, nodes, inward_bends * is_intra_tier)
    return Layout(nodes, links, 2 * np.pi / topology.host_count)


def _compute_force_directed_layout(topology: Topology) -> Layout:
    import networkx as nx

    graph = nx.empty_graph(topology.node_count)
    graph.add_edges_from(topology.ends.tolist())
    is_connected = nx.is_connected(graph)
    positions = nx.kamada_kawai_layout(graph) if is_connected else nx.spring_layout(graph, seed=1)
    nodes = np.array([complex(*positions[node]) for node in graph])
    return Layout(
        nodes, _compute_link_curves(topology, nodes, 0), 1 / math.sqrt(topology.node_count)
    )


def _compute_tier_positions(topology: Topology, tiers: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the position of each node within its tier, from 0 to 1.

    Hosts are ordered by their first switch, and switches by the mean position of their children.
    """
    src, dst = topology.link_src, topology.link_dst
    first_switch = np.full(topology.node_count, topology.node_count)
    np.minimum.at(first_switch, src[dst >= topology.host_count], dst[dst >= topology.host_count])
    positions, keys = np.zeros(topology.node_count), first_switch.astype(float)
    for tier in range(tiers.max() + 1):
        members = np.flatnonzero(tiers == tier)
        order = np.argsort(keys[members], kind="stable")
        positions[members[order]] = _compute_even_positions(len(members))
        is_from_tier = tiers[src] == tier
        child_counts = np.maximum(np.bincount(dst[is_from_tier], minlength=topology.node_count), 1)
        keys = (
            np.bincount(dst[is_from_tier], positions[src[is_from_tier]], topology.node_count)
            / child_counts
        ).round(9)
    return positions


def _compute_even_positions(count: int) -> NDArray[np.float64]:
    return (np.arange(count) + 0.5) / max(count, 1)


def _compute_link_curves(
    topology: Topology, nodes: Points, bends: Any, is_curved: Any = True
) -> Points:
    """Return the points of a quadratic Bezier curve for each link.

    Each cable bends left by `bends` times its length. `is_curved` parallel cables are separated.
    """
    ends = topology.ends
    pair = np.where(is_curved, np.sort(ends) @ [topology.node_count, 1], -1)
    _, pair_index, pair_sizes = np.unique(pair, return_inverse=True, return_counts=True)
    rank = (
        np.argsort(np.argsort(pair_index, kind="stable"))
        - (np.cumsum(pair_sizes) - pair_sizes)[pair_index]
    )
    separation = (
        0.4 * ((rank + 0.5) / pair_sizes[pair_index] - 0.5) * np.sign(ends[:, 1] - ends[:, 0])
    )
    first, second = nodes[ends].T
    control = np.repeat((first + second) / 2 + 1j * (second - first) * (bends + separation), 2)
    near, far = _HALF_CURVE_PARAMETERS, 1 - _HALF_CURVE_PARAMETERS
    points = np.stack([nodes[topology.link_src], control, nodes[topology.link_dst]], axis=1)
    return np.asarray(points @ np.stack([far**2, 2 * near * far, near**2]))
