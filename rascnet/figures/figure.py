"""`PanelFigure`, the matplotlib figure that every drawing function returns."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from rascnet.figures.layout import Panel, PanelLayout
from rascnet.figures.options import DEFAULT_DPI
from rascnet.figures.quantities import Quantity
from rascnet.figures.text import LABEL_SIZE, TEXT_STYLE, disable_hinting
from rascnet.figures.ticks import TickFormatter, apply_tick_style, get_axis

DEFAULT_WIDTH_INCHES = 5.0
_SAVE_RC_PARAMS: Any = {
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
    "svg.fonttype": "path",
    "svg.hashsalt": "rascnet",
    "savefig.bbox": None,
}
_SAVE_OPTIONS: dict[str, Any] = {
    "png": {"pil_kwargs": {"compress_level": 3}},
    # Without a date, the same figure is the same file.
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}


class PanelFigure(Figure):
    """A figure whose text is laid out for its width, again on each `savefig`."""

    def __init__(
        self, width: float = DEFAULT_WIDTH_INCHES, max_columns: int = 1, shares_y: bool = False
    ) -> None:
        self.layout = PanelLayout(max_columns, shares_y)
        super().__init__(figsize=(width, width), layout=self.layout)
        self.quantities: dict[str, Quantity] = {}
        """What the first panel's axes measure, by "x" or "y". Options adjust only these axes."""
        self.metric_axis: str | None = None
        """The axis of the measured value, on which a target is drawn."""

    def add_panel(self, aspect: float, title: str = "", has_grid: bool = True) -> Panel:
        """Add a panel whose preferred height is `aspect` times its column's width."""
        first = self.axes[0] if self.axes else None
        shared_y = first if self.layout.shares_y else None
        axes = self.add_axes((0, 0, 1, 1), sharex=first, sharey=shared_y)
        apply_tick_style(axes, "xy" if not first else "" if shared_y else "y")
        axes.set_title(title, y=1, pad=2, size=LABEL_SIZE, **TEXT_STYLE)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(size=LABEL_SIZE, **TEXT_STYLE)
        if has_grid:
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="0.9", linewidth=0.6)
            axes.set_axisbelow(True)
        self.layout.panels.append(Panel(axes, aspect))
        return self.layout.panels[-1]

    def add_colorbar(self, panel: Panel, mappable: ScalarMappable, label: str) -> Axes:
        axes = self.add_axes((0, 0, 1, 1))
        apply_tick_style(axes, "")
        self.colorbar(mappable, cax=axes, format=TickFormatter())
        axes.set_ylabel(label, size=LABEL_SIZE, **TEXT_STYLE)
        panel.colorbars.append(axes)
        return axes

    def set_heading(self, text: str) -> None:
        """Set the text above the legend and all panels."""
        self.layout.title = self.layout.title or self.text(
            0, 0, "", ha="center", va="top", size=LABEL_SIZE, **TEXT_STYLE
        )
        self.layout.title.set_text(text)

    def set_quantity(self, axis_name: str, quantity: Quantity, has_limits: bool = False) -> None:
        """Label the axis `axis_name` of the first panel, and of the panels that share it."""
        self.quantities[axis_name] = quantity
        for axes in self.list_sharing_axes(axis_name):
            quantity.label_axis(get_axis(axes, axis_name), has_limits)

    def list_sharing_axes(self, axis_name: str) -> list[Axes]:
        is_shared = axis_name == "x" or self.layout.shares_y
        return [panel.axes for panel in self.layout.panels[: None if is_shared else 1]]

    def arrange_panels(self) -> "PanelFigure":
        with disable_hinting():
            self.layout.execute(self)
        return self

    def encode_image(self, extension: str, dpi: int = DEFAULT_DPI) -> bytes:
        """Return the contents of a "png", "pdf" or "svg" file, with the current layout."""
        buffer = io.BytesIO()
        with matplotlib.rc_context(_SAVE_RC_PARAMS), self._detach_layout():
            self.savefig(buffer, format=extension, dpi=dpi, **_SAVE_OPTIONS[extension])
        return buffer.getvalue()

    def draw(self, renderer: Any) -> None:
        with disable_hinting():
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure as matplotlib does, with TrueType fonts in a PDF."""
        with matplotlib.rc_context(_SAVE_RC_PARAMS):
            super().savefig(*arguments, **options)

    @contextlib.contextmanager
    def _detach_layout(self) -> Iterator[None]:
        """Remove the layout engine within the block. With one, `savefig` draws twice."""
        self.set_layout_engine(None)
        try:
            yield
        finally:
            self.set_layout_engine(self.layout)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Display the figure in a notebook that has not imported pyplot."""
        width_pixels = round(self.get_figwidth() * DEFAULT_DPI * 0.6)
        return self.arrange_panels().encode_image("png"), {"width": width_pixels}
