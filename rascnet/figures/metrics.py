"""The metric that a figure's `--statistic`, `--quantity` and `--class` select, and its values."""

import re
from typing import NamedTuple

import polars as pl

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.figures.quantities import (
    Quantity,
    choose_time_unit,
    create_time_quantity,
    create_unit_quantity,
)
from rascnet.figures.runs import Runs
from rascnet.metrics.columns import find_column
from rascnet.metrics.names import (
    QUANTITIES,
    MetricName,
    format_statistic,
    is_metric_name,
    parse_metrics,
)

_COLUMN_TITLES = {"paused_ns": "pause time, all links", "completion_ns": "completion time"}


class RunValues(NamedTuple):
    """A metric's value in each run."""

    column: str
    title: str
    values: pl.Series
    """Null where the metric is undefined, and a lower bound where `is_lower_bound`."""
    is_lower_bound: pl.Series


def parse_figure_metrics(text: str, class_name: str | None) -> list[MetricName]:
    """Return the metric `text`, or one per size bin, restricted to `class_name` if given."""
    with add_error_context("statistic"):
        metrics = parse_metrics([text])
        if class_name is None:
            return metrics
        if metrics[0].class_name is not None:
            raise InputError(f'"{text}" already names a class. Remove --class {class_name}')
        return parse_metrics([f"classes.{class_name}.{text}"])


def parse_quantity(text: str, class_name: str | None) -> MetricName:
    """Return a metric whose distribution is `text`, of the form QUANTITY[@SELECTOR]."""
    name, at_sign, selector = text.strip().partition("@")
    with add_error_context("quantity"):
        if name.lower() not in QUANTITIES:
            raise create_unknown_name_error("quantity", name, QUANTITIES)
        prefix = "" if class_name is None else f"classes.{class_name}."
        return _get_single_metric(parse_metrics([f"{prefix}{name}_max{at_sign}{selector}"]))


def names_quantity(text: str) -> bool:
    """Return True if the metric `text` spells out its quantity, as `fct_p99` does."""
    return re.search(rf"(?i)(^|\.)({'|'.join(QUANTITIES)})_", text) is not None


def _get_single_metric(metrics: list[MetricName]) -> MetricName:
    if len(metrics) > 1:
        raise InputError(
            f"this figure shows one size bin, not {len(metrics)}. Specify one, as in @1kB..1MB, "
            "or draw the figure slowdown"
        )
    return metrics[0]


def format_metric_title(metric: MetricName, has_statistic: bool = True) -> str:
    """Return an axis label such as `Bulk slowdown, p99, 1kB to 1MB`."""
    subject = " ".join(filter(None, (metric.class_name, QUANTITIES[metric.quantity].title)))
    parts = [subject, format_statistic(metric.statistic)] if has_statistic else [subject]
    if metric.selector:
        low, dots, high = metric.selector.partition("..")
        sizes = f"{low} to {high}" if low and high else f"over {low}" if low else f"up to {high}"
        parts.append(sizes if dots else "busiest link" if low.isalpha() else f"link {low}")
    return ", ".join(parts)


def create_metric_quantity(column: str, title: str, max_value: float) -> Quantity:
    """Return the quantity of an axis for values of the results.csv `column` up to `max_value`."""
    label = title[:1].upper() + title[1:]
    if column.endswith("_ns"):
        return create_time_quantity(label, choose_time_unit(max_value)[0])
    if column.endswith("_packets"):
        return create_unit_quantity(f"{label} (packets)", "p")
    if column.endswith("_gbps"):
        return create_unit_quantity(f"{label} (Gb/s)", "Gbps")
    return Quantity(label)


def collect_values(runs: Runs, text: str, class_name: str | None) -> RunValues:
    """Return each run's value of `text`: a metric, or a numeric column of results.csv."""
    if not is_metric_name(text):
        return _read_column(runs, text if class_name is None else f"{class_name}.{text}")
    metric = _get_single_metric(parse_figure_metrics(text, class_name))
    if metric == MetricName(metric.statistic) and runs.has_only_clients:
        metric = MetricName(metric.statistic, "latency", runs.client_classes[0])
    exact, bounds = (_get_floats(runs, name) for name in (metric.column, metric.lower_bound_column))
    if exact.fill_null(bounds).has_nulls():
        exact, bounds = _measure_runs(runs, metric)
    title = format_metric_title(metric)
    return RunValues(metric.column, title, exact.fill_null(bounds), exact.is_null())


def _get_floats(runs: Runs, column: str) -> pl.Series:
    missing = pl.Series([None] * len(runs.table))
    return runs.table.get_column(column, default=missing).cast(pl.Float64)


def _read_column(runs: Runs, name: str) -> RunValues:
    numeric = [column.name for column in runs.table if column.dtype != pl.String]
    with add_error_context("statistic"):
        column = find_column(name, numeric)
    words = re.sub(r"^classes\.|_(ns|packets|gbps)$", "", column)
    values = _get_floats(runs, column)
    title = _COLUMN_TITLES.get(column, re.sub(r"[._]", " ", words))
    return RunValues(column, title, values, pl.repeat(False, len(values), eager=True))


def _measure_runs(runs: Runs, metric: MetricName) -> tuple[pl.Series, pl.Series]:
    """Return each run's value and lower bound. Both are null in a run that lacks the class."""
    pairs, errors = [], []
    for run in runs.table["run"]:
        result = runs.load_run(run)
        try:
            pairs.append(result.compute_metric(metric)[:2])
        except InputError as error:
            pairs.append((None, None))
            errors.append(error)
    if len(errors) == len(pairs):
        raise errors[0].with_context("statistic")
    exact, bounds = (pl.Series(values, dtype=pl.Float64) for values in zip(*pairs, strict=True))
    return exact, bounds
