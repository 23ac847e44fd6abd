"""Read the current state of a cluster from Python: what is up, and what an assignment holds."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.model import Problem
from rascnet.allocation.records import NO_INDEX, RUNNING, UNBOUNDED
from rascnet.allocation.reliability.outages import update_path_tree
from rascnet.allocation.scheduler.layout import Layout, LayoutEntry
from rascnet.allocation.scheduler.request_state import Scheduler
from rascnet.jit import I32, as_array, to_span

Location = tuple[int, int]
"""A resource index and a node index."""


class Holdings(NamedTuple):
    """The grants of an assignment, in quanta."""

    components: Counter[int]
    """By component, including replicas."""
    amounts: Counter[Location]
    """Excluding replicas, in the order of the grants."""
    replica_nodes: dict[int, int]
    """By resource."""


class ClusterView:
    def __init__(self, problem: Problem, scheduler: Scheduler) -> None:
        hardware, self._scheduler, self._cluster = problem.hardware, scheduler, scheduler.cluster
        self.locations: list[Location] = hardware.components.select("resource", "node").rows()
        """By component."""
        self.outage_counts = np.zeros(len(self._cluster.elements), np.int64)
        """The number of current outages, by element."""
        self.checkpoint_hosts = [
            np.flatnonzero(hardware.capacity[:, np.isin(hardware.resources, names)].any(axis=1))
            for names in (hardware.storage_resources, hardware.memory_resources, hardware.resources)
        ]
        """Groups of hosts that can supply a checkpoint, in order of preference."""

    def get_assignment(self, request: int) -> int:
        """Return the index of the latest assignment of `request`."""
        return int(as_array(self._scheduler.request_states)["assignment"][request])

    def is_running(self, assignment: int) -> bool:
        request = as_array(self._cluster.assignments)["request"][assignment]
        state = as_array(self._scheduler.request_states)[request]
        return bool(state["status"] == RUNNING and state["assignment"] == assignment)

    def is_node_up(self, node: int) -> bool:
        return not self.outage_counts[len(self.locations) + node]

    def is_component_up(self, component: int) -> bool:
        return not self.outage_counts[component] and self.is_node_up(self.locations[component][1])

    def is_reachable(self, src: int, dst: int) -> bool:
        """Return True if `src` and `dst` are up, and working hardware connects them."""
        are_up = self.is_node_up(src) and self.is_node_up(dst)
        return are_up and bool(self.get_latencies_ps(dst)[src] < UNBOUNDED)

    def get_latencies_ps(self, source: int) -> NDArray[np.int64]:
        """Return the latency from node `source` to each node, or UNBOUNDED if there is no path."""
        network = self._cluster.network
        first = update_path_tree(network, source)
        return as_array(network.trees)["latency_ps"][first : first + len(network.can_forward)]

    def get_holdings(self, assignment: int, only_surviving: bool = False) -> Holdings:
        """Return the grants of `assignment`; if `only_surviving`, those on working components."""
        record = as_array(self._cluster.assignments)[assignment]
        grants = as_array(self._cluster.component_grants)[record["first_grant"] :]
        first_replica = record["grant_count"] - record["replica_grant_count"]
        holdings, damaged_replicas = Holdings(Counter(), Counter(), {}), set()
        for index, (quanta, component) in enumerate(grants[: record["grant_count"]].tolist()):
            resource, node = self.locations[component]
            if only_surviving and not self.is_component_up(component):
                damaged_replicas |= {resource} if index >= first_replica else set()
                continue
            holdings.components[component] += quanta
            if index < first_replica:
                holdings.amounts[resource, node] += quanta
            else:
                holdings.replica_nodes[resource] = node
        for resource in damaged_replicas:
            holdings.replica_nodes.pop(resource, None)
        return holdings

    def build_layout(
        self, amounts: Counter[Location], replica_nodes: dict[int, int], can_add_nodes: bool
    ) -> Layout:
        entries = [(quanta, node, resource) for (resource, node), quanta in amounts.items()]
        resources = range(self._cluster.resource_count)
        return Layout(
            entries=to_span(LayoutEntry, np.array(entries, LayoutEntry.dtype)),
            replica_nodes=to_span(I32, [replica_nodes.get(each, NO_INDEX) for each in resources]),
            can_add_nodes=can_add_nodes,
        )
