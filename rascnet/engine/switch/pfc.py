"""Priority flow control: a node pauses the sender of a link whose buffered bytes exceed XOFF.

A node pauses its own NICs in the same way, with no delay. With a shared buffer, bytes count against
the node's pool until their link is paused, and against its headroom after that.
"""

from rascnet.engine.events.timer_kinds import PAUSE
from rascnet.engine.network import get_serialisation_ps
from rascnet.engine.records import CONTROL_BYTES, NEVER, Packet
from rascnet.engine.state import (
    Engine,
    IngressCounter,
    get_burst_packets,
    get_class_count,
    get_upstream_port,
    set_timer,
)
from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.rng import hash64

_RESUME_GAP_PACKETS = 2


@kernel
def _get_sender_index(engine: Engine, packet: Packet) -> int:
    """Return the port that sent `packet`, or `len(engine.ports)` plus the index of its NIC."""
    return (
        get_upstream_port(engine, packet) if packet.hop_count else len(engine.ports) + packet.port
    )


@kernel
def _get_threshold_bytes(engine: Engine, packet: Packet, sender: int, pool_bytes: int) -> int:
    """Return the XOFF threshold of `sender`, which has `pool_bytes` in the shared buffer."""
    port = sender if packet.hop_count else packet.port
    if not _is_switched(engine, packet):  # A host's own port buffers only one burst.
        return engine.mtu_bytes * (1 + get_burst_packets(engine, packet))
    if engine.shared_bytes:
        free_bytes = engine.free_pool_bytes[packet.node]
        return min(int(engine.alphas[port] * free_bytes), pool_bytes + free_bytes)
    return engine.xoff_threshold_bytes[port]


@kernel
def _is_switched(engine: Engine, packet: Packet) -> bool:
    return packet.hop_count > 0 or engine.hosts_forward


@kernel
def _set_pool_bytes(
    engine: Engine, packet: Packet, counter: IngressCounter, pool_bytes: int
) -> None:
    if engine.shared_bytes and _is_switched(engine, packet):
        engine.free_pool_bytes[packet.node] -= pool_bytes - counter.pool_bytes
        counter.pool_bytes = pool_bytes


@kernel
def charge_ingress(engine: Engine, packet: Packet, traffic_class: int, now_ps: int) -> bool:
    """Account for the buffering of `packet`. Return False if it exceeds the headroom."""
    sender = _get_sender_index(engine, packet)
    counter = engine.ingress_counters[sender * get_class_count(engine) + traffic_class]
    if counter.drop_threshold_bytes and counter.bytes + packet.size > counter.drop_threshold_bytes:
        return False
    counter.bytes += packet.size
    if counter.drop_threshold_bytes:
        return True
    if counter.bytes > _get_threshold_bytes(engine, packet, sender, counter.pool_bytes):
        counter.drop_threshold_bytes = counter.bytes + (
            engine.headroom_bytes if packet.hop_count else NEVER
        )
        _send_pause_frame(engine, sender, traffic_class, now_ps)
    else:
        _set_pool_bytes(engine, packet, counter, counter.bytes)
    return True


@kernel
def discharge_ingress(engine: Engine, packet: Packet, traffic_class: int, now_ps: int) -> None:
    sender = _get_sender_index(engine, packet)
    counter = engine.ingress_counters[sender * get_class_count(engine) + traffic_class]
    counter.bytes -= packet.size * (traffic_class > 0)  # The control class is never charged.
    _set_pool_bytes(engine, packet, counter, min(counter.pool_bytes, counter.bytes))
    if counter.drop_threshold_bytes:
        threshold_bytes = _get_threshold_bytes(engine, packet, sender, counter.pool_bytes)
        if counter.bytes <= max(threshold_bytes - _RESUME_GAP_PACKETS * engine.mtu_bytes, 0):
            _set_pool_bytes(engine, packet, counter, counter.bytes)
            counter.drop_threshold_bytes = 0
            _send_pause_frame(engine, sender, traffic_class, now_ps)


@noinline_kernel
def _send_pause_frame(engine: Engine, sender: int, traffic_class: int, now_ps: int) -> None:
    """Toggle the pause state of `sender`. XOFF and XON alternate, so their order is irrelevant."""
    node = engine.home_node
    if sender < len(engine.ports):
        reverse_port = engine.ports[engine.reverse_ports[sender]]
        now_ps += get_serialisation_ps(reverse_port, CONTROL_BYTES) + reverse_port.latency_ps
        node = reverse_port.peer
    identity = hash64(hash64(~engine.seed, sender), traffic_class)
    frame = set_timer(engine, PAUSE, sender, identity, now_ps)
    frame.node, frame.transport_tag = node, traffic_class


@kernel
def toggle_port_pause(engine: Engine, index: int, traffic_class: int, now_ps: int) -> bool:
    """Apply a pause frame to port `index`. Return True if `traffic_class` has resumed."""
    buffer, counts = engine.buffers[index], engine.port_counts[index]
    if buffer.paused_classes:
        counts.paused_ps += now_ps - counts.paused_since_ps
    counts.paused_since_ps = now_ps
    buffer.paused_classes ^= 1 << traffic_class
    engine.ports[index].fast_path_limit_ps = 0
    return not buffer.paused_classes >> traffic_class & 1
