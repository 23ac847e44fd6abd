"""Data centre state, as records for compiled kernels. Resource amounts are in integer quanta."""

from collections.abc import Callable
from typing import Any

from rascnet.jit import I32, U8, Span, Struct
from rascnet.runtime.min_heap import MinHeap

NO_INDEX = -1
UNBOUNDED = 1 << 62

# Request statuses.
NEW, RUNNING, WAITING, DISPLACED, DONE, LOST, REJECTED = range(7)
REJECTION_CAUSES = (
    "fragmentation",
    "capacity",
    "never fits",
    "tier quota",
    "bandwidth",
    "latency",
    "reliability",
    "no path",
    "not chosen",
)
FRAGMENTED, CAPACITY, NEVER_FITS, QUOTA, BANDWIDTH, LATENCY, RELIABILITY, NO_PATH, NOT_CHOSEN = (
    range(len(REJECTION_CAUSES))
)


class Request(Struct):
    start_s: float
    end_s: float
    kind_mask: int
    """Bit mask of the host kinds that are allowed as the primary node."""
    tier: I32


class Host(Struct):
    kind_bit: int
    domain: I32


class NodeResource(Struct):
    """Totals over the components of one resource on one node."""

    free: int
    capacity: int
    first_component: I32
    component_count: I32


class Component(Struct):
    free: int
    capacity: int
    node: I32
    resource: I32
    outage_count: I32


class Element(Struct):
    """A unit of hardware that can fail. Indices run over components, then nodes, then cables."""

    installed_at_s: float
    shape: float
    """Weibull shape parameter, or 0 if the element never fails at random."""
    hazard: float
    hazard_attempt: int
    """Value of `Cluster.attempt_count` for which `hazard` was cached."""
    visit_stamp: int
    has_standby: bool
    has_chosen_failure: bool


class ComponentGrant(Struct):
    amount: int
    component: I32


class Path(Struct):
    """A bidirectional bandwidth reservation. Links are stored from destination to source."""

    rate_bps: int
    first_link: int
    link_count: I32
    resource_pair: I32


class AssignmentListEntry(Struct):
    """An entry of a singly linked list of assignments, ordered newest first."""

    assignment: I32
    next: I32


class Assignment(Struct):
    """One placement of a request. Each restart after migration or preemption adds another."""

    from_s: float
    to_s: float
    hazard: float
    request: I32
    first_grant: I32
    grant_count: I32
    replica_grant_count: I32
    """The number of grants, at the end of the range, that belong to replicas."""
    first_path: I32
    path_count: I32
    is_migration: bool


class NodeGrant(Struct):
    """A fraction of one resource's demand on one node, with the draft's sizes for rollback."""

    fraction: float
    node: I32
    resource: U8
    prior_grant_count: I32
    prior_path_count: I32


class Link(Struct):
    latency_ps: int
    free_bps: int
    src: I32
    dst: I32
    is_down: bool


class PathTreeEntry(Struct):
    latency_ps: int
    parent_link: I32
    """Last link of the path from the tree's root to this node."""


class Network(Struct):
    links: Span[Link]
    """Links 2c and 2c + 1 are the two directions of cable c."""
    first_out_link: Span[I32]
    out_links: Span[I32]
    hosts_forward: bool
    can_forward: Span[bool]
    trees: Span[PathTreeEntry]
    """Cached minimum-latency trees, one per row. The last row is scratch for uncached searches."""
    tree_roots: Span[I32]
    heap: MinHeap
    switch_latency_ps: int
    nic_latency_ps: int


class NodeQuery(Struct):
    """Constraints that a candidate node must satisfy."""

    amounts: Span[int]
    profile_units: Span[int]
    kind_mask: int
    domain: int
    """Required domain, or NO_INDEX for any domain with free capacity for the entire request."""
    min_node: int
    source_node: int
    max_latency_ps: int
    """Maximum one-way latency from `source_node`."""
    exclusion_stamps: Span[int]
    stamp: int
    """A node is excluded while its entry in `exclusion_stamps` equals this value."""


class RankingEntry(Struct):
    key: float
    node: I32
    """Node with the minimum key in this subtree."""
    max_node: I32
    kind_mask: int
    min_domain: I32
    max_domain: I32


class Ranking(Struct):
    """A tournament tree over the hosts, augmented with each subtree's maximum free capacity."""

    leaf_count: int
    leaf_by_node: Span[I32]
    """Hosts with the same set of resources have adjacent leaves, so a search prunes the others."""
    entries: Span[RankingEntry]
    max_free: Span[int]
    """One row per entry: the subtree's maximum of each resource, then of each profile's units."""
    column_count: int
    stack: Span[I32]


class Cluster(Struct):
    resource_count: int
    local_mask: int
    """Bit mask of the resources that must be on the request's primary node."""
    pooled_mask: int
    replicated_mask: int
    hosts: Span[Host]
    node_resources: Span[NodeResource]
    """Indexed by host and resource."""
    domain_free: Span[int]
    """Free capacity by domain and resource. The last row is the total over all domains."""
    components: Span[Component]
    ranking: Ranking
    idle_ranking: Ranking
    max_supply: Span[int]
    """Maximum amount of each resource that an idle cluster can grant to one request."""
    network: Network
    is_routed: bool
    """True if paths are computed and logged."""

    failures_enabled: bool
    elements: Span[Element]
    scale_s: float
    max_hazard: float
    element_buffer: Span[I32]
    visit_stamp: int

    requests: Span[Request]
    demands: Span[int]
    profile_scales: Span[float]
    """Units per quantum, by profile (a typical demand vector) and resource; 0 if unused."""
    pair_columns: Span[I32]
    """Column of each resource pair in `traffic_bps` and `limit_ps`, or NO_INDEX."""
    pair_count: int
    traffic_bps: Span[int]
    limit_ps: Span[int]
    now_s: float
    horizon_s: float

    # Log of all placements. `assignments[assignment_count]` is the draft.
    assignments: Span[Assignment]
    assignment_count: int
    component_grants: Span[ComponentGrant]
    paths: Span[Path]
    path_links: Span[I32]
    path_link_count: int

    # State of the current placement attempt.
    attempt_count: int
    request: int
    parts: Span[int]
    """Resource bit masks that each require a node. The first belongs to the primary node."""
    part_count: int
    node_grants: Span[NodeGrant]
    node_grant_count: int
    rejection_cause: int
    primary_query: NodeQuery
    remote_query: NodeQuery


class Chooser(Struct):
    """A policy's compiled hooks. Each is optional, and receives `state` as its first argument."""

    state: Any
    rank: Callable[[Any, Cluster, int], float]
    """Return a node's key after its load changes. The feasible node with the minimum key wins."""
    select_node: Callable[[Any, Cluster, NodeQuery], int]
    """Return a node that satisfies the query, or NO_INDEX. Replaces selection by `rank`."""
    place_request: Callable[[Any, Cluster], bool]
    """Draft the entire request and return True on success. Replaces node-by-node selection."""
    allows_fallback: bool
    """True if node-by-node selection is tried after `place_request` fails."""
    is_offline: bool
    """True if `place_request` replays a fixed solution. Migrations then use first fit."""
    on_assignment_change: Callable[[Any, Cluster, Assignment, int], None]
    """Called with sign 1 when an assignment starts, and with sign -1 when it ends."""
