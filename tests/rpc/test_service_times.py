"""Log-normal service times against their percentiles and the M/G/1 queue."""

import math

import pytest
from helpers import SIMPLE_OPTIONS

import rascnet


def get_class_summary(workload, **options):
    options = SIMPLE_OPTIONS | {"topology": "mesh:2", "link": "800Gbps"} | options
    (summary,) = rascnet.run(workload=workload, **options).summary["classes"].values()
    return summary


def test_service_time_percentiles_are_log_normal():
    spec = "memory:clients=0,servers=1,service=100us,service_cv=0.5,operations=40000"

    latency_ns = get_class_summary(spec, latency="0ns")["latency_ns"]

    sigma = math.sqrt(math.log(1.25))
    median_ns = 100_000 / math.sqrt(1.25)
    assert latency_ns["mean"] == pytest.approx(100_000, rel=0.01)
    assert latency_ns["p50"] == pytest.approx(median_ns, rel=0.01)
    assert latency_ns["p99"] == pytest.approx(median_ns * math.exp(2.326 * sigma), rel=0.03)


@pytest.mark.parametrize("service_cv", [0.3, 1])
def test_device_time_matches_pollaczek_khinchine_formula(service_cv):
    spec = f"memory:clients=0,servers=1,service=10us,service_cv={service_cv},iops=50000"

    summary = get_class_summary(f"{spec},operations=60000")

    expected_ns = 10_000 * (1 + (1 + service_cv**2) / 2)  # At a utilisation of 0.5.
    assert summary["device_mean_ns"] == pytest.approx(expected_ns, rel=0.04)


def test_service_times_are_independent_of_fabric():
    spec = "nvme-ssd:clients=0-3,servers=4-7,reads=0,replicas=1,bandwidth=1000GB/s,operations=200"

    first = get_class_summary(spec, topology="torus:4x2")
    second = get_class_summary(spec, topology="star:8", latency="7us")

    assert first["latency_ns"]["max"] > 1.5 * first["latency_ns"]["min"]
    assert first["device_mean_ns"] == pytest.approx(second["device_mean_ns"], abs=0.1)
