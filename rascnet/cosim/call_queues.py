"""Assign queues to flows that are added during a run, and enable port scheduling on demand."""

from collections import defaultdict

from rascnet.engine.flow_records import OWN_QUEUE
from rascnet.engine.simulation import Simulation
from rascnet.engine.switch.modes import PortMode
from rascnet.errors import InputError
from rascnet.jit import as_array
from rascnet.scenario.builder import ResolvedScenario, build_flow_records
from rascnet.scenario.fairness import (
    DIRECT_PRIORITY_COUNT,
    RESERVED_TENANT_COUNT,
    build_tenant_table,
)


class CallQueues:
    def __init__(self, resolved: ResolvedScenario, simulation: Simulation) -> None:
        self._simulation, self._engine, table = simulation, simulation.engine, resolved.flows.table
        self._has_flow_queues = resolved.stacks[resolved.scenario.stack].transport.queue_per_flow
        self._is_by_class, self._is_scheduled = resolved.scenario.fairness == "class", False
        self._tenants: dict[tuple[str, int], int] = {
            (name, priority): tenant
            for tenant, name, priority in build_tenant_table(table).iter_rows()
        }
        self._weights: dict[int, set[float]] = defaultdict(set)
        for priority, weight in table.select("priority", "weight").unique().iter_rows():
            self._weights[priority].add(weight)
        self._priorities = set(self._weights)
        if self._engine.priority_count or self._is_by_class or table["priority"].sum():
            # The builder omits priorities if all of the scenario's flows share one queue.
            records = build_flow_records(resolved)
            simulation.flows[["priority", "queue_id"]] = records[["priority", "queue_id"]]
            self._enable_port_scheduling()
        elif self._has_flow_queues and table.is_empty() and simulation.ports.can_use_reservations:
            simulation.ports.schedule_ports(0, 1, 0)

    def assign_queue(self, name: str, priority: int, weight: float) -> tuple[int, int]:
        """Return the queue ID and the tenant for a flow of the class `name`."""
        if priority not in self._priorities:
            self._reserve_headroom(priority)
        if self._is_by_class:
            return (tenant := self._get_or_create_tenant(name, priority)), tenant
        weights = self._weights[priority]
        if self._engine.port_mode == PortMode.RESERVED:
            if priority or not self._has_flow_queues or weights - {weight}:
                raise InputError(
                    f"priority={priority}, weight={weight:g}: the ideal transport serves all "
                    "flows round-robin. Use priority 0 and equal weights, or another stack"
                )
        elif len(weights) == 1 and weight not in weights:
            self._split_shared_queue(priority)
        weights.add(weight)
        queue_id = OWN_QUEUE if self._has_flow_queues or len(weights) > 1 else priority
        if queue_id and not (self._is_scheduled or self._engine.port_mode == PortMode.RESERVED):
            self._enable_port_scheduling()
        return queue_id, 0

    def _reserve_headroom(self, priority: int) -> None:
        if self._simulation.ports.has_pfc:
            self._simulation.ports.reserve_headroom(len(self._priorities) + 1)
        self._priorities.add(priority)

    def _get_or_create_tenant(self, name: str, priority: int) -> int:
        if (name, priority) not in self._tenants:
            tenant = len(self._tenants) + 1
            if tenant >= self._simulation.settings.tenant_count:
                raise InputError(
                    f'name="{name}" exceeds the maximum of {RESERVED_TENANT_COUNT:,} classes of '
                    "calls with fairness=class. Use fewer names"
                )
            self._tenants[name, priority] = tenant
            self._engine.shared_queue_count = max(self._engine.shared_queue_count, tenant + 1)
        return self._tenants[name, priority]

    def _split_shared_queue(self, priority: int) -> None:
        """Give each flow in the shared queue of `priority` its own queue, as weights now differ."""
        for records in (self._simulation.flows, as_array(self._engine.connections)):
            is_shared = (records["queue_id"] == priority) & (records["tenant"] == 0)
            records["queue_id"][is_shared] = OWN_QUEUE

    def _enable_port_scheduling(self) -> None:
        engine, flows, self._is_scheduled = self._engine, self._simulation.flows, True
        self._simulation.ports.schedule_ports(
            max(DIRECT_PRIORITY_COUNT, int(flows["priority"].max(initial=0)) + 1),
            float(flows["weight"][flows["weight"] > 0].min(initial=1)),
            max(DIRECT_PRIORITY_COUNT, engine.shared_queue_count, len(self._tenants) + 1),
        )
