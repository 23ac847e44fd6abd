"""Results are the same for every number of threads and partitions."""

import functools

import networkx as nx
import numpy as np
import pytest
from helpers import create_flow

import rascnet
from rascnet import cores
from rascnet.results.run import run_scenario
from rascnet.scenario import runner
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario

STACKS = [
    *("tcp", "rasc-net", "vlb/udp", "flowlet/dctcp", "ecmp/dcqcn", "spray/ndp", "reps/uec"),
    *("ugal/tcp", "adaptive/uec", "ecmp/roce", "spray/maxmin:view=learned"),
]
FURTHER_STACKS = ["plb/uec:rehash_rounds=2", "reps/rccc", "ecmp/hpcc", "ecmp/timely", "ecmp/swift"]
FEATURES = [
    {"loss": "1%"},
    {"pfc": True, "queue": "40p"},
    {"buffer": "40kB", "alpha": 2, "pfc": False},
    {"fail": ["random:20%,at=20us,repair=300us,delay=5us", "random:30%,at=5us,rate=2Gbps"]},
    {"fail": ["node:1,at=15us,delay=3us"]},
    {"fairness": "class"},
    {"switching": "cut-through", "switch_latency": "30ns", "nic_latency": "100ns"},
    {"credits": True},
    {"credits": True, "vc_buffer": "2kB", "credit_delay": "5ns", "vc_allocation": "2ns"},
    {"sample": "7us"},
    {"trace": "flow=3,rows=300"},
    {"until": "41us"},
    {"warmup": "2us", "measure": "30us"},
]
WORKLOADS = [
    "memory:operations=40,outstanding=3",
    "storage:size=20kB,operations=5",
    "all-reduce:size=60kB",
    "poisson:size=4kB,load=0.05,duration=50us",
    "permutation:size=2MB,background=true,repeat=1",
]
VARYING_KEYS = ("threads", "partitions", "engine_seconds", "topology")


def draw_options(seed):
    """A connected multigraph with unequal links, and a random mix of traffic and features."""
    rng = np.random.default_rng(seed)
    node_count, graph = int(rng.integers(8, 14)), nx.MultiGraph()
    cables = [(node, int(rng.integers(node))) for node in range(1, node_count)]
    cables += [rng.choice(node_count, 2, replace=False).tolist() for _ in range(node_count)]
    for first, second in cables:
        rate, latency = rng.choice([10, 10, 43, 100, 800]), rng.choice([7, 100, 100, 2000])
        graph.add_edge(
            first, second, rate=f"{rate}Gbps", latency=f"{max(latency, seed % 3 * 200)}ns"
        )
    flows, is_shared = [], rng.random() < 0.5
    for index in range(30):
        src, dst = rng.choice(node_count, 2, replace=False).tolist()
        flow = {"id": index, "src": src, "dst": dst, "bytes": int(10 ** rng.uniform(0, 5.5))}
        flow |= {"start_us": int(rng.choice([0, 0, 3, 25]))}
        if index % 4 == 0:
            flow |= {"src": 0, "dst": 2, "connection": "shared"}
        elif is_shared:
            flow |= {"priority": int(rng.integers(3)), "weight": rng.choice([1, 2.5]).item()}
        if index > 20 and flows[index - 20]["dst"] != dst and index % 4:
            flow |= {"after": index - 20, "src": flows[index - 20]["dst"]}
        flows.append(flow)
    extras = [str(each) for each in rng.choice(WORKLOADS, 2, replace=False)]
    options = {"topology": graph, "workload": [flows, *extras], "seed": seed}
    options |= {"stack": STACKS[seed % len(STACKS)], "queue": "8p"}
    for index in rng.choice(len(FEATURES), rng.integers(4), replace=False):
        options |= FEATURES[index]
    if "credits" in options:
        options["buffer"] = None
    if "buffer" in options:
        options["pfc"] = False
    return options


def run_with_layout(options, thread_count, partition_count, monkeypatch):
    load = functools.partial(load_packet_engine, partition_count=partition_count)
    monkeypatch.setattr(runner, "load_packet_engine", load)
    return run_scenario(resolve_scenario(load_scenario(None, options | {"threads": thread_count})))


def serialise_result(result):
    tables = {"flows": result.flows, "links": result.links, **result.samples}
    summary = {key: value for key, value in result.summary.items() if key not in VARYING_KEYS}
    return summary | {name: table.write_csv() for name, table in tables.items()}


@pytest.mark.parametrize(
    ("seed", "overrides"),
    [(seed, {}) for seed in (*range(22), 131, 194)]
    + [(seed, {"stack": stack}) for seed, stack in enumerate(2 * FURTHER_STACKS)],
)
def test_results_are_independent_of_threads_and_partitions(seed, overrides, monkeypatch):
    options = draw_options(seed) | overrides
    expected = serialise_result(run_with_layout(options, 1, 1, monkeypatch))
    for thread_count, partition_count in ((1, 2 + seed % 7), (2, 2), (3, 5), (8, 13)):
        result = run_with_layout(options, thread_count, partition_count, monkeypatch)
        assert serialise_result(result) == expected
        if not result.summary["single_partition_reason"]:
            assert min(thread_count, 4) <= result.summary["threads"] <= thread_count
            assert result.summary["partitions"] > 1


LARGE_RUN = {"topology": "fat-tree:k=8", "link": "400Gbps", "latency": "1us", "stack": "ecmp/roce"}


def summarise_layout(**options):
    resolved = resolve_scenario(load_scenario(None, options))
    return load_packet_engine(resolved).simulation.summarise_layout()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stack": "ideal-m"}, "ideal"),
        ({"stack": "rasc-net:view=global"}, "global view"),
        ({"latency": "0ns"}, "no latency"),
        ({"workload": [create_flow(0, 1, 1, id=0), create_flow(2, 3, 1, id=1, after=0)]}, "host"),
    ],
)
def test_an_instantaneous_model_has_one_partition_and_a_reason(options, reason):
    layout = summarise_layout(topology="torus:4x4", threads=4, **options)
    assert layout[:2] == (1, 1)
    assert reason in layout.merge_reason


def test_auto_uses_the_available_cores_only_where_they_pay():
    summarise = functools.partial(summarise_layout, **LARGE_RUN | {"topology": "fat-tree:k=16"})
    with_cores = functools.partial(cores.call_with_core_share, 3)
    assert with_cores(summarise).thread_count == 3
    assert cores.call_with_core_share(1, summarise).thread_count == 1
    assert with_cores(lambda: summarise(latency="1ns")).thread_count == 1
    assert with_cores(lambda: summarise(workload="permutation:size=9kB")).thread_count == 1


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}),
        (
            "4:cpu:/job",
            {"cpu/job/cpu.cfs_quota_us": "150000", "cpu/job/cpu.cfs_period_us": "50000"},
        ),
    ],
)
def test_a_cgroup_quota_limits_the_cores(group, files, tmp_path, monkeypatch):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64))
    assert cores.count_usable_cores() == 3


PLUGIN = """
from rascnet.engine.records import Connection, Packet
from rascnet.jit import Span, Struct, kernel
from rascnet.routing.base import ROUTINGS, Routing

class Counters(Struct):
    total: int
    per_connection: Span[int]

@kernel
def route_packet(counters: Counters, connection: Connection, packet: Packet) -> None:
    counters.{counter} = 1 + counters.{counter} * (connection.sent > 0)
    packet.label = counters.{counter}

@ROUTINGS.add("counting")
class Counting(Routing):
    def install(self, stack, engine):
        stack.routing, stack.route = Counters(), route_packet
        engine.connection_pool.attach(stack.routing, "per_connection")
"""


@pytest.mark.parametrize(
    ("counter", "expected_threads"), [("per_connection[connection.slot]", 3), ("total", 1)]
)
def test_a_plugin_is_partitioned_unless_it_shares_state(counter, expected_threads, tmp_path):
    (tmp_path / "counting.py").write_text(PLUGIN.format(counter=counter))
    options = {"topology": "torus:4x4", "stack": "counting/uec", "plugin": tmp_path / "counting.py"}
    serial, threaded = (
        rascnet.run(workload="all-to-all:size=9kB", threads=count, **options) for count in (1, 3)
    )
    assert threaded.summary["threads"] == expected_threads
    assert threaded.flows.equals(serial.flows)


def test_pools_grow_and_ctrl_c_stops_all_threads():
    def interrupt_halfway(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    options = LARGE_RUN | {"workload": "all-to-all:size=9kB", "threads": 3}
    summary = run_scenario(
        resolve_scenario(load_scenario(None, options)), interrupt_halfway
    ).summary
    assert (summary["cause"], summary["threads"]) == ("interrupted", 3)
    assert summary["finished"] + summary["unfinished"] == 128 * 127
    assert summary["unfinished"] > 0
