"""Parser of the layer files that AICB writes for SimAI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rascnet.errors import InputError, add_error_context
from rascnet.io.cells import parse_number
from rascnet.io.files import read_text
from rascnet.tasks.graph import MAX_RANKS
from rascnet.units import MAX_SIZE_BYTES, MAX_TIME_PS

POLICIES = ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_TRANSFORMER", "DATA", "MICRO")
MAX_LAYERS = 1_000_000
TENSOR_KEY = "model_parallel_NPU_group"
_COUNT_KEYS = (TENSOR_KEY, "ep", "pp", "vpp", "ga", "all_gpus")
_LIST_KEYS = ("checkpoints", "checkpoint_initiates")
_COLLECTIVE_TYPES = {
    "ALLREDUCE": "all-reduce",
    "ALLGATHER": "all-gather",
    "REDUCESCATTER": "reduce-scatter",
    "ALLTOALL": "all-to-all",
    "BROADCAST": "broadcast",
}
_PHASES = (("forward", "tp"), ("input gradient", "tp"), ("weight gradient", "dp"))
"""The name and the default group of each phase, in the order of their columns."""
_LAYER_FIELD_COUNT = 12


class Phase(NamedTuple):
    """One layer's computation and subsequent collective, in one of the three passes."""

    name: str
    line: int
    compute_ps: int
    collective_type: str | None
    group: str
    """tp, dp, ep or dp_ep."""
    size_bytes: int
    update_ps: int


class Layer(NamedTuple):
    forward: Phase
    input_gradient: Phase
    weight_gradient: Phase


@dataclass
class AicbFile:
    policy: str
    header_line: int
    counts: dict[str, int] = field(default_factory=dict)
    """The header's values for `_COUNT_KEYS`."""
    layers: list[Layer] = field(default_factory=list)
    recomputed_layers: dict[int, range] = field(default_factory=dict)
    """By layer index, the layers whose forward phases run again before its input gradient."""
    messages: list[str] = field(default_factory=list)


def read_aicb_file(path: Path) -> AicbFile:
    lines = _iterate_lines(read_text(path))
    header_line, (policy, *header) = next(lines, (1, [""]))
    with add_error_context(path, header_line):
        if policy not in POLICIES:
            raise InputError(f'the policy "{policy[:80]}" is not one of {", ".join(POLICIES)}')
        aicb = AicbFile(policy, header_line)
        checkpoints, initiators = _parse_header(header, aicb)
    count_line, tokens = next(lines, (header_line + 1, []))
    with add_error_context(path, count_line):
        layer_count = _parse_integer("layer count", " ".join(tokens), 1, MAX_LAYERS)
    for _, (line, tokens) in zip(range(layer_count), lines, strict=False):
        with add_error_context(path, line):
            aicb.layers.append(_parse_layer(line, tokens))
    if len(aicb.layers) < layer_count:
        problem = f"the layer count is {layer_count:,}, but {len(aicb.layers):,} layers follow"
        remedy = "If the file is complete, correct the count"
        raise InputError(f"{problem}. {remedy}", path=path, line=count_line)
    if extra_count := sum(1 for _ in lines):
        aicb.messages.append(f"lines after the last layer, which were ignored: {extra_count:,}")
    with add_error_context(path, header_line):
        aicb.recomputed_layers = _find_recomputed_layers(checkpoints, initiators, layer_count)
    return aicb


def _iterate_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the tokens of each line that is not blank."""
    for number, line in enumerate(text.split("\n"), 1):
        if tokens := line.split():
            yield number, tokens


def _parse_integer(name: str, token: str, minimum: int, maximum: int) -> int:
    with add_error_context(name):
        if (number := parse_number(token[:80])) != round(number):
            raise InputError(f"{token} is not an integer")
        if not minimum <= number <= maximum:
            raise InputError(f"{token} is not between {minimum} and {maximum:,}")
    return int(number)


def _parse_header(tokens: list[str], aicb: AicbFile) -> list[list[int]]:
    """Set `aicb.counts`, and return the layer indices for each of `_LIST_KEYS`."""
    leading_text, *parts = re.split(r"(?:^| )([A-Za-z_]\w*)(?::|(?= |$))", " ".join(tokens))
    if leading_text:
        raise InputError(f'expected KEY: VALUE after the policy, got "{leading_text[:80]}"')
    texts = {key: text.strip() for key, text in zip(parts[::2], parts[1::2], strict=True)}
    if len(texts) < len(parts) // 2:
        repeated_key = next(key for key in texts if parts[::2].count(key) > 1)
        raise InputError(f"{repeated_key} is given twice. Remove one occurrence")
    for key, text in texts.items():
        if key in _COUNT_KEYS:
            if count := _parse_integer(key, text, 0, MAX_RANKS):  # AICB writes 0 for "unset".
                aicb.counts[key] = count
        elif key not in (*_LIST_KEYS, "pp_comm"):
            aicb.messages.append(f"the header key {key[:80]} was ignored")
    return [_parse_index_list(key, texts.get(key, "0")) for key in _LIST_KEYS]


def _parse_index_list(key: str, text: str) -> list[int]:
    count, *indices = (_parse_integer(key, token, 0, MAX_LAYERS) for token in text.split(" "))
    if count != len(indices):
        raise InputError(f"{key}: expected {count} layer indices, got {len(indices)}")
    return indices


def _find_recomputed_layers(
    checkpoints: list[int], initiators: list[int], layer_count: int
) -> dict[int, range]:
    if (max_index := max(checkpoints + initiators, default=0)) >= layer_count:
        raise InputError(f"the checkpoint layer {max_index} must be less than {layer_count}")
    initiator_set, checkpoint_set = set(initiators), set(checkpoints)
    recomputed_layers, checkpoint = {}, None
    for index in sorted(initiator_set | checkpoint_set):
        if index in initiator_set:
            if checkpoint is None:
                raise InputError(f"checkpoint_initiates: no checkpoint precedes layer {index}")
            recomputed_layers[index] = range(checkpoint, index)
        if index in checkpoint_set:
            checkpoint = index
    return recomputed_layers


def _parse_layer(line: int, tokens: list[str]) -> Layer:
    if len(tokens) != _LAYER_FIELD_COUNT:
        raise InputError(
            f"a layer has {_LAYER_FIELD_COUNT} fields, got {len(tokens)}. Expected: name, -1, "
            "three times NS TYPE BYTES, and the update time"
        )
    name, _, *fields, update_text = tokens
    update_ps, phases = _parse_duration_ps("update time", update_text), []
    for index, (phase_name, default_group) in enumerate(_PHASES):
        time_text, type_text, size_text = fields[3 * index : 3 * index + 3]
        type_name, separator, group = type_text.partition("_")
        is_known = type_name in _COLLECTIVE_TYPES and separator + group in ("", "_EP", "_DP_EP")
        if not is_known and type_text != "NONE":
            raise InputError(
                f'{phase_name} collective: "{type_text[:80]}" must be NONE, or one of '
                f"{', '.join(_COLLECTIVE_TYPES)} with an optional _EP or _DP_EP"
            )
        phases.append(
            Phase(
                name=f"{name} {phase_name}",
                line=line,
                compute_ps=_parse_duration_ps(f"{phase_name} time", time_text),
                collective_type=_COLLECTIVE_TYPES.get(type_name),
                group=group.lower() or default_group,
                size_bytes=_parse_integer(f"{phase_name} size", size_text, 0, MAX_SIZE_BYTES),
                update_ps=update_ps,
            )
        )
    return Layer(*phases)


def _parse_duration_ps(name: str, nanoseconds: str) -> int:
    with add_error_context(name):
        if not 0 <= (duration_ps := round(parse_number(nanoseconds[:80]) * 1000)) <= MAX_TIME_PS:
            raise InputError(f"{nanoseconds} is not between 0 and {MAX_TIME_PS // 1000:,} ns")
    return duration_ps
