"""Compare `hpcc` and `timely` with the HPCC fork of ns-3, on the same topology and flow files.

    python benchmarks/hpcc.py PROGRAM [--accuracy]

PROGRAM is the fork's `scratch/third`. Times are CPU seconds of complete processes, so rascnet's
include Python's start-up and writing the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import rascnet
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.config import Scenario
from rascnet.specs import option
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.model import Flows

CLI = Path(__file__).parents[1] / "cli.py"
SEEDS = (1, 2, 3)
LATENCY_NS = 1000


class Case(NamedTuple):
    topology: str
    host_gbps: int
    workloads: tuple[str, ...]


SPEED_CASES = (
    Case("fat-tree:k=8", 100, ("websearch:load=0.3,duration=7ms",)),
    Case("fat-tree:k=16", 100, ("websearch:load=0.3,duration=600us",)),
)
ACCURACY_CASES = (
    Case("star:33", 400, ("incast:size=1MB",)),
    Case("dumbbell:6", 25, ("complement:size=2MB",)),
    Case("leaf-spine:leaves=4,spines=2,hosts=4", 25, ("hadoop:load=0.3,flows=2000",)),
    Case("fat-tree:k=4", 50, ("websearch:load=0.4,flows=200",)),
    Case("fat-tree:k=4", 200, ("poisson:size=300kB,load=0.5,flows=600",)),
    Case(
        "leaf-spine:leaves=4,spines=2,hosts=8,rate=100Gbps+400Gbps",
        100,
        ("hadoop:load=0.3,duration=1ms", "periodic-incast:senders=20,period=500us,bursts=2"),
    ),
    Case("dumbbell:4,rate=100Gbps+25Gbps", 100, ("hadoop:load=0.05,flows=500",)),
)


@WORKLOADS.add("acknowledged")
class AcknowledgedFlows(Workload):
    """The flows of a file. Each is followed by one byte, which starts at its last ACK."""

    source: str = option(..., "A flow file of the fork")

    def generate(self, context: WorkloadContext) -> Flows:
        src, dst, _, _, size_bytes, start_s = np.loadtxt(self.source, skiprows=1).T
        rows = np.arange(2 * len(src)).reshape(2, -1)
        return Flows.of(
            rows.T,
            src=np.tile(src, 2),
            dst=np.tile(dst, 2),
            bytes=np.append(size_bytes, np.ones(len(src))),
            start_ps=np.tile(np.rint(start_s * 1e12), 2),
            after_ack=rows.ravel() >= len(src),
        )


def get_buffer_mib(case: Case) -> int:
    return 32 * case.host_gbps // 100


def format_fork_settings(case: Case, transport: str) -> str:
    """Return the configuration file that the fork's run.py generates, without queue monitoring."""
    is_hpcc, gbps = transport == "hpcc", case.host_gbps
    settings: dict[str, object] = {
        f"{name.upper()}_FILE": f"{name}.txt"
        for name in ("topology", "flow", "trace", "trace_output", "fct_output", "pfc_output")
    }
    settings |= dict.fromkeys(("HAS_WIN", "VAR_WIN", "FAST_REACT"), int(is_hpcc))
    settings |= dict.fromkeys(("ENABLE_QCN", "L2_ACK_INTERVAL", "GLOBAL_T", "RATE_BOUND"), 1)
    settings |= dict.fromkeys(("MI_THRESH", "MULTI_RATE", "SAMPLE_FEEDBACK", "ENABLE_TRACE"), 0)
    for key, values in (("KMIN", (4 * gbps, 16 * gbps)), ("KMAX", (16 * gbps, 64 * gbps))):
        settings[f"{key}_MAP"] = f"2 {gbps * 10**9} {values[0]} {4 * gbps * 10**9} {values[1]}"
    settings |= {
        "PMAX_MAP": f"2 {gbps * 10**9} 0.2 {4 * gbps * 10**9} 0.2",
        "CC_MODE": 3 if is_hpcc else 7,
        "RATE_AI": f"{gbps * (0.4 if is_hpcc else 1):g}Mb/s",
        "RATE_HAI": f"{5 * gbps}Mb/s",
        "MIN_RATE": "1000Mb/s",
        "U_TARGET": 0.95,
        "INT_MULTI": gbps // 25,
        "ACK_HIGH_PRIO": int(not is_hpcc),
        "PACKET_PAYLOAD_SIZE": 1000,
        "L2_CHUNK_SIZE": 4000,
        "BUFFER_SIZE": get_buffer_mib(case),
        "SIMULATOR_STOP_TIME": 10,
        "QLEN_MON_FILE": "qlen.txt",
        "QLEN_MON_START": 20 * 10**9,
    }
    return "".join(f"{key} {value}\n" for key, value in settings.items())


def write_inputs(case: Case, directory: Path, draw: int = 0) -> None:
    """Write the fork's input files. A `draw` changes ECMP hashes and adds 0-1 us of jitter."""
    options = {"topology": case.topology, "link": f"{case.host_gbps}Gbps"}
    resolved = resolve_scenario(Scenario.check(options | {"workload": case.workloads}))
    topology, flows = resolved.topology, resolved.flows.table
    switches = range(topology.host_count, topology.node_count)
    cables = zip(topology.ends, topology.rate_bps[::2] // 10**9, strict=True)
    (directory / "topology.txt").write_text(
        f"{topology.node_count} {len(switches)} {topology.cable_count}\n"
        f"{' '.join(map(str, switches))}\n"
        + "".join(f"{a} {b} {gbps}Gbps {LATENCY_NS}ns 0\n" for (a, b), gbps in cables)
    )
    jitter_ps = np.random.default_rng(draw).integers(1 + 10**6 * (draw > 0), size=len(flows))
    flows = flows.with_columns(pl.col("start_ps") + pl.Series(jitter_ps)).sort("start_ps")
    rows = flows.select("src", "dst", "bytes", pl.col("start_ps") / 1e12).rows()
    (directory / "flow.txt").write_text(
        f"{len(rows)}\n"
        + "".join(f"{src} {dst} 3 {100 + draw} {size} {at:.9f}\n" for src, dst, size, at in rows)
    )
    (directory / "trace.txt").write_text("0\n")


def measure_cpu_seconds(command: Sequence[object], directory: Path) -> float:
    before = os.times()
    subprocess.run(list(map(str, command)), cwd=directory, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def run_fork(program: Path, case: Case, transport: str, directory: Path) -> float:
    """Run the fork on the inputs in `directory`, and return its CPU time in seconds."""
    (directory / "settings.txt").write_text(format_fork_settings(case, transport))
    return measure_cpu_seconds([program, "settings.txt"], directory)


def read_fork_fcts_ns(directory: Path, flows: pl.DataFrame) -> list[float]:
    """Return the fork's FCTs without the last ACK's return, using the hop counts in `flows`."""
    hops = {(src, dst): count for src, dst, count in flows.select("src", "dst", "mean_hops").rows()}
    rows = [line.split() for line in (directory / "fct_output.txt").read_text().splitlines()]
    if len(rows) != len(flows):
        sys.exit(f"The fork finished {len(rows)} of {len(flows)} flows")
    return [
        int(row[6]) - LATENCY_NS * hops[int(row[0][2:6], 16), int(row[1][2:6], 16)] for row in rows
    ]


def get_rascnet_options(case: Case, transport: str, directory: Path) -> dict[str, object]:
    return {
        "topology": str(directory / "topology.txt"),
        "workload": str(directory / "flow.txt"),
        "stack": f"ecmp/{transport}",
        "mtu": "1048B",
        "header": "48B",
        "buffer": f"{get_buffer_mib(case)}MiB",
        "alpha": 0.125,
        "threads": 1,
    }


def summarise_fcts_us(fcts_ns: Sequence[float] | pl.Series) -> tuple[float, float]:
    return float(np.mean(list(fcts_ns))) / 1000, float(np.percentile(fcts_ns, 99)) / 1000


def compare_fcts(case: Case, transport: str, directory: Path, seed: int) -> list[tuple[float, ...]]:
    """Return the summaries of the fork's FCTs, and of rascnet's to the last ACK and to delivery."""
    options = get_rascnet_options(case, transport, directory)
    options["workload"] = f"acknowledged:source={options['workload']}"
    rows = rascnet.run(**options, seed=seed).flows
    flows, followers = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    acked_ns = followers["start_ns"] - flows["start_ns"] - LATENCY_NS * flows["mean_hops"]
    fcts_ns = read_fork_fcts_ns(directory, flows), acked_ns, flows["fct_ns"]
    return list(map(summarise_fcts_us, fcts_ns))


def compare_accuracy(program: Path, case: Case, transport: str, directory: Path) -> None:
    """Print the fork's mean / p99 FCT and rascnet's errors, each averaged over SEEDS."""
    samples = []
    for seed in SEEDS:
        write_inputs(case, directory, seed)
        run_fork(program, case, transport, directory)
        samples.append(compare_fcts(case, transport, directory, seed))
    expected, *obtained = np.mean(samples, axis=0)
    acked, delivered = ("{:+.1%} / {:+.1%}".format(*each / expected - 1) for each in obtained)
    print(
        f"{case.topology} at {case.host_gbps} Gb/s, {transport}: {expected[0]:.1f} / "
        f"{expected[1]:.1f} us. To the last ACK {acked}; to delivery {delivered}",
        flush=True,
    )


def compare_speed(program: Path, case: Case, directory: Path) -> None:
    write_inputs(case, directory)
    command = [sys.executable, CLI, "run", "--no-plot", "--force", "--out", "out"]
    for key, value in get_rascnet_options(case, "hpcc", directory).items():
        command += [f"--{key}", value]
    measure_cpu_seconds(command, directory)  # Fills the compilation cache.
    fork_seconds = run_fork(program, case, "hpcc", directory)
    seconds = np.median([measure_cpu_seconds(command, directory) for _ in range(3)])
    flows = pl.read_csv(directory / "out" / "flows.csv")
    for name, fcts_ns, cpu_seconds in (
        ("ns-3 fork", read_fork_fcts_ns(directory, flows), fork_seconds),
        ("rascnet", flows["fct_ns"], seconds),
    ):
        mean_us, p99_us = summarise_fcts_us(fcts_ns)
        print(f"{name:10} FCT mean {mean_us:5.0f}, p99 {p99_us:5.0f} us; {cpu_seconds:6.2f} s")
    ratio = fork_seconds / seconds
    print(f"{ratio:.1f}x as fast on {case.topology} with {len(flows):,} flows", flush=True)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--accuracy", action="store_true", help="compare FCTs on several fabrics")
    parsed = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as directory:
        if not parsed.accuracy:
            for case in SPEED_CASES:
                compare_speed(parsed.program.absolute(), case, Path(directory))
            return
        for case in ACCURACY_CASES:
            for transport in ("hpcc", "timely"):
                compare_accuracy(parsed.program.absolute(), case, transport, Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:])
