"""Protective Load Balancing (Qureshi and others, SIGCOMM 2022), as in Linux's tcp_plb.c."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import MARKED, NEVER, Connection, Packet, Stack
from rascnet.jit import I32, Span, Struct, clear_record, kernel
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.runtime.rng import hash64, uniform_float
from rascnet.specs import option
from rascnet.units import Fraction, Picoseconds

_SUSPENSION_STREAM = -500


class PlbState(Struct):
    """One connection's path, and the congestion on it. A round is one RTT."""

    round_end_ps: int
    """The send time of the round's last packet."""
    round_end_count: int
    """The value of `Connection.sent` after that packet."""
    acked_ps: int
    """The latest send time that an ACK has echoed."""
    suspended_until_ps: int
    round_packet_count: I32
    congested_packet_count: I32
    congested_round_count: I32
    timeout_count: I32
    label: I32


class PlbTable(Struct):
    states: Span[PlbState]
    threshold: float
    rehash_rounds: int
    idle_rehash_rounds: int
    suspension_ps: int
    max_delay_ps: int


@ROUTINGS.add("plb")
class Plb(Routing):
    """A flow uses one shortest path, and selects a new one at random after sustained congestion.

    The signal is the transport's ECN marks, or `max_delay`. A timeout also changes the path.
    """

    preserves_order: ClassVar[bool] = True

    threshold: Fraction = option(0.5, "The fraction of congested packets in a congested round")
    rehash_rounds: int = option(
        12, "Consecutive congested rounds after which the path changes", ge=1, le=1 << 20
    )
    idle_rehash_rounds: int = option(
        3, "The same, when no packet is in flight. 0 disables this rule", ge=0, le=1 << 20
    )
    suspension: Picoseconds = option(
        "60s", "After a timeout, congestion changes no path for 1 to 2 times this long"
    )
    max_delay: Picoseconds | None = option(
        None, "If set, a packet with more queueing delay is congested, as a marked one is", gt=0
    )

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing = PlbTable(
            threshold=self.threshold,
            rehash_rounds=self.rehash_rounds,
            idle_rehash_rounds=self.idle_rehash_rounds or self.rehash_rounds,
            suspension_ps=self.suspension,
            max_delay_ps=self.max_delay or NEVER,
        )
        stack.route, stack.on_path_feedback = route_packet, on_path_feedback
        stack.is_single_path = True
        engine.connection_pool.attach(stack.routing, "states")


@kernel
def route_packet(table: PlbTable, connection: Connection, packet: Packet) -> None:
    """Give `packet` the connection's label, or adopt the random one that `packet` has."""
    state, now_ps = table.states[connection.slot], packet.sent_ps
    if connection.sent == 0:
        clear_record(state)
        state.label = connection.label
    elif connection.timeout_count != state.timeout_count:
        factor = 1 + uniform_float(hash64(packet.identity, _SUSPENSION_STREAM))
        state.suspended_until_ps = now_ps + int(factor * table.suspension_ps)
        state.timeout_count = connection.timeout_count
        state.label, state.congested_round_count = packet.label, 0
    elif _is_rehash_due(table, state, connection) and now_ps >= state.suspended_until_ps:
        state.label, state.congested_round_count = packet.label, 0
    packet.label = state.label


@kernel
def _is_rehash_due(table: PlbTable, state: PlbState, connection: Connection) -> bool:
    is_idle = state.acked_ps >= connection.last_sent_ps
    return state.congested_round_count >= table.rehash_rounds or (
        is_idle and state.congested_round_count >= table.idle_rehash_rounds
    )


@kernel
def on_path_feedback(table: PlbTable, connection: Connection, ack: Packet) -> None:
    """Count `ack` in the round. Every marked packet has its own ACK, though others may not."""
    if ack.seq < 0:  # A pull reports on no packet.
        return
    state = table.states[connection.slot]
    is_delayed = ack.time_ps - ack.sent_ps - connection.round_trip_ps > table.max_delay_ps
    state.congested_packet_count += ack.flags & MARKED != 0 or is_delayed
    state.acked_ps = max(state.acked_ps, ack.sent_ps)
    if ack.sent_ps >= state.round_end_ps:
        threshold_count = table.threshold * max(state.round_packet_count, 1)
        is_congested = state.congested_packet_count >= threshold_count
        state.congested_round_count = state.congested_round_count + 1 if is_congested else 0
        state.round_packet_count = connection.sent - state.round_end_count
        state.round_end_ps, state.round_end_count = connection.last_sent_ps, connection.sent
        state.congested_packet_count = 0
