"""A checker of failures and migrations that reads only a placement's result tables."""

import math
from collections import Counter

import polars as pl


def list_allocations(result):
    """Return (node, resource, amount, from_s, to_s) for each grant and each migration source."""
    grants = result.placements.drop_nulls("node").with_columns(pl.col("to_s").fill_null(math.inf))
    sources = result.tables["migrations"].filter(pl.col("kind") != "replica", source="node")
    if "replica" in grants:  # A source may be the space of its request's future replica.
        replicas = grants.filter("replica").select(
            "request", "resource", src="node", start_s="from_s"
        )
        sources = sources.join(replicas, replicas.columns, "anti")
    return [
        *grants["node", "resource", "amount", "from_s", "to_s"].rows(),
        *sources["src", "resource", "amount", "start_s", "end_s"].rows(),
    ]


def check_capacity(result):
    """Assert that grants and migration sources together never exceed a node's capacity."""
    hardware, used, changes = result.report.hardware, Counter(), []
    for node, resource, amount, from_s, to_s in list_allocations(result):
        changes += [(from_s, amount, node, resource), (to_s, -amount, node, resource)]
    for time_s, amount, node, resource in sorted(changes):
        used[node, resource] += amount
        capacity = hardware.capacity[node, hardware.resources.index(resource)]
        assert used[node, resource] <= capacity * (1 + 1e-9), (time_s, node, resource)


def check_failed_nodes_are_unused(result):
    """Assert that no grant and no end of a copy is on a node while that node is down."""
    uses = [(node, from_s, to_s) for node, _, _, from_s, to_s in list_allocations(result)]
    for end in ("src", "dst"):
        uses += result.tables["migrations"][end, "start_s", "end_s"].rows()
    failures = result.tables["failures"].filter(kind="node")
    for element, at_s, repair_s in set(failures["element", "at_s", "repair_s"].rows()):
        for node, from_s, to_s in uses:
            assert str(node) != element or to_s <= at_s or from_s >= (repair_s or math.inf)
