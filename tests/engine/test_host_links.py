"""Hosts with several or unequal links never overflow their own ports, and can fill them all."""

import networkx as nx
import pytest
from helpers import NS_PER_US, create_flow, create_planes, get_fcts_us, get_wire_time_ns, simulate

import rascnet

ONE_FLOW = [{"src": 0, "dst": 1, "bytes": 10**7}]


def create_fabric(*cables):
    """Each cable is (host, switch, rate in Gb/s)."""
    graph = nx.MultiGraph()
    for host, switch, rate_gbps in cables:
        graph.add_node(switch, kind="switch")
        graph.add_edge(host, switch, rate=f"{rate_gbps}Gbps")
    return graph


@pytest.mark.parametrize("stack", ["spray/ndp", "reps/uec", "tcp", "ecmp/dcqcn", "spray/udp"])
def test_fast_link_off_the_path_causes_no_loss(stack):
    graph = create_fabric((0, 2, 400), (1, 2, 400), (0, 3, 3600), (1, 4, 3600))
    summary = rascnet.run(topology=graph, latency="1us", stack=stack, workload=ONE_FLOW).summary
    assert summary["trims"] == summary["drops"] == 0
    assert summary["completion_ns"] < 1.1 * get_wire_time_ns(1e7, 400)


@pytest.mark.parametrize("plane_count", [4, 18])
@pytest.mark.parametrize("stack", ["spray/ndp", "spray/uec", "reps/uec"])
def test_one_flow_fills_every_plane(stack, plane_count):
    options = {"topology": create_planes(2, plane_count), "link": "100Gbps", "latency": "1us"}
    summary = rascnet.run(**options, stack=stack, workload=ONE_FLOW).summary
    assert summary["completion_ns"] < get_wire_time_ns(1e7, 100 * plane_count) + 3 * NS_PER_US


@pytest.mark.parametrize("stack", ["spray/ndp", "reps/uec"])
def test_one_flow_fills_unequal_planes(stack):
    graph = create_fabric((0, 2, 100), (1, 2, 100), (0, 3, 400), (1, 3, 400))
    summary = rascnet.run(topology=graph, latency="1us", stack=stack, workload=ONE_FLOW).summary
    assert summary["completion_ns"] < 1.05 * get_wire_time_ns(1e7, 500)


def test_storage_between_torus_neighbours_matches_a_single_link():
    workload = "storage:clients=0,servers=1,size=128KiB,operations=500"
    torus, star = (
        rascnet.run(topology=topology, stack="tcp", workload=workload).summary["classes"]["storage"]
        for topology in ("torus:4x4x4", "star:2")
    )
    assert torus["drops"] == 0
    assert torus["latency_ns"]["p99"] == pytest.approx(star["latency_ns"]["p99"], rel=0.05)


def test_busy_port_does_not_block_the_other_ports():
    flows = [*(create_flow(0, 1, 100) for _ in range(30)), create_flow(0, 3, 100)]
    result = simulate("torus:4", *flows, queue="2p")
    assert result.summary["drops"] == 0
    assert (max(get_fcts_us(result)), get_fcts_us(result)[-1]) == (3001, 101)


def test_weights_and_priorities_apply_at_each_port_of_a_host():
    flows = (
        create_flow(0, 1, 300, weight=3),
        create_flow(0, 1, 300),
        create_flow(0, 1, 50, priority=1),
        create_flow(0, 3, 9),
    )
    assert get_fcts_us(simulate("torus:4", *flows)) == pytest.approx([401, 601, 651, 10], abs=2)
