"""Serialise a study as a study.toml that reproduces it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rascnet.scenario.hardware import AUTO, PROFILE_OPTIONS
from rascnet.scenario.options import FORMAT
from rascnet.specs import Spec
from rascnet.study.grid import Grid


def format_study_toml(grid: Grid, stored_names: Mapping[Path, Path]) -> str:
    """Return the study as TOML, with explicit defaults and with `stored_names` as input paths."""
    import tomli_w

    study, first = grid.study, grid.points[0].experiment
    alternative_keys = study.kind.alternative_keys

    def rewrite_value(key: str, text: str) -> Any:
        if key not in alternative_keys:
            return _replace_paths(text, stored_names)
        alternative = first.model_copy(update={key: text})
        return getattr(alternative.map_input_paths(lambda path: stored_names.get(path, path)), key)

    axes = {key: [rewrite_value(key, text) for text in texts] for key, texts, _ in study.axes}
    portable = first.map_input_paths(stored_names.__getitem__)
    options = portable.model_dump(mode="json", exclude_none=True)
    _remove_varying_profile_options(options, grid)
    has_consecutive_seeds = study.seeds == tuple(range(1, len(study.seeds) + 1))
    study_values = {
        "seeds": len(study.seeds) if has_consecutive_seeds else study.seeds,
        "baseline": [f"{key}={axes[key][index]}" for key, index in study.baseline.items()],
        "label": [
            f"{axis.names[spec]}={axis.key}={text}"
            for axis in study.axes
            for spec, text in zip(axis.specs, axes[axis.key], strict=True)
            if spec in axis.names
        ],
        "find": study.find and str(study.find),
        "require": study.require,
        "statistic": study.statistics,
        "vary": {key: texts for key, texts in axes.items() if key not in alternative_keys},
        "figure": [options.to_values() for options in study.figures],
    }
    return tomli_w.dumps(
        {"format": FORMAT}
        | {key: axes[key] for key in alternative_keys}
        | {key: value for key, value in options.items() if key not in ("seed", *study.keys)}
        | (study.curve.model_dump() if study.curve else {})
        | (study.precision.model_dump() if study.precision else {})
        | {key: value for key, value in study_values.items() if value}
    )


def _remove_varying_profile_options(options: dict[str, Any], grid: Grid) -> None:
    """Remove from `options` those that a hardware profile sets differently at different points."""
    for key in options.keys() & {"hardware", *PROFILE_OPTIONS}:
        if len({getattr(point.experiment, key) for point in grid.points}) > 1:
            del options[key]
    options.setdefault("hardware", AUTO)


def _replace_paths(text: str, stored_names: Mapping[Path, Path]) -> str:
    """Return the varied value `text`, a path or a spec, with input paths set to stored names."""

    def replace_path(value: str) -> str:
        return stored_names[Path(value)].as_posix() if Path(value) in stored_names else value

    spec = Spec.parse(text)
    options = {key: replace_path(value) for key, value in spec.options.items()}
    rewritten = Spec(replace_path(spec.head), options)
    return text if rewritten == spec else str(rewritten)
