"""Lattices with and without `hosts=`: axes, forwarding tables, routings and patterns."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_rejected, create_flow, get_fcts_us, simulate

from rascnet.jit import as_array
from rascnet.maxmin.channel_load import compute_link_loads
from rascnet.scenario.stacks import parse_stack
from rascnet.scenario.throughput_limits import compute_pattern_limit
from rascnet.specs import Spec
from rascnet.topology.axes import find_grid_axes
from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import NO_AXIS, LinkDefaults
from rascnet.workload.base import WorkloadContext
from rascnet.workload.generators.patterns import create_pattern
from rascnet.workload.matrix import TrafficMatrix


def build_from_spec(spec):
    return build_topology(spec, LinkDefaults(10**10, 10**6))


def list_next_hops(routes, node, target):
    nodes, sets = as_array(routes.nodes), as_array(routes.sets)
    start = as_array(routes.table)[nodes["row"][node] + nodes["column"][target]]
    if nodes["gateway"][target] == node:
        start = nodes["last_hop"][target]
    ports = nodes["first_port"][node] + sets[start + 1 : start + 1 + sets[start]]
    return sorted(as_array(routes.peers)[ports].tolist())


def get_destinations(spec, pattern):
    topology = build_from_spec(spec)
    context = WorkloadContext(
        topology, np.arange(topology.host_count), np.random.default_rng(0), 0, 0
    )
    matrix = create_pattern(Spec(pattern)).build_matrix(context)
    return sorted(zip(matrix.src.tolist(), matrix.dst.tolist(), strict=True))


@pytest.mark.parametrize("hosts", [0, 2])
@pytest.mark.parametrize(
    ("spec", "axis_count", "wraps"),
    [
        ("torus:2x3x4", 3, True),
        ("mesh:3x2", 2, False),
        ("twisted-torus:3x6", 2, True),
        ("twisted-torus:8x4x4", 3, True),
        ("hypercube:3", 3, False),
        ("hyperx:3x4", 2, False),
    ],
)
def test_link_axis_matches_cable_category(spec, axis_count, wraps, hosts):
    # Axis a has a rate of a + 2 Gb/s, and host links have 1 Gb/s.
    rates = "+".join(f"{axis + 2}Gbps" for axis in range(NO_AXIS if hosts else 0, axis_count))
    topology = build_from_spec(f"{spec},hosts={hosts},rate={rates}")

    axes = find_grid_axes(topology)

    assert axes.wraps == wraps
    assert (axes.axis_of_link + 2).tolist() == (topology.rate_bps // 10**9).tolist()
    is_within_point = axes.point_of_node[topology.link_src] == axes.point_of_node[topology.link_dst]
    assert (is_within_point == (axes.axis_of_link == NO_AXIS)).all()


def test_inter_rack_links_are_on_last_axis():
    axes = find_grid_axes(build_from_spec("torus:3x4,hosts=2,racks=2,rack_cables=5"))
    assert np.bincount(axes.axis_of_link + 1).tolist() == [96, 48, 48, 10]


@pytest.mark.parametrize("spec", ["fat-tree:4", "torus:3x3,racks=2,join=switches"])
def test_fabric_with_nodes_outside_lattice_has_no_axes(spec):
    assert find_grid_axes(build_from_spec(spec)) is None
    message = assert_rejected("run", "-t", spec, "-s", "vlb/udp:legs=dor")
    assert "vlb with legs=dor needs a fabric with axes" in message


@pytest.mark.parametrize("spec", ["torus:4x3,hosts=2", "torus:2x2,hosts=1", "mesh:3x2x2,hosts=3"])
def test_offset_table_of_switch_grid_matches_search(spec):
    topology = build_from_spec(spec)
    by_offset, by_search = Routes(topology), Routes(replace(topology, switch_grid=None))
    for node, target in np.ndindex(topology.node_count, topology.node_count):
        assert list_next_hops(by_offset, node, target) == list_next_hops(by_search, node, target)


@pytest.mark.parametrize("routing", ["dor", "wlb", "vlb:legs=dor", "vlb", "spray"])
@pytest.mark.parametrize("lattice", ["torus:4x5", "mesh:4x3"])
def test_two_hosts_per_switch_halve_throughput_limit(lattice, routing):
    direct, switched = build_from_spec(lattice), build_from_spec(f"{lattice},hosts=2")
    expected = compute_pattern_limit(direct, routing, "complement") / 2
    assert compute_pattern_limit(switched, routing, "complement") == pytest.approx(expected)


@pytest.mark.parametrize("routing", ["vlb", "vlb+"])
@pytest.mark.parametrize("spec", ["mesh:8x8", "mesh:8x8,hosts=1"])
def test_vlb_with_dor_legs_reaches_half_of_mesh_capacity(spec, routing):
    limit = compute_pattern_limit(build_from_spec(spec), f"{routing}:legs=dor", "complement")
    assert limit == pytest.approx(0.25)


@pytest.mark.parametrize("stack", ["vlb+/udp:legs=dor", "wlb/udp", "dor/udp"])
def test_link_traffic_on_switch_grid_matches_link_fractions(stack):
    spec, packet_count = "torus:5x3,hosts=2", 3000
    routes = Routes(build_from_spec(spec))
    weights = parse_stack(stack, 1250).routing.get_link_fractions(routes)
    matrix = TrafficMatrix.from_weights(np.arange(30), [1], [14])
    fractions = compute_link_loads(routes, weights, matrix, 1e9)

    links = simulate(spec, create_flow(1, 14, packet_count), stack=stack).links

    measured = {(src, dst): count for src, dst, count in links["src", "dst", "packets"].rows()}
    ends = zip(routes.topology.link_src.tolist(), routes.topology.link_dst.tolist(), strict=True)
    # The standard deviation of a fraction of 3,000 packets is at most 0.01.
    assert [measured.get(each, 0) / packet_count for each in ends] == pytest.approx(
        fractions, abs=0.04
    )


@pytest.mark.parametrize("stack", ["dor/udp", "wlb/udp"])
def test_switch_grid_routes_around_failed_link(stack):
    flow = create_flow(0, 1, 1, start="1ms")
    result = simulate("torus:4,hosts=1", flow, stack=stack, fail=["link:4-5,at=0s"])
    assert get_fcts_us(result) == [10]


def test_hosts_of_one_switch_are_two_hops_apart():
    result = simulate("mesh:3x3,hosts=2", create_flow(8, 9, 1), stack="wlb/udp")
    assert get_fcts_us(result) == [4]


@pytest.mark.parametrize("pattern", ["tornado", "transpose", "neighbour"])
@pytest.mark.parametrize("lattice", ["torus:5x4", "mesh:3x3"])
def test_patterns_map_switches_and_keep_host_index(lattice, pattern):
    expected = [
        (3 * src + index, 3 * dst + index)
        for src, dst in get_destinations(lattice, pattern)
        for index in range(3)
    ]
    assert get_destinations(f"{lattice},hosts=3", pattern) == sorted(expected)


@pytest.mark.parametrize(
    ("pattern", "permute"),
    [
        ("shuffle", lambda bits: bits[1:] + bits[0]),
        ("bit-reverse", lambda bits: bits[::-1]),
        ("complement", lambda bits: bits.translate(str.maketrans("01", "10"))),
        ("transpose", lambda bits: bits[3:] + bits[:3]),
    ],
)
def test_bit_patterns_match_definitions(pattern, permute):
    pairs = [(src, int(permute(f"{src:06b}"), 2)) for src in range(64)]
    expected = [(src, dst) for src, dst in pairs if src != dst]
    assert get_destinations("torus:8x8,hosts=1", pattern) == expected


def test_bit_patterns_require_power_of_two():
    message = assert_rejected("run", "-t", "torus:3x4", "-w", "shuffle")
    assert "power of 2, got 12" in message
