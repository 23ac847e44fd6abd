"""The packet engine of a timeline, to which streams and copies are added while it is paused."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.traffic import Demand
from rascnet.engine.flow_records import FINISHED, WAITING
from rascnet.engine.settings import Fault
from rascnet.jit import as_array, to_span, zeros
from rascnet.placement.offered_traffic import OperationModel
from rascnet.placement.timeline import kernels
from rascnet.placement.timeline.kernels import Streams
from rascnet.rpc.records import Access, Client, Server
from rascnet.rpc.setup import create_datagram_stack, create_rpc_state, get_connection_stack
from rascnet.scenario.builder import MAX_PACKETS_PER_FLOW, ResolvedScenario, load_packet_engine
from rascnet.scenario.config import Scenario
from rascnet.scenario.stacks import parse_stack
from rascnet.topology.model import Topology
from rascnet.units import MAX_TIME_PS
from rascnet.workload.model import Flows, check_count, label_components

_DATAGRAM_TIMEOUT_PS = 10**8
_MERGE_REASON = "a timeline's scheduler sees all hosts at once"


class StreamSpec(NamedTuple):
    demand: Demand
    model: OperationModel
    replica: int
    """The node that also receives each write, or NO_REPLICA."""


class TimelineNetwork:
    def __init__(
        self,
        scenario: Scenario,
        topology: Topology,
        faults: tuple[Fault, ...],
        priorities: Collection[int],
    ) -> None:
        """Build an idle engine whose ports have a queue for each of `priorities`."""
        self._scenario, scheme = scenario, parse_stack(scenario.stack, scenario.mtu_bytes)
        self._template_rows = {priority: row for row, priority in enumerate(sorted(priorities))}
        flows = _build_template_flows(topology, list(self._template_rows))
        resolved = ResolvedScenario(scenario, topology, flows, {scenario.stack: scheme}, faults)
        self.simulation = simulation = load_packet_engine(resolved, _MERGE_REASON).simulation
        self.notes, self._row_count, self.stream_count = resolved.notes, len(flows), 0
        servers = as_array(zeros(Server, topology.host_count))
        servers["node"] = hosts = np.arange(topology.host_count)
        clients, accesses = as_array(zeros(Client, 0)), as_array(zeros(Access, 0))
        self.rpc = create_rpc_state(simulation, clients, hosts, servers, accesses, classes=1)
        self._state = Streams(
            rpc=self.rpc,
            on_start=kernels.on_start,
            on_timer=kernels.on_timer,
            on_message_end=kernels.on_message_end,
        )
        stack = create_datagram_stack(self.rpc, scheme.routing, scheme.transport.queue_per_flow)
        stack.application = self._state
        self._stream_stack = simulation.add_stack(stack)
        self._connection_stack = get_connection_stack(simulation.stacks, 0)

    @property
    def streams(self) -> NDArray[Any]:
        return as_array(self._state.streams)[: self.stream_count]

    def add_stream(
        self,
        spec: StreamSpec,
        series: int,
        priority: int,
        now_ps: int,
        backlog_ps: int,
        retry_start_ps: Sequence[int],
    ) -> int:
        """Start a stream whose arrivals begin `backlog_ps` before `now_ps`. Return its index."""
        index, state = self.stream_count, self._state
        if index == len(state.streams):
            state.resize("streams", 2 * index + 64)
            self.rpc.resize("clients", len(state.streams))
        self.stream_count += 1
        demand, model = spec.demand, spec.model
        iops, max_outstanding = model.compute_load(demand.rate_bps)
        row = self._add_row(
            priority,
            now_ps,
            src=demand.src,
            dst=demand.dst,
            stack=self._stream_stack,
            client_index=index,
        )
        _set_fields(
            as_array(self.rpc.clients)[index],
            flow=row,
            connection_group=row,
            connection_stack=self._connection_stack,
            class_index=series,
            size_bytes=model.size_bytes,
            reads=model.reads,
            read_ps=model.service_ps,
            timeout_ps=_DATAGRAM_TIMEOUT_PS,
            mean_gap_ps=min(max(1e12 / iops, 1), MAX_TIME_PS // 64),
        )
        _set_fields(
            self.streams[index],
            next_arrival_ps=now_ps - backlog_ps,
            server=demand.dst,
            replica=spec.replica,
            max_outstanding=max_outstanding,
            first_retry=len(state.retry_start_ps),
            retry_count=len(retry_start_ps),
        )
        if retry_start_ps:
            state.retry_start_ps = to_span(int, [*state.retry_start_ps, *retry_start_ps])
        return index

    def stop_stream(self, index: int) -> list[int]:
        """Stop stream `index`. Return the arrival times of the operations that it will not end."""
        stream, operations = self.streams[index], as_array(self.rpc.operations)
        stream["is_stopped"], start_ps = True, []
        if stream["is_broken"]:
            is_stalled = (operations["client"] == index) & (operations["pending_responses"] > 0)
            start_ps = operations["start_ps"][is_stalled].tolist()
            as_array(self.rpc.clients)["outstanding"][index] = 0
        retries = as_array(self._state.retry_start_ps)[stream["first_retry"] :]
        start_ps += retries[: stream["retry_count"]].tolist()
        stream["retry_count"] = 0
        return start_ps

    def add_copy(
        self, src: int, dst: int, size_bytes: int, rate_bps: float, priority: int, now_ps: int
    ) -> int:
        """Start a flow whose payload is paced at `rate_bps`, and return its row."""
        payload_bytes = self._scenario.payload_bytes
        return self._add_row(
            priority,
            now_ps,
            src=src,
            dst=dst,
            bytes=min(size_bytes, MAX_PACKETS_PER_FLOW * payload_bytes),
            demand_bps=max(rate_bps * self._scenario.mtu_bytes / payload_bytes, 1),
            is_monitored=True,
        )

    def cancel_copy(self, row: int) -> None:
        engine = self.simulation.engine
        self.simulation.flows["is_monitored"][row] = False
        if self.simulation.flows["state"][row] == WAITING:  # Its start event cannot be removed.
            self.simulation.flows["bytes"][row] = 1
        connections = as_array(engine.connections)
        for slot in np.flatnonzero(connections["is_allocated"] & (connections["flow"] == row)):
            kernels.abort_connection(engine, int(slot))

    def count_delivered_bytes(self, row: int) -> int:
        flow = self.simulation.flows[row]
        return int(min(flow["delivered_packets"] * self._scenario.payload_bytes, flow["bytes"]))

    def pop_ended_copies(self) -> list[tuple[int, bool]]:
        """Return `(row, is_finished)` for each copy that has ended since the last call."""
        engine = self.simulation.engine
        rows, engine.ended_count = as_array(engine.ended_flows)[: engine.ended_count].tolist(), 0
        return [(row, bool(self.simulation.flows["state"][row] == FINISHED)) for row in rows]

    def _add_row(self, priority: int, now_ps: int, **fields: Any) -> int:
        simulation, row = self.simulation, self._row_count
        if row == len(simulation.flows):
            check_count(row + 1, "streams and copies")
            simulation.engine.resize("flows", 2 * row + 1024)
        if simulation.stop_request.needs_growth:
            simulation.grow_pools()
        self._row_count += 1
        simulation.flows[row] = simulation.flows[self._template_rows[priority]]
        _set_fields(simulation.flows[row], start_ps=now_ps, is_foreground=False, **fields)
        kernels.start_row(simulation.engine, row, now_ps)
        return row


def _set_fields(record: Any, **fields: Any) -> None:
    for name, value in fields.items():
        record[name] = value


def _build_template_flows(topology: Topology, priorities: list[int]) -> Flows:
    """Return one flow per priority, which never starts. Later rows copy its queue and stack.

    Returns no flow if no two hosts are connected.
    """
    hosts = _find_connected_hosts(topology)
    flow_count = len(priorities) if hosts else 0
    src, dst = hosts or (0, 0)
    flags = dict.fromkeys(("background", "open_loop", "endless", "is_client", "after_ack"), False)
    return Flows.of(
        None,
        src=np.full(flow_count, src),
        dst=dst,
        bytes=1,
        start_ps=MAX_TIME_PS,
        priority=np.array(priorities[:flow_count], np.int64),
        weight=1,
        predecessor_count=0,
        **flags,
    )


def _find_connected_hosts(topology: Topology) -> list[int]:
    """Return two hosts that a cable or a set of switches connects, or none."""
    ends = np.sort(topology.ends)
    is_host = ends < topology.host_count
    if is_host.all(axis=1).any():
        return list(ends[is_host.all(axis=1)][0].tolist())
    labels = label_components(topology.node_count, ends[~is_host.any(axis=1)], "weak")
    first_hosts: dict[int, int] = {}
    for host, switch in ends[is_host[:, 0]].tolist():
        if first_hosts.setdefault(labels[switch], host) != host:
            return [first_hosts[labels[switch]], host]
    return []
