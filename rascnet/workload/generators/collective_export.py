"""Convert a collective to dependent flows, which a flow file can represent."""

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import InputError
from rascnet.tasks.collectives.expansion import MessageTable
from rascnet.tasks.collectives.planning import build_plan
from rascnet.tasks.collectives.spec import CollectiveSpec
from rascnet.workload.model import Flows, check_count
from rascnet.workload.repeats import chain_rounds


def expand_collective(spec: CollectiveSpec, groups: NDArray[np.int64], round_count: int) -> Flows:
    """Return `round_count` rounds of `spec` among the hosts in each row of `groups`."""
    if spec.step_ps:
        raise InputError("a flow file cannot represent step=. Remove it")
    plan = build_plan(spec)
    check_count(plan.message_count * len(groups) * round_count)
    table = MessageTable(plan)
    offsets = plan.message_count * np.arange(len(groups))[:, None, None]
    check_count(table.count_max_dependencies() * len(groups), "dependencies")
    src, dst, sizes, lanes = table.messages["src", "dst", "bytes", "lane"].to_numpy().T
    flows = Flows.of(
        (table.list_dependencies() + offsets).reshape(-1, 2),
        src=groups[:, src].ravel(),
        dst=groups[:, dst].ravel(),
        bytes=np.tile(sizes, len(groups)),
        connection=np.tile(lanes, len(groups)),
    )
    if round_count == 1:
        return flows
    check_count(table.count_round_dependencies() * len(groups), "dependencies")
    round_edges = (table.list_round_dependencies() + offsets).reshape(-1, 2)
    return chain_rounds(flows, round_count, round_edges)
