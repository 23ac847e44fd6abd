"""The rule by which every reader maps column headers and attribute names to its fields.

- A header is a field's name, optionally followed by a unit, as in `rate (GB/s)`.
- An alias is read as its field, with a note, unless another header has the field's own name.
- A header that resembles an absent field, or has an unknown unit, is rejected by name.
- Every other header is listed in a note.
"""

import csv
import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from rascnet.errors import InputError
from rascnet.units import UNIT_EXAMPLES, Quantity, parse_header_unit

_WORD_BOUNDARY = re.compile(r"[\s_()\[\]-]+|(?<=[a-z])(?=[A-Z])")
_MIN_SIMILARITY = 0.8
_MIN_MISSPELLED_LENGTH = 4
_MAX_LISTED_HEADERS = 40
_MAX_HEADER_WORDS = 10
_MAX_TITLE_LINES = 100
_SEPARATORS = ",;\t| "

HeaderCheck = Callable[[Sequence[str]], list[str]]
"""Returns the required columns that a candidate header line lacks."""


@dataclass(frozen=True)
class Field:
    """A value that a reader takes from a column or an attribute."""

    name: str
    quantity: Quantity | None = None
    """If set, the header may end in a unit of this quantity."""
    synonyms: tuple[str, ...] = ()
    """Documented alternative names, which are read without a note."""
    aliases: tuple[str, ...] = ()
    ambiguous: tuple[str, ...] = ()
    """Names that may or may not mean this field, and are rejected if it is absent."""
    required: bool = False
    header: str | None = None
    """If the user has chosen a column, its `normalize_header`. No other header then matches."""


class Match(IntEnum):
    """The quality of a match between a header and a field. Lower values take precedence."""

    NAME = 0
    ALIAS = 1
    REJECTED = 2


class Column(NamedTuple):
    """A header that matches a field."""

    header: str
    field: Field
    match: Match
    unit: str = ""
    """The header's unit as `rascnet.units` spells it, or an empty string."""
    problem: str = ""
    """The error message for Match.REJECTED."""


class Resolution(NamedTuple):
    columns: dict[str, Column]
    """The selected column for each field name."""
    ignored: list[str]
    """The headers that have no effect."""
    messages: list[str]
    """One note for each header that matched an alias."""


@dataclass(frozen=True)
class Schema:
    """The fields of one kind of input."""

    fields: tuple[Field, ...]
    prefixes: tuple[str, ...] = ()
    """Words that may precede a name to form an alias, as `link` does in `LinkDelay`."""
    noun: str = "column"
    skip_hint: str = "If it means something else, remove it or give it an unrelated name"

    def match_header(self, header: str) -> Column | None:
        """Return the best match for `header`: the longest name that leaves a valid unit."""
        words = [word for word in _WORD_BOUNDARY.split(header.strip('# \t\xa0"')) if word]
        if len(words) > _MAX_HEADER_WORDS:  # Prose, on which matching would take quadratic time.
            words = []
        for field in self.fields:
            if field.header and field.header == normalize_header(header):
                return Column(header, field, Match.NAME, _find_unit(words, field))
        matches = list(self._list_matches(header, words, Match.NAME))
        if words and words[0].lower() in self.prefixes:
            matches += self._list_matches(header, words[1:], Match.ALIAS)
        return min(matches, key=lambda column: column.match, default=None)

    def list_missing(self, headers: Iterable[str]) -> list[str]:
        """Return the names of the required fields that no header matches."""
        matched = {column.field for column in map(self.match_header, set(headers)) if column}
        missing = (field for field in self.fields if field.required and field not in matched)
        return [field.header or field.name for field in missing]

    def resolve(
        self, location: str, headers: Sequence[str], accept: Callable[[Column], bool] | None = None
    ) -> Resolution:
        """Choose a column for each field. An alias that fails `accept` is ignored with a hint."""
        columns, messages = dict[str, Column](), []
        matches = [column for column in map(self.match_header, headers) if column]
        for column in sorted(matches, key=lambda column: column.match):
            header, name = column.header, column.field.name
            if chosen := columns.get(name):
                if chosen.match == column.match:
                    problem = f"both {chosen.header} and {header} specify {name}"
                    raise InputError(f"{problem}. Keep one", path=location)
            elif column.match == Match.REJECTED:
                raise InputError(f"{self.noun} {column.problem}. {self.skip_hint}", path=location)
            elif column.match == Match.NAME:
                columns[name] = column
            elif accept is None or accept(column):
                columns[name] = column
                messages.append(f"{self.noun} {header} was read as {name}")
            else:
                messages.append(f"to use {self.noun} {header}, {suggest_name(column.field)}")
        used = {column.header for column in columns.values()}
        return Resolution(columns, [header for header in headers if header not in used], messages)

    def _list_matches(self, header: str, words: list[str], best: Match) -> Iterable[Column]:
        for count in range(len(words), 0, -1):
            stem, suffix = "".join(words[:count]).lower(), "".join(words[count:])
            for field in self.fields:
                if not field.header and (column := _match_field(header, field, stem, suffix)):
                    yield column._replace(match=max(column.match, best))


def _match_field(header: str, field: Field, stem: str, suffix: str) -> Column | None:
    """Match a header that is split into a lower-case `stem` and a `suffix`, its possible unit."""
    unit = parse_header_unit(suffix, field.quantity) if suffix and field.quantity else None
    is_name = _contains_stem((field.name, *field.synonyms), stem)
    is_alias = _contains_stem(field.aliases, stem)
    if suffix and unit is None:
        if field.quantity and (is_name or (is_alias and header.endswith((")", "]")))):
            problem = f'{header} has the unknown unit "{suffix}": {suggest_name(field)}'
            return Column(header, field, Match.REJECTED, problem=problem)
        return None
    if is_name or is_alias:
        return Column(header, field, Match.NAME if is_name else Match.ALIAS, unit or "")
    if _contains_stem(field.ambiguous, stem) or _is_misspelling(stem, field.name):
        problem = f"{header} may mean {field.name}: if so, {suggest_name(field)}"
        return Column(header, field, Match.REJECTED, problem=problem)
    return None


def _find_unit(words: list[str], field: Field) -> str:
    """Return the unit with which `words` end, or an empty string."""
    for count in range(1, len(words)):
        if field.quantity and (unit := parse_header_unit("".join(words[count:]), field.quantity)):
            return unit
    return ""


def _contains_stem(names: Iterable[str], stem: str) -> bool:
    return any(name.replace("_", "") == stem for name in names)


def _is_misspelling(stem: str, name: str) -> bool:
    if len(name) < _MIN_MISSPELLED_LENGTH or stem[0] != name[0] or abs(len(stem) - len(name)) > 1:
        return False
    return difflib.SequenceMatcher(None, stem, name).ratio() >= _MIN_SIMILARITY


def suggest_name(field: Field) -> str:
    """Return the remedy for a header that cannot be read as `field`."""
    if field.quantity is None:
        return f"name it {field.name}"
    examples = " or ".join(f"{field.name} ({unit})" for unit in UNIT_EXAMPLES[field.quantity])
    return f"name it with its unit, such as {examples}"


def describe_ignored(noun: str, headers: Sequence[str]) -> list[str]:
    """Return the message that lists `headers` as ignored, or no message if there are none."""
    if not headers:
        return []
    listed = ", ".join(header[:60] for header in headers[:_MAX_LISTED_HEADERS])
    if len(headers) > _MAX_LISTED_HEADERS:
        listed += f" and {len(headers) - _MAX_LISTED_HEADERS:,} more"
    return [f"ignored {noun}s: {listed}"]


def format_notes(source: object, messages: Iterable[str]) -> tuple[str, ...]:
    """Prefix each message with the file name of `source`.

    The directory and the digest of a stored input are omitted, so that a rerun has equal notes.
    """
    name = re.sub("^[0-9a-f]{16}-", "", Path(str(source)).name)
    return tuple(f"{name}: {message}." for message in messages)


def require_names(required: Sequence[str]) -> HeaderCheck:
    return lambda headers: [name for name in required if name not in map(normalize_header, headers)]


def find_header(path: str, text: str, list_missing: HeaderCheck) -> tuple[int, str, list[str]]:
    """Return the header's line index, separator and cells."""
    required = list_missing([])
    nearest_index, nearest_missing, found = 0, required, ""
    for index, line in enumerate(text[: 1 << 16].split("\n")[:_MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            if separator == " ":  # A unit in brackets belongs to the word before it.
                cells = re.split(r"\s+(?![\s(\[])", line.strip())
            else:
                cells = next(csv.reader([line], delimiter=separator), [])
            if not (missing := list_missing(cells)):
                return index, separator, cells
            if len(missing) < len(nearest_missing):
                nearest_index, nearest_missing = index, missing
                found = f", and has {', '.join(cells)[:200]}"
    problem = f"the header has no column {', '.join(nearest_missing)}"
    message = f"{problem}. It requires {', '.join(required)}{found}"
    raise InputError(message, path=path, line=nearest_index + 1)


def normalize_header(cell: str) -> str:
    """Return a header in lower case, with one underscore between its words."""
    return re.sub(r"[\s_()\[\]-]+", "_", cell.strip('# \t\xa0"').lower()).strip("_")
