"""Speed and memory use of RPC operations in the engine, and the overhead of `Fabric`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import simpy

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

import rascnet  # noqa: E402

READS = "memory:size=64B,outstanding=4"
BULK = "permutation:load=0.5,size=10MB"
BULK_NS = {"tcp": 33e6, "rasc-net": 11e6}
"""The approximate duration of `BULK` under each stack."""
HOST_COUNT = 512


def measure_reads(stack: str, millions: int) -> tuple[float, float, float]:
    """Return millions of reads per engine second, and the command's CPU seconds and peak MB."""
    workload = f"{READS},operations={millions * 10**6 // HOST_COUNT + 1}"
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["-s", stack, "-w", workload, "--out", output_directory, "--no-plot", "--json"]
        command = [sys.executable, str(ROOT / "cli.py"), "run", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            assert child.stdout
            summary, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    speed = summary["operations"] / summary["engine_seconds"] / 1e6
    return speed, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def measure_call_rate(stack: str, call: str, process_count: int, call_count: int = 30_000) -> float:
    env = simpy.Environment()
    start_call = getattr(rascnet.Fabric(env, stack=stack), call)

    def run_client(host: int) -> Iterator[simpy.Event]:
        for step in range(call_count // process_count):
            yield start_call(host, (host + 1 + 37 * step % (HOST_COUNT - 1)) % HOST_COUNT, "64B")

    env.run(start_call(0, 1, "64B"))
    for host in range(process_count):
        env.process(run_client(host))
    start_s = time.process_time()
    env.run()
    return call_count / (time.process_time() - start_s)


def measure_cosim_speed(stack: str, think_ns: int) -> float:
    """Return packet-hops per CPU second of `BULK`, while a client reads every `think_ns`."""
    env = simpy.Environment()
    fabric = rascnet.Fabric(env, stack=stack, workload=BULK)

    def run_client() -> Iterator[simpy.Event]:
        while env.now < BULK_NS[stack]:
            yield fabric.read(0, 7, "64B")
            yield env.timeout(think_ns)

    env.process(run_client())
    start_s = time.process_time()
    env.run()
    return float(1 / (time.process_time() - start_s) * fabric.result().summary["packet_hops"])


def measure_standalone_speed(stack: str) -> float:
    """Return packet-hops per CPU second of `BULK` under `run`, excluding setup and tables."""
    from rascnet.scenario.builder import load_packet_engine, resolve_scenario
    from rascnet.scenario.config import Scenario
    from rascnet.scenario.runner import Runner

    resolved = resolve_scenario(Scenario.check({"stack": stack, "workload": BULK}))
    loaded = load_packet_engine(resolved)
    start_s = time.process_time()
    (runner := Runner(resolved, loaded, loaded.simulation)).run()
    cpu_seconds = time.process_time() - start_s
    return float(runner.collect_raw_results(None).links.packets.sum() / cpu_seconds)


def main() -> None:
    for stack in BULK_NS:  # Run first: a child's peak memory is at least its parent's.
        _, small, large = (measure_reads(stack, millions) for millions in (0, 1, 10))
        print(
            f"{stack}: 64 B reads: {large[0]:.2f} M per engine second (target 1), "
            f"{10 / large[1]:.2f} M per CPU second of the whole command"
        )
        print(f"{stack}: memory: {small[2]:.0f} MB for 1 M, {large[2]:.0f} MB for 10 M")
    for stack in BULK_NS:
        for call, process_count in (("transfer", 1), ("transfer", 100), ("read", 100)):
            rate = measure_call_rate(stack, call, process_count)
            print(f"{stack}: {process_count} processes: {rate:,.0f} {call}s/s (target 30,000)")
        pairs = [
            (measure_cosim_speed(stack, 100_000), measure_standalone_speed(stack)) for _ in range(5)
        ]
        ratio = max(cosim for cosim, _ in pairs) / max(standalone for _, standalone in pairs)
        print(f"{stack}: bulk under Fabric: {ratio:.2f} of its speed under run (target 0.9)")


if __name__ == "__main__":
    main()
