"""The tables of an allocation's failures and migrations."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.model import Hardware

if TYPE_CHECKING:
    from rascnet.allocation.reliability.migration import Migration
    from rascnet.allocation.run import Allocation

_FAILURE_SCHEMA: dict[str, Any] = {
    "failure": pl.Int64,
    **dict.fromkeys(("cause", "kind", "element"), pl.String),
    **dict.fromkeys(("at_s", "repair_s"), pl.Float64),
    "rate_bps": pl.Int64,
}
_HIT_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("failure", "row"), pl.Int64),
    "outcome": pl.String,
    "downtime_s": pl.Float64,
    "bytes": pl.Float64,
}
_COPY_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("migration", "row"), pl.Int64),
    **dict.fromkeys(("kind", "resource", "source"), pl.String),
    **dict.fromkeys(("src", "dst"), pl.Int64),
    **dict.fromkeys(("amount", "bytes", "start_s", "end_s"), pl.Float64),
    "complete": pl.Boolean,
}
_BYTES_AS_INTEGER = pl.col("bytes").cast(pl.Int64, strict=False)


def compute_downtime_s(allocation: "Allocation", migration: "Migration") -> float:
    """Return the time within the period for which `migration` suspends its request."""
    problem, start_s, end_s = allocation.problem, migration.start_s, migration.end_s
    if migration.kind == "live" and migration.is_complete:
        start_s, end_s = end_s, end_s + problem.migration.pause / 1e12
    elif migration.kind != "restore":
        return 0.0
    last_s = min(allocation.assignments["to_s"][migration.assignment], problem.period_s[1])
    return float(max(min(end_s, last_s) - start_s, 0))


def sum_downtime_by_request(allocation: "Allocation") -> NDArray[np.float64]:
    downtime_s = np.zeros(len(allocation.request_states))
    for migration in allocation.migrations:
        downtime_s[migration.request] += compute_downtime_s(allocation, migration)
    return downtime_s


def build_failure_table(allocation: "Allocation") -> pl.DataFrame:
    """Return a row for each failure and request that it hit, or one row if it hit none."""
    problem, hardware = allocation.problem, allocation.problem.hardware
    chosen = {outage for failure in problem.chosen_failures for outage in failure.outages}
    events = [(outage, outage in chosen, None) for outage in allocation.outages] + [
        (slowdown, True, failure.rate_bps)
        for failure in problem.chosen_failures
        for slowdown in failure.slowdowns
    ]
    failures = [
        (
            index,
            "chosen" if is_chosen else "wear",
            *describe_element(hardware, outage.element),
            outage.at_s,
            outage.repair_s if outage.repair_s < np.inf else None,
            rate_bps,
        )
        for index, (outage, is_chosen, rate_bps) in enumerate(events)
    ]
    hits = [
        (
            hit.outage,
            hit.request,
            hit.outcome,
            _get_hit_downtime_s(allocation, hit.outage, hit.request, hit.migration, hit.outcome),
            hit.migration.size_bytes if hit.migration else 0,
        )
        for hit in allocation.hits
    ]
    table = pl.DataFrame(hits, _HIT_SCHEMA, orient="row")
    requests = problem.requests.select(request="id", tier="tier")[table["row"]]
    table = requests.hstack(table.drop("row")).with_columns(_BYTES_AS_INTEGER)
    return pl.DataFrame(failures, _FAILURE_SCHEMA, orient="row").join(
        table, "failure", "left", maintain_order="left_right"
    )


def _get_hit_downtime_s(
    allocation: "Allocation", outage: int, request: int, migration: "Migration | None", outcome: str
) -> float:
    if outcome == "lost":
        problem = allocation.problem
        end_s = min(problem.requests["end_s"][request], problem.period_s[1])
        return float(end_s - allocation.outages[outage].at_s)
    return compute_downtime_s(allocation, migration) if migration else 0.0


def describe_element(hardware: Hardware, element: int) -> tuple[str, str]:
    """Return the kind and the name of the hardware element with index `element`."""
    topology, node = hardware.topology, element - len(hardware.components)
    if node < 0:
        host, resource, _ = hardware.components.row(element)
        return "component", f"{topology.ids[host]}/{hardware.resources[resource]}"
    if node < topology.node_count:
        return "node", str(topology.ids[node])
    return "link", "{}-{}".format(*topology.ids[topology.ends[node - topology.node_count]])


def list_copies(allocation: "Allocation") -> pl.DataFrame:
    """Return one row per copy, in which `row`, `src` and `dst` are indices."""
    problem = allocation.problem
    rows = [
        (
            index,
            migration.request,
            migration.kind,
            problem.hardware.resources[copy.resource],
            "checkpoint" if copy.is_from_checkpoint else "node",
            copy.src,
            copy.dst,
            copy.quanta / problem.quanta_per_unit[copy.resource],
            copy.size_bytes,
            migration.start_s,
            migration.end_s,
            migration.is_complete,
        )
        for index, migration in enumerate(allocation.migrations)
        for copy in migration.copies
    ]
    return pl.DataFrame(rows, _COPY_SCHEMA, orient="row").with_columns(_BYTES_AS_INTEGER)


def build_migration_table(allocation: "Allocation") -> pl.DataFrame:
    """Return one row per copy, with the names of its request and nodes."""
    copies, problem = list_copies(allocation), allocation.problem
    ids = pl.Series(problem.hardware.topology.ids)
    return copies.with_columns(
        row=problem.requests["id"].gather(copies["row"]),
        src=ids.gather(copies["src"]),
        dst=ids.gather(copies["dst"]),
    ).rename({"row": "request"})
