"""Balaji and others, "Designing Next Generation Data-Centers with Advanced Communication Protocols
and Systems Services". The paper specifies no parameters, so the runs use assumed defaults.
"""

import functools
import logging
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import polars as pl
from pydantic import BeforeValidator

from rascnet.io.frames import write_csv
from rascnet.papers.base import PAPERS, Claim, Paper
from rascnet.results.csv_tables import read_result_table
from rascnet.services.claims import CHECKS_BY_PANEL
from rascnet.specs import option

_SIZES_BYTES = (16, 64, 256, *(2**power for power in range(10, 21)))
_BUSY_THREAD_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64)
_UPDATES_PERCENT = (0.1, 1, 2, 5, 10, 20)
_BURSTS_AND_SECONDS = ((128, 1), (512, 2), (1024, 2), (2048, 2), (8192, 5), (65536, 10))
_CACHING_SCHEMES = ("no-cache", "invalidate-all", "dependency-lists")
_RECONFIGURATION_SPECS = {
    "rigid-small": "rigid",
    "reconf": "reconf",
    "rigid-large": "rigid,nodes=14",
}
_MAX_JOBS = 16
_CONTENTION_OPTIONS = "guarantees=4+3,duration=4s,request_time=4ms,quantum=5ms"
"""Figure 9b measures only node ownership, so it uses fewer, longer requests."""
Figures = tuple[Literal["3", "5", "7", "9"], ...]


class PanelPoint(NamedTuple):
    panel: str
    scheme: str
    x: float | str
    spec: str


@PAPERS.add("rdma-services")
class RdmaServices(Paper):
    """Sockets, shared state, caching and reconfiguration: Figures 3, 5, 7 and 9."""

    figures: Annotated[Figures, BeforeValidator(lambda text: str(text).split("+"))] = option(
        "3+5+7+9", "Figures to reproduce"
    )
    seed: int = option(1, "Random seed of every run", ge=0, le=(1 << 63) - 1)

    def run_experiments(self, directory: Path, jobs: int, force: bool) -> list[Claim]:
        figures = sorted(set(self.figures))
        points = [point for figure in figures for point in _POINTS_BY_FIGURE[figure]()]
        specs = list(dict.fromkeys(point.spec for point in points))
        summaries = _run_services(specs, self.seed, jobs)
        panels: dict[str, list[dict[str, Any]]] = {}
        for point in points:
            panels.setdefault(point.panel, []).append(_build_row(point, summaries[point.spec]))
        claims = []
        for panel, rows in panels.items():
            table = pl.DataFrame(rows)
            write_csv(table, directory / f"figure-{panel}.csv")
            claims += CHECKS_BY_PANEL[panel](table)
        logging.getLogger("rascnet").info(
            "The paper specifies no parameters. Gains such as 35% and 20x depend on assumed values."
        )
        return claims

    def save_figures(self, directory: Path) -> None:
        from rascnet.figures.services import PANELS, draw_panel
        from rascnet.figures.style import save_figure

        for name, panel in PANELS.items():
            if name[0] in self.figures:
                table = read_result_table(directory / f"figure-{name}.csv")
                save_figure(draw_panel(table, panel), directory / f"figure-{name}.png")


def _list_figure_3_points() -> Iterator[PanelPoint]:
    tests = {"3a": "ping-pong", "3b": "stream"}
    for panel, protocol, size in product(tests, ("bsdp", "zsdp", "az-sdp", "tcp"), _SIZES_BYTES):
        times = f"warmup={max(1000, size // 100)}us,duration={max(5000, size // 8)}us"
        yield PanelPoint(
            panel,
            protocol,
            size / 1024,
            f"sockets:{protocol},test={tests[panel]},size={size},{times}",
        )


def _list_figure_5_points() -> Iterator[PanelPoint]:
    sizes = {"5a": "64B", "5b": "64KiB"}
    for panel, access, threads in product(sizes, ("rdma", "sockets"), _BUSY_THREAD_COUNTS):
        span_ms = 20 if access == "rdma" else 100 * (threads + 1)
        times = f"warmup={span_ms // 10}ms,duration={span_ms}ms"
        spec = f"shared-state:{access},size={sizes[panel]},load={threads},{times}"
        yield PanelPoint(panel, access, threads, spec)


def _list_figure_7_points() -> Iterator[PanelPoint]:
    for scheme, percent in product(_CACHING_SCHEMES, _UPDATES_PERCENT):
        yield PanelPoint("7a", scheme, percent, f"caching:{scheme},updates={percent / 100},load=0")
    schemes = {name: name for name in _CACHING_SCHEMES} | {"lists by sockets": "access=sockets"}
    for scheme, threads in product(schemes, (0, 16, 64)):
        yield PanelPoint(
            "7b", scheme, threads, f"caching:{schemes[scheme]},updates=0.01,load={threads}"
        )


def _list_figure_9_points() -> Iterator[PanelPoint]:
    for (burst, seconds), scheme in product(_BURSTS_AND_SECONDS, _RECONFIGURATION_SPECS):
        spec = f"reconfiguration:{_RECONFIGURATION_SPECS[scheme]},burst={burst},duration={seconds}s"
        yield PanelPoint("9a", scheme, burst, spec)
    cases = ("low-first", "high-first", "together")
    for scheme, case in product(("reconf", "reconf-p", "reconf-pq"), cases):
        spec = f"reconfiguration:{scheme},traffic={case},{_CONTENTION_OPTIONS}"
        yield PanelPoint("9b", scheme, case, spec)


_POINTS_BY_FIGURE = {
    "3": _list_figure_3_points,
    "5": _list_figure_5_points,
    "7": _list_figure_7_points,
    "9": _list_figure_9_points,
}


def _run_services(specs: list[str], seed: int, jobs: int) -> dict[str, dict[str, Any]]:
    """Run each of `specs` in up to `jobs` processes, and return the summaries by spec."""
    from rascnet.study.executors import map_in_parallel

    if jobs > 1:
        _run_service("sockets:duration=1us", seed)  # Compile once, not in every worker.
    longest_first = specs[::-1]
    run_service = functools.partial(_run_service, seed=seed)
    summaries = map_in_parallel(run_service, longest_first, min(jobs, _MAX_JOBS))
    return dict(zip(longest_first, summaries, strict=True))


def _run_service(spec: str, seed: int) -> dict[str, Any]:
    from rascnet.services.run import service

    return service(spec, seed=seed).summary


def _build_row(point: PanelPoint, summary: dict[str, Any]) -> dict[str, Any]:
    keys = ("operations", "operations_per_s", "megabytes_per_s", "stale", "moves")
    row = {"scheme": point.scheme, "x": point.x, "latency_us": summary["latency_ns"]["mean"] / 1000}
    for name, site in zip(("high", "low"), summary.get("sites", ()), strict=False):
        row[f"{name}_met"] = site["guarantee_met"]
    return row | {key: summary[key] for key in keys if key in summary} | {"spec": point.spec}
