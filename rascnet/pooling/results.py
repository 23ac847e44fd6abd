"""Size a resource with and without pooling, and save the results to an output directory."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rascnet import __version__
from rascnet.allocation.costs import FABRIC_ITEMS, TOTAL_KEYS
from rascnet.allocation.report import AllocationReport
from rascnet.allocation.run import ProgressCallback
from rascnet.io.input_snapshot import InputSnapshot
from rascnet.io.output_directory import SUMMARY_FILE, VERSION_KEY, open_output_directory
from rascnet.jit.kernels import install_python_hooks
from rascnet.placement.results import PlacementResult, run_placement
from rascnet.pooling.notes import list_option_notes, list_saving_notes, list_search_notes
from rascnet.pooling.options import CURRENT_ACCEPTANCE, Pooling
from rascnet.pooling.search import CapacitySearch
from rascnet.pooling.sizing import ResourceSizer
from rascnet.pooling.tenants import TenantReport, find_peak_remote_time_s
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.results.presentation import format_metric_row, list_summary_notes
from rascnet.scenario.options import FORMAT
from rascnet.units import parse_fraction

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

_OVERVIEW_KEYS = ("unpooled_capacity", "pooled_capacity", "saving", "remote_share")
MODES = ("unpooled", "pooled")
POOLING_FILES = (
    SUMMARY_FILE,
    *(f"{name}.toml" for name in ("pooling", *MODES)),
    *("probes.csv", "tenants.csv", "capacity.png", "slowdown.png"),
)
_TYPICAL_EXTRA_PROBES = 20
"""The number of a search's probes outside its scan, for the progress estimate."""


@dataclass(frozen=True, repr=False)
class PoolingResult(NotebookResult):
    options: Pooling
    summary: dict[str, Any]
    probes: pl.DataFrame
    """The acceptance at each probed capacity, with and without pooling."""
    tenants: pl.DataFrame | None
    """One row per request that runs in the snapshot, or None if no traffic was simulated."""
    unpooled: PlacementResult = field(repr=False)
    pooled: PlacementResult = field(repr=False)
    """The placements at the two minimum capacities."""
    inputs: InputSnapshot = field(repr=False, compare=False)

    def save(self, directory: Path | str, *, force: bool = False, plot: bool = True) -> None:
        """Write the tables to `directory`, and then the figures if `plot` is set.

        Raises `InputError` if `directory` contains other results, unless `force` is set.
        """
        tables = {"probes": self.probes}
        if self.tenants is not None:
            tables["tenants"] = self.tenants
        fingerprint = self.options.compute_fingerprint(self.inputs)
        with open_output_directory(directory, fingerprint, POOLING_FILES, force=force) as output:
            is_replacing = not output.previous_summary and (output.path / "pooling.toml").exists()
            stale_files = POOLING_FILES if is_replacing else ()
            output.write_results(self.summary, tables, self._write_options, stale_files)
            if plot:
                self._save_figures(output.path)

    def _write_options(self, directory: Path) -> None:
        self.options.write_with_inputs(directory / "pooling.toml", self.inputs)
        for mode, result in zip(MODES, (self.unpooled, self.pooled), strict=True):
            result.options.write_with_inputs(directory / f"{mode}.toml", self.inputs)

    def build_overview(self) -> Overview:
        tables = [format_metric_row(self.summary, _OVERVIEW_KEYS)]
        title = f"Pooling of {self.summary['resource']}"
        return Overview(title, tables, list_summary_notes(self.summary))

    def get_frames(self) -> dict[str, pl.DataFrame | None]:
        return {"probes": self.probes, "tenants": self.tenants}

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        from rascnet.figures.appearance import draw_named_figure

        return draw_named_figure(self._list_figures(), options)

    def _save_figures(self, directory: Path) -> None:
        from rascnet.figures.style import save_figure

        for name, draw in self._list_figures().items():
            save_figure(draw(), directory / f"{name}.png")

    def _list_figures(self) -> dict[str, Callable[[], "PanelFigure"]]:
        """Return the function that draws each figure, by name."""
        from rascnet.figures import pooling

        figures = {"capacity": lambda: pooling.draw_probes(self.probes, self.summary)}
        if (tenants := self.tenants) is not None and self.summary["slowdown"]["max"] is not None:
            figures["slowdown"] = lambda: pooling.draw_slowdown_tail(tenants)
        return figures


def run_pooling(options: Pooling, progress: ProgressCallback | None = None) -> PoolingResult:
    """Find the minimum capacity of `options.resource` with and without pooling."""
    with install_python_hooks(options.debug), options.snapshot_inputs() as inputs:
        sizers = _create_sizers(options, _create_probe_counter(options, progress))
        required_count = _compute_required_count(options, sizers["unpooled"])
        searches = {
            mode: sizer.search_capacity(required_count, options.steps)
            for mode, sizer in sizers.items()
        }
        results = {
            mode: _place_at_minimum(sizers[mode], searches[mode], progress) for mode in MODES
        }
    pooled, request_count = results["pooled"], len(sizers["pooled"].problem.requests)
    summary = {
        "format": FORMAT,
        "resource": options.resource,
        "requests": request_count,
        "required_acceptance": required_count / request_count,
        "given_capacity": float(f"{sizers['unpooled'].given_capacity:.9g}"),
        "given_acceptance": sizers["unpooled"].given_accepted_count / request_count,
        "lower_bound": sizers["pooled"].compute_lower_bound(required_count),
        **{f"{mode}_capacity": searches[mode].capacity for mode in MODES},
        "saving": _compute_saving(*(searches[mode].capacity for mode in MODES)),
        "stable_saving": _compute_saving(*(searches[mode].stable_capacity for mode in MODES)),
        "remote_share": pooled.summary["usage"][options.resource]["remote_share"],
    }
    for mode in MODES:
        entries = _summarise_mode(sizers[mode], searches[mode], results[mode])
        summary |= {f"{mode}_{key}": value for key, value in entries.items()}
    notes = [
        *list_option_notes(options, sizers["pooled"].problem),
        *list_search_notes(searches),
        *list_saving_notes(sizers["unpooled"], searches["unpooled"], results["unpooled"].summary),
    ]
    tenants = None
    if pooled.wire is not None:
        report = TenantReport(pooled, options.resource, options.stall)
        summary |= report.summarise_tenants()
        summary |= {key: pooled.summary[key] for key in ("partial", "cause", "failed")}
        input_notes = pooled.report.problem.notes
        notes += [note for note in pooled.summary["notes"] if note not in input_notes]
        notes, tenants = notes + report.list_notes(), report.table
    summary |= {"notes": notes, VERSION_KEY: __version__}
    probes = _build_probe_table(searches, request_count)
    return PoolingResult(options, summary, probes, tenants, results["unpooled"], pooled, inputs)


def _create_probe_counter(
    options: Pooling, progress: ProgressCallback | None
) -> Callable[[], None]:
    """Return a function that reports one more probe to `progress`."""
    counter, expected_count = itertools.count(), 2 * (options.steps + _TYPICAL_EXTRA_PROBES)
    return lambda: progress(min(next(counter) / expected_count, 0.99)) if progress else None


def _create_sizers(options: Pooling, on_probe: Callable[[], None]) -> dict[str, ResourceSizer]:
    placements = options.create_unpooled_placement(), options.create_pooled_placement()
    sizers = {
        mode: ResourceSizer(placement, options.resource, on_probe)
        for mode, placement in zip(MODES, placements, strict=True)
    }
    options.compute_costs(sizers["pooled"].problem.hardware)  # Reject unknown items early.
    return sizers


def _compute_required_count(options: Pooling, unpooled: ResourceSizer) -> int:
    if options.acceptance == CURRENT_ACCEPTANCE:
        return unpooled.given_accepted_count
    count = parse_fraction(options.acceptance) * len(unpooled.problem.requests)
    return max(math.ceil(round(count, 6)), 1)


def _place_at_minimum(
    sizer: ResourceSizer, search: CapacitySearch, progress: ProgressCallback | None
) -> PlacementResult:
    """Run the placement at the search's result. The default snapshot is the peak of remote use."""
    assert search.capacity is not None
    placement = sizer.create_placement(search.capacity)
    if placement.parse_wire() and placement.at_s is None:
        report = AllocationReport(sizer.allocate_requests(search.capacity))
        at_s = find_peak_remote_time_s(report, sizer.resource)
        placement = placement.model_copy(update={"at_s": at_s})
    return run_placement(placement, progress if placement.parse_wire() else None)


def _compute_saving(unpooled: float | None, pooled: float | None) -> float | None:
    return round(1 - pooled / unpooled, 12) if unpooled and pooled else None


def _summarise_mode(
    sizer: ResourceSizer, search: CapacitySearch, result: PlacementResult
) -> dict[str, Any]:
    """Return the metrics at the search's result. The fabric has a cost only if it is used."""
    assert search.capacity is not None
    summary, problem = result.summary, sizer.problem
    usage = summary["usage"][sizer.resource]
    entries = {
        "stable_capacity": search.stable_capacity,
        "scale": sizer.compute_scale(search.capacity),
        "acceptance": search.accepted_counts[search.capacity] / summary["requests"],
        "resource_hours_acceptance": usage["acceptance"],
        "utilisation": usage["utilisation"],
        "stranded": usage["stranded"],
    }
    excluded_items = () if problem.pooled or problem.remote else FABRIC_ITEMS
    for key in filter(summary.__contains__, TOTAL_KEYS.values()):
        items = summary["cost_items"].items()
        total = sum(item.get(key, 0) for name, item in items if name not in excluded_items)
        entries[key] = float(f"{total:.9g}")
    return entries


def _build_probe_table(searches: Mapping[str, CapacitySearch], request_count: int) -> pl.DataFrame:
    rows = [
        (mode, capacity, count, count / request_count, search.is_sufficient(capacity))
        for mode, search in searches.items()
        for capacity, count in sorted(search.accepted_counts.items())
    ]
    columns = ["mode", "capacity", "accepted", "acceptance", "sufficient"]
    return pl.DataFrame(rows, columns, orient="row")
