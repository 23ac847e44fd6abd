"""`rascnet pool`: savings and slowdowns that are solved by hand, and its laws and interfaces."""

from pathlib import Path

import polars as pl
import pytest
from helpers import assert_rejected, cli, cli_json
from placement_checks import check_allocation, files

import rascnet
from rascnet.pooling import search

FOUR_NODES = "uniform:nodes=4,cpu=1,memory=8"
RANDOM_INPUTS = {
    "resources": "uniform:nodes=8,cpu=64,memory=256",
    "requests": "poisson:count=400,cpu=1-16,memory=2-64,load=0.2",
    "steps": 2,
}


@pytest.fixture(autouse=True)
def use_coarse_search(monkeypatch):
    """Reduce the number of probes. Minima with few digits are still exact."""
    monkeypatch.setattr(search, "RELATIVE_TOLERANCE", 0.02)
    monkeypatch.setattr(search, "MARGINS", (0.01,))
    monkeypatch.setattr(search, "_INITIAL_GAP", 1)


def list_pool_arguments(**inputs):
    return "pool", *files(**inputs)[1:], "--steps", 0


def run_pool(**options):
    return rascnet.pool(steps=0, **options)


def get_capacities(summary):
    return summary["unpooled_capacity"], summary["pooled_capacity"]


def test_three_requests_on_two_nodes():
    """One node must contain two requests of 5. A pool needs 15, and lends 2.5 to the third."""
    summary = cli_json(*list_pool_arguments(), "--resource", "memory", "--acceptance", 1)

    assert get_capacities(summary) == (20, 15)
    assert summary["saving"] == summary["stable_saving"] == 0.25
    assert summary["remote_share"] == pytest.approx(2.5 / 15)
    assert (summary["given_capacity"], summary["given_acceptance"]) == (16, 2 / 3)


@pytest.mark.parametrize(
    ("pool_size", "expected", "remote_amount"), [(1, 40, 0), (2, 24, 4), ("all", 16, 6)]
)
def test_saving_by_pool_size(pool_size, expected, remote_amount):
    """Each node has one request. Its pool must supply 10, then 10 + 2, then 10 + 2 + 2 + 2."""
    requests = {"cpu": [1] * 4, "memory": [2, 2, 2, 10]}

    summary = run_pool(resources=FOUR_NODES, requests=requests, pool_size=pool_size).summary

    assert get_capacities(summary) == (40, expected)
    assert summary["remote_share"] == pytest.approx(remote_amount / 16)
    assert summary["unpooled_stranded"] == pytest.approx(24 / 40)
    assert "The size of request 3 sets the unpooled minimum" in summary["notes"][-1]


def test_pool_needs_the_peak_of_the_sum_on_unequal_nodes():
    """Nodes of 1:2 are pinned to peaks of 7 and 5, at different times. A third of 21 is 7."""
    nodes = {"node": [0, 1], "kind": ["a", "b"], "cpu": [4, 4], "memory": [100, 200]}
    requests = {"kind": ["a", "b"], "start_s": [0, 1], "end_s": [1, 2], "cpu": [1, 1]}

    summary = run_pool(resources=nodes, requests=requests | {"memory": [7, 5]}).summary

    assert get_capacities(summary) == (21, 7)
    assert summary["remote_share"] == pytest.approx((14 / 3 + 1 / 3) / 12)
    assert any("Peak demand is at most 12.5%" in note for note in summary["notes"])


@pytest.mark.parametrize("acceptance", ["66%", "current"])
def test_lower_acceptance_rejects_the_third_request(acceptance):
    summary = cli_json(*list_pool_arguments(), "--acceptance", acceptance)

    assert get_capacities(summary) == (10, 10)
    assert summary["required_acceptance"] == summary["pooled_acceptance"] == 2 / 3


def test_capacity_must_survive_a_failure():
    """The three requests of 5 must fit on the two remaining nodes."""
    files()
    failure = {"fail": "node:0,at=5s", "requests": "vms.csv"}

    summary = run_pool(resources="uniform:nodes=3,cpu=8,memory=8", **failure).summary

    assert get_capacities(summary) == pytest.approx((30, 22.5), rel=0.02)


def test_only_the_pooled_alternative_pays_for_the_fabric():
    summary = cli_json(*list_pool_arguments(), "--price", "memory=4,switch_port=9,cable=1")

    assert (summary["unpooled_cost"], summary["pooled_cost"]) == (4 * 20, 4 * 15 + 2 * 9 + 2)


def test_saved_placements_repeat_the_probes_with_fixed_requests():
    result = rascnet.pool(**RANDOM_INPUTS, policy="random", pool_size=4, out="out", plot=False)
    given = rascnet.place(resources=RANDOM_INPUTS["resources"], requests=RANDOM_INPUTS["requests"])

    for mode in ("unpooled", "pooled"):
        placed, capacity = rascnet.place(f"out/{mode}.toml"), result.summary[f"{mode}_capacity"]
        check_allocation(placed.report.allocation)
        assert placed.report.requests.equals(given.report.requests)
        assert placed.summary["acceptance"] == 1
        assert placed.summary["usage"]["memory"]["capacity"] == pytest.approx(capacity)
        assert capacity >= placed.summary["usage"]["memory"]["peak_demand"]
        assert result.probes.filter(mode=mode, sufficient=True)["capacity"].min() == capacity
    assert rascnet.pool("out/pooling.toml").summary == result.summary


def test_given_scale_changes_no_minimum():
    files()

    summary = run_pool(resources="nodes.csv,memory_scale=3", requests="vms.csv").summary

    assert get_capacities(summary) == (20, 15)
    assert (summary["given_capacity"], summary["unpooled_scale"]) == (48, 1.25)


@pytest.mark.parametrize("rate_gbps", [10, 800])
def test_slowdown_follows_the_idle_round_trip(rate_gbps):
    """An access crosses two links each way, with 64 B one way and 64 B plus a header the other."""
    network = "--link", f"{rate_gbps}Gbps", "--latency", "50ns", "--header", "16B"
    wire = "--wire", "unstated=20Mbps,duration=2ms,memory_latency=100ns", "--stall", "30%"

    summary = cli_json(*list_pool_arguments(), *network, *wire, "--out", "out")

    latency_ns = 4 * 50 + 100 + 2 * (64 + 80) * 8 / rate_gbps
    slowdown = 1 + 0.3 * 0.5 * (latency_ns / 100 - 1)
    tenants = pl.read_csv("out/tenants.csv").sort("remote_share")
    assert tenants["remote_share"].to_list() == [0, 0, 0.5]
    assert tenants["slowdown"].to_list() == pytest.approx([1, 1, slowdown], rel=0.005)
    assert summary["remote_latency_ns"]["mean"] == pytest.approx(latency_ns, rel=0.005)
    assert summary["slowdown"]["mean"] == pytest.approx((2 + slowdown) / 3, rel=0.005)


def test_resource_without_local_latency_has_no_slowdown():
    requests = {"cpu": [1, 1], "gpu": [1, 3]}

    summary = run_pool(
        resources="uniform:nodes=2,cpu=1,gpu=4", requests=requests, resource="gpu", simulate=True
    ).summary

    assert get_capacities(summary) == (6, 4)
    assert summary["slowdown"]["mean"] is None
    assert summary["remote_latency_ns"]["mean"] > 400


def test_single_search_prints_tables_and_draws_figures():
    arguments = [each for each in list_pool_arguments() if each != "--no-plot"]

    output = cli(*arguments, "--simulate", "--out", "out").stdout

    assert "pooling saves 25.00% of memory" in output
    assert "1 of 3 tenants use remote memory" in output
    assert {path.name for path in Path("out").glob("*.png")} == {"capacity.png", "slowdown.png"}


def test_lists_of_alternatives_run_a_study_that_compare_repeats():
    requests = {"cpu": [1] * 4, "memory": [2, 2, 2, 10]}
    options = {"pool_size": [2, "all"], "policy": ["first-fit", "best-fit"]}

    study = run_pool(
        resources=FOUR_NODES, requests=requests, simulate=True, jobs=1, out="out", **options
    )

    assert study.results["saving"].to_list() == [0.4, 0.6, 0.4, 0.6]
    assert Path("out/saving-slowdown.png").exists()
    for command in ("pool", "compare"):
        repeated = cli_json(command, "out/study.toml", "--out", "out", "--no-plot", "-j", 1)
        assert repeated["reused_runs"] == 4


def test_command_accepts_a_list_of_pool_sizes():
    summary = cli_json(*list_pool_arguments(), "--pool-size", "1,2", "-j", 1)

    assert [run["saving"] for run in summary["runs"]] == [0, 0.25]


@pytest.mark.parametrize(
    ("options", "vms", "expected"),
    [
        ("--resource memroy", "cpu,memory\n1,1\n", 'Did you mean "memory"?'),
        ("--acceptance 0", "cpu,memory\n1,1\n", "must be above 0"),
        ("--acceptance 99", "cpu,memory\n1,1\n", "exceeds the maximum of 100%"),
        ("--acceptance 0.5", "cpu,memory\n1,0\n1,1\n", "can be accepted without any memory"),
        ("", "cpu,memory\n1,0\n", "no request demands memory"),
        ("", "cpu,memory\n9,1\n1,1\n", 'is 1 (50.00%), and the main cause is "never fits" of cpu'),
    ],
)
def test_invalid_or_unreachable_requirement_is_rejected(options, vms, expected):
    assert expected in assert_rejected(*list_pool_arguments(vms=vms), *options.split())
