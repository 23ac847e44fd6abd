"""Load a scenario's task graphs into an executor, and monitor it, for either engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.engine.ideal_times import compute_ideal_times_ps
from rascnet.engine.network import Network
from rascnet.errors import InputError
from rascnet.jit import I32, as_array, to_span, zeros
from rascnet.tasks.executor.records import NONE, Executor, JobState
from rascnet.tasks.executor.reports import describe_deadlock
from rascnet.tasks.executor.setup import PoolFactory, create_executor, create_job_state
from rascnet.tasks.graph import MAX_RANKS
from rascnet.topology.forwarding_table import require_paths
from rascnet.workload.model import Job


class LoadedJobs:
    """The executor of `jobs`, and each job's state."""

    def __init__(
        self,
        jobs: Sequence[Job],
        network: Network,
        records: NDArray[Any],
        create_pool: PoolFactory,
        **hooks: Any,
    ) -> None:
        """Set `client_index` in the `Flow` records of ranks. `hooks` are fields of `Executor`."""
        self.jobs, self.states = jobs, list[JobState]()
        parts, first_rank = [], 0
        for job in jobs:
            require_paths(network.routes, job.hosts)
            state, ranks = _create_state(job, network, first_rank)
            ranks["host"], ranks["stack"] = job.hosts, records["stack"][job.rank_rows]
            ranks["row"] = np.arange(job.rank_rows.start, job.rank_rows.stop)
            records["client_index"][job.rank_rows] = first_rank + np.arange(len(ranks))
            self.states.append(state)
            parts.append(ranks)
            first_rank += len(ranks)
        if first_rank > MAX_RANKS:
            raise InputError(f"{first_rank:,} ranks in all exceed the maximum of {MAX_RANKS:,}")
        ranks = np.concatenate(parts, dtype=parts[0].dtype)
        self.executor: Executor = create_executor(self.states, ranks, create_pool, **hooks)
        latencies_ps = network.routes.topology.latency_ps
        self.executor.lookahead_ps = int(latencies_ps.min()) if len(latencies_ps) else 0
        self._first_ranks = [state.first_rank for state in self.states]

    def get_ranks(self, job_index: int) -> NDArray[Any]:
        state = self.states[job_index]
        return as_array(self.executor.ranks)[state.first_rank :][: state.rank_count]

    def check_for_deadlock(self) -> None:
        """Raise InputError if a job has unfinished ranks, but no timer or message in progress."""
        ranks, starts = as_array(self.executor.ranks), self._first_ranks
        is_idle = np.add.reduceat(ranks["pending_count"], starts) == 0
        is_idle &= np.minimum.reduceat(ranks["started_rounds"], starts) > 0
        if (is_blocked := is_idle & ~np.minimum.reduceat(ranks["has_ended"], starts)).any():
            index = int(is_blocked.argmax())
            programs, states = self.jobs[index].schedule.programs, self.states[index].states
            reason = describe_deadlock(programs, as_array(states), self.get_ranks(index))
            raise InputError(reason, option="workload")

    def estimate_progress(self, records: NDArray[Any]) -> float:
        """Return the least completed fraction of a foreground job's operations and messages."""
        fractions = [1.0]
        for index, job in enumerate(self.jobs):
            if records["is_foreground"][job.rank_rows.start]:
                ranks = self.get_ranks(index)
                done = ranks["finished_operations"].sum() + ranks["received_messages"].sum()
                total = int(ranks["operation_count"].sum()) + job.schedule.message_count
                fractions.append(done / max(total * job.round_count, 1))
        return min(fractions)


def _create_state(job: Job, network: Network, first_rank: int) -> tuple[JobState, NDArray[Any]]:
    log = job.log
    assert log is not None
    rows = np.where(log.has_row, job.first_row + np.cumsum(log.has_row) - 1, NONE)
    return create_job_state(
        job.schedule,
        send_latencies_ps=to_span(int, _compute_send_latencies_ps(job, network)),
        logged_numbers=to_span(int, log.numbers),
        logged_rows=to_span(I32, rows),
        log_stride=log.stride,
        round_count=job.round_count,
        first_rank=first_rank,
    )


def _compute_send_latencies_ps(job: Job, network: Network) -> NDArray[np.int64]:
    """Return, for each send, the ideal time of a message of one byte; 0 within a host."""
    sends, host_count = job.schedule.channels.sends, network.routes.topology.host_count
    keys = job.hosts[sends.sources] * host_count + job.hosts[sends.destinations]
    pairs, inverse = np.unique(keys, return_inverse=True)
    flows = as_array(zeros(Flow, len(pairs)))
    flows["bytes"], (flows["src"], flows["dst"]) = 1, np.divmod(pairs, host_count)
    return np.asarray(np.maximum(compute_ideal_times_ps(network, flows), 0)[inverse])
