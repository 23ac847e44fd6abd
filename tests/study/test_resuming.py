"""The run cache and executors: no run is lost or repeated, or depends on where it executes."""

import errno
import os
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import assert_rejected, cli, cli_json, read_directory, wait_until

import rascnet
from rascnet.study import jobs
from rascnet.study import run_cache as run_cache
from rascnet.study.definition import load_study
from rascnet.study.executors import create_executor
from rascnet.study.output import open_study

STUDY = ("compare", "-t", "torus:3x3", "-w", "permutation:size=30kB", "--no-plot")
SERIAL_STUDY = (*STUDY, "--jobs", 1)
QUICK_THEN_ENDLESS = ("compare", "-t", "torus:3x3", "-s", "tcp", "--vary", "size=1kB,2kB,1TB,2TB")


def list_runs(directory):
    return {run.name: run.stat().st_ino for run in Path(directory).glob("runs/*")}


@pytest.mark.parametrize("out", [(), ("--out", "s")])
def test_only_missing_runs_are_executed(out):
    first = cli_json(*SERIAL_STUDY, *out, "--seeds", 2)
    rerun = cli_json(*SERIAL_STUDY, *out, "--seeds", 2)
    extended = cli_json(*SERIAL_STUDY, *out, "--seeds", 3, "-s", "rasc-net", "-s", "tcp")

    assert [each["reused_runs"] for each in (first, rerun, extended)] == [0, 2, 2]
    assert (rerun["folder"], rerun["runs"]) == (first["folder"], first["runs"])
    assert extended["runs"][:2] == first["runs"]
    assert len(list_runs(extended["folder"])) == 6


def test_cache_key_covers_input_contents_and_code(monkeypatch):
    def count_reused_runs(name, size):
        Path(name).write_text(f"src,dst,bytes\n0,1,{size}\n")
        return cli_json(*SERIAL_STUDY, "-w", name)["reused_runs"]

    Path("elsewhere").mkdir()
    assert [
        count_reused_runs("f.csv", 1),
        count_reused_runs("elsewhere/f.csv", 1),
        count_reused_runs("f.csv", 2),
    ] == [0, 1, 0]
    for module in (jobs, run_cache):
        monkeypatch.setattr(module, "compute_code_digest", lambda: "another version")
    assert count_reused_runs("f.csv", 2) == 0


def test_damaged_run_is_executed_again():
    cli_json(*SERIAL_STUDY, "--seeds", 2, "--out", "s")
    flows = next(Path("s").glob("runs/*/flows.csv"))
    original = flows.read_bytes()
    flows.write_bytes(original[:100])

    assert cli_json(*SERIAL_STUDY, "--seeds", 2, "--out", "s")["reused_runs"] == 1
    assert flows.read_bytes() == original


def test_full_disk_leaves_only_complete_runs(monkeypatch):
    write = Path.write_bytes

    def write_until_full(path, data):
        if path.name == "links.csv" and list_runs("s"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        result = cli(*SERIAL_STUDY, "--seeds", 3, "--out", "s")

    assert result.exit_code == 2 and "No space left" in result.stderr.splitlines()[-1]
    assert len(list_runs("s")) == 1
    assert cli_json(*SERIAL_STUDY, "--seeds", 3, "--out", "s")["reused_runs"] == 1


def test_saved_run_is_reproducible_standalone():
    Path("ring.csv").write_text("a,b\n0,1\n1,2\n2,0\n")
    run = Path("s", cli_json(*SERIAL_STUDY, "-t", "ring.csv", "--out", "s")["runs"][1]["run"])
    Path("ring.csv").unlink()
    cli_json("run", run / "scenario.toml", "--out", "alone", "--no-plot")

    assert Path("alone/flows.csv").read_bytes() == (run / "flows.csv").read_bytes()


def test_different_study_is_replaced_only_with_force():
    cli_json(*SERIAL_STUDY, "-s", "tcp", "--out", "s")
    before = read_directory("s")

    assert "different study" in assert_rejected(*SERIAL_STUDY, "-s", "ideal-m", "--out", "s")
    assert read_directory("s") == before
    cli_json(*SERIAL_STUDY, "-s", "ideal-m", "--out", "s", "--force")
    assert "tcp" not in Path("s/results.csv").read_text()


@pytest.mark.parametrize(
    "name", ["results.csv", "report.html", "study.toml", "study.json", "fct.png"]
)
def test_foreign_file_is_never_overwritten(name):
    Path(name).write_text("mine")

    assert name in assert_rejected(*SERIAL_STUDY, "--out", ".")
    assert read_directory(".") == {Path(name): b"mine"}


def test_foreign_figure_is_kept_and_stale_figure_is_removed():
    Path("tail.png").write_text("mine")
    assert cli(*STUDY[:-1], "--jobs", 1, "--out", ".").exit_code == 0
    assert Path("fct.png").exists()
    cli_json(*SERIAL_STUDY, "--seeds", 2, "--out", ".")

    assert Path("tail.png").read_text() == "mine"
    assert not Path("fct.png").exists()


def test_results_independent_of_jobs_in_script_without_main_guard(start_python):
    Path("ring.csv").write_text("a,b\n0,1\n1,2\n2,3\n3,0\n")
    Path("script.py").write_text(
        "import rascnet\n"
        "print('began')\n"
        "for jobs in (1, 3):\n"
        "    rascnet.compare(topology=['ring.csv', 'mesh:4'], stack=['tcp', 'rasc-net'], seeds=2,\n"
        "        workload='permutation:size=50kB', jobs=jobs, out=f'{jobs}', plot=False)\n"
    )

    assert start_python("script.py", stdout=subprocess.PIPE).communicate() == ("began\n", "")
    for path in [
        "results.csv",
        "report.html",
        *(f"runs/{run}/flows.csv" for run in list_runs("1")),
    ]:
        assert Path("1", path).read_bytes() == Path("3", path).read_bytes()


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_signal_keeps_finished_runs_and_stops_workers(start_python, signal_number, status):
    study = start_python("-m", "rascnet", *QUICK_THEN_ENDLESS, "--jobs", 2, "--out", "s")
    wait_until(lambda: len(list_runs("s")) == 2)
    study.send_signal(signal_number)
    _, stderr = study.communicate(timeout=60)  # Returns only after all workers close stderr.

    assert study.returncode == status
    assert "Traceback" not in stderr
    quick = (*QUICK_THEN_ENDLESS[:-1], "size=1kB,2kB", "--no-plot", "--out", "s", "--force")
    assert cli_json(*quick)["reused_runs"] == 2


def test_dead_worker_fails_only_its_own_run(start_python):
    psutil = pytest.importorskip("psutil")
    arguments = (*QUICK_THEN_ENDLESS[:-1], "size=1TB,1kB,2kB", "--no-plot", "--out", "s")
    study = start_python("-m", "rascnet", *arguments, "--jobs", 2)
    wait_until(lambda: len(list_runs("s")) == 2)
    for worker in psutil.Process(study.pid).children():
        worker.kill()

    assert "1TB, seed 1: the worker process died" in study.communicate(timeout=60)[1]
    assert study.returncode == 3
    assert len(Path("s/results.csv").read_text().splitlines()) == 4


def test_cluster_results_match_local_results_after_worker_is_killed(start_python, tmp_path):
    distributed = pytest.importorskip("distributed")
    Path("ring.csv").write_text("a,b\n0,1\n1,2\n2,3\n3,0\n")
    options = {"topology": "ring.csv", "workload": "permutation:size=20MB", "stack": "tcp"}
    rascnet.compare(**options, seeds=12, jobs=1, out="here", plot=False)
    Path("far").mkdir()
    quiet = {"cwd": "far", "stderr": subprocess.DEVNULL}
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler_file = tmp_path / "scheduler.json"
    common = (*loopback, "--scheduler-file", scheduler_file)
    start_python("-m", "distributed.cli.dask_scheduler", *common, "--port", 0, **quiet)
    worker = ("-m", "distributed.cli.dask_worker", *common, "--no-nanny", "--nthreads", 2)
    victim, _ = start_python(*worker, "--name", "victim", **quiet), start_python(*worker, **quiet)

    def kill_when_busy(finished_count, known_count, fraction_sum):
        if finished_count and victim.poll() is None:
            assert client.processing("victim")[address], "the worker must have assigned runs"
            victim.kill()
            victim.wait()

    with distributed.Client(
        scheduler_file=scheduler_file, timeout=120, set_as_default=False
    ) as client:
        client.wait_for_workers(2, timeout=120)
        (address,) = client.nthreads(["victim"])
        study, _ = load_study(None, options | {"seeds": 12})
        executor = create_executor(None, client.scheduler.address)
        with open_study(study, Path("there")) as output:
            output.run(executor, kill_when_busy)
        client_study = rascnet.compare(**options, cluster=client)
        assert client.status == "running"

    assert victim.returncode == -9
    assert Path("there/results.csv").read_bytes() == Path("here/results.csv").read_bytes()
    assert client_study.results["error"].to_list() == [None]


def test_worker_rejects_job_with_different_code_digest():
    study, _ = load_study(None, {})
    job = jobs.Job(study.kind(), code_digest="another version")

    assert "differs" in jobs.execute_job(job).error
