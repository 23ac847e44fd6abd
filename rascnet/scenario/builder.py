"""Resolve a scenario's specs into a topology and flows, and load those into the packet engine."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.engine.ideal_times import UNREACHABLE, compute_ideal_times_ps
from rascnet.engine.network import Network
from rascnet.engine.scales import FabricScales, Floats
from rascnet.engine.settings import Fault, PortFeatures, Settings
from rascnet.engine.simulation import Simulation
from rascnet.errors import InputError, add_error_context
from rascnet.jit import as_array, zeros
from rascnet.jit.kernels import install_python_hooks
from rascnet.memory import require_memory
from rascnet.plugins import load_plugins
from rascnet.rpc.records import RpcState
from rascnet.scenario.clients import check_clients, load_clients
from rascnet.scenario.config import Scenario
from rascnet.scenario.connections import check_connections, find_first_rows
from rascnet.scenario.failures import apply_link_loss, build_faults
from rascnet.scenario.fairness import (
    DIRECT_PRIORITY_COUNT,
    assign_flow_queues,
    check_fairness,
    count_tenants,
)
from rascnet.scenario.inputs import build_scenario_topology
from rascnet.scenario.option_notes import describe_unused_options
from rascnet.scenario.stacks import StackScheme, install_scheduler, parse_scheduler, parse_stack
from rascnet.scenario.trace import Trace, parse_trace_request
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import Topology
from rascnet.units import parse_fraction, parse_size
from rascnet.workload.composition import build_flows
from rascnet.workload.model import Flows

if TYPE_CHECKING:
    from rascnet.scenario.jobs import LoadedJobs

MAX_PACKETS_PER_FLOW = (1 << 31) - 2
MAX_PRIORITY_LEVELS = 62
MAX_STACKS = 127
_RUN_BYTES_PER_FLOW, _RUN_BYTES_PER_CABLE = 450, 550


@dataclass(frozen=True)
class ResolvedScenario:
    """A scenario whose inputs have been read and validated. No engine has been built for it yet."""

    scenario: Scenario
    topology: Topology
    flows: Flows
    stacks: dict[str, StackScheme]
    """The stacks by spec. The first is the scenario's default."""
    faults: tuple[Fault, ...] = ()

    @property
    def pfc(self) -> bool | None:
        """The scenario's `pfc` if set; otherwise True if a transport is lossless, or else None."""
        if self.scenario.credits:
            return False
        if self.scenario.pfc is None and any(s.transport.is_lossless for s in self.stacks.values()):
            return True
        return self.scenario.pfc

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages for the user about input that was reinterpreted or has no effect."""
        unused = describe_unused_options(self.scenario, self.flows, self.stacks, bool(self.pfc))
        return (*self.topology.notes, *self.flows.notes, *unused)


@dataclass(frozen=True)
class LoadedScenario:
    """The by-products of loading an engine, which are needed to report its results."""

    ideal_ps: NDArray[np.int64]
    parameters: dict[str, dict[str, Any]]
    """The parameters of each stack, by spec."""
    operations: RpcState | None = None
    trace: Trace | None = None
    jobs: "LoadedJobs | None" = None


@dataclass(frozen=True, kw_only=True)
class LoadedPacketScenario(LoadedScenario):
    simulation: Simulation


def resolve_scenario(
    scenario: Scenario, topology: Topology | None = None, background_ps: float = 0
) -> ResolvedScenario:
    """Read and validate the inputs of `scenario`. `topology`, if given, overrides its topology."""
    load_plugins(scenario.plugin)
    stacks = {scenario.stack: parse_stack(scenario.stack, scenario.mtu_bytes)}
    parse_scheduler(scenario.scheduler, scenario.mtu_bytes)
    topology = topology or build_scenario_topology(scenario)
    sizes = scenario.mtu_bytes, scenario.header_bytes
    flows = build_flows(
        scenario.workload,
        topology,
        scenario.seed,
        *sizes,
        background_ps,
        scenario.max_node_latency_ps,
    )
    for spec in flows.table["stack"].drop_nulls().unique(maintain_order=True):
        stacks[spec] = parse_stack(spec, scenario.mtu_bytes)
    _check_limits(scenario, topology, flows, len(stacks))
    check_clients(flows, scenario)
    check_fairness(scenario)
    _check_credits(scenario, stacks)
    check_connections(flows, scenario)
    topology = apply_link_loss(scenario.fail, topology, scenario.seed)
    faults = build_faults(scenario.fail, topology, scenario.seed)
    return ResolvedScenario(scenario, topology, flows, stacks, faults)


def _check_credits(scenario: Scenario, stacks: dict[str, StackScheme]) -> None:
    for spec, scheme in stacks.items():
        if scenario.credits and scheme.transport.queue_per_flow:
            raise InputError(
                f"{spec} needs an unbounded queue per flow. Use another transport, such as roce",
                option="credits",
            )


def _check_limits(scenario: Scenario, topology: Topology, flows: Flows, stack_count: int) -> None:
    is_oversized = flows.table["bytes"] > MAX_PACKETS_PER_FLOW * scenario.payload_bytes
    is_oversized &= pl.Series(~flows.is_rank)
    if is_oversized.any():
        flow_id, size_bytes = flows.table.filter(is_oversized).select("id", "bytes").row(0)
        raise InputError(
            f"flow {flow_id}: size {size_bytes:,} B exceeds the maximum of "
            f"{MAX_PACKETS_PER_FLOW:,} packets. Split the flow or increase mtu"
        )
    for job in flows.jobs:  # Only the messages in a complete log have been checked.
        size_bytes = job.schedule.get_max_size_bytes() if job.log and job.log.stride > 1 else 0
        if 2 * size_bytes > MAX_PACKETS_PER_FLOW * scenario.payload_bytes:
            raise InputError(
                f"an operation of {size_bytes:,} B exceeds the maximum of "
                f"{MAX_PACKETS_PER_FLOW // 2:,} packets. Split it or increase mtu"
            )
    priority_count = flows.table["priority"].n_unique()
    if priority_count > MAX_PRIORITY_LEVELS or stack_count > MAX_STACKS:
        raise InputError(
            f"a run is limited to {MAX_PRIORITY_LEVELS} priorities and {MAX_STACKS} stacks, "
            f"got {priority_count} and {stack_count}"
        )
    needed_bytes = _RUN_BYTES_PER_FLOW * len(flows) + _RUN_BYTES_PER_CABLE * topology.cable_count
    purpose = f"a run of {len(flows):,} flows on {topology.cable_count:,} cables"
    require_memory(needed_bytes, purpose, InputError)


def load_packet_engine(
    resolved: ResolvedScenario, merge_reason: str | None = None, **overrides: Any
) -> LoadedPacketScenario:
    """Build a packet engine with the stacks and flows of `resolved`, ready to advance.

    A `merge_reason` keeps it in one partition. `overrides` replace fields of its `Settings`.
    """
    with install_python_hooks(resolved.scenario.debug):
        return _load_packet_engine(resolved, merge_reason, overrides)


def _describe_flow(resolved: ResolvedScenario, row: int) -> str:
    if row >= len(resolved.flows):
        return "a call"
    flow = resolved.flows.table.row(row, named=True)
    return f"flow {flow['id']} under {flow['stack'] or resolved.scenario.stack}"


def _load_packet_engine(
    resolved: ResolvedScenario, merge_reason: str | None, overrides: dict[str, Any]
) -> LoadedPacketScenario:
    scenario, flows = resolved.scenario, resolved.flows
    with add_error_context("topology"):
        settings = _build_settings(resolved)._replace(**overrides)
        simulation = Simulation(Routes(resolved.topology), settings)
    if merge_reason:
        simulation.merge_partitions(merge_reason)
    simulation.watchdog.allows_no_progress = scenario.until is not None
    records = build_flow_records(resolved)
    ideal_ps = compute_flow_ideal_times_ps(resolved, simulation.engine, records)
    if scenario.queue is None:
        simulation.scales.queue_bytes = _derive_queue_bytes(resolved, records, simulation.scales)
    if resolved.pfc:
        simulation.ports.reserve_headroom(flows.table["priority"].n_unique())
    simulation.describe_flow = functools.partial(_describe_flow, resolved)
    install_scheduler(parse_scheduler(scenario.scheduler, scenario.mtu_bytes), simulation)
    installed = [scheme.install(simulation) for scheme in resolved.stacks.values()]
    stacks, trace = [stack.hooks for stack in installed], None
    if scenario.trace:
        row, max_rows = parse_trace_request(scenario.trace, flows)
        records["is_traced"][row], stack = True, installed[records["stack"][row]]
        state_arrays = [] if flows.table["is_client"][row] else stack.state_arrays
        trace = Trace(simulation, state_arrays, max_rows)
    rpc_state = load_clients(resolved, simulation, records, stacks)
    jobs = None
    if flows.jobs:
        from rascnet.scenario.job_application import load_jobs  # Slow to import.

        jobs = load_jobs(flows, simulation, records, stacks)
    simulation.load_flows(stacks, records, flows.dependencies)
    parameters = dict(zip(resolved.stacks, (stack.parameters for stack in installed), strict=True))
    return LoadedPacketScenario(ideal_ps, parameters, rpc_state, trace, jobs, simulation=simulation)


def compute_flow_ideal_times_ps(
    resolved: ResolvedScenario, network: Network, records: NDArray[Any]
) -> NDArray[np.int64]:
    """Return the ideal FCT of each of `records`. Raise `InputError` if a flow has no path."""
    ideal_ps = compute_ideal_times_ps(network, records)
    ideal_ps[resolved.flows.is_rank] = 0
    if (is_unreachable := ideal_ps == UNREACHABLE).any():
        row = int(is_unreachable.argmax())
        src, dst = resolved.topology.ids[[records["src"][row], records["dst"][row]]]
        flow_id = resolved.flows.table["id"][row]
        raise InputError(f"flow {flow_id}: no path leads from node {src} to node {dst}")
    return ideal_ps


def _derive_queue_bytes(
    resolved: ResolvedScenario, records: NDArray[Any], scales: FabricScales
) -> Floats:
    """Return, per port, the largest default queue size of the stacks that have flows."""
    schemes = list(resolved.stacks.values())
    used_indices = np.flatnonzero(np.bincount(records["stack"])).tolist() or [0]
    sizes = [schemes[index].transport.derive_queue_bytes(scales) for index in used_indices]
    return np.asarray(np.max(sizes, axis=0))


def _build_settings(resolved: ResolvedScenario) -> Settings:
    scenario = resolved.scenario
    features = PortFeatures(
        pfc=resolved.pfc,
        headroom_bytes=parse_size(scenario.pfc_headroom) if scenario.pfc_headroom else None,
        shared_bytes=parse_size(scenario.buffer or 0),
        alpha=scenario.alpha,
        loss=parse_fraction(scenario.loss or 0),
    )
    sizes = scenario.mtu_bytes, scenario.header_bytes, scenario.queue_bytes
    tenant_count = count_tenants(resolved.flows.table, scenario)
    return Settings(
        *sizes,
        scenario.seed,
        tenant_count,
        features=features,
        faults=resolved.faults,
        switching=scenario.switching_settings,
        credits=scenario.credit_settings,
        has_clients=bool(resolved.flows.clients),
        thread_count=scenario.thread_count,
    )


def build_flow_records(resolved: ResolvedScenario) -> NDArray[Any]:
    """Return one `Flow` record for each row of the flow table of `resolved`."""
    table, records = resolved.flows.table, as_array(zeros(Flow, len(resolved.flows)))
    for name in ("src", "dst", "bytes", "start_ps", "delay_ps", "weight", "demand_bps"):
        records[name] = table[name].fill_null(0).to_numpy()
    records["predecessor_count"] = table["predecessor_count"].fill_null(0).to_numpy()
    records["after_ack"] = table["after_ack"].to_numpy()
    records["pull_priority"] = table["pull_priority"].fill_null(0).to_numpy()
    if table["connection"].count():
        records["connection"] = (find_first_rows(table) + 1).fill_null(0).to_numpy()
    stack_indices = {spec: index for index, spec in enumerate(resolved.stacks)}
    records["stack"] = (
        table["stack"].replace_strict(stack_indices, default=0, return_dtype=pl.UInt8).to_numpy()
    )
    priorities = table["priority"]
    is_direct = (priorities < DIRECT_PRIORITY_COUNT).all()
    records["priority"] = (priorities if is_direct else priorities.rank("dense") - 1).to_numpy()
    records["is_foreground"] = ~table["background"].to_numpy()
    needs_own_queue = np.array(
        [scheme.transport.queue_per_flow for scheme in resolved.stacks.values()]
    )
    assign_flow_queues(
        records, resolved.flows, needs_own_queue[records["stack"]], resolved.scenario
    )
    return records
