"""Choose the lookahead, and the partitions and threads, on which no result depends."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.cores import count_available_cores
from rascnet.engine.settings import Settings
from rascnet.topology.model import Topology

_PORTS_PER_PARTITION = 256
_MIN_PARTITION_EVENTS = 1000
"""Per window. With fewer events, switching partitions costs more than it saves in cache misses."""
_MIN_PARTITIONED_PORTS = 1 << 12
"""A smaller fabric fits the CPU cache, and mailboxes would cost about what two threads gain."""
MIN_THREAD_EVENTS = 150
"""Per window. With fewer events, a thread spends more time at barriers than it saves."""
_MIN_THREAD_PACKETS = 50_000
"""Per run. With fewer packets, a thread does not repay its setup."""
_EVENTS_PER_PACKET = 8


class Layout(NamedTuple):
    partition_of_node: NDArray[np.int64]
    worker_count: int

    @property
    def partition_count(self) -> int:
        return int(self.partition_of_node.max(initial=0)) + 1


class LayoutSummary(NamedTuple):
    thread_count: int = 1
    partition_count: int = 1
    merge_reason: str | None = None


def get_lookahead_ps(topology: Topology, settings: Settings) -> int:
    """Return the shortest time in which one node can affect another."""
    latency_ps = int(topology.latency_ps.min()) if topology.cable_count else 0
    credit_delay_ps = settings.credits.delay_ps if settings.credits else None
    return latency_ps if credit_delay_ps is None else min(latency_ps, credit_delay_ps)


def choose_layout(topology: Topology, settings: Settings, flows: NDArray[Any]) -> Layout:
    """Return the layout for the `Flow` records in `flows`. The lookahead must be positive."""
    window_events = _estimate_window_events(topology, settings, flows)
    port_count = 2 * topology.cable_count
    max_partitions = (
        port_count // _PORTS_PER_PARTITION if port_count >= _MIN_PARTITIONED_PORTS else 1
    )
    max_threads = min(window_events // MIN_THREAD_EVENTS, max_partitions)
    worker_count = settings.thread_count or _choose_thread_count(settings, flows, max_threads)
    partition_count = min(max_partitions, window_events // _MIN_PARTITION_EVENTS)
    partition_count = worker_count * max(partition_count // worker_count, 1)
    partition_of_node = partition_nodes(topology, settings.partition_count or partition_count)
    return Layout(partition_of_node, min(worker_count, int(partition_of_node.max()) + 1))


def _estimate_window_events(topology: Topology, settings: Settings, flows: NDArray[Any]) -> int:
    """Return the events per window if every host that has a flow sends at its link's rate."""
    is_sender = np.bincount(flows["src"], minlength=topology.host_count) > 0
    rate_bps = topology.get_host_rates_bps()[is_sender].sum(dtype=float)
    packet_bytes = min(flows["bytes"].max(initial=1) + settings.header_bytes, settings.mtu_bytes)
    return int(
        rate_bps * get_lookahead_ps(topology, settings) / 8e12 / packet_bytes * _EVENTS_PER_PACKET
    )


def _choose_thread_count(settings: Settings, flows: NDArray[Any], thread_count: int) -> int:
    """Return at most `thread_count`, limited by the size of the run and by the cores."""
    if not settings.has_clients:  # A client's row has the size of only one operation.
        packet_count = len(flows) + flows["bytes"].sum(dtype=float) / settings.mtu_bytes
        thread_count = min(thread_count, int(packet_count / _MIN_THREAD_PACKETS))
    return min(thread_count, count_available_cores()) if thread_count > 1 else 1


def partition_nodes(topology: Topology, partition_count: int) -> NDArray[np.int64]:
    """Return each node's partition, of at most `partition_count`.

    The nodes of each tier are split, in index order, into runs with equal numbers of ports. So each
    partition has a slab of a grid, or a pod of a tree with its share of the core. Only the balance
    matters much: an event takes the same path whether or not it changes partition.
    """
    partitions = np.zeros(topology.node_count, np.int64)
    if partition_count > 1:
        tiers = topology.compute_tiers()
        weights = np.maximum(np.bincount(topology.link_src, minlength=topology.node_count), 1)
        for tier in range(tiers.max() + 1):
            tier_weights = weights[tiers == tier]
            offsets = np.cumsum(tier_weights) - tier_weights
            partitions[tiers == tier] = offsets * partition_count // max(tier_weights.sum(), 1)
    return np.asarray(np.cumsum(np.bincount(partitions) > 0)[partitions] - 1)
