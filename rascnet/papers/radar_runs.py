"""The experiments of Figures 9 to 12 of the Radar paper. Each returns a table."""

import math
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.model import Problem, create_stream_rng
from rascnet.allocation.optimization.program import IntegerProgram
from rascnet.allocation.policies.radar import Radar
from rascnet.allocation.policies.random import Random
from rascnet.allocation.records import LOST
from rascnet.allocation.run import Allocation, AllocationRun
from rascnet.placement.options import Placement
from rascnet.study.executors import map_in_parallel

SCALES = ("blade", "rack", "pod")
CASES = {
    "S1": "components",
    "S2": "blades",
    "S3": "switches",
    "S4": "switches",
    "S3 with backup": "switches,backup=true",
}
THRESHOLDS_PPM = (5, 10, 20, 30, 45, 70, 100, 150, 250, 1500)
"""Hazard limits of the fronts. The last exceeds the hazard of every placement."""
FIGURE_10 = (("blade", "S1"), ("rack", "S3"))
# Reliability differs by about 1e-5 between blades, so it dominates only as epsilon nears 1.
_STATIC_EPSILONS = (0, 0.5, 0.999, 0.9999, 0.99999, 1)
_DYNAMIC_EPSILONS = (0.1, 0.5, 0.9)
_MAX_JOBS = 4


def build_static_problem(scale: str, case: str, seed: int) -> Problem:
    requests = f"radar:limits={case == 'S4'}"
    options = {"resources": f"radar:{scale}", "requests": requests, "failures": CASES[case]}
    return Placement.check(options | {"seed": seed}).build_problem()


def solve_exact_fronts(seed_count: int, timeout_s: float) -> pl.DataFrame:
    """Return the best acceptance and its upper bound, per case, scale, seed and hazard limit.

    `timeout_s` limits each call of the solver.
    """
    rows = []
    for case, scale, seed in product(CASES, SCALES, range(1, seed_count + 1)):
        program = IntegerProgram(build_static_problem(scale, case, seed))
        unconstrained, request_count = (
            program.maximise_acceptance(math.inf, timeout_s),
            len(program.demand),
        )
        accepted, bounds = [0], []
        for ppm in THRESHOLDS_PPM:
            is_unconstrained = (
                ppm / 1e6 >= unconstrained.worst_hazard or accepted[-1] == unconstrained.bound
            )
            solution = (
                unconstrained
                if is_unconstrained
                else program.maximise_acceptance(ppm / 1e6, timeout_s)
            )
            accepted.append(max(accepted[-1], len(solution.columns)))
            bounds.append(min(solution.bound, unconstrained.bound))
        tightest_bounds = np.minimum.accumulate(bounds[::-1])[::-1].tolist()
        rows += [
            {"case": case, "scale": scale, "seed": seed, "min_reliability": math.exp(-ppm / 1e6)}
            | {"acceptance": best / request_count, "bound": bound / request_count}
            | {"status": "optimal" if best == bound else "time limit"}
            for ppm, best, bound in zip(THRESHOLDS_PPM, accepted[1:], tightest_bounds, strict=True)
        ]
    return pl.DataFrame(rows)


def run_heuristics(random_count: int, timeout_s: float) -> pl.DataFrame:
    """Return Radar's solutions, with exact bounds, and `random_count` random ones, for seed 1."""
    rows = []
    for scale, case in FIGURE_10:
        problem, labels = build_static_problem(scale, case, 1), {"case": case, "scale": scale}
        program, request_count = IntegerProgram(problem), len(problem.requests)
        for epsilon in _STATIC_EPSILONS:
            allocation = Radar(epsilon=epsilon).allocate_requests(problem)
            max_hazard = allocation.worst_hazard * (1 + 1e-9)
            bound = program.maximise_acceptance(max_hazard, timeout_s).bound / request_count
            metrics = _summarize_allocation("Radar", allocation)
            rows.append(labels | metrics | {"epsilon": epsilon, "bound": bound})
        run, rng = AllocationRun(problem, Random().install), create_stream_rng(1, "policy")
        orders = (rng.permutation(request_count) for _ in range(random_count))
        rows += [
            labels | _summarize_allocation("Random", run.simulate_requests(order))
            for order in orders
        ]
    return pl.DataFrame(rows)


def _summarize_allocation(method: str, allocation: Allocation) -> dict[str, Any]:
    return {
        "method": method,
        "min_reliability": math.exp(-allocation.worst_hazard),
        "acceptance": allocation.accepted_count / len(allocation.request_states),
    }


def run_dynamic_scenarios(arrivals: int, jobs: int) -> pl.DataFrame:
    """Return the blocking probability and the losses, per migration setting, scale and epsilon."""
    points = product((False, True), SCALES, _DYNAMIC_EPSILONS)
    run_point = partial(_run_dynamic_scenario, arrivals)
    return pl.DataFrame(map_in_parallel(run_point, points, min(jobs, _MAX_JOBS)))


def _run_dynamic_scenario(arrivals: int, point: tuple[bool, str, float]) -> dict[str, Any]:
    migrate, scale, epsilon = point
    options = {
        "resources": f"radar-dynamic:{scale}",
        "requests": f"radar-dynamic:count={arrivals}",
        "failures": f"migrate={migrate}",
        "migration": "size=0",  # The paper's migrations are instantaneous.
    }
    allocation = Radar(epsilon=epsilon).allocate_requests(Placement.check(options).build_problem())
    return {"migrate": migrate, "scale": scale, "epsilon": epsilon} | {
        "blocking": 1 - allocation.accepted_count / arrivals,
        "lost": int((allocation.request_states["status"] == LOST).sum()),
        "outages": len(allocation.outages),
    }
