"""The machines of the OLRSA paper's Table II."""

import numpy as np

from rascnet.allocation.model import Hardware
from rascnet.allocation.resources.base import (
    RESOURCES,
    HardwareContext,
    Resources,
    assemble_hardware,
)
from rascnet.allocation.resources.blades import declare_count_option

_MACHINES = {"cpu": (64, 96, 128), "memory": (120, 180, 240), "storage": (200, 300, 400)}


@RESOURCES.add("olrsa")
class OlrsaMachines(Resources):
    """The three pools of machines of Xu and Tian."""

    type1: int = declare_count_option(92, "Machines with 64 cpu, 120 GB memory and 200 GB storage")
    type2: int = declare_count_option(93, "Machines with 1.5 times the capacity of type1")
    type3: int = declare_count_option(63, "Machines with twice the capacity of type1")

    def build_hardware(self, context: HardwareContext) -> Hardware:
        counts = self.type1, self.type2, self.type3
        amounts = {name: np.repeat(sizes, counts) for name, sizes in _MACHINES.items()}
        kinds = np.repeat(["type1", "type2", "type3"], counts)
        return assemble_hardware(
            context.resolve_topology(len(kinds)), np.arange(len(kinds)), amounts, kinds
        )
