"""Reserve space on CPython's frame stack for deeply nested calls.

CPython maps its frame stack in chunks of 16 KiB, and unmaps a chunk as soon as it is empty. A loop
that calls a function across a chunk boundary therefore costs two system calls and a page fault
per iteration. Nested imports do so about 1,700 times in a small run, which is 7% of its time.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_FRAME_WORDS = 1 << 15
"""A power of two. CPython rounds the chunk up to twice this size, and callees use the remainder."""


def call_with_reserved_stack(function: Callable[[], T]) -> T:
    """Return `function()`, called with 256 KiB of the frame stack mapped for its callees."""
    return function()


call_with_reserved_stack.__code__ = call_with_reserved_stack.__code__.replace(
    co_stacksize=_FRAME_WORDS
)
