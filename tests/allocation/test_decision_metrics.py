"""Acceptance by resource-hours, remote share, stranding in pools, and cost, solved by hand."""

import re
from pathlib import Path

import pytest
from helpers import assert_rejected, cli, cli_json
from placement_checks import files

import rascnet
from rascnet.io.text_table import format_percentage

# `a` has 8 GB local and 2 GB remote. `c` is rejected, because only 2 GB are free.
VMS = "id,start_s,end_s,cpu,memory,tier\na,0,10,1,10,1\nb,0,5,1,4,2\nc,0,10,2,8,2\n"
POOLED = "--pool", "memory"
PRICES = "--price", "switch_port=100,cable=10,memory=2", "--power", "cpu=5,switch_port=3"


def test_acceptance_by_resource_hours_and_remote_share():
    summary = cli_json(*files(vms=VMS), *POOLED)

    usage = summary["usage"]
    assert summary["acceptance"] == 2 / 3
    assert usage["cpu"]["acceptance"] == pytest.approx(15 / 35)
    assert usage["memory"]["acceptance"] == pytest.approx(120 / 200)
    assert summary["resource_hours_acceptance"] == usage["cpu"]["acceptance"]
    assert usage["cpu"]["remote_share"] == 0
    assert summary["remote_share"] == usage["memory"]["remote_share"] == pytest.approx(20 / 120)


@pytest.mark.parametrize(("pool_size", "expected"), [(2, 14 / 32), (4, 0)])
def test_pooled_memory_is_stranded_only_if_its_pool_has_no_free_cores(pool_size, expected):
    summary = rascnet.place(
        resources="uniform:nodes=4,cpu=8,memory=8",
        requests={"cpu": [8, 8], "memory": [1, 1]},
        pool="memory",
        pool_size=pool_size,
    ).summary

    assert summary["usage"]["memory"]["stranded"] == expected


@pytest.mark.parametrize(("topology", "ports", "cables"), [("star:2", 2, 2), ("torus:3x3", 0, 18)])
def test_cost_and_power_sum_the_items(topology, ports, cables):
    summary = cli_json(*files(), "-t", topology, *PRICES)

    assert summary["cost"] == 100 * ports + 10 * cables + 2 * 16
    assert summary["power_w"] == 5 * 16 + 3 * ports
    assert summary["cost_items"]["memory"] == {"quantity": 16, "cost": 32}


@pytest.mark.parametrize(
    ("price", "expected"),
    [("cabel=1", 'Did you mean "cable"?'), ("cable=-1", "between 0"), ("7", "ITEM=NUMBER")],
)
def test_invalid_price_is_rejected(price, expected):
    assert expected in assert_rejected(*files(), "--price", price)


def test_place_table_leads_with_acceptance():
    header, row, *_ = cli(*files(vms=VMS), *POOLED, *PRICES).stdout.splitlines()

    assert re.split(r"\s{2,}", header)[2:5] == ["by count", "by resource-hours", "remote share"]
    assert row.split() == ["first-fit", "2/3", "66.67%", "42.86%", "16.67%", "252", "86"]


def test_comparison_and_report_show_tiers_and_cost():
    Path("plan.toml").write_text("availability = [1.0, 0.5]\ndesignated = [0.75, 0.25]")
    options = *POOLED, *PRICES, "--plan", "plan.toml", "--vary", "price.memory=2,4"

    output = cli("compare", *files(vms=VMS)[1:], *options, "-j", 1, "--out", "study").stdout

    header, *rows = (re.split(r"\s{2,}", line) for line in output.splitlines()[:3])
    cells = [dict(zip(header, row, strict=False)) for row in rows]
    assert header[3:7] == ["by count", "by resource-hours", "memory remote", "tier 1 admission"]
    assert [row["cost"] for row in cells] == ["252", "284"]
    assert (cells[0]["tier 2 admission"], cells[0]["tier 2 availability"]) == ("50.00%", "100.00%")
    report = Path("study/report.html").read_text()
    assert all(f">{heading}</th>" in report for heading in header)


def test_percentage_below_100_is_not_rounded_to_100():
    assert [*map(format_percentage, (1, 0.99999, 0.5))] == ["100.00%", "99.999%", "50.00%"]
