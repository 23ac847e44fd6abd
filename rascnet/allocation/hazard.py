"""Weibull reliability as cumulative hazard. Hazards add, and reliability is exp(-hazard)."""

import math

from rascnet.allocation.records import Assignment, Cluster
from rascnet.jit import I32, Span, kernel, noinline_kernel


@kernel
def compute_weibull_hazard(age: float, duration: float, scale: float, shape: float) -> float:
    """Return -ln of the probability that an element of age `age` survives for `duration`."""
    return math.pow((age + duration) / scale, shape) - math.pow(age / scale, shape)


@kernel
def compute_hazard_with_standby(hazard: float) -> float:
    """Return the hazard of two redundant units that each have `hazard`."""
    return -math.log1p(-(math.expm1(-hazard) ** 2))


@kernel
def get_remaining_lifetime_s(cluster: Cluster, request: int) -> float:
    """Return the time until `request` ends, or until the horizon if that is earlier."""
    return max(min(cluster.requests[request].end_s, cluster.horizon_s) - cluster.now_s, 0.0)


@kernel
def get_element_hazard(cluster: Cluster, element_index: int) -> float:
    """Return the hazard of `element_index` over the current request's remaining lifetime."""
    element = cluster.elements[element_index]
    if element.shape > 0 and element.hazard_attempt != cluster.attempt_count:
        age_s = cluster.now_s - element.installed_at_s
        duration_s = get_remaining_lifetime_s(cluster, cluster.request)
        hazard = compute_weibull_hazard(age_s, duration_s, cluster.scale_s, element.shape)
        element.hazard = compute_hazard_with_standby(hazard) if element.has_standby else hazard
        element.hazard_attempt = cluster.attempt_count
    return element.hazard


@kernel
def get_node_element(cluster: Cluster, node: int) -> int:
    return len(cluster.components) + node


@noinline_kernel
def list_elements(cluster: Cluster, assignment: Assignment) -> Span[I32]:
    """Return the distinct elements that `assignment` depends on and that can fail."""
    network, count = cluster.network, 0
    cluster.visit_stamp += 1
    for grant in cluster.component_grants.subspan(assignment.first_grant, assignment.grant_count):
        node = cluster.components[grant.component].node
        count = _append_unique_element(
            cluster,
            _append_unique_element(cluster, count, grant.component),
            get_node_element(cluster, node),
        )
    for path in cluster.paths.subspan(assignment.first_path, assignment.path_count):
        for link in cluster.path_links.subspan(path.first_link, path.link_count):
            count = _append_unique_element(
                cluster, count, get_node_element(cluster, network.links[link].src)
            )
            count = _append_unique_element(
                cluster, count, get_node_element(cluster, len(network.can_forward)) + link // 2
            )
    return cluster.element_buffer.subspan(0, count)


@kernel
def _append_unique_element(cluster: Cluster, count: int, element_index: int) -> int:
    element = cluster.elements[element_index]
    can_fail = element.shape > 0 or element.has_chosen_failure
    if not can_fail or element.visit_stamp == cluster.visit_stamp:
        return count
    element.visit_stamp, cluster.element_buffer[count] = cluster.visit_stamp, element_index
    return count + 1


@noinline_kernel
def compute_draft_hazard(cluster: Cluster) -> float:
    total = 0.0
    if cluster.failures_enabled:
        for element_index in list_elements(cluster, cluster.assignments[cluster.assignment_count]):
            total += get_element_hazard(cluster, element_index)
    return total
