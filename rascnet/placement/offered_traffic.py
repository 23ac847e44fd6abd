"""Convert the traffic between a placement's nodes to a client table and a flow table."""

import math
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rascnet.allocation.model import Problem, create_stream_rng, format_unused_notes
from rascnet.allocation.traffic import TrafficSnapshot, tabulate_demands
from rascnet.engine.records import CONTROL_BYTES
from rascnet.errors import InputError
from rascnet.scenario.config import Scenario
from rascnet.specs import Parameters, option
from rascnet.units import MAX_SIZE_BYTES, BitsPerSecond, Bytes, Picoseconds
from rascnet.workload.model import check_count
from rascnet.workload.rpc.base import MAX_OUTSTANDING, OperationSize

MAX_OPERATIONS = 10**10
_MIN_OUTSTANDING, _RTT_HOP_COUNT, _QUEUEING_PS = 16, 40, 10**7
"""A client's `outstanding` covers the operations that it issues in a conservative RTT estimate."""
_CLASSES_BY_PARAMETER = {
    "line": ("memory",),
    "memory_latency": ("memory",),
    "block": ("storage", "device"),
    "storage_latency": ("storage",),
    "message": ("group",),
}
_CLIENT_SCHEMA: dict[str, Any] = {
    "size": pl.Int64,
    "service_ps": pl.Int64,
    "iops": pl.Float64,
    "outstanding": pl.Int64,
}


class OperationModel(NamedTuple):
    size_bytes: int
    service_ps: int
    reads: float
    wire_bits: float
    """The mean number of bits that one operation sends from the client to the server."""
    rtt_ps: float

    def compute_load(self, rate_bps: float) -> tuple[float, int]:
        """Return the IOPS that offer `rate_bps`, and the limit on outstanding operations."""
        iops = rate_bps / self.wire_bits
        return iops, int(min(_MIN_OUTSTANDING + iops * self.rtt_ps / 1e12, MAX_OUTSTANDING))


class WireParameters(Parameters):
    """The traffic model of the running requests: the parameters of `--wire`."""

    duration: Picoseconds = option(
        "1ms", "Time for which the requests offer traffic", ge=1, le=10**14
    )
    unstated: BitsPerSecond | None = option(
        None, "Rate of groups and of requests that specify none; by default, 2% of a host's link"
    )
    line: OperationSize = option("64B", "Size of a memory access")
    block: OperationSize = option("4KiB", "Size of an access to storage or another resource")
    message: OperationSize = option("16KiB", "Size of a message between requests of a group")
    memory_latency: Picoseconds = option("80ns", "Service time of a memory access")
    storage_latency: Picoseconds = option("80us", "Service time of a storage access")
    migration: Bytes = option(0, "Bytes that a migration copies per unit of memory")

    def build_operation_models(
        self, problem: Problem, scenario: Scenario
    ) -> dict[str, OperationModel]:
        """Return the model of each traffic class.

        Half of the accesses are reads, so both directions carry the rate, including headers.
        A group's messages are all writes, and carry it in one direction.
        """
        max_latency_ps = float(problem.hardware.topology.latency_ps.max(initial=0))
        max_latency_ps += scenario.max_node_latency_ps
        models = {}
        for name, size_bytes, service_ps, reads in (
            ("memory", self.line, self.memory_latency, 0.5),
            ("storage", self.block, self.storage_latency, 0.5),
            ("device", self.block, 0, 0.5),
            ("group", self.message, 0, 0.0),
        ):
            packet_count = math.ceil(size_bytes / scenario.payload_bytes)
            write_bytes = size_bytes + packet_count * scenario.header_bytes
            wire_bits = 8 * ((1 - reads) * write_bytes + reads * CONTROL_BYTES)
            rtt_ps = service_ps + _RTT_HOP_COUNT * max_latency_ps + _QUEUEING_PS
            models[name] = OperationModel(size_bytes, service_ps, reads, wire_bits, rtt_ps)
        return models

    def build_client_table(self, traffic: TrafficSnapshot, scenario: Scenario) -> pl.DataFrame:
        """Return one client per remote access in `traffic`, with its size, IOPS and window."""
        models = self.build_operation_models(traffic.problem, scenario)
        accesses = traffic.list_accesses(self.get_unstated_bps(traffic.problem))
        settings = [
            (
                *models[access.traffic_class][:2],
                *models[access.traffic_class].compute_load(access.rate_bps),
            )
            for access in accesses
        ]
        table = tabulate_demands(accesses).hstack(
            pl.DataFrame(settings, _CLIENT_SCHEMA, orient="row")
        )
        check_operation_count(float(table["iops"].sum()), self.duration, "Decrease duration")
        return table

    def build_flow_table(self, traffic: TrafficSnapshot, scenario: Scenario) -> pl.DataFrame:
        """Return the group and migration flows in `traffic`.

        The columns are `row`, `src`, `dst`, `bytes`, `start_ps` and `class`.
        """
        tables = {"group": self._build_group_messages(traffic, scenario)}
        if self.migration:
            size = (pl.col("amount") * self.migration).round().clip(1, MAX_SIZE_BYTES)
            tables["migration"] = traffic.list_migrations().with_columns(bytes=size, start_ps=0)
        return pl.concat(
            table.select(
                pl.col("row", "src", "dst", "bytes", "start_ps").cast(pl.Int64),
                pl.lit(name).alias("class"),
            )
            for name, table in tables.items()
        )

    def _build_group_messages(self, traffic: TrafficSnapshot, scenario: Scenario) -> pl.DataFrame:
        """Return periodic messages around each group's ring, with a random phase per sender."""
        ring, rng = traffic.list_group_pairs(), create_stream_rng(scenario.seed, "traffic")
        wire_bits = self.build_operation_models(traffic.problem, scenario)["group"].wire_bits
        interval_ps = 1e12 * wire_bits / self.get_unstated_bps(traffic.problem)
        phases = rng.random(len(traffic.report.requests))[ring["row"].to_numpy()]
        counts = np.ceil(self.duration / interval_ps - phases)
        check_count(counts.sum(), "group messages")
        sender = np.repeat(np.arange(len(ring)), counts.astype(np.int64))
        sequence_number = np.arange(len(sender)) - np.searchsorted(sender, sender)
        start_ps = interval_ps * (phases[sender] + sequence_number)
        return ring[sender].with_columns(bytes=self.message, start_ps=start_ps)

    def list_unused_notes(self, traffic: TrafficSnapshot, classes: Set[str]) -> list[str]:
        """Return notes for the parameters that `traffic`, which has `classes`, does not use."""
        notes, has_rates = self.list_unused_class_notes(classes), classes and "group" not in classes
        if has_rates and traffic.list_accesses(1) == traffic.list_accesses(2):
            reason = "every request with remote traffic specifies its rate"
            notes += format_unused_notes("wire", self, {"unstated": reason})
        return notes

    def list_unused_class_notes(self, classes: Set[str]) -> list[str]:
        """Return notes for the parameters that none of the simulated traffic `classes` uses."""
        if not classes:
            return []  # A separate note reports that nothing crossed the fabric.
        reasons = {
            name: f"there is no {' or '.join(used_by)} traffic"
            for name, used_by in _CLASSES_BY_PARAMETER.items()
            if classes.isdisjoint(used_by)
        }
        return format_unused_notes("wire", self, reasons)

    def get_unstated_bps(self, problem: Problem) -> float:
        return self.unstated or problem.hardware.default_traffic_bps


def check_operation_count(iops: float, duration_ps: int, remedy: str) -> None:
    if (count := iops * duration_ps / 1e12) > MAX_OPERATIONS:
        raise InputError(
            f"the access count of {count:.3g} exceeds the maximum of {MAX_OPERATIONS:,}. {remedy}"
        )
