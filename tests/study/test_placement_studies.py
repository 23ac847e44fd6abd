"""The points of a placement study share their demand, and every varied value takes effect."""

import pytest
from helpers import assert_rejected

from rascnet import compare, place

RESOURCES = "uniform:nodes=4,cpu=64,memory=256"
REQUESTS = "poisson:count=400,cpu=1-2,memory=8-32,lifetime_s=20,load=0.7"
SIMULATED = {
    "resources": "blades:compute=2,memory=1",
    "requests": "poisson:count=10,cpu=1,memory=8",
}


def run_study(file=None, **options):
    defaults = {} if file else {"resources": RESOURCES, "requests": REQUESTS}
    return compare(file, **defaults | options, jobs=1, plot=False)


@pytest.mark.parametrize(
    "options",
    [
        {"vary": "resources.memory=64,256"},
        {"vary": "nodes=1,2,8"},
        {"vary": {"resources": [RESOURCES, "uniform:nodes=2,cpu=64,memory=100,gpu=1"]}},
        {"vary": {"resources": [f"{RESOURCES},gpu=1", "uniform:nodes=2,cpu=64,memory=100"]}},
        {"resources": "uniform:cpu=64,memory=256", "topology": ["star:4", "torus:3x3"]},
        {"resources": "uniform:cpu=64,memory=256", "vary": "nodes=4,2"},
        {"find": "resources.memory=32..1024", "require": "acceptance>0.9"},
    ],
)
def test_alternative_resources_get_the_requests_of_the_reference(options):
    expected = place(resources=RESOURCES, requests=REQUESTS).summary
    results = run_study(**options).results
    assert len(results) > 1 and results["inputs_digest"].n_unique() == 1
    assert set(results["usage.memory.peak_demand"]) == {expected["usage"]["memory"]["peak_demand"]}


def test_minimum_memory_found_fits_accepted_load():
    study = run_study(find="resources.memory=32..512", require="acceptance>0.95")
    assert float(study.found[0]["resources.memory"]) > 0.95 * 0.7 * 256
    assert any("relative to --load-capacity cpu=256,memory=1024" in note for note in study.notes)


def test_saved_study_and_saved_run_keep_their_requests():
    study = run_study(vary=["resources.memory=64,128", "load=0.5,0.7"], out="out")
    assert study.results["inputs_digest"].n_unique() == 2
    rerun = run_study("out/study.toml", out="rerun")
    assert rerun.results["inputs_digest"].equals(study.results["inputs_digest"])
    run = study.results.row(0, named=True)
    assert place(f"out/{run['run']}/placement.toml").summary["requests"] == run["requests"]


def test_own_load_capacity_scales_requests_with_resources():
    counts = run_study(vary="nodes=4,8", load_capacity="own").results["requests"]
    assert counts[1] / counts[0] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("text", ["1024", "memory=0", "memory=a", "memry=1", "cpu=1,cpu=2"])
def test_invalid_load_capacity_is_rejected(text):
    options = "--resources", RESOURCES, "--requests", REQUESTS, "--load-capacity", text
    assert "load_capacity: " in assert_rejected("place", *options)


def test_default_traffic_is_independent_of_a_varied_link_rate():
    results = run_study(**SIMULATED, wire="duration=50us", vary="link=10Gbps,100Gbps").results
    assert results["wire_unstated_bps"].to_list() == [0.02 * 10e9] * 2
    first_count, second_count = results["classes.memory.operations"]
    assert first_count == second_count > 0


def test_varied_failure_level_none_overrides_the_default_of_the_resources():
    study = run_study(resources="radar", requests="radar", vary="failures=none,blades")
    assert study.results["min_reliability"].is_null().to_list() == [True, False]


def test_varied_simulate_takes_effect_or_is_rejected():
    study = run_study(**SIMULATED, vary="simulate=true,false", out="out")
    for results in (study.results, run_study("out/study.toml", out="rerun").results):
        assert results["wire_running"].is_null().to_list() == [False, True]
    with pytest.raises(ValueError, match="simulate=false has no effect"):
        run_study(**SIMULATED, wire="duration=50us", vary="simulate=true,false")


@pytest.mark.parametrize("vary", ["pool=,memory", {"pool": ["", "none", "memory"]}])
def test_empty_varied_value_means_none(vary):
    requests = "poisson:count=1,cpu=1,memory=300"
    results = run_study(requests=requests, vary=vary).results
    assert results.select("pool", "accepted").rows() == [("none", 0), ("memory", 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "load=0.5,,0.7"}, 'load: "none"'),
        ({"vary": "seed=1,,2"}, "seeds: "),
        ({"vary": "policy=olrsa,zhjz", "policy": "best-fit"}, "policy is given both"),
    ],
)
def test_value_that_cannot_take_effect_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        run_study(**options)
