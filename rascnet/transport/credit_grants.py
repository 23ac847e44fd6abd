"""The receiver of `rccc`: it grants each sender's demand in round robin, at its own link rate.

Demands and grants are cumulative packet counts, modulo `CREDIT_MODULUS`.
"""

import math

import numpy as np

from rascnet.engine.api import (
    MAX_PACKETS,
    Engine,
    Simulation,
    get_pull_priority,
    get_receiver,
    release_connection,
    retain_connection,
    schedule_receiver_timer,
)
from rascnet.engine.records import Receiver, RemoteState
from rascnet.jit import I32, Span, Struct, as_array, kernel, zeros
from rascnet.runtime.pool import NULL_SLOT, Pool, allocate_slot, free_slot
from rascnet.transport.pull_queue import Pull, merge_pull_queues

CREDIT_MODULUS = 1 << 23
_RATE_FRACTION = 0.99
_SATISFIED, _IDLE, _ACTIVE = 0, 1, 2
"""A sender is idle if its demand is met. It then gets only credit that no active sender needs."""
_IDLE_PRIORITY = 1 << 62


class Demand(RemoteState):
    """The receiver's record of one sender."""

    target: I32
    granted: I32
    max_surplus: I32
    """The limit on credit beyond `target`. It is 0 once all data has arrived."""
    queued_statuses: I32
    """A bit for each status with which the sender has an entry in the pull queue."""


class PullPacer(Struct):
    """Paces the pulls of one host."""

    packet_ps: float
    next_pull_ps: int
    sequence_number: int
    """Numbers the queue's entries, so that each priority is first in, first out."""
    queue: I32


class Grants(Struct):
    engine: Engine
    demands: Span[Demand]
    pacers: Span[PullPacer]
    pulls: Span[Pull]
    pull_pool: Pool
    packets_per_pull: int

    def __init__(self, simulation: Simulation, packets_per_pull: int) -> None:
        topology = simulation.routes.topology
        super().__init__(
            engine=simulation.engine,
            pacers=zeros(PullPacer, topology.host_count),
            pull_pool=simulation.create_pool("queued pulls", MAX_PACKETS),
            packets_per_pull=packets_per_pull,
        )
        rates_bps = np.bincount(topology.link_dst, topology.rate_bps, topology.host_count)
        pull_rates_bps = _RATE_FRACTION * rates_bps[: topology.host_count].clip(1)
        as_array(self.pacers)["packet_ps"] = simulation.scales.mtu_bytes * 8e12 / pull_rates_bps
        self.pull_pool.attach(self, "pulls")
        simulation.engine.connection_pool.attach(self, "demands")


@kernel
def subtract_counts(count: int, other: int) -> int:
    """Return the signed difference of two cumulative counts."""
    return (count - other + CREDIT_MODULUS // 2) % CREDIT_MODULUS - CREDIT_MODULUS // 2


@kernel
def _get_status(demand: Demand) -> int:
    surplus = subtract_counts(demand.granted, demand.target)
    return _ACTIVE if surplus < 0 else _IDLE if surplus < demand.max_surplus else _SATISFIED


@kernel
def update_demand(grants: Grants, receiver: Receiver, port: int, now_ps: int) -> None:
    """Apply a change in `receiver`'s `Demand` to the pull queue. `port` runs the pacer's timer."""
    pacer = grants.pacers[receiver.dst]
    was_empty = pacer.queue == NULL_SLOT
    _queue_sender(grants, receiver)
    if was_empty and pacer.queue != NULL_SLOT:
        time_ps = max(pacer.next_pull_ps, now_ps)
        schedule_receiver_timer(grants.engine, receiver.stack, port, time_ps)


@kernel
def _queue_sender(grants: Grants, receiver: Receiver) -> None:
    """Add an entry for the sender's current status, unless it has one or needs no credit."""
    demand, pacer = grants.demands[receiver.slot], grants.pacers[receiver.dst]
    status = _get_status(demand)
    if not status & ~demand.queued_statuses:
        return
    demand.queued_statuses |= status
    retain_connection(grants.engine, receiver.slot)
    index = allocate_slot(grants.pull_pool)
    pull, pacer.sequence_number = grants.pulls[index], pacer.sequence_number + 1
    pull.priority = (
        _IDLE_PRIORITY if status == _IDLE else get_pull_priority(grants.engine, receiver)
    )
    pull.round_number = pacer.sequence_number
    pull.slot, pull.left, pull.right = receiver.slot, NULL_SLOT, NULL_SLOT
    pacer.queue = merge_pull_queues(grants.pulls, pacer.queue, index)


@kernel
def grant_credit(grants: Grants, host: int, port: int, now_ps: int) -> int:
    """Increase the grant of the first sender that waits at `host`. Return its slot or NULL_SLOT."""
    pacer = grants.pacers[host]
    slot = _pop_sender(grants, pacer)
    if slot == NULL_SLOT:
        return NULL_SLOT
    demand, receiver = grants.demands[slot], get_receiver(grants.engine, slot)
    packet_count = grants.packets_per_pull
    if _get_status(demand) == _ACTIVE:
        packet_count = min(packet_count, subtract_counts(demand.target, demand.granted))
    demand.granted = (demand.granted + packet_count) % CREDIT_MODULUS
    pacer.next_pull_ps = now_ps + math.ceil(packet_count * pacer.packet_ps)
    _queue_sender(grants, receiver)
    if pacer.queue != NULL_SLOT:
        schedule_receiver_timer(grants.engine, receiver.stack, port, pacer.next_pull_ps)
    return slot


@kernel
def _pop_sender(grants: Grants, pacer: PullPacer) -> int:
    """Remove entries up to the first whose sender still has that status, and return its slot."""
    while pacer.queue != NULL_SLOT:
        pull = grants.pulls[pacer.queue]
        free_slot(grants.pull_pool, pacer.queue)
        pacer.queue = merge_pull_queues(grants.pulls, pull.left, pull.right)
        demand = grants.demands[pull.slot]
        status = _IDLE if pull.priority == _IDLE_PRIORITY else _ACTIVE
        demand.queued_statuses &= ~status
        if status == _get_status(demand):
            return pull.slot
        release_connection(grants.engine, pull.slot)
    return NULL_SLOT
