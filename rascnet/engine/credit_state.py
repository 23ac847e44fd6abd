"""The state of input-queued switches. Each node's records are indexed by its own ports."""

from collections.abc import Callable
from typing import Any

from rascnet.engine.records import Packet
from rascnet.jit import I32, U8, Inline, Span, Struct
from rascnet.runtime.pool import SlotQueue


class InputQueue(Struct, cache_aligned=True):
    """A VC of an input port, or a host's queue of its own packets for one output port and lane.

    Only the first packet can leave. It is in the request list of its output port.
    """

    packets: Inline[SlotQueue]
    bytes: int
    ready_ps: int
    """The earliest start of the next packet."""
    next_request: I32
    input_port: I32
    """SOURCE for a host's own packets."""
    output_port: I32
    needed_bytes: I32
    """The credit that the first packet needs."""
    first_vc: I32
    """The first packet may take any of `vc_count` VCs of its output port, from this one."""
    vc_count: I32
    has_paused_nic: bool


SOURCE = NO_CREDITS = -1


class OutputVc(Struct):
    credit_bytes: int
    ready_ps: int


class CreditPort(Struct, cache_aligned=True):
    # As an output.
    timer_ps: int
    """The time of the earliest pending PORT_FREE event, or NEVER."""
    queued_bytes: int
    """The packets in any of the node's input queues that will leave by this port."""
    stalled_since_ps: int
    """NEVER, unless the port is idle while a packet lacks credit."""
    buffer_bytes: I32
    """The size of each VC at the peer, or 0 if the peer is a host that needs no credit."""
    last_input: I32
    # As an input.
    input_busy_until_ps: int
    credit_delay_ps: int
    """NO_CREDITS at a host that does not forward."""
    input_byte_ps: float
    """The serialisation time of one byte on the incoming link, at its undamaged rate."""
    awaits_credit: bool
    """The output is idle, and a new credit may let a packet start."""
    # For the VC classes.
    axis: U8
    goes_up: bool
    """The peer has a higher rank than this node."""
    is_host_link: bool
    """One end of the cable is a host that does not forward."""


class Credits(Struct):
    """Each priority has a lane: its own VCs, which are divided between the VC classes.

    The engine calls this model through pointers, so a run without credits does not compile it.
    """

    enqueue_packet: Callable[[Any, Packet, int], None]
    handle_event: Callable[[Any, Packet, int], None]
    prefetch_bucket: Callable[[Any], None]
    vc_count: int
    lane_count: int
    class_count: int
    allocation_ps: int
    ports: Span[CreditPort]
    inputs: Span[InputQueue]
    """After the unused entry 0, for each port: its VCs, and then its source queue for each lane."""
    outputs: Span[OutputVc]
    requests: Span[SlotQueue]
    """Per port and lane, the input queues whose first packet waits for that port, oldest first."""
    lane_of_priority: Span[U8]
    class_of_vc: Span[U8]
    first_vcs: Span[I32]
    """Per lane and class, its first VC. The last entry is `vc_count`."""
    ring_classes: int
    """Under dimension order, the classes per leg: 2 if axes wrap, otherwise 1. Else 0."""
    axis_count: int
    coordinates: Span[I32]
    """Per node and axis."""
