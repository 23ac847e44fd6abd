"""Queue depth and flow rate over time, from the samples of each run's first seed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.figures.figure import PanelFigure
from rascnet.figures.quantities import (
    Quantity,
    choose_time_unit,
    create_time_quantity,
    create_unit_quantity,
)
from rascnet.figures.runs import MAX_PANELS, Runs, check_figure_limit
from rascnet.figures.style import Chart
from rascnet.figures.ticks import set_scale

_MAX_FLOWS = 6
_MIN_STEPS, _MAX_STEPS = 20, 250
_PACKETS_PER_STEP = 100


class TimeAxis(NamedTuple):
    origin_ns: float
    unit_ns: float
    label: str

    @property
    def quantity(self) -> Quantity:
        return create_time_quantity(self.label, self.unit_ns)

    def convert_times(self, times_ns: NDArray[np.float64]) -> NDArray[np.float64]:
        return (times_ns - self.origin_ns) / self.unit_ns


def draw_queue_depth(runs: Runs) -> PanelFigure:
    panels = {
        title: {label: _load_samples(curve, "queues") for label, curve in curves.items()}
        for title, curves in runs.group_into_panels().items()
    }
    chart = Chart(panels)
    time_axis = _choose_time_axis(chart)
    for axes, samples, style in chart.iter_curves():
        axes.plot(
            time_axis.convert_times(samples["time_ns"].to_numpy()), samples["deepest"], **style
        )
    peaks = [samples["deepest"].to_numpy().max(initial=1) for _, samples, _ in chart.iter_curves()]
    chart.axes[0].set(xlim=0, ylim=0)
    if max(peaks) > 20 * min(peaks):
        chart.axes[0].set_ylim(1, 1.5 * max(peaks))
        set_scale(chart.axes[0], "y", "log")
    return chart.finish_figure(
        time_axis.quantity, create_unit_quantity("Deepest queue (packets)", "p")
    )


def draw_flow_rates(runs: Runs) -> PanelFigure:
    parts = runs.split_by_keys(runs.keys)
    check_figure_limit(len(parts), MAX_PANELS, "panels")
    chart = Chart(
        {title: _smooth_flow_rates(_load_samples(part, "rates")) for title, part in parts.items()}
    )
    time_axis = _choose_time_axis(chart)
    for axes, samples, style in chart.iter_curves():
        times_ns = np.append(_get_origin_ns(samples), samples["time_ns"])
        rates_gbps = np.append(0, samples.to_series(1))
        axes.step(time_axis.convert_times(times_ns), rates_gbps, where="pre", **style)
    chart.axes[0].set(xlim=0, ylim=0)
    return chart.finish_figure(
        time_axis.quantity, create_unit_quantity("Delivery rate (Gb/s)", "Gbps")
    )


def _load_samples(runs: Runs, name: str) -> pl.DataFrame:
    samples = runs.load_first_run().samples
    if name not in samples:
        remedy = "--engine packet" if "rates" in samples else "--sample 10us"
        raise InputError(f"{runs.table['run'][0]}: {name}.csv is missing. Run with {remedy}")
    return samples[name]


def _smooth_flow_rates(rates: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
    """Return the `rates` of the largest flows, averaged over adjacent samples to reduce noise."""
    names = [name for name in rates.columns if name.startswith("flow ")][:_MAX_FLOWS]
    step_size = _choose_samples_per_step(rates.select(names).to_numpy())
    steps = rates.group_by(step=pl.int_range(pl.len()) // step_size, maintain_order=True).agg(
        pl.col("time_ns").last(), pl.exclude("time_ns").mean()
    )
    return {name: steps.select("time_ns", name) for name in names}


def _choose_samples_per_step(rates: NDArray[np.float64]) -> int:
    """Return the number of samples that contain about `_PACKETS_PER_STEP` packets.

    The median gap between distinct `rates` estimates the rate of one packet per sample.
    """
    gaps, sample_count = np.diff(np.unique(rates)), 1.0
    if len(gaps):
        sample_count = _PACKETS_PER_STEP * np.median(gaps) / rates[rates > 0].mean()
    return max(round(np.clip(sample_count, len(rates) / _MAX_STEPS, len(rates) / _MIN_STEPS)), 1)


def _get_origin_ns(samples: pl.DataFrame) -> float:
    """Return the start of the first sampling interval, or 0 if the interval is unknown."""
    times_ns = samples["time_ns"]
    return float(2 * times_ns[0] - times_ns[1]) if len(times_ns) > 1 else 0.0


def _choose_time_axis(chart: Chart[pl.DataFrame]) -> TimeAxis:
    """Return an axis from time 0, or from the first sample if most of it would be idle time."""
    curves = [samples for _, samples, _ in chart.iter_curves()]
    end_ns = max((samples["time_ns"].to_numpy().max(initial=0) for samples in curves), default=0)
    origin_ns = min(map(_get_origin_ns, curves), default=0)
    if origin_ns <= end_ns / 2:
        return TimeAxis(0, choose_time_unit(end_ns)[0], "Time")
    unit_ns, _ = choose_time_unit(end_ns - origin_ns)
    origin_unit_ns, origin_unit = choose_time_unit(origin_ns)
    label = f"Time since {origin_ns / origin_unit_ns:.10g} {origin_unit}"
    return TimeAxis(origin_ns, unit_ns, label)
