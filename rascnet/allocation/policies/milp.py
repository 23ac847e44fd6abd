"""Optimal placement of a batch, solved with HiGHS."""

import functools
import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.draft import add_component_grant, add_node_grant, validate_grants
from rascnet.allocation.model import Problem
from rascnet.allocation.optimization.program import IntegerProgram, Solution
from rascnet.allocation.policies.base import POLICIES, DeterministicPolicy
from rascnet.allocation.records import NO_INDEX, NOT_CHOSEN, Chooser, Cluster, ComponentGrant
from rascnet.allocation.run import Allocation, AllocationRun, ProgressCallback
from rascnet.jit import I32, Span, Struct, kernel, to_span
from rascnet.specs import option


class SolverGrants(Struct):
    first_grant: Span[I32]
    """Index in `component_grants` of each request's first grant."""
    component_grants: Span[ComponentGrant]


@POLICIES.add("milp")
class Milp(DeterministicPolicy):
    """The maximum number of accepted requests of a batch, with solver status and bound.

    Intended for tens of requests on tens of nodes. Traffic uses only the minimum-latency paths.
    """

    alpha: float = option(
        0, "Maximise (1 - alpha) x acceptance + alpha x ln(minimum reliability)", ge=0, le=1
    )
    seconds: float = option(10, "Solver time limit, in seconds", gt=0, le=10**6)

    def find_unused_parameters(self, problem: Problem) -> dict[str, str]:
        if problem.failures.is_enabled or self.alpha == 1:
            return {}
        return {"alpha": "nothing can fail, so it only scales the objective. See --failures"}

    def allocate_requests(
        self, problem: Problem, progress: ProgressCallback | None = None
    ) -> Allocation:
        program = IntegerProgram(problem)
        if self.alpha:
            solution, bound = self._maximise_objective(program, problem.max_hazard)
        else:
            solution = program.maximise_acceptance(problem.max_hazard, self.seconds)
            bound = solution.bound / len(problem.requests)
        install = functools.partial(
            _build_chooser, _compute_grant_amounts(program, solution.columns)
        )
        allocation = AllocationRun(replace(problem, max_hazard=np.inf), install).simulate_requests()
        objective = self._compute_objective(
            allocation.accepted_count / len(problem.requests), allocation.worst_hazard
        )
        status = "optimal" if objective >= bound - 1e-13 else "time limit"
        solver = {"status": status, "objective": objective, "bound": max(bound, objective)}
        if not self.alpha:
            solver["most_accepted"] = solution.bound
        return replace(allocation, notes={"solver": solver})

    def _compute_objective(self, acceptance: float, hazard: float) -> float:
        return float((1 - self.alpha) * acceptance - self.alpha * hazard)

    def _maximise_objective(
        self, program: IntegerProgram, max_hazard: float
    ) -> tuple[Solution, float]:
        """Return the best solution and an upper bound, by branch and bound on the worst hazard.

        At least one request is accepted, because rejecting all would be optimal as `alpha` nears 1.
        """
        request_count, deadline = len(program.demand), time.monotonic() + self.seconds
        levels = np.unique(program.hazard[program.hazard <= max_hazard])
        best, best_objective = program.maximise_acceptance(-1, 0), -np.inf
        unresolved, ranges = [], [(0, len(levels) - 1, request_count)] if len(levels) else []

        def get_upper_bound(level_range: tuple[int, int, int]) -> float:
            return self._compute_objective(level_range[2] / request_count, levels[level_range[0]])

        while ranges and time.monotonic() < deadline:
            ranges.sort(key=get_upper_bound)
            low, high, max_accepted = ranges.pop()
            if get_upper_bound((low, high, max_accepted)) <= best_objective:
                continue
            middle = (low + high) // 2 if best_objective > -np.inf else high
            solution = program.maximise_acceptance(
                levels[middle], (deadline - time.monotonic()) / 3
            )
            accepted = len(solution.columns)
            reached_level = int(np.searchsorted(levels, solution.worst_hazard))
            objective = self._compute_objective(accepted / request_count, solution.worst_hazard)
            if accepted and objective > best_objective:
                best, best_objective = solution, objective
            resolved_level = max(reached_level, low) if accepted else middle
            unresolved.append((resolved_level, middle, min(solution.bound, max_accepted)))
            halves = (
                (low, resolved_level - 1, min(solution.bound, max_accepted)),
                (middle + 1, high, max_accepted),
            )
            ranges += [level_range for level_range in halves if level_range[0] <= level_range[1]]
        return best, max(map(get_upper_bound, ranges + unresolved), default=0.0)


def _compute_grant_amounts(
    program: IntegerProgram, columns: NDArray[np.int64]
) -> dict[int, list[tuple[int, int]]]:
    """Return each request's components and amounts, by a maximum flow into its selected sets."""
    import networkx as nx

    graph: Any = nx.DiGraph()
    source, sink = (NO_INDEX, 0), (NO_INDEX, 1)
    graph.add_nodes_from([source, sink])
    for column in columns:
        request = int(program.request[column])
        for resource, resource_row in enumerate(program.resource_rows[program.combination[column]]):
            graph.add_edge(
                source, (request, resource), capacity=int(program.demand[request, resource])
            )
            if resource_row == NO_INDEX:
                continue
            for bit, component in enumerate(program.list_components(resource_row).tolist()):
                if program.masks[column, resource] >> bit & 1:
                    graph.add_edge((request, resource), component)
                    graph.add_edge(component, sink, capacity=int(program.capacity[component]))
    flows = nx.maximum_flow(graph, source, sink)[1]
    return {
        request: [
            (component, amount)
            for resource in range(program.cluster.resource_count)
            for component, amount in flows[request, resource].items()
            if amount
        ]
        for request in program.request[columns].tolist()
        if all(
            flows[source][request, index] == demand
            for index, demand in enumerate(program.demand[request])
        )
    }


def _build_chooser(
    amounts: dict[int, list[tuple[int, int]]], problem: Problem, _: Cluster
) -> Chooser:
    grants_by_request = [amounts.get(request, []) for request in range(len(problem.requests))]
    component_grants = [
        ComponentGrant(component=component, amount=amount)
        for grants in grants_by_request
        for component, amount in grants
    ]
    first_grant = to_span(I32, np.cumsum([0, *map(len, grants_by_request)]))
    return Chooser(
        state=SolverGrants(
            first_grant=first_grant,
            component_grants=to_span(ComponentGrant, [*component_grants, ComponentGrant()]),
        ),
        place_request=draft_solver_grants,
        is_offline=True,
    )


@kernel
def draft_solver_grants(grants: SolverGrants, cluster: Cluster) -> bool:
    """Draft the solver's `grants` for the current request. Return True if all limits are met."""
    first, last = grants.first_grant[cluster.request], grants.first_grant[cluster.request + 1]
    cluster.rejection_cause = NOT_CHOSEN
    for part in cluster.parts.subspan(0, cluster.part_count):
        prior_count, previous_resource = cluster.node_grant_count, NO_INDEX
        for grant in grants.component_grants.subspan(first, last - first):
            component = cluster.components[grant.component]
            if part >> component.resource & 1:
                if component.resource != previous_resource:
                    add_node_grant(cluster, component.node, component.resource, 1.0)
                    previous_resource = component.resource
                add_component_grant(cluster, grant.component, grant.amount)
        if not validate_grants(cluster, prior_count):
            return False
    return first < last
