"""Test helpers: small scenarios with closed-form results, and command-line runners."""

import json
import time
from pathlib import Path

import networkx as nx
from click.testing import CliRunner

import rascnet
from rascnet.commands.main import program
from rascnet.jit import as_array

PACKET_BYTES = 1250
NS_PER_US = 1000
# With these options, n packets over h idle hops take n + 2h - 1 microseconds.
SIMPLE_OPTIONS = {
    "link": "10Gbps",
    "latency": "1us",
    "mtu": "1250B",
    "header": "0B",
    "stack": "ecmp/udp",
}


def create_flow(src, dst, packets, **columns):
    """Return a flow-table row of `packets` full packets under `SIMPLE_OPTIONS`."""
    return {"src": src, "dst": dst, "bytes": packets * PACKET_BYTES, **columns}


def simulate(topology, *flows, **options):
    return rascnet.run(
        **{"topology": topology, "workload": list(flows), **SIMPLE_OPTIONS, **options}
    )


def get_fcts_us(result):
    return [None if fct is None else fct / NS_PER_US for fct in result.flows["fct_ns"]]


def create_star(host_count):
    graph = nx.MultiGraph((host, host_count) for host in range(host_count))
    graph.nodes[host_count]["kind"] = "switch"
    return graph


def create_planes(host_count, plane_count):
    """Return a fabric in which each host has one link to each of `plane_count` switches."""
    switches = range(host_count, host_count + plane_count)
    graph = nx.MultiGraph((host, switch) for host in range(host_count) for switch in switches)
    nx.set_node_attributes(graph, dict.fromkeys(switches, "switch"), "kind")
    return graph


def list_paths(routes, node, target):
    """Return every path in the routing table, as a tuple of nodes."""
    if node == target:
        return {(node,)}
    nodes, sets = as_array(routes.nodes), as_array(routes.sets)
    start = routes.table[nodes["row"][node] + nodes["column"][target]]
    if node == nodes["gateway"][target]:
        start = nodes["last_hop"][target]
    ports = nodes["first_port"][node] + sets[start + 1 : start + 1 + sets[start]]
    peers = as_array(routes.peers)[ports].tolist()
    return {(node, *path) for peer in peers for path in list_paths(routes, peer, target)}


def get_wire_time_ns(size_bytes, rate_gbps):
    """Return the serialisation time of `size_bytes` of payload with the default MTU and header."""
    return size_bytes * 1500 / 1460 * 8 / rate_gbps


def cli(*arguments):
    return CliRunner().invoke(
        program, [str(argument) for argument in arguments], catch_exceptions=False
    )


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_rejected(*arguments):
    """Assert that the command exits with status 2, and return its one-line error message."""
    result = cli(*arguments)
    assert result.exit_code == 2, result.output
    (message,) = result.stderr.splitlines()
    return message


def read_directory(directory):
    """Return the contents of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_s} s"
        time.sleep(0.01)
