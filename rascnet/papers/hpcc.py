"""Li and others, "HPCC: High Precision Congestion Control", SIGCOMM 2019.

The fabric and the stacks' settings are those of the authors' simulator. The claims are from the
paper's abstract and from the authors' page of results, hpcc-group.github.io.
"""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl

from rascnet.errors import InputError
from rascnet.io.frames import write_csv
from rascnet.papers.base import PAPERS, Claim, Paper, make_claim
from rascnet.papers.studies import run_study
from rascnet.results.result import Result
from rascnet.scenario.config import Time
from rascnet.specs import option
from rascnet.topology.generators.trees import Clos
from rascnet.topology.model import LinkDefaults

STACKS = {
    "HPCC": "ecmp/hpcc",
    "DCQCN": "ecmp/dcqcn:preset=ns3",
    "DCQCN+win": "ecmp/dcqcn:preset=ns3-window",
    "TIMELY": "ecmp/timely",
    "TIMELY+win": "ecmp/timely:window=true",
}
_FAT_TREE = Clos(hosts_per_leaf=16, leaves_per_pod=4, spines_per_pod=4, pods=5, cores=16)
_TIER_LINKS = [LinkDefaults(gbps * 10**9, latency_ps=10**6) for gbps in (100, 400, 400)]
_SHORT_FLOW_BYTES, _LONG_FLOW_BYTES = 200_000, 1_000_000
_SIZE_EDGES_BYTES = 1e3 * np.array([0, 10, 20, 30, 50, 80, 200, 1000, 2000, 5000, 10_000, 30_000])
"""The points of the web search distribution."""


@PAPERS.add("hpcc")
class Hpcc(Paper):
    """Web search plus incast on a 320-host fat tree: slowdown by flow size, and PFC pause time."""

    tables: ClassVar = ("results.csv",)
    duration: Time = option("10ms", "Length of the arrival period")
    load: float = option(0.3, "Offered load of the web search flows", gt=0, le=1)
    senders: int = option(60, "Senders per incast burst", ge=1)
    topology: str | None = option(None, "Topology; the default is the paper's")

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        runs = run_study(self._get_study_options(), directory / "study", jobs, force)
        run_by_stack = dict(runs.select("stack", "run").rows())
        table = pl.concat(
            _summarise_run(directory, name, f"study/{run_by_stack[stack]}")
            for name, stack in STACKS.items()
        )
        if table.null_count().sum_horizontal().item():
            raise InputError(
                f"duration={self.duration} gives no short or no long flows. Increase duration"
            )
        write_csv(table, directory / "results.csv")
        return _check_orderings(table)

    def save_figures(self, directory: Path) -> None:
        from rascnet.figures.quantities import create_size_quantity
        from rascnet.figures.sizes import compute_binned_statistic
        from rascnet.figures.style import Chart, save_figure
        from rascnet.figures.ticks import set_scale

        rows = pl.read_csv(directory / "results.csv").select("stack", "paused_ms", "run").rows()
        runs = {f"{name}, {paused_ms:,.0f} ms paused": run for name, paused_ms, run in rows}
        chart = Chart({"": runs}, markers=True)
        for axes, run, style in chart.iter_curves():
            flows = _select_web_search(Result.load(directory / run))
            points = compute_binned_statistic(
                flows.select("bytes", value="slowdown", run=0), _SIZE_EDGES_BYTES, "p95"
            )
            axes.plot(points["x"], points["mean"], **style)
        for axis_name in "xy":
            set_scale(chart.axes[0], axis_name, "log")
        figure = chart.finish_figure(create_size_quantity("Flow size"), "Slowdown, p95")
        for extension in ("png", "pdf"):
            save_figure(figure, directory / f"figure-slowdown.{extension}")

    def _get_study_options(self) -> dict[str, Any]:
        return {
            "topology": self.topology or _FAT_TREE.build_topology(_TIER_LINKS).to_graph(),
            "link": "100Gbps",
            "latency": "1us",
            "workload": [
                f"websearch:load={self.load},duration={self.duration},name=websearch",
                f"periodic-incast:senders={self.senders},size=500kB,load=0.02,"
                f"duration={self.duration}",
            ],
            "stack": list(STACKS.values()),
            "mtu": "1048B",
            "header": "48B",
            "buffer": "32MiB",
            "alpha": 0.125,
            "seeds": 1,
        }


def _select_web_search(result: Result) -> pl.DataFrame:
    return result.flows.filter("measured", pl.col("class") == "websearch")


def _summarise_run(directory: Path, name: str, run: str) -> pl.DataFrame:
    """Return the row of results.csv for the stack `name`, whose run is `directory / run`."""
    result, size, slowdown = Result.load(directory / run), pl.col("bytes"), pl.col("slowdown")
    return _select_web_search(result).select(
        stack=pl.lit(name),
        short_slowdown_p95=slowdown.filter(size < _SHORT_FLOW_BYTES).quantile(0.95, "linear"),
        long_slowdown_p50=slowdown.filter(size > _LONG_FLOW_BYTES).median(),
        paused_ms=result.summary["paused_ns"] / 1e6,
        run=pl.lit(run),
    )


def _check_orderings(table: pl.DataFrame) -> list[Claim]:
    short, long, paused_ms = (
        dict(table.select("stack", column).rows())
        for column in ("short_slowdown_p95", "long_slowdown_p50", "paused_ms")
    )
    windowed = {f"{name}+win": name for name in ("DCQCN", "TIMELY")}
    short_pairs = [(name, "HPCC") for name in STACKS if name != "HPCC"]
    short_pairs += [(name, variant) for variant, name in windowed.items()]
    ratios = {
        f"Under 200 kB, p95 slowdown: {name} over {other}": short[name] / short[other]
        for name, other in short_pairs
    }
    ratios |= {
        f"Over 1 MB, median slowdown: HPCC over {name}": long["HPCC"] / long[name]
        for name in windowed
    }
    claims = [make_claim(claim, "> 1", ratio, ratio > 1) for claim, ratio in ratios.items()]
    for name in windowed.values():
        excess_ms = paused_ms[name] - paused_ms["HPCC"]
        claim = f"PFC pause time, all links (ms): {name} minus HPCC"
        claims.append(make_claim(claim, "> 0", excess_ms, excess_ms > 0))
    return claims
