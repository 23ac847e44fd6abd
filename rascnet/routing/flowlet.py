"""Flowlet switching, as in LetFlow (Vanini and others, 2017), decided at the source."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import Connection, Packet, Stack
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.specs import option
from rascnet.units import Picoseconds


class FlowletState(Struct):
    label: I32


class FlowletTable(Struct):
    flowlets: Span[FlowletState]
    gap_ps: int


@ROUTINGS.add("flowlet")
class Flowlet(Routing):
    """A flow uses one shortest path, and selects a new one at random after each idle gap.

    It reorders packets only if path delays differ by more than the gap. A flow that is never idle
    keeps its path.
    """

    preserves_order: ClassVar[bool] = True

    gap: Picoseconds = option("50us", "The idle time that ends a flowlet")

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing, stack.route = FlowletTable(gap_ps=self.gap), route_packet
        stack.is_single_path = True
        engine.connection_pool.attach(stack.routing, "flowlets")


@kernel
def route_packet(table: FlowletTable, connection: Connection, packet: Packet) -> None:
    flowlet = table.flowlets[connection.slot]
    if connection.sent == 0:
        flowlet.label = connection.label
    elif packet.sent_ps - connection.last_sent_ps > table.gap_ps:
        flowlet.label = packet.label
    packet.label = flowlet.label
