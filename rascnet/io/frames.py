"""Conversion of Python values to polars data frames, and of data frames to CSV."""

from pathlib import Path
from typing import Any

import polars as pl

from rascnet.errors import InputError
from rascnet.io.files import write_file_atomically

_FORMULA_PREFIX = r"'*[=+\-@\t\r]"


def convert_to_frame(data: Any) -> pl.DataFrame:
    """Return a copy of `data`: a polars or pandas frame, a dict of columns or a list of dicts."""
    try:
        if hasattr(data, "to_dict") and not isinstance(data, pl.DataFrame):
            data = data.to_dict("list")
        frame = pl.DataFrame(data, strict=False, infer_schema_length=None).fill_nan(None)
        return pl.DataFrame([_normalize_column(column) for column in frame])
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the value is not a table: {str(error).splitlines()[0]}") from None


def partition_by_column(frame: pl.DataFrame, column: str) -> dict[str, pl.DataFrame]:
    """Return the rows of `frame` grouped by the value of `column`, in order of first occurrence."""
    return {str(value): rows for (value,), rows in frame.partition_by(column, as_dict=True).items()}


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Write `frame` to `path` atomically, with formulas escaped."""
    with write_file_atomically(path) as temporary_path:
        escape_formulas(frame).write_csv(temporary_path)


def encode_csv(frame: pl.DataFrame) -> bytes:
    """Return the bytes that `write_csv` writes for `frame`."""
    return escape_formulas(frame).write_csv().encode()


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with an apostrophe before each string that a spreadsheet would evaluate."""
    return frame.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA_PREFIX})", "'$1"))


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Return `text` without the apostrophes that `escape_formulas` added."""
    return text.str.replace(f"^'({_FORMULA_PREFIX})", "$1")


def _normalize_column(column: pl.Series) -> pl.Series:
    """Return a copy of `column` with times and lists as text, and all-integral floats as Int64."""
    if column.dtype == pl.Duration:
        return column.dt.total_nanoseconds().cast(pl.String) + "ns"
    if column.dtype.is_temporal():  # A cast would differ from the text in the saved CSV file.
        lines = column.to_frame().write_csv(include_header=False).splitlines()
        return pl.Series(column.name, [line or None for line in lines], pl.String)
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join(" ")
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise ValueError(f"column {column.name} has type {column.dtype}. Use numbers or text")
    if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**63)).all():
        return column.cast(pl.Int64)
    # Rechunking copies the buffer, which may belong to a NumPy array that the caller modifies.
    return pl.concat([column, column.head(1)], rechunk=True).head(len(column))
