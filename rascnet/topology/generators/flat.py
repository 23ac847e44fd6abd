"""Low-diameter topologies in which every switch has hosts."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.model import MAX_NODES, LinkDefaults, Topology, check_size, expand_to_links
from rascnet.topology.wiring import Latencies, Rates, WiredScheme, pairs, wire_routers

_GLOBAL_LINK_COST = 3
"""Other links cost 1, so a local, global, local path (5) is cheaper than two global links (6)."""


@TOPOLOGIES.add("dragonfly")
class Dragonfly(WiredScheme):
    """Groups of fully connected switches, with global cables between every pair of groups."""

    rate: Rates = option(None, "Link rate: one value, or host+local+global; defaults to --link")
    latency: Latencies = option(
        None, "Link latency, in the same form as rate; defaults to --latency"
    )
    p: int = option(2, "Hosts per switch", ge=1, le=MAX_NODES)
    a: int = option(4, "Switches per group", ge=1, le=MAX_NODES)
    h: int = option(2, "Global ports per switch", ge=1, le=MAX_NODES)
    groups: int | None = option(
        None,
        "Number of groups, at most and by default a*h + 1. All pairs get equally many cables",
        ge=2,
    )

    def build(self, defaults: LinkDefaults) -> Topology:
        topology = super().build(defaults)
        host_groups = np.arange(topology.host_count) // (self.p * self.a)
        switch_groups = np.arange(topology.node_count - topology.host_count) // self.a
        return replace(topology, group_of_node=np.append(host_groups, switch_groups))

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        port_count = self.a * self.h
        group_count = self.groups or port_count + 1
        if group_count > port_count + 1:
            raise InputError(
                f"groups: must be at most a*h + 1 = {port_count + 1}, got {group_count}"
            )
        router_count, cables_per_pair = group_count * self.a, port_count // (group_count - 1)
        cable_count = (
            router_count * self.p
            + (router_count * (self.a - 1) + group_count * (group_count - 1) * cables_per_pair) // 2
        )
        check_size(router_count * (1 + self.p), cable_count)
        switch = np.arange(router_count).reshape(group_count, self.a)
        local_cables = pairs(*(switch[:, end] for end in np.triu_indices(self.a, 1)))
        low, high = np.triu_indices(group_count, 1)
        first_port = np.arange(cables_per_pair)[:, None] * (group_count - 1)
        global_cables = pairs(
            switch[low, (first_port + high - 1) // self.h],
            switch[high, (first_port + low) // self.h],
        )
        costs = np.repeat(
            [1, _GLOBAL_LINK_COST], [cable_count - len(global_cables), len(global_cables)]
        )
        links = self.resolve_links(3, defaults)
        return wire_routers(
            router_count,
            self.p,
            [local_cables, global_cables],
            links,
            route_cost=expand_to_links(costs, cable_count),
        )


@TOPOLOGIES.add("jellyfish")
class Jellyfish(WiredScheme):
    """A connected random regular graph of switches."""

    argument: ClassVar[str] = "switches"
    rate: Rates = option(None, "Link rate: one value, or host+switch; defaults to --link")
    latency: Latencies = option(
        None, "Link latency, in the same form as rate; defaults to --latency"
    )
    switches: int = option(64, "Number of switches", ge=4, le=1 << 14)
    degree: int = option(6, "Inter-switch cables per switch", ge=3, le=256)
    hosts: int = option(
        2, "Hosts per switch. With 0, the switches are the hosts", ge=0, le=MAX_NODES
    )
    seed: int = option(1, "Seed of the random graph, independent of the run's seed", ge=0)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        if self.degree >= self.switches:
            raise InputError(
                f"degree: must be less than switches={self.switches}, got {self.degree}"
            )
        if self.switches * self.degree % 2:
            raise InputError(
                f"switches={self.switches} and degree={self.degree} are both odd, which leaves one "
                "port unpaired. Make one of them even"
            )
        host_count = self.switches * self.hosts
        check_size(self.switches + host_count, self.switches * self.degree // 2 + host_count)
        links = self.resolve_links(2 if host_count else 1, defaults)
        return wire_routers(self.switches, self.hosts, [self._generate_cables()], links)

    def _generate_cables(self) -> NDArray[np.int64]:
        """Return a random graph's cables. A dense graph is a sparse one's complement, for speed."""
        import networkx as nx

        degree, seed = min(self.degree, self.switches - 1 - self.degree), self.seed
        while True:
            graph = nx.random_regular_graph(degree, self.switches, seed)
            graph = graph if degree == self.degree else nx.complement(graph)
            if nx.is_connected(graph):
                return np.unique(np.sort(np.array(graph.edges), axis=1), axis=0)
            seed += 1 << 64
