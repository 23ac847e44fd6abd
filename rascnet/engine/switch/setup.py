"""Configure the ports from a topology, and read their counters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.paths import get_node_delay_ps
from rascnet.engine.records import BROADCAST, CONTROL_BYTES, NEVER, Packet, Stack
from rascnet.engine.scales import FabricScales, Floats
from rascnet.engine.state import (
    MAX_BURST_PACKETS,
    Engine,
    Nic,
    PortBuffer,
    PortCounts,
    get_upstream_port,
)
from rascnet.engine.switch.scheduled import MAX_LAZY_PACKETS
from rascnet.jit import I32, Span, as_array, noinline_kernel, to_span, zeros
from rascnet.topology.forwarding_table import MAX_PORTS_PER_NODE


class LinkCounts(NamedTuple):
    """Per-link counters. `bytes` and `packets` count completed transmissions."""

    bytes: NDArray[np.int64]
    packets: NDArray[np.int64]
    drops: NDArray[np.int64]
    peak_queue_packets: NDArray[np.int64]
    marks: NDArray[np.int64]
    trims: NDArray[np.int64]
    paused_ps: NDArray[np.int64]
    credit_stall_ps: NDArray[np.int64] | None = None
    retries: NDArray[np.int64] | None = None
    """This field and the last are None without credits."""


def create_ports(engine: Engine) -> None:
    """Allocate the buffers, counters and NICs of `engine.ports`."""
    routes, port_count = engine.routes, len(engine.ports)
    port_counts = as_array(routes.nodes)["ports"]
    engine.ingress_bits = MAX_PORTS_PER_NODE.bit_length()
    engine.buffers = zeros(PortBuffer, port_count)
    engine.port_counts = zeros(PortCounts, port_count)
    engine.reverse_ports = to_span(I32, np.append(routes.get_reverse_ports(), 0))
    as_array(engine.buffers)["node"] = np.repeat(np.arange(len(port_counts)), port_counts)
    engine.nics = zeros(Nic, int(port_counts[: routes.topology.host_count].sum()))
    # A whole burst is available at time 0.
    as_array(engine.nics)["next_injection_ps"] = -NEVER


def set_loss_probabilities(engine: Engine, loss: float) -> None:
    """Combine the run's `loss` with the topology's own error rates."""
    routes, link_loss = engine.routes, engine.routes.topology.loss
    if loss or link_loss is not None:
        probabilities = np.full(len(engine.ports), loss, float)
        if link_loss is not None:
            probabilities[routes.port_of_link] += (1 - loss) * link_loss
        engine.loss_probabilities = to_span(float, probabilities)


def get_full_packet_ps(engine: Engine) -> NDArray[np.int64]:
    """Return, per port, the serialisation time of an MTU-sized packet."""
    byte_times, indices = np.unique(as_array(engine.ports)["scaled_byte_ps"], return_inverse=True)
    times_ps = [(engine.mtu_bytes * byte_time >> 32) + 1 for byte_time in byte_times.tolist()]
    return np.array(times_ps, np.int64)[indices]


def get_lazy_dequeue_limits(engine: Engine) -> NDArray[np.int64]:
    """Return each port's `lazy_dequeue_limit`. A link's latency bounds its deferred dequeues."""
    ports, min_bytes = as_array(engine.ports), min(engine.header_bytes + 1, CONTROL_BYTES)
    is_long = ports["latency_ps"] > MAX_LAZY_PACKETS * min_bytes * (ports["scaled_byte_ps"] / 2**32)
    return np.where(is_long, MAX_LAZY_PACKETS, np.iinfo(np.int32).max)


def set_thresholds(engine: Engine, scales: FabricScales, stacks: list[Stack]) -> None:
    """Convert the queue limits and AQM thresholds to times at each port's current rate."""
    buffers = as_array(engine.buffers)
    full_ps = get_full_packet_ps(engine)
    pfc = len(engine.ingress_counters) > 0

    def to_time_ps(size_bytes: Floats) -> NDArray[np.int64]:
        exact_ps = np.ceil(full_ps * np.minimum(size_bytes, NEVER) / engine.mtu_bytes)
        return np.asarray(np.minimum(exact_ps, NEVER), np.int64)

    buffers["uses_shared_buffer"] = scales.is_switch_port & bool(engine.shared_bytes and not pfc)
    buffers["limit_ps"] = np.where(
        buffers["uses_shared_buffer"] | pfc, NEVER, to_time_ps(scales.queue_bytes)
    )
    ecn_ps = to_time_ps(_get_min_ecn_thresholds(engine, stacks))
    buffers["aqm_threshold_ps"] = np.minimum(
        ecn_ps, np.where(buffers["uses_shared_buffer"], full_ps, NEVER)
    )
    buffers["aqm_threshold_ps"][np.flatnonzero(as_array(engine.loss_probabilities))] = 0
    if engine.has_enqueue_hooks:
        buffers["aqm_threshold_ps"] = 0
    as_array(engine.ports)["fast_path_limit_ps"] = 0


def _get_min_ecn_thresholds(engine: Engine, stacks: list[Stack]) -> Floats:
    """Return, per port, the backlog in bytes above which some stack marks."""
    thresholds = np.full(len(engine.ports), np.inf)
    for stack in stacks:
        if stack.ecn_pmax:
            per_port = as_array(stack.ecn_thresholds)["kmin_bytes"]
            thresholds = np.minimum(thresholds, per_port if len(per_port) else stack.ecn_kmin_bytes)
    return thresholds


def set_nic_bursts(engine: Engine, scales: FabricScales) -> None:
    """Limit each NIC's burst to its port's capacity when all ports of the host are congested."""
    nics, nodes = as_array(engine.nics), as_array(engine.routes.nodes)
    port_count = int(nodes["ports"][: engine.routes.topology.host_count].max(initial=1))
    capacity_packets = scales.get_capacity_bytes(port_count)[: len(nics)] / engine.mtu_bytes
    nics["max_burst_packets"] = np.clip(np.floor(capacity_packets) - 1, 0, MAX_BURST_PACKETS)


def get_upstream_ports(engine: Engine, packets: NDArray[Any]) -> NDArray[np.int32]:
    """Return the port that transmitted each of `packets`."""
    port_numbers = packets["ingress"] & ((1 << engine.ingress_bits) - 1)
    ingress = as_array(engine.routes.nodes)["first_port"][packets["node"]] + port_numbers
    return np.asarray(as_array(engine.reverse_ports)[ingress])


def read_link_counts(engine: Engine, events: NDArray[Any], end_ps: int) -> LinkCounts:
    """Return the counters at `end_ps`, given the pending `events` once no dequeue is deferred."""
    routes, ports = engine.routes, as_array(engine.ports).copy()
    packets = events[(events["kind"] <= BROADCAST) & (events["hop_count"] > 0)]
    links = get_upstream_ports(engine, packets)
    if engine.has_node_delays:
        _subtract_node_delays(engine, to_span(Packet, packets))
    is_unfinished = packets["time_ps"] - ports["latency_ps"][links] > end_ps
    np.subtract.at(ports["bytes"], links[is_unfinished], packets["size"][is_unfinished])
    np.subtract.at(ports["packets"], links[is_unfinished], 1)
    buffers, counts = as_array(engine.buffers), as_array(engine.port_counts)
    pausing_ps = (buffers["paused_classes"] != 0) * np.maximum(
        end_ps - counts["paused_since_ps"], 0
    )
    peaks = -(-buffers["peak_ps"] // get_full_packet_ps(engine))
    columns = [ports["bytes"], ports["packets"], counts["drops"], peaks, counts["marks"]]
    columns += [counts["trims"], counts["paused_ps"] + pausing_ps]
    if hasattr(engine, "credits"):
        outputs = as_array(engine.credits.ports)
        stalling_ps = np.maximum(end_ps - outputs["stalled_since_ps"], 0)
        columns += [counts["credit_stall_ps"] + stalling_ps, counts["retries"]]
    return LinkCounts(*(column[routes.port_of_link] for column in columns))


@noinline_kernel
def _subtract_node_delays(engine: Engine, packets: Span[Packet]) -> None:
    for packet in packets:
        port = engine.ports[get_upstream_port(engine, packet)]
        packet.time_ps -= get_node_delay_ps(engine, port, packet)
