"""A study's comparison table: one row per grid point, as numbers and as formatted text."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rascnet.estimates import Estimate, estimate_mean, estimate_paired_ratio
from rascnet.io.text_table import TextTable, format_number, format_percentage, list_footnotes
from rascnet.study.definition import Study
from rascnet.study.experiment import INPUTS_DIGEST, Metric
from rascnet.study.requested_metrics import list_requested_metrics
from rascnet.study.runs import Run
from rascnet.units import PS_PER_UNIT, select_time_unit


@dataclass(frozen=True)
class Row:
    runs: list[Run]
    """One run per seed."""
    means: dict[str, Estimate]
    """The mean of each column for which every seed has a value."""
    lower_bounds: dict[str, float]
    """Lower bounds on the missing means, by column."""
    ratios: dict[str, Estimate]
    remarks: list[str]

    @property
    def labels(self) -> dict[str, str]:
        return self.runs[0].labels

    def to_json(self) -> dict[str, Any]:
        return self.labels | {
            "seeds": len(self.runs),
            "means": {column: mean._asdict() for column, mean in self.means.items()},
            "at_least": self.lower_bounds,
            "ratios": {column: ratio._asdict() for column, ratio in self.ratios.items()},
            "remarks": self.remarks,
        }


class ComparisonTable:
    def __init__(self, study: Study, groups: Sequence[list[Run]]) -> None:
        """Aggregate `groups`, each of which contains the runs of one grid point."""
        self.study = study
        self._completed_runs = [run for runs in groups for run in runs if run.summary]
        self._groups = {self._get_coordinates(runs[0].labels): runs for runs in groups}
        self._baseline = {
            a.key: a.labels[study.baseline[a.key]] for a in study.axes if a.key in study.baseline
        }
        results = [run.metrics for run in self._completed_runs]
        self.requested_metrics = list_requested_metrics(study, self._completed_runs)
        """The metrics of `statistic` and `require`. They are also in `metrics`."""
        self.extra_notes: list[str] = []
        candidates = {metric.column: metric for metric in study.kind.select_metrics(results)}
        added = [metric for metric in self.requested_metrics if metric.column not in candidates]
        self.metrics = [
            metric
            for metric in (*added, *candidates.values())
            if any(
                result.get(column) is not None
                for result in results
                for column in (metric.column, metric.lower_bound_column or "")
            )
        ]
        self.rows = [self._build_row(runs) for runs in groups]
        varied_keys = [axis.key for axis in study.axes if len(axis.values) > 1]
        self.keys = varied_keys or list(study.kind.alternative_keys[-1:])
        self.keys += study.keys[len(study.axes) :]

    def mark_boundaries(self, outcomes: Sequence[str], values: Sequence[float | None]) -> None:
        """Add a search's `outcomes` to the rows, and use ratios of the boundary `values`."""
        coordinates = (self._get_coordinates(row.labels) for row in self.rows)
        boundaries = dict(zip(coordinates, values, strict=True))
        for row, outcome, value in zip(self.rows, outcomes, values, strict=True):
            row.remarks.insert(0, outcome)
            row.ratios.clear()
            baseline_value = boundaries[self._get_coordinates(row.labels | self._baseline)]
            if self._baseline and value and baseline_value:
                row.ratios[self.keys[-1]] = Estimate(value / baseline_value)

    def format_metrics(self, metrics: Sequence[Metric] | None = None) -> TextTable:
        """Return the table with `metrics`, or by default with all."""

        def format_ratios(column: str) -> list[tuple[str, list[str]]]:
            if not any(column in row.ratios for row in self.rows):
                return []
            return [("ratio", [_format_ratio(row.ratios.get(column)) for row in self.rows])]

        shown_keys = (*self.keys, self.study.kind.alternative_keys[-1])
        label_keys = [key for key in self.study.keys if key in shown_keys]
        columns = [(key, [row.labels[key] for row in self.rows]) for key in label_keys]
        columns += format_ratios(self.keys[-1]) if self.study.find else []
        for metric in metrics or self.metrics:
            columns.append((metric.heading, [format_cell(row, metric) for row in self.rows]))
            columns += format_ratios(metric.column)
        if any(row.remarks for row in self.rows):
            columns.append(("remarks", ["; ".join(row.remarks) for row in self.rows]))
        rows = [list(cells) for cells in zip(*(cells for _, cells in columns), strict=True)]
        return TextTable([heading for heading, _ in columns], rows, len(label_keys))

    def format_costs(self) -> TextTable | None:
        """Return one row per distinct fabric, labelled with the keys that affect its cost."""
        metrics = self.study.kind.cost_metrics
        costs = [
            (run.labels, tuple(format_number(run.metrics[metric.column]) for metric in metrics))
            for run in self._completed_runs
            if run.seed == self.study.seeds[0]
        ]
        if not (metrics and costs):
            return None
        keys = list(self.study.keys)
        for key in reversed(keys[1:]):
            other_keys = [other for other in keys if other != key]
            projected = [(tuple(map(labels.get, other_keys)), cells) for labels, cells in costs]
            if len(set(projected)) == len(dict(projected)):
                keys = other_keys
        rows = dict.fromkeys((*(labels[key] for key in keys), *cells) for labels, cells in costs)
        return TextTable([*keys, *(m.heading for m in metrics)], [*map(list, rows)], len(keys))

    def list_notes(self) -> list[str]:
        study, notes = self.study, []
        cells = [format_cell(row, metric) for row in self.rows for metric in self.metrics]
        if (seed_count := len(self.rows[0].runs)) > 1:
            notes.append(f"Means of {seed_count} seeds, ± their 95% confidence intervals.")
        notes += self.extra_notes
        if self._baseline:
            names = ", ".join(f"{key} {label}" for key, label in self._baseline.items())
            notes.append(
                f"Ratios are relative to {names}{'' if study.find else ', paired by seed'}."
            )
        notes += list_footnotes(cells, study.kind.shared_inputs_name)
        notes += [metric.note for metric in self.metrics if metric.note]
        if keys := " and ".join(filter(self._has_unequal_inputs, study.kind.alternative_keys)):
            notes.append(f"The {study.kind.shared_inputs_name} differ from one {keys} to another.")
        return notes

    def _has_unequal_inputs(self, key: str) -> bool:
        """Return True if any runs that differ only in `key` have different input digests."""
        digests = defaultdict(set)
        for run in self._completed_runs:
            coordinates = run.seed, *(label for name, label in run.labels.items() if name != key)
            digests[coordinates].add(run.summary.get(INPUTS_DIGEST))
        return any(len(group) > 1 for group in digests.values())

    def _get_coordinates(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(labels[axis.key] for axis in self.study.axes)

    def _build_row(self, runs: list[Run]) -> Row:
        baseline_runs = self._groups[self._get_coordinates(runs[0].labels | self._baseline)]
        means, lower_bounds, ratios = {}, {}, {}
        for metric in self.metrics:
            if samples := _collect_samples(runs, metric.column):
                means[metric.column] = estimate_mean(samples)
                baselines = _collect_samples(baseline_runs, metric.column) if self._baseline else []
                if metric.has_ratio and baselines and min(*samples, *baselines) > 0:
                    ratios[metric.column] = estimate_paired_ratio(samples, baselines)
            elif samples := _collect_samples(runs, metric.lower_bound_column):
                lower_bounds[metric.column] = estimate_mean(samples).mean
        remarks = self.study.kind.list_remarks([run.metrics for run in runs if run.summary])
        for status, count in (
            ("failed", sum(bool(run.error) for run in runs)),
            ("incomplete", sum(bool(run.summary.get("partial")) for run in runs)),
        ):
            if count:
                subject = f"{count} of {len(runs)} runs" if len(runs) > 1 else "run"
                remarks.append(f"{subject} {status}")
        return Row(runs, means, lower_bounds, ratios, remarks)


def _collect_samples(runs: Sequence[Run], column: str | None) -> list[Any]:
    """Return each run's value of `column`, or an empty list if any run has none."""
    samples = [run.metrics.get(column or "") for run in runs]
    return [] if None in samples else samples


def format_cell(row: Row, metric: Metric) -> str:
    if metric.total_column:
        counts = [_collect_samples(row.runs, name) for name in (metric.column, metric.total_column)]
        return "/".join(f"{sum(samples):,}" for samples in counts) if all(counts) else "-"
    results = [run.metrics for run in row.runs if run.summary]
    mark = "*" if metric.is_undersampled and any(map(metric.is_undersampled, results)) else ""
    if metric.column in row.lower_bounds:
        return ">" + _format_estimate(Estimate(row.lower_bounds[metric.column]), metric) + mark
    mean = row.means.get(metric.column)
    return _format_estimate(mean, metric) + mark if mean else "-"


def _format_estimate(value: Estimate, metric: Metric) -> str:
    scale, unit = (100.0 if metric.unit == "%" else 1.0), metric.unit
    if metric.column.endswith("_ns"):
        time_unit = select_time_unit(1000 * value.mean)
        scale, unit = 1000 / PS_PER_UNIT[time_unit], f" {time_unit}"
    mean, half_width = scale * value.mean, scale * ((value.high or value.mean) - value.mean)
    if half_width <= 1e-9 * abs(mean) or not metric.has_interval:
        return format_percentage(value.mean) if unit == "%" else format_number(mean) + unit
    digits = 3 if half_width > abs(mean) / 100 else 4
    decimals = max(0, digits - 1 - math.floor(math.log10(max(abs(mean), half_width))))
    if unit == "%":  # Availabilities differ only in their last digits.
        decimals = max(decimals, -math.floor(math.log10(half_width)))
    return f"{mean:,.{decimals}f} ±{half_width:,.{decimals}f}{unit}"


def _format_ratio(ratio: Estimate | None) -> str:
    if ratio is None:
        return "-"
    if ratio.low is None or ratio.low == ratio.high:
        return f"{ratio.mean:.3g}"
    return f"{ratio.mean:.3g} ({ratio.low:.3g}-{ratio.high:.3g})"
