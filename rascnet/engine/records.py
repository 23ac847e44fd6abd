"""The records that the engine shares with routing and transport schemes."""

import math
from collections.abc import Callable
from typing import Any

from rascnet.jit import F32, I32, U8, U16, Span, Struct, kernel
from rascnet.jit.structs import get_dtype

NEVER = 1 << 62
CONTROL_BYTES = 64
MAX_WINDOW_PACKETS = 1 << 20
"""The receive window: how far beyond the cumulative ACK a reliable sender may send."""

# Packet kinds. Those of timers follow, in `events.timer_kinds`.
DATA, CONTROL, BROADCAST = range(3)

ARRIVED = -1
MAX_SEQ = (1 << 31) - 1

# Packet flags. An ACK echoes MARKED and TRIMMED from its data packet.
HAS_HOP_HOOK = 1  # The transport's `on_hop` is called at each node.
UNBOUNDED = 2  # Exempt from queue limits.
ACK_NOW = 4  # Requests an immediate ACK. The engine sets it on a message's last packet.
HAS_CACHED_ROUTE = 8  # `label` is an index into `Engine.cached_routes`.
MARKED = 16  # ECN congestion experienced.
TRIMMED = 32  # A full queue removed the payload.
ROUTED_PER_HOP = 64  # The output port is selected on arrival at each node.
TRACED = 128


class Packet(Struct):
    """An event of one cache line: a packet that reaches `node` at `time_ps`, or a timer."""

    wrapping_fields = ("identity", "label")
    time_ps: int
    """In the hooks of an arriving packet, the current time."""
    sent_ps: int
    """The time at which the data packet left its source. An ACK echoes it."""
    identity: I32
    """Random bits that break ties between simultaneous events."""
    port: I32
    """The output port at `node`, or ARRIVED."""
    seq: I32
    """The packet's number in its connection, from 0. In an ACK, usually the cumulative ACK."""
    transport_tag: I32
    """A header field that the transport defines."""
    transport_value: F32
    """A header field that the transport defines."""
    label: I32
    """The ECMP entropy value. Packets with equal labels take the same shortest path."""
    node: I32
    """For a timer, any node of the partition that must handle it."""
    waypoint: I32
    """The node that the packet is routed toward: an intermediate node, or `dst`."""
    dst: I32
    """The destination node. An ACK's is the sender."""
    owner: I32
    """A packet's connection slot; for a timer, the index of its port, flow or connection."""
    size: U16
    """The size on the wire, in bytes."""
    ingress: U16
    """The input port, numbered within `node`. With credits, its high bits are the VC."""
    hop_count: U16
    """The number of links crossed so far."""
    kind: U8
    """DATA, or CONTROL for an ACK."""
    flags: U8
    """A bit mask. Set MARKED to signal congestion; TRIMMED and ACK_NOW may be read."""


class ConnectionInfo(Struct):
    """The immutable part of a connection. Each end has a copy, and switches may read it."""

    key: int
    """The key of the connection's random streams."""
    round_trip_ps: int
    """The RTT of one packet and its ACK on an idle shortest path."""
    slot: I32
    """The index of the connection's records in every per-connection span."""
    src: I32
    dst: I32
    label: I32
    """The path label that ECMP uses."""
    route_index: I32
    """The index of the cached route in `Engine.cached_routes`, or 0."""
    return_route_index: I32
    flow: I32
    """The flow row that opened the connection."""
    queue_id: I32
    tenant: I32
    weight: F32
    full_bytes: U16
    """The size of a full packet: the MTU."""
    stack: U8
    priority: U8
    """The traffic class. 0 is served first."""
    packet_flags: U8
    is_single_packet: bool
    """The connection carries one message of one packet."""
    is_datagram: bool
    """It is a single packet of a stack that `sends_datagrams`, so its delivery frees the slot."""
    worker: U8
    """The worker that runs the sender."""


class Connection(ConnectionInfo, cache_aligned=True):
    """The sender's state. Its slot is reused once no packet or timer refers to it.

    A transport's sender hooks schedule it by setting `ready_ps` and `deadline_ps`.
    """

    ready_ps: int
    """The earliest time at which `send_packet` is called next."""
    deadline_ps: int
    """The time at which `on_timeout` is called."""
    sent: int
    """The number of data packets sent, including retransmissions."""
    demand_bps: float
    """The pacing rate that the engine enforces, or 0 for no limit."""
    last_sent_ps: int
    """The time of the latest data packet. Read-only."""
    packet_count: I32
    """The number of packets in all messages appended so far."""
    acked: I32
    """The cumulative ACK. A transport with an `on_ack` hook must update it."""
    timeout_count: I32
    """Incremented by the transport's `on_timeout`."""
    # The remaining fields are the engine's.
    next_new_seq: I32
    next_paced_ps: int
    """The earliest next transmission under `demand_bps`."""
    wake_timer_ps: int
    deadline_timer_ps: int
    idle_timer_ps: int
    reference_count: I32
    """The packets and timers that refer to the slot are this plus the receiver's count."""
    first_message: I32
    """The oldest message that is not fully acknowledged."""
    sentinel_message: I32
    message_cursor: I32
    next_packet: I32
    """While `is_active`: the index of the next packet, routed but not yet numbered."""
    port: I32
    """The output port of the next or latest packet."""
    persistent: I32
    """The index in `Engine.persistent_connections`, or 0."""
    used_quantum: F32
    has_fixed_port: bool
    is_active: bool
    """The connection is in a NIC's active list, or is being served."""
    has_quantum_left: bool
    has_armed_deadline: bool
    stays_open: bool
    """More messages are expected, and the transport keeps state between messages."""
    is_open: bool
    is_allocated: bool
    has_drops: bool
    has_failed: bool


class Receiver(ConnectionInfo, cache_aligned=True):
    """The receiver's end of a connection."""

    next_expected_seq: I32
    """The number of packets received in order."""
    out_of_order_count: I32
    """The number of packets received beyond a gap."""
    ack_count: I32
    # The remaining fields are the engine's.
    reference_count: I32
    """The references that the receiver has created, minus those that it has released."""
    released_ps: int
    """The time of its latest release."""
    bitmap: I32
    bitmap_words: I32
    first_message: I32
    """The oldest message that is not yet delivered."""
    message_cursor: I32
    abort_state: U8
    """LOST or FAILED once its remaining messages can never be delivered; otherwise 0."""
    has_delivery_timer: bool
    is_traced: bool
    """The latest data packet was traced."""


class RemoteState(Struct):
    """The base of per-connection records that belong to a node other than the sender.

    A trace omits them.
    """


class PortState(Struct):
    """The base of per-port records. A declared span of them is indexed by `EgressPort.index`."""


class EgressPort(Struct):
    """The output port at which a hook runs. Changes to this record have no effect."""

    index: int
    """The port's index in the whole fabric."""
    node: int
    rate_bps: float
    queue_bytes: int
    """The bytes that wait in all traffic classes, not counting the hook's packet."""
    sent_bytes: int
    """The bytes of all earlier transmissions."""


class Header(Struct):
    """The base of header fields. They are 0 in a new packet, and its ACK returns them."""


class HeaderWord(Header):
    """The engine's storage for headers of any type."""

    bits: int


class Program(Struct):
    """Header fields, and hooks along a packet's path. Subclasses add parameters and state.

    A stack's program sees that stack's packets, and a scheduler's sees all. Every hook is optional.
    """

    declares_spans = True
    header: Header
    """The header of the hook's packet. Annotate it with a subclass to declare fields."""
    hops: Span[HeaderWord]
    """`hop_capacity` further records in that header. Annotate it with their type."""
    hop_capacity: int
    data_header_bytes: int
    """The wire bytes added to each data packet, beyond the MTU. By default, the header's size."""
    ack_header_bytes: int
    """The wire bytes added to each ACK. By default, the header's size."""
    on_send: Callable[[Any, Connection, Packet, int], None]
    """Called at the sender for each data packet, retransmissions included."""
    on_enqueue: Callable[[Any, EgressPort, Packet, int], bool]
    """Called at each output port, the sender's too (`hop_count` 0). Return False to drop."""
    on_dequeue: Callable[[Any, EgressPort, Packet, int], None]
    """Called at each output port when the packet's transmission starts."""
    on_receive: Callable[[Any, Receiver, Packet, int], None]
    """Called at the receiver for each data packet, before it becomes an ACK."""
    rank: Callable[[Any, EgressPort, Packet, int], int]
    """Schedulers only. A port sends the lowest rank first, and drops the highest when full."""
    rank_sender: Callable[[Any, Connection], int]
    """Schedulers with `rank` only. A NIC serves the lowest rank first, not in round robin."""
    keeps_flow_order: bool
    """The lowest rank selects a connection, and the port sends that one's oldest packet."""
    handles_control: bool
    """Port hooks also see ACKs and trimmed packets, which otherwise have the lowest rank."""
    # The remaining fields are the engine's.
    has_header: bool
    header_offset: int
    hops_offset: int

    def __init__(self, **fields: Any) -> None:
        hop_bytes = get_dtype(self.get_element_type("hops")).itemsize
        size_bytes = get_dtype(self.layout["header"].annotation).itemsize
        size_bytes += hop_bytes * fields.get("hop_capacity", 0)
        sizes = dict.fromkeys(("data_header_bytes", "ack_header_bytes"), size_bytes)
        super().__init__(hops=type(self).hops, **sizes | fields)

    @property
    def has_port_hooks(self) -> bool:
        return any(hasattr(self, hook) for hook in ("on_enqueue", "on_dequeue", "rank"))

    @property
    def is_used(self) -> bool:
        has_header = self.layout["header"].annotation is not Header or self.hop_capacity
        has_end_hooks = hasattr(self, "on_send") or hasattr(self, "on_receive")
        has_wire_bytes = self.data_header_bytes or self.ack_header_bytes
        return bool(has_header or has_end_hooks or has_wire_bytes or self.has_port_hooks)


class RawRecords(Struct):
    """The bytes of a scheme's per-connection records."""

    memory: Span[U8]
    record_bytes: int


class Application(Struct):
    """Creates the messages of flow rows that represent clients or ranks. Subclasses add state."""

    on_start: Callable[[Any, int, int], None]
    """Called with the row and the time when a row starts."""
    on_timer: Callable[[Any, Packet, int], None]
    """Called with an APPLICATION_TIMER event, whose `owner` is a row."""
    on_message_sent: Callable[[Any, int, int], None]
    """Optional. Called with a message's tag, and the time at which its last bit first leaves the
    NIC. The NIC is being served, so the hook may set a timer but must not send.
    """
    on_message_end: Callable[[Any, int, int], None]
    """Called with a message's tag and its final state: FINISHED, LOST or FAILED."""


class EcnThresholds(Struct):
    kmin_bytes: int
    kmax_bytes: int


class Stack(Struct):
    """The hooks of a routing and a transport. Each hook's first argument is its scheme's state.

    Sender hooks receive the `Connection` and receiver hooks the `Receiver`, so the two ends
    communicate only through packets.
    """

    routing: Any
    """The state of the routing hooks."""
    route: Callable[[Any, Connection, Packet], None]
    """Optional. Set `label` and `waypoint` of the next data packet. The ACK echoes `label`."""
    route_at_hop: Callable[[Any, Packet, int], None]
    """Optional. Change `port` or `waypoint` of a packet that is about to be forwarded."""
    on_path_feedback: Callable[[Any, Connection, Packet], None]
    """Optional. Called at the sender for each ACK, which has its data packet's `label`."""
    transport: Any
    """The state of the transport hooks."""
    on_open: Callable[[Any, Connection, int], None]
    """Optional. Initialise the sender's records."""
    on_receiver_open: Callable[[Any, Receiver], None]
    """Optional. Initialise the receiver's records."""
    on_message: Callable[[Any, Connection, int], None]
    """Optional. Called when `packet_count` grows. The default sets `ready_ps` to now."""
    send_packet: Callable[[Any, Connection, Packet, int], bool]
    """Set the next packet's `seq` and return True, or return False to send nothing yet."""
    receive_packet: Callable[[Any, Receiver, Packet, int, int], bool]
    """Optional. Handle a data packet. The last argument is 1 for its first copy.

    To acknowledge, convert the packet into the ACK and return True.
    """
    on_ack: Callable[[Any, Connection, Packet, int], None]
    """Handle an ACK or other control packet at the sender."""
    on_timeout: Callable[[Any, Connection, int], None]
    """Called at `Connection.deadline_ps`."""
    on_hop: Callable[[Any, Packet], None]
    """Optional. Called at each node, including `dst`, for a packet with HAS_HOP_HOOK."""
    on_idle: Callable[[Any, Connection, int], None]
    """Optional. Called when no packet or timer is pending. It may set `deadline_ps`."""
    on_close: Callable[[Any, Connection], None]
    """Optional. Called before the connection's slot is freed."""
    on_abort: Callable[[Any, Connection], None]
    """Optional. Called when no path remains. No other sender hook follows."""
    on_receiver_timer: Callable[[Any, int, Packet, int], int]
    """Optional. Fill in a control packet when the timer of a host's port expires.

    Return the slot whose sender receives the packet, or NULL_SLOT. The transport must have called
    `retain_connection` on that slot, and the engine releases it.
    """
    program: Program
    """Optional. Its header is bound during `send_packet`, `receive_packet` and the ACK hooks."""
    application: Application
    """Optional. Starts the stack's flow rows, in place of opening a connection for each."""
    keeps_state: bool
    """An idle persistent connection stays open. Otherwise it is reopened, on the same path."""
    is_unreliable: bool
    """The transport never retransmits, so each message finishes independently."""
    sends_datagrams: bool
    """There are no ACKs, and no hook needs to run at the sender after a delivery."""
    is_single_path: bool
    """A connection uses one path at a time."""
    has_fixed_route: bool
    """`label` determines a flow's path permanently, so the engine may cache the route."""
    has_detours: bool
    """A packet may take two shortest paths, through its `waypoint`. It sizes the VC classes."""
    max_hop_count: I32
    """For a routing whose legs are not shortest paths, the length of its longest path."""
    is_dimension_ordered: bool
    nic_selects_port: bool
    """A packet leaves its host by the shortest-path port that is free first."""
    drops_out_of_order: bool
    """The receiver discards packets that follow a gap."""
    packet_flags: U8
    """The flags of each new data packet, such as HAS_HOP_HOOK."""
    # Port features that the stack requires.
    needs_pfc: bool
    """Enables PFC, unless the run turns it off."""
    queues_acks_with_data: bool
    """Under PFC, all ACKs wait behind data and obey pauses, unless a stack needs them first."""
    uses_trimming: bool
    """A full queue removes a data packet's payload, and forwards its header."""
    max_control_burst: U8
    """If not 0, a port sends one waiting data packet after this many control packets."""
    marks_at_dequeue: bool
    """ECN uses the queue length at dequeue, not at enqueue."""
    ecn_kmin_bytes: int
    """Marking starts above this queue length."""
    ecn_kmax_bytes: int
    """Above this queue length, every packet is marked."""
    ecn_pmax: float
    """The marking probability at `ecn_kmax_bytes`. 0 disables ECN."""
    ecn_thresholds: Span[EcnThresholds]
    """Optional. Per-port values that override `ecn_kmin_bytes` and `ecn_kmax_bytes`."""
    # The remaining fields are the engine's.
    extra_data_bytes: int
    extra_ack_bytes: int
    cleared_records: Span[RawRecords]


@kernel
def compute_serialisation_ps(size_bytes: int, rate_bps: float) -> int:
    return math.ceil(size_bytes * 8e12 / rate_bps)
