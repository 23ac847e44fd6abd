"""The parameters of one collective operation, and the algorithms that each type supports."""

from dataclasses import dataclass
from math import prod
from typing import Literal, get_args

from rascnet.errors import InputError

Algorithm = Literal[
    "ring", "axes", "tree", "halving-doubling", "direct", "hierarchical", "in-switch"
]
_BLOCK_ALGORITHMS: tuple[Algorithm, ...] = (
    "ring",
    "axes",
    "halving-doubling",
    "direct",
    "hierarchical",
)
_ROOTED_ALGORITHMS: tuple[Algorithm, ...] = ("ring", "axes", "tree", "direct", "hierarchical")
ALGORITHMS: dict[str, tuple[Algorithm, ...]] = {
    "all-reduce": get_args(Algorithm),
    "reduce-scatter": _BLOCK_ALGORITHMS,
    "all-gather": _BLOCK_ALGORITHMS,
    "all-to-all": ("direct", "ring", "axes", "hierarchical"),
    "broadcast": _ROOTED_ALGORITHMS,
    "reduce": _ROOTED_ALGORITHMS,
    "gather": ("direct",),
    "scatter": ("direct",),
    "barrier": ("halving-doubling", "ring", "axes", "tree", "direct", "hierarchical", "in-switch"),
}
"""The algorithms of each type of collective. The first is the default."""
MAX_CHANNELS = 64
DEFAULT_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class CollectiveSpec:
    """A collective among the members 0 to `member_count` - 1. Raises InputError if invalid."""

    type: str
    member_count: int
    size_bytes: int
    """One member's whole buffer: the output of a gather or all-gather, otherwise the input."""
    algorithm: Algorithm | None = None
    root: int = 0
    step_ps: int = 0
    channels: int = 1
    bidirectional: bool | None = None
    """Whether each ring has a reversed copy. By default, only those of `axes` have one."""
    chunk_bytes: int = DEFAULT_CHUNK_BYTES
    """The maximum message size in a pipelined chain or tree."""
    shape: tuple[int, ...] = ()
    """For `axes`, the lengths of the members' grid. The first coordinate varies fastest."""
    domain_size: int = 0
    """The number of consecutive members in each server or rack; 0 if all are in one."""
    switch_efficiency: float = 1.0
    """The fraction of the link rate that `in-switch` attains."""
    weights: tuple[float, ...] = ()
    """For `all-to-all`, the relative size of the block that each member receives from a peer."""
    is_transposed: bool = False
    """Whether `weights` apply to the sender, as when experts return their results."""

    def __post_init__(self) -> None:
        if self.type not in ALGORITHMS:
            raise InputError(f'unknown collective "{self.type}". Use {", ".join(ALGORITHMS)}')
        if self.algorithm not in (None, *ALGORITHMS[self.type]):
            raise InputError(
                f"algorithm={self.algorithm} does not apply to {self.type}. "
                f"Use {', '.join(ALGORITHMS[self.type])}"
            )
        self._check_ranges()
        if self.bidirectional and not self.has_rings:
            raise InputError(
                f"bidirectional=true requires rings, and {self.type} with "
                f"algorithm={self.selected_algorithm} has none. Remove it"
            )
        if self.weights and self.selected_algorithm not in ("direct", "ring"):
            raise InputError(
                f"skew does not apply to algorithm={self.algorithm}. Use direct or ring"
            )

    def _check_ranges(self) -> None:
        count = self.member_count
        is_all_to_all = self.type == "all-to-all"
        for name, is_valid, requirement in (
            ("member_count", count >= 1, "at least 1"),
            ("size_bytes", self.size_bytes >= 0, "at least 0"),
            ("root", 0 <= self.root < count, f"from 0 to {count - 1}"),
            ("step_ps", self.step_ps >= 0, "at least 0"),
            ("channels", 1 <= self.channels <= MAX_CHANNELS, f"from 1 to {MAX_CHANNELS}"),
            ("chunk_bytes", self.chunk_bytes >= 1, "at least 1"),
            ("switch_efficiency", 0 < self.switch_efficiency <= 1, "above 0 and at most 1"),
            (
                "shape",
                not self.shape or (prod(self.shape) == count and min(self.shape) >= 1),
                f"positive lengths whose product is {count}",
            ),
            (
                "domain_size",
                self.domain_size >= 0 and count % (self.domain_size or 1) == 0,
                f"0 or a divisor of {count}",
            ),
            (
                "weights",
                not self.weights
                or (
                    is_all_to_all
                    and len(self.weights) == count
                    and min(self.weights) >= 0
                    and 0 < sum(self.weights) < float("inf")
                ),
                f"{count} non-negative numbers with a positive sum, for an all-to-all",
            ),
        ):
            if not is_valid:
                raise InputError(f"{name}={getattr(self, name)} must be {requirement}")

    @property
    def selected_algorithm(self) -> Algorithm:
        return self.algorithm or ALGORITHMS[self.type][0]

    @property
    def is_rooted(self) -> bool:
        return self.type in ("broadcast", "reduce", "gather", "scatter")

    @property
    def has_rings(self) -> bool:
        return uses_rings(self.type, self.selected_algorithm)

    @property
    def bus_bytes(self) -> float:
        """The bytes that, divided by the duration, give the bus bandwidth of nccl-tests."""
        remote_fraction = (self.member_count - 1) / self.member_count
        factors = {"all-reduce": 2 * remote_fraction, "broadcast": 1, "reduce": 1, "barrier": 0}
        return self.size_bytes * factors.get(self.type, remote_fraction)


def uses_rings(collective_type: str, algorithm: Algorithm) -> bool:
    """Return whether the algorithm consists of rings or chains, which have a direction."""
    return collective_type != "all-to-all" and algorithm in ("ring", "axes", "hierarchical")
