"""The operation counts of task graphs, under the names that GOAL gives its statements."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from rascnet.tasks.graph import COLLECTIVE, COMPUTE, NO_STREAM, RECEIVE, SEND, TaskGraph


def compute_job_metrics(graphs: Sequence[TaskGraph]) -> dict[str, Any]:
    """Return totals over all ranks of `graphs`, and `per_rank` if those share one program."""
    totals, types = Counter[str](), Counter[str]()
    for graph in graphs:
        operations = _tabulate_operations(graph)
        totals.update(_count_operations(graph, operations))
        collectives = _tabulate_collectives(graph, operations)
        totals.update(_count_collectives(collectives))
        types.update(dict(collectives.group_by("type").agg(pl.sum("count")).iter_rows()))
    calc_ps, member_bytes = totals.pop("calc_ps"), totals.pop("member_bytes")
    metrics = {**totals, "calc_ns": calc_ps / 1000, "collective_types": dict(sorted(types.items()))}
    programs = graphs[0].rank_programs
    if len(graphs) == 1 and programs is not None and np.ptp(programs) == 0:
        metrics["per_rank"] = {
            "calc": totals["calc"] // len(programs),
            "calc_ns": calc_ps // len(programs) / 1000,
            "collectives": totals["collective_nodes"] // len(programs),
            "collective_bytes": member_bytes // len(programs),
        }
    return metrics


def _tabulate_operations(graph: TaskGraph) -> pl.DataFrame:
    """Return the operations, with `copies`: the number of ranks that run each."""
    programs = graph.operations["program"]
    copies = np.ones(len(graph), np.int64)
    if graph.rank_programs is not None:
        copies = np.bincount(graph.rank_programs, minlength=programs.max(initial=0) + 1)[programs]
    names = ("kind", "stream", "bytes", "duration_ps", "collective")
    return pl.DataFrame({name: graph.operations[name] for name in names} | {"copies": copies})


def _count_operations(graph: TaskGraph, operations: pl.DataFrame) -> dict[str, int]:
    kind, copies = pl.col("kind"), pl.col("copies").cast(pl.Int128)
    is_calc = (kind == COMPUTE) & (pl.col("stream") != NO_STREAM)
    counts = operations.select(
        ranks=graph.rank_count,
        send=copies.filter(kind == SEND).sum(),
        recv=copies.filter(kind == RECEIVE).sum(),
        calc=copies.filter(is_calc).sum(),
        send_bytes=(copies * pl.col("bytes")).filter(kind == SEND).sum(),
        calc_ps=(copies * pl.col("duration_ps")).filter(is_calc).sum(),
    )
    copy_counts = operations["copies"].to_numpy()
    return counts.row(0, named=True) | {
        "requires": int(copy_counts[graph.dependencies[:, 1]].sum()),
        "irequires": int(copy_counts[graph.start_dependencies[:, 1]].sum()),
    }


def _tabulate_collectives(graph: TaskGraph, operations: pl.DataFrame) -> pl.DataFrame:
    """Return a row per spec, with `nodes` counted once per member and `count` once per group."""
    specs = pl.DataFrame(
        [(spec.type, spec.member_count, spec.size_bytes) for spec in graph.collectives],
        {"type": pl.String, "members": pl.Int64, "size": pl.Int64},
        orient="row",
    )
    nodes = operations.filter(kind=COLLECTIVE).group_by("collective").agg(nodes=pl.sum("copies"))
    table = specs[nodes["collective"]].with_columns(nodes["nodes"])
    return table.with_columns(count=pl.col("nodes") // pl.col("members"))


def _count_collectives(collectives: pl.DataFrame) -> dict[str, int]:
    size = pl.col("size").cast(pl.Int128)
    is_gathered = pl.col("type").is_in(["all-gather", "gather"])
    return collectives.select(
        collectives=pl.sum("count"),
        collective_nodes=pl.sum("nodes"),
        collective_bytes=(size * pl.col("count")).sum(),
        collective_input_bytes=(size * pl.when(is_gathered).then("count").otherwise("nodes")).sum(),
        member_bytes=(size * pl.col("nodes")).sum(),
    ).row(0, named=True)
