"""Allocate the per-connection and per-port arrays that a scheme's state declares."""

from collections.abc import Iterator
from typing import get_origin

import numpy as np

from rascnet.engine.records import PortState, RawRecords, Stack
from rascnet.engine.state import Engine
from rascnet.jit import Span, Struct, as_array, zeros
from rascnet.jit.digests import is_user_code
from rascnet.jit.structs import is_struct

AttachedArray = tuple[Struct, str, int]
"""An owner, its span field and the elements per connection, as in `Pool.attached`."""


def walk_structs(struct: Struct, visited: set[Struct]) -> Iterator[Struct]:
    """Yield `struct` and the structs that it points to, apart from the engine."""
    if struct not in visited and not isinstance(struct, Engine):
        visited.add(struct)
        yield struct
        for value in vars(struct).values():
            if isinstance(value, Struct):
                yield from walk_structs(value, visited)


def allocate_declared_spans(engine: Engine, state: Struct) -> list[AttachedArray]:
    """Allocate each span of `state` that is still unset. Return the per-connection ones."""
    arrays = []
    for name, field in state.layout.items():
        if get_origin(field.annotation) is not Span or name in vars(state):
            continue
        element = state.get_element_type(name)
        if is_struct(element) and issubclass(element, PortState):
            setattr(state, name, zeros(element, len(engine.ports)))
        else:
            engine.connection_pool.attach(state, name)
            arrays.append((state, name, 1))
    return arrays


class DeclaredState:
    """The per-connection arrays of one stack that are cleared when a connection opens."""

    def __init__(self, engine: Engine, stack: Stack) -> None:
        structs = list(walk_structs(stack, set()))
        self._arrays = [
            (owner, name, width)
            for owner, name, width in engine.connection_pool.attached
            if owner in structs and is_user_code(type(owner))
        ]
        for state in structs:
            if state.declares_spans or is_user_code(type(state)):
                self._arrays += allocate_declared_spans(engine, state)
        if hasattr(engine, "scheduler"):
            attached = engine.connection_pool.attached
            self._arrays += [each for each in attached if each[0] is engine.scheduler]
        self._records = stack.cleared_records = zeros(RawRecords, len(self._arrays))
        self.update_addresses()

    def update_addresses(self) -> None:
        """Call this whenever the connection pool has grown."""
        for index, (owner, name, width) in enumerate(self._arrays):
            array = getattr(owner, name)
            records = RawRecords(memory=array.view(np.uint8), record_bytes=width * array.itemsize)
            as_array(self._records)[index] = records._memory[0]
