"""Percentiles, the measuring window, and the load summary of open-loop traffic."""

import numpy as np
import pytest
from helpers import NS_PER_US, SIMPLE_OPTIONS, cli, create_flow, simulate

import rascnet
from rascnet.metrics.distribution import Distribution
from rascnet.metrics.names import is_undersampled
from rascnet.results.statistics import compute_statistics, compute_time_statistics
from rascnet.results.summary import RunSummary


def run_poisson(options, topology="star:2", **overrides):
    defaults = {"topology": topology, "workload": f"poisson:{options}", "queue": "unlimited"}
    return rascnet.run(**SIMPLE_OPTIONS | defaults | overrides).summary


def test_percentiles_match_numpy_interpolation():
    times_ps = np.random.default_rng(1).integers(10**9, size=137)
    expected = np.percentile(times_ps, [0, 50, 99, 100]) / 1000
    statistics = compute_time_statistics(times_ps)
    assert [statistics[key] for key in ("min", "p50", "p99", "max")] == pytest.approx(expected)


def test_statistic_that_depends_on_an_unfinished_flow_is_null():
    samples = Distribution.from_samples([3, 1, 0], is_unfinished=np.array([False, False, True]))
    statistics = compute_statistics(samples, ("min", "mean", "p50", "p99", "max"))
    assert statistics == {"min": 1, "mean": None, "p50": 3, "p99": None, "max": None}
    assert set(compute_time_statistics(np.array([], int)).values()) == {None}
    assert (
        is_undersampled("p99", 999),
        is_undersampled("p99", 1000),
        is_undersampled("max", 1),
    ) == (True, False, False)


def test_unstarted_flow_has_zero_elapsed_time():
    flows = create_flow(0, 1, 1000, id="a", start_us=90), create_flow(1, 2, 1, id="b", after="a")
    summary = simulate("torus:4", *flows, until="100us").summary
    assert (summary["unfinished"], summary["completion_ns"]) == (2, None)
    assert summary["fct_at_least_ns"]["max"] == 10 * NS_PER_US


def test_summary_covers_flows_that_start_in_the_window():
    flows = [create_flow(0, 1, packets, start_us=100 * packets) for packets in (1, 2, 3, 4)]
    summary = simulate("torus:4", *flows, warmup="200us", measure="200us").summary
    assert (summary["flows"], summary["fct_ns"]["mean"]) == (2, 3.5 * NS_PER_US)


def test_packet_latency_includes_source_queueing():
    summary = simulate("mesh:4", create_flow(0, 3, 9)).summary
    assert (summary["mean_hops"], summary["packet_latency_ns"]) == (3, {"mean": 10 * NS_PER_US})


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_single_packet_delay_matches_md1_queue(load):
    summary = run_poisson(f"size=1p,load={load},flows=100000")
    wait_us = summary["packet_latency_ns"]["mean"] / NS_PER_US - 4
    assert wait_us == pytest.approx(load / 2 / (1 - load), rel=0.06)
    assert summary["delivered_load"] == pytest.approx(load, rel=0.02)
    assert (summary["offered_load"], summary["throughput_limit"]) == (load, 1)
    assert (summary["mean_hops"], summary["saturated"]) == (2, False)


@pytest.mark.parametrize("window", [{}, {"warmup": "1ms", "measure": "1ms"}, {"until": "2ms"}])
def test_delivered_load_is_capped_at_saturation(window):
    options = "pattern=tornado,size=4p,load=0.6,duration=4ms"
    summary = run_poisson(options, "torus:8", stack="spray/udp", **window)
    assert summary["throughput_limit"] == pytest.approx(1 / 3)
    assert summary["offered_load"] == 0.6
    assert summary["delivered_load"] < 1 / 3
    assert summary["saturated"]
    delivered = run_poisson("size=4p,load=2,duration=4ms", **window)["delivered_load"]
    assert delivered == pytest.approx(1, abs=0.02 if window else 0.1)  # Counted, or estimated.


def test_growing_backlog_below_the_throughput_limit_is_saturation():
    summary = run_poisson(
        "size=1p,load=0.8,flows=5000", stack="ecmp/udp", queue="1p", topology="star:16"
    )
    assert summary["offered_load"] < summary["throughput_limit"]
    assert summary["saturated"]


def test_short_run_of_long_flows_is_not_saturated():
    assert not run_poisson("sizes=websearch,load=0.3,flows=120", "torus:4x4x4")["saturated"]


def test_throughput_limit_excludes_headers_and_headroom():
    workload = "poisson:size=14600B,flows=20"
    summary = rascnet.run(topology="torus:8x8", stack="rasc-net", workload=workload).summary
    assert summary["throughput_limit"] == pytest.approx(0.5 * 0.95 * 1460 / 1500, rel=1e-4)


def test_run_prints_a_saturation_warning(tmp_path):
    for load, expected in ((0.2, False), (1.5, True)):
        arguments = "-t", "star:4", "-s", "tcp", "-w", f"poisson:load={load},size=9kB,flows=300"
        text = cli("run", *arguments, "--no-plot", "--out", tmp_path / str(load)).stdout
        assert ("past saturation" in text) is expected
        assert "9,000 B" in text


def test_summary_is_a_dict_with_the_keys_of_its_type():
    workload = ["poisson:size=1kB,flows=20", "memory:operations=5"]
    summary = rascnet.run(topology="star:3", stack="tcp", workload=workload, sample="1us").summary
    assert type(summary) is dict
    assert RunSummary.__required_keys__ <= summary.keys() <= RunSummary.__annotations__.keys()
