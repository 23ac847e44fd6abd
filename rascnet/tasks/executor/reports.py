"""Interpret the `OperationState` records that a run leaves behind."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.tasks.analysis.programs import MAX_LISTED_OPERATIONS, Programs
from rascnet.tasks.executor.records import NONE
from rascnet.tasks.graph import IntArray


def locate_instances(programs: Programs, instances: IntArray) -> tuple[IntArray, IntArray]:
    """Return the rank of each of `instances`, and its operation's index in `programs`."""
    ranks = np.searchsorted(programs.rank_offsets, instances, "right") - 1
    first_indices = programs.offsets[programs.rank_programs[ranks]]
    return ranks, first_indices + instances - programs.rank_offsets[ranks]


def describe_deadlock(programs: Programs, states: NDArray[Any], ranks: NDArray[Any]) -> str:
    """Return an error message that names the operation in which each of some ranks waits."""
    is_blocked = (states["start_ps"] != NONE) & (states["finish_ps"] == NONE)
    blocked_ranks, indices = locate_instances(programs, np.flatnonzero(is_blocked))
    _, firsts = np.unique(blocked_ranks, return_index=True)
    waits = [
        f"rank {rank} waits in {programs.describe_operation(rank, index)}"
        for rank, index in np.stack([blocked_ranks, indices], 1)[firsts[:MAX_LISTED_OPERATIONS]]
    ]
    if omitted_count := np.sum(~ranks["has_ended"]) - len(waits):
        waits.append(f"{omitted_count:,} more ranks wait")
    return (
        f"deadlock: {'; '.join(waits)}. No message is in progress that could end these waits. "
        "Check for a dependency cycle through messages or collectives, and the tags"
    )


class CriticalPath(NamedTuple):
    """Consecutive intervals, in each of which one operation delayed the end of the last round."""

    instances: IntArray
    start_ps: IntArray
    end_ps: IntArray


def find_critical_path(states: NDArray[Any]) -> CriticalPath:
    """Follow the causes back from the last completion. All operations must have completed."""
    start_causes, finish_causes = states["start_cause"], states["finish_cause"]
    instances = []
    event = 2 * int(states["finish_ps"].argmax()) if len(states) else NONE
    while event != NONE:
        instance, is_start = divmod(event, 2)
        instances.append(instance if is_start else finish_causes.item(instance))
        event = start_causes.item(instances[-1])
    path = np.array(instances[::-1], np.int64)
    times_ps = np.append(states["start_ps"][path], states["finish_ps"].max(initial=0))
    has_duration = np.diff(times_ps) > 0
    return CriticalPath(path[has_duration], times_ps[:-1][has_duration], times_ps[1:][has_duration])
