"""Metric names, and their values for new, saved and cached runs."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import SIMPLE_OPTIONS, assert_rejected, cli, create_flow, simulate

import rascnet
from rascnet.metrics.distribution import Distribution
from rascnet.metrics.names import MetricName, parse_metric, parse_metrics

WEBSEARCH = {"topology": "star:4", "stack": "ecmp/dctcp", "workload": "websearch:flows=60"}
CLIENTS = {
    "topology": "star:4",
    "stack": "ecmp/udp",
    "workload": "cxl-pool:operations=100,reads=0.7",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p95", MetricName("p95")),
        ("P99.90", MetricName("p999")),
        ("fct_ns.p9999", MetricName("p9999")),
        ("a.b.p97.5", MetricName("p97.5", "latency", "a.b")),
        ("slowdown_p99.9@..1.5kB", MetricName("p999", "slowdown", None, "..1.5kB")),
        ("queue.read_latency_mean", MetricName("mean", "read_latency", "queue")),
        ("queue_max@3-5", MetricName("max", "queue", None, "3-5")),
        ("paused_fraction_p50", MetricName("p50", "paused_fraction")),
    ],
)
def test_metric_and_its_column_parse_to_the_same_name(text, expected):
    assert parse_metric(text) == parse_metric(expected.column) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("p101", "exceeds the maximum of p100"),
        ("median", "is not of the form"),
        ("p99@1MB..1kB", "must increase"),
        ("p99@1MB", "not a range of sizes"),
        ("a.queue_p99", "measured per link"),
        ("queue_p99", "needs the packet engine and --sample"),
        ("absent.p99", 'no class is called "absent"'),
    ],
)
def test_invalid_metric_is_rejected_before_the_run(text, reason):
    assert reason in assert_rejected("run", "-t", "star:2", "--statistic", text)


def test_weighted_and_pooled_percentiles_match_numpy():
    rng = np.random.default_rng(1)
    values, counts = rng.random((2, 40)), rng.integers(1, 9, (2, 40))
    pooled = Distribution.pool(map(Distribution.from_samples, values, counts))
    samples = np.repeat(values.ravel(), counts.ravel())
    for percent in (0, 12.5, 95, 99.9, 100):
        expected = np.percentile(samples, percent)
        assert pooled.compute_statistic(f"p{percent}") == pytest.approx(expected)
    assert pooled.compute_statistic("mean") == pytest.approx(samples.mean())


def test_size_bins_partition_the_flows_of_new_and_saved_results():
    result = rascnet.run(**WEBSEARCH, out="run", plot=False)
    table = result.compute_metrics("slowdown_p90@..20kB..1MB..")
    assert table.equals(rascnet.Result.load("run").compute_metrics("slowdown_p90@..20kB..1MB.."))
    bins = np.searchsorted([20_000, 1_000_000], result.flows["bytes"])
    expected = [np.percentile(result.flows["slowdown"].filter(bins == i), 90) for i in range(3)]
    assert table["value"].to_list() == pytest.approx(expected, abs=1e-6)
    assert table["sample_count"].sum() == 60


def test_unfinished_flow_gives_a_lower_bound():
    result = simulate("star:4", create_flow(0, 1, 1), create_flow(2, 3, 97), until="50us")
    assert result.compute_metric("slowdown_min") == (1, 0.5, 2)
    assert result.compute_metric("max@1250B..") == (None, 50_000, 1)


@pytest.mark.parametrize("until", [None, "20us"])
def test_reads_and_writes_partition_the_operations(until):
    summary = rascnet.run(**CLIENTS, until=until, out="run", plot=False).summary["classes"]
    result, expected = rascnet.Result.load("run"), summary["cxl-pool"]
    reads, writes = (result.get_distribution(f"{kind}_latency_p50") for kind in ("read", "write"))
    assert writes.finished_count == expected["writes"] > 0
    assert reads.sample_count + writes.sample_count == expected["operations"]
    for key, value in expected["latency_ns"].items():
        measurement = result.compute_metric(f"cxl-pool.{key}")
        assert measurement[:2] == (value, expected["latency_at_least_ns"][key])
    assert result.compute_metric("read_latency_p50").value == expected["read_latency_ns"]["p50"]
    assert max(reads.values[-1], writes.values[-1]) == result.clients["max_ns"].max()


def test_result_saved_in_format_1_has_any_percentile():
    result = rascnet.Result.load(Path(__file__).parents[1] / "data/format1/clients")
    (expected,) = (each for each in result.summary["classes"].values() if "clients" in each)
    assert result.compute_metric("latency_p50").value == expected["latency_ns"]["p50"]
    assert result.summary["warnings"] == []
    with pytest.raises(rascnet.InputError, match="does not separate reads from writes"):
        result.compute_metric("read_latency_p50")


def test_queue_lengths_follow_the_md1_distribution():
    load, rng = 0.7, np.random.default_rng(1)
    starts_ns = rng.exponential(1000 / load, 30_000).cumsum().round(3)
    senders = 1 + np.arange(len(starts_ns)) % 31  # Round robin, so that no sender's link queues.
    flows = pl.DataFrame({"src": senders, "dst": 0, "bytes": 1250, "start_ns": starts_ns})
    result = rascnet.run(**SIMPLE_OPTIONS, topology="star:32", workload=flows, sample="10us")
    lengths = result.get_distribution("queue_p50@busiest")
    expected_cdf = [1 - load, (1 - load) * np.exp(load)]
    assert lengths.compute_cdf()[1][:2] == pytest.approx(expected_cdf, abs=0.025)
    expected_mean = load + load**2 / (2 * (1 - load))
    assert result.compute_metric("queue_mean@32-0").value == pytest.approx(expected_mean, rel=0.08)


def test_traffic_with_the_sampling_period_does_not_bias_queue_lengths(monkeypatch):
    monkeypatch.setattr("rascnet.scenario.sampling.MAX_SAMPLES", 800)
    flows = [create_flow(0, 1, 1, start_us=4 * index) for index in range(1500)]
    result = simulate("star:2", *flows, sample="4us")
    assert result.samples["queues"]["deepest"].n_unique() == 1
    assert result.compute_metric("queue_mean@0-2").value == pytest.approx(0.25, abs=0.05)


def test_saved_queue_lengths_allow_blank_lines_but_no_empty_cell():
    result = simulate("star:2", create_flow(0, 1, 9), sample="1us", out="run", plot=False)
    path = Path("run/queue_lengths.csv")
    path.write_text(path.read_text() + "\n\n")
    assert rascnet.Result.load("run").queue_lengths.equals(result.queue_lengths)
    path.write_text(path.read_text() + "0,1,\n")
    with pytest.raises(rascnet.InputError, match="has an empty cell"):
        rascnet.Result.load("run")


def test_pause_metrics_cover_each_link():
    result = rascnet.run(topology="star:5", stack="ecmp/roce", workload="incast:size=1MB")
    paused_ns = result.links["paused_ns"]
    assert result.compute_metric("paused_max").value == paused_ns.max() > 0
    expected = paused_ns.mean() / result.summary["simulated_ns"]
    assert result.compute_metric("paused_fraction_mean").value == pytest.approx(expected, abs=1e-6)


def test_study_computes_new_metrics_from_cached_runs():
    rascnet.compare(**WEBSEARCH, seeds=2, jobs=1, out="study", plot=False)
    options = [f"--{key}={value}" for key, value in WEBSEARCH.items()]
    text = "slowdown_p90@..20kB"
    output = cli("compare", *options, "--seeds=2", "--out=study", "--no-plot", "--statistic", text)
    assert "slowdown p90 @..20kB" in output.stdout and "from the cache: 2" in output.stdout
    expected = [rascnet.run(**WEBSEARCH, seed=seed).compute_metric(text).value for seed in (1, 2)]
    assert pl.read_csv("study/results.csv")[text].to_list() == expected
    assert text in Path("study/study.toml").read_text()


def test_search_accepts_any_percentile_of_a_size_bin():
    study = rascnet.compare(
        **SIMPLE_OPTIONS | {"latency": None},
        topology="star:2",
        workload=[create_flow(0, 1, 1), create_flow(1, 0, 100)],
        find="latency=4.9us..5.2us",
        require="p97.5@..2kB<=12us",
        jobs=1,
    )
    assert float(study.found[0]["latency"].removesuffix("us")) == pytest.approx(5, rel=0.01)


def test_seeds_are_added_until_the_interval_is_narrow_enough():
    options = {"topology": "star:4", "workload": "poisson:size=1kB,flows=50,load=0.5"}
    options |= {"stack": "ecmp/udp", "statistic": "p90", "jobs": 1}
    study = rascnet.compare(**options, precision="10%", max_seeds=100)
    mean = study.table.rows[0].means[parse_metrics(["p90"])[0].column]
    assert 5 < len(study.runs) < 100 and mean.high <= 1.1 * mean.mean
    assert [run.seed for run in study.runs] == list(range(1, len(study.runs) + 1))
    limited = rascnet.compare(**options, precision="0.1%", max_seeds=3)
    assert len(limited.runs) == 3 and "Did not reach --precision 0.1%" in str(limited)
