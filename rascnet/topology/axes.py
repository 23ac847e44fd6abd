"""The coordinates of the nodes and the axes of the links, on any fabric that has axes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.topology.model import NO_AXIS, Topology

NO_POINT = -1


class GridAxes(NamedTuple):
    shape: tuple[int, ...]
    """The length of each axis. With several racks, the last axis is the rack."""
    wraps: bool
    """Whether the axes within a rack are rings, as on a torus or a twisted torus."""
    point_of_node: NDArray[np.int64]
    """Each node's grid point, with the first axis varying fastest. A host has its switch's."""
    coordinates: NDArray[np.int64]
    """The same points, indexed by node and by axis."""
    axis_of_link: NDArray[np.int64]
    """Each link's axis, or NO_AXIS for a link between a host and its switch."""


def find_grid_points(topology: Topology) -> NDArray[np.int64]:
    """Return each node's index in `topology.shape`, or NO_POINT for an inter-rack switch."""
    points = np.full(topology.node_count, NO_POINT)
    point_count, host_count = math.prod(topology.shape), topology.host_count
    points[:host_count] = np.arange(host_count) // max(topology.hosts_per_point, 1)
    if topology.hosts_per_point:
        points[host_count : host_count + point_count] = np.arange(point_count)
    return points


def find_grid_axes(topology: Topology) -> GridAxes | None:
    """Return the axes of `topology`, or None unless each node is at a point of a lattice."""
    if not topology.shape:
        return None
    points = find_grid_points(topology)
    if (points == NO_POINT).any():
        return None
    coordinates = np.transpose(np.unravel_index(points, topology.shape, order="F"))
    # A twisted wraparound link also changes the long axes, so the shortest changed axis is its
    # own. An inter-rack link may change any axis, and belongs to the last.
    axes = np.argsort(topology.shape, kind="stable")[::-1].tolist()
    if topology.rack_count > 1:
        axes.append(len(topology.shape) - 1)
    axis_of_cable = np.full(topology.cable_count, NO_AXIS)
    for axis in axes:
        first, second = coordinates[topology.ends, axis].T
        axis_of_cable[first != second] = axis
    return GridAxes(
        topology.shape, topology.has_rings, points, coordinates, np.repeat(axis_of_cable, 2)
    )
