"""The column types of saved result tables, and the conversion of their times."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from rascnet.io.frames import unescape_formulas

_COLUMN_TYPES: dict[str, Any] = {
    **dict.fromkeys(("slowdown", "utilisation", "mean_hops"), pl.Float64),
    **dict.fromkeys(("elapsed_ns", "slowest_start_ns"), pl.Float64),
    **dict.fromkeys(("measured", "background"), pl.Boolean),
    **dict.fromkeys(("latency_ns", "completion_ns", "mean_ns", "max_ns", "wait_ns"), pl.Float64),
    **dict.fromkeys(("bytes", "operations", "sent_packets", "reorder_packets"), pl.Int64),
    **dict.fromkeys(("drops", "retransmits", "timeouts", "trims"), pl.Int64),
}
"""The types of columns that may be empty, and so cannot be inferred."""
_FLOW_COLUMN_TYPES: dict[str, Any] = {
    **dict.fromkeys(("id", "status", "class", "demand", "after", "after_event"), pl.String),
    **dict.fromkeys(("connection", "reason"), pl.String),
    **dict.fromkeys(("start_ns", "fct_ns", "ideal_ns", "delay_ns"), pl.Decimal(38, 3)),
    "priority": pl.Int64,
    "weight": pl.Float64,
}


def convert_to_decimal_ns(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with each `*_ps` column converted to an exact decimal `*_ns` column."""
    return _convert_columns(
        table, "_ps", "_ns", lambda ps: ps.cast(pl.Decimal(38, 3)) * Decimal("0.001")
    )


def convert_to_float_ns(table: pl.DataFrame) -> pl.DataFrame:
    return _convert_columns(table, "_ps", "_ns", lambda ps: ps / 1000)


def _convert_columns(
    table: pl.DataFrame, old_suffix: str, new_suffix: str, convert: Callable[[pl.Expr], pl.Expr]
) -> pl.DataFrame:
    return table.select(
        convert(pl.col(name)).alias(name.removesuffix(old_suffix) + new_suffix)
        if name.endswith(old_suffix)
        else name
        for name in table.columns
    )


def read_flow_table(path: Path) -> pl.DataFrame:
    """Return the flows.csv at `path`, with its times as integer picoseconds."""
    table = _read_typed_table(path, _COLUMN_TYPES | _FLOW_COLUMN_TYPES)
    return _convert_columns(table, "_ns", "_ps", lambda ns: (ns * 1000).cast(pl.Int64))


def read_result_table(path: Path, text_columns: Sequence[str] = ()) -> pl.DataFrame:
    """Return the table that `write_csv` wrote to `path`, with `text_columns` as strings."""
    return _read_typed_table(path, _COLUMN_TYPES | dict.fromkeys(text_columns, pl.String))


def _read_typed_table(path: Path, known_types: dict[str, Any]) -> pl.DataFrame:
    names = pl.scan_csv(path, glob=False).collect_schema().names()
    types = {name: known_types[name] for name in names if name in known_types}
    table = pl.read_csv(path, schema_overrides=types, infer_schema=False, glob=False)
    table = table.with_columns(
        _infer_column_type(table[name]) for name in names if name not in known_types
    )
    escaped_names = [  # Searching is 20 times as fast as replacing.
        column.name
        for column in table
        if column.dtype == pl.String and column.str.starts_with("'").any()
    ]
    return table.with_columns(unescape_formulas(pl.lit(table[name])) for name in escaped_names)


def _infer_column_type(column: pl.Series) -> pl.Series:
    """Return `column` as integers, floats or Booleans. This is 10x faster than CSV inference."""
    if not column.count():
        return column
    for dtype in (pl.Int64, pl.Float64):
        if (numbers := column.cast(dtype, strict=False)).count() == column.count():
            return numbers
    return column == "true" if column.is_in(["true", "false"]).all() else column
