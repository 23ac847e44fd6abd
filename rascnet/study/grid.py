"""Expand a study's axes into an experiment for each point of the parameter grid."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.specs import Spec
from rascnet.study.controlled import ControlledExperiment
from rascnet.study.definition import MAX_RUNS, Study
from rascnet.study.experiment import Experiment, SpecLocation


@dataclass(frozen=True)
class Point:
    """One combination of axis values: a row of the table, which is run once per seed."""

    labels: dict[str, str]
    """The displayed value of each key."""
    values: dict[str, str]
    """The full value of each key."""
    experiment: Experiment

    def create_experiment(self, seed: int) -> Experiment:
        return self.experiment.model_copy(update={"seed": seed})


class Grid:
    """A study's validated points. In a search, they are at the low end of the range."""

    def __init__(self, study: Study) -> None:
        self.study = study
        seed_count = study.precision.max_seeds if study.precision else len(study.seeds)
        run_count = seed_count * math.prod(len(axis.values) for axis in study.axes)
        if run_count > MAX_RUNS:
            raise InputError(
                f"the study has {run_count:,} runs, which exceeds the maximum of {MAX_RUNS:,}. "
                "Use fewer seeds or values"
            )
        axes = {axis.key: list(zip(axis.labels, axis.values, strict=True)) for axis in study.axes}
        if study.find:
            axes[study.find.key] = [(study.find.low, study.find.low)]
        choices = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
        labels = [{key: label for key, (label, _) in each.items()} for each in choices]
        values = [{key: value for key, (_, value) in each.items()} for each in choices]
        experiments = [self._build_experiment(each) for each in values]
        specs = [experiment.list_specs() for experiment in experiments]
        all_specs = list(itertools.chain.from_iterable(specs))
        _check_keys([key for key in axes if key not in study.kind.model_fields], all_specs, study)
        points = list(map(_build_point, labels, values, experiments, specs))
        self._demand_settings = self._get_demand_settings(points, all_specs)
        self.points = [self._apply_demand_settings(point) for point in points]

    def move_point(self, point: Point, key: str, value: str) -> Point:
        """Return a copy of `point` with `key` set to `value`."""
        values = point.values | {key: value}
        experiment = self._build_experiment(values)
        moved = _build_point(
            point.labels | {key: value}, values, experiment, experiment.list_specs()
        )
        return self._apply_demand_settings(moved)

    def _get_demand_settings(
        self, points: list[Point], specs: list[SpecLocation]
    ) -> dict[str, Any]:
        """Return the settings that give every point the demand of the reference point."""
        study = self.study
        if not issubclass(study.kind, ControlledExperiment):
            return {}
        keys = [axis.key for axis in study.axes if len(axis.values) > 1]
        keys += [study.find.key] if study.find else []
        varied_fields = set(keys) | {spec.field for spec in specs if any(map(spec.has_key, keys))}
        reference: Any = self._build_reference(points[0])
        experiments = [point.experiment for point in points]
        return dict(reference.get_demand_settings(experiments, varied_fields))

    def _build_reference(self, first_point: Point) -> Experiment:
        """Return the experiment with each varied key as the user wrote it inside a spec.

        Any other key has its first value, or in a search the high end of its range.
        """
        find = self.study.find
        values = first_point.values | ({find.key: find.high} if find else {})
        reference = self._build_experiment(values)
        spec_keys = [key for key in values if key not in self.study.kind.model_fields]
        for key, location in itertools.product(spec_keys, reference.list_specs()):
            name = key.rpartition(".")[2]
            if location.has_key(key) and not _is_specified(reference, location, name):
                reference = _set_spec_key(reference, location, name, values[key])
        return reference

    def _apply_demand_settings(self, point: Point) -> Point:
        if not isinstance(point.experiment, ControlledExperiment):
            return point
        experiment = point.experiment.with_demand_settings(self._demand_settings)
        return replace(point, experiment=experiment)

    def _build_experiment(self, values: Mapping[str, str]) -> Experiment:
        """Return the study's experiment with the `values` that are top-level options applied."""
        kind = self.study.kind
        varied = {key: value for key, value in values.items() if key in kind.model_fields}
        options = self.study.options | varied | {"seed": max(self.study.seeds)}
        absent = {key for key, value in varied.items() if _is_absent(kind, key, value)}
        return kind.check({key: value for key, value in options.items() if key not in absent})


def _build_point(
    labels: dict[str, str],
    values: dict[str, str],
    experiment: Experiment,
    specs: list[SpecLocation],
) -> Point:
    """Return a validated point, with the `values` that are parameters of `specs` applied."""
    for (key, value), location in itertools.product(values.items(), specs):
        if key not in type(experiment).model_fields and location.has_key(key):
            experiment = _set_spec_key(experiment, location, key.rpartition(".")[2], value)
    experiment.check_specs()
    return Point(labels, values, experiment)


def _is_absent(kind: type[Experiment], key: str, value: str) -> bool:
    """Return True if the varied `value` means that the option `key` is omitted."""
    if issubclass(kind, ControlledExperiment) and key in kind.literal_none_fields:
        return False
    return value.lower() == "none" and not kind.model_fields[key].default


def _is_specified(experiment: Experiment, location: SpecLocation, key: str) -> bool:
    text = getattr(experiment, location.field)
    spec = Spec.parse(text if location.item_index is None else text[location.item_index])
    return key in spec.options or (key == location.argument and bool(spec.argument))


def _set_spec_key(
    experiment: Experiment, location: SpecLocation, key: str, value: str
) -> Experiment:
    def update_spec(text: str) -> str:
        spec = Spec.parse(text)
        if key == location.argument and spec.argument:
            spec = Spec(spec.name, spec.options)
        return str(spec.with_options({key: value}))

    current, index = getattr(experiment, location.field), location.item_index
    if index is None:
        return experiment.model_copy(update={location.field: update_spec(current)})
    texts = (*current[:index], update_spec(current[index]), *current[index + 1 :])
    return experiment.model_copy(update={location.field: texts})


def _check_keys(keys: list[str], specs: list[SpecLocation], study: Study) -> None:
    """Raise `InputError` unless each of `keys` sets its own parameter of one of `specs`."""
    keys_by_parameter: dict[tuple[str, int | None, str], str] = {}
    for key in keys:
        with add_error_context("find" if study.find and key == study.find.key else "vary"):
            for owner in _find_owners(key, specs, study):
                other = keys_by_parameter.setdefault((*owner, key.rpartition(".")[2]), key)
                if other != key:
                    raise InputError(f"{other} and {key} set the same parameter. Remove one")


def _find_owners(key: str, specs: list[SpecLocation], study: Study) -> list[tuple[str, int | None]]:
    """Return the (field, item index) of each of `specs` that has the parameter `key`."""
    owners = {(spec.field, spec.item_index): spec for spec in specs if spec.has_key(key)}
    if not owners:
        qualified = {f"{_get_spec_name(spec)}.{name}" for spec in specs for name in spec.keys}
        bare = {*study.kind.model_fields, *(name for spec in specs for name in spec.keys)}
        raise create_unknown_name_error("key", key, qualified if "." in key else bare)
    if len(owners) > 1 and "." not in key:
        names = " or ".join(sorted({f"{_get_spec_name(spec)}.{key}" for spec in owners.values()}))
        raise InputError(f"{key} is a parameter of several specs. Specify {names}")
    return list(owners)


def _get_spec_name(location: SpecLocation) -> str:
    return location.field if location.item_index is None else location.names[-1]
