"""Read a CDF of flow sizes, in the dialects of HPCC, TrafficGenerator, Opera, ns-2 and Homa."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rascnet.errors import InputError, add_error_context
from rascnet.io.cells import parse_number, strip_comments
from rascnet.io.files import read_text
from rascnet.io.headers import Field, Schema, describe_ignored, format_notes
from rascnet.units import MAX_SIZE_BYTES, parse_size
from rascnet.workload.sizes import Cdf, Interpolation

UNIT_BYTES = {"bytes": 1, "packets": 1460}
MAX_CDF_LINES = 1_000_000
_PROBABILITY_TOLERANCE = 1e-4
"""Maximum difference between the last cumulative probability and 1."""
_MEAN_TOLERANCE = 0.01
_SIZE_PREFIX = "(?:(?:flow|message|msg).?)?"
_PROBABILITY_WORDS = "cdf|cum|prob|percent"
_SCHEMA = Schema((Field("size", "size", synonyms=("bytes",)),))


@dataclass(frozen=True)
class FileCdf(Cdf):
    notes: tuple[str, ...] = ()
    """Messages for the user about the parts of the file that have no effect."""


class _Header(NamedTuple):
    """A header line that names the columns of size and probability."""

    names: list[str]
    size_index: int
    probability_index: int
    unit_bytes: int
    """The factor of a unit such as kB in the name of the size column, or 1."""


def read_cdf(path: Path, unit: str | None, interpolation: Interpolation | None) -> FileCdf:
    """Return the CDF in `path`. `interpolation` defaults to the convention of its dialect."""
    rows, header = _read_rows(path, unit)
    has_mean = len(rows) > 1 and len(rows[0][1]) == 1 and rows[0][1][0] > 0
    stated_mean = rows.pop(0)[1][0] if has_mean else None
    width = len(rows[0][1])
    for line, row in rows:
        if len(row) != width or width not in (2, 3):
            expected = f"{width} numbers, as above" if width in (2, 3) else "size and probability"
            raise InputError(f"{path}:{line}: expected {expected}, got {len(row)} numbers")
    lines = [line for line, _ in rows]
    sizes, probabilities = (np.array([row[column] for _, row in rows]) for column in (0, -1))
    sizes *= header.unit_bytes if header else 1
    for name, values in (("size", sizes), ("probability", probabilities)):
        if (is_decreasing := np.diff(values) < 0).any():
            index = int(is_decreasing.argmax()) + 1
            raise InputError(
                f"{path}:{lines[index]}: the {name} decreases from {values[index - 1]:g} to "
                f"{values[index]:g}. A CDF must be non-decreasing"
            )
    location, last = f"{path}:{lines[-1]}", probabilities[-1]
    if min(abs(last - 1), abs(last / 100 - 1)) > _PROBABILITY_TOLERANCE:
        raise InputError(f"{location}: the last probability is {last:g}, but must be 1 or 100")
    is_two_column = width == 2 and not has_mean
    if not is_two_column and unit is None:
        raise InputError(
            f"{path}: a {'Homa' if has_mean else 'three-column'} file does not specify the unit of "
            "its sizes. Add unit=bytes, or unit=packets for packets of 1460 B"
        )
    default: Interpolation = "linear" if is_two_column else "step"
    cdf = Cdf(sizes, probabilities / last, interpolation or default, UNIT_BYTES[unit or "bytes"])
    if sizes[-1] * cdf.unit_bytes > MAX_SIZE_BYTES:
        raise InputError(f"{location}: the largest size exceeds the maximum of 1000TB")
    if cdf.mean_bytes < cdf.unit_bytes:
        raise InputError(f"{location}: the mean size is less than 1. Put sizes in the first column")
    messages = _describe_unused(cdf, [row for _, row in rows], header, stated_mean)
    return FileCdf(**vars(cdf), notes=format_notes(path, messages))


def _describe_unused(
    cdf: Cdf, rows: list[list[float]], header: _Header | None, stated_mean: float | None
) -> list[str]:
    """Return a message for each part of the file that has no effect on `cdf`."""
    messages = []
    if header:
        used = header.size_index, header.probability_index
        unused = [name for index, name in enumerate(header.names) if index not in used]
        messages += describe_ignored("column", unused)
    if len({row[1] for row in rows if len(row) == 3}) > 1:
        messages.append("the middle column was ignored, as in ns-2")
    mean = cdf.mean_bytes / cdf.unit_bytes
    if stated_mean and abs(stated_mean / mean - 1) > _MEAN_TOLERANCE:
        messages.append(f"the stated mean of {stated_mean:,g} was ignored; the rows give {mean:,g}")
    return messages


def _read_rows(
    path: Path, unit: str | None
) -> tuple[list[tuple[int, list[float]]], _Header | None]:
    """Return the (line number, values) rows of `path` and its header. Skip comments and titles."""
    rows: list[tuple[int, list[float]]] = []
    text = strip_comments(path, read_text(path), r"(?<!\S)#.*")
    lines, header = text.split("\n", MAX_CDF_LINES), None
    if len(lines) > MAX_CDF_LINES:
        raise InputError(f"{path}: the CDF file exceeds the maximum of {MAX_CDF_LINES:,} lines")
    for number, line in enumerate(lines, 1):
        cells = _split_cells(line)
        with add_error_context(f"{path}:{number}"):
            if cells and (rows or header or _is_numeric(cells[0])):
                rows.append((number, [_parse_value(cell) for cell in _select_cells(cells, header)]))
            elif cells:
                header = _parse_header(line, unit)
    if not rows:
        raise InputError(f"{path}: the file has no rows of size and cumulative probability")
    return rows, header


def _parse_header(line: str, unit: str | None) -> _Header | None:
    """Return None unless `line` names one column of sizes and one of probabilities."""
    line = line.replace('"', "").strip(",;|\t \r")
    names = [name.strip() for name in re.split(r"[,;|\t]", line)]
    if len(names) == 1:
        names = _split_spaced_header(line)
    sizes, probabilities = (
        [i for i, name in enumerate(names) if re.match(rf"(?i)\W*{_SIZE_PREFIX}({words})", name)]
        for words in ("size|bytes|packets|pkts", _PROBABILITY_WORDS)
    )
    if len(sizes) != 1 or len(probabilities) != 1:
        return None
    return _Header(names, sizes[0], probabilities[0], _parse_size_unit(names[sizes[0]], unit))


def _split_spaced_header(line: str) -> list[str]:
    """Split a header such as `Flow size (kB) CDF`. A line with no unit may be a title."""
    names = re.split(rf"(?i)\s+(?={_PROBABILITY_WORDS})", line, maxsplit=1)
    has_unit = re.search(r"(?i)[\s_(\[]([kmg]i?b|[kmg]bytes|bits|packets|pkts)[)\]]?$", names[0])
    return names if has_unit else [line]


def _parse_size_unit(header: str, unit: str | None) -> int:
    """Return the bytes in the unit that `header` names, after checking it against `unit`."""
    if re.search("(?i)packets|pkts", header):
        if unit != "packets":
            raise InputError(f"column {header} counts packets. Add unit=packets (1460 B each)")
        return 1
    column = _SCHEMA.match_header(re.sub(rf"(?i)^\W*{_SIZE_PREFIX}", "", header))
    if column and column.problem:
        raise InputError(f"column {column.problem}")
    if unit == "packets" and ((column and column.unit) or "bytes" in header.lower()):
        raise InputError(f"column {header} counts bytes. Remove unit=packets")
    return parse_size(f"1{column.unit}") if column else 1


def _select_cells(cells: list[str], header: _Header | None) -> list[str]:
    if header is None:
        return cells
    indices, width = (header.size_index, header.probability_index), len(header.names)
    if not max(indices) < len(cells) <= width:
        raise InputError(f"the header has {width} columns, but this row has {len(cells)}")
    return [cells[index] for index in indices]


def _split_cells(line: str) -> list[str]:
    """Return the cells of `line`. A comma is a decimal mark if another separator is present."""
    line = line.replace('"', "").strip()
    if re.search(r"[;|]|[\d%]\s+\d", line):
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return re.findall(r"[^\s,;|]+", line.replace(" %", "%"))


def _is_numeric(cell: str) -> bool:
    return re.match(r"[-+.]*(\d|(nan|inf|infinity)$)", cell.lower()) is not None


def _parse_value(cell: str) -> float:
    value = parse_number(cell.removesuffix("%"))
    if value < 0:
        raise InputError(f'"{cell}" is negative. Sizes and probabilities must be at least 0')
    return min(float(value), MAX_SIZE_BYTES + 1)
