"""The traffic between the nodes of running requests."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rascnet.allocation.model import Hardware, Problem
from rascnet.allocation.reliability.tables import list_copies
from rascnet.allocation.report import AllocationReport

TRAFFIC_CLASSES = ("memory", "storage", "device", "group", "migration")
Amounts = Mapping[tuple[int, int], float]
"""The amounts that one request has, by resource index and node index, in the order granted."""


class Demand(NamedTuple):
    """The traffic of request index `row` from node `src` to another node, `dst`."""

    row: int
    traffic_class: str
    resource: str | None
    """The resource that `dst` supplies, or None for the messages of a group."""
    src: int
    dst: int
    rate_bps: float
    limit_ps: int | None
    """The limit on one-way latency."""


DEMAND_SCHEMA: dict[str, Any] = {
    "row": pl.Int64,
    **dict.fromkeys(("class", "resource"), pl.String),
    **dict.fromkeys(("src", "dst"), pl.Int64),
    "rate_bps": pl.Float64,
    "limit_ps": pl.Int64,
}


class _ResourcePair(NamedTuple):
    client: int
    server: int
    traffic_class: str
    rates_bps: pl.Series | None
    limits_ps: pl.Series | None


class TrafficModel:
    def __init__(self, problem: Problem, default_rate_bps: float) -> None:
        """`default_rate_bps` applies to groups, and where a request specifies no traffic."""
        hardware, self._default_rate_bps = problem.hardware, default_rate_bps
        self._resources, self._groups = hardware.resources, problem.requests["group"]
        self._processor = hardware.resources.index(hardware.processor)
        names = list(itertools.combinations(hardware.resources, 2))
        if _get_traffic_class(hardware, hardware.processor) != "device":
            names.append((hardware.processor, hardware.processor))
        self._pairs = []
        for pair in names:
            client, server = sorted(pair, key=lambda name: name != hardware.processor)
            rates, limits = (
                problem.requests.get_column("_".join([prefix, *pair]), default=None)
                for prefix in ("traffic", "latency")
            )
            if client == hardware.processor or rates is not None or limits is not None:
                indices = hardware.resources.index(client), hardware.resources.index(server)
                traffic_class = _get_traffic_class(hardware, server)
                self._pairs.append(_ResourcePair(*indices, traffic_class, rates, limits))

    def iter_accesses(self, requests: Mapping[int, Amounts]) -> Iterator[Demand]:
        """Yield the accesses of `requests`, for each pair of resources and of their nodes.

        The processor is the client of every other resource. Two other resources communicate only if
        the request specifies traffic or latency between them. A pooled resource's rate is split in
        proportion to its amounts. If the hardware has no processor, the primary node is also the
        client of the first resource.
        """
        for pair, (row, amounts) in itertools.product(self._pairs, requests.items()):
            rate_bps = None if pair.rates_bps is None else pair.rates_bps[row]
            limit_ps = None if pair.limits_ps is None else pair.limits_ps[row]
            if rate_bps is None and pair.client != self._processor and limit_ps is None:
                continue
            rate_bps = self._default_rate_bps if rate_bps is None else rate_bps
            clients, servers = (_list_fractions(amounts, each) for each in pair[:2])
            if pair.client == pair.server:
                clients = [(node, 1.0) for node, _ in clients[:1]]
            for (src, src_fraction), (dst, dst_fraction) in itertools.product(clients, servers):
                if src != dst:
                    resource, fraction = self._resources[pair.server], src_fraction * dst_fraction
                    yield Demand(
                        row, pair.traffic_class, resource, src, dst, rate_bps * fraction, limit_ps
                    )

    def iter_group_messages(self, requests: Mapping[int, Amounts]) -> Iterator[Demand]:
        """Yield a ring for each group, in which each of its `requests` sends to the next."""
        rings: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for row, amounts in sorted(requests.items()):
            if amounts and (group := self._groups[row]) is not None:
                _, node = min(amounts, key=lambda location: location[0] != self._processor)
                rings[group].append((row, node))
        for ring in rings.values():
            for (row, src), (_, dst) in itertools.pairwise([*ring, ring[0]]):
                if src != dst:
                    yield Demand(row, "group", None, src, dst, self._default_rate_bps, None)


class TrafficSnapshot:
    """The traffic of the requests that are running at `time_s`. Replicas have none."""

    def __init__(self, report: AllocationReport, time_s: float) -> None:
        self.report, self.problem, self.time_s = report, report.problem, time_s
        requests, is_active = (
            report.allocation.assignments["request"],
            report.get_active_mask(time_s),
        )
        rows = np.sort(requests[is_active]).astype(np.int64)
        # Resource names are user-defined, and could collide with the added column.
        table = report.requests.drop(report.hardware.resources)
        self.running_requests = table[rows].with_columns(row=rows)
        """The running requests, with their index in the additional column `row`."""
        grants = np.flatnonzero(is_active[report.assignment] & ~report.is_replica)
        columns = report.resource[grants], report.node[grants], report.amount[grants]
        self._amounts: dict[int, dict[tuple[int, int], float]] = defaultdict(
            lambda: defaultdict(float)
        )
        for row, resource, node, amount in zip(
            *(column.tolist() for column in (requests[report.assignment[grants]], *columns)),
            strict=True,
        ):
            self._amounts[row][resource, node] += amount

    def find_node(self, row: int, resource: str) -> int | None:
        """Return the first node that supplies `resource` to request `row`, if that is running."""
        index = self.problem.hardware.resources.index(resource)
        return next((node for each, node in self._amounts.get(row, ()) if each == index), None)

    def list_accesses(self, default_rate_bps: float) -> list[Demand]:
        return list(TrafficModel(self.problem, default_rate_bps).iter_accesses(self._amounts))

    def list_group_pairs(self) -> pl.DataFrame:
        """Return the `row`, `src` and `dst` of each sender in a group."""
        messages = TrafficModel(self.problem, 0).iter_group_messages(self._amounts)
        return tabulate_demands(messages).select("row", "src", "dst").sort("row")

    def list_migrations(self) -> pl.DataFrame:
        """Return the `amount` of memory that the latest migrations copy between each node pair."""
        hardware, start_s = self.report.hardware, pl.col("start_s")
        copies = list_copies(self.report.allocation).filter(
            pl.col("resource").is_in(hardware.memory_resources or [hardware.processor]),
            pl.col("row").is_in(self.running_requests["row"].implode()),
            pl.col("src").is_not_null(),
            start_s <= self.time_s,
        )
        return copies.filter(start_s == start_s.max()).select("row", "src", "dst", "amount")


def tabulate_demands(demands: Iterable[Demand]) -> pl.DataFrame:
    return pl.DataFrame(list(map(tuple, demands)), DEMAND_SCHEMA, orient="row")


def find_peak_migration_time_s(report: AllocationReport) -> float | None:
    """Return the earliest time with the maximum number of migrations, or None if there are none."""
    start_times_s = [migration.start_s for migration in report.allocation.migrations]
    times, counts = np.unique(start_times_s, return_counts=True)
    return float(times[counts.argmax()]) if len(times) else None


def _get_traffic_class(hardware: Hardware, resource: str) -> str:
    if resource in hardware.memory_resources:
        return "memory"
    return "storage" if resource in hardware.storage_resources else "device"


def _list_fractions(amounts: Amounts, resource: int) -> list[tuple[int, float]]:
    """Return each node that supplies `resource`, with its fraction of the total."""
    supplies = [(node, amount) for (index, node), amount in amounts.items() if index == resource]
    total = sum(amount for _, amount in supplies)
    return [(node, amount / total) for node, amount in supplies]
