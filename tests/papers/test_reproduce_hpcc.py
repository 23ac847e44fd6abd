"""The HPCC paper's experiment, on a fabric small enough for a test."""

import polars as pl
import pytest
from helpers import cli_json

import rascnet


def test_claims_are_computed_from_the_saved_runs(tmp_path, monkeypatch):
    # Rendering is slow, and the tests of figures cover it.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **options: None)
    paper = "hpcc:topology=star:8,senders=4,duration=1ms"
    claims = cli_json("reproduce", paper, "--jobs", 1, "--out", tmp_path)["claims"]
    hpcc, dcqcn = (
        rascnet.Result.load(tmp_path / run)
        .flows.filter("measured", pl.col("bytes") < 200_000)["slowdown"]
        .quantile(0.95, "linear")
        for run in pl.read_csv(tmp_path / "results.csv")["run"][:2]
    )
    assert claims[0]["obtained"] == pytest.approx(dcqcn / hpcc, abs=1e-3)
    assert claims[0]["holds"] == (dcqcn > hpcc)
    assert (tmp_path / "figure-slowdown.pdf").exists()
