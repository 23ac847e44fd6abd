"""The packet engine's backend for the task executor: an `Application` whose rows are ranks."""

from typing import Any

from numpy.typing import NDArray

from rascnet.engine.applications import (
    get_named_connection,
    send_tagged_message,
    set_application_timer,
)
from rascnet.engine.events.event_heap import invert_tie_rank
from rascnet.engine.flow_records import FINISHED, RUNNING
from rascnet.engine.flows import end_flow
from rascnet.engine.records import Application, Packet, Stack
from rascnet.engine.simulation import Simulation
from rascnet.engine.state import Engine
from rascnet.jit import kernel, noinline_kernel
from rascnet.scenario.jobs import LoadedJobs
from rascnet.tasks.collectives.paths import select_lane_label
from rascnet.tasks.executor import events
from rascnet.tasks.executor.messages import get_connection_name
from rascnet.tasks.executor.records import NONE, RUN, Executor, Rank
from rascnet.workload.model import Flows


class JobApplication(Application):
    engine: Engine
    executor: Executor


def load_jobs(
    flows: Flows, simulation: Simulation, records: NDArray[Any], stacks: list[Stack]
) -> LoadedJobs:
    """Return the executor of the jobs in `flows`. Append a stack that starts the ranks' rows."""
    application = JobApplication(
        on_start=_start_rank,
        on_timer=_handle_timer,
        on_message_sent=_on_message_sent,
        on_message_end=_on_message_end,
        engine=simulation.engine,
    )
    loaded = LoadedJobs(
        flows.jobs,
        simulation.engine,
        records,
        simulation.create_pool,
        backend=application,
        set_timer=_set_timer,
        transmit=_transmit_message,
        end_row=_end_row,
    )
    application.executor = loaded.executor
    records["stack"][flows.is_rank] = len(stacks)
    # It carries no packets. As a copy, it requires no port feature that the others do not.
    fields = {name: getattr(stacks[0], name) for name in Stack.layout if hasattr(stacks[0], name)}
    stacks.append(Stack(**fields, application=application))
    return loaded


@kernel
def _get_rank(application: JobApplication, row: int) -> Rank:
    return application.executor.ranks[application.engine.flows[row].client_index]


@noinline_kernel
def _start_rank(application: JobApplication, row: int, now_ps: int) -> None:
    events.start_rank(application.executor, _get_rank(application, row), now_ps)


@noinline_kernel
def _handle_timer(application: JobApplication, timer: Packet, now_ps: int) -> None:
    rank = _get_rank(application, timer.owner)
    events.handle_timer(
        application.executor, rank, timer.label, timer.transport_tag, timer.waypoint, now_ps
    )


@noinline_kernel
def _on_message_sent(application: JobApplication, slot: int, end_ps: int) -> None:
    events.on_message_sent(application.executor, slot, end_ps, application.engine.calendar.now_ps)


@noinline_kernel
def _on_message_end(application: JobApplication, slot: int, state: int) -> None:
    failure = 0 if state == FINISHED else state
    events.on_message_end(application.executor, slot, failure, application.engine.calendar.now_ps)


@noinline_kernel
def _set_timer(
    application: JobApplication,
    rank: Rank,
    kind: int,
    index: int,
    cause: int,
    identity: int,
    time_ps: int,
) -> None:
    if kind == RUN:
        identity = invert_tie_rank(~rank.index, time_ps)
    timer = set_application_timer(application.engine, rank.row, identity, time_ps)
    timer.label, timer.transport_tag, timer.waypoint = kind, index, cause


@noinline_kernel
def _transmit_message(application: JobApplication, slot: int) -> None:
    engine, task = application.engine, application.executor.messages[slot]
    sender, now_ps, name = task.sender, engine.calendar.now_ps, get_connection_name(task)
    sender_row, receiver_row = sender.row, task.receiver.row
    if task.row != NONE:
        flow = engine.flows[task.row]
        flow.state, flow.start_ps, flow.predecessor_count = RUNNING, now_ps, 0
        sender_row = receiver_row = task.row
    connection = get_named_connection(
        engine, name, sender.row, sender.stack, task.receiver.host, task.bytes
    )
    if connection.packet_count == 0:
        connection.label = select_lane_label(
            engine.routes, engine.seed, connection.src, connection.dst, task.lane, connection.label
        )
    send_tagged_message(engine, connection, sender_row, receiver_row, task.bytes, slot)


@noinline_kernel
def _end_row(application: JobApplication, row: int, failure: int) -> None:
    end_flow(application.engine, row, failure or FINISHED)
