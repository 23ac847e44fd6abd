"""Transformations of any source's hardware: subsampling, scaling and division into pools."""

import math
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.model import Hardware
from rascnet.allocation.tiers import MAX_AMOUNT
from rascnet.errors import InputError, create_unknown_name_error
from rascnet.topology.model import Topology

_SCALED_DIGITS = 11
"""Scaled capacities are multiples of the 12th digit of their total, which quanta represent."""


def list_populated_nodes(hardware: Hardware) -> NDArray[np.int64]:
    """Return the indices of the hosts that have any capacity, in ascending order."""
    return np.flatnonzero(hardware.capacity.any(axis=1))


def order_for_sampling(hardware: Hardware, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return the populated nodes in a random order in which each prefix is a stratified sample.

    A stratum is a set of nodes with equal kind and capacities.
    """
    nodes = rng.permutation(list_populated_nodes(hardware))
    kinds = hardware.kinds.rank("dense").fill_null(0).to_numpy()
    _, strata, sizes = np.unique(
        np.column_stack([kinds, hardware.capacity])[nodes],
        axis=0,
        return_inverse=True,
        return_counts=True,
    )
    strata = strata.ravel()
    quantiles = (_rank_within_groups(strata) + rng.random(len(sizes))[strata]) / sizes[strata]
    return nodes[np.argsort(quantiles, kind="stable")]


def retain_nodes(hardware: Hardware, nodes: NDArray[np.int64]) -> Hardware:
    """Return `hardware` on the same topology, with no capacity on the hosts outside `nodes`."""
    is_retained = np.isin(hardware.components["node"].to_numpy(), nodes)
    return replace(hardware, components=hardware.components.filter(is_retained))


def move_nodes(hardware: Hardware, topology: Topology) -> Hardware:
    """Return the populated nodes of `hardware` on the first hosts of `topology`, in order."""
    nodes = list_populated_nodes(hardware)
    hosts = np.searchsorted(nodes, hardware.components["node"].to_numpy())
    unused_count = topology.host_count - len(nodes)
    return replace(
        hardware,
        topology=topology,
        components=hardware.components.with_columns(node=hosts),
        kinds=hardware.kinds.gather(nodes).extend_constant(None, unused_count),
        domains=np.pad(hardware.domains[nodes], (0, unused_count)),
    )


def scale_resource(hardware: Hardware, resource: str, factor: float) -> Hardware:
    """Return `hardware` with every component of `resource` multiplied by `factor`.

    Capacities are rounded up, so that three thirds of an amount can supply that amount.
    """
    if resource not in hardware.resources:
        raise create_unknown_name_error("resource", resource, hardware.resources)
    total = factor * hardware.total_capacity[resource]
    if factor == 1 or total == 0:
        return hardware
    index = hardware.resources.index(resource)
    if (maximum := factor * hardware.capacity[:, index].max()) > MAX_AMOUNT:
        raise InputError(
            f"a node's {resource} of {maximum:g} exceeds the maximum of {MAX_AMOUNT:g}. "
            "Use a smaller factor"
        )
    steps_per_unit = 10.0 ** (_SCALED_DIGITS - math.floor(math.log10(total)))
    capacity = hardware.components["capacity"].to_numpy()
    step_counts = np.ceil(capacity * factor * steps_per_unit - 1e-3).clip(1)
    is_scaled = hardware.components["resource"].to_numpy() == index
    scaled = np.where(is_scaled, step_counts / steps_per_unit, capacity)
    return replace(hardware, components=hardware.components.with_columns(capacity=scaled))


def divide_into_pools(hardware: Hardware, pool_size: int) -> Hardware:
    """Return `hardware` with each domain split into domains of `pool_size` consecutive nodes.

    The last pool of a domain is smaller if `pool_size` does not divide its node count.
    """
    nodes = list_populated_nodes(hardware)
    parents = hardware.domains[nodes]
    keys = parents * len(nodes) + _rank_within_groups(parents) // pool_size
    domains = np.zeros_like(hardware.domains)
    domains[nodes] = np.unique(keys, return_inverse=True)[1]
    return replace(hardware, domains=domains)


def _rank_within_groups(groups: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each element of `groups`, the number of earlier elements that are equal to it."""
    ranks = pl.DataFrame({"group": groups}).select(pl.int_range(pl.len()).over("group"))
    return ranks.to_series().to_numpy()
