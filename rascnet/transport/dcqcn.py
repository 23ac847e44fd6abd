"""DCQCN (Zhu and others, "Congestion Control for Large-Scale RDMA Deployments", 2015).

The presets are the configurations of the HPCC fork of ns-3 (alibaba-edu, commit 9f4be2a).
"""

import math
from typing import Annotated, Any, Literal

import numpy as np

from rascnet.engine.api import (
    Engine,
    FabricScales,
    Floats,
    Simulation,
    get_line_rate_bps,
    summarise_values,
)
from rascnet.engine.records import MARKED, MAX_WINDOW_PACKETS, Connection, Packet, Receiver, Stack
from rascnet.errors import InputError
from rascnet.jit import Span, Struct, kernel
from rascnet.routing.base import Routing
from rascnet.specs import AnyCase, option
from rascnet.transport import roce
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.dcqcn_rate import (
    RateParameters,
    ReactionPoint,
    count_sent_bytes,
    on_cnp,
    reset_reaction_point,
    run_timers,
)
from rascnet.transport.defaults import set_ecn_thresholds
from rascnet.units import BitsPerSecond, Bytes, Packets, Picoseconds

_US = 1_000_000
_NS3: dict[str, Any] = {
    "alpha_timer": _US,
    "decrease_timer": 4 * _US,
    "timer": 300 * _US,
    "window": False,
}
_NS3 |= {"ack_every": 1, "min_rate": 10**9, "pmax": 0.2}
_PRESETS: dict[str, dict[str, Any]] = {
    "ns3": _NS3,
    "ns3-paper": _NS3 | {"alpha_timer": 50 * _US, "decrease_timer": 50 * _US, "timer": 55 * _US},
    "ns3-window": _NS3 | {"window": True},
}
_KMAX_PS = 128 * _US
"""ns-3's kmax as a drain time: 1,600 kB at 100 Gb/s."""
_PRESET_KMIN_FRACTION, _DERIVED_KMIN_FRACTION = 0.25, 0.75
_TIMER_FRACTIONS = {"alpha_timer": 0.02, "decrease_timer": 0.35, "timer": 0.385}
"""The default timers, as fractions of the feedback delay: the longest RTT plus the time to drain
kmax. They and _DERIVED_KMIN_FRACTION are calibrated so that two long flows keep a link busy."""
_INCREASE, _HYPER_INCREASE, _MIN_RATE = 0.0002, 0.002, 0.001
_RATE_FRACTIONS = {"increase": _INCREASE, "hyper_increase": _HYPER_INCREASE, "min_rate": _MIN_RATE}
"""The defaults of these parameters, as fractions of a connection's line rate."""


class DcqcnState(Struct):
    engine: Engine
    roce_state: roce.RoceState
    parameters: RateParameters
    reaction_points: Span[ReactionPoint]
    next_cnp_ps: Span[int]
    """The receiver's state: the earliest time of its next CNP."""
    cnp_gap_ps: int
    window_ps: int
    """If not 0, the window is the current rate times this."""
    increase_bps: float
    hyper_increase_bps: float
    min_rate_bps: float
    """Each of these three is 0 if it follows the connection's line rate."""


@TRANSPORTS.add("dcqcn")
class Dcqcn(roce.Roce):
    """RoCE with ECN-driven rate decrease and timer-driven rate increase.

    Without a preset, timers and thresholds are derived from the fabric, and marking starts below
    the PFC threshold. Flows start at line rate, so an incast still causes pauses.
    """

    preset: Annotated[Literal["ns3", "ns3-paper", "ns3-window"], AnyCase] | None = option(
        None, "A configuration of the HPCC fork of ns-3, for the parameters that are not set"
    )
    ack_every: Packets | None = option(
        None, "Data packets per ACK: 32, or 1 in a preset", ge=1, le=1 << 16
    )
    kmin: Bytes | None = option(
        None, "Marking begins at this queue length: 3/4 of kmax, or 1/4 in a preset"
    )
    kmax: Bytes | None = option(
        None,
        "Above this, every packet is marked. By default, what the port sends in 128 us; without "
        "a preset, at most its PFC threshold",
    )
    pmax: float | None = option(
        None, "The probability of a mark at kmax: 0.01, or 0.2 in a preset", gt=0, le=1
    )
    gain: float = option(1 / 256, "The weight of the latest period in alpha", gt=0, le=1)
    notice_gap: Picoseconds = option("0s", "The minimum time between a receiver's CNPs for a flow")
    alpha_timer: Picoseconds | None = option(None, "The period of alpha updates", ge=1000)
    decrease_timer: Picoseconds | None = option(None, "The period of rate decreases", ge=1000)
    timer: Picoseconds | None = option(None, "The period of rate increases", ge=1000)
    counter: Bytes | None = option(None, "If set, the rate also rises after this many bytes", gt=0)
    fast_recovery: int = option(1, "Increases that leave the target rate unchanged", ge=0, le=1000)
    clamp: bool = option(False, "Every decrease resets the target rate, even a consecutive one")
    increase: BitsPerSecond | None = option(None, "The additive step; 0.02% of the line rate")
    hyper_increase: BitsPerSecond | None = option(None, "Each later step; 0.2% of the line rate")
    min_rate: BitsPerSecond | None = option(None, "0.1% of the line rate, or 1Gbps in a preset")
    window: bool | None = option(
        None, "Limit unacknowledged data to the rate times the longest RTT"
    )

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        scales, engine = simulation.scales, simulation.engine
        kmin_bytes, kmax_bytes = self._derive_ecn_thresholds(simulation)
        values = _PRESETS[self.preset] if self.preset else _derive_parameters(scales, kmax_bytes)
        values = values | self.model_dump(exclude_none=True)
        values |= super().install(stack, simulation, routing)
        stack.transport.ack_every = values["ack_every"]
        stack.transport = DcqcnState(
            engine=engine,
            roce_state=stack.transport,
            parameters=self._create_rate_parameters(values),
            cnp_gap_ps=self.notice_gap,
            window_ps=scales.max_round_trip_ps if values["window"] else 0,
            **{f"{name}_bps": values.get(name, 0) for name in _RATE_FRACTIONS},
        )
        engine.connection_pool.attach(stack.transport, "reaction_points")
        engine.connection_pool.attach(stack.transport, "next_cnp_ps")
        stack.on_open, stack.on_message, stack.send_packet = on_open, on_message, send_packet
        stack.on_receiver_open, stack.receive_packet = on_receiver_open, receive_packet
        stack.on_ack, stack.on_timeout = on_ack, on_timeout
        stack.marks_at_dequeue = stack.keeps_state = True
        host_rates_bps = simulation.routes.topology.get_host_rates_bps()
        rates = {key: summarise_values(f * host_rates_bps) for key, f in _RATE_FRACTIONS.items()}
        thresholds = set_ecn_thresholds(stack, simulation, kmin_bytes, kmax_bytes, values["pmax"])
        return rates | values | thresholds

    def _create_rate_parameters(self, values: dict[str, Any]) -> RateParameters:
        return RateParameters(
            gain=self.gain,
            alpha_period_ps=values["alpha_timer"],
            decrease_period_ps=values["decrease_timer"],
            increase_period_ps=values["timer"],
            counter_bytes=self.counter or 0,
            fast_recovery_stages=self.fast_recovery,
            clamps_target=self.clamp,
        )

    def _derive_ecn_thresholds(self, simulation: Simulation) -> tuple[Floats, Floats]:
        """Return kmin and kmax for each port. A default never makes kmin exceed kmax."""
        if self.kmin is not None and self.kmax is not None and self.kmin > self.kmax:
            raise InputError(
                f"kmin, {self.kmin:,} B, is more than kmax, {self.kmax:,} B. Decrease kmin"
            )
        scales = simulation.scales
        kmax_bytes = scales.rate_bps * (_KMAX_PS / 8e12)
        if not self.preset:
            kmax_bytes = np.minimum(kmax_bytes, scales.get_capacity_bytes())
        if self.kmax is not None:
            kmax_bytes = np.full_like(kmax_bytes, self.kmax)
        kmin_bytes = kmax_bytes * (_PRESET_KMIN_FRACTION if self.preset else _DERIVED_KMIN_FRACTION)
        if self.kmin is not None:
            kmin_bytes = np.full_like(kmin_bytes, self.kmin)
        return kmin_bytes, np.maximum(kmin_bytes, kmax_bytes)


def _derive_parameters(scales: FabricScales, kmax_bytes: Floats) -> dict[str, Any]:
    drain_ps = (kmax_bytes * 8e12 / scales.rate_bps).max(initial=0)
    delay_ps = scales.max_round_trip_ps + drain_ps
    timers = {name: math.ceil(fraction * delay_ps) for name, fraction in _TIMER_FRACTIONS.items()}
    return timers | {"window": False, "ack_every": 32, "pmax": 0.01}


@kernel
def on_open(state: DcqcnState, connection: Connection, now_ps: int) -> None:
    roce.on_open(state.roce_state, connection, now_ps)
    point = state.reaction_points[connection.slot]
    rate_bps = get_line_rate_bps(state.engine, connection)
    point.increase_bps = state.increase_bps or _INCREASE * rate_bps
    point.hyper_increase_bps = state.hyper_increase_bps or _HYPER_INCREASE * rate_bps
    reset_reaction_point(point, min(connection.demand_bps or rate_bps, rate_bps))
    point.min_rate_bps = min(state.min_rate_bps or _MIN_RATE * rate_bps, point.line_rate_bps)
    _apply_rate(state, connection, now_ps)


@kernel
def on_receiver_open(state: DcqcnState, receiver: Receiver) -> None:
    roce.on_receiver_open(state.roce_state, receiver)
    state.next_cnp_ps[receiver.slot] = 0


@kernel
def _apply_rate(state: DcqcnState, connection: Connection, now_ps: int) -> None:
    """Run the timers, and set the pacing rate and the window from the current rate."""
    point = state.reaction_points[connection.slot]
    run_timers(state.parameters, point, now_ps)
    connection.demand_bps = point.rate_bps
    if state.window_ps:
        payload_bytes = state.engine.payload_bytes
        window_packets = math.ceil(point.rate_bps * state.window_ps / 8e12 / payload_bytes)
        state.roce_state.queue_pairs[connection.slot].window_packets = min(
            window_packets, MAX_WINDOW_PACKETS
        )


@kernel
def on_message(state: DcqcnState, connection: Connection, now_ps: int) -> None:
    roce.update_ready_time(state.roce_state, connection, now_ps)


@kernel
def send_packet(state: DcqcnState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    _apply_rate(state, connection, now_ps)
    count_sent_bytes(
        state.parameters, state.reaction_points[connection.slot], connection.full_bytes
    )
    return roce.send_packet(state.roce_state, connection, packet, now_ps)


@kernel
def receive_packet(
    state: DcqcnState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    """Acknowledge as RoCE does. An ACK that echoes the ECN mark is also the CNP."""
    is_acked = roce.receive_packet(state.roce_state, receiver, packet, now_ps, is_first_copy)
    if packet.flags & MARKED and now_ps >= state.next_cnp_ps[receiver.slot]:
        state.next_cnp_ps[receiver.slot] = now_ps + state.cnp_gap_ps
        return True
    packet.flags &= ~MARKED
    return is_acked


@kernel
def on_ack(state: DcqcnState, connection: Connection, ack: Packet, now_ps: int) -> None:
    if ack.flags & MARKED:
        on_cnp(state.parameters, state.reaction_points[connection.slot], now_ps)
    _apply_rate(state, connection, now_ps)
    roce.on_ack(state.roce_state, connection, ack, now_ps)


@kernel
def on_timeout(state: DcqcnState, connection: Connection, now_ps: int) -> None:
    roce.on_timeout(state.roce_state, connection, now_ps)
