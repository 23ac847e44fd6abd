"""Apply the failures, repairs and migrations to the cluster state."""

from rascnet.allocation.draft import add_free_capacity, begin_attempt, get_draft, shelves_of
from rascnet.allocation.hazard import get_node_element, list_elements
from rascnet.allocation.paths import get_path_tree
from rascnet.allocation.records import (
    DISPLACED,
    LOST,
    NO_INDEX,
    AssignmentListEntry,
    Network,
)
from rascnet.allocation.scheduler.layout import Layout, try_draft_layout, try_draft_replicas
from rascnet.allocation.scheduler.preemption import start_assignment
from rascnet.allocation.scheduler.ranking import update_node_rank
from rascnet.allocation.scheduler.request_state import (
    Scheduler,
    apply_assignment,
    end_request,
    interrupt_request,
    is_running,
    restart_retries,
)
from rascnet.allocation.scheduler.tier_usage import mark_node_stale
from rascnet.jit import I32, Span, Struct, get_record_index, kernel, noinline_kernel


class DependencyIndex(Struct):
    """Per element, a list of the assignments that have depended on it since its last failure."""

    list_heads: Span[I32]
    entries: Span[AssignmentListEntry]
    entry_count: int
    indexed_count: int


@noinline_kernel
def update_dependency_index(scheduler: Scheduler, dependencies: DependencyIndex) -> bool:
    """Index the new assignments. Return False if `dependencies.entries` must be resized first."""
    cluster = scheduler.cluster
    for assignment in range(dependencies.indexed_count, cluster.assignment_count):
        if dependencies.entry_count + len(cluster.elements) > len(dependencies.entries):
            return False
        if is_running(scheduler, assignment):
            for element in list_elements(cluster, cluster.assignments[assignment]):
                entry = dependencies.entries[dependencies.entry_count]
                entry.assignment, entry.next = assignment, dependencies.list_heads[element]
                dependencies.list_heads[element] = dependencies.entry_count
                dependencies.entry_count += 1
        dependencies.indexed_count += 1
    return True


@noinline_kernel
def fail_element(
    scheduler: Scheduler, dependencies: DependencyIndex, element: int, migrate: bool
) -> int:
    """Mark `element` as down, and interrupt its requests by tier and then oldest first.

    Return their count. They are at the start of `scheduler.victims`, newest first.
    """
    cluster, entry_index, victim_count = scheduler.cluster, dependencies.list_heads[element], 0
    dependencies.list_heads[element] = NO_INDEX
    while entry_index != NO_INDEX:
        if is_running(scheduler, dependencies.entries[entry_index].assignment):
            scheduler.victims[victim_count] = cluster.assignments[
                dependencies.entries[entry_index].assignment
            ].request
            victim_count += 1
        entry_index = dependencies.entries[entry_index].next
    for tier in range(scheduler.tier_count):
        for index in range(victim_count - 1, -1, -1):
            if cluster.requests[scheduler.victims[index]].tier == tier:
                interrupt_request(scheduler, scheduler.victims[index], DISPLACED)
                if not migrate:
                    end_request(scheduler, scheduler.victims[index], LOST)
    _set_element_state(scheduler, element, False)
    return victim_count


@noinline_kernel
def repair_element(scheduler: Scheduler, element: int) -> None:
    _set_element_state(scheduler, element, True)
    restart_retries(scheduler)


@noinline_kernel
def _set_element_state(scheduler: Scheduler, element: int, is_up: bool) -> None:
    cluster, network = scheduler.cluster, scheduler.cluster.network
    node = element - get_node_element(cluster, 0)
    cable = node - len(network.can_forward)
    if node < 0:
        _set_component_state(scheduler, element, is_up)
    elif node < len(cluster.hosts):
        for node_resource in shelves_of(cluster, node):
            for component_index in range(
                node_resource.first_component,
                node_resource.first_component + node_resource.component_count,
            ):
                _set_component_state(scheduler, component_index, is_up)
    if cable >= 0:
        network.links[2 * cable].is_down = network.links[2 * cable + 1].is_down = not is_up
        network.tree_roots.fill(NO_INDEX)
    elif node >= len(cluster.hosts) or (node >= 0 and network.hosts_forward):
        network.can_forward[node] = is_up
        network.tree_roots.fill(NO_INDEX)


@kernel
def _set_component_state(scheduler: Scheduler, component_index: int, is_up: bool) -> None:
    component = scheduler.cluster.components[component_index]
    component.outage_count += -1 if is_up else 1
    if component.outage_count == (0 if is_up else 1):
        amount = component.capacity if is_up else -component.capacity
        _change_free_capacity(scheduler, component_index, amount)


@kernel
def _change_free_capacity(scheduler: Scheduler, component_index: int, amount: int) -> None:
    node = scheduler.cluster.components[component_index].node
    add_free_capacity(scheduler.cluster, component_index, amount)
    update_node_rank(scheduler.chooser, scheduler.cluster, node)
    if scheduler.has_plan:
        mark_node_stale(scheduler.tier_usage, node)


@noinline_kernel
def retain_capacity(scheduler: Scheduler, component_index: int, amount: int) -> None:
    """Allocate `amount` of a component outside any assignment, or release a negative `amount`."""
    _change_free_capacity(scheduler, component_index, -amount)
    restart_retries(scheduler)


@noinline_kernel
def update_path_tree(network: Network, source: int) -> int:
    """Return the index in `network.trees` of the first entry of the current tree of `source`."""
    return get_record_index(network.trees, get_path_tree(network, source)[0])


@noinline_kernel
def try_move_request(scheduler: Scheduler, request: int, layout: Layout) -> bool:
    """Give running `request` a new assignment on `layout`, or return False and change nothing."""
    chooser, cluster = scheduler.chooser, scheduler.cluster
    old = cluster.assignments[scheduler.request_states[request].assignment]
    apply_assignment(scheduler, old, -1)
    begin_attempt(cluster, request)
    if not (
        try_draft_layout(chooser, cluster, layout) and try_draft_replicas(chooser, cluster, layout)
    ):
        apply_assignment(scheduler, old, 1)
        return False
    old.to_s, get_draft(cluster).is_migration = cluster.now_s, True
    start_assignment(scheduler, request)
    return True
