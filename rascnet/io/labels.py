"""`--label NAME=SPEC`: short names for alternatives and varied values."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from rascnet.errors import InputError, add_error_context, create_unknown_name_error


def get_label_column(key: str) -> str:
    """Return the column of results.csv that contains the labels of the values of `key`."""
    return f"{key}_label"


def format_key_value(value: object) -> str:
    """Return a cell of a varied key's column as the user would write it."""
    return "none" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def find_value(spec: str, values: Mapping[str, Sequence[str]]) -> tuple[str, str]:
    """Return the key and the value in `values` that `spec`, a VALUE or KEY=VALUE, selects.

    A path may omit its directory, and a stack its routing.
    """
    choices = {f"{key}={value}": (key, value) for key in values for value in values[key]}
    if spec in choices:
        return choices[spec]
    query = spec.lower()
    for is_match in (
        lambda name: query in (name, name.partition("=")[2]),
        lambda name: name.endswith(("/" + query.partition("=")[2], "/" + query)),
    ):
        matches = [name for name in choices if is_match(name.lower())]
        if len(matches) > 1:
            raise InputError(f'"{spec}" is ambiguous. Specify {" or ".join(matches)}')
        if matches:
            return choices[matches[0]]
    raise create_unknown_name_error("alternative or varied value", spec, choices)


def resolve_labels(
    labels: Iterable[tuple[str, str]],
    values: Mapping[str, Sequence[str]],
    ignores_unknown: bool = False,
) -> dict[tuple[str, str], str]:
    """Return the name of each (key, value) in `values` that a (name, spec) in `labels` selects.

    A later label of a value replaces an earlier one.
    """
    names = {}
    with add_error_context("label"):
        for name, spec in labels:
            with contextlib.suppress(InputError) if ignores_unknown else contextlib.nullcontext():
                names[find_value(spec, values)] = name
        for key in values:
            shown = Counter(names.get((key, value), value) for value in set(values[key]))
            if duplicates := [name for name, count in shown.items() if count > 1]:
                raise InputError(f'"{duplicates[0]}" names two values of {key}. Use distinct names')
    return names


def add_label_columns(
    table: pl.DataFrame, keys: Iterable[str], labels: Sequence[tuple[str, str]]
) -> pl.DataFrame:
    """Return `table` with each (name, spec) of `labels` in the label column of one of `keys`."""
    if not labels:
        return table
    values = {key: list(map(format_key_value, table[key])) for key in keys}
    previous = [
        (name, f"{key}={value}")
        for key in values
        if get_label_column(key) in table
        for value, name in dict(zip(values[key], table[get_label_column(key)], strict=True)).items()
        if name is not None
    ]
    names = resolve_labels([*previous, *labels], values)
    return table.with_columns(
        pl.Series(
            get_label_column(key), [names.get((key, each)) for each in values[key]], pl.String
        )
        for key in dict.fromkeys(key for key, _ in names)
    )
