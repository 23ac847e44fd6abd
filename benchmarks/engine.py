"""Engine speed on one core, in millions of packet-hops per second of simulation.

Each stack runs each case. Each case changes one parameter of a 512-node torus. Command-line
arguments select the cases whose names contain them.
"""

import sys
import time
from typing import Any

import rascnet

STACKS = (
    *("tcp", "rasc-net", "ideal-m", "ideal-nm"),
    *("ecmp/dctcp", "dor/dcqcn", "spray/ndp", "reps/uec"),
)
LONG_FLOWS = "permutation:load=0.5,size=4MB"
CASES: dict[str, dict[str, str]] = {
    "the paper's torus": {"workload": "permutation:load=0.5,size=10MB", "header": "0B"},
    "fat tree, 432 hosts": {"topology": "fat-tree:k=12"},
    "jellyfish, 512 hosts": {"topology": "jellyfish:switches=128,degree=8,hosts=4"},
    "a million tiny flows": {"workload": "poisson:size=1kB,load=0.2,flows=1000000"},
    "web search, load 0.3": {"workload": "websearch:load=0.3,flows=2000"},
    "incast, 511 to 1": {"workload": "incast:size=1MB"},
    "memory reads": {"workload": "memory:operations=4000"},
    "64 hosts": {"topology": "torus:4x4x4", "workload": "permutation:load=0.5,size=50MB"},
    "4,096 hosts": {"topology": "torus:16x16x16", "workload": "permutation:load=0.5,size=1MB"},
    "800 Gb/s": {"link": "800Gbps"},
    "1 ns links": {"latency": "1ns"},
    "10 us links": {"latency": "10us"},
}
SCALING_CASES = {
    "bytes": ("permutation:load=0.5,size={}kB", 1000),
    "flows": ("poisson:size=10kB,load=0.2,flows={}", 30_000),
}


def build_options(case: str, stack: str) -> dict[str, Any]:
    """Return the run options of `case`. `ecmp` replaces `dor` on topologies without axes."""
    options = {"workload": LONG_FLOWS, "seed": 7, "stack": stack} | CASES[case]
    has_axes = options.get("topology", "torus").startswith("torus")
    return options if has_axes else options | {"stack": stack.replace("dor/", "ecmp/")}


def measure_speed(case: str, stack: str) -> str:
    """Return the speed as text. An asterisk marks a partial run, such as a PFC deadlock."""
    summary = rascnet.run(threads=1, **build_options(case, stack)).summary
    hops_per_second = summary["packet_hops"] / summary["engine_seconds"]
    return f"{hops_per_second / 1e6:.1f}{'*' if summary['partial'] else ''}"


def measure_cpu_seconds(stack: str, workload: str) -> float:
    start_s = time.process_time()
    rascnet.run(threads=1, stack=stack, workload=workload)
    return time.process_time() - start_s


def main() -> None:
    print(
        f"| Case | {' | '.join(f'`{stack}`' for stack in STACKS)} |\n|{'---|' * (len(STACKS) + 1)}"
    )
    for case in CASES:
        if any(word in case for word in sys.argv[1:] or [""]):
            print(
                f"| {case} | {' | '.join(measure_speed(case, stack) for stack in STACKS)} |",
                flush=True,
            )
    if len(sys.argv) > 1:
        return
    for name, (spec, amount) in SCALING_CASES.items():
        seconds = [
            [measure_cpu_seconds(s, spec.format(n * amount)) for n in (1, 10)] for s in STACKS
        ]
        ratios = " | ".join(f"{large_s / small_s:.1f}x" for small_s, large_s in seconds)
        print(f"| time for ten times the {name} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
