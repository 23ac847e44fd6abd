"""The figures that a study file lists in its `[[figure]]` tables. This imports no matplotlib."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rascnet.errors import InputError, add_error_context
from rascnet.figures.options import FigureOptions

MAX_FIGURES = 100


def parse_listed_figures(value: Any) -> tuple[FigureOptions, ...]:
    """Return the options of each table in `value`, which is one table or a list of them."""
    tables = value if isinstance(value, list | tuple) else [value]
    figures: dict[str, FigureOptions] = {}
    with add_error_context("figure"):
        if len(tables) > MAX_FIGURES:
            raise InputError(f"{len(tables):,} figures exceed the maximum of {MAX_FIGURES}")
        for number, table in enumerate(tables, 1):
            with add_error_context(f"number {number}"):
                options = _parse_figure(table)
                if figures.setdefault(str(options.output).lower(), options) is not options:
                    raise InputError(f"{options.output} is the output of two figures. Rename one")
    return tuple(figures.values())


def _parse_figure(table: Any) -> FigureOptions:
    if not (isinstance(table, Mapping) and {"kind", "output"} <= table.keys()):
        raise InputError('expected a table with kind and output, such as output = "p99.pdf"')
    options = FigureOptions.from_values(table)
    if Path(str(options.output)).name != options.output:
        reason = f'"{options.output}" contains a directory. Specify only a file name'
        raise InputError(reason, option="output")
    return options
