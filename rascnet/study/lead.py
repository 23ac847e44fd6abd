"""The answer with which a study's report begins: the verdicts, or else the metric in question."""

import re
from typing import NamedTuple

from rascnet.io.text_table import TextTable
from rascnet.study.experiment import Metric
from rascnet.study.table import ComparisonTable, format_cell
from rascnet.study.verdicts import Verdict, format_verdicts

_LEAD_PATTERNS = (r".*\.iteration_ns", "saving", "acceptance", ".*_p99_ns", ".*")
"""The columns that a study is usually about, in order of preference."""


class Lead(NamedTuple):
    headline: str
    table: TextTable
    row_classes: list[str]
    """For each row of `table`, "pass" or "fail". Empty if the study has no requirement."""


def select_lead_metric(table: ComparisonTable) -> Metric | None:
    """Return the first requested metric, or else the first that `_LEAD_PATTERNS` match."""
    patterns = [*(re.escape(metric.column) for metric in table.requested_metrics), *_LEAD_PATTERNS]
    matches = (m for pattern in patterns for m in table.metrics if re.fullmatch(pattern, m.column))
    return next(matches, None)


def summarise_verdicts(table: ComparisonTable, verdicts: list[list[Verdict]]) -> Lead:
    passed_count = sum(all(verdict.has_passed for verdict in row) for row in verdicts)
    requirements = " and ".join(table.study.require)
    subject = f"{table.study.find.key} ranges" if table.study.find else "configurations"
    headline = f"{requirements}: met in {passed_count:,} of {len(verdicts):,} {subject}"
    flat = [verdict for row in verdicts for verdict in row]
    classes = ["pass" if verdict.has_passed else "fail" for verdict in flat]
    return Lead(headline, format_verdicts(table.keys, flat, len(table.rows[0].runs)), classes)


def summarise_metric(table: ComparisonTable, metric: Metric) -> Lead:
    """Return the rows of `table` with only `metric`, below its lowest and highest mean."""
    rows = [row for row in table.rows if metric.column in row.means]
    rows.sort(key=lambda row: row.means[metric.column].mean)
    ends = [
        f"{format_cell(row, metric)} ({', '.join(row.labels[key] for key in table.keys)})"
        for row in rows[:1] + rows[1:][-1:]
    ]
    headline = metric.heading
    if len(rows) == len(table.rows):  # Otherwise a lower bound may be the highest.
        headline += f": {' to '.join(ends)}"
    return Lead(headline, table.format_metrics([metric]), [])
