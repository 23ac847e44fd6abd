"""The options that select collective algorithms, for every workload that contains collectives."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.specs import option
from rascnet.tasks.collectives.spec import (
    ALGORITHMS,
    MAX_CHANNELS,
    Algorithm,
    CollectiveSpec,
    uses_rings,
)
from rascnet.units import Bytes, Picoseconds
from rascnet.workload.base import Workload, WorkloadContext
from rascnet.workload.generators.collective_groups import (
    find_domain_size,
    find_grid_shape,
    find_switch_domain_size,
)


class CollectiveOptions(Workload):
    algorithm: Algorithm | None = option(
        None,
        "ring, axes, tree, halving-doubling, direct, hierarchical or in-switch; by default, ring, "
        "or direct for an all-to-all",
    )
    channels: int = option(
        1, "Parallel copies of the algorithm, which split the data", ge=1, le=MAX_CHANNELS
    )
    bidirectional: bool | None = option(
        None, "Send half of the data around each ring in reverse; by default, only for axes"
    )
    step: Picoseconds = option("0s", "Fixed delay before the sends of each step")
    chunk: Bytes = option("256KiB", "Size of the messages that a chain or tree pipelines", ge=1)
    domain: int | None = option(
        None, "Consecutive members per server; by default, from the fabric", ge=1
    )
    switch_efficiency: float = option(
        1, "Fraction of the link rate that in-switch attains", ge=0.01, le=1
    )

    def create_spec(
        self,
        context: WorkloadContext,
        collective_type: str,
        member_hosts: NDArray[np.int64],
        size_bytes: int,
        root: int = 0,
        **fields: Any,
    ) -> CollectiveSpec:
        """Return the spec of one collective in a workload that mixes types and groups.

        `member_hosts` has the hosts of one group, or of one group per row. If `algorithm` does not
        apply to the type or the hosts, the type's default is used: see `describe_fallbacks`.
        """
        groups = np.atleast_2d(member_hosts)
        algorithm = self.algorithm if self.algorithm in ALGORITHMS[collective_type] else None
        try:
            layout = self.find_layout(context, groups, algorithm)
        except InputError:
            algorithm, layout = None, self.find_layout(context, groups, None)
        if not uses_rings(collective_type, algorithm or ALGORITHMS[collective_type][0]):
            fields["bidirectional"] = None
        fields = self.get_spec_fields() | layout | fields | {"algorithm": algorithm, "root": root}
        return CollectiveSpec(collective_type, groups.shape[1], size_bytes, **fields)

    def describe_fallbacks(self, specs: Iterable[CollectiveSpec]) -> tuple[str, ...]:
        """Return a note on the `specs` to which `algorithm` did not apply, if there are any."""
        fallbacks = {
            f"{spec.type} of {spec.member_count} ranks ({spec.selected_algorithm})"
            for spec in specs
            if spec.algorithm != self.algorithm and spec.member_count > 1
        }
        note = f"algorithm={self.algorithm} does not apply to the type or hosts of: "
        return (note + ", ".join(sorted(fallbacks)),) if fallbacks else ()

    def describe_unused_options(self, specs: Sequence[CollectiveSpec]) -> tuple[str, ...]:
        """Return a note on each option that is set and affects none of `specs`."""
        algorithms = {spec.selected_algorithm for spec in specs}
        has_rings = any(spec.has_rings for spec in specs)
        is_used = {
            "bidirectional": has_rings,
            "chunk": "tree" in algorithms or any(spec.is_rooted for spec in specs),
            "domain": "hierarchical" in algorithms
            or (self.channels > 1 and algorithms & {"ring", "tree"}),
            "switch_efficiency": "in-switch" in algorithms,
        }
        return tuple(
            f"{name}= has no effect on the collectives of {self.name or self.kind}"
            for name in is_used
            if name in self.model_fields_set and not is_used[name]
        )

    def get_spec_fields(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm,
            "channels": self.channels,
            "bidirectional": self.bidirectional,
            "step_ps": self.step,
            "chunk_bytes": self.chunk,
            "switch_efficiency": self.switch_efficiency,
        }

    def find_layout(
        self, context: WorkloadContext, groups: NDArray[np.int64], algorithm: Algorithm | None
    ) -> dict[str, Any]:
        """Return the spec fields that follow from the hosts of `groups`, or raise InputError."""
        topology, member_count = context.topology, groups.shape[1]
        if algorithm == "axes":
            return {"shape": find_grid_shape(topology, groups)}
        if algorithm == "in-switch":
            return {"domain_size": find_switch_domain_size(topology, groups)}
        if algorithm != "hierarchical" and self.channels == 1:
            return {}
        domain_size = min(self.domain or find_domain_size(topology, groups), member_count)
        if domain_size and member_count % domain_size == 0:
            return {"domain_size": domain_size}
        if algorithm == "hierarchical":
            raise InputError(
                f"algorithm=hierarchical requires equally many consecutive members in each server, "
                f"rack or leaf. Set domain= to a divisor of {member_count}"
            )
        return {}
