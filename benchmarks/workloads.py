"""Speed of generating and reading flows, and engine speed under Poisson traffic."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

import rascnet  # noqa: E402

MILLION_FLOWS = "websearch:flows=1000000"
TEMPLATES_BY_FORMAT = {
    "htsim": (
        "Nodes 512\nConnections 1000000\n",
        ("{}->{} id {} start {} size {}", "src", "dst", "id", "start_ns", "bytes"),
    ),
    "ns-3": ("1000000\n", ("{} {} 3 100 {} {}", "src", "dst", "bytes", "start_s")),
}


def time_workload_command(*arguments: str) -> float:
    """Return the minimum wall time, in seconds, of three runs of `rascnet workload`."""
    times = []
    for _ in range(3):
        start_s = time.perf_counter()
        command = [sys.executable, str(ROOT / "cli.py"), "workload", *arguments]
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start_s)
    return min(times)


def write_flow_file(flows: pl.DataFrame, file_format: str, path: Path) -> None:
    header, line = TEMPLATES_BY_FORMAT[file_format]
    seconds = (pl.col("start_ns").cast(pl.Int64).cast(pl.Decimal(38, 9)) / 10**9).alias("start_s")
    lines = flows.with_columns(seconds, pl.col("id") + 1).select(pl.format(*line))
    path.write_text(header + lines.write_csv(include_header=False))


def measure_engine_speed(workload: str) -> float:
    summary = rascnet.run(topology="torus:8x8x8", stack="rasc-net", workload=workload).summary
    return summary["packet_hops"] / summary["engine_seconds"]


def main() -> None:
    def print_timing(label: str, *arguments: str) -> None:
        print(f"{label}: {time_workload_command(*arguments):.2f} s (target 2 s)")

    with tempfile.TemporaryDirectory() as directory:
        table, foreign_path = Path(directory, "flows.csv"), Path(directory, "flows.txt")
        print_timing("generate a million flows", MILLION_FLOWS)
        print_timing("generate and export a million flows", MILLION_FLOWS, "-o", str(table))
        print_timing("read a million flows, CSV", str(table))
        for file_format, options in (("htsim", ",start_unit=ns"), ("ns-3", "")):
            write_flow_file(pl.read_csv(table), file_format, foreign_path)
            print_timing(f"read a million flows, {file_format}", f"{foreign_path}{options}")
    print_timing(
        "generate two ring all-reduces on 512 hosts, a million flows", "all-reduce:repeat=2"
    )
    poisson = measure_engine_speed("websearch:load=0.3,flows=5000")
    permutation = measure_engine_speed("permutation:load=0.5,size=10MB")
    print(
        f"rasc-net under web search: {poisson / 1e6:.1f} M packet-hops/s, "
        f"{poisson / permutation:.2f} of its permutation speed (target 0.33)"
    )


if __name__ == "__main__":
    main()
