"""HPCC, TIMELY and Swift reach their fixed points, and follow their update rules."""

import math

import numpy as np
import polars as pl
import pytest
from helpers import assert_rejected, create_flow, get_fcts_us, simulate

import rascnet
from rascnet.testing import RuleHarness

US = 10**6
NS3 = {"link": "100Gbps", "latency": "1us", "mtu": "1048B", "header": "48B"}


def run_flows(topology, stack, pairs, packet_count, **options):
    flows = [{"src": src, "dst": dst, "bytes": 1000 * packet_count} for src, dst in pairs]
    return rascnet.run(**NS3 | options, topology=topology, stack=stack, workload=flows)


@pytest.mark.parametrize(
    ("topology", "link_gbps", "pairs", "bottleneck_gbps", "telemetry_bytes"),
    [
        ("star:3", 10, [(1, 0), (2, 0)], 10, 42),
        ("star:3", 800, [(1, 0), (2, 0)], 800, 42),
        ("dumbbell:2,rate=100Gbps+25Gbps", 100, [(0, 2), (1, 3)], 25, 42),
        ("mesh:9,hosts=1", 100, [(0, 8), (1, 8)], 100, 2 + 8 * 9),
        ("torus:16", 100, [(0, 1)], 100, 2 + 8 * 8),
    ],
)
def test_hpcc_fills_eta_of_the_bottleneck_plus_one_step_per_flow(
    topology, link_gbps, pairs, bottleneck_gbps, telemetry_bytes
):
    """R = R eta / U + step has its fixed point at U = eta + the sum of the steps."""
    rate_gbps = 0.95 * bottleneck_gbps + len(pairs) * 0.0004 * link_gbps
    times_ns = 8 * (1048 + telemetry_bytes) / rate_gbps * np.array([10_000, 20_000])
    options = {"link": f"{link_gbps}Gbps", "sample": f"{times_ns[0] / 20:.0f}ns"}
    results = [
        run_flows(topology, "ecmp/hpcc", pairs, 10**6, until=f"{time_ns:.0f}ns", **options)
        for time_ns in times_ns
    ]
    first_count, second_count = (result.flows["sent_packets"].sum() for result in results)
    assert second_count - first_count == pytest.approx(10_000, rel=0.01)
    assert results[1].samples["queues"]["deepest"][20:].mean() < 2


def test_hpcc_sees_a_bottleneck_beyond_its_header_after_a_failure():
    """The header has 4 records, and the remaining path 7 hops. A full window would queue 50."""
    fail = ["link:0-1,at=1ns,delay=0ns", "link:1-2,rate=25Gbps"]
    result = run_flows("torus:8", "ecmp/hpcc", [(0, 1)], 10_000, fail=fail, sample="100us")
    assert result.summary["completion_ns"] == pytest.approx(1e4 * 8 * 1090 / 25 / 0.95, rel=0.06)
    assert result.samples["queues"]["deepest"][10:].mean() < 10


@pytest.mark.parametrize("transport", ["hpcc", "timely", "swift"])
def test_fluid_model_matches_long_flows(transport):
    """The fluid engine omits the header bytes that a transport adds."""
    packets, fluid = (
        run_flows("star:2", f"ecmp/{transport}", [(0, 1)], 20_000, engine=engine).summary
        for engine in ("packet", "fluid")
    )
    header_bytes = {"hpcc": 42, "timely": 8, "swift": 0}[transport]
    expected_ns = fluid["completion_ns"] * (1 + header_bytes / 1048)
    assert packets["completion_ns"] == pytest.approx(expected_ns, rel=0.003)


@pytest.mark.parametrize(
    ("transport", "mean_us", "p99_us"), [("hpcc", 1355, 1485), ("timely", 1312, 1446)]
)
def test_incast_matches_the_ns3_fork(transport, mean_us, p99_us):
    pairs, options = [(src, 0) for src in range(1, 17)], {"buffer": "32MiB", "alpha": 0.125}
    fcts_ns = run_flows("star:17", f"ecmp/{transport}", pairs, 1000, **options).summary["fct_ns"]
    assert fcts_ns["mean"] / 1000 == pytest.approx(mean_us, rel=0.03)
    assert fcts_ns["p99"] / 1000 == pytest.approx(p99_us, rel=0.08)


@pytest.mark.parametrize(("transport", "is_delayed"), [("timely", True), ("roce", False)])
def test_acks_wait_behind_reverse_data_only_if_the_stack_asks(transport, is_delayed):
    """An incast keeps the queue toward host 0 long. Host 0 measures its RTT through it."""
    flows = [create_flow(0, 1, 1, start_us=100), *(create_flow(src, 0, 200) for src in (2, 3))]
    result = simulate("star:4", *flows, stack=f"ecmp/{transport}", trace="flow=0")
    assert get_fcts_us(result)[0] < 6
    assert (result.samples["trace"]["time_ns"].max() > 150_000) == is_delayed


def get_timely_rates_gbps(rtts_us):
    """Return the rate after each RTT sample but the first, at a line rate of 100 Gb/s."""
    harness, rates_gbps = RuleHarness("timely", link="100Gbps"), []
    for rtt_us in rtts_us:
        harness.window.size = 1
        harness.acknowledge(now_ps=0, rtt_ps=rtt_us * US)
        rates_gbps.append(harness.window.rate_bps / 1e9)
    return rates_gbps[1:]


def test_timely_follows_its_four_rules():
    assert get_timely_rates_gbps([10, 40]) == [100]
    assert get_timely_rates_gbps([1000, 1000]) == pytest.approx([100 * (1 - 0.8 * 0.5)])
    assert get_timely_rates_gbps([60, 500]) == [1]
    decreased = 100 * (1 - 0.8 * 0.875 * 10 / 20)
    steps = np.cumsum([0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.5, 0.5])
    assert get_timely_rates_gbps([90, 100, *range(95, 60, -5)]) == pytest.approx(decreased + steps)


def test_timely_rejects_thresholds_in_the_wrong_order():
    assert "low_rtt=600us exceeds high_rtt=500us" in assert_rejected(
        "run", "-s", "ecmp/timely:low_rtt=600us"
    )


@pytest.mark.parametrize(
    ("size", "delay_us", "expected_size"),
    [
        (50, 5, 50 + 1 / 50),
        (0.5, 5, 1.5),
        (100, 20, 100 * (1 - 0.8 * 10 / 24)),
        (100, 900, 50),
        (0.1, 59, 1.1),
        (0.1, 76, 0.1 * (1 - 0.8 * 16 / 80)),
        (0.001, 900, 0.001),
    ],
)
def test_swift_window_after_one_ack(size, delay_us, expected_size):
    """The target queueing delay is 10 us at 100 packets, and 60 us at 0.1."""
    harness = RuleHarness("swift:target=10us", link="100Gbps")
    harness.window.size, harness.window.base_rtt_ps = size, 4 * US
    harness.acknowledge(now_ps=10**12, rtt_ps=(4 + delay_us) * US)
    assert harness.window.size == pytest.approx(expected_size)


def test_swift_decreases_once_per_rtt_and_resets_after_five_timeouts():
    harness, sizes = RuleHarness("swift:initial_window=64"), []
    for now_us in (1000, 1899, 1900):
        harness.acknowledge(now_ps=now_us * US, rtt_ps=900 * US)
        sizes.append(harness.window.size)
    for now_us in range(3000, 8000, 1000):
        harness.call_hook("on_timeout", harness.window, now_us * US)
        sizes.append(harness.window.size)
    assert sizes == [32, 32, 16, 8, 4, 2, 1, 0.001]


def get_swift_queue_delays_us(sender_count, rate_gbps, size, **options):
    """Return the queueing delays in the middle of an incast, whose link must stay busy."""
    result = rascnet.run(
        topology=f"star:{sender_count + 1}",
        link=f"{rate_gbps}Gbps",
        latency="1us",
        workload=f"incast:size={size}",
        sample=f"{1000 / rate_gbps}us",
        **options,
    )
    end_ns = result.summary["completion_ns"]
    queues = result.samples["queues"].filter(
        pl.col("time_ns").is_between(0.3 * end_ns, 0.7 * end_ns)
    )
    assert queues["deepest"].quantile(0.02) > 0
    return queues["deepest"] * 12 / rate_gbps


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
def test_swift_queue_settles_at_the_target(rate_gbps):
    stack = f"ecmp/swift:target=20us,scaling_range=0us,increase=0.25,initial_window={rate_gbps}"
    delays_us = get_swift_queue_delays_us(4, rate_gbps, f"{rate_gbps * 40}kB", stack=stack)
    assert delays_us.mean() == pytest.approx(20, rel=0.1)


def test_swift_keeps_a_1000_to_1_incast_near_its_target():
    """One packet per flow would queue for 120 us. A fair window is 0.25 packets."""
    delays_us = get_swift_queue_delays_us(1000, 100, "150kB", stack="ecmp/swift:target=5us")
    target_us = 5 + 25 * (1 / math.sqrt(0.25) - 0.1) / (1 / math.sqrt(0.1) - 0.1)
    assert target_us < delays_us.median() < 5 + 25
    assert delays_us.max() < 2 * (5 + 25)
