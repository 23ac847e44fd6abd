"""Reader of Netbench's .topology files: five KEY=VALUE lines, followed by directed edges."""

import re

from rascnet.io.headers import describe_ignored
from rascnet.topology.formats.parsing import Link, Source, TopologyBuilder
from rascnet.topology.model import MAX_CABLES, Topology

_KEYS = ("|V|", "|E|", "ToRs", "Servers", "Switches")


def read_netbench(source: Source) -> Topology:
    """Return the topology in `source`. Servers become hosts, and forward if they are the ToRs."""
    entries, edges = dict[str, tuple[int, str]](), []
    for line, text in source.iterate_lines():
        key, equals, value = (part.strip() for part in text.lower().partition("="))
        if not equals:
            edges.append((line, text))
        elif entries.setdefault(key, (line, value))[0] != line:
            source.reject_line(line, f"duplicate key {key}. Remove one of the lines")
    for key in _KEYS:
        if key.lower() not in entries:
            source.reject_line(edges[0][0] if edges else 1, f"the required line {key}= is missing")
    node_count = source.parse_integer(entries["|v|"][0], "|V|", entries["|v|"][1], minimum=1)
    line, token = entries["|e|"]
    if source.parse_integer(line, "|E|", token, maximum=2 * MAX_CABLES) != len(edges):
        source.reject_line(line, f"|E| is {token}, but the file has {len(edges):,} directed edges")
    tors, servers, switches = (
        _read_set(source, *entries[key.lower()], node_count) for key in _KEYS[2:]
    )
    if (servers != tors and servers & tors) or switches & (servers | tors):
        problem = "Servers, ToRs and Switches must be disjoint, except that Servers may equal ToRs"
        source.reject_line(entries["servers"][0], problem)
    if unlisted := set(range(node_count)) - tors - servers - switches:
        problem = f"node {min(unlisted)} is in none of ToRs, Servers and Switches"
        source.reject_line(entries["|v|"][0], f"{problem}. Add it to one")
    builder = TopologyBuilder(source, {node: node not in servers for node in range(node_count)})
    _add_edges(builder, edges)
    known_keys = {*map(str.lower, _KEYS), "autoextended"}
    for message in describe_ignored("key", [key for key in entries if key not in known_keys]):
        source.add_note(message)
    return builder.build_topology(hosts_forward=servers == tors)


def _add_edges(builder: TopologyBuilder, edges: list[tuple[int, str]]) -> None:
    """Add each directed edge. Netbench's GraphReader uses only the first two columns."""
    source, long_lines = builder.source, []
    for line, text in edges:
        if len(tokens := text.split()) < 2:
            source.reject_line(line, f'an edge requires 2 node ids, got "{text[:40]}"')
        if len(tokens) > 2:
            long_lines.append(line)
        a, b = (source.parse_integer(line, "node", token) for token in tokens[:2])
        builder.add_direction(line, a, b, Link())
    if long_lines:
        source.add_note(
            f"the third column of {len(long_lines):,} edges, from line {long_lines[0]}, was "
            "ignored, as in Netbench. Each edge is one link at the rate of --link"
        )


def _read_set(source: Source, line: int, text: str, node_count: int) -> set[int]:
    if match := re.fullmatch(r"(set|incl_range)\s*\((.*)\)", text):
        tokens = match[2].replace(",", " ").split()
        node_ids = [
            source.parse_integer(line, "node", token, maximum=node_count - 1) for token in tokens
        ]
        if match[1] == "set":
            return set(node_ids)
        if len(node_ids) == 2:
            return set(range(node_ids[0], node_ids[1] + 1))
    source.reject_line(line, f'expected set(A, B, ...) or incl_range(LOW, HIGH), got "{text[:40]}"')
