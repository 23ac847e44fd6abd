"""The base class and registry of transport schemes."""

from typing import Any, ClassVar

import numpy as np

from rascnet.engine.api import DEFAULT_QUEUE_BYTES, FabricScales, Floats, Simulation
from rascnet.engine.records import Stack
from rascnet.fluid.model import FluidModel
from rascnet.routing.base import Routing
from rascnet.specs import Registry, Scheme


class Transport(Scheme):
    queue_per_flow: ClassVar[bool] = False
    """Whether each flow has its own queue at every port."""
    is_lossless: ClassVar[bool] = False
    """Whether the transport enables PFC in a run that does not set `pfc`."""
    is_open_loop: ClassVar[bool] = False
    """Whether rates ignore feedback, so packets must follow the routing's link fractions."""
    uses_pull_priority: ClassVar[bool] = False
    is_node_local: ClassVar[bool] = False
    """A plug-in's promise that each hook uses only the state of the node at which it runs."""

    def derive_queue_bytes(self, scales: FabricScales) -> Floats:
        """Return each port's queue size for a run that does not set `queue`."""
        return np.full_like(scales.rate_bps, DEFAULT_QUEUE_BYTES)

    def get_fluid_model(self) -> FluidModel | None:
        """Return the model that the fluid engine simulates, or None if there is none."""
        return None

    def install(self, stack: Stack, simulation: Simulation, routing: Routing) -> dict[str, Any]:
        """Set the transport hooks of `stack`. Return the derived parameters, by name."""
        raise NotImplementedError


TRANSPORTS: Registry[Transport] = Registry("transport", "rascnet.transport")
