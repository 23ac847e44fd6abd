"""Legends that fit a given width. Lengths are in points."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from rascnet.figures.text import (
    FONT_FAMILY,
    POINTS_PER_INCH,
    SMALL_SIZE,
    TEXT_STYLE,
    create_renderer,
    measure_width,
    wrap_text,
)

# In multiples of the font size.
_HANDLE_LENGTH, _HANDLE_PAD, _COLUMN_SPACING = 2.6, 0.5, 1.2
_HANDLE_WIDTH = (_HANDLE_LENGTH + _HANDLE_PAD) * SMALL_SIZE


def create_legend(figure: Figure, entries: Mapping[str, Artist], max_width: float) -> Legend:
    """Add to `figure` a legend of `entries`, in the fewest rows that fit `max_width`."""
    labels = [wrap_text(label, SMALL_SIZE, max_width - _HANDLE_WIDTH) for label in entries]
    legend = figure.legend(
        list(entries.values()),
        labels,
        loc="upper center",
        ncols=_count_columns(labels, max_width),
        frameon=False,
        prop={"family": FONT_FAMILY, "size": SMALL_SIZE},
        borderpad=0,
        borderaxespad=0,
        labelspacing=0.25,
        columnspacing=_COLUMN_SPACING,
        handlelength=_HANDLE_LENGTH,
        handletextpad=_HANDLE_PAD,
    )
    for text in legend.get_texts():
        # A fixed line spacing centres each line's ink, which would misalign the columns.
        is_wrapped = "\n" in text.get_text()
        text.set(**{k: v for k, v in TEXT_STYLE.items() if is_wrapped or k != "linespacing"})
    return legend


def measure_legend_height(figure: Figure, legend: Legend) -> float:
    pixels = legend.get_window_extent(create_renderer(figure)).height
    return float(pixels * POINTS_PER_INCH / figure.dpi)


def _count_columns(labels: list[str], max_width: float) -> int:
    spacing = _COLUMN_SPACING * SMALL_SIZE
    widths = [measure_width(label, SMALL_SIZE) + _HANDLE_WIDTH + spacing for label in labels]
    for row_count in range(1, len(labels)):
        column_count = -(-len(labels) // row_count)
        if sum(map(max, np.array_split(widths, column_count))) <= max_width + spacing:
            return column_count
    return 1
