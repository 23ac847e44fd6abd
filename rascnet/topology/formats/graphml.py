"""Reader and writer of GraphML topologies. A networkx graph is converted to the same elements."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.parsers import expat

from rascnet.errors import InputError
from rascnet.io.cells import append_unit
from rascnet.io.files import write_file_atomically
from rascnet.io.headers import Column, Field, Schema
from rascnet.topology.formats.parsing import (
    LINK_FIELDS,
    LINK_PREFIXES,
    Link,
    Source,
    TopologyBuilder,
)
from rascnet.topology.model import Topology, parse_latency
from rascnet.units import parse_rate

if TYPE_CHECKING:
    import networkx as nx

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_SCHEMAS = {
    "graph": Schema((Field("hosts_forward"), Field("name")), noun="graph attribute"),
    "node": Schema((Field("kind", aliases=("type", "role")),), ("node",), "node attribute"),
    "edge": Schema((*LINK_FIELDS, Field("linkspeedraw")), LINK_PREFIXES, "edge attribute"),
}
_ZOO_SPEED_PARTS = {"linkspeed", "linkspeedunits"}
"""The Topology Zoo's LinkSpeedRaw is the product of these two."""
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(slots=True)
class _Element:
    """An XML element. `data` maps the key of each `data` child to the child's text."""

    line: int
    attributes: dict[str, str]
    data: dict[str, str] = field(default_factory=dict)


GraphElements = dict[str, list[_Element]]
"""The elements of a GraphML document, by tag."""


def read_graphml(source: Source) -> Topology:
    elements = _parse_elements(source)
    if len(elements["graph"]) != 1 or elements["hyperedge"]:
        line = next((element.line for element in elements["hyperedge"] + elements["graph"][1:]), 1)
        counts = f"{len(elements['graph'])} graphs and {len(elements['hyperedge'])} hyperedges"
        source.reject_line(line, f"expected 1 graph and no hyperedges, got {counts}")
    _resolve_data_keys(elements)
    return _build_topology(source, elements)


def read_graph(source: Source, elements: GraphElements) -> Topology:
    """Return the topology for the `elements` from `convert_graph`, which are not modified."""

    def copy_element(element: _Element) -> _Element:
        data = {name: text.strip() for name, text in element.data.items() if text.strip()}
        return _Element(element.line, element.attributes, data)

    return _build_topology(
        source, {tag: list(map(copy_element, elements[tag])) for tag in elements}
    )


def _build_topology(source: Source, elements: GraphElements) -> Topology:
    columns = {tag: _select_fields(source, tag, elements[tag]) for tag in reversed(_SCHEMAS)}
    (graph,), builder = elements["graph"], TopologyBuilder(source)
    ids = _add_nodes(builder, elements["node"])
    edges = _drop_self_loops(source, elements["edge"], ids)
    _add_edges(builder, edges, ids, columns["edge"], graph.attributes.get("edgedefault"))
    hosts_forward = graph.data.get("hosts_forward", "").lower()
    if hosts_forward and hosts_forward not in _BOOLEANS:
        source.reject_line(graph.line, f'hosts_forward: "{hosts_forward}" must be true or false')
    return builder.build_topology(_BOOLEANS.get(hosts_forward))


def _parse_elements(source: Source) -> GraphElements:
    """Return the elements in `source`. Expat provides line numbers and preserves edge order."""
    elements: GraphElements = {tag: [] for tag in (*_SCHEMAS, "key", "hyperedge")}
    parser = expat.ParserCreate(namespace_separator=" ")
    stack, text = [_Element(0, {})], list[str]()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        stack.append(_Element(parser.CurrentLineNumber, attributes))
        elements.get(tag.removeprefix(f"{_NAMESPACE} "), []).append(stack[-1])
        text.clear()

    def end_element(tag: str) -> None:
        closed = stack.pop()
        if tag.removeprefix(f"{_NAMESPACE} ") in ("data", "default"):
            stack[-1].data[closed.attributes.get("key", "")] = "".join(text).strip()

    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler, parser.buffer_text = text.append, True
    parser.EntityDeclHandler = lambda *_: source.reject_line(
        parser.CurrentLineNumber, "XML entities are not supported. Remove the ENTITY declaration"
    )
    try:
        parser.Parse(source.text, True)
    except expat.ExpatError as error:
        source.reject_line(error.lineno, f"invalid GraphML: {expat.ErrorString(error.code)}")
    return elements


def _resolve_data_keys(elements: GraphElements) -> None:
    """Replace the key ids in each element's `data` by attribute names, and apply key defaults."""
    for tag in _SCHEMAS:
        names, defaults = {}, dict[str, str]()
        for key in elements["key"]:
            if key.attributes.get("for", "all") in (tag, "all"):
                name = key.attributes.get("attr.name", key.attributes.get("id", ""))
                names[key.attributes.get("id")] = name
                if key.data.get(""):
                    defaults[name] = key.data[""]
        for element in elements[tag]:
            element.data = defaults | {names.get(k, k): v for k, v in element.data.items() if v}


def _select_fields(source: Source, tag: str, elements: list[_Element]) -> dict[str, Column]:
    """Key each element's `data` by field name, and note the attributes that have no effect."""
    values = defaultdict[str, set[str]](set)
    for element in elements:
        for header, value in element.data.items():
            values[header].add(value)
    redundant = _ZOO_SPEED_PARTS if "linkspeedraw" in map(str.lower, values) else ()
    distinct = {
        header: cells for header, cells in values.items() if header.lower() not in redundant
    }
    columns = source.resolve_fields(_SCHEMAS[tag], distinct)
    names = {column.header: name for name, column in columns.items()}
    for element in elements:
        element.data = {
            names[header]: value for header, value in element.data.items() if header in names
        }
    return columns


def _add_nodes(builder: TopologyBuilder, nodes: list[_Element]) -> dict[str, Any]:
    """Add `nodes` and return their ids by GraphML id: integers if all are numeric, else strings."""
    names = [node.attributes.get("id", "") for node in nodes]
    is_numeric = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
    ids = {name: int(name) if is_numeric else name for name in names}
    for name, node in zip(names, nodes, strict=True):
        kind = node.data.get("kind", "host").lower()
        if not name or ids[name] in builder.is_switch:
            builder.source.reject_line(node.line, f'node id "{name}" is empty or not unique')
        if kind not in ("host", "switch"):
            builder.source.reject_line(
                node.line, f'node {name}: kind: "{kind}" must be host or switch'
            )
        builder.is_switch[ids[name]] = kind == "switch"
    return ids


def _get_ends(edge: _Element) -> tuple[str, str]:
    return edge.attributes.get("source", '""'), edge.attributes.get("target", '""')


def _drop_self_loops(
    source: Source, edges: list[_Element], ids: Mapping[str, Any]
) -> list[_Element]:
    other_edges, loop_nodes = [], []
    for edge in edges:
        a, b = _get_ends(edge)
        if a == b and a in ids:
            loop_nodes.append(a)
        else:
            other_edges.append(edge)
    if loop_nodes:
        source.add_note(
            f"ignored self-loops: {len(loop_nodes):,}, the first at node {loop_nodes[0]}"
        )
    return other_edges


def _add_edges(
    builder: TopologyBuilder,
    edges: list[_Element],
    ids: Mapping[str, Any],
    columns: Mapping[str, Column],
    edge_default: str | None,
) -> None:
    source, is_directed = builder.source, str(edge_default == "directed")
    for edge in edges:
        a, b = (ids.get(end, end) for end in _get_ends(edge))
        link = _read_link(source, edge, columns, "", Link())
        if not _BOOLEANS.get(edge.attributes.get("directed", is_directed).lower()):
            builder.add_cable(
                edge.line, a, b, link, _read_link(source, edge, columns, "_back", link)
            )
        elif headers := [columns[name].header for name in edge.data if name.endswith("_back")]:
            problem = f"edge {a} to {b} is directed but has {headers[0]}"
            source.reject_line(edge.line, f"{problem}. Set the value on the opposite edge")
        else:
            builder.add_direction(edge.line, a, b, link)


def _read_link(
    source: Source, edge: _Element, columns: Mapping[str, Column], suffix: str, default: Link
) -> Link:
    def read_value(name: str, parse: Callable[[str], int], unit: str = "") -> int | None:
        if name not in edge.data:
            return None
        label = "edge {} to {}: {}".format(*_get_ends(edge), columns[name].header)
        token = edge.data[name], unit or columns[name].unit, parse
        return source.parse_token(edge.line, label, _parse_quantity, token)

    raw_rate_bps = read_value(f"linkspeedraw{suffix}", parse_rate, "bps")
    rate_bps = read_value(f"rate{suffix}", parse_rate) or raw_rate_bps or default.rate_bps
    latency_ps = read_value(f"latency{suffix}", parse_latency)
    return Link(rate_bps, default.latency_ps if latency_ps is None else latency_ps)


def _parse_quantity(token: tuple[str, str, Callable[[str], int]]) -> int:
    """Parse a (value, unit, parser) tuple, which `Source.parse_token` uses as its cache key."""
    value, unit, parse = token
    return parse(append_unit(value, unit))


def write_graphml(topology: Topology, path: Path) -> None:
    kinds = [{"kind": "host"}] * topology.host_count
    kinds += [{"kind": "switch"}] * (topology.node_count - topology.host_count)
    rows = topology.to_cable_table().iter_rows(named=True)
    edges = ((row.pop("a"), row.pop("b"), row) for row in rows)
    nodes = zip(topology.ids.tolist(), kinds, strict=True)
    elements = _make_elements(
        {"hosts_forward": topology.hosts_forward}, nodes, edges, directed=False
    )
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_graphml(elements))


def convert_graph(graph: "nx.Graph[Any]") -> GraphElements:
    """Return a copy of `graph` as elements, with the defaults from `networkx.read_graphml`."""
    if invalid_ids := [node for node in map(str, graph) if _NOT_XML.search(node)]:
        raise InputError(f"node id {invalid_ids[0]!r} contains a control character. Rename it")
    graph_data = dict(graph.graph)
    node_default, edge_default = (graph_data.pop(f"{tag}_default", {}) for tag in ("node", "edge"))
    nodes = ((node, node_default | data) for node, data in graph.nodes(data=True))
    edges = ((a, b, edge_default | data) for a, b, data in graph.edges(data=True))
    return _make_elements(graph_data, nodes, edges, graph.is_directed())


def _make_elements(
    graph_data: Mapping[str, Any],
    nodes: Iterable[tuple[Any, Mapping[str, Any]]],
    edges: Iterable[tuple[Any, Any, Mapping[str, Any]]],
    directed: bool,
) -> GraphElements:
    is_field = functools.cache(lambda tag, name: _SCHEMAS[tag].match_header(name) is not None)

    def make_element(tag: str, data: Mapping[Any, Any], **attributes: str) -> _Element:
        element = _Element(1, attributes)
        for name, value in data.items():
            if value is not None:
                # The text of an arbitrary object may be large, or differ between processes.
                text = str(value) if is_field(tag, str(name)) else "ignored"
                element.data[_NOT_XML.sub("?", str(name))] = _NOT_XML.sub("?", text)
        return element

    edge_default = "directed" if directed else "undirected"
    return {
        "graph": [make_element("graph", graph_data, edgedefault=edge_default)],
        "node": [make_element("node", data, id=str(node)) for node, data in nodes],
        "edge": [make_element("edge", data, source=str(a), target=str(b)) for a, b, data in edges],
    }


def encode_graphml(elements: GraphElements) -> bytes:
    """Return `elements`, whose `data` is keyed by attribute name, as a GraphML document."""
    root = Element("graphml", xmlns=_NAMESPACE)

    @functools.cache
    def declare_key(tag: str, name: str) -> str:
        key, kind = f"d{len(root) - 1}", "boolean" if name == "hosts_forward" else "string"
        attributes = {"id": key, "for": tag, "attr.name": name, "attr.type": kind}
        root.insert(len(root) - 1, Element("key", attributes))
        return key

    def add_element(parent: Element, tag: str, element: _Element) -> Element:
        child = SubElement(parent, tag, element.attributes)
        for name, text in element.data.items():
            SubElement(child, "data", key=declare_key(tag, name)).text = text
        return child

    graph = add_element(root, "graph", elements["graph"][0])
    for tag in ("node", "edge"):
        for element in elements[tag]:
            add_element(graph, tag, element)
    indent(root, " ")
    return bytes(tostring(root, "utf-8", xml_declaration=True))
