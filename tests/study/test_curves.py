"""Load curves against queueing theory, and as resumable studies."""

import pytest
from helpers import SIMPLE_OPTIONS, assert_rejected, cli_json

import rascnet

ONE_LINK = SIMPLE_OPTIONS | {"topology": "mesh:2", "jobs": 1}


def test_saturation_of_one_link_matches_md1_queue():
    options = ONE_LINK | {"link": "800Gbps", "latency": "0ns", "workload": "poisson:flows=30000"}

    (curve,) = rascnet.curve(latency_factor=2, points=2, **options).found

    # The mean sojourn time of an M/D/1 queue is 1 + load / (2 - 2 load) service times.
    assert curve["zero_load_latency_ns"] == pytest.approx(12.5, rel=1e-3)
    assert curve["saturation_load"] == pytest.approx(2 / 3, rel=0.03)
    for point in curve["points"][1:]:
        assert point["accepted_load"] == pytest.approx(min(point["load"], 1), rel=0.04)
        assert point["saturated"] == (point["load"] > curve["saturation_load"])


def test_dropping_queue_saturates_at_throughput_limit_and_study_resumes(tmp_path):
    fabric = ["-t", "star:5", "--queue", "20p", "--latency", "500us", "--header", "0B"]
    options = ["-w", "poisson:pattern=incast", "--measure", "5ms", "--points", 0, "-j", 1]

    first = cli_json("curve", *fabric, *options, "--out", tmp_path)
    assert (tmp_path / "curve.png").is_file()
    second = cli_json("compare", tmp_path / "study.toml", "--out", tmp_path, "--no-plot")

    (curve,) = first["found"]
    assert max(point["latency_ns"] for point in curve["points"]) < 3 * curve["zero_load_latency_ns"]
    assert curve["saturation_load"] == pytest.approx(0.25, rel=0.02)
    assert (second["found"], second["reused_runs"]) == (first["found"], len(first["runs"]))
    assert "increase duration=" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-w", "tornado"], "requires one poisson workload, got tornado"),
        (["-w", "poisson", "-w", "poisson"], "requires one poisson workload"),
        (["-w", "poisson:load=0.2"], "Remove load="),
        (["--vary", "load=0.1,0.2"], "vary: a load curve sets the load itself"),
        (["--latency-factor", "1"], "latency_factor"),
    ],
)
def test_invalid_curve_is_rejected(arguments, expected):
    assert expected in assert_rejected("curve", *arguments)
