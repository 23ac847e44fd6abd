"""Compare rascnet with BookSim2 on tori and meshes with virtual channels and credits.

    python benchmarks/booksim.py --program BOOKSIM [--repeats 3]
    python benchmarks/booksim.py --accuracy [--rows 0 1 ...]

The first form times your build of BookSim beside rascnet. The second needs no BookSim: it compares
rascnet with the recorded results in `REFERENCE`. A flit is 64 B, and a cycle 1 ns.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from htsim import CLI, time_command

import rascnet

FLIT_BYTES = 64
PIPELINE = {
    "stack": "dor/udp",
    "link": "512Gbps",
    "latency": "1ns",
    "header": "0B",
    "threads": 1,
    "switching": "cut-through",
    "switch_latency": "3ns",
    "credits": True,
    "credit_delay": "3ns",
    "vc_allocation": "1ns",
}
BOOKSIM_PIPELINE = (
    "router=iq routing_function=dim_order use_noc_latency=0 routing_delay=0 vc_alloc_delay=1 "
    "sw_alloc_delay=1 st_final_delay=1 credit_delay=1 wait_for_tail_credit=0 vc_allocator=islip "
    "sw_allocator=islip alloc_iters=1 injection_rate_uses_flits=1 include_queuing=1 seed=1"
)


class Case(NamedTuple):
    """A network and its traffic, followed by BookSim's results."""

    topology: str
    pattern: str
    packet_flits: int
    vc_count: int
    vc_buffer_flits: int
    probe_load: float
    zero_load_cycles: float
    probe_cycles: float
    saturation_load: float

    def __str__(self) -> str:
        buffers = f"{self.vc_count} x {self.vc_buffer_flits}"
        return f"{self.topology:12} {self.pattern:10} {self.packet_flits:2} flits {buffers:6}"

    @property
    def warmup_cycles(self) -> int:
        """The warm-up. The measuring window is four times as long."""
        if self.topology == "torus:8x8x8":
            return 1500
        return 10_000 if self.packet_flits == 20 else 5000

    def build_options(self, load: float | None = None, scale: int = 1) -> dict[str, Any]:
        """Return rascnet's options at `load`, for a run of `scale` times the usual length."""
        size, warmup_ns = f"{self.packet_flits * FLIT_BYTES}B", scale * self.warmup_cycles
        workload = f"poisson:pattern={self.pattern},size={size},duration={5 * warmup_ns + 500}ns"
        return PIPELINE | {
            "topology": f"{self.topology},hosts=1",
            "workload": f"{workload},load={load}" if load else workload,
            "mtu": size,
            "vcs": self.vc_count,
            "vc_buffer": f"{self.vc_buffer_flits * FLIT_BYTES}B",
            "warmup": f"{warmup_ns}ns",
            "measure": f"{4 * warmup_ns}ns",
        }


# Measured with BookSim2 at commit 28f4329, changed so that `uniform` excludes the source.
REFERENCE = [
    Case("mesh:8x8", "uniform", 1, 4, 8, 0.29, 27.34, 29.66, 0.413),
    Case("mesh:8x8", "uniform", 5, 4, 8, 0.27, 31.34, 42.18, 0.381),
    Case("mesh:8x8", "uniform", 20, 2, 32, 0.24, 46.33, 77.23, 0.349),
    Case("mesh:8x8", "uniform", 20, 4, 8, 0.22, 46.33, 79.46, 0.319),
    Case("mesh:8x8", "complement", 5, 4, 8, 0.16, 42.01, 51.72, 0.228),
    Case("mesh:8x8", "tornado", 5, 2, 16, 0.18, 40.01, 47.43, 0.257),
    Case("torus:4x4x4", "uniform", 20, 4, 32, 0.47, 37.19, 71.06, 0.669),
    Case("torus:8x8", "uniform", 1, 2, 8, 0.24, 22.26, 25.23, 0.336),
    Case("torus:8x8", "uniform", 1, 4, 8, 0.43, 22.25, 24.75, 0.614),
    Case("torus:8x8", "uniform", 5, 2, 8, 0.25, 26.27, 32.62, 0.362),
    Case("torus:8x8", "uniform", 5, 4, 4, 0.32, 28.27, 34.97, 0.458),
    Case("torus:8x8", "uniform", 5, 8, 8, 0.43, 26.27, 39.88, 0.609),
    Case("torus:8x8", "complement", 20, 4, 32, 0.27, 41.00, 65.31, 0.384),
    Case("torus:8x8", "tornado", 5, 4, 8, 0.14, 34.03, 41.78, 0.210),
    Case("torus:8x8x8", "uniform", 5, 4, 16, 0.40, 34.05, 47.62, 0.576),
]
SPEED_CASE = REFERENCE[-1]
# Measured after the model was fixed, with the zero-load latency taken at a load of 0.01.
REFERENCE += [
    Case("torus:4x4", "uniform", 3, 4, 6, 0.56, 16.60, 22.10, 0.796),
    Case("mesh:4x4x4", "uniform", 8, 2, 8, 0.42, 28.73, 41.53, 0.600),
    Case("torus:5x5", "tornado", 4, 2, 8, 0.17, 25.12, 31.14, 0.245),
    Case("mesh:4x4", "uniform", 4, 1, 8, 0.31, 19.80, 25.31, 0.438),
    Case("torus:16", "uniform", 2, 4, 4, 0.21, 24.33, 26.66, 0.295),
    Case("mesh:4x4", "complement", 10, 4, 16, 0.30, 30.84, 48.50, 0.424),
    Case("torus:6x6", "uniform", 8, 2, 8, 0.32, 25.38, 35.90, 0.452),
]
LONG_RUN_SCALE = 5


def compare_accuracy(case: Case) -> None:
    """Print rascnet's zero-load latency, probe latency and saturation load, with their errors."""
    (curve,) = rascnet.curve(points=0, jobs=1, **case.build_options()).found
    probe = rascnet.run(**case.build_options(case.probe_load)).summary
    pairs = (
        (curve["zero_load_latency_ns"], case.zero_load_cycles),
        (probe["packet_latency_ns"]["mean"], case.probe_cycles),
        (curve["saturation_load"], case.saturation_load),
    )
    cells = (f"{value:7.4g} ({value / expected - 1:+6.1%})" for value, expected in pairs)
    print(case, *cells, sep="  ", flush=True)


class Measurement(NamedTuple):
    flit_hops: float
    """Flits times the links between routers that they crossed."""
    seconds: float
    latency_cycles: float


def measure_booksim(program: Path, case: Case, directory: Path) -> Measurement:
    kind, shape = case.topology.split(":")
    lengths = [int(length) for length in shape.split("x")]
    traffic = case.pattern.replace("complement", "bitcomp")
    settings = (
        f"{BOOKSIM_PIPELINE} topology={kind} k={lengths[0]} n={len(lengths)} "
        f"traffic={traffic} packet_size={case.packet_flits} num_vcs={case.vc_count} "
        f"vc_buf_size={case.vc_buffer_flits} injection_rate={case.probe_load} "
        f"sample_period={case.warmup_cycles} warmup_periods=1 max_samples=5 stopping_thres=0.0"
    )
    (directory / "booksim.cfg").write_text("".join(f"{each};\n" for each in settings.split()))
    # BookSim's exit status is not 0 after a successful run.
    run = time_command([program, "booksim.cfg"], directory, check=False)

    def parse_value(name: str) -> float:
        if not (values := re.findall(rf"{name} ([\d.e+]+)", run.output)):
            sys.exit(f'{program} did not print "{name}". Its output ends: {run.output[-300:]}')
        return float(values[-1])

    flit_count = parse_value("Time taken is") * lengths[0] ** len(lengths) * case.probe_load
    flit_hops = flit_count * (parse_value("Hops average =") - 1)  # BookSim counts routers.
    return Measurement(flit_hops, run.seconds, parse_value("Packet latency average ="))


def measure_rascnet(case: Case, scale: int, directory: Path) -> tuple[Measurement, Measurement]:
    """Return the measurements of the event loop alone and of the whole process, on one thread."""
    command = [sys.executable, CLI, "run", "--no-plot", "--json", "--force"]
    for key, value in case.build_options(case.probe_load, scale).items():
        command += [f"--{key.replace('_', '-')}", *([] if value is True else [value])]
    run = time_command([*command, "--threads", 1, "--out", "out"], directory)
    summary = json.loads(run.output)
    flit_hops = summary["packet_hops"] * (1 - 2 / summary["mean_hops"]) * case.packet_flits
    process = Measurement(flit_hops, run.seconds, summary["packet_latency_ns"]["mean"])
    return process._replace(seconds=summary["engine_seconds"]), process


def compare_speed(program: Path, repeats: int, directory: Path) -> None:
    """Print the median flit-hops per second of each simulator."""
    measure_rascnet(SPEED_CASE, 1, directory)  # Fills the JIT cache.
    rounds = [
        (
            measure_booksim(program, SPEED_CASE, directory),
            *measure_rascnet(SPEED_CASE, 1, directory),
            measure_rascnet(SPEED_CASE, LONG_RUN_SCALE, directory)[1],
        )
        for _ in range(repeats)
    ]
    names = (
        "BookSim",
        "rascnet, event loop (wall time)",
        "rascnet, process",
        f"rascnet, process, {LONG_RUN_SCALE}x the cycles",
    )
    rates = [
        statistics.median(each.flit_hops / each.seconds for each in measurements)
        for measurements in zip(*rounds, strict=True)
    ]
    print(f"{SPEED_CASE} at load {SPEED_CASE.probe_load}")
    for name, rate, first in zip(names, rates, rounds[0], strict=True):
        print(
            f"{name:34} latency {first.latency_cycles:5.2f} ns, {first.seconds:6.2f} s, "
            f"{rate / 1e6:6.2f} M flit-hops/s ({rate / rates[0]:.0f}x)"
        )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--program", type=Path, help="the booksim executable")
    mode.add_argument("--accuracy", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    row_indices = range(len(REFERENCE))
    parser.add_argument("--rows", type=int, nargs="+", default=row_indices, choices=row_indices)
    parsed = parser.parse_args(arguments)
    if parsed.accuracy:
        print(f"{'':39}  {'zero-load ns':>16}  {'probe ns':>16}  {'saturation load':>16}")
        for index in parsed.rows:
            compare_accuracy(REFERENCE[index])
    else:
        with tempfile.TemporaryDirectory() as directory:
            compare_speed(parsed.program.absolute(), parsed.repeats, Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:])
