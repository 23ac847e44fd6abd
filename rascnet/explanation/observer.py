"""Kernels that observe every packet at each node of a rerun. They change no result.

They count each flow's bytes on the selected links, and log each hop of the selected flows.
"""

from rascnet.engine.flow_records import Message
from rascnet.engine.messages import find_message
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.paths import get_node_delay_ps
from rascnet.engine.records import ARRIVED, DATA, TRIMMED, Connection, Packet
from rascnet.engine.state import Engine, get_upstream_port
from rascnet.explanation.findings import UNSELECTED
from rascnet.jit import (
    I32,
    Inline,
    Span,
    Struct,
    clear_record,
    copy_record,
    is_set,
    kernel,
    noinline_kernel,
)
from rascnet.rpc.records import RpcState
from rascnet.runtime.pool import Pool, allocate_slot

_FLOAT_BITS = 50
"""The precision of `Target.start_ps` for a client, which is saved as a float."""
_TAIL_PACKETS = 1 << 14
"""So many last packets of a message are logged, and about as many of the others, at random."""


class MessageProgress(Struct):
    """The sender's time for one message, up to its latest packet, by cause."""

    serialisation_ps: int
    congestion_control_ps: int
    nic_sharing_ps: int
    pauses_ps: int
    loss_recovery_ps: int
    timeouts_ps: int
    earlier_messages_ps: int
    start_ps: int
    """The start of the flow or operation."""
    operation_key: int
    server: I32
    is_response: bool
    device_ps: int
    # The remaining fields identify the message, and describe its latest packet.
    connection_key: int
    end_seq: I32
    next_new_seq: I32
    sent_ps: int
    packet_ps: int
    port: I32
    nic_idle_ps: int
    timeout_count: I32
    was_retransmission: bool


class HopRecord(Struct):
    """A data packet of a selected flow at a node."""

    time_ps: int
    row: I32
    owner: I32
    identity: I32
    seq: I32
    weight: I32
    hop_count: I32
    port: I32
    port_paused_ps: int
    """The total time for which `port` has been paused."""
    upstream_paused_ps: int
    serialisation_ps: int
    propagation_ps: int
    """This field and the last two describe the previous hop."""
    is_dropped: bool
    is_needed: bool
    """The packet has arrived intact, and the receiver has not yet delivered its data."""
    message: Inline[MessageProgress]
    """Set only at the source."""


class Target(Struct):
    """A selected flow, or the slowest operation of a selected client."""

    start_ps: int
    is_client: bool


class NicActivity(Struct):
    busy_since_ps: int
    busy_until_ps: int
    idle_ps: int
    """The total time in which the NIC has injected nothing."""


class Observer(Struct):
    engine: Engine
    rpc: RpcState
    first_ps: int
    last_ps: int
    """`link_bytes` counts the transmissions that end from `first_ps` to `last_ps`."""
    link_of_port: Span[I32]
    """For each port, its index among the selected links, or UNSELECTED."""
    link_bytes: Span[int]
    """Indexed by selected link, then flow row."""
    selection_of_row: Span[I32]
    """For each flow row, its index in `targets`, or UNSELECTED."""
    targets: Span[Target]
    is_selected_host: Span[bool]
    """Whether the node is the source of a selected flow, or a selected client."""
    nics: Span[NicActivity]
    messages: Span[MessageProgress]
    """Indexed like `Engine.messages`."""
    hops: Span[HopRecord]
    hop_pool: Pool


@noinline_kernel
def observe_packet(observer: Observer, packet: Packet, now_ps: int, is_dropped: int) -> None:
    engine = observer.engine
    if packet.hop_count and not is_dropped:
        _count_link_bytes(observer, packet, now_ps)
    is_selected = observer.is_selected_host[packet.dst]
    if packet.kind == DATA:
        is_selected |= observer.is_selected_host[engine.connections[packet.owner].src]
    if is_selected and packet.kind == DATA:
        _log_hop(observer, packet, now_ps, is_dropped != 0)
    if not (packet.hop_count or is_dropped):
        _record_injection(observer, packet.port, now_ps)


@kernel
def _find_message_index(engine: Engine, packet: Packet) -> int:
    """Return the message of a data packet, or the oldest one of an ACK's connection."""
    connection = engine.connections[packet.owner]
    if packet.kind != DATA:
        return connection.first_message
    return find_message(engine, connection.message_cursor, packet.seq)


@kernel
def _count_link_bytes(observer: Observer, packet: Packet, now_ps: int) -> None:
    engine = observer.engine
    port_index = get_upstream_port(engine, packet)
    link = observer.link_of_port[port_index]
    if link == UNSELECTED:
        return
    port = engine.ports[port_index]
    departure_ps = now_ps - port.latency_ps - get_node_delay_ps(engine, port, packet)
    if observer.first_ps <= departure_ps <= observer.last_ps:
        row = engine.messages[_find_message_index(engine, packet)].flow
        observer.link_bytes[link * len(engine.flows) + row] += packet.size


@kernel
def _record_injection(observer: Observer, port: int, now_ps: int) -> None:
    activity = observer.nics[port]
    if now_ps > activity.busy_until_ps:
        activity.idle_ps += now_ps - activity.busy_until_ps
        activity.busy_since_ps = now_ps
    activity.busy_until_ps = max(observer.engine.nics[port].next_injection_ps, now_ps)


@kernel
def _log_hop(observer: Observer, packet: Packet, now_ps: int, is_dropped: bool) -> None:
    engine = observer.engine
    message_index = _find_message_index(engine, packet)
    row = engine.messages[message_index].flow
    if observer.selection_of_row[row] == UNSELECTED:
        return
    if not (packet.hop_count or is_dropped):
        _record_send(observer, message_index, packet, now_ps)
    target = observer.targets[observer.selection_of_row[row]]
    start_error_ps = abs(observer.messages[message_index].start_ps - target.start_ps)
    if target.is_client and start_error_ps > target.start_ps >> _FLOAT_BITS:
        return
    weight = _get_sampling_weight(engine.messages[message_index], packet)
    if not (weight or is_dropped):
        return
    record = observer.hops[allocate_slot(observer.hop_pool)]
    clear_record(record)
    record.weight = weight
    record.time_ps, record.row, record.is_dropped = now_ps, row, is_dropped
    record.owner, record.identity, record.seq = packet.owner, packet.identity, packet.seq
    record.hop_count, record.port = packet.hop_count, packet.port
    if packet.port == ARRIVED:
        is_new = packet.seq >= engine.receivers[packet.owner].next_expected_seq
        record.is_needed = is_new and not packet.flags & TRIMMED
    else:
        record.port_paused_ps = _get_paused_ps(engine, packet.port, now_ps)
    if is_dropped:
        return
    if packet.hop_count:
        _describe_previous_hop(engine, record, packet, now_ps)
    else:
        copy_record(record.message, observer.messages[message_index])


@kernel
def _get_sampling_weight(message: Message, packet: Packet) -> int:
    """Return the number of packets that `packet` represents in the log, or 0 to omit it."""
    if packet.seq >= message.end_seq - _TAIL_PACKETS:
        return 1
    stride = 1 + (message.end_seq - message.first_seq) // _TAIL_PACKETS
    return stride * (packet.identity % stride == 0)


@kernel
def _describe_previous_hop(engine: Engine, record: HopRecord, packet: Packet, now_ps: int) -> None:
    """Count the latency of NICs and switches as propagation. Cut-through saves serialisation."""
    port_index = get_upstream_port(engine, packet)
    port = engine.ports[port_index]
    node_ps = engine.nic_latency_ps if packet.port == ARRIVED else engine.switch_latency_ps
    node_ps += engine.nic_latency_ps * (packet.hop_count == 1)
    overlap_ps = node_ps - get_node_delay_ps(engine, port, packet)
    record.propagation_ps = port.latency_ps + node_ps
    record.serialisation_ps = get_serialisation_ps(port, packet.size) - overlap_ps
    record.upstream_paused_ps = _get_paused_ps(engine, port_index, now_ps)


@kernel
def _get_paused_ps(engine: Engine, port: int, now_ps: int) -> int:
    """Return the total time for which PFC, or a lack of credits, has stopped `port`."""
    counts = engine.port_counts[port]
    if is_set(engine.credits):
        return counts.credit_stall_ps + max(now_ps - engine.credits.ports[port].stalled_since_ps, 0)
    is_paused = engine.buffers[port].paused_classes != 0
    return counts.paused_ps + is_paused * max(now_ps - counts.paused_since_ps, 0)


@noinline_kernel
def _record_send(observer: Observer, message_index: int, packet: Packet, now_ps: int) -> None:
    """Attribute the time since the message's previous packet was sent.

    The transport allowed `packet` at its `time_ps`, and from then on it waited for the NIC.
    """
    engine, progress = observer.engine, observer.messages[message_index]
    connection, message = engine.connections[packet.owner], engine.messages[message_index]
    if progress.connection_key != connection.key or progress.end_seq != message.end_seq:
        _begin_message(observer, progress, connection, message, packet.time_ps)
    is_retransmission = packet.seq < progress.next_new_seq
    free_ps = min(progress.sent_ps + progress.packet_ps, now_ps)
    allowed_ps = max(packet.time_ps, free_ps)
    if progress.was_retransmission:
        progress.loss_recovery_ps += free_ps - progress.sent_ps
    else:
        progress.serialisation_ps += free_ps - progress.sent_ps
    if connection.timeout_count > progress.timeout_count:
        progress.timeouts_ps += allowed_ps - free_ps
    elif is_retransmission:
        progress.loss_recovery_ps += allowed_ps - free_ps
    else:
        progress.congestion_control_ps += allowed_ps - free_ps
    _attribute_nic_wait(observer, progress, packet.port, now_ps - allowed_ps, now_ps)
    progress.sent_ps, progress.timeout_count = now_ps, connection.timeout_count
    progress.packet_ps = get_serialisation_ps(engine.ports[packet.port], packet.size)
    progress.next_new_seq = max(progress.next_new_seq, packet.seq + 1)
    progress.was_retransmission = is_retransmission


@kernel
def _begin_message(
    observer: Observer,
    progress: MessageProgress,
    connection: Connection,
    message: Message,
    allowed_ps: int,
) -> None:
    clear_record(progress)
    progress.connection_key, progress.end_seq = connection.key, message.end_seq
    progress.timeout_count, progress.port = connection.timeout_count, UNSELECTED
    progress.start_ps = observer.engine.flows[message.flow].start_ps
    is_operation = observer.targets[observer.selection_of_row[message.flow]].is_client
    if is_operation:
        rpc_message = observer.rpc.messages[message.tag]
        operation = observer.rpc.operations[rpc_message.operation]
        progress.start_ps, progress.operation_key = operation.start_ps, operation.key
        progress.server, progress.is_response = rpc_message.server, rpc_message.is_response
        progress.device_ps = rpc_message.device_ps
    progress.sent_ps = progress.start_ps
    if is_operation or message.first_seq:
        progress.sent_ps = max(allowed_ps, progress.start_ps)
        progress.earlier_messages_ps = progress.sent_ps - progress.start_ps


@kernel
def _attribute_nic_wait(
    observer: Observer, progress: MessageProgress, port: int, wait_ps: int, now_ps: int
) -> None:
    """Split `wait_ps`. A NIC that is idle while a packet waits for it has been paused."""
    engine, activity = observer.engine, observer.nics[port]
    gap_ps = max(now_ps - activity.busy_until_ps, 0)
    busy_ps = 0 if gap_ps else now_ps - activity.busy_since_ps
    idle_ps, paused_ps = activity.idle_ps + gap_ps, max(wait_ps - busy_ps, 0)
    if port == progress.port:
        paused_ps = min(paused_ps, idle_ps - progress.nic_idle_ps)
    if not (len(engine.ingress_counters) or is_set(engine.credits)):
        paused_ps = 0
    progress.pauses_ps += paused_ps
    progress.nic_sharing_ps += wait_ps - paused_ps
    progress.port, progress.nic_idle_ps = port, idle_ps
