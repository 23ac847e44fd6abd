"""The base of reliable transports. A congestion control algorithm supplies only a `Rule`.

The rule sets a window, a pacing rate or both.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from rascnet.engine.api import (
    INVALID_RATE,
    INVALID_TIMER,
    INVALID_WINDOW,
    Engine,
    Simulation,
    check_own_hooks,
    get_line_rate_bps,
    is_valid_rate,
    report_invalid_value,
    set_pacing_rate,
)
from rascnet.engine.records import (
    ACK_NOW,
    MARKED,
    NEVER,
    TRIMMED,
    Connection,
    Packet,
    Program,
    Receiver,
    RemoteState,
    Stack,
)
from rascnet.errors import InputError
from rascnet.jit import I32, Span, Struct, clear_record, is_finite, is_set, kernel, unlikely
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import Transport
from rascnet.transport.recovery import (
    BY_COUNT,
    BY_TIME,
    Recovery,
    count_packets_in_flight,
    fill_next_packet,
    get_deadline_ps,
    has_data,
    is_fully_acked,
    make_ack,
    open_sender,
    process_ack,
    process_nack,
    process_timeout,
)
from rascnet.units import Picoseconds

_MAX_GAP_PS = NEVER // 4


class Window(Struct):
    """A connection's congestion window and rate, and the signals of its latest ACK."""

    size: float
    """The limit on packets in flight. Below 1, one packet is sent every `rtt_ps / size`."""
    rate_bps: float
    """The pacing rate, headers included. It starts at `line_rate_bps`, which means no pacing."""
    timer_ps: int
    """When to call `on_timer`, or NEVER. While no data is outstanding, the call is deferred."""
    ssthresh: float
    """The slow-start threshold."""
    rtt_ps: int
    """The RTT that the latest ACK measured, from the start of its packet's transmission."""
    base_rtt_ps: int
    """The RTT of an idle shortest path."""
    next_send_ps: int
    """A rule may set this to delay the next packet."""
    line_rate_bps: float
    """The total rate of the sender's links that the flow can use."""
    sent: I32
    arrived: I32
    """`sent` and `arrived` count distinct packets since the connection opened."""
    newly_arrived: I32
    """The packets that the latest ACK acknowledged."""
    outstanding: I32
    """Packets sent beyond the cumulative ACK."""
    in_flight: I32
    """Packets that are sent, and neither acknowledged nor marked as lost."""
    slot: I32
    """The index of the connection's records in the rule's spans."""
    recover_seq: I32
    """A loss before this packet belongs to the last congestion event."""
    is_marked: bool
    """Whether the latest ACK echoes an ECN mark."""
    is_recovering: bool
    """Whether the connection is in fast recovery."""
    # The remaining fields are the transport's.
    must_retransmit: bool
    applied_rate_bps: float
    demand_bps: float
    """The workload's limit on the rate, or 0."""
    retransmit_ps: int
    request_ps: int
    """The send time of the latest packet, if it requested an ACK and was not trimmed; else NEVER.
    """


class AckState(RemoteState):
    """The receiver's state for delayed ACKs."""

    request_ps: int
    """The send time of the latest packet that requested an ACK."""
    unacked_count: I32


class Rule(Program):
    """The hooks that update a `Window`. Subclasses add parameters, state and header fields."""

    on_open: Callable[[Any, Window, int], None]
    """Optional. Called when the connection opens."""
    on_ack: Callable[[Any, Window, int], None]
    """Called when new packets are acknowledged outside fast recovery."""
    on_loss: Callable[[Any, Window, int], None]
    """Optional. Called when fast recovery starts, at most once per window."""
    on_trim: Callable[[Any, Window, int], None]
    """Optional. Called for each trimmed packet. Setting it enables trimming."""
    on_timeout: Callable[[Any, Window, int], None]
    """Called at the first of consecutive retransmission timeouts."""
    on_timer: Callable[[Any, Window, int], None]
    """Optional. Called at `Window.timer_ps`, which is then NEVER until the hook sets it."""
    ack: Packet
    """During `on_ack`, `on_loss` and `on_trim`: the ACK. Its `seq` is the cumulative ACK."""
    sees_all_events: bool
    """`on_ack` is also called in fast recovery, and `on_timeout` at every timeout."""
    initial_size: float
    """In packets; 1 if unset. A rule that sets only a rate uses MAX_WINDOW_PACKETS."""
    initial_ssthresh: float
    ack_every: int
    """If set, only one packet in this many is acknowledged, besides marked ones."""


class WindowState(Struct):
    engine: Engine
    recovery: Recovery
    rule: Rule
    windows: Span[Window]
    ack_states: Span[AckState]


class WindowTransport(Transport):
    tolerates_reordering: ClassVar[bool] = False
    """Whether loss is detected by time, instead of by three later arrivals."""
    min_rto: Picoseconds | None = option("1ms", "The minimum retransmission timeout", gt=0)

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        """Return the congestion control hooks, and set any ECN thresholds in `stack`."""
        raise NotImplementedError

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        rule, engine = self.rule(stack, simulation), simulation.engine
        for hook in ("on_ack", "on_timeout"):
            if not hasattr(rule, hook):
                raise InputError(f"{self.kind}: its rule has no {hook}. Pass {hook}= to the Rule")
        check_own_hooks(rule)
        if rule.is_used and hasattr(stack, "program"):
            raise InputError(f"{routing.kind} and {self.kind} both have a Program. Merge the two")
        if rule.is_used:
            stack.program = rule
        recovery = Recovery(
            simulation, BY_TIME if self.tolerates_reordering else BY_COUNT, self.min_rto
        )
        stack.transport = WindowState(engine=engine, recovery=recovery, rule=rule)
        engine.connection_pool.attach(stack.transport, "windows")
        stack.on_open, stack.on_message, stack.send_packet = on_open, update_ready_time, send_packet
        stack.receive_packet, stack.on_ack, stack.on_timeout = receive_packet, on_ack, on_timeout
        if rule.ack_every:
            engine.connection_pool.attach(stack.transport, "ack_states")
            stack.on_receiver_open = on_receiver_open
        stack.uses_trimming, stack.keeps_state = hasattr(rule, "on_trim"), True
        return recovery.parameters


@kernel
def on_open(state: WindowState, connection: Connection, now_ps: int) -> None:
    open_sender(state.recovery, connection)
    window, rule = state.windows[connection.slot], state.rule
    clear_record(window)
    window.size, window.ssthresh = rule.initial_size or 1.0, rule.initial_ssthresh
    window.slot, window.base_rtt_ps = connection.slot, connection.round_trip_ps
    window.line_rate_bps = get_line_rate_bps(state.engine, connection)
    window.rate_bps = window.applied_rate_bps = window.line_rate_bps
    window.demand_bps = connection.demand_bps
    window.timer_ps = window.retransmit_ps = NEVER
    if is_set(rule.on_open):
        rule.on_open(rule, window, now_ps)
    _apply_window_and_rate(state, connection)
    connection.ready_ps = max(connection.ready_ps, window.next_send_ps)


@kernel
def on_receiver_open(state: WindowState, receiver: Receiver) -> None:
    ack_state = state.ack_states[receiver.slot]
    # The first packet is acknowledged.
    ack_state.request_ps, ack_state.unacked_count = -1, state.rule.ack_every


@kernel
def send_packet(state: WindowState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    sender, window = state.recovery.senders[connection.slot], state.windows[connection.slot]
    is_retransmission = fill_next_packet(state.recovery, connection, packet, now_ps)
    if window.retransmit_ps == NEVER:
        window.retransmit_ps = get_deadline_ps(sender, now_ps)
    window.must_retransmit, window.request_ps = False, now_ps
    update_ready_time(state, connection, now_ps)
    if (state.rule.ack_every == 0) | is_retransmission | (connection.ready_ps == NEVER):
        packet.flags |= ACK_NOW
    else:
        window.request_ps = NEVER
    return True


@kernel
def receive_packet(
    state: WindowState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    if packet.flags & TRIMMED:
        return True
    make_ack(state.recovery, receiver, packet, is_first_copy)
    ack_every = state.rule.ack_every
    return ack_every == 0 or is_ack_due(state.ack_states[receiver.slot], packet, ack_every)


@kernel
def is_ack_due(state: AckState, packet: Packet, ack_every: int) -> bool:
    """Return True if `packet` triggers an ACK. A request also covers the packets it overtook."""
    if packet.flags & ACK_NOW:
        state.request_ps = max(state.request_ps, packet.sent_ps)
    state.unacked_count += 1
    is_requested = packet.sent_ps <= state.request_ps
    if is_requested or packet.flags & MARKED or state.unacked_count >= ack_every:
        state.unacked_count = 0
    return state.unacked_count == 0


@kernel
def on_ack(state: WindowState, connection: Connection, ack: Packet, now_ps: int) -> None:
    sender, window = state.recovery.senders[connection.slot], state.windows[connection.slot]
    window.outstanding, window.sent = sender.next_seq - connection.acked, sender.next_seq
    window.rtt_ps, window.is_marked = now_ps - ack.sent_ps, ack.flags & MARKED != 0
    state.rule.ack = ack
    if not ack.flags & TRIMMED:
        _update_on_ack(state, connection, ack, now_ps)
    elif process_nack(state.recovery, connection, ack):
        window.retransmit_ps = get_deadline_ps(sender, now_ps)
        window.in_flight = count_packets_in_flight(sender)
        if ack.sent_ps == window.request_ps:
            window.request_ps = NEVER
        state.rule.on_trim(state.rule, window, now_ps)
    _apply_window_and_rate(state, connection)
    update_ready_time(state, connection, now_ps)


@kernel
def _update_on_ack(state: WindowState, connection: Connection, ack: Packet, now_ps: int) -> None:
    recovery, rule = state.recovery, state.rule
    sender, window = recovery.senders[connection.slot], state.windows[connection.slot]
    window.newly_arrived = process_ack(recovery, connection, ack, now_ps)
    window.arrived, window.in_flight = sender.arrived_count, count_packets_in_flight(sender)
    if connection.acked >= window.recover_seq and is_set(rule.on_loss):
        window.is_recovering = window.must_retransmit = sender.lost_count > 0
        if window.is_recovering:
            window.recover_seq = sender.next_seq
            rule.on_loss(rule, window, now_ps)
    if window.newly_arrived:
        window.retransmit_ps = get_deadline_ps(sender, now_ps)
        if rule.sees_all_events or not window.is_recovering:
            rule.on_ack(rule, window, now_ps)


@kernel
def on_timeout(state: WindowState, connection: Connection, now_ps: int) -> None:
    window, rule = state.windows[connection.slot], state.rule
    if window.retransmit_ps <= now_ps:
        _handle_retransmission_timeout(state, connection, now_ps)
    if window.timer_ps <= now_ps and is_set(rule.on_timer):
        window.timer_ps = NEVER
        rule.on_timer(rule, window, now_ps)
    if window.timer_ps <= now_ps:
        report_invalid_value(state.engine, connection, INVALID_TIMER, window.timer_ps)
    _apply_window_and_rate(state, connection)
    update_ready_time(state, connection, now_ps)


@kernel
def _handle_retransmission_timeout(state: WindowState, connection: Connection, now_ps: int) -> None:
    sender, window = state.recovery.senders[connection.slot], state.windows[connection.slot]
    if sender.backoff == 0 or state.rule.sees_all_events:
        window.outstanding = sender.next_seq - connection.acked
        state.rule.on_timeout(state.rule, window, now_ps)
    process_timeout(state.recovery, connection)
    window.recover_seq, window.is_recovering, window.must_retransmit = sender.next_seq, False, True
    window.retransmit_ps = NEVER


@kernel
def ignore_event(_: Rule, window: Window, now_ps: int) -> None:
    """A hook that changes nothing."""


@kernel
def _apply_window_and_rate(state: WindowState, connection: Connection) -> None:
    """Check the values that the rule has set, and pass a new rate to the engine's pacer."""
    window = state.windows[connection.slot]
    if unlikely(not is_finite(window.size) or window.size <= 0):
        report_invalid_value(state.engine, connection, INVALID_WINDOW, window.size)
        window.size = 1.0
    if is_finite(window.rate_bps) and window.rate_bps == window.applied_rate_bps:
        return
    if not is_valid_rate(window.rate_bps):
        report_invalid_value(state.engine, connection, INVALID_RATE, window.rate_bps)
        return
    window.applied_rate_bps = window.rate_bps
    is_limiting = window.rate_bps < (window.demand_bps or window.line_rate_bps)
    set_pacing_rate(connection, window.rate_bps if is_limiting else window.demand_bps)


@kernel
def update_ready_time(state: WindowState, connection: Connection, now_ps: int) -> None:
    """Set `connection.ready_ps` and `connection.deadline_ps` from the window.

    One extra packet may be sent if those in flight are too few to trigger a delayed ACK.
    """
    sender, window = state.recovery.senders[connection.slot], state.windows[connection.slot]
    in_flight = count_packets_in_flight(sender)
    needs_request = window.request_ps == NEVER and in_flight < state.rule.ack_every
    is_window_open = in_flight + 1 <= max(window.size, 1.0) or needs_request
    must_retransmit = window.must_retransmit and sender.lost_count > 0
    may_send = must_retransmit or (is_window_open and has_data(sender, connection))
    ready_ps = max(now_ps, window.next_send_ps)
    if unlikely(window.size < 1) and connection.sent:
        gap_ps = min((window.rtt_ps or window.base_rtt_ps) / window.size, _MAX_GAP_PS)
        ready_ps = max(ready_ps, connection.last_sent_ps + int(gap_ps))
    connection.ready_ps = ready_ps if may_send else NEVER
    timer_ps = NEVER if is_fully_acked(sender, connection) else window.timer_ps
    connection.deadline_ps = min(window.retransmit_ps, timer_ps)
