"""Time series of queue depths and flow rates, read while the engine is paused."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.jit import as_array
from rascnet.rpc.records import RpcState
from rascnet.scenario.builder import ResolvedScenario
from rascnet.scenario.raw_results import Samples
from rascnet.scenario.simulator import Simulator
from rascnet.scenario.window import find_first_start_ps

MAX_SAMPLES = 5000
MAX_CELLS = 1 << 25
"""The maximum product of the sample count and the link count."""
MAX_COLUMNS = 64
"""The maximum number of links, and of flows, that have a column of their own."""


def count_delivered_bytes(resolved: ResolvedScenario, records: NDArray[Any]) -> NDArray[np.float64]:
    """Return the delivered payload of each `Flow` record, assuming that packets arrive in order."""
    payload_bytes = float(resolved.scenario.payload_bytes)
    return np.asarray(np.minimum(records["delivered_packets"] * payload_bytes, records["bytes"]))


def count_max_samples(resolved: ResolvedScenario) -> int:
    """Return the even number of samples at which a probe discards half of them."""
    link_count = len(resolved.topology.rate_bps)
    return max(min(MAX_SAMPLES, MAX_CELLS // max(link_count, 1)) // 2 * 2, 2)


class QueueReader:
    def __init__(self, resolved: ResolvedScenario, simulator: Simulator) -> None:
        self._simulator = simulator
        self._packet_ps = np.ceil(resolved.scenario.mtu_bytes * 8e12 / resolved.topology.rate_bps)

    def read_depths(self, now_ps: int) -> NDArray[np.float64]:
        """Return each link's backlog in MTU-sized packets, with the rest of the one in service."""
        occupancy_ps = self._simulator.get_occupancy_ps(now_ps)
        assert occupancy_ps is not None
        return np.asarray(occupancy_ps[self._simulator.routes.port_of_link] / self._packet_ps)


class Sampler:
    """A periodic probe that drops every other sample and doubles its interval at the limit."""

    def __init__(
        self, resolved: ResolvedScenario, simulator: Simulator, rpc_state: RpcState | None
    ) -> None:
        self._resolved, self._simulator, self._rpc_state = resolved, simulator, rpc_state
        self._interval_ps = resolved.scenario.sample_ps
        first_start_ps = find_first_start_ps(simulator.flows)
        self._origin_ps = first_start_ps - first_start_ps % self._interval_ps
        self._max_samples = count_max_samples(resolved)
        self._reader = QueueReader(resolved, simulator)
        rows = np.argsort(-self._get_total_sizes(), kind="stable")
        self._sampled_rows = rows[~resolved.flows.is_rank[rows]][:MAX_COLUMNS]
        self.has_queues = simulator.get_occupancy_ps(0) is not None
        self._queue_depths: list[NDArray[np.float32]] = []
        self._delivered_bytes: list[NDArray[np.float64]] = []

    @property
    def due_ps(self) -> int:
        return self._origin_ps + (len(self._delivered_bytes) + 1) * self._interval_ps

    def record_sample(self) -> None:
        if self.has_queues:
            self._queue_depths.append(self._reader.read_depths(self.due_ps).astype(np.float32))
        self._delivered_bytes.append(self._count_bytes())
        if len(self._delivered_bytes) == self._max_samples:
            del self._queue_depths[::2], self._delivered_bytes[::2]
            self._interval_ps *= 2

    def build_tables(self) -> Samples:
        """Return one row per sample: depths in packets, and mean rates in Gb/s per interval."""
        sample_count, interval_ps = len(self._delivered_bytes), self._interval_ps
        times_ps = self._origin_ps + np.arange(1.0, sample_count + 1) * interval_ps
        times = {"time_ns": times_ps / 1000}
        delivered = np.reshape(self._delivered_bytes, (sample_count, 1 + len(self._sampled_rows)))
        rates_gbps = np.diff(delivered, axis=0, prepend=0) * 8000.0 / interval_ps
        flow_ids = self._resolved.flows.table["id"][self._sampled_rows]
        names = ["all", *(f"flow {flow_id}" for flow_id in flow_ids)]
        tables = {"rates": pl.DataFrame(times | dict(zip(names, rates_gbps.T, strict=True)))}
        if self.has_queues:
            tables["queues"] = pl.DataFrame(times | self._build_queue_columns(sample_count))
        rounded = {name: table.with_columns(pl.all().round(4)) for name, table in tables.items()}
        return Samples(rounded, interval_ps)

    def _get_total_sizes(self) -> NDArray[np.float64]:
        """Return the size of each flow. A client's size is the sum over its operations."""
        sizes: NDArray[np.float64] = self._simulator.flows["bytes"].astype(float)
        if self._rpc_state:
            clients = as_array(self._rpc_state.clients)
            sizes[clients["flow"]] *= clients["remaining"]
        return sizes

    def _count_bytes(self) -> NDArray[np.float64]:
        """Return the payload delivered so far: the total, then each sampled flow's or client's."""
        records = self._simulator.get_flow_progress()[self._sampled_rows]
        total_bytes = self._simulator.delivered_bytes
        flow_bytes = count_delivered_bytes(self._resolved, records)
        if self._rpc_state:
            completed_bytes = as_array(self._rpc_state.clients)["completed_bytes"]
            is_client = self._resolved.flows.is_rpc_client[self._sampled_rows]
            flow_bytes[is_client] = completed_bytes[records["client_index"][is_client]]
            total_bytes += completed_bytes.sum()
        return np.append(total_bytes, flow_bytes)

    def _build_queue_columns(self, sample_count: int) -> dict[str, NDArray[Any]]:
        topology, link_count = self._resolved.topology, len(self._resolved.topology.rate_bps)
        depths = np.reshape(self._queue_depths[:sample_count], (sample_count, link_count))
        columns = {
            "deepest": depths.max(axis=1, initial=0),
            "mean": depths.sum(axis=1) / link_count,
        }
        peaks, name_counts = depths.max(axis=0, initial=0), Counter[str]()
        for link in np.argsort(-peaks, kind="stable")[: min(MAX_COLUMNS, np.sum(peaks > 0))]:
            src, dst = topology.ids[[topology.link_src[link], topology.link_dst[link]]]
            name = f"link {src}>{dst}"
            name_counts[name] += 1
            suffix = f" ({name_counts[name]})" if name_counts[name] > 1 else ""
            columns[name + suffix] = depths[:, link]
        return {name: column.astype(float) for name, column in columns.items()}
