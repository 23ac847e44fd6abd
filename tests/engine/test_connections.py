"""Messages of a persistent connection are pipelined in order, and keep its window and path."""

import random

import polars as pl
import pytest
import simpy
from helpers import NS_PER_US, SIMPLE_OPTIONS, create_flow, get_fcts_us, simulate

import rascnet
from rascnet.engine.records import MAX_SEQ
from rascnet.jit import as_array
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario

STACKS = ["tcp", "ecmp/dctcp", "ecmp/dcqcn", "ecmp/roce", "spray/ndp", "reps/uec", "rasc-net"]
STACKS += ["ideal-m", "ideal-nm"]
FAT_TREE = {"topology": "fat-tree:k=4", "link": "100Gbps", "latency": "1us"}


@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_messages_are_sent_in_order_without_gaps(engine):
    flows = [create_flow(0, 1, 10, connection="a") for _ in range(3)]
    assert get_fcts_us(simulate("mesh:2", *flows, engine=engine)) == [11, 21, 31]


def test_connection_name_is_scoped_by_source_and_destination():
    flows = (
        create_flow(0, 1, 10, connection="a"),
        create_flow(1, 0, 10, connection="a"),
        create_flow(1, 2, 10, connection="a"),
    )
    assert get_fcts_us(simulate("mesh:3", *flows)) == [11, 11, 11]


def test_connection_name_is_scoped_by_workload():
    rows = pl.DataFrame([create_flow(0, 1, 10, connection="a")])
    result = rascnet.run(**SIMPLE_OPTIONS, topology="mesh:2", workload=[rows, rows])
    assert get_fcts_us(result) == [20, 21]


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("loss", [None, "2%"])
def test_each_message_accounts_for_its_own_packets(stack, loss):
    rng = random.Random(stack)
    flows = [
        {
            "src": src,
            "dst": 5,
            "bytes": int(10 ** rng.uniform(0, 5)),
            "connection": "a",
            "start_us": start_us,
        }
        for start_us in sorted(rng.choices([0, 0, 40, 3000], k=60))
        for src in (0, 10)
    ]

    result = rascnet.run(topology="torus:4x4", stack=stack, workload=flows, loss=loss)

    table = result.flows.with_columns(end_ns=pl.col("start_ns") + pl.col("fct_ns"))
    assert (table["sent_packets"] - table["retransmits"]).equals((table["bytes"] + 1459) // 1460)
    assert table["drops"].sum() == result.links["drops"].sum()
    for _, messages in table.group_by("src"):
        assert messages["end_ns"].round(3).is_sorted()


def test_loss_under_udp_leaves_only_its_own_message_unfinished():
    flows = [create_flow(0, 1, 1, connection="a") for _ in range(2000)]
    table = simulate("mesh:2", *flows, loss="10%").flows
    assert ((table["status"] == "finished") == (table["drops"] == 0)).all()
    assert table["drops"].sum() == pytest.approx(200, abs=54)  # 4 sigma


def test_one_retransmission_delivers_thousands_of_messages():
    flows = [create_flow(0, 1, 1, connection="a", id=index) for index in range(5000)]
    flows += [create_flow(1, 0, 1, after=index, id=5000 + index) for index in range(5000)]
    summary = simulate("mesh:2", *flows, stack="ideal-m", loss="0.1%").summary
    assert summary["drops"] > 0
    assert summary["finished"] == 10_000


def test_later_message_keeps_the_congestion_window():
    def get_second_fct_ns(connection):
        flows = [
            {"src": 0, "dst": 15, "bytes": 10**6, "start_us": start_us, "connection": connection}
            for start_us in (0, 500)
        ]
        table = rascnet.run(**FAT_TREE, stack="tcp", workload=flows).flows
        return table["slowdown"][1]

    assert get_second_fct_ns("a") == pytest.approx(1)
    assert get_second_fct_ns(None) > 1.3


@pytest.mark.parametrize(
    ("stack", "engine"), [("ecmp/roce", "packet"), ("tcp", "packet"), ("tcp", "fluid")]
)
def test_ring_edge_of_a_collective_keeps_one_path(stack, engine):
    options = {"topology": "leaf-spine:leaves=2,spines=8,hosts=1", "stack": stack, "engine": engine}
    links = rascnet.run(**options, workload="all-reduce:size=100kB,repeat=50").links
    assert len(links.filter(pl.col("src") == 2, pl.col("dst") > 3, pl.col("bytes") > 10**6)) == 1


def test_storage_traffic_is_congestion_controlled():
    workload = "storage:servers=0,size=128KiB,reads=0,bandwidth=100GB/s,operations=100"
    tcp, dctcp, udp = (
        rascnet.run(topology="star:16", link="100Gbps", stack=stack, workload=workload).summary[
            "classes"
        ]["storage"]
        for stack in ("tcp", "ecmp/dctcp", "ecmp/udp")
    )
    assert tcp["finished"] == udp["finished"] == 1500
    assert dctcp["drops"] < tcp["drops"] < udp["drops"] / 5


@pytest.mark.parametrize(("size", "is_datagram"), [("64B", True), ("4KiB", False)])
def test_summary_says_when_operations_are_datagrams(size, is_datagram):
    result = rascnet.run(
        topology="star:2", stack="tcp", workload=f"memory:size={size},operations=5"
    )
    assert any("datagrams" in note for note in result.summary["notes"]) == is_datagram


def test_htsim_messages_are_pipelined(tmp_path):
    lines = [f"0->15 id 1 msg {number} start 0 size 4086" for number in range(1, 11)]
    (tmp_path / "a.cm").write_text("\n".join(["Nodes 16", "Connections 10", *lines]))
    options = {"mtu": "4150B", "header": "64B", "stack": "reps/uec", "workload": "a.cm"}
    assert rascnet.run(**FAT_TREE, **options).summary["completion_ns"] == 6 * 1332 + 9 * 332


@pytest.mark.parametrize(
    ("stack", "engine"), [("spray/ndp", "packet"), ("ecmp/roce", "packet"), ("tcp", "fluid")]
)
@pytest.mark.parametrize(("trigger", "ack_count"), [("send_done", 19), ("recv_done", 0)])
def test_send_done_trigger_fires_at_the_last_ack(tmp_path, stack, engine, trigger, ack_count):
    starts = ["start 0", *(f"trigger {number}" for number in range(1, 20))]
    lines = [
        f"0->15 id {n} {start} size 1000 {trigger}_trigger {n}" for n, start in enumerate(starts, 1)
    ]
    lines += [f"trigger oneshot id {number}" for number in range(1, 21)]
    (tmp_path / "a.cm").write_text("\n".join(["Nodes 16", "Connections 20", "Triggers 20", *lines]))
    options = FAT_TREE | {"stack": stack, "engine": engine}

    result = rascnet.run(**options, workload="a.cm", out="saved", no_plot=True)

    expected_ns = 20 * 6 * (1000 + 83.2) + ack_count * 6 * (1000 + 5.12)
    assert result.summary["completion_ns"] == pytest.approx(expected_ns)
    exported = rascnet.Result.load("saved").flows.with_columns(start_ns=0)
    assert rascnet.run(**options, workload=exported).summary["completion_ns"] == pytest.approx(
        expected_ns
    )


def test_htsim_matrix_for_another_host_count_gets_a_note(tmp_path):
    (tmp_path / "a.cm").write_text("Nodes 2\nConnections 1\n0->1 start 0 size 9\n")
    (note,) = rascnet.run(topology="star:4", workload="a.cm").summary["notes"]
    assert "2 nodes" in note and "4 hosts" in note


def test_flows_of_one_connection_must_agree_on_priority():
    flows = create_flow(0, 1, 1, connection="a"), create_flow(0, 1, 1, connection="a", priority=1)
    with pytest.raises(rascnet.InputError, match=r'flow 1: its priority .* connection "a"'):
        simulate("mesh:2", *flows)


def test_connection_names_survive_saving():
    result = simulate("mesh:2", create_flow(0, 1, 1, connection="007"), out="saved", no_plot=True)
    assert rascnet.Result.load("saved").flows.equals(result.flows)
    assert result.flows["connection"].to_list() == ["007"]


def test_failure_ends_every_message_of_a_connection():
    flows = [create_flow(0, 1, 10, connection="a", start_us=index) for index in range(3000)]
    summary = simulate("mesh:2", *flows, stack="tcp", fail="link:0-1,at=55us").summary
    assert (summary["finished"], summary["failed"], summary["partial"]) == (5, 2995, False)


def test_fabric_transfers_share_a_named_connection():
    env = simpy.Environment()
    fabric = rascnet.Fabric(env, topology="mesh:2", **SIMPLE_OPTIONS)
    events = [fabric.transfer(0, 1, "10p", connection="a") for _ in range(3)]
    with pytest.raises(rascnet.InputError, match='connection "a"'):
        fabric.transfer(0, 1, "10p", connection="a", weight=2)
    env.run()
    assert [event.value / NS_PER_US for event in events] == [11, 21, 31]
    assert fabric.result().flows["connection"].to_list() == ["a"] * 3


def test_fabric_reads_keep_the_congestion_window():
    env = simpy.Environment()
    fabric = rascnet.Fabric(env, **FAT_TREE, stack="tcp")
    first_ns, second_ns = (env.run(fabric.read(0, 15, "1MB")) for _ in range(2))
    assert second_ns == pytest.approx(fabric.result().flows["ideal_ns"][1], rel=0.001)
    assert first_ns > 1.3 * second_ns


def test_connection_is_replaced_before_sequence_numbers_overflow():
    flows = [create_flow(0, 1, packets, connection="a") for packets in (MAX_SEQ - 5, 10)]
    options = SIMPLE_OPTIONS | {"topology": "mesh:2", "workload": flows}
    simulation = load_packet_engine(resolve_scenario(load_scenario(None, options))).simulation
    while simulation.advance(100 * 10**6):
        pass
    assert as_array(simulation.engine.connections)["packet_count"].min() >= 0
    assert simulation.flows["finish_ps"][1] == 21 * 10**6
