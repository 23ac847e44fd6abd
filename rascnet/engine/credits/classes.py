"""The VC classes that make routing deadlock-free. A packet's class never decreases in a cycle.

Dimension-order routing uses datelines. On entering a ring, a packet takes the upper class if its
coordinate exceeds its target's, so neither class uses the whole ring. Each leg has its own classes.

Any other routing, on any graph, uses turns. Nodes are ranked by tier and then by index. A packet
moves to the next class whenever it turns from a downward to an upward link, so within a class all
paths go up and then down, and cannot form a cycle.
"""

from rascnet.engine.credit_state import Credits
from rascnet.engine.records import Packet
from rascnet.engine.state import Engine, get_ingress_port, get_ingress_vc
from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports

_UNKNOWN = -1


@kernel
def select_vc_class(engine: Engine, packet: Packet) -> int:
    """Return the class of `packet` on its output port. It may be `class_count` or more."""
    credits = engine.credits
    ingress, output = credits.ports[get_ingress_port(engine, packet)], credits.ports[packet.port]
    is_first_link = packet.hop_count == 0 or ingress.is_host_link
    vc_class = 0 if is_first_link else credits.class_of_vc[get_ingress_vc(engine, packet)]
    if not credits.ring_classes:
        return vc_class + (not is_first_link and ingress.goes_up and output.goes_up)
    first_class = (credits.class_count - credits.ring_classes) * (packet.waypoint == packet.dst)
    if not is_first_link and ingress.axis == output.axis and vc_class >= first_class:
        return vc_class
    return first_class + (
        credits.ring_classes > 1 and _is_above_target(credits, packet, output.axis)
    )


@kernel
def _is_above_target(credits: Credits, packet: Packet, axis: int) -> bool:
    coordinate = credits.coordinates[packet.node * credits.axis_count + axis]
    return coordinate > credits.coordinates[packet.waypoint * credits.axis_count + axis]


class TurnSearch(Struct):
    routes: Routes
    goes_up: Span[bool]
    """Per port."""
    turns_if_rising: Span[I32]
    """Per node, the most turns that remain for a packet that has not just come down."""
    turns_if_falling: Span[I32]
    stack: Span[I32]


@noinline_kernel
def count_max_turns(search: TurnSearch, endpoints: Span[I32]) -> int:
    """Return the most downward-to-upward turns on any shortest path between `endpoints`."""
    max_turns = 0
    for target in endpoints:
        search.turns_if_rising.fill(_UNKNOWN)
        search.turns_if_rising[target] = search.turns_if_falling[target] = 0
        for source in endpoints:
            search.stack[0], depth = source, int(search.turns_if_rising[source] == _UNKNOWN)
            while depth:
                unknown_peer = _count_node_turns(search, search.stack[depth - 1], target)
                search.stack[depth] = unknown_peer
                depth += -1 if unknown_peer == _UNKNOWN else 1
            max_turns = max(max_turns, search.turns_if_rising[source])
    return max_turns


@kernel
def _count_node_turns(search: TurnSearch, node: int, target: int) -> int:
    """Set the turn counts of `node` and return _UNKNOWN, or return a next node with none."""
    routes, rising, falling = search.routes, 0, 0
    for choice in get_shortest_path_ports(routes, node, target):
        port = routes.nodes[node].first_port + choice
        peer, goes_up = routes.peers[port], search.goes_up[port]
        if search.turns_if_rising[peer] == _UNKNOWN:
            return peer
        turns = search.turns_if_rising[peer] if goes_up else search.turns_if_falling[peer]
        rising, falling = max(rising, turns), max(falling, turns + goes_up)
    search.turns_if_rising[node], search.turns_if_falling[node] = rising, falling
    return _UNKNOWN
