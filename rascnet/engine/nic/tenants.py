"""Per-tenant fairness at a NIC: a tenant's connections share one entry of the active list."""

from rascnet.engine.records import MAX_SEQ, NEVER, Connection
from rascnet.engine.state import Engine, FlowQueue
from rascnet.engine.switch.flow_queues import find_flow_queue
from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, append_slot, pop_slot


@kernel
def has_tenant(engine: Engine, connection: Connection) -> bool:
    return engine.priority_count != 0 and connection.tenant != 0


@kernel
def _get_tenant_queue(engine: Engine, connection: Connection) -> FlowQueue:
    """Return the queue of the connections that wait for this tenant's entry."""
    return engine.flow_queues[
        find_flow_queue(engine, -connection.tenant * len(engine.nics) - connection.port)
    ]


@kernel
def _is_tenant_active(queue: FlowQueue) -> bool:
    return queue.backlog_cost == NEVER


@kernel
def _set_tenant_active(queue: FlowQueue, is_active: bool) -> None:
    queue.backlog_cost = NEVER if is_active else 0


@noinline_kernel
def claim_tenant_entry(engine: Engine, connection: Connection) -> bool:
    """Return True if `connection` may join the active list. Otherwise queue it in its tenant."""
    queue = _get_tenant_queue(engine, connection)
    if _is_tenant_active(queue):
        append_slot(engine.connection_pool, queue.packets, connection.slot)
        return False
    _set_tenant_active(queue, True)
    return True


@noinline_kernel
def transfer_tenant_entry(engine: Engine, connection: Connection) -> int:
    """Pass the entry and remaining quantum to the tenant's next slot; return it or NULL_SLOT."""
    queue = _get_tenant_queue(engine, connection)
    if queue.packets.first == NULL_SLOT:
        _set_tenant_active(queue, False)
        return NULL_SLOT
    successor = engine.connections[pop_slot(engine.connection_pool, queue.packets)]
    successor.has_quantum_left, successor.used_quantum = (
        connection.has_quantum_left,
        connection.used_quantum,
    )
    return successor.slot


@kernel
def get_packet_cost(engine: Engine, connection: Connection) -> float:
    """Return the mean packet size of the current message, as a fraction of the MTU."""
    if connection.tenant == 0:
        return 1.0
    message = engine.messages[connection.message_cursor]
    if message.end_seq == MAX_SEQ:
        return 1.0
    missing_bytes = connection.full_bytes - message.last_bytes
    return 1 - missing_bytes / (message.end_seq - message.first_seq) / engine.mtu_bytes
