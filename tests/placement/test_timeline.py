"""An interval of a placement on the packet engine."""

import json
import os
import signal
from pathlib import Path

import polars as pl
import pytest
from helpers import assert_rejected, cli, cli_json
from migration_checks import check_capacity, check_failed_nodes_are_unused

from rascnet import place
from rascnet.figures.tenants import draw_tenant_timeline
from rascnet.placement.options import Placement
from rascnet.placement.results import run_placement

# Nodes 0 and 1 have the cores, and nodes 2 to 4 the memory. Node 5 is the switch.
BLADES = {
    "topology": "star:5",
    "resources": {"node": range(5), "cpu": [8, 8, 0, 0, 0], "memory": [0, 0, 16, 16, 16]},
    "remote": "memory",
}
ONE_REQUEST = {"id": ["a"], "start_s": [0], "cpu": [2], "memory": [10]}
ONE_REQUEST |= {"traffic_cpu_memory": ["100Mbps"]}
FROM_10_S = {"timeline": "from=10s,to=10.005s,step=100us"}
TORUS = {
    "topology": "torus:4x4",
    "resources": "blades:compute=11,memory=5",
    "requests": "poisson:count=90,rate=2e4,lifetime_s=2e-3,cpu=1-8,memory=8-64,tiers=2,group=3",
    "wire": "unstated=100Mbps,message=4KiB",
    "migration": "size=2kB,state=1kB,rate=2Gbps",
    "timeline": "from=2ms,to=5ms,step=100us",
}
TORUS_ARGUMENTS = [text for key, value in TORUS.items() for text in (f"--{key}", value)]


def list_idle_steps(result, request="a"):
    """Return the indices of the steps in which `request` completed no operation."""
    return (result.timeline.filter(request=request)["operations"] == 0).arg_true().to_list()


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
def test_latency_and_rate_match_an_idle_path_while_the_request_runs(rate_gbps):
    """Each way has two links of 100 ns. One carries 64 B, and the other 64 B and a header."""
    requests = ONE_REQUEST | {
        "start_s": [1.002],
        "end_s": [1.042],
        "traffic_cpu_memory": ["20Mbps"],
    }
    timeline = "from=1s,to=1.05s,step=1ms"
    result = place(**BLADES, requests=requests, link=f"{rate_gbps}Gbps", timeline=timeline)

    expected_ns = 4 * 100 + 80 + 2 * 8 * (64 + 104) / rate_gbps
    table = result.timeline.filter(pl.col("operations") > 0)
    assert table.columns == ["time_ns", "request", "class", "operations", "latency_p99_ns"]
    assert table["time_ns"].to_list() == list(range(1_002_000_000, 1_042_000_000, 1_000_000))
    assert table["latency_p99_ns"].median() == pytest.approx(expected_ns, abs=0.01)
    expected_count = 0.04 * 20e6 / (4 * (64 + 104))
    assert table["operations"].sum() == pytest.approx(expected_count, abs=4 * expected_count**0.5)


@pytest.mark.parametrize(
    ("rate_gbps", "stack"), [(10, "tcp"), (100, "ecmp/dcqcn"), (800, "ecmp/udp")]
)
def test_copy_lasts_its_bytes_over_its_rate_and_suspends_the_request(rate_gbps, stack):
    """The copy takes 2 ms at half the link rate, and starts after the detection delay."""
    migration = f"size={12_500 * rate_gbps}B,rate={rate_gbps / 2}Gbps"
    options = {"link": f"{rate_gbps}Gbps", "stack": stack, "migration": migration}
    fail = "node:2,at=10.001s,delay=250us"
    result = place(**BLADES, **FROM_10_S, **options, requests=ONE_REQUEST, fail=fail)

    assert result.summary["migration_downtime_s"] == pytest.approx(2.25e-3, rel=0.005)
    assert list_idle_steps(result) == list(range(10, 32))
    (tenant,) = result.tables["tenants"].to_dicts()
    assert tenant["retried"] > 0 and tenant["latency_max_ns"] == pytest.approx(2.25e6, rel=0.02)
    delivered = result.tables["copies"]["delivered_bytes"]
    assert delivered.is_sorted() and delivered[-1] == 125_000 * rate_gbps


def test_congestion_delays_a_copy_and_lowers_availability():
    """A rate of four times the link's would take 0.5 ms. The link needs 2 ms, plus headers."""
    options = {"fail": "node:2,at=10.001s,delay=0s", "migration": "size=250kB,rate=40Gbps"}
    nominal = place(**BLADES, **options, requests=ONE_REQUEST)
    simulated = place(**BLADES, **options, requests=ONE_REQUEST, **FROM_10_S)

    assert nominal.summary["migration_downtime_s"] == pytest.approx(0.5e-3)
    assert simulated.summary["migration_downtime_s"] == pytest.approx(2e-3 * 1500 / 1460, rel=0.01)


def test_migration_that_spans_the_timeline_keeps_its_nominal_end():
    options = {"fail": "node:2,at=9s", "migration": "rate=5Gbps"}
    result = place(**BLADES, **FROM_10_S, **options, requests=ONE_REQUEST)

    assert result.tables["migrations"]["end_s"][0] == pytest.approx(9 + 16, abs=1e-5)
    assert result.tables["copies"]["delivered_bytes"][-1] == pytest.approx(
        1.005 * 5e9 / 8, rel=1e-5
    )


def test_copy_priority_decides_whether_it_delays_a_tenant():
    """Both requests use node 3 after the failure, and the copy saturates the link to it."""
    requests = {"id": list("ab"), "start_s": [0, 0], "cpu": [1, 1], "memory": [12, 5]}
    nodes = BLADES["resources"] | {"memory": [0, 0, 16, 20, 1]}
    options = BLADES | FROM_10_S | {"resources": nodes, "fail": "node:2,at=10.001s"}
    low, equal = (
        place(**options, requests=requests, migration=f"rate=20Gbps,priority={priority}")
        for priority in (1, 0)
    )

    worst_ns = [each.timeline.filter(request="b")["latency_p99_ns"].max() for each in (low, equal)]
    assert worst_ns[0] < 5_000 < worst_ns[1]


def test_clients_fail_over_to_the_replica_after_the_detection_delay():
    options = {"replicate": "memory", "fail": "node:2,at=10.001s,delay=300us"}
    result = place(**BLADES, **FROM_10_S, **options, requests=ONE_REQUEST)

    assert list_idle_steps(result) == [10, 11, 12] and result.summary["availability"] == 1
    assert result.timeline["latency_p99_ns"][13] == pytest.approx(300_000, rel=0.1)
    expected_count = 0.005 * 100e6 / (4 * (64 + 104))
    assert result.timeline["operations"].sum() == pytest.approx(expected_count, rel=0.15)


@pytest.mark.parametrize("failure", ["node:2", "node:0", "node:5", "link:2-5"])
@pytest.mark.parametrize("repair", ["", ",repair=10.002s"])
def test_lost_request_is_not_served_after_the_failure(failure, repair):
    fail = f"{failure},at=10.001s{repair}"
    result = place(**BLADES, **FROM_10_S, requests=ONE_REQUEST, fail=fail, failures="migrate=false")

    served = result.timeline.filter(pl.col("operations") > 0)
    assert served["time_ns"].max() == 10_000_900_000 and result.summary["lost"] == 1


def test_backlog_of_a_slowed_link_is_reported_as_unfinished():
    """The link carries a tenth of the offered operations."""
    result = place(**BLADES, **FROM_10_S, requests=ONE_REQUEST, fail="link:2-5,rate=10Mbps")

    metrics = result.summary["classes"]["memory"]
    assert metrics["unfinished"] == pytest.approx(9 * metrics["finished"], rel=0.2)
    assert "lower bounds" in result.summary["notes"][-1] and result.summary["availability"] == 1


def test_failed_component_serves_nothing_although_its_node_forwards():
    requests = {"id": list("ab"), "start_s": [0.0, 0.019], "cpu": [1, 1], "memory": [1, 1]}
    options = {"resources": "blades:compute=1,memory=1", "requests": requests}
    failures = "components,scale_s=0.01,shape=1,repair_s=1,migrate=false"
    result = place(**options, failures=failures, timeline="to=20ms,step=50us")

    (at_s,) = result.tables["failures"].filter(request="a")["at_s"]
    last_ns = result.timeline.filter(pl.col("operations") > 0)["time_ns"].max()
    assert 1e9 * at_s - 100_000 < last_ns <= 1e9 * at_s


def test_failed_nodes_carry_no_packet_after_the_failure():
    options = TORUS | {"fail": "node:1+6,at=3ms"}
    before, after = (
        place(**options | {"timeline": f"from=2ms,to={end}"}).tables["links"]
        for end in ("3ms", "5ms")
    )

    is_failed = pl.col("src").is_in([1, 6]) | pl.col("dst").is_in([1, 6])
    added = after.with_columns(added=pl.col("packets") - before["packets"])
    assert added.filter(is_failed)["added"].max() <= 1  # A transmission in progress completes.
    assert (
        before.filter(is_failed)["packets"].sum() > 1000 < added.filter(~is_failed)["added"].sum()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"stack": "tcp", "policy": "co-schedule"},
        {"stack": "rasc-net", "policy": "radar", "replicate": "memory"},
        {"stack": "spray/ndp", "policy": "co-schedule", "plan": "example", "replicate": "memory"},
    ],
)
def test_invariants_hold_through_arrivals_failures_and_migrations(options):
    failures = {
        "failures": "links,scale_s=0.03,age_s=0,shape=1,repair_s=3e-4",
        "fail": "node:1,at=3ms",
    }
    result = place(**TORUS, **failures, **options)

    check_capacity(result)
    check_failed_nodes_are_unused(result)
    assert result.summary["timeline"]["migrations"] > 10 and not result.summary["partial"]
    for name, metrics in result.summary["classes"].items():
        operations = result.timeline.filter(pl.col("class") == name)["operations"]
        assert operations.sum() == metrics["finished"] > 0.8 * metrics["operations"]


def test_step_does_not_change_the_results_of_a_static_policy():
    options = TORUS | {"fail": "node:1,at=3ms"}
    coarse, fine = (
        place(**options | {"timeline": f"from=2ms,to=4ms,step={step}"}) for step in ("2ms", "70us")
    )

    assert coarse.tables["links"].equals(fine.tables["links"])
    assert coarse.summary["classes"] == fine.summary["classes"]
    overall_p99_ns = coarse.tables["timeline_classes"].filter(pl.col("class") == "memory")[
        "latency_p99_ns"
    ]
    assert overall_p99_ns.to_list() == [fine.summary["classes"]["memory"]["latency_ns"]["p99"]]


@pytest.mark.parametrize(
    ("free", "expected_copy"),
    [({"cpu": 4, "memory": 0}, ("cpu", 0, 3)), ({"cpu": 0, "memory": 4}, ("memory", 4, 3))],
)
def test_co_scheduling_moves_compute_or_memory_closer(free, expected_copy):
    """Request b spans the line, because a blocker has node 3 until 1 s. Request c is nearby."""
    nodes = {"node": [0, 3, 4, 5, 6], "kind": list("bxmcm")}
    nodes |= {"cpu": [1, free["cpu"] or 1, 0, 1, 0], "memory": [0, free["memory"], 4, 0, 4]}
    requests = {
        "id": list("abc"),
        "kind": ["x", "b|x", "c"],
        "start_s": [0, 0.1, 0.2],
        "end_s": [1, 99, 99],
        "cpu": [free["cpu"] or 1, 1, 1],
        "memory": [free["memory"], 4, 4],
    }
    if not free["cpu"]:
        requests["kind"][1] = "b"
    options = {"topology": "mesh:7", "resources": nodes, "requests": requests, "remote": "memory"}
    migration = "size=10kB,state=10kB,rate=1Gbps,pause=200us"
    result = place(**options, **FROM_10_S, policy="co-schedule", migration=migration)

    (copy,) = result.tables["migrations"].to_dicts()
    assert (copy["resource"], copy["src"], copy["dst"]) == expected_copy and copy["kind"] == "live"
    assert result.summary["migration_downtime_s"] == pytest.approx(200e-6)
    latencies_ns = result.timeline.filter(request="b")["latency_p99_ns"]
    assert len(list_idle_steps(result, "b")) == 1 and latencies_ns[-1] < 0.9 * latencies_ns[0]
    check_capacity(result)


def test_interrupt_keeps_the_simulated_steps_and_finishes_the_placement():
    def interrupt_at_half(fraction):
        if fraction >= 0.5:
            os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    options = Placement.check(TORUS | {"fail": "node:1,at=3.45ms"})
    try:
        result = run_placement(options, interrupt_at_half)
    finally:
        signal.signal(signal.SIGINT, handler)

    assert result.summary["cause"] == "interrupted"
    assert result.summary["timeline"]["simulated_ns"] == 1_500_000
    complete = run_placement(options).timeline.filter(pl.col("time_ns") < 3_500_000)
    assert result.timeline.equals(complete) and result.tables["migrations"]["end_s"].max() < 1


def test_command_saves_a_reproducible_timeline_with_its_figure():
    output = cli("place", *TORUS_ARGUMENTS, "--fail", "node:1,at=3ms", "--out", "out").stdout
    rerun = cli_json("place", "out/placement.toml", "--out", "again", "--no-plot")

    assert "Timeline of 3 ms from 0.002 s" in output and Path("out/timeline.png").exists()
    assert Path("again/timeline.csv").read_text() == Path("out/timeline.csv").read_text()
    assert rerun["classes"] == json.loads(Path("out/summary.json").read_text())["classes"]


def test_study_varies_the_interval():
    varied = "--vary", "timeline.to=3ms,4ms"
    output = cli("compare", *TORUS_ARGUMENTS, *varied, "-j", 1, "--no-plot", "--out", "out").stdout

    assert pl.read_csv("out/results.csv")["timeline_simulated_ns"].to_list() == [1e6, 2e6]
    assert "memory p99" in output


@pytest.mark.parametrize(
    "resources", ["uniform:nodes=1,cpu=8,memory=16", "blades:compute=1,memory=1"]
)
def test_timeline_without_traffic_has_a_note(resources):
    requests = ONE_REQUEST | {"end_s": [11 if "uniform" in resources else 1]}
    result = place(resources=resources, requests=requests, **FROM_10_S)

    assert result.timeline.is_empty() and result.summary["notes"][-1].startswith("No ")
    figure = draw_tenant_timeline(result.tables, result.summary["timeline"])
    assert [text.get_text() for text in figure.axes[1].texts] == ["No operation completed"]


@pytest.mark.parametrize(
    ("timeline", "expected_message"),
    [
        ("from=1s", "to is required"),
        ("from=2s,to=1s", "after from=2s"),
        ("to=1s,step=1ns", "Increase step"),
        ("to=1s,warmup=1s", "Decrease warmup"),
        ("to=1s,stp=1ms", 'Did you mean "step"'),
        ("from=2ms,to=1e5s", "Shorten the interval"),
    ],
)
def test_invalid_timeline_is_rejected(timeline, expected_message):
    arguments = (
        *TORUS_ARGUMENTS[:4],
        "--requests",
        "poisson:rate=1e4,count=9,lifetime_s=1e9,cpu=1,memory=1",
    )
    assert expected_message in assert_rejected("place", *arguments, "--timeline", timeline)
