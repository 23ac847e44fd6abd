"""Ultra Ethernet's receiver-credit congestion control, by the rules of the consortium's htsim.

The `transport_value` of a data packet is the sender's cumulative demand, plus `CREDIT_MODULUS` in
the last packet. That of a pull is the receiver's cumulative grant.
"""

import math
from typing import Any, ClassVar

from rascnet.engine.api import (
    Engine,
    FabricScales,
    Floats,
    Simulation,
    get_ingress_port,
    get_line_rate_bps,
)
from rascnet.engine.records import (
    ACK_NOW,
    MAX_WINDOW_PACKETS,
    NEVER,
    TRIMMED,
    Connection,
    Packet,
    Receiver,
    Stack,
)
from rascnet.jit import I32, Span, Struct, clear_record, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS, Transport
from rascnet.transport.credit_grants import (
    CREDIT_MODULUS,
    Grants,
    grant_credit,
    subtract_counts,
    update_demand,
)
from rascnet.transport.defaults import MIN_RTO_HELP
from rascnet.transport.pull_queue import MAX_CONTROL_BURST, update_pulled_sender
from rascnet.transport.recovery import (
    BY_TIME,
    Recovery,
    count_packets_in_flight,
    fill_next_packet,
    has_data,
    make_ack,
    open_sender,
    process_ack,
    process_nack,
    process_timeout,
)
from rascnet.transport.uec import derive_bdp_bytes, enable_marking
from rascnet.transport.window import AckState, is_ack_due
from rascnet.units import Packets, Picoseconds

_PULL = -1
"""The `seq` of a pull."""
_WINDOW_BDPS = 1.5
_MIN_PULL_WAIT_SENDERS = 4096
"""A sender waits for a pull as long as a round of at least this many senders takes."""


class SenderCredit(Struct):
    window: I32
    """The limit on unspent credit."""
    credit: I32
    granted: I32
    speculative: I32
    """Packets that may be sent without credit, until the receiver first responds to one."""
    speculation_start_ps: int
    has_backlog: bool


class RcccState(Struct):
    engine: Engine
    recovery: Recovery
    grants: Grants
    senders: Span[SenderCredit]
    ack_states: Span[AckState]
    end_seqs: Span[I32]
    """The receiver's state: 1 + the highest packet that was marked as the last."""
    window: int
    ack_every: int
    pull_wait_ps: int


@TRANSPORTS.add("rccc")
class Rccc(Transport):
    """UEC with receiver credits: senders report their backlog, and the receiver grants its link.

    A flow sends speculatively for its first RTT. Queues and trimming are those of `uec`. It suits
    spraying. Its only response to persistent core congestion is retransmission.
    """

    uses_pull_priority: ClassVar[bool] = True
    window: Packets | None = option(
        None, "The initial and the largest credit. By default, 1.5 BDPs", ge=1, le=1 << 20
    )
    pull: Packets = option(4, "The credit that one pull grants", ge=1, le=1 << 16)
    ack_every: Packets = option(4, "Data packets per ACK", ge=1, le=1 << 16)
    min_rto: Picoseconds | None = option(None, MIN_RTO_HELP, gt=0)

    def derive_queue_bytes(self, scales: FabricScales) -> Floats:
        return derive_bdp_bytes(scales, scales.max_round_trip_ps)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        scales, topology = simulation.scales, simulation.routes.topology
        pull_ps = self.pull * scales.mtu_bytes * 8e12 / scales.rate_bps.min(initial=math.inf)
        round_ps = max(topology.host_count, _MIN_PULL_WAIT_SENDERS) * pull_ps
        stack.transport = state = RcccState(
            engine=simulation.engine,
            recovery=Recovery(simulation, BY_TIME, self.min_rto),
            grants=Grants(simulation, self.pull),
            window=self.window or 0,
            ack_every=self.ack_every,
            pull_wait_ps=int(min(round_ps, NEVER // 8)),
        )
        for field in ("senders", "ack_states", "end_seqs"):
            simulation.engine.connection_pool.attach(state, field)
        stack.on_open, stack.on_message, stack.send_packet = on_open, on_message, send_packet
        stack.on_receiver_open, stack.receive_packet = on_receiver_open, receive_packet
        stack.on_ack, stack.on_timeout, stack.on_receiver_timer = on_ack, on_timeout, send_pull
        stack.uses_trimming, stack.max_control_burst = True, MAX_CONTROL_BURST
        thresholds = enable_marking(stack, simulation, self.derive_queue_bytes(scales))
        return state.recovery.parameters | thresholds


@kernel
def on_open(state: RcccState, connection: Connection, now_ps: int) -> None:
    open_sender(state.recovery, connection)
    account = state.senders[connection.slot]
    clear_record(account)
    bdp_bytes = connection.round_trip_ps * get_line_rate_bps(state.engine, connection) / 8e12
    bdp_packets = bdp_bytes / connection.full_bytes
    window = max(_WINDOW_BDPS * bdp_packets, bdp_packets + 2 * state.grants.packets_per_pull)
    account.window = state.window or int(min(window, MAX_WINDOW_PACKETS))
    on_message(state, connection, now_ps)


@kernel
def on_message(state: RcccState, connection: Connection, now_ps: int) -> None:
    """Start to speculate if the sender had no backlog, as the receiver then expects no data."""
    account = state.senders[connection.slot]
    if not account.has_backlog:
        in_flight = count_packets_in_flight(state.recovery.senders[connection.slot])
        account.speculative = max(account.window - in_flight - account.credit, 1)
        account.speculation_start_ps = now_ps
    _update_timers(state, connection, now_ps)


@kernel
def send_packet(state: RcccState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    sender, account = state.recovery.senders[connection.slot], state.senders[connection.slot]
    is_retransmission = fill_next_packet(state.recovery, connection, packet, now_ps)
    if account.speculative:
        account.speculative -= 1
    else:
        account.credit -= 1
    backlog = connection.packet_count - sender.next_seq + sender.lost_count
    shortfall = min(backlog, account.window) - account.credit - account.speculative
    if account.speculative and backlog:  # The speculative credit may lapse before it is spent.
        shortfall = max(shortfall, 1)
    is_last = packet.seq == connection.packet_count - 1
    target = (account.granted + shortfall) % CREDIT_MODULUS
    packet.transport_value = target + CREDIT_MODULUS * is_last
    _update_timers(state, connection, now_ps)
    if is_retransmission or connection.ready_ps == NEVER:
        packet.flags |= ACK_NOW
    return True


@kernel
def on_ack(state: RcccState, connection: Connection, ack: Packet, now_ps: int) -> None:
    account = state.senders[connection.slot]
    if ack.seq == _PULL:
        new_credit = max(subtract_counts(int(ack.transport_value), account.granted), 0)
        account.granted = (account.granted + new_credit) % CREDIT_MODULUS
        account.credit = min(account.credit + new_credit, account.window)
    else:
        if ack.flags & TRIMMED:
            process_nack(state.recovery, connection, ack)
        else:
            process_ack(state.recovery, connection, ack, now_ps)
        if ack.sent_ps >= account.speculation_start_ps:
            account.speculative = 0
    connection.deadline_ps = NEVER
    _update_timers(state, connection, now_ps)


@kernel
def on_timeout(state: RcccState, connection: Connection, now_ps: int) -> None:
    """Allow one packet without credit, which reports the backlog to the receiver."""
    process_timeout(state.recovery, connection)
    account = state.senders[connection.slot]
    account.speculative, account.speculation_start_ps = 1, now_ps
    _update_timers(state, connection, now_ps)


@kernel
def _update_timers(state: RcccState, connection: Connection, now_ps: int) -> None:
    sender, account = state.recovery.senders[connection.slot], state.senders[connection.slot]
    account.has_backlog = has_data(sender, connection)
    may_send = account.has_backlog and account.credit + account.speculative > 0
    update_pulled_sender(sender, connection, may_send, state.pull_wait_ps, now_ps)


@kernel
def on_receiver_open(state: RcccState, receiver: Receiver) -> None:
    clear_record(state.grants.demands[receiver.slot])
    ack_state, state.end_seqs[receiver.slot] = state.ack_states[receiver.slot], 0
    ack_state.request_ps, ack_state.unacked_count = -1, state.ack_every


@kernel
def receive_packet(
    state: RcccState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    slot, value = receiver.slot, int(packet.transport_value)
    demand, is_trimmed = state.grants.demands[slot], packet.flags & TRIMMED != 0
    if value >= CREDIT_MODULUS:
        state.end_seqs[slot] = max(state.end_seqs[slot], packet.seq + 1)
    increase = max(subtract_counts(value, demand.target), 0) + is_trimmed
    demand.target = (demand.target + increase) % CREDIT_MODULUS
    demand.max_surplus = math.ceil(
        _WINDOW_BDPS * receiver.round_trip_ps / state.grants.pacers[receiver.dst].packet_ps
    )
    if receiver.next_expected_seq == state.end_seqs[slot] > 0 and not receiver.out_of_order_count:
        demand.target, demand.max_surplus = demand.granted, 0
    update_demand(state.grants, receiver, get_ingress_port(state.engine, packet), now_ps)
    if is_trimmed:
        return True
    make_ack(state.recovery, receiver, packet, is_first_copy)
    return is_ack_due(state.ack_states[slot], packet, state.ack_every)


@kernel
def send_pull(state: RcccState, port: int, packet: Packet, now_ps: int) -> int:
    slot = grant_credit(state.grants, packet.node, port, now_ps)
    packet.seq, packet.transport_value = _PULL, state.grants.demands[slot].granted
    return slot
