"""Subsampling, scaling and pool sizes of resource sources, and partial column mappings."""

from collections import Counter
from pathlib import Path

import pytest
from helpers import assert_rejected
from placement_checks import check_allocation, files

import rascnet
from rascnet.placement.options import Placement

ALIBABA_NODES = "sn,cpu_milli,memory_mib,gpu,model\n" + "".join(
    f"n{index},32000,262144,0,\n" if index < 30 else f"n{index},96000,524288,8,V100\n"
    for index in range(40)
)
ALIBABA_PODS = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,"
    "scheduled_time\np0,4000,2048,2,500,,10,90,30\n"
)


@pytest.fixture(autouse=True)
def write_alibaba_lists(use_empty_directory):
    Path("list.csv").write_text(ALIBABA_NODES)
    Path("pods.csv").write_text(ALIBABA_PODS)


def build_problem(resources, requests="poisson:count=1,cpu=1", **options):
    return Placement.check(
        {"resources": resources, "requests": requests, **options}
    ).build_problem()


def list_node_names(hardware):
    return hardware.topology.ids[hardware.components["node"].unique().sort()].tolist()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_samples_are_nested_and_keep_proportions_and_names(seed):
    small, large = (
        build_problem(f"list.csv,{sample}", seed=seed).hardware
        for sample in ("sample_nodes=8", "sample=50%")
    )

    assert Counter(small.kinds) == {None: 6, "v100": 2}
    assert Counter(large.kinds) == {None: 15, "v100": 5}
    assert set(list_node_names(small)) < set(list_node_names(large))
    for name, (cpu, *_) in zip(list_node_names(large), large.capacity, strict=True):
        assert cpu == (32 if int(name[1:]) < 30 else 96)


@pytest.mark.parametrize(
    ("resources", "topology", "host_count"),
    [
        ("list.csv,sample_nodes=6", None, 6),
        ("list.csv,sample_nodes=6", "torus:3x3", 9),
        ("list.csv,sample_nodes=6", "star:50", 50),
        ("uniform:cpu=4,sample=50%", "star:12", 12),
        ("blades:compute=9,memory=3,sample=0.5", None, 6),
        ("radar:rack,sample_nodes=6", None, 9),
    ],
)
def test_sample_of_any_source_fits_the_fabric(resources, topology, host_count):
    hardware = build_problem(resources, topology=topology).hardware

    assert (len(list_node_names(hardware)), hardware.topology.host_count) == (6, host_count)


@pytest.mark.parametrize(
    "resources", ["list.csv", "olrsa", "radar:pod", "uniform:cpu=3,memory=7", "blades:servers=3"]
)
def test_scale_multiplies_one_resource(resources):
    original = build_problem(resources).hardware.capacity
    scaled = build_problem(f"{resources},memory_scale=0.3").hardware.capacity

    assert scaled[:, 1] == pytest.approx(0.3 * original[:, 1], rel=1e-8)
    assert (scaled[:, 0] == original[:, 0]).all()


def test_find_searches_the_scale_of_a_node_file():
    files()
    options = {"find": "memory_scale=0.5..2", "require": "acceptance>=1", "jobs": 1}

    (found,) = rascnet.compare(resources="nodes.csv", requests="vms.csv", **options).found

    assert float(found["memory_scale"]) == pytest.approx(10 / 8, rel=0.01)


def test_pool_size_confines_a_request_to_consecutive_nodes_of_one_domain():
    nodes = {"node": range(7), "cpu": [8] * 7, "memory": [8] * 7, "domain": [*"ababaab"]}
    requests = "poisson:count=200,lifetime_s=4,cpu=1,memory=6-14"

    result = rascnet.place(resources=nodes, requests=requests, pool="memory", pool_size=2)

    check_allocation(result.report.allocation)
    granted = result.placements.drop_nulls("node").group_by("request").agg("node")["node"]
    spans = {frozenset(nodes) for nodes in granted if len(set(nodes)) > 1}
    assert spans == {frozenset(pair) for pair in [(0, 2), (4, 5), (1, 3)]}


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("memory=memory_mib/2048", {"cpu": 32, "memory": 128, "gpu": 0}),
        ("domain=model", {"cpu": 32, "memory": 256, "gpu": 0}),
        ("dram=memory_mib", {"cpu": 32, "gpu": 0, "dram": 262144}),
        ("ignore=gpu", {"cpu": 32, "memory": 256}),
    ],
)
def test_mapping_one_column_keeps_the_node_layout(mapping, expected):
    hardware = build_problem(f"list.csv,{mapping}").hardware

    assert dict(zip(hardware.resources, hardware.capacity[0], strict=True)) == expected
    assert hardware.kind_names == ["v100"]


def test_mapping_one_column_keeps_the_request_layouts():
    Path("vmtable.csv").write_text("v,s,d,600,6000,1,1,1,x,2,4\n")
    columns = "id", "start_s", "end_s", "cpu", "memory", "gpu"

    pods = build_problem("list.csv", "pods.csv,start_s=scheduled_time").requests
    vms = build_problem("list.csv", "vmtable.csv,start_s=created/2").requests
    without_gpu = build_problem("uniform:cpu=8,memory=8", "pods.csv,ignore=gpu").requests

    assert pods.select(columns).row(0) == ("p0", 30, 90, 4, 2, 1)
    assert vms.select(columns).row(0) == ("v", 300, 6000, 2, 4, 0)
    assert without_gpu.select(columns[:-1]).row(0) == ("p0", 10, 90, 4, 2)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("memroy_scale=2", 'memroy_scale: no resource is called "memroy". Did you mean "memory"?'),
        ("memory_scale=0", 'memory_scale: "0" is not a factor'),
        ("memory_scale=1e17", "exceeds the maximum of 1e+18"),
        ("sample=256", "exceeds the maximum of 100%"),
        ("sample_nodes=41", "sample_nodes=41 exceeds the source's 40 nodes"),
        ("sample=1,sample_nodes=2", "not both"),
        ("sample_nodes=10 -t star:4", "there are 10 nodes, but the fabric has 4 hosts"),
        ("sample=1 --pool-size 0", '"0" is neither a node count'),
    ],
)
def test_invalid_transform_is_rejected(parameters, expected):
    arguments = f"place --requests pods.csv --resources list.csv,{parameters}".split()

    assert expected in assert_rejected(*arguments)
