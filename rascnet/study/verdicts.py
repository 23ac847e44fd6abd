"""Whether each row of a study passes its requirements, and by what margin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rascnet.io.text_table import TextTable, format_number
from rascnet.metrics.names import MetricName
from rascnet.study.requested_metrics import Requirement
from rascnet.study.table import ComparisonTable, Row
from rascnet.units import format_time


class Verdict(NamedTuple):
    """The outcome of one requirement in one row. Every seed must satisfy it."""

    labels: dict[str, str]
    requirement: Requirement
    column: str
    limit: float | None
    """The limit in the unit of `column`. None if every run of the row failed."""
    worst: float | None
    """The value of the worst seed. None if any seed has no value."""
    at_least: float | None
    """Where `worst` is None, the largest lower bound of any seed."""
    has_passed: bool

    @property
    def margin(self) -> float | None:
        """The distance from `worst` to `limit`, relative to `limit`. Negative beyond the limit."""
        if self.worst is None or not self.limit:
            return None
        is_upper_limit = self.requirement.operator.startswith("<")
        distance = self.limit - self.worst if is_upper_limit else self.worst - self.limit
        return distance / abs(self.limit)

    def to_json(self) -> dict[str, Any]:
        return {
            "point": self.labels,
            "requirement": "".join(self.requirement),
            "metric": self.column,
            "limit": self.limit,
            "worst": self.worst,
            "margin": self.margin,
            "passed": self.has_passed,
        }

    def format_cells(self) -> list[str]:
        """Return the worst value, the margin and the outcome."""
        worst = "-" if self.at_least is None else f">{self._format_value(self.at_least)}"
        return [
            worst if self.worst is None else self._format_value(self.worst),
            "-" if self.margin is None else f"{self.margin:+,.1%}",
            "pass" if self.has_passed else "fail",
        ]

    def _format_value(self, value: float) -> str:
        return format_time(1000 * value) if self.column.endswith("_ns") else format_number(value)


def judge_rows(table: ComparisonTable) -> list[list[Verdict]]:
    """Return, for each row of `table`, one verdict per requirement of its study."""
    requirements = [Requirement.parse(text) for text in table.study.require]
    return [[_judge_row(row, each) for each in requirements] for row in table.rows]


def _judge_row(row: Row, requirement: Requirement) -> Verdict:
    runs = [run for run in row.runs if run.summary]
    if not runs:
        return Verdict(row.labels, requirement, requirement.metric, None, None, None, False)
    columns, values, limits = zip(*map(requirement.measure, runs), strict=True)
    select_worst = max if requirement.operator.startswith("<") else min
    is_complete = not any(run.failure_reason for run in row.runs)
    worst = select_worst(values) if is_complete and None not in values else None
    name: MetricName | None = requirement.name
    bounds = [run.metrics.get(name.lower_bound_column) for run in runs] if name else []
    at_least = max(filter(None, bounds), default=None) if select_worst is max else None
    has_passed = is_complete and all(map(requirement.is_satisfied, runs))
    return Verdict(row.labels, requirement, columns[0], limits[0], worst, at_least, has_passed)


def format_verdicts(keys: Sequence[str], verdicts: Sequence[Verdict], seed_count: int) -> TextTable:
    """Return one row for each of `verdicts`, labelled with its values of `keys`."""
    has_several = len({verdict.requirement for verdict in verdicts}) > 1
    label_headings = [*keys, "requirement"] if has_several else list(keys)
    rows = []
    for verdict in verdicts:
        labels = verdict.labels | {"requirement": "".join(verdict.requirement)}
        rows.append([*(labels[key] for key in label_headings), *verdict.format_cells()])
    value_heading = "worst seed" if seed_count > 1 else "value"
    return TextTable(
        [*label_headings, value_heading, "margin", "verdict"], rows, len(label_headings)
    )
