"""Scaling of a study with the core count, and its overhead per run, measured through the CLI."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI = Path(__file__).parent.parent / "cli.py"
STACKS = ("-s", "tcp", "-s", "ideal-m", "-s", "ideal-nm", "-s", "rasc-net")
TINY_RUN = ("-t", "torus:4x4", "-w", "permutation:size=10kB", "--no-plot")
SMALL_STUDIES = {
    "2 tiny runs": "-t torus:4x4 -w permutation:size=10kB -s tcp -s rasc-net",
    "the tutorial's 40 runs": "-t fat-tree:k=4 -s ecmp/dctcp -s spray/ndp --seeds 5 "
    "-w poisson:size=100kB,flows=2000 --vary load=0.1,0.3,0.5,0.7",
}


def time_command(directory: str, *arguments: object) -> float:
    command = [sys.executable, CLI, *map(str, arguments)]
    start_s = time.perf_counter()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - start_s


def measure_drawing(directory: str, arguments: str, repeats: int = 5) -> str:
    """Return the fraction of a study's wall time and CPU time that its figures take."""

    def measure_study(*flags: str) -> tuple[float, float]:
        start_s, out = sum(os.times()[2:4]), tempfile.mkdtemp(dir=directory)
        wall_s = time_command(directory, "compare", *arguments.split(), "--out", out, *flags)
        return wall_s, sum(os.times()[2:4]) - start_s

    pairs = [(*measure_study(), *measure_study("--no-plot")) for _ in range(repeats)]
    wall_s, cpu_s, plain_wall_s, plain_cpu_s = map(min, zip(*pairs, strict=True))
    return (
        f"{1 - plain_wall_s / wall_s:.0%} of {wall_s:.2f} s, "
        f"{1 - plain_cpu_s / cpu_s:.0%} of {cpu_s:.2f} s of CPU"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        time_command(
            directory, "compare", *STACKS, "-w", "permutation:size=10kB", "--no-plot"
        )  # Compile.
        paper = ("compare", *STACKS, "--seeds", 6, "--no-plot")
        serial_s, parallel_s = (
            time_command(directory, *paper, "--jobs", n, "--out", f"jobs{n}") for n in (1, 2)
        )
        print(
            f"24 runs of the paper's experiment, on {os.cpu_count()} cores: "
            f"one job {serial_s:.1f} s, "
            f"two {parallel_s:.1f} s, {serial_s / parallel_s:.2f}x (target 1.8x)"
        )
        single_run_s = min(time_command(directory, "run", *TINY_RUN) for _ in range(3))
        tiny_study = ("compare", *TINY_RUN, *STACKS, "--seeds", 50, "--jobs", 2, "--out", "tiny")
        uncached_s, cached_s = (
            time_command(directory, *tiny_study),
            time_command(directory, *tiny_study),
        )
        print(
            f"200 tiny runs, two jobs: {uncached_s:.2f} s, {5 * uncached_s:.1f} ms per run "
            f"(target: far under the {1000 * single_run_s:.0f} ms of one `rascnet run`)"
        )
        print(f"The same 200 again, all on disk: {cached_s:.2f} s (target: start-up alone)")
        for name, arguments in SMALL_STUDIES.items():
            print(f"Drawing in {name}: {measure_drawing(directory, arguments)} (target: 33%)")


if __name__ == "__main__":
    main()
