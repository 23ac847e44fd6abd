"""Traffic patterns, usable as workloads of simultaneous flows and as `pattern=` of `poisson`."""

import math

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError, add_error_context, create_unknown_name_error
from rascnet.specs import Spec, option
from rascnet.topology.naming import select_hosts
from rascnet.units import Bytes, Fraction
from rascnet.workload.base import WORKLOADS, Workload, WorkloadContext
from rascnet.workload.matrix import ANY_HOST, TrafficMatrix
from rascnet.workload.model import Flows, check_count


class Pattern(Workload):
    size: Bytes = option("1MB", "Size of each flow", ge=1)

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        raise NotImplementedError

    def build_matrix(self, context: WorkloadContext) -> TrafficMatrix:
        """Return the fraction of each sender's traffic that goes to each destination."""
        context.require_two_hosts()
        matrix = self.select_pairs(context)
        if not len(matrix.src):
            raise InputError(
                f"{self.kind} has no sender on {len(context.hosts)} hosts. Use more hosts"
            )
        return matrix

    def generate(self, context: WorkloadContext) -> Flows:
        matrix = self.build_matrix(context)
        dst = matrix.sample_destinations(np.arange(len(matrix.src)), context.rng)
        return Flows.of(src=matrix.src, dst=dst, bytes=self.size)


def create_pattern(spec: Spec) -> Pattern:
    patterns = {name: each for name, each in WORKLOADS.schemes.items() if issubclass(each, Pattern)}
    if spec.head.lower() not in patterns:
        raise create_unknown_name_error("pattern", spec.head, patterns)
    with add_error_context(spec.name):
        return patterns[spec.name].check(spec.options)


@WORKLOADS.add("permutation")
class Permutation(Pattern):
    """Each host sends one flow to a random other host, and no two flows share a receiver."""

    load: Fraction = option(1, "Fraction of the hosts that send")
    size: Bytes = option("10MB", "Size of each flow", ge=1)

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        count = len(context.hosts)
        partners = sample_derangement(count, context.rng)
        senders = np.sort(context.rng.permutation(count)[: max(round(self.load * count), 1)])
        return TrafficMatrix.from_weights(
            context.hosts, context.hosts[senders], context.hosts[partners[senders]]
        )

    def generate(self, context: WorkloadContext) -> Flows:
        return super().generate(context) if self.load else Flows.of(src=context.hosts[:0])


@WORKLOADS.add("uniform")
class Uniform(Pattern):
    """Each host sends to a uniformly random other host."""

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        return TrafficMatrix.from_weights(context.hosts, context.hosts, ANY_HOST)


@WORKLOADS.add("tornado")
class Tornado(Pattern):
    """Each host sends to the host ceil(k / 2) - 1 hops ahead in every dimension of size k."""

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        steps = [-((length - 1) // 2) for length in context.host_grid.shape[:-1]]
        destinations = np.roll(context.host_grid, steps, tuple(range(len(steps))))
        return TrafficMatrix.from_weights(context.hosts, context.host_grid, destinations)


@WORKLOADS.add("complement")
class Complement(Pattern):
    """Host i of n sends to host n - 1 - i, which reflects every coordinate."""

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        return TrafficMatrix.from_weights(context.hosts, context.hosts, context.hosts[::-1])


@WORKLOADS.add("transpose")
class Transpose(Pattern):
    """Host (x, y) sends to (y, x), with the grid points in the most nearly square matrix."""

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        hosts_per_point = context.host_grid.shape[-1]
        count = len(context.hosts) // hosts_per_point
        rows = max(each for each in range(1, math.isqrt(count) + 1) if count % each == 0)
        destinations = context.hosts.reshape(-1, rows, hosts_per_point).swapaxes(0, 1)
        return TrafficMatrix.from_weights(context.hosts, context.hosts, destinations.ravel())


class _BitPermutation(Pattern):
    """A pattern on 2^b hosts that permutes the b bits of each host's index."""

    def order_bits(self, bits: list[int]) -> list[int]:
        """Return the source bit of each destination bit. `bits` is 0 (the lowest) to b - 1."""
        raise NotImplementedError

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        host_count = len(context.hosts)
        bit_count = host_count.bit_length() - 1
        if host_count != 1 << bit_count:
            raise InputError(
                f"{self.kind} requires a host count that is a power of 2, got {host_count:,}. "
                f"Select {1 << bit_count:,} hosts with hosts=, or use another fabric"
            )
        sources, destinations = np.arange(host_count), np.zeros(host_count, np.int64)
        for position, bit in enumerate(self.order_bits(list(range(bit_count)))):
            destinations |= (sources >> bit & 1) << position
        return TrafficMatrix.from_weights(context.hosts, context.hosts, context.hosts[destinations])


@WORKLOADS.add("shuffle")
class Shuffle(_BitPermutation):
    """Each of 2^b hosts sends to the host whose index is its own, rotated left by one bit."""

    def order_bits(self, bits: list[int]) -> list[int]:
        return bits[-1:] + bits[:-1]


@WORKLOADS.add("bit-reverse")
class BitReverse(_BitPermutation):
    """Each of 2^b hosts sends to the host whose index is its own, with the bits reversed."""

    def order_bits(self, bits: list[int]) -> list[int]:
        return bits[::-1]


@WORKLOADS.add("neighbour")
class Neighbour(Pattern):
    """Each host sends to both of its neighbours in every dimension."""

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        host_grid, grid, neighbours = context.host_grid, context.topology.router_grid, []
        wraps = grid is None or grid.wraps
        for axis, length in enumerate(host_grid.shape[:-1]):
            for step in (1,) if wraps and length == 2 else (1, -1):
                neighbours.append(
                    host_grid.take(np.arange(length) + step, axis, mode="wrap" if wraps else "clip")
                )
        return TrafficMatrix.from_weights(
            context.hosts, host_grid[..., None], np.stack(neighbours, axis=-1)
        )


@WORKLOADS.add("hotspot")
class Hotspot(Pattern):
    """Uniform traffic, except for a fraction that goes to the hotspot hosts."""

    to: str | None = option(None, "Hotspot hosts; by default, the first host")
    share: Fraction = option(0.25, "Probability that a flow goes to a hotspot host")

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        hotspots = _select_receivers(context, self.to)
        check_count(len(hotspots) * len(context.hosts))
        weights = np.append(np.full(len(hotspots), self.share / len(hotspots)), 1 - self.share)
        return TrafficMatrix.from_weights(
            context.hosts, context.hosts[:, None], np.append(hotspots, ANY_HOST), weights
        )

    def generate(self, context: WorkloadContext) -> Flows:
        """Return one flow per sender, with its matrix row sampled by exponential clocks."""
        matrix = self.build_matrix(context)
        order = np.argsort(context.rng.exponential(1 / matrix.amount))
        rows = order[np.unique(matrix.src[order], return_index=True)[1]]
        dst = matrix.sample_destinations(rows, context.rng)
        return Flows.of(src=matrix.src[rows], dst=dst, bytes=self.size)


@WORKLOADS.add("incast")
class Incast(Pattern):
    """Many hosts send to one receiver simultaneously."""

    to: str | None = option(None, "Receiving hosts; by default, the first host")
    senders: int | None = option(
        None, "Number of random senders; by default, all other hosts", ge=1
    )

    def select_pairs(self, context: WorkloadContext) -> TrafficMatrix:
        receivers = _select_receivers(context, self.to)
        senders = np.setdiff1d(context.hosts, receivers)
        if self.senders:
            if self.senders > len(senders):
                raise InputError(
                    f"senders={self.senders}, but only {len(senders)} hosts can send. "
                    "Decrease senders"
                )
            senders = np.sort(context.rng.permutation(senders)[: self.senders])
        check_count(len(senders) * len(receivers))
        return TrafficMatrix.from_weights(context.hosts, senders[:, None], receivers)


def sample_derangement(count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a uniformly random permutation of `count` indices that has no fixed point."""
    while True:
        order = rng.permutation(count)
        if (order != np.arange(count)).all():
            return order


def _select_receivers(context: WorkloadContext, text: str | None) -> NDArray[np.int64]:
    with add_error_context("to"):
        return select_hosts(context.topology, text, context.rng) if text else context.hosts[:1]
