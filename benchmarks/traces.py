"""Time `rascnet workload` on a GOAL file of a million operations, validation included."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
RANK_COUNT, STEP_COUNT = 128, 2605
FIRST_TAG = 5_070_042_001
"""Tags of ten digits, as ATLAHS writes them."""


def write_goal_file(path: Path) -> None:
    """Write a ring in which each step is a calc, a send and a recv, with three dependencies."""
    with path.open("w") as file:
        file.write(f"num_ranks {RANK_COUNT}\n")
        for rank in range(RANK_COUNT):
            file.write(f"rank {rank} {{\n")
            for step in range(STEP_COUNT):
                calc, send, recv = (f"l{3 * step + offset}" for offset in (1, 2, 3))
                options = f"tag {FIRST_TAG + step} cpu 0 nic 0"
                file.write(
                    f"{calc}: calc 1000 cpu 0\n"
                    f"{send}: send 4096b to {(rank + 1) % RANK_COUNT} {options}\n"
                    f"{recv}: recv 4096b from {(rank - 1) % RANK_COUNT} {options}\n"
                    f"{send} requires {calc}\n{recv} requires {calc}\n"
                )
                if step:
                    file.write(f"{calc} requires l{3 * step}\n")
            file.write("}\n")


def time_workload_command(path: Path) -> tuple[float, float]:
    """Return the wall time and the CPU time, in seconds."""
    start_s = time.perf_counter()
    start_cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, str(ROOT / "cli.py"), "workload", str(path)]
    subprocess.run(command, check=True, capture_output=True)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_s
    return time.perf_counter() - start_s, cpu_s


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_goal_file(path := Path(directory, "ring.goal"))
        size_mb = path.stat().st_size / 1e6
        wall_s, cpu_s = map(min, zip(*(time_workload_command(path) for _ in range(3)), strict=True))
    print(
        f"load {3 * RANK_COUNT * STEP_COUNT:,} GOAL operations ({size_mb:.0f} MB): "
        f"{wall_s:.2f} s, {cpu_s:.2f} s of CPU (target 3 s)"
    )


if __name__ == "__main__":
    main()
