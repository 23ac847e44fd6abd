"""The model that all policies share: hardware, requests and placement constraints."""

import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import polars as pl
import pydantic
from numpy.typing import NDArray

from rascnet.allocation.tiers import TierPlan
from rascnet.errors import InputError, create_unknown_name_error
from rascnet.specs import Parameters, Spec, option
from rascnet.topology.model import Topology
from rascnet.units import MIN_RATE_BPS, BitsPerSecond, Bytes, Picoseconds

MAX_RESOURCES = 16
MAX_NODE_KINDS = 62
MAX_REQUESTS = 20_000_000
MAX_COMPONENTS = 1 << 24
MAX_COMPONENTS_PER_NODE_RESOURCE = 256
MAX_TIME_S = 1e12
REQUEST_FIELDS = ("id", "start_s", "end_s", "tier", "group", "kind")
"""Columns of a request table other than resource demands and network requirements."""
FAILURE_LEVELS = ("none", "components", "blades", "switches", "links")
_RNG_STREAMS = ("resources", "requests", "elements", "failures", "policy", "traffic")


def create_stream_rng(seed: int, purpose: str) -> np.random.Generator:
    """Return the independent random stream for `purpose`, so that all policies get equal inputs."""
    return np.random.default_rng([seed, _RNG_STREAMS.index(purpose)])


def compute_period_s(starts: NDArray[np.float64], ends: NDArray[np.float64]) -> tuple[float, float]:
    """Return the first start and the last finite start or end; 1 s apart if they are equal."""
    first, last = float(starts.min()), float(ends[np.isfinite(ends)].max(initial=starts.max()))
    return first, last if last > first else first + 1


def format_unused_notes(
    option_name: str, spec: Parameters, reasons: Mapping[str, str]
) -> list[str]:
    """Return a note for each parameter in `reasons` that the user set in `spec`."""
    return [
        f"{option_name}: {name} has no effect: {reason}."
        for name, reason in reasons.items()
        if name in spec.model_fields_set
    ]


def _split_range(text: object) -> object:
    bounds = re.split(r"(?<=[^eE])-", str(text), maxsplit=1)
    return bounds[0], bounds[-1]


def _check_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= bounds[0] <= bounds[1] <= 1e18:
        raise InputError(
            f"expected a range LOW-HIGH with 0 <= LOW <= HIGH <= 1e18, such as 10-80, "
            f"got {bounds[0]:g}-{bounds[1]:g}"
        )
    return bounds


Range = Annotated[
    tuple[float, float],
    pydantic.BeforeValidator(_split_range),
    pydantic.AfterValidator(_check_range),
]


@dataclass(frozen=True, eq=False)
class Hardware:
    """The hosts of a topology and their components. Each component supplies one resource."""

    topology: Topology
    resources: tuple[str, ...]
    components: pl.DataFrame
    """Columns `node` and `resource` (indices, in sort order) and `capacity`."""
    kinds: pl.Series
    """Each host's kind, or null. A request may require specific kinds."""
    domains: NDArray[np.int64]
    """Each host's rack or pod index. All nodes of a request are in one domain."""
    remote: tuple[str, ...] = ()
    """Resources that this hardware allows on a node other than the primary node."""
    default_failure_level: str = "none"
    notes: tuple[str, ...] = ()
    """Messages for the user about the input, such as columns that were ignored."""

    @functools.cached_property
    def capacity(self) -> NDArray[np.float64]:
        """Capacity by host and resource."""
        table = np.zeros((self.topology.host_count, len(self.resources)))
        node, resource, capacity = (column.to_numpy() for column in self.components)
        np.add.at(table, (node, resource), capacity)
        return table

    @property
    def total_capacity(self) -> dict[str, float]:
        """Capacity summed over all hosts, by resource name."""
        return dict(zip(self.resources, self.capacity.sum(axis=0).tolist(), strict=True))

    @functools.cached_property
    def kind_names(self) -> list[str]:
        return self.kinds.drop_nulls().unique(maintain_order=True).to_list()

    @property
    def resource_pairs(self) -> list[str]:
        """Name of each resource pair, as used in the columns `traffic_PAIR` and `latency_PAIR`."""
        return [f"{a}_{b}" for a, b in itertools.combinations(self.resources, 2)]

    def filter_resources(self, *prefixes: str) -> list[str]:
        return [name for name in self.resources if name.startswith(prefixes)]

    @property
    def processor(self) -> str:
        """Name of the resource that originates a request's traffic."""
        return (self.filter_resources("cpu", "core", "vcpu") or self.resources)[0]

    @property
    def memory_resources(self) -> list[str]:
        return self.filter_resources("mem", "ram", "dram")

    @property
    def storage_resources(self) -> list[str]:
        return self.filter_resources("stor", "disk", "ssd", "hdd", "nvme", "flash")

    @property
    def max_host_rate_bps(self) -> float:
        return float(self.topology.get_host_rates_bps().max(initial=MIN_RATE_BPS))

    @property
    def default_traffic_bps(self) -> float:
        """Rate for requests that specify no traffic: 2% of the highest host rate."""
        return 0.02 * self.max_host_rate_bps


@dataclass(frozen=True, eq=False)
class RequestTable:
    """A table of requests, with messages for the user about the input that it was read from."""

    table: pl.DataFrame
    notes: tuple[str, ...] = ()


class Failures(Parameters):
    """The hardware failure model. Each element gets a random Weibull shape and initial age."""

    level: str = option("none", "Highest level that fails: components, blades, switches or links")
    scale_s: float = option(1e6, "Weibull scale of the time to failure", ge=1e-3, le=1e15)
    shape: Range = option("1-2", "Range of the Weibull shape parameter")
    age_s: Range = option("100-10000", "Range of the initial age")
    repair_s: float = option(1, "Mean time to repair. A repair resets the age", ge=0, le=1e12)
    backup: bool = option(False, "Whether each blade and switch has a standby unit")
    migrate: bool = option(True, "Whether an interrupted request is placed again")

    @classmethod
    def parse(cls, text: str, default_level: str) -> Self:
        spec = Spec.parse(f",{text}" if "=" in text.split(",")[0].split(":")[0] else text)
        failures = cls.check({"level": spec.head.lower() or default_level} | spec.options)
        if failures.level not in FAILURE_LEVELS:
            raise create_unknown_name_error("level", failures.level, FAILURE_LEVELS)
        if failures.shape[0] < 0.5 or failures.shape[1] > 10:
            raise InputError(
                "shape: must be between 0.5 and 10, got {:g}-{:g}".format(*failures.shape)
            )
        return failures

    @property
    def is_enabled(self) -> bool:
        return self.level != "none"


class Outage(NamedTuple):
    element: int
    at_s: float
    repair_s: float
    """Infinite if the element is never repaired."""


class ChosenFailure(NamedTuple):
    """One `--fail`: `elements` are down, or run at a nonzero `rate_bps`, until `repair_s`."""

    elements: tuple[int, ...]
    at_s: float
    repair_s: float
    rate_bps: int
    delay_ps: int

    @property
    def outages(self) -> list[Outage]:
        return [] if self.rate_bps else self._list_intervals()

    @property
    def slowdowns(self) -> list[Outage]:
        return self._list_intervals() if self.rate_bps else []

    def _list_intervals(self) -> list[Outage]:
        return [Outage(element, self.at_s, self.repair_s) for element in self.elements]


class JobRequest(NamedTuple):
    """A job of `--workload`, each of whose ranks is one request."""

    name: str
    spec: Spec
    rank_count: int
    resource: str
    """A rank runs on the node that supplies this resource."""


class MigrationParameters(Parameters):
    """The cost of moving a request: the parameters of `--migration`."""

    size: Bytes = option("1GB", "Bytes per unit of memory or storage; 0 makes migration instant")
    state: Bytes = option("1MB", "Bytes per unit of the processor")
    rate: BitsPerSecond | None = option(
        None, "Payload rate of one migration; by default, 10% of the highest host rate"
    )
    priority: int | None = option(
        None, "Priority of the copies, where 0 is tier 1's; by default, the lowest", ge=0, le=10**6
    )
    pause: Picoseconds = option("100us", "Downtime at the end of a live migration")

    def get_rate_bps(self, hardware: Hardware) -> float:
        return self.rate or 0.1 * hardware.max_host_rate_bps

    def get_bytes_per_unit(self, hardware: Hardware) -> NDArray[np.float64]:
        """Return the bytes that are copied for one unit of each resource."""
        sizes = {hardware.processor: self.state if self.size else 0}
        sizes |= dict.fromkeys(hardware.memory_resources + hardware.storage_resources, self.size)
        return np.array([sizes.get(name, 0) for name in hardware.resources], float)


@dataclass(frozen=True, eq=False)
class Problem:
    hardware: Hardware
    requests: pl.DataFrame
    """REQUEST_FIELDS, each resource, and optional `traffic_PAIR` (bit/s) and `latency_PAIR` (ps).
    """
    failures: Failures
    remote: tuple[str, ...] = ()
    """Resources that may be supplied by one other node."""
    pooled: tuple[str, ...] = ()
    """Resources that may be split over several nodes."""
    plan: TierPlan | None = None
    max_hazard: float = np.inf
    """-ln of the minimum reliability of an accepted request."""
    routing: Any = None
    """Routing scheme that will carry the traffic, for network-aware policies."""
    seed: int = 1
    notes: tuple[str, ...] = ()
    """Messages for the user about the input, and about options that have no effect."""
    chosen_failures: tuple[ChosenFailure, ...] = ()
    migration: MigrationParameters = field(default_factory=lambda: MigrationParameters.check({}))
    replicated: tuple[str, ...] = ()
    """Resources of which each request has a second copy, on another node."""
    min_end_s: float = -np.inf
    """The period lasts at least until this time, if some request never ends."""
    switch_latency_ps: int = 0
    nic_latency_ps: int = 0
    jobs: tuple[JobRequest, ...] = ()
    """Their ranks are the last of `requests`, in order."""

    @functools.cached_property
    def period_s(self) -> tuple[float, float]:
        ends_s = self.requests["end_s"].to_numpy()
        first_s, last_s = compute_period_s(self.requests["start_s"].to_numpy(), ends_s)
        return first_s, max(last_s, self.min_end_s) if np.isinf(ends_s).any() else last_s

    @property
    def copy_priority(self) -> int:
        """The packet priority of migrations. Tier 1 has priority 0."""
        priority = self.migration.priority
        return int(self.requests["tier"].to_numpy().max()) if priority is None else priority

    @property
    def can_fail(self) -> bool:
        return self.failures.is_enabled or bool(self.chosen_failures)

    @property
    def is_batch(self) -> bool:
        """True if all requests start together. Nothing then fails at random."""
        return bool(self.requests["start_s"].max() == self.period_s[0])

    @functools.cached_property
    def demand(self) -> NDArray[np.float64]:
        """Demand by request and resource."""
        return self.requests.select(self.hardware.resources).to_numpy(order="c")

    @functools.cached_property
    def quanta_per_unit(self) -> NDArray[np.float64]:
        """Integer quanta per unit of each resource. Counting in quanta makes sums exact."""
        total = np.maximum(self.hardware.capacity.sum(axis=0), 1e-3)
        return np.array(10 ** np.floor(14 - np.log10(total)))

    def convert_to_quanta(self, amounts: Any, resource: Any = slice(None)) -> NDArray[np.int64]:
        quanta = np.clip(np.rint(amounts * self.quanta_per_unit[resource]), amounts > 0, 1e18)
        return np.array(quanta, np.int64)
