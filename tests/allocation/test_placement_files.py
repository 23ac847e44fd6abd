import math
from pathlib import Path

import polars as pl
import pytest
from helpers import assert_rejected, cli, cli_json
from placement_checks import NODES, VMS, files

from rascnet import memory, place
from rascnet.errors import InputError


def test_trace_is_clipped_to_window_and_scaled_to_load():
    requests = "poisson:count=9000,cpu=1-8,from_s=2000,to_s=6000,load=0.5"
    placed = place(resources="uniform:nodes=50,cpu=64", requests=requests)
    assert placed.report.problem.period_s == (2000, 6000)
    assert placed.outcomes["request"].is_unique().all()
    assert placed.summary["usage"]["cpu"]["utilisation"] == pytest.approx(0.5, abs=0.01)


def test_alibaba_node_and_pod_lists_are_parsed():
    nodes = "sn,cpu_milli,memory_mib,gpu,model\nn-0,32000,2048,0,\nn-1,32000,2048,2,T4\n"
    pods = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,creation_time,deletion_time\n"
        "p-0,1500,512,1,460,T4|P100,LS,0,50\np-1,1000,512,1,1000,V100,BE,0,50\n"
    )
    cli(*files(nodes, pods), "--out", "out")
    assert pl.read_csv("out/placements.csv")["resource", "node", "amount"].rows() == [
        ("cpu", "n-1", 1.5),
        ("memory", "n-1", 0.5),
        ("gpu", "n-1", 0.46),
        (None, None, None),
    ]


def read_lifetimes(requests):
    placed = place(resources="uniform:cpu=64,memory=256,gpu=8", requests=requests)
    return placed.report.problem.requests["start_s", "end_s"].rows(), placed.summary


@pytest.mark.parametrize(
    "text",
    [
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,4000,8192,1,1000\nb,8000,16384,2,1000\n",
        "```csv\nid,cpu\na,4\nb,8\n```\n",
        "Batch 7\n\nid;cpu;memory\na;4;8\nb;8;16\n",
    ],
)
def test_requests_without_times_are_a_batch_at_time_0(text):
    Path("pods.csv").write_text(text)

    lifetimes, summary = read_lifetimes("pods.csv")

    assert (lifetimes, summary["accepted"]) == ([(0, math.inf)] * 2, 2)
    assert summary["notes"] == ["pods.csv: there is no column start_s, so all requests start at 0."]


@pytest.mark.parametrize(
    "text",
    [
        "start_ms,end (s),cpu\n1500,4,1\n",
        "arrival_s,lifetime_ms,cpu\n1.5,2500,1\n",
        "Start time (s),Duration (us),cpu\n1.5,2500000,1\n",
    ],
)
def test_request_times_take_the_unit_of_their_header(text):
    Path("vms.csv").write_text(text)

    assert read_lifetimes("vms.csv")[0] == [(1.5, 4)]


@pytest.mark.parametrize("header", ["start", "arrival", "created", "start_min", "strat_s"])
def test_possible_start_column_is_rejected_instead_of_starting_at_0(header):
    Path("vms.csv").write_text(f"{header},cores\n5,1\n")

    with pytest.raises(InputError, match=f"column {header} "):
        read_lifetimes("vms.csv,cpu=cores")
    assert read_lifetimes(f"vms.csv,cpu=cores,start_s={header}")[0] == [(5, math.inf)]
    assert read_lifetimes(f"vms.csv,cpu=cores,ignore={header}")[0] == [(0, math.inf)]


def test_azure_vms_last_at_least_300_s():
    rows = (f"v{end},s,d,600,{end},9,1,5,Unknown,2,4\n" for end in (600, 900, 1500))
    Path("vmtable.csv").write_text("".join(rows))

    lifetimes, summary = read_lifetimes("vmtable.csv")

    assert lifetimes == [(600, 900), (600, 900), (600, 1500)]
    assert "1 lifetimes were extended to 300 s" in summary["notes"][0]


def test_tier_names_are_mapped_to_numbers():
    command = files(vms="start_s,cpu,qos\n0,1,BE\n0,1,LS\n0,1,Burstable\n")[:-3]
    named = "vms.csv,tier=qos,tiers=LS+Burstable|BE"
    assert place(resources="nodes.csv", requests=named).outcomes["tier"].to_list() == [2, 1, 2]
    assert 'vms.csv:2: the tier "BE"' in assert_rejected(*command, "--requests", named[:-3])


@pytest.mark.parametrize("separator", ",;\t")
def test_azure_table_and_mapped_columns_are_parsed(separator):
    rows = "v,s,d,0,300,9,1,5,Unknown,>24,>64\nw,s,d,0,900,9,1,5,Unknown,2,4\n"
    Path("vmtable.csv").write_text(rows.replace(",", separator))
    Path("own.csv").write_text("Name;Began;Milli;Owner\nv;0;2500;me\n")
    resources = "uniform:cpu=64,memory=128"
    assert place(resources=resources, requests="vmtable.csv").placements["amount"].to_list() == [
        30,
        70,
        2,
        4,
    ]
    mapped = place(resources=resources, requests="own.csv,id=Name,start_s=Began,cpu=Milli/1000")
    assert mapped.placements["request", "amount"].rows() == [("v", 2.5)]


@pytest.mark.parametrize(
    ("nodes", "vms", "reason"),
    [
        (NODES, "id,start_s,cpu,memroy\na,0,1,1\n", 'Did you mean "memory"'),
        (
            NODES,
            "id,start_s,end_s,cpu\na,0,1,1\nb,5,4,1\n",
            "vms.csv:3: end_s=4.0 must not be less",
        ),
        (NODES, "id,start_s,cpu\na,0,-1\n", "vms.csv:2: cpu"),
        (NODES, "id,start_s,cpu\na,0,nan\n", "vms.csv:2: cpu"),
        (NODES, "id,start_s,cpu\na,0,1\na,0,1\n", "vms.csv:3: two requests"),
        (NODES, "id,start_s,cpu\na,0,1\nTotal,0,1\n", "vms.csv:3: this looks like a row of totals"),
        (NODES, "name,cpu\na,1\nb,2\nTotal,3\n", "vms.csv:4: this looks like a row of totals"),
        (NODES, "id,start_s,cpu\n", "lists no requests"),
        ("node,cpu\n0,1\n0,1\n", VMS, "nodes.csv:3: node 0 is listed twice"),
        ("node,cpu\n0,1\n9,1\n", VMS, 'nodes.csv:3: the fabric has no host "9"'),
    ],
)
def test_invalid_files_are_rejected(nodes, vms, reason):
    assert reason in assert_rejected(*files(nodes, vms), "-t", "torus:2x2")


def test_output_directory_is_reproducible_and_protected_from_overwrite():
    command = *files()[:-1], "--pool", "memory", "--failures", "blades", "--front", "--out", "out"
    assert cli(*command).exit_code == 0
    assert all(
        Path("out", f"{name}.png").exists() for name in ("placement", "utilisation", "front")
    )
    assert "--force" in assert_rejected(*command, "--seed", 2)
    Path("vms.csv").unlink()
    rerun = cli_json("place", "out/placement.toml", "--out", "again", "--no-plot")
    assert Path("again/placements.csv").read_text() == Path("out/placements.csv").read_text()
    assert math.isfinite(rerun["min_reliability"])


def test_unknown_text_column_is_ignored_with_note():
    command = files("node,cpu,note\n0,8,new\n", "id,start_s,cpu,owner\na,0,8,me\n")
    summary = cli_json(*command)
    assert summary["accepted"] == 1
    assert summary["notes"] == [
        "nodes.csv: ignored columns: note.",
        "vms.csv: ignored columns: owner.",
    ]


def test_column_mapping_accepts_original_header_spelling():
    files(vms="start_s,CPU (cores),Avg-Load\n0,2,5\n")
    mapped = place(resources="nodes.csv", requests="vms.csv,cpu=CPU (cores) * 2")
    assert mapped.placements["amount"].to_list() == [4]
    with pytest.raises(InputError, match="no column"):
        place(resources="nodes.csv", requests="vms.csv,cpu=avg_load/(2*2)")
    files(vms="start_s,cpu,Avg-Load,Peak load\n0,2,5,5\n")
    placed = place(resources="nodes.csv", requests="vms.csv,ignore=Avg-Load+Peak load")
    assert placed.placements["amount"].to_list() == [2]


def test_range_accepts_scientific_notation():
    placed = place(resources="uniform:cpu=1", requests="poisson:cpu=1e-3-2E-3,count=9")
    assert placed.placements["amount"].is_between(1e-3, 2e-3).all()


def test_force_removes_only_previous_placement_outputs():
    Path("links.csv").write_text("a,b\n0,1\n")
    command = *files(), "-t", "links.csv", "--out", ".", "--force"
    cli_json(*command, "--failures", "blades", "--front")
    cli_json(*command)
    assert Path("links.csv").exists() and not Path("front.csv").exists()
    cli_json(*files(), "--simulate", "--out", "out")
    cli_json(*files(), "--force", "--out", "out")
    assert not Path("out/links.csv").exists()


def test_requests_exceeding_memory_are_rejected_before_generation(monkeypatch):
    monkeypatch.setattr(memory, "_get_available_bytes", lambda _: 1e9)
    for requests in ("poisson:cpu=1,count=9000000", "poisson:cpu=1,load=2000"):
        message = assert_rejected("place", "--resources", "uniform:cpu=9", "--requests", requests)
        assert "requests would take about" in message


def test_table_error_reports_row_index():
    with pytest.raises(InputError, match=r"^requests: row 1: cpu"):
        place(resources="uniform:cpu=9", requests={"start_s": [0, 0], "cpu": [1, -1]})


def test_reproduce_does_not_overwrite_existing_results():
    Path("results.csv").write_text("mine")
    assert "--force" in assert_rejected("reproduce", "olrsa:seeds=1", "--out", ".")
    assert Path("results.csv").read_text() == "mine"
