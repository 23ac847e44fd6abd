"""Radar, the reliability-aware scheduler of Guo, Zukerman and Wang."""

import math
from typing import ClassVar

import numpy as np

from rascnet.allocation.draft import (
    get_demand,
    get_draft,
    grant_resources,
    roll_back_draft,
    shelves_of,
    try_grant_resources,
)
from rascnet.allocation.hazard import compute_draft_hazard, get_element_hazard, get_node_element
from rascnet.allocation.model import Problem, create_stream_rng
from rascnet.allocation.policies.base import POLICIES, Policy
from rascnet.allocation.records import UNBOUNDED, Chooser, Cluster
from rascnet.allocation.run import Allocation, AllocationRun, ProgressCallback
from rascnet.allocation.scheduler.ranking import has_domain_capacity
from rascnet.jit import (
    I32,
    Span,
    Struct,
    copy_record,
    count_trailing_zeros,
    kernel,
    noinline_kernel,
    to_span,
    zeros,
)
from rascnet.specs import option

MAX_BACKTRACKING_STEPS = 20_000
"""Limit per domain."""
MAX_PLACEMENTS_PER_EPOCH = 100_000


class Blade(Struct):
    score: float
    """An upper bound that assumes perfect reliability, until `is_exact` is set."""
    utilisation: float
    node: I32
    is_exact: bool


class SearchLevel(Struct):
    """One part of the request, and its candidate blades in one domain."""

    part: int
    ratio: float
    candidate_count: int
    sorted_count: int
    position: int
    prior_node_grant_count: int
    best_node: int


class SearchState(Struct):
    epsilon: float
    mean_component_capacity: Span[float]
    first_member: Span[I32]
    members: Span[I32]
    """Hosts that have each resource, grouped by domain and resource."""
    levels: Span[SearchLevel]
    blades: Span[Blade]
    """One row of candidates per level, followed by one scratch record."""


@POLICIES.add("radar")
class Radar(Policy):
    """The blades, then the rack, with the best weighted sum of reliability and utilisation.

    Backtracks if the traffic cannot be routed. A batch is shuffled, and the best order is kept.
    """

    uses_routing: ClassVar[bool] = False
    epsilon: float = option(0.5, "Weight of reliability relative to utilisation", ge=0, le=1)
    epoch: int = option(200, "Maximum consecutive batch shuffles with no gain", ge=0, le=10**5)

    def uses_seed(self, problem: Problem) -> bool:
        return problem.is_batch and self.epoch > 0

    def find_unused_parameters(self, problem: Problem) -> dict[str, str]:
        reasons = {}
        if not problem.failures.is_enabled and self.epsilon < 1:
            reasons["epsilon"] = "nothing can fail. See --failures"
        if not problem.is_batch:
            reasons["epoch"] = "only requests that all start at once are shuffled"
        elif len(problem.requests) > MAX_PLACEMENTS_PER_EPOCH:
            reasons["epoch"] = (
                f"a batch of over {MAX_PLACEMENTS_PER_EPOCH:,} requests is not shuffled"
            )
        return reasons

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        hardware, resource_count = problem.hardware, cluster.resource_count
        node, resource = np.nonzero(hardware.capacity)
        cell = hardware.domains[node] * resource_count + resource
        component_counts = np.bincount(hardware.components["resource"], minlength=resource_count)
        mean = (
            hardware.capacity.sum(axis=0)
            * problem.quanta_per_unit
            / np.maximum(component_counts, 1)
        )
        sizes = np.bincount(cell, minlength=len(cluster.domain_free) - resource_count)
        state = SearchState(
            epsilon=self.epsilon,
            mean_component_capacity=to_span(float, np.maximum(mean, 1)),
            first_member=to_span(I32, np.append(0, sizes.cumsum())),
            members=to_span(I32, node[np.argsort(cell, kind="stable")]),
            levels=zeros(SearchLevel, resource_count),
            blades=zeros(Blade, resource_count * len(cluster.hosts) + 1),
        )
        return Chooser(
            state=state, place_request=place_request, allows_fallback=bool(problem.pooled)
        )

    def allocate_requests(
        self, problem: Problem, progress: ProgressCallback | None = None
    ) -> Allocation:
        run, request_count = AllocationRun(problem, self.install, progress), len(problem.requests)
        if not problem.is_batch:
            return run.simulate_requests()
        rng = create_stream_rng(problem.seed, "policy")
        epoch = min(self.epoch, MAX_PLACEMENTS_PER_EPOCH // request_count)
        best, stall_count = run.simulate_requests(np.arange(request_count)), 0
        while stall_count < epoch:
            candidate = run.simulate_requests(rng.permutation(request_count))
            stall_count = stall_count + 1
            if (candidate.accepted_count, -candidate.worst_hazard) > (
                best.accepted_count,
                -best.worst_hazard,
            ):
                best, stall_count = candidate, 0
        return best


@noinline_kernel
def place_request(state: SearchState, cluster: Cluster) -> bool:
    levels, best_score = _order_parts(state, cluster), -1.0
    for domain in range(len(cluster.domain_free) // cluster.resource_count - 1):
        can_improve = (
            has_domain_capacity(cluster, domain)
            and _collect_candidates(state, cluster, domain) > best_score
        )
        if can_improve and _try_draft_candidates(state, cluster):
            score = _compute_domain_score(state, cluster)
            roll_back_draft(cluster, 0)
            if score > best_score:
                best_score = score
                for depth in range(len(levels)):
                    levels[depth].best_node = _get_candidates(state, cluster, depth)[
                        levels[depth].position
                    ].node
    is_placed = best_score >= 0
    for level in levels:
        is_placed = is_placed and try_grant_resources(
            cluster, level.best_node, level.part, UNBOUNDED
        )
    return is_placed


@kernel
def _get_candidates(state: SearchState, cluster: Cluster, depth: int) -> Span[Blade]:
    return state.blades.subspan(depth * len(cluster.hosts), len(cluster.hosts))


@kernel
def _order_parts(state: SearchState, cluster: Cluster) -> Span[SearchLevel]:
    """Return one level per part, by decreasing ratio of demand to mean component capacity."""
    levels, demand = state.levels, get_demand(cluster, cluster.request)
    for count in range(cluster.part_count):
        part, index = cluster.parts[count], count
        ratio = (
            demand[count_trailing_zeros(part)]
            / state.mean_component_capacity[count_trailing_zeros(part)]
        )
        while index and levels[index - 1].ratio < ratio:
            copy_record(levels[index], levels[index - 1])
            index -= 1
        levels[index].part, levels[index].ratio = part, ratio
    return levels.subspan(0, cluster.part_count)


@kernel
def _collect_candidates(state: SearchState, cluster: Cluster, domain: int) -> float:
    """List each level's feasible blades in `domain`. Return an upper bound on its score, or -1."""
    bound = 0.0
    for depth in range(cluster.part_count):
        level = state.levels[depth]
        candidates = _get_candidates(state, cluster, depth)
        max_score = -1.0
        first_resource = count_trailing_zeros(level.part)
        cell = domain * cluster.resource_count + first_resource
        demand = get_demand(cluster, cluster.request)[first_resource]
        kind_mask = (
            cluster.requests[cluster.request].kind_mask if level.part == cluster.parts[0] else -1
        )
        level.candidate_count = level.sorted_count = 0
        for index in range(state.first_member[cell], state.first_member[cell + 1]):
            node = state.members[index]
            if (
                shelves_of(cluster, node)[first_resource].free >= demand
                and cluster.hosts[node].kind_bit & kind_mask
            ):
                blade = candidates[level.candidate_count]
                blade.node = node
                blade.utilisation = _compute_part_utilisation(cluster, node, level.part)
                blade.score = state.epsilon + (1 - state.epsilon) * blade.utilisation
                blade.is_exact = not cluster.failures_enabled
                if blade.utilisation >= 0:
                    level.candidate_count += 1
                    max_score = max(max_score, blade.score)
        if level.candidate_count == 0:
            return -1.0
        bound += max_score / cluster.part_count
    return bound


@kernel
def _compute_part_utilisation(cluster: Cluster, node: int, part: int) -> float:
    """Return the mean utilisation of `part`'s resources on `node`, or -1 if it does not fit."""
    total, count = 0.0, 0
    while part:
        node_resource = shelves_of(cluster, node)[count_trailing_zeros(part)]
        if node_resource.free < get_demand(cluster, cluster.request)[count_trailing_zeros(part)]:
            return -1.0
        total = total + 1 - node_resource.free / node_resource.capacity
        count = count + 1
        part = part & (part - 1)
    return total / count


@noinline_kernel
def _try_draft_candidates(state: SearchState, cluster: Cluster) -> bool:
    """Draft one blade per level, best first, with backtracking. Return True on success."""
    depth = 0
    state.levels[0].position = 0
    for _ in range(MAX_BACKTRACKING_STEPS):
        level = state.levels[depth]
        if level.position == level.candidate_count:
            if depth == 0:
                return False
            depth -= 1
            roll_back_draft(cluster, state.levels[depth].prior_node_grant_count)
            state.levels[depth].position += 1
            continue
        level.prior_node_grant_count = cluster.node_grant_count
        if not try_grant_resources(
            cluster, _select_next_blade(state, cluster, depth), level.part, UNBOUNDED
        ):
            level.position += 1
        elif depth + 1 == cluster.part_count:
            return True
        else:
            depth += 1
            state.levels[depth].position = 0
    roll_back_draft(cluster, 0)
    return False


@kernel
def _select_next_blade(state: SearchState, cluster: Cluster, depth: int) -> int:
    """Return the next best node at `depth`. Sorting and exact scores are computed lazily."""
    level, candidates = state.levels[depth], _get_candidates(state, cluster, depth)
    if level.position == level.sorted_count:
        best = level.position
        for index in range(level.position, level.candidate_count):
            best = index if candidates[index].score > candidates[best].score else best
        _compute_exact_score(state, cluster, candidates[best], level.part)
        for index in range(level.position, level.candidate_count):
            if candidates[index].score > candidates[best].score:
                _compute_exact_score(state, cluster, candidates[index], level.part)
                best = index if candidates[index].score > candidates[best].score else best
        scratch = state.blades[len(state.blades) - 1]
        copy_record(scratch, candidates[best])
        copy_record(candidates[best], candidates[level.position])
        copy_record(candidates[level.position], scratch)
        level.sorted_count += 1
    return candidates[level.position].node


@noinline_kernel
def _compute_exact_score(state: SearchState, cluster: Cluster, blade: Blade, part: int) -> None:
    if blade.is_exact:
        return
    assignment, prior_node_grant_count = get_draft(cluster), cluster.node_grant_count
    prior_grant_count = assignment.grant_count
    hazard = get_element_hazard(cluster, get_node_element(cluster, blade.node))
    grant_resources(cluster, blade.node, part, UNBOUNDED)
    for grant in cluster.component_grants.subspan(
        assignment.first_grant + prior_grant_count, assignment.grant_count - prior_grant_count
    ):
        hazard += get_element_hazard(cluster, grant.component)
    roll_back_draft(cluster, prior_node_grant_count)
    blade.score, blade.is_exact = _compute_score(state, hazard, blade.utilisation), True


@kernel
def _compute_domain_score(state: SearchState, cluster: Cluster) -> float:
    total = 0.0
    for depth in range(cluster.part_count):
        total += _get_candidates(state, cluster, depth)[state.levels[depth].position].utilisation
    return _compute_score(state, compute_draft_hazard(cluster), total / cluster.part_count)


@kernel
def _compute_score(state: SearchState, hazard: float, utilisation: float) -> float:
    return state.epsilon * math.exp(-hazard) + (1 - state.epsilon) * utilisation
