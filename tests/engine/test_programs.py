"""Header fields, switch hooks, ranks, pacing and timers, against closed forms."""

from pathlib import Path

import numpy as np
import pytest
from helpers import PACKET_BYTES, create_flow, get_fcts_us, simulate

import rascnet
from rascnet.jit import zeros
from rascnet.runtime.treap import TreapNode, insert_node, remove_node

PLUGIN = """
from rascnet.engine.records import *
from rascnet.jit import I32, Span, Struct, kernel
from rascnet.scheduling.base import SCHEDULERS, Scheduler
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.window import Rule, Window, WindowTransport, ignore_event

class PathHeader(Header):
    hop_count: int

class HopRecord(Struct):
    node: I32
    sent_bytes: I32

class FlowState(Struct):
    ack_count: int

class FixedRule(Rule):
    header: PathHeader
    hops: Span[HopRecord]
    flows: Span[FlowState]
    rate_bps: float
    period_ps: int
    is_verbose: bool

@TRANSPORTS.add("fixed")
class Fixed(WindowTransport):
    size: float = option(1000, "Window")
    rate: float = option(0, "Rate")
    period: int = option(0, "The time after which the rate doubles")
    extra: int = option(0, "Wire bytes")
    verbose: bool = option(False, "Print each ACK's header")

    def rule(self, stack, simulation):
        return FixedRule(
            on_open=on_open, on_ack=on_ack, on_timeout=ignore_event, on_timer=on_timer,
            on_dequeue=record_hop, hop_capacity=4, initial_size=self.size, rate_bps=self.rate,
            period_ps=self.period, is_verbose=self.verbose, data_header_bytes=self.extra,
            ack_header_bytes=2 * self.extra,
        )

@kernel
def on_open(rule: FixedRule, window: Window, now_ps: int) -> None:
    window.rate_bps = rule.rate_bps or window.rate_bps
    if rule.period_ps:
        window.timer_ps = now_ps + rule.period_ps

@kernel
def on_timer(rule: FixedRule, window: Window, now_ps: int) -> None:
    window.rate_bps *= 2

@kernel
def record_hop(rule: FixedRule, port: EgressPort, packet: Packet, now_ps: int) -> None:
    hop = rule.hops[rule.header.hop_count]
    hop.node, hop.sent_bytes = port.node, port.sent_bytes
    rule.header.hop_count += 1

@kernel
def on_ack(rule: FixedRule, window: Window, now_ps: int) -> None:
    rule.flows[window.slot].ack_count += 1
    assert rule.flows[window.slot].ack_count == rule.ack.seq
    if rule.is_verbose:
        print(rule.header.hop_count, rule.hops[1].node, rule.hops[1].sent_bytes)

class Counter(PortState):
    arrival_count: int

class LifoProgram(Program):
    counters: Span[Counter]
    drop_period: int

@SCHEDULERS.add("lifo")
class Lifo(Scheduler):
    drop: int = option(10**9, "Each port drops one packet in this many")

    def create_program(self, simulation):
        return LifoProgram(on_enqueue=count_arrival, rank=rank_newest, drop_period=self.drop)

@kernel
def count_arrival(program: LifoProgram, port: EgressPort, packet: Packet, now_ps: int) -> bool:
    program.counters[port.index].arrival_count += 1
    return program.counters[port.index].arrival_count % program.drop_period != 0

@kernel
def rank_newest(program: LifoProgram, port: EgressPort, packet: Packet, now_ps: int) -> int:
    return -program.counters[port.index].arrival_count
"""


@pytest.fixture(autouse=True)
def write_plugin(use_empty_directory):
    Path("lab.py").write_text(PLUGIN)


def run_fixed(parameters, *flows, **options):
    return simulate("star:3", *flows, stack=f"ecmp/fixed:{parameters}", plugin="lab.py", **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_header_returns_each_hop_and_state_starts_cleared(threads, capsys):
    flows = [create_flow(0, 1, 2, start_us=100 * index) for index in range(3)]
    run_fixed("verbose=true", *flows, create_flow(2, 0, 1, start_us=300), threads=threads)
    expected = [f"2 3 {index * PACKET_BYTES}" for index in range(6)]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("rate_gbps", [10, 800])
def test_header_takes_wire_bytes(rate_gbps):
    result = run_fixed("extra=250", create_flow(0, 1, 100), link=f"{rate_gbps}Gbps")
    assert get_fcts_us(result) == [pytest.approx(101 * 1500 * 8e-3 / rate_gbps + 2)]
    ack_link = result.links.filter(src=1)
    assert ack_link["bytes"].item() == (64 + 500) * ack_link["packets"].item() > 0


def test_header_that_exceeds_the_queue_is_rejected():
    with pytest.raises(rascnet.InputError, match="1,252 B, more than a queue holds"):
        run_fixed("extra=1", create_flow(0, 1, 1), queue="1p")


@pytest.mark.parametrize("size", [0.5, 0.01])
def test_fractional_window_paces_one_packet_per_rtt_over_size(size):
    round_trip_us = 6 + 2 * 64 * 8e-4
    result = run_fixed(f"size={size}", create_flow(0, 1, 11))
    assert get_fcts_us(result) == [pytest.approx(10 * round_trip_us / size + 4)]


def test_rate_paces_and_a_timer_rescales_the_pending_gap():
    assert get_fcts_us(run_fixed("rate=1e8", create_flow(0, 1, 11))) == [10 * 100 + 4]
    result = run_fixed("rate=1e8,period=410000000", create_flow(0, 1, 11))
    assert get_fcts_us(result) == [4 * 100 + 6 * 50 + 4]


def test_workload_rate_and_window_also_limit_a_paced_flow():
    assert get_fcts_us(run_fixed("rate=1e9", create_flow(0, 1, 3, demand="100Mbps"))) == [204]
    result = run_fixed("rate=5e9,size=1", create_flow(0, 1, 3))
    assert get_fcts_us(result) == [pytest.approx(2 * 6.1024 + 4)]


@pytest.mark.parametrize("debug", [False, True])
def test_plugin_scheduler_ranks_and_drops_with_per_port_state(debug):
    flows = [create_flow(src, 4, 1, start_ns=100 * src) for src in range(4)]
    options = {"plugin": "lab.py", "debug": debug, "threads": 2}
    result = simulate("star:5", *flows, scheduler="lifo", **options)
    assert get_fcts_us(result) == [4, 6.9, 5.8, 4.7]
    assert result.summary["threads"] == 2 - debug
    result = simulate("star:5", *flows, scheduler="lifo:drop=2", **options)
    assert get_fcts_us(result) == [4, None, 4.8, None]


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
@pytest.mark.parametrize("stack", ["ecmp/udp", "ecmp/tcp:initial_window=1000"])
@pytest.mark.parametrize("shares_sender", [False, True])
def test_srpt_finishes_flows_in_order_of_size(rate_gbps, stack, shares_sender):
    sizes = np.array([300, 20, 150, 70])
    flows = [
        create_flow(*((4, host) if shares_sender else (host, 4)), int(size))
        for host, size in enumerate(sizes)
    ]
    options = {"link": f"{rate_gbps}Gbps", "stack": stack, "queue": "unlimited"}
    result = simulate("star:5", *flows, scheduler="srpt", **options)
    packet_us = 10 / rate_gbps
    expected_us = [(sizes[sizes <= size].sum() + 1) * packet_us + 2 for size in sizes]
    assert get_fcts_us(result) == pytest.approx(expected_us, abs=1.001 * packet_us)
    assert result.flows["retransmits"].sum() == 0


def test_srpt_preempts_and_drops_from_the_longest_flow():
    flows = [create_flow(0, 2, 500), create_flow(1, 2, 40, start_us=100)]
    result = simulate("star:3", *flows, scheduler="srpt", queue="8p")
    assert get_fcts_us(result)[1] == pytest.approx(43, abs=1)
    assert result.flows["drops"].to_list() == [pytest.approx(33, abs=1), 0]


@pytest.mark.parametrize(
    "options", [{"credits": True}, {"stack": "ideal-m"}, {"engine": "fluid", "stack": "tcp"}]
)
def test_ranks_are_rejected_where_another_discipline_applies(options):
    with pytest.raises(rascnet.InputError, match="scheduler"):
        simulate("star:3", create_flow(0, 1, 1), scheduler="srpt", **options)


def test_treap_matches_a_sorted_list():
    def list_in_order(index):
        left, right = nodes["children"][index]
        return [*list_in_order(left), index, *list_in_order(right)] if index else []

    rng, nodes, root, members = np.random.default_rng(1), zeros(TreapNode, 60), 0, set()
    for serial in range(500):
        if (index := int(rng.integers(1, 60))) in members:
            root = remove_node(nodes, root, index)
        else:
            nodes["key"][index], nodes["serial"][index] = rng.integers(9), serial
            root = insert_node(nodes, root, index)
        members ^= {index}
        expected = sorted(members, key=lambda each: (nodes["key"][each], nodes["serial"][each]))
        assert list_in_order(root) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"stack": "rasc-net", "loss": "1%"},
        {"stack": "ecmp/dcqcn", "fail": "random:20%,at=20us,repair=90us"},
        {"stack": "spray/ndp", "switching": "cut-through"},
        {"stack": "flowlet/dctcp", "buffer": "30kB"},
    ],
    ids=lambda options: options["stack"],
)
def test_srpt_finishes_every_flow_alike_on_any_threads(options):
    workload = ["poisson:sizes=pareto,size=20kB,load=0.3,flows=150", "memory:operations=9"]
    options |= {"topology": "torus:3x4", "workload": [*workload, "incast:size=40kB,priority=1"]}
    serial, threaded = (rascnet.run(**options, scheduler="srpt", threads=n) for n in (1, 3))
    assert serial.summary["finished"] == serial.summary["flows"]
    assert threaded.summary["threads"] == 3
    assert threaded.flows.equals(serial.flows) and threaded.links.equals(serial.links)
