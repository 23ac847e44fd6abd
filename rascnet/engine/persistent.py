"""The hash table that finds a persistent connection by its name, an integer.

Each worker has its own buckets.
"""

from rascnet.engine.state import Engine
from rascnet.jit import I32, kernel, noinline_kernel, zeros
from rascnet.runtime.pool import NULL_SLOT, allocate_slot, get_used_count
from rascnet.runtime.rng import hash64


@noinline_kernel
def find_persistent_connection(engine: Engine, name: int) -> int:
    """Return the index of the entry for `name`, which is created closed if there is none."""
    index = engine.persistent_buckets[_get_bucket(engine, name, engine.worker)]
    while index != NULL_SLOT and engine.persistent_connections[index].name != name:
        index = engine.persistent_pool.next_slot[index]
    if index == NULL_SLOT:
        index = allocate_slot(engine.persistent_pool)
        entry = engine.persistent_connections[index]
        entry.name, entry.worker = name, engine.worker
        _insert_entry(engine, index)
    return index


def resize_persistent_table(engine: Engine, worker_count: int) -> None:
    """Keep one bucket for each worker and slot of the pool."""
    bucket_count = worker_count * len(engine.persistent_connections)
    if len(engine.persistent_buckets) != bucket_count:
        engine.persistent_buckets = zeros(I32, bucket_count)
        if engine.persistent_pool.used_count > 1:
            _insert_all_entries(engine)


@kernel
def _get_bucket(engine: Engine, name: int, worker: int) -> int:
    bucket_count = len(engine.persistent_connections)
    return worker * bucket_count + (hash64(name, 0) & (bucket_count - 1))


@kernel
def _insert_entry(engine: Engine, index: int) -> None:
    entry = engine.persistent_connections[index]
    bucket = _get_bucket(engine, entry.name, entry.worker)
    engine.persistent_pool.next_slot[index] = engine.persistent_buckets[bucket]
    engine.persistent_buckets[bucket] = index


@noinline_kernel
def _insert_all_entries(engine: Engine) -> None:
    for index in range(1, get_used_count(engine.persistent_pool)):
        _insert_entry(engine, index)
