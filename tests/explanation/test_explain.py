"""`rascnet explain`: closed forms for each cause, conservation, and irreproducible runs."""

from pathlib import Path

import polars as pl
import pytest
from helpers import (
    PACKET_BYTES,
    SIMPLE_OPTIONS,
    assert_rejected,
    cli,
    cli_json,
    create_flow,
    simulate,
)

import rascnet
from rascnet.explanation.findings import CAUSES
from rascnet.tasks.analysis import message_log

TORUS, TREE = {"topology": "torus:4x4"}, {"topology": "fat-tree:k=4"}


def get_causes_us(result, **options):
    """Return the non-zero causes of the slowest flow of `result`."""
    flow = rascnet.explain(result, **options).summary["flows"][0]
    return {cause: time_ns / 1000 for cause, time_ns in flow["causes_ns"].items() if time_ns}


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_idle_path_has_only_serialisation_and_propagation(rate_gbps, engine):
    result = simulate("mesh:4", create_flow(0, 3, 10), link=f"{rate_gbps}Gbps", engine=engine)
    expected = {"serialisation": 12 * 10 / rate_gbps, "propagation": 3}
    assert get_causes_us(result) == pytest.approx(expected, abs=0.003)


def test_cut_through_serialises_once_and_node_latency_is_propagation():
    options = {"switching": "cut-through", "switch_latency": "2us", "nic_latency": "5us"}
    result = simulate("star:2", create_flow(0, 1, 10), **options)
    assert get_causes_us(result) == {"serialisation": 10, "propagation": 2 + 2 + 10}


def test_link_that_is_slowed_behind_a_packet_does_not_delay_it():
    result = simulate("mesh:2", create_flow(0, 1, 1), fail="link:0-1,at=1.5us,rate=1Gbps")
    assert get_causes_us(result) == {"serialisation": 1, "propagation": 1}


def test_queueing_and_bytes_are_attributed_to_the_shared_link():
    flows = create_flow(1, 0, 30, **{"class": "a"}), create_flow(2, 0, 10, **{"class": "b"})
    summary = rascnet.explain(simulate("star:3", *flows)).summary
    link, flow = summary["links"][0], summary["flows"][0]
    assert (link["src"], link["dst"]) == (3, 0)
    shares = [(each["class"], each["bytes"], each["share"]) for each in link["classes"]]
    assert shares == [("a", 30 * PACKET_BYTES, 0.75), ("b", 10 * PACKET_BYTES, 0.25)]
    assert flow["causes_ns"]["queueing"] == flow["links"][0]["queueing_ns"] == 10_000
    assert (flow["id"], flow["links"][0]["src"]) == ("0", 3)


def test_nic_sharing_is_separate_from_pacing():
    shared = simulate("star:3", create_flow(0, 1, 20), create_flow(0, 2, 5))
    assert get_causes_us(shared) == {"serialisation": 21, "propagation": 2, "nic_sharing": 5}
    paced = simulate("star:3", create_flow(0, 1, 11), stack="ecmp/udp:rate=2Gbps")
    assert get_causes_us(paced) == {"serialisation": 12, "propagation": 2, "congestion_control": 40}


def test_waits_for_a_connection_and_for_a_dependency():
    first = create_flow(0, 1, 10, id="a", connection="c", after=None)
    queued = simulate("star:2", first, create_flow(0, 1, 1, id="b", connection="c"))
    causes = get_causes_us(queued)
    assert causes["earlier_messages"] + causes.get("nic_sharing", 0) == 10
    dependent = simulate("star:2", first, create_flow(1, 0, 20, id="b", after="a"))
    assert rascnet.explain(dependent).summary["flows"][0]["dependency_wait_ns"] == 13_000


def test_lost_packet_costs_one_timeout():
    failure = "link:0-2,at=0.1us,repair=20us,delay=1s"
    flow = create_flow(0, 1, 1, start_us=1)
    result = simulate("star:2", flow, stack="tcp:min_rto=500us", fail=failure)
    causes = get_causes_us(result)
    assert causes.keys() == {"timeouts", "serialisation", "propagation"}
    assert causes["timeouts"] == pytest.approx(result.summary["fct_ns"]["max"] / 1000, abs=6)


@pytest.mark.parametrize("options", [{"pfc": True, "queue": "10p"}, {"credits": True}], ids=str)
def test_backpressure_is_reported_as_pauses(options):
    result = simulate("star:5", *(create_flow(src, 0, 500) for src in range(1, 5)), **options)
    causes = get_causes_us(result)
    assert causes["pauses"] + causes["queueing"] == pytest.approx(1500, abs=5)
    assert causes["queueing"] < 60


def test_operation_has_two_trips_and_its_device_time():
    workload = "memory:clients=0,servers=1,operations=5,outstanding=1,service=7us,reads=1"
    options = {"topology": "star:2", "stack": "ecmp/udp", "latency": "1us", "workload": workload}
    rascnet.run(**options, out="run", plot=False)
    expected = {"serialisation": 2 * (64 + 104) * 0.0008, "propagation": 4, "device": 7}
    assert get_causes_us("run") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        TORUS | {"workload": "permutation:size=200kB", "threads": 2},
        TORUS | {"workload": "permutation:size=200kB", "engine": "fluid"},
        TORUS | {"workload": "nvme-of:operations=30", "stack": "tcp", "loss": "1%"},
        TREE | {"workload": "incast:size=100kB", "stack": "spray/ndp"},
        TREE | {"workload": "all-reduce:size=100kB", "stack": "ecmp/dcqcn"},
        TREE | {"workload": "incast:size=100kB", "stack": "tcp", "engine": "fluid"},
    ],
    ids=str,
)
def test_causes_sum_to_the_fct_and_flows_to_the_link(options, monkeypatch):
    result = rascnet.run(**options)
    summary = rascnet.explain(result).summary
    assert summary["reproduced"] and len(summary["flows"]) == len(summary["links"]) == 5
    for flow in summary["flows"]:
        assert tuple(flow["causes_ns"]) == CAUSES and min(flow["causes_ns"].values()) >= 0
        assert sum(flow["causes_ns"].values()) == pytest.approx(flow["fct_ns"])
        assert flow["kind"] == "operation" or flow["causes_ns"]["reordering"] == 0
    for link in summary["links"]:
        attributed = sum(each["bytes"] for each in link["classes"])
        assert attributed == pytest.approx(link["bytes"], rel=0.005)
    monkeypatch.setattr("rascnet.explanation.packet_rerun._BATCH_RECORDS", 50)
    assert rascnet.explain(result).summary == summary


@pytest.mark.parametrize("engine", ["packet", "fluid"])
@pytest.mark.parametrize("max_logged_messages", [50, 4])
def test_task_graph_is_explained_with_or_without_a_row_per_message(
    engine, max_logged_messages, monkeypatch
):
    monkeypatch.setattr(message_log, "MAX_LOGGED_MESSAGES", max_logged_messages)
    monkeypatch.setattr(message_log, "SAMPLE_SIZE", 3)
    builder = rascnet.TaskGraphBuilder(2)
    for _ in range(6):
        builder.add_send(0, 1, PACKET_BYTES, after=builder.add_compute(0, "10us"))
        builder.add_receive(1, 0)
    result = rascnet.run(**SIMPLE_OPTIONS, topology="star:2", workload=builder, engine=engine)
    summary = rascnet.explain(result).summary
    assert summary["jobs"][0]["critical_compute_ns"] == 60_000
    assert summary["links"][0]["classes"][0]["bytes"] == 6 * PACKET_BYTES
    assert summary["flows"][0]["dependency_wait_ns"] % 10_000 == 0
    assert get_causes_us(result) == pytest.approx({"serialisation": 2, "propagation": 2}, abs=0.01)


def test_long_flow_is_sampled_without_losing_its_critical_packet():
    result = simulate("star:3", create_flow(1, 0, 50_000), create_flow(2, 0, 9), queue="unlimited")
    flow = rascnet.explain(result, flows=1).summary["flows"][0]
    assert flow["causes_ns"]["queueing"] == 9000
    assert flow["links"][0]["mean_wait_ns"] == pytest.approx(9000, rel=0.01)
    assert flow["links"][0]["packets"] == pytest.approx(50_000, rel=0.03)


def test_notebook_views_show_the_largest_cause():
    explanation = rascnet.explain(simulate("star:3", create_flow(0, 1, 20), create_flow(0, 2, 5)))
    assert "serialisation 21 us (75%)" in repr(explanation)
    assert explanation.get_frames()["flows"]["nic_sharing_ns"][0] == 5000
    assert explanation.plot().axes[0].patches[0].get_width() == 75


def test_only_the_measuring_window_is_attributed():
    flows = create_flow(0, 1, 50, id="early"), create_flow(0, 1, 10, id="late", start_us=100)
    link = rascnet.explain(simulate("star:2", *flows, warmup="90us")).summary["links"][0]
    assert [flow["id"] for flow in link["flows"]] == ["late"]


def test_command_reads_a_directory_and_detects_a_different_result():
    flows = create_flow(1, 0, 30), create_flow(2, 0, 1, start_us=5)
    simulate("star:3", *flows, out="run", plot=False)
    assert "time: serialisation 31 us" in cli("explain", "run").stdout
    assert cli_json("explain", "run", "--rank", "slowdown")["flows"][0]["id"] == "1"
    assert "causes_ns" not in cli_json("explain", "run", "--no-rerun")["flows"][0]
    assert 'no class is called "x"' in assert_rejected("explain", "run", "--class", "x")
    table = pl.read_csv("run/flows.csv")
    table.with_columns(pl.col("fct_ns") + 1).write_csv("run/flows.csv")
    summary = cli_json("explain", "run")
    assert not summary["reproduced"] and "a different flows.csv" in summary["notes"][0]


def test_saved_plugin_runs_only_if_the_user_names_it():
    Path("plugin.py").write_text("")
    simulate("star:2", create_flow(0, 1, 1), plugin="plugin.py", out="run", plot=False)
    assert "only if you name it" in assert_rejected("explain", "run")
    assert cli_json("explain", "run", "--plugin", "plugin.py")["reproduced"]


@pytest.mark.parametrize("name", ["clients", "dcqcn", "fluid"])
def test_result_saved_in_format_1_is_explained(name):
    summary = cli_json("explain", Path(__file__).parents[1] / "data/format1" / name)
    assert summary["links"] and summary["flows"]


def test_trace_of_the_slowest_flow_equals_the_trace_by_id():
    flows = create_flow(0, 1, 2), create_flow(2, 3, 9), create_flow(1, 0, 3)
    slowest, by_id = (simulate("star:4", *flows, trace=f"flow={each}") for each in ("slowest", 1))
    assert slowest.samples["trace"].equals(by_id.samples["trace"])
    assert slowest.scenario.trace == "flow=slowest"
