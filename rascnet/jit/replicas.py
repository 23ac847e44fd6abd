"""Per-thread copies of a graph of structs."""

from typing import Any, TypeVar, cast

import numpy as np

from rascnet.jit.structs import Struct, as_array, zeros

S = TypeVar("S", bound=Struct)


class Replicator:
    """Creates one thread's replica of each struct, and keeps it in step with the original.

    A replica has its own scalars and its own `private_fields`, and shares all other arrays. It
    points to the replicas of the structs that the original points to. Each later assignment to a
    field of the original, from Python, is repeated on the replica.
    """

    def __init__(self, substitutes: dict[Struct, Struct]) -> None:
        """`substitutes` maps each struct that must not be copied to the struct to use instead."""
        self._replicas = dict(substitutes)

    def replicate(self, original: S) -> S:
        if original not in self._replicas:
            replica = self._replicas[original] = Struct.__new__(type(original))
            Struct.__init__(replica)
            replica._memory[:] = original._memory
            for name in original.layout.keys() & vars(original).keys():
                self.copy_field(original, name)
            original.replicators = (*original.replicators, self)
        return cast(S, self._replicas[original])

    def copy_field(self, original: Struct, name: str) -> None:
        value: Any = getattr(original, name)
        if isinstance(value, Struct):
            value = self.replicate(value)
        elif name in original.private_fields:
            source, value = value, zeros(original.get_element_type(name), len(value))
            if source.view(np.uint8).any():  # Pages that are never written take no memory.
                as_array(value)[:] = source
        setattr(self._replicas[original], name, value)


def list_replicas(original: S) -> list[S]:
    return [replicator.replicate(original) for replicator in original.replicators]
