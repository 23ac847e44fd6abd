"""Throughput limits, against closed forms and against the packet engine's link counters."""

import numpy as np
import pytest
from helpers import SIMPLE_OPTIONS, create_flow

import rascnet
from rascnet.errors import InputError
from rascnet.maxmin.channel_load import compute_link_loads
from rascnet.routing.spray import Spray
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.scenario.throughput_limits import compute_pattern_limit, compute_scenario_limit
from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import LinkDefaults
from rascnet.workload.matrix import ANY_HOST, TrafficMatrix


def build_fabric(spec):
    return build_topology(spec, LinkDefaults(10**10, 10**6))


def resolve_options(**options):
    return resolve_scenario(load_scenario(None, SIMPLE_OPTIONS | options))


@pytest.mark.parametrize(
    ("routing", "pattern", "limit"),
    [
        ("spray", "uniform", 63 / 64),
        ("spray", "tornado", 1 / 3),
        ("spray", "complement", 16 / 45),
        ("spray", "neighbour", 4),
        ("spray", "all-to-all", 63 / 64),
        ("ecmp", "uniform", 63 / 64),
        ("vlb", "uniform", 1 / 2),
        ("vlb", "tornado", 1 / 2),
        ("vlb+", "complement", 1 / 2),
    ],
)
def test_limits_on_8x8_torus_match_closed_forms(routing, pattern, limit):
    assert compute_pattern_limit(build_fabric("torus:8x8"), routing, pattern) == pytest.approx(
        limit, rel=1e-11
    )


def test_incast_is_limited_by_last_link():
    assert compute_pattern_limit(build_fabric("mesh:5"), "spray", "incast") == pytest.approx(1 / 4)
    assert compute_pattern_limit(build_fabric("mesh:5"), "spray", "incast:to=2") == pytest.approx(
        1 / 2
    )


@pytest.mark.parametrize("spec", ["torus:4x3x2", "mesh:4x3", "fat-tree:k=4"])
@pytest.mark.parametrize("stride", [1, 2])
def test_per_destination_loads_equal_per_pair_loads(spec, stride):
    routes = Routes(build_fabric(spec))
    hosts = np.arange(routes.topology.host_count)[::stride]
    arguments = (
        routes,
        Spray().get_link_fractions(routes),
        TrafficMatrix.from_weights(hosts, hosts, ANY_HOST),
        1e9,
    )
    assert compute_link_loads(*arguments, sprays=True) == pytest.approx(
        compute_link_loads(*arguments)
    )


def test_scenario_limit_uses_hashed_paths():
    options = {"topology": "torus:4x4", "workload": "permutation:size=1p", "seed": 5}
    max_link_packets = rascnet.run(**SIMPLE_OPTIONS | options).links["packets"].max()
    assert max_link_packets > 1
    assert compute_scenario_limit(resolve_options(**options)) == pytest.approx(1 / max_link_packets)


def test_scenario_limit_weights_flows_by_size():
    flows = [create_flow(0, 2, 30), create_flow(1, 2, 10)]
    assert compute_scenario_limit(
        resolve_options(topology="mesh:3", workload=flows)
    ) == pytest.approx(1 / 2)
    assert (
        compute_scenario_limit(resolve_options(topology="mesh:3", workload="permutation:load=0"))
        is None
    )


def test_unknown_pattern_is_rejected_with_suggestion():
    with pytest.raises(InputError, match='Did you mean "tornado"'):
        compute_pattern_limit(build_fabric("torus:4"), "spray", "tornadoe")
