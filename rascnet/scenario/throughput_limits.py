"""Throughput limits: the load at which a routing scheme saturates its bottleneck link.

A limit is in link rates per sending host, including headers but not ACKs or headroom.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.engine.flows import get_flow_label
from rascnet.errors import InputError, add_error_context
from rascnet.jit import I32, Span, as_array, noinline_kernel, to_span, zeros
from rascnet.maxmin.channel_load import check_step_count, compute_link_loads
from rascnet.maxmin.link_fractions import build_two_leg_weights
from rascnet.routing.base import ROUTINGS, Routing
from rascnet.routing.ecmp import Ecmp
from rascnet.routing.spray import Spray
from rascnet.routing.vlb import Vlb
from rascnet.scenario.builder import ResolvedScenario, build_flow_records
from rascnet.scenario.stacks import StackScheme
from rascnet.specs import Spec
from rascnet.topology.forwarding_table import Routes, require_paths
from rascnet.topology.model import Topology
from rascnet.workload.base import WorkloadContext
from rascnet.workload.generators.patterns import create_pattern
from rascnet.workload.matrix import ANY_HOST, TrafficMatrix
from rascnet.workload.metrics import compute_sender_capacity_bps
from rascnet.workload.model import Arrivals

MAX_STEPS = 1e10
MAX_STEPS_PER_RUN = 5e8
_NO_ROUNDING = 2.0**-60
"""A negligible quantum for link fractions. Rounding them up would understate a limit."""


class _Traffic(NamedTuple):
    routing: Routing
    matrix: TrafficMatrix
    labels: NDArray[np.int64] | None = None
    """The path label of each row's flow. If None, each row represents many flows."""


def compute_pattern_limit(topology: Topology, routing: str, pattern: str, seed: int = 1) -> float:
    """Return the limit of `pattern` under `routing`. `ecmp` assumes many flows per host pair."""
    with add_error_context("routing"):
        scheme = ROUTINGS.create(Spec.parse(routing))
    with add_error_context("traffic"):
        workload = create_pattern(Spec.parse(pattern))
        context = WorkloadContext(
            topology, np.arange(topology.host_count), np.random.default_rng([seed, 0]), 0, 0
        )
        fractions = workload.build_matrix(workload.restrict_hosts(context))
        rates_bps = fractions.scale_amounts(topology.get_host_rates_bps()[fractions.src])
        return _compute_limit(topology, [_Traffic(scheme, rates_bps)], MAX_STEPS)


def compute_scenario_limit(resolved: ResolvedScenario) -> float | None:
    """Return the limit of the open-loop traffic, or else of the foreground flows, of `resolved`.

    Return None if a routing has no fixed link fractions, if links fail, or if the computation
    exceeds `MAX_STEPS_PER_RUN`.
    """
    if resolved.faults:
        return None
    open_loop_traffic = [
        _Traffic(get_arrivals_stack(resolved, each).routing, each.rate_matrix)
        for each in resolved.flows.arrivals
    ]
    traffic = open_loop_traffic or list(_group_traffic_by_stack(resolved))
    try:
        return _compute_limit(resolved.topology, traffic, MAX_STEPS_PER_RUN) if traffic else None
    except InputError:
        return None


def get_arrivals_stack(resolved: ResolvedScenario, arrivals: Arrivals) -> StackScheme:
    return resolved.stacks.get(arrivals.stack or "", resolved.stacks[resolved.scenario.stack])


def _compute_limit(topology: Topology, traffic: list[_Traffic], max_steps: float) -> float:
    routes = Routes(topology)
    loads = sum(_compute_traffic_loads(routes, each, max_steps) for each in traffic)
    matrices = [each.matrix for each in traffic]
    offered = sum(each.amount.sum() for each in matrices) / compute_sender_capacity_bps(
        topology, matrices
    )
    # VLB's link fractions are single-precision.
    digit_count = 7 if any(isinstance(each.routing, Vlb) for each in traffic) else 12
    return float(f"{offered / np.max(loads / topology.rate_bps):.{digit_count}g}")


def _compute_traffic_loads(
    routes: Routes, traffic: _Traffic, max_steps: float
) -> NDArray[np.float64]:
    routing, matrix, labels = traffic
    require_paths(routes, np.union1d(matrix.src, matrix.dst[matrix.dst != ANY_HOST]))
    if labels is None and isinstance(routing, Ecmp):
        routing = Spray()  # Over many flows, the hash at each hop splits them evenly.
    if isinstance(routing, Vlb):
        check_step_count(_estimate_two_leg_steps(routes), max_steps)
        weights = build_two_leg_weights(
            routes, routes.find_edge_routers(), _NO_ROUNDING, routing.get_port_ranks(routes)
        )
    else:
        weights = routing.get_link_fractions(routes)
    return compute_link_loads(
        routes, weights, matrix, max_steps, labels, isinstance(routing, Spray)
    )


def _estimate_two_leg_steps(routes: Routes) -> float:
    """Return the cost of VLB's fractions: their bytes on a torus, else 10% of the links per leg."""
    grid, entries = routes.topology.grid, routes.topology.host_count * len(routes.peers)
    return entries * (8 if grid and grid.wraps else len(routes.find_edge_routers()) / 10)


def _group_traffic_by_stack(resolved: ResolvedScenario) -> Iterator[_Traffic]:
    table = resolved.flows.table.with_row_index().with_columns(
        pl.col("stack").fill_null(resolved.scenario.stack)
    )
    labels = zeros(I32, len(resolved.flows))
    _fill_labels(resolved.scenario.seed, to_span(Flow, build_flow_records(resolved)), labels)
    for (stack,), flows in (
        table.filter(background=False, is_client=False).partition_by("stack", as_dict=True).items()
    ):
        rows, src, dst, sizes = flows.select("index", "src", "dst", "bytes").to_numpy().T
        matrix = TrafficMatrix(
            np.arange(resolved.topology.host_count), src, dst, sizes.astype(float)
        )
        yield _Traffic(resolved.stacks[stack].routing, matrix, as_array(labels)[rows])


@noinline_kernel
def _fill_labels(seed: int, flows: Span[Flow], labels: Span[I32]) -> None:
    for index in range(len(labels)):
        labels[index] = get_flow_label(seed, flows[index], index)
