"""Speed, memory and accuracy of task graphs, in CPU time on one thread.

    python benchmarks/tasks.py [--aicb FILE] [speed] [memory] [fluid]

`--aicb` names the workload for `fluid`, such as AICB's GPT-175B sample. By default it is generated.
"""

import argparse
import functools
import json
import subprocess
import sys
import time
from typing import Any

import rascnet
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.scenario.runner import Runner

STACKS = {
    "fat-tree:k=8": ("tcp", "rasc-net", "ecmp/dcqcn", "spray/ndp", "reps/uec"),
    "torus:8x4x4": ("tcp", "rasc-net"),
}
COLLECTIVES = {
    "ring": "all-reduce:size=4MB",
    "halving-doubling": "all-reduce:size=4MB,algorithm=halving-doubling",
    "tree": "all-reduce:size=4MB,algorithm=tree",
    "direct": "all-reduce:size=4MB,algorithm=direct",
}
_FABRIC = {"link": "400Gbps", "latency": "1us", "mtu": "4096B", "stack": "ecmp/maxmin"}
_PROGRAM = """
import json, resource, sys, time, rascnet
summary = rascnet.run(threads=1, **json.load(sys.stdin)).summary
peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
json.dump(summary | {"peak_bytes": peak_bytes, "cpu_seconds": time.process_time()}, sys.stdout)
"""


def describe_process(**options: Any) -> str:
    """Return the messages, peak memory and CPU time of a run in a new process."""
    rascnet.run(**options | {"topology": "star:2", "workload": "all-reduce:size=1kB"})  # Compile.
    command = [sys.executable, "-c", _PROGRAM]
    summary = json.loads(subprocess.check_output(command, input=json.dumps(options), text=True))
    return (
        f"{summary['finished']:,} messages, {summary['peak_bytes'] / 1e6:.0f} MB, "
        f"{summary['cpu_seconds']:.1f} s"
    )


def measure_rate(**options: Any) -> float:
    """Return the millions of packet-hops per second of the event loop."""
    resolved = resolve_scenario(load_scenario(None, options | {"threads": 1}))
    loaded = load_packet_engine(resolved)
    runner, start_seconds = Runner(resolved, loaded, loaded.simulation), time.process_time()
    runner.run()
    seconds = time.process_time() - start_seconds
    return runner.collect_raw_results(None).links.packets.sum() / seconds / 1e6


def print_speed() -> None:
    print("M packet-hops/s of a permutation, and each all-reduce's ratio to it (target: 0.5)")
    for topology, stacks in STACKS.items():
        for stack in stacks:
            measure = functools.partial(measure_rate, topology=topology, stack=stack)
            measure(workload="all-reduce:size=1kB,hosts=0-1")  # Compile.
            baseline = measure(workload="permutation:load=0.5,size=8MB")
            cells = [
                f"{name} {measure(workload=workload) / baseline:.2f}"
                for name, workload in COLLECTIVES.items()
            ]
            print(f"{topology:13}{stack:11}{baseline:5.1f}", *cells, sep="  ", flush=True)


def print_memory() -> None:
    for rank_count in (1024, 4096):
        workload = f"all-reduce:size={rank_count}kB,hosts=0-{rank_count - 1}"
        text = describe_process(topology="torus:16x16x16", stack="dor/roce", workload=workload)
        print(f"ring all-reduce on {rank_count:,} ranks: {text}", flush=True)


def print_fluid(aicb_path: str | None) -> None:
    large, small = (
        f"aicb:{aicb_path},ranks={count}" if aicb_path else f"training:tp=8,dp={count // 8}"
        for count in (1024, 16)
    )
    text = describe_process(topology="fat-tree:k=16", workload=large, engine="fluid", **_FABRIC)
    print(f"fluid, one iteration on 1,024 ranks: {text} (target: 60 s)", flush=True)
    options = _FABRIC | {"topology": "fat-tree:k=4", "workload": small, "mtu": "60kB"}
    fluid_ns, packet_ns = (
        rascnet.run(engine=engine, **options).summary["completion_ns"]
        for engine in ("fluid", "packet")
    )
    print(f"fluid against maxmin on 16 ranks: {fluid_ns / packet_ns - 1:+.3%} (target: 5%)")


def main(arguments: tuple[str, ...] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["speed", "memory", "fluid"])
    parser.add_argument("--aicb")
    parsed = parser.parse_args(arguments)
    cases = {"speed": print_speed, "memory": print_memory}
    cases["fluid"] = functools.partial(print_fluid, parsed.aicb)
    for case in parsed.cases:
        cases[case]()


if __name__ == "__main__":
    main(tuple(sys.argv[1:]))
