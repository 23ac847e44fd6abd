"""The number of CPU cores that this process may use."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_CORE_SHARE: ContextVar[int | None] = ContextVar("core_share", default=None)
_ROOT = Path("/")


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quota allow."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return max(int(min(len(os.sched_getaffinity(0)), _get_cgroup_quota_cores())), 1)


def count_available_cores() -> int:
    """Return the number of usable cores that are not assigned to other jobs of a study."""
    return _CORE_SHARE.get() or count_usable_cores()


def call_with_core_share(core_count: int, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, during which only `core_count` cores are available."""
    token = _CORE_SHARE.set(core_count)
    try:
        return function(*arguments)
    finally:
        _CORE_SHARE.reset(token)


def _get_cgroup_quota_cores() -> float:
    """Return the lowest CPU quota of this process's cgroup and its ancestors."""
    quotas, mount = [math.inf], _ROOT / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        groups = (_ROOT / "proc/self/cgroup").read_text()
        for controller, group in re.findall(r"(?m)^\d+:(cpu|cpu,cpuacct|):/(.*)$", groups):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controller else ("cpu.max",)
            for directory in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):
                    texts = [(mount / controller / directory / name).read_text() for name in names]
                    quota_us, period_us = map(int, " ".join(texts).split())
                    quotas.append(quota_us / period_us if quota_us > 0 else math.inf)
    return min(quotas)
