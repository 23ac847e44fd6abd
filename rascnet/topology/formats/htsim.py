"""Reader of htsim's .topo files, which specify a fat tree by its radices."""

from dataclasses import dataclass, field, replace

import numpy as np

from rascnet.errors import add_error_context, create_unknown_name_error
from rascnet.topology.formats.parsing import Source
from rascnet.topology.generators.trees import Clos
from rascnet.topology.model import MAX_LATENCY_PS, LinkDefaults, Topology, parse_latency
from rascnet.units import parse_rate

_HEADER_KEYS = ("nodes", "tiers", "podsize")
_TIER_KEYS = (
    *("downlink_speed_gbps", "downlink_latency_ns", "switch_latency_ns"),
    *("radix_down", "radix_up", "oversubscribed", "bundle", "queue_up", "queue_down"),
)


@dataclass
class _Section:
    """The header or one tier of a file. `values` maps each key to its line number and value."""

    source: Source
    name: str
    line: int
    values: dict[str, tuple[int, str]] = field(default_factory=dict)

    def get_entry(self, key: str, default: str | None = None) -> tuple[int, str]:
        if key not in self.values and default is None:
            self.source.reject_line(self.line, f"{self.name} has no {key}. Add a line with it")
        return self.values.get(key, (self.line, default or ""))

    def parse_count(self, key: str, default: str | None = None) -> int:
        line, token = self.get_entry(key, default)
        return self.source.parse_integer(line, key, token, minimum=1)

    def parse_time_ps(self, key: str, default: str | None = None) -> int:
        line, token = self.get_entry(key, default)
        return self.source.parse_token(line, key, parse_latency, f"{token}ns")

    def parse_downlink(self) -> LinkDefaults:
        line, token = self.get_entry("downlink_speed_gbps")
        rate_bps = self.source.parse_token(line, "downlink_speed_gbps", parse_rate, f"{token}Gbps")
        return LinkDefaults(rate_bps, self.parse_time_ps("downlink_latency_ns"))

    def divide_count(self, key: str, divisor: int, label: str) -> int:
        if self.parse_count(key) % divisor:
            problem = f"{key}: {self.parse_count(key)} is not a multiple of {label}, {divisor}"
            self.source.reject_line(self.get_entry(key)[0], problem)
        return self.parse_count(key) // divisor

    def check_count(self, key: str, expected: int, reason: str) -> None:
        if (actual := self.parse_count(key, "1")) != expected:
            problem = f"{key}: expected {expected} ({reason}), got {actual}"
            self.source.reject_line(self.get_entry(key, "1")[0], problem)


def read_htsim(source: Source) -> Topology:
    header, *tiers = _read_sections(source)
    bundles = [tier.parse_count("bundle", "1") for tier in tiers]
    clos, links = _derive_clos(header, tiers, bundles), [tier.parse_downlink() for tier in tiers]
    with add_error_context(source.path):
        topology = clos.build_topology(links, bundles)
    _note_ignored_settings(source, tiers, links)
    spine_count = clos.pods * clos.spines_per_pod
    node_counts = topology.host_count, clos.pods * clos.leaves_per_pod, spine_count, clos.cores
    delays_ps = [0, *(tier.parse_time_ps("switch_latency_ns", "0") for tier in tiers)]
    latency_ps = (
        topology.latency_ps + np.repeat(delays_ps, node_counts[: len(delays_ps)])[topology.link_src]
    )
    if latency_ps.max() > MAX_LATENCY_PS:
        total = f"downlink_latency_ns + switch_latency_ns = {latency_ps.max() // 1000:,}"
        source.reject_line(tiers[0].line, f"{total} exceeds the maximum of 100s")
    return replace(topology, latency_ps=latency_ps)


def _read_sections(source: Source) -> list[_Section]:
    """Return the header section, followed by the tier sections from tier 0 upward."""
    header = section = _Section(source, "the header", 1)
    tiers: dict[int, _Section] = {}
    for line, text in source.iterate_lines():
        if len(tokens := text.lower().split()) != 2:
            source.reject_line(line, f'expected a key and a number, got "{text[:40]}"')
        key, token = tokens
        known_keys = _HEADER_KEYS if section is header else _TIER_KEYS
        if key == "tier":
            tier = source.parse_integer(line, key, token, maximum=header.parse_count("tiers") - 1)
            section = tiers.setdefault(tier, _Section(source, f"tier {tier}", line))
        elif key in section.values:
            source.reject_line(line, f"duplicate key {key} in {section.name}. Remove one")
        elif key in known_keys:
            section.values[key] = line, token
        else:
            error = create_unknown_name_error("key", key, known_keys)
            source.add_note(f"line {line} was ignored: {error}".rstrip("."))
    line, token = header.get_entry("tiers")
    for tier in range(source.parse_integer(line, "tiers", token, minimum=2, maximum=3)):
        if tier not in tiers:
            source.reject_line(
                line, f"the header declares {token} tiers, but tier {tier} is missing"
            )
    return [header, *(tiers[tier] for tier in sorted(tiers))]


def _derive_clos(header: _Section, tiers: list[_Section], bundles: list[int]) -> Clos:
    leaf, spine = tiers[:2]
    leaf.check_count("bundle", 1, "one cable per host")
    hosts_per_leaf = leaf.parse_count("radix_down")
    pod_count = header.divide_count("nodes", header.parse_count("podsize"), "podsize")
    leaves_per_pod = header.divide_count("podsize", hosts_per_leaf, "the radix_down of tier 0")
    spine_count = leaf.divide_count("radix_up", bundles[1], "the bundle of tier 1")
    if len(tiers) == 2:
        spine.check_count(
            "radix_down", pod_count * leaves_per_pod * bundles[1], "one bundle per leaf"
        )
        return Clos(hosts_per_leaf, pod_count * leaves_per_pod, spine_count)
    spine.check_count("radix_down", leaves_per_pod * bundles[1], "one bundle per leaf of a pod")
    core_count = spine_count * spine.divide_count("radix_up", bundles[2], "the bundle of tier 2")
    tiers[2].check_count("radix_down", pod_count * bundles[2], "one bundle per pod")
    return Clos(hosts_per_leaf, leaves_per_pod, spine_count, pod_count, core_count)


def _note_ignored_settings(
    source: Source, tiers: list[_Section], links: list[LinkDefaults]
) -> None:
    if any(key.startswith("queue") for tier in tiers for key in tier.values):
        source.add_note("the queue sizes were ignored: --queue sets the size for every port")
    for tier, down, up in zip(tiers, links, links[1:], strict=False):
        downlink_bps = tier.parse_count("radix_down") * down.rate_bps
        ratio = downlink_bps / (tier.parse_count("radix_up") * up.rate_bps)
        if ratio != (declared := tier.parse_count("oversubscribed", "1")):
            source.add_note(f"{tier.name} is oversubscribed by {ratio:.3g}, not by {declared}")
