"""Derive the VC classes and buffers of a fabric, and allocate its input-queued switches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.credit_state import (
    NO_CREDITS,
    SOURCE,
    CreditPort,
    Credits,
    InputQueue,
    OutputVc,
)
from rascnet.engine.credits.classes import TurnSearch, count_max_turns
from rascnet.engine.credits.outputs import enqueue_at_input, handle_event
from rascnet.engine.credits.prefetch import prefetch_bucket
from rascnet.engine.records import NEVER, Stack
from rascnet.engine.scales import summarise_values
from rascnet.engine.settings import MAX_VC_BUFFER_BYTES, MAX_VCS, CreditSettings, Settings
from rascnet.engine.state import Engine
from rascnet.errors import InputError
from rascnet.jit import I32, U8, as_array, to_span, zeros
from rascnet.memory import require_memory
from rascnet.runtime.pool import SlotQueue
from rascnet.topology.axes import GridAxes, find_grid_axes
from rascnet.topology.forwarding_table import MAX_PORTS_PER_NODE, Routes
from rascnet.topology.model import Topology

_MAX_SEARCH_STEPS = 10**8


def install_credits(
    engine: Engine,
    settings: Settings,
    stacks: list[Stack],
    priorities: NDArray[Any],
    link_states: list[NDArray[np.bool_]],
) -> None:
    """Set `engine.credits`. `link_states` has each set of working links after a failure."""
    routes, options = engine.routes, settings.credits
    assert options
    used_priorities = (
        np.flatnonzero(np.bincount(priorities, minlength=1)) if len(priorities) else [0]
    )
    credits = Credits(lane_count=len(used_priorities), allocation_ps=options.allocation_ps)
    credits.enqueue_packet, credits.handle_event = enqueue_at_input, handle_event
    credits.prefetch_bucket = prefetch_bucket
    credits.lane_of_priority = to_span(
        U8, np.searchsorted(used_priorities, np.arange(max(used_priorities) + 1))
    )
    _create_ports(credits, routes, settings, options)
    _choose_classes(credits, routes, stacks, link_states)
    _divide_vcs(credits, options.vc_count)
    max_degree = int(as_array(routes.nodes)["ports"].max(initial=1))
    engine.ingress_bits = (max_degree - 1).bit_length()
    if (credits.vc_count << engine.ingress_bits) - 1 > MAX_PORTS_PER_NODE:
        raise InputError(
            f"a node with {max_degree:,} ports is limited to "
            f"{MAX_PORTS_PER_NODE + 1 >> engine.ingress_bits} VCs, got {credits.vc_count}",
            option="vcs",
        )
    _create_queues(credits)
    engine.credits = credits


def summarise_credits(credits: Credits) -> dict[str, Any]:
    buffer_bytes = as_array(credits.ports)["buffer_bytes"]
    return {
        "vcs": credits.vc_count,
        "vc_classes": credits.class_count,
        "vc_buffer_bytes": summarise_values(buffer_bytes[buffer_bytes > 0]),
    }


def _get_buffer_bytes(topology: Topology, settings: Settings) -> NDArray[np.int64]:
    """Return each link's bytes per VC. By default, one VC alone can keep the link busy."""
    options, switching, mtu_bytes = settings.credits, settings.switching, settings.mtu_bytes
    assert options
    if options.buffer_bytes:
        return np.full(len(topology.rate_bps), options.buffer_bytes)
    loop_ps = (
        topology.latency_ps + _get_credit_delays_ps(topology, options) + switching.max_delay_ps
    )
    loop_packets = np.ceil(topology.rate_bps * (loop_ps / 8e12) / mtu_bytes).astype(np.int64)
    return np.asarray(np.minimum((loop_packets + 2) * mtu_bytes, MAX_VC_BUFFER_BYTES))


def _get_credit_delays_ps(topology: Topology, options: CreditSettings) -> NDArray[np.int64]:
    """Return, per link, the delay of its credits, which return on the opposite link."""
    if options.delay_ps is not None:
        return np.full(len(topology.latency_ps), options.delay_ps)
    return topology.latency_ps.reshape(-1, 2)[:, ::-1].ravel()


def _create_ports(
    credits: Credits, routes: Routes, settings: Settings, options: CreditSettings
) -> None:
    topology, links = routes.topology, routes.port_of_link
    credits.ports = zeros(CreditPort, len(routes.peers))
    ports, src, dst = as_array(credits.ports), topology.link_src, topology.link_dst
    is_end_host = (np.arange(topology.node_count) < topology.host_count) & (
        not topology.hosts_forward
    )
    ranks = topology.compute_tiers() * topology.node_count + np.arange(topology.node_count)
    delays_ps = np.where(is_end_host[dst], NO_CREDITS, _get_credit_delays_ps(topology, options))
    ports["timer_ps"] = ports["stalled_since_ps"] = NEVER
    ports["buffer_bytes"][links] = _get_buffer_bytes(topology, settings) * ~is_end_host[dst]
    ports["credit_delay_ps"][links] = delays_ps[np.arange(len(links)) ^ 1]
    ports["input_byte_ps"][links] = 8e12 / topology.rate_bps[np.arange(len(links)) ^ 1]
    ports["goes_up"][links] = ranks[dst] > ranks[src]
    ports["is_host_link"][links] = is_end_host[src] | is_end_host[dst]


def _choose_classes(
    credits: Credits, routes: Routes, stacks: list[Stack], link_states: list[NDArray[np.bool_]]
) -> None:
    """Use datelines if all packets follow dimension order on an intact lattice, or else turns."""
    axes, leg_count = find_grid_axes(routes.topology), 1 + any(s.has_detours for s in stacks)
    is_lattice = axes is not None and _is_plain_lattice(routes.topology, axes)
    if axes and is_lattice and not link_states and all(s.is_dimension_ordered for s in stacks):
        credits.ring_classes = 2 if axes.wraps and max(axes.shape) > 3 else 1
        credits.class_count = leg_count * credits.ring_classes
        credits.axis_count, credits.coordinates = len(axes.shape), to_span(I32, axes.coordinates)
        as_array(credits.ports)["axis"][routes.port_of_link] = axes.axis_of_link.clip(0)
        return
    if axes and is_lattice and len(routes.peers) * len(axes.coordinates) > _MAX_SEARCH_STEPS:
        max_turns = sum(length // 2 if axes.wraps else length - 1 for length in axes.shape) // 2
    else:
        max_turns = _count_turns(credits, routes)
    for is_link_up in link_states:
        damaged = Routes(routes.topology)
        damaged.reroute(is_link_up)
        max_turns = max(max_turns, _count_turns(credits, damaged))
    credits.class_count = max(
        leg_count * (max_turns + 1), *(stack.max_hop_count // 2 + 1 for stack in stacks)
    )


def _is_plain_lattice(topology: Topology, axes: GridAxes) -> bool:
    """Return True if each cable runs along one axis, so that shortest paths can be ordered."""
    first, second = axes.coordinates[topology.ends.T]
    is_straight = ((first != second).sum(axis=1) <= 1).all()
    return bool(is_straight and topology.rack_count == 1 and topology.route_cost is None)


def _count_turns(credits: Credits, routes: Routes) -> int:
    node_count = routes.topology.node_count
    search = TurnSearch(
        routes=routes,
        goes_up=to_span(bool, as_array(credits.ports)["goes_up"]),
        turns_if_rising=zeros(I32, node_count),
        turns_if_falling=zeros(I32, node_count),
        stack=zeros(I32, node_count + 1),
    )
    # A host with one cable has the paths of its switch.
    endpoints = np.union1d(routes.find_edge_routers(), routes.topology.find_attachment_nodes())
    return count_max_turns(search, to_span(I32, endpoints))


def _divide_vcs(credits: Credits, vc_count: int | None) -> None:
    required = credits.lane_count * credits.class_count
    if (vc_count or required) < required or required > MAX_VCS:
        lanes = f" for each of {credits.lane_count} priorities" if credits.lane_count > 1 else ""
        remedy = f"Set vcs to {required} or more" if required <= MAX_VCS else "Use another routing"
        raise InputError(
            f"{vc_count or MAX_VCS} is too few: deadlock-free routing on this fabric requires "
            f"{required} VCs ({credits.class_count} classes{lanes}). {remedy}",
            option="vcs",
        )
    credits.vc_count = vc_count or required
    first_vcs = np.arange(required + 1) * credits.vc_count // required
    credits.first_vcs = to_span(I32, first_vcs)
    classes = np.arange(required) % credits.class_count
    credits.class_of_vc = to_span(U8, np.repeat(classes, np.diff(first_vcs)))


def _create_queues(credits: Credits) -> None:
    port_count, vc_count = len(credits.ports), credits.vc_count
    stride = vc_count + credits.lane_count
    queue_bytes = InputQueue.dtype.itemsize + OutputVc.dtype.itemsize
    require_memory(port_count * stride * queue_bytes, f"{vc_count} VCs per port", InputError)
    credits.inputs = zeros(InputQueue, 1 + port_count * stride)
    input_ports = as_array(credits.inputs)["input_port"][1:].reshape(port_count, stride)
    input_ports[:, :vc_count], input_ports[:, vc_count:] = np.arange(port_count)[:, None], SOURCE
    credits.outputs = zeros(OutputVc, port_count * vc_count)
    buffer_bytes = as_array(credits.ports)["buffer_bytes"]
    as_array(credits.outputs)["credit_bytes"] = np.repeat(buffer_bytes, vc_count)
    credits.requests = zeros(SlotQueue, port_count * credits.lane_count)
