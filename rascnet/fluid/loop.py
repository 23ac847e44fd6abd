"""The fluid engine's event loop. A flow's events are: start, last bit sent, last bit received."""

from collections.abc import Callable
from typing import Any

from rascnet.engine.flow_records import FINISHED, RUNNING, WAITING, Flow
from rascnet.engine.flows import get_flow_label
from rascnet.engine.network import Network
from rascnet.engine.records import NEVER
from rascnet.fluid.transfers import (
    Transfer,
    Transfers,
    add_transfer,
    get_newly_sent_bits,
    get_running_slots,
    get_send_time_sum_ps,
    is_rate_update_due,
    pop_completed_transfer,
    update_rates,
)
from rascnet.jit import I32, Span, Struct, is_set, kernel, noinline_kernel
from rascnet.maxmin.flow_entries import FlowEntry, add_flow_load
from rascnet.runtime.min_heap import MinHeap, pop_minimum, push_entry
from rascnet.runtime.pool import NULL_SLOT, StopRequest
from rascnet.topology.forwarding_table import count_hops


class LinkTraffic(Struct):
    """Traffic counters: one per link, or with dense fractions one per row of the table."""

    bytes: Span[float]
    packets: Span[float]


class FluidApplication(Struct):
    """Creates messages during the run, for the rows whose `src` equals their `dst`."""

    timers: MinHeap
    """Keyed by twice the time, plus 1 for a timer that must be last in its instant."""
    on_start: Callable[[Any, int], None]
    on_timer: Callable[[Any], None]
    """Remove and handle the first of `timers`."""
    on_transmission_end: Callable[[Any, Transfer, int], None]
    """Called with the transfer of one of its messages, and the arrival time of the last bit."""


class FluidEngine(Struct):
    application: FluidApplication
    network: Network
    transfers: Transfers
    stop_request: StopRequest
    flows: Span[Flow]
    observer: Any
    observe: Callable[[Any, int], None]
    """Optional. Called with the slot of each transfer that has sent its last bit."""
    unlogged_flows: Span[Flow]
    """The application's messages that have no row. Each has the complement of its slot as index."""
    start_order: Span[I32]
    started_count: int
    dependents: Span[I32]
    timers: MinHeap
    """Flow indices, keyed by a released flow's start time or a fully sent flow's finish time."""
    first_packet_ps: Span[int]
    """The latency of each flow's first packet on an idle min_hops path."""
    ack_return_ps: Span[int]
    """The latency of each flow's last ACK. Empty if no flow depends on an ACK."""
    last_on_connection: Span[I32]
    """For the first row of each connection: 1 + the latest row that is sending or queued, or 0."""
    next_on_connection: Span[I32]
    """For each flow: 1 + the row that is queued behind it, or 0."""
    host_rates_bps: Span[float]
    row_hops: Span[float]
    """The sum of each row of dense fractions, which is its contribution to the mean hop count."""
    completed_traffic: LinkTraffic
    """The traffic of flows that have sent their last bit."""
    completed_bytes: int
    delivered_bytes: int
    foreground_count: int
    now_ps: int
    seed: int


@noinline_kernel
def run_events(fluid: FluidEngine, until_ps: int, max_work: int) -> bool:
    """Process up to `max_work` events and rate changes. Return False if none is due by `until_ps`.

    Rates are updated after all events that have the same time.
    """
    transfers, work = fluid.transfers, 0
    while work < max_work and not fluid.stop_request.is_requested:
        start_ps, timer_ps = _get_next_start_ps(fluid), _get_earliest_ps(fluid.timers)
        completion_ps = _get_earliest_ps(transfers.completions)
        application_ps = _get_application_timer_ps(fluid.application)
        next_ps = min(start_ps, timer_ps, completion_ps, application_ps)
        if next_ps > fluid.now_ps and is_rate_update_due(transfers, fluid.now_ps):
            work += update_rates(transfers, fluid.now_ps)
            continue
        next_ps = min(next_ps, transfers.recompute_ps)
        if next_ps > until_ps:
            return False
        fluid.now_ps, work = next_ps, work + 1
        if completion_ps == next_ps:
            _complete_transmission(fluid)
        elif timer_ps == next_ps:
            _handle_flow_timer(fluid, pop_minimum(fluid.timers)[1])
        elif start_ps == next_ps:
            _start_flow(fluid, fluid.start_order[fluid.started_count])
            fluid.started_count += 1
        elif application_ps == next_ps:
            fluid.application.on_timer(fluid.application)
    return True


@kernel
def _get_earliest_ps(heap: MinHeap) -> int:
    return heap.entries[0].key if heap.size else NEVER


@kernel
def _get_application_timer_ps(application: FluidApplication) -> int:
    has_timer = is_set(application) and application.timers.size > 0
    return application.timers.entries[0].key >> 1 if has_timer else NEVER


@kernel
def get_flow(fluid: FluidEngine, index: int) -> Flow:
    return fluid.flows[index] if index >= 0 else fluid.unlogged_flows[~index]


@kernel
def _get_next_start_ps(fluid: FluidEngine) -> int:
    if fluid.started_count == len(fluid.start_order):
        return NEVER
    return fluid.flows[fluid.start_order[fluid.started_count]].start_ps


@kernel
def _count_packets(fluid: FluidEngine, flow: Flow) -> int:
    return (flow.bytes - 1) // fluid.network.payload_bytes + 1


@noinline_kernel
def _start_flow(fluid: FluidEngine, index: int) -> None:
    """Start flow `index`, or queue it behind an unsent message of its connection."""
    flow, previous = fluid.flows[index], 0
    flow.state = RUNNING
    if flow.connection:
        previous = fluid.last_on_connection[flow.connection - 1]
        fluid.last_on_connection[flow.connection - 1] = index + 1
    if flow.src == flow.dst:
        fluid.application.on_start(fluid.application, index)
    elif previous:
        fluid.next_on_connection[previous - 1] = index + 1
    else:
        _begin_row_transfer(fluid, index)


@kernel
def _begin_row_transfer(fluid: FluidEngine, index: int) -> None:
    label = get_flow_label(fluid.seed, fluid.flows[index], index)
    begin_transfer(fluid, index, label, fluid.first_packet_ps[index])


@noinline_kernel
def begin_transfer(fluid: FluidEngine, index: int, label: int, first_packet_ps: int) -> Transfer:
    flow = get_flow(fluid, index)
    transfer = add_transfer(fluid.transfers, flow, label, fluid.now_ps)
    transfer.flow, transfer.message, transfer.first_packet_ps = index, NULL_SLOT, first_packet_ps
    transfer.bits = 8.0 * (flow.bytes + _count_packets(fluid, flow) * fluid.network.header_bytes)
    return transfer


@kernel
def _complete_transmission(fluid: FluidEngine) -> None:
    slot = pop_completed_transfer(fluid.transfers, fluid.now_ps)
    transfer = fluid.transfers.entries[slot]
    index = transfer.flow
    fluid.completed_bytes += get_flow(fluid, index).bytes
    arrival_ps = _update_flow_counters(fluid, slot, fluid.now_ps, fluid.completed_traffic)
    if is_set(fluid.observe):
        fluid.observe(fluid.observer, slot)
    if transfer.message != NULL_SLOT:
        fluid.application.on_transmission_end(fluid.application, transfer, arrival_ps)
        return
    push_entry(fluid.timers, arrival_ps, index)
    connection = fluid.flows[index].connection
    if connection and fluid.next_on_connection[index]:
        _begin_row_transfer(fluid, fluid.next_on_connection[index] - 1)
    elif connection:
        fluid.last_on_connection[connection - 1] = 0


@kernel
def _handle_flow_timer(fluid: FluidEngine, index: int) -> None:
    if fluid.flows[index].state == WAITING:
        _start_flow(fluid, index)
    else:
        finish_flow(fluid, index)


@kernel
def finish_flow(fluid: FluidEngine, index: int) -> None:
    flow = fluid.flows[index]
    flow.state, flow.finish_ps = FINISHED, fluid.now_ps
    fluid.foreground_count -= flow.is_foreground
    fluid.stop_request.is_requested |= flow.is_foreground and fluid.foreground_count == 0
    for released in fluid.dependents.subspan(flow.first_dependent, flow.dependent_count):
        dependent = fluid.flows[released]
        if dependent.predecessor_count > 0:
            dependent.predecessor_count -= 1
            waits_for_ack = dependent.after_ack and len(fluid.ack_return_ps) > 0
            release_ps = fluid.now_ps + (fluid.ack_return_ps[index] if waits_for_ack else 0)
            dependent.start_ps = max(dependent.start_ps, release_ps + dependent.delay_ps)
            if dependent.predecessor_count == 0:
                push_entry(fluid.timers, dependent.start_ps, released)


@kernel
def _get_sent_fraction(fluid: FluidEngine, slot: int, now_ps: int) -> float:
    transfer = fluid.transfers.entries[slot]
    return (transfer.sent_bits + get_newly_sent_bits(transfer, now_ps)) / transfer.bits


@noinline_kernel
def _update_flow_counters(fluid: FluidEngine, slot: int, now_ps: int, traffic: LinkTraffic) -> int:
    """Count the data that `slot` has sent by `now_ps`, and return its last arrival time.

    The flow's counters are overwritten, and `traffic` is incremented.
    """
    transfer, entry = fluid.transfers.entries[slot], fluid.transfers.filling.flows.entries[slot]
    flow, sent_fraction = get_flow(fluid, transfer.flow), _get_sent_fraction(fluid, slot, now_ps)
    packet_count, hops = (
        int(sent_fraction * _count_packets(fluid, flow)),
        _get_mean_hops(fluid, entry),
    )
    _add_link_traffic(fluid, entry, sent_fraction * transfer.bits / 8, traffic.bytes)
    _add_link_traffic(fluid, entry, float(packet_count), traffic.packets)
    min_hops = count_hops(fluid.network.routes, flow.src, flow.dst)
    packet_ps = (
        min(transfer.bits, 8.0 * fluid.network.mtu_bytes) * 1e12 / fluid.host_rates_bps[flow.src]
    )
    network = fluid.network
    fixed_ps = 2 * network.nic_latency_ps - network.switch_latency_ps  # Independent of the hops.
    fixed_ps += int(packet_ps) if network.is_cut_through else 0
    latency_ps = fixed_ps + (transfer.first_packet_ps - fixed_ps) * hops / min_hops
    flow.sent_packets = flow.delivered_packets = packet_count
    flow.hop_sum = int(packet_count * hops + 0.5)
    if packet_count:
        mean_send_ps = get_send_time_sum_ps(transfer, now_ps) / (sent_fraction * transfer.bits)
        sent_ps = mean_send_ps + (now_ps - flow.start_ps) / (
            2 * packet_count
        )  # A packet's last bit.
        flow.arrival_sum_ps = packet_count * (max(sent_ps - packet_ps, flow.start_ps) + latency_ps)
    flight_ps = max(latency_ps - packet_ps, latency_ps - (now_ps - flow.start_ps), 0.0)
    return now_ps + int(flight_ps + 0.5)


@kernel
def _add_link_traffic(
    fluid: FluidEngine, entry: FlowEntry, amount: float, counters: Span[float]
) -> None:
    flows = fluid.transfers.filling.flows
    if flows.weights.is_dense:
        counters[entry.src] += amount
        counters[flows.weights.host_count + entry.dst] += amount
    else:
        add_flow_load(flows, entry, amount, counters)


@kernel
def _get_mean_hops(fluid: FluidEngine, entry: FlowEntry) -> float:
    flows, hops = fluid.transfers.filling.flows, 0.0
    if flows.weights.is_dense:
        return fluid.row_hops[entry.src] + fluid.row_hops[flows.weights.host_count + entry.dst]
    for link_fraction in flows.link_fractions.subspan(entry.first_fraction, entry.fraction_count):
        hops += link_fraction.fraction
    return hops


@noinline_kernel
def update_running_flow_counters(fluid: FluidEngine, now_ps: int, traffic: LinkTraffic) -> None:
    """Update the running flows' counters and add their data to `traffic`. Rates are unaffected."""
    for slot in get_running_slots(fluid.transfers):
        _update_flow_counters(fluid, slot, now_ps, traffic)


@noinline_kernel
def update_delivered_bytes(fluid: FluidEngine, now_ps: int) -> None:
    fluid.delivered_bytes = fluid.completed_bytes
    for slot in get_running_slots(fluid.transfers):
        flow = get_flow(fluid, fluid.transfers.entries[slot].flow)
        fluid.delivered_bytes += int(_get_sent_fraction(fluid, slot, now_ps) * flow.bytes)
