"""Small placement inputs, and an allocation checker that is independent of the scheduler."""

import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np

NODES = "node,cpu,memory\n0,8,8\n1,8,8\n"
VMS = "id,start_s,end_s,cpu,memory\na,0,10,1,5\nb,0,10,1,5\nc,0,10,1,5\n"


def files(nodes=NODES, vms=VMS):
    """Write `nodes` and `vms` as CSV files, and return the arguments that place them."""
    Path("nodes.csv").write_text(nodes)
    Path("vms.csv").write_text(vms)
    return "place", "--resources", "nodes.csv", "--requests", "vms.csv", "--no-plot"


def get_nodes(placed, resource="cpu"):
    return placed.placements.filter(resource=resource)["node"].to_list()


def check_allocation(allocation):
    """Assert that `allocation` meets every limit at all times, and uses no failed hardware."""
    problem = allocation.problem
    hardware, topology = problem.hardware, problem.hardware.topology
    components, requests = hardware.components.rows(), problem.requests.to_dicts()
    capacity = {("component", index): row[2] for index, row in enumerate(components)}
    capacity |= {("cable", index): rate for index, rate in enumerate(topology.rate_bps[::2])}
    changes, busy_until = [], {}
    for assignment in allocation.assignments:
        request = requests[assignment["request"]]
        (from_s, to_s) = (assignment["from_s"], assignment["to_s"])
        assert (
            busy_until.get(assignment["request"], request["start_s"])
            <= from_s
            <= to_s
            <= request["end_s"]
        )
        busy_until[assignment["request"]] = to_s
        usage, amounts_by_resource, elements = Counter(), {}, set()
        for grant in allocation.component_grants[assignment["first_grant"] :][
            : assignment["grant_count"]
        ]:
            node, resource, _ = components[grant["component"]]
            amount = grant["amount"] / problem.quanta_per_unit[resource]
            usage["component", grant["component"]] += amount
            amounts_by_resource.setdefault(hardware.resources[resource], Counter())[node] += amount
            elements |= {grant["component"], len(components) + node}
        _check_node_constraints(problem, request, amounts_by_resource)
        for link, rate_bps in _check_paths(allocation, assignment, request, amounts_by_resource):
            usage["cable", link // 2] += rate_bps
            elements |= {len(components) + topology.link_src[link]}
            elements |= {len(components) + topology.node_count + link // 2}
        for element, failed_s, repaired_s in allocation.outages:
            assert element not in elements or to_s <= failed_s or from_s >= repaired_s
        assert assignment["hazard"] <= problem.max_hazard * (1 + 1e-12)
        if to_s > from_s:
            changes += [(from_s, 1, usage), (to_s, -1, usage)]
    load = Counter()
    for _, sign, usage in sorted(changes, key=lambda change: change[:2]):
        for key, amount in usage.items():
            load[key] += sign * amount
            assert load[key] <= capacity[key] * (1 + 1e-9)


def _check_node_constraints(problem, request, amounts_by_resource):
    hardware = problem.hardware
    for name in hardware.resources:
        assert math.isclose(sum(amounts_by_resource.get(name, {}).values()), request[name])
        assert name in problem.pooled or len(amounts_by_resource.get(name, {})) <= 1
    local = set(amounts_by_resource) - {*problem.remote, *problem.pooled}
    primary_nodes = {node for name in local for node in amounts_by_resource[name]}
    assert len(primary_nodes) <= 1
    assert not request["kind"] or all(
        hardware.kinds[n] in request["kind"].split("|") for n in primary_nodes
    )
    assert (
        len({hardware.domains[node] for nodes in amounts_by_resource.values() for node in nodes})
        <= 1
    )


def _check_paths(allocation, assignment, request, amounts_by_resource):
    """Check the paths of `assignment`, and yield each link with its reserved rate in bit/s."""
    topology = allocation.problem.hardware.topology
    resources = allocation.problem.hardware.resources
    paths = {}
    for path in allocation.paths[assignment["first_path"] :][: assignment["path_count"]]:
        links = allocation.path_links[path["first_link"] :][: path["link_count"]][::-1]
        src, dst = topology.link_src[links], topology.link_dst[links]
        assert (src[1:] == dst[:-1]).all()
        assert topology.hosts_forward or (src[1:] >= topology.host_count).all()
        names = [resources[index] for index in divmod(path["resource_pair"], len(resources))]
        paths[frozenset(zip(names, (src[0], dst[-1]), strict=True))] = links
    for first, second in itertools.combinations(resources, 2):
        rate_bps, limit_ps = (request.get(f"{n}_{first}_{second}") for n in ("traffic", "latency"))
        for a, b in itertools.product(
            amounts_by_resource.get(first, ()), amounts_by_resource.get(second, ())
        ):
            if a != b and (rate_bps or limit_ps or allocation.problem.failures.is_enabled):
                links = paths[frozenset([(first, a), (second, b)])]
                assert topology.latency_ps[links].sum() <= (limit_ps or np.inf)
                fraction = (
                    amounts_by_resource[first][a]
                    / request[first]
                    * amounts_by_resource[second][b]
                    / request[second]
                )
                yield from ((link, (rate_bps or 0) * fraction * (1 - 1e-7)) for link in links)
