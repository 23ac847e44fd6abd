"""Build the task graph of one iteration: a program for each pipeline stage."""

from collections.abc import Iterable

import numpy as np

from rascnet.errors import InputError
from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.tasks.graph import (
    COLLECTIVE,
    COMPUTE,
    OPERATION_COLUMNS,
    RECEIVE,
    SEND,
    TaskGraph,
    check_operation_count,
    create_operations,
)
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS
from rascnet.workload.base import WorkloadContext
from rascnet.workload.generators.collective_groups import sample_zipf_weights, split_by_stride
from rascnet.workload.training.layers import (
    EXPERT_GROUP,
    Computation,
    Exchange,
    Layer,
    build_embedding_layer,
    build_output_layer,
    build_transformer_layer,
    count_activation_bytes,
)
from rascnet.workload.training.options import TrainingOptions
from rascnet.workload.training.schedule import Pass, schedule_passes


class IterationBuilder:
    """Rank t + tp * (d + dp * s) has tensor index t, replica d and stage s."""

    def __init__(self, job: TrainingOptions, context: WorkloadContext) -> None:
        self.job, self.context = job, context
        dp = job.count_replicas(len(context.hosts))
        self.stage_size = job.tp * dp
        self.rank_count = self.stage_size * job.pp
        self.groups = [
            split_by_stride(self.rank_count, group_size, stride)
            for group_size, stride in (
                (job.tp, 1),
                (job.ep, job.tp),
                (dp, job.tp),
                (dp // job.ep, job.tp * job.ep),
            )
        ]
        self.weights = sample_zipf_weights(job.ep, job.skew, context.rng)
        self.specs: list[CollectiveSpec] = []
        self.spec_indices: dict[Exchange, int] = {}
        self.columns: dict[str, list[int]] = {name: [] for name in OPERATION_COLUMNS}
        self.names: list[str] = []
        self.dependencies: list[tuple[int, int]] = []

    def build_graph(self) -> TaskGraph:
        job = self.job
        expert_loads = [job.ep * each / sum(self.weights) for each in self.weights] or [1.0]
        layers = [build_transformer_layer(job, load) for load in expert_loads]
        layer_pass_count = self.stage_size * job.layers * job.microbatch_count
        check_operation_count(
            layer_pass_count * sum(map(self.is_required, layers[0].forward + layers[0].backward))
        )
        for stage in range(job.pp):
            for index, layer in enumerate(layers):
                _StageBuilder(self, stage * len(layers) + index, layer).add_passes(stage)
        ranks = np.arange(self.rank_count)
        return TaskGraph(
            self.rank_count,
            create_operations(len(self.names), **self.columns),
            np.array(self.dependencies, np.int64).reshape(-1, 2),
            groups=self.groups,
            collectives=self.specs,
            rank_programs=ranks // self.stage_size * len(layers) + ranks // job.tp % len(layers),
            names=self.names,
        )

    def is_required(self, operation: Computation | Exchange) -> bool:
        return isinstance(operation, Computation) or self.groups[operation.group].shape[1] > 1

    def add_operation(self, name: str, predecessors: Iterable[int], **values: int) -> int:
        index = len(self.names)
        self.names.append(name)
        self.dependencies += [(predecessor, index) for predecessor in predecessors]
        for key, column in self.columns.items():
            column.append(values.get(key, 0))
        return index

    def get_spec_index(self, exchange: Exchange) -> int:
        if exchange not in self.spec_indices:
            self.spec_indices[exchange] = len(self.specs)
            self.specs.append(
                self.job.create_spec(
                    self.context,
                    exchange.type,
                    self.context.hosts[self.groups[exchange.group]],
                    _round_size(exchange.size_bytes),
                    weights=self.weights if exchange.group == EXPERT_GROUP else (),
                    is_transposed=exchange.is_transposed,
                )
            )
        return self.spec_indices[exchange]


class _StageBuilder:
    """Appends one program: a chain of passes, and a chain of data-parallel collectives."""

    def __init__(self, iteration: IterationBuilder, program: int, layer: Layer) -> None:
        self.iteration, self.job, self.program = iteration, iteration.job, program
        self.transformer_layer = layer
        self.chunk_count = self.job.pp * self.job.interleave
        self.pass_tail: list[int] = []
        """The predecessors of the next operation of a pass."""
        self.data_tail: list[int] = []
        """The last data-parallel collective, if there is one."""
        self.deferred_layers: list[Layer] = []

    def add_passes(self, stage: int) -> None:
        job = self.job
        self.gathers = {
            chunk: [self._add_parameter_gather(layer) for layer in self._list_layers(chunk)]
            for chunk in range(stage, self.chunk_count, job.pp)
        }
        if not job.overlap:
            self.pass_tail = self.data_tail
        for each in schedule_passes(stage, job.pp, job.interleave, job.microbatch_count):
            direction = 1 if each.is_forward else -1
            self._add_transfer(RECEIVE, each, -direction)
            self._add_forward(each) if each.is_forward else self._add_backward(each)
            self._add_transfer(SEND, each, direction)
        for layer in self.deferred_layers:
            self._add_gradient_reduction(layer)

    def _list_layers(self, chunk: int) -> list[Layer]:
        job = self.job
        layers = [self.transformer_layer] * (job.layers // self.chunk_count)
        if job.vocabulary and chunk == 0:
            layers.insert(0, build_embedding_layer(job))
        if job.vocabulary and chunk == self.chunk_count - 1:
            layers.append(build_output_layer(job))
        return layers

    def _add_forward(self, current: Pass) -> None:
        layers = self._list_layers(current.chunk)
        for layer, gathers in zip(layers, self.gathers[current.chunk], strict=True):
            if current.microbatch == 0 and self.job.overlap:
                self.pass_tail = self.pass_tail + gathers
            self.pass_tail = self._add_chain(layer.forward, self.pass_tail)

    def _add_backward(self, current: Pass) -> None:
        for layer in reversed(self._list_layers(current.chunk)):
            self.pass_tail = self._add_chain(layer.backward, self.pass_tail)
            if current.microbatch < self.job.microbatch_count - 1:
                continue
            if self.job.overlap:
                self._add_gradient_reduction(layer)
            else:
                self.deferred_layers.append(layer)

    def _add_transfer(self, kind: int, current: Pass, direction: int) -> None:
        """Add the send to, or the receive from, the chunk at offset `direction`, if it exists."""
        job, iteration = self.job, self.iteration
        if not 0 <= current.chunk + direction < self.chunk_count:
            return
        receiving_chunk = current.chunk + direction * (kind == SEND)
        size_bytes = count_activation_bytes(job) / (job.tp if job.splits_activations else 1)
        index = iteration.add_operation(
            "activations" if current.is_forward else "activation gradients",
            self.pass_tail,
            program=self.program,
            kind=kind,
            bytes=_round_size(size_bytes),
            peer=direction * iteration.stage_size % iteration.rank_count,
            tag=2 * receiving_chunk + current.is_forward,
        )
        if kind == RECEIVE:
            self.pass_tail = [index]

    def _add_parameter_gather(self, layer: Layer) -> list[int]:
        if self.job.sharded:
            self._add_data_collectives(layer, "parameters", "all-gather", self.job.element)
        return self.data_tail

    def _add_gradient_reduction(self, layer: Layer) -> None:
        collective_type = "reduce-scatter" if self.job.sharded else "all-reduce"
        self._add_data_collectives(layer, "gradients", collective_type, self.job.gradient)

    def _add_data_collectives(
        self, layer: Layer, name: str, collective_type: str, element_bytes: int
    ) -> None:
        for group, count in layer.parameter_counts.items():
            exchange = Exchange(name, collective_type, group, count * element_bytes)
            if self.iteration.is_required(exchange):
                self.data_tail = self._add_chain([exchange], self.data_tail + self.pass_tail)

    def _add_chain(
        self, operations: Iterable[Computation | Exchange], predecessors: list[int]
    ) -> list[int]:
        """Add `operations` in series after `predecessors`. Return the next one's predecessors."""
        iteration = self.iteration
        for each in filter(iteration.is_required, operations):
            if isinstance(each, Computation):
                name = each.name
                values = {"kind": COMPUTE, "duration_ps": self._get_duration_ps(each)}
            else:
                name, spec_index = f"{each.name} {each.type}", iteration.get_spec_index(each)
                values = {"kind": COLLECTIVE, "collective": spec_index, "group": each.group}
            predecessors = [
                iteration.add_operation(name, predecessors, program=self.program, **values)
            ]
        return predecessors

    def _get_duration_ps(self, computation: Computation) -> int:
        duration_ps = round(computation.flops / self.job.tflops)  # 1 TFLOP/s is 1 FLOP/ps.
        if duration_ps > MAX_TIME_PS:
            raise InputError(
                f"{computation.name} takes {duration_ps / 1e12:.3g} s, which exceeds the maximum "
                f"of {MAX_TIME_PS / 1e12:,.0f} s. Increase tflops, or decrease the model's size"
            )
        return duration_ps


def _round_size(size_bytes: float) -> int:
    if size_bytes > MAX_SIZE_BYTES:
        raise InputError(
            f"a tensor of {size_bytes:.3g} B exceeds the maximum of {MAX_SIZE_BYTES:.0e} B. "
            "Decrease the model's size or microbatch"
        )
    return max(round(size_bytes), 1)
