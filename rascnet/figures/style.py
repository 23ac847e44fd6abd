"""Charts of curves in panels, legible in greyscale and colour-blind safe, and saving."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rascnet.figures.figure import DEFAULT_WIDTH_INCHES, PanelFigure
from rascnet.figures.options import DEFAULT_DPI, check_figure_name
from rascnet.figures.quantities import Quantity
from rascnet.io.files import write_file_atomically

# The palette of Okabe and Ito, without its yellow.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osDvPX"
_COLUMN_INCHES = 2.9
PANEL_ASPECT = 0.56
T = TypeVar("T")
HOLLOW_MARKER: dict[str, Any] = {
    "linestyle": "none",
    "marker": "^",
    "ms": 7,
    "mfc": "white",
    "zorder": 3,
}


def get_line_style(index: int) -> dict[str, Any]:
    colour, dashes = _COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)]
    return {"color": colour, "linestyle": dashes, "linewidth": 1.3}


class Chart(Generic[T]):
    """A grid of panels with shared axes and one legend. Each curve label has one line style."""

    def __init__(
        self, panels: Mapping[str, Mapping[str, T]], markers: bool = False, shares_y: bool = True
    ) -> None:
        self.panels = panels
        column_count = 2 if len(panels) == 4 else min(len(panels), 3)
        width = max(DEFAULT_WIDTH_INCHES, _COLUMN_INCHES * column_count)
        self.figure = PanelFigure(width, column_count, shares_y)
        aspect = PANEL_ASPECT if len(panels) == 1 else 0.68
        self.axes = [self.figure.add_panel(aspect, title).axes for title in panels]
        labels = dict.fromkeys(label for curves in panels.values() for label in curves)
        self.styles = {label: get_line_style(index) for index, label in enumerate(labels)}
        if markers:
            for index, style in enumerate(self.styles.values()):
                style.update(marker=_MARKERS[index % len(_MARKERS)], markersize=3.5)
        self._extra_entries: dict[str, dict[str, Any]] = {}

    def iter_curves(self) -> Iterator[tuple[Axes, T, dict[str, Any]]]:
        for axes, curves in zip(self.axes, self.panels.values(), strict=True):
            for label, curve in curves.items():
                yield axes, curve, self.styles[label]

    def add_legend_entry(self, label: str, **style: Any) -> None:
        """Add a grey legend entry with `label` for a marker or line that is not a curve."""
        self._extra_entries[label] = style | {"color": "0.3"}

    def finish_figure(
        self, x: Quantity | str, y: Quantity | str, metric_axis: str = "y"
    ) -> PanelFigure:
        """Label the axes and add the legend. A string is the label of plain numbers."""
        for axis_name, quantity in (("x", x), ("y", y)):
            self.figure.set_quantity(
                axis_name, Quantity(quantity) if isinstance(quantity, str) else quantity
            )
        self.figure.metric_axis = metric_axis
        for label, style in (self.styles | self._extra_entries).items():
            if label:
                self.figure.layout.legend_entries.setdefault(label, Line2D([], [], **style))
        return self.figure.arrange_panels()


def save_figure(figure: PanelFigure, path: Path | str, dpi: int = DEFAULT_DPI) -> None:
    """Write `figure` to `path` atomically, in the format of its extension."""
    path = Path(path)
    check_figure_name(path)
    contents = figure.encode_image(path.suffix[1:].lower(), dpi)
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents)
