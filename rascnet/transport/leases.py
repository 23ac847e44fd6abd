"""The members of each view: its own sending flows, and the remote flows that it has learned.

A data packet carries a lease, the time for which its flow stays in the views that it passes. Only a
view's own host accesses its members. A source keeps a flow's slot until all its leases have
expired, so a host may read the immutable records of a flow whose lease it holds.
"""

from rascnet.engine.api import Simulation
from rascnet.engine.records import Connection, Packet
from rascnet.jit import (
    I32,
    U16,
    Span,
    Struct,
    count_trailing_zeros,
    kernel,
    likely,
    noinline_kernel,
    prefetch,
    unlikely,
    zeros,
)
from rascnet.runtime.pool import NULL_SLOT, Pool, allocate_slot, free_slot, get_used_count

MAX_LEASES = 1 << 31
"""The limit on hosts times concurrent flows, for per-host views."""
_MAX_LEASE_TICKS = 1 << 30
_MIN_EPOCH_TICKS = 1 << 29
_MAX_EXPIRY_TICKS = _MIN_EPOCH_TICKS + _MAX_LEASE_TICKS
_TICKS_PER_PACKET = 16
_BATCH_SIZE = 32
_MAX_CACHED_VIEWS = 1024
_GROUP_SHIFT = 4
_GROUP_SLOTS = 1 << _GROUP_SHIFT
"""A view's slots are divided into groups, whose expiry times fill one cache line."""
_PAGE_SHIFT = 8
_PAGE_SLOTS = 1 << _PAGE_SHIFT
_PAGE_GROUPS = _PAGE_SLOTS // _GROUP_SLOTS
"""The groups of a page are contiguous, and followed by the same page of the next view."""


class Observation(Struct):
    """A data packet that has passed a view's host."""

    arrival_ps: int
    expiry_ps: int
    reused_ticks: int
    view_index: I32
    slot: I32
    can_add_flow: bool


class Observer(Struct):
    """The state of one view."""

    epoch_ticks: int
    """The origin of the view's `expiry_ticks`. It advances before they can overflow."""
    evicted_ticks: int
    """The time of the last eviction. A slot that was reused earlier has no stale bit."""
    learned_count: int
    """The number of times that a flow was added by its packet. The view's owner resets it."""


class Leases(Struct):
    private_fields = ("observations", "first_slots")

    is_large: bool
    """Whether the views exceed the cache. If so, lines are allocated on demand and packets are
    applied in batches. Otherwise, group i has line i + 1."""
    stride: int
    """The distance between one view's pages. It is padded, so that they use all cache sets."""
    tick_bits: int
    """A tick is 2 ** `tick_bits` ps."""
    hold_ps: int
    """The time for which a slot outlasts its leases: one lookahead, and one tick for rounding."""
    observers: Span[Observer]
    observations: Span[Observation]
    """If `is_large`, the packets whose views are being prefetched."""
    observation_count: int
    local_bits: Span[U16]
    """Per group, the flows that the view's host is sending."""
    remote_bits: Span[U16]
    """Per group, the learned flows. A bit outlasts its lease until the next eviction."""
    group_lines: Span[I32]
    """Per group, its line of `expiry_ticks`, or NULL_SLOT."""
    expiry_ticks: Span[I32]
    """_GROUP_SLOTS entries per line. One is valid only if its bit in `remote_bits` is set."""
    lines: Pool
    first_slots: Span[I32]
    reused_ticks: Span[int]
    """Per slot, a time that separates the leases of its previous flows from its current flow's."""
    source_views: Span[I32]
    release_ps: Span[int]
    """Per slot, the earliest time at which it may be freed. 0 until the flow grants a lease."""
    slots: Pool

    def __init__(self, simulation: Simulation, view_count: int) -> None:
        slots, topology = simulation.engine.connection_pool, simulation.routes.topology
        super().__init__(
            stride=view_count + (view_count >> 5) | 1,
            slots=slots,
            observers=zeros(Observer, view_count),
            observations=zeros(Observation, _BATCH_SIZE),
        )
        self._page_lengths: dict[str, int] = {}
        self.is_large = view_count > _MAX_CACHED_VIEWS
        fastest_bps = int(topology.rate_bps.max(initial=1))
        tick_ps = simulation.settings.mtu_bytes * 8 * 10**12 // fastest_bps // _TICKS_PER_PACKET
        self.tick_bits = min(tick_ps.bit_length(), 30)
        self.hold_ps = simulation.engine.lookahead_ps + (1 << self.tick_bits)
        slots.limit_capacity(MAX_LEASES // view_count, "flows at once that learned views can hold")
        if self.is_large:
            self.lines = simulation.create_pool("lease groups", MAX_LEASES // _GROUP_SLOTS)
            self.lines.attach(self, "expiry_ticks", _GROUP_SLOTS)
        else:
            self._attach_pages("expiry_ticks", self.stride + 1)
        for field in ("local_bits", "remote_bits", "group_lines"):
            self._attach_pages(field, -(-self.stride // _GROUP_SLOTS))
        for field in ("reused_ticks", "source_views", "release_ps", "first_slots"):
            slots.attach(self, field)

    def _attach_pages(self, field: str, width: int) -> None:
        self._page_lengths[field] = _PAGE_SLOTS * width
        self.slots.attach(self, field, width)
        self.resize(field, len(getattr(self, field)))

    def resize(self, field: str, length: int) -> None:
        """Grow `field` to `length`, rounded up to whole pages if it has pages."""
        page_length = self._page_lengths.get(field, 1)
        super().resize(field, -(-length // page_length) * page_length)


@kernel
def _get_group(leases: Leases, view_index: int, slot: int) -> int:
    page = (slot >> _PAGE_SHIFT) * leases.stride + view_index
    return page * _PAGE_GROUPS + (slot >> _GROUP_SHIFT & _PAGE_GROUPS - 1)


@kernel
def _get_line(leases: Leases, line_index: int) -> Span[I32]:
    return leases.expiry_ticks.subspan(line_index * _GROUP_SLOTS, _GROUP_SLOTS)


@kernel
def _get_slot_bit(slot: int) -> int:
    return 1 << (slot & _GROUP_SLOTS - 1)


@kernel
def _set_slot_bit(bits: Span[U16], group: int, slot: int, value: bool) -> None:
    bits[group] = bits[group] & ~_get_slot_bit(slot) | _get_slot_bit(slot) * value


@kernel
def _get_expiry_ps(packet: Packet) -> int:
    return packet.sent_ps + int(packet.transport_value)


@kernel
def open_slot(leases: Leases, connection: Connection, view_index: int) -> None:
    slot = connection.slot
    if leases.release_ps[slot]:
        leases.reused_ticks[slot] = leases.release_ps[slot] >> leases.tick_bits
    leases.source_views[slot], leases.release_ps[slot] = view_index, 0


@kernel
def write_lease(leases: Leases, slot: int, packet: Packet, length_ps: float) -> None:
    packet.transport_value = min(length_ps, float(_MAX_LEASE_TICKS << leases.tick_bits))
    if length_ps or leases.release_ps[slot]:
        release_ps = _get_expiry_ps(packet) + leases.hold_ps
        leases.release_ps[slot] = max(leases.release_ps[slot], release_ps)


@kernel
def observe_packet(leases: Leases, packet: Packet) -> None:
    """Record the lease of `packet` at `packet.node`. It takes effect by `apply_observations`."""
    if packet.node < len(leases.observers) and (
        leases.is_large or not likely(_try_renew_lease(leases, packet))
    ):
        _add_observation(leases, packet)


@kernel
def _try_renew_lease(leases: Leases, packet: Packet) -> bool:
    """Store the lease of `packet` and return True, if its flow is known and the epoch is 0."""
    view_index, slot = packet.node, packet.owner
    group, reused_ticks = _get_group(leases, view_index, slot), leases.reused_ticks[slot]
    line = _get_line(leases, group + 1)
    prefetch(line)  # A store miss would delay later stores.
    if (
        leases.remote_bits[group] & _get_slot_bit(slot)
        and packet.time_ps >> leases.tick_bits < _MIN_EPOCH_TICKS
        and (reused_ticks == 0 or reused_ticks <= leases.observers[view_index].evicted_ticks)
    ):
        line[slot & _GROUP_SLOTS - 1] = _get_expiry_ps(packet) >> leases.tick_bits
        return True
    return False


@noinline_kernel
def _add_observation(leases: Leases, packet: Packet) -> None:
    view_index, slot = packet.node, packet.owner
    group, observation = (
        _get_group(leases, view_index, slot),
        leases.observations[leases.observation_count],
    )
    prefetch(leases.group_lines.subspan(group, 1))
    prefetch(leases.remote_bits.subspan(group, 1))
    prefetch(leases.observers.subspan(view_index, 1))
    observation.view_index, observation.slot = view_index, slot
    observation.arrival_ps, observation.expiry_ps = packet.time_ps, _get_expiry_ps(packet)
    observation.reused_ticks = leases.reused_ticks[slot]
    is_remote = leases.source_views[slot] != view_index
    observation.can_add_flow = is_remote & (packet.transport_value > 0)
    leases.observation_count += 1
    if leases.observation_count == _BATCH_SIZE or not leases.is_large:
        apply_observations(leases)


@noinline_kernel
def apply_observations(leases: Leases) -> None:
    """Update the views that packets have passed. Call this before reading a view."""
    observations = leases.observations.subspan(0, leases.observation_count)
    for observation in observations:
        group = _get_group(leases, observation.view_index, observation.slot)
        prefetch(_get_line(leases, leases.group_lines[group]))
    for observation in observations:
        _apply_observation(leases, observation)
    leases.observation_count = 0


@kernel
def _apply_observation(leases: Leases, observation: Observation) -> None:
    view_index, slot = observation.view_index, observation.slot
    if unlikely(_get_view_ticks(leases, view_index, observation.expiry_ps) >= _MAX_EXPIRY_TICKS):
        _advance_epoch(leases, view_index, observation.arrival_ps)
    observer, group = leases.observers[view_index], _get_group(leases, view_index, slot)
    if leases.group_lines[group] == NULL_SLOT:
        if not observation.can_add_flow:
            return
        leases.group_lines[group] = allocate_slot(leases.lines) if leases.is_large else group + 1
    line, index = _get_line(leases, leases.group_lines[group]), slot & _GROUP_SLOTS - 1
    is_current = observer.epoch_ticks + line[index] >= observation.reused_ticks
    is_known = is_current & (leases.remote_bits[group] & _get_slot_bit(slot) != 0)
    _set_slot_bit(leases.remote_bits, group, slot, is_known | observation.can_add_flow)
    observer.learned_count += observation.can_add_flow & (not is_known)
    line[index] = max(_get_view_ticks(leases, view_index, observation.expiry_ps), -_MAX_LEASE_TICKS)


@kernel
def _get_view_ticks(leases: Leases, view_index: int, time_ps: int) -> int:
    return (time_ps >> leases.tick_bits) - leases.observers[view_index].epoch_ticks


@noinline_kernel
def _advance_epoch(leases: Leases, view_index: int, now_ps: int) -> None:
    groups = list_groups(leases, view_index)
    evict_expired(leases, view_index, groups, now_ps)
    elapsed_ticks = _get_view_ticks(leases, view_index, now_ps)
    leases.observers[view_index].epoch_ticks += elapsed_ticks
    for first_slot in groups:
        group = _get_group(leases, view_index, first_slot)
        if leases.remote_bits[group]:
            line = _get_line(leases, leases.group_lines[group])
            for index in range(_GROUP_SLOTS):
                line[index] -= elapsed_ticks


@noinline_kernel
def list_groups(leases: Leases, view_index: int) -> Span[I32]:
    """Return the first slot of each group with members in the view, valid until the next call."""
    first_slots, count = leases.first_slots, 0
    for page_slot in range(0, get_used_count(leases.slots), _PAGE_SLOTS):
        first_group, used_bits = _get_group(leases, view_index, page_slot), 0
        prefetch(leases.group_lines.subspan(first_group, 1))
        for index in range(_PAGE_GROUPS):
            used_bits |= (_get_member_bits(leases, first_group + index) != 0) << index
        while used_bits:
            first_slots[count] = page_slot + count_trailing_zeros(used_bits) * _GROUP_SLOTS
            count, used_bits = count + 1, used_bits & used_bits - 1
    return first_slots.subspan(0, count)


@kernel
def _get_member_bits(leases: Leases, group: int) -> int:
    return leases.local_bits[group] | leases.remote_bits[group]


@noinline_kernel
def evict_expired(leases: Leases, view_index: int, groups: Span[I32], now_ps: int) -> None:
    """Remove the remote flows whose leases have expired by `now_ps` from the view's `groups`."""
    now_ticks = _get_view_ticks(leases, view_index, now_ps)
    remote_bits, group_lines = leases.remote_bits, leases.group_lines
    leases.observers[view_index].evicted_ticks = now_ps >> leases.tick_bits
    for first_slot in groups:
        prefetch(_get_line(leases, group_lines[_get_group(leases, view_index, first_slot)]))
    for first_slot in groups:
        group = _get_group(leases, view_index, first_slot)
        line, leased_bits = _get_line(leases, group_lines[group]), 0
        for index in range(_GROUP_SLOTS):
            leased_bits |= (line[index] > now_ticks) << index
        remote_bits[group] &= leased_bits
        if leases.is_large and not remote_bits[group] and group_lines[group] != NULL_SLOT:
            free_slot(leases.lines, group_lines[group])
            group_lines[group] = NULL_SLOT


@kernel
def set_local_member(leases: Leases, slot: int, is_member: bool) -> None:
    """Add `slot` to the view of its source, or remove it."""
    group = _get_group(leases, leases.source_views[slot], slot)
    _set_slot_bit(leases.local_bits, group, slot, is_member)


@kernel
def set_remote_member(leases: Leases, view_index: int, slot: int, is_member: bool) -> None:
    """Add `slot` to view `view_index` without a lease, or remove it."""
    _set_slot_bit(leases.remote_bits, _get_group(leases, view_index, slot), slot, is_member)


@kernel
def list_members(leases: Leases, view_index: int, groups: Span[I32], slots: Span[I32]) -> Span[I32]:
    """Write the members in the view's `groups` to `slots`, and return the part that was written."""
    count = 0
    for first_slot in groups:
        member_bits = _get_member_bits(leases, _get_group(leases, view_index, first_slot))
        while member_bits:
            slots[count] = first_slot + count_trailing_zeros(member_bits)
            count, member_bits = count + 1, member_bits & member_bits - 1
    return slots.subspan(0, count)
