"""`--trace` does not change the results, and its tables are consistent with them."""

import polars as pl
import pytest
from helpers import assert_rejected, cli, create_flow, simulate

import rascnet

STACKS = ["tcp", "rasc-net", "ideal-nm", "ecmp/dcqcn", "spray/ndp", "reps/uec", "adaptive/dctcp"]
CONGESTED_SCENARIO = {"topology": "torus:4x4", "workload": "incast:size=300kB", "queue": "24p"}


@pytest.mark.parametrize("stack", STACKS)
def test_trace_preserves_results_and_records_every_packet(stack):
    untraced, traced = (
        rascnet.run(**CONGESTED_SCENARIO, stack=stack, trace=t) for t in (None, "flow=3")
    )
    assert traced.flows.equals(untraced.flows) and traced.links.equals(untraced.links)
    row, trace = untraced.flows.row(3, named=True), traced.samples["trace"]
    data = trace.filter(kind="data")
    assert len(data.filter(hop=0)) == row["sent_packets"]
    assert len(trace.filter(event="dropped")) == row["drops"]
    assert data["trimmed"].sum() == row["trims"]
    assert trace["wait_ns"].min() >= 0
    untrimmed_arrivals = data.filter(event="arrived").join(
        data.filter("trimmed"), on="packet", how="anti"
    )
    assert (
        untrimmed_arrivals.group_by("seq").agg(pl.min("time_ns"))["time_ns"].max() == row["fct_ns"]
    )


def test_queueing_delays_are_exact():
    """Packets arrive every 1 us at a link whose serialisation time is 10 us."""
    options = {"fail": "link:1-2,rate=1Gbps", "trace": "flow=0"}
    trace = simulate("mesh:3", create_flow(0, 2, 4), **options).samples["trace"]
    assert trace.filter(node=0)["wait_ns"].to_list() == [0] * 4
    assert trace.filter(node=1)["wait_ns"].to_list() == [0, 9000, 18_000, 27_000]


def test_state_table_shows_slow_start():
    state = simulate("mesh:2", create_flow(0, 1, 30), stack="tcp", latency="50us", trace="flow=0")
    sizes = state.samples["state"]["window.size"].unique(maintain_order=True)
    assert sizes.to_list()[:11] == list(range(10, 21))


def test_trace_is_saved_plotted_and_truncated(tmp_path):
    result = rascnet.run(**CONGESTED_SCENARIO, stack="tcp", trace="flow=3,rows=50", out=tmp_path)
    assert len(result.samples["trace"]) <= 50 and "cut short" in result.summary["notes"][-1]
    assert rascnet.Result.load(tmp_path).samples["trace"].equals(result.samples["trace"])
    assert cli("plot", "trace", tmp_path, "-o", tmp_path / "t.svg").exit_code == 0
    assert (tmp_path / "trace.png").is_file()


def test_unknown_flow_id_is_rejected():
    assert 'no flow has the id "x"' in assert_rejected("run", "-t", "star:2", "--trace", "flow=x")
