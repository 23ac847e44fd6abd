"""Column mapping for resource and request files: NAME=COLUMN options and product expressions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import polars as pl
import pydantic

from rascnet.allocation.tiers import MAX_AMOUNT
from rascnet.errors import InputError
from rascnet.io.cells import parse_number
from rascnet.io.csv_table import Table
from rascnet.io.headers import describe_ignored, normalize_header
from rascnet.specs import Scheme, option


class OpenScheme(Scheme):
    """A scheme that accepts extra, user-defined keys, such as resource or column names."""

    extra_keys_field: ClassVar[str]
    """The name of the field that collects the extra keys."""

    @classmethod
    def check(cls, values: Mapping[str, Any], **context: Any) -> Self:
        declared_keys = cls.model_fields.keys() - {cls.extra_keys_field}
        declared = {key: values[key] for key in values if key in declared_keys}
        extra = {key: values[key] for key in values if key not in declared_keys}
        return super().check(declared | {cls.extra_keys_field: extra})


class MappedFile(OpenScheme):
    extra_keys_field: ClassVar[str] = "columns"
    argument: ClassVar[str] = "path"
    path: str = option(..., "Path of the CSV file")
    ignore: str = option("", "Columns to skip, such as a+b")
    columns: dict[str, str] = option({}, "Mappings NAME=COLUMN, or gpu=count*milli/1000")

    @pydantic.field_validator("columns")
    @classmethod
    def _normalize_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        return {name: re.sub("[^*/]+", _normalize_term, source) for name, source in columns.items()}

    def merge_with_layout(
        self, layout: Mapping[str, str], fields: Collection[str]
    ) -> dict[str, str]:
        """Return the mappings of a recognised `layout`, overridden by those of the user.

        A layout's entry is omitted if `ignore` lists its name or one of its columns. It is also
        omitted if it is not in `fields`, and the user has mapped its column to a new resource.
        """
        ignored = set(map(normalize_header, self.ignore.split("+")))
        added = {k: v for k, v in self.columns.items() if k not in layout and k not in fields}
        renamed = set(Columns.list_required(added, []))
        mapping = {}
        for name, expression in layout.items():
            sources = set(Columns.list_required({name: expression}, []))
            if not ignored & {name, *sources} and (name in fields or not renamed & sources):
                mapping[name] = expression
        return mapping | self.columns


@dataclass(frozen=True)
class Columns:
    """A `table` with a `mapping` from field names to columns or products of columns."""

    table: Table
    mapping: Mapping[str, str]

    @staticmethod
    def list_required(mapping: Mapping[str, str], names: Sequence[str]) -> list[str]:
        """Return the columns that are required to evaluate `names` and every key of `mapping`."""
        expressions = (mapping.get(name, name) for name in (*names, *mapping))
        terms = (term for source in expressions for term in re.split("[*/]", source))
        return [term for term in dict.fromkeys(terms) if not _is_constant(term)]

    def __contains__(self, name: str) -> bool:
        return name in self.mapping or name in self.table

    def get_expression(self, name: str) -> str:
        return self.mapping.get(name, name)

    def list_other_names(
        self, fields: Collection[str], ignore: str, known: Collection[str] = ()
    ) -> list[str]:
        """Return the mapped names and the columns that are in neither `fields` nor `ignore`.

        A column not in `known` is omitted if it contains text, or if any such name is mapped.
        """
        mapped = [name for name in self.mapping if name not in fields]
        ignored = map(normalize_header, ignore.split("+"))
        used = {*fields, *self.mapping, *self.list_required(self.mapping, []), *ignored}
        remaining = [name for name in self.table.cells.columns[:-1] if name not in used]
        return mapped + [
            name
            for name in remaining
            if name in known or not (mapped or self._is_text_column(name))
        ]

    def describe_unused(self, read: Collection[str], ignore: str) -> list[str]:
        """Return messages for the columns that are not among `read`, mapped, or in `ignore`."""
        headers = self.table.headers
        ignored = [*filter(None, map(normalize_header, ignore.split("+")))]
        used = {*self.list_required(self.mapping, list(read)), *ignored}
        unused = [header for name, header in headers.items() if name not in used]
        absent = [f"ignore={name} matches no column" for name in ignored if name not in headers]
        return describe_ignored("column", unused) + absent

    def _is_text_column(self, column: str) -> bool:
        cells = self.table.get_text(column).drop_nulls()
        return len(cells) > 0 and not cells.str.contains(r"^[-+.,]*\d").any()

    def read_row_names(self, name: str) -> pl.Series:
        """Return the required column `name`, which identifies each row. Reject a row of totals."""
        names = self.get_text(name, required=True)
        self.reject_total_row(names)
        return names

    def reject_total_row(self, labels: pl.Series) -> None:
        if str(labels[-1]).lower() in ("total", "totals", "sum"):
            problem = f'this looks like a row of totals ("{labels[-1]}")'
            self.table.reject_row(len(labels) - 1, f"{problem}. Delete or rename it")

    def get_text(self, name: str, required: bool = False) -> pl.Series:
        if name in self.mapping and self.get_expression(name) not in self.table:
            raise InputError(f'{name}: "{self.get_expression(name)}" must be a single column')
        return self.table.get_text(self.get_expression(name), required).alias(name)

    def parse_numbers(self, name: str, maximum: float = MAX_AMOUNT) -> pl.Series:
        """Return the values of the expression for `name`, each from 0 to `maximum`, or null."""
        values = pl.repeat(1.0, len(self.table), eager=True)
        for operator, term in re.findall("([*/]?)([^*/]+)", self.get_expression(name)):
            factor = float(term) if _is_constant(term) else self._parse_floats(term)
            values = values / factor if operator == "/" else values * factor
        limits = f"{name}: {{}} is not between 0 and {maximum:g}"
        self.table.check_rows(values.is_between(0, maximum), limits, values)
        return values.alias(name)

    def _parse_floats(self, column: str) -> pl.Series:
        text = self.table.get_text(column)
        precomputed = text.cast(pl.Float64, strict=False)
        is_valid = precomputed.is_finite()
        if self.table.decimal_comma:
            is_valid &= ~text.str.contains(".", literal=True)
        precomputed = pl.select(pl.when(is_valid).then(precomputed)).to_series()
        return self.table.parse_column(
            column, lambda cell: float(parse_number(cell)), pl.Float64, precomputed
        )


def check_not_empty(table: Table, noun: str) -> None:
    if not len(table):
        raise InputError(f"the table lists no {noun}. Add at least 1 row", path=table.source)


def _normalize_term(term: re.Match[str]) -> str:
    """Return `term` as a column name. A minus sign or unbalanced bracket is kept, for rejection."""
    text = term[0].strip()
    if text.startswith("-") or text.count("(") != text.count(")"):
        return text
    return normalize_header(text)


def _is_constant(term: str) -> bool:
    return re.fullmatch(r"\d+\.?\d*(e\d{1,2})?", term) is not None
