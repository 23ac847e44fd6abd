"""`--sample`: queue depths and flow rates over time."""

import numpy as np
import pytest
from helpers import NS_PER_US, assert_rejected, cli, create_flow, create_star, simulate

import rascnet
from rascnet.results.result import Result
from rascnet.scenario.sampling import MAX_COLUMNS, MAX_SAMPLES


@pytest.mark.parametrize("engine", ["packet", "fluid"])
@pytest.mark.parametrize("stack", ["tcp", "rasc-net", "ideal-m"])
def test_sampling_changes_no_result(engine, stack):
    workload = ["permutation:size=200kB", "permutation:size=50kB,start=60us"]
    options = {"topology": "torus:4x4", "workload": workload, "stack": stack, "engine": engine}
    options |= {"warmup": "50us", "measure": "20us", "queue": "10p" if engine == "packet" else None}
    unsampled, sampled = rascnet.run(**options), rascnet.run(**options, sample="1us")
    assert sampled.exact_flows.equals(unsampled.exact_flows)
    assert sampled.links.equals(unsampled.links)
    assert sampled.samples["rates"]["all"].sum() > 0
    assert not unsampled.samples


@pytest.mark.parametrize("stack", ["ecmp/udp", "ecmp/ideal"])
def test_queue_grows_at_excess_arrival_rate(stack):
    """From 2 us, two links feed one, whose queue grows by one packet per microsecond."""
    flows = create_flow(0, 3, 100), create_flow(1, 3, 100)
    queues = simulate(create_star(4), *flows, stack=stack, sample="10us").samples["queues"]
    assert queues["time_ns"].to_list()[:2] == [10 * NS_PER_US, 20 * NS_PER_US]
    assert queues["link 4>3"].to_list()[:10] == list(range(10, 101, 10))
    assert queues["deepest"].equals(queues["link 4>3"], check_names=False)


@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_flow_rate_halves_on_shared_link(engine):
    flows = create_flow(0, 1, 1000, id="long"), create_flow(0, 1, 100, id="short", start_us=200)
    result = simulate("mesh:2", *flows, stack="ecmp/ideal", engine=engine, sample="100us")
    rates = result.samples["rates"]
    assert rates["flow long"].to_list()[:6] == pytest.approx([10, 10, 5, 5, 10, 10], abs=0.21)
    assert rates["all"].to_list() == pytest.approx([10] * len(rates), abs=0.11)


def test_sample_count_is_bounded_for_short_interval():
    result = rascnet.run(
        topology="torus:5x5x5", workload="permutation:size=15kB", stack="tcp", sample="5ns"
    )
    interval_ns = result.summary["samples"]["interval_ns"]
    assert interval_ns > 5
    for table in result.samples.values():
        assert MAX_SAMPLES / 2 <= table.height < MAX_SAMPLES
        assert table.width <= MAX_COLUMNS + 3
        assert (np.diff(table["time_ns"]) == interval_ns).all()


def test_samples_are_saved_with_run_and_deleted_on_overwrite(tmp_path):
    result = simulate(
        "torus:2", create_flow(0, 1, 50, id="=a,b"), stack="spray/ideal", sample="5us"
    )
    result.save(tmp_path, plot=False)
    loaded = Result.load(tmp_path).samples
    assert all(loaded[name].equals(result.samples[name]) for name in ("queues", "rates"))
    simulate("torus:2", create_flow(0, 1, 5)).save(tmp_path, plot=False, force=True)
    assert not (tmp_path / "rates.csv").exists()


def test_unrelated_rates_file_is_not_overwritten(tmp_path):
    (tmp_path / "rates.csv").write_text("mine")
    run = ["run", "-t", "mesh:2", "-w", "permutation:size=1kB", "--no-plot", "--out", tmp_path]
    assert cli(*run, "--sample", "1us").exit_code == 2
    assert cli(*run).exit_code == 0
    assert (tmp_path / "rates.csv").read_text() == "mine"


@pytest.mark.parametrize("interval", ["0", "10", "-1us"])
def test_invalid_interval_is_rejected(interval):
    assert "sample" in assert_rejected("run", "--sample", interval)


@pytest.mark.parametrize("engine", ["packet", "fluid"])
def test_sampling_begins_at_the_first_start(engine):
    result = simulate(
        "mesh:2", create_flow(0, 1, 100, start_us=2_000_003), engine=engine, sample="10us"
    )
    rates = result.samples["rates"]
    assert rates["time_ns"].to_list() == [2e9 + 10 * NS_PER_US * index for index in range(1, 11)]
    assert rates["all"].to_list()[1:] == pytest.approx([10] * 9, abs=0.01)


@pytest.mark.parametrize("window", [{}, {"warmup": "1ms"}])
def test_clients_are_sampled_at_their_delivered_rate(window):
    """With one operation outstanding, a client's rate is its size over its latency."""
    client = "memory:servers=2,outstanding=1,operations=1000000,"
    workload = [client + "clients=0,size=64B,name=small", client + "clients=1,size=256B,name=large"]
    options = {"topology": "torus:3", "stack": "ecmp/udp", "until": "2ms", "sample": "500us"}
    result = rascnet.run(workload=workload, **options, **window)
    rates = result.samples["rates"]
    expected_gbps = 8 * np.array([64, 256]) / result.clients["mean_ns"].to_numpy()
    for name, rate_gbps in zip(result.clients["id"], expected_gbps, strict=True):
        assert rates[f"flow {name}"].to_list() == pytest.approx([rate_gbps] * 4, rel=0.01)
    assert rates["all"].to_list() == pytest.approx([expected_gbps.sum()] * 4, rel=0.01)
