"""The `--load-capacity` option: the capacity that `load=` in `--requests` is relative to."""

from collections.abc import Mapping

from rascnet.allocation.tiers import MAX_AMOUNT
from rascnet.errors import InputError, add_error_context
from rascnet.io.cells import parse_number

OWN_CAPACITY = "own"
"""Selects each run's own capacity, even in a study that varies it."""


def parse_load_capacity(text: str | None) -> dict[str, float]:
    """Return the amounts in `RESOURCE=AMOUNT,...`, or no entries for the run's own capacity."""
    if text is None or text.lower() == OWN_CAPACITY:
        return {}
    capacity: dict[str, float] = {}
    with add_error_context("load_capacity"):
        for pair in text.split(","):
            name, _, amount = (part.strip() for part in pair.rpartition("="))
            if not name:
                raise InputError(f'"{pair}" is neither RESOURCE=AMOUNT nor {OWN_CAPACITY}')
            if name.lower() in capacity:
                raise InputError(f"{name} is given twice. Specify each resource once")
            if not 0 < (value := float(parse_number(amount))) <= MAX_AMOUNT:
                raise InputError(f"{name}={amount} must be above 0 and at most {MAX_AMOUNT:g}")
            capacity[name.lower()] = value
    return capacity


def format_load_capacity(capacity: Mapping[str, float]) -> str:
    """Return text that `parse_load_capacity` reads as the nonzero amounts of `capacity`."""
    return ",".join(f"{name}={amount!r}" for name, amount in capacity.items() if amount)
