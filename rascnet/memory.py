"""Check available memory, so that a job can fail with a message before it is killed.

On exhaustion, the kernel kills the process or polars aborts it. The checks work only on Linux.
"""

import contextlib
import functools
import gc
import math
import re
import sys
import threading
import time
from pathlib import Path

_MAX_UNCHECKED_BYTES = 1 << 24
"""Allocations up to this size are not checked, so that small jobs never read /proc."""
_POLLS_PER_SECOND = 20
_ROOT = Path("/")
_M_ARENA_MAX = -8
_collection_count: int | None = None
"""Garbage collections of the older generations, at the last call of `free_previous_runs`."""


def require_memory(needed_bytes: float, purpose: str, error: type[Exception] = MemoryError) -> None:
    """Raise `error`, naming `purpose`, if `needed_bytes` exceeds the available memory."""
    if needed_bytes > _MAX_UNCHECKED_BYTES:
        available_bytes = _get_available_bytes(int(time.monotonic() * _POLLS_PER_SECOND))
        if needed_bytes > available_bytes:
            raise error(
                f"{purpose} would take about {needed_bytes / 1e6:,.0f} MB more memory, "
                f"and {max(available_bytes, 0) / 1e6:,.0f} MB are free"
            )


def limit_malloc_arenas() -> None:
    """Use one malloc arena under `ulimit -v`, which counts glibc's 64 MB reserve per thread."""
    if sys.platform == "linux" and _get_rlimit_bytes("AS") < math.inf:
        import ctypes

        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def free_previous_runs(full_collection: bool = False) -> None:
    """Free the arrays of earlier simulations. Call this before building another.

    An engine's structs form reference cycles of few objects and many bytes, which rarely trigger
    the garbage collector. A full collection takes as long as a small run, so it is used only if
    an engine may have reached the oldest generation. Set `full_collection` if the caller's user
    may hold an engine across calls.
    """
    global _collection_count
    if _collection_count is not None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        is_young = is_main_thread and _count_collections() == _collection_count
        gc.collect(1 if is_young and not full_collection else 2)
    _collection_count = _count_collections()


def _count_collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


class MemoryReservation:
    """Memory reserved for later use. Its pages are never touched, so it uses only address space."""

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self.release()

    def resize(self, needed_bytes: int) -> None:
        self.release()
        require_memory(needed_bytes, self._purpose)
        self._buffer = bytes(needed_bytes)

    def release(self) -> None:
        self._buffer = b""


@functools.lru_cache(1)
def _get_available_bytes(_poll_index: int) -> float:
    """Return the minimum headroom of the machine, cgroup and rlimits, cached per `_poll_index`."""
    with contextlib.suppress(OSError, KeyError):
        process, machine = _read_proc_sizes("proc/self/status"), _read_proc_sizes("proc/meminfo")
        return min(
            machine["MemAvailable"] + machine["SwapFree"],
            _get_cgroup_limit_bytes() - process["VmRSS"],
            _get_rlimit_bytes("AS") - process["VmSize"],
            _get_rlimit_bytes("DATA") - process["VmData"],
        )
    return math.inf


def _read_proc_sizes(path: str) -> dict[str, int]:
    pairs = re.findall(rb"(\w+):\s+(\d+) kB", (_ROOT / path).read_bytes())
    return {name.decode(): 1024 * int(size) for name, size in pairs}


def _get_rlimit_bytes(name: str) -> float:
    import resource

    limit, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _get_cgroup_limit_bytes() -> float:
    """Return the lowest memory limit of this process's cgroup and its ancestors."""
    limits, mount = [math.inf], _ROOT / "sys/fs/cgroup"
    groups = (_ROOT / "proc/self/cgroup").read_text()
    for controller, group in re.findall(r"(?m)^\d+:(memory|):/(.*)$", groups):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for directory in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((mount / controller / directory / name).read_text()))
    return min(limits)
