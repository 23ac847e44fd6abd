"""The engine against a naive loop, and the laws that hold on any fabric."""

import heapq
import math

import networkx as nx
import numpy as np
import pytest
from helpers import create_flow, create_star, simulate

from rascnet.engine.events.event_heap import get_tie_rank
from rascnet.engine.events.sorting import (
    CHUNK_KEYS,
    PACKET_INDEX_MASK,
    make_sort_key,
    merge_chunks,
    sort_chunk,
)
from rascnet.engine.events.timer_kinds import RESERVATION
from rascnet.engine.events.tuning import list_pending_events
from rascnet.engine.flow_records import FINISHED
from rascnet.engine.records import Packet
from rascnet.jit import as_array, to_span, zeros
from rascnet.runtime.rng import hash64, permute_index
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.topology.forwarding_table import select_hashed_port

STACKS = ["tcp", "rasc-net", "ideal-m", "ideal-nm", "vlb/udp", "spray/tcp", "ecmp/maxmin"]
ONE_HEAP = 61  # A bucket this wide never closes, so every event goes through a binary heap.


def draw_scenario(seed, stack, features=(), **columns):
    """A connected multigraph with unequal links, some of no latency, and flows across it."""
    rng = np.random.default_rng(seed)
    nodes = int(rng.integers(3, 12))
    cables = [(node, int(rng.integers(node))) for node in range(1, nodes)]
    cables += [tuple(map(int, rng.choice(nodes, 2, replace=False))) for _ in range(nodes)]
    graph = nx.MultiGraph()
    for a, b in cables:
        rate, latency = rng.choice([1, 10, 10, 43]), rng.choice([0, 1, 100, 100, 30_000])
        graph.add_edge(a, b, rate=f"{rate}Gbps", latency=f"{latency}ns")
    flows = []
    for number in range(25):
        src, dst = map(int, rng.choice(nodes, 2, replace=False))
        row = {"id": number, "src": src, "dst": dst, "bytes": int(10 ** rng.uniform(0, 5.5))}
        row |= {"start_us": int(rng.choice([0, 0, 3, 500]))}
        row |= {"after": int(rng.integers(number)) if number > 20 else None}
        if number % 3 == 0 and not columns:  # Every third flow is a message of one connection.
            row |= {"src": 0, "dst": 2, "connection": "shared"}
        flows.append(row | {name: rng.choice(values).item() for name, values in columns.items()})
    options = {"topology": graph, "workload": flows, "stack": stack, "queue": "8p", "seed": seed}
    return resolve_scenario(load_scenario(None, options | dict(features)))


def run_to_end(resolved, width_bits=None, events=None, step_ps=10**18):
    simulation, until_ps = load_packet_engine(resolved, width_bits=width_bits).simulation, step_ps
    while simulation.foreground_count:
        if not simulation.advance(until_ps, events):
            until_ps += step_ps
    return simulation


def count_used_packet_slots(pool):
    free, index = 0, pool.free_lists[0]
    while index:
        free, index = free + 1, pool.next_slot[index]
    return pool.used_count - 1 - free


def run_and_snapshot(simulation):
    links = simulation.get_link_counts(simulation.now_ps)
    return (
        simulation.now_ps,
        simulation.get_flow_counts().tolist(),
        [np.asarray(counts).tolist() for counts in links],
    )


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("seed", range(4))
def test_results_are_independent_of_bucket_width_and_slicing(stack, seed):
    sharing = {"priority": [0, 1, 2], "weight": [1, 2.5]} if seed % 2 else {}
    resolved = draw_scenario(seed, stack, **sharing)
    expected = run_and_snapshot(run_to_end(resolved, ONE_HEAP))
    for width_bits in (None, 4, 12, 20):
        assert run_and_snapshot(run_to_end(resolved, width_bits)) == expected
    assert run_and_snapshot(run_to_end(resolved, events=7)) == expected
    assert run_and_snapshot(run_to_end(resolved, 17, step_ps=7_777_777)) == expected


@pytest.mark.parametrize("topology", ["torus:4x4x2", "hyperx:3x4"])
@pytest.mark.parametrize("routing", ["ecmp", "dor"])
def test_cached_route_equals_per_hop_routing(topology, routing):
    options = {"topology": topology, "stack": f"{routing}/tcp", "queue": "8p"}
    resolved = resolve_scenario(load_scenario(None, options | {"workload": "all-to-all:size=9kB"}))
    uncached = load_packet_engine(resolved).simulation
    as_array(uncached.engine.stacks)["has_fixed_route"] = False
    while uncached.foreground_count:
        uncached.advance(10**18)
    assert run_and_snapshot(run_to_end(resolved)) == run_and_snapshot(uncached)


FEATURES = {
    "none": {},
    "loss": {"loss": "2%"},
    "pfc": {"pfc": True, "queue": "40p"},
    "buffer": {"buffer": "20kB", "alpha": 2},
    "failures": {"fail": ["random:20%,at=20us,repair=600us", "random:30%,at=5us,rate=2Gbps"]},
}
FEATURE_STACKS = [
    *("flowlet/dctcp", "ecmp/dcqcn", "spray/ndp", "reps/uec", "adaptive/ideal", "ugal/tcp"),
    *("vlb/maxmin:view=broadcast", "spray/maxmin", "ideal-nm"),
]


@pytest.mark.parametrize("stack", FEATURE_STACKS)
@pytest.mark.parametrize("feature", FEATURES)
def test_results_are_independent_of_bucket_width_with_port_features(stack, feature):
    seed = FEATURE_STACKS.index(stack) + 10 * list(FEATURES).index(feature)
    sharing = {"priority": [0, 1, 2], "weight": [1, 2.5]} if seed % 2 else {}
    lossy = {"pfc": False} if feature == "buffer" else {}  # It is too small for PFC's headroom.
    resolved = draw_scenario(seed, stack, FEATURES[feature] | lossy, **sharing)
    reference = run_to_end(resolved, ONE_HEAP)
    assert (reference.flows["state"] == FINISHED).all()
    expected = run_and_snapshot(reference)
    while reference.advance(10**18):
        pass
    assert count_used_packet_slots(reference.engine.calendar.pool) == 0
    if recovery := getattr(reference.stacks[0].transport, "recovery", None):
        assert count_used_packet_slots(recovery.pool) == 0
    assert run_and_snapshot(run_to_end(resolved)) == expected
    assert run_and_snapshot(run_to_end(resolved, 12, events=7)) == expected
    assert run_and_snapshot(run_to_end(resolved, 17, step_ps=77_777_777)) == expected


def simulate_naive_udp(resolved, routes):
    """One sender on each host, FIFO ports, and Python's heap. Return the ends and drops."""
    scenario, topology, table = resolved.scenario, resolved.topology, resolved.flows.table
    rates, latencies = (
        routes.map_links_to_ports(topology.rate_bps),
        routes.map_links_to_ports(topology.latency_ps),
    )
    events, free_ps, mtu = [], {}, scenario.mtu_bytes
    ends, drops = [0] * len(table), [0] * len(table)

    def schedule_event(time_ps, identity, *what):
        heapq.heappush(events, (time_ps, get_tie_rank(identity, time_ps), identity, *what))

    def forward_packet(now_ps, identity, number, node, dst):
        port = select_hashed_port(routes, node, dst, identity)
        sending_ps = math.ceil(mtu * 8 * 10**12 / rates[port])
        departure_ps = max(free_ps.get(port, 0), now_ps) + sending_ps
        if departure_ps - now_ps > scenario.queue_bytes // mtu * sending_ps:
            drops[number] += 1
            return
        free_ps[port] = departure_ps
        schedule_event(
            departure_ps + int(latencies[port]), identity, number, int(routes.peers[port]), dst
        )

    for number, (src, dst, size, start_ps) in enumerate(
        table["src", "dst", "bytes", "start_ps"].rows()
    ):
        for seq in range(size // mtu):
            identity = int(
                np.int64(hash64(hash64(scenario.seed, number), 2 * seq)).astype(np.int32)
            )
            schedule_event(start_ps + seq * 10**6, identity, number, src, dst)
    while events:
        now_ps, _, identity, number, node, dst = heapq.heappop(events)
        if node == dst:
            ends[number] = now_ps
        else:
            forward_packet(now_ps, identity, number, node, dst)
    return ends, drops


@pytest.mark.parametrize("seed", range(5))
def test_the_engine_equals_a_naive_event_loop(seed):
    """Hosts hang off switches, so only packets meet at a port, many at the same instant."""
    rng = np.random.default_rng(seed)
    graph = nx.MultiGraph(nx.random_regular_graph(3, 6, seed))
    nx.set_node_attributes(graph, "switch", "kind")
    graph.add_edges_from((10 + host, host % 6) for host in range(18))
    flows = [
        create_flow(10 + host, 10 + (host + int(rng.integers(1, 18))) % 18, 60, start_us=host % 2)
        for host in range(18)
    ]
    options = {"mtu": "1250B", "header": "0B", "queue": "5p", "stack": "spray/udp", "seed": seed}
    resolved = resolve_scenario(
        load_scenario(None, {"topology": graph, "workload": flows, **options})
    )
    simulation = run_to_end(resolved)
    ends, drops = simulate_naive_udp(resolved, simulation.routes)
    counted = simulation.get_flow_counts()
    assert counted["drops"].tolist() == drops
    assert sum(drops) > 100
    whole = counted["drops"] == 0
    assert counted["finish_ps"][whole].tolist() == np.array(ends)[whole].tolist()


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("seed", range(10, 16))
def test_packets_are_conserved(stack, seed):
    resolved = draw_scenario(seed, stack)
    simulation = run_to_end(resolved)
    while simulation.advance(10**18):
        pass
    flows, links = simulation.get_flow_counts(), simulation.get_link_counts(10**18)
    events = list_pending_events(simulation.engine.calendar)
    assert not np.isin(events["kind"], range(RESERVATION + 1)).any()
    assert not as_array(simulation.engine.connections)["is_allocated"].any()
    assert count_used_packet_slots(simulation.engine.calendar.pool) == len(events)
    assert flows["drops"].sum() == links.drops.sum()
    packets = -(-flows["bytes"] // 1460)
    if "udp" in stack:
        assert (flows["sent_packets"] == flows["delivered_packets"] + flows["drops"]).all()
    else:
        assert (flows["delivered_packets"] == packets).all()
        assert (flows["sent_packets"] == packets + flows["retransmits"]).all()
        assert simulation.delivered_bytes == flows["bytes"].sum()
    if "ideal" in stack:
        assert links.packets.sum() == flows["hop_sum"].sum()


@pytest.mark.parametrize("stack", ["tcp", "vlb/udp"])
@pytest.mark.parametrize("seed", range(20, 24))
@pytest.mark.parametrize("queue_count", [1, None])
def test_scheduled_ports_agree_with_fifo_ones_for_one_class(stack, seed, queue_count):
    resolved = draw_scenario(seed, stack)
    scheduled = load_packet_engine(resolved).simulation
    scheduled.ports.schedule_ports(priority_count=1, min_weight=1, shared_queue_count=queue_count)
    while scheduled.foreground_count:
        scheduled.advance(10**18)
    assert run_and_snapshot(scheduled) == run_and_snapshot(run_to_end(resolved))


def test_ideal_serves_flows_in_round_robin():
    """A short flow is not held up by the backlog of a long one."""
    flows = create_flow(0, 3, 1000), create_flow(1, 3, 1000), create_flow(2, 3, 10, start_us=500)
    assert simulate(create_star(4), *flows, stack="ideal-m").flows["fct_ns"][2] <= 35_000
    assert simulate(create_star(4), *flows, queue="unlimited").flows["fct_ns"][2] > 500_000


def test_memory_is_proportional_to_active_flows():
    flows = {"src": [0] * 50_000, "dst": [1] * 50_000, "bytes": [1] * 50_000}
    options = {"topology": "mesh:2", "workload": flows | {"start_us": range(0, 500_000, 10)}}
    for stack in ("tcp", "rasc-net"):
        simulation = run_to_end(resolve_scenario(load_scenario(None, options | {"stack": stack})))
        assert simulation.engine.connection_pool.used_count < 5
        assert simulation.engine.calendar.pool.used_count < 500


@pytest.mark.parametrize("count", [1, 2, 16, 17, 64, 65, 129, 200, 320, 5000])
def test_bucket_is_sorted_by_time_then_tie_rank(count):
    rng = np.random.default_rng(count)
    packets, order = zeros(Packet, count), zeros(int, count + 2 * CHUNK_KEYS)
    packets["time_ps"] = (count << 20) + (rng.integers(0, 4, count) << 18)
    packets["identity"] = rng.integers(0, 1 << 31, count) >> rng.integers(0, 31, count)
    packets["owner"] = np.arange(count)
    events = packets[["time_ps", "identity", "owner"]].tolist()
    keys = to_span(int, [make_sort_key(*event) for event in events] + [0] * CHUNK_KEYS)[:count]
    for chunk, first in enumerate(reversed(range(0, count, CHUNK_KEYS))):
        sort_chunk(keys[first : first + CHUNK_KEYS], order, chunk)
    merge_chunks(order, count, packets)
    events.sort(key=lambda event: (event[0], get_tie_rank(event[1], event[0]), event[2]))
    assert (order[:count] & PACKET_INDEX_MASK).tolist() == [index for *_, index in events]


@pytest.mark.parametrize("count", [1, 2, 3, 5, 64, 100, 512])
def test_permute_index_is_an_unbiased_permutation(count):
    assert sorted(permute_index(hash64(1, count), index, count) for index in range(count)) == list(
        range(count)
    )
    firsts = [permute_index(hash64(2, key), 0, count) for key in range(40 * count)]
    assert np.bincount(firsts, minlength=count) == pytest.approx(40, abs=32)  # 5 sigma
