"""`Result`: the tables and summary of a run, and their output directory."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl
from polars.exceptions import PolarsError

from rascnet.errors import InputError, add_error_context
from rascnet.io.files import read_text
from rascnet.io.input_snapshot import InputSnapshot
from rascnet.io.locking import lock_output_directory
from rascnet.io.output_directory import (
    SUMMARY_FILE,
    VERSION_KEY,
    check_output_directory,
    get_version,
    open_output_directory,
)
from rascnet.metrics.distribution import Distribution, Measurement
from rascnet.metrics.names import MetricName, include_client_classes, parse_metric, parse_metrics
from rascnet.results.csv_tables import (
    convert_to_decimal_ns,
    convert_to_float_ns,
    read_flow_table,
    read_result_table,
)
from rascnet.results.distributions import select_distribution
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.results.presentation import build_run_overview, draw_run_figure
from rascnet.results.statistics import RATIO_DECIMALS, TIME_DECIMALS
from rascnet.results.summary import RunSummary
from rascnet.scenario.config import Scenario
from rascnet.scenario.options import check_format
from rascnet.scenario.stacks import get_stack_title
from rascnet.topology.base import build_topology
from rascnet.topology.model import Topology
from rascnet.workload.model import Flows

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

_SCENARIO_FILE = "scenario.toml"
_RUN_FILES = (SUMMARY_FILE, _SCENARIO_FILE, "flows.csv", "links.csv", "fct.png")
_CORRUPT_RESULTS = "the results are corrupt: {}. Run the scenario again"
_SAMPLE_TABLES = {"queues": ("time_ns", "deepest"), "rates": ("time_ns", "all")}
"""The required columns of each optional table, as in the next three mappings."""
_QUEUE_TABLES = {"queue_lengths": ("link", "packets", "samples")}
_TRACE_TABLES = {"trace": ("packet", "kind", "time_ns", "wait_ns", "event"), "state": ("time_ns",)}
_CLIENT_TABLES = {"clients": ("id", "class"), "latencies": ("class", "latency_ns", "operations")}
_OPERATION_COLUMNS = ("class", "rank", "operation", "name", "kind", "peer", "bytes", "start_ns")
_JOB_TABLES = {
    "ranks": ("class", "rank", "finish_ns"),
    **dict.fromkeys(("operations", "critical_path"), (*_OPERATION_COLUMNS, "finish_ns")),
}
_TIMELINE_FILE = "timeline.json"
_REQUIRED_COLUMNS = {
    "flows": ("id", "bytes", "fct_ps", "slowdown", "measured", "background"),
    "links": ("src", "dst", "utilisation"),
    **_SAMPLE_TABLES,
    **_QUEUE_TABLES,
    **_TRACE_TABLES,
    **_CLIENT_TABLES,
    **_JOB_TABLES,
}
_MEASUREMENT_SCHEMA: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(("value", "at_least"), pl.Float64),
    "sample_count": pl.Int64,
}


@dataclass(frozen=True, repr=False)
class Result(NotebookResult):
    scenario: Scenario
    summary: RunSummary
    exact_flows: pl.DataFrame
    """The same rows as `flows`, with times as integer picoseconds in `*_ps` columns."""
    links: pl.DataFrame
    samples: dict[str, pl.DataFrame] = field(default_factory=dict)
    """The tables `queues` and `rates` from `--sample`, and `trace` and `state` from `--trace`."""
    clients: pl.DataFrame | None = None
    """One row per memory or storage client, or None if the run has no clients."""
    latencies: pl.DataFrame | None = None
    """The latency histogram of each class of clients."""
    queue_lengths: pl.DataFrame | None = None
    """With `--sample`, the histogram of queue lengths of each row of `links`."""
    job_tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    """With task graphs, the tables `ranks`, `operations` and `critical_path`."""
    inputs: InputSnapshot = field(default_factory=InputSnapshot, repr=False, compare=False)
    """The scenario's input files, as the run read them."""

    @functools.cached_property
    def topology(self) -> Topology:
        return build_topology(self.scenario.topology, self.scenario.link_defaults)

    @functools.cached_property
    def flows(self) -> pl.DataFrame:
        """The rows of flows.csv."""
        return convert_to_float_ns(self.exact_flows)

    @property
    def ranks(self) -> pl.DataFrame | None:
        """The rows of ranks.csv, or None if the run has no task graph."""
        return self.job_tables.get("ranks")

    @property
    def operations(self) -> pl.DataFrame | None:
        return self.job_tables.get("operations")

    @property
    def critical_path(self) -> pl.DataFrame | None:
        return self.job_tables.get("critical_path")

    def get_distribution(self, metric: str | MetricName) -> Distribution:
        """Return the samples that `metric` is a statistic of. Times are in nanoseconds."""
        return select_distribution(self, parse_metric(metric))

    def compute_metric(self, metric: str | MetricName) -> Measurement:
        """Return the value of `metric`, such as `p95` or `slowdown_p99.9@..100kB`."""
        name = parse_metric(metric)
        decimals = TIME_DECIMALS if name.is_time else RATIO_DECIMALS
        return self.get_distribution(name).measure_statistic(name.statistic, decimals)

    def compute_metrics(self, *metrics: str) -> pl.DataFrame:
        """Return one row for each of `metrics` and each of its size bins."""
        names = include_client_classes(parse_metrics(metrics), self.summary)
        return pl.DataFrame(self.list_statistics(names), _MEASUREMENT_SCHEMA)

    def list_statistics(self, metrics: Iterable[MetricName]) -> list[dict[str, Any]]:
        """Return the entries of a summary's `statistics` for `metrics`."""
        return [{"metric": each.column} | self.compute_metric(each)._asdict() for each in metrics]

    def build_overview(self) -> Overview:
        return build_run_overview(self)

    def get_frames(self) -> dict[str, pl.DataFrame | None]:
        names = "flows", "links", *_CLIENT_TABLES, *_QUEUE_TABLES
        return {name: getattr(self, name) for name in names} | self.samples | self.job_tables

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        return draw_run_figure(self, options)

    def save(self, directory: Path | str, *, force: bool = False, plot: bool = True) -> None:
        """Write the tables, then the figures, to `directory`. Overwriting requires `force`."""
        with lock_output_directory(directory):
            if self.save_tables(Path(directory), force) and plot:
                self.save_figures(Path(directory))

    def save_tables(self, directory: Path, force: bool) -> bool:
        """Write all files except the figures to `directory`.

        Return False, and write nothing, if this run is partial and the saved one is complete.
        """
        optional = {name: getattr(self, name) for name in (*_CLIENT_TABLES, *_QUEUE_TABLES)}
        tables = {name: table for name, table in optional.items() if table is not None}
        tables |= self.samples | self.job_tables
        fingerprint, version = self._compute_fingerprint(), get_version(self.summary)
        with open_output_directory(
            directory, fingerprint, _list_file_names(tables), force=force, version=version
        ) as output:
            has_complete_run = output.previous_summary and not output.previous_summary["partial"]
            if has_complete_run and self.summary["partial"]:
                return False
            stale_files = [f"{name}.csv" for name in _list_optional_tables(directory)]
            stale_files += [_TIMELINE_FILE] if "ranks.csv" in stale_files else []
            if not has_complete_run:
                stale_files += (
                    ["fct.png", "trace.png"] if "trace.csv" in stale_files else ["fct.png"]
                )
            output.write_results(
                self.summary,
                {"flows": convert_to_decimal_ns(self.exact_flows), "links": self.links} | tables,
                self._write_other_files,
                stale_files,
            )
        return True

    def _write_other_files(self, directory: Path) -> None:
        self.scenario.write_with_inputs(directory / _SCENARIO_FILE, self.inputs)
        if self.operations is not None and self.critical_path is not None:
            from rascnet.results.chrome_trace import write_chrome_trace

            path, end_ns = directory / _TIMELINE_FILE, self.summary["simulated_ns"]
            write_chrome_trace(path, self.operations, self.critical_path, end_ns)

    def save_figures(self, directory: Path) -> None:
        from rascnet.figures import classes, fct, style, trace

        if self.latencies is None:
            figure = fct.draw_fct_cdf({self.title: self.flows})
        else:
            figure = classes.draw_run_latency(self)
        style.save_figure(figure, directory / "fct.png")
        if "trace" in self.samples:
            style.save_figure(trace.draw_flow_timeline(self.samples), directory / "trace.png")

    def _compute_fingerprint(self) -> str:
        """Return the fingerprint of the scenario, combined with the calls of any SimPy program."""
        fingerprint = self.scenario.compute_fingerprint(self.inputs)
        if "simpy_calls" not in self.summary:
            return fingerprint
        digest = hashlib.sha256(f"{fingerprint} {self.summary['simulated_ns']}".encode())
        for rows in self.exact_flows.iter_slices():
            digest.update(rows.write_csv().encode())
        return digest.hexdigest()

    @property
    def title(self) -> str:
        return get_stack_title(self.scenario.stack)

    @classmethod
    def load(cls, directory: Path | str) -> Self:
        directory = Path(directory)
        if not (directory / SUMMARY_FILE).is_file():
            raise InputError(
                f"{SUMMARY_FILE} is missing. Choose the output directory of a run", path=directory
            )
        options = Scenario.read_option_file(directory / _SCENARIO_FILE, Scenario.model_fields)
        scenario = Scenario.check(options)
        try:
            summary = json.loads(read_text(directory / SUMMARY_FILE))
            with add_error_context(directory):
                check_format(summary["format"])
                _check_required_names(SUMMARY_FILE, summary, ("partial", "flows", "fct_ns"))
                tables = _read_tables(directory)
        except (OSError, json.JSONDecodeError, KeyError, TypeError, PolarsError) as error:
            reason = _CORRUPT_RESULTS.format(str(error).splitlines()[0])
            raise InputError(reason, path=directory) from None
        summary[VERSION_KEY] = get_version(summary)
        summary.setdefault("warnings", [])
        flows, links = tables.pop("flows"), tables.pop("links")
        clients, latencies, queue_lengths = (
            tables.pop(name, None) for name in (*_CLIENT_TABLES, *_QUEUE_TABLES)
        )
        jobs = {name: tables.pop(name) for name in _JOB_TABLES if name in tables}
        return cls(scenario, summary, flows, links, tables, clients, latencies, queue_lengths, jobs)


def _read_tables(directory: Path) -> dict[str, pl.DataFrame]:
    """Return the saved tables in `directory` by name, after checking their columns."""
    tables = {
        "flows": read_flow_table(directory / "flows.csv"),
        "links": read_result_table(directory / "links.csv"),
    }
    for name in _list_optional_tables(directory):
        tables[name] = _read_optional_table(directory, name)
    for name, table in tables.items():
        _check_required_names(f"{name}.csv", table.columns, _REQUIRED_COLUMNS[name])
    return tables


def check_run_directory(directory: Path, scenario: Scenario, flows: Flows | None = None) -> None:
    """Raise InputError before a run if `Result.save` would reject `directory` afterwards."""
    groups = (
        (_SAMPLE_TABLES | _QUEUE_TABLES, scenario.sample),
        (_CLIENT_TABLES, flows is not None and flows.clients),
        (_JOB_TABLES, flows is not None and flows.jobs),
        (_TRACE_TABLES, scenario.trace),
    )
    tables = [name for names, is_enabled in groups if is_enabled for name in names]
    check_output_directory(directory, scenario.compute_fingerprint(), _list_file_names(tables))


def _list_file_names(optional_tables: Iterable[str]) -> list[str]:
    """Return the names of the files that saving a run with `optional_tables` overwrites."""
    names = [f"{name}.csv" for name in optional_tables]
    return [*names, *([_TIMELINE_FILE] if "ranks.csv" in names else []), *_RUN_FILES]


def _check_required_names(
    file_name: str, names: Container[str], required_names: Sequence[str]
) -> None:
    if missing := [name.replace("_ps", "_ns") for name in required_names if name not in names]:
        raise InputError(_CORRUPT_RESULTS.format(f"{file_name} has no {', '.join(missing)}"))


def _list_optional_tables(directory: Path) -> list[str]:
    """Return the names of the optional tables that the summary in `directory` declares."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        summary = json.loads((directory / SUMMARY_FILE).read_bytes())
        samples = summary.get("samples", {"tables": ()})
        return [
            *(name for name in _SAMPLE_TABLES if name in samples["tables"]),
            *(_QUEUE_TABLES if samples.get("has_queue_lengths") else ()),
            *(_CLIENT_TABLES if "unfinished_operations" in summary else ()),
            *(_JOB_TABLES if "ranks" in summary else ()),
            *(_TRACE_TABLES if "trace" in summary else ()),
        ]
    return []


def _read_optional_table(directory: Path, name: str) -> pl.DataFrame:
    path = directory / f"{name}.csv"
    if name in _JOB_TABLES:
        table = read_result_table(path, ("class", "name", "kind"))
        return table.with_columns(
            pl.col("^.*_ns$").cast(pl.Float64), pl.col("^(rank|operation|peer)$").cast(pl.Int64)
        )
    if name in (*_CLIENT_TABLES, "trace"):
        return read_result_table(path, ("id", "class"))
    table = pl.read_csv(path, infer_schema=False, glob=False)
    if name not in _QUEUE_TABLES:
        return table.cast(pl.Float64)
    table = table.filter(pl.any_horizontal(pl.all().is_not_null()))
    if any(column.has_nulls() for column in table):
        raise InputError(_CORRUPT_RESULTS.format(f"{path.name} has an empty cell"))
    return table.cast(pl.Int64)
