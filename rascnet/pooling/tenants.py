"""The remote latency and application slowdown of each request that runs in a snapshot."""

from typing import Any

import numpy as np
import polars as pl

from rascnet.allocation.report import AllocationReport, IntervalSet
from rascnet.placement.results import PlacementResult

_SATURATION_UTILISATION = 0.9


def find_peak_remote_time_s(report: AllocationReport, resource: str) -> float | None:
    """Return the earliest time at which the remote amount of `resource` peaks, or None."""
    is_selected = report.is_remote & (report.resource == report.hardware.resources.index(resource))
    if not is_selected.any():
        return None
    assignments = report.allocation.assignments[report.assignment[is_selected]]
    intervals = IntervalSet(assignments["from_s"], assignments["to_s"])
    return intervals.find_peak(report.amount[is_selected])[0]


class TenantReport:
    """The tenants of a simulated placement. `stall` is as in `Pooling`."""

    def __init__(self, result: PlacementResult, resource: str, stall: float) -> None:
        wire, hardware = result.options.parse_wire(), result.report.hardware
        assert wire is not None
        self._result, self._resource, self._stall = result, resource, stall
        self._class_name, self._local_ns = "device", 0.0
        if resource in hardware.memory_resources:
            self._class_name, self._local_ns = "memory", wire.memory_latency / 1000
        elif resource in hardware.storage_resources:
            self._class_name, self._local_ns = "storage", wire.storage_latency / 1000
        traffic_class = result.summary["classes"].get(self._class_name, {})
        self._latency_ns = traffic_class.get("latency_ns", {})
        self.table = self._build_table()

    def _build_table(self) -> pl.DataFrame:
        """Return the rows of tenants.csv. A tenant without accesses gets the class's mean."""
        wire, prefix = self._result.optional_tables["wire"], self._class_name
        measured = {
            name: wire.get_column(f"{prefix}_{name}", default=pl.Series([None] * len(wire)))
            for name in ("operations", "mean_ns", "max_ns")
        }
        table = self._list_remote_shares().join(
            wire.select("request", "tier").with_columns(
                operations=measured["operations"].cast(pl.Int64).fill_null(0),
                remote_mean_ns=measured["mean_ns"].cast(pl.Float64),
                remote_max_ns=measured["max_ns"].cast(pl.Float64),
            ),
            "request",
            maintain_order="left",
        )
        class_mean_ns = pl.lit(self._latency_ns.get("mean"), pl.Float64)
        latency_ns = pl.col("remote_mean_ns").fill_null(class_mean_ns)
        ratio = latency_ns / pl.lit(self._local_ns or None, pl.Float64)
        slowdown = 1 + self._stall * pl.col("remote_share") * (ratio - 1)
        return table.with_columns(
            slowdown=pl.when(pl.col("remote_share") > 0).then(slowdown.round(6)).otherwise(1.0)
        )

    def _list_remote_shares(self) -> pl.DataFrame:
        """Return `amount` and `remote_share` for each running request that has the resource."""
        report = self._result.report
        is_active = report.get_active_mask(self._result.summary["at_s"])[report.assignment]
        is_selected = (
            is_active
            & ~report.is_replica
            & (report.resource == report.hardware.resources.index(self._resource))
        )
        rows = report.allocation.assignments["request"][report.assignment[is_selected]]
        rows, indices = np.unique(rows, return_inverse=True)
        amounts = np.bincount(indices, report.amount[is_selected])
        remote_amounts = np.bincount(indices, (report.amount * report.is_remote)[is_selected])
        return report.requests[rows].select(
            request="id",
            group="group",
            amount=pl.Series(amounts.round(9), dtype=pl.Float64),
            remote_share=pl.Series((remote_amounts / amounts).round(9), dtype=pl.Float64),
        )

    def summarise_tenants(self) -> dict[str, Any]:
        """Return the summary's entries. Slowdown is null unless every tenant has one."""
        slowdown = pl.col("slowdown")
        statistics = self.table.select(
            mean=slowdown.mean().round(6),
            p50=slowdown.quantile(0.5, "higher"),
            p99=slowdown.quantile(0.99, "higher"),
            max=slowdown.max(),
        ).row(0, named=True)
        is_complete = not self.table["slowdown"].has_nulls()
        return {
            "at_s": self._result.summary["at_s"],
            "tenants": len(self.table),
            "remote_tenants": int((self.table["remote_share"] > 0).sum()),
            "remote_latency_ns": {key: self._latency_ns.get(key) for key in statistics},
            "slowdown": statistics if is_complete else dict.fromkeys(statistics),
            "peak_link_utilisation": self._result.summary["wire"]["peak_utilisation"],
        }

    def list_notes(self) -> list[str]:
        notes = []
        unmeasured = self.table.filter(pl.col("remote_share") > 0, operations=0)
        if not self._local_ns:
            notes.append(f"There is no slowdown, because {self._resource} has no local latency.")
        elif len(unmeasured):
            notes.append(
                f"{len(unmeasured):,} tenants made no remote access, so their slowdown uses the "
                "mean latency of the others. Increase the duration in --wire."
            )
        if self._result.summary["wire"]["peak_utilisation"] > _SATURATION_UTILISATION:
            notes.append(
                "A link is saturated. Accesses arrive in an open loop, so latency and slowdown "
                "grow with the duration in --wire. Increase --link, or decrease the traffic."
            )
        return notes
