"""The executor's timing, on both engines: a naive scheduler and closed forms."""

import networkx as nx
import pytest
from helpers import create_star
from task_graphs import NaiveScheduler, build_workload, draw_tasks

import rascnet
from rascnet import InputError, TaskGraphBuilder

BYTE_PER_NS = {"link": "8Gbps", "latency": "1us", "mtu": "500B", "header": "0B"}
STACKS = {"packet": "ecmp/udp", "fluid": "ecmp/maxmin:headroom=0"}
ENGINES = pytest.mark.parametrize("engine", STACKS)


def run_tasks(workload, engine="packet", topology=None, **options):
    options = BYTE_PER_NS | {"engine": engine, "stack": STACKS[engine]} | options
    return rascnet.run(topology=topology or create_star(4), workload=workload, **options)


def get_times(result, column):
    return dict(result.operations["name", column].rows())


@ENGINES
@pytest.mark.parametrize("seed", range(3, 13))
def test_random_graphs_match_a_naive_scheduler(engine, seed):
    tasks, eager_bytes = draw_tasks(seed, 4), 500 if seed % 2 else 10_000
    expected = NaiveScheduler(tasks, 1000, eager_bytes)
    workload = build_workload(tasks, 4, eager=eager_bytes)

    if len(expected.finish) < len(tasks):
        with pytest.raises(InputError, match=r"deadlock.* rank \d waits"):
            run_tasks(workload, engine, nx.complete_graph(4))
        return
    result = run_tasks(workload, engine, nx.complete_graph(4))

    for column, times in (("start_ns", expected.start), ("finish_ns", expected.finish)):
        assert get_times(result, column) == {str(index): time for index, time in times.items()}
    assert result.summary["completion_ns"] == max(expected.finish.values())
    path = result.critical_path
    assert [0, *path["finish_ns"]] == [*path["start_ns"], max(expected.finish.values())]


@ENGINES
@pytest.mark.parametrize(("post_ns", "completion_ns"), [(0, 2002), (50_000, 51_000)])
def test_rendezvous_send_waits_for_its_first_byte_and_its_receive(engine, post_ns, completion_ns):
    graph = TaskGraphBuilder(2, eager="1kB")
    graph.add_send(0, 1, "20kB", name="send")
    graph.add_receive(1, 0, after=graph.add_compute(1, f"{post_ns}ns"))

    result = run_tasks(graph, engine)

    assert get_times(result, "finish_ns")["send"] == completion_ns


@ENGINES
@pytest.mark.parametrize("rate_gbps", [10, 800])
def test_overlapped_compute_hides_communication(engine, rate_gbps):
    graph = TaskGraphBuilder(4, repeat=3, start="7us")
    for rank in range(4):
        forward = graph.add_compute(rank, "10us")
        graph.add_compute(rank, "4us", after=forward)
        graph.add_collective(rank, "all-reduce", "40kB", after=forward)

    result = run_tasks(graph, engine, link=f"{rate_gbps}Gbps")

    ring_ns = 6 * ((10_000 + 500) * 8 / rate_gbps + 2000)
    entry = result.summary["classes"]["tasks"]
    assert entry["iteration_ns"] == pytest.approx(10_000 + ring_ns)
    assert entry["bus_bandwidth_gbps"] == pytest.approx(40_000 * 1.5 * 8 / ring_ns)
    assert entry["critical_compute_ns"] == 10_000
    assert result.summary["completion_ns"] == pytest.approx(3 * entry["iteration_ns"])
    assert result.summary["finished"] == len(result.flows) == 3 * 4 * 6
    finish_ns, exposed_ns = 7000 + 3 * (10_000 + ring_ns), 3 * (ring_ns - 4000)
    assert result.ranks.rows() == [
        pytest.approx(("tasks", rank, rank, finish_ns, 42_000, exposed_ns)) for rank in range(4)
    ]


@ENGINES
def test_critical_path_of_a_collective_leads_to_its_last_member(engine):
    graph = TaskGraphBuilder(4)
    for rank in range(4):
        compute = graph.add_compute(rank, "90us" if rank == 2 else "1us", name="compute")
        graph.add_collective(rank, "all-gather", "4kB", after=compute)

    result = run_tasks(graph, engine)

    assert result.critical_path["rank", "kind", "start_ns", "finish_ns"].rows() == [
        (2, "compute", 0, 90_000),
        (2, "all-gather", 90_000, 90_000 + 3 * 3500),
    ]


@ENGINES
def test_messages_of_later_rounds_wait_for_a_slow_member(engine):
    graph = TaskGraphBuilder(3, repeat=20, algorithm="direct")
    for rank in range(3):
        compute = graph.add_compute(rank, "50us" if rank == 1 else "0us")
        graph.add_collective(rank, "scatter", "3kB", root=0, after=compute)
    graph.add_send(0, 1, 100)
    graph.add_receive(1, None, tag=None)

    result = run_tasks(graph, engine)

    assert result.summary["finished"] == 20 * 3
    assert result.summary["completion_ns"] == 20 * 50_000
    assert result.ranks["finish_ns"][0] == 20 * 2100


@ENGINES
def test_graph_without_messages_has_a_completion_time(engine):
    graph = TaskGraphBuilder(3)
    for _ in range(3000):
        graph.add_compute(1, "1s")

    result = run_tasks(graph, engine)

    assert result.summary["completion_ns"] == 3000e9
    assert result.ranks["finish_ns"].to_list() == [0, 3000e9, 0]


def test_fluid_iteration_time_is_close_to_that_of_maxmin():
    options = {"topology": "fat-tree:k=4", "link": "400Gbps", "stack": "spray/maxmin"}
    options |= {"workload": "training:tp=2,pp=2,dp=4,layers=2,vocabulary=0", "mtu": "9000B"}

    fluid, packet = (
        rascnet.run(**options, engine=engine).summary for engine in ("fluid", "packet")
    )

    assert fluid["completion_ns"] == pytest.approx(packet["completion_ns"], rel=0.05)


@ENGINES
def test_flow_starts_a_delay_after_its_predecessors(engine):
    flows = [
        {"id": "a", "src": 0, "dst": 1, "bytes": 500, "delay": "2us"},
        {"id": "b", "src": 1, "dst": 2, "bytes": 500, "after": "a", "delay": "10us"},
        {"id": "c", "src": 1, "dst": 3, "bytes": 500, "after": "a", "delay": "1us", "start": "9us"},
    ]

    result = run_tasks(flows, engine)

    assert result.flows["start_ns"].to_list() == [2000, 15_000, 9000]
    assert result.flows["delay_ns"].to_list() == [2000, 10_000, 1000]
