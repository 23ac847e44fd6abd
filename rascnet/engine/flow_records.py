"""The records of flows and their messages, which schemes do not see."""

from rascnet.jit import F32, I32, U8, U16, Struct

# Flow states. LOST: a packet was dropped and never retransmitted. FAILED: no path remains.
WAITING, RUNNING, FINISHED, LOST, FAILED = range(5)

OWN_QUEUE = NO_FLOW = -1


class Flow(Struct, cache_aligned=True):
    """A row of the workload, with its results. It is sent as one message of a connection."""

    # The fields that each packet touches are adjacent, to share a cache line.
    sent_packets: int
    delivered_packets: int
    arrival_sum_ps: float
    hop_sum: int
    retransmits: I32
    peak_out_of_order: I32
    is_traced: bool
    has_ack_dependents: bool
    stack: U8
    bytes: int
    start_ps: int
    finish_ps: int
    round_trip_ps: int
    """The RTT of one packet and its ACK on an idle shortest path."""
    delay_ps: int
    """The time from the end of the flow's predecessors to its start."""
    demand_bps: float
    weight: F32
    src: I32
    dst: I32
    predecessor_count: I32
    """The number of predecessors that must still finish before the flow starts."""
    tolerated_losses: I32
    """The number of further predecessors that may be lost without blocking the flow."""
    first_dependent: I32
    dependent_count: I32
    drops: I32
    trims: I32
    timeouts: I32
    queue_id: I32
    """Flows with equal IDs share a flow queue. OWN_QUEUE selects a private queue."""
    priority: U8
    state: U8
    is_foreground: bool
    """The run continues until every foreground flow has ended."""
    is_monitored: bool
    """The event loop returns to Python when the flow ends."""
    client_index: I32
    """For a row that represents an RPC client, the client's index."""
    tenant: I32
    connection: I32
    """1 + the row of the first flow on its persistent connection, or 0 if it shares none."""
    unstarted_messages: I32
    """In that first row: the number of the connection's flows that have not started."""
    pull_priority: I32
    """Orders a receiver's pulls within `priority`; 0 is first."""
    after_ack: bool
    """The flow starts when its predecessors are acknowledged, not when they are delivered."""


class Message(Struct):
    """A range of a connection's sequence numbers, which carries one flow or one RPC message.

    A connection's messages form a list that ends in a sentinel, whose `end_seq` is MAX_SEQ.
    """

    first_seq: I32
    end_seq: I32
    previous: I32
    next: I32
    flow: I32
    """The flow row in which the message's packets are counted."""
    arrival_flow: I32
    """The flow row in which its arrivals are counted, or NO_FLOW."""
    tag: I32
    """If not 0, the message belongs to that row's `Application`, and does not end the flow."""
    last_bytes: U16
    """The wire size of the last packet."""
    stack: U8
    """The stack index of `flow`."""
