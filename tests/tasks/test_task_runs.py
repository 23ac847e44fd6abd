"""Task graphs with every stack and feature, on any number of threads, and their saved results."""

import json

import pytest
from engine.test_partitions import STACKS, draw_options, run_with_layout, serialise_result
from helpers import cli, cli_json
from task_graphs import build_workload, draw_tasks

import rascnet
from rascnet.jit import as_array
from rascnet.results.tables import build_result
from rascnet.scenario.builder import resolve_scenario
from rascnet.scenario.inputs import load_scenario
from rascnet.scenario.runner import simulate_scenario
from rascnet.tasks.analysis import message_log

COLLECTIVES = [
    ("all-reduce", "ring"),
    ("all-reduce", "tree"),
    ("all-gather", "halving-doubling"),
    ("all-to-all", "direct"),
    ("broadcast", "ring"),
]


def build_mixed_workload(seed, **options):
    """Random sends and compute steps, beside collectives on two overlapping groups."""
    kind, algorithm = COLLECTIVES[seed % len(COLLECTIVES)]
    options = {"algorithm": algorithm, "channels": 2, "chunk": "8kB", "step": "300ns"} | options
    graph = build_workload(draw_tasks(3 * seed + 1, 6, 30), 6, **options)
    for group in ([5, 0, 3, 2], range(6)):
        for rank in group:
            compute = graph.add_compute(rank, f"{rank}us")
            graph.add_collective(rank, kind, "50kB", group=group, after=compute)
    return graph


@pytest.fixture
def small_log(monkeypatch):
    monkeypatch.setattr(message_log, "MAX_LOGGED_MESSAGES", 50)
    monkeypatch.setattr(message_log, "SAMPLE_SIZE", 20)


def serialise_job_result(result):
    tables = {name: table.write_csv() for name, table in result.job_tables.items()}
    return serialise_result(result) | tables


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 6])
def test_results_are_independent_of_threads(seed, monkeypatch, request):
    if seed % 2:
        request.getfixturevalue("small_log")
    options = draw_options(seed + 3 * len(STACKS))
    graph = build_mixed_workload(seed, repeat=2, priority=seed % 2, hosts="1-6")
    options["workload"] = [options["workload"][0], graph]

    expected = serialise_job_result(run_with_layout(options, 1, 1, monkeypatch))

    for thread_count, partition_count in ((2, 2), (3, 7)):
        result = run_with_layout(options, thread_count, partition_count, monkeypatch)
        assert serialise_job_result(result) == expected
        assert result.summary["partitions"] > 1


@pytest.mark.parametrize(
    ("options", "status"),
    [
        *(({"stack": stack, "loss": "1%"}, "finished") for stack in ("spray/ndp", "ecmp/roce")),
        ({"stack": "ideal-m"}, "finished"),
        ({"stack": "ecmp/dcqcn", "fail": "link:0-1,at=5us"}, "finished"),
        ({"stack": "vlb/udp", "loss": "2%"}, "unfinished"),
        ({"stack": "tcp", "fail": "node:2,at=8us"}, "failed"),
        ({"stack": "ecmp/udp", "fail": "node:2,at=8us,delay=1us"}, "failed"),
    ],
)
def test_every_run_ends_and_accounts_for_every_message(options, status):
    workload = build_mixed_workload(1, repeat=2)
    resolved = resolve_scenario(
        load_scenario(None, {"topology": "torus:3x3", "workload": workload} | options)
    )

    raw = simulate_scenario(resolved)

    summary, ranks = build_result(resolved, raw).summary, raw.jobs.get_ranks(0)
    assert not summary["partial"] and summary[status] > 0
    assert ranks["has_ended"].all() and ranks["pending_count"].sum() == 0
    assert ranks["sent_messages"].sum() == summary["flows"]
    assert ranks["received_messages"].sum() == summary["finished"]
    assert ranks["undelivered_messages"].sum() == summary["flows"] - summary["finished"]
    assert (summary["completion_ns"] is None) == (status != "finished")
    assert (summary["classes"]["tasks"]["iteration_ns"] is None) == (status != "finished")


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_flow_rows_are_the_messages_that_the_links_carried(seed):
    workload = build_mixed_workload(seed, repeat=2)

    result = rascnet.run(topology="hyperx:6", stack="ecmp/udp", header="0B", workload=workload)

    sent_bytes = result.flows["src", "dst", "bytes"].group_by("src", "dst").sum()
    assert {*sent_bytes.rows()} == {row[:3] for row in result.links.rows() if row[2]}
    assert (result.flows["status"] == "finished").all() and result.summary["mean_hops"] == 1


@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_sampled_log_changes_no_total(engine, request):
    options = {"topology": "torus:3x3", "stack": "rasc-net", "engine": engine}
    options["workload"] = build_mixed_workload(0, repeat=3)
    complete = rascnet.run(**options)
    request.getfixturevalue("small_log")

    sampled = rascnet.run(**options)

    assert len(sampled.flows) <= 20 and "random sample" in sampled.summary["notes"][0]
    assert {*sampled.flows.drop("id").rows()} < {*complete.flows.drop("id").rows()}
    assert sampled.links.equals(complete.links) and sampled.ranks.equals(complete.ranks)
    for key in ("flows", "finished", "completion_ns"):
        assert sampled.summary[key] == complete.summary[key]
    for key in ("operations", "finished", "throughput_gbps", "bus_bandwidth_gbps"):
        assert sampled.summary["classes"]["tasks"][key] == complete.summary["classes"]["tasks"][key]


def test_memory_follows_the_active_messages():
    scenario = load_scenario(None, {"topology": "torus:64", "workload": "all-reduce:size=64kB"})

    executor = simulate_scenario(resolve_scenario(scenario)).jobs.executor

    assert as_array(executor.ranks)["received_messages"].sum() == 64 * 126
    assert executor.message_pool.used_count <= 2 * 64


def test_background_job_repeats_until_the_foreground_ends():
    background = build_mixed_workload(0, background=True, priority=1, name="job")

    summary = rascnet.run(
        topology="torus:3x3", stack="ecmp/roce", workload=[background, "permutation:size=1MB"]
    ).summary

    job = summary["classes"]["job"]
    assert summary["completion_ns"] == summary["classes"]["permutation"]["completion_ns"]
    assert job["finished_ranks"] == 0 and job["iteration_ns"] < summary["completion_ns"]


def test_saved_results_reopen_whole_and_have_a_valid_timeline(tmp_path):
    options = {"topology": "torus:3x3", "workload": build_mixed_workload(0), "trace": "flow=20"}
    result = rascnet.run(**options, out=tmp_path / "a", plot=False)

    loaded = rascnet.Result.load(tmp_path / "a")
    loaded.save(tmp_path / "b", plot=False)

    for name, table in result.job_tables.items():
        assert loaded.job_tables[name].equals(table)
    assert len(result.samples["trace"]) > 0
    timeline, copy = ((tmp_path / name / "timeline.json").read_text() for name in "ab")
    slices = [event for event in json.loads(timeline)["traceEvents"] if event["ph"] == "X"]
    assert timeline == copy and len(slices) == len(result.operations) + len(result.critical_path)
    thread_ends = {}
    for event in slices:
        assert event["ts"] >= thread_ends.get((event["pid"], event["tid"]), 0) - 1e-6
        thread_ends[event["pid"], event["tid"]] = event["ts"] + event["dur"]
    rerun = cli_json("run", tmp_path / "a" / "scenario.toml", "--out", tmp_path / "c", "--no-plot")
    assert rerun["completion_ns"] == result.summary["completion_ns"]


def test_run_and_compare_lead_with_the_iteration_time(tmp_path):
    build_mixed_workload(0).to_frame().write_csv(tmp_path / "job.csv")
    options = ["-t", "torus:3x3", "-w", f"tasks:{tmp_path / 'job.csv'}", "--no-plot"]

    run = cli("run", *options, "--out", tmp_path / "run")
    comparison = cli(
        "compare", *options, "-s", "tcp", "-s", "ecmp/roce", "-j", 1, "--out", tmp_path / "c"
    )

    assert run.stdout.split()[:4] == ["class", "ranks", "finished", "iteration"]
    assert comparison.stdout.split()[:3] == ["stack", "tasks", "iteration"]
