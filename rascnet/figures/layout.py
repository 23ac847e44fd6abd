"""Lay out a figure's panels, text and legends for its width. Lengths are in points.

Text is measured and wrapped, and the height grows to fit it, so nothing is clipped or overprinted.
matplotlib's constrained layout does neither, and takes longer than the drawing itself.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import LayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.transforms import Bbox, offset_copy

from rascnet.errors import InputError
from rascnet.figures.legends import create_legend, measure_legend_height
from rascnet.figures.text import (
    LINE_SPACING,
    POINTS_PER_INCH,
    create_renderer,
    measure_height,
    measure_width,
    shorten_text,
    wrap_text,
)
from rascnet.figures.ticks import TICK_EXTENT, CategoryFormatter, measure_tick_labels

_MARGIN, _GAP, _LABEL_PAD = 2, 5, 3
_TICK_OVERHANG = 5
"""The extent of a y tick label beyond the end of its axis."""
_MIN_COLUMN_WIDTH, _MIN_PANEL_HEIGHT, _MIN_FIXED_PANEL_HEIGHT = 110, 52, 30
_MIN_AXES_FRACTION = 0.3
"""A lower bound on the width of a panel's axes, as a fraction of its column."""
_MAX_Y_LABEL_LINES = 2.5
_COLORBAR_WIDTH = 7
_NO_SPACE_ERROR = "the text leaves no space for the panels. Increase {}, or shorten the labels"


@dataclass(eq=False)
class Panel:
    axes: Axes
    aspect: float
    """The preferred height of `axes`, as a fraction of the column's width."""
    max_height: float = 200
    legend_entries: dict[str, Artist] = field(default_factory=dict)
    """The entries of a legend above this panel."""
    colorbars: list[Axes] = field(default_factory=list)
    on_resize: Callable[[float, float], None] | None = None
    """Called with the width and height of `axes` after each layout."""


class PanelLayout(LayoutEngine):
    """A grid of `panels` that share their x axis, below a title and a legend."""

    _adjust_compatible, _colorbar_gridspec = False, False

    def __init__(self, max_columns: int = 1, shares_y: bool = False) -> None:
        super().__init__()
        self.max_columns, self.shares_y = max_columns, shares_y
        self.panels: list[Panel] = []
        self.legend_entries: dict[str, Artist] = {}
        self.title: Text | None = None
        self.fixed_height: float | None = None
        """The height of the figure. If it is None, each panel has its preferred height."""
        self._previous_inches: float | None = None
        """The height that the last layout gave the figure."""
        self._texts: dict[Text, tuple[str, str]] = {}
        """The original and the wrapped string of each wrapped text."""
        self._legends: dict[int | None, tuple[object, Legend]] = {}
        """The inputs and the result of `create_legend`, by panel index. None is the figure's."""

    def execute(self, fig: Figure) -> None:
        """Set the height of `fig` and the position of everything in it. This is idempotent."""
        if self._previous_inches not in (None, fig.get_figheight()):  # The user has resized it.
            self.fixed_height = fig.get_figheight() * POINTS_PER_INCH
        width = fig.get_figwidth() * POINTS_PER_INCH - 2 * _MARGIN
        column_count = max(min(self.max_columns, int(width // _MIN_COLUMN_WIDTH)), 1)
        rows = [
            self.panels[start : start + column_count]
            for start in range(0, len(self.panels), column_count)
        ]
        heights = [max(self._choose_height(p, width / column_count) for p in row) for row in rows]
        height, boxes = self._compute_boxes(fig, rows, width, heights)
        for _ in range(3 if self.fixed_height else 0):  # Rewrapping changes the text's height.
            scale = 1 + ((self.fixed_height or 0) - height) / sum(heights)
            if scale * min(heights) < _MIN_FIXED_PANEL_HEIGHT:
                raise InputError(_NO_SPACE_ERROR.format("height"), option="height")
            heights = [scale * each for each in heights]
            height, boxes = self._compute_boxes(fig, rows, width, heights)
        fig.set_size_inches(fig.get_figwidth(), height / POINTS_PER_INCH, forward=False)
        self._previous_inches = fig.get_figheight()
        for artist, box in boxes.items():
            _move_artist(artist, box, width + 2 * _MARGIN, height)
        for panel in self.panels:
            if panel.on_resize:
                panel.on_resize(boxes[panel.axes].width, boxes[panel.axes].height)
            _hide_colliding_annotations(fig, panel.axes)

    def _compute_boxes(
        self, figure: Figure, rows: list[list[Panel]], width: float, heights: list[float]
    ) -> tuple[float, dict[Artist, Bbox]]:
        """Return the figure's height, and each artist's box. Here y grows down from the top."""
        spans = self._compute_column_spans(rows, width, heights)
        boxes: dict[Artist, Bbox] = {}
        y: float = _MARGIN

        def stack_block(artist: Artist, height: float) -> None:
            nonlocal y
            boxes[artist] = Bbox.from_bounds(_MARGIN, y, width, height)
            y += height + _LABEL_PAD

        if self.title and self.title.get_text():
            stack_block(self.title, self._wrap(self.title, width))
        for row, height in zip(rows, heights, strict=True):
            first_index = self.panels.index(row[0])
            for index in [None, 0] if first_index == 0 else [first_index]:
                if legend := self._update_legend(figure, index, width):
                    stack_block(legend, measure_legend_height(figure, legend))
            axes_width = spans[0][1]
            y += max(_TICK_OVERHANG, *(self._fit_title(panel.axes, axes_width) for panel in row))
            for panel, (x, _) in zip(row, spans, strict=False):
                boxes[panel.axes] = Bbox.from_bounds(x, y, axes_width, height)
                x += axes_width
                for bar in panel.colorbars:
                    boxes[bar] = Bbox.from_bounds(x + _GAP, y, _COLORBAR_WIDTH, height)
                    x += self._fit_colorbar(bar, height)
            is_bottom = [
                first_index + offset + len(spans) >= len(self.panels) for offset in range(len(row))
            ]
            extents = map(self._fit_x_axis, row, is_bottom, itertools.repeat(axes_width))
            y += height + max(_TICK_OVERHANG, *extents) + _MARGIN
        return y, boxes

    def _compute_column_spans(
        self, rows: list[list[Panel]], width: float, heights: list[float]
    ) -> list[tuple[float, float]]:
        """Return the left edge and the width of the axes in each column."""
        column_count = len(rows[0])
        left_overhang, right_overhang = _measure_x_overhangs(
            self.panels[-1].axes, _MIN_AXES_FRACTION * width / column_count
        )
        lefts, rights = [], []
        for column in range(column_count):
            panels = [
                (row[column], h) for row, h in zip(rows, heights, strict=True) if row[column:]
            ]
            has_labels = column == 0 or not self.shares_y
            extent = self._fit_y_axes([(p.axes, height) for p, height in panels], has_labels)
            lefts.append(max(extent, left_overhang) + (_GAP if column else 0))
            bar_widths = (sum(self._fit_colorbar(b, h) for b in p.colorbars) for p, h in panels)
            rights.append(max(right_overhang, *bar_widths))
        axes_width = (width - sum(lefts) - sum(rights)) / column_count
        if axes_width < _MIN_AXES_FRACTION * width / column_count:
            reason = _NO_SPACE_ERROR.format("width")
            raise InputError(reason, option="width")
        return [
            (_MARGIN + sum(lefts[: i + 1]) + sum(rights[:i]) + i * axes_width, axes_width)
            for i in range(column_count)
        ]

    def _choose_height(self, panel: Panel, column_width: float) -> float:
        labels = [axes.yaxis.label for axes in (panel.axes, *panel.colorbars)]
        lengths = [measure_width(shorten_text(self._unwrap(t)), _get_size(t)) for t in labels]
        preferred = min(panel.aspect * column_width, panel.max_height)
        return max(preferred, _MIN_PANEL_HEIGHT, max(lengths) / _MAX_Y_LABEL_LINES)

    def _fit_title(self, axes: Axes, axes_width: float) -> float:
        """Wrap the title of `axes`, and return its extent above them."""
        axes.title.set(verticalalignment="bottom", linespacing=LINE_SPACING)
        pad_pixels = axes.title.get_transform().transform((0, 1))[1] - axes.bbox.y1
        pad = pad_pixels * POINTS_PER_INCH / axes.figure.dpi
        return float(pad) + self._wrap(axes.title, axes_width)

    def _fit_y_axes(self, column: list[tuple[Axes, float]], has_labels: bool) -> float:
        """Align the y labels of the (axes, height) pairs in `column`, and return their extent."""
        column = [(axes, height) for axes, height in column if axes.axison]
        for axes, _ in column:
            axes.yaxis.set_tick_params(labelleft=has_labels)
            axes.yaxis.label.set_visible(has_labels)
        if not (has_labels and column):
            return 0
        offset = max(_measure_y_ticks(axes.yaxis) for axes, _ in column) + _LABEL_PAD
        for axes, _ in column:
            _set_label_offset(axes.yaxis, (0, 0.5), (-offset, 0))
        return offset + max(self._wrap(axes.yaxis.label, height) for axes, height in column)

    def _fit_colorbar(self, bar: Axes, height: float) -> float:
        """Wrap and position the label of `bar`, and return the total width."""
        offset = _measure_y_ticks(bar.yaxis) + _LABEL_PAD
        _set_label_offset(bar.yaxis, (1, 0.5), (offset, 0))
        return _GAP + _COLORBAR_WIDTH + offset + self._wrap(bar.yaxis.label, height)

    def _fit_x_axis(self, panel: Panel, has_labels: bool, axes_width: float) -> float:
        """Wrap and position the x labels of `panel`, and return their extent below the axis."""
        axis = panel.axes.xaxis
        axis.set_tick_params(labelbottom=has_labels)
        axis.label.set_visible(has_labels)
        if not (has_labels and panel.axes.axison):
            return 0
        if isinstance(formatter := axis.get_major_formatter(), CategoryFormatter):
            rotation = formatter.fit_categories(axes_width)
            for sibling in self.panels:
                sibling.axes.xaxis.set_tick_params(labelrotation=rotation)
            for tick in axis.get_major_ticks():
                tick.label1.set_linespacing(LINE_SPACING)
        heights = (label.height for label in measure_tick_labels(axis))
        offset = TICK_EXTENT + max(heights, default=0) + _LABEL_PAD
        _set_label_offset(axis, (0.5, 0), (0, -offset))
        return offset + self._wrap(axis.label, axes_width)

    def _unwrap(self, text: Text) -> str:
        original, wrapped = self._texts.get(text, ("", None))
        return original if wrapped == text.get_text() else text.get_text()

    def _wrap(self, text: Text, max_length: float) -> float:
        """Wrap `text` to `max_length`, and return its extent across the lines."""
        original, size = self._unwrap(text), _get_size(text)
        text.set_text(wrap_text(original, size, max_length))
        self._texts[text] = original, text.get_text()
        return measure_height(text.get_text(), size)

    def _update_legend(self, figure: Figure, index: int | None, width: float) -> Legend | None:
        """Return the legend of panel `index`, which is rebuilt only if its inputs have changed."""
        entries = self.legend_entries if index is None else self.panels[index].legend_entries
        previous_inputs, legend = self._legends.get(index, (None, None))
        if entries and (inputs := (list(entries), width)) != previous_inputs:
            if legend in figure.legends:
                figure.legends.remove(legend)
            self._legends[index] = inputs, (legend := create_legend(figure, entries, width))
        return legend if legend in figure.legends else None


def _get_size(text: Text) -> float:
    return text.get_fontproperties().get_size_in_points()


def _measure_y_ticks(axis: Axis) -> float:
    return TICK_EXTENT + max((label.width for label in measure_tick_labels(axis)), default=0)


def _measure_x_overhangs(axes: Axes, min_width: float) -> tuple[float, float]:
    """Return how far x tick labels can extend to the left and right of `axes`."""
    if not axes.axison or isinstance(axes.xaxis.get_major_formatter(), CategoryFormatter):
        return 0, 0
    labels = measure_tick_labels(axes.xaxis)
    return (
        max([0, *(label.width / 2 - label.fraction * min_width for label in labels)]),
        max([0, *(label.width / 2 - (1 - label.fraction) * min_width for label in labels)]),
    )


def _set_label_offset(axis: Axis, anchor: tuple[float, float], offset: tuple[float, float]) -> None:
    axes: Any = axis.axes
    axis.set_label_coords(*anchor, offset_copy(axes.transAxes, axes.figure, *offset, "points"))


def _move_artist(artist: Any, box: Bbox, figure_width: float, figure_height: float) -> None:
    left, width = box.x0 / figure_width, box.width / figure_width
    top, height = 1 - box.y0 / figure_height, box.height / figure_height
    if isinstance(artist, Axes):
        artist.set_position((left, top - height, width, height))
        artist.set_in_layout(True)  # Otherwise savefig(bbox_inches="tight") would crop it.
    elif isinstance(artist, Legend):
        artist.set_bbox_to_anchor((left + width / 2, top), artist.figure.transFigure)
    else:
        artist.set_position((left + width / 2, top))


def _hide_colliding_annotations(figure: Figure, axes: Axes) -> None:
    """Hide each text within `axes` that extends beyond it or overlaps an earlier one."""
    if not axes.texts:
        return
    renderer, bounds = create_renderer(figure), axes.get_position(original=True)
    bounds = bounds.transformed(figure.transFigure).padded(_MARGIN * figure.dpi / POINTS_PER_INCH)
    axes.apply_aspect()
    shown: list[Bbox] = []
    for text in axes.texts:
        text.set_visible(True)
        box = text.get_window_extent(renderer)
        is_inside = bounds.contains(*box.min) and bounds.contains(*box.max)
        text.set_visible(bool(is_inside and not box.count_overlaps(shown)))
        shown += [box] if text.get_visible() else []
