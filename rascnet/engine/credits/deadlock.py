"""Find a cycle of VCs that wait for each other's credits."""

import numpy as np

from rascnet.engine.state import Engine
from rascnet.jit import as_array


def find_credit_cycle(engine: Engine) -> list[int]:
    """Return the output ports of a cycle that can never drain, or an empty list.

    A VC is blocked for ever if every VC that its first packet may take is too full for it, and is
    itself blocked for ever.
    """
    credits, inputs = engine.credits, as_array(engine.credits.inputs)
    blocked = np.flatnonzero(inputs["bytes"])
    queues, offsets = inputs[blocked], np.arange(credits.vc_count)
    ports = queues["output_port"]
    vcs = queues["first_vc"][:, None] + np.minimum(offsets, queues["vc_count"][:, None] - 1)
    peer_ports = as_array(engine.reverse_ports)[ports].astype(np.int64)
    awaited = 1 + peer_ports[:, None] * (credits.vc_count + credits.lane_count) + vcs
    free_bytes = as_array(credits.ports)["buffer_bytes"][ports, None] - inputs["bytes"][awaited]
    is_stuck = np.zeros(len(inputs), bool)
    is_stuck[blocked] = (free_bytes < queues["needed_bytes"][:, None]).all(axis=1)
    is_stuck[blocked] &= ~as_array(engine.buffers)["is_down"][ports]
    while (can_drain := is_stuck[blocked] & ~is_stuck[awaited].all(axis=1)).any():
        is_stuck[blocked[can_drain]] = False
    if not is_stuck.any():
        return []
    successors, path = dict(zip(blocked.tolist(), awaited[:, 0].tolist(), strict=True)), {}
    index = int(is_stuck.argmax())
    while index not in path:
        path[index], index = int(inputs["output_port"][index]), successors[index]
    return list(path.values())[list(path).index(index) :]
