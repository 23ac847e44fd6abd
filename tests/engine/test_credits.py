"""Input-queued switches: credit loops, head-of-line blocking, losslessness and deadlock freedom."""

import numpy as np
import pytest
from helpers import create_flow, create_star, simulate

import rascnet
from rascnet.engine.credits import setup
from rascnet.errors import InputError
from rascnet.jit import as_array
from rascnet.scenario.builder import load_packet_engine, resolve_scenario
from rascnet.scenario.inputs import load_scenario

GRIDS = ["torus:{a}x{b}", "torus:{a}x{b}x2,hosts=2", "mesh:{a}x{b}"]
LATTICES = [*GRIDS, "hyperx:{a}x{b}", "twisted-torus:3x3x6", "hypercube:4"]
FABRICS = [*LATTICES, "fat-tree:k=4", "dragonfly:p=1,a=3,h=1", "jellyfish:switches=14,degree=3"]
CASES = [
    *((fabric, routing) for fabric in FABRICS for routing in ("spray", "adaptive", "vlb", "ugal")),
    *((fabric, routing) for fabric in LATTICES for routing in ("dor", "vlb+:legs=dor")),
    *((fabric, routing) for fabric in FABRICS[::3] for routing in ("ecmp", "flowlet", "reps")),
    *((fabric, "wlb") for fabric in GRIDS),
]
SMALL_BUFFERS = {"credits": True, "vc_buffer": "1p", "link": "100Gbps"}


@pytest.mark.parametrize("rate_gbps", [10, 100, 800])
@pytest.mark.parametrize(("vc_count", "buffer_packets"), [(1, 1), (1, 2), (2, 1)])
def test_throughput_is_the_buffer_over_the_credit_loop(rate_gbps, vc_count, buffer_packets):
    options = {"link": f"{rate_gbps}Gbps", "switch_latency": "200ns", "credit_delay": "3us"}
    options |= {"credits": True, "vcs": vc_count, "vc_buffer": f"{buffer_packets}p"}
    result = simulate(create_star(2), create_flow(0, 1, 2000), switching="cut-through", **options)
    loop_count, loop_ns = 2000 / (vc_count * buffer_packets), 1000 + 200 + 3000
    assert result.flows["fct_ns"][0] == pytest.approx(loop_count * loop_ns, rel=1e-3)
    idle_ns = result.flows["fct_ns"][0] - 2000 * 10_000 / rate_gbps
    assert result.links.filter(src=0)["credit_stall_ns"].item() == pytest.approx(idle_ns, rel=2e-3)


def test_a_blocked_packet_blocks_its_vc_but_not_another_priority():
    """Hosts 0 to 3 share host 4's link. Host 0 also sends to the idle host 5."""
    incast = [create_flow(host, 4, 1000, priority=1) for host in range(4)]
    fcts_us = [
        simulate(
            create_star(6), create_flow(0, 5, 200, priority=priority), *incast, credits=True
        ).flows["fct_ns"][0]
        / 1000
        for priority in (0, 1)
    ]
    assert fcts_us == pytest.approx([200, 4 * 200], rel=0.05)


def run_at_full_load(fabric, routing, seed, **options):
    first, second = np.random.default_rng(seed).integers(4, 7, 2)
    name, _, parameters = routing.partition(":")
    stack = f"{name}/udp" + (f":{parameters}" if parameters else "")
    workload = "poisson:size=6kB,load=2,duration=8us"
    topology = fabric.format(a=first, b=second)
    return rascnet.run(
        topology=topology, stack=stack, workload=workload, seed=seed, **SMALL_BUFFERS | options
    )


@pytest.mark.parametrize(("fabric", "routing"), CASES)
def test_full_load_causes_no_loss_and_no_deadlock(fabric, routing):
    result = run_at_full_load(fabric, routing, CASES.index((fabric, routing)))
    assert (result.summary["drops"], result.summary["cause"]) == (0, None)
    assert result.summary["finished"] == result.summary["flows"] > 100
    assert result.links["credit_stall_ns"].sum() > 0


@pytest.mark.parametrize("routing", ["dor", "vlb", "wlb"])
def test_failures_cause_no_deadlock(routing):
    result = run_at_full_load("torus:{a}x{b}", routing, 1, fail="random:15%,at=2us,delay=1us")
    assert result.summary["cause"] is None
    assert 0 < result.summary["drops"] == result.flows["drops"].sum()


def test_a_deadlock_names_its_cycle(monkeypatch):
    monkeypatch.setattr(setup, "_count_turns", lambda *_: 0)
    flows = [create_flow(host, (host + 2) % 5, 50) for host in range(5)]
    cause = simulate("torus:5", *flows, **SMALL_BUFFERS).summary["cause"]
    cycle = cause.partition("credit deadlock in the cycle of ports ")[2].partition(".")[0]
    assert [(int(node) - int(cycle[0])) % 5 for node in cycle.split(" > ")] == [0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("topology", "stack", "required"),
    [
        *[("torus:8x8", "dor/udp", 2), ("torus:8x8", "vlb/udp:legs=dor", 4)],
        *[("mesh:8x8", "vlb/udp:legs=dor", 2), ("fat-tree:k=4", "vlb/udp", 2)],
    ],
)
def test_too_few_vcs_are_rejected_with_the_required_count(topology, stack, required):
    options = {"topology": topology, "stack": stack, "workload": "permutation:size=1kB"}
    assert rascnet.run(credits=True, **options).summary["ports"]["vcs"] == required
    with pytest.raises(InputError, match=f"requires {required} VCs"):
        rascnet.run(credits=True, vcs=required - 1, **options)


@pytest.mark.parametrize("stack", ["ecmp/dcqcn", "spray/ndp", "vlb/maxmin:view=broadcast"])
@pytest.mark.parametrize("fail", [[], ["node:5,at=3us,delay=2us"]])
def test_every_credit_returns(stack, fail):
    workload = ["all-to-all:size=20kB,priority=1", "memory:operations=50"]
    options = {"topology": "torus:4x4", "stack": stack, "workload": workload, "fail": fail}
    scenario = load_scenario(None, options | SMALL_BUFFERS | {"vc_buffer": "2000B"})
    simulation = load_packet_engine(resolve_scenario(scenario)).simulation
    while simulation.advance(10**13):
        pass
    credits = simulation.engine.credits
    assert simulation.foreground_count == 0
    assert (as_array(credits.outputs)["credit_bytes"] == 2000).all()
    assert not as_array(credits.inputs)["bytes"].any()


def test_a_connection_stays_in_order_over_several_vcs():
    options = {"topology": "fat-tree:k=4", "stack": "ecmp/roce", "vcs": 4} | SMALL_BUFFERS
    summary = rascnet.run(workload="all-to-all:size=50kB", **options).summary
    assert (summary["retransmits"], summary["finished"]) == (0, 240)


def test_link_level_retry_replaces_each_loss_with_a_round_trip():
    result = simulate("mesh:2", create_flow(0, 1, 20_000), credits=True, loss="10%")
    retry_count = result.links["retries"].sum()
    assert retry_count == pytest.approx(20_000 * 0.1 / 0.9, rel=0.07)  # Three standard deviations.
    assert result.flows["fct_ns"][0] == 1000 * (20_001 + 3 * retry_count)
    assert result.summary["drops"] == 0


@pytest.mark.parametrize("option", [{"pfc": True}, {"buffer": "1MB"}, {"stack": "ideal-m"}])
def test_other_buffer_models_are_rejected(option):
    with pytest.raises(InputError, match="credits"):
        rascnet.run(topology="torus:4x4", credits=True, **option)
