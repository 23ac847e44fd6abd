"""Approximate max-min rates for one source on a torus, at a cost independent of the link count.

Water-filling runs on a few links, which a `LinkSearch` selects. If the resulting rates are not
proportional to the flows' weights, they load other links, so the search is repeated with those
rates. While a view changes little, its rates are rescaled by an estimate of the bottleneck's load.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, zeros
from rascnet.jit.intrinsics import VECTOR_LANES
from rascnet.maxmin.flow_entries import count_tenant_flows, get_weight
from rascnet.maxmin.link_fractions import LinkWeights
from rascnet.maxmin.link_search import LinkSearch, append_busiest_links
from rascnet.maxmin.link_subset import LinkSubset, select_links
from rascnet.maxmin.row_sums import add_flow_rows, clear_rows, list_rows
from rascnet.maxmin.water_filling import WaterFilling, compute_max_min_rates

_LINKS_PER_SEARCH = 16
_MAX_SEARCHES = 4
_MAX_LEVEL_RATIO = 1.1
"""One search suffices if the source's flows freeze within this factor of the first level."""
_RATE_TOLERANCE = 0.01
"""Searching stops when further links change the source's total rate by less than this fraction."""
# Rates are rescaled until a view exceeds one of these limits.
_MAX_CHURN = 0.5
"""The flows that have entered or left, as a fraction of the view."""
_MAX_PEAK_CHANGE = 0.1
"""The change in the busiest host's load, as a fraction of the estimated load."""
_MAX_RESCALE_COUNT = 16


class Estimate(Struct):
    """What one source retains of its last search."""

    load: float
    """The estimated load for which its rates are set, or 0 if they cannot be rescaled."""
    peak_load: float
    rescale_count: int
    changes_left: float


class Approximation(Struct):
    private_fields = ("links",)

    filling: WaterFilling
    search: LinkSearch
    links: Span[I32]
    estimates: Span[Estimate]
    max_rate_bps: float
    """The total capacity of a host's ports."""
    peak_load: float
    """The utilisation that 1 b/s from a host causes on its busiest link."""
    mean_load: float
    """The mean utilisation that a flow of 1 b/s causes on the links of the busiest direction."""

    def __init__(self, filling: WaterFilling, capacity_bps: NDArray[Any]) -> None:
        """Restrict `filling` to a subset of links. `can_approximate` must be True."""
        weights = filling.flows.weights
        port_capacity_bps = capacity_bps[: weights.link_count // weights.host_count]
        max_links = 1 + _MAX_SEARCHES * _LINKS_PER_SEARCH
        super().__init__(
            filling=filling,
            search=LinkSearch(weights, port_capacity_bps, _LINKS_PER_SEARCH),
            links=zeros(I32, max_links),
            estimates=zeros(Estimate, weights.host_count),
            max_rate_bps=port_capacity_bps.sum(),
        )
        filling.set_capacities(np.zeros(max_links))
        filling.flows.subset = LinkSubset(weights.table, port_capacity_bps, max_links)
        loads = (weights.table.get_row(0) / capacity_bps).reshape(weights.host_count, -1)
        self.peak_load, self.mean_load = loads.max(), 2 * loads.mean(axis=0).max()


def can_approximate(weights: LinkWeights, capacity_bps: NDArray[Any]) -> bool:
    """Return True for two sprayed legs on an intact torus whose nodes have equal capacities."""
    if not weights.is_torus or len(weights.trace.port_ranks):
        return False
    node_capacities = capacity_bps.reshape(weights.host_count, -1)
    is_uniform = bool((node_capacities == node_capacities[0]).all())
    return is_uniform and node_capacities.shape[1] <= VECTOR_LANES


@noinline_kernel
def try_rescale_rates(
    approximation: Approximation, members: Span[I32], source: int, change_count: int
) -> bool:
    """Rescale the rates of `source` after `change_count` changes, or return False to search."""
    estimate, entries = approximation.estimates[source], approximation.filling.flows.entries
    estimate.changes_left -= change_count
    estimate.rescale_count += 1
    if (
        estimate.load == 0
        or estimate.changes_left <= 0
        or estimate.rescale_count > _MAX_RESCALE_COUNT
    ):
        return False
    load, peak_load = _estimate_load(approximation, members)
    if load == 0 or abs(peak_load - estimate.peak_load) > _MAX_PEAK_CHANGE * load:
        return False
    for slot in members:
        if entries[slot].src == source:
            entries[slot].rate_bps *= estimate.load / load
    estimate.load = load
    return True


@noinline_kernel
def _estimate_load(approximation: Approximation, members: Span[I32]) -> tuple[float, float]:
    """Return the estimated load of the bottleneck, and the part that the busiest host causes.

    Both are 0 unless rates are inversely proportional to that load, and its sum is exact.
    """
    flows, total_weight, max_weight, is_plain = approximation.filling.flows, 0.0, 0.0, True
    entries, row_weights = flows.entries, flows.row_sums.coefficients
    host_count, priority = flows.row_sums.host_count, entries[members[0]].priority
    for slot in members:
        entry = entries[slot]
        is_plain &= entry.has_exact_load & (entry.priority == priority)
        total_weight += entry.weight
        for row in (entry.src, host_count + entry.dst):
            row_weights[row] += entry.weight
            max_weight = max(max_weight, row_weights[row])
    for slot in members:
        row_weights[entries[slot].src] = row_weights[host_count + entries[slot].dst] = 0.0
    if not is_plain:
        return 0.0, 0.0
    peak_load = max_weight * approximation.peak_load
    return 2 * peak_load + total_weight * approximation.mean_load, peak_load


@noinline_kernel
def approximate_rates(approximation: Approximation, members: Span[I32], source: int) -> None:
    """Set the rates of the flows from `source`. `members` must start at `filling.member_slots`."""
    estimate, flows = approximation.estimates[source], approximation.filling.flows
    estimate.load, estimate.peak_load = _estimate_load(approximation, members)
    estimate.changes_left = _MAX_CHURN * len(members)
    estimate.rescale_count = 0
    count_tenant_flows(flows, members)
    for slot in members:
        entry = flows.entries[slot]
        add_flow_rows(flows.row_sums, entry.src, entry.dst, get_weight(flows, entry))
    approximation.links[0] = source * approximation.search.port_count  # All its flows use this.
    link_count, previous_bps = 1, 0.0
    for search_index in range(_MAX_SEARCHES):
        if search_index:
            _add_allocated_rates(approximation, members)
        link_count = _select_more_links(approximation, link_count)
        total_bps, filling = _fill_links(approximation, members, source), approximation.filling
        is_proportional = estimate.load and filling.level <= _MAX_LEVEL_RATIO * filling.first_level
        if is_proportional or abs(total_bps - previous_bps) < _RATE_TOLERANCE * total_bps:
            break
        previous_bps = total_bps


@kernel
def _select_more_links(approximation: Approximation, link_count: int) -> int:
    """Add the busiest links under `row_sums` to the `link_count` selected. Return the new count."""
    filling, sums = approximation.filling, approximation.filling.flows.row_sums
    rows, links = (
        list_rows(sums),
        approximation.links.subspan(0, link_count + _LINKS_PER_SEARCH),
    )
    link_count = append_busiest_links(approximation.search, sums, rows, links, link_count)
    clear_rows(sums, rows)
    select_links(filling.flows.subset, links.subspan(0, link_count))
    filling.capacity_bps = filling.flows.subset.capacity_bps
    return link_count


@kernel
def _fill_links(approximation: Approximation, members: Span[I32], source: int) -> float:
    """Run water-filling on the selected links, and return the total rate of `source`."""
    filling, total_bps = approximation.filling, 0.0
    for slot in members:
        filling.rates_bps[slot] = 0.0
    compute_max_min_rates(filling, len(members), source)
    for slot in filling.source_slots.subspan(0, filling.source_flow_count):
        total_bps += math.floor(filling.rates_bps[slot]) + 1
    return total_bps


@kernel
def _add_allocated_rates(approximation: Approximation, members: Span[I32]) -> None:
    """Add to `row_sums` the rates at which water-filling stopped, as integers for exact sums."""
    filling, flows = approximation.filling, approximation.filling.flows
    for slot in members:
        entry, rate_bps = flows.entries[slot], filling.rates_bps[slot]
        if filling.is_unfrozen[slot]:
            rate_bps = filling.level * get_weight(flows, entry)
        rate_bps = float(math.floor(min(rate_bps, approximation.max_rate_bps)))
        add_flow_rows(flows.row_sums, entry.src, entry.dst, rate_bps)
