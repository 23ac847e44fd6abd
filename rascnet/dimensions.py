"""Recognise the values of a varied key as quantities of one dimension, such as rates."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rascnet.errors import InputError
from rascnet.units import parse_fraction, parse_rate, parse_size, parse_time

_NOMINAL_MTU_BYTES = 1500


class Dimension(NamedTuple):
    parse: Callable[[str], float]
    """Returns a value as a number, or raises `ValueError`."""
    column_suffix: str | None
    """The unit of the numbers, as in column names. None if they only order the values."""

    def parse_value(self, text: str) -> float:
        """Return `text` as a finite number, or raise `InputError`."""
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(self.parse(text))):
                return number
        raise InputError(f'"{text}" does not have the unit of the varied values. Use their unit')


def _parse_packets(text: str) -> float:
    return float(text.removesuffix("p"))


_DIMENSIONS = (
    Dimension(float, "_value"),
    Dimension(lambda text: parse_time(text) / 1000, "_ns"),
    Dimension(parse_rate, "_bps"),
    Dimension(_parse_packets, "_packets"),
    Dimension(parse_size, "_bytes"),
    Dimension(parse_fraction, "_fraction"),
    Dimension(lambda text: parse_size(text, _NOMINAL_MTU_BYTES), None),
)


def find_dimension(values: Iterable[str]) -> Dimension | None:
    """Return the first dimension in which all of `values` are finite, or None."""
    values = list(values)
    for dimension in _DIMENSIONS:
        with contextlib.suppress(InputError):
            if [dimension.parse_value(value) for value in values]:
                return dimension
    return None


def parse_quantities(values: Iterable[str]) -> tuple[str | None, dict[str, float]]:
    """Return the column suffix of `values`, and the number for each that is not a word.

    Words are values such as `unlimited`. There are no numbers unless all have one dimension.
    """
    texts = [text for text in dict.fromkeys(values) if not text.isalpha()]
    if not (dimension := find_dimension(texts)):
        return None, {}
    return dimension.column_suffix, {text: dimension.parse_value(text) for text in texts}
