"""Figures 4 to 6 of Xu and Tian's paper on OLRSA."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from rascnet.io.frames import write_csv
from rascnet.papers.base import PAPERS, Claim, Paper
from rascnet.results.csv_tables import read_result_table
from rascnet.specs import option

_POLICIES = ("random", "round-robin", "zhjz", "olrsa")
_LONGEST_SLOTS = (100, 200, 400, 800)
_METRICS_BY_FIGURE = {4: "imbalance", 5: "makespan", 6: "skew"}


@PAPERS.add("olrsa")
class Olrsa(Paper):
    """Four policies place 500 virtual machines, as the longest lifetime grows."""

    tables: ClassVar = ("results.csv",)
    seeds: int = option(20, "Number of seeds that each data point averages", ge=1, le=1000)
    window: int = option(100, "Range of start times, in slots; not in the paper", ge=1)

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        table = self._run_placements(jobs)
        write_csv(table, directory / "results.csv")
        means = table.group_by("longest", "policy", maintain_order=True).mean()
        by_longest = means.partition_by("longest")
        return [
            _check_policy_order(figure_number, rows)
            for figure_number in _METRICS_BY_FIGURE
            for rows in by_longest
        ]

    def save_figures(self, directory: Path) -> None:
        from rascnet.figures.placement import draw_mean_lines
        from rascnet.figures.style import save_figure

        table = read_result_table(directory / "results.csv")
        for figure_number, metric in _METRICS_BY_FIGURE.items():
            labels = "Longest lifetime (slots)", metric.capitalize()
            figure = draw_mean_lines(table, "policy", "longest", metric, *labels)
            save_figure(figure, directory / f"figure-{figure_number}.png")

    def _run_placements(self, jobs: int) -> pl.DataFrame:
        from rascnet.study.executors import map_in_parallel

        points = product(_LONGEST_SLOTS, _POLICIES, range(1, self.seeds + 1))
        return pl.DataFrame(map_in_parallel(partial(_run_placement, self.window), points, jobs))


def _run_placement(window: float, point: tuple[int, str, int]) -> dict[str, Any]:
    from rascnet.placement.api import place

    longest, policy, seed = point
    requests = f"olrsa:longest={longest},window={window}"
    summary = place(resources="olrsa", requests=requests, policy=policy, seed=seed).summary
    metrics = {key: summary[key] for key in ("accepted", *_METRICS_BY_FIGURE.values())}
    return {"longest": longest, "policy": policy, "seed": seed} | metrics


def _check_policy_order(figure_number: int, means: pl.DataFrame) -> Claim:
    metric = _METRICS_BY_FIGURE[figure_number]
    values = means[metric].to_list()
    claim = f"Figure {figure_number}: {metric}, lifetimes to {means['longest'][0]}"
    obtained = ", ".join(f"{value:.3g}" for value in values)
    if metric == "skew":
        return Claim(claim, "olrsa, the last, highest", obtained, values[-1] > max(values[:-1]))
    return Claim(claim, " > ".join(_POLICIES), obtained, values == sorted(values, reverse=True))
