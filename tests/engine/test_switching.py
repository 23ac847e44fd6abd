"""Cut-through switching and node latencies, against closed forms and a naive pipeline."""

import math

import networkx as nx
import numpy as np
import pytest
from helpers import create_flow, simulate

import rascnet

MODES = ["store-and-forward", "cut-through"]
DELAYS = {"switch_latency": "70ns", "nic_latency": "300ns"}


@pytest.mark.parametrize("credits", [False, True])
@pytest.mark.parametrize("switching", MODES)
@pytest.mark.parametrize(("rate_gbps", "hop_count"), [(10, 1), (100, 5), (800, 3)])
def test_zero_load_latency_matches_its_closed_form(rate_gbps, hop_count, switching, credits):
    packet_ns = 1250 * 8 / rate_gbps
    options = DELAYS | {"link": f"{rate_gbps}Gbps", "switching": switching, "credits": credits}
    flows = simulate("mesh:6", create_flow(0, hop_count, 500), **options).flows
    stored_count = hop_count - 1 if switching == "store-and-forward" else 0
    expected_ns = (500 + stored_count) * packet_ns + 1000 * hop_count + 70 * (hop_count - 1) + 600
    assert flows["fct_ns"][0] == flows["ideal_ns"][0] == pytest.approx(expected_ns)


def compute_naive_finish_ps(rates_gbps, sizes_bytes):
    """Neither the head nor the tail of a packet leaves a node before it has crossed that node."""
    free_ps = [0] * len(rates_gbps)
    for size_bytes in sizes_bytes:
        head_ps = tail_ps = 0
        for hop, rate_gbps in enumerate(rates_gbps):
            size_ps = math.ceil(size_bytes * 8000 / rate_gbps)
            start_ps = max(free_ps[hop], head_ps, tail_ps - size_ps)
            free_ps[hop] = start_ps + size_ps
            head_ps, tail_ps = start_ps + 1_070_000, free_ps[hop] + 1_070_000
    return tail_ps - 70_000 + 600_000


@pytest.mark.parametrize("seed", range(8))
def test_cut_through_on_unequal_rates_equals_a_naive_pipeline(seed):
    rng = np.random.default_rng(seed)
    rates_gbps, size_bytes = rng.choice([10, 25, 100, 800], 5).tolist(), int(rng.integers(1, 9000))
    graph = nx.MultiGraph((hop, hop + 1, {"rate": f"{r}Gbps"}) for hop, r in enumerate(rates_gbps))
    sizes_bytes = [min(size_bytes - offset, 1250) for offset in range(0, size_bytes, 1250)]
    options = DELAYS | {"switching": "cut-through"}
    flow = {"src": 0, "dst": 5, "bytes": size_bytes}
    result = simulate(graph, flow, trace="flow=0", **options)
    expected_ns = compute_naive_finish_ps(rates_gbps, sizes_bytes) / 1000
    assert result.flows["fct_ns"][0] == result.flows["ideal_ns"][0] == expected_ns
    assert result.samples["trace"].filter(packet=0)["wait_ns"].abs().max() == 0


@pytest.mark.parametrize("switching", MODES)
def test_the_base_rtt_includes_node_latencies(switching):
    options = DELAYS | {"stack": "ecmp/uec", "switching": switching}
    summary = simulate("mesh:4", create_flow(0, 3, 1), **options).summary
    serialisation_ps = (1_000_000 + 51_200) * (3 if switching == "store-and-forward" else 1)
    expected_ps = serialisation_ps + 2 * (3_000_000 + 2 * 70_000 + 600_000)
    assert summary["stacks"]["ecmp/uec"]["base_rtt"] == expected_ps


@pytest.mark.parametrize("switching", MODES)
def test_pfc_headroom_covers_node_latencies(switching):
    options = {"switch_latency": "2us", "nic_latency": "3us", "switching": switching}
    fabric = {"topology": "star:9", "link": "400Gbps", "buffer": "4MB", "stack": "ecmp/roce"}
    summary = rascnet.run(workload="incast:size=2MB", **fabric, **options).summary
    assert (summary["drops"], summary["finished"]) == (0, 8)
    assert summary["paused_ns"] > 0
