"""The runs of a figure, and their grouping into panels and curves."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.io.labels import add_label_columns, format_key_value, get_label_column
from rascnet.metrics.distribution import Distribution, Measurement
from rascnet.metrics.names import MetricName
from rascnet.topology.model import Topology

ALTERNATIVE_KEYS = ("topology", "stack")
_UNPREFIXED_KEYS = (*ALTERNATIVE_KEYS, "workload", "folder")
MAX_CURVES = 24
MAX_PANELS = 12


class RunTables(Protocol):
    """The members of a `Result` that figures read."""

    @property
    def flows(self) -> pl.DataFrame: ...
    @property
    def links(self) -> pl.DataFrame: ...
    @property
    def latencies(self) -> pl.DataFrame | None: ...
    @property
    def samples(self) -> Mapping[str, pl.DataFrame]: ...
    @property
    def topology(self) -> Topology: ...
    def get_distribution(self, metric: MetricName) -> Distribution: ...
    def compute_metric(self, metric: MetricName) -> Measurement: ...


@dataclass(frozen=True)
class Runs:
    table: pl.DataFrame
    """One row per run, with the columns of results.csv."""
    varied_keys: Sequence[str]
    load_run: Callable[[str], RunTables]
    """Returns the tables for a value of the column `run`."""
    formatters: Mapping[str, Callable[[str], str]] = field(default_factory=dict)
    """For each key, a function that converts a value to its label."""

    @property
    def keys(self) -> list[str]:
        """The keys, except `seed`, whose values differ between the runs."""
        candidates = dict.fromkeys([*ALTERNATIVE_KEYS, *self.varied_keys])
        return [key for key in candidates if key != "seed" and self.table[key].n_unique() > 1]

    def has_values(self, column: str) -> bool:
        return column in self.table.columns and self.table[column].is_not_null().any()

    def has_warning(self, code: str) -> pl.Series:
        """Return, for each run, whether it has a warning with `code`."""
        return self._get_texts("warnings").str.split(" ").list.contains(code).fill_null(False)

    @property
    def client_classes(self) -> list[str]:
        """The names of the classes that consist of memory or storage clients."""
        return self.find_classes("clients")

    def find_classes(self, key: str) -> list[str]:
        """Return the names of the classes whose summaries have `key`."""
        matches = (re.fullmatch(rf"(?s)classes\.(.+)\.{key}", name) for name in self.table.columns)
        return [match[1] for match in matches if match and self.has_values(match[0])]

    @property
    def has_only_clients(self) -> bool:
        return bool(self.client_classes) and not self.table["flows"].sum()

    def load_first_run(self) -> RunTables:
        return self.load_run(self.table["run"][0])

    def filter_by(self, key: str, value: str) -> Self:
        """Return the runs in which `key` equals `value`, as a number or case-insensitive text."""
        known_keys = [*ALTERNATIVE_KEYS, "seed", *self.varied_keys]
        if key not in known_keys:
            raise create_unknown_name_error("key", key, known_keys)
        texts = self.table[key].cast(pl.String)
        numbers = pl.Series([value]).cast(pl.Float64, strict=False)
        selected = self.table.filter(
            (texts.str.to_lowercase() == value.lower())
            | (texts.cast(pl.Float64, strict=False) == numbers)
            | (self._get_texts(get_label_column(key)) == value)
        )
        if selected.is_empty():
            raise create_unknown_name_error(key, value, texts.drop_nulls().unique())
        return replace(self, table=selected)

    def add_labels(self, labels: Sequence[tuple[str, str]]) -> Self:
        """Return these runs with each (name, spec) of `labels` as the label of that value."""
        keys = (*ALTERNATIVE_KEYS, *self.varied_keys)
        return replace(self, table=add_label_columns(self.table, keys, labels))

    def filter_by_all(self, conditions: Iterable[tuple[str, str]]) -> Self:
        return functools.reduce(lambda runs, pair: runs.filter_by(*pair), conditions, self)

    def split_by_keys(self, keys: Sequence[str]) -> dict[str, Self]:
        """Return the runs for each combination of the values of `keys`, by label."""
        parts = self.table.partition_by(keys) if keys else [self.table]
        return {self._format_label(part, keys): replace(self, table=part) for part in parts}

    def group_into_panels(self, x_key: str | None = None) -> dict[str, dict[str, Self]]:
        """Return the runs by panel title and curve label. `x_key` is not used for grouping."""
        curve_keys, panel_keys = self._partition_keys(x_key)
        if not curve_keys and x_key != "stack":
            curve_keys = ["stack"]
        panels = {
            title: runs.split_by_keys(curve_keys)
            for title, runs in self.split_by_keys(panel_keys).items()
        }
        check_figure_limit(len(panels), MAX_PANELS, "panels")
        check_figure_limit(max(map(len, panels.values())), MAX_CURVES, "curves")
        return panels

    def subsample_panels(self, max_panels: int, x_key: str | None = None) -> Self:
        """Return the runs of at most `max_panels` panels of at most `MAX_CURVES` curves."""
        curve_keys, panel_keys = self._partition_keys(x_key)
        runs = self.subsample_groups(panel_keys, max_panels)
        return runs.subsample_groups(curve_keys, MAX_CURVES)

    def subsample_groups(self, keys: Sequence[str], max_count: int) -> Self:
        """Group by `keys`, and return the runs of at most `max_count` evenly spaced groups."""
        parts = [runs.table for runs in self.split_by_keys(keys).values()]
        selected = np.linspace(0, len(parts) - 1, min(max_count, len(parts))).round().astype(int)
        return replace(self, table=pl.concat(parts[index] for index in selected))

    def get_label(self, key: str, value: object) -> str:
        """Return the text that figures show for `value` of `key`."""
        default = self.formatters.get(key, str)(format_key_value(value))
        return self._find_user_label(key, value) or default

    def _get_texts(self, column: str) -> pl.Series:
        """Return `column` as strings, or nulls if the table lacks it."""
        missing = pl.Series([None] * len(self.table))
        return self.table.get_column(column, default=missing).cast(pl.String)

    def _find_user_label(self, key: str, value: object) -> str | None:
        names = (
            self._get_texts(get_label_column(key))
            .filter(self.table[key].eq_missing(value))
            .drop_nulls()
        )
        return names[0] if len(names) else None

    def _format_label(self, rows: pl.DataFrame, keys: Sequence[str]) -> str:
        def format_key(key: str) -> str:
            has_prefix = key not in _UNPREFIXED_KEYS and not self._find_user_label(
                key, rows[key][0]
            )
            return (f"{key}=" if has_prefix else "") + self.get_label(key, rows[key][0])

        return ", ".join(map(format_key, keys))

    def _partition_keys(self, x_key: str | None) -> tuple[list[str], list[str]]:
        """Return the keys that select a curve, and the keys that select a panel."""
        keys = [key for key in self.keys if key != x_key]
        curve_keys = [key for key in keys if key in ALTERNATIVE_KEYS] or keys[:1]
        if len(curve_keys) > 1 and self.table.n_unique(curve_keys) > 6:
            curve_keys = ["stack"]
        return curve_keys, [key for key in keys if key not in curve_keys]


def check_figure_limit(count: int, max_count: int, item_name: str) -> None:
    if count > max_count:
        raise InputError(
            f"{count:,} {item_name} exceed the maximum of {max_count} per figure. "
            "Select fewer runs with --where KEY=VALUE"
        )
