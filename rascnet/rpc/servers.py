"""The device model: a shared bandwidth stage, followed by a pool of parallel service units."""

import math

from rascnet.jit import Span, kernel
from rascnet.rpc.records import MAX_DEADLINE_PS, RpcState, Server
from rascnet.runtime.rng import hash64, uniform_float
from rascnet.units import MAX_TIME_PS


@kernel
def sample_service_ps(mean_ps: int, sigma: float, key: int) -> int:
    """Return the log-normal time with mean `mean_ps` that `key` selects, by Box-Muller."""
    radius = math.sqrt(-2 * math.log(1 - uniform_float(hash64(key, 0))))
    normal = radius * math.cos(2 * math.pi * uniform_float(hash64(key, 1)))
    return int(min(mean_ps * math.exp(sigma * (normal - sigma / 2)) + 0.5, MAX_TIME_PS))


@kernel
def schedule_service(
    state: RpcState, server: Server, size_bytes: int, service_ps: int, now_ps: int
) -> int:
    """Return the completion time of an operation that arrives at `now_ps`. Both stages are FIFO."""
    transferred_ps = max(server.busy_until_ps, now_ps) + math.ceil(size_bytes * server.byte_ps)
    server.busy_until_ps = min(transferred_ps, MAX_DEADLINE_PS)
    if server.units == 0:
        return server.busy_until_ps + service_ps
    units = state.unit_busy_until_ps.subspan(server.first_unit, server.units)
    done_ps = min(max(units[0], server.busy_until_ps) + service_ps, MAX_DEADLINE_PS)
    _replace_heap_min(units, done_ps)
    return done_ps


@kernel
def _replace_heap_min(heap: Span[int], time_ps: int) -> None:
    """Replace the root of `heap` with `time_ps`, and sift it down."""
    parent, child = 0, 1
    while child < len(heap):
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= time_ps:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = time_ps
