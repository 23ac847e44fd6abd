"""Memory and storage workloads: closed-form latencies, queueing laws and result tables."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import (
    NS_PER_US,
    SIMPLE_OPTIONS,
    assert_rejected,
    cli,
    cli_json,
    create_flow,
    create_star,
)

import rascnet
from rascnet.routing.base import ROUTINGS
from rascnet.transport.base import TRANSPORTS
from rascnet.workload.base import WORKLOADS

ONE_HOP_NS = 2 * 1051.2  # A request and a response of 64 B each.


def run_workloads(*workloads, topology="mesh:2", **options):
    return rascnet.run(
        **{"topology": topology, "workload": list(workloads), **SIMPLE_OPTIONS, **options}
    )


def get_class_summary(*workloads, **options):
    return next(iter(run_workloads(*workloads, **options).summary["classes"].values()))


def get_received_bytes(result, hosts):
    return [result.links.filter(dst=host)["bytes"].sum() for host in hosts]


@pytest.mark.parametrize("reads", [0, 1])
def test_remote_latency_is_sum_of_request_service_and_response(reads):
    spec = f"memory:clients=0,servers=2,size=4096B,service=10us,operations=7,reads={reads}"
    memory = get_class_summary(spec, topology="mesh:3", mtu="4096B")
    assert set(memory["latency_ns"].values()) == {20_656}
    assert (memory["fabric_mean_ns"], memory["device_mean_ns"]) == (10_656, 10_000)
    assert (memory["operations"], memory["writes"]) == (7, 7 * (1 - reads))
    assert memory["completion_ns"] == 7 * 20_656


def test_run_command_reports_operation_class(tmp_path):
    spec = "memory:clients=0,servers=5,size=4096B,outstanding=1,operations=100,service=80ns,reads=1"
    arguments = "run", "-w", spec, "-s", "tcp", "--out", tmp_path, "--no-plot"
    memory = cli_json(*arguments)["classes"]["memory"]
    request_ns, response_ns = 3 * (51.2 + 100), 3 * (1200 + 100) + 1200 + 972.8
    assert memory["operations"] == 100
    assert memory["latency_ns"]["min"] == pytest.approx(request_ns + 80 + response_ns)
    # A request and the ACK of the previous response leave the client at the same instant.
    assert memory["latency_ns"]["p99"] == pytest.approx(request_ns + 80 + response_ns, abs=52)
    assert "100/100" in cli(*arguments).stdout


@pytest.mark.parametrize(("outstanding", "think_ns"), [(1, 0), (8, 0), (8, 3000), (64, 500)])
def test_closed_loop_satisfies_littles_law(outstanding, think_ns):
    spec = f"memory:servers=0+5,size=256B,reads=0.5,outstanding={outstanding},think={think_ns}ns"
    memory = get_class_summary(f"{spec},duration=20ms", topology="torus:3x3", queue="unlimited")
    concurrency = memory["operations_per_s"] * (memory["latency_ns"]["mean"] + think_ns) / 1e9
    assert concurrency == pytest.approx(7 * outstanding, rel=0.005)


@pytest.mark.parametrize("load", [0.3, 0.6, 0.8])
def test_server_with_poisson_arrivals_matches_m_d_1_queue(load):
    spec = f"memory:clients=0,service=10us,iops={load * 1e5},operations=400000,outstanding=1000"
    memory = get_class_summary(spec, link="1000Gbps")
    waiting_ns = 10 * NS_PER_US * load / (2 * (1 - load))  # Pollaczek and Khinchine.
    assert memory["device_mean_ns"] - 10 * NS_PER_US == pytest.approx(waiting_ns, rel=0.04)


@pytest.mark.parametrize(
    ("device", "per_s"),
    [
        ("service=100us,parallelism=4", 40_000),
        ("service=1us,write_service=200us,parallelism=4,reads=0", 20_000),
        ("service=1us,parallelism=0,bandwidth=100MB/s", 100_000),
    ],
)
def test_saturated_drive_throughput_equals_bottleneck_stage(device, per_s):
    storage = get_class_summary(
        f"storage:clients=0,size=1000B,outstanding=32,operations=4000,{device}"
    )
    assert storage["operations_per_s"] == pytest.approx(per_s, rel=0.001)
    assert storage["throughput_gbps"] == pytest.approx(per_s * 8000 / 1e9, rel=0.001)


def test_replicated_write_completes_after_last_replica():
    spec = "storage:clients=0,size=1p,reads=0,replicas=3,outstanding=1,operations=10,service=5us"
    result = run_workloads(f"{spec},bandwidth=10Gbps", topology=create_star(4))
    assert get_received_bytes(result, (1, 2, 3)) == [12_500] * 3
    third_copy_ns = 6 * NS_PER_US
    latency = result.summary["classes"]["storage"]["latency_ns"]
    assert latency["min"] == latency["max"] == third_copy_ns + 6 * NS_PER_US + ONE_HOP_NS


def test_interleaving_stripes_addresses_across_servers():
    result = run_workloads(
        "memory:clients=0,interleave=256B,operations=14", topology=create_star(4)
    )
    assert get_received_bytes(result, (1, 2, 3)) == [6 * 64, 4 * 64, 4 * 64]


def test_client_and_server_percentages_select_disjoint_hosts():
    metrics = cli_json("workload", "memory:clients=50%,servers=25%,reads=0.75", "-t", "torus:4x4")
    assert (metrics["flows"], metrics["clients"], metrics["servers"]) == (0, 8, 4)
    assert (metrics["reads"], metrics["writes"], metrics["operation_bytes"]) == (
        6000,
        2000,
        512_000,
    )


@pytest.mark.parametrize("local", [0, 0.5, 0.99, 1])
def test_slowdown_is_ratio_of_elapsed_time_to_all_local_time(local):
    spec = f"memory:clients=0,operations=200000,local={local},think=20ns,service=100ns"
    memory = get_class_summary(spec)
    remote = memory["operations"] / 200_000
    assert remote == pytest.approx(1 - local, rel=0.07)
    mean_ns = 20 + remote * (ONE_HOP_NS + 100) + (1 - remote) * 80
    assert memory["application_slowdown"] == pytest.approx(mean_ns / 100)
    if local < 1:
        assert memory["completion_ns"] == pytest.approx(200_000 * mean_ns, rel=0.005)


def test_histogram_percentiles_are_within_one_percent():
    count = 20_000  # All start at time 0, so operation k waits for k service times.
    spec = f"memory:clients=0,operations={count},outstanding={count},service=1us"
    latency = get_class_summary(spec, link="1000Tbps", queue="unlimited")["latency_ns"]
    exact_ns = 2 * NS_PER_US + NS_PER_US * np.arange(1, count + 1)
    for key, percent in {"p50": 50, "p99": 99, "p999": 99.9, "p9999": 99.99}.items():
        assert latency[key] == pytest.approx(np.percentile(exact_ns, percent), rel=0.008)


def test_operations_unfinished_at_time_limit_are_counted():
    result = run_workloads("memory:clients=0,service=10us,outstanding=4", until="30us")
    memory = result.summary["classes"]["memory"]
    assert (memory["finished"], memory["unfinished"], memory["latency_ns"]["p99"]) == (2, 4, None)
    assert result.clients["status"].to_list() == ["unfinished"]


def test_window_measures_operations_by_start_time():
    spec = "memory:clients=0,service=7897.6ns,operations=1000000000"
    result = run_workloads(spec, warmup="95us", measure="100us")
    memory = result.summary["classes"]["memory"]
    assert (memory["finished"], memory["unfinished"]) == (10, 0)
    assert result.summary["simulated_ns"] == 200 * NS_PER_US


def test_background_clients_run_until_foreground_finishes():
    result = run_workloads(
        [create_flow(0, 1, 5000)], "memory:clients=1,servers=2,background=true", topology="mesh:3"
    )
    assert result.summary["classes"]["memory"]["finished"] == 5001 * NS_PER_US // (ONE_HOP_NS + 80)


def test_priority_isolates_memory_from_bulk_traffic_on_another_stack():
    def measure_p99_ns(priority):
        bulk = f"all-to-all:size=1MB,stack=vlb+/tcp,background=true,priority={priority}"
        options = {"topology": "torus:4x4", "stack": "ecmp/tcp"}
        return get_class_summary("memory:clients=0,servers=2,operations=300", bulk, **options)[
            "latency_ns"
        ]["p99"]

    idle_ns, queue_count = 2 * ONE_HOP_NS + 80, 6
    assert idle_ns < measure_p99_ns(1) <= idle_ns + queue_count * NS_PER_US < measure_p99_ns(0) / 2


def test_client_table_rows_have_independent_settings():
    rows = [
        {"client": 0, "servers": "1", "class": "near", "operations": 3},
        {"client": 2, "servers": "0", "class": "far", "operations": 5, "service": "1us"},
    ]
    clients = run_workloads(rows, topology="mesh:3").clients
    assert clients["class", "operations"].rows() == [("near", 3), ("far", 5)]
    assert clients["mean_ns"].to_list() == pytest.approx(
        [ONE_HOP_NS + 80, 2 * ONE_HOP_NS + NS_PER_US]
    )


def test_server_ranges_resolve_without_one_topology_scan_each(monkeypatch):
    def create_client_table(servers):
        return [{"client": n, "servers": servers(n), "operations": 9} for n in range(40)]

    listed = run_workloads(
        create_client_table(lambda n: f"{n + 1}+{n + 2} {n + 3}"), topology="star:43"
    )
    calls, replace_strict = [], pl.Series.replace_strict
    monkeypatch.setattr(
        pl.Series, "replace_strict", lambda *a, **k: calls.append(1) or replace_strict(*a, **k)
    )
    ranges = run_workloads(create_client_table(lambda n: f"{n + 1}-{n + 3}"), topology="star:43")
    assert ranges.links.equals(listed.links)
    assert len(calls) < 20


@pytest.mark.parametrize("name", ["cxl-pool", "page-swap", "nvme-of"])
def test_preset_runs_and_cites_sources(name):
    assert {"published", "assumed"} <= WORKLOADS.presets[name].keys()
    each = run_workloads(name, topology="torus:4x4", link="100Gbps").summary["classes"][name]
    assert each["finished"] == pytest.approx(1000 * each["clients"], rel=0.03)
    assert each["application_slowdown"] > 1


def test_client_results_survive_save_load_and_rerun(tmp_path):
    result = run_workloads(
        "memory:reads=0.5,name=007", "tornado:size=9kB", topology="torus:5", out=tmp_path
    )
    for other in (rascnet.Result.load(tmp_path), rascnet.run(tmp_path / "scenario.toml")):
        assert other.latencies.equals(result.latencies)
        assert other.clients.equals(result.clients)
    assert result.latencies["operations"].sum() == result.summary["operations"] == 5000
    run_workloads("tornado:size=9kB", topology="torus:5", out=tmp_path, force=True, plot=False)
    assert not (tmp_path / "clients.csv").exists()


def test_results_do_not_overwrite_input_client_table(tmp_path):
    (path := tmp_path / "clients.csv").write_text("client,servers\n0,1\n")
    assert "--force" in assert_rejected("run", "-w", f"clients:{path}", "--out", tmp_path)
    assert path.read_text() == "client,servers\n0,1\n"


def test_study_tabulates_and_plots_each_class(tmp_path):
    from rascnet.figures.kinds import KINDS, Choices
    from rascnet.study.results.saved import saved_runs

    options = SIMPLE_OPTIONS | {"topology": "mesh:2", "workload": "memory:clients=0,operations=50"}
    study = rascnet.compare(**options, vary={"service": ["1us", "3us"]}, jobs=1, out=tmp_path)
    expected_ns = pytest.approx([ONE_HOP_NS + NS_PER_US, ONE_HOP_NS + 3 * NS_PER_US])
    assert study.results["classes.memory.latency_p99_ns"].to_list() == expected_ns
    assert "memory p99" in repr(study)
    runs = saved_runs([tmp_path])
    cdfs = KINDS["classes"](runs, Choices()).axes[0].lines
    assert [NS_PER_US * line.get_xdata()[-1] for line in cdfs] == expected_ns
    (curve,) = KINDS["percentile"](runs, Choices(None, "p9999", "memory")).axes[0].lines
    assert list(NS_PER_US * curve.get_ydata()) == expected_ns
    assert "memory" in assert_rejected(
        "plot", "classes", tmp_path, "--class", "x", "-o", tmp_path / "a.png"
    )


def test_unbounded_run_is_rejected_by_every_entry_point(tmp_path):
    (path := tmp_path / "endless.cm").write_text("Nodes 2\nConnections 1\n0->1 start 0 size 0\n")
    for entry_point in (rascnet.run, rascnet.compare):
        with pytest.raises(rascnet.InputError, match="never ends"):
            entry_point(topology="mesh:2", workload=path)
    for command in ("run", "compare"):
        assert "never ends" in assert_rejected(
            command, "-t", "mesh:2", "-w", path, "--out", tmp_path / "o"
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run -w memory --engine fluid", "Use the packet engine"),
        ("run --fairness class --engine fluid", "Use the packet engine"),
        ("run -w memory:clients=0,servers=0", "only the client itself"),
        ("run -w storage:servers=1+2,replicas=3", "fewer servers than replicas"),
        ("run -w memory:iops=5,think=1us", "not both"),
        ("run -w memory:speed=2", "requires trace="),
        ("run -w memory:outstanding=65536,operations=1000000", "16,777,216"),
        ("workload memory -o never-written.csv", "requests and replies"),
    ],
)
def test_invalid_configuration_is_rejected(arguments, message):
    assert message in assert_rejected(*arguments.split())


def get_class_rates_gbps(result):
    """Return each class's delivered rate on the shared bottleneck link, in class order."""
    sent = result.flows.group_by("class").agg(pl.sum("sent_packets") - pl.sum("drops"))
    return [packets * 1e4 / result.summary["simulated_ns"] for _, packets in sorted(sent.rows())]


@pytest.mark.parametrize("stack", ["ecmp/udp", "tcp", "ecmp/maxmin"])
@pytest.mark.parametrize(("fairness", "expected"), [("flow", [5, 5]), ("class", [2.5, 7.5])])
def test_class_fairness_is_independent_of_flow_count(stack, fairness, expected):
    tenant_a_flows = [create_flow(src, 4, 10**5, weight=1, **{"class": "a"}) for src in range(3)]
    tenant_b_flow = create_flow(3, 4, 10**5, weight=3, **{"class": "b"})
    options = {"stack": stack, "fairness": fairness, "queue": "50p", "until": "50ms"}
    result = run_workloads([*tenant_a_flows, tenant_b_flow], topology=create_star(5), **options)
    assert get_class_rates_gbps(result) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("fairness", ["flow", "class"])
def test_client_link_shares_follow_weight_not_queue_depth(fairness):
    spec = "memory:servers=2,size=1p,reads=0,duration=10ms"
    workloads = (
        f"{spec},clients=0,outstanding=64,name=a",
        f"{spec},clients=1,outstanding=16,weight=3",
    )
    classes = run_workloads(*workloads, topology=create_star(3), fairness=fairness).summary[
        "classes"
    ]
    assert [each["throughput_gbps"] for each in classes.values()] == pytest.approx(
        [2.5, 7.5], rel=0.02
    )


@pytest.mark.parametrize("stack", ["ecmp/udp", "tcp", "ecmp/maxmin"])
def test_tenants_on_one_host_share_its_link_equally(stack):
    flows = [create_flow(0, 1, 10**5, **{"class": name}) for name in "aaab"]
    classes = run_workloads(flows, stack=stack, fairness="class", until="20ms").summary["classes"]
    assert [each["throughput_gbps"] for each in classes.values()] == pytest.approx([5, 5], rel=0.02)


def test_small_responses_and_bulk_flow_share_link_by_bytes():
    memory = "memory:clients=1,servers=0,size=125B,outstanding=256,weight=3,operations=1000000"
    classes = run_workloads(memory, [create_flow(0, 1, 10**5)], until="5ms").summary["classes"]
    rates = [each["throughput_gbps"] for each in classes.values()]
    assert rates == pytest.approx([7.5, 2.5], rel=0.02)


READ_WRITE_SPEC = "storage:size=5p,reads=0.5,replicas=2,service=1us,outstanding=4,operations=60"
FAULT_OPTIONS = {
    "loss": "2%",
    "fail": ["link:0-1,at=20us", "node:5,at=40us,repair=900us,delay=30us"],
}


@pytest.mark.parametrize(
    "stack",
    [f"{name}/udp" for name in ROUTINGS.schemes] + [f"ecmp/{name}" for name in TRANSPORTS.schemes],
)
def test_operations_complete_despite_loss_and_failures_on_every_stack(stack):
    result = run_workloads(
        READ_WRITE_SPEC, "tornado:size=50p", topology="torus:4x4", stack=stack, **FAULT_OPTIONS
    )
    storage = result.summary["classes"]["storage"]
    assert storage["finished"] == storage["operations"] == 16 * 60
    assert min(storage["retransmits"], storage["drops"]) > 0
    if stack.endswith("udp"):  # Datagrams resend exactly what was dropped.
        assert storage["retransmits"] == storage["drops"]
    assert not result.summary["partial"]


def test_operations_have_no_drops_under_pfc():
    spec = "memory:servers=0,size=20p,reads=0,outstanding=8,operations=50"
    lossy, lossless = (
        get_class_summary(spec, topology=create_star(9), queue="10p", pfc=pfc) for pfc in (0, 1)
    )
    assert lossy["finished"] == lossless["finished"] == 400
    assert lossless["drops"] == 0 < lossy["drops"]


@pytest.mark.parametrize("window", [[], ["--measure", "300us"]])
def test_only_client_of_failed_server_fails(tmp_path, window):
    first, second = (f"memory:clients={n},servers={n + 1},outstanding=4,name=m{n}" for n in (0, 2))
    options = "-t", "torus:4", "--fail", "node:1,at=20us", "--out", tmp_path, "--no-plot", "--json"
    outcome = cli("run", "-w", first, "-w", f"{second},duration=1ms", *options, *window)
    summary = json.loads(outcome.stdout)
    disconnected, connected = summary["classes"].values()
    assert (outcome.exit_code, summary["failed_clients"], summary["partial"]) == (3, 1, False)
    assert (disconnected["unfinished"], connected["unfinished"]) == (4, 0)
    assert pl.read_csv(tmp_path / "clients.csv")["status"][0] == "failed"
