"""Keep the streams on the packet engine equal to the traffic of the requests that are served."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.model import Problem
from rascnet.allocation.reliability.holdings import Holdings
from rascnet.allocation.traffic import Demand, TrafficModel
from rascnet.jit import as_array
from rascnet.placement.offered_traffic import WireParameters
from rascnet.placement.timeline.kernels import NO_REPLICA
from rascnet.placement.timeline.network import StreamSpec, TimelineNetwork
from rascnet.placement.timeline.recorder import LatencyRecorder, Series
from rascnet.scenario.config import Scenario


@dataclass
class _Handover:
    """What the stopped streams of a series pass to its next streams."""

    retry_start_ps: list[int] = field(default_factory=list)
    backlog_ps: int = 0


class Tenants:
    def __init__(
        self,
        problem: Problem,
        wire: WireParameters,
        scenario: Scenario,
        network: TimelineNetwork,
        recorder: LatencyRecorder,
    ) -> None:
        self._problem, self._models = problem, wire.build_operation_models(problem, scenario)
        self._traffic = TrafficModel(problem, wire.get_unstated_bps(problem))
        self._groups, self._tiers = problem.requests["group"], problem.requests["tier"]
        self._network, self._recorder = network, recorder
        self._served: dict[int, Holdings] = {}
        """By request, the grants that currently serve it."""
        self._group_members: dict[object, set[int]] = defaultdict(set)
        self.streams: dict[int, dict[StreamSpec, int]] = defaultdict(dict)
        """By request, the index of each running stream."""
        self._handovers: dict[Series, _Handover] = {}
        """The series of the suspended requests."""
        self.retried_counts, self.aborted_counts = Counter[Series](), Counter[Series]()

    def update_requests(
        self, changes: Mapping[int, Holdings | None], suspended: Collection[int], now_ps: int
    ) -> None:
        """Serve each request in `changes` from its new grants, or not at all if they are None.

        The stalled operations of a request in `suspended` wait until it is served again.
        """
        requests = self._apply_changes(changes)
        expected = dict.fromkeys(self._list_streams(requests & self._served.keys()))
        for request in sorted(requests):
            for spec, index in list(self.streams[request].items()):
                is_replaced = request in changes and self._network.streams["is_broken"][index]
                if is_replaced or spec not in expected:
                    self._stop_stream(spec, now_ps)
        new_specs = [spec for spec in expected if spec not in self.streams[spec.demand.row]]
        self._recorder.reserve_series(len(new_specs))
        for spec in new_specs:
            self._start_stream(spec, now_ps)
        for series in list(self._handovers):
            if series.request in requests and series.request not in suspended:
                self.aborted_counts[series] += len(self._handovers.pop(series).retry_start_ps)

    def break_streams(
        self, has_failed: Callable[[int, int], bool], is_cut_off: Callable[[int, int, int], bool]
    ) -> set[int]:
        """Break each stream for which `has_failed(request, node)` is True at an end, or for which
        `is_cut_off(request, client, server)` is True. Return the requests of those streams.
        """
        requests, records = set(), self._network.streams
        for spec, index in self.iter_streams():
            request, src, dst = spec.demand.row, spec.demand.src, spec.demand.dst
            has_client_failed = has_failed(request, src)
            if has_client_failed or any(
                has_failed(request, server) or is_cut_off(request, src, server)
                for server in {dst, spec.replica} - {NO_REPLICA}
            ):
                records["is_broken"][index] = True
                records["is_stopped"][index] |= has_client_failed
                requests.add(request)
        return requests

    def iter_streams(self) -> Iterator[tuple[StreamSpec, int]]:
        for streams in self.streams.values():
            yield from streams.items()

    def list_active_series(self) -> NDArray[np.int64]:
        """Return the indices of the series that have a running stream or are suspended."""
        indices = [index for _, index in self.iter_streams()]
        running = as_array(self._network.rpc.clients)["class_index"][indices]
        waiting = [self._recorder.series_indices[series] for series in self._handovers]
        return np.append(running, waiting).astype(np.int64)

    def count_unfinished(self, now_ps: int) -> NDArray[np.int64]:
        """Return, by series, the operations in progress plus the expected number in the backlog."""
        streams = self._network.streams
        clients = as_array(self._network.rpc.clients)[: len(streams)]
        backlog_ps = (now_ps - streams["next_arrival_ps"]).clip(0) * ~streams["is_stopped"]
        counts = (
            clients["outstanding"] + streams["retry_count"] + backlog_ps / clients["mean_gap_ps"]
        )
        totals = np.bincount(clients["class_index"], counts, len(self._recorder.series_indices))
        for series, handover in self._handovers.items():
            totals[self._recorder.series_indices[series]] += len(handover.retry_start_ps)
        return totals.round().astype(np.int64)

    def _apply_changes(self, changes: Mapping[int, Holdings | None]) -> set[int]:
        """Return the requests in `changes` and the members of their groups, whose rings change."""
        groups = [self._groups[request] for request in changes]
        for (request, holdings), group in zip(changes.items(), groups, strict=True):
            if holdings:
                self._served[request] = holdings
                self._group_members[group].add(request)
            else:
                self._served.pop(request, None)
                self._group_members[group].discard(request)
        return set(changes).union(*(self._group_members[name] for name in set(groups) - {None}))

    def _list_streams(self, requests: Iterable[int]) -> Iterator[StreamSpec]:
        amounts = {request: self._served[request].amounts for request in sorted(requests)}
        totals: dict[Demand, float] = defaultdict(float)
        for demand in (
            *self._traffic.iter_accesses(amounts),
            *self._traffic.iter_group_messages(amounts),
        ):
            totals[demand._replace(rate_bps=0, limit_ps=None)] += demand.rate_bps
        for demand, rate_bps in totals.items():
            if rate_bps:
                model, replica = self._models[demand.traffic_class], self._find_replica(demand)
                yield StreamSpec(demand._replace(rate_bps=rate_bps), model, replica)

    def _find_replica(self, demand: Demand) -> int:
        for resource, node in self._served[demand.row].replica_nodes.items():
            if self._problem.hardware.resources[resource] == demand.resource and node != demand.src:
                return node
        return NO_REPLICA

    def _stop_stream(self, spec: StreamSpec, now_ps: int) -> None:
        """Stop the stream of `spec`. Its operations are retried, unless its client has failed."""
        index, series = self.streams[spec.demand.row].pop(spec), Series(*spec.demand[:2])
        stream, handover = (
            self._network.streams[index],
            self._handovers.setdefault(series, _Handover()),
        )
        if stream["is_stopped"]:
            self.aborted_counts[series] += len(self._network.stop_stream(index))
        else:
            handover.retry_start_ps += self._network.stop_stream(index)
            handover.backlog_ps = max(handover.backlog_ps, now_ps - stream["next_arrival_ps"])

    def _start_stream(self, spec: StreamSpec, now_ps: int) -> None:
        series = Series(*spec.demand[:2])
        handover = self._handovers.get(series, _Handover())
        retries, handover.retry_start_ps = sorted(handover.retry_start_ps), []
        self.retried_counts[series] += len(retries)
        priority = self._tiers[spec.demand.row] - 1
        series_index = self._recorder.get_series_index(series)
        self.streams[spec.demand.row][spec] = self._network.add_stream(
            spec, series_index, priority, now_ps, handover.backlog_ps, retries
        )
