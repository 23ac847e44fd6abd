"""Failed and degraded links, and failed nodes."""

import networkx as nx
import pytest
from helpers import assert_rejected, cli, create_flow, get_fcts_us, simulate

import rascnet

RELIABLE = [
    *("tcp", "rasc-net", "ideal-m", "ideal-nm", "ecmp/dctcp", "ecmp/dcqcn", "spray/ndp"),
    *("reps/uec", "dor/roce", "wlb/maxmin", "dor/maxmin", "adaptive/uec", "ugal/ndp"),
    *("flowlet/tcp", "vlb+/maxmin:view=broadcast"),
]
TRAFFIC = {"topology": "torus:4x4", "workload": "permutation:size=300kB"}
LINK_FAILURES = ["link:0-1,at=30us", "link:5-9,at=60us"]


@pytest.mark.parametrize("stack", RELIABLE)
@pytest.mark.parametrize("trouble", [{"loss": "1%"}, {"fail": LINK_FAILURES}], ids=["loss", "fail"])
def test_every_reliable_stack_finishes_every_flow(stack, trouble):
    summary = rascnet.run(stack=stack, **TRAFFIC, **trouble).summary
    assert summary["finished"] == 16 and not summary["partial"]
    assert summary["drops"] > 0 and summary["retransmits"] > 0


@pytest.mark.parametrize("stack", RELIABLE)
def test_only_flows_of_a_failed_node_fail(stack):
    flows = rascnet.run(stack=stack, **TRAFFIC, fail="node:5,at=10us").flows
    for src, dst, status, reason in flows.select("src", "dst", "status", "reason").rows():
        cut_off = ("failed", f"no path leads from node {src} to node {dst}")
        assert (status, reason) == (cut_off if 5 in (src, dst) else ("finished", None))


def test_a_link_that_is_down_from_the_start_is_never_used():
    assert get_fcts_us(simulate("torus:4", create_flow(0, 1, 10), fail="link:0-1")) == [15]


def test_packets_are_lost_until_routes_change():
    """One packet leaves each microsecond."""
    result = simulate("torus:4", create_flow(0, 1, 100), fail="link:1-0,at=10.5us,delay=20us")
    assert result.summary["drops"] == 20
    assert result.links.filter(src=0)["packets"].to_list() == [11, 69]


@pytest.mark.parametrize("stack", ["tcp", "rasc-net", "ideal-m", "ecmp/roce", "spray/ndp"])
def test_a_flow_waits_for_a_repair(stack):
    result = simulate(
        "mesh:3", create_flow(0, 2, 100), stack=stack, fail="link:1-2,at=5us,repair=3ms"
    )
    assert get_fcts_us(result)[0] > 3000


def test_a_slowed_link_sends_its_queue_at_the_new_rate():
    """The 50 packets that have begun by then take 1 us each, and the rest 10."""
    options = {"fail": "link:0-1,at=49.5us,rate=1Gbps", "queue": "unlimited"}
    assert get_fcts_us(simulate("mesh:2", create_flow(0, 1, 100), **options)) == [50 + 500 + 1]


def test_max_min_rates_follow_a_slowed_link():
    options = {"fail": "link:1-2,at=100us,rate=5Gbps,delay=10us", "stack": "ecmp/maxmin"}
    result = simulate("mesh:3", create_flow(0, 2, 2000), **options)
    assert result.summary["peak_queue_packets"] <= 10
    assert get_fcts_us(result) == [pytest.approx(100 + 2 * 1900, rel=0.01)]


def test_random_failures_exclude_host_cables():
    """A fat tree of k=4 has 32 cables between switches."""
    options = {"workload": "all-to-all:size=20kB", "stack": "ideal-m", "fail": "random:5%"}
    result = rascnet.run(topology="fat-tree:k=4", **options)
    idle = result.links.filter(packets=0)
    assert len(idle) >= 2 * 2 and idle["src"].min() >= 16
    assert result.summary["finished"] == 16 * 15


def test_dependent_of_a_failed_flow_fails_with_status_3(tmp_path):
    (tmp_path / "f.csv").write_text("id,src,dst,bytes,after\na,0,2,1MB,\nb,0,1,1MB,a\n")
    arguments = ["-t", "mesh:3", "-s", "tcp", "-w", tmp_path / "f.csv", "--fail", "node:2,at=9us"]
    outcome = cli("run", *arguments, "--no-plot", "--out", tmp_path / "out")
    assert outcome.exit_code == 3
    assert "flow a: no path leads from node 0 to node 2" in outcome.stderr
    reasons = rascnet.Result.load(tmp_path / "out").flows["reason"]
    assert reasons[1] == "it waits for a flow that failed"


def test_run_with_failures_has_no_throughput_limit():
    options = {"topology": "torus:4x4", "workload": "poisson:size=10kB,flows=100", "stack": "tcp"}
    assert rascnet.run(**options).summary["throughput_limit"] > 0
    assert rascnet.run(**options, fail="link:0-1").summary["throughput_limit"] is None


def test_node_names_may_contain_dashes():
    ring = nx.cycle_graph(["r-1", "r-2", "r-3"])
    assert get_fcts_us(simulate(ring, create_flow("r-1", "r-2", 1), fail="link:r-1-r-2")) == [4]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("link:0-2", "no cable joins 0 to 2"),
        ("link:0-9", "is not two of the fabric's nodes"),
        ("node:9", 'no node "9"'),
        ("link:0-1,at=2us,repair=1us", "repair must come after"),
        ("lnk:0-1", 'Did you mean "link"'),
        ("random:5", "exceeds the maximum of 100%"),
    ],
)
def test_invalid_failure_is_rejected(spec, message):
    assert message in assert_rejected("run", "-t", "torus:4", "--fail", spec)
