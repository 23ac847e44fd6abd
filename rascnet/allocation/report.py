"""Result tables of an allocation."""

import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.records import LOST, NO_INDEX, REJECTION_CAUSES
from rascnet.allocation.reliability.tables import sum_downtime_by_request
from rascnet.allocation.run import Allocation

_MAX_SAMPLES, _MAX_SAMPLED_CELLS = 200, 1 << 22


class AllocationReport:
    def __init__(self, allocation: Allocation) -> None:
        self.allocation, self.problem = allocation, allocation.problem
        self.hardware, self.requests = self.problem.hardware, self.problem.requests
        assignments, component_grants = allocation.assignments, allocation.component_grants
        self.first_s, self.last_s = self.problem.period_s
        self.duration_s = np.maximum(
            np.minimum(assignments["to_s"], self.last_s) - assignments["from_s"], 0
        )
        ends_s = self.requests["end_s"].clip(None, self.last_s)
        self.lifetime_s = (ends_s - self.requests["start_s"]).to_numpy()
        self.downtime_s = sum_downtime_by_request(allocation)
        """By request, the time for which migrations suspend it."""
        self.served_s = (
            np.bincount(assignments["request"], self.duration_s, len(self.requests))
            - self.downtime_s
        ).clip(0)
        # Indexed by component grant:
        self.assignment = np.repeat(
            np.arange(len(assignments), dtype=np.int32), assignments["grant_count"]
        )
        self.node = self.hardware.components["node"].to_numpy()[component_grants["component"]]
        self.resource = self.hardware.components["resource"].to_numpy()[
            component_grants["component"]
        ]
        self.amount = component_grants["amount"] / self.problem.quanta_per_unit[self.resource]
        self.resource_row = self.node * len(self.hardware.resources) + self.resource

    @functools.cached_property
    def is_remote(self) -> NDArray[np.bool_]:
        """A mask of the component grants that serve a request from outside its primary node.

        The primary node is the first that supplies the processor, or else the first of all.
        Replicas serve nothing.
        """
        if not (self.problem.remote or self.problem.pooled):
            return np.zeros(len(self.node), bool)
        primary_grants = self.allocation.assignments["first_grant"].copy()
        processor = self.hardware.resources.index(self.hardware.processor)
        grants = np.flatnonzero(self.resource == processor)
        assignments, first = np.unique(self.assignment[grants], return_index=True)
        primary_grants[assignments] = grants[first]
        return np.array(
            (self.node != self.node[primary_grants[self.assignment]]) & ~self.is_replica
        )

    @functools.cached_property
    def is_replica(self) -> NDArray[np.bool_]:
        """Whether each component grant belongs to a replica."""
        assignments = self.allocation.assignments
        ends = assignments["first_grant"] + assignments["grant_count"]
        first_replica_grants = (ends - assignments["replica_grant_count"])[self.assignment]
        return np.asarray(np.arange(len(self.assignment)) >= first_replica_grants)

    @functools.cached_property
    def outcomes(self) -> pl.DataFrame:
        """One row per request."""
        request_states = self.allocation.request_states
        assignments = self.allocation.assignments
        request_count = len(self.requests)
        is_rejected = pl.lit(pl.Series(request_states["assignment"] == NO_INDEX))
        lifetime_s = self.lifetime_s
        binding_resource = pl.Series([None, *self.hardware.resources]).gather(
            request_states["resource"] + 1
        )
        table = self.requests.select(
            request="id",
            status=pl.when(is_rejected).then(pl.lit("rejected")).otherwise(pl.lit("accepted")),
            cause=pl.when(is_rejected).then(
                pl.Series(REJECTION_CAUSES).gather(request_states["cause"])
            ),
            short_of=pl.when(is_rejected).then(binding_resource),
            tier="tier",
            start_s="start_s",
            end_s=_replace_infinite_with_null("end_s"),
            availability=pl.when(pl.Series(lifetime_s > 0)).then(
                pl.Series(self.served_s) / lifetime_s
            ),
        )
        if not (self.problem.can_fail or self.allocation.migrations):
            return table
        worst_hazard = np.zeros(request_count)
        np.maximum.at(worst_hazard, assignments["request"], assignments["hazard"])
        return table.with_columns(
            reliability=pl.when(~is_rejected, self.problem.failures.is_enabled).then(
                pl.Series(np.exp(-worst_hazard))
            ),
            migrations=np.bincount(
                assignments["request"], assignments["is_migration"], request_count
            ).astype(int),
            lost=request_states["status"] == LOST,
            migration_downtime_s=self.downtime_s,
        )

    @functools.cached_property
    def placements(self) -> pl.DataFrame:
        """One row per assignment, resource and node, and one per request without any grant."""
        assignments = self.allocation.assignments
        is_new_row = (np.diff(self.assignment, prepend=-1) != 0) | (
            np.diff(self.resource_row, prepend=-1) != 0
        )
        first = np.flatnonzero(is_new_row)
        assignment, resource = self.assignment[first], self.resource[first]
        quanta = np.add.reduceat(self.allocation.component_grants["amount"], first)
        granted = pl.DataFrame(
            {
                "row": assignments["request"][assignment].astype(np.int64),
                "resource": pl.Series(self.hardware.resources).gather(resource),
                "node": pl.Series(self.hardware.topology.ids).gather(self.node[first]),
                "amount": quanta / self.problem.quanta_per_unit[resource],
                "from_s": assignments["from_s"][assignment],
                "to_s": assignments["to_s"][assignment],
            }
        )
        if self.problem.replicated:
            granted = granted.with_columns(replica=self.is_replica[first])
        empty_requests = np.flatnonzero(
            np.bincount(assignments["request"], assignments["grant_count"], len(self.requests)) == 0
        )
        rows = pl.concat([granted, pl.DataFrame({"row": empty_requests})], how="diagonal")
        rows = rows.sort("row", maintain_order=True).with_columns(
            _replace_infinite_with_null("to_s")
        )
        labels = self.outcomes.select("request", "status", "cause")[rows["row"]]
        return labels.drop("cause").with_columns(*rows.drop("row"), labels["cause"])

    @functools.cached_property
    def paths(self) -> pl.DataFrame:
        """One row per path between two resources of an assignment."""
        allocation, topology = self.allocation, self.hardware.topology
        paths, links, ids = allocation.paths, allocation.path_links, pl.Series(topology.ids)
        assignments = np.repeat(allocation.assignments, allocation.assignments["path_count"])
        first, last = paths["first_link"], paths["first_link"] + paths["link_count"] - 1
        src, dst = np.divmod(paths["resource_pair"], len(self.hardware.resources))
        latency_ps = np.add.reduceat(topology.latency_ps[links], first)
        latency_ps += (paths["link_count"].astype(np.int64) - 1) * self.problem.switch_latency_ps
        columns = {
            "request": self.requests["id"].gather(assignments["request"]),
            "from_s": assignments["from_s"],
            "src_resource": pl.Series(self.hardware.resources).gather(src),
            "src": ids.gather(topology.link_src[links[last]]),
            "dst_resource": pl.Series(self.hardware.resources).gather(dst),
            "dst": ids.gather(topology.link_dst[links[first]]),
            "hops": paths["link_count"],
            "latency_ns": (latency_ps + 2 * self.problem.nic_latency_ps) / 1000,
            "reserved_bps": paths["rate_bps"],
        }
        return pl.DataFrame(columns)

    @functools.cached_property
    def timeline(self) -> pl.DataFrame:
        """The used and stranded fractions of each resource, at evenly spaced times."""
        capacity, assignments = self.hardware.capacity, self.allocation.assignments
        sample_count = int(np.clip(_MAX_SAMPLED_CELLS // capacity.size, 4, _MAX_SAMPLES))
        times = self.first_s + (self.last_s - self.first_s) * np.arange(sample_count) / sample_count
        deltas = np.zeros((sample_count + 1) * capacity.size)
        for column, sign in (("from_s", 1), ("to_s", -1)):
            cells = (
                np.searchsorted(times, assignments[column])[self.assignment] * capacity.size
                + self.resource_row
            )
            deltas += sign * np.bincount(cells, self.amount, len(deltas))
        used = deltas.reshape(-1, *capacity.shape).cumsum(axis=0)[:-1]
        free, total = capacity - used, np.maximum(capacity.sum(axis=0), 1e-300)
        is_local = ~np.isin(self.hardware.resources, self.problem.remote + self.problem.pooled)
        is_short = (
            is_local & (capacity > 0) & (free < np.median(self.problem.demand, axis=0) * (1 - 1e-9))
        )
        stranded = free * (is_local & (is_short.sum(axis=2, keepdims=True) > is_short))
        if not is_local.all():
            stranded += free * ~is_local * self._find_exhausted_domains(is_local, is_short)
        columns = {
            "time_s": np.repeat(times, len(total)),
            "resource": np.tile(self.hardware.resources, sample_count),
            "utilisation": np.abs((used.sum(axis=1) / total).ravel().round(9)),
            "stranded": np.abs((stranded.sum(axis=1) / total).ravel().round(9)),
        }
        return pl.DataFrame(columns).filter(np.tile(capacity.any(axis=0), sample_count))

    def _find_exhausted_domains(
        self, is_local: NDArray[np.bool_], is_short: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Return, by sample and host, whether no primary node in the host's domain is usable.

        `is_short` marks the local resources that are below the median demand.
        """
        domains = self.hardware.domains
        is_primary = (self.hardware.capacity[:, is_local] > 0).any(axis=1)
        samples, hosts = np.nonzero(is_primary & ~is_short.any(axis=2))
        is_exhausted = np.full((len(is_short), domains.max() + 1), is_local.any())
        is_exhausted[samples, domains[hosts]] = False
        return is_exhausted[:, domains, None]

    def get_active_mask(self, time_s: float) -> NDArray[np.bool_]:
        """Return a mask of the assignments that are running at `time_s`."""
        assignments = self.allocation.assignments
        return np.array((assignments["from_s"] <= time_s) & (time_s < assignments["to_s"]))

    def find_peak_time_s(self) -> float:
        """Return the earliest time at which the number of running requests is at its maximum."""
        assignments = self.allocation.assignments
        if not len(assignments):
            return self.first_s
        return IntervalSet(assignments["from_s"], assignments["to_s"]).find_peak(
            np.ones(len(assignments))
        )[0]

    def compute_node_utilisation(self, weights: NDArray[Any]) -> NDArray[np.float64]:
        """Return utilisation by host and resource, with one of `weights` per assignment.

        The value is NaN where the host has no capacity.
        """
        capacity = self.hardware.capacity
        used = np.bincount(self.resource_row, self.amount * weights[self.assignment], capacity.size)
        return np.array(used.reshape(capacity.shape) / np.where(capacity > 0, capacity, np.nan))


class IntervalSet:
    """A set of half-open intervals."""

    def __init__(self, starts: NDArray[np.float64], ends: NDArray[np.float64]) -> None:
        self.by_start, self.by_end = np.argsort(starts, kind="stable"), np.argsort(ends)
        self.starts, self._bounds = starts[self.by_start], (starts, ends)
        self.ended_counts = np.searchsorted(ends[self.by_end], self.starts, "right")

    def get_active_mask(self, time_s: float) -> NDArray[np.bool_]:
        """Return a mask of the intervals that contain `time_s`, in their original order."""
        starts, ends = self._bounds
        return (starts <= time_s) & (time_s < ends)

    def find_peak(self, amounts: NDArray[np.float64]) -> tuple[float, float]:
        """Return the earliest time at which the sum of active `amounts` peaks, and that sum."""
        used = (
            amounts[self.by_start].cumsum()
            - np.append(0, amounts[self.by_end].cumsum())[self.ended_counts]
        )
        return float(self.starts[used.argmax()]), float(f"{max(used.max(), 0):.9g}")


def _replace_infinite_with_null(name: str) -> pl.Expr:
    return pl.when(pl.col(name).is_finite()).then(name)
