"""Prefetch the switch state that the events of the open bucket will use."""

from rascnet.engine.credits.inputs import get_input_queue
from rascnet.engine.events.calendar_queue import get_sorted_event
from rascnet.engine.events.timer_kinds import CREDIT, PORT_FREE
from rascnet.engine.records import ARRIVED
from rascnet.engine.state import Engine, get_ingress_port
from rascnet.jit import kernel, noinline_kernel, prefetch


@noinline_kernel
def prefetch_bucket(engine: Engine) -> None:
    for index in range(engine.calendar.sorted_count):
        event = get_sorted_event(engine.calendar, index)
        if event.port != ARRIVED:
            ingress = get_ingress_port(engine, event)
            prefetch(get_input_queue(engine, event))
            prefetch(engine.credits.ports[ingress])
            prefetch(engine.ports[ingress])
            prefetch(engine.connections.subspan(event.owner, 0))
            _prefetch_output(engine, event.port)
        elif event.kind == CREDIT or event.kind == PORT_FREE:
            _prefetch_output(engine, event.owner)


@kernel
def _prefetch_output(engine: Engine, index: int) -> None:
    credits = engine.credits
    prefetch(credits.ports[index])
    prefetch(credits.outputs[index * credits.vc_count])
    prefetch(engine.ports[index])
    prefetch(engine.buffers[index])
