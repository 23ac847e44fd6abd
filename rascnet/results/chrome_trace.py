"""Write a run's operations in the Chrome trace event format, which Perfetto opens.

Each rank is a process. The slices of one thread must not overlap, so a rank has as many threads of
each category as it has concurrent operations.
"""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

_CATEGORIES = ("compute", "collective", "send", "receive")
_MAX_CRITICAL_SLICES = 50_000


def write_chrome_trace(
    path: Path, operations: pl.DataFrame, critical_path: pl.DataFrame, end_ns: float
) -> None:
    """Write the rows of both tables to `path`. An unfinished operation lasts until `end_ns`."""
    processes = {
        f"{name} critical path": rows.tail(_MAX_CRITICAL_SLICES)
        for (name,), rows in critical_path.partition_by("class", as_dict=True).items()
    }
    for (name, rank), rows in operations.partition_by("class", "rank", as_dict=True).items():
        processes[f"{name} rank {rank}"] = rows
    events = [
        event
        for process, (name, rows) in enumerate(processes.items(), 1)
        for event in _list_events(process, name, rows, end_ns)
    ]
    path.write_text(json.dumps({"displayTimeUnit": "ns", "traceEvents": events}), "utf-8")


def _list_events(
    process: int, name: str, rows: pl.DataFrame, end_ns: float
) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": name}}
    # For each category, a heap of (the time at which a thread is free, its number).
    threads: dict[str, list[tuple[int, int]]] = {category: [] for category in _CATEGORIES}
    for row in sorted(rows.iter_rows(named=True), key=lambda row: row["start_ns"]):
        category = row["kind"] if row["kind"] in _CATEGORIES else "collective"
        finish_ns = max(end_ns, row["start_ns"]) if row["finish_ns"] is None else row["finish_ns"]
        start, finish, heap = round(row["start_ns"]), round(finish_ns), threads[category]
        if heap and heap[0][0] <= start:
            _, thread = heapq.heappop(heap)
        else:
            thread, label = 1 + sum(map(len, threads.values())), {"name": category}
            yield {"ph": "M", "pid": process, "tid": thread, "name": "thread_name", "args": label}
        heapq.heappush(heap, (finish, thread))
        yield {
            **{"ph": "X", "pid": process, "tid": thread, "cat": category},
            **{
                "name": row["name"] or row["kind"],
                "ts": start / 1e3,
                "dur": (finish - start) / 1e3,
            },
            "args": {
                key: row[key]
                for key in ("rank", "operation", "kind", "peer", "bytes")
                if row[key] is not None
            },
        }
