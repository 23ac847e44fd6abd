"""Detect stacks that do not suit the fabric or the traffic."""

from collections.abc import Iterator

import numpy as np

from rascnet.results.warnings.evidence import RunEvidence
from rascnet.routing.vlb import Vlb
from rascnet.topology.model import Topology
from rascnet.transport.base import Transport
from rascnet.transport.roce import Roce
from rascnet.transport.window import WindowTransport
from rascnet.units import format_time

_MIN_SPURIOUS_FRACTION = 0.02
"""The fraction of the sent packets from which retransmissions that no loss explains matter."""


def check_detours_on_tree(evidence: RunEvidence) -> Iterator[str]:
    resolved = evidence.resolved
    specs = [spec for spec, stack in resolved.stacks.items() if isinstance(stack.routing, Vlb)]
    if not specs or not (height := _get_tree_height(resolved.topology)):
        return
    mean_hops = evidence.result.summary["mean_hops"]
    measured = f", and the packets of this run took {mean_hops:.3g} on average" if mean_hops else ""
    for spec in filter(evidence.rows["stack"].__contains__, specs):
        yield (
            f"{spec} detours each packet through a random edge switch, which on a tree doubles the "
            f"load of the upper links and balances nothing. A path through the root has "
            f"{2 * height} hops{measured}. Use a --stack with spray or ecmp routing, such as "
            f"spray/{resolved.stacks[spec].transport.kind}."
        )


def check_detours_on_rails(evidence: RunEvidence) -> Iterator[str]:
    topology = evidence.resolved.topology
    if topology.server_of_host is None or not topology.hosts_forward:
        return
    for spec, stack in evidence.resolved.stacks.items():
        if isinstance(stack.routing, Vlb) and spec in evidence.rows["stack"]:
            yield (
                f"{spec} detours each packet through a random GPU, so even traffic within a server "
                "crosses the NICs. Use a --stack with spray or ecmp routing, such as "
                f"spray/{stack.transport.kind}."
            )


def _get_tree_height(topology: Topology) -> int:
    """Return the number of switch tiers if there are several and no cable stays within one."""
    if topology.hosts_forward:
        return 0
    tiers = topology.compute_tiers()
    is_layered = (tiers[topology.link_src] != tiers[topology.link_dst]).all()
    return int(tiers.max()) if is_layered and tiers.max() > 1 else 0


def check_detours_of_operations(evidence: RunEvidence) -> Iterator[str]:
    """Report single-packet operations under VLB, unless the fabric offers no longer paths."""
    topology = evidence.resolved.topology
    router_count = topology.node_count - (0 if topology.hosts_forward else topology.host_count)
    for name, clients in evidence.client_classes.items():
        routing = evidence.resolved.stacks[clients["stack"]].routing
        is_detoured = isinstance(routing, Vlb) and router_count > 2
        if is_detoured and clients["uses_datagrams"] and clients["finished"]:
            yield (
                f"{clients['stack']} detours each {clients['bytes']:,} B operation of class {name} "
                "through a random node, which about doubles its hops. It spends "
                f"{format_time(1000 * clients['fabric_mean_ns'])} in the fabric on average. Use "
                "shortest paths for it, with stack=spray/udp in its workload, or with --stack."
            )


def _needs_ordering(transport: Transport) -> bool:
    if isinstance(transport, WindowTransport):
        return not transport.tolerates_reordering
    return isinstance(transport, Roce)


def check_reordering(evidence: RunEvidence) -> Iterator[str]:
    """Report a transport that mistakes the reordering of its routing for loss."""
    records, resolved = evidence.raw.flows, evidence.resolved
    for spec, stack in resolved.stacks.items():
        if stack.routing.preserves_order or not _needs_ordering(stack.transport):
            continue
        has_stack = resolved.flows.table["stack"].fill_null(resolved.scenario.stack) == spec
        sent, resent, dropped = (
            int(np.sum(records[name], where=has_stack.to_numpy(), dtype=np.int64))
            for name in ("sent_packets", "retransmits", "drops")
        )
        if resent - dropped > _MIN_SPURIOUS_FRACTION * sent:
            yield (
                f"{stack.routing.kind} reorders packets, which {stack.transport.kind} treats as "
                f"loss: {resent:,} of {sent:,} packets were retransmissions, for {dropped:,} "
                f"drops. Use --stack ecmp/{stack.transport.kind}, or a transport that tolerates "
                "reordering, such as uec or ndp."
            )
