"""The experiment kind that simulates a scenario, as `rascnet run` does."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from rascnet.errors import add_error_context
from rascnet.metrics.names import MetricName
from rascnet.plugins import load_plugins
from rascnet.results.result import Result
from rascnet.results.run import run_scenario
from rascnet.scenario.builder import ResolvedScenario, resolve_scenario
from rascnet.scenario.config import Scenario
from rascnet.scenario.failures import FAILURES, parse_failure
from rascnet.scenario.inputs import shorten_input_paths
from rascnet.scenario.options import compute_stored_name
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.scenario.stacks import parse_stack
from rascnet.scenario.throughput_limits import compute_scenario_limit
from rascnet.specs import Spec
from rascnet.study.experiment import (
    EXPERIMENTS,
    INPUTS_DIGEST,
    Experiment,
    Metric,
    ResultRows,
    SpecLocation,
)
from rascnet.study.worker import PROGRESS
from rascnet.topology.base import TOPOLOGIES
from rascnet.topology.metrics.summary import count_hardware
from rascnet.workload.base import WORKLOADS
from rascnet.workload.composition import create_workload

_MAX_CLASSES_SHOWN = 3
_LIMIT_NOTE = "limit: the load, in link rates per sender, that saturates the busiest link."
_PAUSED_NOTE = "paused: the time for which PFC paused a link, summed over all links."
_HIDDEN_IF_ZERO = ("timeouts", "trims", "paused_ns")
_PACKET_ENGINE_ONLY = ("drops", "peak_queue_packets")


def _find_classes(rows: ResultRows, key: str) -> list[str]:
    """Return the names of the classes that have a column for `key` in `rows`."""
    columns = dict.fromkeys(name for row in rows for name in row if name.endswith(f".{key}"))
    return [name.removeprefix("classes.").removesuffix(f".{key}") for name in columns]


def _select_completion_metrics(rows: ResultRows) -> list[Metric]:
    """Return a completion time for each class of flows, or one for all if there are 1 or many.

    Open-loop classes have none, since it would only measure the arrival period.
    """
    flow_classes = _find_classes(rows, "open_loop")
    names = [n for n in flow_classes if not any(row.get(f"classes.{n}.open_loop") for row in rows)]
    if names == flow_classes and not 1 < len(names) <= _MAX_CLASSES_SHOWN:
        return [Metric("completion_ns", "completion", has_ratio=True)]
    return [
        Metric(f"classes.{name}.completion_ns", f"{name} completion", has_ratio=True)
        for name in names[:_MAX_CLASSES_SHOWN]
    ]


def _is_informative(metric: Metric, rows: ResultRows) -> bool:
    if metric.column in _PACKET_ENGINE_ONLY:
        return any(row["engine"] != "fluid" for row in rows)
    return metric.column not in _HIDDEN_IF_ZERO or any(row[metric.column] for row in rows)


def _list_client_metrics(name: str) -> list[Metric]:
    return [
        Metric.from_class_latency(name, "p50"),
        Metric.from_class_latency(name, "p99", has_ratio=True),
        Metric(f"classes.{name}.operations_per_s", f"{name} op/s", has_interval=False),
        Metric(f"classes.{name}.application_slowdown", f"{name} slowdown", has_interval=False),
    ]


def _list_job_metrics(name: str, rows: ResultRows) -> list[Metric]:
    prefix = f"classes.{name}."
    metrics = [
        Metric(f"{prefix}iteration_ns", f"{name} iteration", has_ratio=True),
        Metric(f"{prefix}bus_bandwidth_gbps", f"{name} bus Gb/s"),
    ]
    if any(row.get(f"{prefix}compute_ns") for row in rows):
        metrics.append(Metric(f"{prefix}exposed_communication_ns", f"{name} exposed"))
    return metrics


@EXPERIMENTS.add("simulation")
class SimulationExperiment(Scenario, Experiment):
    """A simulation of flows on a fabric."""

    alternative_keys: ClassVar = ("topology", "stack")
    metrics: ClassVar = (
        Metric("finished", "finished", total_column="flows"),
        Metric.from_time_statistic("fct", "mean", "FCT mean", "flows"),
        Metric.from_time_statistic("fct", "p50", "FCT p50", "flows", has_ratio=True),
        Metric.from_time_statistic("fct", "p99", "FCT p99", "flows", has_ratio=True),
    )
    fabric_metrics: ClassVar = (
        Metric("drops", "drops", has_interval=False),
        Metric("timeouts", "timeouts", has_interval=False),
        Metric("trims", "trims", has_interval=False),
        Metric("paused_ns", "paused", has_interval=False, note=_PAUSED_NOTE),
        Metric("peak_queue_packets", "peak queue", unit="p", has_interval=False),
        Metric("throughput_limit", "limit", has_interval=False, note=_LIMIT_NOTE),
    )
    cost_metrics: ClassVar = (
        *(Metric(name, name) for name in ("hosts", "switches", "cables", "ports")),
        Metric("gbps_per_host", "Gb/s per host"),
    )
    shared_inputs_name: ClassVar[str] = "flows"
    figure_files: ClassVar = ("fct.png", "fct.pdf")

    def list_specs(self) -> list[SpecLocation]:
        load_plugins(self.plugin)
        stack = SpecLocation.from_stack(self.stack, self.mtu_bytes)
        with add_error_context("topology"):
            fabric = SpecLocation.from_spec("topology", self.topology, TOPOLOGIES)
        with add_error_context("workload"):
            workloads = [
                SpecLocation.from_spec("workload", w, WORKLOADS, n)
                for n, w in enumerate(self.workload)
            ]
        with add_error_context("fail"):
            failures = [
                SpecLocation.from_spec("fail", text, FAILURES, n)
                for n, text in enumerate(self.fail)
            ]
        return [fabric, stack, *workloads, *failures]

    def check_specs(self) -> None:
        load_plugins(self.plugin)
        for text in self.fail:
            parse_failure(text)
        parse_stack(self.stack, self.mtu_bytes)
        with add_error_context("topology"):
            TOPOLOGIES.create(Spec.parse(self.topology))
        for text in self.workload:
            create_workload(text, self.mtu_bytes)

    def execute(self, directory: Path) -> dict[str, Any]:
        resolved = resolve_scenario(self)
        result = run_scenario(resolved, PROGRESS.get())
        if result.summary["cause"] == INTERRUPTED:
            raise KeyboardInterrupt
        summary = result.summary | {"topology": self.map_input_paths(compute_stored_name).topology}
        summary["notes"] = [shorten_input_paths(note) for note in summary["notes"]]
        self.save_result(replace(result, summary=summary), directory)
        del summary["stacks"], summary["format"]
        if "throughput_limit" not in summary:
            summary["throughput_limit"] = compute_scenario_limit(resolved)
        return (
            summary | count_hardware(resolved.topology) | {INPUTS_DIGEST: _digest_flows(resolved)}
        )

    def save_result(self, result: Result, directory: Path) -> None:
        result.save(directory, plot=False)

    @classmethod
    def compute_statistics(
        cls, directory: Path, metrics: Sequence[MetricName]
    ) -> list[dict[str, Any]]:
        return Result.load(directory).list_statistics(metrics)

    @classmethod
    def select_metrics(cls, rows: ResultRows) -> Sequence[Metric]:
        """Return the informative metrics, including those of the first few client classes."""
        names = _find_classes(rows, "clients")
        client_metrics = [
            each for name in names[:_MAX_CLASSES_SHOWN] for each in _list_client_metrics(name)
        ]
        has_flows = not names or any(row["flows"] for row in rows)
        job_names = _find_classes(rows, "ranks")[:_MAX_CLASSES_SHOWN]
        return [
            *(each for name in job_names for each in _list_job_metrics(name, rows)),
            *client_metrics,
            *(cls.metrics if has_flows else ()),
            *_select_completion_metrics(rows),
            *(each for each in cls.fabric_metrics if _is_informative(each, rows)),
        ]

    @classmethod
    def list_remarks(cls, rows: ResultRows) -> list[str]:
        remarks = [
            f"{count:,} {status.replace('_', ' ')}"
            for status in ("unfinished", "failed", "unfinished_operations", "failed_clients")
            if (count := sum(row.get(status, 0) for row in rows))
        ]
        if saturated_count := sum(bool(row.get("saturated")) for row in rows):
            suffix = f" in {saturated_count} of {len(rows)}" if saturated_count < len(rows) else ""
            remarks.append(f"saturated{suffix}")
        elif any(row.get("offered_load") and row["saturated"] is None for row in rows):
            remarks.append("saturation unknown")
        return remarks


def _digest_flows(resolved: ResolvedScenario) -> str:
    digest = hashlib.sha256(resolved.flows.dependencies.tobytes())
    for column in resolved.flows.table.select("src", "dst", "bytes", "start_ps"):
        digest.update(column.to_numpy().tobytes())
    return f"x{digest.hexdigest()[:15]}"  # The prefix stops spreadsheets from parsing a number.
