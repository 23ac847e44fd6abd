"""Traffic patterns, Poisson arrivals, collectives, and the options common to all workloads."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import (
    NS_PER_US,
    SIMPLE_OPTIONS,
    assert_rejected,
    cli,
    cli_json,
    create_flow,
    get_fcts_us,
    simulate,
)

import rascnet
from rascnet.topology.base import build_topology
from rascnet.topology.model import LinkDefaults
from rascnet.workload.composition import build_flows
from rascnet.workload.sizes import Pareto


def generate_flows(*specs, topology="torus:8x8", seed=1):
    fabric = build_topology(topology, LinkDefaults(10**10, 10**6))
    return build_flows(specs, fabric, seed, 1250, 0, expands_collectives=True)


def list_pairs(spec, topology):
    return sorted(generate_flows(spec, topology=topology).table.select("src", "dst").iter_rows())


def run_workloads(topology, *workloads, **options):
    return rascnet.run(
        **SIMPLE_OPTIONS | {"topology": topology, "workload": list(workloads)} | options
    )


@pytest.mark.parametrize(
    ("spec", "partner"),
    [
        ("tornado", lambda x, y: ((x + 3) % 8, (y + 3) % 8)),
        ("complement", lambda x, y: (7 - x, 7 - y)),
        ("transpose", lambda x, y: (y, x)),
    ],
)
def test_deterministic_pattern_matches_formula(spec, partner):
    endpoints = [((x, y), partner(x, y)) for y in range(8) for x in range(8)]
    expected = [(x + 8 * y, u + 8 * v) for (x, y), (u, v) in endpoints if (x, y) != (u, v)]
    assert list_pairs(spec, "torus:8x8") == expected


@pytest.mark.parametrize("fabric", ["torus:3x4x2", "mesh:3x4x2"])
def test_neighbour_pattern_matches_topology_edges(fabric):
    assert list_pairs("neighbour", fabric) == sorted(nx.DiGraph(rascnet.graph(fabric)).edges)


def test_patterns_use_only_selected_hosts():
    assert list_pairs("tornado:hosts=2-6", "torus:8x8") == [(2, 4), (3, 5), (4, 6), (5, 2), (6, 3)]
    assert list_pairs("incast:hosts=1-3,to=9", "torus:8x8") == [(1, 9), (2, 9), (3, 9)]
    assert len(set(list_pairs("incast:senders=5", "torus:8x8"))) == 5
    assert list_pairs("all-to-all:hosts=5+1+3", "torus:8x8") == [
        (a, b) for a in (1, 3, 5) for b in (1, 3, 5) if a != b
    ]


def test_hotspot_receives_configured_fraction():
    for spec in ("hotspot:", "poisson:pattern=hotspot,flows=4096,"):
        table = generate_flows(f"{spec}to=7,share=0.25", topology="torus:64x64").table
        assert len(table) == 4096
        assert abs((table["dst"] == 7).sum() - 1024) < 111  # 4 sigma


def test_uniform_destinations_are_equally_likely():
    table = generate_flows("poisson:flows=12000,hosts=9+2+5+4").table
    counts = table.group_by("src", "dst").len()
    assert len(counts) == 12
    assert (table["src"] != table["dst"]).all()
    assert (counts["len"].cast(int) - 1000).abs().max() < 125  # 4 sigma


@pytest.mark.parametrize("load", ["load=0.5", "offered=5Gbps"])
def test_poisson_generates_requested_load(load):
    table = generate_flows(f"poisson:{load},size=125000B,duration=0.1s").table
    gaps = table["start_ps"].diff().drop_nulls()
    assert abs(len(table) - 32_000) <= 716
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("spec", "mean"),
    [
        ("websearch:reading=linear", 1_711_250),
        ("websearch:reading=step", 2_434_900),
        ("poisson:sizes=datamining", 12_658_198.6),
        ("poisson:sizes=hadoop", 120_420.75),
        ("poisson:sizes=pareto,size=50kB,shape=1.2,largest=10MB", 50_000),
    ],
)
def test_sampled_sizes_match_distribution_mean(spec, mean):
    flows = generate_flows(f"{spec},flows=200000")
    sizes = flows.table["bytes"]
    assert flows.arrivals[0].sizes.mean_bytes == mean
    assert abs(sizes.mean() - mean) < 4 * sizes.std() / len(sizes) ** 0.5
    assert sizes.min() >= 1


def test_pareto_quantiles_match_shape():
    minimum, upper_quartile = Pareto(1e6, 2, 10**15).compute_quantiles(np.array([0, 0.75]))
    assert (minimum, upper_quartile) == (500_000, 1_000_000)


def test_flows_depend_on_seed_but_not_on_later_workloads():
    expected = generate_flows("hadoop:flows=50").table
    assert expected.equals(generate_flows("hadoop:flows=50", "uniform").table.head(50))
    assert not expected.equals(generate_flows("hadoop:flows=50", seed=2).table)


@pytest.mark.parametrize(
    ("spec", "time_us"),
    [
        ("all-reduce:size=5000B", 12),
        ("all-reduce:size=5000B,repeat=3", 36),
        ("all-gather:size=5000B", 6),
        ("reduce-scatter:size=5000B,start=7us", 6),
    ],
)
def test_ring_collective_takes_one_hop_time_per_step(spec, time_us):
    summary = run_workloads("torus:4", spec).summary
    assert summary["completion_ns"] == time_us * NS_PER_US
    assert summary["classes"][spec.partition(":")[0]]["completion_ns"] == time_us * NS_PER_US


def test_slow_link_delays_only_chunks_that_cross_it():
    ring = nx.cycle_graph(4)
    ring.edges[1, 2]["latency"] = "10us"
    assert run_workloads(ring, "all-reduce:size=5000B").summary["completion_ns"] == 30 * NS_PER_US


@pytest.mark.parametrize("algorithm", ["ring", "axes"])
def test_all_reduce_depends_on_all_hosts_and_conserves_bytes(algorithm):
    flows = generate_flows(f"all-reduce:size=1001B,algorithm={algorithm}", topology="torus:3x4x2")
    src, dst = flows.table["src"], flows.table["dst"]
    assert flows.table["bytes"].sum() == 2 * 23 * 1001
    assert (dst.gather(flows.dependencies[:, 0]) == src.gather(flows.dependencies[:, 1])).all()
    graph = nx.DiGraph(flows.dependencies.tolist())
    for last in range(len(flows) - 24, len(flows)):
        assert len({src[row] for row in nx.ancestors(graph, last)}) == 24


@pytest.mark.parametrize("spec", ["all-reduce", "all-gather:algorithm=axes", "all-to-all"])
def test_dependency_count_is_linear_in_flow_count(spec):
    flows = generate_flows(f"{spec},repeat=3")
    assert 0 < len(flows.dependencies) < 3 * len(flows)


def test_all_to_all_outstanding_limits_concurrent_flows():
    assert (
        run_workloads("star:4", "all-to-all:size=1p,outstanding=1").summary["completion_ns"]
        == 12 * NS_PER_US
    )


def test_repetition_starts_when_dependency_component_finishes(tmp_path):
    path = tmp_path / "flows.csv"
    path.write_text("id,src,dst,bytes,after\na,0,1,1p,\nb,1,0,3p,a\nc,2,3,2p,\n")
    flows = run_workloads("torus:4", f"{path},repeat=2").flows
    assert flows["id"].to_list() == ["a/1", "b/1", "c/1", "a/2", "b/2", "c/2"]
    assert (flows["start_ns"] / NS_PER_US).to_list() == [0, 2, 0, 6, 8, 3]
    assert len(generate_flows("poisson:flows=10,repeat=3")) == 30


@pytest.mark.parametrize(
    "spec", ["permutation:size=2p", "poisson:size=1p,flows=5", "all-gather:size=4p"]
)
def test_background_workload_lasts_until_foreground_finishes(spec):
    result = run_workloads("torus:4", "tornado:size=500p", f"{spec},background=true,name=noise")
    background_flows, summary = result.flows.filter(background=True), result.summary
    assert summary["flows"] == summary["finished"] == 4
    assert summary["simulated_ns"] == summary["fct_ns"]["max"]
    assert 0.9 < background_flows["start_ns"].max() / summary["simulated_ns"] <= 1
    assert summary["classes"]["noise"]["operations"] == len(background_flows)
    assert not summary["notes"]


def test_exhausted_background_workload_is_reported():
    summary = run_workloads(
        "torus:4", "tornado:size=50p", "uniform:size=1p,background=true,repeat=2"
    ).summary
    assert "ran out" in summary["notes"][0]


def test_options_override_file_columns(tmp_path):
    path = tmp_path / "flows.csv"
    path.write_text("src,dst,bytes,class,priority,weight\n0,1,1,web,3,\n")
    table = generate_flows(str(path), f"{path},name=bulk,priority=1,weight=2,start=1us").table
    assert table.select("class", "priority", "weight", "start_ps").rows() == [
        ("web", 3, 1, 0),
        ("bulk", 1, 2, 10**6),
    ]


def test_python_flow_table_accepts_dependency_lists():
    flows = (
        create_flow(0, 1, 1, id=1),
        create_flow(2, 3, 2, id=2),
        create_flow(1, 2, 1, id=3, after=[1, 2]),
    )
    result = simulate("torus:4", *flows)
    assert (result.flows["start_ns"][2], get_fcts_us(result)) == (3 * NS_PER_US, [2, 3, 2])


@pytest.mark.parametrize(
    "specs",
    [
        ["hadoop:flows=60,start=1s,weight=0.3", "incast:size=9kB,priority=1,name==x"],
        ["all-to-all:size=4kB,outstanding=2,repeat=2"],
    ],
)
def test_exported_flows_and_result_flows_reproduce_results(tmp_path, specs):
    options = {"topology": "torus:3x3", "stack": "tcp", "seed": 4}
    exported = tmp_path / "exported.csv"
    metrics = cli_json("workload", *specs, "-t", "torus:3x3", "--seed", 4, "-o", exported)
    result = rascnet.run(workload=specs, out=tmp_path / "run", plot=False, **options)
    assert (metrics["flows"], metrics["bytes"]) == (len(result.flows), result.flows["bytes"].sum())
    for path in (exported, tmp_path / "run" / "flows.csv"):
        assert rascnet.run(workload=path, **options).exact_flows.equals(result.exact_flows)


@pytest.mark.parametrize("extra", ["stack=tcp", "background=true"])
def test_lossy_export_is_rejected(tmp_path, extra):
    path = tmp_path / "flows.csv"
    message = assert_rejected(
        "workload", "uniform", f"tornado:{extra}", "-t", "torus:4", "-o", path
    )
    assert extra.partition("=")[0] in message
    assert not path.exists()


def test_workload_command_reports_mean_size_and_load():
    text = cli("workload", "websearch:load=0.6,flows=10").stdout
    assert "1,711,250 B" in text
    assert "offered load  0.6" in text
    assert cli("workload", "poisson:flows=0").exit_code == 0


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("poisson:flows=1,duration=1s", "not both"),
        ("poisson:load=0.1,offered=1Gbps", "not both"),
        ("websearch:size=1MB", "not both"),
        ("poisson:load=nan", "load"),
        ("poisson:load=0", "load"),
        ("poisson:duration=100000s", "exceed the maximum"),
        ("poisson:load=1e-9,size=1TB", "exceeds the limit"),
        ("poisson:sizes=websarch", 'Did you mean "websearch"'),
        ("poisson:pattern=all-reduce", "no pattern"),
        ("poisson:share=0.5", "share"),
        ("poisson:hosts=1", "at least 2 hosts are required, got 1"),
        ("incast:senders=4", "only 3"),
        ("tornado:hosts=0+1", "has no sender"),
        ("all-reduce:group=3", "does not divide"),
        ("all-to-all:repeat=50000000", "exceed the maximum"),
    ],
)
def test_invalid_spec_is_rejected_with_reason(spec, expected_message):
    assert expected_message in assert_rejected("workload", spec, "-t", "torus:4")


def test_mixed_workloads_have_separate_classes():
    result = run_workloads("torus:4", "tornado:size=1p", "complement:size=3p,start=1ms,name=late")
    classes = result.summary["classes"]
    assert {name: each["latency_ns"]["max"] for name, each in classes.items()} == {
        "tornado": 2 * NS_PER_US,
        "late": 4 * NS_PER_US,
    }
    assert result.flows.select(pl.col("id").is_unique().all()).item()


@pytest.mark.parametrize(
    "spec", ["permutation:load=", "hotspot:share=", "memory:reads=", "memory:local="]
)
def test_fraction_option_accepts_decimal_or_percentage(spec):
    assert cli_json("workload", f"{spec}70%") == cli_json("workload", f"{spec}0.7")
    assert "exceeds the maximum of 100%" in assert_rejected("workload", f"{spec}70")
