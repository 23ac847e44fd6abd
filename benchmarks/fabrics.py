"""CPU time and memory of the commands that set up, describe, export and read large fabrics."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CLI = Path(__file__).parents[1] / "cli.py"
ONE_PACKET_PER_HOST = (
    "-s",
    "tcp",
    "-w",
    "permutation:size=1kB",
    "--no-plot",
    "--force",
    "--out",
    "run",
)
TARGET = "under 10 s and 1 GB"
MEASUREMENTS = [
    (
        "set up a 32,768-node torus with tcp",
        ("run", "-t", "torus:32x32x32", *ONE_PACKET_PER_HOST),
        TARGET,
    ),
    (
        "set up an 8,192-host fat tree with tcp",
        ("run", "-t", "fat-tree:32", *ONE_PACKET_PER_HOST),
        TARGET,
    ),
    ("metrics of that torus", ("topology", "torus:32x32x32"), "none"),
    ("export that torus as CSV", ("topology", "torus:32x32x32", "-o", "torus.csv"), "none"),
    ("read the CSV file and compute its metrics", ("topology", "torus.csv"), "none"),
    ("draw that fat tree", ("topology", "fat-tree:32", "-o", "tree.png"), "none"),
]


def measure_command(arguments: tuple[str, ...], directory: str) -> str:
    command = [sys.executable, str(CLI), *arguments]
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"rascnet {' '.join(arguments)} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{usage.ru_utime + usage.ru_stime:.2f} s of CPU, {peak_bytes / 1e6:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        measure_command(("run", "-t", "fat-tree:4", *ONE_PACKET_PER_HOST), directory)  # Compile.
        measure_command(("topology", "twisted-torus"), directory)
        for label, arguments, target in MEASUREMENTS:
            print(
                f"{label}: {measure_command(arguments, directory)} (target: {target})", flush=True
            )


if __name__ == "__main__":
    main()
