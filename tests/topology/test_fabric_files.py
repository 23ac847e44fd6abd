"""Topology file formats: their semantics, rejection of invalid input, and export round trips."""

import random

import networkx as nx
import pytest
from helpers import assert_rejected, cli, create_flow, get_fcts_us, simulate

from rascnet.errors import InputError
from rascnet.topology.base import build_topology
from rascnet.topology.metrics.summary import summarize_topology
from rascnet.topology.model import LinkDefaults

CSV = "a,b,rate,latency\n7,3,40Gbps,2us\n3,5,,\n3,5,1.25GB/s,0\n"
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="edge" attr.name="LinkSpeedRaw"/><key id="d1" for="node" attr.name="kind"/>
<key id="d2" for="edge" attr.name="latency"><default>3us</default></key>
<graph edgedefault="undirected">
<node id="h10"/><node id="h2"/><node id="s"><data key="d1">switch</data></node>
<edge source="h2" target="s"><data key="d0">2500000000.0</data></edge>
<edge source="s" target="h10"><data key="d2">5ns</data></edge>
</graph></graphml>
"""
HTSIM = """# Two pods
Nodes 12
Tiers 3
Podsize 6
Tier 0
Downlink_speed_Gbps 10
Downlink_Latency_ns 1000
Radix_Down 3
Radix_Up 2
Oversubscribed 3
Tier 1
DOWNLINK_SPEED_GBPS\t5
Downlink_Latency_ns 2000
Switch_Latency_ns 500
Radix_Down 2
Radix_Up 4
Tier 2
Downlink_speed_Gbps 2.5
Downlink_Latency_ns 3000
Radix_Down 4
Bundle 2
"""
NS3 = "4 2 3\n0 3\n0 1 100Gbps 0.001ms 0\n3 2 25000000000.0 5us 0\n0 3 1GB/s 25ns 0.0\n"
ANYNET = "router 0 node 0 4 router 1 7\nrouter 1 router 0 router 2\nnode 1 router 1\n"
NETBENCH = """# A path
|V|=3
|E|=4
ToRs=set(0, 2)
Servers=set(0,2)
Switches=incl_range(1,1)
0 1
1 0
2 1
1 2
"""
SAMPLES = {
    "csv": CSV,
    "graphml": GRAPHML,
    "htsim": HTSIM,
    "ns3": NS3,
    "anynet": ANYNET,
    "netbench": NETBENCH,
}


def build_from_spec(spec):
    return build_topology(str(spec), LinkDefaults(10**10, 10**6))


def list_links(topology):
    """Return (source, destination, rate in Gb/s, latency in ns) for each link, sorted."""
    ends = topology.ids[topology.link_src].tolist(), topology.ids[topology.link_dst].tolist()
    return sorted(zip(*ends, topology.rate_bps / 1e9, topology.latency_ps / 1e3, strict=True))


def add_reverse_links(*cables):
    return sorted([*cables, *((b, a, *rest) for a, b, *rest in cables)])


def list_host_ids(topology):
    return topology.ids[: topology.host_count].tolist()


@pytest.fixture
def write_topology(tmp_path):
    """Return a function that writes a file with no extension, which forces format detection."""

    def write_file(text):
        (tmp_path / "fabric").write_bytes(text.encode())
        return str(tmp_path / "fabric")

    return write_file


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeffMy rack\r\n\r\nB;A;Latency;Rate\r\n3;7;2 us;40Gbps\r\n;;;\r\n5;3\r\n5;3;0;1,25GB/s",
        "a\tb\tRate (Gbps)\tlatency_ns\tnote\n7.0\t3\t40\t2000\tx\n3\t5E+00\n3\t5\t10\t0\n",
    ],
)
def test_each_csv_row_is_one_cable(write_topology, text):
    topology = build_from_spec(write_topology(text))

    assert list_links(topology) == add_reverse_links(
        (7, 3, 40, 2000), (3, 5, 10, 1000), (3, 5, 10, 0)
    )
    assert (list_host_ids(topology), topology.hosts_forward) == ([3, 5, 7], True)


def test_only_switches_forward_unless_hosts_forward_is_set(write_topology):
    spec = write_topology("a,b\n0,8\n8,1\n1,9\n9,2\n") + ",switches=8-9"

    assert summarize_topology(build_from_spec(spec))["pairs_without_path"] == 1
    assert summarize_topology(build_from_spec(spec))["diameter"] is None
    with pytest.raises(InputError, match="no path leads from node 0 to node 2"):
        simulate(spec, create_flow(0, 2, 1))
    assert get_fcts_us(simulate(spec + ",hosts_forward=true", create_flow(0, 2, 1))) == [8]


def test_graphml_data_is_matched_by_name_and_uses_key_defaults(write_topology):
    topology = build_from_spec(write_topology(GRAPHML))

    assert list_links(topology) == add_reverse_links(("h2", "s", 2.5, 3000), ("s", "h10", 10, 5))
    assert (list_host_ids(topology), topology.hosts_forward) == (["h2", "h10"], False)


def test_directed_networkx_graph_sets_attributes_per_direction():
    graph = nx.DiGraph([(0, 1, {"latency": "5us"}), (1, 0, {"rate": "5Gbps"})])

    assert get_fcts_us(simulate(graph, create_flow(0, 1, 1), create_flow(1, 0, 1))) == [
        1 + 5,
        2 + 1,
    ]


def test_htsim_tree_is_derived_from_radices(write_topology):
    topology = build_from_spec(write_topology(HTSIM))

    assert (topology.host_count, topology.node_count - 12, topology.cable_count) == (
        12,
        4 + 4 + 4,
        12 + 8 + 16,
    )
    first_spine = [link[1:] for link in list_links(topology) if link[0] == 16]
    assert first_spine[:2] == [(12, 5, 2500), (13, 5, 2500)]
    assert first_spine[2:] == [(20, 2.5, 3500)] * 2 + [(22, 2.5, 3500)] * 2
    assert get_fcts_us(simulate(write_topology(HTSIM), create_flow(0, 11, 1))) == [
        2 * (2 + 4 + 7 + 0.5)
    ]


@pytest.mark.parametrize("header", ["4 2 3", "4 2 1 3", "4 2 1 3 25000 100000", "4 8 1 1 3 A100"])
def test_ns3_dialects_produce_equal_topologies(write_topology, header):
    topology = build_from_spec(write_topology(NS3.replace("4 2 3", header)))

    assert list_links(topology) == add_reverse_links(
        (0, 1, 100, 1000), (3, 2, 25, 5000), (0, 3, 8, 25)
    )
    assert list_host_ids(topology) == [1, 2]


def test_ns3_token_stream_ends_at_the_declared_link_count(write_topology):
    text = "4 2 3\n" + NS3[6:].replace("\n", " ").replace("ps ", "ps\n") + "\n9 9 1Gbps\nProse.\n"

    assert list_links(build_from_spec(write_topology(text))) == list_links(
        build_from_spec(write_topology(NS3))
    )
    assert (
        "2 lines after the header's 3 links were ignored"
        in build_from_spec(write_topology(text)).notes[0]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NS3.replace("25ns 0.0", "25ns 0.01"), "error rate"),
        (HTSIM + "Queue_Down 1000\n", "queue sizes"),
        (NETBENCH.replace("0 1\n", "0 1 40\n"), "third column of 1 edges, from line 7"),
        (NETBENCH + "AutoExtended=true\nSpeed=40\n", "ignored keys: speed."),
    ],
    ids=range(4),
)
def test_unmodelled_input_gets_exactly_one_note(write_topology, text, expected):
    (note,) = build_from_spec(write_topology(text)).notes

    assert expected in note


def test_graphml_self_loop_is_dropped_with_a_note(write_topology):
    topology = build_from_spec(
        write_topology(GRAPHML.replace("</graph>", '<edge source="s" target="s"/></graph>'))
    )

    assert "fabric: ignored self-loops: 1, the first at node s." in topology.notes
    assert list_links(topology) == list_links(build_from_spec(write_topology(GRAPHML)))


def test_new_hosts_keep_the_error_rates_of_the_original_links(write_topology):
    topology = build_from_spec(write_topology(NS3.replace("25ns 0.0", "25ns 0.01")) + ",hosts=2")

    assert topology.loss.sum() == 2 * 0.01
    assert set(topology.latency_ps[topology.loss > 0]) == {25_000}


def test_anynet_latency_between_routers_applies_to_one_direction(write_topology):
    topology = build_from_spec(write_topology(ANYNET))

    plain = add_reverse_links((0, 2, 10, 4000), (1, 3, 10, 1000), (3, 4, 10, 1000))
    assert list_links(topology) == sorted([*plain, (2, 3, 10, 7000), (3, 2, 10, 1000)])
    assert list_host_ids(topology) == [0, 1]


def test_netbench_servers_become_hosts_or_switches_with_attached_hosts(write_topology):
    plain, extended = (
        build_from_spec(write_topology(NETBENCH)),
        build_from_spec(write_topology(NETBENCH) + ",hosts=2"),
    )

    assert list_links(plain) == add_reverse_links((0, 1, 10, 1000), (1, 2, 10, 1000))
    assert (list_host_ids(plain), plain.hosts_forward) == ([0, 2], True)
    assert (list_host_ids(extended), extended.hosts_forward) == ([3, 4, 5, 6], False)
    assert get_fcts_us(
        simulate(write_topology(NETBENCH) + ",hosts=2", create_flow(3, 4, 1), create_flow(5, 3, 1))
    ) == [4, 8]


@pytest.mark.parametrize("name", SAMPLES)
def test_format_is_detected_with_bom_and_crlf(write_topology, name):
    expected = list_links(build_from_spec(f"{write_topology(SAMPLES[name])},format={name}"))

    assert (
        list_links(
            build_from_spec(write_topology("\ufeff" + SAMPLES[name].replace("\n", " \r\n\r\n")))
        )
        == expected
    )


@pytest.mark.parametrize("extension", ["csv", "graphml"])
@pytest.mark.parametrize(
    "source",
    [
        "torus:2x3,rate=1234567bps+40Gbps,latency=1ps+0",
        "fat-tree:4",
        "mesh:2x2,racks=2,join=switches",
        "a,b\n=1+1,<&>\n<&>,né 1\n",
        *SAMPLES.values(),
    ],
    ids=range(10),
)
def test_export_round_trip_preserves_the_topology(write_topology, tmp_path, source, extension):
    spec, path = write_topology(source) if "\n" in source else source, tmp_path / f"out.{extension}"

    cli("topology", spec, "--latency", "1us", "-o", path)

    original, reloaded = build_from_spec(spec), build_topology(str(path), LinkDefaults(10**5, 1))
    assert (list_links(reloaded), reloaded.ids.tolist()) == (
        list_links(original),
        original.ids.tolist(),
    )
    assert (reloaded.host_count, reloaded.hosts_forward) == (
        original.host_count,
        original.hosts_forward,
    )
    assert reloaded.notes == ()


def test_switches_option_is_idempotent_on_an_export():
    cli("topology", "fat-tree:4", "-o", "tree.csv")

    assert summarize_topology(build_from_spec("./tree.csv,switches=16-35")) == summarize_topology(
        build_from_spec("./tree.csv")
    )


def test_graphml_round_trip_through_networkx_preserves_the_topology(write_topology, tmp_path):
    original = build_from_spec(write_topology(ANYNET))
    cli("topology", write_topology(ANYNET), "-o", tmp_path / "out.graphml")
    nx.write_graphml(original.to_graph(), tmp_path / "theirs.graphml")

    assert nx.is_isomorphic(
        nx.read_graphml(tmp_path / "out.graphml"), nx.Graph(original.to_graph())
    )
    assert list_links(build_from_spec(tmp_path / "theirs.graphml")) == list_links(original)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("csv", "7,3", "3,3", ":2: a cable connects node 3 to itself"),
        ("csv", "7,3", "7,", ":2: b is empty"),
        ("csv", "7,3", "-7,3", ':2: a: "-7" is not a valid node id'),
        ("csv", "7,3", "Tor,tor", ':2: "tor" differs from another node only in letter case'),
        ("csv", "3,5,,", "a,b,,", ":3: the header is repeated"),
        ("csv", "7,3", "7,#REF!", ':2: b: "#REF!" is not a valid node id'),
        ("csv", "7,3", '"1,000",3', ':2: a: "1,000" may be 1000 or a fraction'),
        ("csv", CSV, "\n", ":1: the file is empty"),
        ("csv", "40Gbps", "40", ':2: rate: "40" has no unit'),
        ("csv", "40Gbps", "inf", ':2: rate: "inf" is not a rate'),
        ("csv", "2us", "-2us", ':2: latency: "-2us" is negative'),
        ("csv", "2us", "101s", ':2: latency: "101s" exceeds the maximum link latency of 100s'),
        ("csv", CSV, "a,b\n", ":1: at least 1 host is required"),
        ("csv", CSV, "a,b,a_kind\n0,1,host\n0,2,switch\n", ":3: a_kind: node 0 is a switch"),
        ("csv", CSV, "Nodes 4\nConnections 1\n0->1 start 0\n", ":1: the file is an htsim"),
        ("graphml", 'target="h10"', 'target="h3"', ":7: cable s to h3: node h3 is not declared"),
        ("graphml", "2500000000.0", "NaN", ":6: edge h2 to s: "),
        ("graphml", '"h10"/>', '"h2"/>', ':5: node id "h2" is empty or not unique'),
        ("graphml", ">switch<", ">tor<", ':5: node s: kind: "tor" must be host or switch'),
        ("graphml", "undirected", "directed", ":6: the directed edge from h2 to s has no reverse"),
        ("graphml", "</graph>", "", ":8: invalid GraphML"),
        ("graphml", "<graphml", '<!DOCTYPE g [<!ENTITY e "e">]><graphml', ":1: XML entities"),
        ("htsim", "Nodes 12", "Nodes 13", ":2: nodes: 13 is not a multiple of podsize"),
        ("htsim", "Nodes 12", "Nodes 18", ":20: radix_down: expected 6"),
        ("htsim", "Radix_Up 4\n", "", ":11: tier 1 has no radix_up"),
        ("htsim", "Gbps 10", "Gbps -10", ":6: downlink_speed_gbps: "),
        (
            "htsim",
            HTSIM[HTSIM.index("Tier 2") :],
            "",
            ":3: the header declares 3 tiers, but tier 2",
        ),
        ("ns3", "4 2 3", "4 2 4", ":1: the header declares 4 links, but the file has 3"),
        ("ns3", "0 3 1GB/s", "Then some prose of", ":5: the header declares 3 links, but only 2"),
        ("ns3", "4 2 3", "4 2 3 3 3", ":1: an ns-3 header requires 3, 4 or 6 fields"),
        ("ns3", "4 2 3", "4000000000 2 3", ":1: nodes: "),
        ("ns3", "3 2 25", "3 4 25", ":4: cable 3 to 4: node 4 is not declared"),
        ("ns3", "5us 0", "5us nan", ":4: error rate: "),
        ("anynet", "node 1 router 1", "node 0 router 1", ":3: node 0 is already on router 0"),
        ("anynet", "node 1 router 1", "node 1 node 2", ":3: node 1 is connected to node 2"),
        ("anynet", "1 7", "1 -7", ':1: latency: "-7" is not an integer'),
        ("anynet", "router 2", "router", ':2: expected "router ID" or "node ID", got "router"'),
        ("netbench", "|E|=4", "|E|=6", ":3: |E| is 6, but the file has 4"),
        ("netbench", "|V|=3", "|V|=4", ":2: node 3 is in none of"),
        ("netbench", "2 1", "3 1", ":9: cable 3 to 1: node 3 is not declared"),
        ("netbench", "1 2\n", "2 0\n", ":9: the directed edge from 2 to 1 has no reverse edge"),
        ("netbench", "set(0,2)", "set(0)", ":5: Servers, ToRs and Switches must be disjoint"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_file_is_rejected_with_its_line_number(write_topology, name, old, new, message):
    path = write_topology(SAMPLES[name].replace(old, new))

    assert path + message in assert_rejected("topology", path)


def test_unknown_switch_or_format_is_rejected(write_topology):
    assert 'switches: the fabric has no node "4"' in assert_rejected(
        "topology", f"{write_topology(CSV)},switches=4"
    )
    assert 'Did you mean "htsim"' in assert_rejected(
        "topology", f"{write_topology(CSV)},format=htsm"
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_corrupted_file_is_rejected_or_produces_a_valid_topology(write_topology, name):
    rng = random.Random(name)
    fragments = [*'0129 \n,;"=<#-.\0²', "", "", "nan", "1e999", "9" * 30, "node", "Tier"]
    for _ in range(150):
        text = SAMPLES[name]
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(text))
            text = text[:index] + rng.choice(fragments) + text[index + rng.randint(0, 4) :]
        try:
            topology = build_from_spec(write_topology(text))
        except InputError as error:
            assert "fabric:" in str(error)
        else:
            assert all(
                a != b and rate > 0 <= latency for a, b, rate, latency in list_links(topology)
            )
