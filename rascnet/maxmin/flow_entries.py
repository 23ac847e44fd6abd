"""The flows that water-filling allocates rates to, and the per-link sums of their weights."""

from rascnet.jit import (
    I32,
    Span,
    Struct,
    copy_record,
    count_trailing_zeros,
    is_set,
    kernel,
    noinline_kernel,
    zeros,
)
from rascnet.maxmin.dense_fractions import (
    DenseTable,
    accumulate_terms,
    add_flow_terms,
    add_row_term,
    get_fraction,
)
from rascnet.maxmin.link_fractions import LinkFraction, LinkWeights, trace_link_fractions
from rascnet.maxmin.link_subset import LinkSubset, add_subset_row, get_subset_fraction
from rascnet.maxmin.row_sums import RowSums, add_flow_rows, clear_rows, list_rows
from rascnet.runtime.pool import Pool, allocate_block, free_block

_ROWS_PER_MASK = 64
_MAX_EXACT_WEIGHT = 256


class FlowEntry(Struct):
    """A flow. Other hosts may read every field but `rate_bps`, which its source updates."""

    rate_bps: float
    weight: float
    demand_bps: float
    """The flow's maximum rate, or 0 for no limit."""
    src: I32
    dst: I32
    priority: I32
    first_fraction: I32
    fraction_count: I32
    tenant: I32
    has_exact_load: bool
    """Whether water-filling adds and subtracts the flow's load without rounding errors."""


class FlowEntries(Struct):
    private_fields = ("row_weights", "tenant_flow_counts")

    weights: LinkWeights
    entries: Span[FlowEntry]
    link_fractions: Span[LinkFraction]
    """One contiguous block of link fractions per flow. Unused with dense weights."""
    fraction_pool: Pool
    row_weights: Span[float]
    """Scratch array: the total flow weight per source host, then per destination host."""
    subset: LinkSubset
    """Optional. If set, links are those of the subset."""
    row_sums: RowSums
    tenant_flow_counts: Span[I32]
    """The number of competing flows per tenant. Empty, unless a tenant's flows share one weight."""

    def __init__(self, weights: LinkWeights, slot_pool: Pool, fraction_pool: Pool) -> None:
        """`fraction_pool` must have a margin of `get_fraction_pool_margin(weights)`."""
        super().__init__(weights=weights, fraction_pool=fraction_pool)
        self.row_weights = zeros(float, 2 * weights.host_count)
        self.row_sums = RowSums(weights.host_count)
        slot_pool.attach(self, "entries")
        fraction_pool.attach(self, "link_fractions")


def get_fraction_pool_margin(weights: LinkWeights) -> int:
    return 1 if weights.is_dense else 4 * weights.link_count


@kernel
def add_flow(flows: FlowEntries, slot: int, src: int, dst: int, label: int) -> FlowEntry:
    """Initialise and return the entry in `slot`. Call `set_flow_class` on a new flow."""
    entry = flows.entries[slot]
    entry.src, entry.dst, entry.rate_bps, entry.fraction_count = src, dst, 0.0, 0
    if not flows.weights.is_dense:
        traced = trace_link_fractions(flows.weights, src, dst, label)
        entry.fraction_count = len(traced)  # 0 if link failures have left no path.
        entry.first_fraction = (
            allocate_block(flows.fraction_pool, len(traced)) if len(traced) else 0
        )
        for index in range(len(traced)):
            traced[index].slot = slot
            copy_record(flows.link_fractions[entry.first_fraction + index], traced[index])
    return entry


@kernel
def set_flow_class(
    flows: FlowEntries, entry: FlowEntry, weight: float, demand_bps: float, priority: int
) -> None:
    entry.weight, entry.demand_bps, entry.priority = weight, demand_bps, priority
    is_integer = weight == int(min(weight, _MAX_EXACT_WEIGHT))
    is_shared = len(flows.tenant_flow_counts) > 0
    entry.has_exact_load = flows.weights.is_dense and is_integer and not (is_shared or demand_bps)


@kernel
def remove_flow(flows: FlowEntries, slot: int) -> None:
    entry = flows.entries[slot]
    if entry.fraction_count:
        free_block(flows.fraction_pool, entry.first_fraction, entry.fraction_count)


@noinline_kernel
def reroute_flow(flows: FlowEntries, slot: int, label: int) -> None:
    """Recompute the link fractions of the flow in `slot`, for the path `label`."""
    remove_flow(flows, slot)
    add_flow(flows, slot, flows.entries[slot].src, flows.entries[slot].dst, label)


@kernel
def count_tenant_flows(flows: FlowEntries, members: Span[I32]) -> None:
    """Set `tenant_flow_counts` for the tenants of the slots in `members`."""
    if len(flows.tenant_flow_counts):
        for slot in members:
            flows.tenant_flow_counts[flows.entries[slot].tenant] = 0
        for slot in members:
            flows.tenant_flow_counts[flows.entries[slot].tenant] += 1


@kernel
def get_weight(flows: FlowEntries, entry: FlowEntry) -> float:
    """Return the weight of `entry`, divided among its tenant's flows if they share it."""
    if len(flows.tenant_flow_counts):
        return entry.weight / flows.tenant_flow_counts[entry.tenant]
    return entry.weight


@kernel
def uses_link(flows: FlowEntries, entry: FlowEntry, link: int) -> bool:
    """Return True if `entry` has a fraction on `link`. The weights must be dense."""
    table, dst_row = flows.weights.table, flows.weights.host_count + entry.dst
    if is_set(flows.subset):
        subset = flows.subset
        return (
            get_subset_fraction(subset, entry.src, link)
            + get_subset_fraction(subset, dst_row, link)
            > 0
        )
    return get_fraction(table, entry.src, link) + get_fraction(table, dst_row, link) > 0


@noinline_kernel
def add_flow_load(flows: FlowEntries, entry: FlowEntry, factor: float, totals: Span[float]) -> None:
    """Add the link fractions of `entry`, multiplied by `factor`, to the per-link `totals`."""
    weights = flows.weights
    if is_set(flows.subset):
        add_subset_row(flows.subset, entry.src, factor, totals)
        add_subset_row(flows.subset, weights.host_count + entry.dst, factor, totals)
    elif weights.is_dense:
        add_flow_terms(weights.table, entry.src, entry.dst, factor)
        accumulate_terms(weights.table, totals)
    for link_fraction in flows.link_fractions.subspan(entry.first_fraction, entry.fraction_count):
        totals[link_fraction.link] += factor * link_fraction.fraction


@noinline_kernel
def sum_link_weights(
    flows: FlowEntries, members: Span[I32], totals: Span[float], rows: Span[float]
) -> None:
    """Set `totals` to the total weight per link of the flows whose slots are in `members`.

    With dense weights, `rows` contains each row's coefficient in `totals`, and is updated too. Only
    the difference is added, unless recomputing from zero takes fewer rows.
    """
    if not flows.weights.is_dense:
        totals.fill(0.0)
        for slot in members:
            entry = flows.entries[slot]
            add_flow_load(flows, entry, get_weight(flows, entry), totals)
    elif is_set(flows.subset):
        _sum_subset_weights(flows, members, totals)
    else:
        _update_dense_weights(flows, members, totals, rows)


@noinline_kernel
def _sum_subset_weights(flows: FlowEntries, members: Span[I32], totals: Span[float]) -> None:
    sums = flows.row_sums
    for slot in members:
        entry = flows.entries[slot]
        add_flow_rows(sums, entry.src, entry.dst, get_weight(flows, entry))
    totals.fill(0.0)
    rows = list_rows(sums)
    for row in rows:
        add_subset_row(flows.subset, row, sums.coefficients[row], totals)
    clear_rows(sums, rows)


@kernel
def _update_dense_weights(
    flows: FlowEntries, members: Span[I32], totals: Span[float], rows: Span[float]
) -> None:
    row_weights = flows.row_weights
    row_weights.fill(0.0)
    for slot in members:
        entry = flows.entries[slot]
        weight = get_weight(flows, entry)
        row_weights[entry.src] += weight
        row_weights[flows.weights.host_count + entry.dst] += weight
    changed_count, nonzero_count = 0, 0
    for row in range(len(rows)):
        changed_count, nonzero_count = (
            changed_count + (row_weights[row] != rows[row]),
            nonzero_count + (row_weights[row] != 0),
        )
    if changed_count > nonzero_count:
        totals.fill(0.0)
        rows.fill(0.0)
    if changed_count:
        for sign in (1.0, -1.0):  # Grouping by sign makes equal coefficients adjacent.
            _add_changed_rows(flows.weights.table, row_weights, rows, sign)
        accumulate_terms(flows.weights.table, totals)


@kernel
def _add_changed_rows(
    table: DenseTable, row_weights: Span[float], rows: Span[float], sign: float
) -> None:
    """Add a term for each row where `row_weights - rows` has `sign`, and update `rows`.

    Few rows differ, so they are collected in a bit mask, which vectorises.
    """
    for first_row in range(0, len(rows), _ROWS_PER_MASK):
        changed_mask = 0
        for bit in range(min(_ROWS_PER_MASK, len(rows) - first_row)):
            changed_mask |= (
                sign * (row_weights[first_row + bit] - rows[first_row + bit]) > 0
            ) << bit
        while changed_mask:
            row = first_row + count_trailing_zeros(changed_mask)
            changed_mask ^= 1 << (row - first_row)
            add_row_term(table, row, row_weights[row] - rows[row])
            rows[row] = row_weights[row]
