"""Base class and registry of hardware sources."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.allocation.model import (
    MAX_COMPONENTS,
    MAX_COMPONENTS_PER_NODE_RESOURCE,
    MAX_NODE_KINDS,
    MAX_RESOURCES,
    REQUEST_FIELDS,
    Hardware,
)
from rascnet.allocation.resources import transforms
from rascnet.errors import InputError, add_error_context
from rascnet.specs import Parameters, Registry, Scheme, option
from rascnet.topology.base import build_topology
from rascnet.topology.model import MAX_NODES, LinkDefaults, Topology
from rascnet.units import Fraction

SCALE_SUFFIX = "_scale"
"""The parameter `RESOURCE_scale` of any source multiplies the capacity of that resource."""


class HardwareContext(NamedTuple):
    """The topology, link defaults and random stream from which a source builds hardware."""

    topology: Topology | None
    """The topology that the user specified, if any."""
    links: LinkDefaults
    rng: np.random.Generator
    is_sampled: bool = False
    """Whether only a sample of the nodes must fit the user's topology."""

    def resolve_topology(self, node_count: int) -> Topology:
        """Return the user's topology, or else a single switch with `node_count` hosts."""
        if node_count == 0:
            raise InputError("at least 1 node is required, got 0")
        topology = self.topology or build_topology(f"star:{node_count}", self.links)
        if node_count > topology.host_count and self.is_sampled:
            return self._replace(topology=None).resolve_topology(node_count)
        if node_count > topology.host_count:
            raise InputError(
                f"there are {node_count:,} nodes, but the fabric has {topology.host_count:,} "
                "hosts. Use fewer nodes or a larger topology"
            )
        return topology


class _Scale(Parameters):
    factor: float = option(..., "Multiplier of a resource's capacity", ge=1e-18, le=1e18)


class Resources(Scheme):
    has_own_fabric: ClassVar[bool] = False
    """Whether the source provides a topology other than a single switch."""

    sample: Fraction | None = option(None, "Fraction of the nodes to keep, as 25%", gt=0)
    sample_nodes: int | None = option(None, "Number of nodes to keep", ge=1, lt=MAX_NODES)
    scales: dict[str, float] = option(
        {}, "Any RESOURCE_scale=FACTOR, which multiplies that resource on every node"
    )

    @classmethod
    def check(cls, values: Mapping[str, Any], **context: Any) -> Self:
        scales, others = {}, {}
        for key, value in values.items():
            if key.endswith(SCALE_SUFFIX):
                scales[key.removesuffix(SCALE_SUFFIX)] = _parse_scale(key, value)
            else:
                others[key] = value
        if "sample" in others and "sample_nodes" in others:
            raise InputError("specify either sample= or sample_nodes=, not both")
        return super().check({"scales": scales} | others, **context)

    def build_hardware(self, context: HardwareContext) -> Hardware:
        """Return the source's nodes, before the parameters that all sources share are applied."""
        raise NotImplementedError

    def build_transformed_hardware(self, context: HardwareContext) -> Hardware:
        """Build the hardware, then sample its nodes and scale its resources."""
        is_sampled = bool(self.sample or self.sample_nodes)
        hardware = self.build_hardware(context._replace(is_sampled=is_sampled))
        if is_sampled:
            hardware = self._sample_hardware(hardware, context)
        for resource, factor in self.scales.items():
            with add_error_context(resource + SCALE_SUFFIX):
                hardware = transforms.scale_resource(hardware, resource, factor)
        return hardware

    def _sample_hardware(self, hardware: Hardware, context: HardwareContext) -> Hardware:
        """Return a sample. Its nodes keep their hosts if the fabric can contain all nodes."""
        order = transforms.order_for_sampling(hardware, context.rng)
        count = self.sample_nodes or max(round((self.sample or 1) * len(order)), 1)
        if count > len(order):
            raise InputError(
                f"sample_nodes={count} exceeds the source's {len(order):,} nodes. Decrease it"
            )
        nodes, ids = np.sort(order[:count]), hardware.topology.ids
        sampled = transforms.retain_nodes(hardware, nodes)
        fabric_host_count = context.topology.host_count if context.topology else 0
        if self.has_own_fabric or hardware.topology.host_count <= fabric_host_count:
            return sampled
        topology = context.resolve_topology(count)
        if ids.dtype.kind == "U":
            topology = rename_first_hosts(topology, ids[nodes].tolist())
        return transforms.move_nodes(sampled, topology)

    def find_unused_parameters(self, has_topology: bool) -> dict[str, str]:
        """Return the parameters that have no effect, each with the reason."""
        return {}


RESOURCES: Registry[Resources] = Registry("resource", "rascnet.allocation.resources")


def _parse_scale(key: str, value: Any) -> float:
    try:
        return _Scale.check({"factor": value}).factor
    except InputError:
        reason = f'"{value}" is not a factor between 1e-18 and 1e18, such as 0.8'
        raise InputError(reason, option=key) from None


def rename_first_hosts(topology: Topology, names: list[str]) -> Topology:
    """Return `topology` with `names` as the ids of its first hosts. Other ids get brackets."""
    ids = [*names, *(f"({name})" for name in topology.ids[len(names) :])]
    return replace(topology, ids=np.array(ids))


def assemble_hardware(
    topology: Topology,
    nodes: NDArray[np.int64],
    amounts: Mapping[str, Any],
    kinds: Any = None,
    domains: Any = None,
    components: int = 1,
    **hardware_fields: Any,
) -> Hardware:
    """Return `Hardware` from the parallel arrays `nodes`, `amounts`, `kinds` and `domains`.

    Each amount is split equally into `components` components.
    """
    if not 1 <= len(amounts) <= MAX_RESOURCES:
        raise InputError(
            f"the number of resources must be 1 to {MAX_RESOURCES}, got {len(amounts)}"
        )
    if reserved := amounts.keys() & {*REQUEST_FIELDS, "duration_s"}:
        raise InputError(
            f'resource name "{min(reserved)}" is reserved for a request column. Rename the resource'
        )
    table = np.stack([np.broadcast_to(amount, len(nodes)) for amount in amounts.values()], axis=1)
    row, resource = np.nonzero(table)
    if not 1 <= len(row) * components <= MAX_COMPONENTS:
        raise InputError(
            f"the number of components with non-zero capacity must be 1 to {MAX_COMPONENTS:,}, "
            f"got {len(row) * components:,}"
        )
    component_count = np.bincount(nodes[row] * len(amounts) + resource).max()
    if component_count > MAX_COMPONENTS_PER_NODE_RESOURCE:
        raise InputError(
            f"a node is limited to {MAX_COMPONENTS_PER_NODE_RESOURCE} components per resource, "
            f"got {component_count}"
        )
    rows = {"node": nodes[row], "resource": resource, "capacity": table[row, resource] / components}
    host_kinds = pl.repeat(None, topology.host_count, dtype=pl.String, eager=True)
    if kinds is not None:
        host_kinds.scatter(nodes, pl.Series(kinds).str.to_lowercase())
    if (kind_count := host_kinds.drop_nulls().n_unique()) > MAX_NODE_KINDS:
        raise InputError(
            f"kind: at most {MAX_NODE_KINDS} node kinds are supported, got {kind_count}"
        )
    host_domains = np.zeros(topology.host_count, np.int64)
    if domains is not None:
        host_domains[nodes] = np.unique(domains, return_inverse=True)[1]
    component_table = pl.concat([pl.DataFrame(rows)] * components).sort(
        "node", "resource", maintain_order=True
    )
    return Hardware(
        topology, tuple(amounts), component_table, host_kinds, host_domains, **hardware_fields
    )
