"""REPS: recycled entropy packet spraying (Bonato and others, 2024)."""

from typing import ClassVar

from rascnet.engine.api import Engine
from rascnet.engine.records import MARKED, TRIMMED, Connection, Packet, Stack
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.routing.base import ROUTINGS, Routing

_CACHE_SIZE = 8


class EntropyCache(Struct):
    stored_count: I32
    """The total number of labels written to the circular buffer."""
    unused_count: I32
    """The number of the latest labels that have not been reused."""


class RepsState(Struct):
    caches: Span[EntropyCache]
    labels: Span[I32]


@ROUTINGS.add("reps")
class Reps(Routing):
    """A packet reuses the path of an unmarked ACK, or else takes a random new path.

    Flows thus move off congested and failed paths. The sender caches the latest 8 paths and reuses
    each once. Without ACKs, this is packet spraying.
    """

    allows_any_first_hop: ClassVar[bool] = True

    def install(self, stack: Stack, engine: Engine) -> None:
        stack.routing, stack.route = RepsState(), route_packet
        stack.on_path_feedback = on_path_feedback
        engine.connection_pool.attach(stack.routing, "caches")
        engine.connection_pool.attach(stack.routing, "labels", _CACHE_SIZE)


@kernel
def route_packet(state: RepsState, connection: Connection, packet: Packet) -> None:
    cache = state.caches[connection.slot]
    if connection.sent == 0:
        cache.stored_count = cache.unused_count = 0
    elif cache.unused_count:
        packet.label = state.labels[
            _get_label_index(connection, cache.stored_count - cache.unused_count)
        ]
        cache.unused_count -= 1


@kernel
def on_path_feedback(state: RepsState, connection: Connection, ack: Packet) -> None:
    cache = state.caches[connection.slot]
    if not ack.flags & (MARKED | TRIMMED) and ack.seq >= 0:
        state.labels[_get_label_index(connection, cache.stored_count)] = ack.label
        cache.stored_count = cache.stored_count + 1
        cache.unused_count = min(cache.unused_count + 1, _CACHE_SIZE)


@kernel
def _get_label_index(connection: Connection, number: int) -> int:
    return connection.slot * _CACHE_SIZE + (number & (_CACHE_SIZE - 1))
