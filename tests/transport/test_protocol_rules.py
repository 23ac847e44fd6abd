"""DCQCN, UEC, NDP, ECN and PFC follow the rules of their references."""

import math
import random

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import (
    NS_PER_US,
    assert_rejected,
    cli_json,
    create_flow,
    create_star,
    get_wire_time_ns,
    simulate,
)

import rascnet
from rascnet.transport.dcqcn_rate import (
    RateParameters,
    ReactionPoint,
    on_cnp,
    reset_reaction_point,
    run_timers,
)

HTSIM_TREE = {"topology": "fat-tree:k=8", "link": "100Gbps", "latency": "1us", "header": "64B"}
HTSIM_UEC = {"stack": "reps/uec", "mtu": "4150B", "queue": "43p"}
HTSIM_NDP = {"stack": "spray/ndp:window=50", "mtu": "4064B", "queue": "60000B"}
NS3 = {
    "link": "100Gbps",
    "latency": "1us",
    "mtu": "1048B",
    "header": "48B",
    "buffer": "32MiB",
    "alpha": 0.125,
}


def simulate_dcqcn_rates(cnp_times, duration, clamp):
    """Step every timer through each time unit: alpha every 3, decrease 7, increase 20."""
    rate = target = 100.0
    alpha, stage, first, increase_at, rates = 1.0, 0, None, None, []
    has_alpha_cnp = has_decrease_cnp = False
    for now in range(duration):
        if now == increase_at:
            target = min(target + (0 if stage < 1 else 0.5 if stage == 1 else 2), 100)
            rate, stage, increase_at = (rate + target) / 2, stage + 1, now + 20
        if first is not None and (now - first) % 3 == 0:
            alpha, has_alpha_cnp = alpha + (has_alpha_cnp - alpha) / 16, False
        if has_decrease_cnp and (now - first) % 7 == 0:
            target = rate if clamp or stage else target
            rate, stage, increase_at = max(1, rate * (1 - alpha / 2)), 0, now + 20
            has_decrease_cnp = False
        if now in cnp_times:
            has_alpha_cnp, has_decrease_cnp = first is not None, True
            first = now if first is None else first
        rates.append(rate)
    return rates


@pytest.mark.parametrize("clamp", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_lazy_dcqcn_timers_equal_periodic_ones(seed, clamp):
    cnp_times = set(random.Random(seed).sample(range(2000), 60))
    periods = {"alpha_period_ps": 3, "decrease_period_ps": 7, "increase_period_ps": 20}
    parameters = RateParameters(gain=1 / 16, fast_recovery_stages=1, clamps_target=clamp, **periods)
    limiter = ReactionPoint(min_rate_bps=1, increase_bps=0.5, hyper_increase_bps=2)
    reset_reaction_point(limiter, 100.0)
    rates = {}
    for now in sorted(cnp_times | set(range(0, 2000, 45))):
        run_timers(parameters, limiter, now)
        rates[now] = limiter.rate_bps
        if now in cnp_times:
            on_cnp(parameters, limiter, now)
    expected = simulate_dcqcn_rates(cnp_times, 2000, clamp)
    assert rates == pytest.approx({now: expected[now] for now in rates}, rel=0.002)


def get_mean_fct_us(**options):
    summaries = (rascnet.run(**options, seed=seed).summary for seed in (1, 2, 3))
    return np.mean([summary["fct_ns"]["mean"] for summary in summaries]) / NS_PER_US


@pytest.mark.parametrize(
    ("preset", "ns3_mean_us"),
    [("ns3", 1513), ("ns3-paper", 1323), ("ns3-window", 1206), ("ns3,clamp=true", 3980)],
)
def test_dcqcn_incast_agrees_with_ns3(preset, ns3_mean_us):
    """The expected values are measurements of the HPCC fork of ns-3."""
    options = NS3 | {"topology": "star:17", "workload": "incast:size=1MB"}
    mean_us = get_mean_fct_us(**options, stack=f"ecmp/dcqcn:preset={preset}")
    assert mean_us == pytest.approx(ns3_mean_us, rel=0.1)


@pytest.mark.parametrize(
    ("options", "size", "htsim_mean_us"),
    [(HTSIM_UEC, 2_000_000, 15_955), (HTSIM_UEC, 100_000, 754), (HTSIM_NDP, 100_000, 807)],
)
def test_large_incast_agrees_with_htsim(options, size, htsim_mean_us):
    """The expected values are measurements of htsim, with another choice of the 100 senders."""
    flows = [{"src": src, "dst": 0, "bytes": size} for src in range(28, 128)]
    assert get_mean_fct_us(**HTSIM_TREE, **options, workload=flows) == pytest.approx(
        htsim_mean_us, rel=0.05
    )


def test_dcqcn_thresholds_follow_each_ports_rate():
    graph = create_star(3)
    graph.edges[0, 3, 0]["rate"] = "400Gbps"
    stack = "ecmp/dcqcn:preset=ns3,timer=55us"
    result = rascnet.run(topology=graph, link="100Gbps", stack=stack, workload="incast:size=1kB")
    parameters = result.summary["stacks"][stack]
    assert parameters["kmin"] == {"min": 400_000, "max": 1_600_000}
    assert (parameters["timer"], parameters["decrease_timer"]) == (55_000_000, 4_000_000)


@pytest.mark.parametrize(
    ("stack", "is_first_burst_marked"),
    [("ecmp/dcqcn:kmin=10p,kmax=10p", True), ("ecmp/dctcp:mark=10p", False)],
)
def test_ecn_marks_at_dequeue_or_at_enqueue(stack, is_first_burst_marked):
    """Flow 0's packets find a short queue, and leave a long one behind."""
    flows = [create_flow(1, 0, 5), *(create_flow(src, 0, 5, start_us=3) for src in range(2, 22))]
    flows.append(create_flow(22, 0, 5))
    trace = simulate(create_star(23), *flows, stack=stack, trace="flow=0").samples["trace"]
    assert trace.filter(kind="data", seq=2)["marked"].any() == is_first_burst_marked


@pytest.mark.parametrize("stack", ["ecmp/dcqcn", "ecmp/dctcp", "reps/uec"])
def test_ecn_ignores_the_backlog_of_other_priorities(stack):
    workload = [
        "incast:hosts=0+1,size=20MB,name=high",
        "incast:hosts=0+2,size=40MB,name=low,priority=1,stack=tcp",
    ]
    summary = rascnet.run(topology="star:3", link="100Gbps", stack=stack, workload=workload).summary
    assert summary["classes"]["high"]["completion_ns"] < 1.02 * get_wire_time_ns(20e6, 100)


@pytest.mark.parametrize("seed", range(1, 5))
def test_uec_never_times_out_without_loss(seed):
    options = {"topology": "fat-tree:k=4", "link": "100Gbps", "stack": "reps/uec", "seed": seed}
    summary = rascnet.run(**options, workload="all-to-all:size=1MB").summary
    assert summary["timeouts"] == summary["drops"] == 0
    assert summary["completion_ns"] < 1.12 * get_wire_time_ns(15e6, 100)


@pytest.mark.parametrize(("host_count", "size_bytes"), [(256, 1_000_000), (1024, 30_000)])
def test_paced_senders_that_start_together_do_not_overflow_the_queue(host_count, size_bytes):
    summary = rascnet.run(
        topology=f"star:{host_count}", workload=f"incast:size={size_bytes}"
    ).summary
    assert summary["drops"] == 0
    assert summary["completion_ns"] < 1.04 * get_wire_time_ns((host_count - 1) * size_bytes, 9.5)


def test_uec_incast_drops_no_header():
    summary = rascnet.run(**HTSIM_TREE, **HTSIM_UEC, workload="incast:size=2MB").summary
    assert summary["trims"] > 0
    assert summary["drops"] == summary["timeouts"] == 0


def test_uec_headers_do_not_starve_an_incast_with_a_short_round_trip():
    options = {"topology": "star:129", "workload": "incast:size=100kB", "until": "20ms"}
    summary = rascnet.run(**options, stack="reps/uec").summary
    assert summary["completion_ns"] < 1.35 * get_wire_time_ns(128e5, 10)
    assert rascnet.run(**options, stack="reps/uec:trim_backoff=false").summary["finished"] < 128


def test_uec_ignores_an_idle_fast_host():
    graph = create_star(6)
    flows = [create_flow(src, 0, 2000) for src in range(1, 5)]
    uniform = simulate(graph, *flows, stack="reps/uec", queue="200p").summary
    graph.edges[5, 6, 0]["rate"] = "400Gbps"
    mixed = simulate(graph, *flows, stack="reps/uec", queue="200p").summary
    assert (mixed["peak_queue_packets"], mixed["fct_ns"]) == (
        uniform["peak_queue_packets"],
        uniform["fct_ns"],
    )


def test_reps_reuses_one_path_for_each_ack():
    """Only the ACK's arrival tells the sender anything, so it gains at most one label from each."""
    options = {"topology": "fat-tree:k=4", "link": "100Gbps", "latency": "1us", "trace": "flow=0"}
    samples = rascnet.run(**options, stack="reps/uec", workload=[create_flow(0, 15, 1000)]).samples
    ack_count = len(samples["trace"].filter(kind="reply", event="arrived"))
    assert 200 < samples["state"]["entropycache.stored_count"].max() == ack_count < 500


def write_prioritised_incast(path):
    lines = [f"{src}->0 start 0 size 2000000 prio {1000 * src}" for src in range(1, 5)]
    path.write_text("\n".join(["Nodes 5", "Connections 4", *lines]))
    return {"topology": "star:5", "link": "100Gbps", "latency": "1us", "workload": path}


def test_ndp_receiver_pulls_in_priority_order(tmp_path):
    result = rascnet.run(**write_prioritised_incast(tmp_path / "a.cm"), stack="spray/ndp")
    expected_ns = [get_wire_time_ns(rank * 2e6, 100) for rank in range(1, 5)]
    assert result.flows["fct_ns"].to_list() == pytest.approx(expected_ns, abs=40 * NS_PER_US)
    assert result.summary["timeouts"] == 0


def test_htsim_prio_has_no_effect_at_ports(tmp_path):
    result = rascnet.run(**write_prioritised_incast(tmp_path / "a.cm"), stack="ecmp/roce")
    assert result.flows["fct_ns"].min() > 0.9 * result.flows["fct_ns"].max()
    assert "no effect" in result.summary["notes"][0]


def test_ndp_takes_any_number_of_pull_priorities():
    flows = [create_flow(1 + index % 3, 0, 50, pull_priority=index) for index in range(100)]
    assert simulate(create_star(4), *flows, stack="spray/ndp").summary["finished"] == 100


def test_ndp_short_flow_is_not_queued_behind_an_incasts_pulls():
    flows = [
        *(create_flow(src, 0, 2000) for src in range(1, 9)),
        create_flow(9, 0, 30, start_us=2000),
    ]
    assert (
        simulate(create_star(10), *flows, stack="spray/ndp").flows["fct_ns"][-1]
        < 9 * 30 * NS_PER_US
    )


def test_pfc_headroom_comes_out_of_the_shared_buffer():
    options = ["-t", "star:65", "--link", "100Gbps", "--latency", "1us", "-s", "ecmp/roce"]
    options += ["-w", "incast:size=1MB", "--no-plot", "--force", "--out", "out"]
    required_bytes = 65 * (2 * 12_500 + 64 + 3 * 1500)
    assert f"{required_bytes:,} B" in assert_rejected("run", *options, "--buffer", "1MB")
    for buffer_bytes in (required_bytes, 3_000_000):
        summary = cli_json("run", *options, "--buffer", buffer_bytes, "--alpha", 8)
        assert (summary["drops"], summary["finished"]) == (0, 64)
        assert 1500 * summary["peak_queue_packets"] <= buffer_bytes


def test_alpha_grows_with_the_ports_rate():
    """One congested ingress holds alpha / (1 + alpha) of the pool: 1/9 at 1x, and 1/3 at 4x."""

    def get_peak_bytes(sender_rate):
        graph = nx.MultiGraph()
        graph.add_node(2, kind="switch")
        graph.add_edges_from([(0, 2, {"rate": "10Gbps"}), (1, 2, {"rate": sender_rate})])
        options = {"stack": "ecmp/roce", "buffer": "9MB", "alpha": 0.125, "latency": "1ns"}
        return (
            1250 * simulate(graph, create_flow(1, 0, 5000), **options).summary["peak_queue_packets"]
        )

    assert get_peak_bytes("40Gbps") == pytest.approx(3e6, rel=0.02)
    assert get_peak_bytes("20Gbps") == pytest.approx(1.8e6, rel=0.02)


def test_pfc_can_be_turned_off_for_roce():
    options = ["run", "-t", "star:9", "-s", "ecmp/dcqcn", "-w", "incast:size=1MB", "--no-plot"]
    lossless, lossy = cli_json(*options), cli_json(*options, "--no-pfc", "--out", "lossy")
    assert lossless["drops"] == lossy["paused_ns"] == 0
    assert min(lossless["paused_ns"], lossy["drops"]) > 0
    assert lossy["finished"] == 8
    assert rascnet.run("lossy/scenario.toml").summary["drops"] == lossy["drops"]


def test_format_1_pfc_false_leaves_pfc_to_the_stack(tmp_path):
    scenario = (
        'topology = "star:9"\nstack = "ecmp/roce"\nworkload = "incast:size=1MB"\npfc = false\n'
    )
    (tmp_path / "old.toml").write_text(f"format = 1\n{scenario}")
    (tmp_path / "new.toml").write_text(scenario)
    assert rascnet.run("old.toml").summary["ports"]["pfc"]
    assert not rascnet.run("new.toml").summary["ports"]["pfc"]


def test_ns3_link_error_rates_are_applied(tmp_path):
    (tmp_path / "topology.txt").write_text("3 1 2\n2\n0 2 10Gbps 1us 0.1\n1 2 10Gbps 1us 0\n")
    links = simulate("topology.txt", create_flow(0, 1, 10_000)).links
    assert links.filter(src=0)["drops"].item() == pytest.approx(1000, abs=4 * math.sqrt(900))
    assert links.filter(pl.col("src") != 0)["drops"].sum() == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"alpha": 2}, "alpha=2"),
        ({"pfc_headroom": "1kB"}, "pfc_headroom=1kB"),
        ({"queue": "9p", "buffer": "1MB"}, "queue=9p"),
        ({"queue": "9p", "stack": "ideal-m"}, "queue=9p"),
        ({"stack": "tcp:initial_window=2", "engine": "fluid"}, "initial_window"),
    ],
)
def test_option_without_effect_gets_a_note(options, expected):
    (note,) = simulate(create_star(2), create_flow(0, 1, 1), **options).summary["notes"]
    assert expected in note and "no effect" in note


@pytest.mark.parametrize("options", [{"stack": "ecmp/dctcp"}, {"queue": "9p"}])
def test_fluid_engine_rejects_what_it_cannot_model(options):
    with pytest.raises(rascnet.InputError, match="fluid has no"):
        simulate(create_star(2), create_flow(0, 1, 1), engine="fluid", **options)
