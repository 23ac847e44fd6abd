"""Install RPC clients and servers in a simulation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.records import NEVER, UNBOUNDED, Stack
from rascnet.engine.simulation import MAX_RUNNING_FLOWS, Simulation
from rascnet.jit import I32, to_span, zeros
from rascnet.routing.base import Routing
from rascnet.rpc import datagrams
from rascnet.rpc.clients import on_message_end, on_timer, start_client
from rascnet.rpc.histograms import get_bucket_count
from rascnet.rpc.records import (
    DATAGRAMS_ONLY,
    Access,
    Client,
    HistogramBucket,
    LatencyStats,
    RpcState,
    Server,
)


def create_rpc_state(
    simulation: Simulation,
    clients: NDArray[Any],
    members: NDArray[np.int64],
    servers: NDArray[Any],
    accesses: NDArray[Any],
    classes: int,
) -> RpcState:
    """Return the state for arrays of `Client`, `Server` and `Access` records.

    `classes` is the number of traffic classes. The measuring window is initially unbounded.
    """
    precision_bits = 7 if classes <= 256 else 5
    servers["first_unit"] = np.cumsum(servers["units"]) - servers["units"]
    state = RpcState(
        on_start=start_client,
        on_timer=on_timer,
        on_message_end=on_message_end,
        engine=simulation.engine,
        message_pool=simulation.create_pool("RPC messages", 2 * MAX_RUNNING_FLOWS),
        clients=to_span(Client, clients),
        accesses=to_span(Access, accesses),
        members=to_span(I32, members),
        servers=to_span(Server, servers),
        unit_busy_until_ps=zeros(int, int(servers["units"].sum())),
        operation_pool=simulation.create_pool("outstanding operations", MAX_RUNNING_FLOWS),
        stats=zeros(LatencyStats, 4 * classes),
        write_offset=classes,
        buckets=zeros(HistogramBucket, 4 * classes * get_bucket_count(precision_bits)),
        precision_bits=precision_bits,
        window_end_ps=NEVER,
    )
    state.operation_pool.attach(state, "operations")
    state.message_pool.attach(state, "messages")
    simulation.engine.connection_pool.attach(state, "datagrams")
    return state


def create_datagram_stack(state: RpcState, routing: Routing, unbounded: bool) -> Stack:
    """Return the stack for the clients' flow rows and their datagrams, routed by `routing`."""
    flags = UNBOUNDED if unbounded else 0
    stack = Stack(application=state, transport=state, packet_flags=flags, sends_datagrams=True)
    routing.install(stack, state.engine)
    stack.on_open, stack.send_packet = datagrams.open_datagram, datagrams.send_datagram_packet
    stack.on_idle, stack.on_timeout = datagrams.on_idle, datagrams.on_timeout
    return stack


def get_connection_stack(stacks: list[Stack], index: int) -> int:
    """Return `index`, or DATAGRAMS_ONLY if that stack could leave an operation incomplete."""
    return DATAGRAMS_ONLY if stacks[index].is_unreliable else index
