"""The trade-off between acceptance and minimum reliability."""

import math
from dataclasses import replace

import polars as pl

from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import Policy

_MAX_POINTS = 24
_HAZARD_STEP_FACTOR = 0.7


def compute_pareto_front(problem: Problem, policy: Policy) -> pl.DataFrame:
    """Raise the reliability floor until no request is accepted. Return the non-dominated points."""
    points, max_hazard = [], problem.max_hazard
    for _ in range(_MAX_POINTS):
        allocation = policy.allocate_requests(replace(problem, max_hazard=max_hazard))
        floor, min_reliability = math.exp(-max_hazard), math.exp(-allocation.worst_hazard)
        points.append(
            {
                "floor": floor,
                "min_reliability": min_reliability,
                "accepted": allocation.accepted_count,
            }
            | {"acceptance": allocation.accepted_count / len(problem.requests)}
            | allocation.notes.get("solver", {})
        )
        max_hazard = _HAZARD_STEP_FACTOR * allocation.worst_hazard
        if not max_hazard:
            break
    front = pl.DataFrame(points).sort("min_reliability", "accepted", descending=True)
    return front.filter(pl.col("accepted") > pl.col("accepted").cum_max().shift(fill_value=0))
