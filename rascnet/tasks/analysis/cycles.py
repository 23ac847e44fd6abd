"""Find the deadlocks that are certain whatever the timing: cycles of events that wait.

Operation i has two events: its start, 2i, and its completion, 2i + 1. The events of a group's
collectives follow. The executor detects the deadlocks that depend on the order of matching.
"""

import numpy as np

from rascnet.errors import InputError
from rascnet.tasks.analysis.acyclic import is_acyclic
from rascnet.tasks.analysis.channels import Channels
from rascnet.tasks.analysis.groups import Groups
from rascnet.tasks.analysis.programs import MAX_LISTED_OPERATIONS, Programs, expand_ranges
from rascnet.tasks.graph import IntArray


def check_dependency_cycles(programs: Programs, dependencies: IntArray) -> None:
    """Raise InputError if the operations of one program depend on each other."""
    if cycle := _find_cycle(dependencies):
        rank = programs.find_rank(cycle[0])
        labels = [programs.describe_operation(rank, each) for each in cycle[:MAX_LISTED_OPERATIONS]]
        raise InputError(
            f"rank {rank} has a dependency cycle: {_join_chain(labels, len(cycle), 'depends on')}. "
            "Remove one of these dependencies"
        )


def check_communication_cycles(
    programs: Programs, dependencies: IntArray, channels: Channels, groups: Groups
) -> None:
    """Raise InputError for a cycle through messages or collectives. No program may be shared."""
    count = len(programs.graph)
    needs_completion = np.arange(len(dependencies)) >= len(programs.graph.start_dependencies)
    events = 2 * dependencies
    events[:, 0] += needs_completion
    edges = [
        events,
        np.arange(2 * count).reshape(-1, 2),
        *_list_message_edges(programs, channels),
        *_list_collective_edges(groups, 2 * count),
    ]
    cycle = [event // 2 for event in _find_cycle(np.concatenate(edges)) if event < 2 * count]
    if indices := list(dict.fromkeys(cycle)):
        labels = [programs.describe_with_rank(each) for each in indices[:MAX_LISTED_OPERATIONS]]
        raise InputError(
            f"deadlock, in a cycle: {_join_chain(labels, len(indices), 'waits for')}. "
            "Remove one of these dependencies"
        )


def _list_message_edges(programs: Programs, channels: Channels) -> list[IntArray]:
    """Return the edges of each send and receive that can match only each other."""
    receives = np.zeros(channels.channel_count, np.int64)
    receives[channels.receive_channels] = channels.receives.indices
    is_alone = np.bincount(channels.send_channels)[channels.send_channels] == 1
    pairs = np.stack([channels.sends.indices, receives[channels.send_channels]], 1)[is_alone]
    is_rendezvous = programs.columns["bytes"][pairs[:, 0]] > programs.graph.eager_bytes
    return [2 * pairs + (0, 1), 2 * pairs[is_rendezvous, ::-1] + (0, 1)]


def _list_collective_edges(groups: Groups, first_event: int) -> list[IntArray]:
    """Return edges by which each member of a collective without a root waits for all to start."""
    sequences = groups.member_sequences
    lengths = np.append(groups.sequence_lengths, 0)[sequences]
    members, positions = expand_ranges(groups.sequence_offsets[sequences], lengths)
    offsets = groups.sequence_offsets[sequences[groups.first_members]]
    offsets -= groups.sequence_offsets[sequences]
    shared_events = first_event + positions + offsets[members]
    has_no_root = np.array([not spec.is_rooted for spec in groups.specs], bool)
    starts = 2 * groups.indices[positions]
    chains = np.stack([starts, shared_events, starts + 1], 1)
    chains = chains[has_no_root[groups.spec_indices[positions]]]
    return [chains[:, :2], chains[:, 1:]]


def _find_cycle(edges: IntArray) -> list[int]:
    """Return nodes of which each has an edge from the next, and the last from the first; or []."""
    if (edges[:, 0] < edges[:, 1]).all() or is_acyclic(edges):
        return []
    from scipy.sparse import coo_array, csgraph

    matrix = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=[edges.max() + 1] * 2)
    components = csgraph.connected_components(matrix, connection="strong")[1][edges]
    predecessors = dict(edges[components[:, 0] == components[:, 1], ::-1].tolist())
    node, positions = min(predecessors), dict[int, int]()
    while node not in positions:
        positions[node], node = len(positions), predecessors[node]
    return list(positions)[positions[node] :]


def _join_chain(labels: list[str], length: int, verb: str) -> str:
    """Return the description of a cycle of `length` operations, which begins with `labels`."""
    omitted = [f"a chain of {length - len(labels):,} more"] if length > len(labels) else []
    successors = [*labels[1:], *omitted, "the first" if length > 1 else "itself"]
    return f"{labels[0]} {verb} " + f", which {verb} ".join(successors)
