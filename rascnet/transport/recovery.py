"""The shared loss recovery: selective acknowledgement, loss detection and retransmission.

The receiver numbers packets in arrival order, and each ACK carries the arrival count, which
acknowledges every arrival up to that one. This models an unlimited number of SACK blocks. The
blocks themselves are stored in `Recovery.sack_table`.
"""

from typing import Any

import numpy as np

from rascnet.engine.api import MAX_PACKETS, Simulation, summarise_values
from rascnet.engine.records import MAX_WINDOW_PACKETS, NEVER, Connection, Packet, Receiver
from rascnet.jit import I32, Inline, Span, Struct, clear_record, kernel, prefetch, to_span
from rascnet.runtime.pool import (
    NULL_SLOT,
    Pool,
    SlotQueue,
    allocate_slot,
    append_slot,
    free_slot,
    pop_slot,
    prepend_slot,
)
from rascnet.transport.defaults import derive_min_rto_ps

# Loss detection modes.
BY_COUNT = 0  # Three later packets have arrived. For single-path flows.
BY_TIME = 1  # A packet sent half an RTO later has arrived. For multipath flows.

_DUPLICATE_THRESHOLD = 3
_ENTRY_BATCH_SIZE = 16
_MAX_TIMEOUT_PS = 60 * 10**12
_NOT_ARRIVED = (1 << 31) - 1


class ScoreboardEntry(Struct):
    sent_ps: int
    seq: I32


class Sender(Struct):
    next_seq: I32
    arrived_count: I32
    """The number of acknowledged packets, cumulative or selective."""
    released_count: I32
    """The number of acknowledged packets whose scoreboard entry has been freed."""
    in_flight: Inline[SlotQueue]
    lost: Inline[SlotQueue]
    free_entries: Inline[SlotQueue]
    """The sender's own free list, which keeps consecutive entries in one cache line."""
    lost_count: I32
    backoff: I32
    """The number of timeouts since the last new acknowledgement."""
    srtt_ps: int
    rttvar_ps: int
    min_rto_ps: int


class Recovery(Struct):
    detection: int
    min_rto_ps: Span[int]
    """For each host. A connection uses the larger value of its two ends."""
    senders: Span[Sender]
    scoreboard: Span[ScoreboardEntry]
    sack_table: Span[I32]
    """The arrival number of each scoreboard entry: the SACK data that does not fit a `Packet`.

    The receiver writes the entry. The sender uses it only after an ACK has reported that many
    arrivals.
    """
    pool: Pool

    def __init__(
        self, simulation: Simulation, detection: int, min_rto_ps: int | None, slowdown: float = 1
    ) -> None:
        """If `min_rto_ps` is None, it is derived from the fabric and `slowdown`."""
        timeouts_ps = np.full(simulation.routes.topology.host_count, min_rto_ps or 0)
        if min_rto_ps is None:
            timeouts_ps = derive_min_rto_ps(simulation, slowdown=slowdown)
        super().__init__(detection=detection, min_rto_ps=to_span(int, timeouts_ps))
        self.parameters: dict[str, Any] = {"min_rto": summarise_values(timeouts_ps)}
        self.pool = simulation.create_pool("unacknowledged packets", MAX_PACKETS)
        self.pool.attach(self, "scoreboard")
        self.pool.attach(self, "sack_table")
        simulation.engine.connection_pool.attach(self, "senders")


@kernel
def open_sender(recovery: Recovery, connection: Connection) -> None:
    """Initialise the sender. There is no handshake, so the idle RTT is the first RTT sample."""
    sender = recovery.senders[connection.slot]
    clear_record(sender)
    sender.srtt_ps = connection.round_trip_ps
    sender.rttvar_ps = connection.round_trip_ps // 2
    sender.min_rto_ps = max(
        recovery.min_rto_ps[connection.src], recovery.min_rto_ps[connection.dst]
    )


@kernel
def has_data(sender: Sender, connection: Connection) -> bool:
    new_limit = min(connection.packet_count, connection.acked + MAX_WINDOW_PACKETS)
    return sender.lost_count > 0 or sender.next_seq < new_limit


@kernel
def count_packets_in_flight(sender: Sender) -> int:
    return sender.next_seq - sender.arrived_count - sender.lost_count


@kernel
def is_fully_acked(sender: Sender, connection: Connection) -> bool:
    return sender.arrived_count == connection.packet_count


@kernel
def fill_next_packet(
    recovery: Recovery, connection: Connection, packet: Packet, now_ps: int
) -> bool:
    """Make `packet` the oldest lost packet or the next new one. Return True if retransmitted."""
    sender = recovery.senders[connection.slot]
    is_retransmission = sender.lost_count > 0
    if is_retransmission:
        entry_index = pop_slot(recovery.pool, sender.lost)
        sender.lost_count -= 1
        packet.seq = recovery.scoreboard[entry_index].seq
        _release_late_arrivals(recovery, sender)
    else:
        if sender.free_entries.first == NULL_SLOT:
            for _ in range(min(_ENTRY_BATCH_SIZE, connection.packet_count - sender.next_seq)):
                append_slot(recovery.pool, sender.free_entries, allocate_slot(recovery.pool))
        entry_index = pop_slot(recovery.pool, sender.free_entries)
        recovery.scoreboard[entry_index].seq, recovery.sack_table[entry_index] = (
            sender.next_seq,
            _NOT_ARRIVED,
        )
        packet.seq, sender.next_seq = sender.next_seq, sender.next_seq + 1
        _prefetch_entry(recovery, sender.free_entries.first)
    recovery.scoreboard[entry_index].sent_ps = now_ps
    append_slot(recovery.pool, sender.in_flight, entry_index)
    packet.transport_tag = entry_index
    return is_retransmission


@kernel
def _prefetch_entry(recovery: Recovery, entry_index: int) -> None:
    prefetch(recovery.scoreboard[entry_index])
    prefetch(recovery.sack_table.subspan(entry_index, 1))
    prefetch(recovery.pool.next_slot.subspan(entry_index, 1))


@kernel
def make_ack(recovery: Recovery, receiver: Receiver, packet: Packet, is_first_copy: int) -> None:
    """Record the arrival of data `packet`, and convert it into its ACK."""
    arrivals = receiver.next_expected_seq + receiver.out_of_order_count
    if is_first_copy:
        # A store miss would delay later stores.
        prefetch(recovery.sack_table.subspan(packet.transport_tag, 1))
        recovery.sack_table[packet.transport_tag] = arrivals
    packet.seq, packet.transport_tag = receiver.next_expected_seq, arrivals


@kernel
def _is_sacked(recovery: Recovery, sender: Sender, entry_index: int) -> bool:
    return recovery.sack_table[entry_index] <= sender.arrived_count


@kernel
def process_ack(recovery: Recovery, connection: Connection, ack: Packet, now_ps: int) -> int:
    """Update the scoreboard and RTT estimate from `ack`. Return the newly acknowledged count."""
    sender = recovery.senders[connection.slot]
    newly_arrived = max(ack.transport_tag - sender.arrived_count, 0)
    sender.arrived_count += newly_arrived
    connection.acked = max(connection.acked, ack.seq)
    if newly_arrived:
        sender.backoff = 0
    error_ps = now_ps - ack.sent_ps - sender.srtt_ps
    sender.rttvar_ps += (abs(error_ps) - sender.rttvar_ps) >> 2
    sender.srtt_ps += error_ps >> 3
    _release_late_arrivals(recovery, sender)
    while sender.in_flight.first != NULL_SLOT:
        oldest = recovery.scoreboard[sender.in_flight.first]
        if _is_sacked(recovery, sender, sender.in_flight.first):
            _release_entry(recovery, sender, sender.in_flight)
        elif _is_lost(recovery, sender, oldest, ack):
            mark_oldest_lost(recovery, sender)
        else:
            _prefetch_entry(recovery, recovery.pool.next_slot[sender.in_flight.first])
            break
    while sender.next_seq == connection.packet_count and sender.free_entries.first != NULL_SLOT:
        free_slot(recovery.pool, pop_slot(recovery.pool, sender.free_entries))
    return newly_arrived


@kernel
def process_nack(recovery: Recovery, connection: Connection, nack: Packet) -> bool:
    """Mark the packet that `nack` reports as trimmed as lost. Return False if `nack` is stale."""
    sender, next_slot = recovery.senders[connection.slot], recovery.pool.next_slot
    previous_index, entry_index = NULL_SLOT, sender.in_flight.first
    while entry_index != NULL_SLOT and entry_index != nack.transport_tag:
        previous_index, entry_index = entry_index, next_slot[entry_index]
    if entry_index == NULL_SLOT or recovery.scoreboard[entry_index].sent_ps != nack.sent_ps:
        return False
    if previous_index != NULL_SLOT:
        next_slot[previous_index] = next_slot[entry_index]
        if entry_index == sender.in_flight.last:
            sender.in_flight.last = previous_index
        prepend_slot(recovery.pool, sender.in_flight, entry_index)
    sender.backoff = 0
    mark_oldest_lost(recovery, sender)
    _release_sacked_entries(recovery, sender)
    return True


@kernel
def _release_sacked_entries(recovery: Recovery, sender: Sender) -> None:
    in_flight = sender.in_flight
    while in_flight.first != NULL_SLOT and _is_sacked(recovery, sender, in_flight.first):
        _release_entry(recovery, sender, in_flight)


@kernel
def _is_lost(recovery: Recovery, sender: Sender, oldest: ScoreboardEntry, ack: Packet) -> bool:
    if recovery.detection == BY_TIME:
        return ack.sent_ps - oldest.sent_ps >= _get_base_rto_ps(sender) // 2
    later_arrivals = sender.arrived_count - sender.released_count
    return later_arrivals >= _DUPLICATE_THRESHOLD and ack.sent_ps >= oldest.sent_ps


@kernel
def mark_oldest_lost(recovery: Recovery, sender: Sender) -> None:
    append_slot(recovery.pool, sender.lost, pop_slot(recovery.pool, sender.in_flight))
    sender.lost_count += 1
    _release_late_arrivals(recovery, sender)


@kernel
def _release_late_arrivals(recovery: Recovery, sender: Sender) -> None:
    """Free the entries at the head of `sender.lost` whose packets have since been acknowledged."""
    while sender.lost_count and _is_sacked(recovery, sender, sender.lost.first):
        _release_entry(recovery, sender, sender.lost)
        sender.lost_count -= 1


@kernel
def _release_entry(recovery: Recovery, sender: Sender, queue: SlotQueue) -> None:
    append_slot(recovery.pool, sender.free_entries, pop_slot(recovery.pool, queue))
    sender.released_count += 1


@kernel
def process_timeout(recovery: Recovery, connection: Connection) -> None:
    """Mark all packets in flight as lost or, under BY_TIME, only the oldest as a probe."""
    sender = recovery.senders[connection.slot]
    connection.timeout_count += 1
    sender.backoff += 1
    while sender.in_flight.first != NULL_SLOT:
        mark_oldest_lost(recovery, sender)
        if recovery.detection == BY_TIME and sender.lost_count:
            break


@kernel
def get_deadline_ps(sender: Sender, now_ps: int) -> int:
    return NEVER if sender.in_flight.first == NULL_SLOT else now_ps + get_rto_ps(sender)


@kernel
def get_rto_ps(sender: Sender) -> int:
    """Return the retransmission timeout, with the exponential backoff of RFC 6298."""
    base_ps = _get_base_rto_ps(sender)
    backed_off_ps = min(base_ps, _MAX_TIMEOUT_PS) << min(sender.backoff, 16)
    return max(base_ps, min(backed_off_ps, _MAX_TIMEOUT_PS))


@kernel
def _get_base_rto_ps(sender: Sender) -> int:
    rtt_ps = sender.srtt_ps
    return max(sender.min_rto_ps, rtt_ps + max(4 * sender.rttvar_ps, rtt_ps // 2))
