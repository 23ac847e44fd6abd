"""Latency statistics of a timeline: per step, for each request and traffic class."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.jit import I32, as_array, to_span, zeros
from rascnet.placement.timeline.interval import Interval
from rascnet.placement.timeline.kernels import drain_histograms
from rascnet.results.statistics import compute_histogram_statistics
from rascnet.results.summary import TimeStatistics
from rascnet.rpc.histograms import get_bucket_count
from rascnet.rpc.records import HistogramBucket, LatencyStats, RpcState

STREAM_CLASSES = ("memory", "storage", "device", "group")
_PRECISION_BITS = 5
_FIRST_CAPACITY = 64


class Series(NamedTuple):
    request: int
    traffic_class: str


class LatencyRecorder:
    """Each `Series` has a histogram in `rpc`, which is read and cleared after every step."""

    def __init__(self, rpc: RpcState, interval: Interval) -> None:
        self._rpc, self._interval = rpc, interval
        self.series_indices: dict[Series, int] = {}
        self._class_indices: list[int] = []
        self._bucket_count = get_bucket_count(_PRECISION_BITS)
        rpc.precision_bits, rpc.stats = _PRECISION_BITS, zeros(LatencyStats, 0)
        rpc.buckets, rpc.write_offset = zeros(HistogramBucket, 0), 0
        self._measured = self._create_class_histograms()
        self._steps: list[pl.DataFrame] = []
        self._class_steps: list[tuple[int, str, int, float | None, float | None]] = []

    def get_series_index(self, series: Series) -> int:
        """Return the index of the statistics of `series`, which are created on first use."""
        if series not in self.series_indices:
            count = self.series_indices[series] = len(self.series_indices)
            self._class_indices.append(STREAM_CLASSES.index(series.traffic_class))
            if count == len(self._rpc.stats):
                self.reserve_series(count + count // 2 + _FIRST_CAPACITY)
        return self.series_indices[series]

    def reserve_series(self, count: int) -> None:
        if count > len(self._rpc.stats):
            self._rpc.resize("stats", count)
            self._rpc.resize("buckets", count * self._bucket_count)

    def record_step(self, start_ps: int, active_series: NDArray[np.int64]) -> pl.DataFrame:
        """Log and return the step that began at `start_ps`, with one row per series.

        A series is omitted if it completed no operation and is not in `active_series`.
        """
        count, histograms = len(self.series_indices), self._create_class_histograms()
        stats, p99_ps = as_array(self._rpc.stats)[:count], np.full(count, np.nan)
        classes, totals = to_span(I32, self._class_indices), histograms.reshape(-1)
        drain_histograms(
            self._rpc, classes, to_span(HistogramBucket, totals), to_span(float, p99_ps)
        )
        series = np.union1d(active_series, np.flatnonzero(stats["operations"]))
        time_ns = self._interval.convert_to_clock_ns(start_ps)
        is_measured = start_ps >= self._interval.warmup_ps
        step = pl.DataFrame(
            {
                "series": series,
                "operations": stats["operations"][series],
                "latency_p99_ns": pl.Series((p99_ps[series] / 1000).round(3), nan_to_null=True),
                "latency_sum_ns": stats["latency_sum_ps"][series] / 1000,
                "latency_max_ns": stats["max_latency_ps"][series] / 1000,
            }
        ).with_columns(time_ns=pl.lit(time_ns, pl.Int64), is_measured=is_measured)
        stats[:] = 0
        self._steps.append(step)
        for index in set(self._class_indices):
            values, name = _compute_statistics(histograms[index]), STREAM_CLASSES[index]
            operation_count = int(histograms[index]["count"].sum())
            self._class_steps.append((time_ns, name, operation_count, values["p50"], values["p99"]))
        for field in ("count", "sum_ps") if is_measured else ():
            self._measured[field] += histograms[field]
        return step

    def list_series(self) -> pl.DataFrame:
        """Return the `row` of the request and the `class` of each `series`."""
        schema = {"row": pl.Int64, "class": pl.String}
        table = pl.DataFrame(list(map(tuple, self.series_indices)), schema, orient="row")
        return table.with_columns(series=pl.int_range(pl.len()))

    def list_steps(self) -> pl.DataFrame:
        """Return the rows of all steps. At least one step must have been recorded."""
        return pl.concat(self._steps)

    def list_class_steps(self) -> pl.DataFrame:
        """Return the percentiles of each step and class, over all requests."""
        schema: dict[str, Any] = {"time_ns": pl.Int64, "class": pl.String, "operations": pl.Int64}
        schema |= dict.fromkeys(("latency_p50_ns", "latency_p99_ns"), pl.Float64)
        return pl.DataFrame(self._class_steps, schema, orient="row")

    def compute_class_statistics(self, traffic_class: str) -> TimeStatistics:
        """Return the latency statistics of `traffic_class` after the warm-up."""
        return _compute_statistics(self._measured[STREAM_CLASSES.index(traffic_class)])

    def _create_class_histograms(self) -> NDArray[Any]:
        return np.zeros((len(STREAM_CLASSES), self._bucket_count), HistogramBucket.dtype)


def _compute_statistics(histogram: NDArray[Any]) -> TimeStatistics:
    buckets = histogram[histogram["count"] > 0]
    return compute_histogram_statistics(buckets["sum_ps"] / buckets["count"], buckets["count"])
