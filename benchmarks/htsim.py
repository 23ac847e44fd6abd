"""Compare rascnet with htsim's stock NDP, RoCE and UEC programs, on the same traffic files.

    python benchmarks/htsim.py DIRECTORY... [--hosts 1024] [--repeats 3]

The directories are searched for `htsim_ndp`, `htsim_roce` and `htsim_uec`. Times are wall-clock
seconds of complete processes, so rascnet's include Python's start-up and writing the results.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLI = Path(__file__).parents[1] / "cli.py"
FLOW_BYTES = 2_000_000
RADIX_BY_HOST_COUNT = {16: 4, 128: 8, 432: 12, 1024: 16, 3456: 24}


class EquivalentOptions(NamedTuple):
    """Options for equal packet and queue sizes. htsim's NDP and RoCE add 64 B to the MTU."""

    htsim_arguments: str
    rascnet_arguments: str


OPTIONS_BY_PROGRAM = {
    "htsim_ndp": EquivalentOptions(
        "-strat perm -mtu 1500 -q 100 -cwnd 120",
        "-s spray/ndp:window=120 --mtu 1564B --queue 150kB",
    ),
    "htsim_roce": EquivalentOptions(
        "-strat ecmp_host -paths 1 -mtu 1500 -q 100", "-s ecmp/roce --mtu 1564B --queue 15p"
    ),
    "htsim_uec": EquivalentOptions(
        "-load_balancing_algo reps -mtu 1500", "-s reps/uec --mtu 1500B --queue 107p"
    ),
}


class TimedOutput(NamedTuple):
    seconds: float
    output: str


def time_command(command: Sequence[object], directory: Path, check: bool = True) -> TimedOutput:
    start_seconds = time.perf_counter()
    process = subprocess.run(
        list(map(str, command)), cwd=directory, check=check, capture_output=True
    )
    return TimedOutput(time.perf_counter() - start_seconds, process.stdout.decode())


def write_permutation(path: Path, host_count: int, seed: int) -> None:
    order = np.random.default_rng(seed).permutation(host_count)
    rows = (
        f"{src}->{dst} id {flow_id} start 0 size {FLOW_BYTES}\n"
        for flow_id, (src, dst) in enumerate(zip(order, np.roll(order, 1), strict=True), 1)
    )
    path.write_text(f"Nodes {host_count}\nConnections {host_count}\n{''.join(rows)}")


def parse_fcts_us(run: TimedOutput) -> list[float]:
    return [float(text) for text in re.findall(r"finished at ([\d.e+]+)", run.output)]


def compare_simulators(program: Path, host_count: int, repeats: int, directory: Path) -> None:
    """Print the FCTs and times of the htsim `program` and of rascnet.

    Stock htsim idles until `-end`, so an initial run determines when the last flow finishes.
    """
    options, radix = OPTIONS_BY_PROGRAM[program.name], RADIX_BY_HOST_COUNT[host_count]
    htsim_arguments = [
        program,
        *options.htsim_arguments.split(),
        "-nodes",
        host_count,
        "-tm",
        "flows.cm",
        "-end",
    ]
    fabric = f"-t fat-tree:k={radix} --link 100Gbps --latency 1us --header 64B -w flows.cm"
    rascnet_arguments = [
        sys.executable,
        CLI,
        "run",
        *f"{fabric} {options.rascnet_arguments}".split(),
    ]
    rascnet_arguments += ["--no-plot", "--json", "--force", "--out", "out"]
    summary, first = (
        json.loads(time_command(rascnet_arguments, directory).output),
        time_command([*htsim_arguments, 5000], directory),
    )
    if len(fcts := parse_fcts_us(first)) < host_count:
        sys.exit(f"{program.name} finished only {len(fcts)} of {host_count} flows")
    end_us = int(1.01 * max(fcts)) + 1
    rounds = [
        (
            time_command([*htsim_arguments, end_us], directory),
            time_command([*rascnet_arguments, "--threads", 1], directory),
            time_command([*rascnet_arguments, "--threads", 2], directory),
        )
        for _ in range(repeats)
    ]
    htsim_seconds, rascnet_seconds, threaded_seconds = np.median(
        [[run.seconds for run in each] for each in rounds], 0
    )
    htsim_fcts = np.mean(fcts), *np.percentile(fcts, [50, 99])
    rascnet_fcts = (summary["fct_ns"][key] / 1000 for key in ("mean", "p50", "p99"))
    for name, (mean, p50, p99), seconds in (
        (program.name, htsim_fcts, htsim_seconds),
        (f"rascnet {summary['stack']}", rascnet_fcts, rascnet_seconds),
    ):
        print(
            f"{name:30} FCT mean {mean:5.0f}, p50 {p50:5.0f}, p99 {p99:5.0f} us; {seconds:6.2f} s"
        )
    print(
        f"{'':30} {htsim_seconds / rascnet_seconds:.1f}x as fast at {host_count:,} hosts; "
        f"{htsim_seconds / threaded_seconds:.1f}x on two threads ({threaded_seconds:.2f} s)",
        flush=True,
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument(
        "--hosts", dest="host_count", type=int, default=1024, choices=RADIX_BY_HOST_COUNT
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parsed = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as directory:
        write_permutation(Path(directory, "flows.cm"), parsed.host_count, parsed.seed)
        for name in OPTIONS_BY_PROGRAM:
            found = (path for each in parsed.directories for path in each.absolute().rglob(name))
            programs = [path for path in found if path.is_file() and os.access(path, os.X_OK)]
            if programs:
                compare_simulators(programs[0], parsed.host_count, parsed.repeats, Path(directory))
            else:
                print(f"{name} was not found in any of the directories")


if __name__ == "__main__":
    main(sys.argv[1:])
