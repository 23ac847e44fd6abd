"""The base classes of services, and the testbed that runs them."""

import random
from typing import TYPE_CHECKING, Any

import numpy as np

from rascnet.errors import InputError, add_error_context
from rascnet.services.hosts import Host, Steps
from rascnet.services.parameters import MAX_THREADS, HostParameters, Interval, Nanoseconds
from rascnet.specs import Registry, option
from rascnet.topology.naming import select_hosts

if TYPE_CHECKING:
    from rascnet.cosim.fabric import Fabric


class Service(HostParameters):
    """The parameters of a service. Times are stored in ns, the unit of the SimPy clock."""

    hosts: str | None = option(
        None, "Hosts assigned to the roles, in order, as 0+3+8-15 or 25%; by default, the first"
    )
    load: int = option(0, "Busy threads on each server", ge=0, le=MAX_THREADS)
    warmup: Nanoseconds = option("1s", "Simulated time before measurement starts")
    duration: Interval = option("2s", "Length of the measurement interval")

    def start(self, bed: "Testbed") -> "Model":
        """Start the service's SimPy processes on the testbed `bed`, and return its model."""
        raise NotImplementedError


class Model:
    """The state of a running service."""

    def get_metrics(self) -> dict[str, Any]:
        """Return the service-specific entries of the summary."""
        return {}


class Testbed:
    """The hosts, random streams and latency measurements of one run."""

    def __init__(self, fabric: "Fabric", service: Service) -> None:
        self.fabric, self.env, self.service = fabric, fabric.env, service
        self.latencies_ns: list[float] = []
        self.unfinished_count = 0

    def hosts(self, **roles: int) -> list[list[Host]]:
        """Return one list of hosts per `ROLE=COUNT` keyword. No host has two roles."""
        names = self.fabric.hosts
        if self.service.hosts:
            with add_error_context("hosts"):
                rng = np.random.default_rng(self.fabric.scenario.seed)
                indices = select_hosts(self.fabric.topology, self.service.hosts, rng)
                names = [names[index] for index in indices]
        if len(names) < (required_count := sum(roles.values())):
            counts = ", ".join(f"{role}: {count}" for role, count in roles.items())
            raise InputError(
                f"{required_count} hosts are required ({counts}), got {len(names)}. "
                "Use a larger topology, or select more hosts with hosts="
            )
        unassigned = (Host(self.fabric, name, self.service) for name in names)
        return [[next(unassigned) for _ in range(count)] for count in roles.values()]

    def create_rng(self, purpose: str) -> random.Random:
        """Return the random stream named `purpose`. One seed gives every scheme the same stream."""
        return random.Random(f"{self.fabric.scenario.seed} {purpose}")

    @property
    def is_measuring(self) -> bool:
        return self.env.now >= self.service.warmup

    def timed(self, operation: Steps[Any]) -> Steps[None]:
        """Run `operation`, and record its latency if it ends after the warmup."""
        start_ns = self.begin_operation()
        yield from operation
        self.end_operation(start_ns)

    def begin_operation(self) -> float:
        """Count an operation as unfinished, and return its start time for `end_operation`."""
        self.unfinished_count += 1
        return self.env.now

    def end_operation(self, start_ns: float) -> None:
        self.unfinished_count -= 1
        if self.is_measuring:
            self.latencies_ns.append(self.env.now - start_ns)

    @property
    def operations_per_s(self) -> float:
        return len(self.latencies_ns) * 1e9 / self.service.duration


SERVICES: Registry[Service] = Registry("service", "rascnet.services")
