"""The rate control of RASC-NET (Costa, Ballani and Narayanan, "Rethinking the Network Stack for
Rack-scale Computers"), with the loss recovery that the paper leaves out."""

from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.api import Simulation, get_line_rate_bps
from rascnet.engine.records import (
    ACK_NOW,
    HAS_HOP_HOOK,
    NEVER,
    Connection,
    Packet,
    Receiver,
    Stack,
    compute_serialisation_ps,
)
from rascnet.fluid.model import FluidModel
from rascnet.jit import I32, Span, Struct, as_array, clear_record, kernel, zeros
from rascnet.maxmin.flow_entries import (
    FlowEntries,
    add_flow,
    get_fraction_pool_margin,
    remove_flow,
    reroute_flow,
    set_flow_class,
)
from rascnet.maxmin.link_fractions import check_dense_size
from rascnet.maxmin.water_filling import WaterFilling
from rascnet.routing.base import Routing
from rascnet.runtime.rng import hash64, uniform_float
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS, Transport
from rascnet.transport.defaults import MIN_RTO_HELP
from rascnet.transport.leases import observe_packet, write_lease
from rascnet.transport.recovery import (
    BY_TIME,
    Recovery,
    fill_next_packet,
    get_deadline_ps,
    has_data,
    is_fully_acked,
    make_ack,
    open_sender,
    process_ack,
    process_timeout,
)
from rascnet.transport.views import (
    Views,
    evict_flow,
    get_current_rate_bps,
    get_interval_ps,
    on_announcement,
    open_source,
    set_sending,
)
from rascnet.units import Packets, Picoseconds

_MIN_RATE_BPS = 1.0
"""Replaces a rate of 0, which higher priorities can cause."""
_DEFAULT_CHANGE_FRACTIONS = {"learned": 0.05, "global": 0.05, "broadcast": 1e18}
_INTERVAL_BITS = 1_000_000
"""The default `interval` is the time to send this much: the paper's 100 us at 10 Gb/s."""
_MAX_EXACT_HOSTS = 1024
_UNSHIFTED_PACKETS = 8
_PHASE_STREAM = -400


class Pacer(Struct):
    last_ps: int
    """The due time of the last packet, before the phase offset."""
    phase: float
    """The offset of each packet as a fraction of the gap, which desynchronises senders."""
    end_ps: int
    """The flow stays in views until this time, so that its rate is not reallocated early."""
    gap_ps: int
    """The time between packets at the latest rate."""
    min_gap_ps: int
    """The part of a gap that takes no offset, so that a flow near line rate is not delayed."""
    unrequested_count: I32
    """The number of packets since the last ACK request."""


class MaxMinState(Struct):
    recovery: Recovery
    views: Views
    pacers: Span[Pacer]
    requested_seq: Span[I32]
    """Receiver state: 1 + the highest packet that requested an ACK beyond a gap."""
    lease_packets: int
    expires_by_lease: bool
    ack_every: int


@TRANSPORTS.add("maxmin")
class MaxMin(Transport):
    """Each source computes max-min fair rates for its flows from its view of all flows.

    It does not probe for bandwidth, so queues stay short, but it ignores other stacks' traffic.
    """

    is_open_loop: ClassVar[bool] = True
    view: Literal["learned", "global", "broadcast"] | None = option(
        None,
        "learned: a source knows the flows that passed through it. global: it knows all at once. "
        "broadcast: flows announce their start and end in packets, as in R2C2. "
        "By default, learned under VLB where hosts forward",
    )
    forget: Literal["lease", "timeout"] = option(
        "lease", "When a learned flow is evicted: at its advertised expiry, or after a timeout"
    )
    headroom: float = option(0, "The unallocated fraction of each link", ge=0, le=0.99)
    rounds: int | None = option(None, "The maximum water-filling rounds", ge=1, le=1 << 40)
    interval: Picoseconds | None = option(
        None,
        "The period of rate recomputation. By default, 100 us at 10 Gb/s, and less in "
        "proportion at higher rates",
        ge=1000,
    )
    news: float | None = option(
        None,
        "The fraction by which a view must change for an immediate recomputation. By default "
        "0.05, and unlimited for a broadcast view",
        ge=0,
    )
    approximate: bool | None = option(
        None,
        "Update the rates of slow flows less often and, under VLB on a torus, estimate each "
        "source's rates from the busiest links. By default, above 1,024 hosts",
    )
    ack_every: Packets = option(32, "Data packets per ACK", ge=1, le=1 << 16)
    min_rto: Picoseconds | None = option(None, MIN_RTO_HELP, gt=0)

    def get_fluid_model(self) -> FluidModel:
        return FluidModel(self.headroom, self.rounds or 0, option_names=("headroom", "rounds"))

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        routes, slots = simulation.routes, simulation.engine.connection_pool
        view = self.view or ("learned" if routing.visits_every_host(routes) else "global")
        if view != "learned":
            simulation.merge_partitions(f"the {view} view of maxmin is shared between hosts")
        weights = simulation.run_timed(lambda: routing.get_link_fractions(routes))
        fraction_pool = simulation.create_pool(
            "links of running flows", 1 << 28, get_fraction_pool_margin(weights)
        )
        if weights.is_dense and simulation.settings.faults:
            check_dense_size(weights.host_count, weights.link_count)
        entries = FlowEntries(weights, slots, fraction_pool)
        entries.tenant_flow_counts = zeros(I32, simulation.settings.tenant_count)
        capacity_bps = self._get_capacity_bps(simulation)
        views = Views(
            simulation, WaterFilling(entries, slots, capacity_bps, self.rounds or 0), view
        )
        is_large = routes.topology.host_count > _MAX_EXACT_HOSTS
        views.is_approximate = is_large if self.approximate is None else self.approximate
        views.change_fraction = _DEFAULT_CHANGE_FRACTIONS[view] if self.news is None else self.news
        host_rate_bps = max(np.median(routes.topology.get_host_rates_bps()), 1)
        views.interval_ps = self.interval or max(int(_INTERVAL_BITS * 1e12 / host_rate_bps), 1000)
        simulation.run_timed(lambda: views.set_capacities(capacity_bps))
        recovery = Recovery(simulation, BY_TIME, self.min_rto)
        stack.transport = MaxMinState(
            recovery=recovery,
            views=views,
            lease_packets=2 * routes.topology.host_count if view == "learned" else 0,
            expires_by_lease=self.forget == "lease",
            ack_every=self.ack_every,
        )
        slots.attach(stack.transport, "pacers")
        slots.attach(stack.transport, "requested_seq")
        stack.on_open, stack.on_message, stack.send_packet = on_open, on_message, send_packet
        stack.on_receiver_open, stack.receive_packet = on_receiver_open, receive_packet
        stack.on_ack, stack.on_timeout, stack.on_close = on_ack, on_timeout, on_close
        if view == "learned":
            stack.on_hop, stack.packet_flags = on_data_hop, HAS_HOP_HOOK
        elif view == "broadcast":
            stack.on_hop = on_announcement_hop
        if simulation.settings.faults:
            stack.on_abort = on_abort
            simulation.on_reroute.append(
                lambda: self._update_link_fractions(stack, simulation, routing)
            )
        return recovery.parameters | {"view": view, "interval": views.interval_ps}

    def _get_capacity_bps(self, simulation: Simulation) -> NDArray[np.float64]:
        """Return each port's allocatable rate. No route uses a link that is down."""
        known_bps, routes = simulation.faults.known_bps, simulation.routes
        rate_bps = np.where(known_bps > 0, known_bps, routes.topology.rate_bps)
        return np.asarray(routes.map_links_to_ports(rate_bps) * (1 - self.headroom))

    def _update_link_fractions(
        self, stack: Stack, simulation: Simulation, routing: Routing
    ) -> None:
        views, connections = stack.transport.views, as_array(simulation.engine.connections)
        views.filling.flows.weights = routing.get_link_fractions(simulation.routes)
        views.set_capacities(self._get_capacity_bps(simulation))
        stack_connections = connections[connections["stack"] == simulation.stacks.index(stack)]
        for slot, label in stack_connections[stack_connections["is_allocated"]][
            ["slot", "label"]
        ].tolist():
            reroute_flow(views.filling.flows, slot, label)
            if simulation.stop_request.needs_growth:
                simulation.grow_pools()


@kernel
def on_open(state: MaxMinState, connection: Connection, now_ps: int) -> None:
    open_sender(state.recovery, connection)
    open_source(state.views, connection)
    pacer = state.pacers[connection.slot]
    line_rate_bps = get_line_rate_bps(state.views.engine, connection)
    clear_record(pacer)
    pacer.last_ps, pacer.phase = now_ps, uniform_float(hash64(connection.key, _PHASE_STREAM))
    pacer.min_gap_ps = _UNSHIFTED_PACKETS * compute_serialisation_ps(
        connection.full_bytes, line_rate_bps
    )
    entries = state.views.filling.flows
    entry = add_flow(entries, connection.slot, connection.src, connection.dst, connection.label)
    set_flow_class(entries, entry, connection.weight, connection.demand_bps, connection.priority)
    entry.tenant = connection.tenant
    on_message(state, connection, now_ps)


@kernel
def on_message(state: MaxMinState, connection: Connection, now_ps: int) -> None:
    """Schedule a new message. A single packet on an idle connection needs no rate."""
    if connection.packet_count - state.recovery.senders[connection.slot].next_seq > 1:
        set_sending(state.views, connection, True, False)
    if connection.ready_ps == NEVER:
        connection.ready_ps, connection.deadline_ps = now_ps, NEVER


@kernel
def send_packet(state: MaxMinState, connection: Connection, packet: Packet, now_ps: int) -> bool:
    pacer, sender = state.pacers[connection.slot], state.recovery.senders[connection.slot]
    if not has_data(sender, connection):
        _update_timers(state, connection, NEVER, now_ps)
        return False
    gap_ps = 0
    if state.views.is_sending[connection.slot]:
        rate_bps = get_current_rate_bps(state.views, connection.slot, pacer.gap_ps, now_ps)
        pacer.gap_ps = gap_ps = int(connection.full_bytes * 8e12 / max(rate_bps, _MIN_RATE_BPS))
    max_offset_ps = max(gap_ps - pacer.min_gap_ps, 0)
    offset_ps = int(pacer.phase * max_offset_ps)
    due_ps = pacer.last_ps + gap_ps * (connection.sent > 0)
    is_sending = due_ps + offset_ps <= now_ps or gap_ps == 0
    if is_sending:
        # The pacer recovers up to one gap of delay.
        pacer.last_ps = max(due_ps, now_ps - offset_ps - gap_ps * (connection.sent > 0))
        due_ps, pacer.end_ps = pacer.last_ps + gap_ps, now_ps + max_offset_ps - offset_ps
        is_retransmission = fill_next_packet(state.recovery, connection, packet, now_ps)
        pacer.unrequested_count += 1
        if (
            is_retransmission
            or pacer.unrequested_count == state.ack_every
            or not has_data(sender, connection)
        ):
            packet.flags |= ACK_NOW
            pacer.unrequested_count = 0
        _write_lease(state, connection, packet, gap_ps)
    update_ps = now_ps + get_interval_ps(state.views, connection.slot, gap_ps)
    _update_timers(state, connection, min(due_ps + offset_ps, update_ps), now_ps)
    return is_sending


@kernel
def _write_lease(state: MaxMinState, connection: Connection, packet: Packet, gap_ps: int) -> None:
    """Set the lease of `packet`. Every host sees another packet within two VLB+ rounds."""
    sender, packet_count = state.recovery.senders[connection.slot], state.lease_packets
    if state.expires_by_lease:
        packet_count = min(
            packet_count, connection.packet_count - sender.next_seq + sender.lost_count
        )
    write_lease(state.views.leases, connection.slot, packet, packet_count * float(gap_ps))


@kernel
def _update_timers(state: MaxMinState, connection: Connection, ready_ps: int, now_ps: int) -> None:
    """Set the timers to send at `ready_ps`, to wait for ACKs, or to outlast the last lease."""
    sender = state.recovery.senders[connection.slot]
    is_sending, end_ps = has_data(sender, connection), state.pacers[connection.slot].end_ps
    if not is_sending and end_ps > now_ps:
        is_sending, ready_ps = True, end_ps
    set_sending(state.views, connection, is_sending, True)
    connection.ready_ps, connection.deadline_ps = ready_ps if is_sending else NEVER, NEVER
    if is_fully_acked(sender, connection):
        if state.views.leases.release_ps[connection.slot] > now_ps:
            connection.deadline_ps = state.views.leases.release_ps[connection.slot]
    elif not is_sending:
        connection.deadline_ps = get_deadline_ps(sender, now_ps)


@kernel
def on_data_hop(state: MaxMinState, packet: Packet) -> None:
    observe_packet(state.views.leases, packet)


@kernel
def on_announcement_hop(state: MaxMinState, packet: Packet) -> None:
    on_announcement(state.views, packet.node, packet.owner, packet.transport_value > 0)


@kernel
def on_receiver_open(state: MaxMinState, receiver: Receiver) -> None:
    state.requested_seq[receiver.slot] = 0


@kernel
def receive_packet(
    state: MaxMinState, receiver: Receiver, packet: Packet, now_ps: int, is_first_copy: int
) -> bool:
    """Acknowledge on request, and again once all packets before the latest request have arrived."""
    is_requested, requested_seq = packet.flags & ACK_NOW != 0, state.requested_seq[receiver.slot]
    if is_requested:
        requested_seq = max(requested_seq, packet.seq + 1)
    is_gap_closed = 0 < requested_seq <= receiver.next_expected_seq
    state.requested_seq[receiver.slot] = 0 if is_gap_closed else requested_seq
    make_ack(state.recovery, receiver, packet, is_first_copy)
    return is_requested or is_gap_closed


@kernel
def on_ack(state: MaxMinState, connection: Connection, ack: Packet, now_ps: int) -> None:
    process_ack(state.recovery, connection, ack, now_ps)
    _update_timers(
        state, connection, now_ps if connection.ready_ps == NEVER else connection.ready_ps, now_ps
    )


@kernel
def on_timeout(state: MaxMinState, connection: Connection, now_ps: int) -> None:
    if not is_fully_acked(state.recovery.senders[connection.slot], connection):
        process_timeout(state.recovery, connection)
        _update_timers(state, connection, now_ps, now_ps)


@kernel
def on_abort(state: MaxMinState, connection: Connection) -> None:
    set_sending(state.views, connection, False, False)
    evict_flow(state.views, connection.slot)


@kernel
def on_close(state: MaxMinState, connection: Connection) -> None:
    evict_flow(state.views, connection.slot)
    remove_flow(state.views.filling.flows, connection.slot)
