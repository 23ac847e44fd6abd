"""The remote memory and remote storage workloads."""

from rascnet.specs import option
from rascnet.units import BitsPerSecond, Picoseconds
from rascnet.workload.base import WORKLOADS, WorkloadContext
from rascnet.workload.model import Flows
from rascnet.workload.rpc.base import OperationSize, Outstanding, Parallelism
from rascnet.workload.rpc.replay import TraceReplayWorkload


@WORKLOADS.add("memory")
class Memory(TraceReplayWorkload):
    """Closed-loop clients read and write cache lines or pages on a pool of memory servers."""

    def generate(self, context: WorkloadContext) -> Flows:
        if self.trace:
            return self.replay_trace(context, self.trace)
        return self.build_pool_flows(context, *self.select_endpoints(context))


@WORKLOADS.add("storage")
class Storage(Memory):
    """Clients read and write blocks of remote drives, with a queue depth and replicated writes."""

    size: OperationSize = option("4KiB", "Block size")
    outstanding: Outstanding | None = option(8, "Queue depth per client")
    service: Picoseconds = option("80us", "Service time of a drive")
    parallelism: Parallelism = option(64, "Concurrent operations per drive; 0 is unlimited")
    bandwidth: BitsPerSecond | None = option("3GB/s", "Bandwidth of a drive")
    local_latency: Picoseconds = option("0s", "Local drive latency; set it to report slowdown")
