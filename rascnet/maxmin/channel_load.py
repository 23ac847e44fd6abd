"""The load that a traffic matrix puts on each link, under a routing's link weights."""

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.jit import I32, Span, Struct, as_array, kernel, noinline_kernel, to_span, zeros
from rascnet.maxmin.dense_fractions import accumulate_rows
from rascnet.maxmin.link_fractions import LinkWeights, trace_link_fractions
from rascnet.topology.forwarding_table import Routes, get_shortest_path_ports
from rascnet.workload.matrix import ANY_HOST, TrafficMatrix

_SAMPLE_ROWS = 64
"""Number of matrix rows that are traced first, to estimate the total step count."""


class _SinkGraph(Struct):
    """The shortest-path DAG from all nodes to one target, traversed in topological order."""

    routes: Routes
    inflow: Span[float]
    pending_inputs: Span[I32]
    """For each node, the number of incoming links whose load is not known yet."""
    ready: Span[I32]


def compute_link_loads(
    routes: Routes,
    weights: LinkWeights,
    matrix: TrafficMatrix,
    max_steps: float,
    labels: NDArray[np.int64] | None = None,
    sprays: bool = False,
) -> NDArray[np.float64]:
    """Return the load on each link, in the unit of `matrix`.

    `max_steps` limits the work, where a step is one link of one path. `labels` selects each row's
    path. `sprays` declares that `weights` are those of spraying, so that traffic to ANY_HOST takes
    one pass per destination instead of one per pair.
    """
    hosts, has_dst = matrix.hosts, matrix.dst != ANY_HOST
    uniform_amount = np.bincount(matrix.src[~has_dst], matrix.amount[~has_dst], len(routes.nodes))
    amount_per_dst = uniform_amount / max(len(hosts) - 1, 1)
    src, dst, amount = matrix.src[has_dst], matrix.dst[has_dst], matrix.amount[has_dst]
    if weights.is_dense:
        sent = np.bincount(matrix.src, matrix.amount, weights.host_count)
        received = np.bincount(dst, amount, weights.host_count).astype(float)
        received[hosts] += amount_per_dst.sum() - amount_per_dst[hosts]
        port_loads = zeros(float, weights.link_count)
        accumulate_rows(weights.table, to_span(float, np.append(sent, received)), port_loads)
        return np.asarray(as_array(port_loads)[routes.port_of_link])
    loads = np.zeros(weights.link_count)
    if amount_per_dst.any() and sprays:
        loads = _compute_uniform_spray_loads(routes, hosts, amount_per_dst, max_steps)
    elif amount_per_dst.any():
        check_step_count(10 * len(hosts) ** 2, max_steps)
        senders, receivers = np.repeat(hosts, len(hosts)), np.tile(hosts, len(hosts))
        src, dst = np.append(src, senders), np.append(dst, receivers)
        amount = np.append(amount, amount_per_dst[senders])
    rows = [src, dst, np.zeros_like(src) if labels is None else labels, amount]
    sample = slice(None, None, len(src) // _SAMPLE_ROWS + 1)
    step_count = _add_row_loads(
        weights, [each[sample] for each in rows], np.zeros(weights.link_count)
    )
    check_step_count(step_count * sample.step, max_steps)
    _add_row_loads(weights, rows, loads)
    return np.asarray(loads[routes.port_of_link])


def check_step_count(step_count: float, max_steps: float) -> None:
    if step_count > max_steps:
        raise InputError(
            f"computing the throughput limit takes {step_count:,.0f} steps, which exceeds the "
            f"maximum of {max_steps:,.0f}. Use a smaller topology"
        )


def _add_row_loads(
    weights: LinkWeights, rows: list[NDArray[np.generic]], loads: NDArray[np.float64]
) -> int:
    src, dst, labels = (to_span(I32, each) for each in rows[:3])
    return _add_path_loads(
        weights, src, dst, labels, to_span(float, rows[3]), to_span(float, loads)
    )


def _compute_uniform_spray_loads(
    routes: Routes, hosts: NDArray[np.int64], amount_per_dst: NDArray[np.float64], max_steps: float
) -> NDArray[np.float64]:
    grid, node_count, loads = (
        routes.topology.grid,
        len(routes.nodes),
        zeros(float, len(routes.peers)),
    )
    is_symmetric = (
        grid is not None and grid.wraps and np.allclose(amount_per_dst, amount_per_dst[0], 1e-12, 0)
    )
    targets = hosts[:1] if is_symmetric else hosts
    check_step_count(len(targets) * len(loads), max_steps)
    graph = _SinkGraph(
        routes=routes,
        inflow=zeros(float, node_count),
        pending_inputs=zeros(I32, node_count),
        ready=zeros(I32, node_count),
    )
    _add_sink_loads(graph, to_span(I32, targets), to_span(float, amount_per_dst), loads)
    # A torus is vertex-transitive, so all links of one direction carry the same load.
    return (
        np.tile(as_array(loads).reshape(node_count, -1).sum(axis=0), node_count)
        if is_symmetric
        else as_array(loads)
    )


@noinline_kernel
def _add_path_loads(
    weights: LinkWeights,
    src: Span[I32],
    dst: Span[I32],
    labels: Span[I32],
    amounts: Span[float],
    loads: Span[float],
) -> int:
    step_count = 0
    for row in range(len(src)):
        for entry in trace_link_fractions(weights, src[row], dst[row], labels[row]):
            loads[entry.link] += amounts[row] * entry.fraction
            step_count += 1
    return step_count


@noinline_kernel
def _add_sink_loads(
    graph: _SinkGraph, targets: Span[I32], sent: Span[float], loads: Span[float]
) -> None:
    routes = graph.routes
    for target in targets:
        visited_count, ready_count = 0, _initialize_sink_graph(graph, target, sent)
        while visited_count < ready_count:
            node = graph.ready[visited_count]
            visited_count += 1
            port_offsets = get_shortest_path_ports(routes, node, target)
            for port_offset in port_offsets:
                link = routes.nodes[node].first_port + port_offset
                peer, amount = routes.peers[link], graph.inflow[node] / len(port_offsets)
                loads[link] += amount
                graph.inflow[peer] += amount
                graph.pending_inputs[peer] -= 1
                if graph.pending_inputs[peer] == 0 and peer != target:
                    graph.ready[ready_count] = peer
                    ready_count += 1


@kernel
def _initialize_sink_graph(graph: _SinkGraph, target: int, sent: Span[float]) -> int:
    """Count each node's inputs, put the nodes with none in `ready`, and return their number."""
    routes, ready_count = graph.routes, 0
    for node in range(len(sent)):
        graph.inflow[node] = sent[node]
        if node != target:
            for port_offset in get_shortest_path_ports(routes, node, target):
                graph.pending_inputs[routes.peers[routes.nodes[node].first_port + port_offset]] += 1
    for node in range(len(sent)):
        if graph.pending_inputs[node] == 0 and node != target:
            graph.ready[ready_count] = node
            ready_count += 1
    return ready_count
