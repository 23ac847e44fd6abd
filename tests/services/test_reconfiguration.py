"""The reconfiguration service: mutual exclusion, throughput and guarantees."""

from collections import Counter

import pytest

import rascnet
from rascnet.services import reconfiguration
from rascnet.services.hosts import Host


def run_service(spec, **options):
    return rascnet.service(spec, **options).summary


def measure_rate(spec, **options):
    return run_service(spec, **options)["operations_per_s"]


FAST_OPTIONS = "poll=2ms,move=3ms,request_time=500us,clients=32"


def count_ownership_violations(monkeypatch, seed):
    """Run 3 sites on 6 nodes. Count nodes used by two sites, and sites left without a node."""
    holders_by_node, violations = {}, Counter()

    def track_ownership(method, should_track):
        def run_tracked(self, node):
            if not should_track(self, node):
                return (yield from method(self, node))
            holders = holders_by_node.setdefault((method, node), Counter())
            holders[self.site] += 1
            if len(+holders) > 1:
                violations["shared"] += 1
            value = yield from method(self, node)
            holders[self.site] -= 1
            if len({host.memory["site"] for host in self.nodes} - {reconfiguration.MOVING}) < 3:
                violations["emptied"] += 1
            return value

        return run_tracked

    balancer = reconfiguration.LoadBalancer
    serve = track_ownership(
        balancer.serve_request, lambda self, node: node.memory["site"] == self.site
    )
    monkeypatch.setattr(balancer, "serve_request", serve)
    monkeypatch.setattr(
        balancer, "acquire_node", track_ownership(balancer.acquire_node, lambda *_: True)
    )
    contention = "sites=3,nodes=6,burst=24,clients=32,history=1,threshold=1,poll=300us,move=200us"
    spec = f"reconfiguration:reconf-p,{contention},warmup=0s,duration=60ms"
    assert run_service(spec, seed=seed)["moves"] > 10
    return violations


@pytest.mark.parametrize("seed", range(4))
def test_node_never_belongs_to_two_sites(monkeypatch, seed):
    assert not count_ownership_violations(monkeypatch, seed)


def test_node_belongs_to_two_sites_without_lock(monkeypatch):
    def swap_without_locking(self, target, key, old, new):
        yield from self.read(target, key)
        return old

    monkeypatch.setattr(Host, "compare_and_swap", swap_without_locking)
    monkeypatch.setattr(Host, "fetch_and_add", Host.read)
    assert count_ownership_violations(monkeypatch, 1)["shared"]


def test_long_burst_acquires_all_nodes_but_one():
    spec = f"reconfiguration:{FAST_OPTIONS},burst=100000,warmup=80ms,duration=80ms"
    node_per_s = 1e9 / (500_000 + 16_000 + 1048 / 0.3)  # Request time plus socket CPU time.
    assert measure_rate(f"{spec},scheme=rigid") == pytest.approx(4 * node_per_s, rel=0.02)
    assert measure_rate(f"{spec},scheme=rigid,nodes=14") == pytest.approx(7 * node_per_s, rel=0.02)
    assert measure_rate(spec) == pytest.approx(7 * node_per_s, rel=0.02)


def test_history_prevents_thrashing():
    spec = f"reconfiguration:{FAST_OPTIONS},burst=96,warmup=0s,duration=150ms"
    short_history, long_history = (run_service(f"{spec},history={polls}") for polls in (1, 8))
    assert long_history["moves"] == 0 < short_history["moves"]
    assert long_history["operations"] > short_history["operations"]


def test_only_reconf_pq_meets_both_guarantees_in_all_three_cases():
    def get_guarantee_flags(scheme, case):
        times = "request_time=2ms,poll=4ms,history=2,move=2ms,warmup=80ms,duration=240ms"
        spec = (
            f"reconfiguration:{scheme},traffic={case},guarantees=4+3,clients=40,balancers=1,{times}"
        )
        return "".join("ny"[site["guarantee_met"] > 0.75] for site in run_service(spec)["sites"])

    cases = "low-first", "high-first", "together"
    assert [get_guarantee_flags("reconf", case) for case in cases] == ["ny", "yn", "yy"]
    assert [get_guarantee_flags("reconf-p", case) for case in cases] == ["yn", "yn", "yn"]
    assert [get_guarantee_flags("reconf-pq", case) for case in cases] == ["yy", "yy", "yy"]
