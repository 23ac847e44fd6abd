"""The font of all figures, and text measurement and wrapping. Lengths are in points."""

import functools
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

POINTS_PER_INCH = 72
FONT_FAMILY = ["STIXGeneral", "DejaVu Sans"]
"""Both ship with matplotlib. STIX matches Times, and embeds in a third of DejaVu's time."""
LABEL_SIZE, SMALL_SIZE = 9, 8
LINE_SPACING = 1.12
TEXT_STYLE: dict[str, Any] = {
    "family": FONT_FAMILY,
    "linespacing": LINE_SPACING,
    "parse_math": False,
}
if hasattr(Text, "set_fontfeatures"):  # A ligature makes a PDF embed the font a second time.
    TEXT_STYLE["fontfeatures"] = ["-liga"]
_MAX_CHARACTERS = 160
_TOKEN = re.compile(r"[^\s,:/]*[\s,:/]*")
"""The text up to and including the next preferred line break."""


@functools.lru_cache(4096)
def measure_width(text: str, size: float) -> float:
    """Return the width of the longest line of `text` at the font size `size`."""
    font = FontProperties(family=FONT_FAMILY, size=size)
    lines = filter(None, text.split("\n"))
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)
    return 1.01 * max(widths, default=0)  # A renderer rounds to pixels.


def measure_height(text: str, size: float) -> float:
    return _measure_lines(text.count("\n") + 1, size) if text else 0


@functools.cache
def _measure_lines(line_count: int, size: float) -> float:
    figure = Figure(dpi=10 * POINTS_PER_INCH)
    sample = figure.text(0, 0, "\n".join(["(lp"] * line_count), size=size, **TEXT_STYLE)
    return float(sample.get_window_extent(create_renderer(figure)).height) / 10


def disable_hinting() -> AbstractContextManager[None]:
    """Return a context in which text has the same size at every resolution and in every format."""
    return matplotlib.rc_context({"text.hinting": "no_hinting"})


def create_renderer(figure: Figure) -> RendererAgg:
    """Return a renderer that can measure the artists of `figure`, and has no pixel buffer."""
    return RendererAgg(1, 1, figure.dpi)  # type: ignore[no-untyped-call]


def shorten_text(text: str, max_characters: int = _MAX_CHARACTERS) -> str:
    """Return `text` with its middle elided if it is longer than `max_characters`."""
    kept_count = (max_characters - 1) // 2
    return text if len(text) <= max_characters else f"{text[:kept_count]}…{text[-kept_count:]}"


def wrap_text(text: str, size: float, max_width: float) -> str:
    """Return `text` with line breaks, after spaces or a spec's punctuation where possible."""
    if measure_width(text := shorten_text(text), size) <= max_width:
        return text
    lines = [""]
    for token in _TOKEN.findall(text):
        for part in [token] if measure_width(token.rstrip(), size) <= max_width else token:
            if lines[-1] and measure_width((lines[-1] + part).rstrip(), size) > max_width:
                lines.append("")
            lines[-1] += part
    return "\n".join(filter(None, map(str.strip, lines)))


def measure_longest_token(text: str, size: float) -> float:
    """Return the minimum width at which `wrap_text` breaks no word of `text`."""
    return max(measure_width(token.rstrip(), size) for token in _TOKEN.findall(shorten_text(text)))
