"""A binary min-heap of integer values with integer keys. The caller sizes `entries`."""

from rascnet.jit import Span, Struct, copy_record, noinline_kernel


class HeapEntry(Struct):
    key: int
    value: int


class MinHeap(Struct):
    size: int
    entries: Span[HeapEntry]
    """`entries[0]` has the minimum key."""


class ScratchHeap(MinHeap):
    """A heap that is empty between events, of which each worker thread has a copy."""

    private_fields = ("entries",)


@noinline_kernel
def push_entry(heap: MinHeap, key: int, value: int) -> None:
    entries, index = heap.entries, heap.size
    heap.size += 1
    while index > 0 and key < entries[(index - 1) >> 1].key:
        parent = (index - 1) >> 1
        copy_record(entries[index], entries[parent])
        index = parent
    entries[index].key, entries[index].value = key, value


@noinline_kernel
def pop_minimum(heap: MinHeap) -> tuple[int, int]:
    """Remove the minimum entry from the non-empty `heap`, and return its key and value."""
    entries = heap.entries
    minimum = entries[0].key, entries[0].value
    heap.size -= 1
    last, index = entries[heap.size], 0
    while 2 * index + 1 < heap.size:
        left = 2 * index + 1
        child = left + (entries[left + 1].key < entries[left].key)  # At most the index of `last`.
        if last.key <= entries[child].key:
            break
        copy_record(entries[index], entries[child])
        index = child
    copy_record(entries[index], last)
    return minimum
