"""The `file` topology: format detection, and the options that modify a loaded topology."""

import re
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rascnet.errors import add_error_context, create_unknown_name_error
from rascnet.io.files import read_text
from rascnet.io.memory_inputs import get_memory_value
from rascnet.specs import option
from rascnet.topology.base import TOPOLOGIES, TopologyScheme
from rascnet.topology.formats.anynet import read_anynet
from rascnet.topology.formats.cable_table import read_cable_table, write_cable_table
from rascnet.topology.formats.graphml import read_graph, read_graphml, write_graphml
from rascnet.topology.formats.htsim import read_htsim
from rascnet.topology.formats.netbench import read_netbench
from rascnet.topology.formats.ns3 import read_ns3
from rascnet.topology.formats.parsing import Source, sort_node_ids
from rascnet.topology.model import (
    MAX_NODES,
    LinkDefaults,
    Topology,
)
from rascnet.topology.naming import parse_node_list
from rascnet.topology.wiring import attach_hosts

READERS = {
    "csv": read_cable_table,
    "graphml": read_graphml,
    "htsim": read_htsim,
    "ns3": read_ns3,
    "anynet": read_anynet,
    "netbench": read_netbench,
}
WRITERS = {".csv": write_cable_table, ".graphml": write_graphml}
# Patterns that match the start of a file, after comments and blank lines are removed.
_FORMAT_SIGNATURES = {
    "graphml": r"\A<",
    "netbench": r"^\|[VE]\|\s*=",
    "htsim": r"^(tiers?|podsize)\s+\S+$",
    "anynet": r"\A(router|node)\s+\d+(\s+(router|node)\s|$)",
    "ns3": r"\A-?\d+([ \t]+-?\d+){2}([ \t]+\S+)*$",
}


@TOPOLOGIES.add("file")
class TopologyFile(TopologyScheme):
    """A topology read from a file. A bare path, as in `-t rack.csv`, is equivalent."""

    argument: ClassVar[str] = "path"
    path: Path = option(..., "Path of the topology file")
    format: str | None = option(None, f"Overrides format detection: {', '.join(READERS)}")
    switches: str | None = option(None, "Nodes to treat as switches, such as 16+20-23")
    hosts: int = option(
        0, "Convert each host to a switch with this many new hosts", ge=0, le=MAX_NODES
    )
    hosts_forward: bool | None = option(
        None, "Whether hosts forward packets; by default, only if there is no switch"
    )

    def build_rack(self, defaults: LinkDefaults) -> Topology:
        graph = get_memory_value(self.path)
        if isinstance(graph, dict) and not self.format:
            source = Source(self.path, "", defaults)
            topology = read_graph(source, graph)
        else:
            source = Source(self.path, read_text(self.path), defaults)
            name = (self.format or detect_format(source)).lower().replace("-", "")
            if name not in READERS:
                raise create_unknown_name_error("format", name, READERS)
            topology = READERS[name](source)
        if self.switches and topology.host_count:
            with add_error_context(self.path), add_error_context("switches"):
                switch_indices = parse_node_list(topology, self.switches, "node")
            topology = _convert_to_switches(topology, switch_indices)
        if topology.host_count == 0:
            source.reject_line(1, "at least 1 host is required, got 0")
        if self.hosts:
            topology = _attach_hosts(topology, self.hosts, defaults)
        if self.hosts_forward is not None:
            topology = replace(topology, hosts_forward=self.hosts_forward)
        elif not topology.hosts_forward and (topology.ends < topology.host_count).all(axis=1).any():
            source.add_note("hosts are connected to hosts, but do not forward: see hosts_forward")
        return replace(topology, notes=(*source.notes, *topology.notes))


def detect_format(source: Source) -> str:
    lines = re.sub("#.*", "", source.text[: 1 << 16]).split("\n")
    prefix = "\n".join(filter(None, map(str.strip, lines)))
    if not source.text.strip():
        source.reject_line(1, "the file is empty")
    for name, signature in _FORMAT_SIGNATURES.items():
        if re.search(signature, prefix, re.I | re.M):
            return name
    if re.search(r"^connections\s+\d", prefix, re.I | re.M):
        source.reject_line(1, "the file is an htsim connection matrix. Pass it to --workload")
    if re.search(r"^graph\s*\[", prefix, re.M):
        source.reject_line(1, "the GML format is not supported. Convert the file to GraphML")
    return "csv"


def _convert_to_switches(topology: Topology, switch_indices: NDArray[np.int64]) -> Topology:
    is_switch = np.arange(topology.node_count) >= topology.host_count
    is_switch[switch_indices] = True
    ids = topology.ids.tolist()
    sorted_ids = sort_node_ids(dict(zip(ids, is_switch.tolist(), strict=True)))
    index_by_id = {node: index for index, node in enumerate(sorted_ids)}
    return replace(
        topology,
        ids=np.array(sorted_ids),
        host_count=int((~is_switch).sum()),
        hosts_forward=topology.hosts_forward and topology.host_count < topology.node_count,
        ends=np.array([index_by_id[node] for node in ids])[topology.ends],
        bisection_bps=None,
    )


def _attach_hosts(topology: Topology, fanout: int, defaults: LinkDefaults) -> Topology:
    """Return `attach_hosts` of `topology`, in which the existing nodes keep their ids.

    New ids continue after the largest integer id, or have the form SWITCH/INDEX.
    """
    attached, ids = attach_hosts(topology, fanout, defaults), topology.ids
    hosts = np.arange(attached.host_count)
    if ids.dtype.kind == "i":
        host_ids = ids.max() + 1 + hosts
    else:
        host_ids = np.array([f"{ids[host // fanout]}/{host % fanout}" for host in hosts])
    return replace(attached, ids=np.append(host_ids, ids))
