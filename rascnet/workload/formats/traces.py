"""Read block traces, remote-memory logs, and CSV files of accesses."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import polars as pl

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.io.cells import strip_comments
from rascnet.io.csv_table import Table
from rascnet.io.files import read_text
from rascnet.io.headers import Field, Schema, normalize_header
from rascnet.units import MAX_TIME_PS, PS_PER_UNIT
from rascnet.workload.model import MAX_OPERATION_BYTES, check_count

TraceFormat = Literal["csv", "mqsim", "cloudphysics", "msr", "alibaba", "rmem"]
_MAX_INTEGER = (1 << 62) - 1
_SECTOR_BYTES = 512
_MIN_RMEM_TIMESTAMP_US = 10**15
"""Timestamps in remote-memory logs are relative to the Unix epoch, so they exceed this value."""
_FIELDS = (
    Field("op", aliases=("operation", "opcode", "rw"), required=True),
    Field(
        "bytes",
        "size",
        synonyms=("size", "length"),
        aliases=("len", "io_size", "request_size"),
        ambiguous=("sectors", "blocks", "pages"),
    ),
    Field(
        "address",
        synonyms=("offset",),
        aliases=("addr", "offset_bytes"),
        ambiguous=("lba", "lbn", "sector", "block", "page"),
    ),
    Field(
        "time",
        "time",
        synonyms=("timestamp", "start"),
        aliases=("ts", "arrival", "arrival_time", "start_time", "issue_time"),
    ),
    Field("device", aliases=("device_id", "disk", "dev")),
    Field("client", aliases=("client_id",)),
    Field("server", aliases=("server_id",)),
)
_COLUMNS = tuple(field.name for field in _FIELDS)
_CLOUDPHYSICS_SCHEMA = Schema(
    tuple(Field(name, required=True) for name in ("time", "op", "size", "lbn"))
)
_IS_WRITE_BY_NAME = {
    **dict.fromkeys(("r", "read", "load"), False),
    **dict.fromkeys(("w", "write", "store"), True),
}
_IS_WRITE_BY_SCSI_OPCODE = {
    f"{group}{code}": code == "a" for group in ("", "0", "2", "8", "a") for code in "8a"
}
_HEADERLESS_COLUMNS = {
    "mqsim": ("time", "device", "address", "sectors", "op"),
    "rmem": ("slot", "time", "address", "pages", "page_size"),
    "msr": ("time", "host", "device", "op", "address", "bytes", "response"),
    "alibaba": ("device", "op", "address", "bytes", "time"),
}
_TICK_PS = {"cloudphysics": PS_PER_UNIT["s"], "msr": 10**5, "alibaba": 10**6, "rmem": 10**6}
_OP_HEADER = r"(?i)\b(op|operation|opcode|rw)\b"
_SEPARATOR = r"\s*[,;]\s*|\s+"


@dataclass(frozen=True)
class Trace:
    table: Table
    """The unparsed cells, with the column names in _COLUMNS."""
    accesses: pl.DataFrame
    """The columns `is_write`, `size_bytes` and, if the trace has addresses, `address`."""
    tick_ps: int | None
    """Timestamp unit, or None if neither the format nor the header specifies one."""
    has_sizes: bool = True
    has_truncated_times: bool = False
    """Whether the format truncates times to ticks that are far longer than an access."""

    def parse_times_ps(self, unit: str | None, speed: float) -> pl.Series:
        """Return the timestamps relative to the earliest, divided by `speed`.

        `unit` overrides `tick_ps`. Timestamps that overflow in ps are parsed with 1 ns resolution.
        """
        table, tick_ps = self.table, PS_PER_UNIT[unit] if unit else self.tick_ps
        if "time" not in table:
            raise InputError(f"{table.source}: the trace has no timestamps. Use timing=closed")
        if not tick_ps:
            raise InputError(
                f"{table.source}: the trace does not specify its time unit. "
                "Set time_unit=ps, ns, us, ms or s, or timing=closed"
            )
        text = table.get_text("time", required=True).str.replace(",", ".", literal=True)
        largest = float(
            text.cast(pl.Float64, strict=False).fill_nan(0).fill_null(0).to_numpy().max()
        )
        scale = next((s for s in (tick_ps, tick_ps // 1000) if s and largest * s < _MAX_INTEGER), 1)
        times = table.parse_integers("time", 0, _MAX_INTEGER, scale)
        times -= times.min()
        step_ps = tick_ps // scale
        message = (
            "time: {} is over 1,000,000 s after the first row. Check time_unit=, or increase speed="
        )
        table.check_rows(times / speed <= MAX_TIME_PS // step_ps, message, text)
        offsets_ps = _spread_over_tick(times, tick_ps) if self.has_truncated_times else 0
        if speed == 1:
            return times * step_ps + offsets_ps
        return ((times.cast(pl.Float64) * step_ps + offsets_ps) / speed).round().cast(pl.Int64)


def _spread_over_tick(times: pl.Series, tick_ps: int) -> pl.Series:
    """Return an offset of k/n ticks for the k-th of the n accesses that have equal times."""
    offset_ps = (pl.int_range(pl.len()) * (tick_ps // pl.len().cast(pl.Int64))).over("time")
    return times.to_frame("time").select(offset_ps).to_series()


def read_trace(
    path: Path, trace_format: TraceFormat | None, column_mapping: str | None, size_bytes: int
) -> Trace:
    """Return the trace in `path`. `size_bytes` is the access size if a CSV file has no sizes.

    `trace_format` is detected if None. `column_mapping` is the value of the `columns` option.
    """
    source, text = str(path), read_text(path)
    format_name = trace_format or ("csv" if column_mapping else _detect_format(text[: 1 << 16]))
    if column_mapping and format_name != "csv":
        raise InputError(f"columns= requires a CSV file with a header, got format={format_name}")
    if format_name == "csv" and not (
        trace_format or column_mapping or re.search(_OP_HEADER, text[: 1 << 16])
    ):
        raise InputError(
            f"{source}:1: the file has no column op, and matches no known trace format. "
            "Set columns= or format="
        )
    if format_name == "csv":
        trace = _parse_csv(source, text, _parse_column_mapping(column_mapping), size_bytes)
    elif format_name == "cloudphysics":
        trace = _parse_cloudphysics(Table.parse_csv(source, text, ("time", "op", "size", "lbn")))
    else:
        trace = _parse_headerless(_split_columns(source, text, format_name), format_name)
    if not len(trace.table):
        raise InputError(f"{source}: the trace contains no accesses")
    check_count(len(trace.table), "accesses")
    return trace


def is_trace_format(prefix: str) -> bool:
    return _detect_format(prefix) != "csv"


def _detect_format(prefix: str) -> str:
    """Return the trace format of `prefix`, from its header or else its first numeric line."""
    for line in prefix.lower().replace('"', "").split("\n")[:100]:
        cells = re.split(_SEPARATOR, line.strip(" \t\xa0,;"))
        if "op" in cells:
            return "cloudphysics" if "lbn" in cells else "csv"
        if not cells[0].isdigit():
            continue
        if len(cells) == 5 and all(re.fullmatch(r"-?\d{1,30}", cell) for cell in cells):
            return "rmem" if abs(int(cells[1])) > _MIN_RMEM_TIMESTAMP_US else "mqsim"
        for format_name in ("msr", "alibaba"):
            names = _HEADERLESS_COLUMNS[format_name]
            if len(cells) == len(names) and cells[names.index("op")] in _IS_WRITE_BY_NAME:
                return format_name
    return "csv"


def _split_columns(source: str, text: str, format_name: str) -> Table:
    """Return the columns of headerless `text`, skipping comments and leading title lines."""
    text = strip_comments(source, text, r'(?m)^(?:[^\S\n]|")*#.*')
    table, names = Table.from_lines(source, text), _HEADERLESS_COLUMNS[format_name]
    lines = table.get_text("line").str.replace_all('"', "", literal=True).str.strip_chars_end(",; ")
    fields = lines.str.replace_all(_SEPARATOR, ",").str.split(",")
    has_row_shape = (fields.list.len() == len(names)) & lines.str.contains(
        rf"\d(?:{_SEPARATOR})\d+$"
    )
    is_after_title = (lines.str.contains(r"^\d") | has_row_shape).cum_max()
    kept = is_after_title & (lines != "")
    table, fields = table.filter_rows(kept), fields.filter(kept)
    table.check_rows(
        fields.list.len() == len(names),
        f"format={format_name} requires the columns {', '.join(names)}",
    )
    cells = {name: fields.list.get(index).replace("", None) for index, name in enumerate(names)}
    return replace(table, cells=table.cells.with_columns(**cells))


def _parse_headerless(table: Table, format_name: str) -> Trace:
    if format_name == "mqsim":
        writes = _parse_write_flags(table, {"0": True, "1": False})
        unit = pl.Series([_SECTOR_BYTES])
        sizes = _parse_counts(table, "sectors") * unit
    elif format_name == "rmem":
        times, unit = table.get_text("time", required=True), _parse_counts(table, "page_size")
        writes, sizes = ~times.str.starts_with("-"), _parse_counts(table, "pages") * unit
        table = replace(table, cells=table.cells.with_columns(times.str.strip_prefix("-")))
    else:
        writes = _parse_write_flags(table, _IS_WRITE_BY_NAME)
        sizes, unit = _parse_counts(table, "bytes"), pl.Series([1])
    if format_name == "msr" and table.get_text("host").n_unique() > 1:
        table = table.add_notes(["the host column was ignored, so hosts share device numbers"])
    return Trace(table, _build_accesses(table, writes, sizes, unit), _TICK_PS.get(format_name))


def _parse_cloudphysics(table: Table) -> Trace:
    table = table.select_fields(_CLOUDPHYSICS_SCHEMA, silent=("version",))
    table = replace(table, cells=table.cells.rename({"lbn": "address"}))
    writes = _parse_write_flags(table, _IS_WRITE_BY_SCSI_OPCODE)
    sizes = _parse_counts(table, "size")
    accesses = _build_accesses(table, writes, sizes, pl.Series([_SECTOR_BYTES]))
    is_truncated = not table.get_text("time").str.contains(r"[.,]\d*[1-9]\d*$").any()
    return Trace(table, accesses, _TICK_PS["cloudphysics"], has_truncated_times=is_truncated)


def _parse_column_mapping(text: str | None) -> dict[str, str]:
    """Return a mapping from header to field name for `text`, such as `op:kind+bytes:len`."""
    names = {}
    for pair in text.lower().split("+") if text else ():
        field_name, _, header = (part.strip() for part in pair.partition(":"))
        if field_name not in _COLUMNS:
            raise InputError(
                f"columns: {create_unknown_name_error('column', field_name, _COLUMNS)}"
            )
        if not header:
            raise InputError(f'columns: "{pair}" must have the form FIELD:HEADER, such as op:kind')
        names[normalize_header(header)] = field_name
    return names


def _parse_csv(source: str, text: str, mapping: dict[str, str], size_bytes: int) -> Trace:
    schema = _build_schema(mapping)
    table = Table.parse_csv(source, text, schema.list_missing).select_fields(schema)
    sizes = pl.repeat(size_bytes, len(table), dtype=pl.Int64, eager=True)
    if "bytes" in table:
        sizes = table.parse_sizes("bytes")
    accesses = _build_accesses(
        table, _parse_write_flags(table, _IS_WRITE_BY_NAME), sizes, pl.Series([1])
    )
    return Trace(table, accesses, PS_PER_UNIT.get(table.get_unit("time")), "bytes" in table)


def _build_schema(mapping: dict[str, str]) -> Schema:
    """Return the schema in which each header in `mapping` is the only name of its field."""
    headers = {field_name: header for header, field_name in mapping.items()}
    fields = (
        Field(field.name, field.quantity, required=True, header=headers[field.name])
        if field.name in headers
        else field
        for field in _FIELDS
    )
    return Schema(tuple(fields), skip_hint="To select the columns explicitly, set columns=")


def _parse_write_flags(table: Table, is_write: dict[str, bool]) -> pl.Series:
    text = table.get_text("op", required=True)
    writes = text.str.to_lowercase().replace_strict(is_write, default=None, return_dtype=pl.Boolean)
    valid_names = ", ".join(is_write)
    table.check_rows(writes.is_not_null(), f'op: "{{}}" is not one of {valid_names}', text)
    return writes


def _parse_counts(table: Table, name: str) -> pl.Series:
    table.get_text(name, required=True)
    return table.parse_integers(name, 1, MAX_OPERATION_BYTES)


def _build_accesses(
    table: Table, writes: pl.Series, sizes: pl.Series, unit: pl.Series
) -> pl.DataFrame:
    """Return the access table. Addresses are multiplied by `unit` and truncated to 62 bits."""
    is_in_range = sizes.is_between(1, MAX_OPERATION_BYTES)
    table.check_rows(is_in_range, "an access of {} bytes is not between 1B and 1GiB", sizes)
    accesses = pl.DataFrame({"is_write": writes, "size_bytes": sizes})
    if "address" not in table:
        return accesses
    text = table.get_text("address", required=True).str.to_lowercase()
    digits = text.str.extract(r"^0x([0-9a-f]{1,16})$")
    decimals = text.str.strip_suffix(".0")
    numbers = decimals.cast(pl.UInt64, strict=False).fill_null(
        digits.str.to_integer(base=16, dtype=pl.UInt64)
    )
    table.check_rows(
        numbers.is_not_null(), 'address: "{}" must be an integer such as 4096 or 0x1000', text
    )
    addresses = numbers * unit.cast(pl.UInt64) & _MAX_INTEGER
    return accesses.with_columns(address=addresses.cast(pl.Int64))
