"""Datagrams at a fixed rate."""

from typing import Any, ClassVar

import numpy as np

from rascnet.engine.api import Simulation
from rascnet.engine.records import NEVER, Connection, Packet, Stack
from rascnet.fluid.model import FluidModel
from rascnet.jit import Span, Struct, kernel, to_span
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS, Transport
from rascnet.units import BitsPerSecond


class UdpState(Struct):
    host_rates_bps: Span[float]


@TRANSPORTS.add("udp")
class Udp(Transport):
    """No congestion control and no loss recovery: a flow that loses a packet never finishes."""

    is_open_loop: ClassVar[bool] = True
    rate: BitsPerSecond | None = option(None, "Each flow's sending rate; by default, its link's")

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(
            is_responsive=False, rate_bps=self.rate, has_acks=False, option_names=("rate",)
        )

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        link_bps = simulation.routes.topology.get_host_rates_bps()
        rates_bps = np.full_like(link_bps, self.rate) if self.rate else link_bps
        stack.transport = UdpState(host_rates_bps=to_span(float, rates_bps))
        stack.on_open, stack.send_packet, stack.is_unreliable = on_open, send_packet, True
        stack.sends_datagrams = True
        return {}


@kernel
def on_open(state: UdpState, connection: Connection, now_ps: int) -> None:
    rate_bps = state.host_rates_bps[connection.src]
    connection.demand_bps = (
        min(connection.demand_bps, rate_bps) if connection.demand_bps else rate_bps
    )


@kernel
def send_packet(_: Struct, connection: Connection, packet: Packet, now_ps: int) -> bool:
    packet.seq = connection.sent
    if packet.seq == connection.packet_count - 1:
        connection.ready_ps = NEVER
    return True
