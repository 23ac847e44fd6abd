"""Lattice topologies. Grid point `x + X*(y + Y*z)` is at (x, y, z), for any number of axes."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.model import (
    MAX_NODES,
    NO_AXIS,
    Grid,
    LinkDefaults,
    Topology,
    check_size,
    expand_to_links,
)
from rascnet.topology.wiring import (
    Cut,
    Latencies,
    Rates,
    WiredScheme,
    attach_hosts,
    find_exact_bisection,
    make_host_cut,
    pairs,
    wire,
)

MAX_AXES = 20


def parse_shape(text: object) -> tuple[int, ...]:
    lengths = re.split(r"\s*[xX×]\s*", str(text))
    if not all(re.fullmatch("0*[1-9][0-9]{0,17}", length) for length in lengths):
        raise InputError(f'"{text}" is not a shape. Use positive axis lengths, such as 8x8x8')
    if len(lengths) > MAX_AXES:
        raise InputError(f"a shape may have at most {MAX_AXES} axes, got {len(lengths):,}")
    return tuple(map(int, lengths))


Shape = Annotated[tuple[int, ...], BeforeValidator(parse_shape)]


class _LatticeScheme(WiredScheme):
    argument: ClassVar[str] = "shape"
    rate: Rates = option(
        None, "Link rate: one value, or one per axis, as in 10Gbps+40Gbps; defaults to --link"
    )
    latency: Latencies = option(
        None, "Link latency, in the same form as rate; defaults to --latency"
    )
    hosts: int = option(
        0,
        "Hosts per router, which is then a switch; host links take the first rate and latency. "
        "With 0, the routers are the hosts",
        ge=0,
        le=MAX_NODES,
    )

    def get_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def build_routers(self, links: Sequence[LinkDefaults]) -> Topology:
        """Return the lattice with one forwarding host per point, and `links[i]` on axis i."""
        raise NotImplementedError

    def list_cuts(self, links: Sequence[LinkDefaults]) -> list[Cut] | None:
        """Return the middle cut of each axis longer than 1, or None if no formula is known."""
        return None

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        axis_count = len(self.get_shape())
        links = self.resolve_links(axis_count + bool(self.hosts), defaults)
        rack, cuts = self.build_routers(links[-axis_count:]), self.list_cuts(links[-axis_count:])
        if self.hosts:
            rack = _convert_routers_to_switches(rack, self.hosts, links[0])
        if cuts is None:
            return rack
        if self.hosts:
            cuts.append(make_host_cut(rack.host_count, links[0]))
        return replace(rack, bisection_bps=find_exact_bisection(cuts))


class _GridScheme(_LatticeScheme):
    wraps: ClassVar[bool] = False

    def build_routers(self, links: Sequence[LinkDefaults]) -> Topology:
        return _build_grid(self.get_shape(), self.wraps, links)

    def list_cuts(self, links: Sequence[LinkDefaults]) -> list[Cut]:
        point_count = math.prod(self.get_shape())
        return [
            Cut(
                point_count // length * (1 + self.wraps) * link.rate_bps,
                length % 2 == 0 or (length == point_count and self.hosts <= 1),
            )
            for length, link in zip(self.get_shape(), links, strict=True)
            if length > 1
        ]


@TOPOLOGIES.add("mesh")
class Mesh(_GridScheme):
    """A grid of routers, each of which is a host, or a switch with hosts."""

    shape: Shape = option("8x8x8", "Length of each axis")

    def get_shape(self) -> tuple[int, ...]:
        return self.shape


@TOPOLOGIES.add("torus")
class Torus(Mesh):
    """A mesh with wraparound links. An axis of length 2 has two parallel cables per pair."""

    wraps: ClassVar[bool] = True


@TOPOLOGIES.add("hypercube")
class Hypercube(_GridScheme):
    """A mesh with axes of length 2: routers whose indices differ in one bit are connected."""

    argument: ClassVar[str] = "axes"
    axes: int = option(9, "Number of axes, for 2^axes routers", ge=1, le=MAX_AXES)

    def get_shape(self) -> tuple[int, ...]:
        return (2,) * self.axes


@TOPOLOGIES.add("twisted-torus")
class TwistedTorus(_LatticeScheme):
    """A k x k x 2k or k x 2k x 2k torus whose wraparound links on short axes also shift by k on
    each long axis. This shortens paths without extra cables.
    """

    shape: Shape = option("4x4x8", "Length of each axis: k or 2k")

    def get_shape(self) -> tuple[int, ...]:
        return self.shape

    def build_routers(self, links: Sequence[LinkDefaults]) -> Topology:
        short_length, node_count = min(self.shape), math.prod(self.shape)
        if set(self.shape) != {short_length, 2 * short_length} or short_length < 2:
            raise InputError(
                "shape: a twisted torus requires axes of lengths k and 2k with k >= 2, such as "
                f"4x4x8 or 4x8x8, got {'x'.join(map(str, self.shape))}"
            )
        check_size(node_count, node_count * len(self.shape))
        nodes, long_axes = (
            _build_lattice(self.shape),
            np.flatnonzero(np.array(self.shape) > short_length),
        )
        cables = []
        for axis, length in enumerate(self.shape):
            successors = np.roll(nodes, -1, axis)
            if length == short_length:
                last = (slice(None),) * axis + (-1,)
                successors[last] = np.roll(successors, short_length, long_axes.tolist())[last]
            cables.append(pairs(nodes, successors))
        return wire(node_count, 0, cables, links, shape=self.shape, has_rings=True)


@TOPOLOGIES.add("hyperx")
class HyperX(_LatticeScheme):
    """A lattice in which the routers along each axis are fully connected."""

    shape: Shape = option("8x8x8", "Length of each axis")

    def get_shape(self) -> tuple[int, ...]:
        return self.shape

    def build_routers(self, links: Sequence[LinkDefaults]) -> Topology:
        router_count = math.prod(self.shape)
        check_size(router_count, router_count * (sum(self.shape) - len(self.shape)) // 2)
        nodes = _build_lattice(self.shape)
        cables = [
            pairs(*(nodes.take(end, axis) for end in np.triu_indices(length, 1)))
            for axis, length in enumerate(self.shape)
        ]
        shape = tuple(length for length in self.shape if length > 1)
        return wire(router_count, 0, cables, links, shape=shape)

    def list_cuts(self, links: Sequence[LinkDefaults]) -> list[Cut]:
        return [
            Cut(math.prod(self.shape) // 2 * length / 2 * link.rate_bps, length % 2 == 0)
            for length, link in zip(self.shape, links, strict=True)
            if length > 1
        ]


def _convert_routers_to_switches(
    routers: Topology, hosts_per_point: int, host_link: LinkDefaults
) -> Topology:
    """Return the lattice `routers` with a switch and `hosts_per_point` hosts at each point."""
    topology, grid = attach_hosts(routers, hosts_per_point, host_link), routers.grid
    if not routers.shape:
        return topology
    if grid:
        host_axes = np.full(topology.host_count, NO_AXIS)
        grid = grid._replace(axis_of_cable=np.append(host_axes, grid.axis_of_cable))
    return replace(
        topology,
        shape=routers.shape,
        hosts_per_point=hosts_per_point,
        switch_grid=grid,
        has_rings=routers.has_rings,
    )


def _build_lattice(shape: tuple[int, ...]) -> NDArray[np.int64]:
    """Return the array of node indices, indexed by coordinates."""
    return np.arange(math.prod(shape)).reshape(shape, order="F")


def _build_grid(
    full_shape: tuple[int, ...], wraps: bool, links: Sequence[LinkDefaults]
) -> Topology:
    shape = tuple(length for length in full_shape if length > 1)
    node_count = math.prod(shape)
    check_size(node_count, sum(node_count // length * (length - 1 + wraps) for length in shape))
    nodes = np.arange(node_count)[:, None]
    lengths = np.array(shape, np.int64)
    rates, latencies = np.array(links)[np.array(full_shape) > 1].T
    strides = np.cumprod(lengths) // lengths
    is_at_edge = nodes // strides % lengths == lengths - 1
    successors = nodes + np.where(is_at_edge, 1 - lengths, 1) * strides
    node, axis = np.nonzero(~is_at_edge | wraps)
    return Topology(
        ids=np.arange(node_count),
        host_count=node_count,
        hosts_forward=True,
        ends=pairs(node, successors[node, axis]),
        rate_bps=expand_to_links(rates[axis], len(node)),
        latency_ps=expand_to_links(latencies[axis], len(node)),
        grid=Grid(shape, wraps, axis),
        shape=shape,
        has_rings=wraps,
    )
