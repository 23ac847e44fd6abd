"""Costa, Ballani and Narayanan, "Rethinking the Network Stack for Rack-scale Computers"."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rascnet.papers.base import PAPERS, Claim, Paper, check_within_tolerance, make_claim
from rascnet.papers.studies import run_study
from rascnet.results.result import Result
from rascnet.scenario.config import Scenario, Size
from rascnet.specs import option

LOADS = (0.125, 0.25, 0.5, 0.75, 1.0)
STACKS = ("tcp", "ideal-m", "ideal-nm", "rasc-net")
_SIMILARITY_TOLERANCE = 0.1
"""The relative tolerance for "indistinguishable". RASC-NET's 5% headroom uses half of it."""
_PEAK_TOLERANCE = 0.25
"""The relative tolerance for values that depend on the extremes of one random run."""
_MEAN_TOLERANCE = 0.05


@PAPERS.add("rasc-net")
class RascNet(Paper):
    """Permutation traffic on a torus under four stacks: Figures 3 and 4, queues and reordering."""

    seeds: int = option(3, "Number of runs per stack and load", ge=1, le=100)
    topology: str = option("torus:8x8x8", "Topology; the default is the paper's")
    size: Size = option("10MB", "Size of each flow")

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        results = run_study(self._get_study_options(), directory / "study", jobs, force)
        by_load = results.pivot(
            "stack", index="load", values="fct_p99_ns", aggregate_function="mean"
        )
        rasc_net = results.filter(stack="rasc-net")
        return [
            *_check_figure_3(by_load.sort("load")),
            *_check_figure_4(results.filter(load=0.5)),
            *_check_buffers(
                rasc_net, [Result.load(directory / "study" / run) for run in rasc_net["run"]]
            ),
            *self._check_protocol(),
        ]

    def save_figures(self, directory: Path) -> None:
        from rascnet.study.definition import load_study
        from rascnet.study.executors import Executor
        from rascnet.study.output import open_study

        study, _ = load_study(None, self._get_study_options())
        with open_study(study, directory / "study", force=False) as output:
            output.save_figures(output.run(Executor()))  # Every run is already saved.
        _save_paper_figures(directory)

    def _get_scenario_options(self) -> dict[str, str]:
        workload = f"permutation:load=0.5,size={self.size}"
        return {"topology": self.topology, "workload": workload, "mtu": "1500B", "header": "0B"}

    def _get_study_options(self) -> dict[str, Any]:
        grid = {"stack": STACKS, "vary": {"load": LOADS[::-1]}, "seeds": self.seeds}
        return self._get_scenario_options() | grid | {"baseline": "rasc-net"}

    def _check_protocol(self) -> list[Claim]:
        from rascnet.papers.rasc_net_protocol import (
            compute_first_bottleneck_fraction,
            estimate_packets_to_visit_all,
        )
        from rascnet.scenario.builder import resolve_scenario

        seeds = range(1, self.seeds + 1)
        scenarios = [
            Scenario.check(self._get_scenario_options() | {"seed": seed}) for seed in seeds
        ]
        topology = resolve_scenario(scenarios[0]).topology
        vlb_packets, vlb_plus_packets = (
            estimate_packets_to_visit_all(topology, name) for name in ("vlb", "vlb+")
        )
        percent = 100 * float(
            np.mean([compute_first_bottleneck_fraction(scenario) for scenario in scenarios])
        )
        return [
            check_within_tolerance(
                "Packets until all nodes are intermediates, VLB", 3490, vlb_packets, _MEAN_TOLERANCE
            ),
            check_within_tolerance(
                "Packets until all nodes are intermediates, VLB+", 512, vlb_plus_packets, 0
            ),
            check_within_tolerance(
                "Flows at the first bottleneck, load 0.5 (%)", 89.1, percent, _MEAN_TOLERANCE
            ),
        ]


def _save_paper_figures(directory: Path) -> None:
    from rascnet.figures.kinds import KINDS, Choices
    from rascnet.figures.style import save_figure
    from rascnet.study.results.saved import saved_runs

    runs = saved_runs([directory / "study"])
    figures = {
        "figure-3": KINDS["percentile"](runs, Choices("load")),
        "figure-4": KINDS["fct"](runs.filter_by("load", "0.5"), Choices()),
    }
    for name, figure in figures.items():
        for extension in ("png", "pdf"):
            save_figure(figure, directory / f"{name}.{extension}")


def _check_figure_3(p99: pl.DataFrame) -> list[Claim]:
    """Return Figure 3's claims. `p99` has a column per stack and a row per load, ascending."""
    tcp, ideal_m, ideal_nm, rasc_net = (p99[stack].to_numpy() for stack in STACKS)
    tcp_ratio, speedups = (tcp / ideal_m).min(), ideal_m / rasc_net
    difference = np.abs(rasc_net / ideal_nm - 1).max()
    claims = (
        ("TCP over Ideal-M, min of all loads", "> 1", tcp_ratio, tcp_ratio > 1),
        ("Ideal-M over RASC-NET, lowest load", "> 1", speedups[0], speedups[0] > 1),
        ("Ideal-M over RASC-NET, full load", "smaller", speedups[-1], speedups[-1] < speedups[0]),
        (
            "RASC-NET from Ideal-NM, max (%)",
            "indistinguishable",
            100 * difference,
            difference <= _SIMILARITY_TOLERANCE,
        ),
    )
    return [make_claim(f"Fig. 3, p99: {claim[0]}", *claim[1:]) for claim in claims]


def _check_figure_4(runs: pl.DataFrame) -> list[Claim]:
    tails = runs.group_by("stack").agg((pl.col("fct_p99_ns") / pl.col("fct_p50_ns")).mean())
    tcp, ideal_m, _, rasc_net = (dict(tails.rows())[stack] for stack in STACKS)
    claims = (
        ("RASC-NET", "very narrow", rasc_net, rasc_net < 1 + _SIMILARITY_TOLERANCE),
        ("Ideal-M", "long tail", ideal_m, ideal_m > 1 + _PEAK_TOLERANCE),
        ("TCP", "long tail", tcp, tcp > 1 + _PEAK_TOLERANCE),
    )
    return [make_claim(f"Fig. 4, p99 over median: {claim[0]}", *claim[1:]) for claim in claims]


def _check_buffers(rows: pl.DataFrame, results: list[Result]) -> list[Claim]:
    reorder_packets = np.concatenate([result.flows["reorder_packets"] for result in results])
    peak_queue_packets = rows["peak_queue_packets"].to_numpy().max()
    return [
        check_within_tolerance(
            "Deepest queue, all loads (packets)", 138, peak_queue_packets, _PEAK_TOLERANCE
        ),
        check_within_tolerance(
            "Reorder buffer, median (packets)",
            96,
            float(np.median(reorder_packets)),
            _PEAK_TOLERANCE,
        ),
        check_within_tolerance(
            "Reorder buffer, largest (packets)", 158, reorder_packets.max(), _PEAK_TOLERANCE
        ),
    ]
