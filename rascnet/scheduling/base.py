"""The base class and registry of schedulers."""

from typing import ClassVar

from rascnet.engine.api import Simulation
from rascnet.engine.records import Program
from rascnet.specs import Registry, Scheme


class Scheduler(Scheme):
    """A queue discipline for every port, and for the packets of every stack."""

    is_node_local: ClassVar[bool] = False
    """A plug-in's promise that each hook uses only the state of the node at which it runs."""

    def create_program(self, simulation: Simulation) -> Program | None:
        """Return the discipline's hooks and state, or None for plain FIFO queues."""
        raise NotImplementedError


SCHEDULERS: Registry[Scheduler] = Registry("scheduler", "rascnet.scheduling")
