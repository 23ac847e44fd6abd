"""The rule for headers that all readers share: units, aliases and notes."""

import datetime
import json
from pathlib import Path

import networkx as nx
import pytest
from helpers import (
    SIMPLE_OPTIONS,
    assert_rejected,
    cli,
    cli_json,
    create_flow,
    get_fcts_us,
    simulate,
)

import rascnet
from rascnet.errors import InputError
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.topology.base import build_topology
from rascnet.topology.model import LinkDefaults
from rascnet.units import parse_rate
from rascnet.workload.formats.cdf_file import read_cdf

DEFAULTS = LinkDefaults(rate_bps=10**6, latency_ps=7)


def write_file(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def build_from_graph(graph):
    scenario = load_scenario(None, {"topology": graph})
    return build_topology(scenario.topology, DEFAULTS)


def build_link(file_format, attributes):
    """Build a topology of one link that has `attributes`, through the given reader."""
    graph = nx.Graph([(0, 1, attributes)])
    if file_format == "networkx":
        return build_from_graph(graph)
    if file_format == "graphml":
        nx.write_graphml(graph, "link.graphml")
    else:
        rows = (["a", "b", *attributes], [0, 1, *attributes.values()])
        write_file("link.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    return build_topology(f"link.{file_format}", DEFAULTS)


def read_flows(workload):
    return resolve_scenario(load_scenario(None, {"topology": "star:3", "workload": workload})).flows


link_formats = pytest.mark.parametrize("file_format", ["csv", "graphml", "networkx"])


@link_formats
@pytest.mark.parametrize(
    ("header", "expected_bps"),
    [
        *((header, 10**10) for header in ("rate_gbps", "RATE_GBPS", "rate (Gb/s)", "rateGbps")),
        *((header, 8 * 10**10) for header in ("rate_GBps", "rate (GB/s)", "Rate [GBytes/sec]")),
        ("rate in Mbit/s", 10**7),
        ("rate_Tbps", 10**13),
        ("rate (GiB/s)", 80 * 2**30),
        ("rate_MB_per_s", 8 * 10**7),
    ],
)
def test_rate_header_distinguishes_bits_from_bytes(file_format, header, expected_bps):
    topology = build_link(file_format, {header: 10})

    assert (topology.rate_bps.tolist(), topology.notes) == ([expected_bps] * 2, ())


@link_formats
def test_each_direction_has_its_own_unit(file_format):
    attributes = {"latency (µs)": 2, "latency_back_ns": 3, "rate_back_GBps": 1}

    topology = build_link(file_format, attributes)

    assert topology.latency_ps.tolist() == [2_000_000, 3000]
    assert topology.rate_bps.tolist() == [DEFAULTS.rate_bps, 8 * 10**9]


@link_formats
def test_link_alias_is_read_only_with_a_unit(file_format):
    with_units = build_link(file_format, {"bandwidth": "40Gbps", "LinkDelay (us)": 2})
    bare = build_link(file_format, {"bandwidth": 40, "delay": 2, "LinkDelay": 2, "colour": "red"})

    assert (with_units.rate_bps[0], with_units.latency_ps[0]) == (4 * 10**10, 2_000_000)
    assert "bandwidth was read as rate" in with_units.notes[0]
    assert (bare.rate_bps[0], bare.latency_ps[0]) == DEFAULTS
    assert bare.notes[0].endswith(": bandwidth, delay, LinkDelay, colour.")


@link_formats
@pytest.mark.parametrize("header", ["latancy", "latency_cycles", "rate (GB/S)", "delay (cycles)"])
def test_misspelling_or_unknown_unit_is_rejected_by_name(file_format, header):
    with pytest.raises(InputError) as error:
        build_link(file_format, {header: 10})

    assert f" {header} " in str(error.value)


@link_formats
def test_two_columns_for_one_field_are_rejected(file_format):
    with pytest.raises(InputError, match="both rate and rate_gbps specify rate"):
        build_link(file_format, {"rate": "1Gbps", "rate_gbps": 2})


def test_rate_in_capitals_with_a_slash_is_rejected():
    with pytest.raises(InputError, match="bits or bytes"):
        parse_rate("10GB/S")


def test_networkx_rate_in_gbps_sets_the_serialization_time():
    graph = nx.Graph([(0, 1, {"rate_gbps": 100.0})], name="pair")

    result = simulate(graph, create_flow(0, 1, 100))

    assert (get_fcts_us(result), result.summary["notes"]) == ([100 * 0.1 + 1], [])


def test_node_type_is_read_as_kind_only_if_its_values_are_kinds():
    graph = nx.star_graph(2)
    for node_type, expected_hosts in (("switch", 2), ("Core Node", 3)):
        graph.nodes[0].update(type=node_type, position=object())
        topology = build_from_graph(graph)

        assert topology.host_count == expected_hosts
        assert "position" in topology.notes[0]


@pytest.mark.parametrize(
    ("header", "value"),
    [("time_us", 500), ("arrival_us", 500), ("startTimeMs", 0.5), ("Timestamp", "500us")],
)
def test_start_alias_is_read_with_a_note(header, value):
    frame = {"src": [0], "dst": [1], "bytes": [9], header: [value]}
    path = write_file("f.csv", f"src,dst,bytes,{header}\n0,1,9,{value}\n")

    for flows in (read_flows(frame), read_flows(path)):
        assert flows.table["start_ps"].to_list() == [500 * 10**6]
        assert flows.notes[0].endswith(f".csv: column {header} was read as start.")


@pytest.mark.parametrize("header", ["time", "t", "start_min", "strat_us", "prioirty", "rate_gbps"])
def test_ambiguous_flow_column_is_rejected_by_name(header):
    path = write_file("f.csv", f"src,dst,bytes,{header}\n0,1,9,5\n")

    assert f" {header}" in assert_rejected("workload", path)


def test_data_frame_accepts_durations_as_start_times():
    frame = {"src": [0], "dst": [1], "bytes": [9], "start": [datetime.timedelta(microseconds=5)]}

    assert read_flows(frame).table["start_ps"].to_list() == [5 * 10**6]


def test_missing_column_error_lists_the_header():
    path = write_file("f.csv", "src,dst,size_bits\n0,1,9\n")

    assert (
        "no column bytes. It requires src, dst, bytes, and has src, dst, size_bits"
        in assert_rejected("workload", path)
    )


def test_field_name_takes_precedence_over_an_alias():
    flows = read_flows(write_file("f.csv", "time_us,src,dst,bytes,start_us,\n7,0,1,9,5,x\n"))

    assert flows.table["start_ps"].to_list() == [5 * 10**6]
    assert flows.notes == (
        "f.csv: column 6 has no header, and was ignored.",
        "f.csv: ignored columns: time_us.",
    )


def test_flow_sizes_and_demands_take_the_unit_of_their_header():
    path = write_file("f.csv", "source destination size (KiB) demand_GBps\n0 1 1.5 2\n")

    assert read_flows(path).table["src", "dst", "bytes", "demand_bps"].rows() == [
        (0, 1, 1536, 16 * 10**9)
    ]


def test_client_table_units_match_units_in_cells():
    in_headers = "client,servers,size_KiB,think (us),reads (%),bandwidth_GBps\n0,1,4,2,25,3\n"
    in_cells = "client,servers,size,think,reads,bandwidth\n0,1,4KiB,2us,0.25,24Gbps\n"

    (actual,), (expected,) = (
        read_flows(f"clients:{write_file('c.csv', text)}").clients
        for text in (in_headers, in_cells)
    )

    assert actual.table.equals(expected.table)
    assert actual.servers.equals(expected.servers)


def test_trace_units_apply_to_standard_and_mapped_columns():
    for header, options in (("size_KiB,arrival_ms", ""), ("n_KiB,at_ms", "bytes:n_KiB+time:at_ms")):
        path = write_file("t.csv", f"op,{header}\nr,4,0\nr,8,2\n")
        spec = f"storage:trace={path}" + (f",columns={options}" if options else "")

        accesses = read_flows(spec).clients[0].accesses

        assert accesses["size_bytes", "time_ps"].rows() == [(4096, 0), (8192, 2 * 10**9)]


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        ("f.csv,repeat=3", "src,dst,bytes,Owner\n0,1,9,x\n", "ignored columns: Owner"),
        ("f.csv", "src,dst,bytes,background\n0,1,9,true\n", "ignored columns: background"),
        ("f.csv,priority=1", "src,dst,bytes,priority\n0,1,9,2\n", "overridden by priority="),
        ("f.csv,hosts=0-1", "src,dst,bytes\n0,1,9\n0,2,9\n", "excludes 1 of 2 flows"),
        ("clients:f.csv,repeat=2", "client,servers,owner\n0,1,x\n", "ignored columns: owner"),
        ("memory:trace=f.csv,repeat=2", "op,pid\nr,7\n", "ignored columns: pid"),
        ("memory:trace=f.csv", "op,server,offset\nr,1,7\n", "column offset has no effect"),
        ("memory:trace=f.csv,time_unit=s", "op,time_us\nr,1\n", "overridden by time_unit="),
    ],
)
def test_workload_input_without_effect_gets_one_note(spec, text, expected):
    write_file("f.csv", text)

    (note,) = cli_json("workload", spec, "-t", "star:3")["notes"]

    assert expected in note


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("size,count,cdf\n10,3,0.5\n20,3,1\n", "ignored columns: count"),
        ("10 3 0.5\n20 4 1\n", "the middle column was ignored"),
        ("99\n10 0.5\n20 1\n", "the stated mean of 99 was ignored; the rows give 15"),
    ],
)
def test_unused_part_of_a_cdf_gets_one_note(text, expected):
    (note,) = read_cdf(Path(write_file("f.cdf", text)), "bytes", None).notes

    assert expected in note


def test_topology_options_without_effect_get_notes():
    path = write_file("t.csv", "a,b,rate\n0,1,40Gbps\n")

    notes = cli_json("topology", f"{path},rack_rate=1Gbps", "--link", "25Gbps", "--latency", "3us")

    assert notes["notes"] == [
        "topology: rack_rate= has no effect with racks=1.",
        "--link 25Gbps has no effect, because the topology sets it for every link.",
    ]


def test_latency_option_that_scales_anynet_cycles_gets_no_note():
    path = write_file("t.txt", "router 0 node 0 2 node 1 2\n")

    assert cli_json("topology", path, "--latency", "3us")["notes"] == []


@pytest.mark.parametrize("options", ["", ",racks=2", ",hosts=2", ",hosts_forward=true"])
def test_topology_note_is_printed_once_and_saved_by_each_command(options):
    spec = write_file("t.csv", "a,b,colour\n0,1,red\n") + options
    note, saved = "t.csv: ignored columns: colour.", ("--no-plot", "--out")
    workload = "incast:size=9B"
    placement = "--resources", "uniform:cpu=4", "--requests", "poisson:cpu=1,count=3"
    for command in (
        ("topology", spec),
        ("workload", workload, "-t", spec),
        ("run", "-t", spec, "-s", "ecmp/udp", "-w", workload, *saved, "run"),
        ("place", "-t", spec, *placement, *saved, "place"),
    ):
        assert cli(*command).stderr.count(note) == 1
    for directory in ("run", "place"):
        assert json.loads(Path(directory, "summary.json").read_text())["notes"] == [note]


def test_own_flow_files_are_read_without_notes():
    spec = "all-reduce:size=9kB"
    rascnet.run(**SIMPLE_OPTIONS, topology="star:3", workload=spec, out="run", plot=False)
    cli("workload", spec, "-t", "star:3", "-o", "exported.csv")

    assert read_flows("run/flows.csv").notes == read_flows("exported.csv").notes == ()


def test_python_run_logs_and_saves_the_notes_of_its_inputs(caplog):
    sizes = write_file("f.cdf", "size,count,cdf\n10,3,0.5\n20,3,1\n")
    options = {"topology": nx.Graph([(0, 1, {"rate_gbps": 40})]), "link": "25Gbps"}

    result = rascnet.run(
        **SIMPLE_OPTIONS | options, workload=f"poisson:sizes={sizes},flows=2,reading=step"
    )

    assert result.summary["notes"] == [
        "--link 25Gbps has no effect, because the topology sets it for every link.",
        "f.cdf: ignored columns: count.",
    ]
    assert set(result.summary["notes"]) <= set(caplog.messages)
