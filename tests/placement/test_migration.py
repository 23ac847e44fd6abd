"""Chosen failures, and migrations on the placement's clock."""

import polars as pl
import pytest
from helpers import assert_rejected, cli
from migration_checks import check_capacity, check_failed_nodes_are_unused
from placement_checks import check_allocation

from rascnet import place

# Nodes 0 and 1 have the cores, and nodes 2 to 4 the memory.
BLADES = {
    "topology": "star:5",
    "resources": {"node": range(5), "cpu": [8, 8, 0, 0, 0], "memory": [0, 0, 16, 16, 16]},
    "remote": "memory",
}
ONE_REQUEST = {"id": ["a"], "start_s": [0], "end_s": [100], "cpu": [2], "memory": [10]}
ARGUMENTS = "--resources", "uniform:nodes=4,cpu=8,memory=8", "--requests", "poisson:count=9,cpu=1"


def list_hits(result):
    return result.tables["failures"]["element", "request", "outcome"].rows()


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
def test_migration_lasts_its_bytes_over_its_rate_and_counts_against_availability(rate_gbps):
    migration = f"rate={rate_gbps}Gbps,size=2GB"
    result = place(**BLADES, requests=ONE_REQUEST, fail="node:2,at=40s", migration=migration)

    expected_s = 10 * 2 * 8 / rate_gbps
    (copy,) = result.tables["migrations"].to_dicts()
    assert (copy["source"], copy["dst"], copy["bytes"]) == ("checkpoint", 3, 20 * 10**9)
    assert (copy["start_s"], copy["end_s"]) == (40, pytest.approx(40 + expected_s))
    assert result.tables["failures"]["downtime_s"].to_list() == pytest.approx([expected_s])
    assert result.outcomes["availability"][0] == pytest.approx(1 - expected_s / 100)
    assert result.summary["availability"] == pytest.approx(1 - expected_s / 100)


def test_compute_failure_copies_only_the_processor_state():
    result = place(**BLADES, requests=ONE_REQUEST, fail="node:0,at=1", migration="state=3MB")

    assert result.tables["migrations"]["resource", "dst", "bytes"].rows() == [("cpu", 1, 6_000_000)]
    assert result.placements.filter(resource="memory")["node"].to_list() == [2, 2]


def test_link_failure_reroutes_without_a_copy():
    nodes = {"node": [0, 1], "cpu": [8, 0], "memory": [0, 16]}
    options = BLADES | {"topology": "torus:4", "resources": nodes}
    result = place(**options, requests=ONE_REQUEST, fail=["link:0-1,at=5s", "link:1-2,at=500s"])

    assert list_hits(result) == [("0-1", "a", "rerouted"), ("1-2", None, None)]
    assert result.summary["availability"] == 1 and "has no effect" in result.summary["notes"][0]


def test_source_is_allocated_until_the_copy_ends():
    """Request a leaves node 1 when its latency limit fails. Only node 1 then fits b or c."""
    nodes = {"node": [0, 1, 3], "cpu": [8, 0, 0], "memory": [0, 10, 10]}
    requests = {
        "id": list("abc"),
        "start_s": [0, 17.9, 18.1],
        "cpu": [1] * 3,
        "memory": [10] * 3,
        "latency_cpu_memory": ["100ns", None, None],
    }
    options = BLADES | {"topology": "torus:4", "resources": nodes, "migration": "rate=10Gbps"}
    result = place(**options, requests=requests, fail="link:0-1,at=10s")

    assert result.tables["migrations"]["src", "dst", "end_s"].rows() == [(1, 3, 18)]
    assert result.outcomes["status"].to_list() == ["accepted", "rejected", "accepted"]


def test_replica_takes_over_without_downtime_and_is_replaced():
    options = {"replicate": "memory", "migration": "rate=10Gbps", "fail": "node:2,at=10s"}
    result = place(**BLADES, requests=ONE_REQUEST, **options)

    memory = result.placements.filter(resource="memory")
    assert memory["node", "replica"].rows() == [(2, False), (3, True), (3, False), (4, True)]
    assert list_hits(result) == [("2", "a", "failed over")] and result.summary["availability"] == 1
    assert result.tables["migrations"]["kind", "src", "dst", "end_s"].rows() == [
        ("replica", 3, 4, 18)
    ]


@pytest.mark.parametrize(("nodes", "outcome"), [("2+4", "failed over"), ("3+4", "replica lost")])
def test_request_continues_if_no_new_replica_fits(nodes, outcome):
    result = place(**BLADES, requests=ONE_REQUEST, replicate="memory", fail=f"node:{nodes},at=10s")

    assert list_hits(result)[0][2] == outcome and result.summary["availability"] == 1
    assert result.placements.filter(resource="memory", from_s=10)["replica"].to_list() == [False]


@pytest.mark.parametrize(("at_s", "outcome"), [(17, "migrated"), (19, "failed over")])
def test_replica_is_usable_only_after_its_copy(at_s, outcome):
    failures = ["node:2,at=10s,repair=11s", f"node:3,at={at_s}s"]
    result = place(
        **BLADES, requests=ONE_REQUEST, replicate="memory", migration="rate=10Gbps", fail=failures
    )

    assert list_hits(result)[-1] == ("3", "a", outcome)


def test_simultaneous_failures_lose_a_request_that_fits_nowhere():
    result = place(**BLADES, requests=ONE_REQUEST, fail=["node:2+3,at=25s", "node:4,at=25s"])

    assert list_hits(result) == [("2", "a", "lost"), ("3", None, None), ("4", None, None)]
    assert result.summary["availability"] == 0.25 and result.summary["migrations"] == 0


def test_failure_precedes_an_arrival_at_the_same_time():
    result = place(**BLADES, requests=ONE_REQUEST, fail="node:2")

    assert result.placements["node"].to_list() == [0, 3]


@pytest.mark.parametrize("policy", ["first-fit", "radar:epoch=3", "milp:seconds=1"])
def test_batch_without_end_times_is_measured_until_its_migrations_end(policy):
    requests = {"start_s": [0] * 3, "cpu": [6, 1, 1], "memory": [5] * 3}
    options = {"fail": ["node:2,at=2e6s", "node:3,at=2e6s"], "migration": "rate=1Gbps"}
    result = place(**BLADES, requests=requests, policy=policy, **options)

    final = result.placements.filter(pl.col("to_s").is_null(), resource="memory")
    assert final["node"].to_list() == [4] * 3
    assert result.summary["migration_downtime_s"] == pytest.approx(
        40 * len(result.tables["migrations"])
    )
    check_allocation(result.report.allocation)


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "best-fit", "pool": "memory"},
        {"policy": "fabric-aware", "pool": "memory", "replicate": "memory"},
        {"policy": "radar", "remote": "memory"},
        {"policy": "first-fit", "pool": "memory", "plan": "example"},
    ],
)
def test_no_capacity_is_exceeded_and_no_failed_node_is_used_during_migrations(options):
    result = place(
        topology="torus:4x4",
        resources="uniform:cpu=32,memory=96",
        requests="poisson:count=500,cpu=1-12,memory=2-60,lifetime_s=45,tiers=3,latency=200ns",
        failures="links,scale_s=400,age_s=0-100,repair_s=9",
        fail=["node:0-2,at=100s,repair=150s", "random:20%,at=200s,repair=300s"],
        migration="rate=20Gbps",
        **options,
    )

    copies = result.tables["migrations"]
    assert set(copies["source"]) == {"node", "checkpoint"} and not copies["complete"].all()
    check_capacity(result)
    check_failed_nodes_are_unused(result)
    migrations = copies.filter("complete").group_by("migration")
    durations = migrations.agg(s=(pl.col("end_s") - pl.col("start_s")).first(), b=pl.sum("bytes"))
    assert durations["s"].to_list() == pytest.approx((durations["b"] * 8 / 20e9).to_list())


def test_snapshot_routes_around_failed_hardware():
    nodes = {"node": [0, 1], "cpu": [8, 0], "memory": [0, 16]}
    options = BLADES | {"topology": "torus:4", "resources": nodes, "wire": "duration=50us"}
    links = place(**options, requests=ONE_REQUEST, fail="link:0-1,at=5s", at_s=6).tables["links"]

    assert (links.filter(pl.col("src") + pl.col("dst") == 1)["bytes"] == 0).all()
    assert (links.filter(pl.col("src") + pl.col("dst") != 1)["bytes"] > 0).all()


@pytest.mark.parametrize(
    ("migration", "fail"),
    [
        ("pause=1ms", "node:2"),
        ("priority=0", "node:2"),
        ("rate=1Gbps,size=0", "node:2"),
        ("size=1", ()),
    ],
)
def test_unused_migration_parameter_gets_a_note(migration, fail):
    (note,) = place(**BLADES, requests=ONE_REQUEST, migration=migration, fail=fail).summary["notes"]

    assert note.startswith(f"migration: {migration.partition('=')[0]} has no effect")


def test_study_varies_the_migration_rate_and_the_failure_time():
    arguments = *ARGUMENTS[:3], "poisson:count=9,cpu=1,memory=1", "--fail", "node:0,at=20s"
    varied = "--vary", "migration.rate=1Gbps,2Gbps", "--vary", "fail.at=20s,21s"
    cli("compare", *arguments, *varied, "-j", 1, "--no-plot", "--out", "out")

    slow, _, fast, _ = pl.read_csv("out/results.csv")["migration_downtime_s"]
    assert slow > fast > 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--fail", "node:9"), 'no node "9"'),
        (("--fail", "node:1,at=5s,repair=4s"), "repair must come after"),
        (("--fail", "node:1,at=soon"), '"soon" is not a time'),
        (("--migration", "rat=1Gbps"), 'Did you mean "rate"'),
        (("--replicate", "memory"), "Add --remote or --pool"),
    ],
)
def test_invalid_options_are_rejected(arguments, expected_message):
    assert expected_message in assert_rejected("place", *ARGUMENTS, *arguments)
