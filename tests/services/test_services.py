"""The RDMA services: each performance ordering, with a control that isolates its mechanism."""

import polars as pl
import pytest
import simpy
from helpers import assert_rejected, cli, cli_json, create_star

import rascnet
from rascnet.services import base, caching
from rascnet.services.claims import CHECKS_BY_PANEL
from rascnet.services.hosts import Host
from rascnet.services.parameters import HostParameters
from rascnet.services.shared_state import SharedStore

MS = 10**6
SHORT_RUN = "warmup=1ms,duration=5ms"
# On the default star, 64 B on the wire take two links of 64 ns and 2 us.
CONTROL_NS = 2 * (64 + 2000)


def run_service(spec, **options):
    return rascnet.service(spec, **options).summary


def measure_rate(spec, **options):
    return run_service(spec, **options)["operations_per_s"]


def measure_latency_ns(spec, **options):
    return run_service(spec, **options)["latency_ns"]["mean"]


def create_hosts(count, **parameters):
    fabric = rascnet.Fabric(simpy.Environment(), topology=f"star:{count}", stack="tcp")
    return fabric.env, [
        Host(fabric, name, HostParameters.check(parameters)) for name in fabric.hosts
    ]


def test_threads_share_cores_round_robin():
    env, [host, _] = create_hosts(2, cores=2)
    end_times_ms = []

    def run_thread():
        yield from host.run_on_cpu(4 * MS)
        end_times_ms.append(env.now / MS)

    env.run(env.all_of([env.process(run_thread()) for _ in range(4)]))
    assert end_times_ms == [7, 7, 8, 8]


def test_thread_keeps_core_across_consecutive_jobs():
    env, [host, _] = create_hosts(2, cores=1)

    def run_thread():
        for _ in range(25):
            yield from host.run_on_cpu(MS / 10)

    work = env.process(run_thread())
    host.start_busy_threads(1)
    env.run(work)
    assert env.now == 4.5 * MS


def test_atomic_operations_are_serialised():
    env, [home, *others] = create_hosts(9)
    adds = [env.process(host.fetch_and_add(home, "n", 3)) for host in others]
    swaps = [env.process(host.compare_and_swap(home, "lock", 0, host.name)) for host in others]
    env.run()
    assert sorted(add.value for add in adds) == list(range(0, 24, 3))
    winner = home.memory["lock"]
    assert [swap.value for swap in swaps] == [0 if h.name == winner else winner for h in others]


@pytest.mark.parametrize("access", ["rdma", "sockets"])
def test_value_is_visible_after_put_returns(access):
    env, [home, writer, reader] = create_hosts(3)
    store = SharedStore(home, access)
    env.run(env.process(store.put(writer, "load", 7)))
    put_ns = env.now
    assert (env.run(env.process(store.get(home, "load"))), env.now) == (7, put_ns)
    assert env.run(env.process(store.get(reader, "load"))) == 7


def test_get_latency_is_rtt_plus_four_socket_calls():
    spec = f"size=24B,tcp_rate=24MB/s,{SHORT_RUN}"
    rdma, sockets = (
        measure_latency_ns(f"shared-state:{access},{spec}", stack="ecmp/udp")
        for access in ("rdma", "sockets")
    )
    assert (rdma, sockets) == (2 * CONTROL_NS, 2 * CONTROL_NS + 4 * 9000)


@pytest.mark.parametrize("threads", [1, 4, 16])
def test_remote_load_slows_sockets_and_not_rdma(threads):
    """On one core, a handler waits one quantum per busy thread, or one with `wake_first`."""
    loaded = f"cores=1,load={threads}"
    assert measure_latency_ns(f"shared-state:sockets,{loaded}") == pytest.approx(
        threads * MS, rel=0.02
    )
    assert measure_latency_ns(f"shared-state:sockets,{loaded},wake_first=true") == pytest.approx(
        MS, 0.02
    )
    idle_ns = measure_latency_ns(f"shared-state:rdma,{SHORT_RUN}")
    assert measure_latency_ns(f"shared-state:rdma,{loaded},{SHORT_RUN}") == pytest.approx(idle_ns)


@pytest.mark.parametrize("access", ["rdma", "sockets"])
def test_background_traffic_delays_only_shared_paths(access):
    spec, idle_ns = (
        f"shared-state:{access},{SHORT_RUN}",
        measure_latency_ns(f"shared-state:{access},{SHORT_RUN}"),
    )

    def make_incast(host):
        return [{"src": src, "dst": host, "bytes": 10**6} for src in (2, 3, 4)]

    assert measure_latency_ns(spec, workload=make_incast(0)) > 2 * idle_ns
    assert measure_latency_ns(spec, workload=make_incast(5)) == pytest.approx(idle_ns)
    assert measure_latency_ns(f"{spec},hosts=6+7", workload=make_incast(0)) == pytest.approx(
        idle_ns
    )


@pytest.mark.parametrize(
    "traffic", ["permutation:size=10kB", "memory:servers=3,size=2kB,operations=9"]
)
def test_note_reports_background_traffic_that_ends_early(traffic):
    spec = f"shared-state:{SHORT_RUN}"
    assert run_service(spec, workload=traffic, topology="star:4")["notes"] == []
    (note,) = run_service(spec, workload=f"{traffic},repeat=2", topology="star:4")["notes"]
    assert "ended before" in note
    assert run_service(spec, workload=f"{traffic},start=1s", topology="star:4")["notes"] == []


def test_summary_includes_workload_notes(tmp_path):
    (tmp_path / "sizes.txt").write_text("0 0\n9000 1\n")
    (note,) = run_service(f"shared-state:{SHORT_RUN}", workload="poisson:sizes=sizes.txt")["notes"]
    assert "sizes.txt was read as linear" in note


def measure_throughput(protocol, size, extra_options=""):
    return run_service(f"sockets:{protocol},size={size},{SHORT_RUN},{extra_options}")[
        "megabytes_per_s"
    ]


def test_zero_copy_outperforms_buffering_only_for_large_messages():
    assert measure_throughput("bsdp", "1KiB") > 2 * measure_throughput("az-sdp", "1KiB")
    rates = [
        measure_throughput(protocol, "64KiB") for protocol in ("tcp", "bsdp", "zsdp", "az-sdp")
    ]
    assert rates == sorted(set(rates))
    assert rates[1] == pytest.approx(8192 / (8192 / 700 + 1), rel=0.03)  # A copy and a completion.
    assert measure_throughput("bsdp", "64KiB", "copy_rate=10GB/s") > rates[3]


def test_small_buffered_sends_coalesce_without_data_loss():
    result = rascnet.service("sockets:bsdp,size=100B,warmup=0s,duration=2ms")
    data = result.fabric.result().flows.filter(pl.col("class") == "data")
    received, unfinished = (result.summary[key] for key in ("operations", "unfinished"))
    assert len(data) < received / 10
    assert 100 * received <= data["bytes"].sum() <= 100 * (received + unfinished)


def test_az_sdp_speedup_requires_overlapping_sends():
    blocking = measure_throughput("zsdp", "16KiB")
    assert measure_throughput("az-sdp", "16KiB") > 1.2 * blocking
    assert measure_throughput("az-sdp", "16KiB", "window=1") < blocking
    assert (
        measure_throughput("az-sdp", "16KiB", "touch=true")
        < blocking
        == measure_throughput("zsdp", "16KiB", "touch=true")
    )


def test_az_sdp_adds_protection_time_to_ping_pong_latency():
    zsdp, az_sdp = (
        measure_latency_ns(f"sockets:{p},test=ping-pong,{SHORT_RUN}") for p in ("zsdp", "az-sdp")
    )
    assert az_sdp - zsdp == pytest.approx(1500)


CONTENTION_OPTIONS = {
    "documents": 8,
    "objects": 6,
    "dependencies": 2,
    "updates": 0.15,
    "clients": 12,
    "page_time": "300us",
    "query_time": "20us",
    "proxy_time": "5us",
    "quantum": "100us",
    "warmup": "0s",
    "duration": "30ms",
}


def count_stale_reads(model_class, seed, **parameters):
    """Return the stale read counts of an independent log and of the model itself."""
    acknowledged, reads = [], []

    class LoggingModel(model_class):
        def commit_update(self, server, object_id):
            value = yield from super().commit_update(server, object_id)
            acknowledged.append((self.bed.env.now, object_id, value))
            return value

        def read_document(self, document):
            start_ns = self.bed.env.now
            page = yield from super().read_document(document)
            reads.append((start_ns, dict(zip(self.dependencies[document], page, strict=True))))
            return page

    class LoggingService(caching.Caching):
        def start(self, bed):
            return LoggingModel(self, bed)

    counts = run_service(LoggingService.check(CONTENTION_OPTIONS | parameters), seed=seed)
    assert counts["updates"] > 20 and counts["hits"] > 20
    stale = sum(
        any(
            ack_ns < start_ns and page.get(object_id, value) < value
            for ack_ns, object_id, value in acknowledged
        )
        for start_ns, page in reads
    )
    assert counts["stale"] <= stale  # The log uses the server's earlier acknowledgement time.
    return stale, counts["stale"]


@pytest.mark.parametrize("scheme", ["invalidate-all", "dependency-lists"])
@pytest.mark.parametrize("seed", range(8))
def test_read_after_acknowledged_update_is_never_stale(scheme, seed):
    variant = {"access": ["rdma", "sockets"][seed % 2], "collapse": seed % 4 < 2, "load": seed // 4}
    assert count_stale_reads(caching.CachingModel, seed, scheme=scheme, **variant) == (0, 0)


def test_reading_version_after_fetch_causes_stale_pages():
    class LateVersionModel(caching.CachingModel):
        def fetch_page(self, proxy, document):
            page = yield from super().fetch_page(proxy, document)
            version = yield from self.get_version(proxy, document)
            self.cache[document] = caching.CacheEntry(version, self.bed.env.event().succeed(page))
            return page

    assert min(count_stale_reads(LateVersionModel, 1)) > 0


def test_caching_throughput_follows_hit_rate():
    spec = "caching:warmup=300ms,duration=300ms,proxy_time=1ms,scheme="
    uncached, invalidate_all, lists = (
        measure_rate(f"{spec}{scheme},updates=0.05")
        for scheme in ("no-cache", "invalidate-all", "dependency-lists")
    )
    assert uncached < invalidate_all < lists / 3
    assert measure_rate(f"{spec}no-cache,updates=0,clients=8") == pytest.approx(4 / 0.01, rel=0.05)
    assert measure_rate(f"{spec}invalidate-all,updates=0") == measure_rate(
        f"{spec}dependency-lists,updates=0"
    )


def test_server_load_slows_hits_only_with_socket_access():
    spec = "caching:updates=0,clients=4,warmup=10ms,duration=50ms"
    assert measure_rate(f"{spec},load=16") == measure_rate(spec)
    assert (
        measure_rate(f"{spec},load=16,access=sockets") < measure_rate(f"{spec},access=sockets") / 10
    )


@pytest.mark.parametrize("name", sorted(base.SERVICES.schemes))
def test_cli_and_python_api_return_same_summary(name):
    spec = f"{name}:{SHORT_RUN},hosts=90%,cores=16"
    options = {"topology": "torus:4x4", "stack": "rasc-net", "workload": "permutation:size=50kB"}
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    printed, returned = cli_json("service", spec, *flags), run_service(spec, **options)
    assert printed["operations"] > 0
    assert printed | {"cpu_seconds": 0} == returned | {"cpu_seconds": 0}
    assert "latency p99" in cli("service", spec).stdout


def test_custom_service_runs_on_networkx_graph():
    class CounterService(base.Service):
        def start(self, bed):
            [home], [client] = bed.hosts(home=1, client=1)
            bed.env.process(bed.timed(client.fetch_and_add(home, "n")))
            return base.Model()

    result = rascnet.service(CounterService(warmup="0s"), topology=create_star(2), stack="ecmp/udp")
    assert result.latencies_ns == [2 * CONTROL_NS]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["cacheing"], 'Did you mean "caching"'),
        (["caching:update=0.1"], 'Did you mean "updates"'),
        (["caching:dependencies=5,objects=4"], "dependencies=5 exceeds objects=4"),
        (["sockets:sdp"], "protocol"),
        (["sockets:duration=5"], "has no unit"),
        (["sockets:quantum=0s"], "below the minimum of 1us"),
        (["sockets:duration=2000s"], "exceeds the maximum of 1,000 s"),
        (["sockets:hosts=0+99"], 'no host "99"'),
        (["reconfiguration:guarantees=5+4"], "a sum of at most nodes=8"),
        (["reconfiguration", "-t", "star:8"], "12 hosts are required"),
    ],
)
def test_invalid_input_is_rejected(arguments, expected_message):
    assert expected_message in assert_rejected("service", *arguments)


def test_lost_message_exits_with_status_3():
    result = cli("service", "shared-state:clients=8,puts=1,size=1MB", "-s", "ecmp/udp")
    assert (result.exit_code, "lost" in result.stderr) == (3, True)


def test_common_parameters_are_listed_once():
    listed = cli_json("list")
    for category, key in (("topology", "rack_cables"), ("service", "tcp_rate")):
        assert [
            name for name, scheme in listed[category].items() if key in scheme["parameters"]
        ] == ["(all)"]
    assert listed["service"]["sockets"]["parameters"]["duration"]["default"] == "20ms"
    assert "rdma-services" in listed["paper"]


def test_claims_are_computed_from_run_results(tmp_path):
    arguments = "reproduce", "rdma-services:figures=5", "--jobs", 2, "--out", tmp_path
    claims = cli_json(*arguments)["claims"]
    sockets = pl.read_csv(tmp_path / "figure-5a.csv").filter(scheme="sockets")["latency_us"]
    assert claims[1]["obtained"] == round(sockets[-1] / sockets[0], 3)
    assert [claim["holds"] for claim in claims] == [True] * 4
    assert (tmp_path / "figure-5b.png").exists()


def test_claim_fails_when_results_contradict_paper():
    table = pl.DataFrame({"scheme": ["reconf", "reconf-pq"] * 3, "high_met": 1, "low_met": 1.0})
    assert [claim.holds for claim in CHECKS_BY_PANEL["9b"](table)] == [False, True]
    table[1, "low_met"] = 0.5
    assert not CHECKS_BY_PANEL["9b"](table)[1].holds
