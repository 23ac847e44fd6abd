"""Add seeds to a study until its 95% confidence intervals are narrow enough.

Every grid point gets the same seeds, so that ratios stay paired. The number of seeds in a round
depends only on the results of earlier rounds, and never on the number of jobs.
"""

import math
from typing import NamedTuple

from rascnet.study.definition import PrecisionSettings
from rascnet.study.grid import Grid
from rascnet.study.runs import StudyRunner
from rascnet.study.table import ComparisonTable


class Interval(NamedTuple):
    relative_half_width: float
    description: str


def run_until_precise(
    grid: Grid, runner: StudyRunner, settings: PrecisionSettings
) -> ComparisonTable:
    """Return the table of the first round that reaches `precision` or has `max_seeds` seeds."""
    seeds = list(grid.study.seeds)
    while True:
        table = ComparisonTable(grid.study, runner.run_points(grid.points, seeds=seeds))
        widest = max(_list_intervals(table), default=None)
        excess = widest.relative_half_width / settings.precision if widest else 0
        if excess <= 1 or len(seeds) >= settings.max_seeds:
            table.extra_notes.append(_describe_outcome(widest, settings))
            return table
        # The width falls with the square root of the count, but a few seeds estimate it poorly.
        seed_count = min(math.ceil(len(seeds) * min(excess**2, 2)), settings.max_seeds)
        seeds += range(max(seeds) + 1, max(seeds) + 1 + seed_count - len(seeds))


def _list_intervals(table: ComparisonTable) -> list[Interval]:
    """Return the intervals of the requested metrics, or else of all that the table shows."""
    metrics = table.requested_metrics or [
        metric for metric in table.metrics if metric.has_interval and not metric.total_column
    ]
    return [
        Interval(
            (mean.high - mean.mean) / abs(mean.mean),
            f"{metric.heading} of {', '.join(row.labels[key] for key in table.keys)}",
        )
        for row in table.rows
        for metric in metrics
        if (mean := row.means.get(metric.column)) and mean.mean and mean.high is not None
    ]


def _describe_outcome(widest: Interval | None, settings: PrecisionSettings) -> str:
    target = f"--precision {100 * settings.precision:g}%"
    if widest is None:
        return f"{target} had no effect, because no metric has a non-zero value in every seed."
    evidence = f"the widest interval is ±{widest.relative_half_width:.2%}, for {widest.description}"
    if widest.relative_half_width <= settings.precision:
        return f"Reached {target}: {evidence}."
    return (
        f"Did not reach {target} with --max-seeds {settings.max_seeds}: {evidence}. "
        "Increase --max-seeds, or the length of each run."
    )
