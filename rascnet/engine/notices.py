"""Notices, by which a switch reports a drop or a trim to the sender's counters.

A notice is not a packet: it uses no link, and no transport sees it. It takes one lookahead, so it
can cross partitions.
"""

from rascnet.engine.events.calendar_queue import allocate_packet, schedule_event
from rascnet.engine.messages import find_message
from rascnet.engine.records import ARRIVED, DATA, Packet
from rascnet.engine.state import Engine, get_connection_info
from rascnet.jit import Span, kernel, noinline_kernel

_OLDEST_MESSAGE = -1


@noinline_kernel
def send_notice(engine: Engine, packet: Packet, kind: int) -> None:
    """Send a DROP_NOTICE or TRIM_NOTICE about `packet` to its connection's sender."""
    notice = allocate_packet(engine.calendar)
    notice.kind, notice.port, notice.node = kind, ARRIVED, get_connection_info(engine, packet).src
    notice.owner, notice.identity, notice.waypoint = packet.owner, packet.identity, packet.waypoint
    notice.seq = packet.seq if packet.kind == DATA else _OLDEST_MESSAGE
    schedule_event(engine.calendar, notice, engine.calendar.now_ps + engine.lookahead_ps)


@kernel
def find_notice_row(engine: Engine, notice: Packet) -> int:
    """Return the flow row that counts `notice`. Only statistics depend on it."""
    connection = engine.connections[notice.owner]
    index = connection.first_message
    if notice.seq != _OLDEST_MESSAGE:
        index = find_message(engine, connection.message_cursor, notice.seq)
    return engine.messages[index].flow


@noinline_kernel
def find_notice_rows(engine: Engine, notices: Span[Packet], rows: Span[int]) -> None:
    for index in range(len(notices)):
        rows[index] = find_notice_row(engine, notices[index])
