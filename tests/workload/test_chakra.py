"""The Chakra reader, on files from an encoder that shares no code with it."""

import gzip
import json
import struct

import pytest
from helpers import cli_json
from trace_files import (
    ALL_GATHER,
    ALL_REDUCE,
    COLLECTIVE,
    COMPUTE,
    LOAD,
    METADATA,
    RECV,
    REDUCE_SCATTER,
    SEND,
    count_accepted_mutations,
    encode_node,
    encode_trace,
    list_column,
    load_trace,
    write_chakra,
)

from rascnet.errors import InputError
from rascnet.tasks import graph as tasks
from rascnet.workload.applications import chakra


def encode_collective(node_id, comm_type=ALL_REDUCE, comm_size=1000, **attributes):
    return encode_node(node_id, COLLECTIVE, comm_type=comm_type, comm_size=comm_size, **attributes)


def list_groups(graph):
    indices = graph.operations["group"][graph.operations["kind"] == tasks.COLLECTIVE]
    return [graph.groups[index].tolist() for index in indices]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_nodes_become_operations(tmp_path, has_metadata):
    sender = [
        encode_node(0, COMPUTE, micros=3, deps=[2**63 + 5], ctrl_deps=[77], is_cpu_op=(7, 1)),
        encode_node(2**63 + 5, COMPUTE, micros=2, is_cpu_op=False),
        encode_node(1, SEND, deps=[0], comm_dst=(15, 2), comm_size=640.0, comm_tag=9, comm_type=5),
    ]
    receiver = [encode_node(1, RECV, comm_src=(13, 0), comm_tag=(11, 9))]

    graph, notes = load_trace(write_chakra(tmp_path, sender, receiver, has_metadata=has_metadata))

    assert list_column(graph, "kind") == [tasks.COMPUTE, tasks.COMPUTE, tasks.SEND, tasks.RECEIVE]
    assert list_column(graph, "duration_ps") == [3_000_000, 2_000_000, 0, 0]
    assert list_column(graph, "stream")[:2] == [1, 0]
    assert list_column(graph, "peer")[2:] == [1, 0]  # The sint32 1 is encoded as 2.
    assert (list_column(graph, "tag")[2:], list_column(graph, "bytes")[2]) == ([9, 9], 640)
    assert graph.dependencies.tolist() == [[1, 0], [0, 2]]
    assert "ctrl_deps were ignored in favour of data_deps: 1" in notes


def test_ctrl_deps_apply_if_there_are_no_data_deps(tmp_path):
    nodes = [encode_node(1, COMPUTE, ctrl_deps=[9]), encode_node(2, COMPUTE, ctrl_deps=[1])]

    graph, notes = load_trace(write_chakra(tmp_path, nodes))

    assert graph.dependencies.tolist() == [[0, 1]]
    assert "ctrl_deps on absent nodes, which were ignored: 1" in notes


def test_comm_size_is_the_input_and_ranks_are_in_numeric_order(tmp_path):
    collectives = [encode_collective(1, ALL_GATHER), encode_collective(2, REDUCE_SCATTER)]
    ranks = [[encode_node(0, COMPUTE, micros=rank), *collectives] for rank in range(12)]
    spec = write_chakra(tmp_path, *ranks) + ",element=2"

    graph, metrics = load_trace(spec)[0], cli_json("workload", spec)

    assert list_column(graph, "duration_ps")[::3] == [rank * 10**6 for rank in range(12)]
    assert [each.size_bytes for each in graph.collectives] == [24000, 2000]
    assert metrics["collective_types"] == {"all-gather": 1, "reduce-scatter": 1}
    assert (metrics["collective_nodes"], metrics["collective_input_bytes"]) == (24, 48000)


def test_roofline_takes_the_longer_of_arithmetic_and_memory_time(tmp_path):
    nodes = [
        encode_node(1, COMPUTE, num_ops=4_000_000, tensor_size=1000),
        encode_node(2, COMPUTE, num_ops=1000, tensor_size=3_000_000),
        encode_node(3, LOAD, tensor_size=5000),
        encode_node(4, COMPUTE, micros=7),
    ]
    spec = write_chakra(tmp_path, nodes)

    graph, _ = load_trace(f"{spec},tflops=2,memory_bandwidth=1TB/s")

    assert list_column(graph, "duration_ps") == [2_000_000, 3_000_000, 5000, 7_000_000]
    assert "nodes with work but no duration: 3" in load_trace(spec)[1]


@pytest.mark.parametrize("source", ["trace.json", "comm_group.json", "option", "metadata"])
def test_groups_come_from_a_file_or_from_the_metadata_node(tmp_path, source):
    groups, options = {"1": [2, 0], "2": [1]}, ""
    entries = [{"pg_name": name, "ranks": ranks} for name, ranks in groups.items()]
    first_node = encode_node(
        0, METADATA, inputs=f"['{json.dumps(entries)}']" * (source == "metadata")
    )
    ranks = [
        [first_node, encode_collective(1, pg_name=name), encode_collective(2, pg_name=world)]
        for name, world in (("1", "0"), ("2", ""), ("1", "0"))
    ]
    if source != "metadata":
        (tmp_path / source).write_text(json.dumps(groups))
        options = f",group_file={tmp_path / source}" if source == "option" else ""

    graph, _ = load_trace(write_chakra(tmp_path, *ranks) + options)

    assert list_groups(graph) == [[2, 0], [0, 1, 2], [1], [0, 1, 2], [2, 0], [0, 1, 2]]
    assert len(graph.groups) == 3


def test_involved_dim_selects_dimensions_of_the_shape(tmp_path):
    nodes = [encode_collective(1, involved_dim=[1, 0]), encode_collective(2, involved_dim=[0, 1])]
    spec = write_chakra(tmp_path, nodes) + ",ranks=6"

    graph, _ = load_trace(f"{spec},shape=2x3")

    assert list_groups(graph) == [[[0, 1], [2, 3], [4, 5]], [[0, 2, 4], [1, 3, 5]]]
    assert "nodes whose involved_dim was ignored: 2" in load_trace(spec)[1]


def test_pytorch_launches_and_sends_without_peers_replay_their_durations(tmp_path):
    nodes = [
        encode_node(1, COLLECTIVE, micros=2, is_cpu_op=True),
        encode_node(2, SEND, micros=3, comm_size=8),
    ]

    graph, notes = load_trace(write_chakra(tmp_path, nodes) + ",missing_peers=delay")

    assert list_column(graph, "duration_ps") == [2_000_000, 3_000_000]
    assert list_column(graph, "stream") == [1, tasks.NO_STREAM]
    assert "only launch communication" in notes
    assert "with no peer" in notes


def test_gzip_expansion_is_limited_over_all_files(tmp_path, monkeypatch):
    contents = encode_trace([encode_node(index, COMPUTE) for index in range(50)])
    for name in ("trace.0.et.gz", "trace.1.et"):
        (tmp_path / name).write_bytes(gzip.compress(contents))
    assert len(load_trace(f"chakra:{tmp_path}")[0]) == 100

    monkeypatch.setattr(chakra, "MAX_FILE_BYTES", 2 * len(contents) - 1)

    with pytest.raises(InputError, match=r"trace\.1\.et: the trace expands to more than"):
        load_trace(f"chakra:{tmp_path}")


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (encode_node(1, COMPUTE), "id 1 is also that of record 2"),
        (encode_node(2, COMPUTE, deps=[5]), "node 2 depends on id 5, which is not in this file"),
        (encode_node(2, 10), "rank 0, node node2 (id 2): the node type must be from 0 to 9"),
        (encode_node(2, COMPUTE, micros=2**63), "exceeds the maximum"),
        (encode_node(2, SEND, comm_size=1), "comm_dst is missing, as in traces converted from"),
        (encode_node(2, SEND, comm_size=1, comm_dst=1), "comm_dst must be an integer from 0 to 0"),
        (encode_node(2, COLLECTIVE, comm_type=0), "the attribute comm_size is missing"),
        (encode_collective(2, comm_size=-1), "comm_size must be an integer"),
        (encode_collective(2, comm_size=float("nan")), "comm_size must be an integer"),
        (encode_collective(2, pg_name="7"), 'pg_name "7" is not defined'),
        (encode_collective(2, pg_name="1"), 'group "1" contains 1, but the trace has the ranks 0'),
        (encode_node(2, METADATA, inputs="['pg_name']"), "process groups: the JSON is invalid"),
        (b"\x12\x7f", "is truncated, or is not a Chakra node"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_error_names_the_file_the_record_and_the_cause(tmp_path, node, expected):
    (tmp_path / "trace.json").write_text('{"1": [0, 1]}')

    with pytest.raises(InputError) as caught:
        load_trace(write_chakra(tmp_path, [encode_node(1, COMPUTE), node]))

    assert (caught.value.path, caught.value.line) == (tmp_path / "trace.0.et", 3)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["notes.txt"], "a directory with no PREFIX.RANK.et file"),
        (["a.0.et", "a.2.et"], "a.1.et is missing, but a.2.et exists"),
        (["a.0.et", "a.0.et.gz"], "are both rank 0"),
        (["a.0.et", "b.0.et"], "set prefix= to one of the traces a, b"),
    ],
)
def test_directory_must_have_one_file_per_rank(tmp_path, names, expected):
    for name in names:
        (tmp_path / name).write_bytes(encode_trace([encode_node(1, COMPUTE)]))

    with pytest.raises(InputError, match=expected):
        load_trace(f"chakra:{tmp_path}")


def test_mutated_files_load_or_raise_input_error(tmp_path):
    metadata = """['[{"pg_name": "1", "ranks": [0]}]']"""
    nodes = [
        encode_node(1, METADATA, inputs=metadata),
        encode_node(2, COMPUTE, deps=[1], micros=5, num_ops=1e6, tensor_size=64),
        encode_node(3, SEND, deps=[2], comm_dst=0, comm_size=100, comm_tag=1),
        encode_node(4, RECV, comm_src=0, comm_tag=1),
        encode_collective(5, deps=[3, 4], pg_name="1", involved_dim=[1]),
    ]
    spec = write_chakra(tmp_path, nodes) + ",tflops=1"
    fragments = b"\x00", b"\x07", b"\xff" * 9, b"\x1f\x8b", struct.pack("<d", float("inf"))

    assert 0 < count_accepted_mutations(spec, tmp_path / "trace.0.et", fragments, 300) < 300
