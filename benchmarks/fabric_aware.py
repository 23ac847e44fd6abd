"""Remote-memory latency and acceptance of fabric-aware against Radar, on a full 512-node torus.

The goal is half of Radar's p99, with acceptance within 2 points.
"""

from statistics import mean

import rascnet

SEEDS = range(101, 106)  # The policy was developed on seeds below 100.
BLADES = {
    "resources": "blades:compute=384,memory=128",
    "requests": "poisson:count=12000,rate=28,cpu=1-16,memory=8-88",
}
CASES = {
    "Memory blades": BLADES,
    "Pooled servers": {
        "resources": "uniform:cpu=64,memory=256",
        "requests": "poisson:count=12000,rate=22,cpu=1-24,memory=4-116",
        "pool": "memory",
    },
    "Radar's blades and requests": {
        "resources": "radar:pod",
        "requests": "radar-dynamic:count=6000,rate=1.3",
    },
    "Memory blades, a limit of 3 hops": BLADES
    | {"requests": BLADES["requests"] + ",latency=300ns"},
    "Memory blades, rasc-net": BLADES | {"stack": "rasc-net"},
}


def measure_policy(options, policy):
    """Return two lists by seed: remote-memory p99 in microseconds, and acceptance in percent."""
    fixed = {"topology": "torus:8x8x8", "wire": "duration=100us", "policy": policy}
    runs = [rascnet.place(**fixed, **options, seed=seed).summary for seed in SEEDS]
    p99_us = [run["classes"]["memory"]["latency_ns"]["p99"] / 1000 for run in runs]
    return p99_us, [100 * run["acceptance"] for run in runs]


def main():
    for case, options in CASES.items():
        radar_us, radar_acceptance = measure_policy(options, "radar")
        aware_us, aware_acceptance = measure_policy(options, "fabric-aware")
        ratios = [aware / radar for aware, radar in zip(aware_us, radar_us, strict=True)]
        print(
            f"{case}: p99 {mean(aware_us):.2f} us against Radar's {mean(radar_us):.2f} us, "
            f"ratio {mean(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}); "
            f"acceptance {mean(aware_acceptance):.1f}% against {mean(radar_acceptance):.1f}%"
        )


if __name__ == "__main__":
    main()
