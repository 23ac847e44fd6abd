"""The parameters of a training job, and their consistency checks."""

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.tasks.graph import MAX_RANKS
from rascnet.units import Bytes
from rascnet.workload.generators.collective_groups import MAX_SKEW
from rascnet.workload.generators.collective_options import CollectiveOptions
from rascnet.workload.training.transformer import Transformer


class TrainingOptions(Transformer, CollectiveOptions):
    dp: int | None = option(
        None, "Data-parallel replicas; by default, as many as the hosts allow", ge=1, le=MAX_RANKS
    )
    tp: int = option(1, "Tensor-parallel ranks", ge=1, le=MAX_RANKS)
    pp: int = option(1, "Pipeline stages", ge=1, le=MAX_RANKS)
    ep: int = option(1, "Expert-parallel ranks; a divisor of dp", ge=1, le=MAX_RANKS)
    interleave: int = option(1, "Chunks of layers per pipeline stage", ge=1, le=4096)
    microbatches: int | None = option(
        None, "Microbatches per replica and iteration; by default, pp", ge=1, le=1 << 20
    )
    microbatch: int = option(1, "Sequences per microbatch", ge=1, le=1 << 20)
    tflops: float = option(400, "Sustained TFLOP/s of each rank", ge=0.001)
    element: Bytes = option("2B", "Size of an activation or parameter", ge=1, le=16)
    gradient: Bytes = option("2B", "Size of a parameter's gradient", ge=1, le=16)
    overlap: bool = option(True, "Overlap the data-parallel collectives with computation")
    sharded: bool = option(
        False, "Shard the optimizer: all-gather parameters and reduce-scatter gradients"
    )
    sequence_parallel: bool = option(
        False, "Split activations among the tensor-parallel ranks, as experts always do"
    )
    recompute: bool = option(False, "Repeat each layer's forward pass before its backward pass")
    skew: float = option(
        0, "Zipf exponent of the expert-parallel ranks' popularity", ge=0, le=MAX_SKEW
    )

    @property
    def microbatch_count(self) -> int:
        return self.microbatches or self.pp

    @property
    def expert_count(self) -> int:
        return self.experts or self.ep

    @property
    def has_experts(self) -> bool:
        return self.expert_count > 1

    @property
    def splits_activations(self) -> bool:
        return self.sequence_parallel or self.has_experts

    def count_replicas(self, host_count: int) -> int:
        """Return `dp` or its default. Raises InputError if the options are inconsistent."""
        dp = self.dp or max(host_count // (self.tp * self.pp * self.ep), 1) * self.ep
        if dp * self.tp * self.pp > host_count:
            raise InputError(
                f"dp={dp}, tp={self.tp} and pp={self.pp} require {dp * self.tp * self.pp:,} hosts, "
                f"got {host_count:,}. Decrease them, or use a larger topology"
            )
        microbatch_divisor = self.pp if self.interleave > 1 else 1
        for name, value, divisor_name, divisor in (
            ("dp", dp, "ep", self.ep),
            ("experts", self.expert_count, "ep", self.ep),
            ("layers", self.layers, "pp x interleave", self.pp * self.interleave),
            ("microbatches", self.microbatch_count, "pp, with interleave", microbatch_divisor),
        ):
            if value % divisor:
                raise InputError(
                    f"{name}={value} must be a multiple of {divisor_name} ({divisor}). Change one"
                )
        if self.interleave > 1 and self.pp == 1:
            raise InputError(f"interleave={self.interleave} requires a pipeline. Increase pp")
        if self.skew and self.ep == 1:
            raise InputError(f"skew={self.skew} requires expert parallelism. Increase ep")
        is_top_k_used = self.has_experts or "top_k" in self.model_fields_set
        if is_top_k_used and self.top_k > self.expert_count:
            raise InputError(
                f"top_k={self.top_k} exceeds experts={self.expert_count}. Decrease top_k"
            )
        return dp
