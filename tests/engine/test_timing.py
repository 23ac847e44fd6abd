"""Time, sizes and queues, against closed forms."""

import networkx as nx
import numpy as np
import pytest
from helpers import (
    NS_PER_US,
    PACKET_BYTES,
    SIMPLE_OPTIONS,
    create_flow,
    create_star,
    get_fcts_us,
    simulate,
)

import rascnet
from rascnet.figures.fct import compute_cdf

RELIABLE = ["tcp", "spray/tcp", "rasc-net", "ecmp/maxmin", "spray/maxmin", "ideal-m", "ideal-nm"]


@pytest.mark.parametrize("hops", [1, 3, 7])
@pytest.mark.parametrize("packets", [1, 10])
@pytest.mark.parametrize("stack", ["ecmp/udp", "ecmp/ideal", "tcp", "ecmp/maxmin"])
def test_packets_pipeline_along_an_idle_path(hops, packets, stack):
    result = simulate("mesh:8", create_flow(0, hops, packets), stack=stack)
    assert get_fcts_us(result) == [packets + 2 * hops - 1]
    assert result.flows["slowdown"].to_list() == [1]


@pytest.mark.parametrize("seed", range(10))
def test_a_lone_flow_takes_its_ideal_time_on_unequal_links(seed):
    rng = np.random.default_rng(seed)
    path = nx.MultiGraph()
    for node in range(4):
        path.add_edge(
            node, node + 1, rate=f"{rng.integers(1, 99)}Gbps", latency=f"{rng.integers(99)}ns"
        )
    row = {"src": 0, "dst": 4, "bytes": int(rng.integers(1, 10 ** (1 + seed % 5)))}
    flows = simulate(path, row, header="40B", queue="unlimited").exact_flows
    assert flows["fct_ps"][0] == flows["ideal_ps"][0]


def test_the_ideal_path_is_the_fastest_of_the_shortest():
    graph = nx.MultiGraph()
    graph.add_edges_from([(0, 1), (1, 3)], rate="1Gbps", latency="0ns")
    graph.add_edges_from([(0, 2), (2, 3)], rate="10Gbps", latency="20us")
    ideal_ns = simulate(graph, create_flow(0, 3, 1), create_flow(0, 3, 100)).flows["ideal_ns"]
    assert ideal_ns.to_list() == [20 * NS_PER_US, 141 * NS_PER_US]


def test_serialisation_is_rounded_up_to_a_picosecond():
    result = simulate("mesh:2", {"src": 0, "dst": 1, "bytes": 1000}, link="43Gbps", latency="0")
    assert result.exact_flows["fct_ps"][0] == -(-8_000_000 // 43)


def test_byte_counts_do_not_wrap():
    result = simulate("mesh:2", {"src": 0, "dst": 1, "bytes": "5GB"})
    assert get_fcts_us(result) == [4_000_001]
    assert result.links["bytes"].to_list() == [5 * 10**9, 0]


def test_rates_need_units():
    for link in ("10Gbps", "1.25GB/s"):
        assert get_fcts_us(simulate("mesh:2", create_flow(0, 1, 1000), link=link)) == [1001]
    with pytest.raises(rascnet.InputError, match="no unit"):
        simulate("mesh:2", create_flow(0, 1, 1000), link="10")


def test_a_torus_wraps_and_a_mesh_does_not():
    assert get_fcts_us(simulate("torus:4", create_flow(0, 3, 1))) == [2]
    assert get_fcts_us(simulate("mesh:4", create_flow(0, 3, 1))) == [6]


def test_parallel_cables_share_the_load():
    links = simulate("torus:2", create_flow(0, 1, 1000), stack="spray/ideal").links.filter(src=0)
    assert links["packets"].to_list() == pytest.approx([500, 500], abs=64)  # 4 sigma
    assert rascnet.graph("torus:2x2x2").number_of_edges() == 24


def test_full_queue_drops_without_bias():
    result = simulate("mesh:3", create_flow(0, 2, 1000), create_flow(1, 2, 1000), queue="10p")
    drops, delivered = result.flows["drops"], result.links.filter(src=1, dst=2)["packets"][0]
    assert result.flows["sent_packets"].sum() == 2000 == delivered + drops.sum()
    assert result.summary["peak_queue_packets"] == 10
    assert abs(drops[0] - drops[1]) < 4 * drops.sum() ** 0.5
    assert (result.summary["unfinished"], result.summary["partial"]) == (2, False)


def test_unfinished_flows_stay_in_the_results():
    result = simulate("mesh:4", create_flow(0, 1, 10), create_flow(2, 3, 10_000), until="1ms")
    assert get_fcts_us(result) == [11, None]
    assert result.flows["status"].to_list() == ["finished", "unfinished"]
    assert result.summary["fct_ns"] == {
        "min": 11 * NS_PER_US,
        **dict.fromkeys(("mean", "p50", "p95", "p99", "p999", "max")),
    }
    assert compute_cdf(result.flows["fct_ns"]).fractions[-1] == 0.5


def test_links_count_only_what_was_sent_by_the_end():
    result = simulate(
        "mesh:3", create_flow(0, 2, 1000), create_flow(1, 2, 1000), queue="unlimited", until="100us"
    )
    busiest = result.links.filter(src=1, dst=2)
    assert (busiest["packets"][0], busiest["utilisation"][0]) == (100, 1)


@pytest.mark.parametrize("stack", RELIABLE)
@pytest.mark.parametrize("topology", ["torus:3x3", create_star(9)], ids=["torus", "star"])
def test_every_reliable_flow_survives_incast_into_tiny_queues(stack, topology):
    result = simulate(
        topology, *(create_flow(src, 0, 200) for src in range(1, 9)), stack=stack, queue="2p"
    )
    assert result.summary["finished"] == 8


def test_pending_timers_do_not_extend_a_run():
    result = simulate("torus:4x4", create_flow(0, 1, 1), stack="rasc-net")
    assert result.summary["simulated_ns"] == result.flows["fct_ns"][0]
    empty = rascnet.run(topology="torus:4x4", workload="permutation:load=0")
    assert (empty.summary["flows"], empty.summary["simulated_ns"]) == (0, 0)


def test_a_host_with_one_link_never_overflows_its_own_port():
    result = simulate(
        create_star(5), *(create_flow(0, dst, 100) for dst in range(1, 5)), queue="1p"
    )
    assert sorted(get_fcts_us(result)) == [400, 401, 402, 403]


def test_a_multipath_flow_can_beat_its_ideal_time():
    assert (
        simulate("torus:4x4", create_flow(0, 10, 1000), stack="ideal-m").flows["slowdown"][0] < 0.5
    )


def test_a_flow_with_no_path_names_both_ends():
    with pytest.raises(rascnet.InputError, match="from node a to node d"):
        simulate(nx.Graph([("a", "b"), ("c", "d")]), create_flow("a", "d", 1))


def test_hosts_do_not_forward_in_a_switched_fabric():
    graph = nx.MultiGraph([(0, 1), (1, 2), (0, 3), (3, 4), (4, 2)])
    nx.set_node_attributes(graph, {3: "switch", 4: "switch"}, "kind")
    assert get_fcts_us(simulate(graph, create_flow(0, 2, 1))) == [6]


def test_flow_starts_after_its_predecessors():
    first, second = create_flow(0, 1, 1, id="a"), create_flow(2, 3, 10, id="b")
    result = simulate("mesh:4", create_flow(1, 0, 1, id="c", after="a b"), first, second)
    assert result.flows["start_ns"].to_list() == [11 * NS_PER_US, 0, 0]


def test_dependents_of_a_lost_flow_do_not_block_the_run():
    lossy = create_flow(0, 2, 100, id="a"), create_flow(1, 2, 100, id="b")
    result = simulate("mesh:3", *lossy, create_flow(2, 0, 1, after="a"), queue="2p")
    assert (result.summary["unfinished"], result.summary["partial"]) == (3, False)


def test_measuring_window_includes_flows_that_start_in_it():
    starts = [(0, 1, 1), (10, 2, 50), (20, 4, 1), (500, 6, 1)]
    flows = [create_flow(src, src - 1, packets, start_us=start) for start, src, packets in starts]
    result = simulate("mesh:8", *flows, warmup="10us", measure="10us")
    assert get_fcts_us(result) == [2, 51, 2, None]
    assert (result.summary["flows"], result.summary["fct_ns"]["mean"]) == (1, 51 * NS_PER_US)


def test_background_traffic_ends_with_the_foreground():
    workload = [[create_flow(0, 1, 10)], "permutation:size=1GB,hosts=2-3,background=true"]
    summary = rascnet.run(topology="mesh:4", workload=workload, **SIMPLE_OPTIONS).summary
    assert (summary["flows"], summary["simulated_ns"]) == (1, 11 * NS_PER_US)
    assert summary["classes"]["permutation"]["operations"] == 2


def test_a_demand_limits_a_flow():
    assert get_fcts_us(simulate("mesh:2", create_flow(0, 1, 11, demand="1Gbps"))) == [102]
    assert get_fcts_us(simulate("mesh:2", create_flow(0, 1, 11), stack="ecmp/udp:rate=5Gbps")) == [
        22
    ]


def test_header_reduces_the_payload():
    result = simulate("mesh:2", {"src": 0, "dst": 1, "bytes": 2 * PACKET_BYTES}, header="50B")
    assert result.links["bytes"][0] == 2 * PACKET_BYTES + 3 * 50
