"""Collective workloads against their alpha-beta formulas, and their groups and export."""

import networkx as nx
import pytest
from helpers import SIMPLE_OPTIONS, assert_rejected, cli_json, create_planes

import rascnet
from rascnet.errors import InputError

PACKET_BYTES, LATENCY_NS, STEP_NS = 1250, 1000, 700
SIZE_BYTES = 384 * PACKET_BYTES


def run_collective(topology, workload, **options):
    return rascnet.run(**SIMPLE_OPTIONS | {"topology": topology, "workload": workload} | options)


def get_link_bytes(result):
    return {(src, dst): size for src, dst, size in result.links["src", "dst", "bytes"].iter_rows()}


# On one switch, the time is steps * alpha + buffers * size / rate.
SWITCH_FORMULAS = [
    ("all-reduce:algorithm=ring", 8, 14, 2 * 7 / 8),
    ("all-reduce:algorithm=ring", 3, 4, 2 * 2 / 3),
    ("all-gather:algorithm=ring", 6, 5, 5 / 6),
    ("reduce-scatter:algorithm=ring", 6, 5, 5 / 6),
    ("all-reduce:algorithm=halving-doubling", 8, 6, 2 * 7 / 8),
    ("all-reduce:algorithm=halving-doubling", 6, 6, 2 * 5 / 6),
    ("all-gather:algorithm=halving-doubling", 12, 4, 11 / 12),
    ("reduce-scatter:algorithm=halving-doubling", 3, 2, 2 / 3),
    ("all-reduce:algorithm=hierarchical,domain=4", 12, 2 * (3 + 2), 2 * 11 / 12),
    ("all-reduce:algorithm=ring,group=4,stride=2", 8, 6, 2 * 3 / 4),
    ("all-to-all:algorithm=ring", 6, 5, 5),
    ("broadcast:algorithm=ring,chunk=1MB", 5, 4, 4),
]


@pytest.mark.parametrize("rate_gbps", [10, 800])
@pytest.mark.parametrize(("workload", "host_count", "step_count", "buffer_count"), SWITCH_FORMULAS)
def test_time_on_a_switch_equals_the_alpha_beta_formula(
    workload, host_count, step_count, buffer_count, rate_gbps
):
    spec = f"{workload},size={SIZE_BYTES},step={STEP_NS}ns"

    result = run_collective(f"star:{host_count}", spec, link=f"{rate_gbps}Gbps")

    alpha_ns = STEP_NS + 2 * LATENCY_NS + PACKET_BYTES * 8 / rate_gbps
    expected_ns = step_count * alpha_ns + buffer_count * SIZE_BYTES * 8 / rate_gbps
    assert result.summary["completion_ns"] == pytest.approx(expected_ns, rel=1e-9)


@pytest.mark.parametrize(
    ("workload", "step_count", "buffer_count"),
    [
        ("all-reduce:algorithm=direct", 2, 2 * 7 / 8),
        ("all-gather:algorithm=direct", 1, 7 / 8),
        ("reduce-scatter:algorithm=direct", 1, 7 / 8),
        ("all-to-all:algorithm=direct", 1, 7),
        ("broadcast:algorithm=direct", 1, 7),
        ("all-reduce:algorithm=in-switch", 3, 1),
        ("all-reduce:algorithm=in-switch,switch_efficiency=0.5", 3, 2),
        ("all-reduce:channels=3", 14, 2 * 7 / 8),
    ],
)
def test_concurrent_messages_follow_the_alpha_beta_formula(workload, step_count, buffer_count):
    spec = f"{workload},size={SIZE_BYTES},step=50us"

    result = run_collective("star:8", spec, stack="ecmp/ideal", engine="fluid")

    expected_ns = step_count * (50_000 + 2 * LATENCY_NS) + buffer_count * SIZE_BYTES * 0.8
    assert result.summary["completion_ns"] == pytest.approx(expected_ns, abs=step_count * 1000)


def test_chain_broadcast_pipelines_its_chunks():
    result = run_collective("star:6", "broadcast:size=400p,chunk=10p")

    chunk_us, hop_us = 10, 3
    assert result.summary["completion_ns"] == 1000 * (5 * (hop_us + chunk_us) + 39 * chunk_us)


@pytest.mark.parametrize(("collective_type", "pass_count"), [("broadcast", 1), ("all-reduce", 2)])
def test_double_tree_takes_one_buffer_time_per_pass_plus_its_depth(collective_type, pass_count):
    result = run_collective("star:16", f"{collective_type}:algorithm=tree,size=1000p,chunk=4p")

    depth, level_us = 4, 3 + 4 * 4  # A link carries the chunks of up to four connections.
    time_us = result.summary["completion_ns"] / 1000
    assert pass_count * 1000 < time_us <= pass_count * (1000 + depth * level_us)


def test_bidirectional_ring_halves_the_bandwidth_term():
    result = run_collective("torus:6", "all-reduce:size=120p,bidirectional=true")

    assert result.summary["completion_ns"] == 10 * (LATENCY_NS + 10 * 1000)


@pytest.mark.parametrize("rate_gbps", [10, 800])
def test_axes_use_all_six_links_of_a_torus_equally(rate_gbps):
    size_bytes = 6 * 27 * 2 * PACKET_BYTES
    spec = f"all-reduce:size={size_bytes},algorithm=axes"

    result = run_collective("torus:3x3x3", spec, link=f"{rate_gbps}Gbps")

    link_bytes = 2 * 26 * size_bytes // 27 // 6
    assert list(get_link_bytes(result).values()) == [link_bytes] * 6 * 27
    assert result.summary["completion_ns"] == 12 * LATENCY_NS + link_bytes * 8 / rate_gbps


def test_channels_use_every_nic_of_a_server():
    def get_time_ns(channel_count):
        topology, spec = "rails:4,hosts=4,rate=800Gbps+10Gbps+10Gbps", "all-reduce:size=64MB"
        options = {"engine": "fluid", "stack": "ecmp/ideal"}
        result = run_collective(topology, f"{spec},channels={channel_count}", **options)
        return result.summary["completion_ns"]

    single_nic_ns = 2 * 15 / 16 * 64e6 * 0.8
    assert get_time_ns(1) == pytest.approx(single_nic_ns, rel=0.02)
    assert get_time_ns(4) == pytest.approx(single_nic_ns / 4, rel=0.02)


@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_channels_fill_every_plane_under_ecmp(engine):
    spec = "all-reduce:size=400p,channels=4"

    result = run_collective(create_planes(5, 4), spec, engine=engine)

    assert list(get_link_bytes(result).values()) == [8 * 20 * PACKET_BYTES] * 2 * 5 * 4
    assert result.summary["completion_ns"] == 8 * (20 + 3) * 1000


def test_in_switch_loads_each_link_of_a_tree_with_one_buffer():
    topology = "leaf-spine:leaves=3,spines=1,hosts=4"

    result = run_collective(topology, "all-reduce:size=100p,algorithm=in-switch")

    barrier_bytes = 11
    assert len(result.links) == 2 * (12 + 3)
    for size_bytes in get_link_bytes(result).values():
        assert 0 <= size_bytes - 100 * PACKET_BYTES <= barrier_bytes


def test_in_switch_ends_for_no_member_before_the_slowest_has_sent_its_buffer():
    star = nx.star_graph([8, *range(8)])
    star.nodes[8]["kind"], star.edges[8, 3]["rate"] = "switch", "1Gbps"

    result = run_collective(star, "all-reduce:size=20p,algorithm=in-switch")

    assert result.ranks["finish_ns"].min() > 20 * 10_000


@pytest.mark.parametrize("phase", ["dispatch", "combine"])
def test_skewed_all_to_all_is_limited_by_the_most_popular_member(phase):
    spec = f"all-to-all:size=1MB,skew=1,phase={phase}"

    result = run_collective("star:4", spec, engine="fluid", stack="ecmp/ideal")

    block_bytes = 4e6 / (1 + 1 / 2 + 1 / 3 + 1 / 4)
    src, dst = max(get_link_bytes(result).items(), key=lambda item: item[1])[0]
    assert (src if phase == "dispatch" else dst) == 4
    assert result.summary["completion_ns"] == pytest.approx(3 * block_bytes * 0.8, rel=0.01)


def test_slices_use_only_the_links_of_their_axes():
    result = run_collective("torus:3x4x5", "all-gather:size=150p,slice=3x1x5,algorithm=axes")

    used_links = [link for link, size in get_link_bytes(result).items() if size]
    assert len(used_links) == 4 * 60
    assert all(src // 3 % 4 == dst // 3 % 4 for src, dst in used_links)


def test_strided_groups_communicate_only_internally(tmp_path):
    path = tmp_path / "flows.csv"
    cli_json("workload", "all-gather:size=2kB,group=2,stride=3", "-t", "star:12", "-o", path)

    pairs = set(run_collective("star:12", path).flows["src", "dst"].iter_rows())
    assert pairs == {(host, host + (3 if host % 6 < 3 else -3)) for host in range(12)}


@pytest.mark.parametrize(
    ("topology", "workload"),
    [
        ("torus:3x3", "all-reduce:algorithm=axes,repeat=2"),
        ("star:6", "all-reduce:algorithm=halving-doubling,repeat=3"),
        ("star:6", "all-gather:group=3,start=5us"),
        ("star:5", "broadcast:chunk=3p,root=2"),
        ("star:4", "all-to-all:algorithm=ring"),
    ],
)
def test_exported_flows_take_the_same_time_as_the_collective(tmp_path, topology, workload):
    path, spec = tmp_path / "flows.csv", f"{workload},size=45000B"
    cli_json("workload", spec, "-t", topology, "--mtu", 1250, "--header", 0, "-o", path)

    direct, exported = (run_collective(topology, each) for each in (spec, path))

    assert exported.summary["completion_ns"] == direct.summary["completion_ns"]
    assert get_link_bytes(exported) == get_link_bytes(direct)


def test_export_of_a_step_cost_is_rejected(tmp_path):
    message = assert_rejected("workload", "all-reduce:step=1us", "-o", tmp_path / "flows.csv")
    assert "cannot represent step=" in message


def test_option_without_effect_is_noted():
    result = run_collective("star:3", "all-reduce:size=3p,chunk=1p")
    assert result.summary["notes"] == ["chunk= has no effect on the collectives of all-reduce"]


@pytest.mark.parametrize(
    ("topology", "workload", "message"),
    [
        ("torus:4x4", "all-reduce:algorithm=in-switch", "switches in tiers"),
        ("torus:4x4,hosts=2", "all-reduce:algorithm=in-switch", "switches in tiers"),
        ("star:4", "all-reduce:algorithm=in-switch,hosts=2+0+1", "in the order of their hosts"),
        ("rails:2", "all-reduce:algorithm=in-switch,stride=8", "at least 2"),
        ("star:4", "all-gather:algorithm=in-switch", "does not apply to all-gather"),
        ("torus:4x4", "all-reduce:algorithm=hierarchical", "Set domain="),
        ("torus:4x4", "all-reduce:algorithm=axes,hosts=0-4", "a box within it"),
        ("torus:4x4", "all-reduce:slice=3x1", "does not tile the grid 4x4"),
        ("torus:4x4", "all-reduce:slice=1x1", "only 1 host"),
        ("torus:4x4", "all-reduce:slice=2x2,group=4", "cannot be combined"),
        ("star:6", "all-reduce:group=4", "does not divide the 6 hosts"),
        ("star:6", "broadcast:root=6", "root=6 must be from 0 to 5"),
        ("star:6", "all-to-all:skew=1,outstanding=2", "outstanding= cannot be combined"),
    ],
)
def test_invalid_collective_is_rejected(topology, workload, message):
    with pytest.raises(InputError, match=message):
        run_collective(topology, workload)
