"""Assign each flow a port queue and a tenant, which determine how flows share a link."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rascnet.engine.flow_records import OWN_QUEUE
from rascnet.errors import InputError
from rascnet.scenario.config import Scenario
from rascnet.workload.model import Flows

DIRECT_PRIORITY_COUNT = 8
"""If all priorities are below this, they index classes directly. Otherwise their ranks do."""
RESERVED_TENANT_COUNT = 4096
"""Tenant numbers reserved for the classes that a SimPy program creates during the run."""


def check_fairness(scenario: Scenario) -> None:
    if scenario.fairness == "class" and scenario.engine == "fluid":
        raise InputError(
            "fluid does not support fairness=class. Use the packet engine", option="engine"
        )


def count_tenants(flows: pl.DataFrame, scenario: Scenario) -> int:
    if scenario.fairness != "class":
        return 0
    return 1 + len(build_tenant_table(flows)) + RESERVED_TENANT_COUNT


def build_tenant_table(flows: pl.DataFrame) -> pl.DataFrame:
    """Return one tenant per (class, priority) pair of `flows`, numbered from 1. 0 means none."""
    return flows.select("class", "priority").unique(maintain_order=True).with_row_index("tenant", 1)


def assign_flow_queues(
    records: NDArray[Any],
    flows: Flows,
    needs_own_queue: NDArray[np.bool_],
    scenario: Scenario,
) -> None:
    """Set `queue_id` and `tenant` in the `Flow` records.

    Flows of one priority share a queue, unless their weights differ or `needs_own_queue` is set.
    """
    if scenario.fairness == "class":
        tenants = build_tenant_table(flows.table)
        joined = flows.table.join(tenants, on=("class", "priority"), maintain_order="left")
        records["queue_id"] = records["tenant"] = joined["tenant"].to_numpy()
        return
    weight_counts = flows.table.select(pl.col("weight").n_unique().over("priority")).to_series()
    is_weighted, priorities = weight_counts.to_numpy() > 1, records["priority"].astype(np.int64)
    records["queue_id"] = np.where(needs_own_queue | is_weighted, OWN_QUEUE, priorities)
    # A weighted client is a tenant, so that all its messages share one weight.
    client_rows = np.flatnonzero(is_weighted & flows.is_rpc_client)
    first_tenant = max(int(priorities.max(initial=0)) + 1, DIRECT_PRIORITY_COUNT)
    client_tenants = first_tenant + np.arange(len(client_rows))
    records["queue_id"][client_rows] = records["tenant"][client_rows] = client_tenants
