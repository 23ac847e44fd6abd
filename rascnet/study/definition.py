"""A study's definition: its common options, the axes that vary them, and its seeds."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.figures.options import FigureOptions, parse_pairs
from rascnet.io.labels import find_value, resolve_labels
from rascnet.metrics.names import parse_metrics
from rascnet.scenario.inputs import shorten_input_paths
from rascnet.scenario.options import make_untrusted_plugin_error
from rascnet.specs import Parameters, Spec, option
from rascnet.study.experiment import Experiment, list_experiment_kinds
from rascnet.study.listed_figures import parse_listed_figures
from rascnet.units import Fraction

MAX_RUNS = 100_000
MIN_PRECISION_SEEDS = 5
STUDY_KEYS = (
    "vary",
    "seeds",
    "baseline",
    "label",
    "figure",
    "find",
    "require",
    "latency_factor",
    "points",
    "statistic",
    "precision",
    "max_seeds",
)
LOAD_KEY = "load"
CURVE_DEFAULTS = {"workload": "poisson", "stack": "ecmp/udp"}
EXECUTION_KEYS = ("out", "no_plot", "jobs", "cluster")
"""The keys of a study that do not affect its results."""
_VALUE_SEPARATOR = re.compile(r",(?!\s*[A-Za-z_][\w.-]*\s*=)")


class Axis(NamedTuple):
    key: str
    values: tuple[str, ...]
    names: Mapping[str, str] = MappingProxyType({})
    """The user's label, by each of `specs` that has one."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.names.get(spec, spec) for spec in self.specs)

    @property
    def specs(self) -> tuple[str, ...]:
        """The values without rascnet's internal directories, if they remain distinct."""
        shortened = tuple(map(shorten_input_paths, self.values))
        return shortened if len(set(shortened)) == len(shortened) else self.values


class Range(NamedTuple):
    key: str
    low: str
    high: str

    def __str__(self) -> str:
        return f"{self.key}={self.low}..{self.high}"


class CurveSettings(Parameters):
    """The keys of a study that runs a load curve at each grid point."""

    latency_factor: float = option(
        3, "Latency at saturation, as a multiple of the zero-load latency", ge=1.1, le=1000
    )
    points: int = option(7, "Number of evenly spaced loads below saturation", ge=0, le=100)


class PrecisionSettings(Parameters):
    """The keys of a study that adds seeds until its confidence intervals are narrow enough."""

    precision: Fraction = option(
        ..., "Add seeds until each 95% interval is within this fraction of its mean", gt=0
    )
    max_seeds: int = option(30, "Maximum number of seeds for --precision", ge=3, le=MAX_RUNS)


@dataclass(frozen=True)
class Study:
    kind: type[Experiment]
    options: dict[str, Any]
    """The options that all runs share."""
    axes: tuple[Axis, ...]
    """An axis for each of `kind.alternative_keys`, then one for each varied key."""
    seeds: tuple[int, ...]
    baseline: dict[str, int]
    """The index of the baseline value, by the key of each axis that has one."""
    find: Range | None
    require: tuple[str, ...]
    sources: dict[str, Path] = field(default_factory=dict)
    """The path of the study file, by each key that was read from it."""
    curve: CurveSettings | None = None
    statistics: tuple[str, ...] = ()
    """The metrics to report in addition to those of `kind`."""
    precision: PrecisionSettings | None = None
    figures: tuple[FigureOptions, ...] = ()
    """The figures to draw instead of the default ones."""

    @property
    def varied_keys(self) -> list[str]:
        return self.keys[len(self.kind.alternative_keys) :]

    @property
    def specs_by_name(self) -> dict[str, dict[str, str]]:
        """For each key that has labels, the value that each label stands for."""
        labelled = [axis for axis in self.axes if axis.names]
        return {axis.key: {name: spec for spec, name in axis.names.items()} for axis in labelled}

    @property
    def keys(self) -> list[str]:
        """The columns that, together with the seed, identify a run."""
        searched_key = LOAD_KEY if self.curve else self.find and self.find.key
        return [axis.key for axis in self.axes] + ([searched_key] if searched_key else [])


class FigureSettings(NamedTuple):
    """The keys of a study file that are needed to draw its figures from saved results."""

    kind: type[Experiment]
    figures: tuple[FigureOptions, ...]
    labels: list[tuple[str, str]]
    out: Path | None


def read_figure_settings(file: Path) -> FigureSettings:
    """Read `file` without loading its plug-ins or input files."""
    values = Experiment.read_option_file(file, _list_known_keys())
    with add_error_context(file):
        kind = _select_kind(values.keys() - {*STUDY_KEYS, *EXECUTION_KEYS})
        figures = parse_listed_figures(values.get("figure", ()))
        return FigureSettings(
            kind, figures, _parse_labels(values.get("label", ())), values.get("out")
        )


def _list_known_keys() -> dict[str, None]:
    field_names = (name for kind in list_experiment_kinds() for name in kind.model_fields)
    return dict.fromkeys([*STUDY_KEYS, *EXECUTION_KEYS, *field_names])


def load_study(
    file: Path | None, overrides: Mapping[str, Any], is_curve: bool = False
) -> tuple[Study, dict[str, Any]]:
    """Return the study that `file` and `overrides` define, and the values of `EXECUTION_KEYS`.

    It is a study of load curves if `is_curve` is True, or if it has a key of `CurveSettings`.
    """
    overrides = {key: value for key, value in overrides.items() if not _is_empty(value)}
    known_keys = _list_known_keys()
    if unknown_keys := overrides.keys() - known_keys.keys():
        raise create_unknown_name_error("option", min(unknown_keys), known_keys)
    file_values = Experiment.read_option_file(file, known_keys) if file else {}
    kind = _select_kind({*overrides, *file_values} - {*STUDY_KEYS, *EXECUTION_KEYS})
    values = kind.merge_with_file(file, known_keys, overrides)
    if "cluster" in file_values and "cluster" not in overrides:
        raise InputError(
            "a scheduler can run code on this machine, so a study file cannot specify one. "
            "If you trust it, pass its address with --cluster (in Python, cluster=)",
            option="cluster",
            path=file,
        )
    sources = {key: file for key in file_values if file and key not in overrides}
    if "seed" in overrides and "seeds" not in overrides:
        values.pop("seeds", None)
    values.pop("vary", None)
    with add_error_context(file):
        file_axes = _parse_axes(file_values.get("vary", ()), file.parent if file else None)
    varied = _merge_axes(file, file_axes, overrides)
    if sum(["seeds" in overrides, "seed" in overrides, "seed" in varied]) > 1:
        raise InputError("specify only one of --seed, --seeds and --vary seed=")
    if conflicts := varied.keys() & overrides.keys() & {*kind.alternative_keys}:
        raise InputError(f"{min(conflicts)} is given both as an option and in vary. Remove one")
    execution_options = {key: values.pop(key) for key in EXECUTION_KEYS if key in values}
    with add_source_context(sources):
        curve = _extract_curve_settings(values, varied, is_curve)
        figures = parse_listed_figures(values.pop("figure", ()))
        # A file's labels may name alternatives that `overrides` have replaced.
        is_replaced = "label" in sources and not overrides.keys().isdisjoint(
            ("vary", *kind.alternative_keys, *file_axes)
        )
        study = _build_study(kind, values, varied, ignores_unknown_labels=is_replaced)
        return replace(study, sources=sources, curve=curve, figures=figures), execution_options


def _extract_curve_settings(
    values: dict[str, Any], varied: Collection[str], is_curve: bool
) -> CurveSettings | None:
    """Remove the curve settings from `values`, and give a curve the `CURVE_DEFAULTS`."""
    settings = {key: values.pop(key) for key in CurveSettings.model_fields if key in values}
    if not (settings or is_curve):
        return None
    for key in ("find", "require", "baseline", "statistic", "precision"):
        if key in values:
            raise InputError("cannot be combined with a load curve. Remove it", option=key)
    if LOAD_KEY in varied:
        raise InputError("a load curve sets the load itself. Remove load=", option="vary")
    values.update(CURVE_DEFAULTS | values)
    return CurveSettings.check(settings)


def _merge_axes(
    file: Path | None, file_axes: Mapping[str, tuple[str, ...]], overrides: Mapping[str, Any]
) -> dict[str, tuple[str, ...]]:
    """Return `file_axes`, overridden by the options and axes in `overrides`."""
    axes = {key: values for key, values in file_axes.items() if key not in overrides}
    override_axes = _parse_axes(overrides.get("vary", ()), None)
    if "plugin" in axes.keys() - override_axes.keys():
        paths = list(axes["plugin"])
        flags = ["--vary", f"plugin={','.join(paths)}"]
        raise make_untrusted_plugin_error(file, flags, f"vary={ {'plugin': paths} }")
    return axes | override_axes


@contextlib.contextmanager
def add_source_context(sources: Mapping[str, Path]) -> Iterator[None]:
    """Prefix an `InputError` with the file that `sources` records for the error's option."""
    try:
        yield
    except InputError as error:
        if file := sources.get(error.option or ""):
            raise error.with_context(file) from None
        raise


def _build_study(
    kind: type[Experiment],
    values: dict[str, Any],
    varied: dict[str, tuple[str, ...]],
    ignores_unknown_labels: bool,
) -> Study:
    seed = values.pop("seed", kind.model_fields["seed"].default)
    precision = _extract_precision_settings(values)
    seeds = _parse_seeds(varied.pop("seed", values.pop("seeds", [seed])))
    if precision:
        seeds = _extend_first_seeds(seeds, precision)
    statistics = (*_to_strings(values.pop("statistic", ())), *varied.pop("statistic", ()))
    with add_error_context("statistic"):
        parse_metrics(statistics)
    find, require = _parse_range(values.pop("find", None)), _to_strings(values.pop("require", ()))
    if find and not require:
        raise InputError(
            "find and require must be used together, as in --find load=0.1..1 --require 'p99<5ms'"
        )
    axes = []
    for key in kind.alternative_keys:
        listed = _to_strings(values.pop(key, ())) or _to_strings(kind.model_fields[key].default)
        axes.append(Axis(key, varied.pop(key, listed)))
    axes += [Axis(*item) for item in varied.items()]
    if find and find.key == "plugin":
        raise InputError("plugin is a file path and has no range. Use a numeric key", option="find")
    if find and find.key in ("seed", *(axis.key for axis in axes)):
        reason = f"{find.key} cannot be both varied and searched. Search another key"
        raise InputError(reason, option="find")
    axes = _label_axes(axes, _parse_labels(values.pop("label", ())), ignores_unknown_labels)
    with add_error_context("baseline"):
        baselines = _to_strings(values.pop("baseline", ()))
        baseline = dict(_parse_baseline(text, axes) for text in baselines)
    study = Study(kind, values, tuple(axes), seeds, baseline, find, require)
    return replace(study, statistics=statistics, precision=precision)


def _extract_precision_settings(values: dict[str, Any]) -> PrecisionSettings | None:
    settings = {key: values.pop(key) for key in PrecisionSettings.model_fields if key in values}
    if not settings:
        return None
    if "precision" not in settings:
        raise InputError("has no effect without --precision, such as 5%", option="max_seeds")
    if "find" in values:
        raise InputError("cannot be combined with find. Use --seeds", option="precision")
    return PrecisionSettings.check(settings)


def _extend_first_seeds(seeds: tuple[int, ...], precision: PrecisionSettings) -> tuple[int, ...]:
    """Return `seeds`, with enough further ones that a narrow interval is not a coincidence."""
    if len(seeds) > precision.max_seeds:
        reason = f"{precision.max_seeds} is less than the {len(seeds):,} seeds. Increase it"
        raise InputError(reason, option="max_seeds")
    added_count = min(MIN_PRECISION_SEEDS, precision.max_seeds) - len(seeds)
    return (*seeds, *range(max(seeds) + 1, max(seeds) + 1 + added_count))


def _select_kind(option_names: Collection[str]) -> type[Experiment]:
    for kind in list_experiment_kinds():
        if all(name in kind.model_fields for name in option_names):
            return kind
    raise InputError(
        f"no kind of experiment accepts all of {', '.join(sorted(option_names))}. "
        "Use the options of either run or place"
    )


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


def _is_collection(value: object) -> bool:
    return hasattr(value, "__iter__") and not isinstance(value, str)


def _to_strings(value: Any) -> tuple[str, ...]:
    """Return `value`, a scalar or a collection, as distinct strings in their original order."""
    return tuple(dict.fromkeys(map(_to_string, value if _is_collection(value) else [value])))


def _to_string(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value).strip()


def _normalize_key(text: str) -> str:
    prefix, dot, key = text.strip().rpartition(".")
    return prefix + dot + key.lower().lstrip("-").replace("-", "_")


def _parse_axes(vary: Any, directory: Path | None) -> dict[str, tuple[str, ...]]:
    axes: dict[str, tuple[str, ...]] = {}
    with add_error_context("vary"):
        for key, values in _iterate_pairs(vary):
            items = _VALUE_SEPARATOR.split(values) if isinstance(values, str) else values
            texts = _to_strings(items)
            if not (key and any(texts)):
                raise InputError(f'"{key}" has no values. Use the form load=0.25,0.5,1')
            if _normalize_key(key) in axes:
                raise InputError(f"{key} is specified twice. List all of its values once")
            resolved = (_resolve_path(directory, text) if text else "none" for text in texts)
            axes[_normalize_key(key)] = _to_strings(resolved)
    return axes


def _iterate_pairs(vary: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (key, values) from `KEY=A,B` strings, or from a table with nested dotted keys."""
    if not isinstance(vary, Mapping):
        yield from (text.partition("=")[::2] for text in _to_strings(vary))
        return
    for key, values in vary.items():
        if isinstance(values, Mapping):
            yield from _iterate_pairs(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", values


def _resolve_path(directory: Path | None, text: str) -> str:
    """Return `text` prefixed with `directory` if it names a file there, and otherwise unchanged."""
    if directory is None or not os.path.isfile(directory / Spec.parse(text).head):
        return text
    return (directory / text).as_posix()


def _parse_seeds(value: Any) -> tuple[int, ...]:
    """Return the seeds in the collection `value`, or seeds 1 to `value` for a scalar."""
    texts = _to_strings(value)
    if not texts or not all(re.fullmatch(r"[0-9]{1,19}", text) for text in texts):
        raise InputError(f'"{", ".join(texts)}" is not a non-negative integer', option="seeds")
    if _is_collection(value):
        return tuple(map(int, texts))
    if not 1 <= int(texts[0]) <= MAX_RUNS:
        raise InputError(f"{value} is not between 1 and {MAX_RUNS:,}", option="seeds")
    return tuple(range(1, int(texts[0]) + 1))


def _parse_range(text: Any) -> Range | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([^=]+)=(.+?)\.\.(.+)", str(text))):
        raise InputError(f'"{text}" is not of the form KEY=LOW..HIGH', option="find")
    return Range(_normalize_key(match[1]), match[2].strip(), match[3].strip())


def _parse_labels(value: Any) -> list[tuple[str, str]]:
    with add_error_context("label"):
        return [(name, shorten_input_paths(spec)) for name, spec in parse_pairs(value, "NAME=SPEC")]


def _label_axes(
    axes: list[Axis], labels: list[tuple[str, str]], ignores_unknown: bool
) -> list[Axis]:
    names = resolve_labels(labels, {axis.key: axis.specs for axis in axes}, ignores_unknown)
    return [
        axis._replace(names={spec: name for (key, spec), name in names.items() if key == axis.key})
        for axis in axes
    ]


def _parse_baseline(text: str, axes: list[Axis]) -> tuple[str, int]:
    """Return the axis key and value index that `text`, a label, VALUE or KEY=VALUE, selects."""
    varied = {axis.key: axis for axis in axes if len(axis.values) > 1}
    for axis in varied.values():
        if text in axis.names.values():
            return axis.key, axis.labels.index(text)
    key, spec = find_value(shorten_input_paths(text), {k: axis.specs for k, axis in varied.items()})
    return key, varied[key].specs.index(spec)
