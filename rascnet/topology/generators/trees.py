"""Tree topologies: hosts at the bottom, and tiers of switches above."""

import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.model import MAX_NODES, LinkDefaults, Topology, check_size
from rascnet.topology.wiring import (
    Cut,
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


class Clos(NamedTuple):
    """A Clos network: pods of fully connected leaves and spines, joined by core switches.

    With s spines per pod, spine a of each pod is connected to cores a, a + s, a + 2s and so on.
    """

    hosts_per_leaf: int
    leaves_per_pod: int
    spines_per_pod: int
    pods: int = 1
    cores: int = 0

    def build_topology(
        self, links: Sequence[LinkDefaults], bundles: Sequence[int] = (1, 1, 1)
    ) -> Topology:
        """Return the topology. Tier i uses `links[i]`, with `bundles[i]` cables per node pair."""
        leaf_count, spine_count = self.pods * self.leaves_per_pod, self.pods * self.spines_per_pod
        host_count, switch_count = (
            leaf_count * self.hosts_per_leaf,
            leaf_count + spine_count + self.cores,
        )
        pair_counts = host_count, leaf_count * self.spines_per_pod, self.pods * self.cores
        cable_counts = [count * bundle for count, bundle in zip(pair_counts, bundles, strict=False)]
        check_size(host_count + switch_count, sum(cable_counts))
        leaf = host_count + np.arange(leaf_count).reshape(self.pods, -1, 1)
        spine = host_count + leaf_count + np.arange(spine_count).reshape(self.pods, 1, -1)
        core = (
            host_count
            + leaf_count
            + spine_count
            + np.arange(self.cores).reshape(1, -1, self.spines_per_pod)
        )
        tiers = (
            build_host_cables(leaf_count, self.hosts_per_leaf),
            pairs(leaf, spine),
            pairs(spine, core),
        )
        cables = [np.repeat(tiers[tier], bundles[tier], axis=0) for tier in range(len(links))]
        cuts = [Cut(host_count // 2 * bundles[0] * links[0].rate_bps, True)] + [
            Cut(count * (host_count // 2) / host_count * link.rate_bps, group_count % 2 == 0)
            for count, link, group_count in zip(
                cable_counts[1:], links[1:], (leaf_count, self.pods), strict=False
            )
            if group_count > 1
        ]
        return wire(
            host_count, switch_count, cables, links, bisection_bps=find_exact_bisection(cuts)
        )


def _strip_ratio_suffix(text: object) -> str:
    return re.sub(r"\s*:\s*1$", "", str(text))


class _TreeScheme(WiredScheme):
    rate: Rates = option(
        None, "Link rate: one value, or one per tier from the hosts up; defaults to --link"
    )
    latency: Latencies = option(
        None, "Link latency, in the same form as rate; defaults to --latency"
    )


@TOPOLOGIES.add("fat-tree")
class FatTree(_TreeScheme):
    """Three tiers of k-port switches in k pods, with k^3/4 hosts."""

    argument: ClassVar[str] = "k"
    k: int = option(8, "Ports per switch", ge=2, le=1024, multiple_of=2)
    oversubscription: Annotated[int, BeforeValidator(_strip_ratio_suffix)] = option(
        1, "Ratio of a leaf's hosts to its uplinks. Removes upper switches, not hosts", ge=1
    )

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        half_radix = self.k // 2
        spines_per_pod, remainder = divmod(half_radix, self.oversubscription)
        if remainder:
            allowed = ", ".join(
                str(ratio) for ratio in range(1, half_radix + 1) if half_radix % ratio == 0
            )
            raise InputError(
                f"oversubscription: must divide k/2 = {half_radix}, got {self.oversubscription}. "
                f"Use one of {allowed}"
            )
        return Clos(
            half_radix, half_radix, spines_per_pod, self.k, spines_per_pod * half_radix
        ).build_topology(self.resolve_links(3, defaults))


@TOPOLOGIES.add("leaf-spine")
class LeafSpine(_TreeScheme):
    """Two tiers of switches, with every leaf cabled to every spine."""

    leaves: int = option(8, "Number of leaf switches", ge=1, le=MAX_NODES)
    spines: int = option(8, "Number of spine switches", ge=1, le=MAX_NODES)
    hosts: int = option(8, "Hosts per leaf", ge=1, le=MAX_NODES)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        return Clos(self.hosts, self.leaves, self.spines).build_topology(
            self.resolve_links(2, defaults)
        )


@TOPOLOGIES.add("star")
class Star(WiredScheme):
    """Hosts on one switch."""

    argument: ClassVar[str] = "hosts"
    rate: Rates = option(None, "Link rate; defaults to --link")
    latency: Latencies = option(None, "Link latency; defaults to --latency")
    hosts: int = option(8, "Number of hosts", ge=1, lt=MAX_NODES)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        links = self.resolve_links(1, defaults)
        bisection_bps = find_exact_bisection([make_host_cut(self.hosts, links[0])])
        return wire_routers(1, self.hosts, [], links, bisection_bps=bisection_bps)


@TOPOLOGIES.add("dumbbell")
class Dumbbell(_TreeScheme):
    """Two switches joined by one cable. The first switch has the first half of the hosts."""

    argument: ClassVar[str] = "hosts"
    hosts: int = option(4, "Hosts per switch", ge=1, lt=MAX_NODES // 2)

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        links = self.resolve_links(2, defaults)
        cuts = make_host_cut(2 * self.hosts, links[0]), Cut(links[1].rate_bps, True)
        return wire_routers(
            2, self.hosts, [pairs(0, 1)], links, bisection_bps=find_exact_bisection(cuts)
        )
