"""Parse and install stacks. A stack is a routing scheme paired with a transport."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rascnet.engine.api import check_hooks
from rascnet.engine.parallel.merging import may_share_state
from rascnet.engine.records import Stack
from rascnet.engine.simulation import Simulation
from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.jit import Struct
from rascnet.jit.digests import is_builtin
from rascnet.plugins import locate_plugin_errors
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.scheduling.base import SCHEDULERS, Scheduler
from rascnet.specs import Spec
from rascnet.transport.base import TRANSPORTS, Transport


class NamedStack(NamedTuple):
    spec: str
    title: str
    """The label in the RASC-NET paper's figures."""


NAMED_STACKS = {
    "tcp": NamedStack("ecmp/tcp", "TCP"),
    "rasc-net": NamedStack("vlb+/maxmin:headroom=0.05", "RASC-NET"),
    "ideal-m": NamedStack("spray/ideal", "Ideal-M"),
    "ideal-nm": NamedStack("vlb+/ideal", "Ideal-NM"),
}


class InstalledStack(NamedTuple):
    hooks: Stack
    parameters: dict[str, Any]
    state_arrays: list[tuple[Struct, str, int]]
    """The stack's per-connection arrays, in the format of `Pool.attached`."""


@dataclass(frozen=True)
class StackScheme:
    routing: Routing
    transport: Transport

    def install(self, simulation: Simulation) -> InstalledStack:
        stack, attached = Stack(), simulation.engine.connection_pool.attached
        previous_count = len(attached)
        with add_error_context("stack"), locate_plugin_errors():
            self.routing.install(stack, simulation.engine)
            derived = self.transport.install(stack, simulation, self.routing)
            check_hooks(stack, self.transport.kind)
        simulation.allocate_declared_state(stack)
        _merge_for_plugins(simulation, stack, self.routing, self.transport)
        stack.has_detours |= not is_builtin(type(self.routing))  # A plug-in may set waypoints.
        stack.nic_selects_port = (
            self.routing.allows_any_first_hop and not self.transport.is_open_loop
        )
        return InstalledStack(stack, self.get_parameters() | derived, attached[previous_count:])

    def get_parameters(self, transport_keys: set[str] | None = None) -> dict[str, Any]:
        """Return both schemes' names and parameters. `transport_keys` filters the transport's."""
        names = {"routing": self.routing.kind, "transport": self.transport.kind}
        return names | self.routing.model_dump() | self.transport.model_dump(include=transport_keys)


def _merge_for_plugins(
    simulation: Simulation, hooks: Struct, *schemes: Routing | Transport | Scheduler
) -> None:
    names = [each.kind for each in schemes if not (is_builtin(type(each)) or each.is_node_local)]
    if names and may_share_state(hooks, simulation.engine):
        simulation.merge_partitions(
            f"the plug-in {names[0]} may share state between nodes. "
            "If it does not, set is_node_local = True in its class"
        )


def parse_scheduler(text: str, mtu_bytes: int) -> Scheduler:
    with add_error_context("scheduler"):
        return SCHEDULERS.create(Spec.parse(text), mtu_bytes=mtu_bytes)


def install_scheduler(scheduler: Scheduler, simulation: Simulation) -> None:
    with add_error_context("scheduler"), locate_plugin_errors():
        if program := scheduler.create_program(simulation):
            simulation.set_scheduler(program)
            _merge_for_plugins(simulation, program, scheduler)


def parse_stack(text: str, mtu_bytes: int) -> StackScheme:
    with add_error_context("stack"):
        spec = Spec.parse(text)
        if spec.argument:
            raise InputError(f'"{spec.argument}" is not of the form KEY=VALUE')
        if spec.name in NAMED_STACKS:
            spec = Spec.parse(NAMED_STACKS[spec.name].spec).with_options(spec.options)
        if "/" not in spec.name:
            error = create_unknown_name_error("stack", spec.name, NAMED_STACKS)
            raise InputError(f"{error} Or write ROUTING/TRANSPORT, like ecmp/udp.")
        routing_name, _, transport_name = spec.name.partition("/")
        routing, transport = ROUTINGS.find(routing_name), TRANSPORTS.find(transport_name)
        routing_options = {k: v for k, v in spec.options.items() if k in routing.model_fields}
        transport_options = {k: v for k, v in spec.options.items() if k not in routing_options}
        return StackScheme(
            routing.check(routing_options, mtu_bytes=mtu_bytes),
            transport.check(transport_options, mtu_bytes=mtu_bytes),
        )


def get_stack_title(text: str) -> str:
    return NAMED_STACKS[text].title if text in NAMED_STACKS else text
