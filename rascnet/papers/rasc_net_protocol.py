"""RASC-NET results that follow from routing and water-filling alone, without simulating packets."""

import numpy as np

from rascnet.engine.flows import get_flow_key
from rascnet.engine.records import DATA, Connection, Packet, Stack
from rascnet.engine.state import Engine
from rascnet.jit import Span, noinline_kernel, zeros
from rascnet.routing.base import ROUTINGS
from rascnet.runtime.rng import hash64
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario
from rascnet.scenario.fluid_builder import load_fluid_engine
from rascnet.specs import Spec
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import Topology

_FLOW_COUNT = 2000


def estimate_packets_to_visit_all(topology: Topology, routing: str) -> float:
    """Return the mean packet count per flow until `routing` has used every host as a waypoint."""
    stack, last_flow_by_host = Stack(), zeros(int, topology.host_count)
    ROUTINGS.create(Spec.parse(routing)).install(stack, Engine(Routes(topology), 0, 0))
    connection, packet = Connection(), Packet(kind=DATA)
    flows = range(1, _FLOW_COUNT + 1)
    counts = [
        _count_packets_to_visit_all(stack, connection, packet, flow, last_flow_by_host)
        for flow in flows
    ]
    return float(np.mean(counts))


@noinline_kernel
def _count_packets_to_visit_all(
    stack: Stack, connection: Connection, packet: Packet, flow: int, last_flow_by_host: Span[int]
) -> int:
    connection.key, connection.sent, visited_count = get_flow_key(1, flow), 0, 0
    while visited_count < len(last_flow_by_host):
        packet.identity = hash64(connection.key, connection.sent)
        stack.route(stack.routing, connection, packet)
        connection.sent += 1
        visited_count += last_flow_by_host[packet.waypoint] != flow
        last_flow_by_host[packet.waypoint] = flow
    return connection.sent


def compute_first_bottleneck_fraction(scenario: Scenario) -> float:
    """Return the fraction of flows on the first saturated link. All must start at time 0."""
    _, simulation = load_fluid_engine(resolve_scenario(scenario))
    while simulation.advance(0):
        pass
    return simulation.engine.transfers.filling.first_round_flow_count / len(simulation.flows)
