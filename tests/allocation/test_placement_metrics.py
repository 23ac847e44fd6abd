"""End times, causes of rejection, tier metrics and solver status of a placement."""

from decimal import Decimal

import numpy as np
import pytest
import scipy.optimize
from helpers import cli
from placement_checks import files

from rascnet import capacity, place

ONE_NODE = "node,cpu\n0,8\n"


def place_csv(nodes, requests, **options):
    files(nodes, requests)
    return place(**{"resources": "nodes.csv", "requests": "vms.csv"} | options)


def test_end_time_is_the_decimal_sum_of_start_and_duration():
    placed = place_csv(ONE_NODE, "start_s,duration_s,cpu\n0.1,0.2,8\n0.3,0.6,8\n")
    assert placed.summary["accepted"] == 2
    assert placed.outcomes["end_s"].to_list() == [0.3, 0.9]


@pytest.mark.parametrize(("origin", "digits"), [(0, 1), (0, 9), (86_400, 3), (1_700_000_000, 6)])
@pytest.mark.parametrize("divisor", [1, 1000])
@pytest.mark.parametrize("overlap_ticks", [0, 2])
def test_consecutive_requests_conflict_only_if_they_overlap(origin, digits, divisor, overlap_ticks):
    tick = Decimal(divisor).scaleb(-digits)
    durations = np.random.default_rng(1).integers(3, 1000, 200)
    rows = (
        f"{origin * divisor + start * tick:f},{(duration + overlap_ticks) * tick:f},8\n"
        for start, duration in zip(
            (durations.cumsum() - durations).tolist(), durations.tolist(), strict=True
        )
    )
    spec = f"vms.csv,start_s=begin/{divisor},duration_s=length/{divisor}"
    files(ONE_NODE, "begin,length,cpu\n" + "".join(rows))
    placed = place(resources="nodes.csv", requests=spec)
    assert placed.summary["accepted"] == (100 if overlap_ticks else 200)


def test_window_excludes_a_request_that_ends_at_its_start():
    files(ONE_NODE, "id,start_s,duration_s,cpu\na,0.1,0.2,1\nb,0.5,1,1\n")
    placed = place(resources="nodes.csv", requests="vms.csv,from_s=0.3")
    assert placed.outcomes["request"].to_list() == ["b"]


@pytest.mark.parametrize("policy", ["first-fit", "radar", "fabric-aware"])
@pytest.mark.parametrize(
    ("nodes", "requests", "options", "expected"),
    [
        pytest.param(
            "node,cpu,memory\n0,8,8\n1,8,8\n2,8,8\n",
            "start_s,cpu,memory\n0,5,1\n1,5,1\n2,5,1\n3,4,20\n",
            {"pool": "memory"},
            ("fragmentation", "cpu"),
            id="pooled demand exceeds every node but is available",
        ),
        pytest.param(
            "node,cpu,gpu,memory\n0,8,4,8\n1,8,4,8\n",
            "start_s,cpu,gpu,memory\n0,1,3,1\n1,1,3,1\n2,1,2,14\n",
            {"pool": "memory"},
            ("fragmentation", "gpu"),
            id="second local resource",
        ),
        pytest.param(
            "node,kind,cpu,gpu\n0,a,8,4\n1,b,8,64\n",
            "start_s,kind,cpu,gpu\n0,a,1,3\n1,a,6,2\n",
            {},
            ("fragmentation", "gpu"),
            id="free only on another kind",
        ),
        pytest.param(
            "node,kind,cpu,gpu\n0,a,8,4\n1,b,8,64\n",
            "start_s,kind,cpu,gpu\n0,a,8,5\n",
            {},
            ("never fits", "gpu"),
            id="too large for its kind",
        ),
        pytest.param(
            "node,kind,cpu\n0,a,8\n",
            "start_s,kind,cpu\n0,b,1\n",
            {},
            ("never fits", None),
            id="no node of its kind",
        ),
        pytest.param(
            "node,cpu,gpu,memory\n0,8,0,8\n1,0,4,8\n2,0,4,8\n",
            "start_s,cpu,gpu,memory\n0,1,3,0\n1,1,3,0\n2,1,2,24\n",
            {"pool": "memory", "remote": "gpu"},
            ("fragmentation", "gpu"),
            id="remote resource",
        ),
        pytest.param(
            "node,domain,cpu,memory\n0,a,8,8\n1,b,0,64\n",
            "start_s,cpu,memory\n0,1,6\n1,7,4\n",
            {"pool": "memory"},
            ("fragmentation", "memory"),
            id="pool free only in another domain",
        ),
    ],
)
def test_rejection_names_the_binding_resource(policy, nodes, requests, options, expected):
    placed = place_csv(nodes, requests, policy=policy, **options)
    assert placed.outcomes.drop_nulls("cause").select("cause", "short_of").rows() == [expected]


def test_tier_reports_admission_beside_availability(tmp_path):
    (tmp_path / "plan.toml").write_text("availability = [1.0, 0.5]\ndesignated = [1.0, 0.0]\n")
    command = files(ONE_NODE, "start_s,end_s,tier,cpu\n" + "0,1,1,4\n" * 5 + "0,1,2,1\n")
    rows = [line.split() for line in cli(*command, "--plan", "plan.toml").stdout.splitlines()]
    header_index = rows.index(
        ["tier", "requests", "admitted", "admission", "availability", "slo", "met"]
    )
    assert [row for row in rows[header_index:] if row[:1] in (["1"], ["2"])] == [
        ["1", "5", "2", "40.00%", "100.00%", "100.00%", "yes"],
        ["2", "1", "0", "0.00%", "-", "50.00%", "-"],
    ]


def test_milp_model_error_is_raised(monkeypatch):
    solve = scipy.optimize.milp

    def solve_invalid_model(costs, *, constraints, **options):
        too_large = scipy.optimize.LinearConstraint(np.full(len(costs), 1e18), ub=1)
        return solve(costs, constraints=[*constraints, too_large], **options)

    monkeypatch.setattr(scipy.optimize, "milp", solve_invalid_model)
    with pytest.raises(RuntimeError, match=r"HiGHS solver failed.*Model error"):
        place_csv(ONE_NODE, "start_s,cpu\n0,5\n0,5\n", policy="milp")


def test_capacity_model_error_is_raised(monkeypatch):
    solve = scipy.optimize.linprog
    monkeypatch.setattr(
        scipy.optimize, "linprog", lambda costs, matrix, bounds: solve(costs, 1e18 * matrix, bounds)
    )
    with pytest.raises(RuntimeError, match=r"HiGHS solver failed.*Model error"):
        capacity(demand=[1] * 6)
