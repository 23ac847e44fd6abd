"""Runs of GOAL, AICB and Chakra traces: closed-form times, errors, and saved inputs."""

import shutil
from pathlib import Path

import pytest
from helpers import assert_rejected, cli_json
from trace_files import ALL_GATHER, COLLECTIVE, COMPUTE, encode_node, write_chakra

import rascnet

ENGINES = ["packet", "fluid"]


def run_trace(workload, engine="packet", rate_gbps=8, **options):
    fabric = {"topology": "star:4", "link": f"{rate_gbps}Gbps", "latency": "1us", "header": "0B"}
    stack = "spray/maxmin" if engine == "fluid" else "spray/ideal"
    return rascnet.run(workload=workload, engine=engine, stack=stack, **fabric, **options)


def write_goal(*blocks):
    """Write one rank for each of `blocks`, in which a semicolon separates statements."""
    ranks = "".join(f"rank {rank} {{\n{block}\n}}\n" for rank, block in enumerate(blocks))
    Path("trace.goal").write_text(f"num_ranks {len(blocks)}\n{ranks}".replace(";", "\n"))
    return "trace.goal"


def write_all_gather(directory, size_bytes):
    nodes = [
        encode_node(1, COMPUTE, micros=100),
        encode_node(2, COLLECTIVE, deps=[1], comm_type=ALL_GATHER, comm_size=size_bytes),
    ]
    return write_chakra(Path(directory), *[nodes] * 4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("rate_gbps", [10, 800])
def test_goal_round_trip_takes_two_transfers_and_the_calc(engine, rate_gbps):
    workload = write_goal(
        "a: send 1000000b to 1; b: recv 1b from 1",
        "a: recv 1b from 0; b: calc 5000; c: send 1000000b to 0; b requires a; c requires b",
    )

    result = run_trace(f"{workload},hosts=3+1", engine, rate_gbps)

    expected_ns = 2 * (2000 + 8e6 / rate_gbps) + 5000
    assert result.summary["completion_ns"] == pytest.approx(expected_ns, rel=0.003)
    assert result.ranks["host"].to_list() == [3, 1]


@pytest.mark.parametrize(("eager", "expected_ns"), [("1000B", 100_000), ("999B", 150_000)])
def test_goal_send_above_the_eager_limit_waits_for_its_recv(eager, expected_ns):
    workload = write_goal(
        "a: send 1000b to 1; b: calc 100000; b requires a",
        "a: calc 50000; b: recv 1000b from 0; b requires a",
    )

    result = run_trace(f"{workload},eager={eager}")

    assert result.summary["completion_ns"] == pytest.approx(expected_ns, abs=2500)


@pytest.mark.parametrize(("send_queues", "expected_us"), [("nic", 1000), ("peer", 2000)])
def test_goal_sends_take_turns_or_share_the_link(send_queues, expected_us):
    workload = write_goal("send 1000000b to 1; send 1000000b to 2", *["recv 1b from 0"] * 2)

    result = run_trace(f"{workload},send_queues={send_queues}", "fluid")

    assert result.ranks["finish_ns"][1:].to_list() == pytest.approx(
        [1000 * expected_us, 2e6], rel=0.01
    )


def test_ranks_that_share_a_host_communicate_at_once():
    workload = write_goal("send 1000000b to 1", "a: recv 1b from 0; b: calc 70; b requires a", "")

    result = run_trace(f"{workload},hosts=2*2+0")

    assert result.summary["completion_ns"] == 70
    assert result.ranks["host"].to_list() == [2, 2, 0]
    assert "only the ranks of a job" in assert_rejected("workload", "incast:hosts=0-1*2")


@pytest.mark.parametrize(
    "blocks",
    [
        ("first: recv 8b from 1 tag 1", "second: send 8b to 0 tag 4294967297"),
        ("first: calc 1; second: calc 1; first requires second; second requires first",),
    ],
)
def test_goal_file_that_cannot_finish_is_rejected_with_its_location(blocks):
    message = assert_rejected("run", "-w", write_goal(*blocks))

    assert all(text in message for text in ("trace.goal:3", "rank 0", "first"))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("iteration_count", "expected_us"), [(1, 2700), (2, 5400)])
def test_aicb_gradient_collective_overlaps_the_backward_pass(engine, iteration_count, expected_us):
    """Each all-reduce takes 1 ms. Only the last layer's overlaps with computation."""
    layers = [
        "first -1 100000 NONE 0 1200000 NONE 0 100000 ALLREDUCE 1000000 100000",
        "last -1 100000 NONE 0 50000 NONE 0 50000 ALLREDUCE 1000000 0",
    ]
    Path("layers.txt").write_text("\n".join(["DATA", "2", *layers]))

    result = run_trace(f"aicb:layers.txt,ranks=2,iterations={iteration_count}", engine)

    assert result.summary["completion_ns"] == pytest.approx(1000 * expected_us, rel=0.01)
    assert result.summary["classes"]["aicb"]["iteration_ns"] == pytest.approx(2.7e6, rel=0.01)


@pytest.mark.parametrize("engine", ENGINES)
def test_chakra_all_gather_sends_its_input_in_each_ring_step(engine):
    result = run_trace(write_all_gather("traces", 1_000_000), engine)

    assert result.summary["completion_ns"] == pytest.approx(100_000 + 3 * 1_002_000, rel=0.003)


def test_saved_run_contains_the_chakra_directory():
    workload = write_all_gather("traces", 10_000)
    first = cli_json("run", "-t", "star:4", "-s", "tcp", "-w", workload, "--out", "a", "--no-plot")
    write_all_gather("traces", 20_000)
    assert "not of this run" in assert_rejected(
        "run", "a/scenario.toml", "-w", workload, "--out", "a"
    )
    shutil.rmtree("traces")

    second = cli_json("run", "a/scenario.toml", "--out", "b", "--no-plot")

    assert second["completion_ns"] == first["completion_ns"]
    assert Path("b/scenario.toml").read_text() == Path("a/scenario.toml").read_text()
