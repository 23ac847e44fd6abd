"""Placement by distance, and by the load that the routing would put on each link."""

import math

import numpy as np

from rascnet.allocation.draft import get_network_requirements, roll_back_draft, try_grant_resources
from rascnet.allocation.model import Problem
from rascnet.allocation.policies.base import POLICIES, Policy
from rascnet.allocation.policies.best_fit import ResourceScale, rank_by_free_capacity
from rascnet.allocation.records import NO_INDEX, UNBOUNDED, Assignment, Chooser, Cluster, NodeQuery
from rascnet.allocation.scheduler.assembly import (
    get_requested_mask,
    prepare_primary_query,
    try_primary_node,
)
from rascnet.allocation.scheduler.ranking import (
    exclude_node,
    find_best_node,
    is_feasible,
    reset_query,
)
from rascnet.jit import I32, Span, Struct, kernel, noinline_kernel, to_span, zeros
from rascnet.maxmin.dense_fractions import add_flow_terms, sum_terms
from rascnet.maxmin.link_fractions import LinkFraction, LinkWeights, trace_link_fractions
from rascnet.routing.base import Routing
from rascnet.routing.spray import Spray
from rascnet.specs import option
from rascnet.topology.forwarding_table import Routes

MAX_REMOTE_CANDIDATES = 256
"""Maximum number of remote nodes evaluated per part and primary node."""


class CostModel(Struct):
    chooser: Chooser
    scale: ResourceScale
    routes: Routes
    weights: LinkWeights
    max_primary_candidates: int
    processor: int
    default_traffic_bps: float
    port_costs: Span[float]
    """Cost of traversing each port, in hops. An idle port costs 1."""
    cost_per_bps: Span[float]
    hops: Span[I32]
    """Each node's distance plus 1 during a search, and otherwise 0."""
    search_queue: Span[I32]


@POLICIES.add("fabric-aware")
class FabricAware(Policy):
    """The primary and remote nodes whose traffic crosses the fewest and least loaded links.

    A request that fits on one node is not split. Ignores reliability, and is slower than the other
    policies for requests that must be split.
    """

    congestion: float = option(4, "Additional cost of a fully utilised link, in hops", ge=0, le=1e6)
    homes: int = option(32, "Number of primary nodes evaluated per request", ge=1, le=10**6)

    def uses_seed(self, problem: Problem) -> bool:
        return False

    def find_unused_parameters(self, problem: Problem) -> dict[str, str]:
        if problem.remote or problem.pooled:
            return {}
        reason = "every request is placed on one node. See --pool and --remote"
        return dict.fromkeys(("congestion", "homes"), reason)

    def install(self, problem: Problem, cluster: Cluster) -> Chooser:
        hardware, topology = problem.hardware, problem.hardware.topology
        routes = Routes(topology)
        model = CostModel(
            scale=ResourceScale(cluster),
            routes=routes,
            weights=get_oblivious_routing(problem.routing or Spray()).get_link_fractions(routes),
            max_primary_candidates=self.homes,
            processor=hardware.resources.index(hardware.processor),
            default_traffic_bps=hardware.default_traffic_bps,
            port_costs=to_span(float, np.ones(len(routes.peers))),
            cost_per_bps=to_span(
                float, self.congestion / routes.map_links_to_ports(topology.rate_bps, 1)
            ),
            hops=zeros(I32, topology.node_count),
            search_queue=zeros(I32, topology.node_count),
        )
        cluster.is_routed = True
        model.chooser = Chooser(
            state=model,
            rank=rank_node,
            select_node=select_node,
            place_request=place_request,
            on_assignment_change=update_link_costs,
            allows_fallback=True,
        )

        return model.chooser


def get_oblivious_routing(routing: Routing) -> Routing:
    """Return `routing`, or `Spray` if its paths depend on a flow hash or on the load."""
    is_oblivious = type(routing).get_link_fractions is not Routing.get_link_fractions
    return routing if is_oblivious and routing.kind != "ecmp" else Spray()


@kernel
def rank_node(model: CostModel, cluster: Cluster, node: int) -> float:
    return rank_by_free_capacity(model.scale, cluster, node)


@noinline_kernel
def place_request(model: CostModel, cluster: Cluster) -> bool:
    reset_query(cluster, cluster.primary_query, get_requested_mask(cluster), NO_INDEX)
    node = find_best_node(cluster, cluster.primary_query)
    if node != NO_INDEX and try_grant_resources(
        cluster, node, get_requested_mask(cluster), UNBOUNDED
    ):
        return True
    best, best_cost = NO_INDEX, math.inf
    prepare_primary_query(cluster)
    for _ in range(model.max_primary_candidates):
        primary_node = find_best_node(cluster, cluster.primary_query)
        if primary_node == NO_INDEX:
            break
        exclude_node(cluster.primary_query, primary_node)
        if try_primary_node(model.chooser, cluster, primary_node):
            cost = _compute_draft_cost(model, cluster)
            roll_back_draft(cluster, 0)
            if cost < best_cost:
                best, best_cost = primary_node, cost
    return best != NO_INDEX and try_primary_node(model.chooser, cluster, best)


@noinline_kernel
def select_node(model: CostModel, cluster: Cluster, query: NodeQuery) -> int:
    """Return the lowest-cost node for `query`, by a breadth-first search bounded by the best cost.

    If the routing spreads traffic over all nodes, costs differ little, so return the nearest node.
    """
    best, best_cost = find_best_node(cluster, query), math.inf
    if query.domain == NO_INDEX or best == NO_INDEX:
        return best
    network, hops, primary_node = cluster.network, model.hops, query.source_node
    hops[primary_node], model.search_queue[0] = 1, primary_node
    head, tail, candidate_count = 0, 1, 0
    while (
        head < tail
        and hops[model.search_queue[head]] - 1 < best_cost
        and candidate_count < MAX_REMOTE_CANDIDATES
    ):
        node, head = model.search_queue[head], head + 1
        if node < len(cluster.hosts) and is_feasible(cluster, query, node):
            cost = 0.0 if model.weights.is_dense else compute_pair_cost(model, primary_node, node)
            candidate_count += 1
            if cost < best_cost:
                best, best_cost = node, cost
        if node == primary_node or network.can_forward[node]:
            for index in range(network.first_out_link[node], network.first_out_link[node + 1]):
                peer = network.links[network.out_links[index]].dst
                if not hops[peer]:
                    hops[peer], model.search_queue[tail] = hops[node] + 1, peer
                    tail += 1
    for node in model.search_queue.subspan(0, tail):
        hops[node] = 0
    return best


@kernel
def _compute_draft_cost(model: CostModel, cluster: Cluster) -> float:
    cost = 0.0
    for node_grant in cluster.node_grants.subspan(1, cluster.node_grant_count - 1):
        cost += node_grant.fraction * compute_pair_cost(
            model, cluster.node_grants[0].node, node_grant.node
        )
    return cost


@noinline_kernel
def compute_pair_cost(model: CostModel, first: int, second: int) -> float:
    """Return the cost in hops between nodes `first` and `second`, averaged over both directions."""
    cost, weights = 0.0, model.weights
    if weights.is_dense and first != second:
        add_flow_terms(weights.table, first, second, 1.0)
        add_flow_terms(weights.table, second, first, 1.0)
        fractions = sum_terms(weights.table)
        for link in range(weights.link_count):
            cost += fractions[link] * model.port_costs[link]
        return cost / 2
    for src, dst in ((first, second), (second, first)):
        for entry in _get_pair_fractions(model, src, dst):
            cost += entry.fraction * model.port_costs[entry.link]
    return cost / 2


@noinline_kernel
def update_link_costs(
    model: CostModel, cluster: Cluster, assignment: Assignment, sign: int
) -> None:
    for path in cluster.paths.subspan(assignment.first_path, assignment.path_count):
        src_resource = path.resource_pair // cluster.resource_count
        dst_resource = path.resource_pair % cluster.resource_count
        is_specified = (
            get_network_requirements(cluster, assignment.request, src_resource, dst_resource)[0] > 0
        )
        uses_default = not is_specified and (
            src_resource == model.processor or dst_resource == model.processor
        )
        rate_bps = sign * (model.default_traffic_bps if uses_default else path.rate_bps)
        first = cluster.network.links[cluster.path_links[path.first_link]].dst
        last_link = cluster.path_links[path.first_link + path.link_count - 1]
        second = cluster.network.links[last_link].src
        add_pair_load(model, first, second, rate_bps)


@noinline_kernel
def add_pair_load(model: CostModel, first: int, second: int, rate_bps: float) -> None:
    """Add to the link costs a load of `rate_bps` in each direction between two nodes."""
    for src, dst in ((first, second), (second, first)):
        for entry in _get_pair_fractions(model, src, dst):
            cost = rate_bps * entry.fraction * model.cost_per_bps[entry.link]
            model.port_costs[entry.link] += cost


@noinline_kernel
def _get_pair_fractions(model: CostModel, src: int, dst: int) -> Span[LinkFraction]:
    weights = model.weights
    if src == dst:
        return weights.trace.shares.subspan(0, 0)
    if not weights.is_dense:
        return trace_link_fractions(weights, src, dst, 0)
    add_flow_terms(weights.table, src, dst, 1.0)
    fractions = sum_terms(weights.table)
    for link in range(weights.link_count):
        entry = weights.trace.shares[link]
        entry.link, entry.fraction = link, fractions[link]
    return weights.trace.shares.subspan(0, weights.link_count)
