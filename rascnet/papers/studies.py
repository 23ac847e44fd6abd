"""Run the study behind a paper's experiments."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from rascnet.errors import InputError
from rascnet.scenario.inputs import convert_to_specs


def run_study(options: dict[str, Any], directory: Path, jobs: int, force: bool) -> pl.DataFrame:
    """Run or resume the study that `options` define in `directory`, and return its results."""
    from rascnet.study.definition import load_study
    from rascnet.study.executors import create_executor
    from rascnet.study.output import open_study

    study, _ = load_study(None, convert_to_specs(options))
    with open_study(study, directory, force) as output:
        comparison = output.run(create_executor(jobs, None), _make_progress_logger())
    if comparison.error_messages:
        raise InputError(f"a run produced no results: {comparison.error_messages[0]}")
    return comparison.results


def _make_progress_logger() -> Callable[..., None]:
    """Return a progress callback that logs one line per 10 completed runs."""
    log_once = functools.cache(logging.getLogger("rascnet").info)
    return lambda done_count, runs, *_: log_once(
        f"{done_count // 10 * 10} of {runs} runs are done."
    )
