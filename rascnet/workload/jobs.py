"""Assign the ranks of a task graph to hosts, and list its ranks and messages as flow rows."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.tasks.graph import TaskGraph
from rascnet.workload.model import Flows, Job


def check_host_count(rank_count: int, hosts: NDArray[np.int64]) -> None:
    if rank_count > len(hosts):
        raise InputError(
            f"{rank_count:,} ranks require as many hosts, got {len(hosts):,}. "
            "Use a larger topology, or select more hosts"
        )


def create_job_flows(
    graph: TaskGraph, hosts: NDArray[np.int64], notes: tuple[str, ...] = ()
) -> Flows:
    """Return the workload in which rank r of `graph` runs on `hosts[r]`.

    Raise InputError if `graph` is invalid. `Workload.build` adds the rows.
    """
    from rascnet.tasks.analysis.schedule import Schedule  # Slow to import.

    check_host_count(graph.rank_count, hosts)
    job = Job(Schedule(graph), hosts[: graph.rank_count])
    return replace(Flows.of(src=hosts[:0]), notes=notes, jobs=(job,))


def add_job_rows(flows: Flows, round_count: int) -> Flows:
    """Return the result of `create_job_flows` with rows for the logged messages and the ranks.

    A message's row has a predecessor that no row satisfies, so only the executor starts it. A
    rank's row counts the messages that are not logged, and has their mean total size.
    """
    from rascnet.tasks.analysis.message_log import select_messages

    (job,) = flows.jobs
    log, messages = select_messages(job.schedule, job.hosts, round_count)
    message_rows = Flows.of(
        src=messages.sources,
        dst=messages.destinations,
        bytes=messages.sizes,
        connection=pl.Series(messages.lanes).cast(pl.String),
        predecessor_count=1,
    )
    unlogged_bytes = job.schedule.total_bytes * round_count * (1 - 1 / log.stride)
    rank_bytes = int(min(unlogged_bytes / len(job.hosts), 1 << 62))
    rank_rows = Flows.of(src=job.hosts, dst=job.hosts, bytes=rank_bytes, is_client=True)
    job = replace(job, round_count=round_count, log=log, message_row_count=len(message_rows))
    return replace(flows, table=pl.concat([message_rows.table, rank_rows.table]), jobs=(job,))
