"""Check that the members of each group execute the same collectives, and index them.

A *sequence* is the list of one program's collectives on one group.
"""

from dataclasses import fields

import numpy as np

from rascnet.errors import InputError
from rascnet.tasks.analysis.programs import Programs, get_offsets
from rascnet.tasks.graph import COLLECTIVE, IntArray

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _find_keys(sorted_keys: IntArray, keys: IntArray) -> IntArray:
    """Return the position of each of `keys` in `sorted_keys`, or -1."""
    positions = np.searchsorted(sorted_keys, keys)
    return np.where(np.append(sorted_keys, -1)[positions] == keys, positions, -1)


class Groups:
    """The members of all groups, concatenated, and each program's sequences."""

    def __init__(self, programs: Programs) -> None:
        """Raise InputError if a group is invalid, or if its members' collectives differ."""
        self._programs, columns = programs, programs.columns
        self._group_count = max(len(programs.graph.groups), 1)
        indices = np.flatnonzero(columns["kind"] == COLLECTIVE)
        keys = columns["program"][indices] * self._group_count + columns["group"][indices]
        self.indices = indices[np.argsort(keys, kind="stable")]
        """The collective operations, ordered by sequence."""
        self._sequence_keys, self.sequence_lengths = np.unique(keys, return_counts=True)
        self.sequence_offsets = get_offsets(self.sequence_lengths)
        self._list_specs(columns["collective"][self.indices])
        self._list_members()
        self.rank_members = self._find_rank_members()
        """For each rank and each sequence of its program, the rank's index among all members."""
        self._check_sequences()

    def _list_specs(self, collectives: IntArray) -> None:
        used, inverse = np.unique(collectives, return_inverse=True)
        specs = [self._programs.graph.collectives[index] for index in used.tolist()]
        self.specs = list(dict.fromkeys(specs))
        numbers = {spec: number for number, spec in enumerate(self.specs)}
        self.spec_indices = np.array([numbers[spec] for spec in specs], np.int64)[inverse]
        """For each of `indices`, its position in the distinct `specs`."""

    def _list_members(self) -> None:
        graph = self._programs.graph
        matrices = [np.atleast_2d(group) for group in graph.groups] or [np.zeros((0, 1), np.int64)]
        sizes = np.array([matrix.size for matrix in matrices])
        self.member_ranks: IntArray = np.concatenate(matrices, axis=None).astype(np.int64)
        self._member_groups = np.repeat(np.arange(len(sizes)), sizes)
        self._member_counts = np.repeat([matrix.shape[1] for matrix in matrices], sizes)
        members = np.arange(len(self.member_ranks))
        positions = members - get_offsets(sizes)[self._member_groups]
        self.first_members = members - positions % self._member_counts
        """For each member, the first member of its row."""
        for rank in np.setdiff1d(self.member_ranks, np.arange(graph.rank_count))[:1]:
            raise InputError(f"a group contains rank {rank}, but there are {graph.rank_count}")
        keys = self._programs.rank_programs[self.member_ranks] * self._group_count
        self.member_sequences = _find_keys(self._sequence_keys, keys + self._member_groups)
        """For each member, its sequence, or -1 if it executes no collective on the group."""

    def get_sequence_slots(self) -> IntArray:
        """Return the position of each sequence among those of its program."""
        programs = self._sequence_keys // self._group_count
        return np.arange(len(programs)) - np.searchsorted(programs, programs)

    def _find_rank_members(self) -> IntArray:
        programs = self._programs
        keys = self.member_ranks * self._group_count + self._member_groups
        order = np.argsort(keys)
        for member in order[1:][np.diff(keys[order]) == 0][:1]:
            raise InputError(f"a group contains rank {self.member_ranks[member]} twice")
        first_indices = self.indices[self.sequence_offsets[:-1]]
        program_starts = programs.offsets[programs.columns["program"][first_indices]]
        ranks, sequences = programs.expand_to_ranks(program_starts)
        self.rank_offsets = get_offsets(np.bincount(ranks, minlength=programs.graph.rank_count))
        groups = self._sequence_keys[sequences] % self._group_count
        positions = _find_keys(keys[order], ranks * self._group_count + groups)
        for position in np.flatnonzero(positions < 0)[:1]:
            label = programs.describe_with_rank(first_indices[sequences[position]], ranks[position])
            raise InputError(f"{label} is on a group that does not contain that rank")
        return order[positions]

    def _check_sequences(self) -> None:
        """Compare each member's sequence with that of its row's first member, by a hash."""
        starts = self.sequence_offsets[:-1]
        ordinals = np.arange(len(self.indices)) - np.repeat(starts, self.sequence_lengths)
        bits = (ordinals << 32 | self.spec_indices + 1).astype(np.uint64) * _HASH_MULTIPLIER
        bits = (bits ^ bits >> np.uint64(31)) * _HASH_MULTIPLIER
        sums = np.append(np.uint64(0), np.cumsum(bits ^ bits >> np.uint64(29)))
        hashes = np.append(np.diff(sums[self.sequence_offsets]), np.uint64(0))
        member_hashes = hashes[self.member_sequences]
        for member in np.flatnonzero(member_hashes != member_hashes[self.first_members])[:1]:
            raise self._create_mismatch_error(self.first_members[member], member)
        spec_counts = np.array([spec.member_count for spec in self.specs], np.int64)
        sequence_counts = np.zeros(len(hashes), np.int64)
        sequence_counts[self.member_sequences] = self._member_counts
        expected_counts = np.repeat(sequence_counts[:-1], self.sequence_lengths)
        is_wrong = (spec_counts[self.spec_indices] != expected_counts) & (expected_counts > 0)
        for position in np.flatnonzero(is_wrong)[:1]:
            index = self.indices[position]
            raise InputError(
                f"{self._programs.describe_with_rank(index)} has member_count="
                f"{spec_counts[self.spec_indices[position]]}, but its group has "
                f"{expected_counts[position]} ranks"
            )

    def _get_positions(self, member: int) -> range:
        """Return the part of `indices` that `member` executes."""
        sequence = self.member_sequences[member]
        return range(*self.sequence_offsets[sequence : sequence + 2]) if sequence >= 0 else range(0)

    def _create_mismatch_error(self, *members: int) -> InputError:
        short, long = sorted(members, key=lambda member: len(self._get_positions(member)))
        ranks = self.member_ranks[[short, long]]
        short_positions, long_positions = map(self._get_positions, (short, long))
        for number, pair in enumerate(zip(short_positions, long_positions, strict=False), 1):
            specs = [self.specs[self.spec_indices[position]] for position in pair]
            if specs[0] != specs[1]:
                labels = map(self._programs.describe_with_rank, self.indices[list(pair)], ranks)
                values = {
                    field.name: [getattr(spec, field.name) for spec in specs]
                    for field in fields(specs[0])
                }
                name, (first, second) = next(
                    item for item in values.items() if item[1][0] != item[1][1]
                )
                return InputError(
                    f"mismatched collectives: {' and '.join(labels)} are both number {number} of "
                    f"their group, but have {name} {first} and {second}. Make them equal"
                )
        index = self.indices[long_positions[len(short_positions)]]
        label = self._programs.describe_with_rank(index, ranks[1])
        return InputError(
            f"mismatched collectives: {label} is number {len(short_positions) + 1} of its group, "
            f"but rank {ranks[0]} has only {len(short_positions)}. Add it to every member"
        )
