"""Decide whether the options of `rascnet pool` specify one search or a study of several."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rascnet.errors import InputError
from rascnet.pooling.options import Pooling
from rascnet.study.definition import EXECUTION_KEYS, STUDY_KEYS

_STUDY_ONLY_KEYS = (*STUDY_KEYS, "jobs", "cluster")
REPEATABLE_KEYS = ("topology", "stack", "policy", "pool_size")


def convert_to_study_options(
    file: Path | str | None, overrides: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return `overrides` as options of `compare`, or None if they specify a single search.

    A list of pool sizes becomes an axis. `resource` is always set, which selects the experiment.
    """
    known_keys = dict.fromkeys([*Pooling.model_fields, *STUDY_KEYS, *EXECUTION_KEYS])
    values = (Pooling.read_option_file(Path(file), known_keys) if file else {}) | dict(overrides)
    sizes = values.get("pool_size")
    if isinstance(sizes, str) and "," in sizes:
        values["pool_size"] = sizes = sizes.split(",")
    has_alternatives = any(_is_list(values.get(key)) for key in REPEATABLE_KEYS)
    if not has_alternatives and values.keys().isdisjoint(_STUDY_ONLY_KEYS):
        return None
    options = dict(overrides)
    options["resource"] = values.get("resource", Pooling.model_fields["resource"].default)
    if _is_list(sizes):
        options.pop("pool_size", None)
        options["vary"] = _add_size_axis(options.get("vary", ()), ",".join(map(str, sizes or ())))
    return options


def _add_size_axis(vary: Any, sizes: str) -> Any:
    if not isinstance(vary, Mapping):
        return (*([vary] if isinstance(vary, str) else vary), f"pool_size={sizes}")
    if "pool_size" in vary:
        raise InputError("pool_size is given both as an option and in vary. Remove one")
    return {**vary, "pool_size": sizes}


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)
