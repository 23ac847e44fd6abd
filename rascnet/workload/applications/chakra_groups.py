"""The process groups of a Chakra trace, from a JSON file or from PyTorch's metadata node."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from rascnet.errors import InputError
from rascnet.tasks.graph import IntArray
from rascnet.workload.applications.trace_builder import TraceBuilder

_WORLD_NAMES = ("", "0")


class GroupTable:
    """Assigns one group of `builder` to each communicator, in whichever file it occurs."""

    def __init__(
        self, builder: TraceBuilder, named_groups: dict[str, Any], shape: tuple[int, ...] | None
    ) -> None:
        """`named_groups` is the result of `parse_group_file`. `shape` is that of the ranks."""
        self._builder, self._named_groups, self._shape = builder, named_groups, shape
        self._indices: dict[tuple[str, tuple[int, ...], bytes], int] = {}
        self.start_file()

    def start_file(self) -> None:
        """Discard the previous file's definitions: a name may have other ranks in the next."""
        self._file_groups: dict[str, Any] = {}
        self._file_indices: dict[tuple[str, tuple[bool, ...]], int] = {}

    def add_metadata(self, inputs: bytes) -> None:
        """Define the groups in the inputs of PyTorch's metadata node, which look like ['JSON']."""
        entries = _parse_json(inputs[2:-2])
        if not isinstance(entries, list) or not all(
            isinstance(entry, dict) and entry.keys() >= {"pg_name", "ranks"} for entry in entries
        ):
            raise InputError("expected a JSON list of objects with pg_name and ranks")
        all_ranks = range(self._builder.rank_count)
        self._file_groups |= {
            str(entry["pg_name"]): entry["ranks"] or all_ranks for entry in entries
        }

    def find_group(self, name: str, is_involved: tuple[bool, ...]) -> int:
        """Return the index of the group with this `pg_name` and `involved_dim`."""
        if (name, is_involved) not in self._file_indices:
            ranks = self._list_ranks(name, is_involved)
            key = (
                "" if name in _WORLD_NAMES else name,
                ranks.shape,
                hashlib.sha256(ranks.tobytes()).digest(),
            )
            if key not in self._indices:
                self._indices[key] = self._builder.add_group(ranks)
            self._file_indices[name, is_involved] = self._indices[key]
        return self._file_indices[name, is_involved]

    def _list_ranks(self, name: str, is_involved: tuple[bool, ...]) -> IntArray:
        rank_count = self._builder.rank_count
        if name in _WORLD_NAMES:
            return (
                _split_by_dimensions(self._shape, is_involved)
                if self._shape
                else np.arange(rank_count)
            )
        for definitions in (self._named_groups, self._file_groups):
            if name in definitions:
                return _check_group(name[:80], definitions[name], rank_count)
        raise InputError(
            f'pg_name "{name[:80]}" is not defined. Set group_file= to a JSON file that lists its '
            'ranks, such as {"1": [0, 1]}'
        )


def parse_group_file(contents: bytes | str) -> dict[str, Any]:
    """Return the unchecked rank list of each group name."""
    groups = _parse_json(contents)
    if not isinstance(groups, dict):
        raise InputError('expected a JSON object of rank lists, such as {"1": [0, 1], "2": [2, 3]}')
    return groups


def _check_group(name: str, ranks: Any, rank_count: int) -> IntArray:
    """Return `ranks` as an array, or raise InputError unless they are distinct and exist."""
    if not isinstance(ranks, list | range) or not ranks:
        raise InputError(f'group "{name}" must be a list of at least one rank')
    for rank in ranks:
        if type(rank) is not int:
            raise InputError(f'group "{name}" must contain integers, got {json.dumps(rank)[:80]}')
        if not 0 <= rank < rank_count:
            raise InputError(
                f'group "{name}" contains {str(rank)[:80]}, but the trace has the ranks 0 to '
                f"{rank_count - 1}. Are some files missing?"
            )
    if len(set(ranks)) < len(ranks):
        raise InputError(f'group "{name}" contains a rank twice. Remove one occurrence')
    return np.array(ranks, np.int64)


def _split_by_dimensions(shape: Sequence[int], is_involved: Sequence[bool]) -> IntArray:
    """Return one group per row: the ranks that differ only along the involved dimensions.

    The first dimension of `shape` varies fastest. One that `is_involved` omits is involved.
    """
    ranks = np.arange(np.prod(shape)).reshape(shape[::-1])
    fixed_axes = [
        len(shape) - 1 - axis for axis, flag in enumerate(is_involved[: len(shape)]) if not flag
    ]
    ranks = np.moveaxis(ranks, fixed_axes, range(len(fixed_axes)))
    return ranks.reshape(np.prod(ranks.shape[: len(fixed_axes)], dtype=int), -1)


def _parse_json(text: bytes | str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON is invalid: {error}") from None
