from pathlib import Path

import numpy as np
import pytest
from helpers import assert_rejected, cli, cli_json

from rascnet import capacity
from rascnet.allocation.tiers import EXAMPLE_PLAN_NAME, TierPlan, Tiers


def test_tiered_capacity_matches_published_values():
    assert cli_json("capacity", "--raw", 1000)["tiered"] == [515, 220, 10, 338, 500, 250]


@pytest.mark.parametrize(
    ("demand", "designated"),
    [
        ("515,220,10,338,500,250", [500, 150, 0, 150, 200, 0]),
        ("1030,0,0,0,0,0", [1000, 0, 0, 0, 0, 0]),
        ("1030,180,0,0,600,0", [1000, 100, 0, 0, 200, 0]),
        ("500,100,50,50,50,50", [50000 / 103, 6000 / 103, 415000 / 15347, 0, 0, 0]),
        ("0,0,0,0,0,0", [0] * 6),
    ],
)
def test_demand_is_converted_to_minimum_raw_capacity(demand, designated):
    result = cli_json("capacity", "--demand", demand)
    assert result["designated"] == pytest.approx(designated, abs=1e-6)
    assert result["raw"] == pytest.approx(sum(designated))


def test_linear_program_matches_greedy_solution_for_low_oversubscription():
    tiers = TierPlan.read_file(EXAMPLE_PLAN_NAME).common
    for demand in np.random.default_rng(1).uniform(0, 1000, (30, 6)):
        clipped = np.zeros(6)
        for tier, column in enumerate(tiers.matrix.T):
            clipped[tier] = max(0, (demand[tier] - clipped @ column) / column[tier])
        assert tiers.compute_min_designation(list(demand)) == pytest.approx(clipped, abs=1e-6)


def test_linear_program_improves_on_greedy_solution_for_high_oversubscription():
    tiers = Tiers.check({"inflation": [1, 1.2], "oversubscription": [[0, 1.5], [0, 0]]})
    assert tiers.compute_min_designation([100, 300]).sum() == pytest.approx(200)


def test_capacity_is_computed_per_resource():
    Path("plan.toml").write_text(
        "availability = [1, 0.5]\n[resources.cpu]\nraw = 10\ndesignated = [0.5, 0.5]\n"
    )
    results = cli_json("capacity", "plan.toml", "--demand", "memory=4,4")["resources"]
    assert (results["cpu"]["tiered"], results["memory"]["raw"]) == ([5, 10], 6)
    assert "memory tier" in cli("capacity", "plan.toml", "--demand", "memory=4,4").output


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("oversubscription = [[0, 0], [0.1, 0]]", "below the diagonal"),
        ("oversubscription = [[0, 0], [0]]", "row 2 has 1 values"),
        ("oversubscription = [[0, -1], [0, 0]]", "greater than or equal to 0"),
        ("oversubscription = [[0, 0]]", "there are 2 tiers"),
        ("designated = [0.5, 0.6]", "add up to 1.1"),
        ("resources = 3", "needs a table"),
    ],
)
def test_malformed_plan_is_rejected(line, reason):
    Path("plan.toml").write_text(f"inflation = [1, 2]\n{line}\n")
    message = assert_rejected("capacity", "plan.toml")
    assert "plan.toml" in message and reason in message


def test_tiered_capacity_claims_are_reproduced():
    assert [claim["holds"] for claim in cli_json("reproduce", "tiered-capacity")["claims"]] == [
        True
    ] * 4


def test_common_tiers_are_reported_and_options_override_plan():
    Path("plan.toml").write_text(
        "inflation = [1, 2]\nraw = 10\n[resources.cpu]\ndesignated = [0, 1]\n"
    )
    for options, raw in (((), 10), (("--raw", 3), 3)):
        results = cli_json("capacity", "plan.toml", *options)
        assert results["tiered"] == [raw, 0]
        assert results["resources"]["cpu"]["tiered"] == [0, 2 * raw]
    assert capacity("plan.toml", resource="CPU")["tiered"] == [0, 20]
