"""Saved results match their inputs, and are never lost or overwritten without `force`."""

import errno
import fcntl
import json
import os
import shutil
import signal
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
import simpy
from helpers import assert_rejected, cli, cli_json, read_directory, wait_until

import rascnet
from rascnet import api
from rascnet.commands import run as run_command
from rascnet.figures.figure import PanelFigure
from rascnet.io.locking import lock_output_directory
from rascnet.signals import interrupt_on_sigterm
from rascnet.study.definition import load_study
from rascnet.study.executors import create_executor
from rascnet.study.output import open_study

FLOWS = "src,dst,bytes\n0,1,1000\n"
EDITED_FLOWS = "src,dst,bytes\n0,1,9000\n"
NODES = "node,cpu\n0,4\n1,4\n"
SCENARIO = {"topology": "star:2", "stack": "tcp", "workload": "flows.csv"}
SIMULATION_FLAGS = ("-t", "star:2", "-s", "tcp", "-w", "flows.csv")
PLACEMENT_FLAGS = ("--resources", "nodes.csv", "--requests", "poisson:count=3,cpu=1")
COMMANDS = {
    "run": ("run", *SIMULATION_FLAGS),
    "place": ("place", *PLACEMENT_FLAGS),
    "compare": ("compare", *SIMULATION_FLAGS, "--jobs", 1),
    "compare-placements": ("compare", *PLACEMENT_FLAGS, "--jobs", 1),
    "reproduce": ("reproduce", "olrsa:seeds=1", "--jobs", 1),
}
SIMULATING_COMMANDS = [name for name in COMMANDS if name != "reproduce"]


@pytest.fixture(autouse=True)
def write_input_files(tmp_path):
    (tmp_path / "flows.csv").write_text(FLOWS)
    (tmp_path / "nodes.csv").write_text(NODES)


def save_tables(command_name, *flags):
    if command_name == "reproduce":
        return cli_json("reproduce", "tiered-capacity", "--out", "out", *flags)
    return cli_json(*COMMANDS[command_name], "--out", "out", "--no-plot", *flags)


def read_input_copies(directory):
    return [path.read_text() for path in Path(directory).rglob("inputs/*")]


@pytest.mark.parametrize("job_count", [1, 2])
def test_every_run_of_a_study_reads_the_digested_contents(job_count):
    study, _ = load_study(None, SCENARIO | {"seeds": 3})

    with open_study(study, Path("out")) as output:
        output.run(
            create_executor(job_count, None), lambda *_: Path("flows.csv").write_text(EDITED_FLOWS)
        )

    flows = pl.read_csv("out/runs/*/flows.csv")
    assert flows["bytes"].to_list() == [1000] * 3
    assert read_input_copies("out") == [FLOWS] * 4


def test_input_edited_during_a_run_is_saved_as_it_was_read(monkeypatch):
    def edit_and_run(*arguments):
        Path("flows.csv").write_text(EDITED_FLOWS)
        return api.run_scenario(*arguments)

    monkeypatch.setattr(run_command, "run_scenario", edit_and_run)
    save_tables("run")

    assert read_input_copies("out") == [FLOWS]
    assert "not of this run" in assert_rejected(*COMMANDS["run"], "--out", "out")


@pytest.mark.parametrize(
    ("create_result", "expected"),
    [
        (lambda: rascnet.run(**SCENARIO), FLOWS),
        (lambda: rascnet.Fabric(simpy.Environment(), **SCENARIO).result(), FLOWS),
        (lambda: rascnet.place(resources="nodes.csv", requests="poisson:count=3,cpu=1"), NODES),
    ],
    ids=["run", "fabric", "place"],
)
def test_result_saves_its_inputs_after_the_originals_change(create_result, expected):
    result = create_result()
    Path("flows.csv").write_text(EDITED_FLOWS)
    Path("nodes.csv").unlink()

    result.save("out", plot=False)

    assert read_input_copies("out") == [expected]


def test_input_modified_while_being_read_is_rejected(monkeypatch):
    def resolve_and_edit(scenario):
        resolved = run_command.resolve_scenario(scenario)
        Path("flows.csv").write_text(FLOWS + "1,0,5\n")
        return resolved

    monkeypatch.setattr(api, "resolve_scenario", resolve_and_edit)
    with pytest.raises(rascnet.InputError, match=r"flows\.csv: the file was modified"):
        rascnet.run(**SCENARIO)


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664], ids=oct)
@pytest.mark.parametrize("command_name", SIMULATING_COMMANDS)
def test_copied_inputs_keep_their_file_mode(command_name, mode):
    for name in ("flows.csv", "nodes.csv"):
        Path(name).chmod(mode)

    save_tables(command_name)

    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").rglob("inputs/*")} == {mode}


@pytest.mark.parametrize("command_name", COMMANDS)
def test_locked_output_directory_is_rejected_even_with_force(command_name):
    with lock_output_directory("out"), ThreadPoolExecutor() as executor:
        arguments = (*COMMANDS[command_name], "--out", "out", "--force")
        message = executor.submit(assert_rejected, *arguments).result()

    assert "out: another rascnet command is writing" in message
    assert not Path("out").exists()


def test_lock_excludes_other_processes_until_its_holder_dies(start_python):
    endless = ("-t", "star:2", "-s", "tcp", "-w", "incast:size=1TB", "--jobs", 1)
    holder = start_python(
        "-m", "rascnet", "compare", *endless, "--out", "out", env={"TMPDIR": os.getcwd()}
    )
    wait_until(lambda: any(Path().glob("rascnet-run-*")))

    assert "another rascnet command" in assert_rejected(*COMMANDS["compare"], "--out", "out")
    holder.kill()
    holder.wait()
    assert save_tables("compare")["failed_runs"] == 0


def test_file_system_without_locks_gets_a_warning(monkeypatch, caplog):
    result = rascnet.run(**SCENARIO)
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOSYS, "unsupported")))

    result.save("out", plot=False)

    assert "cannot be locked" in caplog.text
    assert rascnet.Result.load("out").summary["finished"] == 1


@pytest.mark.parametrize(
    ("command_name", "expected_files"),
    [
        ("run", {"summary.json", "scenario.toml", "flows.csv", "links.csv"}),
        ("place", {"summary.json", "placement.toml", "placements.csv", "outcomes.csv"}),
        ("compare", {"results.csv", "study.toml", "report.html"}),
        ("reproduce", {"summary.json", "results.csv"}),
    ],
)
def test_tables_are_saved_if_a_figure_fails(command_name, expected_files, monkeypatch):
    monkeypatch.setattr(PanelFigure, "encode_image", Mock(side_effect=TypeError("cannot draw")))

    with pytest.raises(TypeError, match="cannot draw"):
        cli(*COMMANDS[command_name], "--out", "out")

    assert expected_files <= set(os.listdir("out"))


@pytest.mark.parametrize("command_name", ["run", "compare"])
def test_tables_are_saved_if_stdout_is_closed(command_name, monkeypatch):
    monkeypatch.setattr("rascnet.commands.display.print_table", Mock(side_effect=BrokenPipeError))

    with pytest.raises(BrokenPipeError):
        cli(*COMMANDS[command_name], "--out", "out")

    assert any(Path("out").glob("*.csv"))


@pytest.mark.parametrize("command_name", COMMANDS)
def test_results_of_another_version_are_replaced_only_with_force(command_name):
    assert save_tables(command_name)["rascnet_version"] == rascnet.__version__
    (path,) = Path("out").glob("*.json")
    saved = json.loads(path.read_text())
    assert saved["rascnet_version"] == rascnet.__version__
    path.write_text(json.dumps(saved | {"rascnet_version": "0.1.9"}))
    before = read_directory("out")

    assert "results of rascnet 0.1.9" in assert_rejected(*COMMANDS[command_name], "--out", "out")
    assert read_directory("out") == before
    save_tables(command_name, "--force")
    assert json.loads(path.read_text())["rascnet_version"] == rascnet.__version__


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("run", "dcqcn/scenario.toml"),
        ("compare", "study/study.toml"),
        ("place", "placement/placement.toml"),
    ],
)
def test_results_without_a_version_count_as_0_1_0(command, file):
    shutil.copytree(Path(__file__).parents[1] / "data/format1", "saved")
    path = Path("saved", file)

    assert "results of rascnet 0.1.0" in assert_rejected(command, path, "--out", path.parent)
    assert rascnet.Result.load("saved/dcqcn").summary["rascnet_version"] == "0.1.0"


def run_simpy_program(size, until_ns=None):
    env = simpy.Environment()
    fabric = rascnet.Fabric(env, topology="star:2", stack="tcp")
    fabric.transfer(0, 1, size)
    env.run(until_ns)
    return fabric.result()


@pytest.mark.parametrize("other_program", [("2kB", None), ("1kB", 10)])
def test_another_simpy_programs_results_are_replaced_only_with_force(other_program):
    for _ in range(2):
        run_simpy_program("1kB").save("out", plot=False)
    before, other_result = read_directory("out"), run_simpy_program(*other_program)

    with pytest.raises(rascnet.InputError, match="not of this run"):
        other_result.save("out", plot=False)
    assert read_directory("out") == before
    other_result.save("out", plot=False, force=True)
    assert read_directory("out") != before


SIGTERM_DURING_RUN = """
import os, signal, sys
from rascnet.engine.simulation import Simulation
from rascnet.results.result import Result

def send_sigterm_before(function):
    return lambda *arguments: os.kill(os.getpid(), signal.SIGTERM) or function(*arguments)

Simulation.advance = send_sigterm_before(Simulation.advance)
Result.save_tables = send_sigterm_before(Result.save_tables)
"""


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("from rascnet.commands.main import main; main()", 130),
        (f"import rascnet; rascnet.run(**{SCENARIO}, out='out')", -signal.SIGINT),
    ],
    ids=["command", "python"],
)
def test_repeated_sigterm_saves_partial_results(start_python, code, status):
    arguments = ("-c", SIGTERM_DURING_RUN + code, *COMMANDS["run"], "--out", "out")
    process = start_python(*arguments, stdout=subprocess.DEVNULL)

    assert process.wait(timeout=120) == status
    summary = rascnet.Result.load("out").summary
    assert (summary["partial"], summary["cause"]) == (True, "interrupted")


def test_sigterm_handler_is_restored_and_a_callers_handler_is_kept():
    with interrupt_on_sigterm():
        handler = signal.getsignal(signal.SIGTERM)
        with interrupt_on_sigterm():
            pass
        assert signal.getsignal(signal.SIGTERM) is handler

    assert callable(handler) == (threading.current_thread() is threading.main_thread())
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
