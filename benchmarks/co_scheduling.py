"""Remote-memory latency of co-schedule against static fabric-aware and Radar, in a timeline.

Latency is measured in the last 2 ms of 6 ms.
"""

import sys
from statistics import mean

import rascnet

SEEDS = range(101, 106)  # The policy was developed on seeds below 100.
POLICIES = ("radar", "fabric-aware", "co-schedule")
COMMON = {
    "topology": "torus:4x4x4",
    "timeline": "from=400s,to=400.006s,step=200us,warmup=4ms",
    "migration": "size=4kB,state=16kB",
    "wire": "unstated=400Mbps",
}
BLADES = {
    "resources": "blades:compute=48,memory=16",
    "requests": "poisson:count=1400,rate=3.25,cpu=1-16,memory=8-88",
}
GROUPS = BLADES | {"requests": BLADES["requests"] + ",group=8"}
CASES = {
    "Memory blades": BLADES,
    "Groups of 8": GROUPS,
    "Groups of 8, default sizes": GROUPS
    | {"link": "100Gbps", "wire": "unstated=4Gbps,line=1KiB", "migration": None},
    "10% of links fail": BLADES | {"fail": "random:10%,at=400.0005s"},
    "Pooled servers": {
        "resources": "uniform:cpu=64,memory=256",
        "requests": "poisson:count=1200,rate=2.75,cpu=1-24,memory=4-116",
        "pool": "memory",
    },
    "Groups of 8, rasc-net": GROUPS | {"stack": "rasc-net"},
}


def measure_policy(options, policy, seeds):
    """Return the lists, by seed, of each metric of `policy`."""
    runs = [rascnet.place(**COMMON | options, policy=policy, seed=seed).summary for seed in seeds]
    latencies_ns = [run["classes"]["memory"]["latency_ns"] for run in runs]
    return {
        "p99": [latency["p99"] / 1000 for latency in latencies_ns],
        "mean": [latency["mean"] / 1000 for latency in latencies_ns],
        "migrations": [run["timeline"]["migrations"] for run in runs],
    }


def format_ratios(values, baseline):
    ratios = [value / reference for value, reference in zip(values, baseline, strict=True)]
    return f"{mean(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def main(cases=tuple(CASES), seeds=SEEDS):
    for case in cases:
        radar, static, dynamic = (measure_policy(CASES[case], each, seeds) for each in POLICIES)
        print(f"{case}: {mean(dynamic['migrations']):.0f} migrations", flush=True)
        for key in ("p99", "mean"):
            print(
                f"  {key}: Radar {mean(radar[key]):.2f}, fabric-aware {mean(static[key]):.2f}, "
                f"co-schedule {mean(dynamic[key]):.2f} us; ratio to Radar "
                f"{format_ratios(dynamic[key], radar[key])}, to fabric-aware "
                f"{format_ratios(dynamic[key], static[key])}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(CASES))
