"""Compare the hardware profiles with published measurements. docs/validation.md gives the sources.

A calibrated point was used to set a profile's values. A predicted point was not.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import rascnet
from rascnet.scenario.throughput_limits import compute_pattern_limit
from rascnet.topology.base import build_topology
from rascnet.topology.model import LinkDefaults

ONE_SWITCH, THREE_SWITCHES = "star:2", "leaf-spine:leaves=2,spines=1,hosts=1"
CXL_READ = "memory:service=115ns"
NULL_DRIVE = "storage:service=0ns,bandwidth=1000GB/s,outstanding=1"
RING_BYTES = 2**29
TORUS_KINDS = ("torus", "twisted-torus")


def simulate(hardware: str, topology: str, workload: Any, **options: Any) -> Any:
    options = {"stack": "ecmp/udp"} | options
    return rascnet.run(hardware=hardware, topology=topology, workload=workload, **options).summary


def measure_message_ns(hardware: str, topology: str) -> float:
    return simulate(hardware, topology, [{"src": 0, "dst": 1, "bytes": 64}])["completion_ns"]


def measure_read_ns(hardware: str, topology: str, device: str, **options: Any) -> float:
    workload = f"{device},clients=0,servers=1,operations=20000"
    (summary,) = simulate(hardware, topology, workload, **options)["classes"].values()
    return summary["latency_ns"]["mean"]


def measure_slingshot_hop_ns() -> float:
    three, one = (measure_message_ns("slingshot", each) for each in (THREE_SWITCHES, ONE_SWITCH))
    return (three - one) / 2


def measure_bus_gigabytes_per_s(topology: str) -> float:
    """Return the bus bandwidth of a ring all-reduce on 8 GPUs."""
    summary = simulate("nvlink", topology, f"all-reduce:size={RING_BYTES},hosts=0-7")
    return 2 * 7 / 8 * RING_BYTES / summary["completion_ns"]


def measure_all_gather_us(size: str) -> float:
    """Return the time of an all-gather on a line of 4 TPU v5e chips."""
    summary = simulate("tpu", "mesh:4", f"all-gather:size={size}", link="45GB/s")
    return summary["completion_ns"] / 1000


def measure_twisting_gain(shape: str, **options: Any) -> float:
    """Return the all-to-all throughput of a twisted torus over that of a regular one."""
    options |= {"stack": "dor/udp", "workload": "all-to-all:size=64KiB"}
    regular, twisted = (simulate("tpu", f"{kind}:{shape}", **options) for kind in TORUS_KINDS)
    return regular["completion_ns"] / twisted["completion_ns"]


def compute_twisting_limit_gain(shape: str) -> float:
    fabrics = (build_topology(f"{kind}:{shape}", LinkDefaults(10**9, 0)) for kind in TORUS_KINDS)
    regular, twisted = (compute_pattern_limit(fabric, "dor", "uniform") for fabric in fabrics)
    return twisted / regular


class Point(NamedTuple):
    name: str
    published: float
    is_calibrated: bool
    measure: Callable[[], float]


POINTS = [
    *(
        Point(f"{name}, 64 B, ns", published, True, partial(measure_message_ns, hardware, topology))
        for name, published, hardware, topology in (
            ("InfiniBand, 1 switch", 2800, "infiniband", ONE_SWITCH),
            ("InfiniBand, 3 switches", 3700, "infiniband", THREE_SWITCHES),
            ("RoCE, 1 switch", 3600, "roce", ONE_SWITCH),
            ("RoCE, 3 switches", 5600, "roce", THREE_SWITCHES),
            ("NVLink", 3330, "nvlink", ONE_SWITCH),
            ("TPU, 1 hop", 1000, "tpu", "mesh:2"),
        )
    ),
    Point("Slingshot, per switch, ns", 350, True, measure_slingshot_hop_ns),
    *(
        Point(f"{name}, ns", published, is_calibrated, partial(measure_read_ns, *arguments))
        for name, published, is_calibrated, *arguments in (
            ("CXL read, direct", 265.2, True, "cxl-direct", "mesh:2", CXL_READ),
            ("CXL read, multi-port device", 280, True, "cxl-direct", ONE_SWITCH, CXL_READ),
            ("CXL read, 1 switch", 549, True, "cxl-switched", ONE_SWITCH, CXL_READ),
            ("RDMA read, 64 B", 4550, False, "infiniband", ONE_SWITCH, "memory:size=64B"),
            ("RDMA read, 4 KiB", 5580, False, "infiniband", ONE_SWITCH, "memory:size=4KiB"),
        )
    ),
    *(
        Point(
            name,
            published,
            False,
            partial(measure_read_ns, "roce", ONE_SWITCH, device, link="100Gbps"),
        )
        for name, published, device in (
            ("NVMe-oF read, SPDK target, ns", 81_600 + 8900, "nvme-ssd:name=drive"),
            ("NVMe-oF read, null device, SPDK, ns", 4720, NULL_DRIVE),
        )
    ),
    Point("Ring, 8 H200, GB/s", 365.6, True, partial(measure_bus_gigabytes_per_s, "star:8")),
    Point("Ring, 8 B200, GB/s", 682.2, False, partial(measure_bus_gigabytes_per_s, "nvl72")),
    Point("TPU v5e all-gather, 32 MiB, us", 680, False, partial(measure_all_gather_us, "32MiB")),
    Point("TPU v5e all-gather, 128 KiB, us", 8, False, partial(measure_all_gather_us, "128KiB")),
    *(
        Point(f"Twisting {shape}, {name}", published, False, partial(measure, shape))
        for shape, published in (("4x4x8", 1.63), ("4x8x8", 1.31))
        for name, measure in (
            ("throughput limit", compute_twisting_limit_gain),
            ("output queues", partial(measure_twisting_gain, credits=False, queue="unlimited")),
            ("credits", measure_twisting_gain),
        )
    ),
]


def main() -> None:
    print(f"{'':38} {'':10} {'published':>9} {'rascnet':>9}")
    for name, published, is_calibrated, measure in POINTS:
        value, kind = measure(), "calibrated" if is_calibrated else "predicted"
        error = value / published - 1
        print(f"{name:38} {kind:10} {published:9.5g} {value:9.5g} {error:+7.1%}", flush=True)


if __name__ == "__main__":
    main()
