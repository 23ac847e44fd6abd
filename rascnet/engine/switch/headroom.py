"""Divide a node's shared buffer between PFC headroom and the pool that its links share."""

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.records import CONTROL_BYTES
from rascnet.engine.settings import Settings
from rascnet.errors import InputError
from rascnet.topology.model import Topology


def get_headroom_bytes(topology: Topology, settings: Settings) -> NDArray[np.float64]:
    """Return, per link, the bytes that can still arrive once its receiver decides to pause it.

    These are the bytes sent during the pause frame's trip and the hop's latency, plus the packet
    whose transmission has begun.
    """
    if settings.features.headroom_bytes is not None:
        return np.full(len(topology.rate_bps), settings.features.headroom_bytes, float)
    reverse = np.arange(len(topology.rate_bps)) ^ 1
    frame_ps = CONTROL_BYTES * 8e12 / topology.rate_bps[reverse] + topology.latency_ps[reverse]
    loop_ps = frame_ps + topology.latency_ps + settings.switching.max_delay_ps
    in_flight_bytes = np.ceil(topology.rate_bps * loop_ps / 8e12)
    return np.asarray(in_flight_bytes + settings.mtu_bytes)


def get_pool_bytes(topology: Topology, settings: Settings, class_count: int) -> NDArray[np.int64]:
    """Return, per node, what remains of its buffer after each link's reservation.

    A link reserves one packet for transmission and, in each of `class_count` lossless classes,
    its headroom and the packet that triggers the pause. Raises InputError if a buffer is too small.
    """
    buffer_bytes, mtu_bytes = settings.features.shared_bytes, settings.mtu_bytes
    link_bytes = class_count * (get_headroom_bytes(topology, settings) + mtu_bytes) + mtu_bytes
    reserved_bytes = np.bincount(topology.link_dst, link_bytes, topology.node_count)
    if not topology.hosts_forward:
        reserved_bytes[: topology.host_count] = 0
    node = int(np.argmax(reserved_bytes))
    if reserved_bytes[node] > buffer_bytes:
        raise InputError(
            f"{buffer_bytes:,} B is smaller than the PFC headroom of node "
            f"{topology.ids[node]}, which requires {reserved_bytes[node]:,.0f} B. "
            "Increase buffer, or decrease pfc_headroom and accept drops",
            option="buffer",
        )
    return (buffer_bytes - reserved_bytes).astype(np.int64)
