"""The running flows of the fluid engine, and their max-min fair rates.

The cost of water-filling is proportional to the number of running flows, so it is deferred until a
fraction of them have started or ended. Meanwhile, a new flow gets a provisional rate.
"""

import math

from rascnet.engine.flow_records import Flow
from rascnet.engine.records import NEVER
from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, zeros
from rascnet.maxmin.dense_fractions import add_flow_terms, sum_terms
from rascnet.maxmin.flow_entries import (
    FlowEntry,
    add_flow,
    add_flow_load,
    remove_flow,
    set_flow_class,
    sum_link_weights,
)
from rascnet.maxmin.water_filling import (
    ALL_SOURCES,
    WaterFilling,
    compute_max_min_rates,
    copy_floats,
)
from rascnet.runtime.min_heap import MinHeap, pop_minimum, push_entry
from rascnet.runtime.pool import Pool, allocate_slot, free_slot

_EPSILON = 1e-9


class Transfer(Struct):
    bits: float
    """The size of the flow, including headers."""
    sent_bits: float
    """The bits sent by `updated_ps`."""
    updated_ps: int
    rate_bps: float
    send_time_sum_ps: float
    """The sum of the transmission times of `sent_bits`."""
    first_packet_ps: int
    """The latency of the flow's first packet on an idle shortest path."""
    flow: I32
    message: I32
    """For a flow of the `FluidApplication`, its slot there; otherwise 0."""
    member_index: I32
    """The index of the slot in `WaterFilling.member_slots`."""


class Transfers(Struct):
    filling: WaterFilling
    slots: Pool
    entries: Span[Transfer]
    running_count: int
    """The running slots are the first `running_count` of `filling.member_slots`."""
    completions: MinHeap
    """The slots, keyed by the time at which each sends its last bit."""
    unrated_slots: Span[I32]
    """The slots that were added since the last rate update."""
    unrated_count: int
    change_count: int
    """The number of flows that have started or ended since the last water-filling."""
    recompute_fraction: float
    """Water-filling is due when `change_count` reaches this fraction of `running_count`."""
    max_delay_ps: int
    """The maximum delay of water-filling: the mean time to send `recompute_fraction` of a flow."""
    recompute_ps: int
    totals: Span[float]
    """The total weight of running flows per link. With dense fractions, derived from `rows`."""
    rows: Span[float]
    has_unmet_demand: bool
    """Whether any flow was ever allocated less than its demand."""

    def __init__(self, filling: WaterFilling, slots: Pool, recompute_fraction: float) -> None:
        super().__init__(
            filling=filling, slots=slots, recompute_fraction=recompute_fraction, recompute_ps=NEVER
        )
        self.totals, self.rows = zeros(float, len(filling.totals)), zeros(float, len(filling.rows))
        self.completions = MinHeap()
        slots.attach(self.completions, "entries")
        slots.attach(self, "entries")
        slots.attach(self, "unrated_slots")


@kernel
def get_running_slots(transfers: Transfers) -> Span[I32]:
    return transfers.filling.member_slots.subspan(0, transfers.running_count)


@kernel
def add_transfer(transfers: Transfers, flow: Flow, label: int, now_ps: int) -> Transfer:
    """Return a new transfer for `flow`, at rate 0. The caller sets its `bits` and `flow`."""
    slot, flows = allocate_slot(transfers.slots), transfers.filling.flows
    entry, transfer = add_flow(flows, slot, flow.src, flow.dst, label), transfers.entries[slot]
    set_flow_class(flows, entry, flow.weight, flow.demand_bps, flow.priority)
    transfer.sent_bits = transfer.rate_bps = transfer.send_time_sum_ps = 0.0
    transfer.updated_ps, transfer.member_index = now_ps, transfers.running_count
    transfers.filling.member_slots[transfers.running_count] = slot
    transfers.unrated_slots[transfers.unrated_count] = slot
    transfers.running_count += 1
    transfers.unrated_count += 1
    _record_change(transfers, entry, entry.weight, now_ps)
    return transfer


@kernel
def pop_completed_transfer(transfers: Transfers, now_ps: int) -> int:
    """Remove the earliest completion and return its slot, valid until the next `add_transfer`."""
    _, slot = pop_minimum(transfers.completions)
    members = transfers.filling.member_slots
    transfer, entry = transfers.entries[slot], transfers.filling.flows.entries[slot]
    _advance_transfer(transfer, now_ps)
    transfer.sent_bits = transfer.bits
    transfers.running_count -= 1
    members[transfer.member_index] = members[transfers.running_count]
    transfers.entries[members[transfer.member_index]].member_index = transfer.member_index
    _record_change(transfers, entry, -entry.weight, now_ps)
    remove_flow(transfers.filling.flows, slot)
    free_slot(transfers.slots, slot)
    return slot


@kernel
def _record_change(transfers: Transfers, entry: FlowEntry, weight: float, now_ps: int) -> None:
    flows = transfers.filling.flows
    if not flows.weights.is_dense:
        add_flow_load(flows, entry, weight, transfers.totals)
    transfers.change_count += 1
    is_due = transfers.change_count >= transfers.recompute_fraction * transfers.running_count
    transfers.recompute_ps = min(
        transfers.recompute_ps, now_ps + (0 if is_due else transfers.max_delay_ps)
    )


@kernel
def is_rate_update_due(transfers: Transfers, now_ps: int) -> bool:
    return transfers.unrated_count > 0 or transfers.recompute_ps <= now_ps


@noinline_kernel
def update_rates(transfers: Transfers, now_ps: int) -> int:
    """Assign max-min rates if due, or else provisional ones. Return the number of rates set."""
    filling, updated_slots = (
        transfers.filling,
        transfers.unrated_slots.subspan(0, transfers.unrated_count),
    )
    if filling.flows.weights.is_dense:
        sum_link_weights(
            filling.flows, get_running_slots(transfers), transfers.totals, transfers.rows
        )
    if transfers.recompute_ps <= now_ps:
        updated_slots = get_running_slots(transfers)
        _recompute_rates(transfers)
    else:
        for slot in updated_slots:
            _set_provisional_rate(transfers, filling.flows.entries[slot])
    for slot in updated_slots:
        _apply_rate(transfers, slot, now_ps)
    transfers.unrated_count = 0
    return len(updated_slots)


@kernel
def _recompute_rates(transfers: Transfers) -> None:
    filling, flows_per_second = transfers.filling, _EPSILON
    copy_floats(filling.totals, transfers.totals)
    copy_floats(filling.rows, transfers.rows)
    compute_max_min_rates(filling, transfers.running_count, ALL_SOURCES)
    for slot in get_running_slots(transfers):
        flows_per_second += filling.flows.entries[slot].rate_bps / transfers.entries[slot].bits
    max_delay_ps = 1e12 * transfers.recompute_fraction * transfers.running_count / flows_per_second
    transfers.max_delay_ps = int(min(max_delay_ps, NEVER // 2))
    transfers.completions.size, transfers.change_count, transfers.recompute_ps = 0, 0, NEVER


@kernel
def _set_provisional_rate(transfers: Transfers, entry: FlowEntry) -> None:
    """Give `entry` its weighted share of its bottleneck link, a lower bound on its max-min rate."""
    flows, capacity_bps = transfers.filling.flows, transfers.filling.capacity_bps
    max_weight_per_bps = 0.0
    if flows.weights.is_dense:
        add_flow_terms(flows.weights.table, entry.src, entry.dst, 1.0)
        fractions = sum_terms(flows.weights.table)
        for link in range(len(fractions)):
            weight = transfers.totals[link] if fractions[link] > 0 else 0.0
            max_weight_per_bps = max(max_weight_per_bps, weight / max(capacity_bps[link], 1.0))
    for link_fraction in flows.link_fractions.subspan(entry.first_fraction, entry.fraction_count):
        max_weight_per_bps = max(
            max_weight_per_bps,
            transfers.totals[link_fraction.link] / capacity_bps[link_fraction.link],
        )
    entry.rate_bps = entry.weight / max_weight_per_bps
    if entry.demand_bps:
        entry.rate_bps = min(entry.rate_bps, entry.demand_bps)


@kernel
def _apply_rate(transfers: Transfers, slot: int, now_ps: int) -> None:
    transfer, entry = transfers.entries[slot], transfers.filling.flows.entries[slot]
    _advance_transfer(transfer, now_ps)
    transfer.rate_bps = entry.rate_bps
    transfers.has_unmet_demand |= entry.rate_bps < entry.demand_bps * (1 - _EPSILON)
    remaining_ps = (transfer.bits - transfer.sent_bits) * 1e12 / max(entry.rate_bps, _EPSILON)
    push_entry(
        transfers.completions, now_ps + math.floor(min(remaining_ps + 0.5, NEVER // 2)), slot
    )


@kernel
def get_newly_sent_bits(transfer: Transfer, now_ps: int) -> float:
    bits = transfer.rate_bps * (now_ps - transfer.updated_ps) / 1e12
    return min(bits, transfer.bits - transfer.sent_bits)


@kernel
def get_send_time_sum_ps(transfer: Transfer, now_ps: int) -> float:
    midpoint_ps = (transfer.updated_ps + now_ps) / 2
    return transfer.send_time_sum_ps + get_newly_sent_bits(transfer, now_ps) * midpoint_ps


@kernel
def _advance_transfer(transfer: Transfer, now_ps: int) -> None:
    transfer.send_time_sum_ps = get_send_time_sum_ps(transfer, now_ps)
    transfer.sent_bits += get_newly_sent_bits(transfer, now_ps)
    transfer.updated_ps = now_ps
