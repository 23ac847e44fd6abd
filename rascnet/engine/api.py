"""The plug-in API: the engine services that routing and transport schemes may use.

A scheme imports only this module and `records`. It treats `Engine` as a handle, of which it may
read `routes`, `mtu_bytes` and `payload_bytes`, and attach per-connection arrays to
`connection_pool`. A hook may use only the state of the node at which it runs, unless its scheme has
called `Simulation.merge_partitions`.
"""

from rascnet.engine.connections import release_at_receiver
from rascnet.engine.events.sorting import MAX_PACKETS
from rascnet.engine.events.timer_kinds import RECEIVER_TIMER
from rascnet.engine.messages import find_message
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.nic.scheduler import reschedule_connection
from rascnet.engine.paths import get_line_rate_bps
from rascnet.engine.programs.setup import check_own_hooks
from rascnet.engine.reassembly import find_missing_packet
from rascnet.engine.records import HAS_HOP_HOOK, Connection, ConnectionInfo, Receiver, Stack
from rascnet.engine.scales import FabricScales, Floats, summarise_values
from rascnet.engine.settings import DEFAULT_QUEUE_BYTES
from rascnet.engine.simulation import Simulation
from rascnet.engine.state import Engine, get_backlog_ps, get_ingress_port, set_timer
from rascnet.engine.switch.broadcast import start_broadcast
from rascnet.engine.validation import (
    INVALID_RATE,
    INVALID_TIMER,
    INVALID_WINDOW,
    is_valid_rate,
    report_invalid_value,
)
from rascnet.errors import InputError
from rascnet.jit import kernel
from rascnet.jit.digests import CompiledFunction
from rascnet.jit.signatures import check_state_type
from rascnet.runtime.rng import hash64

__all__ = [
    "DEFAULT_QUEUE_BYTES",
    "INVALID_RATE",
    "INVALID_TIMER",
    "INVALID_WINDOW",
    "MAX_PACKETS",
    "Engine",
    "FabricScales",
    "Floats",
    "Simulation",
    "check_hooks",
    "check_own_hooks",
    "find_missing_packet",
    "get_backlog_ps",
    "get_connection",
    "get_ingress_packet_ps",
    "get_ingress_port",
    "get_line_rate_bps",
    "get_packet_time_ps",
    "get_pull_priority",
    "get_receiver",
    "get_remaining_bytes",
    "is_valid_rate",
    "release_connection",
    "report_invalid_value",
    "reschedule_connection",
    "retain_connection",
    "schedule_receiver_timer",
    "set_pacing_rate",
    "start_broadcast",
    "summarise_values",
]
_ROUTING_HOOKS = ("route", "route_at_hop", "on_path_feedback")


def check_hooks(stack: Stack, transport_name: str) -> None:
    """Raise InputError if `stack` lacks a required hook, or has one for another state type."""
    requirements = {
        "send_packet": "every transport",
        "on_hop": stack.packet_flags & HAS_HOP_HOOK and "HAS_HOP_HOOK",
        "on_ack": hasattr(stack, "on_receiver_timer") and "on_receiver_timer",
        "receive_packet": hasattr(stack, "on_ack") and "on_ack",
    }
    for hook, reason in requirements.items():
        if reason and not hasattr(stack, hook):
            raise InputError(
                f"{transport_name} has no {hook} hook, which {reason} requires. "
                f"Set stack.{hook} in its install method"
            )
    for name, hook in vars(stack).items():
        if isinstance(hook, CompiledFunction):
            state_name = "routing" if name in _ROUTING_HOOKS else "transport"
            check_state_type(hook, name, getattr(stack, state_name, None))


@kernel
def get_remaining_bytes(engine: Engine, connection: Connection, seq: int) -> int:
    """At the sender, return the payload from packet `seq` to the end of its message."""
    if seq >= connection.packet_count:
        return 0
    message = engine.messages[find_message(engine, connection.message_cursor, seq)]
    last_bytes = message.last_bytes - engine.header_bytes
    return (message.end_seq - 1 - seq) * engine.payload_bytes + last_bytes


@kernel
def set_pacing_rate(connection: Connection, rate_bps: float) -> None:
    """Set `connection.demand_bps`, and rescale the gap after the latest packet to that rate."""
    gap_ps = max(connection.next_paced_ps - connection.last_sent_ps, 0)
    gap_ps = int(gap_ps * connection.demand_bps / rate_bps) if rate_bps else 0
    connection.next_paced_ps, connection.demand_bps = connection.last_sent_ps + gap_ps, rate_bps


@kernel
def get_packet_time_ps(engine: Engine, port: int) -> int:
    """Return the serialisation time of an MTU-sized packet on `port`."""
    return get_serialisation_ps(engine.ports[port], engine.mtu_bytes)


@kernel
def get_ingress_packet_ps(engine: Engine, port: int) -> int:
    """Return the serialisation time of an MTU-sized packet on the link toward `port`."""
    return get_packet_time_ps(engine, engine.reverse_ports[port])


@kernel
def get_connection(engine: Engine, slot: int) -> Connection:
    """Return the sender's record. Only the sender's node may use it."""
    return engine.connections[slot]


@kernel
def get_receiver(engine: Engine, slot: int) -> Receiver:
    """Return the receiver's record. Only the receiver's node may use it."""
    return engine.receivers[slot]


@kernel
def get_pull_priority(engine: Engine, info: ConnectionInfo) -> int:
    """Return the connection's rank at its receiver, by priority and then by `pull_priority`."""
    return info.priority << 32 | engine.flows[info.flow].pull_priority


@kernel
def retain_connection(engine: Engine, slot: int) -> None:
    """At the receiver, prevent the reuse of `slot` until a matching `release_connection`."""
    engine.receivers[slot].reference_count += 1


@kernel
def release_connection(engine: Engine, slot: int) -> None:
    """At the receiver, undo one `retain_connection`."""
    release_at_receiver(engine, engine.receivers[slot])


@kernel
def schedule_receiver_timer(engine: Engine, stack: int, port: int, time_ps: int) -> None:
    """Call the `on_receiver_timer` hook of `stack` for the host's `port` at `time_ps`."""
    identity = hash64(hash64(~engine.seed, ~port), stack)
    set_timer(engine, RECEIVER_TIMER, port, identity, time_ps).transport_tag = stack
