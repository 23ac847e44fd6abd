"""Several copies of one fabric, joined directly or through switches."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from rascnet.errors import InputError
from rascnet.specs import AnyCase, Scheme, option
from rascnet.topology.model import (
    MAX_CABLES,
    MAX_NODES,
    NEW_LINK,
    LinkDefaults,
    Topology,
    check_size,
    expand_to_links,
    parse_latency,
)
from rascnet.units import BitsPerSecond


class MultiRackScheme(Scheme):
    """The multi-rack options that every topology scheme accepts."""

    racks: int = option(1, "Number of copies of the topology", ge=1, le=MAX_NODES)
    join: Annotated[Literal["direct", "switches"], AnyCase] = option(
        "direct",
        "direct connects every pair of racks; switches connects each rack to rack_switches",
    )
    rack_switches: int = option(1, "Number of inter-rack switches", ge=1, le=MAX_NODES)
    rack_cables: int = option(
        4, "Cables from a rack to each other rack or inter-rack switch", ge=1, le=MAX_CABLES
    )
    rack_rate: BitsPerSecond | None = option(None, "Rate of inter-rack cables; defaults to --link")
    rack_latency: Annotated[int, BeforeValidator(parse_latency)] | None = option(
        None, "Latency of inter-rack cables; defaults to --latency"
    )

    def join_racks(self, rack: Topology, defaults: LinkDefaults) -> Topology:
        """Return `racks` connected copies of `rack`.

        Hosts are numbered rack by rack, followed by the racks' switches and the inter-rack
        switches.
        """
        if "rack_switches" in self.model_fields_set and self.join == "direct":
            raise InputError(f"rack_switches={self.rack_switches} requires join=switches")
        if self.racks == 1:
            unused = sorted(
                self.model_fields_set & (MultiRackScheme.model_fields.keys() - {"racks"})
            )
            notes = [f"topology: {key}= has no effect with racks=1." for key in unused]
            return replace(rack, notes=(*rack.notes, *notes)) if notes else rack
        is_direct = self.join == "direct"
        rack_node_count = self.racks * rack.node_count
        node_count = rack_node_count + (0 if is_direct else self.rack_switches)
        uplinks_per_rack = self.rack_cables * (self.racks - 1 if is_direct else self.rack_switches)
        uplink_count = self.racks * uplinks_per_rack // (2 if is_direct else 1)
        check_size(node_count, self.racks * rack.cable_count + uplink_count)
        node_indices = _index_rack_copies(rack, self.racks)
        uplink_nodes = node_indices[:, _select_uplink_nodes(rack, uplinks_per_rack)].reshape(
            self.racks, -1, self.rack_cables
        )
        uplink_ends = (
            _connect_rack_pairs(uplink_nodes)
            if is_direct
            else _connect_to_switches(uplink_nodes, rack_node_count)
        )
        rate_bps = expand_to_links(self.rack_rate or defaults.rate_bps, uplink_count)
        latency_ps = defaults.latency_ps if self.rack_latency is None else self.rack_latency
        copied_links = np.tile(np.arange(2 * rack.cable_count), self.racks)
        return Topology(
            ids=np.arange(node_count),
            host_count=self.racks * rack.host_count,
            hosts_forward=rack.hosts_forward,
            ends=np.concatenate([node_indices[:, rack.ends].reshape(-1, 2), uplink_ends]),
            rate_bps=np.append(np.tile(rack.rate_bps, self.racks), rate_bps),
            latency_ps=np.append(
                np.tile(rack.latency_ps, self.racks), expand_to_links(latency_ps, uplink_count)
            ),
            shape=(*rack.shape, self.racks) if rack.shape else (),
            hosts_per_point=rack.hosts_per_point,
            has_rings=rack.has_rings,
            rack_count=self.racks,
            notes=rack.notes,
            server_of_host=_number_servers(rack, self.racks),
            **rack.copy_link_attributes(
                np.append(copied_links, expand_to_links(NEW_LINK, uplink_count))
            ),
        )


def _number_servers(rack: Topology, rack_count: int) -> NDArray[np.int64] | None:
    """Return `server_of_host` for `rack_count` copies of `rack`."""
    if (servers := rack.server_of_host) is None:
        return None
    return np.concatenate([servers + index * (servers.max() + 1) for index in range(rack_count)])


def _index_rack_copies(rack: Topology, rack_count: int) -> NDArray[np.int64]:
    """Return the global node indices, indexed by rack and by node index within `rack`."""
    hosts = np.arange(rack_count * rack.host_count).reshape(rack_count, -1)
    return np.hstack(
        [hosts, np.arange(hosts.size, rack_count * rack.node_count).reshape(rack_count, -1)]
    )


def _select_uplink_nodes(rack: Topology, count: int) -> NDArray[np.int64]:
    """Return `count` endpoints for inter-rack cables: top-tier switches, or hosts if there are
    none.

    A golden-ratio stride spreads the endpoints over a lattice, where a regular stride would align
    them.
    """
    tiers = rack.compute_tiers()
    top_nodes = np.flatnonzero(tiers == tiers.max())
    steps = range(round(0.618 * len(top_nodes)), len(top_nodes) + 1)
    step = next(step for step in steps if math.gcd(step, len(top_nodes)) == 1)
    return top_nodes[np.arange(count) * step % len(top_nodes)]


def _connect_rack_pairs(uplink_nodes: NDArray[Any]) -> NDArray[np.int64]:
    """Return the cables between all rack pairs, from `uplink_nodes[rack, peer, cable]`."""
    low, high = np.triu_indices(len(uplink_nodes), 1)
    return np.stack([uplink_nodes[low, high - 1].ravel(), uplink_nodes[high, low].ravel()], axis=1)


def _connect_to_switches(uplink_nodes: NDArray[Any], first_switch: int) -> NDArray[np.int64]:
    switches = np.broadcast_to(
        first_switch + np.arange(uplink_nodes.shape[1])[:, None], uplink_nodes.shape
    )
    return np.stack([uplink_nodes.ravel(), switches.ravel()], axis=1)
