"""The jobs of `--workload`: each rank is a request, and the job runs where the policy puts them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rascnet.allocation.model import Hardware, JobRequest, RequestTable
from rascnet.allocation.requests.base import append_requests
from rascnet.allocation.traffic import TRAFFIC_CLASSES, TrafficSnapshot
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.io.cells import parse_number
from rascnet.scenario.config import Scenario
from rascnet.specs import Spec
from rascnet.tasks.graph import MAX_RANKS
from rascnet.topology.model import Topology
from rascnet.workload.base import Workload, WorkloadContext
from rascnet.workload.composition import create_workload


class PlacedJob(NamedTuple):
    request: JobRequest
    hosts: list[int]
    """The host of each rank that is running, in rank order."""

    @property
    def is_complete(self) -> bool:
        return len(self.hosts) == self.request.rank_count

    def format_workload(self) -> str:
        """Return the job's spec, for a topology whose ids are its node indices."""
        hosts = "+".join(f"{host}*1" for host in self.hosts)
        return str(self.request.spec.with_options({"name": self.request.name, "hosts": hosts}))


def parse_rank_demand(amounts: Mapping[str, str], hardware: Hardware) -> dict[str, float]:
    """Return a rank's demand by resource: by default one GPU, or else a node's whole processor."""
    if not amounts:
        if gpus := hardware.filter_resources("gpu"):
            return {gpus[0]: 1.0}
        capacities = hardware.capacity[:, hardware.resources.index(hardware.processor)]
        return {hardware.processor: float(capacities.max()) or 1.0}
    demand = {name: float(parse_number(text)) for name, text in amounts.items()}
    for name, amount in demand.items():
        if name not in hardware.resources:
            raise create_unknown_name_error("resource", name, hardware.resources)
        if not 0 < amount <= 1e18:
            raise InputError(f"{name}={amounts[name]} must be above 0 and at most 1e18")
    return demand


def list_job_requests(
    workloads: Sequence[str], demand: Mapping[str, float], hardware: Hardware, scenario: Scenario
) -> tuple[JobRequest, ...]:
    """Return the job of each workload. Equal names are numbered, so that each is one class."""
    schemes = [create_workload(text, scenario.mtu_bytes) for text in workloads]
    names = [scheme.name or scheme.kind for scheme in schemes]
    name_counts = Counter([*names, *TRAFFIC_CLASSES])
    resource, amount = next(iter(demand.items()))
    topology, rng = hardware.topology, np.random.default_rng(scenario.seed)
    max_capacity = hardware.capacity[:, hardware.resources.index(resource)].max()
    ranks_per_host = int(np.clip(max_capacity / amount, 1, MAX_RANKS // topology.host_count))
    hosts = np.arange(topology.host_count).repeat(ranks_per_host)
    context = WorkloadContext(topology, hosts, rng, scenario.mtu_bytes, scenario.header_bytes)
    jobs = []
    for number, (text, scheme, name) in enumerate(zip(workloads, schemes, names, strict=True), 1):
        unique_name = f"{name}-{number}" if name_counts[name] > 1 else name
        jobs.append(
            JobRequest(unique_name, Spec.parse(text), _count_ranks(scheme, context), resource)
        )
    return tuple(jobs)


def _count_ranks(workload: Workload, context: WorkloadContext) -> int:
    with add_error_context("workload"):
        jobs = workload.generate(workload.restrict_hosts(context)).jobs
        if len(jobs) != 1:
            raise InputError(
                f"{workload.kind} has no ranks to place. Use training, a trace or a collective"
            )
    return jobs[0].graph.rank_count


def append_ranks(
    requests: RequestTable | None,
    jobs: Sequence[JobRequest],
    demand: Mapping[str, float],
    hardware: Hardware,
    start_s: float | None,
) -> RequestTable:
    """Return `requests` and one more for each rank, which has the id JOB/RANK and never ends.

    The ranks arrive at `start_s`, or by default with the last of `requests`.
    """
    table, notes = (requests.table, requests.notes) if requests else (None, ())
    if start_s is None:
        start_s = 0 if table is None else table["start_s"].to_numpy().max()
    ids = [f"{job.name}/{rank}" for job in jobs for rank in range(job.rank_count)]
    amounts = {name: pl.lit(amount) for name, amount in demand.items()}
    ranks = pl.DataFrame({"id": ids}).with_columns(start_s=pl.lit(start_s), **amounts)
    return RequestTable(append_requests(table, ranks, hardware), notes)


def locate_jobs(traffic: TrafficSnapshot) -> list[PlacedJob]:
    """Return the hosts of each job's ranks in the snapshot."""
    jobs = traffic.problem.jobs
    first_row, placed_jobs = len(traffic.problem.requests) - sum(job.rank_count for job in jobs), []
    for job in jobs:
        rows = range(first_row, first_row + job.rank_count)
        nodes = (traffic.find_node(row, job.resource) for row in rows)
        placed_jobs.append(PlacedJob(job, [node for node in nodes if node is not None]))
        first_row = rows.stop
    return placed_jobs


def summarise_jobs(
    jobs: Sequence[PlacedJob], topology: Topology, classes: Mapping[str, Any]
) -> dict[str, Any]:
    """Return each job's placement, and its times from the `classes` of the run's summary."""
    summaries, servers = {}, topology.server_of_host
    for job in jobs:
        times = classes.get(job.request.name, {})
        summaries[job.request.name] = {
            "ranks": job.request.rank_count,
            "placed": len(job.hosts),
            "hosts": len(set(job.hosts)),
            "servers": None if servers is None else len(set(servers[job.hosts].tolist())),
            **{key: times.get(key) for key in ("iteration_ns", "exposed_communication_ns")},
        }
    return summaries


def list_job_notes(jobs: Sequence[PlacedJob]) -> list[str]:
    return [
        f"{job.request.name} did not run: only {len(job.hosts):,} of its "
        f"{job.request.rank_count:,} ranks were placed."
        for job in jobs
        if not job.is_complete
    ]
