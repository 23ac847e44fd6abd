"""Base class and registry of request sources, with the options that all sources share."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.model import (
    MAX_REQUESTS,
    MAX_TIME_S,
    REQUEST_FIELDS,
    Hardware,
    RequestTable,
    compute_period_s,
    format_unused_notes,
)
from rascnet.allocation.times import align_end_times
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.memory import require_memory
from rascnet.specs import Registry, Scheme, option
from rascnet.units import BitsPerSecond, Picoseconds

NETWORK_COLUMN_PREFIXES = ("traffic_", "latency_")
_BYTES_PER_REQUEST, _BYTES_PER_DEMAND = 200, 200
"""Peak memory use, which occurs while the results are written."""


def declare_seconds_option(default: float | None, description: str) -> Any:
    return option(default, description, ge=0, le=MAX_TIME_S)


def declare_request_count_option(default: int) -> Any:
    return option(default, "Number of requests", ge=1, le=MAX_REQUESTS)


def check_request_count(count: float, hardware: Hardware) -> None:
    """Raise `InputError` if `count` requests exceed the maximum or the available memory."""
    if count > MAX_REQUESTS:
        raise InputError(
            f"{count:,.0f} requests exceed the limit of {MAX_REQUESTS:,}. Reduce the count or load"
        )
    request_bytes = _BYTES_PER_REQUEST + _BYTES_PER_DEMAND * len(hardware.resources)
    require_memory(count * request_bytes, f"{count:,.0f} requests", InputError)


class Requests(Scheme):
    from_s: float | None = declare_seconds_option(
        None, "Start of the time window. Requests running at that time start then"
    )
    to_s: float | None = declare_seconds_option(None, "End of the time window")
    load: float | None = option(
        None,
        "Drop or repeat requests at random, to offer this fraction of the scarcest resource",
        gt=0,
    )
    traffic: BitsPerSecond | None = option(
        None, "Rate between cpu and memory for requests that specify none"
    )
    latency: Picoseconds | None = option(
        None, "One-way latency limit between cpu and memory for requests that specify none"
    )

    def generate_table(
        self, hardware: Hardware, rng: np.random.Generator
    ) -> pl.DataFrame | RequestTable:
        """Return `start_s`, at least one resource, and any other column of `Problem.requests`.

        To report notes, return the table inside a `RequestTable`.
        """
        raise NotImplementedError

    def build_table(
        self,
        hardware: Hardware,
        rng: np.random.Generator,
        load_capacity: Mapping[str, float] | None = None,
    ) -> RequestTable:
        """Generate the requests, and apply the options that all sources share.

        `load` is relative to `load_capacity`, which defaults to the capacity of `hardware`.
        """
        check_request_count(getattr(self, "count", 0), hardware)
        generated = self.generate_table(hardware, rng)
        if isinstance(generated, pl.DataFrame):
            generated = RequestTable(generated)
        table = align_end_times(_complete_table(generated.table, hardware))
        unused = self._find_unused_window(table)
        table, notes = self._apply_window(table), list(generated.notes)
        if self.load and len(table):
            with add_error_context("load"):
                factor = self.load / _compute_offered_load(
                    table, load_capacity or hardware.total_capacity
                )
                check_request_count(factor * len(table), hardware)
            if load_capacity and not load_capacity.items() <= hardware.total_capacity.items():
                notes.append(self._describe_load(factor, table, hardware, load_capacity))
            table = _resample_requests(table, factor, rng)
        if not len(table):
            raise InputError(
                "no request remains after from_s, to_s and load. Widen the window, or increase load"
            )
        for prefix, value in zip(
            NETWORK_COLUMN_PREFIXES, (self.traffic, self.latency), strict=True
        ):
            if value is not None:
                original, table = table, _fill_network_default(table, prefix, value, hardware)
                if table.equals(original):
                    unused[prefix.removesuffix("_")] = "every request specifies its own"
        return RequestTable(table, (*notes, *format_unused_notes("requests", self, unused)))

    def _describe_load(
        self, factor: float, table: pl.DataFrame, hardware: Hardware, capacity: Mapping[str, float]
    ) -> str:
        actual_load = factor * _compute_offered_load(table, hardware.total_capacity)
        amounts = ",".join(f"{name}={amount:.9g}" for name, amount in capacity.items())
        return (
            f"load={self.load:g} is relative to --load-capacity {amounts}. "
            f"Relative to this run's resources, the load is {actual_load:.3g}."
        )

    def _find_unused_window(self, table: pl.DataFrame) -> dict[str, str]:
        reasons = {}
        if self.from_s is not None and (table["start_s"] >= self.from_s).all():
            reasons["from_s"] = "no request starts before it"
        if self.to_s is not None and (table["end_s"] < self.to_s).all():
            reasons["to_s"] = "every request ends before it"
        return reasons

    def _apply_window(self, table: pl.DataFrame) -> pl.DataFrame:
        start, end = pl.col("start_s"), pl.col("end_s")
        if self.from_s is not None and self.to_s is not None and self.to_s <= self.from_s:
            raise InputError(f"to_s={self.to_s:g} must be greater than from_s={self.from_s:g}")
        if self.from_s is not None:
            table = table.filter((end > self.from_s) | (start >= self.from_s))
            table = table.with_columns(start.clip(lower_bound=self.from_s))
        if self.to_s is not None:
            table = table.filter(start < self.to_s).with_columns(end.clip(upper_bound=self.to_s))
        return table


REQUESTS: Registry[Requests] = Registry("request", "rascnet.allocation.requests")


def append_requests(
    table: pl.DataFrame | None, added: pl.DataFrame, hardware: Hardware
) -> pl.DataFrame:
    """Return `table`, if any, followed by `added` with defaults for its missing columns."""
    check_request_count(len(added) + (0 if table is None else len(table)), hardware)
    added = _complete_table(added, hardware)
    if table is None:
        return added
    table = table.with_columns(pl.col("id").cast(pl.String))
    if len(common_ids := table["id"].filter(table["id"].is_in(added["id"].implode()))):
        raise InputError(f'two requests have id "{common_ids[0]}". Ids must be unique')
    return pl.concat([table, added], how="diagonal_relaxed")


def normalise_network_column(name: str, hardware: Hardware) -> str:
    """Return `name` as `traffic_A_B` or `latency_A_B`, with A and B in the order of `hardware`."""
    prefix, _, pair = name.partition("_")
    for first, second in itertools.combinations(hardware.resources, 2):
        if pair in (f"{first}_{second}", f"{second}_{first}"):
            return f"{prefix}_{first}_{second}"
    raise create_unknown_name_error("pair of resources", pair, hardware.resource_pairs)


def _fill_network_default(
    table: pl.DataFrame, prefix: str, value: int, hardware: Hardware
) -> pl.DataFrame:
    if not hardware.memory_resources:
        raise InputError(
            f"{prefix[:-1]}: requires a memory resource (mem*, ram* or dram*), "
            f"but the resources are {', '.join(hardware.resources)}"
        )
    names = (
        normalise_network_column(f"{prefix}{hardware.processor}_{memory}", hardware)
        for memory in hardware.memory_resources
    )
    return table.with_columns(_fill_column(table, name, pl.lit(value, pl.Int64)) for name in names)


def _fill_column(table: pl.DataFrame, name: str, default: pl.Expr) -> pl.Expr:
    return (pl.col(name).fill_null(default) if name in table else default).alias(name)


def _compute_offered_load(table: pl.DataFrame, capacity: Mapping[str, float]) -> float:
    """Return the maximum over resources of the mean demand in `table` divided by `capacity`."""
    starts, ends = table["start_s"].to_numpy(), table["end_s"].to_numpy()
    first_s, last_s = compute_period_s(starts, ends)
    active_fractions = (np.minimum(ends, last_s) - starts) / (last_s - first_s)
    loads = [
        float(active_fractions @ table[name].to_numpy()) / amount
        for name, amount in capacity.items()
        if amount and name in table
    ]
    return max([*loads, 1e-300])


def _complete_table(table: pl.DataFrame, hardware: Hardware) -> pl.DataFrame:
    for name in table.columns:
        if name.startswith(NETWORK_COLUMN_PREFIXES) and name not in hardware.resources:
            if (
                normalised := normalise_network_column(name, hardware)
            ) != name and normalised in table:
                raise InputError(
                    f"columns {name} and {normalised} specify the same requirement. Remove one"
                )
            table = table.rename({name: normalised})
        elif name not in (*REQUEST_FIELDS, *hardware.resources):
            raise create_unknown_name_error("resource", name, hardware.resources)
    defaults = {
        "id": pl.int_range(pl.len()),
        "end_s": pl.lit(np.inf),
        "tier": pl.lit(1, pl.Int64),
        "group": pl.lit(None, pl.Int64),
        "kind": pl.lit(None, pl.String),
    } | dict.fromkeys(hardware.resources, pl.lit(0.0))
    table = table.with_columns(
        _fill_column(table, name, default) for name, default in defaults.items()
    )
    return table.with_columns(pl.col("start_s", "end_s", *hardware.resources).cast(pl.Float64))


def _resample_requests(
    table: pl.DataFrame, factor: float, rng: np.random.Generator
) -> pl.DataFrame:
    """Return `table` with each request repeated `factor` times on average, at its own times."""
    copies = np.floor(factor + rng.random(len(table))).astype(np.int64)
    rows = np.repeat(np.arange(len(table)), copies)
    copy = pl.lit(pl.Series(np.arange(len(rows)) - np.searchsorted(rows, rows) + 1))
    return table[rows].with_columns(
        pl.when(copy > 1)
        .then(pl.format("{}#{}", name, copy))
        .otherwise(pl.col(name).cast(pl.String))
        .alias(name)
        for name in ("id", "group")
    )
