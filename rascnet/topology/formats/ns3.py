"""Reader of ns-3 RDMA topology files: ns3-rdma, HPCC, ConWeave, PowerTCP, Reverie and SimAI.

After the header line, a file is a token stream. Parsing stops at the header's link count.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.io.cells import parse_number
from rascnet.topology.formats.parsing import Link, Source, TopologyBuilder
from rascnet.topology.model import MAX_CABLES, Topology, expand_to_links, parse_latency
from rascnet.units import parse_rate

_TOKENS_PER_LINK = 5


def read_ns3(source: Source) -> Topology:
    lines = source.iterate_lines()
    header_line, header = next(lines, (1, ""))
    node_count, nvswitch_count, switch_count, cable_count = _read_header(
        source, header_line, header.split()
    )
    tokens = ((line, token) for line, text in lines for token in text.split())
    builder = TopologyBuilder(source, dict.fromkeys(range(node_count), False))
    switch_ids = []
    for ((line, token),) in _read_records(source, header_line, tokens, switch_count, 1, "switches"):
        switch = source.parse_integer(line, "switch", token, maximum=node_count - 1)
        if builder.is_switch[switch]:
            remedy = f"Check the header's switch count, {switch_count}"
            source.reject_line(line, f"switch {switch} is listed twice. {remedy}")
        builder.is_switch[switch] = True
        switch_ids.append(switch)
    error_rates = []
    for record in _read_records(
        source, header_line, tokens, cable_count, _TOKENS_PER_LINK, "links"
    ):
        (line, a), (_, b), (_, rate), (_, delay), (_, error_rate) = record
        if not a.isdecimal() and a[0] != "-":
            found = f"only {len(builder.links) // 2:,} come before this line"
            source.reject_line(line, f"the header declares {cable_count:,} links, but {found}")
        ends = source.parse_integer(line, "node", a), source.parse_integer(line, "node", b)
        rate_bps = source.parse_token(line, "rate", _parse_rate, rate)
        link = Link(rate_bps, source.parse_token(line, "delay", parse_latency, delay))
        builder.add_cable(line, *ends, link, link)
        error_rates.append(source.parse_token(line, "error rate", _parse_error_rate, error_rate))
    if lossy_count := np.count_nonzero(error_rates):
        source.add_note(
            f"{lossy_count:,} links have an error rate, applied as packet loss probability"
        )
    if ignored_count := len({line for line, _ in tokens}):
        source.add_note(
            f"{ignored_count:,} lines after the header's {cable_count:,} links were ignored"
        )
    return replace(
        builder.build_topology(),
        loss=np.repeat(error_rates, 2) if lossy_count else None,
        route_cost=_compute_route_costs(builder, switch_ids[:nvswitch_count]),
    )


def _compute_route_costs(
    builder: TopologyBuilder, nvswitch_ids: list[int]
) -> NDArray[np.int64] | None:
    """Make NVSwitch links cheaper: SimAI's `CalculateRoute` prefers them among equal hop counts."""
    if not nvswitch_ids:
        return None
    is_nvlink = np.isin(builder.ends, nvswitch_ids).reshape(-1, 2).any(axis=1)
    return expand_to_links(np.where(is_nvlink, 1, 2), len(builder.links) // 2)


def _read_header(source: Source, line: int, tokens: list[str]) -> tuple[int, int, int, int]:
    """Return the counts of nodes, NVSwitches, all switches and links.

    SimAI's header counts NVSwitches separately and ends with a GPU model. Their ids come first.
    """
    if len(tokens) not in (3, 4, 6):
        source.reject_line(line, f"an ns-3 header requires 3, 4 or 6 fields, got {len(tokens)}")
    is_simai = len(tokens) == 6 and tokens[5][0].isalpha()
    switch_tokens = tokens[2:4] if is_simai else ["0", tokens[1]]
    link_token = tokens[4] if is_simai else tokens[:4][-1]
    node_count = source.parse_integer(line, "nodes", tokens[0], minimum=1)
    nvswitch_count, other_count = (
        source.parse_integer(line, "switches", token, maximum=node_count) for token in switch_tokens
    )
    link_count = source.parse_integer(line, "links", link_token, maximum=MAX_CABLES)
    return node_count, nvswitch_count, nvswitch_count + other_count, link_count


def _read_records(
    source: Source, line: int, tokens: Iterator[tuple[int, str]], count: int, width: int, label: str
) -> Iterator[list[tuple[int, str]]]:
    for found in range(count):
        if len(record := list(itertools.islice(tokens, width))) < width:
            source.reject_line(
                line, f"the header declares {count:,} {label}, but the file has {found:,}"
            )
        yield record


def _parse_rate(token: str) -> int:
    """Return the rate in `token`, in bit/s. A number without a unit is in bit/s."""
    return parse_rate(token if token[-1].isalpha() else f"{token}bps")


def _parse_error_rate(token: str) -> float:
    """Return the loss probability per packet, which HPCC applies at both ends of the link."""
    if not 0 <= (probability := float(parse_number(token))) <= 1:
        raise InputError(f'"{token}" is not between 0 and 1')
    return probability
