"""Slot pools and queues for kernels, which cannot allocate. Python grows a pool between calls."""

from rascnet.errors import LimitError
from rascnet.jit.intrinsics import bit_length, fetch_add, select
from rascnet.jit.kernels import kernel
from rascnet.jit.structs import I32, Span, Struct, to_span, zeros

NULL_SLOT = 0
"""The null slot index, which is never allocated."""
_LARGE_ARRAY_BYTES = 1 << 25
"""Array size above which a pool grows by 4 instead of 8, to limit its use of address space."""


class StopRequest(Struct):
    """Flags with which a kernel requests a return to Python before the next event."""

    is_requested: bool
    needs_growth: bool
    """Whether a pool or another array must grow before the run resumes."""


@kernel
def request_growth(stop_request: StopRequest) -> None:
    stop_request.is_requested = stop_request.needs_growth = True


class Pool(Struct):
    """An allocator of slot indices into the attached arrays.

    It requests a stop when fewer than `margin` slots remain, so one event may allocate at most
    `margin` slots. `item_name` is the plural noun for the error raised at `max_slots`. Threads
    share the slots, and each has its own free lists.
    """

    private_fields = ("free_lists",)
    extent: Span[int]
    """One atomic counter: the first slot that has never been allocated."""
    margin: int
    next_slot: Span[I32]
    """For each slot, its successor in a free list or, if allocated, in a `SlotQueue`."""
    free_lists: Span[I32]
    """The head of each free list, indexed by log2 of the block length."""
    stop_request: StopRequest

    def __init__(
        self, stop_request: StopRequest, item_name: str, margin: int, max_slots: int
    ) -> None:
        super().__init__(
            extent=to_span(int, [1]),
            margin=margin,
            stop_request=stop_request,
            free_lists=zeros(I32, 32),
        )
        self.next_slot = zeros(I32, max(1 << (2 * margin).bit_length(), 16))
        self.item_name, self.max_slots = item_name, max_slots
        self.attached: list[tuple[Struct, str, int]] = [(self, "next_slot", 1)]

    @property
    def used_count(self) -> int:
        return int(self.extent[0])

    def attach(self, owner: Struct, field: str, width: int = 1) -> None:
        """Allocate `owner`'s span `field` with `width` elements per slot, now and on growth."""
        self.attached.append((owner, field, width))
        setattr(owner, field, zeros(owner.get_element_type(field), len(self.next_slot) * width))

    def limit_capacity(self, max_slots: int, item_name: str) -> None:
        """Lower the pool's limit to `max_slots`, rounded down to a multiple of 16."""
        if max_slots < self.max_slots:
            self.max_slots, self.item_name = max_slots & -16, item_name

    def grow(self) -> None:
        """Resize the attached arrays if fewer than `margin` slots remain."""
        while self.used_count + self.margin > len(self.next_slot):
            self._resize_arrays(len(self.next_slot))

    def _resize_arrays(self, capacity: int) -> None:
        if capacity >= self.max_slots:
            raise LimitError(
                f"the run exceeds the limit of {self.max_slots:,} {self.item_name}. "
                "Reduce the load or the topology size"
            )
        is_large = any(
            getattr(owner, name).nbytes > _LARGE_ARRAY_BYTES for owner, name, _ in self.attached
        )
        for owner, field, width in reversed(self.attached):
            owner.resize(field, min((4 if is_large else 8) * capacity, self.max_slots) * width)


class SlotQueue(Struct):
    """A FIFO queue of one pool's slots, linked through `Pool.next_slot`."""

    first: I32
    last: I32


@kernel
def get_used_count(pool: Pool) -> int:
    """Return an upper bound on the indices of the allocated slots."""
    return pool.extent[0]


@kernel
def allocate_block(pool: Pool, length: int) -> int:
    """Allocate `length` contiguous slots and return the first. Their contents are not cleared."""
    order = bit_length(length - 1)
    slot = pool.free_lists[order]
    if slot != NULL_SLOT:
        pool.free_lists[order] = pool.next_slot[slot]
        return slot
    slot = fetch_add(pool.extent, 1 << order)
    if slot + (1 << order) + pool.margin > len(pool.next_slot):
        request_growth(pool.stop_request)
    return slot


@kernel
def free_block(pool: Pool, slot: int, length: int) -> None:
    order = bit_length(length - 1)
    pool.next_slot[slot] = pool.free_lists[order]
    pool.free_lists[order] = slot


@kernel
def allocate_slot(pool: Pool) -> int:
    return allocate_block(pool, 1)


@kernel
def free_slot(pool: Pool, slot: int) -> None:
    free_block(pool, slot, 1)


@kernel
def append_slot(pool: Pool, queue: SlotQueue, slot: int) -> None:
    """Append `slot` to `queue` without a branch. An empty queue writes its link to NULL_SLOT."""
    is_empty = queue.first == NULL_SLOT
    pool.next_slot[select(is_empty, NULL_SLOT, queue.last)], pool.next_slot[slot] = slot, NULL_SLOT
    queue.first, queue.last = select(is_empty, slot, queue.first), slot


@kernel
def prepend_slot(pool: Pool, queue: SlotQueue, slot: int) -> None:
    pool.next_slot[slot] = queue.first
    if queue.first == NULL_SLOT:
        queue.last = slot
    queue.first = slot


@kernel
def pop_slot(pool: Pool, queue: SlotQueue) -> int:
    """Remove and return the first slot of the non-empty `queue`."""
    slot = queue.first
    queue.first = pool.next_slot[slot]
    return slot


@kernel
def copy_queue_slots(pool: Pool, queue: SlotQueue, slots: Span[I32], count: int) -> int:
    """Write the slots of `queue` to `slots`, starting at index `count`. Return the new count."""
    slot = queue.first
    while slot != NULL_SLOT:
        slots[count], count, slot = slot, count + 1, pool.next_slot[slot]
    return count
