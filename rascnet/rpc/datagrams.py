"""Connectionless transport for single-packet operations, and for all operations under `udp`.

A message is sent at line rate without ACKs, so the limit on outstanding operations is the only flow
control. The sender is an oracle: after a timeout it retransmits exactly the dropped packets.
"""

from rascnet.engine.reassembly import find_missing_packet
from rascnet.engine.records import NEVER, Connection, Packet
from rascnet.jit import kernel
from rascnet.rpc.records import RpcState

_MAX_BACKOFF_EXPONENT = 6


@kernel
def open_datagram(state: RpcState, connection: Connection, now_ps: int) -> None:
    state.datagrams[connection.slot].next_seq = 0


@kernel
def send_datagram_packet(
    state: RpcState, connection: Connection, packet: Packet, now_ps: int
) -> bool:
    engine, datagram = state.engine, state.datagrams[connection.slot]
    packet.seq, datagram.sent_ps = datagram.next_seq, now_ps
    datagram.next_seq += 1
    if connection.timeout_count and datagram.next_seq < connection.packet_count:
        receiver = engine.receivers[connection.slot]
        datagram.next_seq = find_missing_packet(engine, receiver, datagram.next_seq)
    if datagram.next_seq == connection.packet_count:
        connection.ready_ps = NEVER
    return True


@kernel
def on_idle(state: RpcState, connection: Connection, now_ps: int) -> None:
    """Arm the retransmission timer of `connection` only if a packet was lost."""
    engine = state.engine
    if engine.receivers[connection.slot].next_expected_seq < connection.packet_count:
        timeout_ps = state.clients[engine.flows[connection.flow].client_index].timeout_ps
        backed_off_ps = timeout_ps << min(connection.timeout_count, _MAX_BACKOFF_EXPONENT)
        connection.deadline_ps = state.datagrams[connection.slot].sent_ps + backed_off_ps


@kernel
def on_timeout(state: RpcState, connection: Connection, now_ps: int) -> None:
    connection.timeout_count += 1
    receiver = state.engine.receivers[connection.slot]
    state.datagrams[connection.slot].next_seq = receiver.next_expected_seq
    connection.ready_ps = now_ps
