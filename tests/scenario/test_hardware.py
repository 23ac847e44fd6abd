"""Hardware profiles: their calibration, precedence and saved files, in each command."""

import pytest
from helpers import assert_rejected, cli_json

import rascnet
from rascnet.scenario.hardware import PROFILE_OPTIONS, load_profiles
from rascnet.scenario.inputs import load_scenario
from rascnet.study.definition import load_study
from rascnet.study.grid import Grid
from rascnet.study.study_file import format_study_toml

THREE_SWITCHES = "leaf-spine:leaves=2,spines=1,hosts=1"
MESSAGE = {"stack": "ecmp/udp", "workload": [{"src": 0, "dst": 1, "bytes": 64}]}


def create_scenario(file=None, **options):
    return load_scenario(file, options)


@pytest.mark.parametrize("name", load_profiles())
def test_profile_states_sources_and_sets_only_profile_options(name):
    profile = load_profiles()[name]
    assert all(profile[key] for key in ("summary", "published", "calibrated", "assumed"))
    assert profile["options"].keys() <= set(PROFILE_OPTIONS)
    assert dict(create_scenario(hardware=name)).items() >= profile["options"].items()


@pytest.mark.parametrize("engine", ["packet", "fluid"])
@pytest.mark.parametrize(
    ("hardware", "topology", "published_ns"),
    [
        ("infiniband", "star:2", 2800),
        ("infiniband", THREE_SWITCHES, 3700),
        ("roce", THREE_SWITCHES, 5600),
        ("nvlink", "star:2", 3330),
        ("tpu", "mesh:2", 1000),
    ],
)
def test_message_latency_matches_calibration(hardware, topology, published_ns, engine):
    result = rascnet.run(hardware=hardware, topology=topology, engine=engine, **MESSAGE)
    assert result.summary["completion_ns"] == pytest.approx(published_ns, rel=0.005)


@pytest.mark.parametrize(
    ("options", "published_ns"),
    [({"topology": "mesh:2", "hardware": "cxl-direct"}, 265.2), ({"topology": "cxl-pod"}, 549)],
)
def test_cxl_read_latency_matches_calibration(options, published_ns):
    workload = "memory:clients=0,servers=1,service=115ns,operations=3"
    summary = rascnet.run(stack="ecmp/udp", workload=workload, **options).summary
    assert summary["classes"]["memory"]["latency_ns"]["max"] == pytest.approx(published_ns, abs=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hardware": "Infiniband", "link": "10Gbps"}, {"link": "10Gbps", "latency": "25ns"}),
        ({"hardware": "infiniband", "credits": False}, {"credits": False}),
        ({"hardware": "infiniband", "pfc": True}, {"credits": None, "pfc": True}),
        ({"hardware": "infiniband", "buffer": "1MB"}, {"credits": None}),
        ({"hardware": "infiniband", "stack": "ideal-m"}, {"credits": None}),
        ({"hardware": "roce", "credits": True}, {"credits": True, "pfc": None}),
        ({"topology": "tpu-v4,shape=4x8x8"}, {"hardware": "tpu", "credits": True}),
        ({"topology": "tpu-v4", "hardware": "none"}, {"credits": None, "mtu": "1500B"}),
        ({"topology": "tpu-v4", "hardware": "roce"}, {"hardware": "roce"}),
    ],
)
def test_explicit_options_override_profile(options, expected):
    assert dict(create_scenario(**options)).items() >= expected.items()


@pytest.mark.parametrize("hardware", ["none", "roce", "infiniband"])
def test_saved_scenario_reproduces_and_accepts_another_profile(hardware, tmp_path):
    scenario, path = create_scenario(hardware=hardware, link="7Gbps"), tmp_path / "scenario.toml"
    path.write_text(scenario.to_toml())

    assert dict(create_scenario(path)) == dict(scenario)
    expected = create_scenario(hardware="tpu", link="7Gbps")
    assert dict(create_scenario(path, hardware="tpu")) == dict(expected)


def test_scenario_saved_without_hardware_key_uses_no_profile(tmp_path):
    (path := tmp_path / "scenario.toml").write_text('format = 2\ntopology = "tpu-v4"')
    assert create_scenario(path).hardware == "none"


@pytest.mark.parametrize(
    "options",
    [
        {"vary": {"hardware": ["roce", "tpu", "none"]}, "link": "10Gbps"},
        {"topology": ["tpu-v4", "star:4"]},
        {"hardware": "tpu", "stack": ["tcp", "ideal-m"], "vary": {"engine": ["packet", "fluid"]}},
        {"hardware": "tpu", "stack": ["ideal-m", "tcp"], "credits": False},
    ],
)
def test_saved_study_reproduces_each_point(options, tmp_path):
    grid, path = Grid(load_study(None, options)[0]), tmp_path / "study.toml"
    path.write_text(format_study_toml(grid, {}))

    saved_points = Grid(load_study(path, {})[0]).points

    assert [dict(point.experiment) for point in saved_points] == [
        dict(point.experiment) for point in grid.points
    ]


def test_unknown_profile_is_rejected_with_suggestion():
    message = assert_rejected("run", "--hardware", "infinband")
    assert "hardware: " in message
    assert "infiniband" in message


def test_topology_command_uses_profile():
    assert cli_json("topology", "cxl-pod")["gbps_per_host"] == 256
    assert cli_json("topology", "nvl72")["notes"] == []


def test_fluid_detour_counts_nic_latency_once():
    options = {"hardware": "infiniband", "topology": "torus:5", "stack": "vlb/udp"}
    flows = [{"src": 0, "dst": 1, "bytes": 64, "start": f"{10 * index}us"} for index in range(500)]

    packet_ns, fluid_ns = (
        rascnet.run(workload=flows, engine=engine, **options).summary["fct_ns"]["mean"]
        for engine in ("packet", "fluid")
    )

    assert fluid_ns == pytest.approx(packet_ns, rel=0.02)


@pytest.mark.parametrize(("limit_ns", "path_count"), [(3700, 1), (3699, 0)])
def test_placement_latency_includes_switches_and_nics(limit_ns, path_count):
    placement = rascnet.place(
        topology=THREE_SWITCHES,
        hardware="infiniband",
        nic_latency="1162.5ns",
        resources=[{"node": 0, "cpu": 1, "memory": 0}, {"node": 1, "cpu": 0, "memory": 1}],
        requests=[{"cpu": 1, "memory": 1, "latency_cpu_memory": f"{limit_ns}ns"}],
        remote="memory",
    )
    assert placement.tables["paths"]["latency_ns"].to_list() == [3700] * path_count
