"""Learned views: approximate rates, independence of the partition layout, and lease overflow."""

import numpy as np
import pytest
from engine.test_partitions import run_with_layout, serialise_result
from helpers import create_flow, simulate

import rascnet
from rascnet.errors import InputError
from rascnet.jit import as_array
from rascnet.maxmin.approximation import Approximation, approximate_rates
from rascnet.maxmin.flow_entries import FlowEntries
from rascnet.maxmin.link_fractions import build_two_leg_weights
from rascnet.maxmin.water_filling import ALL_SOURCES, WaterFilling, compute_max_min_rates
from rascnet.runtime.pool import Pool, StopRequest
from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import LinkDefaults

FLOW_COUNT = 300


def draw_flows(pattern, host_count, rng):
    """Return the columns of FLOW_COUNT flow entries."""
    src, dst = (rng.permutation(host_count)[:FLOW_COUNT] for _ in range(2))
    columns = {"weight": 1, "has_exact_load": True}
    if pattern == "slab":
        src = np.arange(FLOW_COUNT)
    elif pattern == "incast":
        dst[:40] = dst[0]
    elif pattern == "weights":
        columns = {"weight": rng.choice([0.3, 1, 5.5], FLOW_COUNT)}
    elif pattern == "demands":  # The heaviest flows cause almost no load.
        is_limited = np.arange(FLOW_COUNT) < 100
        dst[is_limited] = dst[0]
        columns = {"weight": 1, "demand_bps": 1e6 * is_limited}
    elif pattern == "priorities":
        is_low = rng.random(FLOW_COUNT) < 0.5
        columns = {"weight": 1, "priority": is_low, "demand_bps": 3e9 * ~is_low}
    return columns | {"src": src, "dst": np.where(src == dst, (dst + 1) % host_count, dst)}


def create_filling(weights, capacity_bps, columns):
    slots = Pool(StopRequest(), "flows", FLOW_COUNT, 1 << 20)
    entries = FlowEntries(weights, slots, Pool(StopRequest(), "links", 1, 1 << 20))
    filling = WaterFilling(entries, slots, capacity_bps, 0)
    as_array(filling.member_slots)[:FLOW_COUNT] = np.arange(FLOW_COUNT)
    for name, values in columns.items():
        as_array(entries.entries)[name][:FLOW_COUNT] = values
    return filling


@pytest.mark.parametrize(
    ("shape", "tolerance"),
    [("11x11x11", 0.005), ("36x32", 0.005), ("4x16x20", 0.005), ("6x6x6x5", 0.03)],
)
def test_approximate_rates_are_close_to_exact_rates(shape, tolerance):
    """The near field has a fixed size, so it covers less of a row in four dimensions."""
    routes = Routes(build_topology(f"torus:{shape}", LinkDefaults(10**10, 100_000)))
    weights = build_two_leg_weights(routes, routes.find_edge_routers())
    capacity_bps, rng = np.full(weights.link_count, 1e10), np.random.default_rng(1)
    for pattern in ("random", "slab", "incast", "weights", "demands", "priorities"):
        columns = draw_flows(pattern, weights.host_count, rng)
        exact, filling = (create_filling(weights, capacity_bps, columns) for _ in range(2))
        compute_max_min_rates(exact, FLOW_COUNT, ALL_SOURCES)
        approximation = Approximation(filling, capacity_bps)
        sample = np.arange(0, FLOW_COUNT, 7)
        for source in columns["src"][sample].tolist():
            approximate_rates(approximation, as_array(filling.member_slots)[:FLOW_COUNT], source)
        found, expected = (each.flows.entries["rate_bps"][sample] for each in (filling, exact))
        assert np.abs(found / expected - 1).mean() < tolerance, pattern


@pytest.mark.parametrize(
    ("workload", "link"),
    [("permutation:size=150kB", "10Gbps"), ("poisson:size=200kB,load=0.3,flows=300", "400Gbps")],
)
def test_approximate_fcts_are_close_to_exact_fcts(workload, link):
    options = {"topology": "torus:7x7x6", "workload": workload, "link": link}
    found, expected = (
        rascnet.run(stack=f"rasc-net:approximate={choice}", **options).flows["fct_ns"]
        for choice in ("true", "false")
    )
    assert not found.equals(expected)
    assert found.mean() == pytest.approx(expected.mean(), rel=0.02)
    assert found.quantile(0.99) == pytest.approx(expected.quantile(0.99), rel=0.05)


def test_slow_flows_keep_their_rates_with_fewer_updates():
    options = {"topology": "star:600", "workload": "incast:size=20kB"}
    found, expected = (
        rascnet.run(stack=f"ecmp/maxmin:approximate={choice}", **options).flows["fct_ns"]
        for choice in ("true", "false")
    )
    assert found.to_list() == pytest.approx(expected.to_list(), rel=0.02)


def create_staggered_flows(host_count, columns):
    """Return flows that reuse slots, with a random one of each list of values in `columns`."""
    rng = np.random.default_rng(3)
    flows = []
    for _ in range(120):
        src, dst = rng.choice(host_count, 2, replace=False).tolist()
        values = {name: rng.choice(choices).item() for name, choices in columns.items()}
        start_us = int(rng.integers(300))
        flows.append(create_flow(src, dst, int(rng.integers(1, 90)), start_us=start_us, **values))
    return flows


@pytest.mark.parametrize("approximate", ["true", "false"])
@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, {}),
        ({"weight": [0.1, 1, 3.3], "priority": [0, 1]}, {}),
        ({"class": ["a", "b", "c"]}, {"fairness": "class"}),
        ({"demand_gbps": [1.3, 50]}, {}),
        ({}, {"fail": "link:1-2,at=60us,repair=100us,delay=5us"}),
    ],
)
def test_views_are_independent_of_the_layout(approximate, columns, options, monkeypatch):
    options = options | {"topology": "torus:4x4x3", "stack": f"rasc-net:approximate={approximate}"}
    options["workload"] = create_staggered_flows(48, columns)
    expected = serialise_result(run_with_layout(options, 1, 1, monkeypatch))
    for thread_count, partition_count in ((1, 5), (2, 2), (3, 7)):
        result = run_with_layout(options, thread_count, partition_count, monkeypatch)
        assert result.summary["partitions"] == partition_count
        assert serialise_result(result) == expected


def test_large_views_are_independent_of_the_layout(monkeypatch):
    options = {"topology": "torus:11x10x10", "stack": "rasc-net"}
    options["workload"] = "poisson:size=30kB,load=0.1,flows=600"
    results = [run_with_layout(options, *layout, monkeypatch) for layout in ((1, 1), (2, 6))]
    assert serialise_result(results[0]) == serialise_result(results[1])


def test_batched_leases_equal_immediate_leases(monkeypatch):
    options = {"topology": "torus:4x4x3", "workload": create_staggered_flows(48, {})}
    expected = rascnet.run(stack="rasc-net", **options).flows
    monkeypatch.setattr("rascnet.transport.leases._MAX_CACHED_VIEWS", 0)
    assert rascnet.run(stack="rasc-net", **options).flows.equals(expected)


@pytest.mark.parametrize("idle_ticks", [3 << 29, 1 << 31, 3 << 30, 1 << 32])
def test_views_are_valid_after_lease_ticks_overflow(idle_ticks):
    """At 800 Gb/s a tick is 1,024 ps. The second pair of flows starts shortly before the limit."""

    def get_later_fcts(start_ticks):
        start_ns = (start_ticks - 2000) // 1000 * 1024
        flows = [create_flow(src, 5, 900, start_ns=0) for src in (0, 2, 7)]
        flows += [create_flow(src, 5, 900, start_ns=start_ns) for src in (1, 3)]
        return simulate("torus:3x3", *flows, stack="rasc-net", link="800Gbps").flows["fct_ns"][3:]

    assert get_later_fcts(idle_ticks).to_list() == get_later_fcts(1 << 22).to_list()


@pytest.mark.parametrize(
    "options", [{"stack": "rasc-net:approximate=false"}, {"fail": "link:1-2,at=1us"}]
)
def test_exact_rates_reject_a_torus_beyond_the_dense_limit(options, monkeypatch):
    monkeypatch.setattr("rascnet.maxmin.link_fractions.MAX_DENSE_ENTRIES", 10_000)
    scenario = {"topology": "torus:4x4x4", "workload": "permutation:size=5kB"}
    scenario["stack"] = "rasc-net:approximate=true"
    assert rascnet.run(**scenario).flows["fct_ns"].null_count() == 0
    with pytest.raises(InputError, match="64 hosts x 384 links exceed the maximum of 10,000"):
        rascnet.run(**scenario | options)
