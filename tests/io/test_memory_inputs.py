"""Graphs and data frames are read without files, and saved as equivalent files."""

import datetime
import gc
import pickle
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl
import pytest
from helpers import SIMPLE_OPTIONS

import rascnet
from rascnet.errors import InputError
from rascnet.io.csv_table import Table
from rascnet.io.frames import convert_to_frame, encode_csv, write_csv
from rascnet.io.memory_inputs import add_memory_input, get_memory_input
from rascnet.scenario.inputs import load_scenario


def make_graph():
    graph = nx.Graph([("a", "s", {"rate_gbps": 2.5}), ("s", "b", {"latency": " 3us "})])
    graph.nodes["s"].update(kind="switch", colour="red")
    return graph


def make_flows(size_bytes=5000):
    return {"src": ["a", "b"], "dst": ["b", "a"], "bytes": np.array([size_bytes, 2500])}


def run_simulation(graph, flows):
    return rascnet.run(topology=graph, workload=flows, **SIMPLE_OPTIONS)


@pytest.mark.parametrize(
    "values",
    [
        [1, None, -3],
        [0.1, 1e-7, 1e21],
        [True, None, False],
        ["=1+1", " '-x ", 'a,"b"'],
        ["# comment", "", "x"],
        [[1, 2], [], None],
        [datetime.datetime(2020, 1, 2), None, datetime.datetime(2021, 3, 4, 5, 6, 7, 8)],
        [None, None, None],
    ],
    ids=range(8),
)
def test_frame_has_the_cells_and_line_numbers_of_its_saved_file(values):
    frame = convert_to_frame({"Value": values, "other": [None, None, 7]})
    memory_input = add_memory_input("table.csv", frame, encode=None)
    write_csv(frame, Path("table.csv"))

    actual = Table.read_csv(memory_input.path, ["value"])

    expected = Table.read_csv(Path("table.csv"), ["value"])
    assert (actual.cells.rows(), actual.headers) == (expected.cells.rows(), expected.headers)
    assert encode_csv(frame) == Path("table.csv").read_bytes()


@pytest.mark.parametrize("row_count", [1, 1000])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_converted_frame_shares_no_buffer_with_the_caller(row_count, dtype):
    array = np.full(row_count, 1.5).astype(dtype)
    expected = array.tolist()
    frames = convert_to_frame({"a": array}), convert_to_frame(pl.DataFrame({"a": array}))

    array[:] = 9

    assert [frame["a"].to_list() for frame in frames] == [expected] * 2


def test_run_neither_encodes_its_inputs_nor_creates_a_temporary_directory(monkeypatch):
    run_simulation(make_graph(), make_flows())  # Fills the JIT cache, which writes files.
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    monkeypatch.setattr("rascnet.scenario.inputs.encode_csv", None)
    monkeypatch.setattr("rascnet.topology.formats.graphml.encode_graphml", None)

    assert len(run_simulation(make_graph(), make_flows()).flows) == 2


def test_saved_scenario_reproduces_the_run_after_the_caller_modifies_its_inputs():
    graph, flows = make_graph(), make_flows()
    result = run_simulation(graph, flows)
    graph.edges["a", "s"]["rate_gbps"] = 100
    flows["bytes"][:] = 1
    run_simulation(graph, flows)

    result.save("first", plot=False)
    rerun = rascnet.run("first/scenario.toml", out="second", plot=False)

    assert Path("second/flows.csv").read_bytes() == Path("first/flows.csv").read_bytes()
    assert rerun.summary["notes"] == result.summary["notes"] != []
    assert result.topology.rate_bps[0] == 2_500_000_000


def test_input_is_released_with_its_scenario_and_restored_by_unpickling():
    scenario = load_scenario(None, {"workload": make_flows()})
    path, fingerprint = Path(scenario.workload[0]), scenario.compute_fingerprint()
    load_scenario(None, {"workload": make_flows(size_bytes=1)})
    assert get_memory_input(path)
    pickled = pickle.dumps(scenario)

    del scenario
    gc.collect()

    assert get_memory_input(path) is None
    assert pickle.loads(pickled).compute_fingerprint() == fingerprint


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"dst": ["b", "c"]}, '^workload: row 1: dst: the fabric has no node "c"'),
        ({"BYTES": [1, 2]}, "^workload: duplicate column bytes"),
    ],
)
def test_frame_error_has_a_row_index_and_no_path(columns, expected):
    with pytest.raises(InputError, match=expected) as error:
        run_simulation(make_graph(), make_flows() | columns)

    assert (error.value.path, error.value.line) == (None, None)


def test_graph_error_names_the_edge_and_no_path():
    with pytest.raises(InputError, match=r"^topology: edge a to b: rate: "):
        run_simulation(nx.Graph([("a", "b", {"rate": "fast"})]), make_flows())


def test_node_id_that_graphml_cannot_store_is_rejected():
    with pytest.raises(InputError, match="contains a control character"):
        run_simulation(nx.Graph([("a", "b\x01")]), make_flows())
