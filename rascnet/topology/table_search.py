"""Fill a routing table by a shortest-path search from each target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import I32, Span, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.runtime.rng import hash64, uniform_int
from rascnet.topology.model import Topology
from rascnet.topology.shortest_paths import (
    UNREACHED,
    ShortestPathSearch,
    is_next_hop,
    measure_distances,
)

MAX_STEPS = 1 << 33
MAX_LISTED_PORTS = 1 << 27
# Every table starts with the empty set, at index 0, and the set {0}, at index ONLY_PORT.
ONLY_PORT = 1
_INITIAL_SETS = [0, 1, 0]


class _TableSearch(ShortestPathSearch):
    """A search over the nodes that have a table row, and the table that it fills."""

    ports: Span[I32]
    """The port that leads to each of `neighbours`."""
    rows: Span[I32]
    table: Span[I32]
    sets: Span[I32]
    used_count: int
    buckets: Span[I32]
    """An open-addressing hash table of the start indices of the stored sets."""


def build_search_tables(
    topology: Topology,
    nodes: NDArray[Any],
    link_of_port: NDArray[np.int64],
    core: NDArray[np.int64],
    targets: NDArray[np.int64],
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the table (one reserved row, then one per node of `core`) and its port sets.

    `targets` are the table's columns. `link_of_port` is negative for ports that routes must not
    use.
    """
    ports = np.flatnonzero(link_of_port >= 0)
    is_core_link = np.isin(topology.link_src, core) & np.isin(topology.link_dst, core)
    ports = ports[is_core_link[link_of_port[ports]]]
    if (step_count := len(ports) * len(targets)) > MAX_STEPS:
        raise InputError(
            f"computing the routes takes {step_count:,} steps, which exceeds the maximum of "
            f"{MAX_STEPS:,}. Use a smaller topology"
        )
    links = link_of_port[ports]
    search = _TableSearch(topology, links)
    search.ports = to_span(I32, ports - nodes["first_port"][topology.link_src[links]])
    search.rows = to_span(I32, nodes["row"])
    search.table = zeros(I32, (1 + len(core)) * len(targets))
    search.sets, search.used_count = to_span(I32, _INITIAL_SETS), len(_INITIAL_SETS)
    for column, target in enumerate(targets.tolist()):
        required_count = search.used_count + len(core) + len(ports)
        if required_count > MAX_LISTED_PORTS:
            raise InputError(
                f"the next-hop sets need {required_count:,} entries, which exceeds the maximum of "
                f"{MAX_LISTED_PORTS:,}. Use a smaller topology"
            )
        if required_count > len(search.sets):
            search.resize("sets", 2 * required_count)
            search.buckets = zeros(I32, 2 * required_count)
        _fill_column(search, target, column)
    return as_array(search.table), as_array(search.sets)[: search.used_count]


@noinline_kernel
def _fill_column(search: _TableSearch, target: int, column: int) -> None:
    reached = search.reached.subspan(0, measure_distances(search, target))
    for node in reached:
        if node != target:
            ports = _gather_ports(search, node, target)
            search.table[search.rows[node] + column] = _intern_port_set(search, ports)
    for node in reached:
        search.distance[node] = UNREACHED


@kernel
def _gather_ports(search: _TableSearch, node: int, target: int) -> Span[I32]:
    """Write the port set from `node` to `target` after the stored sets, and return it."""
    count = 0
    for edge_index in range(search.first_neighbour[node], search.first_neighbour[node + 1]):
        if is_next_hop(search, node, edge_index, target):
            count += 1
            search.sets[search.used_count + count] = search.ports[edge_index]
    search.sets[search.used_count] = count
    return search.sets.subspan(search.used_count, count + 1)


@kernel
def _intern_port_set(search: _TableSearch, port_set: Span[I32]) -> int:
    """Return the start index of the stored set that equals `port_set`, storing it if it is new."""
    digest = 0
    for value in port_set:
        digest = hash64(digest, value)
    bucket = uniform_int(digest, len(search.buckets))
    while search.buckets[bucket]:
        if _are_sets_equal(port_set, search.sets.subspan(search.buckets[bucket], len(port_set))):
            return search.buckets[bucket]
        bucket = (bucket + 1) % len(search.buckets)
    search.buckets[bucket] = search.used_count
    search.used_count += len(port_set)
    return search.buckets[bucket]


@kernel
def _are_sets_equal(first: Span[I32], second: Span[I32]) -> bool:
    differences = 0
    for index in range(len(first)):
        differences |= first[index] ^ second[index]
    return differences == 0
