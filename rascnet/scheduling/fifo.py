"""The default queue discipline."""

from rascnet.engine.api import Simulation
from rascnet.scheduling.base import SCHEDULERS, Scheduler


@SCHEDULERS.add("fifo")
class Fifo(Scheduler):
    """First in, first out. A full queue drops the arriving packet."""

    def create_program(self, simulation: Simulation) -> None:
        return None
