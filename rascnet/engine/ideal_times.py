"""The ideal FCT: each flow's time alone, at line rate, on its fastest shortest path."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.engine.network import Network, Port, get_overlap_ps, get_serialisation_ps
from rascnet.engine.records import CONTROL_BYTES, NEVER
from rascnet.jit import I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.topology.forwarding_table import get_shortest_path_ports

UNREACHABLE = -1


class PathSearch(Struct):
    network: Network
    byte_times: Span[int]
    """The distinct `scaled_byte_ps` values, slowest first: the candidate bottlenecks."""
    is_uniform: bool
    has_asymmetric_routes: bool
    """Whether route costs differ by direction, so that ACKs may return over other cables."""
    arrival_ps: Span[int]
    previous_port: Span[I32]
    previous_node: Span[I32]
    reached: Span[I32]
    path: Span[I32]
    """The ports of the path, in reverse order."""

    def __init__(self, network: Network) -> None:
        routes, topology = network.routes, network.routes.topology
        byte_times = np.unique(as_array(network.ports)["scaled_byte_ps"][routes.port_of_link])[::-1]
        scratch = ("previous_port", "previous_node", "reached", "path")
        costs = topology.route_cost
        super().__init__(
            network=network,
            byte_times=to_span(int, byte_times),
            is_uniform=len(byte_times) == 1 and np.ptp(topology.latency_ps) == 0,
            has_asymmetric_routes=costs is not None and (costs[::2] != costs[1::2]).any(),
            arrival_ps=to_span(int, np.full(topology.node_count, NEVER)),
            **{name: zeros(I32, topology.node_count) for name in scratch},
        )


def compute_ideal_times_ps(network: Network, flows: NDArray[Any]) -> NDArray[np.int64]:
    times_ps = zeros(int, len(flows))
    _compute_ideal_times(PathSearch(network), to_span(Flow, flows), times_ps)
    return as_array(times_ps)


@noinline_kernel
def _compute_ideal_times(search: PathSearch, flows: Span[Flow], times_ps: Span[int]) -> None:
    for index in range(len(flows)):
        times_ps[index] = compute_ideal_time_ps(search, flows[index])


@kernel
def compute_ideal_time_ps(search: PathSearch, flow: Flow) -> int:
    """Return the ideal FCT of `flow`, or UNREACHABLE, and set `flow.round_trip_ps`."""
    network, best_ps = search.network, NEVER
    size_bytes = min(flow.bytes + network.header_bytes, network.mtu_bytes)
    for slowest in search.byte_times:
        path = _find_fastest_path(search, flow.src, flow.dst, size_bytes, slowest)
        if len(path) == 0:
            break
        pipeline_ps = _compute_pipeline_time_ps(network, path, flow.bytes)
        if best_ps == NEVER:
            flow.round_trip_ps = _compute_round_trip_ps(search, flow, path)
        best_ps = min(best_ps, pipeline_ps)
    return best_ps if best_ps < NEVER else UNREACHABLE


@kernel
def _find_fastest_path(
    search: PathSearch, src: int, dst: int, size_bytes: int, slowest: int
) -> Span[I32]:
    """Return the lowest-latency shortest path with no byte time above `slowest`."""
    network = search.network
    search.arrival_ps[src], search.reached[0] = 0, src
    visited_count, count = 0, 1
    while visited_count < count and search.reached[visited_count] != dst:
        node = search.reached[visited_count]
        visited_count += 1
        choices = get_shortest_path_ports(network.routes, node, dst)
        for choice in choices.subspan(0, min(len(choices), 1)) if search.is_uniform else choices:
            index = network.routes.nodes[node].first_port + choice
            port = network.ports[index]
            arrival_ps = search.arrival_ps[node] + _get_hop_time_ps(port, size_bytes)
            if node != src:
                previous = network.ports[search.previous_port[node]]
                arrival_ps -= get_overlap_ps(network, previous, port, size_bytes)
            if port.scaled_byte_ps <= slowest and arrival_ps < search.arrival_ps[port.peer]:
                if search.arrival_ps[port.peer] == NEVER:
                    search.reached[count] = port.peer
                    count += 1
                search.arrival_ps[port.peer] = arrival_ps
                search.previous_port[port.peer], search.previous_node[port.peer] = index, node
    for node in search.reached.subspan(0, count):
        search.arrival_ps[node] = NEVER
    return _reconstruct_path(search, src, dst if visited_count < count else src)


@kernel
def _reconstruct_path(search: PathSearch, src: int, node: int) -> Span[I32]:
    hop_count = 0
    while node != src:
        search.path[hop_count] = search.previous_port[node]
        node, hop_count = search.previous_node[node], hop_count + 1
    return search.path.subspan(0, hop_count)


@kernel
def _get_hop_time_ps(port: Port, size_bytes: int) -> int:
    return get_serialisation_ps(port, size_bytes) + port.latency_ps


@kernel
def _compute_round_trip_ps(search: PathSearch, flow: Flow, path: Span[I32]) -> int:
    """Return the RTT of a full packet on `path` and its ACK. May overwrite `search.path`."""
    network = search.network
    data_ps = _sum_hop_times_ps(network, path, network.mtu_bytes)
    if search.has_asymmetric_routes:
        path = _find_fastest_path(search, flow.dst, flow.src, CONTROL_BYTES, search.byte_times[0])
    return data_ps + _sum_hop_times_ps(network, path, CONTROL_BYTES)


@kernel
def _sum_hop_times_ps(network: Network, path: Span[I32], size_bytes: int) -> int:
    total_ps = _sum_node_latencies_ps(network, path)
    for hop in range(len(path)):
        total_ps += _get_added_time_ps(network, path, hop, size_bytes)
        total_ps += network.ports[path[hop]].latency_ps
    return total_ps


@kernel
def _sum_node_latencies_ps(network: Network, path: Span[I32]) -> int:
    return 2 * network.nic_latency_ps + (len(path) - 1) * network.switch_latency_ps


@kernel
def _get_added_time_ps(network: Network, path: Span[I32], hop: int, size_bytes: int) -> int:
    """Return the part of the serialisation on hop number `hop` that does not overlap the last."""
    port = network.ports[path[len(path) - 1 - hop]]
    time_ps = get_serialisation_ps(port, size_bytes)
    if hop:
        time_ps -= get_overlap_ps(network, network.ports[path[len(path) - hop]], port, size_bytes)
    return time_ps


@kernel
def _compute_pipeline_time_ps(network: Network, path: Span[I32], flow_bytes: int) -> int:
    """Return the time of `flow_bytes` on the idle `path`."""
    full_packets, last_payload = divmod(flow_bytes - 1, network.payload_bytes)
    last_bytes = network.header_bytes + last_payload + 1
    first_ps, slowest_ps, last_ps, latency_ps = 0, 0, 0, _sum_node_latencies_ps(network, path)
    for hop in range(len(path)):
        port = network.ports[path[len(path) - 1 - hop]]
        last_ps += _get_added_time_ps(network, path, hop, last_bytes)
        if full_packets:
            first_ps += _get_added_time_ps(network, path, hop, network.mtu_bytes)
            slowest_ps = max(slowest_ps, get_serialisation_ps(port, network.mtu_bytes))
            queue_ps = min(full_packets - 1, NEVER // 2 // slowest_ps) * slowest_ps
            last_ps = max(last_ps, first_ps + queue_ps + get_serialisation_ps(port, last_bytes))
        latency_ps += port.latency_ps
    return last_ps + latency_ps
