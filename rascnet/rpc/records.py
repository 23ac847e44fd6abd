"""Engine records for RPC clients, servers, operations and latency statistics."""

from rascnet.engine.records import NEVER, Application
from rascnet.engine.state import Engine
from rascnet.jit import I32, Span, Struct
from rascnet.runtime.pool import Pool

NO_TRACE = -1
DATAGRAMS_ONLY = -1
MAX_DEADLINE_PS = NEVER // 2
"""Later than the end of any run. Times saturate here, so that their sums cannot overflow."""


class Client(Struct):
    """A client's stream of operations, represented by one row of the engine's flow table."""

    remaining: int
    """Number of accesses not yet started, including local ones."""
    started: int
    size_bytes: int
    think_ps: int
    local_ps: int
    read_ps: int
    write_ps: int
    service_sigma: float
    """Standard deviation of the logarithm of the service time; 0 for a constant time."""
    timeout_ps: int
    interleave_bytes: int
    mean_gap_ps: float
    """Mean inter-arrival time of open-loop Poisson arrivals; 0 for a closed loop or a trace."""
    last_arrival_ps: int
    """Arrival time of the latest open-loop operation; initially the client's start time."""
    duration_ps: int
    stop_ps: int
    """No operation starts at or after this time."""
    completed: int
    """Number of measured operations, which `latency_sum_ps` and `max_latency_ps` cover."""
    latency_sum_ps: float
    max_latency_ps: int
    slowest_start_ps: int
    """Start time of the first operation that took `max_latency_ps`."""
    completed_bytes: int
    """Total size of the completed operations, inside the measuring window or not."""
    reads: float
    local: float
    first_access: int
    """Index of the client's first row in `RpcState.accesses`, or NO_TRACE."""
    accesses: int
    """Number of trace rows. After the last row the trace restarts, shifted by `period_ps`."""
    period_ps: int
    timed: bool
    """True if operations arrive at the trace's timestamps."""
    first_member: I32
    members: I32
    own_member: I32
    """Index of the client's own node in its server list, which is skipped; `members` if absent."""
    replicas: I32
    unused_slots: I32
    outstanding: I32
    foreground_outstanding: I32
    """Number of outstanding operations that start before the measuring window ends."""
    class_index: I32
    flow: I32
    connection_stack: I32
    """Index of the stack that carries multi-packet operations, or DATAGRAMS_ONLY."""
    connection_group: I32
    """Clients with the same value share one connection per server and direction."""


class Access(Struct):
    """One row of a trace."""

    time_ps: int
    address: int
    size_bytes: int
    is_write: bool


class Server(Struct):
    node: I32
    first_unit: I32
    units: I32
    """Maximum number of operations in service concurrently; 0 is unlimited."""
    byte_ps: float
    busy_until_ps: int
    """Time at which the bandwidth stage finishes the data that it has accepted."""


class Operation(Struct):
    start_ps: int
    size_bytes: int
    key: int
    client: I32
    pending_responses: I32
    is_write: bool


class RpcMessage(Struct):
    """A request or a response. The record's index is the `tag` of the engine's message."""

    device_ps: int
    operation: I32
    client: I32
    server: I32
    is_response: bool


class Datagram(Struct):
    """Sender state of a message that uses a single-use connection."""

    sent_ps: int
    next_seq: I32


class LatencyStats(Struct):
    """Counters and latency sums over the completed operations of one traffic class."""

    operations: int
    writes: int
    bytes: int
    min_latency_ps: int
    max_latency_ps: int
    latency_sum_ps: float
    device_sum_ps: float
    first_start_ps: int
    last_end_ps: int
    local_operations: int
    think_sum_ps: float
    """This sum and the next three cover all closed-loop accesses, local and remote."""
    stalled_sum_ps: float
    local_sum_ps: float
    all_local_sum_ps: float


class HistogramBucket(Struct):
    count: int
    sum_ps: float


class RpcState(Application):
    private_fields = ("stats", "buckets")
    engine: Engine
    clients: Span[Client]
    accesses: Span[Access]
    members: Span[I32]
    """The clients' server lists, concatenated, as indices into `servers`."""
    servers: Span[Server]
    unit_busy_until_ps: Span[int]
    """One min-heap per server, of the times at which its service units become idle."""
    operations: Span[Operation]
    operation_pool: Pool
    messages: Span[RpcMessage]
    message_pool: Pool
    datagrams: Span[Datagram]
    stats: Span[LatencyStats]
    """Per class: the completed reads, the writes, then scratch records for unfinished ones."""
    write_offset: int
    """The distance in `stats` from a class's reads to its writes. At 0, they share a record."""
    buckets: Span[HistogramBucket]
    precision_bits: int
    window_start_ps: int
    window_end_ps: int
