import itertools
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import cli_json
from placement_checks import check_allocation

from rascnet.allocation.cluster import build_cluster
from rascnet.allocation.hazard import compute_hazard_with_standby, compute_weibull_hazard
from rascnet.allocation.optimization import annealing
from rascnet.allocation.optimization.program import IntegerProgram
from rascnet.papers import radar_runs
from rascnet.placement.api import place


@pytest.mark.parametrize(
    ("age", "duration", "shape", "hazard"),
    [
        (1000, 50, 1, 5e-5),
        (1000, 50, 1.5, 2.401112065e-6),
        (1000, 50, 2, 1.025e-7),
        (100, 1, 2, 2.01e-10),
        (10000, 100, 1, 1e-4),
    ],
)
def test_weibull_hazard_matches_reference_values(age, duration, shape, hazard):
    assert compute_weibull_hazard(age, duration, 1e6, shape) == pytest.approx(
        hazard, rel=1e-9, abs=0
    )


def test_standby_squares_failure_probability():
    assert math.exp(-compute_hazard_with_standby(-math.log(0.9))) == pytest.approx(0.99)


@pytest.mark.parametrize(
    ("scale", "level", "elements"),
    [
        ("blade", "switches", 4),
        ("rack", "components", 3),
        ("rack", "blades", 6),
        ("rack", "switches", 7),
        ("rack", "links", 10),
        ("pod", "switches", 10),
    ],
)
def test_hazard_counts_each_element_once(scale, level, elements):
    request = {"start_s": [0], "end_s": [50], "cpu": [9], "memory": [9], "accelerator": [9]}
    placed = place(
        resources=f"radar:{scale}", requests=request, failures=f"{level},shape=1", policy="radar"
    )
    assert placed.report.allocation.worst_hazard == pytest.approx(elements * 5e-5)


@pytest.mark.parametrize(("scale", "min_ns", "max_ns"), [("rack", 220, 290), ("pod", 520, 890)])
def test_path_latencies_match_radar_paper(scale, min_ns, max_ns):
    paths = place(resources=f"radar:{scale}", requests="radar", policy="radar:epoch=0").report.paths
    assert len(paths) and paths["latency_ns"].is_between(min_ns, max_ns).all()


def test_exact_fit_component_is_preferred_to_splitting():
    nodes = {"node": [0, 0], "component": [1, 2], "memory": [10, 4]}
    placed = place(resources=nodes, requests={"start_s": [0, 1], "memory": [4, 10]}, policy="radar")
    assert placed.report.allocation.component_grants["component"].tolist() == [1, 0]


def test_radar_backtracks_to_blades_within_latency_limit():
    nodes = {
        "node": [0, 5, 6, 7],
        "cpu": [9, 9, 0, 0],
        "memory": [0, 0, 99, 0],
        "gpu": [0, 0, 0, 99],
    }
    request = {"start_s": [0], "cpu": [9], "memory": [1], "gpu": [1], "latency_gpu_cpu": ["200ns"]}
    placed = place(
        topology="mesh:8", resources=nodes, requests=request, remote="memory+gpu", policy="radar"
    )
    assert placed.placements["node"].to_list() == [5, 6, 7]


def enumerate_outcomes(problem):
    """Yield every feasible (accepted count, worst hazard) of `problem`, by brute force."""
    elements, components = build_cluster(problem).elements, problem.hardware.components.rows()
    placements = []
    for request in problem.requests.to_dicts():
        ages = -elements["installed_at_s"]
        hazards = ((ages + request["end_s"]) / 1e6) ** elements["shape"] - (ages / 1e6) ** elements[
            "shape"
        ]
        component_choices = [
            [
                (resource, request[name], node, set(chosen))
                for node in range(problem.hardware.topology.host_count)
                for size in (1, 2)
                for chosen in itertools.combinations(
                    [index for index, row in enumerate(components) if row[:2] == (node, resource)],
                    size,
                )
            ]
            for resource, name in enumerate(problem.hardware.resources)
        ]
        placements.append([(0, ())])
        for placement in itertools.product(*component_choices):
            nodes = {node for _, _, node, _ in placement}
            if len(nodes) == 1 or problem.remote:
                used = [len(components) + node for node in nodes]
                switch = [len(components) + problem.hardware.topology.host_count] * (len(nodes) > 1)
                placements[-1].append(
                    (
                        hazards[
                            used + switch + [index for *_, chosen in placement for index in chosen]
                        ].sum(),
                        placement,
                    )
                )
    sets = [
        set(subset)
        for size in (1, 2)
        for subset in itertools.combinations(range(len(components)), size)
    ]
    for choice in itertools.product(*placements):
        demands = [
            (amount, chosen) for _, placement in choice for _, amount, _, chosen in placement
        ]
        if all(
            sum(a for a, chosen in demands if chosen <= subset)
            <= sum(components[index][2] for index in subset)
            for subset in sets
        ):
            yield (
                sum(bool(placement) for _, placement in choice),
                max(hazard for hazard, _ in choice),
            )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("remote", ["none", "memory"])
def test_milp_matches_brute_force_and_bounds_heuristics(seed, remote, monkeypatch):
    # Even seeds disable annealing, so that the solver alone must find the optimum.
    monkeypatch.setattr(annealing, "MAX_STEPS", 9999 if seed % 2 else 0)
    rng = np.random.default_rng(seed)
    nodes = {"node": [0, 0, 1], "component": [1, 2, 1], "cpu": [5, 0, 8], "memory": [5, 4, 6]}
    requests = {
        "start_s": [0] * 4,
        "end_s": rng.uniform(1, 100, 4),
        "cpu": rng.integers(2, 6, 4),
        "memory": rng.integers(2, 7, 4),
    }
    options = {
        "resources": nodes,
        "requests": requests,
        "remote": remote,
        "failures": "switches",
        "seed": seed,
    }
    reachable = set(enumerate_outcomes(place(**options).report.problem))
    for hazard in (1e-6, 1e-5, 5e-5, 1):
        exact = place(**options, policy="milp", reliability=math.exp(-hazard))
        check_allocation(exact.report.allocation)
        expected_count = max(accepted for accepted, worst in reachable if worst <= hazard)
        solver = exact.summary["solver"]
        assert (exact.summary["accepted"], solver["most_accepted"], solver["status"]) == (
            expected_count,
            expected_count,
            "optimal",
        )
        for policy in ("radar:epoch=20", "best-fit"):
            assert (
                place(**options, policy=policy, reliability=math.exp(-hazard)).summary["accepted"]
                <= expected_count
            )
    for alpha in (0.5, 0.9999, 0.99999, 1):
        solver = place(**options, policy=f"milp:alpha={alpha}").summary["solver"]
        best = max(
            (1 - alpha) * accepted / 4 - alpha * worst for accepted, worst in reachable if accepted
        )
        assert (solver["status"], solver["objective"]) == (
            "optimal",
            pytest.approx(best, abs=1e-12),
        )


@pytest.mark.parametrize(
    ("scale", "case", "equivalent_case"),
    [("blade", "S2", "S3"), ("blade", "S3", "S4"), ("rack", "S3", "S4")],
)
def test_inactive_constraints_do_not_change_milp_columns(scale, case, equivalent_case):
    """Blade scale uses no switch, and every path in a rack is within the latency limits."""
    program, equivalent_program = (
        IntegerProgram(radar_runs.build_static_problem(scale, each, 1))
        for each in (case, equivalent_case)
    )
    assert np.array_equal(program.hazard, equivalent_program.hazard) and np.array_equal(
        program.resource_rows, equivalent_program.resource_rows
    )


def test_tight_packing_is_found_with_minimal_solver_time_limit():
    options = {"resources": "radar:pod", "requests": "radar", "failures": "components"}
    placed = place(**options, policy="milp:seconds=0.001", reliability=0.99998)
    check_allocation(placed.report.allocation)
    smallest_first = np.sort(placed.report.problem.demand, axis=0).cumsum(axis=0)
    assert placed.summary["accepted"] >= (smallest_first <= 900).sum(axis=0).min() - 1


def test_milp_satisfies_bandwidth_limits():
    requests = {
        "start_s": [0] * 4,
        "cpu": [1] * 4,
        "memory": [1] * 4,
        "traffic_cpu_memory": ["8Gbps", "3Gbps", "3Gbps", "4Gbps"],
    }
    placed = place(resources="blades:compute=1,memory=1", requests=requests, policy="milp")
    assert placed.outcomes["cause"].to_list() == ["not chosen", None, None, None]


def test_outage_count_matches_failure_rate_and_migration_reduces_losses():
    options = {
        "resources": "radar:rack,racks=4,blades=6",
        "requests": "radar-dynamic:count=3000,rate=0.05",
        "policy": "radar",
    }
    without_migration, with_migration = (
        place(**options, failures=f"scale_s=2e4,shape=1,migrate={each}") for each in (False, True)
    )
    first_s, last_s = with_migration.report.problem.period_s
    expected = (72 + 24 + 5) * (last_s - first_s) / 2e4
    assert (
        with_migration.summary["outages"]
        == without_migration.summary["outages"]
        == pytest.approx(expected, abs=4 * expected**0.5)
    )
    assert (
        without_migration.summary["migrations"]
        == 0
        < with_migration.summary["lost"]
        < without_migration.summary["lost"] / 2
    )
    check_allocation(without_migration.report.allocation)
    check_allocation(with_migration.report.allocation)
    with_standby = place(**options, failures="scale_s=2e4,shape=1,backup=true")
    assert all(element < 72 for element, _, _ in with_standby.report.allocation.outages)


def test_radar_reproduction_runs_end_to_end(monkeypatch):
    monkeypatch.setattr(radar_runs, "THRESHOLDS_PPM", (5, 1500))
    monkeypatch.setattr(radar_runs, "_STATIC_EPSILONS", (0.5,))
    paper = "radar:seeds=1,seconds=0.05,random=20,arrivals=4000"
    claims = cli_json("reproduce", paper, "--out", "out")["claims"]
    assert all(claim["holds"] for claim in claims if "blocking" in claim["claim"])
    fronts = pl.read_csv("out/fronts.csv")
    assert (fronts["acceptance"] <= fronts["bound"]).all()
    assert len(list(Path("out").glob("figure-*.png"))) == 7
