"""Every import path and member that the user docs of rascnet 0.1.0 print still exists.

The lists are frozen: add to them at a release, and remove a name only with an upgrade step in
CHANGELOG.md.
"""

import importlib
import inspect

import pytest
import simpy

import rascnet

MODULE_MEMBERS = {
    "rascnet": "Fabric InputError Result capacity compare graph place run service",
    "rascnet.allocation.draft": "shelves_of",
    "rascnet.allocation.policies.base": "POLICIES Policy",
    "rascnet.allocation.records": "Chooser Cluster",
    "rascnet.engine.records": "Connection Packet Stack",
    "rascnet.figures.kinds": "KINDS Choices",
    "rascnet.jit": "Span Struct kernel",
    "rascnet.routing.base": "ROUTINGS Routing",
    "rascnet.services.base": "Model Service",
    "rascnet.specs": "option",
    "rascnet.study.results.saved": "saved_runs",
    "rascnet.topology.base": "TOPOLOGIES TopologyScheme",
    "rascnet.topology.wiring": "pairs wire",
    "rascnet.transport.base": "TRANSPORTS",
    "rascnet.transport.tcp": "halve restart",
    "rascnet.transport.window": "Rule Window WindowTransport",
    "rascnet.units": "Picoseconds",
    "rascnet.workload.base": "WORKLOADS Workload",
    "rascnet.workload.model": "Flows",
}
CLASS_MEMBERS = {
    "rascnet.Fabric": "hosts read result transfer workloads_have_ended write",
    "rascnet.Result": "clients flows latencies links load samples summary",
    "rascnet.allocation.policies.base.Policy": "install",
    "rascnet.allocation.records.Chooser": "rank",
    "rascnet.engine.records.Connection": "label sent",
    "rascnet.engine.records.Packet": "label",
    "rascnet.engine.records.Stack": "route",
    "rascnet.routing.base.Routing": "install",
    "rascnet.services.base.Service": "duration start warmup",
    "rascnet.topology.base.TopologyScheme": "build_rack",
    "rascnet.transport.window.Rule": "initial_size on_ack on_loss on_open on_timeout",
    "rascnet.transport.window.Window": "base_rtt_ps newly_arrived rtt_ps size slot",
    "rascnet.transport.window.WindowTransport": "rule",
    "rascnet.workload.base.Workload": "generate",
    "rascnet.workload.model.Flows": "of",
}
FIGURE_KINDS = "classes fct latency links percentile queue rate slowdown tail trace"


def import_member(module_name, member_name):
    return getattr(importlib.import_module(module_name), member_name)


def assert_has_attributes(value, names):
    assert [name for name in names.split() if not hasattr(value, name)] == []


@pytest.mark.parametrize("module_name", MODULE_MEMBERS)
def test_module_exports_released_names(module_name):
    assert_has_attributes(importlib.import_module(module_name), MODULE_MEMBERS[module_name])


@pytest.mark.parametrize("class_path", CLASS_MEMBERS)
def test_class_has_released_members(class_path):
    cls = import_member(*class_path.rsplit(".", 1))

    field_names = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    assert set(CLASS_MEMBERS[class_path].split()) <= field_names | set(dir(cls))


def test_released_figure_kinds_exist():
    assert set(FIGURE_KINDS.split()) <= set(import_member("rascnet.figures.kinds", "KINDS"))


def test_returned_objects_have_released_members():
    placement = rascnet.place(resources="uniform:nodes=2,cpu=4", requests="poisson:count=3,cpu=1")
    assert_has_attributes(placement, "outcomes placements summary wire")
    study = rascnet.compare(topology="star:2", stack="tcp", workload="incast:size=1kB", jobs=1)
    assert_has_attributes(study, "results")
    service = rascnet.service("caching:invalidate-all,warmup=1ms,duration=1ms")
    assert_has_attributes(service, "fabric latencies_ns summary")
    assert {"latency_ns", "operations", "operations_per_s", "unfinished"} <= set(service.summary)


def test_fabric_accepts_released_keywords():
    env = simpy.Environment()
    fabric = rascnet.Fabric(env, topology="star:2", stack="tcp", background_ns=1e6)
    keywords = {"size": "64B", "name": "calls", "priority": 1, "weight": 2}

    fabric.transfer(src=0, dst=1, **keywords)
    fabric.read(client=0, server=1, service="10ns", **keywords)
    fabric.write(client=0, server=1, service="10ns", **keywords)
    env.run()

    assert fabric.result().flows["status"].to_list() == ["finished"] * 3
    assert_has_attributes(fabric, "notes")
