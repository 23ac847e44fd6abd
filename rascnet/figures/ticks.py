"""Scales and ticks. Tick positions do not depend on an axis's length, and labels never collide."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import (
    FixedLocator,
    Formatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
)

from rascnet.figures.text import (
    FONT_FAMILY,
    POINTS_PER_INCH,
    SMALL_SIZE,
    measure_height,
    measure_longest_token,
    measure_width,
    wrap_text,
)

_TICK_LENGTH, _TICK_PAD = 3, 2
TICK_EXTENT = _TICK_LENGTH + _TICK_PAD
"""The distance in points from an axis to its tick labels."""
_LABEL_GAP = 4
_MAX_CATEGORY_LINES = 6
_ROTATED_CATEGORY_LENGTH = 70
_MAX_DECADES_WITH_MINOR_TICKS = 4


class TickLabel(NamedTuple):
    fraction: float
    """The position along the axis, from 0 to 1."""
    width: float
    height: float


def format_plain_number(value: float) -> str:
    text = f"{round(value, 12) + 0:,.10g}"
    return (f"{Decimal(text):f}" if "e-" in text else text).replace("-", "−")


class TickFormatter(Formatter):
    """Labels each tick with `format_value`, except those that would touch the previous label."""

    def __init__(self, format_value: Callable[[float], str] = format_plain_number) -> None:
        self.format_value = format_value

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_value(x).replace("$", r"\$")

    def format_ticks(self, values: list[float]) -> list[str]:
        axis: Any = self.axis
        texts = [self(value) for value in values]
        labels = _measure_labels(axis, values, texts)
        bounds, is_x = axis.axes.bbox, axis.axis_name == "x"
        length = (bounds.width if is_x else bounds.height) * POINTS_PER_INCH / axis.figure.dpi
        extents = [label.width + _LABEL_GAP if is_x else label.height for label in labels.values()]
        min_distance = max(extents, default=0) / length - 1e-9
        shown, previous = [""] * len(values), -math.inf
        for index, label in sorted(labels.items(), key=lambda item: item[1]):
            if label.fraction - previous >= min_distance:
                shown[index], previous = texts[index], label.fraction
        return shown


class CategoryFormatter(TickFormatter):
    """Labels the integer positions of an x axis with `categories`."""

    def __init__(self, categories: Sequence[str]) -> None:
        super().__init__(self._get_category)
        self._categories = self._wrapped = categories

    def _get_category(self, position: float) -> str:
        return self._wrapped[round(position)] if 0 <= round(position) < len(self._wrapped) else ""

    def fit_categories(self, axis_length: float) -> int:
        """Wrap the categories for `axis_length`, and return the rotation that they need."""
        slot = axis_length / len(self._categories) - _LABEL_GAP
        if all(measure_longest_token(text, SMALL_SIZE) <= slot for text in self._categories):
            self._wrapped = [wrap_text(text, SMALL_SIZE, slot) for text in self._categories]
            if all(text.count("\n") < _MAX_CATEGORY_LINES for text in self._wrapped):
                return 0
        self._wrapped = [_wrap_rotated(text, slot) for text in self._categories]
        return 90


def _wrap_rotated(text: str, max_height: float) -> str:
    length = _ROTATED_CATEGORY_LENGTH
    while "\n" in (wrapped := wrap_text(text, SMALL_SIZE, length)):
        if measure_height(wrapped, SMALL_SIZE) <= max_height:
            break
        length += _ROTATED_CATEGORY_LENGTH // 2
    return wrapped


def measure_tick_labels(axis: Axis) -> list[TickLabel]:
    """Return the labels within the limits of `axis`, including those that collisions omit."""
    values, formatter = list(axis.get_majorticklocs()), axis.get_major_formatter()
    texts = Formatter.format_ticks(formatter, values)
    return list(_measure_labels(axis, values, texts).values())


def _measure_labels(axis: Axis, values: Sequence[float], texts: list[str]) -> dict[int, TickLabel]:
    """Return the label of each of `values` within the limits of `axis`, by index."""
    low, high, *positions = axis.get_transform().transform([*axis.get_view_interval(), *values])
    style, labels = axis.get_tick_params(), {}
    size = style.get("labelsize", SMALL_SIZE)
    for index, (position, text) in enumerate(zip(positions, texts, strict=True)):
        if -1e-9 <= (fraction := (position - low) / (high - low)) <= 1 + 1e-9:
            extents = measure_width(text, size), measure_height(text, size)
            labels[index] = TickLabel(fraction, *extents[:: -1 if style.get("rotation") else 1])
    return labels


def apply_tick_style(axes: Axes, axis_names: str) -> None:
    """Style the ticks of `axes`, and give each of `axis_names` ("x", "y") linear ticks."""
    axes.tick_params(
        labelsize=SMALL_SIZE, labelfontfamily=FONT_FAMILY, length=_TICK_LENGTH, pad=_TICK_PAD
    )
    for axis in (get_axis(axes, name) for name in axis_names):
        axis.set_major_locator(_create_linear_locator())
        axis.set_major_formatter(TickFormatter())


def _create_linear_locator() -> MaxNLocator:
    return MaxNLocator(7, steps=[1, 2, 5, 10])


def get_axis(axes: Axes, axis_name: str) -> Axis:
    return axes.xaxis if axis_name == "x" else axes.yaxis


def scale_axis(axes: Axes, axis_name: str, low: float, high: float) -> None:
    """Use a log scale if `high` exceeds 50 times `low`, and otherwise a linear scale from 0."""
    if high > 50 * low > 0:
        set_scale(axes, axis_name, "log")
    else:
        axes.set(**{f"{axis_name}lim": (0, 1.05 * high or 1)})


def set_scale(axes: Axes, axis_name: str, scale: str) -> None:
    """Give the axis `axis_name` a "linear" or "log" scale, with ticks that suit its limits.

    The axis keeps its formatter, and any fixed ticks.
    """
    axis = get_axis(axes, axis_name)
    locator, formatter = axis.get_major_locator(), axis.get_major_formatter()
    axes.set(**{f"{axis_name}scale": scale})
    low, high = axis.get_view_interval()
    has_fixed_ticks = isinstance(locator, FixedLocator)
    if not has_fixed_ticks and scale == "log":
        locator = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=10)
    elif not has_fixed_ticks:
        locator = _create_linear_locator()
    if has_fixed_ticks or high > 10**_MAX_DECADES_WITH_MINOR_TICKS * low:
        axis.set_minor_locator(NullLocator())
    axis.set_major_locator(locator)
    axis.set_major_formatter(formatter)
    axis.set_minor_formatter(NullFormatter())


def set_fixed_ticks(axis: Axis, positions: Sequence[float], texts: Sequence[str]) -> None:
    by_position = dict(sorted(zip(positions, texts, strict=True)))
    axis.set_major_locator(FixedLocator(list(by_position)))
    axis.set_major_formatter(TickFormatter(lambda position: by_position.get(position, "")))


def set_categories(axes: Axes, categories: Sequence[str]) -> None:
    """Make the x axis categorical, with each of `categories` at its index."""
    axes.set_xlim(-0.5, len(categories) - 0.5)
    axes.xaxis.set_major_locator(FixedLocator(range(len(categories))))
    axes.xaxis.set_major_formatter(CategoryFormatter(categories))
