"""Check the values and the dependencies of a task graph. Kernels do not check indices."""

import numpy as np

from rascnet.errors import InputError
from rascnet.tasks.analysis.programs import Programs
from rascnet.tasks.graph import (
    ANY,
    COLLECTIVE,
    COMPUTE,
    KIND_NAMES,
    MAX_EXECUTED_OPERATIONS,
    MAX_NICS,
    MAX_RANKS,
    NO_STREAM,
    RECEIVE,
    SEND,
    IntArray,
    TaskGraph,
)
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS


def index_programs(graph: TaskGraph) -> Programs:
    """Return the programs of `graph`. Raise InputError if a value is out of range."""
    if not 1 <= graph.rank_count <= MAX_RANKS:
        raise InputError(f"the rank count must be 1 to {MAX_RANKS:,}, got {graph.rank_count:,}")
    _require_range("program", graph.operations["program"], graph.rank_count - 1)
    _require_range("kind", graph.operations["kind"], len(KIND_NAMES) - 1)
    for pairs in (graph.dependencies, graph.start_dependencies):
        _require_range("a dependency's operation index", pairs, len(graph) - 1)
    if graph.rank_programs is not None:
        _require_range("rank_programs", graph.rank_programs, graph.rank_count - 1)
    programs = Programs(graph)
    if (count := programs.rank_offsets[-1]) > MAX_EXECUTED_OPERATIONS:
        raise InputError(
            f"the {graph.rank_count:,} ranks have {count:,} operations in total, which exceeds "
            f"the maximum of {MAX_EXECUTED_OPERATIONS:,}. Use fewer ranks"
        )
    _check_columns(programs)
    return programs


def _require_range(name: str, values: IntArray, maximum: int) -> None:
    if values.size and not 0 <= values.min() <= values.max() <= maximum:
        raise InputError(f"{name} must be 0 to {maximum}, got {values.min()} to {values.max()}")


def _check_columns(programs: Programs) -> None:
    graph = programs.graph
    for kind, name, minimum, maximum in (
        (COMPUTE, "duration_ps", 0, MAX_TIME_PS),
        (COMPUTE, "stream", NO_STREAM, np.iinfo(np.int32).max),
        (SEND, "bytes", 0, MAX_SIZE_BYTES),
        (SEND, "nic", 0, MAX_NICS - 1),
        (SEND, "peer", 0, graph.rank_count - 1),
        (RECEIVE, "peer", ANY, graph.rank_count - 1),
        (COLLECTIVE, "collective", 0, len(graph.collectives) - 1),
        (COLLECTIVE, "group", 0, len(graph.groups) - 1),
    ):
        values = programs.columns[name]
        is_invalid = (programs.columns["kind"] == kind) & ((values < minimum) | (values > maximum))
        if is_invalid.any():
            index = int(is_invalid.argmax())
            rank = programs.find_rank(index)
            label = "a collective"
            if name != "collective":
                label = programs.describe_operation(rank, index)
            raise InputError(
                f"rank {rank}, {label}: {name} must be {minimum:,} to {maximum:,}, "
                f"got {values[index]:,}"
            )


def index_dependencies(programs: Programs) -> IntArray:
    """Return the start dependencies and then the others, as pairs of indices into `programs`.

    Raise InputError if a dependency joins two ranks.
    """
    graph = programs.graph
    indices = np.empty(len(graph), np.int64)
    indices[programs.graph_indices] = np.arange(len(graph))
    pairs: IntArray = indices[np.concatenate([graph.start_dependencies, graph.dependencies])]
    pair_programs = programs.columns["program"][pairs]
    for pair in pairs[pair_programs[:, 0] != pair_programs[:, 1]][:1]:
        first, second = map(programs.describe_with_rank, pair)
        raise InputError(f"{second} depends on {first}. Between ranks, use a send and a receive")
    return pairs
