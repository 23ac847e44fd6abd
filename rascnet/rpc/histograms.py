"""Log-linear latency histograms, whose memory use is independent of the operation count."""

from rascnet.jit import bit_length, kernel
from rascnet.rpc.records import LatencyStats, Operation, RpcState

_UNIT_BITS, _OCTAVES = 6, 48


@kernel
def get_bucket_count(precision_bits: int) -> int:
    return _OCTAVES << precision_bits


@kernel
def get_bucket_index(precision_bits: int, latency_ps: int) -> int:
    units = latency_ps >> _UNIT_BITS
    shift = max(bit_length(units) - precision_bits - 1, 0)
    return min((shift << precision_bits) + (units >> shift), get_bucket_count(precision_bits) - 1)


@kernel
def is_measured(state: RpcState, start_ps: int) -> bool:
    return state.window_start_ps <= start_ps < state.window_end_ps


@kernel
def record_operation(
    state: RpcState, stats_index: int, operation: Operation, device_ps: int, now_ps: int
) -> None:
    """Add `operation`, which ends at `now_ps`, to the statistics and histogram `stats_index`."""
    stats_index += state.write_offset * operation.is_write
    stats, latency_ps = state.stats[stats_index], now_ps - operation.start_ps
    is_first = stats.operations == 0
    stats.min_latency_ps = latency_ps if is_first else min(stats.min_latency_ps, latency_ps)
    stats.first_start_ps = (
        operation.start_ps if is_first else min(stats.first_start_ps, operation.start_ps)
    )
    stats.max_latency_ps = max(stats.max_latency_ps, latency_ps)
    stats.last_end_ps = max(stats.last_end_ps, now_ps)
    stats.operations += 1
    stats.writes += operation.is_write
    stats.bytes += operation.size_bytes
    stats.latency_sum_ps += latency_ps
    stats.device_sum_ps += device_ps
    first_bucket = stats_index * get_bucket_count(state.precision_bits)
    bucket = state.buckets[first_bucket + get_bucket_index(state.precision_bits, latency_ps)]
    bucket.count += 1
    bucket.sum_ps += latency_ps


@kernel
def record_accesses(
    stats: LatencyStats, local_count: int, remote_count: int, think_ps: int, local_ps: int
) -> None:
    """Add closed-loop accesses to the sums in `stats` that determine application slowdown."""
    stats.local_operations += local_count
    stats.think_sum_ps += float(local_count + remote_count) * think_ps
    stats.local_sum_ps += float(local_count) * local_ps
    stats.all_local_sum_ps += float(local_count + remote_count) * local_ps
