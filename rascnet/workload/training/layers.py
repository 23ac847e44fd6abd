"""The computation and collectives of a rank's layers for one microbatch."""

from typing import NamedTuple

from rascnet.workload.training.options import TrainingOptions

TENSOR_GROUP, EXPERT_GROUP, DATA_GROUP, EXPERT_DATA_GROUP = range(4)
"""Indices into `TaskGraph.groups`. EXPERT_DATA_GROUP contains the replicas of an expert."""
_BACKWARD_FLOP_RATIO = 2


class Computation(NamedTuple):
    name: str
    flops: float


class Exchange(NamedTuple):
    """A collective operation."""

    name: str
    type: str
    group: int
    size_bytes: float
    is_transposed: bool = False


class Layer(NamedTuple):
    forward: list[Computation | Exchange]
    backward: list[Computation | Exchange]
    parameter_counts: dict[int, float]
    """The rank's parameters, by the group that contains their replicas."""


def count_activation_bytes(job: TrainingOptions) -> int:
    return job.microbatch * job.sequence * job.hidden * job.element


def build_transformer_layer(job: TrainingOptions, expert_load: float) -> Layer:
    """Return the layer of a rank whose experts get `expert_load` times the mean token count."""
    size_bytes, tokens_per_rank = (
        count_activation_bytes(job),
        job.microbatch * job.sequence / job.tp,
    )
    attention_flops = tokens_per_rank * job.count_attention_flops()
    attention = _split_among_tensor_ranks(
        job, Computation("attention", attention_flops), size_bytes
    )
    mlp_flops = tokens_per_rank * 2 * job.count_mlp_parameters()
    parameter_counts = {DATA_GROUP: job.count_attention_parameters() / job.tp}
    if job.has_experts:
        load, routed_bytes = job.top_k * expert_load, job.top_k * size_bytes / job.tp
        experts = Computation("experts", mlp_flops * load)
        mlp = [
            Exchange("dispatch", "all-to-all", EXPERT_GROUP, routed_bytes),
            *_split_among_tensor_ranks(job, experts, size_bytes * load),
            Exchange("combine", "all-to-all", EXPERT_GROUP, routed_bytes, is_transposed=True),
        ]
        local_expert_count = job.expert_count // job.ep
        parameter_counts[EXPERT_DATA_GROUP] = (
            local_expert_count * job.count_mlp_parameters() / job.tp
        )
    else:
        mlp = _split_among_tensor_ranks(job, Computation("mlp", mlp_flops), size_bytes)
        parameter_counts[DATA_GROUP] += job.count_mlp_parameters() / job.tp
    recomputation = attention + mlp if job.recompute else []
    return Layer(attention + mlp, recomputation + _differentiate(mlp + attention), parameter_counts)


def build_embedding_layer(job: TrainingOptions) -> Layer:
    return Layer([], [], {DATA_GROUP: job.count_embedding_parameters() / job.tp})


def build_output_layer(job: TrainingOptions) -> Layer:
    parameter_count = job.count_embedding_parameters() / job.tp
    flops = 2 * job.microbatch * job.sequence * parameter_count
    forward: list[Computation | Exchange] = [Computation("logits", flops)]
    return Layer(forward, _differentiate(forward), {DATA_GROUP: parameter_count})


def _split_among_tensor_ranks(
    job: TrainingOptions, computation: Computation, size_bytes: float
) -> list[Computation | Exchange]:
    name = computation.name
    if not job.splits_activations:
        return [computation, Exchange(name, "all-reduce", TENSOR_GROUP, size_bytes)]
    return [
        Exchange(name, "all-gather", TENSOR_GROUP, size_bytes),
        computation,
        Exchange(name, "reduce-scatter", TENSOR_GROUP, size_bytes),
    ]


def _differentiate(blocks: list[Computation | Exchange]) -> list[Computation | Exchange]:
    """Return the backward operations of `blocks`, each of which is its own mirror image."""
    return [
        Computation(f"{each.name} backward", _BACKWARD_FLOP_RATIO * each.flops)
        if isinstance(each, Computation)
        else each
        for each in blocks
    ]
