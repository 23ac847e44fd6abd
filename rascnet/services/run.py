"""Run a service on a fabric, and summarise its measurements."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import simpy

from rascnet import __version__
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.output_directory import VERSION_KEY
from rascnet.metrics.columns import flatten_summary
from rascnet.metrics.names import MetricName
from rascnet.results.notebook import NotebookResult, Overview
from rascnet.results.presentation import format_metric_row
from rascnet.results.statistics import compute_time_statistics
from rascnet.scenario.config import Scenario
from rascnet.scenario.hardware import get_profile_options
from rascnet.scenario.inputs import convert_to_specs
from rascnet.scenario.options import FORMAT
from rascnet.services.base import SERVICES, Model, Service, Testbed
from rascnet.specs import Spec

if TYPE_CHECKING:
    from rascnet.cosim.fabric import Fabric
    from rascnet.figures.figure import PanelFigure
    from rascnet.figures.options import FigureOptions

DEFAULTS = {"topology": "star:32", "stack": "tcp", "link": "8Gbps", "latency": "2us"}
"""Hosts on one switch, at about the rate and delay of the paper's InfiniBand."""
_RUN_ONLY_OPTIONS = ("until", "warmup", "measure", "engine", "sample", "trace")
OPTIONS = [name for name in Scenario.model_fields if name not in _RUN_ONLY_OPTIONS]
_PROGRESS_STEPS = 100
_MIN_OPERATIONS = 100


@dataclass(frozen=True, repr=False)
class ServiceResult(NotebookResult):
    summary: dict[str, Any]
    latencies_ns: list[float]
    """The latency of each operation that ended in the measurement interval."""
    model: Model
    fabric: "Fabric"
    """`fabric.result()` returns the tables of messages and links."""

    def build_overview(self) -> Overview:
        metrics = flatten_summary(self.summary)
        keys = "operations", "unfinished", "operations_per_s", "latency_p50_ns", "latency_p99_ns"
        title = f"Service {metrics['service']}"
        return Overview(title, [format_metric_row(metrics, keys)], self.summary["notes"])

    def get_frames(self) -> dict[str, pl.DataFrame]:
        return {"latencies": pl.Series("latency_ns", self.latencies_ns, pl.Float64).to_frame()}

    def draw_figure(self, options: "FigureOptions") -> "PanelFigure":
        from rascnet.figures.appearance import draw_named_figure
        from rascnet.figures.fct import compute_cdf, draw_cdf_panels

        cdf = compute_cdf(self.get_frames()["latencies"].to_series())
        draw = functools.partial(draw_cdf_panels, {"": {"": cdf}}, MetricName("max", "latency"))
        figures = {"latency": lambda: draw(tail=False), "tail": lambda: draw(tail=True)}
        return draw_named_figure(figures, options)


def service(
    spec: str | Service, *, progress: Callable[[float], None] | None = None, **options: Any
) -> ServiceResult:
    """Run a service, with the long options of `rascnet service` as keywords.

    `spec` is `NAME:KEY=VALUE,...` or a `Service`. `progress` receives the completed fraction.
    Raises `InputError` for invalid input, and `ConnectionError` if a message is permanently lost.
    """
    with add_error_context("service"):
        config = SERVICES.create(Spec.parse(spec)) if isinstance(spec, str) else spec
    end_ns = config.warmup + config.duration
    bed = Testbed(_create_fabric(options, end_ns), config)
    with add_error_context("service"):
        model = config.start(bed)
    start_s = time.process_time()
    for step in range(1, _PROGRESS_STEPS + 1):
        bed.env.run(until=end_ns * step / _PROGRESS_STEPS)
        if progress:
            progress(step / _PROGRESS_STEPS)
    cpu_seconds = time.process_time() - start_s
    scenario = bed.fabric.scenario
    summary = {
        "format": FORMAT,
        "service": spec if isinstance(spec, str) else type(spec).__name__,
        **{key: getattr(scenario, key) for key in ("topology", "stack", "seed")},
        **_summarize_operations(bed),
        **model.get_metrics(),
        "simulated_ns": end_ns,
        "cpu_seconds": cpu_seconds,
        "notes": _list_notes(bed),
        VERSION_KEY: __version__,
    }
    return ServiceResult(summary, bed.latencies_ns, model, bed.fabric)


def _create_fabric(options: dict[str, Any], end_ns: float) -> "Fabric":
    """Return a fabric built from `options`. Workloads default to background until `end_ns`."""
    from rascnet.cosim.fabric import Fabric

    if unknown_keys := options.keys() - OPTIONS:
        error = create_unknown_name_error("option", min(unknown_keys), OPTIONS)
        raise InputError(f"{error} Specify service parameters in the spec: NAME:KEY=VALUE")
    overrides = convert_to_specs(options)
    values: dict[str, Any] = DEFAULTS | get_profile_options(overrides) | overrides
    if "workload" in values:
        with add_error_context("workload"):
            specs = [Spec.parse(text) for text in values["workload"]]
        values["workload"] = [
            str(Spec(spec.head, {"background": "true"} | spec.options)) for spec in specs
        ]
    return Fabric(simpy.Environment(), background_ns=end_ns, **values)


def _summarize_operations(bed: Testbed) -> dict[str, Any]:
    return {
        "operations": len(bed.latencies_ns),
        "unfinished": bed.unfinished_count,
        "operations_per_s": bed.operations_per_s,
        "latency_ns": compute_time_statistics(1000 * np.array(bed.latencies_ns)),
    }


def _list_notes(bed: Testbed) -> list[str]:
    notes = list(bed.fabric.notes)
    if len(bed.latencies_ns) < _MIN_OPERATIONS:
        notes.append(f"Fewer than {_MIN_OPERATIONS} operations were measured. Increase duration.")
    if bed.fabric.workloads_have_ended:
        notes.append("The background traffic ended before the service did.")
    return notes
