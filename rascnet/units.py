"""Parse quantities with units into the simulator's integer units, and format times."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationInfo

from rascnet.errors import InputError

PS_PER_UNIT = {"ps": 1, "ns": 10**3, "us": 10**6, "ms": 10**9, "s": 10**12}
MAX_TIME_PS = 10**18
"""The limit on simulated time: a million seconds."""
MAX_SIZE_BYTES = 10**15
MIN_RATE_BPS, MAX_RATE_BPS = 10**4, 10**15

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\d\s]*)\s*")
_TIME_UNITS = PS_PER_UNIT | {"µs": 10**6, "μs": 10**6, "sec": 10**12}
_SIZE_UNITS = {"": 1} | {prefix + "b": factor for prefix, factor in _PREFIXES.items()}
_RATE_UNITS = {
    prefix + unit: factor
    for prefix, factor in _PREFIXES.items()
    for unit in ("bps", "b/s", "bit/s")
}
_HEADER_RATE = re.compile(
    r"([kmgt]i?|)(b(?=[p/s])|bits?|bytes?)(ps|(?:/|per)?s(?:ec(?:ond)?)?|(?<=bit))", re.IGNORECASE
)
_UNIT_WORDS = {
    **{"picosecond": "ps", "nanosecond": "ns", "microsecond": "us", "millisecond": "ms"},
    **{"psec": "ps", "nsec": "ns", "usec": "us", "msec": "ms", "sec": "s", "second": "s"},
    **{"µ": "us", "μ": "us", "micro": "us", "nano": "ns", "milli": "ms", "percent": "%"},
    **{"byte": "B", "kbyte": "kB", "mbyte": "MB", "gbyte": "GB"},
    **{"kilobyte": "kB", "megabyte": "MB", "gigabyte": "GB"},
}
"""Unit symbols by unit name. The keys omit any trailing s."""

Quantity = Literal["time", "rate", "size", "fraction"]
UNIT_EXAMPLES: dict[Quantity, tuple[str, ...]] = {
    "time": ("us", "s"),
    "rate": ("Gb/s", "GB/s"),
    "size": ("B", "KiB"),
    "fraction": ("%",),
}


def parse_header_unit(text: str, quantity: Quantity) -> str | None:
    """Return the unit that ends a header, as the `parse_*` functions spell it, or None.

    Case matters only for bits against bytes, as in values: `Gbps` is bits and `GBps` is bytes.
    """
    text = re.sub("(?i)^in", "", text)
    if quantity == "rate":
        return _parse_header_rate_unit(text)
    unit = _UNIT_WORDS.get(text.lower().removesuffix("s"), text)
    if quantity == "time":
        return unit.lower() if unit.lower() in PS_PER_UNIT else None
    if quantity == "size":
        is_bits = re.fullmatch("[KMGT]i?b", unit)
        return unit if unit and unit.lower() in _SIZE_UNITS and not is_bits else None
    return unit if unit == "%" else None


def _parse_header_rate_unit(text: str) -> str | None:
    match = _HEADER_RATE.fullmatch(text)
    if not match:
        return None
    prefix, base, per_second = match.groups()
    if base == "B" and per_second.isupper():  # In capitals, GBPS is Gbps by convention.
        return f"{prefix}bps" if per_second == "PS" else None
    is_bytes = base == "B" or base.lower().startswith("byte")
    return f"{prefix}Bps" if is_bytes else f"{prefix}bps"


def parse_time(text: object) -> int:
    """Return the time `text` in picoseconds. Only zero may omit the unit."""
    number, unit = _split_quantity(text, "a time", "100ns")
    if not number and not unit:
        return 0
    time_ps = round(
        number * _get_unit_factor(text, unit, _TIME_UNITS, "a time", "ps, ns, us, ms or s")
    )
    if time_ps > MAX_TIME_PS:
        raise InputError(f'"{text}" exceeds the maximum of {format_time(MAX_TIME_PS)}')
    return time_ps


def parse_seconds(text: object, max_s: float) -> float:
    """Return the time `text`, of at most `max_s`, in seconds. That is also the default unit."""
    number, unit = _split_quantity(text, "a time", "2.5s")
    factor = _get_unit_factor(text, unit or "s", _TIME_UNITS, "a time", "ps, ns, us, ms or s")
    if (time_s := float(number * factor / PS_PER_UNIT["s"])) > max_s:
        raise InputError(f'"{text}" exceeds the maximum of {max_s:g} s')
    return time_s


def parse_rate(text: object) -> int:
    """Return the rate `text` in bits per second. `Gbps` and `Gb/s` are bits; `GB/s` is bytes."""
    number, unit = _split_quantity(text, "a rate", "10Gbps")
    if unit.endswith("B/S"):
        raise InputError(f'"{text}" is ambiguous: bits or bytes. Use b/s for bits or B/s for bytes')
    bits_per_unit = 8 if unit.endswith(("Bps", "B/s")) else 1
    rate_bps = round(
        number * bits_per_unit * _get_unit_factor(text, unit, _RATE_UNITS, "a rate", "Gbps or GB/s")
    )
    if not MIN_RATE_BPS <= rate_bps <= MAX_RATE_BPS:
        raise InputError(f'"{text}" is not between 10kbps and 1000Tbps')
    return rate_bps


def parse_size(text: object, mtu_bytes: int | None = None) -> int:
    """Return the size `text` in bytes. If `mtu_bytes` is given, `100p` means 100 full packets."""
    number, unit = _split_quantity(text, "a size", "10MB")
    if re.fullmatch("[KMGT]i?b", unit):
        raise InputError(
            f'"{text}" has a unit of bits. Specify sizes in bytes, such as {number}{unit[:-1]}B'
        )
    units = _SIZE_UNITS | ({"p": mtu_bytes} if mtu_bytes else {})
    size = number * _get_unit_factor(text, unit, units, "a size", "B, kB, MB, GB, KiB, MiB or GiB")
    if size > MAX_SIZE_BYTES:
        raise InputError(f'"{text}" exceeds the maximum of 1000TB')
    if size != round(size) and unit.lower() in ("", "b"):
        raise InputError(f'"{text}" is not a whole number of bytes')
    return round(size)


def parse_fraction(text: object) -> float:
    """Return `text`, a fraction or a percentage with `%`, as a number from 0 to 1."""
    number, unit = _split_quantity(text, "a fraction", "1% or 0.01")
    fraction = (
        number
        * _get_unit_factor(text, unit, {"": 100, "%": 1}, "a fraction", "% or without a unit")
        / 100
    )
    if fraction > 1:
        raise InputError(
            f'"{text}" exceeds the maximum of 100%. Expected a value such as 1% or 0.01'
        )
    return float(fraction)


def parse_packet_count(text: object) -> object:
    """Return the packet count `text` without its optional suffix `p`."""
    return text.strip().removesuffix("p") if isinstance(text, str) else text


def format_time(time_ps: float) -> str:
    """Return `time_ps` to four significant digits, in the unit of `select_time_unit`."""
    unit = select_time_unit(time_ps)
    return f"{time_ps / PS_PER_UNIT[unit]:,.{4 if time_ps < 1e16 else 8}g} {unit}"


def select_time_unit(time_ps: float) -> str:
    return next((unit for unit in ("s", "ms", "us") if time_ps >= PS_PER_UNIT[unit]), "ns")


def _split_quantity(text: object, quantity: str, example: str) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(str(text)) if len(str(text)) < 100 else None
    if not match:
        raise InputError(f'"{text}" is not {quantity}. Expected a value such as {example}')
    number = Decimal(match[1].replace("_", ""))
    if number < 0:
        raise InputError(f'"{text}" is negative. Specify {quantity} of at least 0')
    return number, match[2]


def _get_unit_factor(
    text: object, unit: str, units: Mapping[str, int], quantity: str, examples: str
) -> int:
    if unit.lower() not in units:
        problem = "has an unknown unit" if unit else "has no unit"
        raise InputError(f'"{text}" {problem}. Specify {quantity} in {examples}')
    return units[unit.lower()]


def _parse_size_in_context(text: object, info: ValidationInfo) -> int:
    return parse_size(text, (info.context or {}).get("mtu_bytes"))


# The types of schemes' parameters.
Picoseconds = Annotated[int, BeforeValidator(parse_time)]
BitsPerSecond = Annotated[int, BeforeValidator(parse_rate)]
Bytes = Annotated[int, BeforeValidator(_parse_size_in_context)]
Packets = Annotated[int, BeforeValidator(parse_packet_count)]
Fraction = Annotated[float, BeforeValidator(parse_fraction)]
TimeUnit = Literal["ps", "ns", "us", "ms", "s"]
