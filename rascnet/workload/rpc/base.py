"""Options and client tables shared by all RPC workloads."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, NoReturn, Self

import numpy as np
import polars as pl
import pydantic
from numpy.typing import NDArray

from rascnet.errors import InputError, add_error_context
from rascnet.specs import option
from rascnet.topology.naming import select_hosts
from rascnet.units import MAX_TIME_PS, BitsPerSecond, Bytes, Fraction, Picoseconds
from rascnet.workload.base import Workload, WorkloadContext
from rascnet.workload.model import MAX_OPERATION_BYTES, UNLIMITED_OPERATIONS, Clients, Flows

MAX_OUTSTANDING = 1 << 16
_MAX_OPERATIONS = 10**12
_MAX_REPLICAS = 8
_DEFAULT_OPERATIONS = 1000
_OPEN_LOOP_OUTSTANDING = 64
_EXCLUSIVE_OPTIONS = (("rate", "iops"), ("rate", "think"), ("iops", "think"))

OperationSize = Annotated[Bytes, pydantic.Field(ge=1, le=MAX_OPERATION_BYTES)]
Outstanding = Annotated[int, pydantic.Field(ge=1, le=MAX_OUTSTANDING)]
Parallelism = Annotated[int, pydantic.Field(ge=0, le=MAX_OUTSTANDING)]

CLIENT_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("size", "outstanding", "operations", "duration", "think", "rate"), pl.Int64),
    **dict.fromkeys(("service", "write_service", "parallelism", "bandwidth"), pl.Int64),
    **dict.fromkeys(("interleave", "replicas", "timeout", "local_latency"), pl.Int64),
    **dict.fromkeys(("reads", "iops", "local", "service_cv"), pl.Float64),
}
"""The options that may differ from client to client."""


class RpcWorkload(Workload):
    """Base class for workloads in which clients send requests and servers send responses."""

    outstanding: Outstanding | None = option(
        None, "Maximum concurrent operations per client; by default 1, or 64 in an open loop"
    )
    operations: int | None = option(
        None,
        "Operations per client, including local ones; by default, 1,000 remote or the whole trace",
        ge=0,
        le=_MAX_OPERATIONS,
    )
    duration: Picoseconds | None = option(None, "Period during which clients start operations")
    think: Picoseconds = option("0s", "Think time between consecutive operations of one slot")
    service: Picoseconds = option("80ns", "Service time of an operation at a server")
    write_service: Picoseconds | None = option(None, "Service time of a write; by default, service")
    service_cv: float = option(
        0,
        "Standard deviation of the service time over its mean. Above 0, the time is log-normal",
        ge=0,
        le=100,
    )
    parallelism: Parallelism = option(1, "Concurrent operations per server; 0 is unlimited")
    bandwidth: BitsPerSecond | None = option(None, "Bandwidth of a server; by default, unlimited")
    interleave: Bytes = option(0, "Stripe size across the servers; 0 selects servers at random")
    replicas: int = option(1, "Number of servers that receive each write", ge=1, le=_MAX_REPLICAS)
    timeout: Picoseconds = option(
        "100us",
        "Retransmission timeout of datagrams. Connections use their transport's timeout",
        ge=1,
        le=10**15,
    )
    local_latency: Picoseconds = option("80ns", "Local access latency, the baseline for slowdown")

    def fill_settings(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with missing CLIENT_SETTINGS columns and nulls filled from the options."""
        values = {
            key: pl.lit(getattr(self, key, None), dtype) for key, dtype in CLIENT_SETTINGS.items()
        }
        return rows.with_columns(
            (pl.col(key).fill_null(value) if key in rows.columns else value).alias(key)
            for key, value in values.items()
        )


class SyntheticRpcWorkload(RpcWorkload):
    """An RPC workload whose operations are sampled at random."""

    size: OperationSize = option("64B", "Data size of each operation")
    reads: Fraction = option(1, "Fraction of operations that are reads")
    rate: BitsPerSecond | None = option(None, "Open-loop offered data rate per client")
    iops: float | None = option(None, "Open-loop operations per second per client", ge=1e-3)
    local: Fraction = option(0, "Fraction of accesses that local memory serves")

    @pydantic.model_validator(mode="after")
    def _check_exclusive_options(self) -> Self:
        for first, second in _EXCLUSIVE_OPTIONS:
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"specify either {first}= or {second}=, not both")
        return self


class ServerPoolWorkload(RpcWorkload):
    """An RPC workload in which all clients share one pool of servers."""

    clients: str | None = option(
        None, "Client hosts, as 0+3+8-15 or 25%; by default, all non-servers"
    )
    servers: str | None = option(
        None, "Server hosts, as 0+3+8-15 or 25%; by default, all non-clients"
    )

    def select_endpoints(
        self, context: WorkloadContext, **selected: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the (clients, servers) host arrays. `selected` contains the roles already fixed.

        Explicit lists are resolved before percentages, so that a percentage can avoid their hosts.
        """
        context.require_two_hosts()
        texts = {key: getattr(self, key) for key in ("servers", "clients") if key not in selected}
        free_hosts = np.setdiff1d(
            context.hosts, np.concatenate([context.hosts[:0], *selected.values()])
        )
        for key in sorted(texts, key=lambda key: (not texts[key], "%" in (texts[key] or ""))):
            with add_error_context(key):
                selected[key] = _select_role_hosts(context, texts[key], free_hosts)
            free_hosts = np.setdiff1d(free_hosts, selected[key])
        return selected["clients"], selected["servers"]

    def build_pool_flows(
        self,
        context: WorkloadContext,
        clients: NDArray[np.int64],
        servers: NDArray[np.int64],
        **columns: Any,
    ) -> Flows:
        server_indices = np.full(context.topology.host_count, len(servers))
        server_indices[servers] = np.arange(len(servers))
        rows = pl.DataFrame({"src": clients, "own_member": server_indices[clients], **columns})
        rows = self.fill_settings(rows).with_columns(first_member=0, members=len(servers))
        devices = self.fill_settings(pl.DataFrame({"node": servers}))

        def reject_row(row: int, message: str) -> NoReturn:
            raise InputError(f"client {context.topology.ids[clients[row]]}: {message}")

        return build_client_flows(rows, np.arange(len(servers)), devices, reject_row)


def _select_role_hosts(
    context: WorkloadContext, text: str | None, free_hosts: NDArray[np.int64]
) -> NDArray[np.int64]:
    if not text:
        return free_hosts if len(free_hosts) else context.hosts
    hosts = select_hosts(context.topology, text, context.rng)
    if "%" in text:
        count = -(-len(hosts) * len(context.hosts) // context.topology.host_count)
        order = np.append(
            *map(context.rng.permutation, (free_hosts, np.setdiff1d(context.hosts, free_hosts)))
        )
        return np.sort(order[:count])
    if len(excluded := np.setdiff1d(hosts, context.hosts)):
        raise InputError(f"host {context.topology.ids[excluded[0]]} is not in hosts=. Add it there")
    return hosts


def build_client_flows(
    rows: pl.DataFrame,
    members: NDArray[np.int64],
    devices: pl.DataFrame,
    reject_row: Callable[[int, str], NoReturn],
) -> Flows:
    """Return one flow row per client in `rows`. `reject_row` raises the error for an invalid row.

    `rows` has CLIENT_SETTINGS, `src`, and the range of `members` that lists each client's servers:
    `first_member`, `members` and `own_member`. `members` contains row indices into `devices`.
    """
    trace_defaults = {"first_access": -1, "accesses": 0, "period_ps": 0, "timed": False}
    rows = rows.with_columns(
        **{key: value for key, value in trace_defaults.items() if key not in rows}
    )
    for message, condition in _build_error_conditions().items():
        if len(invalid_rows := rows.select(condition).to_series().arg_true()):
            reject_row(invalid_rows[0], message)
    first_remote = rows["first_member"] + (rows["own_member"] == 0)
    flows = Flows.of(
        src=rows["src"],
        dst=devices["node"].gather(members[first_remote.to_numpy()]),
        bytes=rows["size"],
        is_client=True,
    )
    servers = devices.select(
        "node", units="parallelism", byte_ps=(8e12 / pl.col("bandwidth")).fill_null(0)
    )
    return replace(flows, clients=(Clients(_build_client_records(rows), members, servers),))


def _build_error_conditions() -> dict[str, pl.Expr]:
    remote_count = pl.col("members") - (pl.col("own_member") < pl.col("members"))
    is_open_loop = pl.any_horizontal(pl.col("rate", "iops").is_not_null())
    return {
        "servers= contains only the client itself. Add another server": remote_count == 0,
        "there are fewer servers than replicas. Add servers, or decrease replicas=": remote_count
        < pl.col("replicas"),
        "local= requires a closed loop. Remove rate= and iops=": is_open_loop
        & (pl.col("local") > 0),
        **{
            f"specify either {first}= or {second}=, not both": pl.all_horizontal(
                pl.col(first, second) > 0
            )
            for first, second in _EXCLUSIVE_OPTIONS
        },
    }


def _build_client_records(rows: pl.DataFrame) -> pl.DataFrame:
    gap_ps = pl.coalesce(8e12 * pl.col("size") / pl.col("rate"), 1e12 / pl.col("iops"), 0.0)
    is_open_loop, has_trace = (gap_ps > 0) | pl.col("timed"), pl.col("first_access") >= 0
    accesses = _DEFAULT_OPERATIONS / (1 - pl.col("local").fill_null(0) % 1)
    default_count = (
        pl.when(pl.col("duration").is_not_null() & ~(pl.col("local") == 1).fill_null(False))
        .then(UNLIMITED_OPERATIONS)
        .when(has_trace)
        .then("accesses")
        .otherwise(accesses.round().clip(0, _MAX_OPERATIONS).cast(pl.Int64))
    )
    slots = pl.when(is_open_loop).then(_OPEN_LOOP_OUTSTANDING).otherwise(1)
    return rows.select(
        *("first_member", "members", "own_member", "replicas"),
        *("first_access", "accesses", "period_ps", "timed"),
        pl.col("reads", "local").fill_null(0),
        remaining=pl.coalesce("operations", default_count),
        duration_ps=pl.col("duration").fill_null(MAX_TIME_PS),
        unused_slots=pl.coalesce("outstanding", slots),
        size_bytes="size",
        think_ps="think",
        local_ps="local_latency",
        read_ps="service",
        write_ps=pl.coalesce("write_service", "service"),
        service_sigma=(pl.col("service_cv") ** 2).log1p().sqrt(),
        timeout_ps="timeout",
        interleave_bytes="interleave",
        mean_gap_ps=pl.when(gap_ps > 0).then(gap_ps.clip(1, MAX_TIME_PS // 64)).otherwise(0.0),
    )
