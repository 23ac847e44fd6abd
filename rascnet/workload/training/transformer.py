"""The dimensions of a transformer, and the parameter and FLOP counts that follow from them."""

from rascnet.specs import Parameters, option

_MAX_DIMENSION = 1 << 24


class Transformer(Parameters):
    layers: int = option(24, "Transformer layers", ge=1, le=4096)
    hidden: int = option(1024, "Hidden size", ge=1, le=_MAX_DIMENSION)
    ffn: int | None = option(
        None, "Hidden size of an MLP or expert; by default, 4 x hidden", ge=1, le=_MAX_DIMENSION
    )
    gated: bool = option(False, "Each MLP has three matrices, as with SwiGLU, instead of two")
    kv_ratio: int = option(1, "Query heads per key and value head", ge=1, le=_MAX_DIMENSION)
    vocabulary: int = option(
        50257, "Vocabulary size; 0 omits the embedding and output layers", ge=0, le=_MAX_DIMENSION
    )
    sequence: int = option(2048, "Tokens per sequence", ge=1, le=_MAX_DIMENSION)
    experts: int | None = option(
        None, "Experts per layer; by default, ep. 1 is a dense model", ge=1, le=_MAX_DIMENSION
    )
    top_k: int = option(2, "Experts that process each token", ge=1, le=_MAX_DIMENSION)

    def count_attention_parameters(self) -> float:
        """Return the size of one layer's query, output, key and value matrices."""
        return self.hidden**2 * (2 + 2 / self.kv_ratio)

    def count_mlp_parameters(self) -> int:
        """Return the size of one MLP or expert."""
        return (3 if self.gated else 2) * self.hidden * (self.ffn or 4 * self.hidden)

    def count_embedding_parameters(self) -> int:
        """Return the size of the embedding, which equals that of the output layer."""
        return self.vocabulary * self.hidden

    def count_attention_flops(self) -> float:
        """Return the forward FLOPs per token of the projections and of causal attention."""
        return 2 * self.count_attention_parameters() + 2 * self.sequence * self.hidden
