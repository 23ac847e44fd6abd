"""SimPy programs on the packet engine, and bandwidth sharing at ports and NICs."""

import numpy as np
import pytest
import simpy
from helpers import NS_PER_US, SIMPLE_OPTIONS, create_flow, create_star, get_fcts_us, simulate

import rascnet
from rascnet.cosim.fabric import Fabric


def run_program(run_process, topology="mesh:3", until=None, **options):
    env = simpy.Environment()
    fabric = Fabric(env, **{"topology": topology, **SIMPLE_OPTIONS, **options})
    process = env.process(run_process(env, fabric))
    env.run(until)
    return process.value, fabric


def test_read_latency_includes_request_service_and_response():
    def run_process(env, fabric):
        return (yield fabric.read(0, 2, "4096B", service="10us")), env.now

    times, fabric = run_program(run_process, mtu="4096B")
    assert times == (20_656, 20_656)
    assert fabric.result().flows["class", "fct_ns", "slowdown"].rows() == [("read", 20_656, 1)]


@pytest.mark.parametrize("stack", ["tcp", "rasc-net", "ideal-nm"])
def test_sequential_transfers_match_dependent_flows(stack):
    rng = np.random.default_rng(1)
    chain = [
        (*rng.choice(16, 2, replace=False).tolist(), int(rng.integers(1, 10**5))) for _ in range(30)
    ]
    options = {"topology": "torus:4x4", "stack": stack, "link": "43Gbps", "latency": "101ns"}
    background = "permutation:size=2MB,load=0.25"

    def run_process(env, fabric):
        end_times_ns = []
        for step in chain:
            yield fabric.transfer(*step)
            end_times_ns.append(env.now)
        return end_times_ns

    end_times_ns, fabric = run_program(run_process, workload=background, **options)
    rows = [
        {"id": f"t{k}", "src": src, "dst": dst, "bytes": size, "after": f"t{k - 1}" if k else None}
        for k, (src, dst, size) in enumerate(chain)
    ]
    expected = rascnet.run(**SIMPLE_OPTIONS | options, workload=[background, rows]).exact_flows
    assert end_times_ns == [ps / 1000 for ps in (expected["start_ps"] + expected["fct_ps"])[4:]]
    assert fabric.result().exact_flows["fct_ps"].equals(expected["fct_ps"])


def test_transfer_continues_after_a_timeout():
    def run_process(env, fabric):
        transfer = fabric.transfer(0, 1, "100p")
        first = yield transfer | env.timeout(50 * NS_PER_US)
        assert (transfer in first, transfer.triggered, env.now) == (False, False, 50 * NS_PER_US)
        yield fabric.transfer(1, 2, "1p")
        assert env.now == 52 * NS_PER_US
        return (yield transfer)

    assert run_program(run_process)[0] == 101 * NS_PER_US


def test_interrupt_reaches_a_waiting_process():
    def send_until_interrupted(env, fabric):
        try:
            yield fabric.transfer(0, 1, "100p")
        except simpy.Interrupt as interrupt:
            return env.now, interrupt.cause

    def run_process(env, fabric):
        process = env.process(send_until_interrupted(env, fabric))
        yield env.timeout(7.5)
        process.interrupt("stop")
        return (yield process)

    assert run_program(run_process)[0] == (7.5, "stop")


def test_run_can_be_paused_and_resumed():
    env = simpy.Environment()
    fabric = Fabric(env, topology="mesh:3", **SIMPLE_OPTIONS)
    long_transfer = fabric.transfer(0, 1, "100p")
    env.run(until=30 * NS_PER_US)
    assert fabric.result().summary["unfinished"] == 1
    assert env.run(until=fabric.write(1, 2, "1p")) == 2 * NS_PER_US + 1051.2
    assert (env.run(until=long_transfer), env.now) == (101 * NS_PER_US, 101 * NS_PER_US)


def test_background_traffic_slows_a_program_and_ends_with_it():
    def run_process(env, fabric):
        yield env.timeout(500 * NS_PER_US)
        return (yield fabric.read(2, 0, "1p"))

    bulk = [[create_flow(0, 2, 10**4), create_flow(1, 2, 10**4)]]
    loaded_latency_ns, _ = run_program(run_process, workload=bulk, stack="tcp")
    assert loaded_latency_ns > 10 * run_program(run_process, stack="tcp")[0]


def test_lost_transfer_raises_connection_error():
    def run_process(env, fabric):
        with pytest.raises(ConnectionError):
            yield fabric.transfer(0, 2, "100p") & fabric.transfer(1, 2, "100p")
        return env.now

    with pytest.raises(ConnectionError):  # No process waits for the second transfer.
        run_program(run_process, queue="2p")


@pytest.mark.parametrize("stack", ["tcp", "rasc-net"])
def test_reads_recover_from_packet_loss(stack):
    def run_process(env, fabric):
        return len(
            (yield env.all_of([fabric.read(0, 1 + k % 8, "50p") for k in range(600)])).events
        )

    count, fabric = run_program(run_process, create_star(9), queue="3p", stack=stack)
    summary = fabric.result().summary
    assert count == summary["finished"] == 600
    assert summary["retransmits"] >= 0.9 * summary["drops"] > 0  # Some drops are of ACKs.


def test_numeric_class_name_and_infinite_background_are_accepted():
    def run_process(env, fabric):
        yield fabric.transfer(0, 1, "1p", name=7)

    background = {"workload": "uniform:size=2TB,background=true", "background_ns": float("inf")}
    _, fabric = run_program(run_process, stack="tcp", **background)
    assert fabric.result().summary["classes"]["7"]["finished"] == 1


@pytest.mark.parametrize("call", [(0, 0, 1), (0, 9, 1), (0, 1, 0), (0, 1, "1Mb")])
def test_invalid_call_is_rejected(call):
    with pytest.raises(rascnet.InputError):
        Fabric(simpy.Environment(), topology="mesh:3").transfer(*call)


@pytest.mark.parametrize("stack", ["ecmp/udp", "tcp", "ideal-m"])
def test_top_priority_packet_waits_at_most_one_packet_time_per_hop(stack):
    bulk = [create_flow(src, 4, 3000, priority=1) for src in (0, 0, 1, 2, 3)]
    probes = [create_flow(0, 4, 1, start_ns=100_000 + 17_321 * k, priority=0) for k in range(100)]
    waits_us = (
        np.array(get_fcts_us(simulate("mesh:5", *probes, *bulk, stack=stack, queue="20p"))[:100])
        - 8
    )
    assert 1 < waits_us.max() <= 4 + 1  # One more at the NIC.


@pytest.mark.parametrize("stack", ["ecmp/udp", "tcp", "ideal-m", "ecmp/maxmin"])
@pytest.mark.parametrize("second_source", [0, 1], ids=["one host", "two hosts"])
def test_weights_1_and_3_share_a_link_1_to_3(stack, second_source):
    flows = create_flow(0, 2, 10**5, weight=1), create_flow(second_source, 2, 10**5, weight=3)
    result = simulate(create_star(3), *flows, stack=stack, queue="50p", until="20ms", sample="20ms")
    rates_gbps = result.samples["rates"]["flow 0", "flow 1"].to_numpy()[0]
    assert rates_gbps == pytest.approx([2.5, 7.5], rel=0.03)


@pytest.mark.parametrize("workload", ["tornado:size=10p", "memory:size=1p"])
def test_background_traffic_lasts_as_long_as_the_program(workload):
    def run_process(env, fabric):
        yield env.timeout(30_000 * NS_PER_US)

    _, fabric = run_program(run_process, "torus:3", workload=f"{workload},background=true")
    summary = fabric.result().summary
    assert (fabric.env.now, summary["flows"]) == (30_000 * NS_PER_US, 0)
    (background,) = summary["classes"].values()
    assert background["finished"] > 3 * 2500


def test_endless_flow_does_not_keep_the_environment_running(tmp_path):
    (path := tmp_path / "endless.cm").write_text("Nodes 3\nConnections 1\n0->1 start 0 size 0\n")

    def run_process(env, fabric):
        return (yield fabric.transfer(1, 2, "10p"))

    assert run_program(run_process, workload=path)[0] == 11 * NS_PER_US


@pytest.mark.parametrize(
    ("background", "call", "fairness", "expected_fraction"),
    [
        ({"priority": 1}, {}, "flow", 1),
        ({}, {"weight": 2}, "flow", 1 / 2),
        ({"weight": 2}, {}, "flow", 1 / 5),
        ({}, {}, "class", 1 / 2),
        ({}, {"weight": 3}, "class", 3 / 4),
    ],
)
def test_call_gets_the_same_bandwidth_as_an_equivalent_flow(
    background, call, fairness, expected_fraction
):
    def run_process(env, fabric):
        yield env.timeout(1000 * NS_PER_US)
        return (yield fabric.transfer(2, 3, "5000p", **call))

    bulk = [create_flow(src, 3, 20_000, **background) for src in (0, 1)]
    options = {"workload": bulk, "fairness": fairness, "stack": "tcp", "queue": "100p"}
    assert 5000 * NS_PER_US / run_program(run_process, create_star(4), **options)[
        0
    ] == pytest.approx(expected_fraction, rel=0.05)


@pytest.mark.parametrize("call", ["transfer", "read"])
def test_call_waits_for_a_repair_and_fails_on_a_permanent_failure(call):
    def run_process(env, fabric):
        yield env.timeout(200 * NS_PER_US)
        with pytest.raises(ConnectionError):
            yield getattr(fabric, call)(1, 2, "1p")
        yield getattr(fabric, call)(1, 0, "1p")
        return env.now

    failures = ["link:0-1,at=10us,repair=500us", "node:2,at=10us"]
    end_ns, fabric = run_program(run_process, stack="tcp", fail=failures)
    assert 500 * NS_PER_US < end_ns < 5000 * NS_PER_US
    assert fabric.result().flows["status"].to_list() == ["failed", "finished"]
