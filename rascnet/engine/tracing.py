"""Record each hop of a traced flow's packets, and the state of its schemes."""

from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.paths import get_node_delay_ps
from rascnet.engine.records import DATA, Packet
from rascnet.engine.state import Engine, get_upstream_port, get_window_end_ps
from rascnet.jit import is_set, noinline_kernel
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, get_used_count


@noinline_kernel
def record_packet(engine: Engine, packet: Packet, now_ps: int, is_dropped: bool) -> None:
    tracer = engine.tracer
    if is_set(tracer.observe):
        tracer.observe(tracer.observer, packet, now_ps, is_dropped)
        return
    if get_used_count(tracer.pool) > tracer.max_records:  # Every partition completes this window.
        tracer.stop_ps = min(tracer.stop_ps, get_window_end_ps(engine, now_ps))
    tracer.latest_record = allocate_slot(tracer.pool) if now_ps < tracer.stop_ps else NULL_SLOT
    record = tracer.records[tracer.latest_record]
    record.time_ps, record.sent_ps, record.is_dropped = now_ps, packet.sent_ps, is_dropped
    record.identity, record.seq, record.kind = packet.identity, packet.seq, packet.kind
    record.node = packet.node
    record.port = packet.port
    record.hop_count = packet.hop_count
    record.flags = packet.flags
    if packet.hop_count:
        port = engine.ports[get_upstream_port(engine, packet)]
        record.idle_hop_ps = get_serialisation_ps(port, packet.size) + port.latency_ps
        record.idle_hop_ps += get_node_delay_ps(engine, port, packet)
    if packet.kind == DATA and packet.hop_count == 0:
        record_state(engine, packet.owner)


@noinline_kernel
def record_state(engine: Engine, slot: int) -> None:
    """Attach the scheme records of connection `slot` to the latest trace record."""
    tracer = engine.tracer
    offset = tracer.latest_record * tracer.state_bytes
    for records in tracer.traced_records:
        for byte in records.memory.subspan(slot * records.record_bytes, records.record_bytes):
            tracer.states[offset] = byte
            offset += 1
