"""Build the plan of a collective."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rascnet.errors import InputError
from rascnet.jit import I32, to_span
from rascnet.tasks.collectives.lanes import LaneAxis, list_lanes
from rascnet.tasks.collectives.plan import (
    CHAIN,
    CYCLE,
    DIRECT,
    SCATTER,
    STAR,
    TREE,
    Axis,
    Phase,
    Plan,
)
from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.tasks.collectives.symmetric import count_symmetric_steps

__all__ = ["CollectiveSpec", "build_plan"]

MAX_TOTAL_BYTES = 1 << 62
MAX_STEPS = 1 << 24


class _PhaseSpec(NamedTuple):
    pattern: int
    is_reduction: bool
    axis_index: int
    size_bytes: int


def build_plan(spec: CollectiveSpec) -> Plan:
    """Return the plan of `spec`. Its memory is proportional to the members times the lanes."""
    lanes = list_lanes(spec)
    size_bytes = 0 if spec.type == "barrier" else spec.size_bytes
    builder = _PlanBuilder(spec, size_bytes // max(len(lanes), 1))
    for index, axes in enumerate(lanes):
        builder.add_lane(axes, (size_bytes + index) // len(lanes))
    return builder.create_plan(len(lanes))


def _list_phases(spec: CollectiveSpec, axes: list[LaneAxis], size: int) -> Iterator[_PhaseSpec]:
    """Yield the phases of a lane of `size` bytes, which is padded so that no message is empty."""
    has_blocks = axes[0].pattern not in (CHAIN, TREE, STAR)
    size = max(size, spec.member_count if has_blocks else 1)
    phases = [_PhaseSpec(axis.pattern, True, index, size) for index, axis in enumerate(axes)]
    if axes[0].pattern == CYCLE:
        yield phases.pop(0)._replace(size_bytes=round(size / spec.switch_efficiency))
        # A barrier follows, because a reduction ends only when every member has sent its data.
        yield from (_PhaseSpec(STAR, is_reduction, 0, 1) for is_reduction in (True, False))
    if spec.type == "all-to-all":
        yield from (phase._replace(is_reduction=not spec.is_transposed) for phase in phases)
        return
    if spec.type not in ("all-gather", "broadcast", "scatter"):
        yield from phases
    if spec.type not in ("reduce-scatter", "reduce", "gather"):
        yield from (phase._replace(is_reduction=False) for phase in reversed(phases))


class _PlanBuilder:
    def __init__(self, spec: CollectiveSpec, min_lane_bytes: int) -> None:
        self.spec = spec
        self.chunk_count = max(-(-min_lane_bytes // spec.chunk_bytes), 1)
        self.axes: list[Axis] = []
        self.phases: list[Phase] = []
        self.step_count = self.message_count = self.total_bytes = 0

    def add_lane(self, axes: list[LaneAxis], size_bytes: int) -> None:
        first_axis, self.step_count = len(self.axes), 0
        self.axes += [
            Axis(
                stride=axis.stride,
                length=len(axis.coordinates),
                coordinates=to_span(I32, axis.coordinates),
                positions=to_span(I32, np.argsort(axis.coordinates)),
            )
            for axis in axes
        ]
        for phase in _list_phases(self.spec, axes, size_bytes):
            axis = first_axis + phase.axis_index
            self._add_phase(phase, axis, axis if self.spec.type == "all-to-all" else first_axis)

    def _add_phase(self, phase: _PhaseSpec, axis: int, first_outer_axis: int) -> None:
        pattern, size_bytes, length = phase.pattern, phase.size_bytes, self.axes[axis].length
        spanned_count = math.prod(each.length for each in self.axes[first_outer_axis : axis + 1])
        copy_count = self.spec.member_count // spanned_count
        chunk_count = self.chunk_count if pattern in (CHAIN, TREE) else 1
        if pattern >= CHAIN:
            step_count = chunk_count + 1
            self.message_count += copy_count * (length - 1) * chunk_count
        else:
            step_count = count_symmetric_steps(pattern, length)
            send_count = length - 1 if pattern == DIRECT else step_count
            self.message_count += self.spec.member_count * send_count
        if pattern == SCATTER:
            self.total_bytes += size_bytes - size_bytes // length
        else:
            self.total_bytes += copy_count * size_bytes * (length - (pattern != CYCLE))
        self.phases.append(
            Phase(
                pattern=pattern,
                is_reduction=phase.is_reduction,
                axis=axis,
                first_outer_axis=first_outer_axis,
                size_bytes=size_bytes,
                chunk_count=chunk_count,
                first_step=self.step_count,
                step_count=step_count,
            )
        )
        self.step_count += step_count

    def create_plan(self, lane_count: int) -> Plan:
        spec = self.spec
        if self.total_bytes > MAX_TOTAL_BYTES:
            raise InputError(
                f"{spec.type} of size={spec.size_bytes}B sends {self.total_bytes:.3g} bytes, which "
                f"exceeds the maximum of {MAX_TOTAL_BYTES:.3g}. Decrease size"
            )
        if self.step_count > MAX_STEPS:
            raise InputError(
                f"{spec.type} of size={spec.size_bytes}B takes {self.step_count:,} steps, which "
                f"exceeds the maximum of {MAX_STEPS:,}. Increase chunk"
            )
        cumulative_weights = np.cumsum((0.0, *spec.weights))
        fractions = cumulative_weights / cumulative_weights[-1] if spec.weights else ()
        plan = Plan(
            member_count=spec.member_count,
            lane_count=lane_count,
            step_count=self.step_count,
            step_ps=spec.step_ps,
            message_count=self.message_count,
            total_bytes=self.total_bytes,
            phases_per_lane=len(self.phases) // max(lane_count, 1),
            phases=to_span(Phase, self.phases),
            cumulative_fractions=to_span(float, fractions),
        )
        plan.set_axes(self.axes)
        return plan
