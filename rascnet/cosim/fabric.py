"""The packet engine as a resource for SimPy processes."""

import functools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import simpy
from simpy.events import NORMAL, EventPriority

from rascnet.cosim.calls import CallTable
from rascnet.engine.flow_records import FAILED, FINISHED
from rascnet.errors import InputError, add_error_context
from rascnet.memory import free_previous_runs
from rascnet.results.result import Result
from rascnet.results.tables import build_result
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.fairness import DIRECT_PRIORITY_COUNT
from rascnet.scenario.inputs import load_scenario
from rascnet.units import MAX_TIME_PS, parse_size, parse_time
from rascnet.workload.model import MAX_WEIGHT

_LOWEST_EVENT_PRIORITY = EventPriority(NORMAL + 1)
_EMPTY_WORKLOAD = "permutation:load=0"


class Fabric:
    """A fabric in a SimPy environment whose clock counts nanoseconds.

    `options` are those of `rascnet.run`. A `workload` runs in the engine alongside the calls of
    SimPy processes. The engine advances until the next SimPy event, or until a call ends.
    A workload with `background=true` does not keep `env.run()` running. Its clients never stop,
    and its flows are repeated to last for `background_ns`.
    """

    def __init__(
        self,
        env: simpy.Environment,
        scenario: Path | str | None = None,
        *,
        background_ns: float = 1e9,
        **options: Any,
    ) -> None:
        if getattr(env, "_has_fabric", False):
            raise InputError("env already has a Fabric. Create another simpy.Environment")
        if scenario is None and options.get("workload") is None:
            options["workload"] = _EMPTY_WORKLOAD
        self.env, self.scenario = env, load_scenario(scenario, options)
        for name in ("until", "measure", "sample"):
            if value := getattr(self.scenario, name):
                raise InputError(
                    f'"{value}" is not supported by a Fabric. Control time with env.run(until=...)',
                    option=name,
                )
        if self.scenario.trace:
            raise InputError("a Fabric does not support tracing. Remove the option", option="trace")
        if self.scenario.engine != "packet":
            raise InputError(
                f'"{self.scenario.engine}" is not supported by a Fabric. Use "packet"',
                option="engine",
            )
        free_previous_runs(full_collection=True)
        with self.scenario.snapshot_inputs() as self._inputs:
            self._resolved = resolve_scenario(
                self.scenario, None, min(1000 * background_ns, MAX_TIME_PS)
            )
        self.topology, self.notes = self._resolved.topology, self._resolved.notes
        self._loaded = load_packet_engine(self._resolved, "a SimPy program sees all hosts at once")
        self._simulation = self._loaded.simulation
        self._simulation.set_foreground_flows(
            self._simulation.flows["is_foreground"]
            & ~self._resolved.flows.table["endless"].to_numpy()
        )
        self._calls = CallTable(self._resolved, self._simulation)
        self._has_traffic = len(self._simulation.flows) > 0
        ids = self.topology.ids[: self.topology.host_count].tolist()
        self._host_indices = {name: index for index, name in enumerate(ids)}
        self._pending_calls: dict[int, tuple[simpy.Event, int]] = {}
        self._is_advance_scheduled = False
        self._parse_size_cached = functools.lru_cache(1024)(self._parse_size)
        env._has_fabric = True  # type: ignore[attr-defined]
        if self._has_traffic:
            self._schedule_advance(0)

    @property
    def hosts(self) -> list[Any]:
        return list(self._host_indices)

    @property
    def workloads_have_ended(self) -> bool:
        states = self._simulation.flows["state"][: len(self._resolved.flows)]
        return self._has_traffic and bool(np.isin(states, (FINISHED, FAILED)).all())

    def transfer(
        self,
        src: Any,
        dst: Any,
        size: int | str,
        *,
        name: str = "transfer",
        priority: int = 0,
        weight: float = 1,
        connection: object = None,
    ) -> simpy.Event:
        """Start a flow, and return an event whose value is its completion time in nanoseconds.

        The flow continues even if no process waits for the event. `name` is its class in the
        results. Transfers with the same `connection`, `src` and `dst` are messages of one
        persistent connection; with None, the flow has its own.
        """
        connection_name = None if connection is None else str(connection)
        return self._start_call(src, dst, size, name, priority, weight, None, connection_name)

    def read(
        self,
        client: Any,
        server: Any,
        size: int | str,
        *,
        service: str = "0ns",
        name: str = "read",
        priority: int = 0,
        weight: float = 1,
    ) -> simpy.Event:
        """Return the event of a read: a 64 B request, `service` time, and `size` bytes back."""
        return self._start_call(
            client, server, size, name, priority, weight, (False, _parse_service_ps(service))
        )

    def write(
        self,
        client: Any,
        server: Any,
        size: int | str,
        *,
        service: str = "0ns",
        name: str = "write",
        priority: int = 0,
        weight: float = 1,
    ) -> simpy.Event:
        """Return the event of a write: `size` bytes, `service` time, and a 64 B ACK back."""
        return self._start_call(
            client, server, size, name, priority, weight, (True, _parse_service_ps(service))
        )

    def result(self) -> Result:
        """Return the results up to the current time. Each call is a row of `flows`."""
        now_ps = self._get_now_ps()
        while self._simulation.advance(now_ps - 1):
            self._trigger_ended_calls()
        self._simulation.engine.calendar.now_ps = now_ps
        result = build_result(*self._calls.snapshot_results(self._resolved, self._loaded))
        note = "A SimPy program made these calls, so the scenario does not repeat them."
        result.summary["notes"].append(note)
        result.summary["simpy_calls"] = result.exact_flows.height - len(self._resolved.flows)
        return replace(result, inputs=self._inputs)

    def _start_call(
        self,
        src: Any,
        dst: Any,
        size: int | str,
        name: str,
        priority: int,
        weight: float,
        operation: tuple[bool, int] | None,
        connection: str | None = None,
    ) -> simpy.Event:
        ends = self._get_host_index(src), self._get_host_index(dst)
        size_bytes = self._parse_size_cached(size)
        if ends[0] == ends[1]:
            raise InputError(f"{name}: source and destination must differ, got {src} for both")
        if priority not in range(DIRECT_PRIORITY_COUNT):
            raise InputError(f"priority must be 0 to {DIRECT_PRIORITY_COUNT - 1}, got {priority}")
        if not 1 <= weight <= MAX_WEIGHT:
            raise InputError(f"weight must be 1 to {MAX_WEIGHT:g}, got {weight}")
        now_ps, event = self._get_now_ps(), self.env.event()
        if not self._is_advance_scheduled:
            self._schedule_advance(0)
        name, priority = str(name), int(priority)
        flow = self._calls.add_call(
            *ends, size_bytes, now_ps, name, priority, weight, operation, connection
        )
        self._pending_calls[flow] = event, now_ps
        return event

    def _advance_engine(self, _: simpy.Event) -> None:
        """Advance the engine until the next SimPy event, or until a call ends.

        This callback runs last at its timestamp, so no call can start before the next event.
        """
        env, simulation = self.env, self._simulation
        next_ns, engine = env.peek(), simulation.engine
        until_ps = (
            MAX_TIME_PS if next_ns == math.inf else min(round(next_ns * 1000), MAX_TIME_PS + 1) - 1
        )
        foreground_count = engine.foreground_count
        while (foreground_count or next_ns < math.inf) and simulation.advance(until_ps):
            if engine.ended_count or (foreground_count and not engine.foreground_count):
                self._trigger_ended_calls()
                self._schedule_advance(self._get_delay_ns(simulation.now_ps))
                return
        self._is_advance_scheduled = False
        if next_ns < math.inf and (self._pending_calls or self._has_traffic):
            self._schedule_advance(_compute_exact_delay_ns(env.now, next_ns))

    def _schedule_advance(self, delay_ns: float) -> None:
        event, self._is_advance_scheduled = self.env.event(), True
        event.callbacks.append(self._advance_engine)
        event._ok, event._value = True, None
        self.env.schedule(event, _LOWEST_EVENT_PRIORITY, delay_ns)

    def _trigger_ended_calls(self) -> None:
        """Trigger the event of each ended call, and schedule it at the time of the engine."""
        now_ps = self._simulation.now_ps
        for flow, is_finished in self._calls.pop_ended_calls():
            event, start_ps = self._pending_calls.pop(flow)
            event._ok = is_finished
            event._value = (
                (now_ps - start_ps) / 1000
                if is_finished
                else ConnectionError(f"flow {flow} failed: a packet was lost, or no path remains")
            )
            self.env.schedule(event, NORMAL, self._get_delay_ns(now_ps))

    def _get_delay_ns(self, time_ps: int) -> float:
        return _compute_exact_delay_ns(self.env.now, time_ps / 1000)

    def _get_now_ps(self) -> int:
        now_ps = max(round(self.env.now * 1000), self._simulation.now_ps)
        if now_ps > MAX_TIME_PS:
            raise InputError(f"env.now={self.env.now:g} ns exceeds the maximum of 1,000,000 s")
        return now_ps

    def _get_host_index(self, host: Any) -> int:
        if host not in self._host_indices:
            raise InputError(f"the fabric has no host {host!r}. Choose one of Fabric.hosts")
        return self._host_indices[host]

    def _parse_size(self, size: int | str | np.integer[Any]) -> int:
        with add_error_context("size"):
            size_bytes = parse_size(size, self.scenario.mtu_bytes)
            if size_bytes < 1:
                raise InputError(f"at least 1 byte is required, got {size}")
        return size_bytes


_parse_service_ps = functools.lru_cache(1024)(parse_time)


def _compute_exact_delay_ns(now_ns: float, target_ns: float) -> float:
    """Return a delay for which `now_ns + delay` equals `target_ns` despite rounding."""
    delay_ns = target_ns - now_ns
    return max(delay_ns + (target_ns - (now_ns + delay_ns)), 0)
