"""The engine's mutable state, and accessors that several modules use."""

from collections.abc import Callable
from typing import Any

from rascnet.engine.credit_state import Credits
from rascnet.engine.events.calendar_queue import CalendarQueue, allocate_packet, schedule_event
from rascnet.engine.flow_records import Flow, Message
from rascnet.engine.network import Network
from rascnet.engine.records import (
    ARRIVED,
    HAS_CACHED_ROUTE,
    TRIMMED,
    UNBOUNDED,
    Connection,
    ConnectionInfo,
    EgressPort,
    Packet,
    Program,
    RawRecords,
    Receiver,
    Stack,
)
from rascnet.jit import I32, U8, U16, Inline, Span, Struct, get_record_index, kernel, select
from rascnet.runtime.pool import Pool, SlotQueue, StopRequest, append_slot, pop_slot
from rascnet.runtime.treap import TreapNode
from rascnet.topology.forwarding_table import Routes

MAX_BURST_PACKETS = 256
END_OF_STARTS = -1


class PortBuffer(Struct):
    """The queue state of a port, separate from `Port` because the fast path does not read it."""

    limit_ps: int
    peak_ps: int
    aqm_threshold_ps: int
    """Above this occupancy, ECN, loss or the shared buffer must check each packet."""
    backlogged_classes: int
    """A bit mask of the traffic classes that have queued packets."""
    paused_classes: int
    """A bit mask of the traffic classes that PFC has paused."""
    control_queue_ps: int
    """The serialisation time of the queued control packets."""
    timer_ps: int
    """If `defers_to_window_end`, the time of the port's latest timer."""
    node: I32
    packet_count: I32
    lazy_dequeue_limit: I32
    """While `packet_count` exceeds this, each dequeue has its own timer event."""
    control_burst: U8
    """The number of consecutive control packets sent ahead of queued data."""
    is_scheduled: bool
    """The port stores packets in queues. Otherwise it only computes departure times."""
    defers_to_window_end: bool
    """In a partitioned run, one timer per window performs all deferred dequeues."""
    is_down: bool
    uses_shared_buffer: bool


class PortCounts(Struct):
    drops: int
    marks: int
    trims: int
    paused_ps: int
    """The total duration of the pauses that have ended."""
    paused_since_ps: int
    credit_stall_ps: int
    retries: int


class IngressCounter(Struct):
    """PFC accounting of the bytes that a node buffers for one input link and traffic class."""

    bytes: int
    pool_bytes: int
    """The part of `bytes` that is in the node's shared buffer, and not in headroom."""
    drop_threshold_bytes: int
    """While the sender is paused, the end of the headroom; otherwise 0."""


class ClassQueue(SlotQueue):
    """One traffic class of a port: a FIFO of packets, or an active list of flow queues."""

    bytes: int


class TraceRecord(Struct):
    """A traced packet at a node."""

    time_ps: int
    sent_ps: int
    idle_hop_ps: int
    """The duration of the previous hop without queueing."""
    identity: I32
    seq: I32
    node: I32
    port: I32
    hop_count: U16
    kind: U8
    flags: U8
    is_dropped: bool


class Tracer(Struct):
    observer: Any
    observe: Callable[[Any, Packet, int, int], None]
    """If set, it receives each traced packet, the time and `is_dropped`, in place of `records`."""
    records: Span[TraceRecord]
    states: Span[U8]
    """For each record at the sender, a copy of the connection's `traced_records`."""
    state_bytes: int
    traced_records: Span[RawRecords]
    pool: Pool
    max_records: int
    latest_record: int
    stop_ps: int
    """The end of the window in which `max_records` was reached, or NEVER."""


class FlowQueue(Struct):
    """The packets of one flow or tenant at one port, scheduled by deficit round robin."""

    key: int
    packets: Inline[SlotQueue]
    next: I32
    """The next queue in the active list."""
    deficit: I32
    backlog_cost: int
    """The total cost of the queued packets.

    To keep the record at half a cache line, `reservations` and `nic.tenants` store their one value
    here, through their own accessors.
    """


class Pifo(Struct):
    """Queues ordered by rank. Hooks keep `switch.pifo` out of the event loop of other runs."""

    push: Callable[[Any, ClassQueue, Packet], None]
    pop: Callable[[Any, ClassQueue], int]
    evict: Callable[[Any, ClassQueue, bool], int]
    list_packets: Callable[[Any, ClassQueue, Span[I32], int], int]
    push_sender: Callable[[Any, SlotQueue, Connection], None]
    pop_sender: Callable[[Any, SlotQueue], int]
    senders: Span[TreapNode]
    pool: Pool
    by_rank: Span[TreapNode]
    by_connection: Span[TreapNode]
    packet_indices: Span[I32]
    arrival_count: int
    arrival_rank: int
    """The rank of the packet that is being admitted."""


class InvalidValue(Struct):
    """The first unusable value that a scheme has set. See `validation`."""

    kind: int
    value: float
    flow: int
    time_ps: int


class Nic(Struct):
    """Injects a host's own packets into one of its ports, at no more than that port's rate."""

    next_injection_ps: int
    active_priorities: int
    """A bit mask of the priorities whose active list is not empty."""
    paused_priorities: int
    control_queue: Inline[SlotQueue]
    max_burst_packets: I32
    """How far injection may run ahead of the port without overflowing its queue."""
    has_timer: bool
    """A NIC_FREE event is pending or being handled."""


class PersistentConnection(Struct):
    """An entry of the hash table that maps connection names to slots."""

    name: int
    slot: I32
    """NULL_SLOT while the connection is closed."""
    worker: I32


class Engine(Network):
    """The state of a run. With several workers, each has a replica (see `jit.replicas`)."""

    private_fields = ("class_queues", "flow_queues", "route_scratch", "sender_counts")
    calendar: CalendarQueue
    stop_request: StopRequest
    lookahead_ps: int
    """The minimum delay of any effect on another node. At 0, there is only one partition."""
    worker: int
    home_node: int
    """A node of the partition that is running."""
    buffers: Span[PortBuffer]
    # Scheduled ports.
    port_mode: int
    """A `PortMode`."""
    priority_count: int
    """0 if no port schedules by priority."""
    last_data_class_kind: int
    """DATA, or CONTROL if ACKs stay out of the control class."""
    control_class_count: int
    """1 if control packets have their own traffic class, above all priorities; otherwise 0."""
    max_control_burst: int
    """See `Stack.max_control_burst`."""
    has_lazy_ports: bool
    """Whether any port defers its dequeues. See `switch.scheduled`."""
    dequeues_at_arrival: bool
    """A packet's arrival performs the deferred dequeues of the port that sent it."""
    class_queues: Span[ClassQueue]
    """Indexed by port, then traffic class."""
    flow_queues: Span[FlowQueue]
    """A hash table, which is empty unless `has_flow_queues`."""
    free_flow_queue_count: int
    shared_queue_count: int
    cost_per_byte: float
    """The deficit that one byte costs a flow queue of weight 1."""
    reverse_ports: Span[I32]
    credits: Credits
    """Set only under PortMode.CREDITS."""
    ingress_bits: int
    """The number of low bits of `Packet.ingress` that are the port."""
    # Features of ports.
    port_counts: Span[PortCounts]
    loss_probabilities: Span[float]
    """Per port. Empty if no link has random loss."""
    shared_bytes: int
    alphas: Span[float]
    """For each port, the multiple of its node's free shared buffer that it may take."""
    free_pool_bytes: Span[int]
    """With PFC and a shared buffer: for each node, its free buffer outside the headroom."""
    ingress_counters: Span[IngressCounter]
    """Indexed by sender (ports, then NICs), then traffic class. Empty without PFC."""
    xoff_threshold_bytes: Span[int]
    """For each port, the PFC threshold of its link if there is no shared buffer."""
    headroom_bytes: int
    eventual_routes: Routes
    """With failures: the routes over all links that are up, or will be again."""
    tracer: Tracer
    # Programs.
    has_programs: bool
    has_enqueue_hooks: bool
    """Some program has `on_enqueue` or `rank`, so no packet may bypass admission."""
    has_control_hooks: bool
    """Some program `handles_control`."""
    has_port_hooks: bool
    scheduler: Program
    pifo: Pifo
    """Set only if `scheduler` has a `rank` hook."""
    egress_port: EgressPort
    invalid_value: InvalidValue
    # Endpoints.
    hosts_forward: bool
    nics: Span[Nic]
    """For each port of a host. Hosts' ports are numbered first."""
    active_lists: Span[SlotQueue]
    """The active list of each priority and NIC."""
    min_weight: float
    stacks: Span[Stack]
    connections: Span[Connection]
    receivers: Span[Receiver]
    connection_pool: Pool
    messages: Span[Message]
    message_pool: Pool
    persistent_connections: Span[PersistentConnection]
    persistent_buckets: Span[I32]
    persistent_pool: Pool
    route_scratch: Span[I32]
    cached_routes: Span[I32]
    route_pool: Pool
    bitmaps: Span[int]
    bitmap_pool: Pool
    # Flows.
    flows: Span[Flow]
    sender_counts: Span[Flow]
    """If not empty, replaces `flows` for senders' counters: a client's row has several senders."""
    start_order: Span[I32]
    """The flows with no predecessor, by partition and start time. END_OF_STARTS separates them."""
    dependents: Span[I32]
    foreground_count: int
    """The sum over all workers is the number of foreground flows that have not ended."""
    last_end_ps: int
    """The latest time at which `foreground_count` decreased."""
    ended_flows: Span[I32]
    """The monitored flows that have ended since Python last reset `ended_count`."""
    ended_count: int
    seed: int
    delivered_bytes: int


@kernel
def set_timer(engine: Engine, kind: int, owner: int, identity: int, time_ps: int) -> Packet:
    timer = allocate_packet(engine.calendar)
    timer.kind, timer.owner, timer.identity, timer.port = kind, owner, identity, ARRIVED
    timer.node = engine.home_node
    schedule_event(engine.calendar, timer, time_ps)
    return timer


@kernel
def get_window_end_ps(engine: Engine, time_ps: int) -> int:
    """Return the first multiple of the lookahead after `time_ps`."""
    window_ps = max(engine.lookahead_ps, 1)
    return (time_ps // window_ps + 1) * window_ps


@kernel
def enqueue_packet(engine: Engine, queue: SlotQueue, packet: Packet) -> None:
    append_slot(engine.calendar.pool, queue, get_record_index(engine.calendar.packets, packet))


@kernel
def dequeue_packet(engine: Engine, queue: SlotQueue) -> Packet:
    return engine.calendar.packets[pop_slot(engine.calendar.pool, queue)]


@kernel
def get_ingress_port(engine: Engine, packet: Packet) -> int:
    """Return the port of `packet.node` on whose cable `packet` arrived."""
    port_number = packet.ingress & ((1 << engine.ingress_bits) - 1)
    return engine.routes.nodes[packet.node].first_port + port_number


@kernel
def get_ingress_vc(engine: Engine, packet: Packet) -> int:
    return packet.ingress >> engine.ingress_bits


@kernel
def set_ingress_vc(engine: Engine, packet: Packet, vc_number: int) -> None:
    """Record the VC of `packet`, which has just been transmitted."""
    packet.ingress |= vc_number << engine.ingress_bits


@kernel
def get_upstream_port(engine: Engine, event: Packet) -> int:
    """Return the port that transmitted `event` to `event.node`."""
    return engine.reverse_ports[get_ingress_port(engine, event)]


@kernel
def get_backlog_ps(engine: Engine, index: int, now_ps: int) -> int:
    """Return the time that port `index` needs to transmit its queued packets."""
    port = engine.ports[index]
    return (
        max(port.busy_until_ps - now_ps, -port.queued_ps * engine.has_lazy_ports) + port.queued_ps
    )


@kernel
def get_connection_info(engine: Engine, packet: Packet) -> ConnectionInfo:
    """Return the part of the connection of `packet` that a switch may read."""
    return engine.connections[packet.owner]


@kernel
def get_stack(engine: Engine, packet: Packet) -> Stack:
    return engine.stacks[get_connection_info(engine, packet).stack if len(engine.stacks) > 1 else 0]


@kernel
def get_burst_packets(engine: Engine, packet: Packet) -> int:
    """Return how many packets the NIC of `packet.port` may inject ahead of that port's rate."""
    if packet.flags & HAS_CACHED_ROUTE:
        return 0
    stack = get_stack(engine, packet)
    if (
        stack.is_single_path
        or stack.nic_selects_port
        or engine.routes.nodes[packet.node].ports == 1
    ):
        return 0
    if packet.flags & UNBOUNDED:
        return MAX_BURST_PACKETS
    return engine.nics[packet.port].max_burst_packets


@kernel
def get_class_count(engine: Engine) -> int:
    return engine.priority_count + engine.control_class_count


@kernel
def is_control_class(engine: Engine, packet: Packet) -> bool:
    return (engine.control_class_count != 0) & (
        (packet.kind > engine.last_data_class_kind) | (packet.flags & TRIMMED != 0)
    )


@kernel
def get_traffic_class(engine: Engine, packet: Packet) -> int:
    """Return the traffic class of `packet`. Class 0 is served first."""
    priority = get_connection_info(engine, packet).priority if engine.priority_count > 1 else 0
    return select(is_control_class(engine, packet), 0, priority + engine.control_class_count)
