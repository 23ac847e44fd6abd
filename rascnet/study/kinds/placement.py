"""The experiment kind that runs a placement, as `rascnet place` does."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl
import pydantic

from rascnet.allocation.costs import FABRIC_ITEMS, TOTAL_KEYS, parse_unit_rates
from rascnet.allocation.model import (
    Failures,
    Hardware,
    MigrationParameters,
    Problem,
    create_stream_rng,
)
from rascnet.allocation.resources.base import SCALE_SUFFIX
from rascnet.errors import InputError, add_error_context
from rascnet.placement.load_capacity import format_load_capacity
from rascnet.placement.offered_traffic import WireParameters
from rascnet.placement.options import REGISTRIES_BY_OPTION, Placement
from rascnet.placement.results import run_placement
from rascnet.placement.timeline.interval import TIMELINE_KEYS
from rascnet.scenario.failures import FAILURES
from rascnet.scenario.raw_results import INTERRUPTED
from rascnet.specs import Spec
from rascnet.study.controlled import ControlledExperiment
from rascnet.study.experiment import (
    EXPERIMENTS,
    INPUTS_DIGEST,
    Metric,
    ResultRows,
    SpecLocation,
)
from rascnet.study.worker import PROGRESS
from rascnet.units import MIN_RATE_BPS
from rascnet.workload.base import WORKLOADS

if TYPE_CHECKING:
    from rascnet.figures.figure import PanelFigure

_KEY_PREFIX = re.compile(r"[\w\s-]+=")
_REFERENCE_CONTEXT = "the default is derived from the reference point"
_FIGURE_COLUMNS = {
    "acceptance": ("acceptance", "Acceptance"),
    "resource-hours": ("resource_hours_acceptance", "Acceptance by resource-hours"),
    "remote-share": ("remote_share", "Remote share"),
    "cost": ("cost", "Cost"),
    "imbalance": ("imbalance", "Imbalance"),
    "memory-p99": ("memory_p99_us", "Remote memory, p99 (us)"),
}
_MEMORY_P99 = Metric.from_class_latency("memory", "p99", has_ratio=True)
_ACCEPTANCE_METRICS = (
    Metric("accepted", "accepted", total_column="requests"),
    Metric("acceptance", "by count", unit="%"),
    Metric(
        "resource_hours_acceptance",
        "by resource-hours",
        unit="%",
        note="by resource-hours: accepted over requested amount x time, for the lowest resource.",
    ),
)
_REMOTE_SHARE_COLUMN = re.compile(r"usage\.(.+)\.remote_share")
_ITERATION_COLUMN = re.compile(r"jobs\.(.+)\.iteration_ns")
_TIER_COLUMN = re.compile(r"tiers\.(\d+)\.(admission|availability)")


@EXPERIMENTS.add("placement")
class PlacementExperiment(Placement, ControlledExperiment):
    """A placement of requests on a fabric's resources."""

    alternative_keys: ClassVar = ("topology", "stack", "policy")
    metrics: ClassVar = (
        Metric("cost", "cost", has_ratio=True),
        Metric("power_w", "power", unit=" W"),
        Metric("availability", "availability", unit="%"),
        Metric("lost", "lost"),
        Metric("worst_risk_ppm", "worst risk", unit=" ppm"),
        _MEMORY_P99,
        *(
            Metric.from_class_latency(name, "p99", has_interval=False)
            for name in ("storage", "device", "group", "migration")
        ),
        Metric("limits_held", "limits held", total_column="wire_limited"),
        Metric("imbalance", "imbalance"),
        Metric("makespan", "makespan", has_ratio=True),
        Metric("skew", "skew"),
    )
    shared_inputs_name: ClassVar[str] = "requests"
    literal_none_fields: ClassVar = ("failures",)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _convert_to_specs(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Return `values` with each bare KEY=VALUE list as an unnamed spec, for `--vary`."""
        if values.get("simulate") in (True, "true") or values.get("timeline"):
            values = {"wire": ","} | values
        if values.get("simulate") == "false":  # Only a varied value is a string.
            if wire := str(values.get("wire") or "").strip(","):
                raise InputError(
                    f"simulate=false has no effect, because --wire {wire} implies --simulate. "
                    "Remove one of them"
                )
            values = values | {"wire": None}
        if any(map(values.get, ("failures", "fail", "timeline"))) and not values.get("migration"):
            values = values | {"migration": ","}
        texts = {
            key: str(values.get(key))
            for key in ("failures", "migration", "wire", "timeline", *TOTAL_KEYS)
        }
        return values | {key: f",{text}" for key, text in texts.items() if _KEY_PREFIX.match(text)}

    def list_specs(self) -> list[SpecLocation]:
        specs = []
        for key, registry in REGISTRIES_BY_OPTION.items():
            if text := getattr(self, key):
                scheme = self.create_scheme(key)
                with add_error_context(key):
                    location = SpecLocation.from_spec(key, text, registry)
                extra_keys = getattr(scheme, getattr(scheme, "extra_keys_field", ""), {})
                suffixes = (SCALE_SUFFIX,) if key == "resources" else ()
                specs.append(
                    location._replace(keys={*location.keys, *extra_keys}, key_suffixes=suffixes)
                )
        stack = SpecLocation.from_stack(self.stack, self.build_scenario().mtu_bytes)
        if self.wire or self.workload:
            specs.append(stack)
        if self.wire:
            specs.append(SpecLocation(("wire",), "wire", WireParameters.model_fields))
        with add_error_context("workload"):
            for index, text in enumerate(self.workload):
                specs.append(SpecLocation.from_spec("workload", text, WORKLOADS, index))
        if self.failures:
            specs.append(SpecLocation(("failures",), "failures", Failures.model_fields))
        for key in TOTAL_KEYS:
            if text := getattr(self, key):
                with add_error_context(key):
                    items = {*FABRIC_ITEMS, *parse_unit_rates(text)}
                specs.append(SpecLocation((key,), key, items))
        if self.timeline:
            specs.append(SpecLocation(("timeline",), "timeline", TIMELINE_KEYS))
        if self.migration:
            keys = MigrationParameters.model_fields
            specs.append(SpecLocation(("migration",), "migration", keys))
        for index, text in enumerate(self.fail):
            specs.append(SpecLocation.from_spec("fail", text, FAILURES, index))
        return specs

    def check_specs(self) -> None:
        self.list_specs()
        self.parse_wire()

    def get_demand_settings(
        self, experiments: Sequence[Self], varied_fields: Collection[str]
    ) -> dict[str, Any]:
        """Return the reference point's `load_capacity` and `unstated`, if they would vary."""
        settings: dict[str, Any] = {}
        if {"resources", "topology"} & {*varied_fields} and any(
            each.requests and not each.load_capacity and each.create_scheme("requests").load
            for each in experiments
        ):
            with add_error_context("load_capacity"), add_error_context(_REFERENCE_CONTEXT):
                capacity = self._build_reference_hardware().total_capacity
            settings["load_capacity"] = format_load_capacity(capacity)
        if {"link", "topology"} & {*varied_fields} and any(
            each._uses_default_unstated() for each in experiments
        ):
            with add_error_context("wire"), add_error_context(f"unstated: {_REFERENCE_CONTEXT}"):
                rate_bps = self._build_reference_hardware().default_traffic_bps
            settings["unstated"] = f"{max(rate_bps, MIN_RATE_BPS):.0f}bps"
        return settings

    def with_demand_settings(self, settings: dict[str, Any]) -> Self:
        update = {"load_capacity": self.load_capacity or settings.get("load_capacity")}
        if "unstated" in settings and self._uses_default_unstated():
            wire = Spec.parse(f",{self.wire}").with_options({"unstated": settings["unstated"]})
            update["wire"] = str(Spec("", wire.options))
        return self.model_copy(update=update)

    def _build_reference_hardware(self) -> Hardware:
        return self.build_hardware(create_stream_rng(self.seed, "resources"))

    def _uses_default_unstated(self) -> bool:
        wire = self.parse_wire()
        return wire is not None and wire.unstated is None

    def execute(self, directory: Path) -> dict[str, Any]:
        result = run_placement(self, PROGRESS.get())
        if result.summary.get("cause") == INTERRUPTED:
            raise KeyboardInterrupt
        result.summary["notes"] += self.list_plot_notes(plot=False)
        result.save(directory, plot=False)
        summary = {
            key: result.summary[key] for key in result.summary if key not in ("format", "front")
        }
        if (reliability := summary.get("min_reliability")) is not None:
            summary["worst_risk_ppm"] = 1e6 * (1 - reliability)
        if summary.get("wire", {}).get("limited"):
            summary["limits_held"] = summary["wire"]["held"]
        return summary | {INPUTS_DIGEST: digest_requests(result.report.problem)}

    @classmethod
    def select_metrics(cls, rows: ResultRows) -> Sequence[Metric]:
        """Return each job, acceptance, each non-zero remote share and each tier, then `metrics`."""
        iterations, remote_shares, tiers = [], [], []
        for column in dict.fromkeys(name for row in rows for name in row):
            if match := _ITERATION_COLUMN.fullmatch(column):
                iterations.append(Metric(column, f"{match[1]} iteration", has_ratio=True))
            if match := _TIER_COLUMN.fullmatch(column):
                tiers.append(Metric(column, f"tier {match[1]} {match[2]}", unit="%"))
            match = _REMOTE_SHARE_COLUMN.fullmatch(column)
            if match and any(row.get(column) for row in rows):
                remote_shares.append(Metric(column, f"{match[1]} remote", unit="%"))
        return [*iterations, *_ACCEPTANCE_METRICS, *remote_shares, *tiers, *cls.metrics]

    @classmethod
    def list_remarks(cls, rows: ResultRows) -> list[str]:
        missed_tiers = dict.fromkeys(
            column.split(".")[1]
            for row in rows
            for column, value in row.items()
            if re.fullmatch(r"tiers\.\d+\.met", column) and value is False
        )
        return [f"SLO missed in tier {', '.join(missed_tiers)}"] if missed_tiers else []

    @classmethod
    def draw_figures(
        cls, directory: Path, results: pl.DataFrame, varied_keys: Sequence[str]
    ) -> Iterable[tuple[str, str, "PanelFigure"]]:
        from rascnet.figures.placement import draw_mean_lines

        x_key, table = add_line_labels(results, varied_keys)
        if (p99 := _MEMORY_P99.column) in table:
            table = table.with_columns(memory_p99_us=pl.col(p99).cast(pl.Float64) / 1000)
        jobs = filter(None, map(_ITERATION_COLUMN.fullmatch, table.columns))
        for number, job in enumerate(jobs, 1):
            title = f"Iteration time of {job[1]} (ms)"
            times = table.with_columns(iteration_ms=table[job[0]].cast(pl.Float64) / 1e6)
            figure = draw_mean_lines(times, "line", x_key, "iteration_ms", x_key, title)
            yield f"iteration-{number}", title, figure
        for stem, (column, title) in _FIGURE_COLUMNS.items():
            if column in table and (column != "remote_share" or table[column].sum()):
                yield stem, title, draw_mean_lines(table, "line", x_key, column, x_key, title)


def add_line_labels(results: pl.DataFrame, varied_keys: Sequence[str]) -> tuple[str, pl.DataFrame]:
    """Return the key for the x axis, and `results` with a column `line` of the other keys."""
    keys = [*varied_keys, "policy", "topology", "stack"]
    labels = [key for key in keys[1:] if key in results and results[key].n_unique() > 1]
    line = pl.concat_str(labels or [pl.lit("")], separator=", ")
    return keys[0], results.with_columns(line=line)


def digest_requests(problem: Problem) -> str:
    """Return a digest of the times and demands. Resources that no request demands are omitted."""
    requests, digest = problem.requests, hashlib.sha256()
    demanded = sorted(name for name in problem.hardware.resources if requests[name].sum())
    for name in ("start_s", "end_s", *demanded):
        digest.update(requests[name].to_numpy().tobytes())
    return f"x{digest.hexdigest()[:15]}"
