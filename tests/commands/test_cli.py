"""Behaviour common to all commands: exit statuses, JSON, error messages and output directories."""

import json
import signal
import subprocess
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
from conftest import CHECKOUT
from helpers import assert_rejected, cli, cli_json, read_directory

import rascnet
from rascnet.commands.main import COMMANDS
from rascnet.engine.simulation import Simulation

SMALL_RUN = ("run", "-t", "torus:3x3", "-w", "permutation:size=30kB", "--no-plot")
PLACEMENT_OPTIONS = (
    "--resources",
    "uniform:cpu=8",
    "--requests",
    "poisson:cpu=1-4,count=9",
    "--no-plot",
)
REPORT_PROGRESS_SCRIPT = """
import sys
from rascnet.commands.main import main
from rascnet.scenario.runner import Runner

run = Runner.run
def run_and_report(runner):
    runner._progress = lambda done: done > 1e-7 and print("running", file=sys.stderr, flush=True)
    return run(runner)
Runner.run = run_and_report
main()
"""


@pytest.mark.parametrize("entry_point", [("-m", "rascnet"), (CHECKOUT / "cli.py",)])
def test_entry_points_run_the_same_program(start_python, entry_point):
    output, _ = start_python(*entry_point, "--version", stdout=subprocess.PIPE).communicate()
    assert output == f"rascnet, version {rascnet.__version__}\n"


@pytest.mark.parametrize(
    ("command_line", "completion"),
    [("rascnet com", "compare"), ("rascnet run --top", "--topology")],
)
def test_shell_completes_commands_and_options(start_python, command_line, completion):
    env = {"_RASCNET_COMPLETE": "bash_complete", "COMP_WORDS": command_line}
    env["COMP_CWORD"] = str(command_line.count(" "))
    output, _ = start_python("-m", "rascnet", env=env, stdout=subprocess.PIPE).communicate()
    assert output == f"plain,{completion}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert f"Usage: rascnet {command}" in cli(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (SMALL_RUN, "flows finished unfinished failed fct_ns drops retransmits peak_queue_packets"),
        (SMALL_RUN, "reorder_packets packet_hops engine_seconds classes"),
        ((*SMALL_RUN, "-w", "poisson:flows=99"), "offered_load delivered_load throughput_limit"),
        (("compare", *SMALL_RUN[1:], "--jobs", 1), "runs table folder"),
        (("topology", "star:4"), "hosts switches cables diameter mean_hops bisection_gbps"),
        (("topology", "torus:4", "--routing", "vlb", "-o", "t.csv"), "throughput"),
        (("workload", "websearch", "-o", "new/w.csv"), "flows bytes size_mean_bytes"),
        (("capacity", "--raw", 100), "tiered"),
        (("place", *PLACEMENT_OPTIONS), "requests accepted imbalance makespan skew"),
        (("list",), "topology workload routing transport policy"),
    ],
)
def test_json_output_is_a_single_object(arguments, keys):
    assert cli_json(*arguments).keys() >= set(keys.split())


@pytest.mark.parametrize(
    ("command_line", "suggestion"),
    [
        ("rnu", "run"),
        ("run -t tours:4", "torus"),
        ("run -t tpu-v5", "tpu-v4"),
        ("run -s rascnet", "rasc-net"),
        ("run -s vbl/udp", "vlb"),
        ("run -s ecmp/maxmn", "maxmin"),
        ("run -s tcp:sstresh=4", "ssthresh"),
        ("run -w permutaton", "permutation"),
        ("run -w permutation:lod=1", "load"),
        ("run -w poisson:sizes=websaerch", "websearch"),
        ("compare --vary laod=1", "load"),
        ("plot fcct . -o f.png", "fct"),
        ("reproduce rasc", "rasc-net"),
    ],
)
def test_typo_gets_suggestion_and_writes_nothing(command_line, suggestion):
    assert f'Did you mean "{suggestion}"?' in assert_rejected(*command_line.split())
    assert not read_directory(".")


@pytest.mark.parametrize("path", ["missing.csv", "./", "/dev/null"])
def test_input_must_be_a_regular_file(path):
    assert str(Path(path)) in assert_rejected("run", "-t", path)


@pytest.mark.parametrize(
    "options", [("--until", "5us"), ("-s", "ecmp/udp", "-w", "incast", "--queue", "2p")]
)
def test_unfinished_flows_from_until_or_udp_exit_with_status_0(options):
    summary = cli_json(*SMALL_RUN, *options)
    assert summary["unfinished"] == summary["flows"] - summary["finished"] > 0
    assert not summary["partial"]


def test_run_that_exceeds_time_limit_exits_with_status_3():
    slow = ("-s", "ecmp/udp", "--link", "10kbps", "--mtu", "60kB", "-w", "uniform:size=2GB")
    result = cli("run", "-t", "mesh:2", *slow, "--no-plot", "--json")

    assert result.exit_code == 3
    assert json.loads(result.stdout)["unfinished"] == 2
    assert "time limit of 1,000,000 s" in result.stderr


def test_sigint_saves_partial_results(start_python):
    endless = ("-w", "permutation:size=1TB", "--out", "r", "--json")
    run = start_python("-c", REPORT_PROGRESS_SCRIPT, *SMALL_RUN, *endless, stdout=subprocess.PIPE)
    assert "running\n" in run.stderr
    run.send_signal(signal.SIGINT)
    stdout, output = run.communicate(timeout=60)

    assert run.returncode == 130
    assert "partial: interrupted" in output
    for summary in json.loads(stdout), json.loads(Path("r/summary.json").read_text()):
        assert (summary["partial"], summary["finished"], summary["unfinished"]) == (True, 9, 9)
    assert len(pl.read_csv("r/flows.csv")) == 18


def test_partial_run_does_not_replace_complete_run(monkeypatch):
    cli_json(*SMALL_RUN, "--out", "r")
    before = read_directory("r")
    monkeypatch.setattr(Simulation, "advance", Mock(side_effect=KeyboardInterrupt))

    assert cli(*SMALL_RUN, "--out", "r").exit_code == 130
    assert read_directory("r") == before


def test_different_run_is_replaced_only_with_force():
    cli_json(*SMALL_RUN[:-1], "--out", "r")
    cli_json(*SMALL_RUN, "--out", "r")
    before = read_directory("r")

    assert "--force" in assert_rejected(*SMALL_RUN, "--seed", 2, "--out", "r")
    assert read_directory("r") == before
    assert Path("r/fct.png") in before
    cli_json(*SMALL_RUN, "--seed", 2, "--out", "r", "--force")
    assert json.loads(Path("r/summary.json").read_text())["seed"] == 2
    assert not Path("r/fct.png").exists()


def test_each_run_without_out_gets_new_directory():
    directories = {Path(cli_json(*SMALL_RUN)["folder"]) for _ in range(3)}
    assert directories == set(Path("results").iterdir())
    assert len(directories) == 3


def test_invalid_output_directory_is_rejected_before_run():
    Path("file").touch()
    result = cli(*SMALL_RUN, "--out", "file/r", "--force")
    assert (result.exit_code, result.stdout) == (2, "")


def test_saved_scenario_reproduces_run_without_original_files():
    Path("ring.csv").write_text("a,b\n0,1\n1,2\n2,0\n")
    Path("sizes.txt").write_text("1000 0\n90000 1\n")
    workload = "poisson:sizes=sizes.txt,flows=50"
    cli_json("run", "-t", "ring.csv", "-w", workload, "--seed", 7, "--no-plot", "--out", "r")
    for name in ("ring.csv", "sizes.txt"):
        Path(name).unlink()
    Path("r").rename("moved")

    cli_json("run", "moved/scenario.toml", "--no-plot", "--out", "again")
    assert Path("again/flows.csv").read_bytes() == Path("moved/flows.csv").read_bytes()
    assert cli_json("run", "moved/scenario.toml", "--no-plot", "--seed", 8)["seed"] == 8


def test_saved_flows_are_a_valid_workload():
    cli_json(*SMALL_RUN, "-w", "all-to-all:size=9kB,outstanding=2", "--out", "r")
    cli_json("run", "-t", "torus:3x3", "-w", "r/flows.csv", "--no-plot", "--out", "again")

    assert Path("again/flows.csv").read_bytes() == Path("r/flows.csv").read_bytes()


def test_api_error_names_table_row_and_no_temporary_file():
    with pytest.raises(rascnet.InputError, match=r"^workload: row 1: bytes: -1 is not"):
        rascnet.run(workload={"src": [0, 0], "dst": [1, 1], "bytes": [1, -1]}, no_plot=True)


def test_api_rejects_output_directory_before_run(monkeypatch):
    options = {"topology": "torus:3", "workload": "uniform:size=1kB", "out": "out", "plot": False}
    rascnet.run(**options)
    monkeypatch.delattr("rascnet.scenario.runner.Runner.run")
    with pytest.raises(rascnet.InputError, match="--force"):
        rascnet.run(**options, seed=2)


@pytest.mark.parametrize("command", [("run",), ("place", *PLACEMENT_OPTIONS)])
def test_error_names_file_only_if_value_came_from_it(command):
    Path("f.toml").write_text('seed = "x"')

    assert assert_rejected(*command, "f.toml").startswith("rascnet: f.toml: seed: ")
    assert assert_rejected(*command, "f.toml", "--seed", "y").startswith("rascnet: seed: ")


def test_totals_of_client_only_run_include_background_clients():
    workload = "storage:size=128kB,outstanding=32,servers=1"
    arguments = ("run", "-t", "star:8", "-s", "tcp", "--queue", "5p", "--until", "20ms")
    arguments += ("-w", f"{workload},name=a", "-w", f"{workload},name=b,background=true")

    heading, row, *_ = cli(*arguments, "--no-plot", "--out", "r").stdout.splitlines()

    cells = dict(zip(heading.split(), row.replace(",", "").split(), strict=False))
    a, b = json.loads(Path("r/summary.json").read_text())["classes"].values()
    assert a["drops"] > 0 and b["drops"] > 0
    assert (cells["clients"], cells["drops"]) == ("14", str(a["drops"] + b["drops"]))
    assert (
        cells["finished"] == f"{a['finished'] + b['finished']}/{a['operations'] + b['operations']}"
    )
