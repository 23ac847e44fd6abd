"""Load the output directories of runs and studies as one table of runs for a figure."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from rascnet.errors import InputError
from rascnet.figures.runs import ALTERNATIVE_KEYS, Runs
from rascnet.results.csv_tables import read_result_table
from rascnet.results.result import Result
from rascnet.scenario.config import Scenario
from rascnet.scenario.stacks import get_stack_title
from rascnet.specs import Spec
from rascnet.study.run_cache import RESULTS_FILE
from rascnet.study.runs import Run, build_results_table

_FIRST_SUMMARY_COLUMNS = ("format", "partial", "run")
_FLOAT_COLUMN_PATTERN = (
    r"^(fct_\w+_ns|classes\..+_ns|packet_latency_mean_ns|offered_load|throughput_limit)$"
)
_MAX_CACHED_RUNS = 16


def saved_runs(directories: Iterable[Path | str] | Path | str) -> Runs:
    """Return the runs saved in `directories`. Runs with equal options get the key `folder`."""
    if isinstance(directories, str | Path):
        directories = [directories]
    paths = list(dict.fromkeys(map(Path, directories)))
    load_run = functools.lru_cache(_MAX_CACHED_RUNS)(Result.load)
    studies = [path for path in paths if (path / RESULTS_FILE).is_file()]
    single_runs = {str(path): load_run(str(path)) for path in paths if path not in studies}
    parts = [_locate_runs(path, read_study_table(path, ALTERNATIVE_KEYS)) for path in studies]
    for path, part in zip(studies, parts, strict=True):
        _check_columns(part, ["fct_p99_ns"], path / RESULTS_FILE)
    if single_runs:
        parts.append(_build_runs_table(single_runs))
    varied_keys = list(dict.fromkeys(key for part in parts for key in list_varied_keys(part)))
    table = pl.concat(parts, how="diagonal_relaxed")
    if table.select(*ALTERNATIVE_KEYS, "seed", *varied_keys).is_duplicated().any():
        varied_keys.append("folder")
    return Runs(table, varied_keys, load_run, {"stack": get_stack_title})


def create_study_runs(directory: Path, results: pl.DataFrame, varied_keys: Sequence[str]) -> Runs:
    """Return the runs in `results`, the rows of results.csv of the study in `directory`."""
    load_run = functools.lru_cache(_MAX_CACHED_RUNS)(Result.load)
    return Runs(_locate_runs(directory, results), varied_keys, load_run, {"stack": get_stack_title})


def list_varied_keys(table: pl.DataFrame) -> list[str]:
    following = table.columns[table.columns.index("seed") + 1 :]
    return list(itertools.takewhile(lambda name: name not in _FIRST_SUMMARY_COLUMNS, following))


def read_study_table(directory: Path, alternative_keys: Sequence[str]) -> pl.DataFrame:
    path = directory / RESULTS_FILE
    if not path.is_file():
        reason = f"{RESULTS_FILE} is missing. Run the study, or specify its output directory"
        raise InputError(reason, path=directory)
    try:
        table = read_result_table(path, (*alternative_keys, "run"))
        table = table.with_columns(pl.col(_FLOAT_COLUMN_PATTERN).cast(pl.Float64))
    except pl.exceptions.PolarsError as error:
        raise InputError(str(error).splitlines()[0], path=path) from None
    _check_columns(table, (*alternative_keys, "seed", "run"), path)
    if not table["run"].count():
        raise InputError("all runs failed. See the column error, and rerun the study", path=path)
    return table


def _check_columns(table: pl.DataFrame, names: Iterable[str], path: Path) -> None:
    for name in names:
        if name not in table.columns:
            raise InputError(f"column {name} is missing. Choose a study of simulations", path=path)


def _locate_runs(directory: Path, results: pl.DataFrame) -> pl.DataFrame:
    """Return the successful runs in `results`, with `run` as a path, and with `folder`."""
    return results.drop_nulls("run").with_columns(
        run=pl.format("{}/{}", pl.lit(str(directory)), "run"), folder=pl.lit(str(directory))
    )


def _build_runs_table(results: Mapping[str, Result]) -> pl.DataFrame:
    scenarios = [
        result.scenario.map_input_paths(_get_original_file_name) for result in results.values()
    ]
    heads = {tuple(Spec.parse(text).head for text in scenario.workload) for scenario in scenarios}
    option_sets = [_flatten_options(scenario, len(heads) == 1) for scenario in scenarios]
    keys = [
        key
        for key in dict.fromkeys(itertools.chain(*option_sets))
        if key in ALTERNATIVE_KEYS or len({options.get(key) for options in option_sets}) > 1
    ]
    runs = []
    for options, (directory, result) in zip(option_sets, results.items(), strict=True):
        labels = {key: options.get(key, "default") for key in keys}
        runs.append(Run(labels, result.scenario.seed, directory, dict(result.summary)))
    return build_results_table(runs, ALTERNATIVE_KEYS).with_columns(folder="run")


def _flatten_options(scenario: Scenario, expand_workloads: bool) -> dict[str, str]:
    """Return the options of `scenario` as text, under the keys that `--vary` accepts."""
    options = scenario.model_dump(exclude={"seed", "sample"}, exclude_none=True)
    workloads = options.pop("workload") if expand_workloads else ()
    for spec in map(Spec.parse, workloads):
        prefix = f"{spec.options.get('name', spec.name)}." if len(scenario.workload) > 1 else ""
        options |= {prefix + key: value for key, value in spec.options.items()}
    return {
        key: " + ".join(value) or "none" if isinstance(value, tuple) else str(value)
        for key, value in options.items()
    }


def _get_original_file_name(stored_path: Path) -> Path:
    return Path(stored_path.name.partition("-")[2] or stored_path.name)
