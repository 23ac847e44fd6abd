"""Each warning appears for the runs that it describes, and ordinary runs have none."""

import pytest
from helpers import cli, cli_json

import rascnet

SMALL_PACKETS = {"topology": "star:8", "stack": "ecmp/udp", "queue": "unlimited"}
TREE, TORUS = {"topology": "fat-tree:k=4"}, {"topology": "torus:4x4"}
INCAST = {"topology": "star:33", "stack": "tcp", "workload": "incast:size=20kB"}


@pytest.mark.parametrize(
    "options",
    [
        TORUS | {"workload": "permutation:load=0.5,size=1MB"},
        TORUS | {"workload": "poisson:size=20kB,flows=2000,load=0.4", "engine": "fluid"},
        TORUS | {"workload": "poisson:size=20kB,flows=2000,load=0.6", "stack": "tcp"},
        TORUS | {"workload": "memory:iops=100000,operations=100", "stack": "tcp"},
        TORUS | {"workload": ["memory", "permutation:size=10MB,background=true"], "stack": "tcp"},
        TORUS | {"workload": "poisson:pattern=tornado,size=1kB,flows=2000", "stack": "vlb/udp"},
        {"topology": "torus:4x4x4", "stack": "tcp", "workload": "permutation:size=1MB"},
        {"topology": "star:4", "workload": "memory"},
        TREE | {"stack": "ecmp/dctcp", "workload": "incast:size=200kB"},
        TREE | {"stack": "spray/ndp", "workload": ["incast:size=9kB", "permutation:size=99kB"]},
        SMALL_PACKETS | {"workload": "poisson:size=1kB,flows=2000,load=0.7"},
        INCAST | {"queue": "1000p"},
    ],
    ids=str,
)
def test_ordinary_run_has_no_warning(options):
    assert rascnet.run(**options).summary["warnings"] == []


@pytest.mark.parametrize(
    ("options", "code", "evidence"),
    [
        (INCAST | {"queue": "20p"}, "timeout-dominated", "at least 1 ms"),
        (SMALL_PACKETS | {"workload": "memory", "loss": "1%"}, "timeout-dominated", "timeout="),
        (SMALL_PACKETS | {"workload": "poisson:size=1kB,flows=2000,load=1.2"}, "saturated", "1.2"),
        (SMALL_PACKETS | {"workload": "memory:iops=1e8,operations=300"}, "saturated", "iops="),
        (
            SMALL_PACKETS | {"workload": "poisson:size=1kB,flows=1000,load=0.5", "latency": "1ms"},
            "not-warmed-up",
            "--warmup 4ms",
        ),
        (
            SMALL_PACKETS | {"workload": ["memory", "permutation:size=10kB"]},
            "classes-do-not-overlap",
            "Class memory",
        ),
        (SMALL_PACKETS | {"workload": "poisson:size=1kB,flows=300"}, "undersampled", "300 samples"),
        (SMALL_PACKETS | {"workload": "memory", "statistic": "p99.9"}, "undersampled", "10,000"),
        (TREE | {"workload": "permutation:size=100kB"}, "unsuitable-stack", "6 hops"),
        (TORUS | {"workload": "memory:operations=100"}, "unsuitable-stack", "64 B"),
        (
            TORUS | {"stack": "vlb/tcp", "workload": "permutation:size=300kB"},
            "unsuitable-stack",
            "treats as loss",
        ),
    ],
    ids=str,
)
def test_warning_gives_its_evidence(options, code, evidence):
    (warning,) = rascnet.run(**options).summary["warnings"]
    assert warning["code"] == code and evidence in warning["message"]


def test_remedies_remove_their_warnings():
    workload = "poisson:size=1kB,load=0.1,duration=2ms"
    options = SMALL_PACKETS | {"latency": "200us", "workload": workload}
    (warning,) = rascnet.run(**options).summary["warnings"]
    assert "--warmup 800us" in warning["message"]
    assert rascnet.run(**options, warmup="800us").summary["warnings"] == []
    fast_timer = INCAST | {"queue": "20p", "stack": "tcp:min_rto=20us"}
    assert rascnet.run(**fast_timer).summary["warnings"] == []


def test_run_and_compare_print_warnings():
    options = ["-t", "star:33", "-s", "tcp", "-w", "incast:size=20kB", "--no-plot"]
    assert "Warning (timeout-dominated): " in cli("run", *options, "--queue", "20p").stdout
    options += ["--vary", "queue=20p,21p,1000p", "--jobs", "1"]
    assert "(timeout-dominated): 20p, seed 1, and 1 more: " in cli("compare", *options).stdout
    (warning,) = cli_json("compare", *options)["warnings"]
    assert (warning["code"], warning["runs"]) == ("timeout-dominated", 2)
