"""Labels, requirements, listed figures and progress lines of a study."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from helpers import SIMPLE_OPTIONS, assert_rejected, cli, cli_json

import rascnet
from rascnet.commands import study_progress

# Over one hop, n packets of 1,250 B take n + 1 us.
ONE_HOP = SIMPLE_OPTIONS | {"topology": "mesh:2", "workload": "permutation:size=1250B", "jobs": 1}
STUDY_FILE = """
topology = "mesh:2"
stack = ["tcp", "ecmp/udp"]
workload = "permutation:size=3kB"
label = { "Raw UDP" = "ecmp/udp" }
jobs = 1
out = "saved"
vary = { link = ["100Gbps", "25Gbps"] }

[[figure]]
kind = "percentile"
output = "p95.svg"
statistic = "p95"
width = "single"
ylim = [0, "5us"]
where = { stack = "Raw UDP" }
"""


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_labels_replace_specs_in_tables_and_figures_but_not_in_results():
    labels = {"Raw": "ecmp/udp", "slow": "link=1Gbps"}
    options = ONE_HOP | {"stack": ["tcp", "ecmp/udp"], "vary": {"link": ["1Gbps", "2Gbps"]}}
    study = rascnet.compare(**options, label=labels, baseline="Raw", out="s", plot=False)

    assert [row[:2] for row in study.tables[0].rows[1:3]] == [["tcp", "2Gbps"], ["Raw", "slow"]]
    assert "relative to stack Raw" in str(study)
    rows = list(csv.DictReader(Path("s/results.csv").read_text().splitlines()))
    assert [rows[2][key] for key in ("stack", "stack_label", "link")] == [
        "ecmp/udp",
        "Raw",
        "1Gbps",
    ]
    figure = study.plot("fct", label="Reno=tcp")
    assert get_legend_labels(figure) == ["Reno", "Raw"]
    assert [axes.get_title() for axes in figure.axes] == ["slow", "link=2Gbps"]
    rerun = rascnet.compare("s/study.toml", out="s", plot=False)
    assert (rerun.tables, rerun.reused_count) == (study.tables, 4)


def test_margin_is_relative_to_the_limit_and_negative_on_failure():
    vary = {"size": ["8750B", "11250B", "13750B"]}
    study = rascnet.compare(**ONE_HOP, vary=vary, require=["p99<10us", "max>=10us"])

    outcomes = [(each["margin"], each["passed"]) for each in study.summary["requirements"]]
    assert outcomes[0::2] == [(0.2, True), (0, False), (-0.2, False)]
    assert outcomes[1::2] == [(-0.2, False), (0, True), (0.2, True)]
    assert "met in 0 of 3 configurations" in str(study)
    report = (study.directory / "report.html").read_text()
    assert report.index("met in 0 of 3") < report.index("+20.0%") < report.index("FCT mean")


def test_verdict_is_that_of_the_worst_seed():
    options = ONE_HOP | {"workload": "poisson:size=1250B,flows=20,load=0.9", "seeds": 3}
    means_ns = rascnet.compare(**options).results["fct_mean_ns"]

    study = rascnet.compare(**options, require=f"mean<{(means_ns.mean() + means_ns.max()) / 2}ns")

    (verdict,) = study.summary["requirements"]
    assert (verdict["worst"], verdict["passed"]) == (means_ns.max(), False)


def test_requirement_on_unfinished_flows_fails_with_a_lower_bound():
    options = ONE_HOP | {"workload": "permutation:size=1MB", "until": "50us"}
    study = rascnet.compare(**options, require="p99<1s")

    assert re.search(r">50 us +- +fail", str(study))


def test_report_leads_with_the_requested_statistic():
    study = rascnet.compare(**ONE_HOP, vary="size=11250B,1250B", statistic="p95")

    report = (study.directory / "report.html").read_text()
    assert '"headline">FCT p95: 2 us* (1250B) to 10 us* (11250B)<' in report


def test_listed_figures_are_redrawn_without_the_simulator(monkeypatch):
    Path("study.toml").write_text(STUDY_FILE)
    cli_json("compare", "study.toml")
    assert {path.name for path in Path("saved").glob("*.[sp][vnd]?")} == {"p95.svg"}
    assert Path("saved/report.html").read_text().count("<img") == 1
    shutil.move("saved", "moved")
    monkeypatch.setattr("rascnet.study.jobs._execute_in_directory", None)

    assert cli("plot", "moved/study.toml", "-o", "again").stdout == "again/p95.svg\n"
    Path("study.toml").write_text(STUDY_FILE.replace("Raw UDP", "Datagrams"))
    assert cli("plot", "study.toml", "moved", "--width", "double").exit_code == 0

    assert Path("again/p95.svg").read_bytes() == Path("moved/p95.svg").read_bytes()
    assert re.search(r'(?s)<svg [^>]*width="504pt".*Datagrams', Path("p95.svg").read_text())
    assert "saved: results.csv is missing" in assert_rejected("plot", "study.toml")


def test_override_drops_the_labels_of_replaced_alternatives():
    Path("study.toml").write_text(STUDY_FILE.partition("[[figure]]")[0])

    assert rascnet.compare("study.toml", stack="tcp", plot=False).results["stack"][0] == "tcp"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"percentile"', '"percentil"', 'Did you mean "percentile"'),
        ('"percentile"', '"queue"', "--statistic p95 has no effect"),
        ('stack = "Raw UDP"', 'stack = "Raw"', "no stack is called"),
        ('"p95.svg"', '"../p95.svg"', "contains a directory"),
        ('output = "p95.svg"', "", "kind and output"),
        ("width", "widht", 'Did you mean "width"'),
        ("[[figure]]", '[[figure]]\nkind = "fct"\noutput = "p95.svg"\n[[figure]]', "two figures"),
        ('"Raw UDP" = "ecmp/udp"', '"Raw UDP" = "ndp"', "no alternative or varied value"),
    ],
)
def test_invalid_figure_or_label_is_rejected_before_any_run(old, new, expected):
    Path("study.toml").write_text(STUDY_FILE.replace(old, new))

    message = assert_rejected("compare", "study.toml")

    assert expected in message and "study.toml" in message
    assert not Path("saved").exists()


def test_progress_lines_go_to_stderr_and_omit_cached_runs():
    arguments = "compare", "-t", "mesh:2", "-w", "permutation:size=1kB", "-j1", "--no-plot"

    first, cached, extended = (
        cli(*arguments, "--out", "s", "--seeds", count).stderr for count in (2, 2, 3)
    )

    assert re.fullmatch(r"1 of 2 runs \(50%\) after \d+ s\n2 of 2 runs \(100%\) .*\n", first)
    assert (cached, extended[:11]) == ("", "3 of 3 runs")


def test_progress_lines_are_bounded_in_number_and_in_interval(monkeypatch, capsys):
    monkeypatch.setattr(study_progress.time, "monotonic", lambda: now_s)
    now_s = 0
    lines = study_progress.ProgressLines()
    for finished_count in range(1000):
        lines.report_progress(finished_count, 1000, 0)
    now_s = 31
    lines.report_progress(999, 1000, 0.5)

    printed = capsys.readouterr().err.splitlines()
    assert (len(printed), printed[-1]) == (10, "999 of 1,000 runs (100%) after 31 s")
