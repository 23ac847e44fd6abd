"""Workloads that consist of one collective operation in each group of hosts."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.tasks.graph import COLLECTIVE, TaskGraph, create_operations
from rascnet.units import Bytes
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.generators.collective_groups import (
    MAX_SKEW,
    sample_zipf_weights,
    split_by_stride,
    split_into_slices,
)
from rascnet.workload.generators.collective_options import CollectiveOptions
from rascnet.workload.generators.patterns import Uniform
from rascnet.workload.jobs import create_job_flows
from rascnet.workload.model import Flows, check_count


class Collective(CollectiveOptions):
    size: Bytes = option("10MB", "Size of each member's whole buffer", ge=1)
    group: int | None = option(None, "Members per group; by default, as many as possible", ge=2)
    stride: int = option(1, "Distance between the members of a group, in hosts", ge=1)
    slice: str | None = option(
        None,
        "Shape of each group's box in a grid, as 4x4x1",
        pattern=r"^[1-9]\d{0,6}(x[1-9]\d{0,6})*$",
    )

    def generate(self, context: WorkloadContext) -> Flows:
        return self._generate_rounds(context, 1)

    def repeat_flows(self, context: WorkloadContext, flows: Flows, round_count: int) -> Flows:
        if self.is_collective and context.expands_collectives:
            return self._generate_rounds(context, round_count)
        return super().repeat_flows(context, flows, round_count)

    @property
    def is_collective(self) -> bool:
        return True

    def get_type_fields(self, context: WorkloadContext, member_count: int) -> dict[str, Any]:
        """Return the fields of the spec that depend on the type of collective."""
        return {"size_bytes": self.size}

    def _generate_rounds(self, context: WorkloadContext, round_count: int) -> Flows:
        context.require_two_hosts()
        rank_count, groups = len(context.hosts), self._split_ranks(context)
        member_count = groups.shape[1]
        spec = CollectiveSpec(
            self.kind,
            member_count,
            **self.get_spec_fields(),
            **self.get_type_fields(context, member_count),
        )
        spec = replace(spec, **self.find_layout(context, context.hosts[groups], self.algorithm))
        if context.expands_collectives:
            from rascnet.workload.generators.collective_export import expand_collective

            return expand_collective(spec, context.hosts[groups], round_count)
        graph = TaskGraph(
            rank_count,
            create_operations(1, kind=COLLECTIVE),
            groups=[groups],
            collectives=[spec],
            rank_programs=np.zeros(rank_count, np.int64),
        )
        return create_job_flows(graph, context.hosts, self.describe_unused_options([spec]))

    def _split_ranks(self, context: WorkloadContext) -> NDArray[np.int64]:
        """Return the ranks of one group per row."""
        rank_count = len(context.hosts)
        if self.slice:
            if self.group or self.stride > 1:
                raise InputError("slice= cannot be combined with group= or stride=. Remove one")
            if not context.is_full_grid:
                raise InputError("slice= requires all the hosts of a grid topology. Use group=")
            groups = split_into_slices(context.topology, tuple(map(int, self.slice.split("x"))))
            if groups.shape[1] < 2:
                raise InputError(f"slice={self.slice} contains only 1 host. Enlarge it")
            return groups
        group_size = self.group or max(rank_count // self.stride, 2)
        if rank_count % (group_size * self.stride):
            raise InputError(
                f"group={group_size} times stride={self.stride} does not divide the {rank_count} "
                "hosts. Change group, stride or hosts"
            )
        return split_by_stride(rank_count, group_size, self.stride)


@WORKLOADS.add("reduce-scatter")
class ReduceScatter(Collective):
    """Each member obtains one block of the sum of all members' buffers."""


@WORKLOADS.add("all-gather")
class AllGather(Collective):
    """Each member contributes one block of the buffer, and obtains all blocks."""


@WORKLOADS.add("all-reduce")
class AllReduce(Collective):
    """Each member obtains the sum of all members' buffers."""


@WORKLOADS.add("broadcast")
class Broadcast(Collective):
    """One member sends its buffer to all others."""

    root: int = option(0, "Index of the sender within its group", ge=0)

    def get_type_fields(self, context: WorkloadContext, member_count: int) -> dict[str, Any]:
        return {"size_bytes": self.size, "root": self.root}


@WORKLOADS.add("all-to-all")
class AllToAll(Collective, Uniform):
    """Each host sends to every other host, starting with its successor in host order.

    These are plain flows, unless an option of collectives is set.
    """

    size: Bytes = option("1MB", "Mean size from each host to each other host", ge=1)
    outstanding: int | None = option(
        None, "Maximum concurrent flows per host; by default, unlimited", ge=1
    )
    skew: float = option(
        0, "Zipf exponent of the members' popularity as experts", ge=0, le=MAX_SKEW
    )
    phase: Literal["dispatch", "combine"] = option(
        "dispatch", "Whether popular members receive more (dispatch) or send more (combine)"
    )

    @property
    def is_collective(self) -> bool:
        return bool(self.model_fields_set - {*Uniform.model_fields, "outstanding"})

    def get_type_fields(self, context: WorkloadContext, member_count: int) -> dict[str, Any]:
        if self.outstanding:
            raise InputError(
                "outstanding= cannot be combined with the options of collectives. "
                "For one message at a time, use algorithm=ring"
            )
        return {
            "size_bytes": self.size * member_count,
            "weights": sample_zipf_weights(member_count, self.skew, context.rng),
            "is_transposed": self.phase == "combine",
        }

    def generate(self, context: WorkloadContext) -> Flows:
        if self.is_collective:
            return super().generate(context)
        context.require_two_hosts()
        count = len(context.hosts)
        check_count(count * (count - 1))
        step, sender = np.divmod(np.arange(count, count * count), count)
        lag = min(self.outstanding or count, count) * count
        successors = np.arange(lag, len(sender))
        src, dst = context.hosts[sender], context.hosts[(sender + step) % count]
        return Flows.of(
            np.stack([successors - lag, successors], 1), src=src, dst=dst, bytes=self.size
        )
