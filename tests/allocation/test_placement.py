from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import cli, cli_json
from placement_checks import check_allocation, files, get_nodes

from rascnet import capacity, compare, place
from rascnet.allocation.policies.base import POLICIES, Policy
from rascnet.allocation.run import AllocationRun

ONLINE_POLICIES = sorted(set(POLICIES.schemes) - {"milp"})


@pytest.mark.parametrize("policy", ONLINE_POLICIES)
def test_pooling_accepts_demand_that_no_single_node_can_supply(policy):
    command = *files(), "--policy", policy, "-t", "torus:2x2"
    unpooled, pooled = cli_json(*command), cli_json(*command, "--pool", "memory", "--out", "out")
    assert (unpooled["accepted"], unpooled["rejections"]) == (2, {"fragmentation": 1})
    assert pooled["accepted"] == 3
    rows = pl.read_csv("out/placements.csv").filter(resource="memory")
    assert rows.group_by("request").agg(pl.sum("amount"))["amount"].to_list() == [5] * 3
    assert rows.group_by("node").agg(pl.sum("amount"))["amount"].max() <= 8


@pytest.mark.parametrize("policy", ONLINE_POLICIES)
@pytest.mark.parametrize(
    "options",
    [
        {
            "topology": "torus:4x4",
            "resources": "blades:compute=8,memory=8,memory_gb=128,components=2",
        },
        {
            "topology": "leaf-spine",
            "resources": "uniform:nodes=12,cpu=32,memory=64",
            "pool": "memory",
        },
        {
            "topology": "mesh:3x3",
            "resources": "uniform:cpu=48,memory=64",
            "pool": "memory",
            "plan": "example",
        },
    ],
)
def test_allocation_satisfies_all_constraints(policy, options):
    requests = (
        "poisson:count=500,cpu=1-16,memory=2-60,lifetime_s=45,tiers=3,traffic=3Gbps,latency=400ns"
    )
    placed = place(
        requests=requests,
        policy=policy,
        failures="links,scale_s=600,age_s=0-100,repair_s=9",
        **options,
    )
    check_allocation(placed.report.allocation)
    summary = placed.summary
    assert 50 < summary["accepted"] < 500 and summary["migrations"] > 0
    assert summary["accepted"] + sum(summary["rejections"].values()) == 500


@pytest.mark.parametrize("policy", ["first-fit", "olrsa", "radar"])
def test_blocking_probability_matches_erlang_b(policy):
    requests, erlang_b = "poisson:count=100000,rate=1,lifetime_s=10,slots=1", 1.0
    for servers in range(1, 13):
        erlang_b = 10 * erlang_b / (servers + 10 * erlang_b)
    placed = place(resources="uniform:nodes=4,slots=3", requests=requests, policy=policy)
    assert 1 - placed.summary["acceptance"] == pytest.approx(erlang_b, abs=0.006)  # Three sigma.


@pytest.mark.parametrize("policy", ["first-fit", "best-fit", "zhjz", "olrsa", "round-robin"])
def test_ranking_tree_matches_linear_scan(policy):
    rng = np.random.default_rng(1)
    sizes, demands = 2 ** rng.integers(3, 6, (13, 2)), rng.integers(1, 12, (400, 2))
    sizes[rng.choice(13, 6, replace=False), [0, 1] * 3] = 0
    demands[np.arange(1, 400, 4), 1] = 0
    demands[np.arange(2, 400, 4), 0] = 0
    starts, lifetimes = np.arange(400), rng.integers(1, 80, 400)
    expected_nodes, reserved, cursor = np.full(400, -1), np.zeros(13), 0
    for request, demand in enumerate(demands):
        used, is_running = np.zeros((13, 2)), (expected_nodes >= 0) & (starts + lifetimes > request)
        np.add.at(used, expected_nodes[is_running], demands[is_running])
        keys = {
            "first-fit": np.zeros(13),
            "best-fit": ((sizes - used) / sizes.max(axis=0)).sum(axis=1),
            "zhjz": (used / sizes.max(axis=0)).sum(axis=1),
            "olrsa": reserved,
            "round-robin": (np.arange(13) - cursor) % 13,
        }[policy]
        if (can_fit := (used + demand <= sizes).all(axis=1)).any():
            expected_nodes[request] = node = np.where(can_fit, keys, np.inf).argmin()
            has_resource = sizes[node] > 0
            reserved[node] += (demand[has_resource] / sizes[node, has_resource]).mean() * lifetimes[
                request
            ]
            cursor = node + 1
    placed = place(
        resources={"node": range(13), "cpu": sizes[:, 0], "memory": sizes[:, 1]},
        requests={
            "start_s": starts,
            "duration_s": lifetimes,
            "cpu": demands[:, 0],
            "memory": demands[:, 1],
        },
        policy=policy,
    )
    nodes = placed.placements.unique("request", maintain_order=True)["node"]
    assert nodes.fill_null(-1).to_list() == expected_nodes.tolist()


def test_pooling_uses_only_reachable_nodes():
    Path("halves.csv").write_text("a,b\n0,1\n2,3\n")
    options = {"topology": "halves.csv", "resources": "uniform:memory=8", "pool": "memory"}
    placed = place(**options, requests={"start_s": [0, 1, 2], "memory": [17, 16, 16]})
    assert placed.outcomes["cause"].to_list() == ["no path", None, None]


def test_element_listing_count_is_linear_in_assignment_count():
    """Each assignment's elements are listed once at placement, and at most once more."""
    requests = "poisson:cpu=1,count=2000,lifetime_s=500"
    options = {"resources": "uniform:nodes=99,cpu=9", "failures": "blades,scale_s=2000"}
    run = AllocationRun(place(**options, requests=requests).report.problem, Policy().install)
    allocation = run.simulate_requests()
    assert len(allocation.outages) > 100
    assert run.cluster.visit_stamp <= 2 * len(allocation.assignments)


def test_paths_are_not_computed_without_network_requirements():
    options = {"resources": "blades:compute=4,memory=2", "requests": "poisson:cpu=1,memory=1"}
    assert place(**options, topology="fat-tree:k=4").report.paths.is_empty()


def test_olrsa_can_exceed_graham_bound_when_capacity_is_binding():
    requests = {"start_s": [0, 0, 1], "end_s": [100, 2, 81], "cpu": [0.4, 0.6, 0.5]}
    loose = place(resources="uniform:nodes=2,cpu=9", requests=requests, policy="olrsa")
    assert loose.summary["cpu_makespan"] == pytest.approx(41.2)
    tight = place(resources="uniform:nodes=2,cpu=1", requests=requests, policy="olrsa")
    assert tight.summary["cpu_makespan"] == pytest.approx(80)


def test_summary_metrics_match_hand_calculation():
    vms = "id,start_s,end_s,cpu,memory\na,0,10,8,4\nb,5,10,4,8\n"
    summary = cli_json(*files(vms=vms))
    assert (summary["makespan"], summary["skew"]) == (0.75, 0.5)
    assert summary["imbalance"] == 0.375**2
    assert summary["usage"]["cpu"] == {
        "acceptance": 1,
        "remote_share": 0,
        "capacity": 16,
        "peak_demand": 12,
        "utilisation": 0.625,
        "stranded": 0.125,
        "rejections": {},
    }


def test_half_open_intervals_exact_fits_and_unbounded_lifetimes():
    vms = "id,start_s,end_s,cpu\na,0,1,0.3\nb,1,,0.1\nc,1,,0.2\nd,9,9,0\ne,99,100,0.01\nf,0,1,0.4\n"
    cli(*files("node,cpu\nx,0.3\n", vms), "--out", "out")
    causes = pl.read_csv("out/outcomes.csv")["cause"].to_list()
    assert causes == [None, None, None, None, "capacity", "never fits"]


@pytest.mark.parametrize(
    ("need", "cause"), [("traffic=11Gbps", "bandwidth"), ("latency=199ns", "latency")]
)
def test_rejection_cause_names_violated_network_limit(need, cause):
    placed = place(
        resources="blades:compute=1,memory=1", requests=f"poisson:count=3,cpu=1,memory=1,{need}"
    )
    assert placed.summary["rejections"] == {cause: 3}


def test_lower_tiers_are_preempted_and_resumed():
    Path("plan.toml").write_text("availability = [1, 0.5]\noversubscription = [[0, 1], [0, 0]]\n")
    requests = {
        "start_s": [0, 0, 2, 3],
        "end_s": [10, 10, 6, 4],
        "cpu": [6, 4, 5, 6],
        "tier": [2, 2, 1, 1],
    }
    placed = place(resources="uniform:nodes=1,cpu=10", requests=requests, plan="plan.toml")
    assert placed.outcomes["availability"].to_list() == [0.6, 1, 1, 0]
    assert placed.outcomes["cause"].to_list() == [None, None, None, "tier quota"]
    assert [tier["availability"] for tier in placed.summary["tiers"].values()] == [1, 0.8]
    assert capacity("plan.toml", raw=10)["tiered"] == [10, 10]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("remote", [(), ("memory",)])
def test_preemption_has_no_priority_inversion(seed, remote):
    """Check each arrival against a scan of the assignments that were running just before it."""
    requests = "poisson:count=700,rate=1.5,cpu=1-24,memory=2-90,tiers=6"
    placed = place(
        resources="uniform:nodes=11,cpu=64,memory=256",
        requests=requests,
        plan="example",
        remote=remote,
        seed=seed,
    )
    allocation, table = placed.report.allocation, placed.report.problem.requests
    check_allocation(allocation)
    assignments, tiers, evictions = allocation.assignments, table["tier"].to_numpy(), 0
    demands, assignment_tiers = table["cpu", "memory"].to_numpy(), tiers[assignments["request"]]
    nodes = placed.report.problem.hardware.components["node"].to_numpy()
    grant_nodes = nodes[allocation.component_grants["component"]].reshape(-1, 2)

    def can_fit(is_running, demand):
        used = [
            np.bincount(
                grant_nodes[is_running, r], demands[assignments["request"][is_running], r], 11
            )
            for r in (0, 1)
        ]
        is_sufficient = np.array([64, 256]) - np.transpose(used) >= demand
        return is_sufficient.any(axis=0).all() if remote else is_sufficient.all(axis=1).any()

    for request, now_s in enumerate(table["start_s"]):
        if placed.outcomes["cause"][request] == "tier quota":
            continue
        was_running = (assignments["from_s"] < now_s) & (assignments["to_s"] >= now_s)
        tier = tiers[request]
        is_started = (assignments["from_s"] == now_s) & (assignments["request"] == request)
        assert is_started.any() == can_fit(
            was_running & (assignment_tiers <= tier), demands[request]
        )
        evicted = assignment_tiers[was_running & (assignments["to_s"] == now_s)]
        if len(evicted):
            evictions += 1
            assert evicted.min() > tier and not can_fit(was_running, demands[request])
            if (assignments["from_s"] == now_s).sum() == 1:  # Excludes cascaded preemptions.
                assert not can_fit(
                    was_running & (assignment_tiers <= evicted.min()), demands[request]
                )
    assert evictions > 30


def test_preemption_selects_lowest_tier_and_newest_request():
    Path("plan.toml").write_text(
        "availability = [1, 1, 1]\noversubscription = [[0, 1, 1], [0, 0, 0], [0, 0, 0]]\n"
    )
    requests = {
        "start_s": [0, 1, 2, 3],
        "cpu": [3, 3, 4, 3],
        "tier": [3, 3, 2, 1],
        "end_s": [9] * 4,
    }
    placed = place(resources="uniform:nodes=1,cpu=10", requests=requests, plan="plan.toml")
    assert placed.outcomes["availability"].to_list() == [1, 0.25, 1, 1]


def test_policies_are_listed():
    assert (
        cli_json("list", "policies")["policy"]["radar"]["parameters"]["epsilon"]["default"] == 0.5
    )


def test_olrsa_policy_ordering_is_reproduced_on_means():
    claims = cli_json("reproduce", "olrsa:seeds=6", "--jobs", 1)["claims"]
    assert len(claims) == 12 and all(claim["holds"] for claim in claims if "800" in claim["claim"])


def test_study_varies_policy_and_finds_minimum_blade_count():
    options = "--resources", "blades:compute=4,memory=1,memory_gb=100", "--no-plot", "-j", 1
    requests = "--requests", "poisson:count=10,lifetime_s=1e9,cpu=1,memory=50"
    search = "--find", "resources.memory=1..9", "--require", "acceptance>0.99"
    cli("compare", *options, *requests, "--vary", "policy=olrsa,radar", *search, "--out", "out")
    runs = pl.read_csv("out/results.csv").filter(acceptance=1).group_by("policy").min()
    assert runs["resources.memory"].to_list() == [5, 5]


def test_study_accepts_in_memory_tables():
    options = {"resources": {"node": [0, 1], "cpu": [3, 2]}, "policy": ["first-fit", "best-fit"]}
    study = compare(**options, requests={"start_s": [0, 1], "cpu": [2, 3]}, jobs=1)
    assert study.results["accepted"].to_list() == [1, 2]


def test_documented_example_policy_selects_emptiest_node(monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "allocation.md").read_text()
    Path("emptiest.py").write_text(manual.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(POLICIES, "_schemes", dict(POLICIES.schemes))
    requests = {"start_s": [0, 1, 2], "cpu": [2, 1, 1]}
    placed = place(
        resources="uniform:nodes=2,cpu=8",
        requests=requests,
        policy="emptiest",
        plugin="emptiest.py",
        out="out",
        plot=False,
    )
    assert get_nodes(placed) == [0, 1, 1]
    assert len(list(Path("out/inputs").glob("*emptiest.py"))) == 1
