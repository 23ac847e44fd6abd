"""Time and memory of each command and Python entry point, on small and large inputs.

A third input, where one is given, is ten times the large one.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TINY_RUN = "-t torus:4x4 -w permutation:size=10kB"
MILLION_FLOWS = "poisson:size=1kB,load=0.2,flows=1000000"
PLACE = "--resources uniform:cpu=64 -t torus:8x8x8 --requests poisson:cpu=1-8,count"
POOL = "--acceptance current --resources uniform:nodes=32,cpu=64,memory=256"
POOL += " --requests poisson:rate=1.8,cpu=1-16,memory=2-64,count"
CURVE = "-s dor/udp --warmup 20us --measure 200us"
TRAINING = "-t hgx-h200,servers=16 -s spray/maxmin -w training:tp=8,pp=4,dp=4,microbatches"
COMMANDS = {
    "run --no-plot": (
        f"{TINY_RUN} --out small",
        f"-s tcp -w {MILLION_FLOWS} --out large",
        f"-s tcp -w {MILLION_FLOWS}0 --out tenfold",
    ),
    "run --engine fluid": (TINY_RUN, f"{TRAINING}=8", f"{TRAINING}=80"),
    "run": (f"{TINY_RUN} --out drawn", "--out paper", "-w permutation:load=0.5,size=100MB"),
    "compare": (f"{TINY_RUN} -s tcp -s rasc-net", "-s tcp -s ideal-m -s ideal-nm -s rasc-net"),
    "plot fct": ("small -o a.png", "large -o b.png", "tenfold -o c.png"),
    "explain": ("small", "large", "tenfold"),
    "topology": ("torus:4x4", "fat-tree:k=32", "fat-tree:k=68"),
    "workload": (
        "permutation",
        f"{MILLION_FLOWS} -o flows.csv",
        f"{MILLION_FLOWS}0 -o tenfold.csv",
    ),
    "place": (f"{PLACE}=100", f"{PLACE}=1000000", f"{PLACE}=10000000"),
    "pool": (f"{POOL}=100", f"{POOL}=40000", f"{POOL}=400000"),
    "curve": (f"{CURVE} -t torus:3x3", f"{CURVE} -t torus:8x8"),
    "capacity": ("--raw 100", "--demand 500,100,50,50,50,50"),
    "service": ("sockets", "caching"),
    "reproduce": ("tiered-capacity", "olrsa"),
    "list": ("stacks", ""),
}
_PLACE = "resources='uniform:cpu=64', topology='torus:8x8x8', requests='poisson:cpu=1-8,count"
_FABRIC = (
    "import simpy; env = simpy.Environment(); fabric = rascnet.Fabric(env, stack='tcp'); "
    "env.process(fabric.transfer(0, 7, 64) for _ in range({})); env.run()"
)
PROGRAMS = {
    "rascnet.run": ("{0}(topology='torus:4x4')", f"{{0}}(stack='tcp', workload='{MILLION_FLOWS}')"),
    "rascnet.explain": ("{0}('small')", "{0}('large')"),
    "rascnet.compare": ("{0}(topology='torus:4x4', seeds=2)", "{0}(stack='tcp', seeds=10)"),
    "rascnet.place": (f"{{0}}({_PLACE}=100')", f"{{0}}({_PLACE}=1000000')"),
    "rascnet.graph": ("{0}('torus:4x4')", "{0}('fat-tree:k=32')"),
    "rascnet.Fabric": (_FABRIC.format(1), _FABRIC.format(100_000)),
}


def measure_process(arguments: list[str], directory: str, **environment: str) -> str:
    """Run Python with `arguments`, and return the main process's wall time and peak memory."""
    start_s, variables = time.perf_counter(), os.environ | {"PYTHONPATH": str(ROOT)} | environment
    discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=directory, env=variables, **discard_output
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{time.perf_counter() - start_s:.2f} s, {peak_mb:.0f} MB"


def main() -> None:
    calls = {
        f"rascnet {name}": [["-m", "rascnet", *f"{name} {variant}".split()] for variant in inputs]
        for name, inputs in COMMANDS.items()
    } | {
        f"{name}()": [["-c", f"import rascnet; {variant.format(name)}"] for variant in inputs]
        for name, inputs in PROGRAMS.items()
    }
    with (
        tempfile.TemporaryDirectory() as warmup_directory,
        tempfile.TemporaryDirectory() as directory,
    ):
        print("| Call | Small | Large | Ten times that |\n|---|---|---|---|")
        for name, inputs in calls.items():
            for variant in inputs[:2]:
                measure_process(variant, warmup_directory)  # Compile.
            cells = [measure_process(variant, directory) for variant in inputs]
            print(f"| `{name}` | {' | '.join([*cells, ''][:3])} |", flush=True)
        cold_start = measure_process(
            calls["rascnet run --no-plot"][0], directory, RASCNET_CACHE=f"{directory}/cache"
        )
        print(f"The first small run, which compiles: {cold_start} (target: 30 s)")
        print(f"For scale, `import numba`: {measure_process(['-c', 'import numba'], directory)}")


if __name__ == "__main__":
    main()
