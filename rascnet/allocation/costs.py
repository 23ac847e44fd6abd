"""The price and power of hardware, from rates per switch port, cable and unit of a resource."""

from collections.abc import Mapping
from typing import Any

from rascnet.allocation.model import Hardware
from rascnet.allocation.tiers import MAX_AMOUNT
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.cells import parse_number
from rascnet.specs import Spec
from rascnet.topology.metrics.summary import count_hardware

FABRIC_ITEMS = ("switch_port", "cable")
TOTAL_KEYS = {"price": "cost", "power": "power_w"}
"""The summary key for the total of each option."""


def parse_unit_rates(text: str | None) -> dict[str, float]:
    """Return the rates in `ITEM=RATE,...`, by item."""
    spec, rates = Spec.parse(f",{text or ''}"), {}
    if positional := spec.head.strip(", "):
        raise InputError(f'"{positional}" is not of the form ITEM=NUMBER, such as cable=100')
    for item, value in spec.options.items():
        with add_error_context(item):
            rates[item] = float(parse_number(value))
        if not 0 <= rates[item] <= MAX_AMOUNT:
            raise InputError(f"{item}={value} must be between 0 and {MAX_AMOUNT:g}")
    return rates


def summarise_costs(hardware: Hardware, options: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the total for each of `TOTAL_KEYS` that is set in `options`, and its `cost_items`."""
    counts = count_hardware(hardware.topology)
    quantities = {"switch_port": counts["switch_ports"], "cable": counts["cables"]}
    quantities |= hardware.total_capacity
    totals: dict[str, float] = {}
    items: dict[str, dict[str, float]] = {}
    for option_name, key in TOTAL_KEYS.items():
        with add_error_context(option_name):
            for item, rate in parse_unit_rates(options[option_name]).items():
                if item not in quantities:
                    raise create_unknown_name_error("item", item, quantities)
                subtotal = rate * quantities[item]
                items.setdefault(item, {"quantity": quantities[item]})[key] = subtotal
                totals[key] = totals.get(key, 0.0) + subtotal
    return totals | {"cost_items": items} if items else {}
