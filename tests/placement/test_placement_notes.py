"""Notes of a placement: about its input, and about options that have no effect."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import cli, cli_json
from placement_checks import files

from rascnet import capacity, compare, place
from rascnet.allocation.model import RequestTable
from rascnet.allocation.requests.poisson import Poisson
from rascnet.allocation.resources.blades import Uniform

SOURCE_NOTES = ["A note about the resources.", "A note about the requests."]
SOURCES = {"resources": "uniform:nodes=2,cpu=8", "requests": "poisson:cpu=1-4,count=50,load=0.5"}


@pytest.fixture
def sources_with_notes(monkeypatch):
    build, generate = Uniform.build_hardware, Poisson.generate_table
    monkeypatch.setattr(
        Uniform, "build_hardware", lambda *args: replace(build(*args), notes=(SOURCE_NOTES[0],))
    )
    monkeypatch.setattr(
        Poisson, "generate_table", lambda *args: RequestTable(generate(*args), (SOURCE_NOTES[1],))
    )


@pytest.mark.parametrize("flags", [(), ("--simulate",)])
def test_source_notes_are_saved_and_printed(sources_with_notes, flags):
    options = [f"--{key}={value}" for key, value in SOURCES.items()]
    output = cli("place", *options, *flags, "--no-plot", "--out", "out").output
    assert json.loads(Path("out/summary.json").read_text())["notes"][:2] == SOURCE_NOTES
    assert all(note in output for note in SOURCE_NOTES)


def test_study_includes_source_notes(sources_with_notes):
    study = compare(**SOURCES, policy=["first-fit", "best-fit"], jobs=1, plot=False)
    assert all(any(note in line for line in study.notes) for note in SOURCE_NOTES)


NODES = "node,cpu,memory,gpu\n0,8,0,1\n1,1,8,1\n"
REQUESTS = "start_s,end_s,cpu,memory\n0,10,2,1\n1,10,1,1\n"
BATCH = REQUESTS.replace("\n1,", "\n0,")
POOLED = {"pool": "memory"}
SIMULATED = POOLED | {"wire": "duration=20us"}
FAILING = {"failures": "blades"}


def add_column(name, *values):
    rows = zip(REQUESTS.splitlines(), (name, *values), strict=True)
    return "".join(f"{row},{value}\n" for row, value in rows)


def get_notes(table=REQUESTS, **options):
    files(NODES, table)
    return place(**{"resources": "nodes.csv", "requests": "vms.csv"} | options).summary["notes"]


@pytest.mark.parametrize(
    ("subject", "options", "enabling_options"),
    [
        ("--stack", {"stack": "ecmp/udp"}, {"policy": "fabric-aware"}),
        ("--queue", {"queue": "1MB"}, SIMULATED),
        ("--mtu", {"mtu": "9000B"}, SIMULATED),
        ("--header", {"header": "64B"}, SIMULATED),
        ("--pfc", {"pfc": True}, SIMULATED),
        ("--buffer", {"buffer": "10MB"}, SIMULATED),
        ("--link", {"link": "1Gbps"}, POOLED | {"requests": "vms.csv,traffic=1Mbps"}),
        ("--latency", {"latency": "1us"}, POOLED | {"requests": "vms.csv,latency=1ms"}),
        (
            "--latency",
            {"latency": "1us", "resources": "radar", "requests": "radar"},
            {"topology": "star:9"},
        ),
        ("--seed", {"seed": 2}, {"policy": "random"}),
        ("--seed", {"seed": 2}, {"requests": "vms.csv,load=0.9"}),
        ("--seed", {"seed": 2, "policy": "radar"}, {"table": BATCH}),
        ("--at-s", {"at_s": 2, "plot": False}, {"plot": True}),
        ("--pool gpu", {"pool": "gpu"}, {"table": add_column("gpu", 1, 1)}),
        ("--remote memory", POOLED | {"remote": "memory"}, {"pool": "none"}),
        ("--load-capacity", {"load_capacity": "cpu=9"}, {"requests": "vms.csv,load=0.9"}),
        ("requests: tier", {"table": add_column("tier", 1, 2)}, {"plan": "example"}),
        ("requests: group", {"table": add_column("group", 1, 1)}, SIMULATED),
        ("requests: traffic_cpu_memory", {"requests": "vms.csv,traffic=1Mbps"}, POOLED),
        ("requests: from_s", {"requests": "vms.csv,from_s=0"}, {"requests": "vms.csv,from_s=1"}),
        ("requests: to_s", {"requests": "vms.csv,to_s=11"}, {"requests": "vms.csv,to_s=9"}),
        (
            "requests: latency",
            POOLED
            | {"requests": "vms.csv,latency=1ms"}
            | {"table": add_column("latency_cpu_memory", "1us", "1us")},
            {"table": add_column("latency_cpu_memory", "1us", "")},
        ),
        ("failures: scale_s", {"failures": "scale_s=9"}, {"failures": "blades,scale_s=9"}),
        (
            "failures: repair_s",
            {"failures": "blades,repair_s=9", "table": BATCH},
            {"table": REQUESTS},
        ),
        (
            "failures: backup",
            {"failures": "components,backup=true"},
            {"failures": "blades,backup=true"},
        ),
        ("policy: epsilon", {"policy": "radar:epsilon=0.1"}, FAILING),
        ("policy: epoch", {"policy": "radar:epoch=3"}, {"table": BATCH}),
        ("policy: alpha", {"policy": "milp:alpha=0.5", "table": BATCH}, FAILING),
        ("policy: homes", {"policy": "fabric-aware:homes=2"}, POOLED),
        (
            "resources: memory_gb",
            {"resources": "blades:servers=1,memory_gb=9"},
            {"resources": "blades:servers=1,memory=1,memory_gb=9"},
        ),
        (
            "resources: racks",
            {"resources": "radar:racks=6", "topology": "star:9"},
            {"topology": None},
        ),
        (
            "wire: message",
            POOLED | {"wire": "duration=20us,message=1KiB"},
            {"table": add_column("group", 1, 1), "pool": "memory", "wire": "message=1KiB"},
        ),
        (
            "wire: unstated",
            POOLED | {"wire": "duration=20us,unstated=1Gbps", "requests": "vms.csv,traffic=1Gbps"},
            {"requests": "vms.csv"},
        ),
    ],
)
def test_option_gets_a_note_only_while_it_has_no_effect(subject, options, enabling_options):
    prefix = f"{subject} has no effect: ", f"{subject} has no effect without"
    assert any(note.startswith(prefix) for note in get_notes(**options))
    assert not any(note.startswith(prefix) for note in get_notes(**options | enabling_options))


def test_saved_placement_with_default_options_has_no_notes():
    assert get_notes(out="out", plot=False) == []
    assert place("out/placement.toml").summary["notes"] == []


def test_snapshot_outside_all_lifetimes_gets_a_note():
    assert get_notes(at_s=10) == [
        "No request is running at --at-s 10. The requests span 0 to 10 s."
    ]


def test_plan_keys_of_the_capacity_command_get_a_note():
    Path("plan.toml").write_text("availability = [1.0]\n[resources.cpu]\nraw = 100\n")
    (note,) = get_notes(plan="plan.toml")
    assert note.startswith("plan: raw has no effect")


def test_capacity_reports_resource_missing_from_plan():
    Path("plan.toml").write_text("availability = [1.0]\n[resources.memory]\nraw = 100\n")
    (note,) = capacity("plan.toml", resource="memroy")["notes"]
    assert "[resources.memroy]" in note
    assert cli_json("capacity", "plan.toml", "--raw", "memroy=5")["notes"] == [note]
    assert note in cli("capacity", "plan.toml", "--raw", "memroy=5").output
    assert "notes" not in cli_json("capacity", "plan.toml", "--raw", "memory=5")
