"""Synchronised incast bursts at a fixed period, independent of flow completions."""

import math
from typing import Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from rascnet.errors import InputError, add_error_context
from rascnet.specs import option
from rascnet.topology.naming import select_hosts
from rascnet.units import MAX_TIME_PS, Bytes, Picoseconds
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.generators.poisson import reject_conflicts
from rascnet.workload.model import Flows, check_count
from rascnet.workload.repeats import MAX_BACKGROUND_FLOWS

_DEFAULT_BURST_COUNT = 10


@WORKLOADS.add("periodic-incast")
class PeriodicIncast(Workload):
    """In each period, random senders start one flow each to one receiver, simultaneously."""

    size: Bytes = option("500kB", "Size of each flow", ge=1)
    senders: int | None = option(None, "Senders per burst; by default, all other hosts", ge=1)
    to: str | None = option(
        None, "Hosts from which each burst's receiver is drawn; by default, all"
    )
    load: float = option(
        0.02, "Offered payload rate, relative to the sum of the hosts' link rates", ge=1e-9, le=1e6
    )
    period: Picoseconds | None = option(None, "Time between bursts; replaces load", gt=0)
    bursts: int | None = option(
        None, f"Number of bursts; by default, {_DEFAULT_BURST_COUNT}", ge=1, le=10**18
    )
    duration: Picoseconds | None = option(
        None, "Length of the interval in which bursts start; replaces bursts", gt=0
    )

    @pydantic.model_validator(mode="after")
    def _check_option_conflicts(self) -> Self:
        reject_conflicts(self.model_fields_set, [("load", "period"), ("bursts", "duration")])
        return self

    def generate(self, context: WorkloadContext) -> Flows:
        """Return all rounds at once, as a repetition extends the schedule of bursts."""
        context.require_two_hosts()
        receivers = self._select_receivers(context)
        sender_count = self._count_senders(context, receivers)
        period_ps = self.period or self._derive_period_ps(context, sender_count)
        burst_count = self._count_bursts(context, period_ps, sender_count)
        check_count(burst_count * sender_count)
        if (burst_count - 1) * period_ps > MAX_TIME_PS:
            raise InputError(
                f"{burst_count:,} bursts at a period of {period_ps / 1e12:,.0f} s exceed the limit "
                "of 1,000,000 s. Decrease bursts= or period=, or increase load="
            )
        dst = context.rng.choice(receivers, burst_count)
        return Flows.of(
            src=_sample_senders(context, dst, sender_count).ravel(),
            dst=dst.repeat(sender_count),
            bytes=self.size,
            start_ps=(np.arange(burst_count) * min(period_ps, MAX_TIME_PS)).repeat(sender_count),
        )

    def repeat_flows(self, context: WorkloadContext, flows: Flows, round_count: int) -> Flows:
        return flows

    def _select_receivers(self, context: WorkloadContext) -> NDArray[np.int64]:
        with add_error_context("to"):
            return (
                select_hosts(context.topology, self.to, context.rng) if self.to else context.hosts
            )

    def _count_senders(self, context: WorkloadContext, receivers: NDArray[np.int64]) -> int:
        max_count = len(context.hosts) - int(np.isin(receivers, context.hosts).any())
        if self.senders and self.senders > max_count:
            raise InputError(
                f"senders={self.senders}, but only {max_count} hosts can send. Decrease senders"
            )
        return self.senders or max_count

    def _derive_period_ps(self, context: WorkloadContext, sender_count: int) -> int:
        capacity_bps = context.topology.get_host_rates_bps()[context.hosts].sum(dtype=float)
        return max(round(sender_count * self.size * 8e12 / (self.load * max(capacity_bps, 1))), 1)

    def _count_bursts(self, context: WorkloadContext, period_ps: int, sender_count: int) -> int:
        round_ps = self.duration or (self.bursts or _DEFAULT_BURST_COUNT) * period_ps
        burst_count = -(-round_ps * (self.repeat or 1) // period_ps)
        if self.background and not self.repeat:
            required_count = math.ceil((context.horizon_ps - self.start) / period_ps)
            return max(burst_count, min(required_count, MAX_BACKGROUND_FLOWS // sender_count))
        return burst_count


def _sample_senders(
    context: WorkloadContext, receivers: NDArray[np.int64], sender_count: int
) -> NDArray[np.int64]:
    """Return one row per receiver, of `sender_count` distinct hosts other than that receiver."""
    hosts, senders = context.hosts, np.empty((len(receivers), sender_count), np.int64)
    for row, receiver in zip(senders, receivers, strict=True):
        candidates = context.rng.choice(hosts, min(sender_count + 1, len(hosts)), replace=False)
        row[:] = np.sort(candidates[candidates != receiver][:sender_count])
    return senders
