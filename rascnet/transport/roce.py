"""RDMA over Converged Ethernet: a reliable connection on a lossless fabric."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.api import Simulation, summarise_values
from rascnet.engine.records import (
    ACK_NOW,
    MAX_WINDOW_PACKETS,
    NEVER,
    Connection,
    Packet,
    Receiver,
    Stack,
)
from rascnet.jit import I32, Span, Struct, clear_record, kernel, to_span
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS, Transport
from rascnet.transport.defaults import derive_min_rto_ps
from rascnet.units import Packets, Picoseconds

_ACK, _NAK = range(2)
"""The values of an ACK's `transport_tag`."""


class QueuePair(Struct):
    """The sender's state."""

    next_seq: I32
    requested_seq: I32
    """1 + the latest packet that asked for an ACK."""
    window_packets: I32
    """The maximum number of unacknowledged packets."""


class RoceState(Struct):
    queue_pairs: Span[QueuePair]
    nak_seq: Span[I32]
    """The receiver's state: the gap that it last sent a NAK for."""
    ack_every: int
    timeout_ps: Span[int]
    """For each host. Empty if no packet can be lost."""


@TRANSPORTS.add("roce")
class Roce(Transport):
    """Line-rate transmission with go-back-N recovery. PFC handles congestion.

    Pauses spread to flows that do not cause the congestion. It treats reordering as loss.
    """

    is_lossless: ClassVar[bool] = True
    ack_every: Packets | None = option(32, "Data packets per ACK", ge=1, le=1 << 16)
    timeout: Picoseconds | None = option(
        None,
        "The retransmission timeout. By default, the longest delay that queues and "
        "pauses can cause; none if no packet can be lost or reordered",
        gt=0,
    )

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        timeouts_ps = self._derive_timeouts_ps(stack, simulation)
        stack.transport = RoceState(
            ack_every=self.ack_every or 1, timeout_ps=to_span(int, timeouts_ps)
        )
        simulation.engine.connection_pool.attach(stack.transport, "queue_pairs")
        simulation.engine.connection_pool.attach(stack.transport, "nak_seq")
        stack.on_open, stack.on_message, stack.send_packet = on_open, update_ready_time, send_packet
        stack.on_receiver_open, stack.receive_packet = on_receiver_open, receive_packet
        stack.on_ack, stack.on_timeout = on_ack, on_timeout
        stack.needs_pfc = stack.drops_out_of_order = True
        return {"timeout": summarise_values(timeouts_ps)}

    def _derive_timeouts_ps(self, stack: Stack, simulation: Simulation) -> NDArray[np.int64]:
        settings = simulation.settings
        if self.timeout:
            return np.full(simulation.routes.topology.host_count, self.timeout)
        can_overflow = not settings.is_lossless or settings.features.headroom_bytes is not None
        can_drop = can_overflow or simulation.has_lossy_links
        if stack.has_fixed_route and not can_drop:
            return np.zeros(0, np.int64)
        return derive_min_rto_ps(simulation)


@kernel
def on_open(state: RoceState, connection: Connection, now_ps: int) -> None:
    clear_record(state.queue_pairs[connection.slot])
    state.queue_pairs[connection.slot].window_packets = MAX_WINDOW_PACKETS


@kernel
def on_receiver_open(state: RoceState, receiver: Receiver) -> None:
    state.nak_seq[receiver.slot] = -1


@kernel
def send_packet(state: RoceState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    pair = state.queue_pairs[connection.slot]
    packet.seq = pair.next_seq
    pair.next_seq += 1
    update_ready_time(state, connection, now_ps)
    if pair.next_seq % state.ack_every == 0 or connection.ready_ps == NEVER:
        packet.flags |= ACK_NOW
        pair.requested_seq = pair.next_seq
        if connection.deadline_ps == NEVER:
            _restart_timer(state, connection, now_ps)
    return True


@kernel
def receive_packet(
    state: RoceState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    is_early = packet.seq > receiver.next_expected_seq
    packet.seq, packet.transport_tag = receiver.next_expected_seq, _ACK
    if is_early and state.nak_seq[receiver.slot] != receiver.next_expected_seq:
        state.nak_seq[receiver.slot], packet.transport_tag = receiver.next_expected_seq, _NAK
        return True
    return not is_early and packet.flags & ACK_NOW != 0


@kernel
def on_ack(state: RoceState, connection: Connection, ack: Packet, now_ps: int) -> None:
    pair = state.queue_pairs[connection.slot]
    if ack.seq > connection.acked:
        connection.acked, pair.next_seq = ack.seq, max(pair.next_seq, ack.seq)
        _restart_timer(state, connection, now_ps)
    if ack.transport_tag == _NAK and ack.seq == connection.acked:
        _rewind_to_acked(pair, connection)
    update_ready_time(state, connection, now_ps)


@kernel
def on_timeout(state: RoceState, connection: Connection, now_ps: int) -> None:
    connection.timeout_count += 1
    _rewind_to_acked(state.queue_pairs[connection.slot], connection)
    update_ready_time(state, connection, now_ps)


@kernel
def _rewind_to_acked(pair: QueuePair, connection: Connection) -> None:
    pair.next_seq = pair.requested_seq = connection.acked
    connection.deadline_ps = NEVER


@kernel
def _restart_timer(state: RoceState, connection: Connection, now_ps: int) -> None:
    """Restart the retransmission timer if a requested ACK is outstanding, else stop it."""
    timeouts_ps, connection.deadline_ps = state.timeout_ps, NEVER
    if len(timeouts_ps) and state.queue_pairs[connection.slot].requested_seq > connection.acked:
        timeout_ps = max(timeouts_ps[connection.src], timeouts_ps[connection.dst])
        connection.deadline_ps = now_ps + max(timeout_ps, 4 * connection.round_trip_ps)


@kernel
def update_ready_time(state: RoceState, connection: Connection, now_ps: int) -> None:
    """Set `connection.ready_ps`. If no ACK is pending, one packet may exceed the window."""
    pair = state.queue_pairs[connection.slot]
    is_window_open = pair.next_seq < connection.acked + pair.window_packets
    is_ack_pending = pair.requested_seq > connection.acked
    may_send = pair.next_seq < connection.packet_count and (is_window_open or not is_ack_pending)
    connection.ready_ps = now_ps if may_send else NEVER
