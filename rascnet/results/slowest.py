"""Select the slowest flows and clients of a result."""

import polars as pl

from rascnet.results.distributions import check_class_name
from rascnet.results.result import Result

_COUNTERS = ("drops", "retransmits", "timeouts")


def select_slowest(
    result: Result, count: int, rank: str = "fct", class_name: str | None = None
) -> pl.DataFrame:
    """Return the `count` slowest measured flows, then the `count` slowest clients.

    They are of `class_name`, or else of the foreground. `elapsed_ps` is a flow's FCT, the time
    until the run's end if it is unfinished, or the latency of a client's slowest operation.
    """
    check_class_name(result, class_name)
    is_selected = ~pl.col("background") if class_name is None else pl.col("class") == class_name
    end_ps = round(1000 * result.summary["simulated_ns"])
    running_ps = (end_ps - pl.col("start_ps")) * (pl.col("sent_packets") > 0)
    flows = result.exact_flows.filter("measured", is_selected).select(
        pl.col("id").cast(pl.String),
        *("class", "src", "dst", "bytes", "status", "start_ps", "ideal_ps", *_COUNTERS),
        elapsed_ps=pl.coalesce("fct_ps", running_ps),
        is_client=False,
    )
    key = pl.col("elapsed_ps") / (pl.col("ideal_ps") if rank == "slowdown" else 1)
    parts = [_select_top_rows(flows, key, count)]
    if result.clients is not None:
        clients = result.clients.filter(is_selected, pl.col("max_ns").is_not_null()).select(
            pl.col("id").cast(pl.String),
            *("class", *_COUNTERS),
            src="client",
            status=pl.lit("finished"),
            start_ps=(1000 * pl.coalesce("^slowest_start_ns$", None)).round().cast(pl.Int64),
            elapsed_ps=(1000 * pl.col("max_ns")).round().cast(pl.Int64),
            is_client=True,
        )
        parts.append(_select_top_rows(clients, pl.col("elapsed_ps"), count))
    return pl.concat([part for part in parts if len(part)] or parts[:1], how="diagonal_relaxed")


def _select_top_rows(table: pl.DataFrame, key: pl.Expr, count: int) -> pl.DataFrame:
    """Return the `count` rows with the largest `key`. Ties go to the earlier row."""
    return table.lazy().sort(key, descending=True, maintain_order=True).head(count).collect()
