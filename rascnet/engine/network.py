"""Ports, routes and packet sizes: the part of the engine's state that ideal times depend on."""

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.settings import Switching
from rascnet.jit import I32, U16, Span, Struct, as_array, kernel, zeros
from rascnet.topology.forwarding_table import Routes

_STORE_AND_FORWARD = Switching()


class Port(Struct):
    """The transmitter of one link direction. Its queue is measured in serialisation time."""

    busy_until_ps: int
    """The end of the last transmission that has started or is reserved."""
    fast_path_limit_ps: int
    """Up to this occupancy, a packet needs no check for a new peak, a drop or a mark.

    It is never positive at a port with queues, which stores `get_bypass_limit_ps` here instead.
    """
    latency_ps: int
    scaled_byte_ps: int
    """Picoseconds per byte times 2**32, minus 1."""
    bytes: int
    packets: int
    peer: I32
    peer_ingress: U16
    queued_ps: int
    """The serialisation time of the packets in the port's queues."""


class Network(Struct):
    routes: Routes
    ports: Span[Port]
    mtu_bytes: int
    header_bytes: int
    payload_bytes: int
    """The payload of a full packet."""
    switch_latency_ps: int
    nic_latency_ps: int
    is_cut_through: bool
    has_node_delays: bool
    """Whether any of the three fields above is set."""

    def __init__(
        self,
        routes: Routes,
        mtu_bytes: int,
        header_bytes: int,
        switching: Switching = _STORE_AND_FORWARD,
        **fields: object,
    ) -> None:
        super().__init__(
            routes=routes,
            ports=zeros(Port, len(routes.peers)),
            mtu_bytes=mtu_bytes,
            header_bytes=header_bytes,
            payload_bytes=mtu_bytes - header_bytes,
            has_node_delays=any(switching),
            **switching._asdict(),
            **fields,
        )
        ports, peers = as_array(self.ports), as_array(routes.peers)
        ports["peer"] = peers
        first_ports = as_array(routes.nodes)["first_port"]
        ports["peer_ingress"] = routes.get_reverse_ports() - first_ports[peers]
        ports["latency_ps"] = routes.map_links_to_ports(routes.topology.latency_ps)
        set_rates(self, routes.topology.rate_bps)


def set_rates(network: Network, rate_bps: NDArray[np.int64]) -> None:
    """Set the ports' serialisation times from `rate_bps`, which has one rate per link."""
    rates_bps, rate_indices = np.unique(rate_bps, return_inverse=True)
    byte_times = [((8 * 10**12 << 32) - 1) // rate for rate in rates_bps.tolist()]
    as_array(network.ports)["scaled_byte_ps"] = network.routes.map_links_to_ports(
        np.array(byte_times, np.int64)[rate_indices]
    )


@kernel
def get_bypass_limit_ps(port: Port) -> int:
    """Return the occupancy up to which a port with queues need not update its peak."""
    return -port.fast_path_limit_ps


@kernel
def set_bypass_limit_ps(port: Port, limit_ps: int) -> None:
    port.fast_path_limit_ps = -limit_ps


@kernel
def get_serialisation_ps(port: Port, size_bytes: int) -> int:
    """Return the time to transmit `size_bytes` on `port`, rounded up."""
    whole_ps, fraction = port.scaled_byte_ps >> 32, port.scaled_byte_ps & 0xFFFFFFFF
    return size_bytes * whole_ps + (size_bytes * fraction >> 32) + 1


@kernel
def get_overlap_ps(network: Network, port: Port, next_port: Port, size_bytes: int) -> int:
    """Return how long before its tail has arrived from `port` a packet may start on `next_port`.

    Under cut-through it cannot start before its head has arrived, nor end before its tail has.
    """
    if not network.is_cut_through:
        return 0
    return min(get_serialisation_ps(port, size_bytes), get_serialisation_ps(next_port, size_bytes))


@kernel
def convert_time_to_bytes(port: Port, time_ps: int) -> int:
    return int(time_ps * 2.0**32 / port.scaled_byte_ps)


@kernel
def get_rate_bps(port: Port) -> float:
    return 8e12 * 2.0**32 / (port.scaled_byte_ps + 1)
