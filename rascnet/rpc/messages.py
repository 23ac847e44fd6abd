"""Send requests and responses, as datagrams or on persistent client-server connections.

A write carries its data in the request, and a read in the response. The other message is 64 B.
"""

from rascnet.engine.connections import allocate_connection, attach_persistent, get_open_slot
from rascnet.engine.endpoints import submit_message
from rascnet.engine.events.timer_kinds import APPLICATION_TIMER
from rascnet.engine.flows import get_flow_key
from rascnet.engine.messages import append_message, count_packets
from rascnet.engine.paths import estimate_round_trip_ps
from rascnet.engine.persistent import find_persistent_connection
from rascnet.engine.records import CONTROL_BYTES, Connection
from rascnet.engine.state import set_timer
from rascnet.jit import kernel, noinline_kernel
from rascnet.rpc.records import DATAGRAMS_ONLY, Client, RpcMessage, RpcState
from rascnet.runtime.pool import NULL_SLOT, allocate_slot
from rascnet.runtime.rng import hash64


@kernel
def create_message(state: RpcState, operation_index: int, server: int, is_response: bool) -> int:
    """Return the tag of a new request or response."""
    tag = allocate_slot(state.message_pool)
    message = state.messages[tag]
    message.operation, message.server, message.is_response = operation_index, server, is_response
    message.client = state.operations[operation_index].client
    return tag


@noinline_kernel
def send_message(state: RpcState, tag: int, ready_ps: int, now_ps: int) -> None:
    """Send message `tag`, no earlier than `ready_ps`."""
    engine, message = state.engine, state.messages[tag]
    client = _get_client(state, message)
    is_single_packet = count_packets(engine, state.operations[message.operation].size_bytes) == 1
    if is_single_packet or client.connection_stack == DATAGRAMS_ONLY:
        connection = _allocate_connection(state, message, client.flow)
        _append_message(state, connection, tag, ready_ps, now_ps)
    elif ready_ps > now_ps:
        identity = _get_key(state, message)
        set_timer(engine, APPLICATION_TIMER, client.flow, identity, ready_ps).transport_tag = tag
    else:
        submit_to_connection(state, tag, now_ps)


@noinline_kernel
def submit_to_connection(state: RpcState, tag: int, now_ps: int) -> None:
    """Append message `tag` to the persistent connection for its client, server and direction."""
    engine, message = state.engine, state.messages[tag]
    client = _get_client(state, message)
    server_node = state.servers[message.server].node
    connection_id = ~((client.connection_group << 31 | server_node) << 1 | message.is_response)
    persistent = find_persistent_connection(engine, connection_id)
    packet_count = count_packets(engine, state.operations[message.operation].size_bytes)
    slot = get_open_slot(engine, persistent, packet_count)
    if slot == NULL_SLOT:
        connection = _allocate_connection(state, message, client.connection_group)
        connection.stack, slot = client.connection_stack, connection.slot
        connection.stays_open = engine.stacks[connection.stack].keeps_state
        round_trip_ps = estimate_round_trip_ps(engine, connection.src, connection.dst)
        connection.round_trip_ps = round_trip_ps or connection.round_trip_ps
        attach_persistent(engine, connection, persistent)
    _append_message(state, engine.connections[slot], tag, now_ps, now_ps)


@kernel
def _get_client(state: RpcState, message: RpcMessage) -> Client:
    return state.clients[message.client]


@kernel
def _get_key(state: RpcState, message: RpcMessage) -> int:
    return hash64(state.operations[message.operation].key, 2 * message.server + message.is_response)


@kernel
def _allocate_connection(state: RpcState, message: RpcMessage, label_row: int) -> Connection:
    """Return a connection for `message`, whose path depends only on `label_row` and the server."""
    engine, server_node = state.engine, state.servers[message.server].node
    connection = allocate_connection(engine, _get_client(state, message).flow)
    if message.is_response:
        connection.src, connection.dst = server_node, connection.src
    else:
        connection.dst = server_node
    connection.key = _get_key(state, message)
    connection.label = hash64(get_flow_key(engine.seed, label_row), ~server_node)
    return connection


@kernel
def _append_message(
    state: RpcState, connection: Connection, tag: int, ready_ps: int, now_ps: int
) -> None:
    engine, message = state.engine, state.messages[tag]
    operation, flow_index = state.operations[message.operation], _get_client(state, message).flow
    if operation.is_write == message.is_response:
        append_message(engine, connection, flow_index, 1, tag).last_bytes = CONTROL_BYTES
    else:
        append_message(engine, connection, flow_index, operation.size_bytes, tag)
    submit_message(engine, connection, ready_ps, now_ps)
