"""The fluid engine: closed forms, a naive reference, and agreement with the packet engine."""

import numpy as np
import polars as pl
import pytest
from helpers import (
    NS_PER_US,
    PACKET_BYTES,
    SIMPLE_OPTIONS,
    assert_rejected,
    create_flow,
    create_star,
    get_fcts_us,
    simulate,
)

import rascnet
from rascnet.errors import InputError
from rascnet.results.run import run_scenario
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.fluid_builder import load_fluid_engine
from rascnet.scenario.inputs import load_scenario
from rascnet.scenario.runner import Runner


def simulate_fluid(topology, *flows, **options):
    return simulate(topology, *flows, **{"stack": "ecmp/maxmin", "engine": "fluid", **options})


def generate_random_flows(seed, host_count, flow_count, span_us, max_packets=300):
    rng = np.random.default_rng(seed)
    src = rng.integers(host_count, size=flow_count)
    dst = (src + rng.integers(1, host_count, size=flow_count)) % host_count
    sizes, starts = (
        rng.integers(20, max_packets, size=flow_count),
        rng.integers(span_us, size=flow_count),
    )
    rows = np.stack([src, dst, sizes, starts], 1).tolist()
    return [create_flow(a, b, packets, start_us=start) for a, b, packets, start in rows]


@pytest.mark.parametrize("stack", ["ecmp/udp", "tcp", "ecmp/maxmin", "ecmp/ideal"])
@pytest.mark.parametrize("size", [1, PACKET_BYTES, 10 * PACKET_BYTES + 7, 5 * 10**9])
def test_isolated_flow_takes_ideal_time_including_headers(stack, size):
    result = simulate_fluid(
        "mesh:4", {"src": 0, "dst": 3, "bytes": size}, stack=stack, header="50B"
    )
    assert result.flows["slowdown"].to_list() == [1]


def test_rates_are_max_min_fair_and_rise_as_flows_end():
    """Flows 0, 2 and 3 get a third of a link each and flow 1 two thirds, until the three end."""
    flows = (
        create_flow(0, 2, 100),
        create_flow(0, 1, 400),
        create_flow(1, 2, 100),
        create_flow(1, 2, 100),
    )
    assert get_fcts_us(simulate_fluid("mesh:3", *flows)) == [303, 501, 301, 301]


@pytest.mark.parametrize(
    ("first", "second", "expected_us"),
    [
        ({"weight": 3}, {"weight": 1}, [401, 601]),
        ({"priority": 1}, {"priority": 0}, [601, 301]),
        ({"demand": "2.5Gbps"}, {}, [1201, 401]),
        ({"start_us": 0}, {"start_us": 100}, [501, 501]),
    ],
)
def test_link_sharing_follows_weight_priority_demand_and_start(first, second, expected_us):
    result = simulate_fluid(
        "mesh:2", create_flow(0, 1, 300, **first), create_flow(0, 1, 300, **second)
    )
    assert get_fcts_us(result) == expected_us


def test_headroom_is_not_allocated():
    assert get_fcts_us(
        simulate_fluid("mesh:2", create_flow(0, 1, 80), stack="ecmp/maxmin:headroom=0.2")
    ) == [101]


def test_vlb_link_fractions_match_paper_figure_2():
    result = simulate_fluid("mesh:2x2", create_flow(0, 1, 8000), stack="vlb/maxmin")
    eighths = {
        (src, dst): size / PACKET_BYTES / 1000 for src, dst, size in result.links[:, :3].rows()
    }
    loaded = {(0, 1): 6, (0, 2): 3, (3, 1): 3, (2, 3): 2, (2, 0): 1, (1, 3): 1}
    assert eighths == loaded | {(1, 0): 0, (3, 2): 0}
    assert get_fcts_us(result) == [6003]
    assert result.flows["mean_hops"].to_list() == [2]


def test_flow_starts_when_its_predecessors_finish():
    result = simulate_fluid(
        "mesh:3",
        create_flow(0, 1, 10, id="a"),
        create_flow(2, 1, 30, id="b"),
        create_flow(1, 0, 5, id="c", after="a b"),
        create_flow(1, 2, 5, id="d", after="a", start_us=100),
    )
    assert result.flows["start_ns"].to_list() == [0, 0, 31 * NS_PER_US, 100 * NS_PER_US]
    assert get_fcts_us(result) == [11, 31, 6, 6]


def test_until_leaves_flows_unfinished_and_counts_sent_packets():
    result = simulate_fluid("mesh:2", create_flow(0, 1, 10), create_flow(1, 0, 10_000), until="1ms")
    assert result.flows["status"].to_list() == ["finished", "unfinished"]
    assert result.links["packets"].to_list() == [10, 1000]
    assert result.links["utilisation"].to_list() == pytest.approx([0.01, 1])


def test_run_ends_when_measured_flows_finish():
    flows = [create_flow(0, 1, 10, start_us=start) for start in (0, 100, 200)]
    result = simulate_fluid("mesh:2", *flows, warmup="50us", measure="55us")
    assert (result.summary["flows"], result.summary["simulated_ns"]) == (1, 111 * NS_PER_US)


def test_background_flows_share_links_and_stop_with_foreground():
    workload = ["permutation:size=125kB", "permutation:size=1TB,background=true"]
    result = rascnet.run(
        **SIMPLE_OPTIONS | {"stack": "tcp"}, topology="mesh:2", workload=workload, engine="fluid"
    )
    assert get_fcts_us(result) == [201, 201, None, None]


def test_starved_flow_yields_partial_result():
    workload = ["permutation:priority=1", "permutation:size=1TB,background=true"]
    result = rascnet.run(topology="mesh:2", workload=workload, engine="fluid", link="10kbps")
    assert result.summary["partial"]
    assert result.summary["unfinished"] == 2


def test_interrupted_run_returns_partial_result():
    def interrupt_run(fraction):
        if fraction > 0.3:
            raise KeyboardInterrupt

    options = {"topology": "torus:4x4", "workload": generate_random_flows(1, 16, 3000, 50_000)}
    summary = run_scenario(
        resolve_scenario(load_scenario(None, options | {"engine": "fluid"})), interrupt_run
    ).summary
    assert summary["cause"] == "interrupted"
    assert 0 < summary["finished"] < 3000


def test_ecmp_paths_match_packet_engine():
    flows = generate_random_flows(2, 64, 200, 100)
    packets = simulate("torus:4x4x4", *flows, stack="ecmp/ideal")
    rates = simulate_fluid("torus:4x4x4", *flows, stack="ecmp/ideal")
    assert rates.links.select("bytes", "packets").equals(packets.links.select("bytes", "packets"))
    assert rates.flows["mean_hops"].equals(packets.flows["mean_hops"])


def compute_reference_times_us(flows):
    """Return the transmission times of `flows` on a star, by progressive filling at each event."""
    remaining = np.array([each["bytes"] / PACKET_BYTES for each in flows])
    starts = np.array([each["start_us"] for each in flows], float)
    incidence = np.zeros((len(flows), 20))
    for row, each in enumerate(flows):
        incidence[row, [each["src"], 10 + each["dst"]]] = 1
    now, ends = 0.0, np.zeros(len(flows))
    while (remaining > 1e-9).any():
        is_running = (starts <= now + 1e-9) & (remaining > 1e-9)
        is_unfrozen, rates = is_running.copy(), np.zeros(len(flows))
        while is_unfrozen.any():
            flow_counts = is_unfrozen @ incidence
            rates[is_unfrozen] += (
                (1 - rates @ incidence)[flow_counts > 0] / flow_counts[flow_counts > 0]
            ).min()
            is_unfrozen &= incidence @ (rates @ incidence > 1 - 1e-12) == 0
        step = min(
            [*(remaining[is_running] / rates[is_running]), *(starts[starts > now + 1e-9] - now)]
        )
        now, remaining = now + step, remaining - step * rates
        ends[is_running] = now
    return ends - starts


@pytest.mark.parametrize("seed", range(5))
def test_fcts_match_reference_implementation(seed):
    flows = generate_random_flows(seed, 6, 30, 600)
    assert get_fcts_us(simulate_fluid(create_star(6), *flows)) == pytest.approx(
        compute_reference_times_us(flows) + 3, abs=1e-3
    )


@pytest.mark.parametrize("stack", ["tcp", "rasc-net", "ideal-m"])
def test_deferred_rate_updates_change_mean_fct_by_under_2_percent(stack):
    options = {"topology": "torus:4x4x4", "workload": generate_random_flows(3, 64, 3000, 4000)}
    resolved = resolve_scenario(load_scenario(None, options | {"stack": stack}))

    def simulate_fcts_ps(**options):
        loaded, simulator = load_fluid_engine(resolved, **options)
        Runner(resolved, loaded, simulator).run()
        return simulator.flows["finish_ps"] - simulator.flows["start_ps"]

    errors = simulate_fcts_ps() / simulate_fcts_ps(recompute_fraction=0) - 1
    assert errors.any()
    assert abs(errors.mean()) < 0.02


def test_long_flow_fcts_within_5_percent_of_packet_engine():
    options = {"topology": "torus:4x4x4", "workload": "permutation:size=5MB"}
    packets, rates = (rascnet.run(**options, engine=engine) for engine in ("packet", "fluid"))
    assert rates.summary["fct_ns"] == pytest.approx(packets.summary["fct_ns"], rel=0.05)
    assert rates.flows.schema == packets.flows.schema
    assert rates.summary.keys() == packets.summary.keys()


def test_empty_workload_yields_empty_result():
    result = rascnet.run(topology="torus:4", workload="permutation:load=0", engine="fluid")
    assert result.summary["flows"] == result.links.select(pl.sum("bytes")).item() == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["-s", "spray/tcp"], "no reordering"),
        (["-w", "permutation", "-w", "permutation:stack=tcp"], "different stacks"),
        (["-s", "ecmp/udp", "-w", "permutation", "-w", "permutation"], "no queues or losses"),
    ],
)
def test_unsupported_scenario_is_rejected(options, reason):
    assert reason in assert_rejected("run", "-t", "mesh:2", "--engine", "fluid", *options)


def test_unreachable_destination_is_rejected():
    graph = create_star(2)
    graph.add_edge(5, 6)
    with pytest.raises(InputError, match="from node 0 to node 5"):
        simulate_fluid(graph, create_flow(0, 5, 1))


def test_packet_engine_is_not_built(monkeypatch):
    monkeypatch.delattr("rascnet.engine.simulation.Engine")

    assert get_fcts_us(simulate_fluid("mesh:2", create_flow(0, 1, 80))) == [81]


def test_uniform_priority_does_not_change_fcts():
    flows = generate_random_flows(4, 16, 400, 200)

    default = simulate_fluid("torus:4x4", *flows)
    lowered = simulate_fluid("torus:4x4", *(row | {"priority": 3} for row in flows))

    assert get_fcts_us(lowered) == get_fcts_us(default)
