"""Validate a scenario's RPC clients and servers, and load them into the packet engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import FINISHED
from rascnet.engine.records import MAX_WINDOW_PACKETS, Stack
from rascnet.engine.simulation import MAX_RUNNING_FLOWS, Simulation
from rascnet.errors import InputError
from rascnet.jit import as_array, zeros
from rascnet.rpc.records import DATAGRAMS_ONLY, Access, Client, RpcState, Server
from rascnet.rpc.setup import create_datagram_stack, create_rpc_state, get_connection_stack
from rascnet.scenario.config import Scenario
from rascnet.topology.forwarding_table import require_paths
from rascnet.workload.model import Clients, Flows

if TYPE_CHECKING:
    from rascnet.scenario.builder import ResolvedScenario

MAX_CLIENT_CLASSES = 100_000
_MAX_SERVER_UNITS = 1 << 27


def list_client_classes(flows: Flows) -> pl.Series:
    """Return the names of the client classes, in the order of `Client.class_index`."""
    return flows.table.filter(flows.is_rpc_client)["class"].unique(maintain_order=True)


def check_clients(flows: Flows, scenario: Scenario) -> None:
    if not flows.clients:
        return
    classes, table = list_client_classes(flows), flows.table
    if scenario.engine == "fluid":
        raise InputError(
            f'fluid has no requests and replies, which the class "{classes[0]}" requires. '
            "Use the packet engine",
            option="engine",
        )
    conflicts = table.filter(~flows.is_rpc_client, pl.col("class").is_in(classes.implode()))
    if not conflicts.is_empty():
        raise InputError(
            f'the class "{conflicts["class"][0]}" has both flows and clients. '
            "Set a different name= on one of the workloads"
        )
    max_size_bytes = table.filter(flows.is_rpc_client)["bytes"].to_numpy().max()
    packet_count = -(-max_size_bytes // scenario.payload_bytes)
    operation_count = sum(map(_count_concurrent_operations, flows.clients))
    unit_count = sum(clients.servers["units"].sum() for clients in flows.clients)
    for quantity, count, maximum in (
        ("client classes", len(classes), MAX_CLIENT_CLASSES),
        ("packets per operation", packet_count, MAX_WINDOW_PACKETS),
        ("concurrent operations", operation_count, MAX_RUNNING_FLOWS // 2),
        ("server units", unit_count, _MAX_SERVER_UNITS),
    ):
        if count > maximum:
            raise InputError(
                f"the number of {quantity}, {count:,}, exceeds the maximum of {maximum:,}",
                option="workload",
            )


def _count_concurrent_operations(clients: Clients) -> int:
    slots = pl.min_horizontal("unused_slots", "remaining") * pl.col("replicas")
    return int(clients.table.select(slots.sum()).item())


def load_clients(
    resolved: "ResolvedScenario", simulation: Simulation, records: NDArray[Any], stacks: list[Stack]
) -> RpcState | None:
    """Return the RPC state of the clients in `resolved`, or None if there are none.

    Appends a datagram stack to `stacks` for each stack that clients use, and assigns it to the
    clients' `records`.
    """
    if not resolved.flows.clients:
        return None
    rows, classes = (
        np.flatnonzero(resolved.flows.is_rpc_client),
        list_client_classes(resolved.flows),
    )
    clients, members, servers, accesses = _concatenate_clients(resolved.flows.clients)
    require_paths(simulation.routes, np.union1d(records["src"][rows], servers["node"]))
    names = resolved.flows.table["class"].gather(rows)
    clients["class_index"] = names.replace_strict(classes, np.arange(len(classes))).to_numpy()
    clients["flow"], records["client_index"][rows] = rows, np.arange(len(rows))
    clients["connection_group"] = rows
    connection_stacks = [get_connection_stack(stacks, index) for index in range(len(stacks))]
    clients["connection_stack"] = np.array(connection_stacks)[records["stack"][rows]]
    is_multi_packet = records["bytes"][rows] > resolved.scenario.payload_bytes
    if (is_multi_packet & (clients["connection_stack"] == DATAGRAMS_ONLY)).any():
        simulation.merge_partitions("multi-packet operations under udp recover by a loss oracle")
    state = create_rpc_state(simulation, clients, members, servers, accesses, len(classes))
    state.window_start_ps, state.window_end_ps = resolved.scenario.window_ps
    used_stacks, inverse = np.unique(records["stack"][rows], return_inverse=True)
    records["stack"][rows] = len(stacks) + inverse
    schemes = list(resolved.stacks.values())
    for scheme in (schemes[index] for index in used_stacks):
        stacks.append(create_datagram_stack(state, scheme.routing, scheme.transport.queue_per_flow))
    return state


def get_client_progress(state: RpcState, records: NDArray[Any], now_ps: int) -> float:
    """Return the least completed fraction, by count or duration, of any foreground client."""
    clients = as_array(state.clients)
    rows = records[clients["flow"]]
    by_count = clients["started"] / np.maximum(clients["started"] + clients["remaining"], 1)
    by_time = (now_ps - rows["start_ps"]) / np.maximum(clients["duration_ps"], 1)
    fractions = np.maximum(by_count, by_time)[rows["is_foreground"] & (rows["state"] < FINISHED)]
    return float(fractions.min(initial=1))


def _concatenate_clients(parts: Sequence[Clients]) -> tuple[NDArray[Any], ...]:
    """Return the client, member, server and access arrays of `parts`, with offsets adjusted."""
    groups: list[list[NDArray[Any]]] = [[], [], [], []]
    clients, members, servers, accesses = groups
    for part in parts:
        records = _convert_to_records(Client, part.table)
        records["first_member"] += sum(map(len, members))
        records["first_access"][records["accesses"] > 0] += sum(map(len, accesses))
        clients.append(records)
        members.append(part.members + sum(map(len, servers)))
        servers.append(_convert_to_records(Server, part.servers))
        accesses.append(_convert_to_records(Access, part.accesses))
    return tuple(np.concatenate(arrays, dtype=arrays[0].dtype) for arrays in groups)


def _convert_to_records(record_type: Any, table: pl.DataFrame) -> NDArray[Any]:
    records = as_array(zeros(record_type, len(table)))
    for column in table:
        records[column.name] = column.to_numpy()
    return records
