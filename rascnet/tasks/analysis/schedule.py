"""`Schedule`: a validated task graph, in which every message of one round has a number.

The sends come first, by rank. The messages of collectives follow, by group, row and operation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import as_array
from rascnet.tasks.analysis.channels import assign_channels
from rascnet.tasks.analysis.cycles import check_communication_cycles, check_dependency_cycles
from rascnet.tasks.analysis.groups import Groups
from rascnet.tasks.analysis.plans import Plans
from rascnet.tasks.analysis.programs import get_offsets
from rascnet.tasks.analysis.validation import index_dependencies, index_programs
from rascnet.tasks.graph import COMPUTE, IntArray, TaskGraph

MAX_MESSAGES = 10**13


class Messages(NamedTuple):
    sources: IntArray
    destinations: IntArray
    sizes: IntArray
    lanes: IntArray


class Schedule:
    def __init__(self, graph: TaskGraph) -> None:
        """Raise InputError if `graph` is invalid, so far as is known without executing it."""
        self.graph = graph
        self.programs = index_programs(graph)
        self.dependencies = index_dependencies(self.programs)
        check_dependency_cycles(self.programs, self.dependencies)
        self.channels = assign_channels(self.programs)
        self.groups = groups = Groups(self.programs)
        if not self.programs.is_shared:
            check_communication_cycles(self.programs, self.dependencies, self.channels, groups)
        self.plans = Plans(groups.specs)
        self.send_count = len(self.channels.sends.indices)
        plans = as_array(self.plans.records)[groups.spec_indices]
        check_message_count(self._sum_over_rows(plans["message_count"]))
        self.collective_offsets = get_offsets(plans["message_count"])
        """For each of `groups.indices`, the number of messages in all earlier ones."""
        sequence_counts = np.append(np.diff(self.collective_offsets[groups.sequence_offsets]), 0)
        is_last = np.diff(groups.first_members, append=-1) != 0
        row_counts = np.where(is_last, sequence_counts[groups.member_sequences], 0)
        offsets = self.send_count + get_offsets(row_counts)
        self.first_messages, self.message_count = offsets[:-1], int(offsets[-1])
        """For each member, the number of the first message of its row."""
        send_bytes = self.programs.columns["bytes"][self.channels.sends.indices]
        self.total_bytes = send_bytes.sum(dtype=float) + self._sum_over_rows(plans["total_bytes"])

    def _sum_over_rows(self, values: IntArray) -> float:
        """Return the sum of `values`, one per collective operation, counted once for each row."""
        groups = self.groups
        sums = np.diff(np.append(0, np.cumsum(values, dtype=float))[groups.sequence_offsets])
        return float(
            np.append(sums, 0)[groups.member_sequences[np.unique(groups.first_members)]].sum()
        )

    def get_max_size_bytes(self) -> int:
        """Return the size of the largest send, or of the largest buffer of a collective."""
        send_bytes = self.programs.columns["bytes"][self.channels.sends.indices].max(initial=0)
        return max([int(send_bytes), *(spec.size_bytes for spec in self.groups.specs)])

    def sum_delays_ps(self) -> NDArray[np.float64]:
        """Return each rank's total duration of compute operations and of collectives' steps."""
        columns, plans = self.programs.columns, as_array(self.plans.records)
        durations_ps = np.where(columns["kind"] == COMPUTE, columns["duration_ps"], 0.0)
        step_sums_ps = plans["step_count"] * plans["step_ps"].astype(float)
        durations_ps[self.groups.indices] = step_sums_ps[self.groups.spec_indices]
        return self.programs.sum_by_rank(durations_ps)

    def describe_messages(self, numbers: IntArray) -> Messages:
        """Return the ranks, size and lane of each message in `numbers`."""
        is_send, sends, columns = (
            numbers < self.send_count,
            self.channels.sends,
            self.programs.columns,
        )
        positions, table = numbers[is_send], np.empty((4, len(numbers)), np.int64)
        indices = sends.indices[positions]
        table[:, is_send] = Messages(
            sends.sources[positions],
            sends.destinations[positions],
            np.maximum(columns["bytes"][indices], 1),
            columns["nic"][indices],
        )
        table[:, ~is_send] = self._describe_collective_messages(numbers[~is_send])
        return Messages(*table)

    def _describe_collective_messages(self, numbers: IntArray) -> Messages:
        groups = self.groups
        first_members = groups.first_members[
            np.searchsorted(self.first_messages, numbers, "right") - 1
        ]
        first_positions = groups.sequence_offsets[groups.member_sequences[first_members]]
        numbers = numbers - self.first_messages[first_members]
        numbers += self.collective_offsets[first_positions]
        positions = np.searchsorted(self.collective_offsets, numbers, "right") - 1
        messages = self.plans.describe_messages(
            groups.spec_indices[positions], numbers - self.collective_offsets[positions]
        )
        sources, destinations = (
            groups.member_ranks[first_members + messages[end]] for end in ("member", "peer")
        )
        return Messages(sources, destinations, messages["bytes"], messages["lane"])


def check_message_count(count: float) -> None:
    if count > MAX_MESSAGES:
        raise InputError(
            f"{count:,.0f} messages exceed the maximum of {MAX_MESSAGES:,}. "
            "Use fewer ranks or repetitions"
        )
