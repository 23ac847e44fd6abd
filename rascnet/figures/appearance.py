"""Apply the options that any kind of figure accepts: size, axes, title and target line."""

from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.lines import Line2D

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.figures.figure import PanelFigure
from rascnet.figures.options import DEFAULT_DPI, FigureOptions
from rascnet.figures.quantities import Quantity
from rascnet.figures.style import save_figure
from rascnet.figures.text import POINTS_PER_INCH
from rascnet.figures.ticks import get_axis, set_scale

_TARGET_STYLE: dict[str, Any] = {"color": "0.15", "linewidth": 0.9, "dashes": (6, 2), "zorder": 1.9}
_LINEAR_HEADROOM, _LOG_HEADROOM = 1.08, 1.2
_RUN_SELECTION_KEYS = ("where", "label", "x", "statistic", "quantity", "class")
_MAX_PIXELS = 100_000_000


def publish_figure(figure: PanelFigure, options: FigureOptions) -> PanelFigure:
    """Return `figure` with `options` applied, after saving it if they have an `output`."""
    apply_appearance(figure, options)
    if options.output:
        save_figure(figure, options.output, options.dpi or DEFAULT_DPI)
    return figure


def draw_named_figure(
    drawers: Mapping[str, Callable[[], PanelFigure]], options: FigureOptions
) -> PanelFigure:
    """Call the one of `drawers` that `options.kind` names, or else the first."""
    name = options.kind or next(iter(drawers), "")
    if name not in drawers:
        raise create_unknown_name_error("figure", name, drawers)
    if unused := options.to_values().keys() & set(_RUN_SELECTION_KEYS):
        raise InputError(f"has no effect on the figure {name}. Remove it", option=min(unused))
    return drawers[name]()


def apply_appearance(figure: PanelFigure, options: FigureOptions) -> PanelFigure:
    target = None
    if options.target is not None:
        with add_error_context("target"):
            target = _draw_target(figure, options.target)
    for axis_name in "xy":
        _adjust_axis(
            figure, axis_name, options, target if axis_name == figure.metric_axis else None
        )
    if options.title:
        figure.set_heading(options.title)
    if options.width:
        figure.set_figwidth(options.width)
    if options.height:
        figure.layout.fixed_height = options.height * POINTS_PER_INCH
    figure.arrange_panels()
    if options.dpi and figure.get_size_inches().prod() * options.dpi**2 > _MAX_PIXELS:
        reason = f"the image exceeds {_MAX_PIXELS:,} pixels. Decrease dpi, or write a .pdf file"
        raise InputError(reason, option="dpi")
    return figure


def _parse_value(figure: PanelFigure, axis_name: str | None, text: str) -> float:
    quantity = figure.quantities.get(axis_name or "")
    if not (quantity and quantity.parse):
        raise InputError(f"{text} has no effect, since the figure has no such numeric axis")
    return quantity.parse(text)


def _draw_target(figure: PanelFigure, text: str) -> float:
    """Draw a line across each panel at the value `text`, and return its data coordinate."""
    value, axis_name = _parse_value(figure, figure.metric_axis, text), str(figure.metric_axis)
    for axes in figure.list_sharing_axes(axis_name):
        (axes.axvline if axis_name == "x" else axes.axhline)(value, **_TARGET_STYLE)
    label = f"target, {figure.quantities[axis_name].format_with_unit(value)}"
    figure.layout.legend_entries[label] = Line2D([], [], **_TARGET_STYLE)
    return value


def _adjust_axis(
    figure: PanelFigure, axis_name: str, options: FigureOptions, target: float | None
) -> None:
    names = [axis_name + suffix for suffix in ("lim", "scale", "label")]
    limits, scale, label = (getattr(options, name) for name in names)
    quantity = figure.quantities.get(axis_name)
    for name in names:
        if getattr(options, name) is not None and not _is_adjustable(quantity, name):
            raise InputError("has no effect on this figure's axes. Remove it", option=name)
    if not quantity:
        return
    if limits or scale or target is not None:
        with add_error_context(names[0] if limits else "target"):
            ends = [_parse_value(figure, axis_name, e) if e else None for e in limits or ("", "")]
            _set_range(figure, axis_name, scale, ends, target)
    if label is not None:
        quantity = quantity._replace(label=label)
    figure.set_quantity(axis_name, quantity, has_limits=bool(limits))


def _is_adjustable(quantity: Quantity | None, option_name: str) -> bool:
    return quantity is not None and (quantity.parse is not None or option_name.endswith("label"))


def _set_range(
    figure: PanelFigure,
    axis_name: str,
    scale: str | None,
    ends: list[float | None],
    target: float | None,
) -> None:
    """Set the scale and the limits of an axis. Automatic `ends` include the data and `target`."""
    axes = figure.axes[0]
    axis = get_axis(axes, axis_name)
    low, high = axis.get_view_interval()
    if not scale:  # A limit of 0 overrides an automatic log scale.
        is_positive = all(value is None or value > 0 for value in (*ends, target))
        scale = "log" if axis.get_scale() == "log" and is_positive else "linear"
    if scale == "log" and axis.get_scale() != "log":
        siblings = [get_axis(each, axis_name) for each in figure.list_sharing_axes(axis_name)]
        high = max(each.get_data_interval()[1] for each in siblings)
        high = high if high > 0 else 1
        low = min(high, *(each.get_minpos() for each in siblings))
        low, high = low / _LOG_HEADROOM, high * _LOG_HEADROOM
    elif scale == "linear" and axis.get_scale() == "log":
        low = 0
    if target is not None:
        headroom = _LOG_HEADROOM if scale == "log" else _LINEAR_HEADROOM
        low, high = min(low, target / headroom), max(high, target * headroom)
    low, high = (low if ends[0] is None else ends[0]), (high if ends[1] is None else ends[1])
    if scale == "log" and low <= 0:
        raise InputError("a log scale requires positive values. Increase the lower limit")
    if low >= high:
        shown = map(figure.quantities[axis_name].format_with_unit, (low, high))
        raise InputError(f"the range {' to '.join(shown)} is empty. Order it from low to high")
    set_scale(axes, axis_name, "linear")
    axes.set(**{f"{axis_name}lim": (low, high)})
    set_scale(axes, axis_name, scale)
