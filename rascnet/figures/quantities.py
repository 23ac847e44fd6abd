"""What an axis measures: its label, the text of its ticks, and the notation of its limits."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter

from rascnet.figures.ticks import TickFormatter, format_plain_number
from rascnet.io.cells import parse_number
from rascnet.units import PS_PER_UNIT, parse_size, parse_time, select_time_unit


def _parse_float(text: str) -> float:
    return float(parse_number(text))


class Quantity(NamedTuple):
    label: str
    parse: Callable[[str], float] | None = _parse_float
    """Converts the user's text to a data coordinate. None for a categorical axis."""
    format_value: Callable[[float], str] | None = None
    """Converts a data coordinate to a tick label. If None, the axis keeps its formatter."""
    unit_ns: float | None = None
    """For a time, the length of one data unit."""

    def label_axis(self, axis: Axis, has_user_limits: bool = False) -> None:
        """Set the label and formatter of `axis`. With user limits, a time's unit follows them."""
        label, format_value = self.label, self.format_value
        if data_unit_ns := self.unit_ns:
            max_ns = data_unit_ns * (axis.get_view_interval()[1] if has_user_limits else 1)
            unit_ns, unit = choose_time_unit(max_ns)
            if axis.get_scale() == "log":
                scale, format_scaled = data_unit_ns / 1e9, _format_seconds
            else:
                label = f"{label} ({unit})"
                scale, format_scaled = data_unit_ns / unit_ns, format_plain_number
            axis.set_major_formatter(TickFormatter(lambda value: format_scaled(scale * value)))
        elif format_value:
            axis.set_major_formatter(TickFormatter(format_value))
        axis.label.set_text(label)

    def format_with_unit(self, value: float) -> str:
        if self.unit_ns:
            return _format_seconds(value * self.unit_ns / 1e9)
        return (self.format_value or format_plain_number)(value)


def _format_seconds(value: float) -> str:
    return EngFormatter("s").format_data(value)


def choose_time_unit(max_ns: float) -> tuple[float, str]:
    """Return the length in ns and the symbol of the unit for an axis that ends at `max_ns`."""
    unit = select_time_unit(1000 * max_ns)
    return PS_PER_UNIT[unit] / 1000, unit.replace("u", "µ")


def create_time_quantity(label: str, unit_ns: float) -> Quantity:
    """Return the quantity of an axis whose data are in multiples of `unit_ns`."""
    return Quantity(label, lambda text: parse_time(text) / 1000 / unit_ns, unit_ns=unit_ns)


def create_size_quantity(label: str) -> Quantity:
    return Quantity(label, parse_size, EngFormatter("B").format_data)


def create_unit_quantity(label: str, unit: str) -> Quantity:
    """Return a quantity whose values the user may write with or without the suffix `unit`."""
    return Quantity(label, lambda text: _parse_float(text.strip().removesuffix(unit)))
