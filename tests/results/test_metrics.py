"""Each metric covers the interval and the traffic that its name implies."""

import re
from pathlib import Path

import polars as pl
import pytest
from helpers import NS_PER_US, SIMPLE_OPTIONS, assert_rejected, cli, create_flow, simulate

import rascnet
from rascnet.scenario import probes

ENGINES = ["packet", "fluid"]
INCAST = ("-t", "star:9", "-w", "incast:size=300kB", "--queue", "20p", "--no-plot")
TORNADO = "poisson:pattern=tornado,load={},size={},duration={}"


def get_utilisation(result, src, dst):
    return result.links.filter(src=src, dst=dst)["utilisation"].item()


def read_first_table(*arguments):
    """Return the first row of the first table that the command prints, by heading."""
    lines = cli(*arguments).stdout.splitlines()
    headings, cells = (re.split(r" {2,}", line.strip()) for line in lines[:2])
    return dict(zip(headings, cells, strict=False))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("window", [{}, {"warmup": "1s"}, {"measure": "3s"}])
def test_utilisation_excludes_the_idle_time_before_the_first_start(engine, window):
    result = simulate("mesh:2", create_flow(0, 1, 99, start_us=2_000_000), engine=engine, **window)
    assert get_utilisation(result, 0, 1) == pytest.approx(0.99)
    assert result.summary["utilisation_interval_ns"] == {"start": 2e9, "end": 2e9 + 100 * NS_PER_US}


@pytest.mark.parametrize("engine", ENGINES)
def test_utilisation_covers_only_the_measuring_window(engine):
    """Link 0>1 is busy for the window's first 30 us, and link 1>0 for its last 80 us."""
    flows = create_flow(0, 1, 130), create_flow(1, 0, 500, start_us=120)
    result = simulate("mesh:2", *flows, engine=engine, warmup="100us", measure="100us")
    assert result.links["utilisation"].to_list() == pytest.approx([0.3, 0.8], abs=0.011)
    assert result.links["packets"].to_list() == [130, 500]


def test_link_event_totals_exclude_the_warmup():
    flows = [create_flow(src, 4, 100) for src in range(4)] + [create_flow(0, 1, 1, start_us=5000)]
    options = {"pfc": True, "queue": "5p"}
    assert simulate("star:5", *flows, **options).summary["paused_ns"] > 0
    assert simulate("star:5", *flows, **options, warmup="4ms").summary["paused_ns"] == 0


@pytest.mark.parametrize(
    "options",
    [
        *({"stack": stack} for stack in ("tcp", "spray/ndp", "ecmp/dcqcn", "ideal-m", "reps/uec")),
        {"stack": "tcp", "loss": "1%", "fairness": "class"},
        {"stack": "rasc-net", "engine": "fluid", "queue": None},
    ],
    ids=str,
)
def test_reading_counters_during_a_run_changes_no_result(options, monkeypatch):
    workload = ["poisson:load=1.5,size=30kB,duration=300us", "incast:size=50kB,priority=1"]
    options = {"topology": "torus:3x3", "workload": workload, "queue": "20p"} | options
    options |= {"warmup": "77us", "measure": "111us"}
    probed = rascnet.run(**options)
    for probe in (probes.LinkProbe, probes.DeliveryProbe):
        monkeypatch.setattr(probe, "due_ps", probes.NEVER)
    unprobed = rascnet.run(**options)
    assert probed.exact_flows.equals(unprobed.exact_flows)
    assert probed.links.drop("utilisation").equals(unprobed.links.drop("utilisation"))
    assert not probed.links.equals(unprobed.links)


@pytest.mark.parametrize(
    ("options", "start_range"),
    [
        ("-w flows.csv --measure 1ms", "2s to 2.0001s"),
        ("-w flows.csv --warmup 3s --engine fluid", "2s to 2.0001s"),
        ("-w all-reduce:size=3kB --warmup 1s", r"0ns to [\d.]+us"),
        ("-w memory:operations=100 --warmup 1s", r"0ns to [\d.]+us"),
    ],
)
def test_empty_measuring_window_is_rejected_with_the_range_of_starts(options, start_range):
    Path("flows.csv").write_text("src,dst,bytes,start_us\n0,1,9,2000000\n0,1,9,2000100\n")
    message = assert_rejected("run", "-t", "star:3", "-s", "tcp", *options.split())
    assert re.search(f"warmup=.* measuring window. Start times range from {start_range}", message)


def test_run_that_ends_before_its_first_start_gets_a_note():
    summary = simulate("mesh:2", create_flow(0, 1, 1, start_us=500), until="1us").summary
    assert summary["notes"] == ["The run ended before its first flow starts, at 500 us."]


@pytest.mark.parametrize("until", ["30us", "100us", "200us", "1ms"])
def test_application_slowdown_of_a_truncated_run_is_accurate_or_null(until):
    def get_slowdown(until):
        options = {"topology": "star:4", "stack": "tcp", "link": "100Gbps", "workload": "nvme-of"}
        (summary,) = rascnet.run(**options, until=until).summary["classes"].values()
        return summary["application_slowdown"]

    assert get_slowdown(until) in (None, pytest.approx(get_slowdown("20ms"), rel=0.1))


@pytest.mark.parametrize("until_us", [80, 400])
def test_application_slowdown_counts_the_work_of_unfinished_operations(until_us):
    workload = "memory:clients=0,servers=1,outstanding=4,operations=10000,local_latency=100ns"
    options = SIMPLE_OPTIONS | {"topology": "mesh:2", "workload": workload}
    complete, truncated = (
        rascnet.run(**options, until=until).summary["classes"]["memory"]
        for until in (None, f"{until_us}us")
    )
    assert truncated["unfinished"] == 4
    expected = complete["application_slowdown"]
    assert truncated["application_slowdown"] == pytest.approx(expected, rel=0.02)


def test_operation_rate_includes_the_time_for_which_clients_are_stalled():
    workload = "memory:clients=0,servers=1,operations=100000"
    failure = "link:0-1,at=100us,repair=1s"
    result = rascnet.run(
        **SIMPLE_OPTIONS, topology="mesh:2", workload=workload, fail=failure, until="1ms"
    )
    memory = result.summary["classes"]["memory"]
    assert memory["operations_per_s"] == pytest.approx(memory["finished"] / 1e-3)


@pytest.mark.parametrize("duration", ["5ms", "10ms", "20ms"])
@pytest.mark.parametrize("size", ["1p", "100kB"])
@pytest.mark.parametrize(("load", "expected"), [(0.25, False), (0.35, True)])
def test_saturation_is_independent_of_run_length(load, expected, size, duration):
    """Tornado traffic takes 3 hops in each dimension, so minimal routing carries at most 1/3."""
    workload = TORNADO.format(load, size, duration)
    summary = rascnet.run(topology="torus:8x8", stack="adaptive/udp", workload=workload).summary
    assert (summary["throughput_limit"], summary["saturated"]) == (None, expected)
    assert summary["delivered_load"] < 1 / 3


def test_queues_that_are_still_filling_are_not_saturation():
    workload = "poisson:size=1460B,load=0.9,duration=200us"
    options = {"topology": "fat-tree:k=8", "stack": "spray/udp", "queue": "unlimited"}
    summary = rascnet.run(workload=workload, **options).summary
    assert summary["offered_load"] < summary["throughput_limit"]
    assert summary["saturated"] is None


def test_random_loss_is_not_saturation():
    options = {"topology": "star:4", "workload": "poisson:size=1p,flows=40000", "loss": "5%"}
    summary = rascnet.run(**SIMPLE_OPTIONS, **options).summary
    assert summary["delivered_load"] == pytest.approx(0.3 * 0.95**2, rel=0.03)
    assert summary["saturated"] is False


def test_saturation_is_null_if_flows_last_as_long_as_the_arrivals():
    arguments = ("-t", "star:8", "-s", "tcp", "-w", "poisson:size=1MB,load=0.8,duration=1ms")
    assert "too short to tell" in cli("run", *arguments, "--no-plot").stdout
    assert "saturation unknown" in cli("compare", *arguments, "--no-plot", "--jobs", 1).stdout


@pytest.mark.parametrize("engine", ENGINES)
def test_delivered_load_excludes_other_workloads(engine):
    workload = ["poisson:size=4p,load=0.2,duration=5ms", "permutation:size=2MB"]
    options = SIMPLE_OPTIONS | {"stack": "ecmp/ideal", "engine": engine}
    summary = rascnet.run(**options, topology="star:4", workload=workload).summary
    assert summary["delivered_load"] == pytest.approx(summary["generated_load"], rel=0.01)


@pytest.mark.parametrize("command", [("run",), ("compare", "--jobs", 1, "--vary", "mtu=1kB,2kB")])
@pytest.mark.parametrize(
    ("stack", "heading"), [("spray/ndp", "trims"), ("ecmp/roce", "paused"), ("tcp", "timeouts")]
)
def test_table_shows_the_stack_and_nonzero_congestion_counters(command, stack, heading):
    congested = read_first_table(*command, *INCAST, "-s", stack)
    assert congested["stack"] == stack
    assert float(congested[heading].split()[0].replace(",", "")) > 0
    idle = read_first_table(*command, "-t", "star:2", "-w", "incast:size=1kB", "--no-plot")
    assert not idle.keys() & {"trims", "paused", "timeouts"}


def test_run_shows_the_stack_that_each_class_used():
    arguments = ("run", "-t", "star:3", "-s", "tcp", "--no-plot")
    clients, flows = ("-w", "memory:operations=9"), ("-w", "incast:size=1kB,stack=ecmp/udp")
    assert read_first_table(*arguments, *clients)["stack"] == "tcp"
    assert read_first_table(*arguments, *flows)["stack"] == "ecmp/udp"
    output = cli(*arguments, *clients, *flows).stdout
    assert re.search(r"\nmemory +tcp .*\nincast +ecmp/udp ", output)


@pytest.mark.parametrize(
    ("extra_arguments", "heading"),
    [((), "completion"), (("-w", "poisson:flows=1,start=1ms"), "all-reduce completion")],
)
def test_compare_shows_the_completion_time_of_a_collective(extra_arguments, heading):
    """A ring of 4 hosts takes 6 steps, each of 10 packets over 2 hops."""
    options = [f"--{key}={value}" for key, value in SIMPLE_OPTIONS.items()]
    arguments = (
        "-t",
        "star:4",
        "-w",
        "all-reduce:size=50kB",
        *extra_arguments,
        "--jobs",
        1,
        "--no-plot",
    )
    assert read_first_table("compare", *options, *arguments)[heading] == f"{6 * 13} us"


def test_flows_csv_preserves_connections_as_text():
    Path("input.csv").write_text("src,dst,bytes,connection\n0,1,9,007\n0,1,9,7\n0,1,9,\n")
    rascnet.run(topology="mesh:2", workload="input.csv", out="first", plot=False)
    rerun = rascnet.run(topology="mesh:2", workload="first/flows.csv")
    assert rerun.flows["connection"].equals(pl.Series(["007", "7", None]))
