"""Draw a topology: lattices in slices, trees in tiers, other graphs as a ring or force-directed."""

from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import ListedColormap, Normalize
from numpy.typing import ArrayLike

from rascnet.errors import InputError
from rascnet.figures.fabric_layout import Layout, compute_layout
from rascnet.figures.figure import PanelFigure
from rascnet.figures.layout import Panel
from rascnet.figures.text import POINTS_PER_INCH, TEXT_STYLE, shorten_text
from rascnet.topology.model import Topology

MAX_CABLES_DRAWN = 200_000
_MAX_VECTOR_LINKS = 20_000
_WIDTH_INCHES, _MAX_HEIGHT_INCHES = 7.0, 6.0
_MIN_LABELLED_PITCH = 35
"""The host spacing in points from which nodes are labelled."""
_HOST_COLOUR, _SWITCH_COLOUR, _MISSING_COLOUR = "#0072B2", "#D55E00", "0.75"


class Shading(NamedTuple):
    """One value per link or per node. A NaN or missing value is drawn in grey."""

    values: ArrayLike
    label: str = ""
    limits: tuple[float, float] | None = None
    """The range of the colour bar. The default is from 0 to the largest value."""


def draw_fabric(
    topology: Topology, links: Shading | None = None, nodes: Shading | None = None, title: str = ""
) -> PanelFigure:
    """Return a drawing of `topology`, coloured by the values in `links` and `nodes`.

    `links` follows the topology's link order. A link is drawn as the half-cable at its source.
    """
    if topology.cable_count > MAX_CABLES_DRAWN:
        raise InputError(
            f"{topology.cable_count:,} cables exceed the maximum of {MAX_CABLES_DRAWN:,} for a "
            "drawing. Draw a smaller topology"
        )
    layout = compute_layout(topology)
    figure, panel = _create_figure(layout, title)
    link_colours = links and _map_colours(figure, links, len(layout.links), "YlOrRd")
    node_colours = nodes and _map_colours(figure, nodes, topology.node_count, "GnBu")
    drawing = _Drawing(
        panel.axes,
        topology,
        layout,
        _draw_links(panel.axes, layout, links, link_colours),
        *_draw_nodes(panel.axes, topology, layout, node_colours, is_grey=links is not None),
        has_shaded_links=links is not None,
        node_fraction=0.55 if nodes else 0.2 if links else 0.3,
    )
    panel.on_resize = drawing.fit_to_size
    return figure.arrange_panels()


class _Drawing(NamedTuple):
    """The artists of a fabric whose sizes depend on the size of the axes."""

    axes: Axes
    topology: Topology
    layout: Layout
    links: LineCollection
    hosts: PathCollection
    switches: PathCollection
    has_shaded_links: bool
    node_fraction: float
    """The diameter of a host, as a fraction of the host spacing."""

    def fit_to_size(self, width: float, height: float) -> None:
        """Scale the lines and markers, and add the text, for axes of this size in points."""
        limits = self.axes.viewLim
        pitch = self.layout.spacing * min(width / limits.width, height / limits.height)
        line_width = float(np.clip(40 / np.sqrt(len(self.layout.links) + 1), 0.1, 1.2))
        line_width *= min(max(width, height) / (_MAX_HEIGHT_INCHES * POINTS_PER_INCH), 1)
        if self.has_shaded_links:
            line_width = max(1.5 * line_width, min(pitch / 8, 3))
        self.links.set_linewidth(line_width)
        diameter = float(np.clip(self.node_fraction * pitch, min(0.6 * pitch, 4), 14))
        self.hosts.set_sizes(np.array([diameter]) ** 2)
        self.switches.set_sizes(np.array([max(1.2 * diameter, 3)]) ** 2)
        for text in list(self.axes.texts):
            text.remove()
        for position, caption in self.layout.captions:
            style: Any = {"ha": "center", "va": "bottom", "size": 7, "color": "0.3"}
            self.axes.text(position.real, position.imag, caption, **style, **TEXT_STYLE)
        if pitch >= _MIN_LABELLED_PITCH:
            style = {"xytext": (diameter / 2, -diameter / 2), "textcoords": "offset points"}
            for name, position in zip(self.topology.ids, self.layout.nodes, strict=True):
                label, point = shorten_text(str(name), 12), (position.real, position.imag)
                self.axes.annotate(label, point, va="top", size=7, **style, **TEXT_STYLE)


def _create_figure(layout: Layout, title: str) -> tuple[PanelFigure, Panel]:
    points = np.concatenate([layout.nodes, layout.links.ravel()])
    margin = 0.03 * max(np.ptp(points.real), np.ptp(points.imag)) + 0.4 * layout.spacing
    x, y = ((values.min() - margin, values.max() + margin) for values in (points.real, points.imag))
    aspect = (y[1] - y[0]) / (x[1] - x[0])
    figure = PanelFigure(float(np.clip(_MAX_HEIGHT_INCHES / aspect, 4, _WIDTH_INCHES)))
    panel = figure.add_panel(0.9 * aspect, has_grid=False)
    figure.set_heading(title)
    panel.max_height = _MAX_HEIGHT_INCHES * POINTS_PER_INCH
    panel.axes.set(xlim=x, ylim=y, aspect="equal")
    panel.axes.set_axis_off()
    return figure, panel


def _draw_links(
    axes: Axes, layout: Layout, shading: Shading | None, colours: Any
) -> LineCollection:
    lines: Any = np.stack([layout.links.real, layout.links.imag], axis=2)
    if shading:
        order = np.argsort(np.nan_to_num(np.asarray(shading.values, float)), kind="stable")
        lines, colours = lines[order], colours[order]
    collection = LineCollection(lines, colors=colours if shading else "0.5", zorder=1)
    collection.set_rasterized(len(lines) > _MAX_VECTOR_LINKS)
    axes.add_collection(collection)
    return collection


def _draw_nodes(
    axes: Axes, topology: Topology, layout: Layout, colours: Any, is_grey: bool
) -> tuple[PathCollection, PathCollection]:
    """Draw the hosts as circles and the switches as squares, and return both collections."""
    is_host = np.arange(topology.node_count) < topology.host_count
    if colours is None:
        plain = ("0.35", "0.35") if is_grey else (_HOST_COLOUR, _SWITCH_COLOUR)
        colours = np.where(is_host, *plain)

    def draw_markers(is_selected: Any, marker: str) -> PathCollection:
        points = layout.nodes[is_selected]
        return axes.scatter(
            points.real, points.imag, c=colours[is_selected], marker=marker, lw=0, zorder=2
        )

    return draw_markers(is_host, "o"), draw_markers(~is_host, "s")


def _map_colours(figure: PanelFigure, shading: Shading, count: int, colormap_name: str) -> Any:
    """Return `count` RGBA colours for `shading`, and add a colour bar to `figure`."""
    values = np.asarray(shading.values, float)
    values = np.append(values, np.full(count - len(values), np.nan))
    colormap = ListedColormap(matplotlib.colormaps[colormap_name](np.linspace(0.2, 1, 256)))
    max_value = np.max(values, initial=0, where=np.isfinite(values)) or 1
    norm = Normalize(*(shading.limits or (0, max_value)))
    mappable = matplotlib.cm.ScalarMappable(norm, colormap.with_extremes(bad=_MISSING_COLOUR))
    figure.add_colorbar(figure.layout.panels[0], mappable, shading.label)
    return mappable.to_rgba(values)
