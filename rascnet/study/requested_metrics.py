"""The metrics of a study's `statistic` and `require`. They are computed from each saved run."""

import itertools
import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from rascnet.errors import InputError, add_error_context
from rascnet.io.cells import parse_number
from rascnet.metrics.columns import find_column, flatten_summary
from rascnet.metrics.names import (
    MetricName,
    include_client_classes,
    is_metric_name,
    parse_metric,
    parse_metrics,
)
from rascnet.results.warnings.measurement import check_requested_statistics
from rascnet.study.definition import Study
from rascnet.study.experiment import Metric
from rascnet.study.runs import Run
from rascnet.units import parse_time

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Requirement(NamedTuple):
    metric: str
    operator: str
    limit: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([^<>]+?)\s*([<>]=?)\s*([^<>]+?)\s*", text)
        if not match:
            reason = f"\"{text}\" is not of the form 'METRIC<LIMIT' or 'METRIC>LIMIT'"
            raise InputError(reason, option="require")
        return cls(*match.groups())

    @property
    def name(self) -> MetricName | None:
        """The parsed `metric`, or None if it is another column, such as `drops`."""
        with add_error_context("require"):
            return parse_metric(self.metric) if is_metric_name(self.metric) else None

    def measure(self, run: Run) -> tuple[str, float | None, float]:
        """Return the metric's column, its value in `run`, and the limit in the column's unit."""
        name = self.name
        with add_error_context("require"):
            column = name.column if name else _find_numeric_column(self.metric, run.metrics)
            if column.startswith("fct_") and not run.metrics["flows"]:
                raise InputError(
                    f"{self.metric} is undefined for a run with no flows. "
                    "Narrow the range, or for clients use CLASS.latency_p99"
                )
            return column, run.metrics[column], self._parse_limit(column)

    def is_satisfied(self, run: Run) -> bool:
        """Return True if `run` meets the limit. A null metric, such as a censored p99, does not."""
        _, value, limit = self.measure(run)
        return value is not None and bool(_OPERATORS[self.operator](value, limit))

    def _parse_limit(self, column: str) -> float:
        if column.endswith("_ns") and not ("_ns" in self.metric and self.limit[-1].isdigit()):
            return parse_time(self.limit) / 1000
        return float(parse_number(self.limit.removesuffix("p" if "_packets" in column else "")))


def _find_numeric_column(name: str, columns: Mapping[str, Any]) -> str:
    return find_column(name, [key for key, value in columns.items() if not isinstance(value, str)])


def _list_required_names(study: Study) -> list[MetricName]:
    return [name for text in study.require if (name := Requirement.parse(text).name)]


def add_requested_statistics(
    study: Study, summary: dict[str, Any], directory: Path
) -> dict[str, Any]:
    """Return `summary` with the requested metrics of `study`, for the run saved in `directory`."""
    if not (study.statistics or study.require):
        return summary
    columns, entries = flatten_summary(summary), list[dict[str, Any]]()
    names_by_option = {
        "statistic": include_client_classes(parse_metrics(study.statistics), summary),
        "require": [name for name in _list_required_names(study) if name.column not in columns],
    }
    for option, names in names_by_option.items():
        with add_error_context(option):
            entries += study.kind.compute_statistics(directory, names) if names else []
            known = columns | {entry["metric"]: entry["value"] for entry in entries}
            for name in names:
                _find_numeric_column(name.column, known)  # Raises if the run cannot have it.
    if not entries:
        return summary
    summary = summary | {"statistics": entries}
    messages = itertools.islice(check_requested_statistics(summary), 1)
    added = [{"code": "undersampled", "message": message} for message in messages]
    return summary | {"warnings": [*added, *summary["warnings"]]}


def list_requested_metrics(study: Study, runs: Sequence[Run]) -> list[Metric]:
    """Return the table's columns for the requested metrics of `study`, whose results are `runs`."""
    statistics = parse_metrics(study.statistics)
    names = [name for run in runs for name in include_client_classes(statistics, run.summary)]
    return list(map(Metric.from_name, dict.fromkeys([*_list_required_names(study), *names])))
