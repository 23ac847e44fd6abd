"""Rail-optimised and multi-plane clusters: their wiring, routes and rates in both engines."""

import itertools

import numpy as np
import pytest
from helpers import assert_rejected, create_flow, list_paths, simulate

from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import LinkDefaults

DEFAULTS = LinkDefaults(10**10, 10**5)


def list_relays(routes, src, dst):
    """Return, for each path from `src` to `dst`, its hop count and the hosts that forward it."""
    host_count = routes.topology.host_count
    return {
        (len(path) - 1, *(node for node in path[1:-1] if node < host_count))
        for path in list_paths(routes, src, dst)
    }


@pytest.mark.parametrize(
    ("spec", "spines_join_rails", "has_relay"),
    [("rails:", True, True), ("rails:relay=false,", True, False), ("multi-plane:", False, True)],
)
def test_each_pair_uses_nvlink_its_rail_or_a_relay_in_the_source_server(
    spec, spines_join_rails, has_relay
):
    routes = Routes(build_topology(f"{spec}servers=5,hosts=3,leaf_servers=2", DEFAULTS))

    for src, dst in itertools.permutations(range(15), 2):
        rail_hops = 2 if src // 6 == dst // 6 else 4
        if src // 3 == dst // 3:
            assert list_paths(routes, src, dst) == {(src, 15 + src // 3, dst)}
        elif src % 3 == dst % 3:
            assert list_relays(routes, src, dst) == {(rail_hops,)}
        elif has_relay and (rail_hops == 2 or not spines_join_rails):
            assert list_relays(routes, src, dst) == {(rail_hops + 2, src // 3 * 3 + dst % 3)}
        else:
            assert list_relays(routes, src, dst) == {(4,)}


def test_destination_server_relays_after_the_destination_nic_fails():
    topology = build_topology("rails:servers=2,hosts=2,spines=0", DEFAULTS)
    routes = Routes(topology)

    routes.reroute(~(topology.ends == [3, 7]).all(axis=1).repeat(2))

    assert list_relays(routes, 0, 3) == {(4, 2)}


@pytest.mark.parametrize(
    ("spec", "switch_count", "cable_count"),
    [
        ("rails:1", 1, 8),
        ("rails:4", 4 + 8 + 4, 32 + 32 + 8 * 4),
        ("rails:4,rails=1,leaf_servers=2", 4 + 2 + 16, 32 + 32 + 2 * 16),
        ("multi-plane:4", 4 + 8, 32 + 32),
        ("multi-plane:4,hosts=1,ports=3,leaf_servers=2", 3 * (2 + 2), 12 + 6 * 2),
    ],
)
def test_switch_and_cable_counts(spec, switch_count, cable_count):
    topology = build_topology(spec, DEFAULTS)

    assert topology.node_count - topology.host_count == switch_count
    assert topology.cable_count == cable_count


def test_servers_are_numbered_across_racks():
    topology = build_topology("rails:2,hosts=2,racks=2", DEFAULTS)

    assert np.array_equal(topology.server_of_host, np.arange(8) // 2)


@pytest.mark.parametrize(
    "options",
    [{"engine": "fluid", "stack": "spray/maxmin"}, {"credits": True, "stack": "spray/udp"}],
)
@pytest.mark.parametrize(
    ("flow_ends", "expected_gbps"),
    [
        ([(0, 1)], 800),
        ([(0, 2)], 100),
        ([(0, 3)], 100),
        ([(0, 2), (1, 3)], 200),
        ([(0, 3), (1, 5)], 100),
    ],
)
def test_total_rate_is_that_of_nvlink_or_of_the_nics_in_use(options, flow_ends, expected_gbps):
    flows = [create_flow(src, dst, 2000) for src, dst in flow_ends]
    topology = "rails:3,hosts=2,rate=800Gbps+100Gbps+100Gbps,latency=10ns"

    result = simulate(topology, *flows, **options)

    total_bits = 8 * sum(flow["bytes"] for flow in flows)
    assert total_bits / result.flows["fct_ns"].max() == pytest.approx(expected_gbps, rel=0.02)


@pytest.mark.parametrize(("stack", "is_warned"), [("vlb/udp", True), ("spray/udp", False)])
def test_detours_through_other_servers_produce_a_warning(stack, is_warned):
    warnings = simulate("rails:2,hosts=2", create_flow(0, 1, 1), stack=stack).summary["warnings"]

    assert any("random GPU" in warning["message"] for warning in warnings) == is_warned


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            "rails:rails=3",
            "rails: must be a multiple of ports=1 and a divisor of hosts x ports = 8",
        ),
        ("rails:64,spines=0", "spines=0 disconnects the leaves of servers=64"),
        ("multi-plane:relay=false", "relay=false leaves no path"),
        ("rails:1000000,hosts=1000", "exceeds the maximum"),
    ],
)
def test_invalid_cluster_is_rejected(spec, expected):
    assert expected in assert_rejected("topology", spec)
