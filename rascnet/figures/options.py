"""The options of a figure, as flags, study-file keys and keywords. This imports no matplotlib."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator

from rascnet.errors import InputError
from rascnet.specs import AnyCase, Parameters, option

FORMATS = (".png", ".pdf", ".svg")
DEFAULT_DPI = 200
_NAMED_WIDTHS = {"single": 3.33, "column": 3.33, "double": 7.0, "page": 7.0}
_UNITS_PER_INCH = {"": 1, "in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
"""`pt` is TeX's point, in which LaTeX reports the width of a column."""
_MIN_INCHES, _MAX_INCHES = 1, 30


def check_figure_name(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: unsupported figure format. Use one of: {', '.join(FORMATS)}")


def _parse_inches(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(in|cm|mm|pt|)", str(value).strip().lower())
    if not match:
        raise InputError(f'"{value}" is not a length. Expected a value such as 3.33in or 85mm')
    inches = float(match[1]) / _UNITS_PER_INCH[match[2]]
    if not _MIN_INCHES <= inches <= _MAX_INCHES:
        raise InputError(f'"{value}" is not between {_MIN_INCHES}in and {_MAX_INCHES}in')
    return inches


def _parse_width(value: object) -> float:
    return _NAMED_WIDTHS.get(str(value).lower()) or _parse_inches(value)


def _parse_limits(value: object) -> tuple[str, str]:
    """Return the ends of `value`, which is LOW..HIGH or a pair. An automatic end is empty."""
    ends = value if isinstance(value, list | tuple) else re.split(r"\.\.|,", str(value))
    texts = ["" if end is None else str(end).strip() for end in ends]
    if len(texts) != 2 or not any(texts):
        raise InputError(f'"{value}" is not of the form LOW..HIGH, LOW.. or ..HIGH')
    return texts[0], texts[1]


def parse_pairs(value: Any, form: str) -> tuple[tuple[str, str], ...]:
    """Return the pairs in `value`: a mapping, or one or more strings of the form `form`."""
    if isinstance(value, Mapping):
        return tuple(
            pair
            for key, item in value.items()
            for pair in (
                [(f"{key}.{inner}", text) for inner, text in parse_pairs(item, form)]
                if isinstance(item, Mapping)  # TOML nests a dotted key.
                else [(str(key), str(item))]
            )
        )
    pairs = []
    for text in value if isinstance(value, list | tuple) else [value]:
        key, _, item = (part.strip() for part in str(text).partition("="))
        if not (key and item):
            raise InputError(f'"{text}" is not of the form {form}')
        pairs.append((key, item))
    return tuple(pairs)


_Text = Annotated[
    str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float | os.PathLike) else v)
]
_Limits = Annotated[tuple[str, str], BeforeValidator(_parse_limits)]
_Scale = Annotated[Literal["linear", "log"], AnyCase]
_Pairs = tuple[tuple[str, str], ...]


class FigureOptions(Parameters):
    kind: Annotated[str, AnyCase] | None = option(None, "The kind of figure")
    output: _Text | None = option(None, "Output file: PNG, PDF or SVG")
    where: Annotated[_Pairs, BeforeValidator(lambda v: parse_pairs(v, "KEY=VALUE"))] = option(
        (), "Select the matching runs. Repeatable"
    )
    x: str | None = option(None, "The key along the x axis of percentile and latency")
    statistic: str | None = option(
        None, "A metric, such as p95 or slowdown_p99.9@..100kB, or a column of results.csv"
    )
    quantity: str | None = option(
        None, "The samples of a CDF, such as read_latency, fct@..100kB or queue@busiest"
    )
    class_name: _Text | None = option(None, "Select one class")
    label: Annotated[_Pairs, BeforeValidator(lambda v: parse_pairs(v, "NAME=SPEC"))] = option(
        (), "A short name for an alternative or a varied value. Repeatable"
    )
    width: Annotated[float, BeforeValidator(_parse_width)] | None = option(
        None, "single (3.33in), double (7in), or a length in in, cm, mm or pt"
    )
    height: Annotated[float, BeforeValidator(_parse_inches)] | None = option(
        None, "A length. By default, the height follows the width and the text"
    )
    xlim: _Limits | None = option(None, "Limits of the x axis, with units. Either may be omitted")
    ylim: _Limits | None = option(None, "Limits of the y axis, such as 0..5us")
    xscale: _Scale | None = option(None, "Scale of the x axis")
    yscale: _Scale | None = option(None, "Scale of the y axis")
    xlabel: _Text | None = option(None, "Label of the x axis. The unit of a time is appended")
    ylabel: _Text | None = option(None, "Label of the y axis")
    title: _Text | None = option(None, "Text above the figure")
    target: _Text | None = option(None, "Draw a line at this value of the metric, such as 2us")
    dpi: int | None = option(None, "PNG resolution", ge=30, le=1200)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, in which `class_name` may be spelled `class` and None is absent."""
        renamed = {"class_name" if key == "class" else key: item for key, item in values.items()}
        options = cls.check({key: item for key, item in renamed.items() if item is not None})
        if options.output is not None:
            check_figure_name(Path(options.output))
        if options.dpi and not (options.output or "").lower().endswith(".png"):
            raise InputError(
                f"--dpi {options.dpi} has no effect on {options.output or 'an unsaved figure'}. "
                "Remove it, or write a .png file"
            )
        return options

    def to_values(self) -> dict[str, Any]:
        """Return the options that are set, as keys of a study file."""
        values = self.model_dump(exclude_defaults=True)
        for key in values.keys() & {"where", "label"}:
            values[key] = list(map("=".join, values[key]))
        for key in values.keys() & {"xlim", "ylim"}:
            values[key] = "..".join(values[key])
        return {key.removesuffix("_name"): value for key, value in values.items()}
