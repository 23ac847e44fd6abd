"""The base class and registry of workloads, with the options common to all of them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError, add_error_context
from rascnet.specs import Registry, Scheme, option
from rascnet.topology.model import Topology
from rascnet.topology.naming import select_hosts
from rascnet.units import Picoseconds
from rascnet.workload.jobs import add_job_rows
from rascnet.workload.model import (
    COLUMNS,
    MAX_FLOWS,
    MAX_PRIORITY,
    MAX_WEIGHT,
    MIN_WEIGHT,
    Flows,
)
from rascnet.workload.repeats import estimate_round_count, extend_clients, repeat_back_to_back

_FLOW_OPTIONS = ("priority", "weight", "stack", "background")


@dataclass(frozen=True)
class WorkloadContext:
    """The topology, hosts, random stream and packet format for which a workload is generated."""

    topology: Topology
    hosts: NDArray[np.int64]
    """Indices of the hosts that the workload may use."""
    rng: np.random.Generator
    """A private stream, seeded only by the run's seed and the workload's index."""
    mtu_bytes: int
    header_bytes: int
    horizon_ps: float = 0
    """Time until which a background workload must generate traffic."""
    expands_collectives: bool = False
    """Whether a collective workload must consist of flows, for export, instead of a job."""

    @property
    def payload_bytes(self) -> int:
        return self.mtu_bytes - self.header_bytes

    @property
    def is_full_grid(self) -> bool:
        has_all_hosts = np.array_equal(self.hosts, np.arange(self.topology.host_count))
        return has_all_hosts and bool(self.topology.shape)

    @property
    def host_grid(self) -> NDArray[np.int64]:
        """`hosts`, indexed by the coordinates in reverse order and then by host within a point.

        Unless `is_full_grid`, there is one axis with one host per point.
        """
        if self.is_full_grid:
            return self.hosts.reshape(*self.topology.shape[::-1], -1)
        return self.hosts[:, None]

    def require_two_hosts(self) -> None:
        if len(self.hosts) < 2:
            raise InputError(f"at least 2 hosts are required, got {len(self.hosts)}")


class Workload(Scheme):
    name: str | None = option(None, "Traffic class in the results; by default, the workload's kind")
    hosts: str | None = option(None, "Participating hosts, as 0+3+8-15 or 25%; by default, all")
    start: Picoseconds = option("0s", "Offset added to the start time of each flow")
    repeat: int | None = option(None, "Number of back-to-back repetitions", ge=1, le=MAX_FLOWS)
    stack: str | None = option(None, "Stack of the workload's flows; by default, the run's stack")
    priority: int = option(
        0, "Strict priority of each flow; 0 is the highest", ge=0, le=MAX_PRIORITY
    )
    weight: float = option(1, "Flow weight within its priority", ge=MIN_WEIGHT, le=MAX_WEIGHT)
    background: bool = option(False, "Repeat the workload until the other workloads finish")

    def generate(self, context: WorkloadContext) -> Flows:
        """Return one round of flows among `context.hosts`. Subclasses implement this."""
        raise NotImplementedError

    def repeat_flows(self, context: WorkloadContext, flows: Flows, round_count: int) -> Flows:
        return repeat_back_to_back(flows, round_count)

    def restrict_hosts(self, context: WorkloadContext) -> WorkloadContext:
        """Return `context` with only the hosts that the `hosts` option selects."""
        if not self.hosts:
            return context
        with add_error_context("hosts"):
            return replace(context, hosts=select_hosts(context.topology, self.hosts, context.rng))

    def build(self, context: WorkloadContext) -> Flows:
        """Return the flows of `generate`, with repetitions and the common options applied."""
        context = self.restrict_hosts(context)
        flows, round_count = self.generate(context), self.repeat or 1
        if self.hosts and not flows.jobs and len(np.unique(context.hosts)) < len(context.hosts):
            raise InputError("only the ranks of a job may share a host. Remove *", option="hosts")
        if self.background and not (self.repeat or flows.clients):
            round_count = estimate_round_count(
                flows, context.horizon_ps - self.start, context.topology
            )
        if flows.clients:
            is_unlimited = self.background and not self.repeat and context.horizon_ps > 0
            flows = extend_clients(flows, round_count, is_unlimited)
        elif flows.jobs:
            flows = add_job_rows(flows, round_count)
        elif round_count > 1:
            flows = self.repeat_flows(context, flows, round_count)
        table = flows.table.with_columns(
            pl.col("start_ps").fill_null(0) + self.start,
            pl.col("open_loop", "endless", "is_client", "after_ack").fill_null(False),
            self._merge_option("class", self.name or self.kind, "name"),
            *(self._merge_option(key, getattr(self, key), key) for key in _FLOW_OPTIONS),
        )
        arrivals = tuple(replace(each, stack=self.stack) for each in flows.arrivals)
        return replace(flows, table=table, arrivals=arrivals)

    def _merge_option(self, column: str, value: object, key: str) -> pl.Expr:
        """Return `column` replaced by `value` if option `key` is set, or else with nulls filled."""
        constant = pl.lit(value, COLUMNS[column]).alias(column)
        return constant if key in self.model_fields_set else pl.col(column).fill_null(constant)


WORKLOADS: Registry[Workload] = Registry("workload", "rascnet.workload", "workloads")
WORKLOADS.schemes_by_suffix = {".goal": "goal", ".et": "chakra"}
