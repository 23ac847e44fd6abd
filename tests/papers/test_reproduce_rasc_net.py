"""The RASC-NET paper's experiments, on a fabric small enough for a test."""

import polars as pl
import pytest
from helpers import cli_json

from rascnet.papers.rasc_net_protocol import (
    compute_first_bottleneck_fraction,
    estimate_packets_to_visit_all,
)
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario


def test_waypoint_coverage_matches_coupon_collector_formula():
    """The mean of 2,000 flows has a standard error of 0.6%."""
    topology = resolve_scenario(Scenario.check({"topology": "torus:4x4x4"})).topology
    expected = 64 * sum(1 / count for count in range(1, 65))
    assert estimate_packets_to_visit_all(topology, "vlb") == pytest.approx(expected, rel=0.025)
    assert estimate_packets_to_visit_all(topology, "vlb+") == 64


def test_first_bottleneck_fraction_counts_flows_on_saturated_link(tmp_path):
    (tmp_path / "f.csv").write_text("src,dst,bytes\n0,2,9999\n0,1,9999\n1,2,9999\n1,2,9999\n")
    options = {"topology": "mesh:3", "stack": "ecmp/maxmin", "workload": str(tmp_path / "f.csv")}
    assert compute_first_bottleneck_fraction(Scenario.check(options)) == 3 / 4


def test_claims_are_computed_from_run_results(tmp_path):
    paper = "rasc-net:topology=torus:4x4,size=100kB,seeds=1"
    claims = cli_json("reproduce", paper, "--jobs", 1, "--out", tmp_path)["claims"]
    by_published = {claim["published"]: claim for claim in claims}
    runs = pl.read_csv(tmp_path / "study" / "results.csv").filter(stack="rasc-net")
    assert by_published[138]["obtained"] == runs["peak_queue_packets"].max()
    assert (by_published[512]["obtained"], by_published[512]["holds"]) == (16, False)
    assert {path.name for path in tmp_path.glob("*.pdf")} == {"figure-3.pdf", "figure-4.pdf"}


def test_force_replaces_interrupted_reproduction(tmp_path, monkeypatch):
    # Rendering is slow, and the previous test covers it.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    paper, options = "rasc-net:topology=torus:3,seeds=1", ("--jobs", 1, "--out", tmp_path)
    cli_json("reproduce", f"{paper},size=2kB", *options)
    (tmp_path / "summary.json").unlink()
    assert cli_json("reproduce", f"{paper},size=3kB", *options, "--force")["claims"]
