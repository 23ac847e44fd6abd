"""Each source's view of the active flows, and the max-min rates that it computes from the view.

A hop records only a flow and its lease. The source recomputes its rates when it next sends, if the
view has changed enough. The rates of a learned view do not depend on slot numbers.
"""

from typing import Any

from numpy.typing import NDArray

from rascnet.engine.api import Engine, Simulation, start_broadcast
from rascnet.engine.records import Connection
from rascnet.jit import I32, Span, Struct, as_array, is_set, kernel, noinline_kernel, zeros
from rascnet.maxmin.approximation import (
    Approximation,
    approximate_rates,
    can_approximate,
    try_rescale_rates,
)
from rascnet.maxmin.link_fractions import check_dense_size
from rascnet.maxmin.water_filling import (
    ALL_SOURCES,
    WaterFilling,
    clear_scratch_sums,
    compute_max_min_rates,
)
from rascnet.runtime.min_heap import ScratchHeap, pop_minimum, push_entry
from rascnet.transport.leases import (
    Leases,
    apply_observations,
    evict_expired,
    list_groups,
    list_members,
    open_slot,
    set_local_member,
    set_remote_member,
)

_FLOWS_PER_INTERVAL = 64
_REFRESHES_PER_GAP = 2


class View(Struct):
    refreshed_ps: int
    size: I32
    change_count: I32
    """The number of flows announced, and local flows started or stopped, since the refresh."""
    has_new_local_flow: bool


class Views(Struct):
    is_per_host: bool
    """If False, all sources share one global view."""
    uses_leases: bool
    """Flows are learned from their data."""
    uses_broadcasts: bool
    """Flows are learned from broadcasts."""
    is_approximate: bool
    engine: Engine
    interval_ps: int
    change_fraction: float
    views: Span[View]
    leases: Leases
    keys: Span[int]
    is_sending: Span[bool]
    heap: ScratchHeap
    filling: WaterFilling
    approximation: Approximation
    """Set if water-filling runs on a subset of the links."""
    totals: Span[float]
    """Otherwise, with dense weights, each view keeps the `totals` and `rows` of its first round."""
    rows: Span[float]

    def __init__(self, simulation: Simulation, filling: WaterFilling, view: str) -> None:
        """Set `is_approximate`, `interval_ps` and `change_fraction`, then call `set_capacities`."""
        view_count = 1 if view == "global" else filling.flows.weights.host_count
        super().__init__(
            is_per_host=view != "global",
            uses_leases=view == "learned",
            uses_broadcasts=view == "broadcast",
            engine=simulation.engine,
            views=zeros(View, view_count),
            leases=Leases(simulation, view_count),
            heap=ScratchHeap(),
            filling=filling,
        )
        slots = simulation.engine.connection_pool
        for owner, field in ((self, "keys"), (self, "is_sending"), (self.heap, "entries")):
            slots.attach(owner, field)

    def set_capacities(self, capacity_bps: NDArray[Any]) -> None:
        """Make each view compute new rates, for `capacity_bps` and the current link fractions."""
        filling, weights = self.filling, self.filling.flows.weights
        as_array(self.views)["has_new_local_flow"] = True
        if self.is_approximate and self.is_per_host and can_approximate(weights, capacity_bps):
            self.approximation = Approximation(filling, capacity_bps)
            return
        self.approximation = filling.flows.subset = None  # type: ignore[assignment]
        filling.set_capacities(capacity_bps)
        if weights.is_dense:
            check_dense_size(len(self.views), weights.link_count)
            self.totals = zeros(float, len(self.views) * weights.link_count)
            self.rows = zeros(float, len(self.views) * len(filling.rows))


@kernel
def on_announcement(views: Views, view_index: int, slot: int, is_sending: bool) -> None:
    """Apply the broadcast start or end of flow `slot` to view `view_index`."""
    if view_index < len(views.views):
        views.views[view_index].change_count += is_sending
        is_remote = views.leases.source_views[slot] != view_index
        set_remote_member(views.leases, view_index, slot, is_sending and is_remote)


@kernel
def open_source(views: Views, connection: Connection) -> None:
    views.keys[connection.slot], views.is_sending[connection.slot] = connection.key, False
    open_slot(views.leases, connection, connection.src * views.is_per_host)


@kernel
def set_sending(views: Views, connection: Connection, is_sending: bool, is_resuming: bool) -> None:
    """Add `connection` to its source's view while it has packets to send, or remove it.

    If `is_resuming`, it has no new message. With approximate rates, it then keeps its last rate.
    """
    if is_sending != views.is_sending[connection.slot]:
        view = views.views[views.leases.source_views[connection.slot]]
        views.is_sending[connection.slot] = is_sending
        set_local_member(views.leases, connection.slot, is_sending)
        has_rate = is_resuming and views.filling.flows.entries[connection.slot].rate_bps > 0
        view.has_new_local_flow |= is_sending and not (views.is_approximate and has_rate)
        view.change_count += 1
        if views.uses_broadcasts:
            start_broadcast(views.engine, connection, 1.0 * is_sending)


@kernel
def evict_flow(views: Views, slot: int) -> None:
    """Remove `slot` from all broadcast views before its reuse: an announcement can be lost."""
    for view_index in range(len(views.views) * views.uses_broadcasts):
        set_remote_member(views.leases, view_index, slot, False)


@kernel
def get_interval_ps(views: Views, slot: int, gap_ps: int) -> int:
    """Return the period of rate updates for the flow in `slot`, whose packets are `gap_ps` apart.

    Where many flows share a bottleneck, a fixed period costs time quadratic in their number.
    """
    if not views.is_approximate:
        return views.interval_ps
    size = views.views[views.leases.source_views[slot]].size
    max_interval_ps = float(views.interval_ps) * size / _FLOWS_PER_INTERVAL
    return max(views.interval_ps, int(min(gap_ps / _REFRESHES_PER_GAP, max_interval_ps)))


@kernel
def get_current_rate_bps(views: Views, slot: int, gap_ps: int, now_ps: int) -> float:
    """Return the rate of the flow in `slot`, whose packets have been `gap_ps` apart."""
    view_index = views.leases.source_views[slot]
    view = views.views[view_index]
    if views.leases.observation_count:
        apply_observations(views.leases)
    change_count = view.change_count + views.leases.observers[view_index].learned_count
    is_overdue = now_ps >= view.refreshed_ps + get_interval_ps(views, slot, gap_ps)
    if view.has_new_local_flow or is_overdue or change_count > views.change_fraction * view.size:
        _refresh_view(views, view_index, change_count, now_ps)
    return views.filling.flows.entries[slot].rate_bps


@noinline_kernel
def _refresh_view(views: Views, view_index: int, change_count: int, now_ps: int) -> None:
    view = views.views[view_index]
    view.refreshed_ps = now_ps
    if not (views.is_per_host or change_count or view.has_new_local_flow):
        return
    groups = list_groups(views.leases, view_index)
    if views.uses_leases:
        evict_expired(views.leases, view_index, groups, now_ps)
    members = list_members(views.leases, view_index, groups, views.filling.member_slots)
    eviction_count = max(view.size + change_count - len(members), 0)
    if view.has_new_local_flow or not _try_reuse_rates(
        views, view_index, members, change_count + eviction_count
    ):
        _compute_rates(views, view_index, members)
    view.size, view.change_count, view.has_new_local_flow = len(members), 0, False
    views.leases.observers[view_index].learned_count = 0


@kernel
def _try_reuse_rates(views: Views, view_index: int, members: Span[I32], change_count: int) -> bool:
    return change_count == 0 or (
        is_set(views.approximation)
        and try_rescale_rates(views.approximation, members, view_index, change_count)
    )


@kernel
def _compute_rates(views: Views, view_index: int, members: Span[I32]) -> None:
    """Run water-filling, such that slot numbers and other views do not affect its rounding."""
    filling, needs_isolation = views.filling, False
    if views.uses_leases:
        for slot in members:
            needs_isolation |= not filling.flows.entries[slot].has_exact_load
    if needs_isolation:
        _sort_by_key(views, members)
    if is_set(views.approximation):
        approximate_rates(views.approximation, members, view_index)
        return
    if needs_isolation:
        clear_scratch_sums(filling)
    if filling.flows.weights.is_dense:
        link_count, row_count = len(filling.scratch_totals), len(filling.scratch_rows)
        filling.cached_totals = views.totals.subspan(view_index * link_count, link_count)
        filling.cached_rows = views.rows.subspan(view_index * row_count, row_count)
    compute_max_min_rates(filling, len(members), view_index if views.is_per_host else ALL_SOURCES)
    if needs_isolation:
        clear_scratch_sums(filling)


@noinline_kernel
def _sort_by_key(views: Views, members: Span[I32]) -> None:
    for slot in members:
        push_entry(views.heap, views.keys[slot], slot)
    for index in range(len(members)):
        members[index] = pop_minimum(views.heap)[1]
