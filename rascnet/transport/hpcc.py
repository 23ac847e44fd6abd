"""HPCC (Li and others, SIGCOMM 2019), by the rules and defaults of the authors' fork of ns-3."""

from typing import Any

from rascnet.engine.api import Simulation
from rascnet.engine.records import EgressPort, Packet, Stack
from rascnet.fluid.model import FluidModel
from rascnet.jit import F32, I32, Span, Struct, copy_record, kernel
from rascnet.routing.base import Routing
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.paced import PacedRule, PacedTransport, set_rate, summarise_step
from rascnet.transport.path_extremes import find_path_extremes
from rascnet.transport.window import Rule, Window, ignore_event
from rascnet.units import BitsPerSecond, Bytes, Picoseconds

_INCREASE = 0.0004
"""The default step, as a fraction of a connection's line rate."""
_COUNT_BYTES, _RECORD_BYTES, _MIN_RECORD_COUNT = 2, 8, 5
_ACK_PADDING_BYTES = 18
"""The part of a minimum-size ACK that telemetry can use."""
_MAX_RECORD_COUNT = 256


class HopRecord(Struct):
    """The state of an output port when it started to transmit the packet."""

    time_ps: int
    sent_bytes: int
    queue_bytes: int
    rate_bps: F32
    """0 in a record beyond the end of the path."""
    port: I32


class HpccState(Struct):
    utilisation: float
    """The moving average of the busiest link's in-flight bytes, relative to its BDP."""
    reference_rate_bps: float
    round_end_seq: I32
    stage: I32
    """The number of consecutive rounds of additive increase."""


class HpccRule(PacedRule):
    hops: Span[HopRecord]  # type: ignore[assignment]
    states: Span[HpccState]
    previous_hops: Span[HopRecord]
    """For each connection, the `hop_capacity` records of its previous ACK."""
    first_hop: int
    base_rtt_ps: int
    max_bdp_bytes: float
    target_utilisation: float
    max_stage: int
    increase_bps: float
    """0 if it follows the connection's line rate."""


@TRANSPORTS.add("hpcc")
class Hpcc(PacedTransport):
    """A window and rate set from in-band telemetry, to hold the busiest link just below capacity.

    Queues stay near zero, at the cost of the headroom and of the telemetry's header bytes.
    """

    eta: float = option(0.95, "The target utilisation", ge=0.01, le=10)
    max_stage: int = option(
        0, "Rounds of additive increase before a multiplicative one", ge=0, le=1000
    )
    increase: BitsPerSecond | None = option(None, "The additive step; 0.04% of the line rate")
    base_rtt: Picoseconds | None = option(
        None, "The fabric's longest idle round trip. By default, computed from the topology", gt=0
    )
    telemetry: Bytes | None = option(
        None, "Header bytes added to each packet. By default, 2 plus 8 per hop, and at least 42"
    )

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(max(1 - self.eta, 0), needs_ordering=True, option_names=("eta",))

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        return super().install(stack, simulation, routing) | {
            "increase": summarise_step(self.increase, _INCREASE, simulation),
            "base_rtt": self.base_rtt or simulation.scales.max_round_trip_ps,
            "telemetry": stack.program.data_header_bytes,
        }

    def rule(self, stack: Stack, simulation: Simulation) -> Rule:
        rule = HpccRule(on_open=on_open, on_ack=on_ack, on_timeout=ignore_event)
        rule.on_dequeue = record_hop
        # A source's own link has transit traffic only where hosts forward.
        rule.first_hop = int(not simulation.routes.topology.hosts_forward)
        rule.base_rtt_ps = self.base_rtt or simulation.scales.max_round_trip_ps
        hop_count, rule.max_bdp_bytes = find_path_extremes(simulation, rule.base_rtt_ps)
        hop_count = max(hop_count * (1 + stack.has_detours), stack.max_hop_count)
        rule.hop_capacity = min(max(hop_count - rule.first_hop, 1), _MAX_RECORD_COUNT)
        default_bytes = _COUNT_BYTES + _RECORD_BYTES * max(rule.hop_capacity, _MIN_RECORD_COUNT)
        rule.data_header_bytes = default_bytes if self.telemetry is None else self.telemetry
        rule.ack_header_bytes = max(rule.data_header_bytes - _ACK_PADDING_BYTES, 0)
        rule.target_utilisation, rule.max_stage = self.eta, self.max_stage
        rule.increase_bps = self.increase or 0
        simulation.engine.connection_pool.attach(rule, "previous_hops", rule.hop_capacity)
        return self.configure_pacing(rule, simulation, rule.max_bdp_bytes)


@kernel
def record_hop(rule: HpccRule, port: EgressPort, packet: Packet, now_ps: int) -> None:
    """Append a record. In a full header, a port with a longer queue replaces the last record."""
    index = packet.hop_count - rule.first_hop
    if index < 0:
        return
    record = rule.hops[min(index, rule.hop_capacity - 1)]
    if index < rule.hop_capacity or port.queue_bytes >= record.queue_bytes:
        record.time_ps, record.sent_bytes = now_ps, port.sent_bytes
        record.queue_bytes, record.rate_bps = port.queue_bytes, port.rate_bps
        record.port = port.index


@kernel
def on_open(rule: HpccRule, window: Window, now_ps: int) -> None:
    state = rule.states[window.slot]
    state.utilisation, state.reference_rate_bps = 1.0, window.line_rate_bps
    set_rate(rule, window, window.line_rate_bps)
    for record in _get_previous_hops(rule, window):
        record.port = -1


@kernel
def on_ack(rule: HpccRule, window: Window, now_ps: int) -> None:
    """Scale the reference rate to the target. Once per RTT, the result replaces the reference."""
    state = rule.states[window.slot]
    if not _update_utilisation(rule, state, window):
        state.round_end_seq = state.round_end_seq or window.sent
        return
    is_additive = state.utilisation < rule.target_utilisation and state.stage < rule.max_stage
    factor = 1.0 if is_additive else rule.target_utilisation / state.utilisation
    step_bps = rule.increase_bps or _INCREASE * window.line_rate_bps
    set_rate(rule, window, factor * state.reference_rate_bps + step_bps)
    if window.arrived > state.round_end_seq:
        state.reference_rate_bps, state.round_end_seq = window.rate_bps, window.sent
        state.stage = state.stage + 1 if is_additive else 0


@kernel
def _update_utilisation(rule: HpccRule, state: HpccState, window: Window) -> bool:
    """Average in the busiest hop of the ACK. Return False if no hop has an earlier record."""
    previous_hops, max_utilisation, weight = _get_previous_hops(rule, window), 0.0, 0.0
    window_ps = rule.max_bdp_bytes * 8e12 / window.line_rate_bps
    for index in range(rule.hop_capacity):
        hop, previous = rule.hops[index], previous_hops[index]
        if hop.rate_bps == 0:
            break
        interval_ps = hop.time_ps - previous.time_ps
        if hop.port == previous.port and interval_ps > 0:
            sent_per_ps = (hop.sent_bytes - previous.sent_bytes) / interval_ps
            queued_per_ps = min(hop.queue_bytes, previous.queue_bytes) / window_ps
            utilisation = (sent_per_ps + queued_per_ps) * 8e12 / hop.rate_bps
            if utilisation > max_utilisation:
                max_utilisation, weight = utilisation, min(interval_ps / rule.base_rtt_ps, 1.0)
        copy_record(previous, hop)
    state.utilisation += weight * (max_utilisation - state.utilisation)
    return weight > 0


@kernel
def _get_previous_hops(rule: HpccRule, window: Window) -> Span[HopRecord]:
    return rule.previous_hops.subspan(window.slot * rule.hop_capacity, rule.hop_capacity)
