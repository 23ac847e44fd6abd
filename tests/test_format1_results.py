"""Results saved by rascnet 0.1.0 load, plot and run again.

The files in data/format1 are that version's unedited output. Do not regenerate them.
"""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from helpers import cli, cli_json

import rascnet
from rascnet.study.results.saved import saved_runs

FIXTURES = Path(__file__).parent / "data/format1"
RUN_DIRECTORIES = sorted(
    path.parent.relative_to(FIXTURES).as_posix() for path in FIXTURES.rglob("scenario.toml")
)


@pytest.fixture(autouse=True)
def copy_fixtures(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)


def assert_table_contains_csv(table, path):
    """Assert that every cell of the CSV file at `path` has the same value in `table`."""
    with Path(path).open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert table.height == len(rows) > 0
    for saved_row, loaded_row in zip(rows, table.iter_rows(named=True), strict=True):
        for column, text in saved_row.items():
            value = loaded_row[column]
            if value is None or isinstance(value, str):
                assert (value or "") == text, (path, column)
            else:
                assert value == pytest.approx(json.loads(text), rel=1e-12), (path, column)


def test_fixtures_include_four_runs_and_a_study_of_four():
    assert len(RUN_DIRECTORIES) == 8


@pytest.mark.parametrize("directory", RUN_DIRECTORIES)
def test_run_loads_every_summary_key_and_table_cell(directory):
    result = rascnet.Result.load(directory)

    saved_summary = json.loads(Path(directory, "summary.json").read_text())
    del saved_summary["format"]
    assert {key: result.summary[key] for key in saved_summary} == saved_summary
    names = ("flows", "links", "clients", "latencies")
    tables = {name: getattr(result, name) for name in names} | result.samples
    for path in Path(directory).glob("*.csv"):
        assert_table_contains_csv(tables[path.stem], path)
    assert result.topology.host_count == (9 if directory == "fluid" else 3)


def test_study_loads_every_cell_of_its_results_table():
    table = saved_runs([Path("study")]).table

    relative_runs = table.with_columns(pl.col("run").str.strip_prefix("study/"))
    assert_table_contains_csv(relative_runs, "study/results.csv")


@pytest.mark.parametrize(
    "arguments",
    [
        "fct dcqcn fluid",
        "links fluid",
        "classes clients",
        "queue clients",
        "rate clients",
        "trace trace",
        "percentile study --x link",
        "slowdown study",
    ],
)
def test_saved_results_can_be_plotted(arguments):
    outcome = cli("plot", *arguments.split(), "-o", "figure.svg")

    assert outcome.exit_code == 0, outcome.output
    assert "<svg" in Path("figure.svg").read_text()


@pytest.mark.parametrize("directory", RUN_DIRECTORIES)
def test_saved_scenario_runs_the_same_flows_again(directory):
    saved = rascnet.Result.load(directory)

    rerun = rascnet.run(f"{directory}/scenario.toml")

    columns = ["id", "src", "dst", "bytes", "start_ns", "status"]
    assert rerun.flows.select(columns).rows() == saved.flows.select(columns).rows()
    assert rerun.samples.keys() == saved.samples.keys()
    assert (rerun.clients is None) == (saved.clients is None)
    for key in ("topology", "stack", "engine", "seed", "finished"):
        assert rerun.summary[key] == saved.summary[key]


def test_saved_study_runs_the_same_grid_again():
    cli_json("compare", "study/study.toml", "--out", "rerun", "--jobs", 1, "--no-plot")

    columns = ["topology", "stack", "seed", "link", "finished", "error"]
    saved, rerun = (pl.read_csv(f"{name}/results.csv") for name in ("study", "rerun"))
    assert rerun.select(columns).rows() == saved.select(columns).rows()


def test_saved_placement_places_the_same_requests_again():
    rerun = rascnet.place("placement/placement.toml")

    assert_table_contains_csv(rerun.placements, "placement/placements.csv")
    assert rerun.wire.height == pl.read_csv("placement/wire.csv").height
    saved_summary = json.loads(Path("placement/summary.json").read_text())
    assert saved_summary.keys() - rerun.summary.keys() == {"fingerprint"}


def test_fixtures_are_format_1():
    assert {tomllib.loads(path.read_text())["format"] for path in FIXTURES.rglob("*.toml")} == {1}
