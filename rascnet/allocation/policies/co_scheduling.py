"""The interface of policies that migrate requests in response to a timeline's measurements."""

import functools
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import Policy
from rascnet.allocation.records import UNBOUNDED, Cluster
from rascnet.errors import InputError, create_unknown_name_error
from rascnet.jit import as_array

if TYPE_CHECKING:
    from rascnet.allocation.reliability.recovery import Recovery


@dataclass(frozen=True)
class Observation:
    """The measurements of the step that has just ended. Requests and nodes are indices."""

    time_s: float
    link_utilisation: NDArray[np.float64]
    """By link of the topology."""
    accesses: pl.DataFrame
    """One row per stream: `row`, `class`, `resource`, `src`, `dst` and the offered `rate_bps`.

    `operations`, `latency_mean_ns` and `latency_p99_ns` cover the request's entire class.
    """
    busy_requests: Set[int]
    """The requests that are migrating or recovering, and cannot be moved."""
    _recovery: "Recovery"

    @functools.cached_property
    def is_link_up(self) -> NDArray[np.bool_]:
        """By link of the topology: whether its cable and both its nodes work."""
        topology, view = self._recovery.problem.hardware.topology, self._recovery.view
        is_node_up, is_cable_up = np.split(
            view.outage_counts[len(view.locations) :] == 0, [topology.node_count]
        )
        return np.repeat(is_cable_up & is_node_up[topology.ends].all(axis=1), 2)

    def sort_by_distance(self, origin: int, nodes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the `nodes` that working hardware connects to node `origin`, nearest first."""
        latencies_ps = self._recovery.view.get_latencies_ps(origin)[nodes]
        return nodes[np.argsort(latencies_ps, kind="stable")[: (latencies_ps < UNBOUNDED).sum()]]

    def get_free_capacity(self) -> NDArray[np.float64]:
        """Return the current free capacity, by host and resource."""
        problem = self._recovery.problem
        free = as_array(self._recovery.cluster.node_resources)["free"]
        return np.asarray(free.reshape(problem.hardware.capacity.shape) / problem.quanta_per_unit)

    def get_amounts(self, request: int, node: int) -> dict[str, float]:
        """Return the amount of each resource that `node` supplies to the running `request`."""
        problem, view = self._recovery.problem, self._recovery.view
        amounts = view.get_holdings(view.get_assignment(request)).amounts
        return {
            problem.hardware.resources[resource]: quanta / problem.quanta_per_unit[resource]
            for (resource, supplier), quanta in amounts.items()
            if supplier == node
        }

    def migrate(self, request: int, resources: Collection[str], src: int, dst: int) -> bool:
        """Start a live migration of the `resources` of `request` from node `src` to node `dst`.

        Returns False, and changes nothing, if the request is busy or a limit would be violated.
        """
        problem = self._recovery.problem
        names, host_count = problem.hardware.resources, problem.hardware.topology.host_count
        if unknown_names := set(resources) - set(names):
            raise create_unknown_name_error("resource", min(unknown_names), names)
        if not (0 <= request < len(problem.requests) and 0 <= dst < host_count):
            raise InputError(
                f"migrate requires a request index below {len(problem.requests):,} and a host "
                f"index below {host_count:,}, got request={request} and dst={dst}"
            )
        indices = [names.index(name) for name in resources]
        return request not in self.busy_requests and bool(
            self._recovery.move_request(request, indices, src, dst)
        )


Controller = Callable[[Observation], None]


class CoScheduler(Policy):
    """A policy that can also migrate requests during a timeline."""

    def create_controller(self, problem: Problem, cluster: Cluster) -> Controller:
        """Return the function that receives the `Observation` of each step of one timeline."""
        raise NotImplementedError
