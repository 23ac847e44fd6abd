"""The online load-balancing scheduler of Xu and Tian."""

import numpy as np

from rascnet.allocation.draft import shelves_of
from rascnet.allocation.hazard import get_remaining_lifetime_s
from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy
from rascnet.allocation.records import Assignment, Chooser, Cluster
from rascnet.jit import Span, Struct, kernel, to_span, zeros


class NodeReservations(Struct):
    busy_s: Span[float]
    """Per node, the sum over its requests of the capacity fraction times the lifetime."""
    resource_counts: Span[int]
    """Number of distinct resources on each node."""


@POLICIES.add("olrsa")
class Olrsa(DeterministicPolicy):
    """The node with the lowest capacity-makespan: its mean utilisation, past and reserved.

    Requires each request's lifetime on arrival, and keeps every node in use.
    """

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        counts = np.maximum((problem.hardware.capacity > 0).sum(axis=1), 1)
        reservations = NodeReservations(
            busy_s=zeros(float, len(counts)), resource_counts=to_span(int, counts)
        )
        return Chooser(
            state=reservations, rank=rank_by_makespan, on_assignment_change=update_reservations
        )


@kernel
def rank_by_makespan(reservations: NodeReservations, cluster: Cluster, node: int) -> float:
    return reservations.busy_s[node] / reservations.resource_counts[node]


@kernel
def update_reservations(
    reservations: NodeReservations, cluster: Cluster, assignment: Assignment, sign: int
) -> None:
    duration_s = sign * get_remaining_lifetime_s(cluster, assignment.request)
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        component = cluster.components[grant.component]
        capacity = shelves_of(cluster, component.node)[component.resource].capacity
        reservations.busy_s[component.node] += duration_s * grant.amount / capacity
