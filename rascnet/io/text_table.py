"""Formatting of aligned tables for terminal output."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int
    """The number of leading columns that identify a row. Numeric columns follow them."""

    def format_lines(self) -> list[str]:
        rows = [[replace_unprintable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def pad_cell(column: int, cell: str) -> str:
            return (cell.ljust if self.is_text_column(column) else cell.rjust)(widths[column])

        return ["  ".join(pad_cell(*item) for item in enumerate(row)).rstrip() for row in rows]

    def is_text_column(self, column: int) -> bool:
        return column < self.label_column_count or self.header[column] == "remarks"


def replace_unprintable(text: str) -> str:
    """Return `text` with unprintable characters, such as terminal escapes, replaced by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_warning(warning: Mapping[str, Any]) -> str:
    return replace_unprintable(f"Warning ({warning['code']}): {warning['message']}")


def format_number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def format_percentage(fraction: float | None) -> str:
    """Return `fraction` as a percentage, with enough decimals to distinguish it from 100%."""
    if fraction is None:
        return "-"
    decimals = next((count for count in range(2, 9) if round(100 * fraction, count) != 100), 2)
    return f"{fraction:.{decimals}%}"


def list_footnotes(cells: Sequence[str], unfinished: str) -> Iterable[str]:
    """Yield a footnote for each marker in `cells`. `unfinished` is a plural noun, such as flows."""
    if any(cell.endswith("*") for cell in cells):
        yield "* Fewer than ten samples exceed this percentile."
    if any(cell.startswith(">") for cell in cells):
        yield f"> A lower bound: it depends on {unfinished} that did not finish."
