"""Check that sends and receives can match, and assign each to a channel.

A channel is a queue in which the executor matches them. A rank has one for each source and tag or,
if any of its receives has a wildcard, one for all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.tasks.analysis.programs import Programs
from rascnet.tasks.graph import ANY, RECEIVE, SEND, IntArray, check_operation_count


class Endpoints(NamedTuple):
    """All sends or all receives, ordered by the rank that executes them."""

    indices: IntArray
    sources: IntArray
    destinations: IntArray
    tags: IntArray


class Channels(NamedTuple):
    sends: Endpoints
    receives: Endpoints
    send_channels: IntArray
    receive_channels: IntArray
    channel_count: int


def assign_channels(programs: Programs) -> Channels:
    """Return the channels. Raise InputError if a send or a receive can have no match."""
    sends, receives = (_list_endpoints(programs, kind) for kind in (SEND, RECEIVE))
    _, sources, destinations, tags = map(np.concatenate, zip(sends, receives, strict=True))
    keys = number_pairs(destinations * (programs.graph.rank_count + 1) + sources + 1, tags)
    key_count = int(keys.max(initial=-1)) + 1
    is_wildcard = (receives.sources == ANY) | (receives.tags == ANY)
    send_keys, receive_keys = np.split(keys, [len(sends.indices)])
    surplus = np.bincount(send_keys, minlength=key_count)
    surplus -= np.bincount(receive_keys[~is_wildcard], minlength=key_count)
    if (is_unmatched := (surplus[receive_keys] < 0) & ~is_wildcard).any():
        raise _create_unmatched_error(programs, RECEIVE, receives, is_unmatched)
    _check_wildcards(programs, sends, surplus[send_keys] > 0, receives, is_wildcard)
    has_wildcard = np.isin(destinations, receives.destinations[is_wildcard])
    channels = np.where(has_wildcard, key_count + destinations, keys)
    send_channels, receive_channels = np.split(channels, [len(sends.indices)])
    channel_count = key_count + programs.graph.rank_count
    return Channels(sends, receives, send_channels, receive_channels, channel_count)


def _list_endpoints(programs: Programs, kind: int) -> Endpoints:
    has_kind = programs.columns["kind"] == kind
    check_operation_count(int(programs.sum_by_rank(has_kind).sum()))
    indices = np.flatnonzero(has_kind)
    ranks, positions = programs.expand_to_ranks(indices)
    indices = indices[positions]
    peers = programs.get_peers(ranks, indices)
    ends = (ranks, peers) if kind == SEND else (peers, ranks)
    return Endpoints(indices, *ends, programs.columns["tag"][indices])


def number_pairs(first: IntArray, second: IntArray) -> IntArray:
    """Return consecutive numbers from 0, which are equal where both arguments are equal."""
    order = np.lexsort((second, first))
    first, second, keys = first[order], second[order], np.zeros(len(order), np.int64)
    keys[order[1:]] = np.cumsum((first[1:] != first[:-1]) | (second[1:] != second[:-1]))
    return keys


def _check_wildcards(
    programs: Programs,
    sends: Endpoints,
    is_surplus: NDArray[np.bool_],
    receives: Endpoints,
    is_wildcard: NDArray[np.bool_],
) -> None:
    """Require as many wildcard receives at each rank as sends that no other receive can match."""
    send_counts, receive_counts = (
        np.bincount(each.destinations, minlength=programs.graph.rank_count)
        for each in (sends, receives)
    )
    if (is_unmatched := is_surplus & (send_counts > receive_counts)[sends.destinations]).any():
        raise _create_unmatched_error(programs, SEND, sends, is_unmatched)
    if (is_unmatched := is_wildcard & (receive_counts > send_counts)[receives.destinations]).any():
        raise _create_unmatched_error(programs, RECEIVE, receives, is_unmatched)


def _create_unmatched_error(
    programs: Programs, kind: int, endpoints: Endpoints, is_candidate: NDArray[np.bool_]
) -> InputError:
    """Return the error for the last candidate of the lowest rank: earlier ones match first."""
    ranks = endpoints.sources if kind == SEND else endpoints.destinations
    rank = int(ranks[is_candidate][0])
    index = int(endpoints.indices[is_candidate & (ranks == rank)][-1])
    missing = "receive" if kind == SEND else "send"
    return InputError(
        f"rank {rank}: {programs.describe_operation(rank, index)} has no matching {missing}. "
        f"Add the {missing}, or correct the ranks and tags"
    )
