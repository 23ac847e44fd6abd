"""Figures 9 to 12 of the Radar paper, by Guo, Zukerman and Wang."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from rascnet.io.frames import partition_by_column, write_csv
from rascnet.papers.base import PAPERS, Claim, Paper
from rascnet.results.csv_tables import read_result_table
from rascnet.specs import option

_ACCEPTANCE_TOLERANCE = 0.1
"""The absolute tolerance on acceptance: 3 of the 30 requests."""
_CROSSING_PPM, _CROSSING_ACCEPTANCE = 45, 0.73


@PAPERS.add("radar")
class RadarPaper(Paper):
    """Exact Pareto fronts, the heuristic's distance from them, backup, and dynamic arrivals."""

    tables: ClassVar = ("fronts.csv", "heuristics.csv", "dynamic.csv")
    seeds: int = option(10, "Number of instances that each front averages", ge=1, le=100)
    seconds: float = option(0.5, "The solver's time limit for each point", gt=0, le=3600)
    random: int = option(10_000, "Number of random solutions in Figure 10", ge=1, le=10**6)
    arrivals: int = option(1_500_000, "Number of arrivals per dynamic run", ge=2, le=10**7)

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        from rascnet.papers import radar_runs as runs

        fronts = runs.solve_exact_fronts(self.seeds, self.seconds)
        points = runs.run_heuristics(self.random, self.seconds)
        dynamic = runs.run_dynamic_scenarios(self.arrivals, jobs)
        for name, table in zip(self.tables, (fronts, points, dynamic), strict=True):
            write_csv(table, directory / name)
        means = _average_over_seeds(fronts)
        return [
            *_check_figure_9(means),
            *_check_figure_10(points),
            _check_figure_11(means),
            *_check_figure_12(dynamic),
        ]

    def save_figures(self, directory: Path) -> None:
        fronts, points, dynamic = (read_result_table(directory / name) for name in self.tables)
        _save_figures(
            directory, _average_over_seeds(fronts), fronts.filter(seed=1), points, dynamic
        )


def _average_over_seeds(fronts: pl.DataFrame) -> pl.DataFrame:
    by_point = fronts.group_by("case", "scale", "min_reliability", maintain_order=True)
    return by_point.agg(pl.mean("acceptance", "bound"))


def _average_by_scale(
    table: pl.DataFrame, column: str, format_spec: str
) -> tuple[list[float], str]:
    """Return the mean of `column` per scale, as numbers and as text in `format_spec`."""
    means = {
        scale: float(rows[column].to_numpy().mean())
        for scale, rows in partition_by_column(table, "scale").items()
    }
    return list(means.values()), ", ".join(
        f"{scale} {mean:{format_spec}}" for scale, mean in means.items()
    )


def _check_figure_9(means: pl.DataFrame) -> Iterator[Claim]:
    """Yield the claims of Figure 9, comparing fronts by mean acceptance over the thresholds."""
    for case in ("S1", "S2", "S3", "S4"):
        (blade, rack, pod), text = _average_by_scale(means.filter(case=case), "acceptance", ".3f")
        bounds, _ = _average_by_scale(means.filter(case=case), "bound", "")
        text += f" (unproved: {max(np.subtract(bounds, (blade, rack, pod))):.3f})"
        if case in ("S1", "S2"):
            yield Claim(f"Figure 9: {case}, best scale", "pod", text, pod > max(blade, rack))
        else:
            yield Claim(f"Figure 9: {case}, worst scale", "pod", text, pod < min(blade, rack))
        if case == "S1":
            yield Claim("Figure 9: S1, rack against blade", "rack better", text, rack > blade)
    blades, racks = (means.filter(case="S4", scale=scale) for scale in ("blade", "rack"))
    rack_advantage = (racks["acceptance"] - blades["acceptance"]).to_numpy()
    trailing_indices = np.flatnonzero(rack_advantage <= 0)
    claim, published = "Figure 9: S4, rack overtakes blade", f"0.999955 at {_CROSSING_ACCEPTANCE}"
    if not len(trailing_indices) or rack_advantage[-1] <= 0:
        yield Claim(claim, published, "no crossing", False)
        return
    crossing = slice(trailing_indices[-1], trailing_indices[-1] + 2)
    reliability, acceptance = (
        float(np.interp(0, rack_advantage[crossing], racks[name][crossing]))
        for name in ("min_reliability", "acceptance")
    )
    holds = 0.5 <= 1e6 * (1 - reliability) / _CROSSING_PPM <= 2
    holds &= abs(acceptance - _CROSSING_ACCEPTANCE) <= _ACCEPTANCE_TOLERANCE
    yield Claim(claim, published, f"{reliability:.6f} at {acceptance:.2f}", holds)


def _check_figure_10(points: pl.DataFrame) -> Iterator[Claim]:
    for scale, rows in partition_by_column(points, "scale").items():
        radar, random = rows.filter(method="Radar"), rows.filter(method="Random")
        gap = float((radar["bound"] - radar["acceptance"]).to_numpy().max())
        claim = f"Figure 10: {scale},"
        yield Claim(
            f"{claim} Radar's gap to the front", "close", gap, gap <= _ACCEPTANCE_TOLERANCE + 1e-9
        )
        radar_points, random_points = (
            table["acceptance", "min_reliability"].to_numpy() for table in (radar, random)
        )
        dominated = float((radar_points[:, None] >= random_points).all(axis=2).any(axis=0).mean())
        yield Claim(f"{claim} random solutions dominated", 1.0, dominated, dominated == 1)
    min_acceptance = float(
        points.filter(method="Radar", scale="rack")["acceptance"].to_numpy().min()
    )
    yield Claim(
        "Figure 10: rack, Radar's minimum acceptance",
        "above 0.8",
        min_acceptance,
        min_acceptance > 0.8,
    )


def _check_figure_11(means: pl.DataFrame) -> Claim:
    with_backup, components_only = (
        means.filter(case=case)["acceptance"] for case in ("S3 with backup", "S1")
    )
    gap = float(np.abs((with_backup - components_only).to_numpy()).mean())
    return Claim("Figure 11: mean gap from S1, with backup", "very close", gap, gap <= 1 / 30)


def _check_figure_12(dynamic: pl.DataFrame) -> Iterator[Claim]:
    for migrate, claim in ((False, "Figure 12: no migration,"), (True, "Figure 12: migration,")):
        rows = dynamic.filter(migrate=migrate)
        (blade, rack, pod), text = _average_by_scale(rows, "blocking", ".3f")
        yield Claim(f"{claim} blocking", "blade most", text, blade > max(rack, pod))
        (blade, rack, pod), text = _average_by_scale(rows, "lost", ",.0f")
        if migrate:
            yield Claim(f"{claim} lost", "blade most", text, blade > max(rack, pod))
        else:
            yield Claim(f"{claim} lost", "pod > rack > blade", text, pod > rack > blade)


def _save_figures(
    directory: Path,
    means: pl.DataFrame,
    first_seed_fronts: pl.DataFrame,
    points: pl.DataFrame,
    dynamic: pl.DataFrame,
) -> None:
    from rascnet.figures.placement import draw_mean_lines, draw_pareto_fronts
    from rascnet.figures.style import save_figure

    cases = {
        case: partition_by_column(rows, "scale")
        for case, rows in partition_by_column(means, "case").items()
    }
    backup = {"S1": cases["S1"], "S3 with backup": cases.pop("S3 with backup")}
    methods = {
        f"{scale} scale, {rows['case'][0]}": {
            "Random": rows.filter(method="Random").unique(maintain_order=True),
            "Radar": rows.filter(method="Radar"),
            "Exact": first_seed_fronts.filter(scale=scale, case=rows["case"][0]),
        }
        for scale, rows in partition_by_column(points, "scale").items()
    }
    figures = {
        "9": draw_pareto_fronts(cases),
        "10": draw_pareto_fronts(methods, ("Random", "Radar")),
        "11": draw_pareto_fronts(backup),
    }
    for migrate, letters in ((False, "ab"), (True, "cd")):
        for letter, column in zip(letters, ("blocking", "lost"), strict=True):
            label = f"{column.capitalize()}, {'with' if migrate else 'without'} migration"
            rows = dynamic.filter(migrate=migrate)
            figures[f"12{letter}"] = draw_mean_lines(
                rows, "scale", "epsilon", column, "Epsilon", label
            )
    for name, figure in figures.items():
        save_figure(figure, directory / f"figure-{name}.png")
