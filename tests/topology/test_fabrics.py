"""The built-in fabrics against closed forms, networkx and exhaustive search."""

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from helpers import PACKET_BYTES, assert_rejected, cli, cli_json, create_flow, get_fcts_us, simulate

import rascnet
from rascnet.figures.fabric import Shading, draw_fabric
from rascnet.topology.base import TOPOLOGIES, build_topology
from rascnet.topology.metrics import distances
from rascnet.topology.metrics.summary import summarize_topology
from rascnet.topology.model import LinkDefaults

SMALL_SPECS = [
    "torus:2x3x2",
    "torus:7",
    "torus:3x4,rate=1Gbps+20Gbps",
    "mesh:3x3",
    "mesh:4x1x3,rate=3Gbps+1Gbps+5Gbps",
    "torus:2x3,hosts=2",
    "torus:5,hosts=1",
    "mesh:3,hosts=2",
    "mesh:2x2,hosts=2,rate=3Gbps+10Gbps+20Gbps",
    "mesh:1,hosts=3",
    "mesh:2,hosts=2,racks=2,join=switches,rack_cables=1",
    "twisted-torus:2x4",
    "hypercube:3",
    "hyperx:4x3",
    "hyperx:3x3",
    "hyperx:2x2,hosts=2,rate=10Gbps+4Gbps+7Gbps",
    "fat-tree:2",
    "leaf-spine:leaves=4,spines=1,hosts=2",
    "leaf-spine:leaves=3,spines=1,hosts=1,rate=10Gbps+7Gbps",
    "leaf-spine:leaves=3,spines=2,hosts=3",
    "dragonfly:p=1,a=2,h=1",
    "rails:1,hosts=3",
    "rails:3,hosts=2,leaf_servers=2",
    "multi-plane:2,hosts=2,ports=2",
    "jellyfish:12,degree=3,hosts=0",
    "star:5",
    "dumbbell:3,rate=10Gbps+40Gbps",
    "mesh:2x2,racks=3,rack_cables=1",
    "torus:3,racks=3,join=switches,rack_switches=2,rack_cables=1",
    "star:3,racks=3,join=switches,rack_cables=2",
]


def build_from_spec(spec):
    return build_topology(spec, LinkDefaults(10**10, 10**6))


def list_degrees(topology):
    return np.bincount(topology.link_src).tolist()


@pytest.mark.parametrize(
    ("spec", "cables", "diameter", "mean_hops", "bisection_gbps"),
    [
        ("torus:8x8x8", 1536, 12, 6.01174, 1280),
        ("seamicro-15000", 1536, 12, 6.01174, 1280),
        ("mesh:8x8x8", 1344, 21, 7.89041, 640),
        ("torus:3x5x7", 315, 6, 3.61538, None),
        ("torus:2x2x2", 24, 3, 12 / 7, 80),
        ("twisted-torus:4x4x8", 384, 6, 3.46457, None),
        ("twisted-torus:8x4x4", 384, 6, 3.46457, None),
        ("fat-tree:k=8", 384, 6, (3 * 2 + 12 * 4 + 112 * 6) / 127, 640),
        ("fat-tree:k=8,oversubscription=4:1", 192, 6, (3 * 2 + 12 * 4 + 112 * 6) / 127, 160),
        ("hypercube:6", 192, 6, 3 * 64 / 63, 320),
        ("hyperx:4x4", 48, 2, 1.6, 160),
        ("star:9", 9, 2, 2, 40),
        ("dumbbell:4", 9, 3, 18 / 7, 10),
    ],
)
def test_metrics_match_closed_forms(spec, cables, diameter, mean_hops, bisection_gbps):
    metrics = cli_json("topology", spec)

    assert (metrics["cables"], metrics["diameter"]) == (cables, diameter)
    assert metrics["mean_hops"] == pytest.approx(mean_hops, abs=1e-5)
    assert metrics["bisection_exact"] == (bisection_gbps is not None)
    assert bisection_gbps in (None, metrics["bisection_gbps"])


@pytest.mark.parametrize("spec", SMALL_SPECS)
def test_hops_match_networkx(spec):
    topology = build_from_spec(spec)
    lengths = dict(nx.shortest_path_length(topology.to_graph()))
    hops = [lengths[a][b] for a, b in itertools.combinations(range(topology.host_count), 2)]

    metrics = summarize_topology(topology)

    assert (metrics["diameter"], metrics["mean_hops"]) == (max(hops), pytest.approx(np.mean(hops)))


@pytest.mark.parametrize("spec", SMALL_SPECS)
def test_analytic_and_annealed_bisections_match_exhaustive_search(spec):
    topology = build_from_spec(spec)
    sides = np.arange(1 << topology.node_count)[:, None] >> np.arange(topology.node_count) & 1
    sides = sides[sides[:, : topology.host_count].sum(axis=1) == topology.host_count // 2]
    crossing = sides[:, topology.link_src] > sides[:, topology.link_dst]
    min_cut_gbps = (crossing @ topology.rate_bps).min() / 1e9

    assert summarize_topology(topology)["bisection_gbps"] == min_cut_gbps
    assert (
        summarize_topology(replace(topology, bisection_bps=None))["bisection_gbps"] == min_cut_gbps
    )


def test_annealing_finds_minimum_cut_without_coordinates():
    unlabelled = replace(build_from_spec("torus:16x4x4"), shape=(), bisection_bps=None)

    assert summarize_topology(unlabelled)["bisection_gbps"] == 2 * 16 * 10


def test_hop_counts_are_sampled_above_step_limit(monkeypatch):
    monkeypatch.setattr(distances, "MAX_STEPS", 5000)

    metrics = summarize_topology(build_from_spec("twisted-torus:4x4x8"))

    assert not metrics["hops_exact"]
    assert metrics["mean_hops"] == pytest.approx(3.46457, abs=1e-5)  # It is vertex-transitive.


def test_twisted_torus_wraparound_shifts_long_axes_by_half():
    assert build_from_spec("twisted-torus:4x4x8").to_graph().has_edge(3, 4 * 16)
    assert build_from_spec("twisted-torus:4x8x8").to_graph().has_edge(3, 4 * 4 + 4 * 32)


def test_fat_tree_switches_have_k_ports():
    assert list_degrees(build_from_spec("fat-tree:k=6")) == [1] * 54 + [6] * 45


@pytest.mark.parametrize(("groups", "cables_per_pair"), [(9, 1), (5, 2), (4, 2)])
def test_dragonfly_group_pairs_have_equal_cable_counts(groups, cables_per_pair):
    topology = build_from_spec(f"dragonfly:p=2,a=4,h=2,groups={groups}")
    group = (
        topology.ends[topology.ends.min(axis=1) >= topology.host_count] - topology.host_count
    ) // 4
    pairs, cables = np.unique(group, axis=0, return_counts=True)

    assert len(pairs) == groups * (groups + 1) // 2
    assert cables.tolist() == np.where(pairs[:, 0] == pairs[:, 1], 6, cables_per_pair).tolist()
    assert max(list_degrees(topology)) == 2 + 3 + 2


@pytest.mark.parametrize("degree", [3, 18, 19])
def test_jellyfish_is_regular_and_connected(degree):
    topology = build_from_spec(f"jellyfish:20,degree={degree},hosts=1")

    assert list_degrees(topology) == [1] * 20 + [degree + 1] * 20
    assert nx.is_connected(topology.to_graph())


def test_jellyfish_graph_is_determined_by_its_seed():
    first, repeated, other = (
        build_from_spec(f"jellyfish:seed={seed}").ends.tolist() for seed in (1, 1, 2)
    )

    assert first == repeated != other


def test_rate_and_latency_apply_per_axis():
    spec = "torus:4x1x4,rate=10Gbps+1Gbps+5Gbps,latency=1us+2us+7us"

    assert get_fcts_us(simulate(spec, create_flow(0, 1, 1), create_flow(2, 6, 1))) == [1 + 1, 2 + 7]


@pytest.mark.parametrize(
    ("join", "inter_rack_hops", "switches"), [("direct", 1, 3), ("switches", 2, 4)]
)
def test_inter_rack_traffic_uses_rack_rate_and_latency(join, inter_rack_hops, switches):
    spec = f"star:2,racks=3,join={join},rack_cables=1,rack_rate=5Gbps,rack_latency=10us"

    result = simulate(spec, create_flow(0, 1, 1), create_flow(2, 5, 1))

    assert get_fcts_us(result) == [4, 4 + inter_rack_hops * (2 + 10)]
    assert summarize_topology(build_from_spec(spec))["switches"] == switches


def test_ecmp_hash_is_not_polarised_across_tiers():
    """Each core's count is binomial; 111 is four standard deviations."""
    flows = [
        create_flow(n % 16, (n + 4 + n // 16 % 3 * 4) % 16, 1, start_us=n) for n in range(4096)
    ]

    links = simulate("fat-tree:k=4", *flows).links

    packets_per_core = [
        links.filter(src=core)["bytes"].sum() / PACKET_BYTES for core in range(32, 36)
    ]
    assert packets_per_core == pytest.approx([1024] * 4, abs=111)


@pytest.mark.parametrize(
    "stack", ["tcp", "rasc-net", "ideal-m", "ideal-nm", "ecmp/maxmin", "vlb/udp"]
)
def test_every_stack_runs_on_every_fabric(stack):
    for spec in SMALL_SPECS:
        result = rascnet.run(topology=spec, stack=stack, workload="permutation:size=30kB")

        assert result.summary["finished"] == build_from_spec(spec).host_count, spec


def test_small_specs_cover_every_generator():
    assert {spec.partition(":")[0] for spec in SMALL_SPECS} == TOPOLOGIES.schemes.keys() - {"file"}


@pytest.mark.parametrize("name", TOPOLOGIES.presets)
def test_preset_prints_published_and_assumed_parameters(name):
    output = cli("topology", name).stdout

    assert "Published: " in output
    assert "Assumed: " in output


def test_topology_command_reports_throughput_limit():
    metrics = cli_json("topology", "torus:8x8", "--routing", "vlb", "--traffic", "tornado")

    assert metrics["throughput"] == pytest.approx(1 / 2, abs=1e-4)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("torus:4x4,rate=1Gbps+2Gbps+3Gbps", "rate: expected 1 value, or 2 joined by +, got 3"),
        ("torus:4x4,rate=10", "has no unit"),
        ("mesh:4,latency=101s", "exceeds the maximum link latency of 100s"),
        ("mesh:4,racks=2,rack_latency=101s", "exceeds the maximum link latency of 100s"),
        ("mesh:4,racks=2,rack_switches=2", "rack_switches=2 requires join=switches"),
        ("twisted-torus:4x4x4", "axes of lengths k and 2k"),
        ("fat-tree:k=5", "multiple of 2"),
        ("fat-tree:k=8,oversubscription=3", "k/2 = 4, got 3. Use one of 1, 2, 4"),
        ("dragonfly:groups=10", "at most a*h + 1 = 9, got 10"),
        ("jellyfish:5,degree=3", "both odd"),
        ("jellyfish:4,degree=4", "less than switches=4, got 4"),
        ("torus:999999x999999", "exceeds the maximum of 1,048,576 nodes"),
        ("hyperx:100000", "exceeds the maximum of 1,048,576 nodes"),
        ("fat-tree:k=1024", "exceeds the maximum of 1,048,576 nodes"),
        ("dragonfly:a=100000,h=100000", "exceeds the maximum of 1,048,576 nodes"),
        ("star:2,racks=100000", "exceeds the maximum of 1,048,576 nodes"),
    ],
)
def test_invalid_spec_is_rejected_with_reason(spec, message):
    assert message in assert_rejected("topology", spec)


@pytest.mark.parametrize("spec", ["hypercube:16", "torus:8x8x8,racks=64", "hyperx:128x128"])
def test_topology_above_routing_table_limit_is_rejected(spec):
    assert "exceeds the maximum" in assert_rejected(
        "run", "-t", spec, "-s", "tcp", "-w", "permutation:size=1"
    )


@pytest.mark.parametrize("spec", [*SMALL_SPECS, "torus:1", "dragonfly"])
def test_drawing_has_distinct_node_positions_and_links_start_at_sources(spec):
    topology = build_from_spec(spec)

    lines, hosts, switches = draw_fabric(topology).axes[0].collections

    positions = np.concatenate([hosts.get_offsets(), switches.get_offsets()])
    assert len(np.unique(positions.round(6), axis=0)) == topology.node_count
    starts = np.reshape([line[0] for line in lines.get_segments()], (-1, 2))
    assert starts == pytest.approx(np.asarray(positions[topology.link_src]))


def test_drawing_colours_links_and_nodes_by_value():
    links, nodes = Shading([0, 0, 1, 0], "load"), Shading([1, 0, 1])

    lines, hosts, _ = draw_fabric(build_from_spec("mesh:3"), links, nodes).axes[0].collections

    darkest = lines.get_colors().sum(axis=1).argmin()
    assert lines.get_segments()[darkest][[0, -1], 0].tolist() == [1, 1.5]
    first, second, third = hosts.get_facecolors().tolist()
    assert first == third != second


def test_output_suffix_selects_drawing_or_export(tmp_path):
    cli("topology", "mesh:2x2", "-o", tmp_path / "a.svg", "-o", tmp_path / "new" / "a.csv")

    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert (tmp_path / "new" / "a.csv").read_text().startswith("a,b,rate,latency\n0,1,10Gbps,100ns")
    assert ".graphml" in assert_rejected("topology", "mesh:2x2", "-o", tmp_path / "a.txt")


def test_options_override_preset():
    metrics = cli_json("topology", "tpu-v4,shape=4x8x8")

    assert (metrics["hosts"], metrics["gbps_per_host"]) == (256, 6 * 400)
