"""Speed of the fluid and packet engines, of sampling, and of the RASC-NET reproduction.

Each run is a separate process. `--errors` prints the table of errors in docs/fluid.md instead.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI = Path(__file__).parents[1] / "cli.py"
PAPER = "--header 0B"
CASES = (
    PAPER,
    "-t torus:4x4x4 -w websearch:load=0.3,flows=4000",
    "-t fat-tree:k=6 -w websearch:load=0.3,flows=4000",
    "-t torus:4x4x4 -w poisson:size=10kB,load=0.3,flows=20000",
    "-t torus:4x4x4 -w incast:size=100kB",
    "-t torus:4x4x4 -w all-reduce:size=10MB",
)


def run_command(arguments: str) -> dict:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, CLI, *arguments.split(), "--json", "--out", output_directory]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def run_interleaved(*variants: str, repeats: int = 1) -> list[dict]:
    """Run `variants` interleaved, `repeats` times, and return each one's median-time summary."""
    rounds = [
        [run_command(f"run --no-plot {variant}") for variant in variants] for _ in range(repeats)
    ]
    return [
        sorted(runs, key=lambda run: run["engine_seconds"])[repeats // 2]
        for runs in zip(*rounds, strict=True)
    ]


def compute_fct_error(packet: dict, fluid: dict, key: str) -> float:
    return fluid["fct_ns"][key] / packet["fct_ns"][key] - 1


def compute_time_ratio(first: dict, second: dict) -> float:
    return first["engine_seconds"] / second["engine_seconds"]


def print_errors() -> None:
    for case in CASES:
        for stack in ("rasc-net", "tcp", "ideal-m", "ideal-nm"):
            packet, fluid = run_interleaved(
                f"{case} -s {stack}", f"{case} -s {stack} --engine fluid"
            )
            errors = [
                f"{key} {compute_fct_error(packet, fluid, key):+.0%}"
                for key in ("mean", "p50", "p99")
            ]
            print(
                f"{case} -s {stack}: {', '.join(errors)}; {compute_time_ratio(packet, fluid):.3g}x"
            )


def main() -> None:
    variants = PAPER, f"{PAPER} --engine fluid", f"{PAPER} --sample 10us"
    packet, fluid, sampled = run_interleaved(*variants, repeats=5)
    seconds = f"{fluid['engine_seconds']:.4f} s against {packet['engine_seconds']:.2f} s"
    speedup, error = compute_time_ratio(packet, fluid), compute_fct_error(packet, fluid, "p99")
    print(f"fluid, paper's experiment: {speedup:.0f}x, {seconds} (target: 50x)")
    print(f"fluid, p99 error against the packet engine: {error:+.1%} (target: 5%)")
    print(
        f"engine time with --sample 10us: {compute_time_ratio(sampled, packet):.2f}x (target: none)"
    )
    for stack in ("rasc-net", "tcp", "ideal-m"):
        (run,) = run_interleaved(f"--engine fluid -s {stack} -w websearch:load=0.3,flows=50000")
        seconds = run["engine_seconds"]
        print(f"fluid, 50,000 web-search flows, 512 hosts, {stack}: {seconds:.2f} s (target: none)")
    start_s = time.perf_counter()
    run_command("reproduce rasc-net --jobs 2")
    print(f"reproduce rasc-net, two jobs: {time.perf_counter() - start_s:.0f} s (target: 180 s)")


if __name__ == "__main__":
    if "--errors" in sys.argv:
        print_errors()
    else:
        main()
