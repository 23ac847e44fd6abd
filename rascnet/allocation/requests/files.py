"""Requests from a CSV file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from rascnet.allocation.columns import Columns, MappedFile, check_not_empty
from rascnet.allocation.model import MAX_TIME_S, REQUEST_FIELDS, Hardware, RequestTable
from rascnet.allocation.requests.base import (
    NETWORK_COLUMN_PREFIXES,
    REQUESTS,
    Requests,
    check_request_count,
    normalise_network_column,
)
from rascnet.allocation.tiers import MAX_TIERS
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.csv_table import Table, read_prefix
from rascnet.io.files import read_text
from rascnet.io.headers import Field, Schema, normalize_header, require_names, suggest_name
from rascnet.specs import option
from rascnet.units import PS_PER_UNIT, parse_rate, parse_time

_LAYOUTS = {
    "alibaba": {
        "id": "name",
        "start_s": "creation_time",
        "end_s": "deletion_time",
        "kind": "gpu_spec",
        "cpu": "cpu_milli/1000",
        "memory": "memory_mib/1024",
        "gpu": "num_gpu*gpu_milli/1000",
    },
    "azure": {
        "id": "vm",
        "start_s": "created",
        "end_s": "deleted",
        "group": "deployment",
        "cpu": "cores",
        "memory": "memory_gb",
    },
}
_AZURE_HEADER = "vm,subscription,deployment,created,deleted,max,mean,p95,category,cores,memory_gb"
_AZURE_BUCKETS = {">24": "30", ">64": "70"}  # As Azure's own notebook reads them.
_AZURE_MIN_LIFETIME_S = 300
"""The trace's resolution. A VM that is created and deleted in one interval has equal times."""
_ALIBABA_DEMANDS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_OPTIONAL_FIELDS = ("id", "start_s", "end_s", "kind")
"""Fields whose column may be absent from a known layout."""
_TIME_SCHEMA = Schema(
    (
        Field(
            "start",
            "time",
            aliases=("start_time", "arrival", "arrival_time", "time", "timestamp", "submit_time"),
            ambiguous=("created", "creation_time", "submitted", "submit", "begin", "began", "t"),
        ),
        Field(
            "end",
            "time",
            aliases=("end_time", "finish", "finish_time", "departure", "departure_time"),
            ambiguous=("deleted", "deletion_time", "stop", "ended"),
        ),
        Field("duration", "time", aliases=("lifetime", "runtime")),
    ),
    skip_hint="To skip the column, list it in ignore=",
)


@REQUESTS.add("file")
class RequestFile(MappedFile, Requests):
    """A CSV file: a column for each resource and, optionally, `id`, `start_s`, `end_s` or
    `duration_s`, `tier`, `group`, `kind`, `traffic_A_B` and `latency_A_B`."""

    layout: Literal["alibaba", "azure"] | None = option(
        None, "alibaba (detected by its header) or azure (detected by the file name vmtable)"
    )
    tiers: str | None = option(None, "Tier names, highest first, such as a+b|c+d")

    def generate_table(self, hardware: Hardware, rng: np.random.Generator) -> RequestTable:
        prefix = read_prefix(Path(self.path), 4096)
        layout = self.layout or self._detect_layout(prefix.lower())
        columns = self._map_times(self._read_columns(prefix, layout, hardware), hardware)
        table, fields = columns.table, (*REQUEST_FIELDS, "duration_s")
        check_not_empty(table, "requests")
        columns.reject_total_row(table.cells[:, 0])
        with add_error_context(self.path):
            check_request_count(len(table), hardware)
        network_columns = [
            name for name in table.cells.columns if name.startswith(NETWORK_COLUMN_PREFIXES)
        ]
        requirement_columns = columns.list_other_names(
            fields, self.ignore, [*hardware.resources, *network_columns]
        )
        if not set(requirement_columns) - set(network_columns):
            raise InputError(
                f"{self.path}: no resource column found. "
                f"Expected one of {', '.join(hardware.resources)}"
            )
        min_lifetime_s = _AZURE_MIN_LIFETIME_S if layout == "azure" else 0
        starts, ends, messages = _read_times(columns, min_lifetime_s)
        series = [
            starts,
            ends,
            columns.get_text("group"),
            _read_kinds(columns),
            self._read_tiers(columns),
        ]
        if "id" in columns:
            series.append(ids := columns.read_row_names("id"))
            table.check_rows(
                ids.is_first_distinct(), 'two requests have id "{}". Ids must be unique', ids
            )
        frame = pl.DataFrame(
            series
            + [self._read_requirement(columns, name, hardware) for name in requirement_columns]
        )
        messages += columns.describe_unused([*fields, *requirement_columns], self.ignore)
        return RequestTable(frame, table.add_notes(messages).notes)

    def _read_columns(self, prefix: str, layout: str | None, hardware: Hardware) -> Columns:
        mapping = self.merge_with_layout(
            _LAYOUTS.get(layout or "", {}), (*REQUEST_FIELDS, "duration_s", *hardware.resources)
        )
        if layout == "azure":
            return self._read_azure(prefix, mapping)
        optional = mapping.keys() & _OPTIONAL_FIELDS - self.columns.keys()
        required = Columns.list_required(
            {k: v for k, v in mapping.items() if k not in optional}, []
        )
        if "start_s" not in mapping and re.search(r"(?i)\bstart[ _(\[-]+s\b", prefix):
            required.append("start_s")

        def list_missing(headers: Sequence[str]) -> list[str]:
            if required:
                return require_names(required)(headers)
            has_demand = not {*map(normalize_header, headers)}.isdisjoint(hardware.resources)
            return [] if has_demand else [" or ".join(hardware.resources)]

        table = Table.read_csv(Path(self.path), list_missing)
        present = {k: v for k, v in mapping.items() if k not in optional or v in table}
        return Columns(table, present)

    def _map_times(self, columns: Columns, hardware: Hardware) -> Columns:
        """Map each time field to the column that has its name or an alias, scaled to seconds."""
        table, mapping = columns.table, dict(columns.mapping)
        ignored = map(normalize_header, self.ignore.split("+"))
        reserved = {*Columns.list_required(mapping, []), *ignored, *hardware.resources}
        headers = [header for name, header in table.headers.items() if name not in reserved]
        fields = tuple(field for field in _TIME_SCHEMA.fields if f"{field.name}_s" not in mapping)
        resolution = replace(_TIME_SCHEMA, fields=fields).resolve(self.path, headers)
        for name, column in resolution.columns.items():
            source = normalize_header(column.header)
            if not column.unit:
                raise InputError(
                    f"{self.path}: column {column.header} has no unit: "
                    f"{suggest_name(column.field)}, or add ,{name}_s={source}. "
                    f"{_TIME_SCHEMA.skip_hint}"
                )
            mapping[f"{name}_s"] = f"{source}/{PS_PER_UNIT['s'] // PS_PER_UNIT[column.unit]}"
        return Columns(table.add_notes(resolution.messages), mapping)

    def _read_azure(self, prefix: str, mapping: dict[str, str]) -> Columns:
        header = _AZURE_HEADER.replace(",", max(",;\t", key=prefix.count))
        table = Table.parse_csv(
            self.path, f"{header}\n{read_text(Path(self.path))}", Columns.list_required(mapping, [])
        )
        cells = table.cells.with_columns(
            pl.col("cores", "memory_gb").replace(_AZURE_BUCKETS), pl.last() - 1
        )
        table = replace(table, cells=cells)
        is_complete = table.get_text("memory_gb").is_not_null()
        table.check_rows(is_complete, "memory_gb is missing: layout=azure requires 11 columns")
        return Columns(table, mapping)

    def _detect_layout(self, head: str) -> str | None:
        if "start" in head[:200]:
            return None
        if all(name in head for name in _ALIBABA_DEMANDS):
            return "alibaba"
        start_columns = Columns.list_required({"start_s": self.columns.get("start_s", "0")}, [])
        if any(name in head for name in start_columns):  # The file has a header of its own.
            return None
        if "creation_time" in head and "cpu_milli" in head:
            return "alibaba"
        return "azure" if "vmtable" in Path(self.path).name.lower() else None

    def _read_tiers(self, columns: Columns) -> pl.Series:
        if not self.tiers:
            try:
                tier_numbers = columns.table.parse_integers(
                    columns.get_expression("tier"), 1, MAX_TIERS
                )
            except InputError as error:
                hint = "For tiers with names, add ,tiers=HIGHEST+NEXT"
                raise InputError(f"{error}. {hint}") from None
            return tier_numbers.alias("tier")
        tiers = list(enumerate(self.tiers.lower().split("+"), 1))
        if "tier" not in columns or len(tiers) > MAX_TIERS:
            raise InputError(
                f"tiers: {self.tiers} requires a tier column (tier=COLUMN) and at most "
                f"{MAX_TIERS} tiers"
            )
        tier_by_name = {name.strip(): tier for tier, names in tiers for name in names.split("|")}
        names = columns.get_text("tier", required=True)
        tier_numbers = names.str.to_lowercase().replace_strict(tier_by_name, default=None)
        columns.table.check_rows(
            tier_numbers.is_not_null(), 'the tier "{}" is not listed in tiers=', names
        )
        return tier_numbers

    def _read_requirement(self, columns: Columns, name: str, hardware: Hardware) -> pl.Series:
        if name in hardware.resources:
            return columns.parse_numbers(name)
        if not name.startswith(NETWORK_COLUMN_PREFIXES):
            error = create_unknown_name_error("resource", name, hardware.resources)
            raise InputError(f"{self.path}: {error} To skip the column, add ,ignore={name}")
        with add_error_context(self.path):
            normalise_network_column(name, hardware)
        parse = _parse_traffic if name.startswith("traffic") else parse_time
        return columns.table.parse_column(columns.get_expression(name), parse, pl.Int64).alias(name)


def _parse_traffic(text: str) -> int:
    return 0 if text == "0" else parse_rate(text)


def _read_kinds(columns: Columns) -> pl.Series:
    return columns.get_text("kind").str.to_lowercase().str.replace_all(r"\s*\|\s*", "|")


def _read_times(columns: Columns, min_lifetime_s: float) -> tuple[pl.Series, pl.Series, list[str]]:
    """Return `start_s`, `end_s`, and a message for each assumption."""
    starts, ends, durations = (
        columns.parse_numbers(name, MAX_TIME_S) for name in ("start_s", "end_s", "duration_s")
    )
    messages = []
    if "start_s" not in columns:
        starts = starts.fill_null(0)
        messages.append("there is no column start_s, so all requests start at 0")
    columns.table.check_rows(starts.is_not_null(), "start_s is empty")
    columns.table.check_rows(ends >= starts, "end_s={} must not be less than start_s", ends)
    if conflict_count := ((ends - starts - durations).abs() > 1e-9 * ends).sum():
        messages.append(f"duration_s was ignored in {conflict_count:,} rows, where end_s differs")
    ends = ends.fill_null(starts + durations)
    if short_count := (ends - starts < min_lifetime_s).sum():
        ends = ends.clip(lower_bound=starts + min_lifetime_s)
        messages.append(
            f"{short_count:,} lifetimes were extended to {min_lifetime_s} s, the trace's resolution"
        )
    return starts, ends, messages
