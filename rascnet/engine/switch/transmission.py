"""The two ways in which a packet leaves a port: transmission and drop."""

from rascnet.engine.events.calendar_queue import free_packet, schedule_event
from rascnet.engine.events.timer_kinds import DROP_NOTICE
from rascnet.engine.network import Port
from rascnet.engine.notices import send_notice
from rascnet.engine.paths import get_node_delay_ps, select_output_port
from rascnet.engine.records import TRACED, Packet
from rascnet.engine.state import (
    Engine,
)
from rascnet.engine.tracing import record_packet
from rascnet.jit import kernel, noinline_kernel, unlikely


@kernel
def transmit_packet(engine: Engine, port: Port, packet: Packet, departure_ps: int) -> None:
    """Count `packet`, route it at the peer node, and schedule its arrival there."""
    port.busy_until_ps = departure_ps
    port.bytes += packet.size
    port.packets += 1
    packet.node, packet.ingress = port.peer, port.peer_ingress
    packet.hop_count += 1
    select_output_port(engine, packet)
    arrival_ps = departure_ps + port.latency_ps
    if unlikely(engine.has_node_delays):
        arrival_ps += get_node_delay_ps(engine, port, packet)
    schedule_event(engine.calendar, packet, arrival_ps)


@noinline_kernel
def drop_packet(engine: Engine, packet: Packet) -> None:
    if packet.flags & TRACED:
        record_packet(engine, packet, engine.calendar.now_ps, True)
    engine.port_counts[packet.port].drops += 1
    send_notice(engine, packet, DROP_NOTICE)
    free_packet(engine.calendar, packet)
