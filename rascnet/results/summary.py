"""The types of a run's summary. At run time each is a plain dict, as saved in summary.json."""

from typing import Any, TypedDict

TimeStatistics = dict[str, float | None]
"""Nanoseconds by statistic, such as `p99`. None if the value depends on an unfinished flow."""


class FlowSummary(TypedDict):
    flows: int
    finished: int
    unfinished: int
    failed: int
    fct_ns: TimeStatistics
    fct_at_least_ns: TimeStatistics
    """Lower bounds, in which each running flow ends with the run."""
    slowdown: dict[str, float | None]
    completion_ns: float | None


class RunWarning(TypedDict):
    """A reason to distrust a result."""

    code: str
    message: str
    """The evidence, and the option to change."""


class PacketSummary(TypedDict):
    mean_hops: float | None
    packet_latency_ns: TimeStatistics


class LinkEventSummary(TypedDict):
    marks: int
    trims: int
    paused_ns: float


class OptionalSummary(TypedDict, total=False):
    # With open-loop traffic. Loads are payload, in link rates per sending host.
    size_mean_bytes: float
    offered_load: float | None
    generated_load: float | None
    delivered_load: float | None
    throughput_limit: float | None
    saturated: bool | None
    # With clients.
    operations: int
    unfinished_operations: int
    failed_clients: int
    # With task graphs.
    ranks: int
    # From `run_scenario`.
    engine: str
    ports: dict[str, Any] | None
    threads: int
    partitions: int
    single_partition_reason: str | None
    samples: dict[str, Any]
    trace: dict[str, bool]
    statistics: list[dict[str, Any]]
    # From `Fabric.result`.
    simpy_calls: int
    # From `Result.load`.
    fingerprint: str


class RunSummary(FlowSummary, PacketSummary, LinkEventSummary, OptionalSummary):
    """`Result.summary`. Results that were saved in format 1 lack some of the required keys."""

    format: int
    topology: str
    stack: str
    seed: int
    partial: bool
    cause: str | None
    flow_stack: str | None
    drops: int
    retransmits: int
    timeouts: int
    peak_queue_packets: int
    reorder_packets: dict[str, Any]
    packet_hops: int
    simulated_ns: float
    utilisation_interval_ns: dict[str, float]
    engine_seconds: float
    view: str | None
    stacks: dict[str, dict[str, Any]]
    classes: dict[str, dict[str, Any]]
    notes: list[str]
    warnings: list[RunWarning]
    rascnet_version: str
