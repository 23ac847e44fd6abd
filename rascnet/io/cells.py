"""Parsing of single values in text files: numbers, units, comments and spreadsheet errors."""

import re
from decimal import Decimal, InvalidOperation
from pathlib import Path

from rascnet.errors import InputError

ERROR_CELL_PATTERN = r"#(?:(?i:n/a)\b|N/D\b|NV\b|[^\sa-z#,;!?]{2,}[!?])"
"""Matches a spreadsheet error value in any language, such as #N/A, #VALUE! or #NAME?."""
ERROR_CELL_MESSAGE = "{} is a spreadsheet error. Fix the cell, or start a comment with '# '"


def strip_comments(source: Path | str, text: str, comment: str = "#.*") -> str:
    """Return `text` without the matches of `comment`. Reject spreadsheet error values."""

    def remove_comment(match: re.Match[str]) -> str:
        if cell := re.match(ERROR_CELL_PATTERN, match[0][match[0].index("#") :]):
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(ERROR_CELL_MESSAGE.format(cell[0]), path=source, line=line)
        return ""

    return re.sub(comment, remove_comment, text) if "#" in text else text


def parse_number(cell: str) -> Decimal:
    try:
        number = Decimal(cell)
    except InvalidOperation:
        raise InputError(f'"{cell}" is not a number') from None
    if not number.is_finite() or abs(number.adjusted()) > 400:
        raise InputError(f'"{cell}" is not a finite number')
    return number


def append_unit(cell: str, unit: str) -> str:
    """Return `cell` followed by its header's `unit`, if there is one."""
    return f"{parse_number(cell.removesuffix(unit))}{unit}" if unit else cell
