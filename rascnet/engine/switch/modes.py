"""The queueing disciplines of ports, and the choice of one for a run."""

from enum import IntEnum

from rascnet.engine.state import Engine
from rascnet.jit import kernel


class PortMode(IntEnum):
    FIFO = 0
    """Departure times are computed at enqueue, and no packet is stored. See `forwarding`."""
    FIFO_WITH_FAULTS = 1
    """As FIFO, but the ports of links that fail use CLASS_QUEUES."""
    CREDITS = 2
    """Input queues with virtual channels, and no drops. See `engine.credits`."""
    RESERVED = 3
    """Round robin over unbounded per-flow queues, with no scheduler. See `reservations`."""
    CLASS_QUEUES = 4
    """Strict priority over one FIFO per traffic class. See `class_queues`."""
    FLOW_QUEUES = 5
    """Strict priority, and deficit round robin within each class. See `flow_queues`."""


def select_port_mode(
    priority_count: int, shared_queue_count: int | None, only_failing: bool
) -> PortMode:
    """Return the mode that implements the arguments of `schedule_ports`."""
    if shared_queue_count is not None:
        return PortMode.FLOW_QUEUES if priority_count else PortMode.RESERVED
    return PortMode.FIFO_WITH_FAULTS if only_failing else PortMode.CLASS_QUEUES


@kernel
def has_flow_queues(engine: Engine) -> bool:
    return len(engine.flow_queues) > 0
