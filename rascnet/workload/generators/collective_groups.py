"""Partition hosts into the groups of a collective, and find the layout of groups in a fabric.

`groups` is a matrix with the hosts of one group per row, in member order.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.topology.model import Topology

IntArray = NDArray[np.int64]
MAX_SKEW = 10


def split_by_stride(member_count: int, group_size: int, stride: int) -> IntArray:
    """Return the indices below `member_count` as groups whose members are `stride` apart."""
    blocks = np.arange(member_count).reshape(-1, group_size, stride)
    return blocks.transpose(0, 2, 1).reshape(-1, group_size)


def split_into_slices(topology: Topology, slice_shape: tuple[int, ...]) -> IntArray:
    """Return the hosts of each of the boxes of `slice_shape` that tile the grid."""
    shape = topology.shape
    if len(slice_shape) != len(shape) or np.mod(shape, slice_shape).any():
        raise InputError(
            f"slice={'x'.join(map(str, slice_shape))} does not tile the grid "
            f"{'x'.join(map(str, shape))}. Give a divisor of each axis length"
        )
    slice_count = math.prod(shape) // math.prod(slice_shape)
    point_coordinates = _get_coordinates(topology, np.arange(topology.host_count))[1:]
    tiles = [each // length for each, length in zip(point_coordinates, slice_shape, strict=True)]
    return np.lexsort(tiles).reshape(slice_count, -1)


def _get_coordinates(topology: Topology, hosts: IntArray) -> tuple[IntArray, ...]:
    """Return the index of each of `hosts` within its grid point, and then its coordinates."""
    hosts_per_point = topology.host_count // math.prod(topology.shape)
    return np.unravel_index(hosts, (hosts_per_point, *topology.shape), order="F")


def find_grid_shape(topology: Topology, groups: IntArray) -> tuple[int, ...]:
    """Return the shape of the subgrid that each group forms, or raise InputError."""
    if topology.shape:
        coordinates = _get_coordinates(topology, groups)
        shape = tuple(len(np.unique(each[0])) for each in coordinates)
        if math.prod(shape) == groups.shape[1] and all(
            _varies_only_along(each.reshape(-1, *shape[::-1]), len(shape) - axis)
            for axis, each in enumerate(coordinates)
        ):
            return shape
    raise InputError(
        "algorithm=axes requires all the hosts of a grid topology, or of a box within it, "
        "in host order. Use algorithm=ring"
    )


def _varies_only_along(values: IntArray, axis: int) -> bool:
    """Return whether `values` depends only on its first index and its index along `axis`."""
    lines = np.moveaxis(values, axis, 1).reshape(len(values), values.shape[axis], -1)
    return bool((lines == lines[:, :, :1]).all())


def find_domain_size(topology: Topology, groups: IntArray) -> int:
    """Return the number of consecutive members in each server, rack or leaf, or 0 if it varies."""
    if topology.server_of_host is not None:
        return _find_run_length(topology.server_of_host[groups])
    if topology.rack_count > 1:
        return _find_run_length(groups // (topology.host_count // topology.rack_count))
    switches = topology.find_attachment_nodes()[groups]
    return _find_run_length(switches) if (switches >= topology.host_count).all() else 0


def _find_run_length(labels: IntArray) -> int:
    """Return the common length of the runs of equal labels in the rows, or 0 if there is none."""
    is_first = np.diff(labels, prepend=-1) != 0
    lengths = np.diff(np.flatnonzero(is_first), append=labels.size)
    return int(lengths[0]) if (lengths == lengths[0]).all() else 0


def find_switch_domain_size(topology: Topology, groups: IntArray) -> int:
    """Return the number of consecutive members whose data one tree of switches reduces.

    Raises InputError unless a cycle through those members loads the links as that tree does.
    """
    if topology.server_of_host is not None:
        domain_size = find_domain_size(topology, groups)
        if domain_size > 1:
            return domain_size
        requirement = "equally many consecutive members in each server, and at least 2"
    else:
        tiers = topology.compute_tiers()[topology.ends]
        switches = topology.find_attachment_nodes()[groups]
        if topology.hosts_forward or (tiers[:, 0] == tiers[:, 1]).any():
            requirement = "switches in tiers, as in a star, leaf-spine or fat-tree"
        elif (np.diff(groups) < 0).any() or (np.diff(switches) < 0).any():
            requirement = "members in the order of their hosts and switches"
        else:
            return int(groups.shape[1])
    raise InputError(f"algorithm=in-switch requires {requirement}. Use another algorithm")


def sample_zipf_weights(count: int, skew: float, rng: np.random.Generator) -> tuple[float, ...]:
    """Return k^-`skew` for k from 1 to `count` in random order, or () if `skew` is 0."""
    return tuple(((rng.permutation(count) + 1.0) ** -skew).tolist()) if skew else ()
