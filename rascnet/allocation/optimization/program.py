"""The integer program for a batch: accept the maximum number of requests within a hazard limit.

A column is one placement of one request: a node for each part and, for each resource, the set of
that node's components that the request may use. Only sets that are maximal within the hazard limit
are kept. Feasible amounts exist if and only if the demand on every set of components is within its
capacity (Hall's condition), so the program needs no amount variables, no big-M constant and no
reliability constraint.
"""

import functools
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.cluster import build_cluster
from rascnet.allocation.draft import begin_attempt, roll_back_draft, try_grant_resources
from rascnet.allocation.hazard import get_element_hazard, list_elements
from rascnet.allocation.highs import check_solver_status, is_infeasible
from rascnet.allocation.model import Problem
from rascnet.allocation.optimization.annealing import anneal_packing
from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Cluster
from rascnet.errors import InputError
from rascnet.jit import Span, as_array, noinline_kernel, to_span

MAX_NODE_COMBINATIONS, MAX_COLUMNS, MAX_PATTERNS = 50_000, 5_000_000, 5000
MAX_MILP_COMPONENTS = 6
_ROW_SCALE = 1000
"""Scaled value of the largest capacity, which makes the solver's tolerance negligible."""


class Solution(NamedTuple):
    columns: NDArray[np.int64]
    bound: int
    """Upper bound on the number of accepted requests."""
    worst_hazard: float


class _Constraints:
    """Constraints of the form A x <= b, accumulated in blocks."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.bounds: list[float] = []

    def add_rows(self, bounds: Any) -> int:
        self.bounds += list(bounds)
        return len(self.bounds) - len(bounds)

    def add_coefficients(self, rows: Any, columns: Any, values: Any) -> None:
        self.entries.append(np.broadcast_arrays(np.atleast_1d(rows), columns, values))

    def build_matrix(self, column_count: int) -> Any:
        from scipy.sparse import coo_array

        rows, columns, values = (np.concatenate(part) for part in zip(*self.entries, strict=True))
        return coo_array((values, (rows, columns)), shape=(len(self.bounds), column_count)).tocsc()


class _Solver(NamedTuple):
    """Maximises the sum of the `is_counted` binary variables, with lower <= matrix x <= upper."""

    matrix: Any
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    is_counted: NDArray[np.bool_]

    def maximise_count(
        self, integrality: Any, min_count: int, time_limit_s: float
    ) -> tuple[Any, int]:
        """Return the indices of the variables equal to 1, and an upper bound on the objective.

        The indices are None if no solution with at least `min_count` is found.
        """
        from scipy.optimize import Bounds, LinearConstraint, milp

        result = milp(
            -self.is_counted.astype(float),
            integrality=integrality,
            bounds=Bounds(0, 1),
            constraints=[LinearConstraint(*self[:3]), LinearConstraint(self.is_counted, min_count)],
            options={"time_limit": max(time_limit_s, 0.01), "mip_rel_gap": 0},
        )
        check_solver_status(result)
        if result.x is None:
            return None, min_count - 1 if is_infeasible(result) else int(self.is_counted.sum())
        return np.flatnonzero(result.x > 0.5), int(
            min(1e-6 - result.mip_dual_bound, self.is_counted.sum())
        )


class IntegerProgram:
    def __init__(self, problem: Problem) -> None:
        if not problem.is_batch or problem.pooled or problem.plan:
            raise InputError(
                "milp requires requests with equal start_s, and supports neither --pool nor "
                "--plan. Use another policy, such as radar"
            )
        self.cluster = cluster = build_cluster(replace(problem, max_hazard=np.inf))
        self.node_resources = as_array(cluster.node_resources).copy()
        self.capacity = as_array(cluster.components)["capacity"]
        self.demand = as_array(cluster.demands).reshape(-1, cluster.resource_count)
        if (component_count := self.node_resources["component_count"].max()) > MAX_MILP_COMPONENTS:
            raise InputError(
                f"milp is limited to {MAX_MILP_COMPONENTS} components per node and resource, "
                f"got {component_count}. Use the policy radar"
            )
        # A combination is a request with a node for each of its parts.
        requests: list[int] = []
        resource_rows, blocks, count = [], [], 0
        self.traffic: list[tuple[int, int, int]] = []
        """The combination, cable and rate in bit/s of each bandwidth reservation."""
        for request, combination_rows, hazard in self._enumerate_combinations(problem):
            self._record_traffic(len(requests))
            blocks.append(self._build_columns(combination_rows, hazard, MAX_COLUMNS - count))
            count += len(blocks[-1][0])
            requests.append(request)
            resource_rows.append(combination_rows)
        self.combination = np.repeat(np.arange(len(blocks)), [len(block[0]) for block in blocks])
        self.request = np.array(requests, int)[self.combination]
        self.resource_rows = np.array(resource_rows, int).reshape(-1, cluster.resource_count)
        """Index in `node_resources`, by combination and resource."""
        empty = np.zeros(0), np.zeros(0), np.zeros((0, cluster.resource_count), np.uint8)
        self.hazard, self.extended_hazard, self.masks = map(
            np.concatenate, zip(empty, *blocks, strict=True)
        )

    def maximise_acceptance(self, max_hazard: float, seconds: float) -> Solution:
        """Return the best solution within `max_hazard` that is found in `seconds`.

        Bound it by a relaxation, anneal, and run branch and bound only if a gap remains.
        """
        max_hazard = min(max_hazard, UNBOUNDED)
        columns = np.flatnonzero((self.hazard <= max_hazard) & (max_hazard < self.extended_hazard))
        if not len(columns):
            return Solution(columns, 0, 0.0)
        rows, request_count, column_count = _Constraints(), len(self.demand), len(columns)
        accept_columns = column_count + np.arange(request_count)
        first = rows.add_rows(np.zeros(request_count))  # Accepted iff a column is selected.
        rows.add_coefficients(first + self.request[columns], np.arange(column_count), 1.0)
        rows.add_coefficients(first + np.arange(request_count), accept_columns, -1.0)
        self._add_capacity_rows(rows, columns, accept_columns)
        self._add_bandwidth_rows(rows, columns)
        limits = slice(request_count, len(rows.bounds))
        variable_count = self._add_patterns(rows, columns, column_count + request_count)
        matrix, upper = rows.build_matrix(variable_count), np.array(rows.bounds)
        is_accept = np.isin(np.arange(variable_count), accept_columns)
        solver = _Solver(
            matrix, np.where(np.arange(len(upper)) < request_count, 0, -np.inf), upper, is_accept
        )
        deadline = time.monotonic() + seconds
        bound = min(
            len(set(self.request[columns])), solver.maximise_count(is_accept, 0, seconds)[1]
        )
        chosen = anneal_packing(
            matrix[limits, :column_count], upper[limits], self.request[columns], bound
        )
        if len(chosen) < bound:
            improved, solver_bound = solver.maximise_count(
                np.ones(variable_count), len(chosen) + 1, deadline - time.monotonic()
            )
            if improved is not None:
                chosen = improved[improved < column_count]
            bound = min(bound, solver_bound)
        chosen = columns[chosen]
        return Solution(chosen, max(bound, len(chosen)), self.hazard[chosen].max(initial=0))

    def _enumerate_combinations(self, problem: Problem) -> Iterator[tuple[int, list[int], float]]:
        """Yield each node combination's request, resource rows, and hazard of nodes and paths.

        The combination remains the cluster's draft until the next one is requested.
        """
        cluster = self.cluster
        resources = np.arange(self.cluster.resource_count)
        combination_count = 0
        hosts = as_array(cluster.hosts)
        capacity = self.node_resources["capacity"].reshape(-1, len(resources))
        for request, demand in enumerate(self.demand):
            begin_attempt(cluster, request)
            parts = as_array(cluster.parts)[: cluster.part_count, None] >> resources & 1
            fits = (capacity[None] >= (demand * parts)[:, None]).all(axis=2)
            fits[:1] &= hosts["kind_bit"] & as_array(cluster.requests)["kind_mask"][request] != 0
            for domain in np.unique(hosts["domain"][fits.any(axis=0)]) if len(parts) else [0]:
                choices = [np.flatnonzero(row & (hosts["domain"] == domain)) for row in fits]
                combination_count += math.prod(map(len, choices))
                if combination_count > MAX_NODE_COMBINATIONS:
                    raise InputError(
                        f"milp is limited to {MAX_NODE_COMBINATIONS:,} node combinations, "
                        f"got at least {combination_count:,}. Use the policy radar"
                    )
                for nodes in itertools.product(*choices):
                    if (hazard := _draft_combination(cluster, to_span(int, nodes))) >= 0:
                        resource_rows = (np.array(nodes, int) @ parts) * len(resources) + resources
                        yield (
                            request,
                            np.where(demand > 0, resource_rows, NO_INDEX).tolist(),
                            hazard,
                        )
                    roll_back_draft(cluster, 0)

    def _record_traffic(self, combination: int) -> None:
        cluster = self.cluster
        for path in as_array(cluster.paths)[: as_array(cluster.assignments)["path_count"][0]]:
            links = as_array(cluster.path_links)[path["first_link"] :][: path["link_count"]]
            self.traffic += [
                (combination, link // 2, path["rate_bps"]) for link in links if path["rate_bps"]
            ]

    def _build_columns(
        self, resource_rows: list[int], shared_hazard: float, max_columns: int
    ) -> tuple[Any, Any, Any]:
        """Return each column's hazard, minimum hazard with one more component, and bit masks."""
        sets = [
            self._list_component_sets(self.cluster.request, resource_row)
            for resource_row in resource_rows
        ]
        if math.prod(len(masks) for masks, _, _ in sets) > max_columns:
            raise InputError(
                f"milp is limited to {MAX_COLUMNS:,} component combinations. "
                "Use fewer requests or components, or the policy radar"
            )
        masks, hazards, extended_hazards = (
            np.stack(np.meshgrid(*values, copy=False), axis=-1).reshape(-1, len(sets))
            for values in zip(*sets, strict=True)
        )
        total = shared_hazard + hazards.sum(axis=1)
        extended = [
            np.where(np.arange(len(sets)) == index, extended_hazards, hazards)
            for index in range(len(sets))
        ]
        return (
            total,
            shared_hazard + np.min([values.sum(axis=1) for values in extended], axis=0),
            masks,
        )

    def _list_component_sets(self, request: int, resource_row: int) -> tuple[Any, Any, Any]:
        """Return the component sets of `resource_row` that can supply `request`, as bit masks.

        Also return each set's hazard, and its minimum hazard with one more component.
        """
        if resource_row == NO_INDEX:
            return np.zeros(1, np.uint8), np.zeros(1), np.full(1, np.inf)
        components = self.list_components(resource_row)
        members = _build_subset_matrix(self.node_resources["component_count"][resource_row])
        hazards = members @ [
            get_element_hazard(self.cluster, int(component)) for component in components
        ]
        masks = np.arange(len(members))
        extended = np.where(
            members, np.inf, hazards[masks[:, None] | 1 << np.arange(len(components))]
        )
        demand = self.demand[request, resource_row % self.cluster.resource_count]
        kept = (members @ self.capacity[components] >= demand) & (extended.min(axis=1) > hazards)
        return masks[kept].astype(np.uint8), hazards[kept], extended.min(axis=1)[kept]

    def list_components(self, resource_row: int) -> NDArray[np.int64]:
        return np.array(
            self.node_resources["first_component"][resource_row]
            + np.arange(self.node_resources["component_count"][resource_row])
        )

    def _add_capacity_rows(
        self, rows: _Constraints, columns: NDArray[np.int64], accept_columns: Any
    ) -> None:
        resources = self.cluster.resource_count
        for resource, capacities in enumerate(
            self.node_resources["capacity"].reshape(-1, resources).T
        ):
            scale = _ROW_SCALE / max(capacities.max(), 1)
            resource_rows = self.resource_rows[self.combination[columns], resource]
            demand = scale * np.minimum(self.demand[:, resource], capacities.sum())
            rows.add_coefficients(rows.add_rows([scale * capacities.sum()]), accept_columns, demand)
            for resource_row in np.unique(resource_rows[resource_rows != NO_INDEX]):
                selected = np.flatnonzero(resource_rows == resource_row)
                components = self.list_components(resource_row)
                sets = np.arange(1 << len(components))
                subset, column = np.nonzero(
                    self.masks[columns[selected], resource] & ~sets[:, None] == 0
                )
                first = rows.add_rows(
                    scale * (_build_subset_matrix(len(components)) @ self.capacity[components])
                )
                rows.add_coefficients(
                    first + subset,
                    selected[column],
                    demand[self.request[columns[selected[column]]]],
                )

    def _add_bandwidth_rows(self, rows: _Constraints, columns: NDArray[np.int64]) -> None:
        combinations = self.combination[columns]
        rate_bps = as_array(self.cluster.network.links)["free_bps"][::2]
        first = rows.add_rows(np.full(len(rate_bps) if self.traffic else 0, _ROW_SCALE))
        for combination, cable, bps in self.traffic:
            path_columns = np.arange(*np.searchsorted(combinations, [combination, combination + 1]))
            rows.add_coefficients(
                np.full(len(path_columns), first + cable),
                path_columns,
                _ROW_SCALE * (bps / rate_bps[cable]),
            )

    def _add_patterns(
        self, rows: _Constraints, columns: NDArray[np.int64], column_count: int
    ) -> int:
        """Tighten the bound with one maximal request set per node. Return the new column count.

        Applies only if all resources are local.
        """
        resources = self.cluster.resource_count
        if self.cluster.local_mask != (1 << resources) - 1:
            return column_count
        nodes = self.resource_rows[self.combination[columns]].max(axis=1) // resources
        for node in np.unique(nodes[nodes >= 0]):
            selected = np.flatnonzero(nodes == node)
            requests, request_indices = np.unique(
                self.request[columns[selected]], return_inverse=True
            )
            capacity = self.node_resources["capacity"][node * resources :][:resources]
            if patterns := _list_maximal_sets(self.demand[requests], capacity):
                first = rows.add_rows([0] * len(requests) + [1])
                rows.add_coefficients(first + request_indices, selected, 1.0)
                for column, members in enumerate(patterns, column_count):
                    rows.add_coefficients(
                        first + np.append(members, len(requests)),
                        column,
                        [-1.0] * len(members) + [1],
                    )
                column_count += len(patterns)
        return column_count


@functools.cache
def _build_subset_matrix(count: int) -> NDArray[np.int64]:
    """Return a 0/1 matrix with one row for each subset of `count` items."""
    return np.arange(1 << int(count))[:, None] >> np.arange(count) & 1


def _list_maximal_sets(demands: NDArray[np.int64], capacity: NDArray[np.int64]) -> list[list[int]]:
    """Return the maximal sets of `demands` that fit in `capacity`, or [] beyond MAX_PATTERNS."""
    maximal_sets: list[list[int]] = []
    stack: list[list[int]] = [[]]
    for _ in range(MAX_PATTERNS):
        members = stack.pop()
        fits = (demands <= capacity - demands[members].sum(axis=0)).all(axis=1)
        fits[members] = False
        if not fits.any():
            maximal_sets.append(members)
        extensions = [
            request
            for request in np.flatnonzero(fits).tolist()
            if request > max(members, default=-1)
        ]
        stack += [[*members, request] for request in extensions]
        if not stack:
            return maximal_sets
    return []


@noinline_kernel
def _draft_combination(cluster: Cluster, nodes: Span[int]) -> float:
    """Draft the parts on `nodes`. Return the hazard excluding components, or -1 if infeasible."""
    for index in range(cluster.part_count):
        if not try_grant_resources(cluster, nodes[index], cluster.parts[index], UNBOUNDED):
            return -1.0
    hazard = 0.0
    for element in list_elements(cluster, cluster.assignments[cluster.assignment_count]):
        if element >= len(cluster.components):
            hazard += get_element_hazard(cluster, element)
    return hazard
