"""Number the messages of collective plans: by member, then lane, then step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.jit import Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.tasks.analysis.programs import get_offsets
from rascnet.tasks.collectives.plan import Plan
from rascnet.tasks.collectives.planning import CollectiveSpec, build_plan
from rascnet.tasks.collectives.steps import count_sends, get_send_bytes, get_send_peer
from rascnet.tasks.graph import IntArray


class PlanMessage(Struct):
    plan: int
    member: int
    lane: int
    position: int
    """The number of earlier messages from the same member and lane."""
    step: int
    peer: int
    bytes: int


class Plans(Struct):
    """The plans of distinct collective specs."""

    records: Span[Plan]
    bus_bytes: Span[float]
    first_lanes: Span[int]
    """For each plan, the start of its members' lanes in `first_messages`."""
    first_messages: Span[int]
    """For each plan, member and lane, the number of its first message, counted over all plans."""

    def __init__(self, specs: Sequence[CollectiveSpec]) -> None:
        self._originals = [build_plan(spec) for spec in specs]
        super().__init__(
            records=to_span(Plan, self._originals),
            bus_bytes=to_span(float, [spec.bus_bytes for spec in specs]),
        )
        records = as_array(self.records)
        first_lanes = get_offsets(records["member_count"] * records["lane_count"])
        counts = zeros(int, first_lanes[-1])
        if specs:
            _count_lane_messages(self.records, counts)
        self.first_lanes = to_span(int, first_lanes)
        self.first_messages = to_span(int, get_offsets(as_array(counts)))

    def describe_messages(self, plan_indices: IntArray, numbers: IntArray) -> NDArray[Any]:
        """Return a `PlanMessage` for each message, given its plan and its number in that plan."""
        first_lanes = as_array(self.first_lanes)[plan_indices]
        first_messages = as_array(self.first_messages)
        numbers = numbers + first_messages[first_lanes]
        lanes = np.searchsorted(first_messages, numbers, "right") - 1
        messages = as_array(zeros(PlanMessage, len(numbers)))
        messages["plan"], messages["position"] = plan_indices, numbers - first_messages[lanes]
        lane_counts = as_array(self.records)["lane_count"][plan_indices]
        messages["member"], messages["lane"] = np.divmod(lanes - first_lanes, lane_counts)
        if len(messages):
            _describe_messages(self.records, to_span(PlanMessage, messages))
        return messages


@kernel
def get_first_message(plans: Plans, plan_index: int, member: int, lane: int) -> int:
    """Return the number, within its plan, of the first message from `member` on `lane`."""
    first_lane = plans.first_lanes[plan_index]
    index = first_lane + member * plans.records[plan_index].lane_count + lane
    return plans.first_messages[index] - plans.first_messages[first_lane]


@kernel
def _count_phase_sends(plan: Plan, member: int, lane: int, index: int) -> tuple[int, int, int]:
    """Return the sends in the first step of a lane's phase, in each later step, and in total."""
    phase = plan.phases[lane * plan.phases_per_lane + index]
    first_count = count_sends(plan, member, lane, phase.first_step)
    later_count = count_sends(plan, member, lane, phase.first_step + phase.step_count - 1)
    return first_count, later_count, first_count + later_count * (phase.step_count - 1)


@noinline_kernel
def _count_lane_messages(plans: Span[Plan], counts: Span[int]) -> None:
    position = 0
    for plan in plans:
        for member in range(plan.member_count):
            for lane in range(plan.lane_count):
                for index in range(plan.phases_per_lane):
                    counts[position] += _count_phase_sends(plan, member, lane, index)[2]
                position += 1


@kernel
def _locate_send(plan: Plan, message: PlanMessage) -> tuple[int, int]:
    """Return the step of `message`, and its index among that step's sends."""
    position, index = message.position, 0
    while True:
        first_count, later_count, total = _count_phase_sends(
            plan, message.member, message.lane, index
        )
        if position < total:
            step = plan.phases[message.lane * plan.phases_per_lane + index].first_step
            if position < first_count:
                return step, position
            position -= first_count
            return step + 1 + position // later_count, position % later_count
        position, index = position - total, index + 1


@noinline_kernel
def _describe_messages(plans: Span[Plan], messages: Span[PlanMessage]) -> None:
    for message in messages:
        plan = plans[message.plan]
        message.step, index = _locate_send(plan, message)
        message.peer = get_send_peer(plan, message.member, message.lane, message.step, index)
        message.bytes = get_send_bytes(plan, message.member, message.lane, message.step, index)
