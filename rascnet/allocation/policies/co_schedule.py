"""Co-scheduling: migrate compute or memory away from the paths that a timeline finds slow."""

import itertools
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import POLICIES
from rascnet.allocation.policies.co_scheduling import Controller, CoScheduler, Observation
from rascnet.allocation.policies.fabric_aware import (
    CostModel,
    FabricAware,
    add_pair_load,
    compute_pair_cost,
    get_oblivious_routing,
)
from rascnet.allocation.records import Cluster
from rascnet.jit import I32, Span, as_array, noinline_kernel, to_span
from rascnet.routing.spray import Spray
from rascnet.specs import option
from rascnet.units import Fraction, Picoseconds

_MAX_CANDIDATES = 256
"""The maximum number of destinations that are evaluated for one move."""
_TENANTS_PER_MOVE = 4
"""The number of tenants that are examined in a step, per allowed move."""
_BACKOFF_STEPS = 8
"""A tenant is examined at most once in this many steps."""


@POLICIES.add("co-schedule")
class CoSchedule(FabricAware, CoScheduler):
    """Places as fabric-aware, and migrates the slowest tenants' compute or memory in a timeline.

    A link's cost comes from its measured load. Without --timeline, it equals fabric-aware.
    """

    moves: int = option(16, "Maximum number of migrations started per step", ge=0, le=10**6)
    gain: Fraction = option("15%", "Minimum predicted reduction of a tenant's path cost")
    max_copy: Picoseconds = option("50ms", "Maximum nominal duration of a migration")

    def create_controller(self, problem: Problem, cluster: Cluster) -> Controller:
        return _Rebalancer(self, problem, self.install(problem, cluster).state).rebalance


class _Path(NamedTuple):
    resource: str | None
    src: int
    dst: int
    rate_bps: float
    is_incoming: bool = False
    """True for the messages that another member of the group sends to the tenant."""


class _Move(NamedTuple):
    gain: float
    resource: str | None
    """The remote resource that moves, or None for everything on the client's node."""
    src: int
    dst: int

    def get_peer(self, path: _Path) -> int | None:
        """Return the end of `path` that stays, or None if the move does not change `path`."""
        moves_dst = path.resource == self.resource if self.resource else path.is_incoming
        if moves_dst and path.dst == self.src:
            return path.src
        return path.dst if not self.resource and path.src == self.src else None


class _Rebalancer:
    def __init__(self, policy: CoSchedule, problem: Problem, model: CostModel) -> None:
        self._policy, self._problem, self._model = policy, problem, model
        hardware, migration = problem.hardware, problem.migration
        unit_bytes = migration.get_bytes_per_unit(hardware)
        self._unit_bytes = dict(zip(hardware.resources, unit_bytes, strict=True))
        self._max_bytes = policy.max_copy * migration.get_rate_bps(hardware) / 8e12
        self._is_link_up = np.ones(2 * hardware.topology.cable_count, bool)
        self._examined: deque[list[int]] = deque(maxlen=_BACKOFF_STEPS - 1)

    def rebalance(self, observation: Observation) -> None:
        """Start the best move of each tenant, in order of p99 latency within its traffic class."""
        self._update_costs(observation)
        groups = self._problem.requests["group"].gather(observation.accesses["row"])
        paths_by_request, incoming = defaultdict(list), defaultdict(list)
        columns = observation.accesses["row", "resource", "src", "dst", "rate_bps"]
        for (request, *fields), group in zip(columns.iter_rows(), groups, strict=True):
            paths_by_request[request].append(path := _Path(*fields))
            if not path.resource:
                incoming[group, path.dst].append(path._replace(is_incoming=True))
        requests, move_count = self._rank_tenants(observation), 0
        self._examined.append([])
        for request in requests:
            if move_count < self._policy.moves:
                paths = paths_by_request[request]
                paths = paths + incoming[self._problem.requests["group"][request], paths[0].src][:1]
                move_count += self._try_best_move(observation, request, paths)
                self._examined[-1].append(request)

    def _update_costs(self, observation: Observation) -> None:
        model, routes = self._model, self._model.routes
        if not np.array_equal(observation.is_link_up, self._is_link_up):
            self._is_link_up = observation.is_link_up
            routes.reroute(self._is_link_up)
            routing = get_oblivious_routing(self._problem.routing or Spray())
            model.weights = routing.get_link_fractions(routes)
        costs = 1 + self._policy.congestion * observation.link_utilisation
        as_array(model.port_costs)[routes.port_of_link] = costs

    def _rank_tenants(self, observation: Observation) -> list[int]:
        """Return the requests to examine: those whose p99 most exceeds their class's median."""
        excluded = [*observation.busy_requests, *itertools.chain(*self._examined)]
        p99_ns, slowdown = pl.col("latency_p99_ns"), pl.col("slowdown")
        tenants = (
            observation.accesses.with_columns(slowdown=p99_ns / p99_ns.median().over("class"))
            .filter(slowdown > 1, ~pl.col("row").is_in(excluded))
            .sort(-slowdown, "row")
        )
        requests = tenants["row"].unique(maintain_order=True)
        return requests.head(_TENANTS_PER_MOVE * self._policy.moves).to_list()

    def _try_best_move(self, observation: Observation, request: int, paths: list[_Path]) -> bool:
        for path in paths:
            add_pair_load(self._model, path.src, path.dst, -_get_two_way_rate_bps(path))
        clients = [(None, path.src) for path in paths if not path.is_incoming]
        servers = [(path.resource, path.dst) for path in paths if path.resource]
        ends = dict.fromkeys([*clients, *servers])
        moves = [self._find_move(observation, request, paths, *end) for end in ends]
        started = None
        for move, resources in sorted(filter(None, moves), key=lambda found: -found[0].gain):
            if observation.migrate(request, resources, move.src, move.dst):
                started = move
                break
        for path in paths:
            peer = started.get_peer(path) if started else None
            first, second = (started.dst, peer) if started and peer is not None else path[1:3]
            add_pair_load(self._model, first, second, _get_two_way_rate_bps(path))
        return started is not None

    def _find_move(
        self,
        observation: Observation,
        request: int,
        paths: list[_Path],
        resource: str | None,
        node: int,
    ) -> tuple[_Move, list[str]] | None:
        """Return the best move of `resource` from `node`, and the names of all that it moves."""
        amounts = observation.get_amounts(request, node)
        amounts = {name: amount for name, amount in amounts.items() if resource in (None, name)}
        if sum(self._unit_bytes[name] * amounts[name] for name in amounts) > self._max_bytes:
            return None
        move = _Move(0, resource, node, node)
        nodes = np.append(node, self._list_candidates(observation, node, amounts))
        costs, path_costs = np.zeros(len(nodes)), np.zeros(len(nodes))
        for path in paths:
            if (peer := move.get_peer(path)) is not None:
                _compute_pair_costs(
                    self._model, peer, to_span(I32, nodes), to_span(float, path_costs)
                )
                costs += _get_two_way_rate_bps(path) * path_costs
        best = int(costs.argmin())
        if best == 0 or costs[best] > (1 - self._policy.gain) * costs[0]:
            return None
        return move._replace(gain=costs[0] - costs[best], dst=int(nodes[best])), list(amounts)

    def _list_candidates(
        self, observation: Observation, node: int, amounts: dict[str, float]
    ) -> NDArray[np.int64]:
        """Return the reachable nodes of `node`'s domain that have `amounts` free."""
        hardware = self._problem.hardware
        required = [amounts.get(name, 0) for name in hardware.resources]
        fits = (observation.get_free_capacity() >= required).all(axis=1)
        nodes = np.flatnonzero(fits & (hardware.domains == hardware.domains[node]))
        return observation.sort_by_distance(node, nodes)[:_MAX_CANDIDATES]


def _get_two_way_rate_bps(path: _Path) -> float:
    """Return the rate of `path`, averaged over both directions. Messages go one way."""
    return path.rate_bps if path.resource else path.rate_bps / 2


@noinline_kernel
def _compute_pair_costs(model: CostModel, peer: int, nodes: Span[I32], costs: Span[float]) -> None:
    for index in range(len(nodes)):
        costs[index] = compute_pair_cost(model, peer, nodes[index])
