"""Flows and single operations that are added during a run."""

from dataclasses import replace

import numpy as np
import polars as pl

from rascnet.cosim.call_queues import CallQueues
from rascnet.engine.flow_records import FINISHED, Flow
from rascnet.engine.flows import schedule_start
from rascnet.engine.ideal_times import UNREACHABLE, PathSearch, compute_ideal_time_ps
from rascnet.engine.records import CONTROL_BYTES, MAX_WINDOW_PACKETS
from rascnet.engine.simulation import Simulation
from rascnet.engine.state import Engine
from rascnet.errors import InputError
from rascnet.jit import Span, Struct, as_array, clear_record, kernel, zeros
from rascnet.rpc.records import MAX_DEADLINE_PS, NO_TRACE, Access, Client, RpcState, Server
from rascnet.rpc.setup import create_datagram_stack, create_rpc_state, get_connection_stack
from rascnet.scenario.builder import MAX_PACKETS_PER_FLOW, LoadedScenario, ResolvedScenario
from rascnet.scenario.raw_results import RawResults
from rascnet.topology.forwarding_table import Routes
from rascnet.workload.model import Flows, check_count

_TIMEOUT_PS = 10**8


class _CallState(Struct):
    engine: Engine
    search: PathSearch
    ideal_ps: Span[int]
    probe: Flow


class CallTable:
    def __init__(self, resolved: ResolvedScenario, simulation: Simulation) -> None:
        self._simulation, self._engine = simulation, simulation.engine
        self._scheme = resolved.stacks[resolved.scenario.stack]
        self._payload_bytes = resolved.scenario.payload_bytes
        self._first_call_row = self._row_count = len(simulation.flows)
        self._class_names: list[str | None] = []
        self._connection_names: list[str | None] = []
        self._first_rows: dict[tuple[object, ...], int] = {}
        """The row of the first call of each persistent connection or connection group."""
        self._state = _CallState(
            engine=self._engine,
            search=PathSearch(_get_fault_free_engine(simulation)),
            ideal_ps=zeros(int, 0),
            probe=Flow(),
        )
        self._rpc_state: RpcState | None = None
        self._free_clients: list[int] = []
        self._client_by_row: dict[int, int] = {}
        self._queues = CallQueues(resolved, simulation)

    def add_call(
        self,
        src: int,
        dst: int,
        size_bytes: int,
        now_ps: int,
        name: str,
        priority: int,
        weight: float,
        operation: tuple[bool, int] | None,
        connection: str | None,
    ) -> int:
        """Start a flow at `now_ps`, and return its row in the flow table.

        `operation` is `(is_write, service_ps)` for a read or write, and None for a transfer.
        """
        max_packets = MAX_WINDOW_PACKETS if operation else MAX_PACKETS_PER_FLOW
        if size_bytes > max_packets * self._payload_bytes:
            raise InputError(
                f"size={size_bytes:,}B exceeds the maximum of {max_packets:,} packets per call. "
                "Split the call, or increase mtu"
            )
        queue_id, tenant = self._queues.assign_queue(name, priority, weight)
        row, queue_fields = self._allocate_row(), (priority, weight, queue_id, tenant)
        first_row = self._find_first_row(row, connection, src, dst, priority, weight, tenant)
        if not _add_flow(self._state, row, src, dst, size_bytes, *queue_fields, now_ps):
            ids = self._simulation.routes.topology.ids
            raise InputError(
                f"no path leads from node {ids[src]} to node {ids[dst]}. Choose connected hosts"
            )
        if connection is not None:
            self._first_rows[connection, src, dst] = first_row
            self._simulation.flows["connection"][row] = 1 + first_row
        if operation:
            rpc_state, client = self._allocate_client()
            self._client_by_row[row] = client
            group = self._first_rows.setdefault((src, priority, weight, tenant), row)
            stacks = self._stack, self._connection_stack
            _convert_to_operation(self._state, rpc_state, row, client, group, *stacks, *operation)
        self._connection_names.append(connection)
        self._row_count += 1
        self._class_names.append(name)
        return row

    def _find_first_row(
        self, row: int, connection: str | None, src: int, dst: int, *queue_fields: float
    ) -> int:
        """Return the row of the first call on `connection`, whose `queue_fields` must match."""
        first_row = self._first_rows.get((connection, src, dst), row)
        if first_row != row:
            first = self._simulation.flows[first_row]
            if not np.allclose((first["priority"], first["weight"], first["tenant"]), queue_fields):
                raise InputError(
                    f'connection "{connection}" was opened with another priority, weight or '
                    "tenant. Use the same values, or another connection"
                )
        return first_row

    def pop_ended_calls(self) -> list[tuple[int, bool]]:
        """Return `(row, is_finished)` for each call that has ended since the last invocation."""
        engine = self._engine
        rows, engine.ended_count = as_array(engine.ended_flows)[: engine.ended_count].tolist(), 0
        self._free_clients += [
            self._client_by_row.pop(row) for row in rows if row in self._client_by_row
        ]
        return [(row, bool(self._flow_states[row] == FINISHED)) for row in rows]

    def snapshot_results(
        self, resolved: ResolvedScenario, loaded: LoadedScenario
    ) -> tuple[ResolvedScenario, RawResults]:
        """Return `resolved` with the calls appended as flows, and the raw results so far."""
        simulation, rows = self._simulation, slice(self._first_call_row, self._row_count)
        counts = simulation.get_flow_counts()
        records = counts[rows]
        ids = "call-" + pl.int_range(len(records), eager=True).cast(pl.String)
        columns = {
            name: records[name].copy()
            for name in ("src", "dst", "bytes", "start_ps", "priority", "weight")
        }
        flags = dict.fromkeys(
            ("background", "open_loop", "endless", "is_client", "after_ack"), False
        )
        texts = {"class": self._class_names, "connection": self._connection_names}
        labels = {name: pl.Series(values, dtype=pl.String) for name, values in texts.items()}
        calls = Flows.of(None, id=ids, predecessor_count=0, **columns, **flags, **labels)
        flows = replace(resolved.flows, table=pl.concat([resolved.flows.table, calls.table]))
        return replace(resolved, flows=flows), RawResults(
            flows=np.concatenate([counts[: len(resolved.flows)], records]),
            ideal_ps=np.append(loaded.ideal_ps, as_array(self._state.ideal_ps)[rows]),
            links=simulation.get_link_counts(simulation.now_ps),
            end_ps=simulation.now_ps,
            seconds=simulation.seconds,
            parameters=loaded.parameters,
            cause=None,
            operations=loaded.operations,
            jobs=loaded.jobs,
        )

    def _allocate_row(self) -> int:
        if self._row_count >= len(self._state.ideal_ps):
            check_count(self._row_count + 1)
            self._engine.resize("flows", 2 * self._row_count + 1024)
            self._state.resize("ideal_ps", len(self._engine.flows))
            self._flow_states = self._simulation.flows["state"]
        if self._simulation.stop_request.needs_growth:
            self._simulation.grow_pools()
        return self._row_count

    def _allocate_client(self) -> tuple[RpcState, int]:
        rpc_state = self._rpc_state = self._rpc_state or self._install_rpc_state()
        if not self._free_clients:
            count = len(rpc_state.clients)
            rpc_state.resize("clients", 2 * count + 64)
            self._free_clients = list(range(count, len(rpc_state.clients)))
        return rpc_state, self._free_clients.pop()

    def _install_rpc_state(self) -> RpcState:
        hosts = np.arange(self._simulation.routes.topology.host_count)
        clients, servers, accesses = (
            as_array(zeros(record_type, count))
            for record_type, count in ((Client, 0), (Server, len(hosts)), (Access, 0))
        )
        servers["node"] = hosts
        rpc_state = create_rpc_state(self._simulation, clients, hosts, servers, accesses, classes=1)
        stack = create_datagram_stack(
            rpc_state, self._scheme.routing, self._scheme.transport.queue_per_flow
        )
        self._stack = self._simulation.add_stack(stack)
        self._connection_stack = get_connection_stack(self._simulation.stacks, 0)
        return rpc_state


def _get_fault_free_engine(simulation: Simulation) -> Engine:
    """Return an engine for the fabric of `simulation` without failures, for ideal times."""
    if not simulation.settings.faults:
        return simulation.engine
    settings = simulation.settings._replace(faults=())
    return Simulation(Routes(simulation.routes.topology), settings).engine


@kernel
def _add_flow(
    calls: _CallState,
    row: int,
    src: int,
    dst: int,
    size_bytes: int,
    priority: int,
    weight: float,
    queue_id: int,
    tenant: int,
    now_ps: int,
) -> bool:
    engine = calls.engine
    flow = engine.flows[row]
    flow.src, flow.dst, flow.bytes = src, dst, size_bytes
    flow.priority, flow.weight, flow.queue_id, flow.tenant = priority, weight, queue_id, tenant
    calls.ideal_ps[row] = compute_ideal_time_ps(calls.search, flow)
    if calls.ideal_ps[row] == UNREACHABLE:
        return False
    flow.is_foreground = flow.is_monitored = True
    engine.foreground_count += 1
    schedule_start(engine, row, now_ps)
    return True


@kernel
def _convert_to_operation(
    calls: _CallState,
    rpc_state: RpcState,
    row: int,
    client_index: int,
    connection_group: int,
    stack: int,
    connection_stack: int,
    is_write: bool,
    service_ps: int,
) -> None:
    """Convert the new flow at `row` into a client that issues one operation."""
    flow, client, probe = rpc_state.engine.flows[row], rpc_state.clients[client_index], calls.probe
    flow.stack, flow.client_index = stack, client_index
    clear_record(client)
    client.flow, client.size_bytes, client.reads = row, flow.bytes, 0.0 if is_write else 1.0
    client.remaining = client.unused_slots = client.replicas = 1
    client.first_member, client.members, client.own_member = flow.dst, 1, 1
    client.read_ps = client.write_ps = service_ps
    client.timeout_ps, client.first_access = _TIMEOUT_PS, NO_TRACE
    client.duration_ps = MAX_DEADLINE_PS
    client.connection_group, client.connection_stack = connection_group, connection_stack
    probe.src, probe.dst = flow.dst, flow.src
    probe.bytes = max(CONTROL_BYTES - rpc_state.engine.header_bytes, 1)
    calls.ideal_ps[row] += service_ps + compute_ideal_time_ps(calls.search, probe)
