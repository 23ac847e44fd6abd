"""DCTCP, RoCE, NDP, UEC and broadcast views, and the routings that go with them."""

import numpy as np
import pytest
from helpers import assert_rejected, cli_json, create_flow, get_fcts_us, simulate

import rascnet


def get_queue_samples(result, link, first_us, last_us):
    queues = result.samples["queues"]
    return queues.filter(queues["time_ns"].is_between(first_us * 1000, last_us * 1000))[link]


@pytest.mark.parametrize("stack", ["ecmp/roce", "ecmp/dcqcn", "spray/ndp", "reps/uec"])
def test_a_flow_alone_runs_at_its_links_rate(stack):
    result = simulate("star:2", create_flow(0, 1, 1000), stack=stack)
    assert get_fcts_us(result) == [1003]
    assert result.summary["retransmits"] == 0


@pytest.mark.parametrize("threshold", [10, 40])
def test_dctcp_holds_its_queue_near_the_threshold_at_full_throughput(threshold):
    flows, stack = (
        [create_flow(src, 4, 10_000) for src in range(4)],
        f"ecmp/dctcp:mark={threshold}p",
    )
    result = simulate("star:5", *flows, stack=stack, sample="10us")
    queue = get_queue_samples(result, "link 5>4", 5000, 30_000)
    assert threshold / 2 < queue.min() and queue.max() <= threshold + 4 + 2  # A packet a flow.
    assert max(get_fcts_us(result)) < 1.005 * 40_000
    assert result.summary["drops"] == 0 < result.summary["marks"]


@pytest.mark.parametrize("queue", ["8p", "256KiB"])
def test_ndp_ends_an_incast_near_the_limit(queue):
    flows = [create_flow(src, 100, 100) for src in range(100)]
    result = simulate("star:101", *flows, stack="spray/ndp", queue=queue)
    assert 10_000 < max(get_fcts_us(result)) < 1.1 * 10_000
    assert result.summary["trims"] > 0


def test_ndp_retransmits_each_trim_once_and_is_fair():
    result = simulate(
        "star:9", *[create_flow(n, 8, 500) for n in range(8)], stack="spray/ndp", queue="20p"
    )
    assert result.summary["drops"] == result.summary["timeouts"] == 0
    assert result.flows["retransmits"].to_list() == result.flows["trims"].to_list()
    assert min(get_fcts_us(result)) > 0.95 * max(get_fcts_us(result))


@pytest.mark.parametrize("delay", ["0s", "1000s"])
def test_trimmed_headers_cannot_starve_data(delay):
    """The receiver's link slows, and it learns of that at once or never."""
    options = {"queue": "10p", "fail": f"node:4,at=1ns,rate=50Mbps,delay={delay}"}
    result = simulate(
        "star:5", *[create_flow(n, 4, 100) for n in range(4)], stack="spray/ndp", **options
    )
    assert max(get_fcts_us(result)) < 2 * 400 * 200


def test_uec_holds_the_queue_near_its_target_delay():
    flows = [create_flow(src, 8, 20_000) for src in range(8)]
    options = {"link": "100Gbps", "latency": "3us", "sample": "10us"}
    result = simulate("star:9", *flows, stack="reps/uec:target=9us", **options)
    delay_us = get_queue_samples(result, "link 9>8", 2000, 12_000).mean() / 10
    assert delay_us == pytest.approx(9, rel=0.3)
    assert max(get_fcts_us(result)) < 1.03 * 16_000


def test_dcqcn_pauses_less_than_roce():
    flows, options = [create_flow(src, 4, 30_000) for src in range(4)], {"link": "40Gbps"}
    roce = simulate("star:5", *flows, stack="ecmp/roce", **options)
    dcqcn = simulate("star:5", *flows, stack="ecmp/dcqcn", **options)
    assert dcqcn.summary["paused_ns"] < roce.summary["paused_ns"] / 20
    assert dcqcn.summary["drops"] == roce.summary["drops"] == 0
    assert max(get_fcts_us(dcqcn)) < 1.5 * 30_000


def test_go_back_n_retransmits_one_rtt_per_loss():
    """The next packet and its NAK take 41 + 1 + 0.05 us, in which 41 more have left."""
    options = {"latency": "20us", "fail": "link:0-1,at=9.5us,repair=10.5us,delay=1s"}
    summary = simulate("mesh:2", create_flow(0, 1, 200), stack="ecmp/roce", **options).summary
    assert (summary["drops"], summary["retransmits"], summary["timeouts"]) == (1, 43, 0)


def test_a_broadcast_reaches_each_node_once_and_gives_fair_rates():
    flows = [
        create_flow(0, 2, 3000, start_ms=0),
        create_flow(1, 2, 3000, start_ms=0),
        create_flow(0, 1, 1, start_ms=9),
    ]
    known = simulate("mesh:3x3", *flows, stack="ecmp/maxmin:view=global")
    heard = simulate("mesh:3x3", *flows, stack="ecmp/maxmin:view=broadcast,interval=20us")
    assert get_fcts_us(heard) == pytest.approx(get_fcts_us(known), rel=0.01)
    away = heard.links.filter(heard.links["dst"] > 2)
    assert away["packets"].sum() == 2 * 2 * 6  # Two flows, a start and an end, six nodes.


@pytest.mark.parametrize(
    ("routing", "traffic", "limit"),
    [
        ("dor", "uniform", 63 / 64),
        ("dor", "tornado", 1 / 3),
        ("dor", "complement", 1 / 2),
        ("wlb", "uniform", 0.75),
        ("wlb", "tornado", 0.533),
        ("wlb", "complement", 0.421),
    ],
)
def test_throughput_limits_on_a_torus(routing, traffic, limit):
    facts = cli_json("topology", "torus:8x8", "--routing", routing, "--traffic", traffic)
    assert facts["throughput"] == pytest.approx(limit, abs=5e-4)


@pytest.mark.parametrize("routing", ["dor", "wlb"])
@pytest.mark.parametrize("topology", ["torus:4x5x3", "mesh:4x5x3"])
def test_link_loads_match_link_weights(routing, topology):
    """Of 20,000 packets, a link's count has a deviation of at most 71."""
    options = {"stack": f"{routing}/ideal", "topology": topology}
    packets = simulate(options.pop("topology"), create_flow(1, 35, 20_000), **options).links[
        "packets"
    ]
    fluid = simulate(topology, create_flow(1, 35, 20_000), engine="fluid", **options).links[
        "packets"
    ]
    assert np.abs(packets - fluid).max() <= 300


def test_adaptive_routing_avoids_a_slow_link_that_spraying_takes():
    options = {"fail": "link:0-1,rate=1Gbps", "queue": "unlimited"}
    spray = simulate("mesh:2x2", create_flow(0, 3, 1000), stack="spray/udp", **options)
    adaptive = simulate("mesh:2x2", create_flow(0, 3, 1000), stack="adaptive/udp", **options)
    assert get_fcts_us(spray)[0] > 4000 and get_fcts_us(adaptive)[0] < 1030


def test_ugal_is_minimal_when_idle_and_detours_under_load():
    direct = simulate("hyperx:4x4", create_flow(0, 1, 500), stack="ugal/udp")
    crowded = simulate("hyperx:4x4", create_flow(0, 1, 500), stack="ugal/udp:rate=40Gbps")
    assert direct.summary["mean_hops"] < crowded.summary["mean_hops"]
    assert (
        direct.summary["mean_hops"]
        == simulate("hyperx:4x4", create_flow(0, 1, 1)).summary["mean_hops"]
    )


@pytest.mark.parametrize(("gap", "paths"), [("5us", 2), ("20us", 1)])
def test_a_flowlet_ends_at_a_pause_longer_than_the_gap(gap, paths):
    result = simulate("mesh:2x2", create_flow(0, 3, 100), stack=f"flowlet/udp:rate=1Gbps,gap={gap}")
    assert (result.links.filter(src=0)["packets"] > 0).sum() == paths


def test_reps_avoids_a_slow_path():
    options = {"topology": "leaf-spine:leaves=2,spines=4,hosts=4", "link": "100Gbps"}
    flows = [create_flow(src, src + 4, 4000) for src in range(4)]
    options |= {"workload": flows, "latency": "1us", "fail": "link:8-10,rate=10Gbps"}
    spray, reps = (rascnet.run(stack=f"{r}/uec", **options).summary for r in ("spray", "reps"))
    assert reps["fct_ns"]["max"] < 0.7 * spray["fct_ns"]["max"]


def test_maxmin_rejects_a_routing_without_link_weights():
    assert "no fixed link weights" in assert_rejected(
        "run", "-t", "torus:4", "-s", "adaptive/maxmin"
    )
