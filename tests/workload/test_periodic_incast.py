"""The schedule of `periodic-incast`, and random loss on chosen links."""

import polars as pl
import pytest
from helpers import assert_rejected, create_flow, simulate

import rascnet

STAR = {"topology": "star:20", "link": "100Gbps", "stack": "ecmp/ideal"}


def get_bursts(*workloads):
    flows = rascnet.run(**STAR, workload=list(workloads)).flows
    return (
        flows.filter(pl.col("class") == "periodic-incast")
        .group_by("start_ns")
        .agg("src", "dst")
        .sort("start_ns")
    )


@pytest.mark.parametrize(
    "schedule",
    ["period=40us,bursts=6", "load=0.01,duration=240us", "period=40us,duration=120us,repeat=2"],
)
def test_each_burst_has_distinct_senders_and_one_receiver(schedule):
    """10 flows of 10 kB in 40 us are 20 Gb/s, which is 1% of 20 links of 100 Gb/s."""
    bursts = get_bursts(f"periodic-incast:senders=10,size=10kB,start=1us,{schedule}")
    assert bursts["start_ns"].to_list() == [1000 + 40_000 * index for index in range(6)]
    assert all(len(set(src)) == 10 and len(set(dst)) == 1 for _, src, dst in bursts.rows())
    assert bursts["dst"].list.first().n_unique() > 1


def test_background_bursts_last_as_long_as_the_foreground():
    incast = "periodic-incast:size=1kB,period=10us,to=3,background=true"
    bursts = get_bursts("poisson:size=10kB,load=0.01,duration=1ms", incast)
    assert 95 <= len(bursts) <= 101
    assert set(bursts["dst"].explode()) == {3}
    assert set(bursts["src"].list.len()) == {19}


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("-w", "periodic-incast:senders=4", "only 3 hosts can send"),
        ("-w", "periodic-incast:load=0.1,period=1ms", "either load= or period="),
        ("-w", "periodic-incast:bursts=1000000000", "exceed the maximum"),
        ("-w", "periodic-incast:period=1000000s", "exceed the limit of 1,000,000 s"),
        ("--fail", "link:0-4,loss=1%,at=1us", "cannot have at="),
        ("--fail", "link:0-4,loss=60%", "exceeds the maximum of 50%"),
    ],
)
def test_invalid_options_are_rejected(option, value, expected):
    assert expected in assert_rejected("run", "-t", "star:4", option, value)


def test_loss_on_one_link_drops_its_fraction_there_and_nothing_elsewhere():
    """The standard deviation of the count is 42."""
    result = simulate("mesh:4", create_flow(0, 3, 20_000), fail="link:1-2,loss=10%")
    lossy_links = result.links.filter(pl.col("drops") > 0)
    assert lossy_links.select("src", "dst").rows() == [(1, 2)]
    assert lossy_links["drops"].item() == pytest.approx(2000, abs=150)
