"""Too little memory, a full disk, a kill, no cache: each has its message, and loses no results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_rejected, cli, cli_json, read_directory

from rascnet import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is free")

SMALL = ("run", "-t", "torus:3x3", "-s", "ecmp/udp", "-w", "permutation:size=30kB", "--no-plot")
OVERFLOWING = ("run", "-t", "star:64", "-w", "incast:size=10GB", "--queue", "unlimited")
MEMORY_CAP = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)"
DISK_CAP = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))"
KILL_AT_RENAME = """
import os
renames, replace = [], os.replace
def replace_or_die(old, new):
    renames.extend([new] * (os.path.dirname(new) == "r"))
    if len(renames) > {} or (not {} and "links.csv" in str(new)):
        os.kill(os.getpid(), 9)
    replace(old, new)
os.replace = replace_or_die
"""


@pytest.fixture
def run_after_setup(start_python):
    """Run `code`, then the program, in a subprocess. Return its status and stderr."""

    def run(code, *arguments, **env):
        script = f"{code}\nfrom rascnet.commands.main import main; main()"
        env |= {"POLARS_MAX_THREADS": "2"}
        process = start_python("-c", script, *arguments, env=env, stdout=subprocess.DEVNULL)
        stderr = process.communicate(timeout=300)[1]
        assert "Traceback" not in stderr
        return process.returncode, stderr

    return run


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("-t torus:1000x1000x1000", "the maximum"),
        ("-w poisson:flows=1000000000000", "the maximum"),
        ("-t torus:16x16x16 -w all-to-all", "more memory"),
        ("-t torus:100x100x100", "more memory"),
    ],
)
def test_run_that_exceeds_memory_is_rejected(run_after_setup, options, reason):
    status, stderr = run_after_setup(MEMORY_CAP, "run", *options.split())
    assert status == 2
    assert reason in stderr


@pytest.mark.parametrize("stack", ["ecmp/udp", "ideal-m"])
def test_out_of_memory_keeps_partial_results(run_after_setup, stack):
    status, stderr = run_after_setup(
        MEMORY_CAP, *OVERFLOWING, "-s", stack, "--no-plot", "--out", "r"
    )
    summary = json.loads(Path("r/summary.json").read_text())

    assert status == 3
    assert "out of memory" in summary["cause"] in stderr
    assert summary["unfinished"] == 63 < summary["packet_hops"]


def test_a_run_stops_before_the_kernel_would_kill_it(monkeypatch):
    monkeypatch.setattr(memory, "_get_available_bytes", lambda _: 150e6)
    outcome = cli(*OVERFLOWING, "-s", "ecmp/udp", "--until", "50ms", "--no-plot", "--json")

    assert outcome.exit_code == 3
    assert "150 MB are free" in json.loads(outcome.stdout)["cause"]


@pytest.mark.parametrize(
    ("group", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_cgroup_memory_limit_is_applied(monkeypatch, tmp_path, group, limit_file):
    files = {
        "proc/self/cgroup": f"{group}\n",
        "proc/self/status": "VmSize: 9 kB\nVmRSS: 1000 kB\nVmData: 9 kB\n",
        "proc/meminfo": "MemAvailable: 90000000 kB\nSwapFree: 0 kB\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        f"sys/fs/cgroup/{limit_file}": "101024000\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_get_available_bytes", memory._get_available_bytes.__wrapped__)

    assert "100 MB are free" in assert_rejected("workload", "poisson:flows=1000000")


@pytest.mark.parametrize(
    "command",
    [
        (*SMALL, "--out", "r", "--force"),
        ("workload", "uniform", "-o", "r/w.csv"),
        ("topology", "jellyfish", "-o", "r/t.graphml"),
    ],
)
def test_full_disk_preserves_earlier_results(run_after_setup, command):
    cli_json(*command)
    before = read_directory("r")
    status, stderr = run_after_setup(DISK_CAP, *command, "--seed", 2)

    assert status == 2
    assert "File too large" in stderr
    assert read_directory("r") == before


def test_sigkill_during_write_preserves_earlier_results(run_after_setup):
    cli_json(*SMALL, "--out", "r")
    before = read_directory("r")

    assert (
        run_after_setup(KILL_AT_RENAME.format(0, 0), *SMALL, "--seed", 2, "--out", "r", "--force")[
            0
        ]
        == -9
    )
    assert read_directory("r").items() >= before.items()
    cli_json(*SMALL, "--out", "r")


def test_a_kill_between_two_files_leaves_no_summary_of_the_wrong_run(run_after_setup):
    cli_json(*SMALL, "--out", "r")

    assert (
        run_after_setup(KILL_AT_RENAME.format(2, 2), *SMALL, "--seed", 2, "--out", "r", "--force")[
            0
        ]
        == -9
    )
    assert "summary.json is missing" in assert_rejected("plot", "fct", "r", "-o", "fct.png")


def test_jit_cache_is_shared_by_concurrent_runs_and_optional(start_python, run_after_setup):
    command = ("-m", "rascnet", "topology", "twisted-torus:2x2x4", "--json")
    Path("file").touch()
    runs = [
        start_python(*command, env={"RASCNET_CACHE": cache}, stdout=subprocess.PIPE)
        for cache in ("cache", "cache", "file/cache")
    ]
    printed, stderr = zip(*(run.communicate(timeout=300) for run in runs), strict=True)

    assert [json.loads(each) for each in printed] == 3 * [cli_json(*command[2:])]
    assert "Compiling" in stderr[2]
    assert run_after_setup("", *command[2:], RASCNET_CACHE="cache") == (0, "")
