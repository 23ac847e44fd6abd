"""Select and set up the queueing discipline and flow control that a run's flows need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.credits.setup import install_credits, summarise_credits
from rascnet.engine.faults import FaultSchedule
from rascnet.engine.flow_records import OWN_QUEUE
from rascnet.engine.records import CONTROL, DATA, NEVER, UNBOUNDED, Stack
from rascnet.engine.scales import FabricScales, summarise_values
from rascnet.engine.settings import Settings
from rascnet.engine.state import (
    ClassQueue,
    Engine,
    FlowQueue,
    IngressCounter,
)
from rascnet.engine.switch.flow_queues import QUANTUM, rebuild_flow_queues
from rascnet.engine.switch.headroom import get_headroom_bytes, get_pool_bytes
from rascnet.engine.switch.modes import PortMode, select_port_mode
from rascnet.engine.switch.setup import (
    get_lazy_dequeue_limits,
    set_nic_bursts,
    set_thresholds,
)
from rascnet.errors import InputError
from rascnet.jit import as_array, to_span, zeros


class PortConfiguration:
    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        scales: FabricScales,
        faults: FaultSchedule,
        stacks: list[Stack],
    ) -> None:
        self.engine, self.settings, self.scales, self.faults = engine, settings, scales, faults
        self.stacks = stacks
        """The simulation's list, which grows as stacks are added."""
        self._lossless_class_count = 0

    def configure(self, flows: NDArray[Any]) -> None:
        """Set up the ports for the stacks and the `Flow` records in `flows`."""
        engine, stacks = self.engine, self.stacks
        if engine.shared_bytes:
            engine.alphas = to_span(float, self.scales.alphas)
        if self.has_pfc:
            self.reserve_headroom(len(np.flatnonzero(np.bincount(flows["priority"]))))
        set_nic_bursts(engine, self.scales)
        self._select_mode(flows)
        if self.settings.credits:
            link_states = self.faults.list_link_states()
            install_credits(engine, self.settings, stacks, flows["priority"], link_states)
            engine.port_mode = PortMode.CREDITS

    @property
    def can_use_reservations(self) -> bool:
        """Whether no packet is ever dropped, paused or rerouted, as `PortMode.RESERVED` needs."""
        is_oblivious = all(
            stack.packet_flags == UNBOUNDED and not hasattr(stack, "route_at_hop")
            for stack in self.stacks
        )
        return is_oblivious and not (
            self.has_pfc
            or self.settings.credits
            or len(self.engine.loss_probabilities)
            or self.settings.faults
            or self.engine.has_port_hooks
        )

    def reserve_headroom(self, class_count: int) -> None:
        """Take the PFC headroom of at least `class_count` priorities out of the shared buffers."""
        engine, topology, settings = self.engine, self.engine.routes.topology, self.settings
        class_count = max(class_count, 1)
        if engine.shared_bytes and class_count > self._lossless_class_count:
            pool_bytes = get_pool_bytes(topology, settings, class_count)
            if self._lossless_class_count:
                old_pool_bytes = get_pool_bytes(topology, settings, self._lossless_class_count)
                pool_bytes -= old_pool_bytes - as_array(engine.free_pool_bytes)
            engine.free_pool_bytes = to_span(int, pool_bytes)
            self._lossless_class_count = class_count

    def _select_mode(self, flows: NDArray[Any]) -> None:
        """Select the fastest `PortMode` that is correct for `flows`."""
        engine, queue_ids, priorities = self.engine, flows["queue_id"], flows["priority"]
        needs_fast_acks = any(each.uses_trimming or each.marks_at_dequeue for each in self.stacks)
        engine.control_class_count = self.has_pfc or (needs_fast_acks and not self.settings.credits)
        queues_acks = not needs_fast_acks and any(s.queues_acks_with_data for s in self.stacks)
        engine.last_data_class_kind = CONTROL if queues_acks else DATA
        engine.max_control_burst = max(stack.max_control_burst for stack in self.stacks)
        has_own_queue = queue_ids == OWN_QUEUE
        if has_own_queue.any() or (len(flows) and np.ptp(queue_ids)):
            is_uniform = (
                has_own_queue.all() and not priorities.any() and not np.ptp(flows["weight"])
            )
            is_reserved = is_uniform and self.can_use_reservations
            is_by_priority = (queue_ids == priorities).all() and not flows["tenant"].any()
            self.schedule_ports(
                0 if is_reserved else int(priorities.max()) + 1,
                float(flows["weight"].min()),
                None if is_by_priority else int(queue_ids.max()) + 1,
            )
            return
        flows["priority"] = flows["queue_id"] = flows["tenant"] = 0
        min_weight = float(flows["weight"].min(initial=1))
        needs_queues = engine.control_class_count or engine.has_port_hooks
        if needs_queues or self.settings.faults:
            self.schedule_ports(1, min_weight, None, only_failing=not needs_queues)
        else:
            set_thresholds(engine, self.scales, self.stacks)

    @property
    def has_pfc(self) -> bool:
        pfc = self.settings.features.pfc
        return any(stack.needs_pfc for stack in self.stacks) if pfc is None else pfc

    def summarise(self) -> dict[str, Any]:
        """Return the port parameters that were set or derived, for the summary."""
        scales, topology = self.scales, self.engine.routes.topology
        summary = {
            "queue_bytes": scales.summarise_ports(scales.get_capacity_bytes()),
            "pfc": self.has_pfc,
        }
        if self.settings.credits:
            summary |= summarise_credits(self.engine.credits)
        if self.has_pfc:
            headroom_bytes = get_headroom_bytes(topology, self.settings)
            summary["pfc_headroom_bytes"] = summarise_values(headroom_bytes)
        return summary

    def schedule_ports(
        self,
        priority_count: int,
        min_weight: float,
        shared_queue_count: int | None,
        only_failing: bool = False,
    ) -> None:
        """Give the ports queues for `priority_count` priorities; 0 selects `PortMode.RESERVED`.

        A flow queue of `min_weight` sends one full packet per round. `shared_queue_count` is the
        number of queue IDs, or None for no flow queues. `only_failing` leaves fault-free ports as
        FIFOs.
        """
        engine, settings, buffers = self.engine, self.settings, as_array(self.engine.buffers)
        if engine.port_mode == PortMode.CREDITS:
            raise InputError(
                "VCs are assigned before the run, so its calls cannot use priorities or weights. "
                "Remove them, or remove credits",
                option="credits",
            )
        if hasattr(engine, "pifo") and (shared_queue_count is not None or settings.credits):
            raise InputError(
                "ranks cannot be combined with credits, weights, tenants or a queue per flow "
                "(the ideal transport), which have their own discipline. Remove one of the two",
                option="scheduler",
            )
        engine.port_mode = select_port_mode(priority_count, shared_queue_count, only_failing)
        engine.priority_count, engine.min_weight = priority_count, min_weight
        engine.cost_per_byte = min_weight * QUANTUM / settings.mtu_bytes
        class_count = priority_count + engine.control_class_count
        engine.class_queues = zeros(ClassQueue, len(engine.ports) * class_count)
        engine.resize("active_lists", len(engine.nics) * max(priority_count, 1))
        engine.flow_queues, engine.shared_queue_count = zeros(FlowQueue, 0), shared_queue_count or 0
        # A deferred dequeue relies on the previous packet arriving after its transmission ends.
        is_eager = (
            self.has_pfc or engine.has_node_delays or settings.credits or engine.has_port_hooks
        )
        buffers["lazy_dequeue_limit"] = 0 if is_eager else get_lazy_dequeue_limits(engine)
        buffers["lazy_dequeue_limit"][self.faults.ports] = 0  # A link may fail at any time.
        buffers["is_scheduled"] = priority_count > 0 and not only_failing
        buffers["is_scheduled"][self.faults.ports] = True
        engine.has_lazy_ports = engine.dequeues_at_arrival = bool(
            (buffers["is_scheduled"] & (buffers["lazy_dequeue_limit"] > 0)).any()
        )
        if self.has_pfc:
            headroom_bytes = settings.features.headroom_bytes
            sender_count = len(buffers) + len(engine.nics)
            engine.ingress_counters = zeros(IngressCounter, sender_count * class_count)
            engine.xoff_threshold_bytes = to_span(int, np.minimum(self.scales.queue_bytes, NEVER))
            engine.headroom_bytes = NEVER // 2 if headroom_bytes is None else headroom_bytes
        set_thresholds(engine, self.scales, self.stacks)
        if shared_queue_count is not None:
            rebuild_flow_queues(engine)
