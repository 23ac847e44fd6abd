"""Helpers for topology generators: cable categories with their own rates, and analytic cuts."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator

from rascnet.errors import InputError
from rascnet.topology.base import TopologyScheme
from rascnet.topology.model import (
    NEW_LINK,
    LinkDefaults,
    Topology,
    check_size,
    expand_to_links,
    parse_latency,
)
from rascnet.units import parse_rate


def _make_list_validator(parse: Callable[[str], int]) -> BeforeValidator:
    def parse_values(text: object) -> tuple[int, ...]:
        return () if text is None else tuple(map(parse, re.split(r"(?<![eE])\+", str(text))))

    return BeforeValidator(parse_values)


Rates = Annotated[tuple[int, ...], _make_list_validator(parse_rate)]
Latencies = Annotated[tuple[int, ...], _make_list_validator(parse_latency)]


class WiredScheme(TopologyScheme):
    """A topology with one rate and latency per cable category, such as an axis or a tier."""

    rate: Rates
    latency: Latencies

    def resolve_links(self, category_count: int, defaults: LinkDefaults) -> list[LinkDefaults]:
        """Return the rate and latency of each cable category, from the options or `defaults`."""
        for name, values in (("rate", self.rate), ("latency", self.latency)):
            if len(values) not in (0, 1, category_count):
                expected = (
                    f"1 value, or {category_count} joined by +" if category_count > 1 else "1 value"
                )
                raise InputError(f"{name}: expected {expected}, got {len(values)}")
        rates = np.broadcast_to(self.rate or defaults.rate_bps, category_count).tolist()
        latencies = np.broadcast_to(self.latency or defaults.latency_ps, category_count).tolist()
        return list(map(LinkDefaults, rates, latencies))


class Cut(NamedTuple):
    """The capacity of one cable category across the middle, assuming an equal split of the hosts.

    Traffic between any two halves loads these cables no more than traffic across that middle. The
    minimum such cut is therefore a lower bound on the bisection, and equals it if `is_balanced`.
    """

    rate_bps: float
    is_balanced: bool


def find_exact_bisection(cuts: Iterable[Cut]) -> int | None:
    """Return the rate in bps of the minimum of `cuts` if that cut is balanced, otherwise None."""
    min_cut = min(cuts, key=lambda cut: (cut.rate_bps, not cut.is_balanced), default=Cut(0, True))
    return round(min_cut.rate_bps) if min_cut.is_balanced else None


def make_host_cut(host_count: int, link: LinkDefaults) -> Cut:
    return Cut(host_count // 2 * link.rate_bps, True)


def pairs(first: ArrayLike, second: ArrayLike) -> NDArray[np.int64]:
    """Return the (n, 2) array of cables between the broadcast node arrays `first` and `second`."""
    return np.stack([each.ravel() for each in np.broadcast_arrays(first, second)], axis=1)


def build_host_cables(switch_count: int, hosts_per_switch: int) -> NDArray[np.int64]:
    """Return the cables from consecutive hosts to switches numbered after the last host."""
    hosts = np.arange(switch_count * hosts_per_switch).reshape(switch_count, hosts_per_switch)
    return pairs(hosts, hosts.size + np.arange(switch_count)[:, None])


def attach_hosts(topology: Topology, fanout: int, link: LinkDefaults) -> Topology:
    """Return `topology` with each host converted to a switch that has `fanout` new hosts.

    The nodes are renumbered from 0. The new cables, of type `link`, precede the others.
    """
    host_count = topology.host_count * fanout
    check_size(topology.node_count + host_count, topology.cable_count + host_count)
    source_links = np.append(np.full(2 * host_count, NEW_LINK), np.arange(2 * topology.cable_count))
    host_cables = build_host_cables(topology.host_count, fanout)
    return Topology(
        ids=np.arange(host_count + topology.node_count),
        host_count=host_count,
        hosts_forward=False,
        ends=np.concatenate([host_cables, topology.ends + host_count]),
        rate_bps=np.append(expand_to_links(link.rate_bps, host_count), topology.rate_bps),
        latency_ps=np.append(expand_to_links(link.latency_ps, host_count), topology.latency_ps),
        notes=topology.notes,
        **topology.copy_link_attributes(source_links),
    )


def wire(
    hosts: int,
    switches: int,
    cables: Sequence[NDArray[np.int64]],
    links: Sequence[LinkDefaults],
    hosts_forward: bool = False,
    **attributes: Any,
) -> Topology:
    """Return a topology of `hosts` hosts and `switches` switches, in which `cables[i]` use
    `links[i]`.

    Hosts forward if `hosts_forward` or there is no switch. `attributes` sets further fields.
    """
    counts = [len(ends) for ends in cables]
    rates, latencies = (np.repeat(values, counts) for values in zip(*links, strict=True))
    return Topology(
        ids=np.arange(hosts + switches),
        host_count=hosts,
        hosts_forward=hosts_forward or switches == 0,
        ends=np.concatenate(cables),
        rate_bps=expand_to_links(rates, sum(counts)),
        latency_ps=expand_to_links(latencies, sum(counts)),
        **attributes,
    )


def wire_routers(
    router_count: int,
    hosts_per_router: int,
    cables: Sequence[NDArray[np.int64]],
    links: Sequence[LinkDefaults],
    **attributes: Any,
) -> Topology:
    """Return a topology of routers joined by `cables`, with host links of type `links[0]`.

    If `hosts_per_router` is 0, the routers are the hosts and `links` has no entry for host links.
    """
    if hosts_per_router == 0:
        return wire(router_count, 0, cables, links, **attributes)
    host_count = router_count * hosts_per_router
    cables = [
        build_host_cables(router_count, hosts_per_router),
        *(ends + host_count for ends in cables),
    ]
    return wire(host_count, router_count, cables, links, **attributes)
