"""Minimal adaptive routing."""

from rascnet.engine.api import Engine, get_backlog_ps
from rascnet.engine.records import Packet, Stack
from rascnet.jit import kernel, select
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.runtime.rng import fast_hash64, uniform_int
from rascnet.topology.forwarding_table import get_shortest_path_ports


@ROUTINGS.add("adaptive")
class Adaptive(Routing):
    """At each hop, each packet takes the shortest-path port with the shortest queue.

    It uses local queues only, so it cannot avoid downstream congestion. It reorders packets.
    """

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing, stack.route_at_hop = engine, select_least_loaded_port


@kernel
def select_least_loaded_port(engine: Engine, packet: Packet, now_ps: int) -> None:
    """Set `packet.port` to the least backlogged port. A random start index breaks ties."""
    node = engine.routes.nodes[packet.node]
    choices = get_shortest_path_ports(engine.routes, packet.node, packet.waypoint)
    index = uniform_int(fast_hash64(node.salt, packet.identity << 20), len(choices))
    min_backlog_ps = 1 << 62
    for _ in range(len(choices)):
        port = node.first_port + choices[index]
        backlog_ps = get_backlog_ps(engine, port, now_ps)
        packet.port = select(backlog_ps < min_backlog_ps, port, packet.port)
        min_backlog_ps = min(backlog_ps, min_backlog_ps)
        index = select(index + 1 < len(choices), index + 1, 0)
