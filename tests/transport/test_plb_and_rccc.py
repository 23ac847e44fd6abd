"""PLB changes paths by its rules, and RCCC's receivers share their links."""

import networkx as nx
import pytest
from helpers import create_flow, create_star, get_wire_time_ns, simulate

import rascnet

TWO_SPINES = {"topology": "leaf-spine:leaves=2,spines=2,hosts=2", "link": "10Gbps"}


def count_spine_packets(result):
    """Return the packets that the first leaf sends to each of two spines."""
    return sorted(result.links.filter(src=4).sort("dst")["packets"][-2:])


def run_two_flows(stack, seed):
    flows = [{"src": 0, "dst": 2, "bytes": 6_000_000}, {"src": 1, "dst": 3, "bytes": 6_000_000}]
    return rascnet.run(**TWO_SPINES, stack=stack, workload=flows, seed=seed, latency="1us")


def test_plb_separates_colliding_flows_and_leaves_others_on_their_paths():
    speedups = []
    for seed in range(1, 7):
        ecmp, plb = (run_two_flows(f"{routing}/uec", seed) for routing in ("ecmp", "plb"))
        if count_spine_packets(ecmp)[0] == 0:
            speedups.append(ecmp.summary["completion_ns"] / plb.summary["completion_ns"])
        else:
            assert plb.flows["fct_ns"].equals(ecmp.flows["fct_ns"])
    assert 0 < len(speedups) < 6
    assert sum(speedups) / len(speedups) > 1.2


def create_parallel_paths(path_count):
    """Return a fabric in which host 0 reaches host 1 over `path_count` slow paths of 4 hops."""
    graph = nx.MultiGraph([(0, 2), (1, 3)])
    for switch in range(4, 4 + path_count):
        graph.add_edges_from([(2, switch), (3, switch)], rate="5Gbps")
    nx.set_node_attributes(graph, dict.fromkeys(range(2, 4 + path_count), "switch"), "kind")
    return graph


@pytest.mark.parametrize(("rounds", "expected_count"), [(1000, 1), (12, 4), (6, 7)])
def test_plb_changes_path_once_per_rehash_rounds(rounds, expected_count):
    """Every packet is delayed, and each of the 40 is one round."""
    stack = f"plb/ndp:window=1,max_delay=1ns,idle_rehash_rounds=0,rehash_rounds={rounds}"
    graph = create_parallel_paths(200)
    result = simulate(graph, create_flow(0, 1, 40), stack=stack, fail="link:1-3,rate=5Gbps")
    assert (result.links.filter(src=2)["bytes"] >= 1250).sum() - 1 == expected_count


def test_plb_leaves_a_lossy_path_after_a_timeout():
    graph, flow = create_parallel_paths(2), create_flow(0, 1, 300)
    ecmp = simulate(graph, flow, stack="ecmp/tcp")
    switch = ecmp.links.filter(src=2).sort("bytes")["dst"][-1]
    fail = f"link:2-{switch},at=1us,repair=1s,delay=1s"
    results = [simulate(graph, flow, stack=f"{name}/tcp", fail=fail) for name in ("ecmp", "plb")]
    assert results[1].summary["completion_ns"] < 1e8 < 1e9 < results[0].summary["completion_ns"]


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
def test_rccc_incast_runs_at_the_pull_rate_and_trims_only_in_the_first_rtt(rate_gbps):
    options = {"topology": "star:9", "link": f"{rate_gbps}Gbps", "latency": "1us"}
    short, long = (
        rascnet.run(**options, stack="spray/rccc", workload=f"incast:size={size}").summary
        for size in (1_460_000, 2_920_000)
    )
    extra_ns = long["completion_ns"] - short["completion_ns"]
    assert 0.999 < extra_ns / get_wire_time_ns(8 * 1_460_000, rate_gbps) < 1.001 / 0.99
    assert long["trims"] == short["trims"] > 0
    assert long["fct_ns"]["p50"] > 0.97 * long["completion_ns"]


def test_rccc_gives_the_credit_that_a_slow_sender_cannot_use_to_others():
    flows = create_flow(1, 0, 1000, demand="2Gbps"), create_flow(2, 0, 3950)
    result = simulate(create_star(3), *flows, stack="ecmp/rccc")
    assert result.flows["fct_ns"].to_list() == pytest.approx([5e6, 5e6], rel=0.02)


def test_rccc_sends_a_later_message_without_waiting_for_credit():
    flows = [create_flow(0, 1, 5, connection="a", start_us=start) for start in (0, 7, 500)]
    result = simulate(create_star(2), *flows, stack="ecmp/rccc")
    assert result.flows["fct_ns"].to_list() == [8000] * 3


def test_flowlet_gap_excludes_the_time_that_a_packet_waits_for_the_nic():
    """A flow of higher priority delays one packet by 20 us. The next follows it with no gap."""
    flows = create_flow(0, 1, 30, priority=1), create_flow(0, 300, 20, start_us=5)
    graph = create_parallel_paths(200)
    graph.add_edge(2, 300)
    result = simulate(graph, *flows, stack="flowlet/udp:gap=10us")
    assert (result.links["bytes"] > 0).sum() == 5
