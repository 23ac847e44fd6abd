"""Trace replay: assign the accesses of a trace to clients and servers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
import pydantic
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.specs import option
from rascnet.units import TimeUnit
from rascnet.workload.base import WorkloadContext
from rascnet.workload.formats.flow_table import read_host_column
from rascnet.workload.formats.traces import Trace, TraceFormat, read_trace
from rascnet.workload.model import Flows
from rascnet.workload.rpc.base import ServerPoolWorkload, SyntheticRpcWorkload

HostArray = NDArray[np.int64]
_PAGE_BYTES = 4096
_TRACE_OPTIONS = ("format", "columns", "time_unit", "timing", "speed")


class TraceReplayWorkload(ServerPoolWorkload, SyntheticRpcWorkload):
    """An RPC workload that replays a trace if the `trace` option is set."""

    trace: Path | None = option(None, "A block trace, remote-memory log or CSV file to replay")
    format: TraceFormat | None = option(
        None, "Trace format: csv, mqsim, cloudphysics, msr, alibaba or rmem; by default, detected"
    )
    columns: str | None = option(None, "CSV column mapping, as op:kind+bytes:len+time:ts")
    time_unit: TimeUnit | None = option(None, "Unit of the trace's timestamps")
    timing: Literal["recorded", "closed"] | None = option(
        None, "recorded: at the trace's timestamps, the default if it has any. closed: closed loop"
    )
    speed: float = option(1, "Speed-up factor for the trace's timestamps", ge=1e-6, le=1e12)

    _explicit_options: frozenset[str] = frozenset()
    """Names of the options that the user set explicitly, excluding those from a preset."""

    @pydantic.model_validator(mode="after")
    def _check_trace_options(self, info: pydantic.ValidationInfo) -> Self:
        self._explicit_options = frozenset((info.context or {}).get("typed", self.model_fields_set))
        for key in ("rate", "iops") if self.trace else _TRACE_OPTIONS:
            if key in self.model_fields_set:
                if self.trace:
                    raise InputError(f"{key}= cannot be combined with trace=. Use speed=")
                raise InputError(f"{key}= requires trace=")
        return self

    def replay_trace(self, context: WorkloadContext, path: Path) -> Flows:
        trace = read_trace(path, self.format, self.columns, self.size)
        host_columns = {
            end: _parse_host_column(trace.table, end, context) for end in ("client", "server")
        }
        clients, servers = self._select_trace_endpoints(
            context, host_columns["client"], host_columns["server"]
        )
        addresses, stripe_bytes = self._map_accesses_to_servers(
            trace, host_columns, clients, servers
        )
        is_timed = self.timing == "recorded" or (not self.timing and "time" in trace.table)
        self._reject_overridden_options(trace, is_timed)
        accesses = trace.accesses.with_columns(
            address=addresses,
            time_ps=trace.parse_times_ps(self.time_unit, self.speed) if is_timed else 0,
            owner=0 if host_columns["client"] is None else pl.Series(host_columns["client"]),
        ).sort("owner", "time_ps", maintain_order=True)
        parts = _partition_by_client(accesses)
        rows = parts[np.arange(len(clients)) % len(parts)].with_columns(
            timed=is_timed, interleave=stripe_bytes, local=0.0
        )
        flows = self.build_pool_flows(context, clients, servers, **rows.to_dict())
        replay_clients = replace(flows.clients[0], accesses=accesses.drop("owner"))
        table = trace.table.add_notes(self._describe_replay(trace, is_timed))
        return replace(flows, clients=(replay_clients,), notes=table.notes)

    def _describe_replay(self, trace: Trace, is_timed: bool) -> Iterator[str]:
        """Yield a message for each assumption, and each column or option that has no effect."""
        table = trace.table
        if self.local > 0:
            yield "a trace contains only remote accesses, so local= has no effect"
        if is_timed and trace.has_truncated_times:
            yield "accesses with equal integer timestamps were spread evenly over one tick"
        if self.time_unit and table.get_unit("time") not in ("", self.time_unit):
            yield f"the unit of column {table.get_header('time')} is overridden by time_unit="
        selectors = [name for name in ("server", "device", "address") if name in table.columns]
        if self.interleave and selectors == ["device", "address"]:
            selectors.reverse()
        for name in selectors[1:]:
            ignored, used = table.get_header(name), table.get_header(selectors[0])
            yield f"column {ignored} has no effect, because {used} selects the server"

    def _reject_overridden_options(self, trace: Trace, is_timed: bool) -> None:
        table, untimed = trace.table, "is not replayed at recorded times"
        overridden = {
            "reads": (True, "specifies which operations are reads"),
            "local": (self.local > 0, "contains only remote accesses"),
            "size": (trace.has_sizes, "specifies each operation's size"),
            "interleave": (
                "server" in table or "address" not in table,
                "names its servers" if "server" in table else "has no addresses",
            ),
            "think": (is_timed and self.think > 0, "sets the start times, unless timing=closed"),
            "speed": (not is_timed, untimed),
            "time_unit": (not is_timed, untimed),
        }
        for key, (applies, reason) in overridden.items():
            if applies and key in self._explicit_options:
                raise InputError(f"{table.source}: the trace {reason}. Remove {key}=")

    def _select_trace_endpoints(
        self, context: WorkloadContext, clients: HostArray | None, servers: HostArray | None
    ) -> tuple[HostArray, HostArray]:
        """Return the (clients, servers) host arrays, given the trace's columns or None.

        There is one client unless the trace or the `clients` option specifies more.
        """
        for key, column in (("clients", clients), ("servers", servers)):
            if column is not None and "%" not in (getattr(self, key) or "%"):
                raise InputError(f"the trace names its {key}. Remove {key}=")
        columns = {"clients": clients, "servers": servers}
        selected = {key: np.unique(hosts) for key, hosts in columns.items() if hosts is not None}
        if clients is None and not self.clients:
            if servers is None and self.servers:
                selected["servers"] = self.select_endpoints(context)[1]
            free_hosts = np.setdiff1d(context.hosts, selected.get("servers", []))
            selected["clients"] = (free_hosts if len(free_hosts) else context.hosts)[:1]
        return self.select_endpoints(context, **selected)

    def _map_accesses_to_servers(
        self,
        trace: Trace,
        host_columns: dict[str, HostArray | None],
        clients: HostArray,
        servers: HostArray,
    ) -> tuple[pl.Series, int]:
        """Return each access's address and the stripe size, whose quotient selects the server."""
        table, access_servers = trace.table, host_columns["server"]
        if access_servers is not None:
            access_clients = (
                clients[:1] if host_columns["client"] is None else host_columns["client"]
            )
            if (
                host_columns["client"] is None
                and len(clients) > 1
                and np.isin(clients, servers).any()
            ):
                raise InputError(
                    "clients= and the trace's server column overlap. Use other clients"
                )
            message = "client {} is its own server. Use different hosts"
            table.check_rows(
                pl.Series(access_servers != access_clients), message, table.get_text("server")
            )
            skips_client = np.isin(access_clients, servers) & (access_clients < access_servers)
            return pl.Series(servers.searchsorted(access_servers) - skips_client), 1
        if "device" in table and not (self.interleave and "address" in table):
            names = table.get_text("device", required=True)
            numbers = names.cast(pl.UInt32, strict=False)
            return (names.rank("dense") - 1 if numbers.has_nulls() else numbers).cast(pl.Int64), 1
        if "address" in table:
            return trace.accesses["address"], self.interleave or _PAGE_BYTES
        return pl.int_range(len(table), eager=True), 1


def _parse_host_column(table: Table, name: str, context: WorkloadContext) -> HostArray | None:
    if name not in table:
        return None
    numbers = read_host_column(table, name, context.topology).to_numpy()
    is_allowed = pl.Series(np.isin(numbers, context.hosts))
    table.check_rows(
        is_allowed, f"{name}: {{}} is not in hosts=. Add it there", table.get_text(name)
    )
    return numbers


def _partition_by_client(accesses: pl.DataFrame) -> pl.DataFrame:
    """Return the row range of each client in `accesses`, and the period of the trace.

    A repetition starts one mean inter-arrival time after the last access of any client.
    """
    last_ps = int(accesses["time_ps"].to_numpy().max())
    groups = accesses.with_row_index().group_by("owner", maintain_order=True)
    parts = groups.agg(first_access=pl.first("index"), accesses=pl.len(), size=pl.max("size_bytes"))
    period_ps = max(last_ps + last_ps // max(len(accesses) - 1, 1), 1)
    return parts.drop("owner").with_columns(period_ps=period_ps).cast(pl.Int64)
