"""The parameters of a simulation, apart from its topology, stacks and flows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DEFAULT_QUEUE_BYTES = 256 << 10
MAX_VCS, MAX_VC_BUFFER_BYTES = 255, 1 << 30


class PortFeatures(NamedTuple):
    """Port settings common to all stacks. Each stack enables its own ECN and trimming."""

    pfc: bool | None = None
    """None enables PFC if any stack requires it."""
    headroom_bytes: int | None = None
    """The PFC headroom per link and class. None derives a lossless value."""
    shared_bytes: int = 0
    """If set, each node that forwards has one buffer of this size for all its ports."""
    alpha: float = 1
    loss: float = 0


class Switching(NamedTuple):
    is_cut_through: bool = False
    switch_latency_ps: int = 0
    """Added at each node that forwards a packet."""
    nic_latency_ps: int = 0
    """Added once at the sender and once at the receiver."""

    @property
    def max_delay_ps(self) -> int:
        """The most that one hop takes beyond its serialisation time and its link's latency."""
        return self.nic_latency_ps + max(self.nic_latency_ps, self.switch_latency_ps)


class CreditSettings(NamedTuple):
    """Input-queued switches. A field that is None is derived from the fabric and the routing."""

    vc_count: int | None = None
    buffer_bytes: int | None = None
    delay_ps: int | None = None
    allocation_ps: int = 0


class Fault(NamedTuple):
    """An interval in which `links` are down or run at `rate_bps`."""

    links: NDArray[np.int64]
    at_ps: int
    repair_ps: int
    delay_ps: int
    """The delay until routing and rate control learn of the failure, and of the repair."""
    rate_bps: int = 0


class Settings(NamedTuple):
    mtu_bytes: int
    header_bytes: int
    queue_bytes: int | None
    seed: int
    tenant_count: int = 0
    """The number of tenants under per-tenant fairness; 0 under per-flow fairness."""
    width_bits: int | None = None
    """A fixed log2 bucket width for the calendar queue. None tunes it to the event density."""
    features: PortFeatures = PortFeatures()
    faults: tuple[Fault, ...] = ()
    switching: Switching = Switching()
    credits: CreditSettings | None = None
    has_clients: bool = False
    thread_count: int | None = None
    """None selects it from the available cores and the density of events."""
    partition_count: int | None = None
    """None selects it from the size of the fabric."""

    @property
    def is_lossless(self) -> bool:
        """Whether flow control, by PFC or by credits, prevents drops at full queues."""
        return bool(self.features.pfc or self.credits)
