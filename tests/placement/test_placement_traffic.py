"""Simulation of a placement's traffic on the packet engine."""

from pathlib import Path

import polars as pl
import pytest
from helpers import assert_rejected, cli, cli_json

from rascnet import place

# Node 0 has the cores, and node 2, two hops away, the memory.
REMOTE_MEMORY = {
    "topology": "mesh:3",
    "resources": {"node": [0, 2], "cpu": [8, 0], "memory": [0, 8]},
}
REMOTE_MEMORY |= {"remote": "memory"}
LOADED_TORUS = {
    "topology": "torus:4x4",
    "resources": "blades:compute=10,memory=4,storage=2",
    "requests": "poisson:count=150,cpu=1-8,memory=8-64,storage=9,group=3,latency=900ns",
}
LOADED_TORUS_ARGUMENTS = [
    text for key, value in LOADED_TORUS.items() for text in (f"--{key}", value)
]


def make_requests(count=1, **columns):
    return pl.DataFrame({"start_s": [0] * count}).with_columns(
        **{"cpu": 1, "memory": 1} | {key: pl.lit(value) for key, value in columns.items()}
    )


@pytest.mark.parametrize(("limit", "held"), [("2134.4ns", True), ("2134.3ns", False)])
def test_latency_limit_applies_to_half_of_idle_rtt(limit, held):
    """A hop is 1 us, and 51.2 ns for a control packet or 83.2 ns for a line and its header."""
    requests = make_requests(traffic_cpu_memory="100kbps", latency_cpu_memory=limit)
    result = place(**REMOTE_MEMORY, requests=requests, latency="1us", wire="duration=100ms")
    row = result.wire.row(0, named=True)
    assert row["memory_mean_ns"] == row["memory_max_ns"] == pytest.approx(2 * 2134.4 + 80)
    assert row["held"] is held and result.summary["wire"]["broken"] == (not held)


@pytest.mark.parametrize(("line", "stack"), [("64B", "tcp"), ("4KiB", "ecmp/udp")])
def test_link_utilisation_matches_reserved_bandwidth(line, stack):
    """Neither case has ACKs, which a reservation does not count."""
    requests = make_requests(2, traffic_cpu_memory="2Gbps")
    result = place(
        **REMOTE_MEMORY, requests=requests, stack=stack, wire=f"line={line},duration=40ms"
    )
    assert result.tables["links"]["utilisation"].to_list() == pytest.approx([0.4] * 4, rel=0.04)


def test_pooled_traffic_is_proportional_to_remote_amounts():
    nodes = {"node": [0, 1, 2], "cpu": [0, 1, 0], "memory": [1, 4, 3]}
    requests = make_requests(memory=8, traffic_cpu_memory="8Gbps")
    result = place(
        topology="mesh:3", resources=nodes, requests=requests, pool="memory", simulate=True
    )
    primary_links = result.tables["links"].filter(src=1).sort("dst")
    assert primary_links["utilisation"].to_list() == pytest.approx([0.1, 0.3], rel=0.1)


def test_primary_node_accesses_remote_memory_without_cpu_demand():
    requests = {"start_s": [0] * 3, "memory": [5] * 3}
    result = place(
        resources="uniform:nodes=2,memory=8", requests=requests, pool="memory", simulate=True
    )
    assert (result.wire["memory_operations"] > 0).to_list() == [False, False, True]


def test_higher_tier_has_priority():
    nodes = {"node": [0, 1, 2], "cpu": [1, 1, 0], "memory": [0, 0, 8]}
    requests = make_requests(2, traffic_cpu_memory="4.9Gbps", tier=pl.Series([2, 1]))
    result = place(
        topology="star:3", resources=nodes, requests=requests, remote="memory", simulate=True
    )
    low, high = result.wire["memory_mean_ns"]
    assert low > 2 * high == pytest.approx(2 * result.summary["wire_tiers"]["1"]["memory_mean_ns"])


def test_snapshot_defaults_to_peak_time():
    requests = {"id": list("abc"), "start_s": [0, 5, 6], "end_s": [1, 9, 9], "cpu": [1] * 3}
    options = REMOTE_MEMORY | {"requests": requests | {"memory": [1] * 3}, "simulate": True}
    assert place(**options).wire["request"].to_list() == ["b", "c"]
    assert place(**options, at_s=0.5).wire["request"].to_list() == ["a"]
    assert place(**options, at_s=3).summary["wire"]["running"] == 0


def test_local_request_sends_no_packets_and_meets_limit():
    requests = make_requests(latency_cpu_memory="1ns")
    result = place(resources="uniform:nodes=2,cpu=1,memory=1", requests=requests, simulate=True)
    assert result.wire["held"].to_list() == [True] and result.summary["wire"]["packet_hops"] == 0
    assert any("Nothing crossed" in note for note in result.summary["notes"])


def test_limit_without_accesses_is_not_evaluated():
    requests = make_requests(traffic_cpu_memory="0", latency_cpu_memory="1us")
    result = place(**REMOTE_MEMORY, requests=requests, simulate=True)
    assert result.wire["held"].to_list() == [None] and "not judged" in result.summary["notes"][-1]


def test_group_forms_ring_with_arbitrary_node_names():
    """A message is 10 us on a link, and one is sent each 100 us."""
    nodes = {"node": ["a b", "c+d", "=e"], "cpu": [1] * 3, "memory": [1] * 3}
    options = {"header": "0B", "mtu": "1250B", "latency": "1us", "stack": "ecmp/udp"}
    wire = "message=12500B,unstated=1Gbps"
    result = place(resources=nodes, requests=make_requests(3, group="g"), wire=wire, **options)
    assert result.wire["group_operations", "group_max_ns"].rows() == [(10, 13_000)] * 3
    assert result.tables["links"]["bytes"].to_list() == [125_000] * 6


def test_migration_traffic_matches_migrated_memory():
    result = place(
        resources="uniform:nodes=4,cpu=64,memory=999",
        requests="poisson:count=200,cpu=1,memory=2-8",
        failures="blades,scale_s=300,age_s=0-9",
        wire="migration=10KB",
        stack="spray/ideal",
        header="0B",
    )
    grants = result.placements.filter(resource="memory").with_columns(
        previous_node=pl.col("node").shift().over("request")
    )
    moved = grants.filter(pl.col("previous_node") != pl.col("node"), from_s=result.summary["at_s"])
    assert result.summary["classes"]["migration"]["finished"] == len(moved) > 5
    assert result.tables["links"]["bytes"].sum() == 2 * 10_000 * moved["amount"].sum()


@pytest.mark.parametrize(
    "stack", ["tcp", "rasc-net", "ideal-m", "ecmp/dcqcn", "spray/ndp", "reps/uec"]
)
def test_every_operation_is_attributed_to_a_request(stack):
    result = place(**LOADED_TORUS, policy="fabric-aware", stack=stack, wire="duration=300us")
    assert list(result.summary["classes"]) == ["memory", "storage", "group"]
    for name, metrics in result.summary["classes"].items():
        assert (
            result.wire[f"{name}_operations"].sum() == metrics["operations"] == metrics["finished"]
        )
        assert result.wire[f"{name}_max_ns"].max() == pytest.approx(metrics["latency_ns"]["max"])


def test_saved_radar_pod_simulation_is_reproducible():
    arguments = "--resources", "radar:pod", "--requests", "radar:limits=true", "--policy", "radar"
    assert "met by every access" in cli("place", *arguments, "--simulate", "--out", "out").stdout
    rerun = cli_json("place", "out/placement.toml", "--out", "again", "--no-plot")
    assert Path("again/wire.csv").read_text() == Path("out/wire.csv").read_text()
    assert rerun["wire"]["limited"] == rerun["accepted"] > 0


def test_study_varies_policy_and_wire_parameters():
    alternatives = (
        "--policy",
        "first-fit",
        "--policy",
        "fabric-aware",
        "--vary",
        "duration=50us,100us",
    )
    result = cli(
        "compare",
        *LOADED_TORUS_ARGUMENTS,
        *alternatives,
        "--simulate",
        "-j",
        1,
        "--no-plot",
        "--out",
        "o",
    )
    assert "memory p99" in result.stdout and "limits held" in result.stdout
    runs = pl.read_csv("o/results.csv").sort("policy", "duration")
    longer, shorter, _, _ = runs["classes.memory.operations"]
    assert longer == pytest.approx(2 * shorter, rel=0.1)
    aware, _, first_fit, _ = runs["classes.memory.latency_mean_ns"]
    assert aware < first_fit


@pytest.mark.parametrize(
    ("wire", "expected_message"),
    [
        ("1ms", '"1ms" is not of the form'),
        ("duraton=1ms", 'Did you mean "duration"'),
        ("duration=5", "wire: duration"),
        ("duration=100s,unstated=100Gbps", "exceeds the maximum"),
    ],
)
def test_invalid_wire_parameters_are_rejected(wire, expected_message):
    assert expected_message in assert_rejected("place", *LOADED_TORUS_ARGUMENTS, "--wire", wire)


def test_fabric_aware_trades_distance_against_congestion():
    """Node 1 is one hop from the CPU node; node 3 is two hops away in the opposite direction."""
    nodes = {"node": [0, 1, 3], "cpu": [9, 0, 0], "memory": [0, 9, 9]}
    requests = make_requests(3, traffic_cpu_memory="2Gbps")
    options = {"topology": "torus:5", "resources": nodes, "requests": requests, "remote": "memory"}
    for congestion, expected_nodes in ((0, [1, 1, 1]), (4, [1, 1, 3]), (9, [1, 3, 1])):
        result = place(**options, policy=f"fabric-aware:congestion={congestion}")
        assert result.placements.filter(resource="memory")["node"].to_list() == expected_nodes


def test_topology_without_links_carries_no_packets():
    options = {"topology": "mesh:1", "resources": "uniform:cpu=9,memory=9", "simulate": True}
    assert (
        place(**options, requests=make_requests(2, group="g")).summary["wire"]["packet_hops"] == 0
    )
