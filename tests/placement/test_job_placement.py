"""`place --workload`: the policy selects the hosts of each rank, and the job runs on them."""

from pathlib import Path

import polars as pl
import pytest
from helpers import assert_rejected, cli, cli_json

import rascnet

FABRIC = {"topology": "dumbbell:4,rate=100Gbps+10Gbps", "stack": "spray/maxmin"}
OPTIONS = FABRIC | {"resources": "uniform:gpu=1", "engine": "fluid"}
TRANSFER_BITS = 8e6 * 1500 / 1460


@pytest.fixture(autouse=True)
def write_pair_trace():
    Path("pair.goal").write_text(
        "num_ranks 2\nrank 0 { send 1000000b to 1 }\nrank 1 { recv 1b from 0 }"
    )


def list_arguments(options):
    return [text for name, value in options.items() for text in (f"--{name}", value)]


@pytest.mark.parametrize(("tenant_count", "rate_gbps"), [(2, 100), (3, 10)])
def test_job_runs_on_the_hosts_that_tenants_leave_free(tenant_count, rate_gbps):
    tenants = [{"gpu": 1, "start_s": index, "end_s": 50} for index in range(tenant_count)]

    result = rascnet.place(workload="pair.goal", requests=tenants, **OPTIONS)

    assert result.ranks["host"].to_list() == [tenant_count, tenant_count + 1]
    assert result.summary["at_s"] == tenant_count - 1
    job = result.summary["jobs"]["goal"]
    assert job["iteration_ns"] == pytest.approx(TRANSFER_BITS / rate_gbps, rel=0.01)


def test_times_equal_those_of_a_run_on_the_same_hosts():
    result = rascnet.place(workload=["pair.goal"] * 4, policy="random", **OPTIONS)

    hosts = {row["request"]: row["node"] for row in result.placements.iter_rows(named=True)}
    names = [f"goal-{number}" for number in range(1, 5)]
    workloads = [f"pair.goal,name={n},hosts={hosts[f'{n}/0']}+{hosts[f'{n}/1']}" for n in names]
    expected = rascnet.run(workload=workloads, engine="fluid", **FABRIC).summary["classes"]
    assert [result.summary["jobs"][name]["iteration_ns"] for name in names] == [
        expected[name]["iteration_ns"] for name in names
    ]


def test_rank_demand_decides_how_many_ranks_share_a_host():
    options = OPTIONS | {"resources": "uniform:gpu=4", "workload": "pair.goal"}

    shared = rascnet.place(**options).summary["jobs"]["goal"]
    separate = rascnet.place(rank_demand="gpu=3", **options).summary["jobs"]["goal"]

    assert (shared["hosts"], shared["iteration_ns"], separate["hosts"]) == (1, 0, 2)


def test_job_with_an_unplaced_rank_does_not_run():
    result = rascnet.place(workload="pair.goal", requests=[{"gpu": 1}] * 7, **OPTIONS)

    assert result.summary["jobs"]["goal"]["iteration_ns"] is None
    assert "goal did not run: only 1 of its 2 ranks were placed." in result.summary["notes"]


def test_simulated_tenants_delay_the_job():
    tenants = [{"gpu": 1, "group": "a" if index in (0, 4) else None} for index in range(5)]
    tenants[3]["end_s"] = 1
    options = OPTIONS | {
        "engine": "packet",
        "workload": "pair.goal",
        "requests": tenants,
        "at_s": 2,
    }

    alone, shared = rascnet.place(**options), rascnet.place(wire="unstated=5Gbps", **options)

    assert shared.ranks["host"].to_list() == [3, 5]
    assert shared.summary["classes"]["group"]["finished"] > 0
    times_ns = [each.summary["jobs"]["goal"]["iteration_ns"] for each in (alone, shared)]
    assert 1.3 < times_ns[1] / times_ns[0] < 2.1


def test_command_saves_the_ranks_and_runs_again_from_its_directory():
    output = cli("place", *list_arguments(OPTIONS), "-w", "pair.goal", "--out", "a", "--no-plot")
    Path("pair.goal").unlink()

    summary = cli_json("place", "a/placement.toml", "--out", "b", "--no-plot")

    assert "iteration" in output.stdout
    assert summary["jobs"]["goal"]["placed"] == 2
    assert Path("a/ranks.csv").read_text() == Path("b/ranks.csv").read_text()


def test_compare_reports_the_iteration_time_of_each_policy():
    options = OPTIONS | {"resources": "uniform:gpu=2", "workload": "pair.goal", "out": "study"}

    output = cli(
        "compare",
        *list_arguments(options),
        "--vary",
        "policy=first-fit,round-robin",
        "-j1",
        "--no-plot",
    )

    assert "goal iteration" in output.stdout
    times_ns = pl.read_csv("study/results.csv")["jobs.goal.iteration_ns"].to_list()
    assert times_ns == pytest.approx([0, TRANSFER_BITS / 100], rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "requests is required"),
        (["-w", "incast"], "incast has no ranks to place"),
        (["-w", "pair.goal", "--rank-demand", "tpu=1"], 'rank_demand: no resource is called "tpu"'),
        (["-w", "pair.goal", "--timeline", "from=0s,to=1ms"], "jobs run only in a snapshot"),
        (["-w", "pair.goal", "--simulate"], "fluid runs only jobs"),
    ],
)
def test_invalid_options_are_rejected(arguments, expected):
    assert expected in assert_rejected("place", *list_arguments(OPTIONS), *arguments)
