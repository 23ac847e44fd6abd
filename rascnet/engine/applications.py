"""Services for an `Application`, which sends tagged messages on behalf of its flow rows."""

from rascnet.engine.connections import allocate_connection, attach_persistent, get_open_slot
from rascnet.engine.endpoints import submit_message
from rascnet.engine.events.timer_kinds import APPLICATION_TIMER
from rascnet.engine.flows import get_path_label
from rascnet.engine.messages import append_message, count_packets
from rascnet.engine.paths import estimate_round_trip_ps
from rascnet.engine.persistent import find_persistent_connection
from rascnet.engine.records import Connection, Packet
from rascnet.engine.state import Engine, set_timer
from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT
from rascnet.runtime.rng import hash64


@noinline_kernel
def get_named_connection(
    engine: Engine, name: int, row: int, stack: int, dst: int, size_bytes: int
) -> Connection:
    """Return the persistent connection `name`, with room for a message of `size_bytes`.

    A closed one is allocated from the host of flow `row` to `dst`, under stack index `stack`. Its
    random streams and its path label follow from `name`.
    """
    persistent = find_persistent_connection(engine, name)
    slot = get_open_slot(engine, persistent, count_packets(engine, size_bytes))
    if slot != NULL_SLOT:
        return engine.connections[slot]
    connection = allocate_connection(engine, row)
    connection.dst, connection.stack = dst, stack
    connection.label = get_path_label(hash64(engine.seed, name))
    connection.key = hash64(hash64(engine.seed, name), engine.calendar.now_ps)
    connection.stays_open = engine.stacks[stack].keeps_state
    round_trip_ps = estimate_round_trip_ps(engine, connection.src, dst)
    connection.round_trip_ps = round_trip_ps or connection.round_trip_ps
    attach_persistent(engine, connection, persistent)
    return connection


@kernel
def send_tagged_message(
    engine: Engine,
    connection: Connection,
    sender_row: int,
    receiver_row: int,
    size_bytes: int,
    tag: int,
) -> None:
    """Queue a message whose non-zero `tag` is passed to the application that opened `connection`.

    Its transmissions are counted in flow `sender_row`, and its arrivals in `receiver_row`.
    """
    message = append_message(engine, connection, sender_row, size_bytes, tag)
    message.stack, message.arrival_flow = engine.flows[connection.flow].stack, receiver_row
    submit_message(engine, connection, engine.calendar.now_ps, engine.calendar.now_ps)


@kernel
def set_application_timer(engine: Engine, row: int, identity: int, time_ps: int) -> Packet:
    """Call `on_timer` at the host of flow `row`. `identity` orders simultaneous events.

    A timer for another host must be at least `engine.lookahead_ps` ahead.
    """
    timer = set_timer(engine, APPLICATION_TIMER, row, identity, time_ps)
    timer.node = engine.flows[row].src
    return timer
