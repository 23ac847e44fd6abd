"""Index the dependencies and start order of a flow table, for either engine."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rascnet.engine.flow_records import Flow
from rascnet.jit import I32, Span, to_span


class FlowTable(NamedTuple):
    flows: Span[Flow]
    start_order: Span[I32]
    """The flows with no predecessor, by start time."""
    dependents: Span[I32]
    """The dependents of all flows. `Flow.first_dependent` is the offset of one flow's."""


def build_flow_table(flows: NDArray[Any], dependencies: NDArray[np.int64]) -> FlowTable:
    """Set the dependency fields of the `Flow` records in `flows`, and return them with indices.

    Each row of `dependencies` is a (predecessor, dependent) pair of flow indices.
    """
    predecessors, dependents = dependencies.T
    flows["dependent_count"] = np.bincount(predecessors, minlength=len(flows))
    flows["first_dependent"] = np.cumsum(flows["dependent_count"]) - flows["dependent_count"]
    listed_counts = np.bincount(dependents, minlength=len(flows))
    flows["tolerated_losses"] = listed_counts - flows["predecessor_count"]
    flows["has_ack_dependents"][predecessors[flows["after_ack"][dependents]]] = True
    first_rows = flows["connection"][flows["connection"] > 0] - 1
    flows["unstarted_messages"] = np.bincount(first_rows, minlength=len(flows))
    roots = np.flatnonzero(flows["predecessor_count"] == 0)
    return FlowTable(
        flows=to_span(Flow, flows),
        start_order=to_span(I32, roots[np.argsort(flows["start_ps"][roots], kind="stable")]),
        dependents=to_span(I32, dependents[np.argsort(predecessors, kind="stable")]),
    )
