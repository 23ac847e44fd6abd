"""Resolve user-visible node ids, ranges and percentages to node indices."""

import math
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.topology.model import MAX_NODES, Topology


def lookup_node_indices(topology: Topology, names: pl.Series) -> pl.Series:
    """Return the node index of each id in `names`, or null for an unknown id."""
    ids = pl.Series(topology.ids)
    if ids.dtype.is_integer():
        names = names.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    return names.replace_strict(ids, np.arange(len(ids)), default=None, return_dtype=pl.Int64)


def select_hosts(topology: Topology, text: str, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return the hosts for `text`: a list such as `0+3+8-15`, or a random sample such as `25%`.

    In a list with a `*`, hosts may repeat: `0-1*2+0` is 0, 0, 1, 1, 0.
    """
    if percentage := re.fullmatch(r"(\d+\.?\d*)\s*%", text):
        if not 0 < float(percentage[1]) <= 100:
            raise InputError(f'the host percentage must be above 0% and at most 100%, got "{text}"')
        count = math.ceil(topology.host_count * float(percentage[1]) / 100 - 1e-9)
        return np.sort(rng.permutation(topology.host_count)[:count])
    if "*" in text and text not in topology.index_by_id:
        return _parse_repeated_hosts(topology, text)
    return parse_node_list(topology, text, "host")


def _parse_repeated_hosts(topology: Topology, text: str) -> NDArray[np.int64]:
    parts, total_count = [], 0
    for part in text.split("+"):
        names, _, count = part.partition("*") if "*" in part else (part, "", "1")
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", count.strip()):
            raise InputError(f'the count after * must be a positive integer, got "{part}"')
        hosts = parse_node_list(topology, names, "host")
        if (total_count := total_count + len(hosts) * int(count)) > MAX_NODES:
            raise InputError(f"the list exceeds the maximum of {MAX_NODES:,} entries")
        parts.append(hosts.repeat(int(count)))
    return np.concatenate(parts)


def parse_node_list(
    topology: Topology, text: str, kind: Literal["host", "node"]
) -> NDArray[np.int64]:
    """Return the distinct node indices in `text`, a list of ids and ranges joined by `+`."""
    count = topology.host_count if kind == "host" else topology.node_count
    indices = {}
    for part in text.split("+"):
        for name in _expand_range(topology, part.strip()):
            indices[name] = topology.index_by_id.get(name, count)
            if indices[name] >= count:
                raise InputError(
                    f'the fabric has no {kind} "{name}". Use one of its {count:,} {kind} ids'
                )
    return np.array(list(indices.values()), np.int64)


def _expand_range(topology: Topology, part: str) -> Iterable[int | str]:
    match = re.fullmatch(r"(-?[0-9]{1,19})(?:\.0*|-([0-9]{1,19}))?", part)
    if not match or topology.ids.dtype.kind != "i":
        return [part]
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise InputError(f'the range "{part}" is descending. Write {last}-{first}')
    return range(first, last + 1)
