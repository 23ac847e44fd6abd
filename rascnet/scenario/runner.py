"""Run a resolved scenario to completion on either engine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import RUNNING, WAITING
from rascnet.engine.records import Packet
from rascnet.errors import StallError, describe_memory_error
from rascnet.memory import MemoryReservation
from rascnet.scenario.builder import LoadedScenario, ResolvedScenario, load_packet_engine
from rascnet.scenario.clients import get_client_progress
from rascnet.scenario.probes import DeliveryProbe, LinkProbe, Probe
from rascnet.scenario.queue_lengths import QueueLengthProbe
from rascnet.scenario.raw_results import INTERRUPTED, RawResults, Samples
from rascnet.scenario.sampling import Sampler
from rascnet.scenario.simulator import Simulator
from rascnet.scenario.window import check_window_before_run
from rascnet.workload.composition import require_finite_run

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction of the run."""
_MAX_LISTED_FLOWS = 10
_RESULTS_BYTES, _RESULTS_BYTES_PER_FLOW = 100_000_000, 200


def simulate_scenario(
    resolved: ResolvedScenario, progress: ProgressCallback | None = None
) -> RawResults:
    """Load the engine for `resolved`, run it and return its counters.

    After Ctrl-C, a stall or memory exhaustion, the results are partial and `cause` is set.
    """
    require_finite_run(resolved.flows, resolved.scenario.until_ps)
    check_window_before_run(resolved)
    return Runner(resolved, *load_engine(resolved), progress).run_to_end()


def _describe_running_flows(resolved: ResolvedScenario, records: NDArray[Any]) -> str:
    ids = resolved.flows.table["id"].filter(records["state"] == RUNNING)
    omitted_count = len(ids) - _MAX_LISTED_FLOWS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"Flows under way: {', '.join(map(str, ids[:_MAX_LISTED_FLOWS])) or 'none'}{suffix}"


def load_engine(resolved: ResolvedScenario) -> tuple[LoadedScenario, Simulator]:
    if resolved.scenario.engine == "fluid":
        from rascnet.scenario.fluid_builder import load_fluid_engine  # Slow to import.

        return load_fluid_engine(resolved)
    loaded = load_packet_engine(resolved)
    return loaded, loaded.simulation


class Runner:
    """Advances a simulator through the warm-up, the measuring window and the drain phase."""

    def __init__(
        self,
        resolved: ResolvedScenario,
        loaded: LoadedScenario,
        simulator: Simulator,
        progress: ProgressCallback | None = None,
        extra_probes: Sequence[Probe] = (),
    ) -> None:
        self._resolved, self._extra_probes = resolved, extra_probes
        self._scenario, self._loaded = resolved.scenario, loaded
        self._simulator, self._progress = simulator, progress
        self._is_client, self._is_rank = resolved.flows.is_rpc_client, resolved.flows.is_rank
        self._sampler = (
            Sampler(resolved, simulator, loaded.operations) if self._scenario.sample else None
        )
        has_queues = self._sampler and self._sampler.has_queues
        self._queue_probe = QueueLengthProbe(resolved, simulator) if has_queues else None
        self._link_probe = LinkProbe(resolved, simulator)
        self._delivery_probe = DeliveryProbe(resolved, simulator)
        foreground = resolved.flows.table.filter(background=False, is_client=False)
        self._total_bytes = foreground["bytes"].to_numpy().sum(dtype=float)
        self._reservation = MemoryReservation("its results")

    def run_to_end(self) -> RawResults:
        """Run, and return the counters. After Ctrl-C, a stall or exhaustion, they are partial."""
        cause = None
        try:
            self.run()
        except KeyboardInterrupt:
            cause = INTERRUPTED
        except StallError as error:
            cause = f"{error}. {_describe_running_flows(self._resolved, self._simulator.flows)}"
        except MemoryError as error:
            cause = describe_memory_error(error)
        return self.collect_raw_results(cause)

    def run(self) -> None:
        """Run until the foreground flows end or `until` is reached. May raise `StallError`."""
        simulator, until_ps = self._simulator, self._scenario.until_ps
        window_start_ps, window_end_ps = self._scenario.window_ps
        if window_end_ps <= until_ps:
            self._advance_with_probes(window_end_ps - 1)
            flows = simulator.flows
            is_measured = (flows["start_ps"] >= window_start_ps) & ~self._is_rank | self._is_client
            has_started = flows["state"] != WAITING
            simulator.set_foreground_flows(flows["is_foreground"] & is_measured & has_started)
        self._advance_with_probes(until_ps)
        if simulator.foreground_count:
            simulator.check_for_deadlock()
            if not self._scenario.until:
                raise StallError("the run has stalled, or exceeded the time limit of 1,000,000 s")

    def collect_raw_results(self, cause: str | None) -> RawResults:
        """Return the final counters. `cause` is the reason for an early end, or None."""
        simulator, loaded = self._simulator, self._loaded
        self._reservation.release()
        has_reached_until = simulator.foreground_count and not cause
        end_ps = self._scenario.until_ps if has_reached_until else simulator.now_ps
        return RawResults(
            flows=simulator.get_flow_counts(),
            ideal_ps=loaded.ideal_ps,
            links=simulator.get_link_counts(end_ps),
            end_ps=end_ps,
            seconds=simulator.seconds,
            parameters=loaded.parameters,
            cause=cause,
            operations=loaded.operations,
            window_snapshots=self._link_probe.snapshots,
            delivery_log=self._delivery_probe.build_log(end_ps),
            layout=simulator.summarise_layout(),
            ports=simulator.summarise_ports(),
            samples=self._build_samples(),
            trace=loaded.trace.build_tables() if loaded.trace else None,
            jobs=loaded.jobs,
        )

    def _build_samples(self) -> Samples | None:
        samples = self._sampler.build_tables() if self._sampler else None
        if samples and self._queue_probe:
            return samples._replace(queue_lengths=self._queue_probe.build_table())
        return samples

    def _advance_with_probes(self, until_ps: int) -> None:
        probes: list[Probe] = [self._link_probe, self._delivery_probe, *self._extra_probes]
        probes += filter(None, (self._sampler, self._queue_probe))
        while self._simulator.foreground_count:
            probe = min(probes, key=lambda probe: probe.due_ps)
            if probe.due_ps > until_ps:
                break
            self._run_until(probe.due_ps)
            if self._simulator.foreground_count:
                probe.record_sample()
        self._run_until(until_ps)

    def _run_until(self, until_ps: int) -> None:
        while self._simulator.foreground_count and self._simulator.advance(until_ps):
            self._reservation.resize(self._estimate_results_bytes())
            if self._progress:
                self._progress(self._estimate_progress())
            self._check_jobs()
        self._check_jobs()

    def _check_jobs(self) -> None:
        if self._loaded.jobs:
            self._loaded.jobs.check_for_deadlock()

    def _estimate_results_bytes(self) -> int:
        """Return the memory needed to build the tables. Counting links copies pending events."""
        event_bytes = 3 * self._simulator.pending_event_count * Packet.dtype.itemsize
        return _RESULTS_BYTES + _RESULTS_BYTES_PER_FLOW * len(self._is_client) + event_bytes

    def _estimate_progress(self) -> float:
        """Return the larger of the completed fractions of the traffic and of the time limit."""
        simulator = self._simulator
        work_fraction = (simulator.delivered_bytes + 1) / (self._total_bytes + 1)
        if rpc_state := self._loaded.operations:
            client_fraction = get_client_progress(rpc_state, simulator.flows, simulator.now_ps)
            work_fraction = min(work_fraction, client_fraction)
        if jobs := self._loaded.jobs:
            work_fraction = min(work_fraction, jobs.estimate_progress(simulator.flows))
        time_fraction = simulator.now_ps / max(self._scenario.until_ps, 1)
        return float(np.clip(max(work_fraction, time_fraction), 0, 1))
