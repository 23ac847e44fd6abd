"""RPC clients. A client has one slot per outstanding operation, refilled on completion."""

import math

from rascnet.engine.events.timer_kinds import APPLICATION_TIMER
from rascnet.engine.flow_records import FAILED, FINISHED, RUNNING
from rascnet.engine.flows import (
    decrement_foreground_count,
    end_flow,
    get_flow_key,
    get_timer_identity,
)
from rascnet.engine.records import Packet
from rascnet.engine.state import set_timer
from rascnet.jit import clear_record, kernel, noinline_kernel
from rascnet.rpc.histograms import is_measured, record_accesses, record_operation
from rascnet.rpc.messages import create_message, send_message, submit_to_connection
from rascnet.rpc.records import MAX_DEADLINE_PS, NO_TRACE, Client, Operation, RpcState
from rascnet.rpc.servers import sample_service_ps, schedule_service
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, free_slot
from rascnet.runtime.rng import hash64, uniform_float, uniform_int
from rascnet.units import MAX_TIME_PS

# Hash salts for an operation's random values. Its messages use the non-negative salts.
_SERVICE_SALT, _LOCAL_SALT, _GAP_SALT, _KIND_SALT, _SERVER_SALT = range(-5, 0)
_UNREACHABLE = -1
"""The `transport_tag` of the timer that reports a failed message to its client."""


@kernel
def start_client(state: RpcState, flow_index: int, now_ps: int) -> None:
    client = state.clients[state.engine.flows[flow_index].client_index]
    client.last_arrival_ps, client.stop_ps = now_ps, now_ps + client.duration_ps
    _fill_unused_slot(state, flow_index, now_ps)


@kernel
def on_timer(state: RpcState, timer: Packet, now_ps: int) -> None:
    """Submit the message in `timer.transport_tag`, fill a client slot, or stop the client."""
    if timer.transport_tag == _UNREACHABLE:
        _stop_client(state, timer.owner)
    elif timer.transport_tag == NULL_SLOT:
        _fill_unused_slot(state, timer.owner, now_ps)
    else:
        submit_to_connection(state, timer.transport_tag, now_ps)


@kernel
def on_message_end(state: RpcState, tag: int, final_state: int) -> None:
    """Serve a delivered request `tag`, or count a response toward its operation's completion."""
    engine, message = state.engine, state.messages[tag]
    operation, now_ps = state.operations[message.operation], engine.calendar.now_ps
    client = state.clients[message.client]
    if final_state == FAILED:  # This runs at the message's sender, which may be the server.
        due_ps = now_ps + engine.lookahead_ps
        notice = set_timer(engine, APPLICATION_TIMER, client.flow, operation.key, due_ps)
        notice.node, notice.transport_tag = engine.flows[client.flow].src, _UNREACHABLE
    elif message.is_response:
        operation.pending_responses -= 1
        if operation.pending_responses == 0:
            complete_operation(state, message.operation, message.device_ps, now_ps)
    else:
        service_ps = client.write_ps if operation.is_write else client.read_ps
        if client.service_sigma:
            key = hash64(hash64(operation.key, _SERVICE_SALT), message.server)
            service_ps = sample_service_ps(service_ps, client.service_sigma, key)
        server = state.servers[message.server]
        done_ps = schedule_service(state, server, operation.size_bytes, service_ps, now_ps)
        response = create_message(state, message.operation, message.server, True)
        state.messages[response].device_ps = done_ps - now_ps
        send_message(state, response, done_ps, now_ps)
    free_slot(state.message_pool, tag)


@kernel
def _stop_client(state: RpcState, flow_index: int) -> None:
    """Fail a client whose server is permanently unreachable."""
    flow = state.engine.flows[flow_index]
    state.clients[flow.client_index].remaining = 0
    if flow.state == RUNNING:
        end_flow(state.engine, flow_index, FAILED)


@kernel
def _fill_unused_slot(state: RpcState, flow_index: int, now_ps: int) -> None:
    """Fill one slot, and set a timer for the next, which bounds the work per event."""
    engine, client_index = state.engine, state.engine.flows[flow_index].client_index
    client = state.clients[client_index]
    client.unused_slots -= 1
    fill_slot(state, client_index, now_ps)
    if client.unused_slots and client.remaining:
        identity = get_timer_identity(get_flow_key(engine.seed, flow_index), APPLICATION_TIMER)
        set_timer(engine, APPLICATION_TIMER, flow_index, identity, now_ps)


@noinline_kernel
def fill_slot(state: RpcState, client_index: int, now_ps: int) -> None:
    """Schedule the next remote operation of client `client_index`, or finish the client."""
    client, engine = state.clients[client_index], state.engine
    key = hash64(get_flow_key(engine.seed, client.flow), client.started)
    flow = engine.flows[client.flow]
    if flow.state != RUNNING:
        return
    if client.mean_gap_ps or client.timed:
        start_ps = compute_arrival_ps(state, client, client.started, key, client.last_arrival_ps)
        client.last_arrival_ps = start_ps
    else:
        start_ps = _skip_local_accesses(state, client, key, now_ps)
    if start_ps >= client.stop_ps:
        client.remaining = 0
    if client.remaining:
        _start_operation(state, client_index, key, start_ps, now_ps)
    elif client.outstanding == 0:
        end_flow(engine, client.flow, FINISHED)
    all_slots_filled = client.unused_slots == 0 or client.remaining == 0
    is_past_window = client.foreground_outstanding == 0 and all_slots_filled
    if flow.is_foreground and client.outstanding and is_past_window:
        flow.is_foreground = False
        decrement_foreground_count(engine)


@kernel
def _start_operation(
    state: RpcState, client_index: int, key: int, start_ps: int, now_ps: int
) -> None:
    client, slot = state.clients[client_index], allocate_slot(state.operation_pool)
    operation = state.operations[slot]
    clear_record(operation)
    operation.client, operation.key, operation.start_ps = client_index, key, start_ps
    first_index = _sample_operation(state, client, operation)
    client.remaining, client.started = client.remaining - 1, client.started + 1
    client.outstanding += 1
    client.foreground_outstanding += start_ps < state.window_end_ps
    operation.pending_responses = client.replicas if operation.is_write else 1
    for replica in range(operation.pending_responses):
        server = _get_server_index(state, client, first_index + replica)
        request = create_message(state, slot, server, False)
        send_message(state, request, max(start_ps, now_ps), now_ps)


@kernel
def compute_arrival_ps(
    state: RpcState, client: Client, number: int, key: int, previous_ps: int
) -> int:
    """Return the arrival time of open-loop operation `number`, given the previous arrival time."""
    if client.timed:
        rounds, row = divmod(number, client.accesses)
        offset_ps = state.accesses[client.first_access + row].time_ps
        offset_ps += min(rounds, MAX_TIME_PS // client.period_ps + 1) * client.period_ps
        return client.stop_ps - client.duration_ps + offset_ps
    gap_ps = -client.mean_gap_ps * math.log(1 - uniform_float(hash64(key, _GAP_SALT)))
    return min(previous_ps + int(gap_ps + 0.5), MAX_DEADLINE_PS)


@kernel
def _skip_local_accesses(state: RpcState, client: Client, key: int, now_ps: int) -> int:
    """Consume a run of local accesses, and return the start time of the next remote access.

    Local accesses use no shared resource, so a run of geometric length is a single delay.
    """
    local_count = 0
    if client.local > 0:
        log_uniform = math.log(1 - uniform_float(hash64(key, _LOCAL_SALT)))
        run_length = log_uniform / min(math.log(client.local), -1e-300)
        local_count = (
            client.remaining if client.local == 1 else int(min(run_length, client.remaining))
        )
        client.remaining -= local_count
        if is_measured(state, now_ps):
            record_accesses(
                state.stats[client.class_index], local_count, 0, client.think_ps, client.local_ps
            )
    delay_ps = float(local_count) * (client.think_ps + client.local_ps) + client.think_ps
    return min(now_ps + int(min(delay_ps, MAX_DEADLINE_PS)), MAX_DEADLINE_PS)


@kernel
def _sample_operation(state: RpcState, client: Client, operation: Operation) -> int:
    """Set the size and type of `operation`, and return the unwrapped index of its first server."""
    operation.is_write = is_write_operation(state, client, client.started, operation.key)
    if client.first_access == NO_TRACE:
        operation.size_bytes = client.size_bytes
        if client.interleave_bytes:
            return client.flow + client.started * client.size_bytes // client.interleave_bytes
        return uniform_int(hash64(operation.key, _SERVER_SALT), _count_remote_servers(client))
    access = state.accesses[client.first_access + client.started % client.accesses]
    operation.size_bytes = access.size_bytes
    return access.address // client.interleave_bytes


@kernel
def is_write_operation(state: RpcState, client: Client, number: int, key: int) -> bool:
    if client.first_access == NO_TRACE:
        return uniform_float(hash64(key, _KIND_SALT)) >= client.reads
    return state.accesses[client.first_access + number % client.accesses].is_write


@kernel
def _count_remote_servers(client: Client) -> int:
    return client.members - (client.own_member < client.members)


@kernel
def _get_server_index(state: RpcState, client: Client, index: int) -> int:
    index %= _count_remote_servers(client)
    return state.members[client.first_member + index + (index >= client.own_member)]


@kernel
def complete_operation(state: RpcState, slot: int, device_ps: int, now_ps: int) -> None:
    operation = state.operations[slot]
    client_index, client = operation.client, state.clients[operation.client]
    if is_measured(state, operation.start_ps):
        record_operation(state, client.class_index, operation, device_ps, now_ps)
        stats, latency_ps = state.stats[client.class_index], now_ps - operation.start_ps
        client.completed += 1
        client.latency_sum_ps += latency_ps
        if latency_ps > client.max_latency_ps:
            client.max_latency_ps, client.slowest_start_ps = latency_ps, operation.start_ps
        if not (client.mean_gap_ps or client.timed):
            record_accesses(stats, 0, 1, client.think_ps, client.local_ps)
            stats.stalled_sum_ps += latency_ps
    client.completed_bytes += operation.size_bytes
    client.foreground_outstanding -= operation.start_ps < state.window_end_ps
    free_slot(state.operation_pool, slot)
    client.outstanding -= 1
    fill_slot(state, client_index, now_ps)
