"""Find the parts of a model that cross nodes with no delay, and so need a single partition."""

import dis
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.programs.declared_state import walk_structs
from rascnet.engine.records import PortState, Stack
from rascnet.engine.state import Engine
from rascnet.jit import Struct
from rascnet.jit.digests import CompiledFunction, describe_memoized, describe_reachable, is_builtin
from rascnet.jit.structs import is_number, is_struct

_PORT_HOOKS = ("on_enqueue", "on_dequeue", "rank")
_NON_SENDER_HOOKS = (
    *("route_at_hop", "on_hop", "receive_packet", "on_receiver_timer", "on_receive"),
    *_PORT_HOOKS,
)
_REMOTE_ACCESSORS = {
    *("get_connection", "get_receiver", "reschedule_connection"),
    *("retain_connection", "start_broadcast", "connections", "receivers", "ports"),
}


def has_remote_dependency(
    stacks: list[Stack], flows: NDArray[Any], dependencies: NDArray[np.int64]
) -> bool:
    """Return True if a flow starts on an event at another host, of which no packet informs it."""
    predecessors, dependents = dependencies.T
    sends_acks = np.array([hasattr(stack, "on_ack") for stack in stacks])
    is_client = np.array([hasattr(stack, "application") for stack in stacks])
    stack_indices, after_ack = flows["stack"][predecessors], flows["after_ack"][dependents]
    is_at_sender = np.where(after_ack, sends_acks[stack_indices], is_client[stack_indices])
    event_hosts = np.where(is_at_sender, flows["src"][predecessors], flows["dst"][predecessors])
    return bool(((event_hosts != flows["src"][dependents]) | after_ack & ~is_at_sender).any())


def may_share_state(root: Struct, engine: Engine) -> bool:
    """Return True unless the plug-in hooks that `root` leads to clearly keep to one node's state.

    They do if their only state is header fields, and per-connection records that only the sender's
    hooks name, or per-port records that only the other hooks name.
    """
    structs = list(walk_structs(root, set()))
    hooks = [
        (name, value)
        for struct in structs
        for name, value in vars(struct).items()
        if isinstance(value, CompiledFunction) and not is_builtin(value)
    ]
    scalars = {
        name
        for struct in structs
        for name, field in struct.layout.items()
        if is_number(field.annotation)
    }
    per_connection = {(owner, name) for owner, name, _ in engine.connection_pool.attached}
    for hook_name, hook in hooks:
        is_sender = hook_name not in _NON_SENDER_HOOKS
        remote_names = _REMOTE_ACCESSORS | {
            name
            for struct, name in _list_plugin_arrays(structs)
            if not (is_sender and (struct, name) in per_connection)
            and not (hook_name in _PORT_HOOKS and _is_per_port(struct, name))
        }
        if any(
            str(each.argval) in (scalars if each.opname == "STORE_ATTR" else remote_names)
            for each in _list_instructions(hook)
        ):
            return True
    return False


def _list_plugin_arrays(structs: list[Struct]) -> list[tuple[Struct, str]]:
    return [
        (struct, name)
        for struct in structs
        for name, field in struct.layout.items()
        if not is_builtin(field.owner)
        and isinstance(vars(struct).get(name), np.ndarray)
        and name != "hops"
    ]


def _is_per_port(struct: Struct, name: str) -> bool:
    element = struct.get_element_type(name)
    return is_struct(element) and issubclass(element, PortState)


def _list_instructions(hook: CompiledFunction) -> list[dis.Instruction]:
    return [
        instruction
        for definition in describe_reachable(hook, describe_memoized)
        if isinstance(definition, CompiledFunction) and not is_builtin(definition)
        for instruction in dis.get_instructions(definition.function)
    ]
