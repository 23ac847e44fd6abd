"""Per-link routing costs and loss probabilities, from their source to the routing tables."""

import itertools
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from helpers import cli, cli_json, create_flow, get_fcts_us, list_paths, simulate

from rascnet.errors import InputError
from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.metrics.summary import summarize_hops
from rascnet.topology.model import LinkDefaults

DEFAULTS = LinkDefaults(10**10, 10**5)
# From router 0 to router 1 the direct link takes 9 cycles, and the path through router 2 takes 2.
ASYMMETRIC_ANYNET = "router 0 node 0 router 1 9 router 2\nrouter 1 node 1 router 2\n"


def write_topology(directory, text):
    path = directory / "topology.txt"
    path.write_text(text)
    return f"file:{path}"


def build_from_text(directory, text, options=""):
    return build_topology(write_topology(directory, text) + options, DEFAULTS)


def format_ns3_star(error_rate):
    return f"3 1 2\n2\n0 2 10Gbps 1us 0\n1 2 10Gbps 1us {error_rate}\n"


def format_simai_servers():
    """Return two servers of two GPUs, with NVSwitches 6 and 5 and one network switch, 4."""
    nvlinks = [f"{gpu} {6 - gpu // 2} 100Gbps 1us 0" for gpu in range(4)]
    nic_links = [f"{gpu} 4 10Gbps 1us 0" for gpu in range(4)]
    return "\n".join(["7 2 2 1 8 A100", "6 5 4", *nic_links, *nvlinks])


def list_expected_paths(topology, is_up, src, dst):
    """Return networkx's least-cost paths that have the fewest hops."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(topology.node_count))
    links = np.stack([topology.link_src, topology.link_dst, topology.route_cost], axis=1)
    for tail, head, cost in links[is_up].tolist():
        if tail == src or tail >= topology.host_count or topology.hosts_forward:
            graph.add_edge(tail, head, weight=cost)
    if not nx.has_path(graph, src, dst):
        return set()
    paths = list(nx.all_shortest_paths(graph, src, dst, "weight"))
    return {tuple(path) for path in paths if len(path) == min(map(len, paths))}


def get_used_links(result):
    return set(result.links.filter(result.links["packets"] > 0).select("src", "dst").rows())


def test_ns3_error_rate_is_loss_probability_in_both_directions(tmp_path):
    assert build_from_text(tmp_path, format_ns3_star(0.25)).loss.tolist() == [0, 0, 0.25, 0.25]
    assert build_from_text(tmp_path, format_ns3_star(0.0)).loss is None


def test_rack_copies_keep_loss_and_inter_rack_links_are_lossless(tmp_path):
    topology = build_from_text(tmp_path, format_ns3_star(0.25), ",racks=2,rack_cables=1")

    assert topology.loss.tolist() == [0, 0, 0.25, 0.25] * 2 + [0, 0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("host_count", "hosts_forward"), [(14, True), (5, False)])
def test_routes_match_networkx_with_random_costs_and_failures(seed, host_count, hosts_forward):
    rng = np.random.default_rng(seed)
    graph = build_topology(f"jellyfish:14,degree=4,hosts=0,seed={seed}", DEFAULTS)
    costs = rng.integers(1, 5, 2 * graph.cable_count)
    topology = replace(graph, host_count=host_count, hosts_forward=hosts_forward, route_cost=costs)
    routes = Routes(topology)

    for failure_probability in (0, 0.3):
        is_up = np.repeat(rng.random(topology.cable_count) >= failure_probability, 2)
        routes.reroute(is_up)

        for src, dst in itertools.permutations(range(host_count), 2):
            assert list_paths(routes, src, dst) == list_expected_paths(topology, is_up, src, dst)


@pytest.mark.parametrize(
    ("spec", "costs"), [("star:2", [1, 0, 1, 1]), ("star:2", [1, 1]), ("mesh:3", [1, 2, 1, 2])]
)
def test_invalid_route_costs_are_rejected(spec, costs):
    with pytest.raises(InputError, match="route_cost"):
        replace(build_topology(spec, DEFAULTS), route_cost=np.array(costs))


@pytest.mark.parametrize("options", ["", ",groups=5", ",groups=4", ",racks=2"])
def test_dragonfly_paths_are_local_global_local(options):
    topology = build_topology(f"dragonfly:p=1,a=4,h=2{options}", DEFAULTS)
    routes, groups = Routes(topology), topology.group_of_node

    for src, dst in itertools.permutations(range(topology.host_count // topology.rack_count), 2):
        paths = list_paths(routes, src, dst)
        assert paths
        for path in paths:
            switch_groups, switch_counts = np.unique(groups[list(path[1:-1])], return_counts=True)
            assert set(switch_groups) == {groups[src], groups[dst]}
            assert switch_counts.max() <= 2


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
def test_balanced_dragonfly_has_full_uniform_throughput(routing):
    spec = "dragonfly:p=4,a=8,h=4"

    report = cli_json("topology", spec, "--routing", routing, "--traffic", "uniform")

    assert report["throughput"] == pytest.approx(1.0)


def test_dragonfly_mean_hops_match_closed_form():
    # Of the 71 other hosts, 1 is on the same switch, 6 are in the same group and 64 are in others.
    # A path between groups has each of its two local links with probability 3/4.
    expected_hops = (1 * 2 + 6 * 3 + 64 * (3 + 2 * 3 / 4)) / 71

    metrics = summarize_hops(build_topology("dragonfly:p=2,a=4,h=2", DEFAULTS))

    assert (metrics["diameter"], metrics["mean_hops"]) == (5, pytest.approx(expected_hops))


def test_dragonfly_flow_uses_two_global_links_after_its_own_fails():
    # The switches of the first two groups are 6, 7 and 8, 9. Hosts 0 and 2 are on 6 and 8.
    spec = "dragonfly:p=1,a=2,h=1"

    intact = simulate(spec, create_flow(0, 2, 1))
    degraded = simulate(spec, create_flow(0, 2, 1), fail="link:6-8")

    assert (intact.summary["mean_hops"], degraded.summary["mean_hops"]) == (3, 7)


@pytest.mark.parametrize("routing", ["ecmp", "spray", "adaptive"])
def test_simai_traffic_uses_nvswitch_only_inside_a_server(tmp_path, routing):
    spec = write_topology(tmp_path, format_simai_servers())
    flows = create_flow(0, 1, 20), create_flow(3, 2, 20), create_flow(1, 2, 20)

    result = simulate(spec, *flows, stack=f"{routing}/udp")

    assert get_used_links(result) == {(0, 6), (6, 1), (3, 5), (5, 2), (1, 4), (4, 2)}


def test_simai_traffic_uses_nic_after_nvlink_failure(tmp_path):
    spec = write_topology(tmp_path, format_simai_servers())

    assert get_used_links(simulate(spec, create_flow(0, 1, 5), fail="link:0-6")) == {(0, 4), (4, 1)}


def test_anynet_routes_minimise_latency_in_each_direction(tmp_path):
    spec = write_topology(tmp_path, ASYMMETRIC_ANYNET)

    result = simulate(spec, create_flow(0, 1, 1), create_flow(1, 0, 1), stack="spray/udp")

    assert result.flows["mean_hops"].to_list() == [4, 3]
    assert get_fcts_us(result) == [8, 6]  # Each hop takes 1 us to serialise and 1 us to propagate.
    assert result.flows["ideal_ns"].to_list() == [8000, 6000]


def test_round_trip_estimate_follows_the_return_route(tmp_path):
    # Data take 2 cycles between the routers and ACKs take 5,000, which exceeds the minimum RTO.
    text = "router 0 node 0 router 1 2\nrouter 1 node 1 router 0 9000 router 2 4999\n"
    spec = write_topology(tmp_path, text + "router 2 router 0\nrouter 0 router 2 9000\n")

    summary = simulate(spec, create_flow(0, 1, 50), stack="spray/tcp").summary

    assert (summary["finished"], summary["retransmits"]) == (1, 0)


@pytest.mark.parametrize("suffix", ["csv", "graphml"])
def test_export_warns_of_omitted_costs_and_error_rates(tmp_path, caplog, suffix):
    output_path = tmp_path / f"export.{suffix}"

    cli("topology", "fat-tree:4", "-o", output_path)
    assert "omits" not in caplog.text
    cli("topology", "dragonfly", "-o", output_path)
    assert "omits route costs" in caplog.text
    cli("topology", write_topology(tmp_path, format_ns3_star(0.5)), "-o", output_path)
    assert "omits link error rates" in caplog.text


@pytest.mark.parametrize(
    ("spec", "sources", "dst", "expected_hops"),
    [
        pytest.param("dragonfly:p=4,a=4,h=2", (1, 2, 3), 0, 2, id="same switch"),
        pytest.param("dragonfly:p=4,a=4,h=2", (4, 5, 6), 0, 3, id="same group"),
        pytest.param("fat-tree:k=6", (1, 2), 0, 2, id="same leaf"),
        pytest.param("hyperx:4,hosts=3", (1, 2), 0, 2, id="same router"),
        pytest.param("mesh:7", (3, 3), 5, 2, id="every detour loops"),
    ],
)
def test_ugal_stays_minimal_where_no_detour_applies(spec, sources, dst, expected_hops):
    flows = [create_flow(src, dst, 100) for src in sources]

    result = simulate(spec, *flows, stack="ugal/udp:rate=20Gbps", queue="unlimited")

    assert result.summary["mean_hops"] == expected_hops


def test_ugal_stays_minimal_between_dual_homed_hosts_on_one_switch():
    graph = nx.Graph(itertools.product(range(4), (4, 5)))
    graph.add_edge(4, 5)
    nx.set_node_attributes(graph, {4: "switch", 5: "switch"}, "kind")
    flows = [create_flow(src, 0, 100) for src in (1, 2, 3)]

    assert simulate(graph, *flows, stack="ugal/udp", queue="unlimited").summary["mean_hops"] == 2


def test_ugal_outperforms_minimal_routing_on_adversarial_dragonfly_traffic():
    # All 8 hosts of group 0 send to group 1, so minimal routing needs 8 x 200 us on one link.
    flows = [create_flow(src, src + 8, 200) for src in range(8)]

    minimal_us, ugal_us = (
        max(get_fcts_us(simulate("dragonfly", *flows, stack=f"{routing}/udp", queue="unlimited")))
        for routing in ("spray", "ugal")
    )

    assert minimal_us > 1600
    assert ugal_us < 0.6 * minimal_us
