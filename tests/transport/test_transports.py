"""TCP's recovery, max-min rates, and the RASC-NET paper's findings."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from helpers import SIMPLE_OPTIONS, create_flow, create_star, get_fcts_us, simulate

import rascnet
from rascnet.engine.endpoints import start_flow
from rascnet.engine.reassembly import accept_packet
from rascnet.engine.records import NEVER, Packet
from rascnet.jit import as_array
from rascnet.maxmin.dense_fractions import accumulate_rows
from rascnet.maxmin.link_fractions import build_two_leg_weights
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.topology.base import build_topology
from rascnet.topology.forwarding_table import Routes
from rascnet.topology.model import LinkDefaults
from rascnet.transport import window

PAPER = {"topology": "torus:8x8x8", "workload": "permutation:load=0.5,size=10MB", "header": "0B"}
LINKS = LinkDefaults(10**10, 10**6)


class TcpFlow:
    """Both ends of one connection, with the test as the network between them."""

    def __init__(self, packets, stack="tcp"):
        options = SIMPLE_OPTIONS | {
            "topology": "mesh:2",
            "workload": [create_flow(0, 1, packets)],
            "stack": stack,
        }
        self.simulation = load_packet_engine(
            resolve_scenario(load_scenario(None, options))
        ).simulation
        self.state, self.now_ps = self.simulation.stacks[0].transport, 0
        engine = self.simulation.engine
        start_flow(engine, 0, 0)
        self.address = as_array(engine.connections)[1:].ctypes.data
        self.receiver = SimpleNamespace(address=as_array(engine.receivers)[1:].ctypes.data)

    def __getitem__(self, field):
        return as_array(self.simulation.engine.connections)[field][1]

    def send_all(self):
        packets = []
        while self["ready_ps"] != NEVER:
            packets.append(Packet(sent_ps=self.now_ps))
            window.send_packet(self.state, self, packets[-1], self.now_ps)
        return packets

    def deliver(self, packet):
        self.now_ps += 10**6
        is_first_copy = accept_packet(self.simulation.engine, self.receiver, packet.seq)
        window.receive_packet(self.state, self.receiver, packet, self.now_ps, is_first_copy)
        window.on_ack(self.state, self, packet, self.now_ps)
        return packet.seq


def test_three_later_arrivals_trigger_one_fast_retransmit():
    tcp = TcpFlow(5)
    sent, acks, resent = tcp.send_all(), [], []
    for seq in (0, 2, 3, 4, 1):
        acks.append(tcp.deliver(sent[seq]))
        resent.append([packet.seq for packet in tcp.send_all()])
    assert acks == [1, 1, 1, 1, 5]
    assert resent == [[], [], [], [1], []]


def test_slow_start_doubles_the_window_up_to_the_threshold():
    tcp, sizes = TcpFlow(200, "tcp:initial_window=2,ssthresh=16"), []
    in_flight = tcp.send_all()
    for _ in range(6):
        sizes.append(len(in_flight))
        in_flight = [
            new for packet in in_flight for new in (tcp.deliver(packet), tcp.send_all())[1]
        ]
    assert sizes == [2, 4, 8, 16, 16, 17]


def test_the_timeout_doubles_each_time():
    tcp, waits_ms, sent = TcpFlow(5, "tcp:min_rto=2ms"), [], []
    for _ in range(4):
        sent += [packet.seq for packet in tcp.send_all()]
        waits_ms.append((tcp["deadline_ps"] - tcp.now_ps) / 1e9)
        tcp.now_ps = int(tcp["deadline_ps"])
        as_array(tcp.simulation.engine.connections)["deadline_ps"] = NEVER
        window.on_timeout(tcp.state, tcp, tcp.now_ps)
    assert waits_ms == [2, 4, 8, 16]
    assert len(sent) == len(set(sent)) + 3


def test_long_links_cause_no_timeouts():
    for stack in ("tcp", "rasc-net"):
        assert (
            simulate("mesh:3", create_flow(0, 2, 100), stack=stack, latency="20ms").summary[
                "timeouts"
            ]
            == 0
        )


def test_tcp_agrees_with_htsim_on_the_torus():
    """On another permutation htsim gave a mean of 1,719 us and a p99 of 3,265 us."""
    options = PAPER | {"workload": "permutation:load=0.5,size=1MB", "queue": "100p"}
    fct_ns = rascnet.run(**options, stack="tcp:ssthresh=100").summary["fct_ns"]
    assert fct_ns["mean"] == pytest.approx(1_719_000, rel=0.1)
    assert fct_ns["p99"] == pytest.approx(3_265_000, rel=0.2)


def get_vlb_weights(topology, src, dst):
    routes = Routes(topology)
    weights = build_two_leg_weights(routes, routes.find_edge_routers())
    loads, ends = np.zeros(weights.link_count), np.zeros((2, topology.host_count))
    ends[0, src] = ends[1, dst] = 1
    accumulate_rows(weights.table, ends.ravel(), loads)
    return loads[routes.port_of_link]


def test_link_weights_are_those_of_the_papers_figure_2():
    mesh = build_topology("mesh:2x2", LINKS)
    found = dict(
        zip(
            zip(mesh.link_src, mesh.link_dst, strict=True), get_vlb_weights(mesh, 0, 1), strict=True
        )
    )
    eighths = {
        (0, 1): 6,
        (0, 2): 3,
        (3, 1): 3,
        (2, 3): 2,
        (2, 0): 1,
        (1, 3): 1,
        (1, 0): 0,
        (3, 2): 0,
    }
    assert found == {link: share / 8 for link, share in eighths.items()}


def test_a_lone_vlb_flow_gets_four_thirds_of_a_link_and_loads_links_by_their_weights():
    result = simulate("mesh:2x2", create_flow(0, 1, 12_000), stack="vlb+/maxmin")
    assert get_fcts_us(result) == pytest.approx([9000], rel=0.01)
    expected = 12_000 * 1250 * get_vlb_weights(build_topology("mesh:2x2", LINKS), 0, 1)
    assert result.links["bytes"].to_list() == pytest.approx(expected, abs=200_000)


def test_translated_torus_weights_equal_per_host_weights():
    torus = build_topology("torus:3x2x4", LINKS)
    plain = replace(torus, grid=None)
    for src, dst in ((5, 22), (13, 1)):
        assert np.sort(get_vlb_weights(torus, src, dst)) == pytest.approx(
            np.sort(get_vlb_weights(plain, src, dst))
        )


@pytest.mark.parametrize("spec", ["torus:51x3", "mesh:45"])
def test_adding_and_removing_weights_is_exact(spec):
    routes = Routes(build_topology(spec, LINKS))
    weights = build_two_leg_weights(routes, routes.find_edge_routers())
    loads, amounts = np.zeros(weights.link_count), np.repeat([1.0, 3.0], weights.host_count)
    accumulate_rows(weights.table, amounts, loads)
    assert loads.max() > 16  # Too much to be exact in single precision.
    for row in np.diag(-amounts):
        accumulate_rows(weights.table, row, loads)
    assert not loads.any()


def get_link_shares(topology, flows, stack, until_us=4000):
    """The share of a link that each endless flow gets."""
    options = SIMPLE_OPTIONS | {"topology": topology, "workload": flows, "stack": stack}
    simulation = load_packet_engine(resolve_scenario(load_scenario(None, options))).simulation
    while simulation.advance(until_us * 10**6):
        pass
    return (simulation.get_flow_counts()["delivered_packets"] / until_us).tolist()


def create_two_link_flows(**for_b):
    """A uses links 1 and 2, B link 1, C and D link 2."""
    return [
        create_flow(0, 2, 10**6),
        create_flow(0, 1, 10**6, **for_b),
        create_flow(1, 2, 10**6),
        create_flow(1, 2, 10**6),
    ]


@pytest.mark.parametrize(
    ("options", "for_b", "expected"),
    [
        ("", {}, "1/3 2/3 1/3 1/3"),
        ("", {"demand": "2.5Gbps"}, "1/3 1/4 1/3 1/3"),
        ("", {"weight": 4}, "1/5 4/5 2/5 2/5"),
        (":rounds=1", {}, "1/3 1/3 1/3 1/3"),
        (":headroom=0.25", {}, "1/4 1/2 1/4 1/4"),
    ],
)
def test_rates_are_max_min_fair(options, for_b, expected):
    shares = [float(Fraction(share)) for share in expected.split()]
    assert get_link_shares(
        "mesh:3", create_two_link_flows(**for_b), f"ecmp/maxmin{options}"
    ) == pytest.approx(shares, abs=0.005)


def test_lower_priority_gets_the_residual_capacity():
    flows = [
        create_flow(0, 2, 10**6, demand="3Gbps"),
        create_flow(1, 2, 10**6, priority=1),
        create_flow(1, 2, 10**6, priority=2),
    ]
    assert get_link_shares("mesh:3", flows, "ecmp/maxmin") == pytest.approx(
        [0.3, 0.7, 0], abs=0.005
    )
    assert (
        simulate(
            "mesh:3", create_flow(0, 2, 99), create_flow(1, 2, 99, priority=1), stack="ecmp/maxmin"
        ).summary["finished"]
        == 2
    )


def compute_naive_max_min(weights):
    shares, residual, is_unfrozen = (
        np.zeros(len(weights)),
        np.ones(weights.shape[1]),
        np.ones(len(weights), bool),
    )
    while is_unfrozen.any():
        totals = weights[is_unfrozen].sum(axis=0)
        step = (residual[totals > 0] / totals[totals > 0]).min()
        shares[is_unfrozen] += step
        residual -= step * totals
        is_unfrozen &= ~weights[:, residual < 1e-9].any(axis=1)
    return shares


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("view", ["global", "learned"])
def test_vlb_rates_equal_those_of_naive_water_filling(seed, view):
    rng, mesh = np.random.default_rng(seed), build_topology("mesh:4x3", LINKS)
    pairs = [rng.choice(12, 2, replace=False).tolist() for _ in range(7)]
    expected = 0.9 * compute_naive_max_min(
        np.array([get_vlb_weights(mesh, *pair) for pair in pairs], float)
    )
    flows = [create_flow(*pair, 10**6) for pair in pairs]
    found = get_link_shares("mesh:4x3", flows, f"vlb+/maxmin:view={view},headroom=0.1", 20_000)
    assert found == pytest.approx(expected, rel=0.02)


def test_a_source_knows_only_the_flows_that_passed_through_it():
    flows = [create_flow(0, 2, 2000), create_flow(1, 2, 2000)]
    assert (
        simulate(create_star(3), *flows, stack="ecmp/maxmin:view=learned").summary["drops"] > 1000
    )
    default = simulate(create_star(3), *flows, stack="rasc-net").summary
    assert (default["view"], default["drops"]) == ("global", 0)


def test_the_papers_timeout_keeps_short_flows_in_view_after_they_end():
    short = [create_flow(1 + k % 14, 15, 3, start_us=10 * k) for k in range(300)]
    lease, timeout = (
        simulate(
            "torus:4x4", create_flow(0, 15, 4000), *short, stack=f"rasc-net:forget={how}"
        ).flows["fct_ns"][0]
        for how in ("lease", "timeout")
    )
    assert timeout > 1.3 * lease


def test_maxmin_recovers_from_loss_with_few_acks():
    options = {"topology": "torus:4x4x4", "workload": "permutation:size=1MB", "stack": "rasc-net"}
    lossy = rascnet.run(**options, queue="10p").summary
    assert lossy["drops"] > 0 and lossy["finished"] == 64
    assert lossy["retransmits"] < 1.5 * lossy["drops"]
    clean = rascnet.run(**options)
    data_hops = (clean.flows["mean_hops"] * clean.flows["sent_packets"]).sum()
    assert clean.summary["packet_hops"] < 1.03 * data_hops


def test_vlb_plus_visits_each_intermediate_once_a_round():
    """On a line, a packet from node 0 crosses a link outward if its intermediate lies beyond."""
    links = simulate("mesh:8", create_flow(0, 1, 80), stack="vlb+/udp").links.filter(src=3, dst=4)
    assert links["packets"][0] == 40


def test_vlb_rejects_a_disconnected_fabric():
    with pytest.raises(rascnet.InputError, match="connected"):
        simulate(nx.Graph([(0, 1), (2, 3)]), create_flow(0, 1, 1), stack="vlb/udp")


def test_rasc_net_claims_reproduce():
    runs = {
        stack: rascnet.run(**PAPER, stack=stack).summary
        for stack in ("rasc-net", "ideal-nm", "ideal-m", "tcp")
    }
    p99 = {stack: summary["fct_ns"]["p99"] for stack, summary in runs.items()}
    assert p99["rasc-net"] == pytest.approx(p99["ideal-nm"], rel=0.1)
    assert p99["rasc-net"] < min(p99["ideal-m"], p99["tcp"] / 2)
    assert runs["rasc-net"]["peak_queue_packets"] < 160
    assert runs["rasc-net"]["drops"] == 0
