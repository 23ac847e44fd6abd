"""The forwarding table: the shortest-path output ports from any node to any host.

`table[node.row + target.column]` is the index of a port set. On a grid, row and column encode
coordinates, so the table has one entry per offset between two routers. A host with one cable shares
its switch's column, and equal sets are stored once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import I32, Span, Struct, as_array, kernel, select, to_span, zeros
from rascnet.runtime.rng import fast_hash64, uniform_int
from rascnet.topology.model import Grid, Topology
from rascnet.topology.table_search import ONLY_PORT, build_search_tables

MAX_TABLE_ENTRIES = 1 << 28
MAX_PORTS_PER_NODE = (1 << 16) - 1
UNWIRED = -1


class Node(Struct):
    salt: int
    first_port: I32
    ports: I32
    row: I32
    column: I32
    gateway: I32
    """For a host with one cable, the switch at its other end."""
    last_hop: I32
    """Index of the port set that contains the gateway's port to this host."""


class Routes(Struct):
    """A forwarding table. Ports are numbered by node.

    A grid router's ports 2a and 2a + 1 lead up and down axis a, and its hosts' ports follow. A
    mesh's outer ports are unwired.
    """

    nodes: Span[Node]
    peers: Span[I32]
    """The node at the far end of each port."""
    usable: Span[bool]
    """For each port, whether its link is up."""
    table: Span[I32]
    sets: Span[I32]
    """The concatenated port sets. Each is a count followed by that many node-local port numbers."""

    def __init__(self, topology: Topology) -> None:
        super().__init__(nodes=zeros(Node, topology.node_count))
        self.topology = topology
        nodes, src, grid = as_array(self.nodes), topology.link_src, topology.router_grid
        nodes["salt"] = np.random.PCG64(0).random_raw(len(nodes)).view(np.int64)
        nodes["ports"] = np.bincount(src, minlength=len(nodes))
        if grid:
            router_ports = 2 * len(grid.shape) + topology.hosts_per_point
            nodes["ports"][-math.prod(grid.shape) :] = router_ports
        nodes["first_port"] = np.cumsum(nodes["ports"]) - nodes["ports"]
        if (max_degree := nodes["ports"].max(initial=0)) > MAX_PORTS_PER_NODE:
            raise InputError(
                f"a node has {max_degree:,} cables, which exceeds the maximum of "
                f"{MAX_PORTS_PER_NODE:,}. Spread the cables over more switches"
            )
        if grid:
            self.port_of_link = nodes["first_port"][src] + _number_grid_ports(topology, grid)
        else:
            self.port_of_link = np.argsort(np.argsort(src, kind="stable"))
        self.peers = to_span(I32, self.map_links_to_ports(topology.link_dst, UNWIRED))
        self.reroute(np.ones(len(src), bool))

    def reroute(self, is_link_up: NDArray[np.bool_]) -> None:
        """Rebuild the table using only the links for which `is_link_up` is True."""
        nodes = as_array(self.nodes)
        nodes["row"], nodes["column"], nodes["gateway"] = 0, 0, UNWIRED
        self.usable = to_span(bool, self.map_links_to_ports(is_link_up.astype(np.int64)))
        self.are_all_links_up = bool(is_link_up.all())
        if (grid := self.topology.router_grid) and self.are_all_links_up:
            self._index_by_offset(grid)
        else:
            self._index_by_search()

    def check_searchable(self) -> None:
        """Raise InputError if a grid is too large for the all-pairs table needed on failure."""
        if grid := self.topology.router_grid:
            _check_table_size(math.prod(grid.shape) ** 2)

    def map_links_to_ports(
        self, per_link: NDArray[np.int64], fill_value: int = 0
    ) -> NDArray[np.int64]:
        """Return `per_link` reindexed by port, with `fill_value` for unwired ports."""
        values = np.full(as_array(self.nodes)["ports"].sum(), fill_value, np.int64)
        values[self.port_of_link] = per_link
        return values

    def get_reverse_ports(self) -> NDArray[np.int64]:
        """Return for each port the port at the other end of its cable."""
        return self.map_links_to_ports(self.port_of_link.reshape(-1, 2)[:, ::-1].ravel())

    def find_edge_routers(self) -> NDArray[np.int64]:
        """Return the ingress nodes: the hosts if they forward, otherwise their switches."""
        topology = self.topology
        if topology.hosts_forward:
            return np.arange(topology.host_count)
        neighbours = topology.link_dst[topology.link_src < topology.host_count]
        return np.unique(neighbours[neighbours >= topology.host_count])

    def _index_by_offset(self, grid: Grid) -> None:
        _check_table_size(math.prod(2 * length - 1 for length in grid.shape) * len(grid.shape))
        routers = as_array(self.nodes)[-math.prod(grid.shape) :]
        coordinates, masks = np.arange(len(routers)), np.zeros(1, np.int64)
        for axis, length in enumerate(grid.shape):
            routers["column"] += coordinates % length * len(masks)
            coordinates //= length
            offset = np.arange(1 - length, length)
            up, down = offset > 0, offset < 0
            if grid.wraps:
                forward_hops = offset % length
                up, down = (
                    (forward_hops > 0) & (2 * forward_hops <= length),
                    2 * forward_hops >= length,
                )
            masks = np.add.outer((up + 2 * down) << 2 * axis, masks).ravel()
        routers["row"] = len(masks) // 2 - routers["column"]
        distinct, inverse = np.unique(masks, return_inverse=True)
        sets, starts = _expand_port_masks(distinct, 2 * len(grid.shape))
        table, leaves = starts[inverse], np.arange(len(self.nodes) - len(routers))
        if len(leaves):
            leaf_row = np.full(len(masks) // 2 + 1, len(sets))
            table, sets = np.append(leaf_row, table), np.append(sets, np.array([1, 0], np.uint8))
            routers["row"] += len(leaf_row)
        self._store_tables(table, sets, leaves)

    def _index_by_search(self) -> None:
        topology, nodes = self.topology, as_array(self.nodes)
        is_host = np.arange(topology.node_count) < topology.host_count
        forwards = ~is_host | topology.hosts_forward
        leaves = np.flatnonzero(~forwards & (nodes["ports"] == 1))
        leaves = leaves[as_array(self.usable)[nodes["first_port"][leaves]]]
        leaves = leaves[forwards[as_array(self.peers)[nodes["first_port"][leaves]]]]
        core = np.setdiff1d(np.arange(topology.node_count), leaves)
        targets = np.union1d(core[is_host[core]], self.find_edge_routers())
        _check_table_size(len(core) * len(targets))
        nodes["row"][core] = (1 + np.arange(len(core))) * len(targets)
        nodes["column"][targets] = np.arange(len(targets))
        link_of_port = self.map_links_to_ports(np.arange(2 * topology.cable_count))
        link_of_port[~as_array(self.usable)] = UNWIRED
        table, sets = build_search_tables(topology, nodes, link_of_port, core, targets)
        table[: len(targets)] = ONLY_PORT  # The row that all leaves share.
        self._store_tables(table, sets, leaves)

    def _store_tables(
        self, table: NDArray[np.integer], sets: NDArray[np.integer], leaves: NDArray[np.int64]
    ) -> None:
        """Store `table` and `sets`, and route to each host of `leaves` through its only switch."""
        self.table = to_span(I32, table)
        if len(leaves) == 0:
            self.sets = to_span(I32, sets)
            return
        nodes = as_array(self.nodes)
        uplinks = nodes["first_port"][leaves]
        gateways = as_array(self.peers)[uplinks]
        downlinks = self.get_reverse_ports()[uplinks] - nodes["first_port"][gateways]
        nodes["column"][leaves] = nodes["column"][gateways]
        nodes["gateway"][leaves] = gateways
        nodes["last_hop"][leaves] = len(sets) + 2 * np.arange(len(leaves))
        self.sets = to_span(I32, np.append(sets, np.stack([np.ones_like(downlinks), downlinks], 1)))


def require_paths(routes: Routes, endpoints: NDArray[np.int64]) -> None:
    """Raise InputError unless each node in `endpoints` has a path to the first."""
    if (node := find_unreachable_router(routes, to_span(I32, endpoints))) >= 0:
        ids = routes.topology.ids
        raise InputError(f"no path leads from node {ids[node]} to node {ids[endpoints[0]]}")


def _number_grid_ports(topology: Topology, grid: Grid) -> NDArray[np.int64]:
    """Return the node-local port number of each link. Cable h of a switch grid is host h's."""
    ports = 2 * grid.axis_of_cable[:, None] + np.arange(2)
    if topology.hosts_per_point:
        hosts = np.arange(topology.host_count)
        ports[hosts, 0], ports[hosts, 1] = 0, 2 * len(grid.shape) + hosts % topology.hosts_per_point
    return ports.ravel()


def _expand_port_masks(
    masks: NDArray[np.int64], width: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the port sets for the bit `masks`, and each set's start index.

    The sets are stored as bytes, because a hypercube has millions of them.
    """
    counts = np.bitwise_count(masks)
    entries = np.tile(np.arange(-1, width).astype(np.uint8), (len(masks), 1))
    entries[:, 0] = counts
    octets = (masks << 1 | 1).astype("<i8").view(np.uint8).reshape(-1, 8)
    is_member = np.unpackbits(octets, axis=1, count=width + 1, bitorder="little").view(bool)
    return np.append(entries[is_member], np.uint8(0)), np.cumsum(counts + 1, dtype=int) - counts - 1


def _check_table_size(entry_count: int) -> None:
    if entry_count > MAX_TABLE_ENTRIES:
        raise InputError(
            f"the routing table needs {entry_count:,} entries, which exceeds the maximum of "
            f"{MAX_TABLE_ENTRIES:,}. Use a smaller topology"
        )


@kernel
def _find_port_set(routes: Routes, node: int, target: int) -> int:
    """Return the index in `routes.sets` of the port set from `node` to `target`."""
    target_node = routes.nodes[target]
    set_start = routes.table[routes.nodes[node].row + target_node.column]
    return select(node == target_node.gateway, target_node.last_hop, set_start)


@kernel
def get_shortest_path_ports(routes: Routes, node: int, target: int) -> Span[I32]:
    """Return the node-local shortest-path ports from `node` to `target`; empty if unreachable."""
    set_start = _find_port_set(routes, node, target)
    return routes.sets.subspan(set_start + 1, routes.sets[set_start])


@kernel
def select_hashed_port(routes: Routes, node: int, target: int, label: int) -> int:
    """Return the shortest-path port that `label` hashes to. The hash is salted per `node`."""
    current_node, set_start = routes.nodes[node], _find_port_set(routes, node, target)
    choice = uniform_int(
        fast_hash64(current_node.salt, label << 20 ^ target), routes.sets[set_start]
    )
    return current_node.first_port + routes.sets[set_start + 1 + choice]


@kernel
def count_hops(routes: Routes, src: int, dst: int) -> int:
    """The hop count of every shortest path from `src` to `dst`, or -1 if there is none."""
    node, hop_count = src, 0
    while node != dst:
        port_offsets = get_shortest_path_ports(routes, node, dst)
        if len(port_offsets) == 0:
            return -1
        node, hop_count = (
            routes.peers[routes.nodes[node].first_port + port_offsets[0]],
            hop_count + 1,
        )
    return hop_count


@kernel
def find_unreachable_router(routes: Routes, routers: Span[I32]) -> int:
    """Return the first of `routers` that has no path to `routers[0]`, or -1."""
    for router in routers:
        if count_hops(routes, router, routers[0]) < 0:
            return router
    return -1
