"""Open-loop traffic: Poisson flow arrivals, independent of flow completions."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.specs import Spec, is_path_like, option
from rascnet.units import MAX_TIME_PS, BitsPerSecond, Bytes, Picoseconds
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.formats.cdf_file import FileCdf, read_cdf
from rascnet.workload.generators.patterns import create_pattern
from rascnet.workload.model import Arrivals, Flows, check_count
from rascnet.workload.sizes import Cdf, Interpolation, Pareto, SizeDistribution, create_constant_cdf

_DEFAULT_FLOW_COUNT = 10_000
_PATTERN_OPTIONS = ("to", "share", "senders")


@WORKLOADS.add("poisson")
class Poisson(Workload):
    """Flows arrive at each host as a Poisson process with a specified offered load."""

    load: float = option(
        0.3, "Offered payload rate per host, relative to the rate of one link", ge=1e-9, le=1e6
    )
    offered: BitsPerSecond | None = option(None, "Offered payload rate per host; replaces load")
    flows: int | None = option(
        None, f"Number of flows; by default, {_DEFAULT_FLOW_COUNT:,}", ge=0, le=10**18
    )
    duration: Picoseconds | None = option(None, "Length of the arrival period; replaces flows")
    size: Bytes = option("100kB", "Size of each flow; the mean size if sizes=pareto", ge=1)
    sizes: str | None = option(
        None, "Size distribution: pareto, a preset such as websearch, or a CDF file"
    )
    unit: Literal["bytes", "packets"] | None = option(None, "CDF size unit: bytes or packets")
    reading: Interpolation | None = option(None, "CDF interpolation: linear or step")
    shape: float = option(1.05, "Pareto shape; lower is heavier-tailed", ge=1.001, le=100)
    largest: Bytes = option("1GB", "Size at which the Pareto distribution is clipped", ge=1)
    pattern: str = option("uniform", "Name of the traffic pattern")
    to: str | None = option(None, "Receiving hosts of pattern=hotspot or pattern=incast")
    share: str | None = option(None, "Hotspot probability of pattern=hotspot")
    senders: str | None = option(None, "Number of senders of pattern=incast")

    @pydantic.model_validator(mode="after")
    def _check_option_conflicts(self) -> Self:
        options, is_pareto = self.model_fields_set, self.sizes == "pareto"
        exclusive_pairs = [("load", "offered"), ("flows", "duration")]
        if not is_pareto:
            exclusive_pairs.append(("size", "sizes"))
        reject_conflicts(options, exclusive_pairs)
        if not is_pareto and options & {"shape", "largest"}:
            raise InputError("shape= and largest= require sizes=pareto")
        if (is_pareto or not self.sizes) and options & {"unit", "reading"}:
            raise InputError("unit= and reading= require sizes= to be a CDF file or a preset")
        if is_pareto and self.size > self.largest:
            raise InputError(f"size={self.size}B exceeds largest={self.largest}B. Increase largest")
        return self

    def generate(self, context: WorkloadContext) -> Flows:
        options = {key: value for key in _PATTERN_OPTIONS if (value := getattr(self, key))}
        matrix = create_pattern(Spec(self.pattern, options)).build_matrix(context)
        host_rates_bps = context.topology.get_host_rates_bps()[matrix.src]
        rates = matrix.scale_amounts(self.offered or self.load * host_rates_bps)
        if not rates.amount.all():
            host = context.topology.ids[rates.src[rates.amount.argmin()]]
            raise InputError(f"host {host} has no link. Connect it, or exclude it with hosts=")
        arrivals = Arrivals(rates, self._create_size_distribution(), self.start, self.start)
        return self._sample_flows(context, arrivals, round_count=1)

    def repeat_flows(self, context: WorkloadContext, flows: Flows, round_count: int) -> Flows:
        """Return new arrivals over a period `round_count` times as long as that of `flows`."""
        return self._sample_flows(context, flows.arrivals[0], round_count)

    def _sample_flows(
        self, context: WorkloadContext, arrivals: Arrivals, round_count: int
    ) -> Flows:
        rates, sizes = arrivals.rate_matrix, arrivals.sizes
        gap_ps = sizes.mean_bytes * 8e12 / rates.amount.sum()
        start_ps, period_ps = self._sample_start_times(gap_ps, round_count, context.rng)
        rows = context.rng.choice(
            len(rates.src), len(start_ps), p=rates.amount / rates.amount.sum()
        )
        flows = Flows.of(
            src=rates.src[rows],
            dst=rates.sample_destinations(rows, context.rng),
            bytes=sizes.compute_quantiles(context.rng.random(len(rows))),
            start_ps=start_ps,
            open_loop=True,
        )
        return replace(
            flows,
            notes=self._describe_cdf_file(sizes),
            arrivals=(replace(arrivals, last_ps=self.start + period_ps),),
        )

    def _sample_start_times(
        self, gap_ps: float, round_count: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], int]:
        """Return sorted start times with mean spacing `gap_ps`, and the arrival period in ps."""
        if self.duration is not None:
            period_ps = _check_duration(self.duration * round_count)
            check_count(period_ps / gap_ps)
            return np.sort(rng.integers(period_ps, size=rng.poisson(period_ps / gap_ps))), period_ps
        count = (_DEFAULT_FLOW_COUNT if self.flows is None else self.flows) * round_count
        check_count(count)
        start_ps = rng.exponential(gap_ps, count + 1).cumsum()
        period_ps = _check_duration(int(start_ps[-1]))
        return start_ps[:-1].astype(np.int64), period_ps

    def _describe_cdf_file(self, sizes: SizeDistribution) -> tuple[str, ...]:
        if not isinstance(sizes, FileCdf):
            return ()
        if self.reading:
            return sizes.notes
        other = replace(
            sizes, interpolation="step" if sizes.interpolation == "linear" else "linear"
        )
        return (
            *sizes.notes,
            f"{self.sizes} was read as {sizes.interpolation}, with a mean of "
            f"{sizes.mean_bytes:,.0f} B. With reading={other.interpolation} the mean is "
            f"{other.mean_bytes:,.0f} B.",
        )

    def _create_size_distribution(self) -> SizeDistribution:
        if self.sizes is None:
            return create_constant_cdf(self.size)
        if self.sizes == "pareto":
            return Pareto(float(self.size), self.shape, self.largest)
        if preset := WORKLOADS.presets.get(self.sizes.lower()):
            if self.unit == "packets":
                raise InputError(f"sizes={self.sizes} is defined in bytes. Remove unit=packets")
            sizes, percents = np.array(preset["points"], float).T
            return Cdf(sizes, percents / 100, self.reading or "linear")
        if not is_path_like(self.sizes):
            raise create_unknown_name_error(
                "distribution or file", self.sizes, ["pareto", *WORKLOADS.presets]
            )
        return read_cdf(Path(self.sizes), self.unit, self.reading)


def reject_conflicts(options: set[str], exclusive_pairs: list[tuple[str, str]]) -> None:
    """Raise InputError if `options` contains both names of one of `exclusive_pairs`."""
    for first, second in exclusive_pairs:
        if {first, second} <= options:
            raise InputError(f"specify either {first}= or {second}=, not both")


def _check_duration(period_ps: int) -> int:
    if period_ps > MAX_TIME_PS:
        raise InputError(
            f"the arrival period of {period_ps / 1e12:,.0f} s exceeds the limit of 1,000,000 s. "
            "Increase load=, or decrease flows= or duration="
        )
    return period_ps
