"""GPU clusters: servers with an NVLink switch, joined by rails or by separate planes.

Nodes are numbered: GPUs server by server, NVLink switches, leaves rail by rail, then spines.
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.model import (
    MAX_NODES,
    LinkDefaults,
    Topology,
    check_size,
    expand_to_links,
)
from rascnet.topology.wiring import (
    Latencies,
    Rates,
    WiredScheme,
    build_host_cables,
    find_exact_bisection,
    make_host_cut,
    pairs,
    wire,
    wire_routers,
)

_ROUTE_COSTS = (1, 2, 2)
"""Per cable category. A relay over NVLink then costs less than a detour through a spine."""


class _GpuCluster(WiredScheme):
    """Port p of a server, counted GPU by GPU, is cabled to a leaf of rail p mod the rail count."""

    argument: ClassVar[str] = "servers"
    rate: Rates = option(
        None, "Link rate: one value, or NVLink+NIC port+leaf to spine; defaults to --link"
    )
    latency: Latencies = option(
        None, "Link latency, in the same form as rate; defaults to --latency"
    )
    servers: int = option(4, "Number of servers (NVLink domains)", ge=1, le=MAX_NODES)
    hosts: int = option(8, "GPUs per server", ge=1, lt=MAX_NODES)
    ports: int = option(1, "NIC ports per GPU", ge=1, le=64)
    leaf_servers: int = option(32, "Servers per leaf switch", ge=1, le=MAX_NODES)
    spines: int | None = option(
        None, "Spines per plane; defaults to a leaf's downlink count", ge=0, le=MAX_NODES
    )
    relay: bool = option(True, "GPUs forward traffic between NVLink and their NICs")

    def _build_cluster(self, defaults: LinkDefaults, rail_count: int, plane_count: int) -> Topology:
        """Return the topology. Each of `plane_count` planes has its own rails and spines."""
        links, host_count = self.resolve_links(3, defaults), self.servers * self.hosts
        if self.servers == 1:
            return self._build_server(links[0])
        spines_per_plane = self._resolve_spine_count(rail_count, plane_count)
        nvswitch_count = self.servers if self.hosts > 1 else 0
        leaf_count = rail_count * self._leaves_per_rail
        switch_count = nvswitch_count + leaf_count + plane_count * spines_per_plane
        check_size(
            host_count + switch_count, host_count * (1 + self.ports) + leaf_count * spines_per_plane
        )
        leaves = host_count + nvswitch_count + np.arange(leaf_count)
        spines = leaves[-1] + 1 + np.arange(plane_count * spines_per_plane)
        cables = [
            build_host_cables(nvswitch_count, self.hosts),
            self._build_nic_cables(leaves.reshape(rail_count, -1)),
            pairs(leaves.reshape(plane_count, -1, 1), spines.reshape(plane_count, 1, -1)),
        ]
        costs = np.repeat(_ROUTE_COSTS, [len(ends) for ends in cables])
        return wire(
            host_count,
            switch_count,
            cables,
            links,
            hosts_forward=self.relay and self.hosts > 1,
            route_cost=expand_to_links(costs, len(costs)) if nvswitch_count else None,
            server_of_host=np.arange(host_count) // self.hosts,
        )

    def _build_server(self, nvlink: LinkDefaults) -> Topology:
        return wire_routers(
            1,
            self.hosts,
            [],
            [nvlink],
            bisection_bps=find_exact_bisection([make_host_cut(self.hosts, nvlink)]),
            server_of_host=np.zeros(self.hosts, np.int64),
        )

    @property
    def _leaves_per_rail(self) -> int:
        return -(-self.servers // self.leaf_servers)

    def _build_nic_cables(self, leaves: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the cables from the GPUs to `leaves`, which is indexed by rail first."""
        hosts = np.arange(self.servers * self.hosts).repeat(self.ports)
        rails = np.arange(len(hosts)) % len(leaves)
        return pairs(hosts, leaves[rails, hosts // self.hosts // self.leaf_servers])

    def _resolve_rail_count(self, name: str, value: int | None) -> int:
        """Return `value` of the option `name`, or by default the NIC port count of a server."""
        port_count = self.hosts * self.ports
        if value and (value % self.ports or port_count % value):
            raise InputError(
                f"{name}: must be a multiple of ports={self.ports} and a divisor of "
                f"hosts x ports = {port_count}, got {value}"
            )
        return value or port_count

    def _resolve_spine_count(self, rail_count: int, plane_count: int) -> int:
        """Return the spines per plane, or raise InputError if some GPUs would be disconnected."""
        spine_count = self.spines
        if spine_count is None:
            has_one_leaf = rail_count * self._leaves_per_rail == plane_count
            leaf_ports = min(self.servers, self.leaf_servers) * self.hosts * self.ports
            spine_count = 0 if has_one_leaf else leaf_ports // rail_count
        if not spine_count and self._leaves_per_rail > 1:
            raise InputError(
                f"spines=0 disconnects the leaves of servers={self.servers} with "
                f"leaf_servers={self.leaf_servers}. Increase spines or leaf_servers"
            )
        if rail_count > self.ports and not self.relay and (plane_count > 1 or not spine_count):
            raise InputError(
                "relay=false leaves no path between GPUs on different rails or planes, "
                "because no spine joins them. Set relay=true"
            )
        return spine_count


@TOPOLOGIES.add("rails")
class Rails(_GpuCluster):
    """Rail-optimised GPU servers: GPU i of each server is on rail i, and spines join the rails."""

    rails: int | None = option(None, "Number of rails; defaults to hosts x ports", ge=1)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        return self._build_cluster(defaults, self._resolve_rail_count("rails", self.rails), 1)


@TOPOLOGIES.add("multi-plane")
class MultiPlane(_GpuCluster):
    """GPU servers on separate leaf-spine planes. Traffic changes planes only over NVLink."""

    planes: int | None = option(None, "Number of planes; defaults to hosts x ports", ge=1)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        plane_count = self._resolve_rail_count("planes", self.planes)
        return self._build_cluster(defaults, plane_count, plane_count)
