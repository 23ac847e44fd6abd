"""The `aicb` workload: training iterations from a layer file of AICB and SimAI."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from rascnet.errors import InputError, add_error_context
from rascnet.io.headers import format_notes
from rascnet.specs import option
from rascnet.tasks.graph import (
    COLLECTIVE,
    COMPUTE,
    MAX_RANKS,
    NO_STREAM,
    IntArray,
    TaskGraph,
    check_operation_count,
)
from rascnet.units import Bytes
from rascnet.workload.applications.aicb_file import TENSOR_KEY, AicbFile, Phase, read_aicb_file
from rascnet.workload.applications.trace_builder import TraceBuilder
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.generators.collective_options import CollectiveOptions
from rascnet.workload.jobs import create_job_flows
from rascnet.workload.model import Flows


@WORKLOADS.add("aicb")
class AicbTrace(CollectiveOptions):
    """Training iterations from a workload file of AICB or SimAI. All ranks run the same layers."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the workload file")
    ranks: int | None = option(
        None,
        "Number of ranks; by default, the file's all_gpus, or else one per host",
        ge=1,
        le=MAX_RANKS,
    )
    tp: int | None = option(None, "Tensor-parallel group size; by default, the file's", ge=1)
    ep: int | None = option(None, "Expert-parallel group size; by default, the file's", ge=1)
    iterations: int = option(1, "Number of iterations", ge=1, le=1_000_000)
    min_forward: Bytes = option(
        "0B", "Size to which a smaller forward collective is raised; SimAI uses 4096B"
    )

    def generate(self, context: WorkloadContext) -> Flows:
        aicb = read_aicb_file(self.path)
        rank_count = self.ranks or aicb.counts.get("all_gpus", len(context.hosts))
        with add_error_context(self.path, aicb.header_line):
            groups = self._create_groups(aicb, rank_count)
        program = _ProgramBuilder(TraceBuilder(self, context, rank_count), groups, self.min_forward)
        graph = program.build_graph(aicb, self.iterations, str(self.path))
        notes = format_notes(self.path, [*aicb.messages, *self._list_notes(aicb, rank_count)])
        notes += self.describe_fallbacks(graph.collectives)
        return create_job_flows(graph, context.hosts, notes)

    def _create_groups(self, aicb: AicbFile, rank_count: int) -> dict[str, IntArray]:
        """Return, for each kind of group that the layers use, a matrix with one group per row."""
        used = {phase.group for layer in aicb.layers for phase in layer if phase.collective_type}
        is_data_parallel = aicb.policy in ("DATA", "MICRO")
        tp = self.tp or aicb.counts.get(TENSOR_KEY, int(is_data_parallel))
        ep = self.ep or aicb.counts.get("ep", 0) if used & {"ep", "dp_ep"} else 1
        if not (tp and ep):
            key, name = ("ep", "ep") if tp else (TENSOR_KEY, "tp")
            raise InputError(f"the header has no {key}. Add ,{name}=N to the workload")
        if rank_count % (tp * ep):
            raise InputError(
                f"the rank count {rank_count:,} is not a multiple of tp={tp}"
                f"{f' x ep={ep}' if ep > 1 else ''}. Set ranks= to such a multiple"
            )
        ranks = np.arange(rank_count).reshape(-1, ep, tp)
        groups = {
            "tp": ranks.reshape(-1, tp),
            "dp": ranks.reshape(-1, tp).T,
            "ep": ranks.transpose(0, 2, 1).reshape(-1, ep),
            "dp_ep": ranks.reshape(-1, ep * tp).T,
        }
        return {name: group for name, group in groups.items() if name in used}

    def _list_notes(self, aicb: AicbFile, rank_count: int) -> Iterator[str]:
        if not (self.ranks or "all_gpus" in aicb.counts):
            yield f"without all_gpus or ranks=, all {rank_count:,} hosts are ranks"
        if (stage_count := aicb.counts.get("pp", 1)) > 1:
            yield (
                f"pp: {stage_count} is not modelled, as in SimAI's packet-level mode: there is no "
                "pipeline traffic or bubble, and a data-parallel group spans all stages"
            )
        if aicb.policy == "MICRO" and len(aicb.layers) > 1:
            yield f"the {len(aicb.layers):,} lines run in turn. SimAI runs only the first"
        if self.ep and not any("ep" in phase.group for layer in aicb.layers for phase in layer):
            yield f"ep={self.ep} has no effect, because no collective ends in _EP"


class _ProgramBuilder:
    """Builds the program that all ranks share: a chain, with non-blocking collectives beside it."""

    def __init__(
        self, builder: TraceBuilder, groups: dict[str, IntArray], min_forward_bytes: int
    ) -> None:
        self._builder, self._min_forward_bytes = builder, min_forward_bytes
        self._group_indices = {name: builder.add_group(group) for name, group in groups.items()}
        self._predecessors: list[int] = []
        """The operations for which the next computation waits."""
        self._gradient_ends: dict[int, int] = {}
        """By layer index, the last operation of the latest weight-gradient phase."""

    def build_graph(self, aicb: AicbFile, iteration_count: int, source: str) -> TaskGraph:
        recomputed_count = sum(map(len, aicb.recomputed_layers.values()))
        phase_count = iteration_count * (3 * len(aicb.layers) + recomputed_count)
        check_operation_count(3 * phase_count)
        for _ in range(iteration_count):
            if aicb.policy == "MICRO":
                self._add_sweep(aicb)
            else:
                self._add_iteration(aicb)
        return self._builder.build_graph(
            rank_programs=np.zeros(self._builder.rank_count, np.int64),
            iteration_count=iteration_count,
            sources=(source,),
        )

    def _add_sweep(self, aicb: AicbFile) -> None:
        for layer in aicb.layers:
            for phase in layer:
                self._add_phase(phase)

    def _add_iteration(self, aicb: AicbFile) -> None:
        for index, layer in enumerate(aicb.layers):
            if index in self._gradient_ends:
                self._predecessors.append(self._gradient_ends[index])
            self._add_forward_phase(layer.forward)
        for index, layer in reversed(list(enumerate(aicb.layers))):
            for recomputed_index in aicb.recomputed_layers.get(index, ()):
                self._add_forward_phase(aicb.layers[recomputed_index].forward)
            self._add_phase(layer.input_gradient)
            self._gradient_ends[index] = self._add_phase(layer.weight_gradient, is_blocking=False)

    def _add_forward_phase(self, phase: Phase) -> None:
        if 0 < phase.size_bytes < self._min_forward_bytes:
            phase = phase._replace(size_bytes=self._min_forward_bytes)
        self._add_phase(phase)

    def _add_phase(self, phase: Phase, is_blocking: bool = True) -> int:
        """Append the operations of `phase`, and return the index of the last one."""
        builder, line = self._builder, phase.line
        compute = last = builder.add_operation(
            phase.name, self._predecessors, line=line, kind=COMPUTE, duration_ps=phase.compute_ps
        )
        if phase.collective_type:
            group = self._group_indices[phase.group]
            collective = builder.add_collective(phase.collective_type, group, phase.size_bytes)
            last = builder.add_operation(
                phase.name, [last], line=line, kind=COLLECTIVE, group=group, collective=collective
            )
            if phase.update_ps:
                last = builder.add_operation(
                    f"{phase.name} update",
                    [last],
                    line=line,
                    kind=COMPUTE,
                    duration_ps=phase.update_ps,
                    stream=NO_STREAM,
                )
        self._predecessors = [last if is_blocking else compute]
        return last
