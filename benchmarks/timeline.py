"""Packet-hops per second of a timeline on 256 nodes with 1,000 tenants, against `run`.

`run` gets one client for each tenant's path, with the same rate and the same failure. The goal is
70% of its speed. Times cover the whole call, including placement and result tables.
"""

import sys
import time

import polars as pl

import rascnet

FABRIC = {"topology": "torus:8x8x4", "link": "100Gbps", "stack": "tcp"}
TENANT_COUNT, RATE_BPS, FAILED_NODE = 1000, 100e6, 2
PLACEMENT = {
    "resources": "blades:compute=192,memory=64",
    "requests": f"poisson:count=4000,rate=11,cpu=1-16,memory=8-88,traffic={RATE_BPS:.0f}bps",
    "policy": "fabric-aware",
    "migration": "size=1MB",
}
BITS_PER_OPERATION = 4 * (64 + 104)
"""In each direction, for 64 B lines of which half are reads."""


def measure_speed(function, *arguments):
    """Return the result of `function`, and its wall and CPU seconds."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    result = function(*arguments)
    return result, time.perf_counter() - wall_s, time.process_time() - cpu_s


def find_start_s():
    """Return the first whole second at which at least TENANT_COUNT requests are running."""
    report = rascnet.place(**FABRIC, **PLACEMENT).report
    return next(s for s in range(400) if report.get_active_mask(s).sum() >= TENANT_COUNT)


def run_timeline(start_s, duration_ms, has_failure):
    fail = [f"node:{FAILED_NODE},at={1000 * start_s + duration_ms / 5}ms"] * has_failure
    timeline = f"from={start_s}s,to={1000 * start_s + duration_ms}ms"
    return rascnet.place(**FABRIC, **PLACEMENT, fail=fail, timeline=timeline)


def run_clients(placements, start_s, duration_ms, has_failure):
    running = placements.filter(pl.col("from_s") <= start_s, pl.col("to_s") > start_s)
    nodes = running.pivot("resource", index="request", values="node")
    clients = nodes.select(client="cpu", servers="memory", iops=RATE_BPS / BITS_PER_OPERATION)
    clients = clients.with_columns(
        reads=0.5, parallelism=0, outstanding=18, duration=pl.lit(f"{duration_ms}ms")
    )
    fail = [f"node:{FAILED_NODE},at={duration_ms / 5}ms"] * has_failure
    return rascnet.run(**FABRIC, workload=clients, fail=fail)


def main(duration_ms=100.0):
    start_s = find_start_s()
    run_clients(run_timeline(start_s, 0.1, True).placements, start_s, 0.1, True)  # Compile both.
    for has_failure in (False, True):
        arguments = start_s, duration_ms, has_failure
        placed, *timeline_s = measure_speed(run_timeline, *arguments)
        reference, *run_s = measure_speed(run_clients, placed.placements, *arguments)
        timeline, hops = placed.summary["timeline"], reference.summary["packet_hops"]
        print(
            f"{duration_ms:g} ms, {timeline['tenants']:,} tenants, {timeline['migrations']} "
            f"migrations: {timeline['packet_hops']:,} packet-hops; run has {hops:,}"
        )
        for clock, seconds, run_seconds in zip(("wall", "CPU"), timeline_s, run_s, strict=True):
            speed, run_speed = timeline["packet_hops"] / seconds / 1e6, hops / run_seconds / 1e6
            print(f"  {clock}: {speed:.2f} against {run_speed:.2f} M/s, {speed / run_speed:.0%}")
    rascnet.run(**FABRIC, workload="permutation:size=10kB")
    bulk, _, cpu_s = measure_speed(lambda: rascnet.run(**FABRIC, workload="permutation:size=20MB"))
    print(f"Bulk flows in run: {bulk.summary['packet_hops'] / cpu_s / 1e6:.1f} M/s of CPU")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
