"""The entries of an explanation's `links` and `flows`, as they appear in JSON."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.explanation.findings import CAUSES, Delays
from rascnet.results.result import Result
from rascnet.scenario.builder import ResolvedScenario

_MAX_CONTRIBUTORS = 10
"""The maximum number of classes and of flows per link, and of links per flow."""


def describe_link(saved: Result, link: int) -> dict[str, Any]:
    return saved.links.row(int(link), named=True)


def describe_link_traffic(resolved: ResolvedScenario, link_bytes: NDArray[Any]) -> dict[str, Any]:
    """Return the largest classes and flows of a link, which carried `link_bytes` for each row."""
    rows, ids = np.flatnonzero(link_bytes >= 1), resolved.topology.ids
    flows = resolved.flows.table[rows]
    flows = flows.select(
        pl.col("id").cast(pl.String),
        "class",
        src=pl.Series(ids[flows["src"]]),
        dst=pl.when(~pl.col("is_client")).then(pl.Series(ids[flows["dst"]])),
        bytes=pl.Series(link_bytes[rows].round().astype(np.int64)),
    )
    classes = flows.group_by("class", maintain_order=True).agg(pl.sum("bytes"), flows=pl.len())

    def list_largest(table: pl.DataFrame) -> list[dict[str, Any]]:
        table = table.with_columns(share=(pl.col("bytes") / pl.sum("bytes")).round(6))
        largest = table.sort("bytes", descending=True, maintain_order=True).head(_MAX_CONTRIBUTORS)
        return largest.to_dicts()

    return {"flow_count": len(rows), "classes": list_largest(classes), "flows": list_largest(flows)}


def describe_flow(flow: dict[str, Any]) -> dict[str, Any]:
    """Return the entry for a row of `select_slowest`. A client's is its slowest operation."""
    elapsed_ps, ideal_ps, start_ps = flow["elapsed_ps"], flow.get("ideal_ps"), flow["start_ps"]
    is_finished = flow["status"] == "finished"
    return {
        "kind": "operation" if flow["is_client"] else "flow",
        **{key: flow.get(key) for key in ("id", "class", "src", "dst", "bytes", "status")},
        "start_ns": None if start_ps is None else start_ps / 1000,
        "fct_ns": elapsed_ps / 1000,
        "slowdown": round(elapsed_ps / ideal_ps, 6) if ideal_ps and is_finished else None,
        **{key: flow[key] for key in ("drops", "retransmits", "timeouts")},
    }


def describe_delays(
    saved: Result, resolved: ResolvedScenario, flow: dict[str, Any], delays: Delays
) -> dict[str, Any]:
    earliest_start_ps = resolved.flows.table["start_ps"][flow["row"]]
    dependency_ps = 0 if flow["is_client"] else flow["start_ps"] - earliest_start_ps
    links = delays.links.head(_MAX_CONTRIBUTORS)
    names = saved.links[links["link"]].select("src", "dst", "utilisation")
    return {
        "dependency_wait_ns": dependency_ps / 1000,
        "causes_ns": {cause: delays.causes_ps.get(cause, 0) / 1000 for cause in CAUSES},
        "links": names.hstack(links.drop("link")).to_dicts(),
    }
