"""Nodes specified by count: identical machines, or blades of each kind."""

from typing import Any, ClassVar

import numpy as np

from rascnet.allocation.columns import OpenScheme
from rascnet.allocation.model import MAX_COMPONENTS_PER_NODE_RESOURCE, Hardware
from rascnet.allocation.resources.base import (
    RESOURCES,
    HardwareContext,
    Resources,
    assemble_hardware,
)
from rascnet.allocation.tiers import MAX_AMOUNT, Amount
from rascnet.specs import option
from rascnet.topology.model import MAX_NODES


def declare_count_option(default: int | None, description: str) -> Any:
    return option(default, description, ge=0, lt=MAX_NODES)


def _declare_amount_option(default: float, description: str) -> Any:
    return option(default, description, ge=0, le=MAX_AMOUNT)


@RESOURCES.add("uniform")
class Uniform(Resources, OpenScheme):
    """Identical nodes, as in uniform:cpu=64,memory=256."""

    extra_keys_field: ClassVar[str] = "amounts"
    nodes: int | None = declare_count_option(
        None, "Number of nodes; by default, every host of the fabric, or 64"
    )
    amounts: dict[str, Amount] = option({}, "Any RESOURCE=AMOUNT")

    def build_hardware(self, context: HardwareContext) -> Hardware:
        default_count = context.topology.host_count if context.topology else 64
        nodes = default_count if self.nodes is None else self.nodes
        return assemble_hardware(context.resolve_topology(nodes), np.arange(nodes), self.amounts)


@RESOURCES.add("blades")
class Blades(Resources):
    """Blades of five kinds, interleaved evenly. A resource with dedicated blades is remote."""

    servers: int = declare_count_option(0, "Number of blades with cores and server_gb of memory")
    compute: int = declare_count_option(0, "Number of blades with only cores")
    memory: int = declare_count_option(0, "Number of blades with memory_gb")
    storage: int = declare_count_option(0, "Number of blades with storage_gb")
    accelerator: int = declare_count_option(0, "Number of blades with accelerators")
    cores: float = _declare_amount_option(64, "Amount of cpu per server or compute blade")
    server_gb: float = _declare_amount_option(256, "Amount of memory per server blade")
    memory_gb: float = _declare_amount_option(1024, "Amount of memory per memory blade")
    storage_gb: float = _declare_amount_option(16000, "Amount of storage per storage blade")
    accelerators: float = _declare_amount_option(8, "Accelerators per accelerator blade")
    components: int = option(
        1, "Components per blade and resource", ge=1, le=MAX_COMPONENTS_PER_NODE_RESOURCE
    )

    def find_unused_parameters(self, has_topology: bool) -> dict[str, str]:
        blade_kinds = {
            "cores": ("servers", "compute"),
            "server_gb": ("servers",),
            "memory_gb": ("memory",),
            "storage_gb": ("storage",),
            "accelerators": ("accelerator",),
        }
        return {
            parameter: " and ".join(f"{kind}=0" for kind in kinds)
            for parameter, kinds in blade_kinds.items()
            if not any(getattr(self, kind) for kind in kinds)
        }

    def build_hardware(self, context: HardwareContext) -> Hardware:
        names = ("servers", "compute", "memory", "storage", "accelerator")
        counts = [getattr(self, name) for name in names]
        topology = context.resolve_topology(sum(counts))
        positions = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
        kinds = np.repeat(names, counts)[np.argsort(positions, kind="stable")]
        amounts = {
            "cpu": self.cores * np.isin(kinds, names[:2]),
            "memory": self.server_gb * (kinds == "servers") + self.memory_gb * (kinds == "memory"),
            "storage": self.storage_gb * (kinds == "storage"),
            "accelerator": self.accelerators * (kinds == "accelerator"),
        }
        remote = tuple(name for name in names[2:] if getattr(self, name))
        nodes = np.arange(len(kinds))
        return assemble_hardware(
            topology, nodes, amounts, kinds, components=self.components, remote=remote
        )
