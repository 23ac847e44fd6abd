"""Placement speed. Each time covers a complete `rascnet place` or `rascnet pool` process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI = Path(__file__).parent.parent / "cli.py"
_MILLION_REQUESTS = (
    "--resources olrsa:type1=3710,type2=3750,type3=2540 --requests olrsa:count=1000000,window=10000"
)
_FULL_TORUS = "poisson:count=12000,rate=28,cpu=1-16,memory=8-88"


def time_placement(options, command_name="place"):
    """Run `command_name` with `options`, and return its summary and wall time in seconds."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, CLI, command_name, *options.split(), "--no-plot", "--json"]
        start_s = time.perf_counter()
        process = subprocess.run(
            [*command, "--out", output_directory], capture_output=True, check=True
        )
        return json.loads(process.stdout), time.perf_counter() - start_s


def print_timing(label, options, target):
    summary, seconds = time_placement(options)
    print(
        f"{label}: {seconds:.2f} s, of which {summary['placing_seconds']:.2f} s placing ({target})"
    )


def time_best_fit():
    time_placement("--resources olrsa --requests olrsa --policy best-fit")  # Compile first.
    for label, options in {
        "OLRSA's machines": _MILLION_REQUESTS,
        "equal nodes, 70% full": "--resources uniform:nodes=10000,cpu=64,memory=256 "
        "--requests poisson:count=1000000,rate=530,cpu=1-16,memory=2-64",
    }.items():
        print_timing(
            f"best-fit, a million requests on 10,000 nodes ({label})",
            f"{options} --policy best-fit",
            "target: under 10 s",
        )


def time_pooling():
    inputs = (
        "--resources uniform:nodes=256,cpu=64,memory=256 --requests poisson:cpu=1-16,memory=2-64"
    )
    time_placement(f"{inputs},count=9 --simulate", "pool")  # Compile first.
    for options in ("--pool-size all", "--pool-size 16 --simulate"):
        summary, seconds = time_placement(f"{inputs},count=40000,rate=15 {options}", "pool")
        print(
            f"pool {options}, 40,000 requests on 256 nodes: {seconds:.2f} s, "
            f"saving {summary['saving']:.2%} (target: under 30 s)"
        )


def main():
    time_best_fit()
    time_pooling()
    for policy in ("olrsa", "radar", "milp"):  # Compile first.
        time_placement(
            f"--resources radar --requests radar:count=3 --policy {policy} --failures links"
        )
    time_placement("--resources radar --requests radar-dynamic:count=900 --failures scale_s=1000")
    print_timing("500 requests", "--resources olrsa --requests olrsa --policy olrsa", "no target")
    print_timing(
        "OLRSA, a million requests on 10,000 machines",
        f"{_MILLION_REQUESTS} --policy olrsa",
        "target: under 10 s",
    )
    for scale in ("blade", "rack", "pod"):
        options = f"--resources radar-dynamic:{scale} --requests radar-dynamic --policy radar"
        print_timing(f"Radar, 1.5 million arrivals, {scale} scale", options, "target: under 30 s")
    for scale in ("blade", "rack", "pod"):
        options = f"--resources radar:{scale} --requests radar --policy milp:seconds=5 --front"
        summary, seconds = time_placement(options)
        proved = sum(point["status"] == "optimal" for point in summary["front"])
        print(
            f"Radar's exact front, {scale} scale: {seconds:.1f} s, "
            f"{proved} of {len(summary['front'])} points proved (target: under 120 s)"
        )
    for nodes in (100, 1000, 10_000):
        print_timing(
            f"A plan, {50 * nodes:,} requests on {nodes:,} full nodes",
            f"--resources uniform:nodes={nodes},cpu=64,memory=256 --plan example --requests "
            f"poisson:count={50 * nodes},rate={0.15 * nodes},tiers=6,cpu=1-16,memory=2-64",
            "target: at most 12 times the one before",
        )
    torus = "-t torus:8x8x8 --resources blades:compute=384,memory=128 --policy fabric-aware"
    time_placement(f"{torus} --requests poisson:count=9,cpu=1,memory=1 --simulate")
    summary, seconds = time_placement(f"{torus} --requests {_FULL_TORUS} --simulate")
    print(
        f"fabric-aware, 12,000 requests on 512 nodes, then {summary['wire']['running']:,} of them "
        f"for 1 ms on the wire: {seconds:.2f} s, of which {summary['placing_seconds']:.2f} s "
        f"placing and {summary['wire']['engine_seconds']:.2f} s simulating"
    )


if __name__ == "__main__":
    main()
