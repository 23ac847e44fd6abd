"""Weighted max-min fair rates by water-filling, in strict priority order.

Each unfrozen flow's rate is its weight times a common level. The level increases until a link
saturates or a demand is met. The affected flows are frozen at that level, and the others continue.
"""

from typing import Any

from numpy.typing import NDArray

from rascnet.jit import I32, Span, Struct, fmin, kernel, noinline_kernel, select, to_span, zeros
from rascnet.maxmin.flow_entries import (
    FlowEntries,
    FlowEntry,
    add_flow_load,
    count_tenant_flows,
    get_weight,
    sum_link_weights,
    uses_link,
)
from rascnet.runtime.pool import NULL_SLOT, Pool

ALL_SOURCES = -1
_UNLIMITED = 1e300
_NO_DEMAND = 2 * _UNLIMITED
_NO_PRIORITY = 1 << 30
_MIN_WEIGHT = 1e-9
_LINKS_PER_BLOCK = 64
_MAX_UNCACHED_FLOWS = 4
"""Up to this many flows, recomputing the per-link sums is faster than loading the cached ones."""


class WaterFilling(Struct):
    private_fields = (
        *("member_slots", "source_slots", "unfrozen_slots", "is_unfrozen", "rates_bps"),
        *("scratch_residual_bps", "scratch_totals", "scratch_rows"),
        *("level_bounds", "first_on_link", "next_on_link"),
    )

    flows: FlowEntries
    capacity_bps: Span[float]
    max_rounds: int
    """Number of bottlenecks after which all remaining flows are frozen, or 0 for no limit."""
    member_slots: Span[I32]
    """The slots of the competing flows, written by the caller."""
    source: int
    source_slots: Span[I32]
    """The slots of the flows from `source`."""
    source_flow_count: int
    pending_count: int
    """Number of flows from `source` that have no rate yet."""
    unfrozen_slots: Span[I32]
    unfrozen_count: int
    is_unfrozen: Span[bool]
    """Per slot, whether the flow's rate is still increasing."""
    rates_bps: Span[float]
    """Per slot, the rate at which the flow was frozen."""
    level: float
    """The level of the latest flow from `source` to be frozen."""
    first_level: float
    """The level of the first bottleneck."""
    first_round_flow_count: int
    residual_bps: Span[float]
    """Each link's capacity minus the load of the frozen flows."""
    is_residual_aliased: bool
    """Whether `residual_bps` still aliases `capacity_bps`. It is copied on the first write."""
    scratch_residual_bps: Span[float]
    totals: Span[float]
    """Total weight of the unfrozen flows on each link."""
    rows: Span[float]
    scratch_totals: Span[float]
    scratch_rows: Span[float]
    """`totals` and `rows` alias either these scratch arrays or the cached ones."""
    cached_totals: Span[float]
    cached_rows: Span[float]
    """Optional first-round sums, which the caller retains for an incremental update."""
    level_bounds: Span[float]
    """Lower bound on each link block's saturation level. It stays valid as the level rises."""
    first_on_link: Span[I32]
    next_on_link: Span[I32]
    """With sparse weights, each link's list of indices into `FlowEntries.link_fractions`."""

    def __init__(
        self, flows: FlowEntries, slot_pool: Pool, capacity_bps: NDArray[Any], max_rounds: int
    ) -> None:
        super().__init__(flows=flows, max_rounds=max_rounds)
        self.set_capacities(capacity_bps)
        for field in ("member_slots", "source_slots", "unfrozen_slots", "rates_bps"):
            slot_pool.attach(self, field)
        slot_pool.attach(self, "is_unfrozen")
        flows.fraction_pool.attach(self, "next_on_link")

    def set_capacities(self, capacity_bps: NDArray[Any]) -> None:
        """Set each link's capacity, and discard the sums of earlier computations."""
        link_count = len(capacity_bps)
        self.capacity_bps, self.first_on_link = to_span(float, capacity_bps), zeros(I32, link_count)
        self.scratch_residual_bps = zeros(float, link_count)
        self.totals = self.scratch_totals = zeros(float, link_count)
        self.rows = self.scratch_rows = zeros(float, len(self.flows.row_weights))
        self.cached_totals = self.cached_rows = zeros(float, 0)
        self.level_bounds = zeros(float, -(-link_count // _LINKS_PER_BLOCK))


@noinline_kernel
def compute_max_min_rates(filling: WaterFilling, member_count: int, source: int) -> None:
    """Set the rates of the flows from `source`, among the first `member_count` member slots.

    `source` may be ALL_SOURCES. Water-filling stops as soon as these rates are known.
    """
    members, entries = filling.member_slots.subspan(0, member_count), filling.flows.entries
    count_tenant_flows(filling.flows, members)
    source_flow_count, has_demands, priority = 0, False, _NO_PRIORITY
    for slot in members:
        entry = entries[slot]
        if source == ALL_SOURCES or entry.src == source:
            filling.source_slots[source_flow_count] = slot
            source_flow_count += 1
        has_demands |= entry.demand_bps != 0
        priority = min(priority, entry.priority)
    filling.source, filling.source_flow_count, filling.pending_count = (
        source,
        source_flow_count,
        source_flow_count,
    )
    filling.residual_bps, filling.is_residual_aliased = filling.capacity_bps, True
    while filling.pending_count:
        priority = _begin_priority(filling, members, priority)
        _fill_priority(filling, 0.0 if has_demands else _NO_DEMAND)


@kernel
def clear_scratch_sums(filling: WaterFilling) -> None:
    """Discard the sums that the next computation would update, with their rounding errors."""
    filling.scratch_totals.fill(0.0)
    filling.scratch_rows.fill(0.0)


@kernel
def copy_floats(destination: Span[float], source: Span[float]) -> None:
    for index in range(len(destination)):
        destination[index] = source[index]


@kernel
def _begin_priority(filling: WaterFilling, members: Span[I32], priority: int) -> int:
    """Unfreeze the `members` that have `priority`, and return the next priority among them."""
    flows, next_priority, count = filling.flows, _NO_PRIORITY, 0
    entries, is_unfrozen, unfrozen_slots = (
        flows.entries,
        filling.is_unfrozen,
        filling.unfrozen_slots,
    )
    for slot in members:
        flow_priority = entries[slot].priority
        is_unfrozen[slot], unfrozen_slots[count] = flow_priority == priority, slot
        count += flow_priority == priority
        if flow_priority > priority:
            next_priority = min(next_priority, flow_priority)
    filling.unfrozen_count = count
    _sum_unfrozen_weights(filling, filling.unfrozen_slots.subspan(0, count))
    filling.level_bounds.fill(0.0)
    if not flows.weights.is_dense:
        _list_flows_by_link(filling)
    return next_priority


@noinline_kernel
def _sum_unfrozen_weights(filling: WaterFilling, unfrozen_slots: Span[I32]) -> None:
    filling.totals, filling.rows = filling.scratch_totals, filling.scratch_rows
    if (
        filling.is_residual_aliased
        and len(filling.cached_totals)
        and len(unfrozen_slots) > _MAX_UNCACHED_FLOWS
    ):
        filling.totals, filling.rows = filling.cached_totals, filling.cached_rows
    sum_link_weights(filling.flows, unfrozen_slots, filling.totals, filling.rows)


@kernel
def _list_flows_by_link(filling: WaterFilling) -> None:
    flows = filling.flows
    filling.first_on_link.fill(NULL_SLOT)
    for slot in filling.unfrozen_slots.subspan(0, filling.unfrozen_count):
        entry = flows.entries[slot]
        for index in range(entry.first_fraction, entry.first_fraction + entry.fraction_count):
            link_fraction = flows.link_fractions[index]
            filling.next_on_link[index] = filling.first_on_link[link_fraction.link]
            filling.first_on_link[link_fraction.link] = index


@kernel
def _fill_priority(filling: WaterFilling, min_demand_level: float) -> None:
    slots = filling.unfrozen_slots.subspan(0, filling.unfrozen_count)
    level, round_count = 0.0, 0
    while filling.unfrozen_count and filling.pending_count:
        link = _find_bottleneck_link(filling)
        bottleneck_level = max(level, _get_link_level(filling, link))
        if min_demand_level <= bottleneck_level:
            min_demand_level = _freeze_demand_limited(filling, slots, bottleneck_level)
            continue
        level, previous_count, round_count = (
            bottleneck_level,
            filling.unfrozen_count,
            round_count + 1,
        )
        is_last_round = round_count == filling.max_rounds or level == _UNLIMITED
        slots = _freeze_bottleneck_flows(filling, slots, -1 if is_last_round else link, level)
        if round_count == 1:
            filling.first_level = level
            filling.first_round_flow_count = previous_count - filling.unfrozen_count


@kernel
def _get_link_level(filling: WaterFilling, link: int) -> float:
    return _compute_saturation_level(filling.residual_bps[link], filling.totals[link])


@kernel
def _compute_saturation_level(residual_bps: float, weight: float) -> float:
    """Return the level at which a total `weight` consumes `residual_bps`."""
    return select(
        weight > _MIN_WEIGHT, max(residual_bps, 0.0) / max(weight, _MIN_WEIGHT), _UNLIMITED
    )


@kernel
def _find_bottleneck_link(filling: WaterFilling) -> int:
    level_bounds, best_block = filling.level_bounds, 0
    for block in range(len(level_bounds)):
        best_block = block if level_bounds[block] < level_bounds[best_block] else best_block
    level_bounds[best_block] = _compute_block_level(filling, best_block)
    for block in range(len(level_bounds)):
        if level_bounds[block] == 0 and not _can_saturate_below(
            filling, block, level_bounds[best_block]
        ):
            level_bounds[block] = level_bounds[best_block]
        elif level_bounds[block] < level_bounds[best_block]:
            level_bounds[block] = _compute_block_level(filling, block)
            best_block = block if level_bounds[block] < level_bounds[best_block] else best_block
    link = best_block * _LINKS_PER_BLOCK
    while _get_link_level(filling, link) > level_bounds[best_block]:
        link += 1
    return link


@kernel
def _get_block_spans(filling: WaterFilling, block: int) -> tuple[Span[float], Span[float]]:
    first = block * _LINKS_PER_BLOCK
    count = min(_LINKS_PER_BLOCK, len(filling.totals) - first)
    return filling.residual_bps.subspan(first, count), filling.totals.subspan(first, count)


@kernel
def _can_saturate_below(filling: WaterFilling, block: int, level: float) -> bool:
    """Return True if a link of `block` saturates below `level`. This test needs no division."""
    (residual_bps, totals), can_saturate = _get_block_spans(filling, block), False
    for link in range(len(totals)):
        can_saturate |= residual_bps[link] < level * totals[link]
    return can_saturate


@kernel
def _compute_block_level(filling: WaterFilling, block: int) -> float:
    (residual_bps, totals), level = _get_block_spans(filling, block), _UNLIMITED
    for link in range(len(totals)):
        level = fmin(level, _compute_saturation_level(residual_bps[link], totals[link]))
    return level


@noinline_kernel
def _freeze_demand_limited(filling: WaterFilling, slots: Span[I32], level: float) -> float:
    """Freeze the flows in `slots` whose demand is met at `level`. Return the next such level."""
    next_level = _NO_DEMAND
    for slot in slots:
        entry = filling.flows.entries[slot]
        if filling.is_unfrozen[slot] and entry.demand_bps:
            demand_level = entry.demand_bps / get_weight(filling.flows, entry)
            if demand_level <= level:
                _freeze_flow(filling, slot, entry.demand_bps)
                _subtract_flow(filling, entry, entry.demand_bps)
            else:
                next_level = min(next_level, demand_level)
    return next_level


@kernel
def _freeze_bottleneck_flows(
    filling: WaterFilling, slots: Span[I32], link: int, level: float
) -> Span[I32]:
    """Freeze at `level` the unfrozen flows that use `link`, or all of them if `link` is -1.

    Return a prefix of `slots` that contains all remaining flows.
    """
    if filling.flows.weights.is_dense or link < 0:
        _freeze_matching_flows(
            filling, filling.source_slots.subspan(0, filling.source_flow_count), link, level
        )
        if filling.pending_count:
            slots = _retain_other_flows(filling, slots, link, level)
            _subtract_frozen_flows(filling, slots, level)
    else:
        _freeze_listed_on_link(filling, link, level)
    if link >= 0 and filling.pending_count:
        filling.totals[link] = 0.0  # Clear any rounding residue.
    return slots


@kernel
def _freeze_listed_on_link(filling: WaterFilling, link: int, level: float) -> None:
    flows, index = filling.flows, filling.first_on_link[link]
    while index != NULL_SLOT:
        slot = flows.link_fractions[index].slot
        if filling.is_unfrozen[slot]:
            rate_bps = level * get_weight(flows, flows.entries[slot])
            _freeze_flow(filling, slot, rate_bps)
            _subtract_flow(filling, flows.entries[slot], rate_bps)
        index = filling.next_on_link[index]


@noinline_kernel
def _freeze_matching_flows(
    filling: WaterFilling, slots: Span[I32], link: int, level: float
) -> None:
    for slot in slots:
        entry = filling.flows.entries[slot]
        if filling.is_unfrozen[slot] and (link < 0 or uses_link(filling.flows, entry, link)):
            _freeze_flow(filling, slot, level * get_weight(filling.flows, entry))


@noinline_kernel
def _retain_other_flows(
    filling: WaterFilling, slots: Span[I32], link: int, level: float
) -> Span[I32]:
    """Freeze the flows in `slots` that use `link`, and move the unfrozen ones to its start.

    The source's flows that use `link` must be frozen already. The test is too unpredictable to
    branch on.
    """
    flows, is_unfrozen, rates_bps, count = filling.flows, filling.is_unfrozen, filling.rates_bps, 0
    for slot in slots:
        if is_unfrozen[slot]:
            entry = flows.entries[slot]
            is_retained = link >= 0 and not uses_link(flows, entry, link)
            is_unfrozen[slot], rates_bps[slot] = is_retained, level * get_weight(flows, entry)
            slots[count] = slot
            count += is_retained
    filling.unfrozen_count = count
    return slots.subspan(0, count)


@kernel
def _freeze_flow(filling: WaterFilling, slot: int, rate_bps: float) -> None:
    entry = filling.flows.entries[slot]
    filling.is_unfrozen[slot], filling.rates_bps[slot] = False, rate_bps
    filling.unfrozen_count -= 1
    if filling.source == ALL_SOURCES or entry.src == filling.source:
        entry.rate_bps, filling.level = rate_bps, rate_bps / get_weight(filling.flows, entry)
        filling.pending_count -= 1


@kernel
def _subtract_flow(filling: WaterFilling, entry: FlowEntry, rate_bps: float) -> None:
    weight = get_weight(filling.flows, entry)
    add_flow_load(filling.flows, entry, -rate_bps, _get_writable_residual(filling))
    add_flow_load(filling.flows, entry, -weight, filling.totals)
    filling.rows[entry.src] -= weight
    filling.rows[filling.flows.weights.host_count + entry.dst] -= weight


@kernel
def _subtract_frozen_flows(filling: WaterFilling, unfrozen_slots: Span[I32], level: float) -> None:
    """Subtract, in one pass, the load of all flows that were just frozen at `level`."""
    _subtract_load(filling, level)
    _sum_unfrozen_weights(filling, unfrozen_slots)
    _subtract_load(filling, -level)


@kernel
def _get_writable_residual(filling: WaterFilling) -> Span[float]:
    if filling.is_residual_aliased:
        filling.residual_bps, filling.is_residual_aliased = filling.scratch_residual_bps, False
        copy_floats(filling.residual_bps, filling.capacity_bps)
    return filling.residual_bps


@kernel
def _subtract_load(filling: WaterFilling, level: float) -> None:
    residual_bps, totals = _get_writable_residual(filling), filling.totals
    for link in range(len(totals)):
        residual_bps[link] -= level * totals[link]
