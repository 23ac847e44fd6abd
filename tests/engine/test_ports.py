"""PFC, shared buffers and random loss."""

import pytest
from helpers import PACKET_BYTES, SIMPLE_OPTIONS, cli, create_flow, get_fcts_us, simulate

INCAST = [create_flow(src, 8, 100) for src in range(8)]
RING = [create_flow(node, (node + 2) % 5, 1000) for node in range(5)]


@pytest.mark.parametrize("options", [{"pfc": True}, {"stack": "ecmp/roce"}])
def test_pfc_drops_nothing_and_leaves_no_output_idle(options):
    result = simulate("star:9", *INCAST, queue="50p", **options)
    assert result.summary["drops"] == 0
    assert max(get_fcts_us(result)) == 803
    paused = result.links.filter(result.links["paused_ns"] > 0)
    assert sorted(paused["src"]) == list(range(8))


def test_pfc_with_too_little_headroom_drops():
    """A 20 us link holds 40 packets in the time that a pause takes to act."""
    options = {"pfc": True, "queue": "10p", "latency": "20us"}
    assert simulate("star:9", *INCAST, pfc_headroom="5kB", **options).summary["drops"] > 0
    assert simulate("star:9", *INCAST, pfc_headroom="54kB", **options).summary["drops"] == 0


def test_pfc_causes_head_of_line_blocking():
    """Host 0 shares its link between the incast and an idle host."""
    flows = [create_flow(src, 8, 400) for src in range(7)] + [create_flow(0, 7, 400)]
    assert get_fcts_us(simulate("star:9", *flows, queue="unlimited"))[-1] < 810
    assert get_fcts_us(simulate("star:9", *flows, queue="10p", pfc=True))[-1] > 2000


@pytest.mark.parametrize("queue", ["1p", "2p", "5p", "20p"])
def test_pfc_deadlock_on_a_ring_reports_its_cycle(queue):
    summary = simulate("torus:5", *RING, pfc=True, queue=queue).summary
    assert (summary["drops"], summary["partial"]) == (0, True)
    assert "PFC deadlock in the cycle of ports 0 > 1 > 2 > 3 > 4 > 0" in summary["cause"]


def test_ring_under_pfc_finishes_at_wire_time_if_a_queue_can_buffer_a_whole_flow():
    """Each link carries 2 flows of 1,000 packets, and adds 1 us of latency."""
    result = simulate("torus:5", *RING, pfc=True, queue="1000p")
    assert (result.summary["drops"], result.summary["partial"]) == (0, False)
    assert get_fcts_us(result) == pytest.approx([2001] * 5, abs=2)


@pytest.mark.parametrize("stack", ["ecmp/udp", "ecmp/roce"])
@pytest.mark.parametrize("until", [[], ["--until", "40us"]])
def test_a_deadlock_gives_status_3(tmp_path, stack, until):
    """Flows of three hops put two links' worth of through traffic on each link of the ring."""
    rows = "".join(f"{node},{(node + 3) % 7},{1000 * PACKET_BYTES}\n" for node in range(7))
    (tmp_path / "ring.csv").write_text("src,dst,bytes\n" + rows)
    options = [f"--{key}={value}" for key, value in (SIMPLE_OPTIONS | {"stack": stack}).items()]
    ring = ["-t", "torus:7", "-w", tmp_path / "ring.csv", "--pfc", "--queue", "1p", *until]
    outcome = cli("run", *options, *ring, "--no-plot", "--out", tmp_path / "out")
    assert outcome.exit_code == 3
    assert "cycle of ports 0 > 1 > 2 > 3 > 4 > 5 > 6 > 0. Flows under way: 0, 1" in outcome.stderr


@pytest.mark.parametrize("alpha", [0.5, 1, 4])
@pytest.mark.parametrize("congested", [1, 2])
def test_dynamic_threshold_converges_to_closed_form(alpha, congested):
    """Each of n full queues holds alpha B / (1 + n alpha), and a packet of its own."""
    flows = [create_flow(src, 4 + src % congested, 1000) for src in range(4)]
    result = simulate("star:6", *flows, buffer=200 * PACKET_BYTES, alpha=alpha)
    expected = 1 + alpha * 200 / (1 + congested * alpha)
    assert result.summary["peak_queue_packets"] == pytest.approx(expected, abs=2.5)


def test_random_loss_applies_per_link():
    """20,000 packets over 3 links at 5%: 2,852 are lost, with a deviation of 49."""
    result = simulate("mesh:4", create_flow(0, 3, 20_000), loss="5%")
    assert result.summary["drops"] == pytest.approx(2852, abs=200)
    assert result.flows["status"].to_list() == ["unfinished"]
