"""Default settings obey the same laws from 10 to 800 Gb/s and from 10 ns to 100 us."""

import itertools
import random
from typing import NamedTuple

import polars as pl
import pytest
from helpers import NS_PER_US, create_planes, get_wire_time_ns

import rascnet

SINGLE_PATH_STACKS = ["tcp", "ecmp/dctcp", "ecmp/dcqcn", "ecmp/roce"]
VLB_STACKS = ["rasc-net", "ideal-nm"]
STACKS = [*SINGLE_PATH_STACKS, *VLB_STACKS, "ideal-m", "spray/ndp", "reps/uec"]
RATES_GBPS = [10, 25, 100, 400, 800]
LATENCIES_NS = [10, 100, 1000, 10_000, 100_000]
HOST_KINDS = ["single-link", "multi-plane", "torus"]
MAX_FLOW_BYTES = 150e6


class Case(NamedTuple):
    options: dict
    dst: int
    capacity_gbps: float
    """Of the paths from host 0 to `dst`."""
    bdp_bytes: float
    flow_bytes: int


def draw_case(stack, host_kind):
    """Draw rates and latencies until a long flow is small enough to simulate quickly."""
    rng = random.Random(f"{stack} {host_kind}")
    while True:
        rate_gbps, latency_ns = rng.choice(RATES_GBPS), rng.choice(LATENCIES_NS)
        plane_count = rng.choice([2, 4, 18])
        topology, dst, hop_count, path_count = {
            "single-link": ("fat-tree:k=4", 15, 6, 1),
            "multi-plane": (create_planes(3, plane_count), 1, 2, plane_count),
            "torus": ("torus:4x4x4", 21, 6 if stack in VLB_STACKS else 3, 3),
        }[host_kind]
        capacity_gbps = rate_gbps * (1 if stack in SINGLE_PATH_STACKS else path_count)
        bdp_bytes = hop_count * (2 * latency_ns + 1564 * 8 / rate_gbps) * capacity_gbps / 8
        flow_bytes = int(max(20e6, (200 if "tcp" in stack else 40) * bdp_bytes))
        if flow_bytes <= MAX_FLOW_BYTES:
            options = {"link": f"{rate_gbps}Gbps", "latency": f"{latency_ns}ns"}
            options |= {"topology": topology, "stack": stack, "seed": rng.randrange(1000)}
            return Case(options, dst, capacity_gbps, bdp_bytes, flow_bytes)


def check_loss_laws(result, sources):
    own_ports = result.links.filter(pl.col("src").is_in(sources))
    assert own_ports["drops"].sum() == own_ports["trims"].sum() == 0
    if result.links["drops"].sum() == 0:
        assert result.summary["timeouts"] == 0


@pytest.mark.parametrize("host_kind", HOST_KINDS)
@pytest.mark.parametrize("stack", STACKS)
def test_lone_flow_gets_90_percent_of_path_capacity(stack, host_kind):
    case = draw_case(stack, host_kind)
    flows = [{"src": 0, "dst": case.dst, "bytes": case.flow_bytes}]

    result = rascnet.run(**case.options, workload=flows)

    wire_ns = get_wire_time_ns(case.flow_bytes, case.capacity_gbps)
    assert wire_ns / result.summary["completion_ns"] >= 0.9
    check_loss_laws(result, [0])


@pytest.mark.parametrize("host_kind", HOST_KINDS)
@pytest.mark.parametrize("stack", STACKS)
def test_two_flows_get_85_percent_of_path_capacity(stack, host_kind):
    case = draw_case(stack, host_kind)
    sources = [0, 0 if host_kind == "torus" else 2]
    flows = [{"src": src, "dst": case.dst, "bytes": case.flow_bytes} for src in sources]
    queue = int(case.bdp_bytes) if case.bdp_bytes > 256 * 1024 else None

    result = rascnet.run(**case.options, workload=flows, queue=queue)

    wire_ns = get_wire_time_ns(2 * case.flow_bytes, case.capacity_gbps)
    assert wire_ns / result.summary["completion_ns"] >= 0.85
    check_loss_laws(result, sources)


@pytest.mark.parametrize("host_kind", HOST_KINDS)
@pytest.mark.parametrize("stack", STACKS)
def test_faster_links_do_not_slow_an_incast(stack, host_kind):
    """TCP may add one tail-loss timeout of its fixed 1 ms at any rate, and then a doubled one."""
    rng = random.Random(f"{stack} {host_kind}")
    topology = {"single-link": "star:33", "multi-plane": create_planes(17, 4), "torus": "torus:4x4"}
    options = {"topology": topology[host_kind], "latency": f"{rng.choice(LATENCIES_NS)}ns"}
    options |= {"stack": stack, "workload": f"incast:size={rng.choice([20, 200, 1000])}kB"}

    results = [rascnet.run(**options, link=f"{rate}Gbps") for rate in RATES_GBPS]

    allowance_ns = 3000 * NS_PER_US if "tcp" in stack else 0
    for slower, faster in itertools.combinations(results, 2):
        limit_ns = 1.5 * slower.summary["completion_ns"] + allowance_ns
        assert faster.summary["completion_ns"] <= limit_ns
    for result in results:
        check_loss_laws(result, [] if host_kind == "torus" else list(range(17)))


def run_one_flow(dst, **options):
    return rascnet.run(workload=[{"src": 0, "dst": dst, "bytes": 10**7}], **options).summary


def test_slow_start_continues_until_the_path_is_full():
    options = {"topology": "fat-tree:k=4", "link": "400Gbps", "latency": "1us"}
    assert run_one_flow(15, stack="tcp", **options)["completion_ns"] < 270 * NS_PER_US
    assert run_one_flow(15, stack="tcp:ssthresh=100", **options)["completion_ns"] > 600 * NS_PER_US


def test_dctcp_threshold_follows_the_bandwidth_delay_product():
    options = {"topology": "star:3", "link": "400Gbps", "latency": "3us", "queue": "2MB"}
    summary = rascnet.run(**options, stack="ecmp/dctcp", workload="incast:size=40MB").summary
    assert summary["completion_ns"] < 1.04 * get_wire_time_ns(80e6, 400)
    assert summary["stacks"]["ecmp/dctcp"]["mark"] == pytest.approx(12e-6 * 50e9 / 2, rel=0.01)


def test_maxmin_recovers_from_incast_loss_within_microseconds():
    summary = rascnet.run(
        topology="torus:4x4x4", link="800Gbps", workload="incast:size=1MB"
    ).summary
    assert summary["drops"] > 0
    assert summary["completion_ns"] < 1.1 * get_wire_time_ns(63e6, 6 * 800)


def test_uec_timeout_is_a_few_queue_drain_times():
    options = {"topology": "fat-tree:k=4", "link": "100Gbps", "latency": "1us", "loss": "0.1%"}
    options |= {"mtu": "4150B", "header": "64B", "queue": "43p", "stack": "reps/uec"}
    summary = rascnet.run(**options, workload="permutation:size=2MB").summary
    parameters = summary["stacks"]["reps/uec"]
    assert parameters["min_rto"] == pytest.approx(2 * parameters["base_rtt"] + 6 * 43 * 332_000)
    assert summary["fct_ns"]["mean"] < 300 * NS_PER_US


def test_long_detours_cause_no_retransmission():
    summary = run_one_flow(1, topology="torus:4x4,racks=2,rack_latency=1ms")
    assert summary["drops"] == summary["retransmits"] == 0


@pytest.mark.parametrize(
    ("stack", "queue", "expected_packets"),
    [("spray/ndp", None, 15), ("spray/ndp", "40p", 40), ("reps/uec", None, 36), ("tcp", None, 175)],
)
def test_trimming_stacks_default_to_shallow_queues(stack, queue, expected_packets):
    """UEC's is one bandwidth-delay product: 4.25 us at 100 Gb/s."""
    options = {"topology": "star:33", "link": "100Gbps", "latency": "1us", "queue": queue}
    summary = rascnet.run(**options, stack=stack, workload="incast:size=200kB").summary
    assert summary["peak_queue_packets"] == expected_packets
    assert summary["ports"]["queue_bytes"] == pytest.approx(1500 * expected_packets, abs=1500)


@pytest.mark.parametrize(
    ("stack", "names"),
    [
        ("rasc-net", ["min_rto", "interval"]),
        ("spray/ndp", ["min_rto"]),
        ("reps/uec", ["min_rto", "base_rtt", "target"]),
        ("ecmp/dcqcn", ["alpha_timer", "decrease_timer", "timer"]),
        ("ecmp/roce", ["timeout"]),
    ],
)
def test_summary_records_derived_times_that_shrink_with_link_rate(stack, names):
    options = {"topology": "star:3", "stack": stack, "loss": "0.001%"}
    slow, fast = (
        run_one_flow(1, link=link, **options)["stacks"][stack] for link in ("10Gbps", "800Gbps")
    )
    for name in names:
        assert 0 < fast[name] < slow[name] / 4


@pytest.mark.parametrize("stack", ["ecmp/dcqcn", "ecmp/dctcp"])
@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
def test_ecn_acts_before_pfc_pauses(stack, rate_gbps):
    options = {"topology": "star:3", "link": f"{rate_gbps}Gbps", "pfc": True}
    summary = rascnet.run(**options, stack=stack, workload="incast:size=30MB").summary
    assert summary["marks"] > 0
    assert summary["paused_ns"] == 0
    assert summary["completion_ns"] < 1.1 * get_wire_time_ns(60e6, rate_gbps)


def test_roce_does_not_time_out_while_paused():
    """Each sender waits about 200 ms for its first ACK."""
    options = {"topology": "star:1025", "stack": "ecmp/roce", "workload": "incast:size=300kB"}
    summary = rascnet.run(**options).summary
    assert summary["completion_ns"] > 200_000 * NS_PER_US
    assert summary["timeouts"] == summary["retransmits"] == 0
