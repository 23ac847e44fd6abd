"""Code shared by the topology readers: token parsing with line numbers, and a topology builder."""

import functools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from rascnet.errors import InputError
from rascnet.io.cells import strip_comments
from rascnet.io.headers import Column, Field, Schema, describe_ignored, format_notes
from rascnet.topology.model import MAX_CABLES, MAX_NODES, LinkDefaults, Topology, check_size

T = TypeVar("T")
_parse_cached = functools.lru_cache(1024)(lambda parse, token: parse(token))
_BARE_NUMBER = re.compile(r"[-+\d.,eE\s]+")

LINK_FIELDS = (
    Field(
        "rate",
        "rate",
        aliases=("bandwidth", "bw", "capacity", "speed", "data_rate", "bitrate"),
        ambiguous=("gbps", "mbps", "bps"),
    ),
    Field("latency", "time", aliases=("delay", "lat", "propagation_delay")),
    Field("rate_back", "rate", aliases=("reverse_rate", "rate_reverse", "bandwidth_back")),
    Field("latency_back", "time", aliases=("reverse_latency", "latency_reverse", "delay_back")),
)
LINK_PREFIXES = ("link", "edge", "cable")


@dataclass(frozen=True)
class Source:
    """A topology file's contents, the link defaults, and the notes collected while parsing."""

    path: Path
    text: str
    defaults: LinkDefaults
    notes: list[str] = field(default_factory=list)

    def iterate_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the line number and text of each line that is not blank after comment removal."""
        for number, line in enumerate(strip_comments(self.path, self.text).split("\n"), 1):
            if content := line.strip():
                yield number, content

    def reject_line(self, line: int, message: str) -> NoReturn:
        raise InputError(message, path=self.path, line=line)

    def add_note(self, message: str) -> None:
        self.notes.extend(format_notes(self.path, [message]))

    def resolve_fields(self, schema: Schema, values: Mapping[str, set[str]]) -> dict[str, Column]:
        """Map the headers that are the keys of `values` to fields, and note the ignored ones.

        Graphs carry arbitrary attributes, so an alias whose values are unusable is only noted.
        """

        def is_usable(column: Column) -> bool:
            cells = values[column.header]
            if column.field.quantity:
                return bool(column.unit) or not all(map(_BARE_NUMBER.fullmatch, cells))
            return {cell.lower() for cell in cells} <= {"host", "switch"}

        columns, ignored, messages = schema.resolve(str(self.path), list(values), is_usable)
        for message in (*describe_ignored(schema.noun, ignored), *messages):
            self.add_note(message)
        return columns

    def parse_token(self, line: int, label: str, parse: Callable[[Any], T], token: Hashable) -> T:
        """Return `parse(token)`, cached. An error is reported at `line`, prefixed with `label`."""
        try:
            value: T = _parse_cached(parse, token)
        except InputError as error:
            self.reject_line(line, f"{label}: {error}")
        return value

    def parse_integer(
        self, line: int, label: str, token: str, minimum: int = 0, maximum: int = MAX_NODES
    ) -> int:
        if not (token.isdecimal() and len(token) < 20 and minimum <= int(token) <= maximum):
            expected = f"an integer from {minimum} to {maximum:,}"
            self.reject_line(line, f'{label}: "{token[:40]}" is not {expected}')
        return int(token)


class Link(NamedTuple):
    """One direction of a cable. A value of None selects the default."""

    rate_bps: int | None = None
    latency_ps: int | None = None


@dataclass
class TopologyBuilder:
    """Collects and validates the nodes and cables that a reader finds."""

    source: Source
    is_switch: dict[Any, bool] = field(default_factory=dict)
    """Keyed by node id. The ids are either all integers or all strings."""
    ends: list[Any] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    _unpaired: dict[tuple[Any, Any], list[tuple[int, Link]]] = field(default_factory=dict)

    def add_cable(self, line: int, a: Any, b: Any, forward: Link, reverse: Link) -> None:
        self._check_cable(line, a, b)
        self.ends += a, b
        self.links += forward, reverse

    def add_direction(self, line: int, a: Any, b: Any, link: Link) -> None:
        """Add the directed `link` from `a` to `b`. A link from `b` to `a` completes the cable."""
        if pending := self._unpaired.get((b, a)):
            self.add_cable(line, b, a, pending.pop()[1], link)
        else:
            self._check_cable(line, a, b)
            self._unpaired.setdefault((a, b), []).append((line, link))

    def _check_cable(self, line: int, a: Any, b: Any) -> None:
        for node in (a, b):
            if node not in self.is_switch:
                self.source.reject_line(line, f"cable {a} to {b}: node {node} is not declared")
        if a == b:
            self.source.reject_line(line, f"a cable connects node {a} to itself. Remove the cable")
        if max(len(self.ends) // 2, len(self._unpaired)) > MAX_CABLES:
            self.source.reject_line(line, f"the cable count exceeds the maximum of {MAX_CABLES:,}")

    def build_topology(self, hosts_forward: bool | None = None) -> Topology:
        """Return the topology. By default, `hosts_forward` is True only if there is no switch."""
        for (a, b), pending in self._unpaired.items():
            if pending:
                problem = f"the directed edge from {a} to {b} has no reverse edge"
                self.source.reject_line(pending[0][0], f"{problem}. Add one: cables are duplex")
        check_size(len(self.is_switch), len(self.links) // 2)
        ids = sort_node_ids(self.is_switch)
        index_by_id = {node: index for index, node in enumerate(ids)}
        switch_count = sum(self.is_switch.values())
        return Topology(
            ids=np.array(ids),
            host_count=len(ids) - switch_count,
            hosts_forward=not switch_count if hosts_forward is None else hosts_forward,
            ends=np.array([index_by_id[node] for node in self.ends], np.int64).reshape(-1, 2),
            rate_bps=np.array(self._fill_defaults(0, "rate", "--link"), np.int64),
            latency_ps=np.array(self._fill_defaults(1, "latency", "--latency"), np.int64),
        )

    def _fill_defaults(self, column: int, label: str, option: str) -> Sequence[int]:
        values, default = [link[column] for link in self.links], self.source.defaults[column]
        if 0 < (missing_count := values[::2].count(None)) < len(values) // 2:
            cables = f"{missing_count:,} of {len(values) // 2:,} cables"
            self.source.add_note(f"{cables} specify no {label} and use the value of {option}")
        return [default if value is None else value for value in values]


def sort_node_ids(is_switch: Mapping[Any, bool]) -> list[Any]:
    """Return the host ids and then the switch ids, each in natural order (h2 before h10)."""

    def make_sort_key(node: Any) -> tuple[bool, Any, Any]:
        if not isinstance(node, str):
            return is_switch[node], node, node
        return is_switch[node], re.sub(r"\d+", lambda digits: digits[0].zfill(20), node), node

    return sorted(is_switch, key=make_sort_key)
