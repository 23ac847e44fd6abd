"""Notes on options that have no effect, and on results that are easy to misread."""

from collections.abc import Iterator, Mapping
from typing import Any

from rascnet.allocation.model import Problem
from rascnet.allocation.resources.transforms import list_populated_nodes
from rascnet.placement.notes import get_changed_options
from rascnet.placement.options import ALL_NODES
from rascnet.pooling.options import Pooling
from rascnet.pooling.search import CapacitySearch
from rascnet.pooling.sizing import ResourceSizer

_LIGHT_LOAD = 0.5


def list_option_notes(options: Pooling, problem: Problem) -> Iterator[str]:
    yield from problem.notes
    if options.resource in problem.remote:
        yield f"Without pooling, {options.resource} is still remote: each request uses one node's."
    node_count = len(list_populated_nodes(problem.hardware))
    if options.pool_size != ALL_NODES and int(options.pool_size) > node_count:
        yield f"--pool-size {options.pool_size} exceeds the node count of {node_count:,}."
    for name in ("stall", "at_s"):
        if name in get_changed_options(options) and not options.parse_wire():
            yield f"--{name.replace('_', '-')} has no effect without --simulate."


def list_search_notes(searches: Mapping[str, CapacitySearch]) -> Iterator[str]:
    for mode, search in searches.items():
        if search.stable_capacity != search.capacity:
            yield (
                f"Acceptance is not monotonic: some {mode} capacities above the minimum miss the "
                "requirement. See the stable capacity and probes.csv."
            )


def list_saving_notes(
    sizer: ResourceSizer, search: CapacitySearch, summary: Mapping[str, Any]
) -> Iterator[str]:
    """Yield the causes of an inflated saving. All arguments describe the unpooled placement."""
    if request := sizer.find_limiting_request(search):
        yield (
            f"The size of request {request} sets the unpooled minimum: with less {sizer.resource}, "
            "it fits on no node. A lower --acceptance excludes the largest requests."
        )
    peak_loads = [
        usage["peak_demand"] / usage["capacity"]
        for name, usage in summary["usage"].items()
        if name != sizer.resource and usage["capacity"] and usage["peak_demand"]
    ]
    if peak_loads and max(peak_loads) < _LIGHT_LOAD:
        yield (
            f"Peak demand is at most {max(peak_loads):.1%} of the other resources, so the saving "
            f"includes the {sizer.resource} of nodes that are not needed. "
            "Add sample= to --resources, or load= to --requests."
        )
