"""Reader of BookSim's anynet files. Each line names a router or a node, then its neighbours."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rascnet.topology.formats.parsing import Link, Source, TopologyBuilder
from rascnet.topology.model import MAX_LATENCY_PS, Topology


class _Endpoint(NamedTuple):
    is_router: bool
    number: int


def read_anynet(source: Source) -> Topology:
    """Return the topology in `source`, with one cycle equal to the default latency.

    Router ids follow the largest node id. Routes minimise the sum of cycles, as in BookSim's
    `AnyNet::route`.
    """
    cycles, line_of, ends = {}, dict[tuple[_Endpoint, _Endpoint], int](), set[_Endpoint]()
    router_of: dict[_Endpoint, _Endpoint] = {}
    for line, text in source.iterate_lines():
        (head, head_latency), *neighbours = _parse_line(source, line, text.lower().split())
        if head_latency:
            source.reject_line(
                line, f"latency {head_latency} must follow a neighbour. Move or remove it"
            )
        ends.add(head)
        for end, latency in neighbours:
            low, high = sorted((head, end))
            if not high.is_router:
                problem = f"node {low.number} is connected to node {high.number}"
                source.reject_line(line, f"{problem}. Connect each node to a router")
            if low == high:
                source.reject_line(line, f"router {low.number} lists itself as a neighbour")
            if not low.is_router and router_of.setdefault(low, high) != high:
                problem = f"node {low.number} is already on router {router_of[low].number}"
                source.reject_line(line, f"{problem}. Connect each node to one router")
            ends.add(end)
            line_of.setdefault((low, high), line)
            if latency:
                cycles[head, end] = latency
                if not low.is_router:
                    cycles[end, head] = latency
    first_router_id = 1 + max((end.number for end in ends if not end.is_router), default=0)
    ids = {end: end.number + first_router_id if end.is_router else end.number for end in ends}
    builder = TopologyBuilder(source, {ids[end]: end.is_router for end in ends})
    link_cycles = []
    for pair, line in line_of.items():
        link_cycles += [cycles.get(direction, 1) for direction in (pair, pair[::-1])]
        forward_ps, reverse_ps = (count * source.defaults.latency_ps for count in link_cycles[-2:])
        if max(forward_ps, reverse_ps) > MAX_LATENCY_PS:
            cycle_count = max(link_cycles[-2:])
            source.reject_line(line, f"latency: {cycle_count:,} cycles exceed the maximum of 100s")
        builder.add_cable(
            line, ids[pair[0]], ids[pair[1]], Link(None, forward_ps), Link(None, reverse_ps)
        )
    route_cost = np.array(link_cycles, np.int64) if len(set(link_cycles)) > 1 else None
    return replace(builder.build_topology(), route_cost=route_cost)


def _parse_line(
    source: Source, line: int, tokens: list[str]
) -> Iterator[tuple[_Endpoint, int | None]]:
    """Yield each router or node in `tokens`, with its latency in cycles or None."""
    tokens = ["router", *reversed(tokens)]  # A stack; the sentinel terminates the last entry.
    while len(tokens) > 1:
        if (kind := tokens.pop()) not in ("router", "node") or len(tokens) == 1:
            source.reject_line(line, f'expected "router ID" or "node ID", got "{kind[:40]}"')
        end = _Endpoint(kind == "router", source.parse_integer(line, kind, tokens.pop()))
        if tokens[-1].isalpha():
            yield end, None
        else:
            yield end, source.parse_integer(line, "latency", tokens.pop(), minimum=1)
