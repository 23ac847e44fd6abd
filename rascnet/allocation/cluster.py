"""Convert a `Problem` into the records that the compiled kernels use."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rascnet.allocation.draft import MAX_LINKS_PER_ASSIGNMENT, MAX_PATHS_PER_ASSIGNMENT
from rascnet.allocation.model import (
    FAILURE_LEVELS,
    MAX_NODE_KINDS,
    Hardware,
    Problem,
    create_stream_rng,
)
from rascnet.allocation.paths import connects_all_hosts
from rascnet.allocation.records import (
    NO_INDEX,
    UNBOUNDED,
    Chooser,
    Cluster,
    Component,
    Element,
    Host,
    Link,
    Network,
    NodeQuery,
    NodeResource,
    PathTreeEntry,
    Ranking,
    RankingEntry,
    Request,
)
from rascnet.allocation.scheduler.ranking import rank_all_nodes
from rascnet.jit import I32, Span, as_array, to_span, zeros
from rascnet.runtime.min_heap import HeapEntry, MinHeap

_MAX_TREE_ENTRIES = 1 << 24
_MAX_PROFILES, _SAMPLE_SIZE, _UNITS_PER_PROFILE = 8, 4096, 1 << 20


def build_cluster(problem: Problem) -> Cluster:
    """Return an idle cluster with the hardware and requests of `problem`."""
    hardware, request_count = problem.hardware, len(problem.requests)
    host_count, resource_count = hardware.capacity.shape
    bits = {name: 1 << index for index, name in enumerate(hardware.resources)}
    scales = _compute_profile_scales(problem)
    cluster = Cluster(
        profile_scales=to_span(float, scales),
        resource_count=resource_count,
        local_mask=sum(bits[name] for name in bits if name not in problem.remote + problem.pooled),
        pooled_mask=sum(bits[name] for name in set(problem.pooled)),
        replicated_mask=sum(bits[name] for name in set(problem.replicated)),
        network=_build_network(problem),
        ranking=_build_ranking(hardware, len(scales)),
        primary_query=_build_query(host_count, resource_count, len(scales)),
        remote_query=_build_query(host_count, resource_count, len(scales)),
        max_hazard=problem.max_hazard,
        now_s=problem.period_s[0],
        horizon_s=problem.period_s[1],
    )
    _add_hardware(cluster, problem)
    _add_elements(cluster, problem)
    _add_requests(cluster, problem)
    needs_paths = cluster.pair_count > 0 or problem.can_fail
    cluster.is_routed = needs_paths or not connects_all_hosts(cluster.network, host_count)
    lengths = {
        "parts": resource_count + 1,
        "node_grants": len(cluster.node_resources) + resource_count,
        "element_buffer": len(cluster.elements),
        "assignments": request_count + 2,
        "component_grants": request_count * resource_count + 2 * len(cluster.components),
        "paths": 2 * MAX_PATHS_PER_ASSIGNMENT,
        "path_links": 3 * MAX_LINKS_PER_ASSIGNMENT,
    }
    for name, length in lengths.items():
        setattr(cluster, name, zeros(cluster.get_element_type(name), length))
    rank_all_nodes(Chooser(), cluster)
    cluster.idle_ranking, cluster.ranking = cluster.ranking, _build_ranking(hardware, len(scales))
    return cluster


def build_records(record_type: Any, length: int, /, **columns: Any) -> Span[Any]:
    rows = zeros(record_type, length)
    for name, values in columns.items():
        as_array(rows)[name] = values
    return rows


def _build_ranking(hardware: Hardware, profile_count: int) -> Ranking:
    host_count, resource_count = hardware.capacity.shape
    leaf_count = 1 << (host_count - 1).bit_length()
    resource_masks = (hardware.capacity > 0) @ (1 << np.arange(resource_count))
    return Ranking(
        leaf_count=leaf_count,
        leaf_by_node=to_span(
            I32, leaf_count + np.argsort(np.argsort(resource_masks, kind="stable"))
        ),
        entries=zeros(RankingEntry, 2 * leaf_count),
        max_free=zeros(int, 2 * leaf_count * (resource_count + profile_count)),
        column_count=resource_count + profile_count,
        stack=zeros(I32, 64),
    )


def _build_query(host_count: int, resource_count: int, profile_count: int) -> NodeQuery:
    return NodeQuery(
        amounts=zeros(int, resource_count),
        profile_units=zeros(int, profile_count),
        exclusion_stamps=zeros(int, host_count),
    )


def _compute_profile_scales(problem: Problem) -> NDArray[np.float64]:
    """Return units per quantum for a few typical demand vectors. They only speed up searches.

    A tier plan keeps the data centre full and causes frequent retries, so it gets several profiles.
    """
    sample = problem.convert_to_quanta(problem.demand[:: len(problem.demand) // _SAMPLE_SIZE + 1])
    if sample.shape[1] == 1:
        return np.zeros((0, 1))
    normalised = sample / sample.mean(axis=0).clip(1)
    by_skew = np.argsort(normalised[:, 0] / normalised.sum(axis=1).clip(1e-9), kind="stable")
    groups = np.array_split(sample[by_skew], min(_MAX_PROFILES if problem.plan else 1, len(sample)))
    scales = [
        group.all(axis=0) * _UNITS_PER_PROFILE / group.mean(axis=0).clip(1) for group in groups
    ]
    return np.array(scales)


def _build_network(problem: Problem) -> Network:
    topology = problem.hardware.topology
    src, node_count = topology.link_src, topology.node_count
    slower_bps = np.repeat(topology.rate_bps.reshape(-1, 2).min(axis=1), 2)
    columns = {"latency_ps": topology.latency_ps, "free_bps": slower_bps}
    out_links = np.argsort(src, kind="stable")
    row_count = min(topology.host_count, _MAX_TREE_ENTRIES // node_count)
    return Network(
        links=build_records(Link, len(src), src=src, dst=topology.link_dst, **columns),
        first_out_link=to_span(I32, np.searchsorted(src[out_links], np.arange(node_count + 1))),
        out_links=to_span(I32, out_links),
        hosts_forward=topology.hosts_forward,
        can_forward=to_span(
            bool, (np.arange(node_count) >= topology.host_count) | topology.hosts_forward
        ),
        trees=zeros(PathTreeEntry, (row_count + 1) * node_count),
        tree_roots=to_span(I32, np.full(row_count, NO_INDEX)),
        heap=MinHeap(entries=zeros(HeapEntry, len(src) + 1)),
        switch_latency_ps=problem.switch_latency_ps,
        nic_latency_ps=problem.nic_latency_ps,
    )


def _add_hardware(cluster: Cluster, problem: Problem) -> None:
    hardware = problem.hardware
    host_count, resource_count = hardware.capacity.shape
    node, resource, amount = (column.to_numpy() for column in hardware.components)
    capacity = problem.convert_to_quanta(amount, resource)
    resource_row = node * resource_count + resource
    cluster.components = build_records(
        Component, len(node), free=capacity, capacity=capacity, node=node, resource=resource
    )
    totals = _sum_by_index(resource_row, capacity, host_count * resource_count)
    counts = _sum_by_index(resource_row, 1, host_count * resource_count)
    cluster.node_resources = build_records(
        NodeResource,
        len(totals),
        free=totals,
        capacity=totals,
        first_component=counts.cumsum() - counts,
        component_count=counts,
    )
    kind_indices = {name: index for index, name in enumerate(hardware.kind_names)}
    kind = np.array([kind_indices.get(name, MAX_NODE_KINDS) for name in hardware.kinds], np.int64)
    cluster.hosts = build_records(Host, host_count, kind_bit=1 << kind, domain=hardware.domains)
    cell_count = (hardware.domains.max() + 1) * resource_count
    domain_free = _sum_by_index(
        hardware.domains[node] * resource_count + resource, capacity, cell_count
    )
    domain_free = domain_free.reshape(-1, resource_count)
    cluster.domain_free = to_span(int, np.vstack([domain_free, domain_free.sum(axis=0)]))
    is_pooled = np.isin(hardware.resources, problem.pooled)
    max_per_node = totals.reshape(host_count, -1).max(0)
    cluster.max_supply = to_span(int, np.where(is_pooled, domain_free.max(axis=0), max_per_node))


def _sum_by_index(indices: NDArray[np.int64], values: Any, length: int) -> NDArray[np.int64]:
    sums = np.zeros(length, np.int64)
    np.add.at(sums, indices, values)
    return sums


def _add_elements(cluster: Cluster, problem: Problem) -> None:
    failures, topology = problem.failures, problem.hardware.topology
    rng = create_stream_rng(problem.seed, "elements")
    switch_count = topology.node_count - topology.host_count
    counts = [len(cluster.components), topology.host_count, switch_count, topology.cable_count]
    levels = np.repeat(np.arange(1, len(FAILURE_LEVELS)), counts)
    can_fail = levels <= FAILURE_LEVELS.index(failures.level)
    cluster.failures_enabled, cluster.scale_s = failures.is_enabled, failures.scale_s
    cluster.elements = build_records(
        Element,
        len(levels),
        shape=np.where(can_fail, rng.uniform(*failures.shape, len(levels)), 0),
        installed_at_s=problem.period_s[0] - rng.uniform(*failures.age_s, len(levels)),
        has_standby=np.repeat([False, failures.backup, failures.backup, False], counts),
    )
    for failure in problem.chosen_failures:
        as_array(cluster.elements)["has_chosen_failure"][list(failure.elements)] = True


def _add_requests(cluster: Cluster, problem: Problem) -> None:
    requests, hardware = problem.requests, problem.hardware
    masks = {
        text: sum(
            1 << index for index, name in enumerate(hardware.kind_names) if name in text.split("|")
        )
        for text in requests["kind"].drop_nulls().unique()
    }
    cluster.requests = build_records(
        Request,
        len(requests),
        start_s=requests["start_s"],
        end_s=requests["end_s"],
        kind_mask=requests["kind"].replace_strict(masks, default=-1) if masks else -1,
        tier=requests["tier"] - 1 if problem.plan else 0,
    )
    cluster.demands = to_span(int, problem.convert_to_quanta(problem.demand))
    pair_columns = np.full((cluster.resource_count,) * 2, NO_INDEX)
    traffic: list[NDArray[np.int64]] = []
    limits: list[NDArray[np.int64]] = []
    resource_pairs = itertools.combinations(range(cluster.resource_count), 2)
    for (first, second), pair in zip(resource_pairs, hardware.resource_pairs, strict=True):
        if f"traffic_{pair}" in requests or f"latency_{pair}" in requests:
            pair_columns[first, second] = pair_columns[second, first] = len(limits)
            traffic.append(_get_request_column(problem, f"traffic_{pair}", 0))
            limits.append(_get_request_column(problem, f"latency_{pair}", UNBOUNDED))
    cluster.pair_columns, cluster.pair_count = to_span(I32, pair_columns), len(limits)
    cluster.traffic_bps = to_span(int, np.transpose(traffic))
    cluster.limit_ps = to_span(int, np.transpose(limits))


def _get_request_column(problem: Problem, name: str, default: int) -> NDArray[np.int64]:
    if name not in problem.requests:
        return np.full(len(problem.requests), default)
    return problem.requests[name].fill_null(default).to_numpy()
