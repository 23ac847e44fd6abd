"""Size one resource of a placement: place fixed requests on scaled copies of its hardware."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from rascnet.allocation.model import create_stream_rng
from rascnet.allocation.records import LOST
from rascnet.allocation.report import AllocationReport, IntervalSet
from rascnet.allocation.resources.transforms import scale_resource
from rascnet.allocation.run import Allocation
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.text_table import format_percentage
from rascnet.placement.load_capacity import format_load_capacity, parse_load_capacity
from rascnet.placement.options import Placement
from rascnet.pooling.options import CURRENT_ACCEPTANCE, set_resource_scale
from rascnet.pooling.search import CapacitySearch, compute_lower_bound

_PLAN_HEADROOM = 1000
"""Raises the search's upper bound, because a tier's quota is a fraction of the capacity."""


class ResourceSizer:
    def __init__(self, placement: Placement, resource: str, on_probe: Callable[[], None]) -> None:
        self.resource, self._placement, self._on_probe = resource, placement, on_probe
        self.problem = placement.build_problem()
        """The requests, and the hardware at its given capacity."""
        self._check_resource()
        self._policy = placement.create_scheme("policy")
        self._unscaled_hardware = set_resource_scale(placement, resource, 1.0).build_hardware(
            create_stream_rng(placement.seed, "resources")
        )
        self.given_capacity = self.problem.hardware.total_capacity[resource]
        self.given_accepted_count = self.count_accepted(self.given_capacity)
        requests = self.problem.requests
        self._demand = requests[resource].to_numpy()
        self._lifetimes = IntervalSet(requests["start_s"].to_numpy(), requests["end_s"].to_numpy())

    def _check_resource(self) -> None:
        capacity, name = self.problem.hardware.total_capacity, self.resource
        with add_error_context("resource"):
            if name not in capacity:
                raise create_unknown_name_error("resource", name, capacity)
            if not capacity[name]:
                raise InputError(f"no node has any {name} to scale. Add it to --resources")
            if not self.problem.requests[name].sum():
                raise InputError(f"no request demands {name}. Add it to --requests")

    def compute_scale(self, capacity: float) -> float:
        """Return the `RESOURCE_scale` at which the total is `capacity`."""
        return capacity / self._unscaled_hardware.total_capacity[self.resource]

    def allocate_requests(self, capacity: float) -> Allocation:
        self._on_probe()
        factor = self.compute_scale(capacity)
        hardware = scale_resource(self._unscaled_hardware, self.resource, factor)
        with add_error_context("policy"):
            allocation: Allocation = self._policy.allocate_requests(
                replace(self.problem, hardware=hardware)
            )
        return allocation

    def count_accepted(self, capacity: float) -> int:
        """Return the number of requests that are accepted at `capacity`, and not lost later."""
        allocation = self.allocate_requests(capacity)
        return allocation.accepted_count - int((allocation.request_states["status"] == LOST).sum())

    def create_placement(self, capacity: float) -> Placement:
        """Return the options with which `rascnet place` repeats the probe at `capacity`."""
        placement = set_resource_scale(self._placement, self.resource, self.compute_scale(capacity))
        has_load = placement.create_scheme("requests").load
        if not has_load or parse_load_capacity(placement.load_capacity):
            return placement
        load_capacity = format_load_capacity(self.problem.hardware.total_capacity)
        return placement.model_copy(update={"load_capacity": load_capacity})

    def compute_lower_bound(self, required_count: int) -> float:
        can_interrupt = self.problem.can_fail or self.problem.plan is not None
        max_rejections = len(self._demand) - required_count
        bound = compute_lower_bound(
            self._demand, None if can_interrupt else self._lifetimes, max_rejections
        )
        if not bound:
            raise InputError(
                f"{required_count:,} of {len(self._demand):,} requests can be accepted without any "
                f"{self.resource}, so it has no minimum. Require a higher acceptance",
                option="acceptance",
            )
        return bound

    def search_capacity(self, required_count: int, step_count: int) -> CapacitySearch:
        """Return the completed search, or raise `InputError` if no capacity is sufficient."""
        search = CapacitySearch(self.count_accepted, required_count)
        search.accepted_counts[self.given_capacity] = self.given_accepted_count
        lower_bound = self.compute_lower_bound(required_count)
        search.find_minimum(lower_bound, self._compute_upper_bound(), step_count)
        if search.capacity is None:
            raise self._create_unreachable_error(search)
        return search

    def find_limiting_request(self, search: CapacitySearch) -> str | None:
        """Return the id of a request that fits at the minimum, but never fits just below it."""
        if search.capacity is None or search.insufficient_capacity is None:
            return None
        below, at_minimum = (
            AllocationReport(self.allocate_requests(capacity)).outcomes
            for capacity in (search.insufficient_capacity, search.capacity)
        )
        is_limiting = (below["cause"] == "never fits") & (at_minimum["status"] == "accepted")
        return next(map(str, below["request"].filter(is_limiting)), None)

    def _compute_upper_bound(self) -> float:
        """Return the total at which the smallest node can supply all requests at once."""
        hardware = self.problem.hardware
        amounts = hardware.capacity[:, hardware.resources.index(self.resource)]
        max_demand = self._lifetimes.find_peak(self._demand)[1] + self._demand.max()
        headroom = _PLAN_HEADROOM if self.problem.plan else 1
        return float(headroom * max_demand * amounts.sum() / amounts[amounts > 0].min())

    def _create_unreachable_error(self, search: CapacitySearch) -> InputError:
        counts, request_count = search.accepted_counts, len(self._demand)
        best_capacity = max(counts, key=lambda capacity: (counts[capacity], capacity))
        outcomes = AllocationReport(self.allocate_requests(best_capacity)).outcomes
        if "lost" in outcomes:
            outcomes = outcomes.with_columns(
                cause=pl.when("lost").then(pl.lit("lost in a failure")).otherwise("cause")
            )
        causes = outcomes.drop_nulls("cause").group_by("cause", "short_of").len()
        cause, short_of, _ = causes.sort("len", "cause", "short_of").row(-1)
        mode = "with" if self.resource in self.problem.pooled else "without"
        return InputError(
            f"no capacity of {self.resource} accepts {search.required_count:,} of "
            f"{request_count:,} requests {mode} pooling. The maximum is {counts[best_capacity]:,} "
            f"({format_percentage(counts[best_capacity] / request_count)}), and the main cause is "
            f'"{cause}"{f" of {short_of}" if short_of else ""}. Remove that cause, or require a '
            f"lower acceptance{'' if mode == 'with' else f' or {CURRENT_ACCEPTANCE}'}",
            option="acceptance",
        )
