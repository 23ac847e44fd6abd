"""Flatten a run's summary to its row of results.csv."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rascnet.errors import create_unknown_name_error
from rascnet.metrics.names import parse_metric


def flatten_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scalars in `summary`, named like `fct_p99_ns` or `classes.NAME.latency_p99_ns`."""
    columns = dict(_iterate_scalars(summary))
    if "warnings" in summary:
        codes = dict.fromkeys(warning["code"] for warning in summary["warnings"])
        columns["warnings"] = " ".join(codes)
    for entry in summary.get("statistics", ()):
        metric = parse_metric(entry["metric"])
        columns[metric.column] = entry["value"]
        columns[metric.lower_bound_column] = entry["at_least"]
        columns[metric.sample_count_column] = entry["sample_count"]
    return columns


def find_column(name: str, columns: Collection[str]) -> str:
    """Return the one of `columns` that `name` denotes. It may omit `classes.` and `_ns`."""
    stem = re.sub(r"^(\w+)_ns\.(\w+)$", r"\1_\2_ns", name)
    for pattern in ("{}", "{}_ns", "fct_{}_ns", "classes.{}", "classes.{}_ns"):
        if (column := pattern.format(stem)) in columns:
            return column
    candidates = (column for column in columns if ("." in column) == ("." in name))
    raise create_unknown_name_error("metric", name, candidates)


def _iterate_scalars(summary: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in summary.items():
        if not isinstance(value, Mapping):
            if not isinstance(value, list):
                yield name, value
            continue
        unit = next((unit for unit in ("_ns", "_packets") if name.endswith(unit)), "")
        for key, inner in value.items():
            if isinstance(inner, Mapping):
                yield from ((f"{name}.{key}.{k}", v) for k, v in _iterate_scalars(inner))
            elif not isinstance(inner, list):
                yield f"{name.removesuffix(unit)}_{key}{unit}", inner
