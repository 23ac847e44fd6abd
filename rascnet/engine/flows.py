"""Flow completion, and the release of dependent flows."""

from rascnet.engine.events.timer_kinds import CANCEL, RELEASE, START
from rascnet.engine.flow_records import FINISHED, WAITING, Flow
from rascnet.engine.records import Packet
from rascnet.engine.state import Engine, set_timer
from rascnet.jit import kernel, noinline_kernel
from rascnet.runtime.rng import hash64

STILL_WAITING = -1


@kernel
def get_flow_key(seed: int, flow: int) -> int:
    return hash64(seed, flow)


@kernel
def get_path_label(key: int) -> int:
    """Return the ECMP label of the flow with random `key`."""
    return key >> 32


@kernel
def get_flow_label(seed: int, flow: Flow, index: int) -> int:
    """Return the path label of row `index`, which all flows of one connection share."""
    return get_path_label(get_flow_key(seed, flow.connection - 1 if flow.connection else index))


@kernel
def get_timer_identity(key: int, kind: int) -> int:
    return hash64(key, -kind)


@kernel
def decrement_foreground_count(engine: Engine) -> None:
    engine.foreground_count -= 1
    engine.last_end_ps = max(engine.last_end_ps, engine.calendar.now_ps)
    engine.stop_request.is_requested |= engine.foreground_count == 0


@noinline_kernel
def end_flow(engine: Engine, index: int, state: int) -> None:
    flow, now_ps = engine.flows[index], engine.calendar.now_ps
    flow.state, flow.finish_ps = state, now_ps
    if flow.is_foreground:
        decrement_foreground_count(engine)
    if flow.is_monitored:
        engine.ended_flows[engine.ended_count] = index
        engine.ended_count += 1
        engine.stop_request.is_requested = True
    if flow.dependent_count:
        schedule_release(engine, index, False)


@kernel
def schedule_release(engine: Engine, index: int, is_ack: bool) -> None:
    """Notify the dependents of row `index` of its end or, if `is_ack`, of its last ACK."""
    identity = get_timer_identity(get_flow_key(engine.seed, index), RELEASE)
    set_timer(engine, RELEASE, index, identity, engine.calendar.now_ps).seq = is_ack


@kernel
def release_dependent(engine: Engine, timer: Packet, now_ps: int) -> int:
    """Notify one dependent of the flow `timer.owner`. Return its row, or STILL_WAITING.

    A new timer notifies the next dependent, which bounds the work of one event.
    """
    ended = engine.flows[timer.owner]
    index = engine.dependents[ended.first_dependent + timer.transport_tag]
    flow = engine.flows[index]
    if timer.transport_tag + 1 < ended.dependent_count:
        next_timer = set_timer(engine, RELEASE, timer.owner, timer.identity, now_ps)
        next_timer.transport_tag, next_timer.seq = timer.transport_tag + 1, timer.seq
    if ended.state != FINISHED:  # The flow may have ended at any node.
        notice = set_timer(engine, CANCEL, index, timer.identity, now_ps + engine.lookahead_ps)
        notice.node, notice.transport_tag, notice.seq = flow.src, ended.state, timer.transport_tag
    elif flow.after_ack == (timer.seq != 0) and flow.state == WAITING:
        flow.predecessor_count -= 1
        if flow.predecessor_count == 0:
            return index
    return STILL_WAITING


@kernel
def cancel_dependent(engine: Engine, index: int, state: int) -> None:
    """Notify row `index` that a predecessor has ended in `state`: LOST or FAILED."""
    flow = engine.flows[index]
    if flow.state == WAITING:
        flow.tolerated_losses -= 1
        if flow.tolerated_losses < 0:
            end_flow(engine, index, state)


@kernel
def schedule_start(engine: Engine, index: int, now_ps: int) -> None:
    flow = engine.flows[index]
    flow.start_ps = max(flow.start_ps, now_ps)
    set_timer(
        engine,
        START,
        index,
        get_timer_identity(get_flow_key(engine.seed, index), START),
        flow.start_ps,
    )
