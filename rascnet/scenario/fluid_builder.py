"""Load the fluid engine for a resolved scenario, or reject a scenario that it cannot model."""

from typing import TYPE_CHECKING

from rascnet.engine.flow_table import build_flow_table
from rascnet.engine.network import Network
from rascnet.errors import InputError, add_error_context
from rascnet.fluid.model import FluidModel
from rascnet.fluid.simulation import RECOMPUTE_FRACTION, FluidSimulation
from rascnet.scenario.builder import (
    LoadedScenario,
    ResolvedScenario,
    build_flow_records,
    compute_flow_ideal_times_ps,
)
from rascnet.scenario.stacks import StackScheme
from rascnet.topology.forwarding_table import Routes

if TYPE_CHECKING:
    from rascnet.scenario.jobs import LoadedJobs

_PACKET_OPTIONS = ("credits", "pfc", "loss", "fail", "queue", "buffer", "trace")


def load_fluid_engine(
    resolved: ResolvedScenario, recompute_fraction: float = RECOMPUTE_FRACTION
) -> tuple[LoadedScenario, FluidSimulation]:
    """Return the ideal times and stack parameters of `resolved`, and its fluid simulator."""
    scenario = resolved.scenario
    with add_error_context("engine"):
        _check_packet_options(resolved)
        scheme = _get_common_stack(resolved)
        model = _get_fluid_model(scheme)
    with add_error_context("topology"):
        network = Network(
            Routes(resolved.topology),
            scenario.mtu_bytes,
            scenario.header_bytes,
            scenario.switching_settings,
        )
    records = build_flow_records(resolved)
    ideal_ps = compute_flow_ideal_times_ps(resolved, network, records)
    with add_error_context("stack"):
        scheme.routing.check_routes(network.routes)
    if resolved.flows.table.select("priority", "weight").n_unique() == 1:
        records["priority"] = 0  # A single traffic class permits deferred rate updates.
    flow_table = build_flow_table(records, resolved.flows.dependencies)
    get_fractions = scheme.routing.get_link_fractions
    with add_error_context("engine"):
        simulator = FluidSimulation(
            network, flow_table, model, get_fractions, scenario.seed, recompute_fraction
        )
    parameters = {
        spec: stack.get_parameters(set(model.option_names))
        for spec, stack in resolved.stacks.items()
    }
    jobs = _load_jobs(resolved, simulator) if resolved.flows.jobs else None
    return LoadedScenario(ideal_ps, parameters, jobs=jobs), simulator


def _load_jobs(resolved: ResolvedScenario, simulator: FluidSimulation) -> "LoadedJobs":
    from rascnet.fluid.jobs import JobBackend  # Slow to import.
    from rascnet.scenario.jobs import LoadedJobs

    engine, create_pool = simulator.engine, simulator.create_pool
    backend = JobBackend(engine, create_pool)
    loaded = LoadedJobs(
        resolved.flows.jobs, engine.network, simulator.flows, create_pool, **backend.get_hooks()
    )
    backend.install(loaded.executor)
    return loaded


def _check_packet_options(resolved: ResolvedScenario) -> None:
    for name in _PACKET_OPTIONS:
        if getattr(resolved.scenario, name):
            raise InputError(
                f"fluid has no packets, so it does not support {name}. "
                f"Remove {name}, or use the packet engine"
            )
    if resolved.scenario.scheduler.strip().lower() != "fifo":
        raise InputError(
            "fluid has no queues to schedule. Remove scheduler, or use the packet engine"
        )
    if resolved.topology.loss is not None:
        raise InputError(
            "fluid has no packets, so it does not support the topology's link error rates. "
            "Use the packet engine"
        )


def _get_common_stack(resolved: ResolvedScenario) -> StackScheme:
    """Return the stack that all flows use. Raise `InputError` if their stacks differ."""
    default_spec = resolved.scenario.stack
    specs = resolved.flows.table["stack"].fill_null(default_spec).unique(maintain_order=True)
    first, *others = [resolved.stacks[spec] for spec in specs.to_list() or [default_spec]]
    if any(other != first for other in others):
        raise InputError(
            f"fluid cannot model link sharing between different stacks: {', '.join(specs)}. "
            "Use one stack, or the packet engine"
        )
    return first


def _get_fluid_model(scheme: StackScheme) -> FluidModel:
    routing, transport = scheme.routing, scheme.transport
    model = transport.get_fluid_model()
    if model is None:
        raise InputError(f"fluid has no model of {transport.kind}. Use the packet engine")
    if model.needs_ordering and not routing.preserves_order:
        raise InputError(
            f"fluid has no reordering, which {routing.kind} causes and {transport.kind} treats as "
            "loss. Use the packet engine"
        )
    return model
