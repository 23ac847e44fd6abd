"""Select the samples of a metric from the tables of a run, whether it is new or was saved."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rascnet.errors import InputError, create_unknown_name_error
from rascnet.metrics.distribution import Distribution
from rascnet.metrics.names import BUSIEST_LINK, LINK_QUANTITIES, OPERATION_QUANTITIES, MetricName

if TYPE_CHECKING:
    from rascnet.results.result import Result

MAX_NAMES_LISTED = 20


def select_distribution(result: "Result", metric: MetricName) -> Distribution:
    """Return the distribution of `metric.quantity` over the samples that `metric` selects."""
    if metric.quantity == "queue":
        return _select_queue_lengths(result, metric.selector)
    if metric.quantity in LINK_QUANTITIES:
        return _select_pauses(result, metric)
    check_class_name(result, metric.class_name)
    if metric.class_name is None:
        is_operations = metric.quantity == "latency" and result.latencies is not None
    else:
        is_operations = "clients" in result.summary["classes"][metric.class_name]
    if is_operations or metric.quantity in OPERATION_QUANTITIES:
        return _select_operations(result, metric)
    return _select_flows(result, metric)


def check_class_name(result: "Result", name: str | None) -> None:
    """Raise InputError unless `name` is None or a class in the summary of `result`."""
    classes = result.summary["classes"]
    if name is not None and name not in classes:
        raise create_unknown_name_error("class", name, [*classes][:MAX_NAMES_LISTED])


def _select_flows(result: "Result", metric: MetricName) -> Distribution:
    name, (low_bytes, high_bytes) = metric.class_name, metric.size_range_bytes
    is_selected = ~pl.col("background") if name is None else pl.col("class") == name
    if low_bytes is not None:
        is_selected &= pl.col("bytes") > low_bytes
    if high_bytes is not None:
        is_selected &= pl.col("bytes") <= high_bytes
    flows = result.exact_flows.select("start_ps", "fct_ps", "ideal_ps", "sent_packets").filter(
        result.exact_flows.select(pl.col("measured") & is_selected).to_series()
    )
    end_ps = round(1000 * result.summary["simulated_ns"])
    return build_flow_distribution(flows, end_ps, is_slowdown=metric.quantity == "slowdown")


def build_flow_distribution(flows: pl.DataFrame, end_ps: int, is_slowdown: bool) -> Distribution:
    """Return the FCTs in ns, or the slowdowns, of `flows`. A running flow ends at `end_ps`."""
    fct_ps = flows["fct_ps"]
    is_unfinished = fct_ps.is_null().to_numpy() if fct_ps.has_nulls() else None
    if is_unfinished is not None:
        fct_ps = fct_ps.fill_null((end_ps - flows["start_ps"]) * (flows["sent_packets"] > 0))
    divisor = np.maximum(flows["ideal_ps"].to_numpy(), 1) if is_slowdown else 1000
    return Distribution.from_samples(fct_ps.to_numpy() / divisor, None, is_unfinished)


def _select_operations(result: "Result", metric: MetricName) -> Distribution:
    rows, name = result.latencies, metric.class_name
    if rows is None or (name is not None and "clients" not in result.summary["classes"][name]):
        subject = "the run has" if name is None else f"class {name} has"
        raise InputError(f"{metric.title} needs memory or storage clients, but {subject} none")
    if metric.quantity == "slowdown" or metric.selector:
        raise InputError(
            f"{metric.title} needs flows, since operations have no recorded size or ideal time. "
            "Use latency, read_latency or write_latency, with no size range"
        )
    if name is not None:
        rows = rows.filter(pl.col("class") == name)
    if metric.quantity in OPERATION_QUANTITIES:
        if "kind" not in rows:
            raise InputError("latencies.csv does not separate reads from writes. Run it again")
        rows = rows.filter(kind=metric.quantity.removesuffix("_latency"))
    return build_operation_distribution(rows)


def build_operation_distribution(rows: pl.DataFrame) -> Distribution:
    """Return the latencies, in ns, in `rows` of latencies.csv."""
    latency_ns = rows["latency_ns"]
    if "elapsed_ns" in rows:
        latency_ns = latency_ns.fill_null(rows["elapsed_ns"])
    return Distribution.from_samples(
        latency_ns.fill_null(0), rows["operations"], rows["latency_ns"].is_null().to_numpy()
    )


def _select_queue_lengths(result: "Result", selector: str | None) -> Distribution:
    if (rows := result.queue_lengths) is None:
        raise InputError(
            "queue lengths were not sampled. Run the packet engine with --sample, such as 1us"
        )
    if selector == BUSIEST_LINK:
        totals = rows.group_by("link", maintain_order=True).agg(pl.col("packets").dot("samples"))
        rows = rows.filter(pl.col("link").is_in(totals.top_k(1, by="packets")["link"].implode()))
    elif selector:
        rows = rows.filter(pl.col("link").is_in(_find_link_rows(result, selector).implode()))
    return Distribution.from_samples(rows["packets"], rows["samples"])


def _select_pauses(result: "Result", metric: MetricName) -> Distribution:
    """Return one sample per link: the time, or the fraction of the run, for which it was paused."""
    paused_ns = result.links["paused_ns"].cast(pl.Float64)
    if metric.selector == BUSIEST_LINK:
        paused_ns = paused_ns.top_k(1)
    elif metric.selector:
        paused_ns = paused_ns.gather(_find_link_rows(result, metric.selector))
    if metric.is_time:
        return Distribution.from_samples(paused_ns)
    return Distribution.from_samples(paused_ns / (result.summary["simulated_ns"] or 1))


def _find_link_rows(result: "Result", selector: str) -> pl.Series:
    """Return the rows of links.csv from node SRC to node DST, for the `selector` SRC-DST."""
    rows = result.links.select(pl.format("{}-{}", "src", "dst") == selector).to_series().arg_true()
    if rows.is_empty():
        raise InputError(f"@{selector} is not the src and dst of any row of links.csv")
    return rows.cast(pl.Int64)
