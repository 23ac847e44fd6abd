"""The RASC-NET paper's bound on what any rate control can do.

Its sender is an oracle: by definition it sees the receiver's state with no delay.
"""

from typing import Any, ClassVar

from rascnet.engine.api import (
    Engine,
    Simulation,
    find_missing_packet,
    get_connection,
    get_receiver,
    reschedule_connection,
)
from rascnet.engine.records import (
    MAX_WINDOW_PACKETS,
    NEVER,
    UNBOUNDED,
    Connection,
    Packet,
    Receiver,
    Stack,
)
from rascnet.fluid.model import FluidModel
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.routing.base import Routing
from rascnet.transport.base import TRANSPORTS, Transport

_MAX_DOUBLINGS = 10


class Oracle(Struct):
    engine: Engine
    next_seq: Span[I32]


@TRANSPORTS.add("ideal")
class Ideal(Transport):
    """No rate control: each port serves unbounded per-flow queues in round-robin order.

    No real switch has such buffers, and each queued packet takes simulator memory. There are no
    ACKs: one RTT after a flow's last packet, the sender retransmits exactly the lost packets.
    """

    queue_per_flow: ClassVar[bool] = True
    is_open_loop: ClassVar[bool] = True

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(has_acks=False)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        simulation.merge_partitions("the ideal transport sees its receiver with no delay")
        stack.transport, stack.packet_flags = Oracle(engine=simulation.engine), UNBOUNDED
        simulation.engine.connection_pool.attach(stack.transport, "next_seq")
        stack.on_open, stack.on_message, stack.send_packet = on_open, update_ready_time, send_packet
        stack.receive_packet, stack.on_idle, stack.on_timeout = receive_packet, on_idle, on_timeout
        return {}


@kernel
def on_open(oracle: Oracle, connection: Connection, now_ps: int) -> None:
    oracle.next_seq[connection.slot] = 0


@kernel
def update_ready_time(oracle: Oracle, connection: Connection, now_ps: int) -> None:
    window_end = get_receiver(oracle.engine, connection.slot).next_expected_seq + MAX_WINDOW_PACKETS
    has_data = oracle.next_seq[connection.slot] < min(connection.packet_count, window_end)
    connection.ready_ps = now_ps if has_data else NEVER


@kernel
def send_packet(oracle: Oracle, connection: Connection, packet: Packet, now_ps: int) -> bool:
    packet.seq = oracle.next_seq[connection.slot]
    next_seq = packet.seq + 1
    if connection.timeout_count:
        receiver = get_receiver(oracle.engine, connection.slot)
        next_seq = find_missing_packet(oracle.engine, receiver, next_seq)
    oracle.next_seq[connection.slot] = next_seq
    update_ready_time(oracle, connection, now_ps)
    return True


@kernel
def receive_packet(
    oracle: Oracle, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    """Restart a sender that had filled the receiver's reorder buffer."""
    if oracle.next_seq[receiver.slot] > packet.seq + MAX_WINDOW_PACKETS // 2:
        connection = get_connection(oracle.engine, receiver.slot)
        update_ready_time(oracle, connection, now_ps)
        reschedule_connection(oracle.engine, connection, now_ps, True)
    return False


@kernel
def on_idle(oracle: Oracle, connection: Connection, now_ps: int) -> None:
    if get_receiver(oracle.engine, connection.slot).next_expected_seq < connection.packet_count:
        doublings = min(connection.timeout_count, _MAX_DOUBLINGS)
        connection.deadline_ps = now_ps + (connection.round_trip_ps << doublings)


@kernel
def on_timeout(oracle: Oracle, connection: Connection, now_ps: int) -> None:
    connection.timeout_count += 1
    oracle.next_seq[connection.slot] = get_receiver(
        oracle.engine, connection.slot
    ).next_expected_seq
    update_ready_time(oracle, connection, now_ps)
