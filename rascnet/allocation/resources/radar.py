"""The data centres of the Radar paper, at blade, rack and pod scale."""

from typing import ClassVar, Literal

import numpy as np

from rascnet.allocation.model import Hardware
from rascnet.allocation.resources.base import (
    RESOURCES,
    HardwareContext,
    Resources,
    assemble_hardware,
)
from rascnet.specs import option
from rascnet.topology.model import Topology, check_size, expand_to_links
from rascnet.topology.wiring import pairs

RADAR_RESOURCES = ("cpu", "memory", "accelerator")
_COMPONENTS_PER_BLADE, _UNITS_PER_COMPONENT = 3, 100
_BLADE_NS, _SWITCH_NS = (50, 60), (100, 150)
_NS_PER_METRE, _IN_RACK_METRES, _BETWEEN_RACKS_METRES = 5, 2, (10, 30)


@RESOURCES.add("radar")
class RadarPod(Resources):
    """The pod of Radar's static scenario. With a topology, each host is one Radar blade."""

    argument: ClassVar[str] = "scale"
    has_own_fabric: ClassVar[bool] = True
    scale: Literal["blade", "rack", "pod"] = option(
        "rack", "blade, rack or pod: the scope of resource disaggregation"
    )
    racks: int = option(3, "Racks in the pod", ge=1)
    blades: int = option(3, "Blades per rack", ge=1)
    leaves: int = option(1, "Leaf switches per rack", ge=1)
    spines: int = option(1, "Spine switches in the pod", ge=1)

    def find_unused_parameters(self, has_topology: bool) -> dict[str, str]:
        parameters = ("racks", "blades", "leaves", "spines") if has_topology else ()
        return dict.fromkeys(parameters, "--topology replaces the pod's own fabric")

    def build_hardware(self, context: HardwareContext) -> Hardware:
        topology = context.topology or self._build_pod_topology(context)
        nodes, resource_count = np.arange(topology.host_count), len(RADAR_RESOURCES)
        rack = nodes // (
            topology.host_count // topology.rack_count if context.topology else self.blades
        )
        if self.scale == "blade":
            amounts = dict.fromkeys(RADAR_RESOURCES, _UNITS_PER_COMPONENT)
            return assemble_hardware(topology, nodes, amounts, default_failure_level="switches")
        by_rack = self.scale == "pod" and not context.topology
        node_resource = (rack if by_rack else nodes) % resource_count
        return assemble_hardware(
            topology,
            nodes,
            {
                name: _COMPONENTS_PER_BLADE * _UNITS_PER_COMPONENT * (node_resource == index)
                for index, name in enumerate(RADAR_RESOURCES)
            },
            domains=rack if self.scale == "rack" else None,
            components=_COMPONENTS_PER_BLADE,
            remote=RADAR_RESOURCES,
            default_failure_level="switches",
        )

    def _build_pod_topology(self, context: HardwareContext) -> Topology:
        """Return a leaf-spine pod. Each link's latency includes blade and half of switch delays."""
        host_count = self.racks * self.blades
        leaf_count = self.racks * self.leaves
        rng = context.rng
        check_size(
            host_count + leaf_count + self.spines,
            host_count * self.leaves + leaf_count * self.spines,
        )
        leaf = host_count + np.arange(leaf_count)
        down = pairs(
            np.arange(host_count).reshape(self.racks, -1, 1), leaf.reshape(self.racks, 1, -1)
        )
        up = pairs(leaf[:, None], host_count + leaf_count + np.arange(self.spines))
        switches_ns = rng.uniform(*_SWITCH_NS, leaf_count + self.spines) / 2
        delay_ns = np.append(rng.uniform(*_BLADE_NS, host_count), switches_ns)
        metres = np.append(
            [_IN_RACK_METRES] * len(down), rng.uniform(*_BETWEEN_RACKS_METRES, len(up))
        )
        ends = np.concatenate([down, up])
        latency_ns = _NS_PER_METRE * metres + delay_ns[ends].sum(axis=1)
        return Topology(
            ids=np.arange(len(delay_ns)),
            host_count=host_count,
            hosts_forward=False,
            ends=ends,
            rate_bps=expand_to_links(context.links.rate_bps, len(ends)),
            latency_ps=expand_to_links(np.rint(1000 * latency_ns), len(ends)),
        )


@RESOURCES.add("radar-dynamic")
class LargeRadarPod(RadarPod):
    """The pod of Radar's dynamic scenario."""

    racks: int = option(9, "Racks in the pod", ge=1)
    blades: int = option(48, "Blades per rack", ge=1)
    leaves: int = option(2, "Leaf switches per rack", ge=1)
    spines: int = option(10, "Spine switches in the pod", ge=1)
