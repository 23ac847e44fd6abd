"""NDP (Handley and others, "Re-architecting Datacenter Networks and Stacks for Low Latency and
High Performance", 2017), by the rules of csg-htsim."""

from typing import Any, ClassVar

import numpy as np

from rascnet.engine.api import (
    MAX_PACKETS,
    Engine,
    FabricScales,
    Floats,
    Simulation,
    get_ingress_packet_ps,
    get_ingress_port,
    get_line_rate_bps,
    get_pull_priority,
    get_receiver,
    release_connection,
    retain_connection,
    schedule_receiver_timer,
)
from rascnet.engine.records import (
    CONTROL_BYTES,
    MAX_WINDOW_PACKETS,
    NEVER,
    TRIMMED,
    Connection,
    Packet,
    Receiver,
    RemoteState,
    Stack,
)
from rascnet.jit import I32, Span, Struct, clear_record, kernel, noinline_kernel, zeros
from rascnet.routing.base import Routing
from rascnet.runtime.pool import NULL_SLOT, Pool, allocate_slot, free_slot
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS, Transport
from rascnet.transport.defaults import MIN_RTO_HELP
from rascnet.transport.pull_queue import (
    MAX_CONTROL_BURST,
    Pull,
    merge_pull_queues,
    update_pulled_sender,
)
from rascnet.transport.recovery import (
    BY_TIME,
    Recovery,
    fill_next_packet,
    has_data,
    is_fully_acked,
    make_ack,
    open_sender,
    process_ack,
    process_nack,
    process_timeout,
)
from rascnet.units import Packets, Picoseconds

_PULL_ONLY = -1
"""The `seq` of a pull that acknowledges no packet."""
_PULL_NUMBERS = 1 << 23
"""The modulus of the pull counter in an ACK's `transport_value`. In data, 1 flags the last packet.
"""
_EXTRA_WINDOW_PACKETS = 8
_QUEUE_PACKETS = 15
_MIN_PULL_WAIT_PACKETS = 4096
"""A sender waits at least this many packet times for a pull, as it may be in a large incast."""


class PullCredit(Struct):
    """The sender's state."""

    window: I32
    unsolicited: I32
    """The number of new packets that may still be sent without a pull."""
    credit: I32
    """The number of unused pulls. A retransmission always needs one."""
    missing: I32
    """The number of pulls that will never arrive, because packets were dropped, not trimmed."""
    received: I32
    """The number of the latest pull."""


class PullSchedule(RemoteState):
    """The receiver's state."""

    round_number: int
    """The round of the latest queued pull."""
    granted: I32
    queued: I32
    generation: I32
    end_seq: I32
    """1 + the highest packet that was marked as the last."""


class Pacer(Struct):
    """Paces the pulls for the packets that arrive on one port of a host."""

    next_pull_ps: int
    queue: I32


class NdpState(Struct):
    engine: Engine
    recovery: Recovery
    senders: Span[PullCredit]
    schedules: Span[PullSchedule]
    pacers: Span[Pacer]
    current_rounds: Span[int]
    """For each host, the latest round that it has served."""
    pulls: Span[Pull]
    pull_pool: Pool
    first_window: int
    pull_wait_ps: int


@TRANSPORTS.add("ndp")
class Ndp(Transport):
    """A flow sends its first window at once, and then the receiver pulls packets at its link rate.

    Full queues trim packets to headers, so the receiver detects every loss. The default queue is 15
    packets. It suits spraying. Its only response to persistent core congestion is retransmission.
    """

    uses_pull_priority: ClassVar[bool] = True
    window: Packets | None = option(
        None, "The initial window. By default, the BDP plus 8 packets", ge=1, le=1 << 20
    )
    min_rto: Picoseconds | None = option(
        None, f"{MIN_RTO_HELP}, and the headers that may go first", gt=0
    )

    def derive_queue_bytes(self, scales: FabricScales) -> Floats:
        return np.full_like(scales.rate_bps, _QUEUE_PACKETS * scales.mtu_bytes)

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        engine, scales = simulation.engine, simulation.scales
        host_count = simulation.routes.topology.host_count
        nic_rates_bps = scales.rate_bps[: len(engine.nics)]
        packet_ps = scales.mtu_bytes * 8e12 / nic_rates_bps.min(initial=np.inf)
        slowdown = 1 + MAX_CONTROL_BURST * CONTROL_BYTES / scales.mtu_bytes
        stack.transport = state = NdpState(
            engine=engine,
            recovery=Recovery(simulation, BY_TIME, self.min_rto, slowdown),
            pacers=zeros(Pacer, len(engine.nics)),
            current_rounds=zeros(int, host_count),
            pull_pool=simulation.create_pool("queued pulls", MAX_PACKETS),
            first_window=self.window or 0,
            pull_wait_ps=int(max(host_count, _MIN_PULL_WAIT_PACKETS) * packet_ps),
        )
        state.pull_pool.attach(state, "pulls")
        engine.connection_pool.attach(state, "senders")
        engine.connection_pool.attach(state, "schedules")
        stack.on_open, stack.on_message, stack.send_packet = on_open, update_timers, send_packet
        stack.on_receiver_open, stack.receive_packet = on_receiver_open, receive_packet
        stack.on_receiver_timer = send_next_pull
        stack.on_ack, stack.on_timeout = on_ack, on_timeout
        stack.uses_trimming, stack.max_control_burst = True, MAX_CONTROL_BURST
        max_bdp_bytes = nic_rates_bps.max(initial=0) * scales.max_round_trip_ps / 8e12
        window = self.window or int(max_bdp_bytes / scales.mtu_bytes) + _EXTRA_WINDOW_PACKETS
        return state.recovery.parameters | {"window": window}


@kernel
def on_open(state: NdpState, connection: Connection, now_ps: int) -> None:
    open_sender(state.recovery, connection)
    pulls = state.senders[connection.slot]
    bdp_bytes = connection.round_trip_ps * get_line_rate_bps(state.engine, connection) / 8e12
    derived_window = min(
        int(bdp_bytes / connection.full_bytes) + _EXTRA_WINDOW_PACKETS, MAX_WINDOW_PACKETS
    )
    pulls.window = state.first_window or derived_window
    pulls.unsolicited, pulls.credit, pulls.missing, pulls.received = pulls.window, 0, 0, 0


@kernel
def send_packet(state: NdpState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    fill_next_packet(state.recovery, connection, packet, now_ps)
    pulls = state.senders[connection.slot]
    if pulls.credit:
        pulls.credit -= 1
    else:
        pulls.unsolicited -= 1
    packet.transport_value = packet.seq == connection.packet_count - 1
    update_timers(state, connection, now_ps)
    return True


@kernel
def on_ack(state: NdpState, connection: Connection, ack: Packet, now_ps: int) -> None:
    sender, pulls = state.recovery.senders[connection.slot], state.senders[connection.slot]
    if ack.flags & TRIMMED:
        process_nack(state.recovery, connection, ack)
    elif ack.seq != _PULL_ONLY:
        lost_before = sender.lost_count
        process_ack(state.recovery, connection, ack, now_ps)
        pulls.missing += max(sender.lost_count - lost_before, 0)
    _add_credit(pulls, int(ack.transport_value))
    if is_fully_acked(sender, connection):
        pulls.unsolicited, pulls.credit, pulls.missing = pulls.window, 0, 0
    connection.deadline_ps = NEVER
    update_timers(state, connection, now_ps)


@kernel
def _add_credit(pulls: PullCredit, pull_number: int) -> None:
    """Add the pulls up to `pull_number`. Each also restores one missing pull, to avoid a burst."""
    new_count = (pull_number - pulls.received) % _PULL_NUMBERS
    if new_count < _PULL_NUMBERS // 2:
        replaced_count = min(new_count, pulls.missing)
        pulls.credit = min(pulls.credit + new_count + replaced_count, pulls.window)
        pulls.received, pulls.missing = pull_number, pulls.missing - replaced_count


@kernel
def on_timeout(state: NdpState, connection: Connection, now_ps: int) -> None:
    process_timeout(state.recovery, connection)
    state.senders[connection.slot].credit += 1
    update_timers(state, connection, now_ps)


@kernel
def update_timers(state: NdpState, connection: Connection, now_ps: int) -> None:
    sender, pulls = state.recovery.senders[connection.slot], state.senders[connection.slot]
    has_credit = pulls.credit > 0 or (pulls.unsolicited > 0 and sender.lost_count == 0)
    may_send = has_credit and has_data(sender, connection)
    update_pulled_sender(sender, connection, may_send, state.pull_wait_ps, now_ps)


@kernel
def on_receiver_open(state: NdpState, receiver: Receiver) -> None:
    clear_record(state.schedules[receiver.slot])


@kernel
def receive_packet(
    state: NdpState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    """Acknowledge `packet` and generate one pull, piggybacked on the ACK if the pacer is idle.

    Once all data has arrived, the ACK grants all queued pulls. They then take no time from other
    flows, and the connection's next message starts with a full window.
    """
    schedule = state.schedules[receiver.slot]
    port = get_ingress_port(state.engine, packet)
    if packet.transport_value:
        schedule.end_seq = max(schedule.end_seq, packet.seq + 1)
    if not packet.flags & TRIMMED:
        make_ack(state.recovery, receiver, packet, is_first_copy)
    if (
        is_first_copy
        and receiver.next_expected_seq == schedule.end_seq
        and receiver.out_of_order_count == 0
    ):
        schedule.granted = (schedule.granted + schedule.queued + 1) % _PULL_NUMBERS
        schedule.queued, schedule.generation = 0, schedule.generation + 1
    elif state.pacers[port].queue == NULL_SLOT and state.pacers[port].next_pull_ps <= now_ps:
        _grant_pull(state, port, schedule, now_ps)
    else:
        _queue_pull(state, port, receiver)
    packet.transport_value = schedule.granted
    return True


@kernel
def _grant_pull(state: NdpState, port: int, schedule: PullSchedule, now_ps: int) -> None:
    schedule.granted = (schedule.granted + 1) % _PULL_NUMBERS
    state.pacers[port].next_pull_ps = now_ps + get_ingress_packet_ps(state.engine, port)


@noinline_kernel
def _queue_pull(state: NdpState, port: int, receiver: Receiver) -> None:
    engine, pacer, schedule = state.engine, state.pacers[port], state.schedules[receiver.slot]
    if pacer.queue == NULL_SLOT:
        schedule_receiver_timer(engine, receiver.stack, port, pacer.next_pull_ps)
    schedule.round_number = max(schedule.round_number, state.current_rounds[receiver.dst]) + 1
    schedule.queued += 1
    retain_connection(engine, receiver.slot)
    index = allocate_slot(state.pull_pool)
    pull = state.pulls[index]
    pull.priority = get_pull_priority(engine, receiver)
    pull.round_number, pull.generation = schedule.round_number, schedule.generation
    pull.slot, pull.left, pull.right = receiver.slot, NULL_SLOT, NULL_SLOT
    pacer.queue = merge_pull_queues(state.pulls, pacer.queue, index)


@kernel
def send_next_pull(state: NdpState, port: int, packet: Packet, now_ps: int) -> int:
    """Send the first pull that waits at `port` and has not been granted already."""
    engine, pacer, slot = state.engine, state.pacers[port], NULL_SLOT
    while slot == NULL_SLOT and pacer.queue != NULL_SLOT:
        pull = state.pulls[pacer.queue]
        free_slot(state.pull_pool, pacer.queue)
        pacer.queue = merge_pull_queues(state.pulls, pull.left, pull.right)
        if pull.generation == state.schedules[pull.slot].generation:
            slot, state.current_rounds[packet.node] = pull.slot, pull.round_number
        else:
            release_connection(engine, pull.slot)
    if slot == NULL_SLOT:
        return NULL_SLOT
    schedule = state.schedules[slot]
    _grant_pull(state, port, schedule, now_ps)
    schedule.queued -= 1
    if pacer.queue != NULL_SLOT:
        schedule_receiver_timer(engine, get_receiver(engine, slot).stack, port, pacer.next_pull_ps)
    packet.seq, packet.transport_value = _PULL_ONLY, schedule.granted
    return slot
