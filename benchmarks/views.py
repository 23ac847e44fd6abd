"""Speed and accuracy of `maxmin`'s approximate rates, against its exact ones, on one thread.

Command-line arguments select sections: accuracy, scaling or size.
"""

import resource
import sys
import time
from typing import Any

import numpy as np

import rascnet

ACCURACY_CASES = [
    ("torus:16x16x16", "permutation:load=0.5,size=1MB"),
    ("torus:12x12x8", "permutation:size=400kB"),
    ("torus:12x12x8", "permutation:size=400kB,hosts=0-499"),
    ("torus:12x12x8", "poisson:size=200kB,load=0.15,flows=2500"),
    ("torus:16x16x8", "incast:size=100kB,senders=2000"),
    ("torus:36x32", "permutation:load=0.5,size=300kB"),
    ("torus:6x6x6x5", "permutation:load=0.5,size=500kB"),
]
SCALING_CASES = {
    "incast, learned views": (
        "rasc-net",
        "torus:16x16x8",
        "incast:size=100kB,senders={}",
        500,
        2000,
    ),
    "incast, global view": ("ecmp/maxmin", "star:4097", "incast:size=100kB,senders={}", 1024, 4096),
    "all-to-all, learned views": ("rasc-net", "torus:{}", "all-to-all:size=20kB", "5x5x4", "8x5x5"),
    "all-to-all, global view": ("ecmp/maxmin", "star:{}", "all-to-all:size=20kB", 128, 256),
}


def run_timed(**options: Any) -> tuple[rascnet.Result, float]:
    """Return a run's result and its CPU time in seconds."""
    start_s = time.process_time()
    return rascnet.run(seed=7, threads=1, **options), time.process_time() - start_s


def print_accuracy() -> None:
    print(
        "| Topology | Workload | Exact, s | Approximate, s | Mean FCT | p99 FCT |\n"
        + "|---" * 6
        + "|"
    )
    for topology, workload in ACCURACY_CASES:
        (exact, exact_s), (approximate, approximate_s) = (
            run_timed(topology=topology, workload=workload, stack=f"rasc-net:approximate={choice}")
            for choice in ("false", "true")
        )
        found, expected = (result.flows["fct_ns"].to_numpy() for result in (approximate, exact))
        mean_error = found.mean() / expected.mean() - 1
        p99_error = np.percentile(found, 99) / np.percentile(expected, 99) - 1
        times = f"{exact_s:.1f} | {approximate_s:.1f}"
        print(
            f"| `{topology}` | `{workload}` | {times} | {mean_error:+.1%} | {p99_error:+.1%} |",
            flush=True,
        )


def print_scaling() -> None:
    print("| Case | `approximate` | Flows | Packet-hops | CPU time |\n" + "|---" * 5 + "|")
    for name, (stack, topology, workload, *sizes) in SCALING_CASES.items():
        for choice in ("false", "true"):
            (small, small_s), (large, large_s) = (
                run_timed(
                    topology=topology.format(size),
                    workload=workload.format(size),
                    stack=f"{stack}:approximate={choice}",
                )
                for size in sizes
            )
            flows = len(large.flows) / len(small.flows)
            hops = large.summary["packet_hops"] / small.summary["packet_hops"]
            times = f"{large_s / small_s:.1f}x ({small_s:.2f} to {large_s:.2f} s)"
            print(f"| {name} | {choice} | {flows:.1f}x | {hops:.1f}x | {times} |", flush=True)


def print_size() -> None:
    result, seconds = run_timed(topology="torus:32x32x32", workload="permutation:size=10kB")
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    hops = result.summary["packet_hops"] / 1e6
    print(
        f"32,768 nodes, 10 kB flows: {hops:.0f} M packet-hops in {seconds:.0f} s, {peak_gb:.1f} GB"
    )


def main() -> None:
    for stack in ("rasc-net", "ecmp/maxmin"):  # Load the compiled code.
        run_timed(topology="torus:3x3", workload="permutation:size=10kB", stack=stack)
    sections = {"size": print_size, "accuracy": print_accuracy, "scaling": print_scaling}
    for name in sys.argv[1:] or sections:
        sections[name]()


if __name__ == "__main__":
    main()
