"""Allocate the executor's records for validated task graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import I32, as_array, to_span, zeros
from rascnet.memory import require_memory
from rascnet.runtime.min_heap import HeapEntry
from rascnet.runtime.pool import Pool
from rascnet.tasks.analysis.channels import number_pairs
from rascnet.tasks.analysis.programs import Programs, get_offsets
from rascnet.tasks.analysis.schedule import Schedule
from rascnet.tasks.executor.records import (
    MAX_WORK_PER_EVENT,
    NONE,
    Channel,
    Executor,
    JobState,
    Member,
    Operation,
    OperationState,
    Rank,
    Resource,
)
from rascnet.tasks.graph import COMPUTE, NO_STREAM, RECEIVE, SEND, IntArray

PoolFactory = Callable[[str, int, int], Pool]
"""Returns a pool, given the plural noun for its slots, their maximum number and the margin."""
_MAX_SLOTS = 1 << 27


def create_executor(
    jobs: list[JobState], ranks: NDArray[Any], create_pool: PoolFactory, **hooks: Any
) -> Executor:
    """Return an executor for `ranks`, the concatenated `Rank` records of `jobs`."""
    lane_count = max(as_array(job.plans.records)["lane_count"].max(initial=1) for job in jobs)
    executor, margin = Executor(ranks=zeros(Rank, len(ranks)), **hooks), MAX_WORK_PER_EVENT
    ranks["index"] = np.arange(len(ranks))
    as_array(executor.ranks)[:] = ranks
    for field, description, block_length in (
        ("message", "messages in progress", 1),
        ("waiter", "waiting operations", 1),
        ("run", "collectives in progress", 1),
        ("lane", "lanes of collectives in progress", 2 * int(lane_count)),
    ):
        pool = create_pool(description, _MAX_SLOTS, margin * block_length)
        setattr(executor, f"{field}_pool", pool)
        pool.attach(executor, f"{field}s")
    return executor


def create_job_state(schedule: Schedule, **fields: Any) -> tuple[JobState, NDArray[Any]]:
    """Return a job's state, and its `Rank` records. `fields` sets what `schedule` does not."""
    programs, channels, groups = schedule.programs, schedule.channels, schedule.groups
    graph, instance_count = schedule.graph, int(programs.rank_offsets[-1])
    needed_bytes = instance_count * OperationState.dtype.itemsize
    require_memory(needed_bytes, f"the state of {instance_count:,} operations", InputError)
    operations, ranks = (
        as_array(zeros(Operation, len(graph))),
        as_array(zeros(Rank, graph.rank_count)),
    )
    for name in ("kind", "duration_ps", "bytes", "tag", "peer", "nic"):
        operations[name] = programs.columns[name]
    resource_offsets = _assign_resources(programs, operations)
    _index_collectives(schedule, operations)
    job = JobState(
        operations=operations,
        successors=to_span(I32, _list_successors(schedule, operations)),
        states=zeros(OperationState, instance_count),
        ready_entries=zeros(HeapEntry, instance_count),
        resources=zeros(Resource, resource_offsets[-1]),
        channels=zeros(Channel, channels.channel_count),
        send_channels=to_span(I32, channels.send_channels),
        receive_channels=to_span(I32, channels.receive_channels),
        members=_create_members(schedule),
        rank_members=to_span(I32, groups.rank_members),
        collective_indices=to_span(I32, _get_local_indices(programs, groups.indices)),
        plans=schedule.plans,
        messages_per_round=schedule.message_count,
        eager_bytes=min(graph.eager_bytes, np.iinfo(np.int64).max),
        rank_count=graph.rank_count,
        has_relative_peers=programs.is_shared,
        **fields,
    )
    ranks["job"], ranks["first_operation"] = job.address, programs.offsets[programs.rank_programs]
    ranks["operation_count"] = np.diff(programs.rank_offsets)
    ranks["first_instance"] = programs.rank_offsets[:-1]
    ranks["first_resource"], ranks["first_group"] = resource_offsets[:-1], groups.rank_offsets[:-1]
    ranks["first_send"] = _number_operations(programs, operations, SEND)
    ranks["first_receive"] = _number_operations(programs, operations, RECEIVE)
    return job, ranks


def _get_local_indices(programs: Programs, indices: IntArray) -> IntArray:
    return np.asarray(indices - programs.offsets[programs.columns["program"][indices]])


def _number_operations(programs: Programs, operations: NDArray[Any], kind: int) -> IntArray:
    """Set the `ordinal` of each operation of `kind`. Return the count in all lower ranks."""
    has_kind = programs.columns["kind"] == kind
    earlier_counts = get_offsets(has_kind)
    program_counts = earlier_counts[programs.offsets]
    ordinals = earlier_counts[:-1] - program_counts[programs.columns["program"]]
    operations["ordinal"][has_kind] = ordinals[has_kind]
    return get_offsets(np.diff(program_counts)[programs.rank_programs])[:-1]


def _assign_resources(programs: Programs, operations: NDArray[Any]) -> IntArray:
    """Set each operation's `resource`, and return the offsets of the ranks' resources."""
    columns = programs.columns
    is_send = columns["kind"] == SEND
    has_resource = is_send | (columns["kind"] == COMPUTE) & (columns["stream"] != NO_STREAM)
    owners = columns["program"][has_resource]
    keys = number_pairs(owners, np.where(is_send, ~columns["nic"], columns["stream"])[has_resource])
    key_owners = np.zeros(keys.max(initial=-1) + 1, np.int64)
    key_owners[keys] = owners
    counts = np.bincount(key_owners, minlength=programs.count)
    operations["resource"] = NONE
    operations["resource"][has_resource] = keys - get_offsets(counts)[owners]
    return get_offsets(counts[programs.rank_programs])


def _list_successors(schedule: Schedule, operations: NDArray[Any]) -> IntArray:
    """Set the dependency fields of `operations`, and return the successors of all."""
    (predecessors, successors), count = schedule.dependencies.T, len(operations)
    start_predecessors = predecessors[: len(schedule.graph.start_dependencies)]
    operations["predecessor_count"] = np.bincount(successors, minlength=count)
    operations["successor_count"] = np.bincount(predecessors, minlength=count)
    operations["start_successor_count"] = np.bincount(start_predecessors, minlength=count)
    operations["first_successor"] = get_offsets(operations["successor_count"])[:-1]
    order = np.argsort(predecessors, kind="stable")
    return _get_local_indices(schedule.programs, successors[order])


def _index_collectives(schedule: Schedule, operations: NDArray[Any]) -> None:
    groups, offsets = schedule.groups, schedule.collective_offsets
    starts = np.repeat(groups.sequence_offsets[:-1], groups.sequence_lengths)
    for name, values in (
        ("plan", groups.spec_indices),
        ("ordinal", np.arange(len(starts)) - starts),
        ("group_slot", np.repeat(groups.get_sequence_slots(), groups.sequence_lengths)),
        ("earlier_messages", offsets[:-1] - offsets[starts]),
    ):
        operations[name][groups.indices] = values


def _create_members(schedule: Schedule) -> NDArray[Any]:
    groups = schedule.groups
    members = as_array(zeros(Member, len(groups.member_ranks)))
    members["rank"], members["first_member"] = groups.member_ranks, groups.first_members
    members["first_message"] = schedule.first_messages
    members["first_collective"] = groups.sequence_offsets[groups.member_sequences]
    return members
