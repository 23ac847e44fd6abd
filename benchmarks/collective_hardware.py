"""Predict published collective times from at most two calibration points per system.

The two points set the efficiency of the links and the cost of a step. docs/collectives.md gives
the sources.
"""

import logging
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import rascnet

KIB, MIB, GIB = 2**10, 2**20, 2**30
MIN_TARGET_BYTES, TOLERANCE = 16 * MIB, 0.15
H200_IN_SWITCH = f"all-reduce:algorithm=in-switch,switch_efficiency={0.85 * 7 / 8}"
B200_IN_SWITCH = f"all-reduce:algorithm=in-switch,switch_efficiency={0.74 * 7 / 8}"
"""NCCL's cost model has the factors 0.85 and 0.74, and (channels - 1) / channels."""
RING, IN_SWITCH = "all-reduce:algorithm=ring", "all-reduce:algorithm=in-switch"
TREE = "all-reduce:algorithm=tree,channels=8"
ALL_GATHER, ALL_TO_ALL = "all-gather:algorithm=ring", "all-to-all:algorithm=direct"


class Point(NamedTuple):
    workload: str
    size_bytes: int
    published_us: float
    is_calibrated: bool = False


class System(NamedTuple):
    name: str
    topology: str
    """A spec in which {rate} is the calibrated rate, and {NAME} that of an earlier system."""
    nominal_gbps: float
    points: list[Point]


def list_points(workload: str, times_us: dict[int, float], *calibrated_sizes: int) -> list[Point]:
    return [Point(workload, size, us, size in calibrated_sizes) for size, us in times_us.items()]


def convert_bandwidths(gpu_count: int, bus_gigabytes_per_s: dict[int, float]) -> dict[int, float]:
    """Return the time in us of an all-reduce of each size."""
    factor = 2 * (gpu_count - 1) / gpu_count
    return {size: factor * size / rate / 1000 for size, rate in bus_gigabytes_per_s.items()}


def list_b200_points(workload: str, *times_us: float, calibrated_size: int = 0) -> list[Point]:
    sizes = (KIB, MIB, 16 * MIB, 256 * MIB, GIB, 8 * GIB)[-len(times_us) :]
    return list_points(workload, dict(zip(sizes, times_us, strict=True)), calibrated_size)


def list_rack_points(times_us: list[float], is_calibrated: bool) -> list[Point]:
    sizes = [GIB // 2 << index for index in range(len(times_us))]
    calibrated_sizes = (sizes[0], sizes[-1]) if is_calibrated else ()
    return list_points(IN_SWITCH, dict(zip(sizes, times_us, strict=True)), *calibrated_sizes)


H200_BANDWIDTHS = {4: 139.97, 16: 242.45, 64: 369.82, 256: 442.27, 1024: 464.0, 8192: 473.1}
H200_POINTS = [
    *list_points(RING, {8: 14.9, 32 * KIB: 20.4}),
    *list_points(RING, convert_bandwidths(8, {MIB: 72.45, 8 * GIB: 365.6}), 8 * GIB),
    *list_points(f"{RING},hosts=0-3", convert_bandwidths(4, {8 * GIB: 363.3})),
    *list_points(
        H200_IN_SWITCH,
        convert_bandwidths(8, {size * MIB: rate for size, rate in H200_BANDWIDTHS.items()}),
        16 * MIB,
    ),
]
B200_POINTS = [
    *list_points(RING, {KIB: 29.7, MIB: 36.8} | convert_bandwidths(8, {8 * GIB: 682.2}), 8 * GIB),
    *list_points(f"{RING},hosts=0-3", convert_bandwidths(4, {8 * GIB: 673.8})),
    *list_b200_points(B200_IN_SWITCH, 103.8, 718.9, 2595.8, 18091.5),
    *list_points(B200_IN_SWITCH, convert_bandwidths(8, {8 * GIB: 838.0})),
    *list_b200_points(ALL_GATHER, 20.5, 26.6, 55.3, 408.6, 1549.3, 11482.1, calibrated_size=2**24),
    *list_b200_points(ALL_TO_ALL, 16.4, 26.7, 57.3, 451.6, 1555.9, 11518.0),
]
B200_CLUSTER_POINTS = [
    *list_points(TREE, {KIB: 85.4, MIB: 165.9, 16 * MIB: 452.7}, 16 * MIB),
    *list_points(B200_IN_SWITCH, {256 * MIB: 1961.0}),
    *list_points(f"{RING},channels=8", {GIB: 5801.0, 8 * GIB: 44532.8}, 8 * GIB),
]
SYSTEMS = [
    System("H200", "hgx-h200,rate={rate}Gbps", 3600, H200_POINTS),
    System("B200", "hgx-b200,rate={rate}Gbps", 7200, B200_POINTS),
    System(
        "4 x B200",
        "hgx-b200,servers=4,rate={B200}Gbps+{rate}Gbps+{rate}Gbps",
        400,
        B200_CLUSTER_POINTS,
    ),
    System(
        "NVL72",
        "nvl72,rate={rate}Gbps",
        7200,
        list_rack_points([1806.7, 3108.8, 5589.1, 10094, 20299], True),
    ),
    System(
        "2 x NVL72",
        "nvl72,servers=2,rate={rate}Gbps+400Gbps+400Gbps",
        7200,
        list_rack_points([2156.8, 3574.4, 6264.0, 11469, 21493, 42067], False),
    ),
    System(
        "20 x NVL72",
        "nvl72,servers=20,rate={NVL72}Gbps+{rate}Gbps+{rate}Gbps",
        400,
        list_rack_points([7108.4, 9805.7, 14980, 24782, 45004, 84625], True),
    ),
]


def simulate_us(topology: str, point: Point, step_us: float) -> float:
    size_bytes = point.size_bytes // 8 if point.workload == ALL_TO_ALL else point.size_bytes
    workload = f"{point.workload},size={size_bytes},step={round(step_us * 1000)}ns"
    options = {"stack": "ecmp/ideal", "engine": "fluid"}
    return (
        rascnet.run(topology=topology, workload=workload, **options).summary["completion_ns"] / 1000
    )


def format_topology(system: System, efficiency: float, rates_gbps: dict[str, float]) -> str:
    return system.topology.format(rate=round(efficiency * system.nominal_gbps, 3), **rates_gbps)


def calibrate(system: System, rates_gbps: dict[str, float]) -> tuple[float, float]:
    """Return the link efficiency and the step cost in us that fit the calibration points."""

    def compute_errors(values: np.ndarray) -> list[float]:
        topology = format_topology(system, 1 / values[0], rates_gbps)
        return [
            simulate_us(topology, point, values[1]) / point.published_us - 1
            for point in system.points
            if point.is_calibrated
        ]

    fit = least_squares(
        compute_errors, [1.3, 10], bounds=([1, 0], np.inf), diff_step=0.02, xtol=1e-3, max_nfev=12
    )
    return 1 / fit.x[0], fit.x[1]


def format_size(size_bytes: int) -> str:
    unit, name = max(
        (unit, name)
        for unit, name in ((1, "B"), (KIB, "KiB"), (MIB, "MiB"), (GIB, "GiB"))
        if size_bytes >= unit
    )
    return f"{size_bytes // unit} {name}"


def main() -> None:
    logging.disable(logging.WARNING)  # Each run notes its hardware profile.
    rates_gbps: dict[str, float] = {}
    errors = []
    for system in SYSTEMS:
        if any(point.is_calibrated for point in system.points):  # Or else keep the last values.
            efficiency, step_us = calibrate(system, rates_gbps)
        topology = format_topology(system, efficiency, rates_gbps)
        rates_gbps[system.name] = round(efficiency * system.nominal_gbps, 3)
        print(f"\n{system.name}: efficiency {efficiency:.1%}, step={step_us:.1f}us, -t {topology}")
        for point in system.points:
            time_us = simulate_us(topology, point, step_us)
            error = time_us / point.published_us - 1
            if point.size_bytes >= MIN_TARGET_BYTES and not point.is_calibrated:
                errors.append(abs(error))
            print(
                f"{point.workload:68} {format_size(point.size_bytes):>8} "
                f"{'calibrated' if point.is_calibrated else 'predicted':10} "
                f"{point.published_us:9,.1f} {time_us:9,.1f} us {error:+7.1%}",
                flush=True,
            )
    hit_count = sum(error <= TOLERANCE for error in errors)
    print(f"\n{hit_count} of {len(errors)} predictions of 16 MiB or more are within 15%")


if __name__ == "__main__":
    main()
