"""The CSV reader: a table of text cells with line numbers, and parsers for its columns."""

import functools
import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import polars as pl

from rascnet.errors import InputError
from rascnet.io.cells import ERROR_CELL_MESSAGE, ERROR_CELL_PATTERN, append_unit, parse_number
from rascnet.io.files import read_text
from rascnet.io.frames import encode_csv, escape_formulas, unescape_formulas
from rascnet.io.headers import (
    Column,
    HeaderCheck,
    Schema,
    describe_ignored,
    find_header,
    format_notes,
    normalize_header,
    require_names,
)
from rascnet.io.memory_inputs import get_memory_value
from rascnet.units import parse_size

_LINE_COLUMN = "__line__"

T = TypeVar("T", bound="Table")


def read_prefix(path: Path, length: int) -> str:
    """Return the first `length` characters of the file or data frame at `path`, as text."""
    if isinstance(frame := get_memory_value(path), pl.DataFrame):
        return encode_csv(frame.head(length)).decode()[:length]
    return read_text(path, length)


@dataclass(frozen=True)
class Table:
    """A table of trimmed text cells with normalised column names. An empty cell is null."""

    source: str
    cells: pl.DataFrame
    decimal_comma: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    """The original header of each column, by column name."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """After `select_fields`, the header and unit of each field."""
    notes: tuple[str, ...] = ()

    @classmethod
    def read_csv(cls, path: Path, required: Sequence[str] | HeaderCheck) -> Self:
        """Return the table at `path`, which is a CSV file or an in-memory data frame."""
        frame = get_memory_value(path)
        list_missing = required if callable(required) else require_names(required)
        if not isinstance(frame, pl.DataFrame) or list_missing(frame.columns):
            return cls.parse_csv(str(path), read_text(path), required)
        # The cells and line numbers must equal those of the CSV file that is saved for `frame`.
        columns = enumerate(escape_formulas(frame).cast(pl.String))
        cells = pl.DataFrame({str(index): column for index, column in columns})
        cells = cells.with_columns(pl.lit(None, pl.String).alias(str(frame.width)))
        cells = _clean_cells(str(path), cells, pl.int_range(pl.len()) + 2, is_escaped=True)
        return _name_columns(cls(str(path), cells), frame.columns)

    @classmethod
    def from_lines(cls, source: str, text: str) -> Self:
        """Return the non-blank lines of `text`, with whitespace collapsed, as column `line`."""
        lines = pl.Series("line", [text]).str.split("\n").explode()
        if any(whitespace in text for whitespace in ("  ", "\t", "\xa0")):
            lines = lines.str.replace_all(r"\s+", " ")
        cells = lines.str.strip_chars().to_frame().with_row_index(_LINE_COLUMN, offset=1)
        return cls(source, cells.filter(pl.col("line") != ""))

    @classmethod
    def parse_csv(cls, path: str, text: str, required: Sequence[str] | HeaderCheck) -> Self:
        """Return the table in `text`. Its header is the first line with the `required` columns."""
        list_missing = required if callable(required) else require_names(required)
        header_index, separator, headers = find_header(path, text, list_missing)
        body = "".join(text.split("\n", header_index + 1)[header_index + 1 :])
        if separator == " ":
            body = re.sub(r"(?m)^[ \t]+|[ \t]+(?=[ \t]|$)", "", body)
        cells = _split_cells(path, body, separator, len(headers), header_index + 2)
        table = cls(path, cells, decimal_comma=separator == ";")
        message = 'this row has more cells than the header. Remove "{}" or add a column'
        extra_cells = cells[:, len(headers)]
        table.check_rows(extra_cells.is_null(), message, extra_cells)
        return _name_columns(table, headers)

    def select_fields(self, schema: Schema, silent: Collection[str] = ()) -> Self:
        """Keep the columns that `schema` reads, under its field names, and note the others.

        Columns whose names are in `silent` are dropped without a note.
        """
        headers = [header for name, header in self.headers.items() if name not in silent]
        columns, ignored, messages = schema.resolve(self.source, headers)
        table = self.select_columns(columns)
        return table.add_notes([*describe_ignored("column", ignored), *messages])

    def select_columns(self, columns: Mapping[str, Column]) -> Self:
        selected = {name: normalize_header(column.header) for name, column in columns.items()}
        cells = pl.DataFrame(
            {name: self.cells[column_name] for name, column_name in selected.items()}
        )
        return replace(self, cells=cells.hstack([self.cells[_LINE_COLUMN]]), columns=columns)

    def add_notes(self, messages: Iterable[str]) -> Self:
        return replace(self, notes=self.notes + format_notes(self.source, messages))

    def get_header(self, name: str) -> str:
        """Return the file's header for the field `name`, for use in messages."""
        return self.columns[name].header if name in self.columns else name

    def get_unit(self, name: str) -> str:
        return self.columns[name].unit if name in self.columns else ""

    def __contains__(self, name: str) -> bool:
        return name in self.cells.columns

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def line_numbers(self) -> pl.Series:
        return self.cells[_LINE_COLUMN]

    def filter_rows(self, mask: pl.Series) -> Self:
        return replace(self, cells=self.cells.filter(mask))

    def reject_row(self, row: int, message: str) -> NoReturn:
        raise InputError(message, path=self.source, line=self.cells[_LINE_COLUMN][row])

    def check_rows(self, is_valid: pl.Series, message: str, cells: pl.Series | None = None) -> None:
        """Reject the first row where `is_valid` is false, with `cells[row]` in place of `{}`."""
        if len(invalid_rows := (~is_valid).arg_true()):
            row = invalid_rows[0]
            if cells is not None:
                message = message.replace("{}", str(cells[row]))
            self.reject_row(row, message)

    def get_text(self, name: str, required: bool = False) -> pl.Series:
        if name not in self:
            return pl.repeat(None, len(self), dtype=pl.String, eager=True).alias(name)
        if required:
            message = f"{self.get_header(name)} is empty, but a value is required"
            self.check_rows(self.cells[name].is_not_null(), message)
        return self.cells[name]

    def parse_column(
        self,
        name: str,
        parse: Callable[[str], Any],
        dtype: Any,
        precomputed: pl.Series | None = None,
    ) -> pl.Series:
        """Return column `name` as `dtype`, calling `parse` once per distinct cell.

        `precomputed` supplies values from a vectorised parser; only its null rows are parsed.
        """
        text, values = self.get_text(name), {}
        unparsed = text if precomputed is None else text.filter(precomputed.is_null())
        for cell in unparsed.drop_nulls().unique(maintain_order=True):
            try:
                values[cell] = parse(self._normalize_number(cell))
            except InputError as error:
                self.reject_row((text == cell).arg_true()[0], f"{self.get_header(name)}: {error}")
        parsed = text.replace_strict(values, default=None, return_dtype=dtype) if values else None
        column = (
            pl.repeat(None, len(self), dtype=dtype, eager=True)
            if precomputed is None
            else precomputed
        )
        return (column if parsed is None else column.fill_null(parsed)).alias(name)

    def parse_quantities(self, name: str, parse: Callable[[str], Any], dtype: Any) -> pl.Series:
        """Parse a column whose unit is either in its header or in each cell."""
        unit = self.get_unit(name)
        return self.parse_column(name, lambda cell: parse(append_unit(cell, unit)), dtype)

    def parse_sizes(self, name: str, mtu_bytes: int | None = None) -> pl.Series:
        """Return a required column in bytes. A number with no unit counts bytes."""
        self.get_text(name, required=True)
        parse = functools.partial(parse_size, mtu_bytes=mtu_bytes)
        if self.get_unit(name).upper() in ("", "B"):
            return self.parse_column(name, parse, pl.Int64, self.cast_integers(name))
        return self.parse_quantities(name, parse, pl.Int64)

    def parse_integers(self, name: str, minimum: int, maximum: int, scale: int = 1) -> pl.Series:
        """Return column `name` times `scale`, a power of ten, within `minimum` and `maximum`.

        Fractions are rejected if `scale` is 1, and otherwise rounded after scaling.
        """

        def parse_cell(cell: str) -> int:
            value = parse_number(cell) * scale
            if scale == 1 and value != value.to_integral_value():
                raise InputError(f'"{cell}" is not an integer')
            return round(max(min(value, Decimal(maximum + 1)), Decimal(minimum - 1)))

        values = self.parse_column(name, parse_cell, pl.Int64, self.cast_integers(name, scale))
        text = self.get_text(name)
        limits = f"{Decimal(minimum) / scale:,f} and {Decimal(maximum) / scale:,f}"
        message = f"{self.get_header(name)}: {{}} is not between {limits}"
        self.check_rows(values.is_between(minimum, maximum), message, text)
        return values

    def cast_integers(self, name: str, scale: int = 1) -> pl.Series:
        """Return the vectorised result of `parse_integers`, or null for a cell to be parsed."""
        text = self.get_text(name)
        if scale == 1 and (integers := text.cast(pl.Int64, strict=False)).count() == text.count():
            return integers
        if self.decimal_comma:
            is_ambiguous = text.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
            text = text.set(is_ambiguous.fill_null(False), None).str.replace(",", ".", literal=True)
        number = text.cast(pl.Decimal(30, 12 if scale == 1 else len(str(scale)) - 1), strict=False)
        is_exact = number.abs() < (1 << 62) // scale
        if scale == 1:
            is_exact &= number == number.round()
        return pl.select((pl.when(is_exact).then(number) * scale).cast(pl.Int64)).to_series()

    def _normalize_number(self, cell: str) -> str:
        """Return `cell` without digit grouping and with a decimal point. Reject ambiguity."""
        if grouped := re.fullmatch(
            r"[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}((?:\1\d{3})*)([.,]\d+)?", cell
        ):
            separator, more_groups, fraction = grouped.groups()
            if more_groups or fraction or separator not in ",.":
                return cell.replace(separator, "").replace(",", ".")
            if separator == ("." if self.decimal_comma else ","):
                problem = f'"{cell}" may be {cell.replace(separator, "")} or a fraction'
                raise InputError(f"{problem}. Write it without grouping")
        return re.sub(r"^(\d+),(\d+)", r"\1.\2", cell)


def _split_cells(path: str, body: str, separator: str, width: int, first_line: int) -> pl.DataFrame:
    """Return `width` columns of `body`, an extra column for excess cells, and line numbers."""
    names = [str(column) for column in range(width + 1)]
    try:
        cells = pl.read_csv(
            io.BytesIO(f"{separator.join(names)}\n{body}".encode()),
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        line = first_line
        for line_number, text in enumerate(body.split("\n"), first_line):
            if '"' in text and not _has_valid_quotes(text, separator):
                line = line_number
                break
        message = 'misplaced quotation mark. Quote the entire cell, and write " inside it as ""'
        raise InputError(message, path=path, line=line) from None
    newline_counts = (
        pl.sum_horizontal(pl.col(names).str.count_matches("\n")) if '"' in body else pl.lit(0)
    )
    lines = (pl.repeat(1, pl.len()) + newline_counts).cum_sum() - newline_counts + first_line - 1
    return _clean_cells(path, cells, lines, is_escaped="'" in body)


def _clean_cells(path: str, cells: pl.DataFrame, lines: pl.Expr, is_escaped: bool) -> pl.DataFrame:
    """Return `cells` trimmed and unescaped, with line numbers, without blank and comment rows."""
    names = cells.columns
    cells = cells.with_columns(
        pl.all().str.strip_chars().replace("", None), **{_LINE_COLUMN: lines}
    )
    if is_escaped:
        cells = cells.with_columns(unescape_formulas(pl.col(names)))
    is_comment = pl.col("0").str.contains("^(#|```)") & pl.col("1").is_null()
    comments = Table(path, cells.filter(is_comment))
    errors = comments.get_text("0").str.extract(f"^({ERROR_CELL_PATTERN})")
    comments.check_rows(errors.is_null(), ERROR_CELL_MESSAGE, errors)
    return cells.filter(
        pl.any_horizontal(pl.col(names).is_not_null()) & ~is_comment.fill_null(False)
    )


def _has_valid_quotes(line: str, separator: str) -> bool:
    cell = rf'(?:"(?:[^"]|"")*"|[^"{re.escape(separator)}]*)'
    return re.fullmatch(f"{cell}(?:{re.escape(separator)}{cell})*", line) is not None


def _name_columns(table: T, headers: list[str]) -> T:
    """Return `table` with column names from `headers`, and a note per unnamed, non-empty column."""
    columns, original_headers, messages = dict[str, pl.Series](), {}, []
    for index, header in enumerate(headers):
        if (name := normalize_header(header)) in columns:
            raise InputError(f"duplicate column {name}. Rename or remove one", path=table.source)
        if name:
            columns[name], original_headers[name] = table.cells[:, index], header.strip('# \t\xa0"')
        elif table.cells[:, index].count():
            messages.append(f"column {index + 1} has no header, and was ignored")
    cells = pl.DataFrame(columns | {_LINE_COLUMN: table.cells[_LINE_COLUMN]})
    return replace(table, cells=cells, headers=original_headers).add_notes(messages)
