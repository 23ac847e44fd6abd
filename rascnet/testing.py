"""Unit tests of a congestion control's hooks, with no traffic."""

from typing import Any

from rascnet.engine.endpoints import start_flow
from rascnet.engine.records import CONTROL, HeaderWord, Packet
from rascnet.errors import InputError
from rascnet.jit import as_array, call_as_python, zeros
from rascnet.jit.views import RecordView, SpanView
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.transport.window import Window, WindowState

_FLOW = {"src": 0, "dst": 1, "bytes": 10**9}


class RuleHarness:
    """One open connection of a `WindowTransport`, whose hooks the caller runs as plain Python.

    `transport` is a spec such as `dctcp:gain=0.5`. `options` are those of `rascnet.run`, from which
    the rule derives its parameters; the topology defaults to two hosts on a switch.

    Attributes:
        rule: The rule, with its parameters and state. Its `header` persists between calls.
        window: The connection's `Window`, after `on_open`.
    """

    def __init__(self, transport: str, **options: Any) -> None:
        defaults = {"topology": "star:2", "workload": [_FLOW], "stack": f"ecmp/{transport}"}
        scenario = load_scenario(None, defaults | options | {"debug": True})
        self._simulation = simulation = load_packet_engine(resolve_scenario(scenario)).simulation
        state = simulation.stacks[0].transport
        if not isinstance(state, WindowState):
            raise InputError(f"{transport} has no Rule. Test its hooks with call_as_python")
        start_flow(simulation.engine, 0, 0)
        slot = int(as_array(simulation.engine.connections)["is_allocated"].argmax())
        self._rule, self._ack = state.rule, Packet(kind=CONTROL)
        self.rule: Any = RecordView(type(state.rule), state.rule.address)
        self.window: Any = RecordView(Window, as_array(state.windows)[slot:].ctypes.data)
        self._header = as_array(zeros(HeaderWord, simulation.engine.calendar.header_word_count))
        self.rule.ack = self._ack
        if state.rule.has_header:
            self.rule.header = RecordView(HeaderWord, self._header.ctypes.data)
            hops = self._header[state.rule.hops_offset :]
            self.rule.hops = SpanView(HeaderWord, hops.ctypes.data, state.rule.hop_capacity)

    def call_hook(self, name: str, *arguments: Any) -> Any:
        """Call the rule's hook `name` with the rule and `arguments`, and return its result."""
        return call_as_python(getattr(self._rule, name), self._rule, *arguments)

    def acknowledge(self, now_ps: int, rtt_ps: int, is_marked: bool = False) -> None:
        """Call `on_ack` for one more packet, as if the sender had kept its window full."""
        window = self.window
        window.rtt_ps, window.is_marked, window.newly_arrived = rtt_ps, is_marked, 1
        window.outstanding = max(int(window.size), 1)
        window.in_flight, window.sent = window.outstanding - 1, window.arrived + window.outstanding
        window.arrived += 1
        self._ack.seq, self._ack.sent_ps = window.arrived, now_ps - rtt_ps
        self.call_hook("on_ack", window, now_ps)
