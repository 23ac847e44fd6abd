"""Time large fabrics on one thread and on two, optionally beside another checkout of rascnet.

    python benchmarks/threads.py [--baseline DIRECTORY] [--repeats 3] [CASE...]

Rates are medians, in millions of packet-hops per second of simulation. The runs are interleaved.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).parents[1]
_FAT_TREE = {"link": "100Gbps", "latency": "1us", "workload": "permutation:size=1MB"}
_DAYS_FLOWS = {
    "src": list(range(8192)),
    "dst": [(host + 4096) % 8192 for host in range(8192)],
    "bytes": [1 << 20] * 8192,
}
CASES: dict[str, dict[str, Any]] = {
    **{
        f"k{radix}-{stack.rpartition('/')[2]}": _FAT_TREE
        | {"topology": f"fat-tree:k={radix}", "stack": stack}
        for radix in (16, 32)
        for stack in ("tcp", "reps/uec", "ecmp/dcqcn")
    },
    "days": _FAT_TREE
    | {"topology": "fat-tree:k=32", "stack": "tcp", "queue": "200p", "workload": _DAYS_FLOWS},
    "k64-tcp": _FAT_TREE
    | {"topology": "fat-tree:k=64", "stack": "tcp", "workload": "permutation:size=100kB"},
    **{
        f"torus{length}-{stack}": {
            "topology": f"torus:{length}x{length}x{length}",
            "stack": stack,
            "workload": f"permutation:load=0.5,size={size}",
        }
        for length, size in ((8, "10MB"), (16, "1MB"))
        for stack in ("tcp", "rasc-net")
    },
}
_PROGRAM = """
import json, resource, sys, rascnet
summary = rascnet.run(**json.load(sys.stdin)).summary
peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(summary["packet_hops"] / summary["engine_seconds"] / 1e6, peak_bytes / 1e9)
"""


def measure_run(checkout: Path, options: dict[str, Any]) -> list[float]:
    """Return the rate and the peak memory in GB of one run, in a new process."""
    process = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=json.dumps(options),
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.absolute())},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [float(text) for text in process.stdout.split()]


def main(arguments: tuple[str, ...] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parsed = parser.parse_args(arguments)
    variants = {"baseline": (parsed.baseline, {})} if parsed.baseline else {}
    variants |= {f"threads={count}": (CHECKOUT, {"threads": count}) for count in (1, 2, "auto")}
    for case in parsed.cases:
        rounds = [
            [measure_run(checkout, CASES[case] | extra) for checkout, extra in variants.values()]
            for _ in range(parsed.repeats)
        ]
        cells = [
            f"{name} {statistics.median(rate for rate, _ in runs):5.2f} ({runs[-1][1]:.1f} GB)"
            for name, runs in zip(variants, zip(*rounds, strict=True), strict=True)
        ]
        print(f"{case:17}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
