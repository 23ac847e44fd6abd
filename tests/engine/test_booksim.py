"""Input-queued switches against results of BookSim2 (commit 28f4329), with 64 B flits at 1 GHz."""

import pytest

import rascnet

PIPELINE = {
    "stack": "dor/udp",
    "link": "512Gbps",
    "latency": "1ns",
    "mtu": "320B",
    "header": "0B",
    "switching": "cut-through",
    "switch_latency": "3ns",
    "credits": True,
    "credit_delay": "3ns",
    "vc_allocation": "1ns",
    "warmup": "2us",
}


@pytest.mark.parametrize(
    ("fabric", "pattern", "vc_count", "zero_load_ns", "probe_load", "probe_ns", "saturation_load"),
    [
        ("mesh:8x8", "uniform", 4, 31.34, 0.27, 42.18, 0.381),
        ("torus:8x8", "tornado", 4, 34.03, 0.14, 41.78, 0.210),
        ("torus:8x8", "uniform", 8, 26.27, 0.43, 39.88, 0.609),
    ],
)
def test_latency_and_saturation_match_booksim(
    fabric, pattern, vc_count, zero_load_ns, probe_load, probe_ns, saturation_load
):
    def measure_latency_ns(load, length="duration=8us"):
        workload = f"poisson:pattern={pattern},size=320B,load={load},{length}"
        options = PIPELINE | {"vcs": vc_count, "vc_buffer": "512B", "workload": workload}
        summary = rascnet.run(topology=f"{fabric},hosts=1", **options).summary
        return summary["packet_latency_ns"]["mean"]

    assert measure_latency_ns(0.001, "flows=5000") == pytest.approx(zero_load_ns, rel=0.02)
    assert measure_latency_ns(probe_load) == pytest.approx(probe_ns, rel=0.15)
    assert measure_latency_ns(0.85 * saturation_load) < 3 * zero_load_ns
    assert measure_latency_ns(1.15 * saturation_load) > 3 * zero_load_ns
