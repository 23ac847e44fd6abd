"""The topology model: a multigraph stored as arrays, with networkx and table exports."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from rascnet.errors import InputError
from rascnet.units import PS_PER_UNIT, parse_time

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 1 << 20
MAX_CABLES = 1 << 22
MAX_LATENCY_PS = 10**14
NEW_LINK = -1
NO_AXIS = -1
_BPS_PER_UNIT = {"bps": 1, "kbps": 10**3, "Mbps": 10**6, "Gbps": 10**9}


class LinkDefaults(NamedTuple):
    """The rate and latency of links for which the topology specifies none."""

    rate_bps: int
    latency_ps: int


class Grid(NamedTuple):
    """Coordinates for routing on a torus or mesh. Cables point in the positive direction."""

    shape: tuple[int, ...]
    wraps: bool
    axis_of_cable: NDArray[np.int64]
    """NO_AXIS for a cable from a host to its switch."""


@dataclass(frozen=True, eq=False)
class Topology:
    """A multigraph of full-duplex cables. Nodes are numbered from 0, hosts before switches."""

    ids: NDArray[Any]
    """Each node's user-visible id: all integers, or all strings."""
    host_count: int
    hosts_forward: bool
    ends: NDArray[np.int64]
    """The two nodes of each cable. Link 2c runs from cable c's first node, and 2c + 1 back."""
    rate_bps: NDArray[np.int64]
    """Each link's rate."""
    latency_ps: NDArray[np.int64]
    """Each link's propagation delay."""
    grid: Grid | None = None
    """Set if the hosts themselves form a torus or mesh."""
    shape: tuple[int, ...] = ()
    """The axis lengths if the routers form a lattice. The first axis varies fastest."""
    rack_count: int = 1
    """Number of racks. If greater than 1, it is the last axis of a non-empty `shape`."""
    bisection_bps: int | None = None
    """The bisection bandwidth, or None if no closed form is known."""
    notes: tuple[str, ...] = ()
    """Messages for the user on how the input was interpreted."""
    loss: NDArray[np.float64] | None = None
    """For each link, the probability that it drops a packet. None if all are 0."""
    route_cost: NDArray[np.int64] | None = None
    """For each link, a positive cost whose sum routes minimise. None means hop count."""
    group_of_node: NDArray[np.int64] | None = None
    """On a dragonfly, each node's group."""
    hosts_per_point: int = 0
    """If not 0, each point of `shape` is a switch with this many consecutive hosts."""
    switch_grid: Grid | None = None
    """Set if those switches form a torus or mesh."""
    has_rings: bool = False
    """Whether the axes of `shape` have wraparound links."""
    server_of_host: NDArray[np.int64] | None = None
    """In a GPU cluster, each host's server (NVLink domain)."""

    def __post_init__(self) -> None:
        if self.route_cost is None:
            return
        if self.router_grid:
            field = "grid" if self.grid else "switch_grid"
            raise InputError(f"route_cost cannot be combined with {field}. Set {field}=None")
        if self.route_cost.shape != (2 * self.cable_count,) or (self.route_cost < 1).any():
            raise InputError(
                f"route_cost needs {2 * self.cable_count:,} integers of at least 1, one per link, "
                f"got {np.array2string(self.route_cost, threshold=8)}"
            )

    @property
    def node_count(self) -> int:
        return len(self.ids)

    @property
    def cable_count(self) -> int:
        return len(self.ends)

    @property
    def router_grid(self) -> Grid | None:
        """The torus or mesh that the forwarding nodes form, whether hosts or switches."""
        return self.grid or self.switch_grid

    @cached_property
    def index_by_id(self) -> dict[Any, int]:
        """Map from node id to node index."""
        return {node: index for index, node in enumerate(self.ids.tolist())}

    @property
    def link_src(self) -> NDArray[np.int64]:
        return self.ends.ravel()

    @property
    def link_dst(self) -> NDArray[np.int64]:
        return self.ends[:, ::-1].ravel()

    def copy_link_attributes(self, source_links: NDArray[np.int64]) -> dict[str, Any]:
        """Return `loss` and `route_cost` for a topology whose link i copies `source_links[i]`.

        A NEW_LINK entry is lossless and has the maximum cost, so that it is not a cheap shortcut.
        """
        attributes: dict[str, Any] = {}
        if self.loss is not None:
            attributes["loss"] = np.append(self.loss, 0.0)[source_links]
        if self.route_cost is not None:
            costs = np.append(self.route_cost, self.route_cost.max(initial=1))
            attributes["route_cost"] = costs[source_links]
        return attributes

    def get_host_rates_bps(self) -> NDArray[np.int64]:
        """Return the rate of each host's fastest link."""
        max_rates_bps = np.zeros(self.node_count, np.int64)
        np.maximum.at(max_rates_bps, self.link_src, self.rate_bps)
        return max_rates_bps[: self.host_count]

    def find_attachment_nodes(self) -> NDArray[np.int64]:
        """Return for each host the switch on its only cable, or otherwise the host itself."""
        attachment_nodes, src, dst = np.arange(self.host_count), self.link_src, self.link_dst
        is_sole_uplink = (
            (np.bincount(src)[src] == 1) & (src < self.host_count) & (dst >= self.host_count)
        )
        attachment_nodes[src[is_sole_uplink]] = dst[is_sole_uplink]
        return attachment_nodes

    def compute_tiers(self) -> NDArray[np.int64]:
        """Return each node's hop count from the nearest host, or 1 if it reaches no host."""
        tiers, frontier, tier = np.full(self.node_count, -1), np.arange(self.host_count), 0
        degrees = np.bincount(self.link_src, minlength=self.node_count)
        neighbours, ends = self.link_dst[np.argsort(self.link_src, kind="stable")], degrees.cumsum()
        while len(frontier):  # Importing SciPy's search would take longer than a small run.
            tiers[frontier], tier, counts = tier, tier + 1, degrees[frontier]
            links = np.repeat(ends[frontier] - counts.cumsum(), counts) + np.arange(counts.sum())
            frontier = np.unique(neighbours[links][tiers[neighbours[links]] < 0])
        return np.where(tiers < 0, 1, tiers)

    def build_rate_matrix(self) -> Any:
        """Return the total link rate from each node to each other, as a SciPy sparse array."""
        from scipy.sparse import csr_array

        ends = self.link_src.astype(np.int32), self.link_dst.astype(np.int32)
        return csr_array(
            (self.rate_bps.astype(float), ends), shape=(self.node_count, self.node_count)
        )

    def to_graph(self) -> "nx.MultiGraph[Any]":
        """Return a graph with the node attribute `kind` and the edge data of `to_cable_table`."""
        import networkx as nx

        graph: nx.MultiGraph[Any] = nx.MultiGraph(hosts_forward=self.hosts_forward)
        graph.add_nodes_from(self.ids[: self.host_count].tolist(), kind="host")
        graph.add_nodes_from(self.ids[self.host_count :].tolist(), kind="switch")
        for cable in self.to_cable_table().iter_rows(named=True):
            graph.add_edge(cable.pop("a"), cable.pop("b"), **cable)
        return graph

    def to_cable_table(self) -> pl.DataFrame:
        """Return one row per cable: `a`, `b`, and `rate` and `latency` with units.

        `rate_back` and `latency_back` are added if a cable is asymmetric. `a` is the end with the
        lower index, which matches the edge order of networkx.
        """
        self._warn_of_unexported_attributes()
        links = np.arange(2 * self.cable_count).reshape(-1, 2)
        forward, reverse = np.take_along_axis(links, np.argsort(self.ends), axis=1).T
        columns = {"a": self.ids[self.link_src[forward]], "b": self.ids[self.link_dst[forward]]}
        for name, values, units in (
            ("rate", self.rate_bps, _BPS_PER_UNIT),
            ("latency", self.latency_ps, PS_PER_UNIT),
        ):
            distinct, inverse = np.unique(values, return_inverse=True)
            texts = np.array([_format_exact_quantity(value, units) for value in distinct], str)[
                inverse
            ]
            columns[name] = texts[forward]
            if (values[forward] != values[reverse]).any():
                columns[f"{name}_back"] = texts[reverse]
        return pl.DataFrame(columns)

    def _warn_of_unexported_attributes(self) -> None:
        logger = logging.getLogger("rascnet")
        if self.route_cost is not None:
            logger.warning(
                "the export omits route costs: read back, it is routed by hop count, so paths may "
                "differ. Use the original topology to keep its routes"
            )
        if self.loss is not None:
            logger.warning(
                "the export omits link error rates: read back, its links are lossless. "
                "Use the original topology to keep them"
            )


def _format_exact_quantity(value: int, units: dict[str, int]) -> str:
    """Return `value` as an integer with the largest of `units` that divides it."""
    unit = max((unit for unit in units if value % units[unit] == 0), key=units.__getitem__)
    return f"{value // units[unit]}{unit}"


def check_size(node_count: int, cable_count: int) -> None:
    """Raise InputError if `node_count` or `cable_count` exceeds its limit.

    Generators call this before they allocate arrays of that size.
    """
    if node_count > MAX_NODES or cable_count > MAX_CABLES:
        raise InputError(
            f"a topology of {node_count:,} nodes and {cable_count:,} cables exceeds the maximum of "
            f"{MAX_NODES:,} nodes or {MAX_CABLES:,} cables. Reduce its size"
        )


def parse_latency(text: object) -> int:
    if (latency_ps := parse_time(text)) > MAX_LATENCY_PS:
        raise InputError(f'"{text}" exceeds the maximum link latency of 100s')
    return latency_ps


def expand_to_links(per_cable: ArrayLike, cable_count: int) -> NDArray[np.int64]:
    """Return `per_cable` (a scalar, or one value per cable) repeated for both directions."""
    return np.repeat(np.broadcast_to(np.asarray(per_cable, np.int64), cable_count), 2)
