"""User-supplied names are escaped in a study's report and tables."""

import csv
import html.parser
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import rascnet


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


MARKUP = "@<script>alert(1)<script>$\\x$&amp;.csv"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("study"))
        Path(MARKUP).write_text("a,b\n0,1\n1,2\n")
        workload, vary = "permutation:size=3kB,name=+x", {"+x.size": ["1kB", "2kB"]}
        study = rascnet.compare(
            topology=[MARKUP, "mesh:3"], workload=workload, vary=vary, out="s", jobs=1
        )
        return study.directory.resolve()


def test_report_is_self_contained_and_escapes_names(study_directory):
    page = ParsedPage((study_directory / "report.html").read_text())

    assert MARKUP in page.texts
    assert (study_directory / "study.toml").read_text() in page.texts
    assert "script" not in page.tags
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)
    assert (study_directory / "fct.pdf").read_bytes().startswith(b"%PDF")


def test_results_csv_contains_no_formula(study_directory):
    cells = [
        cell
        for row in csv.reader((study_directory / "results.csv").read_text().splitlines())
        for cell in row
    ]

    assert f"'{MARKUP}" in cells
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_browser_renders_names_as_text(study_directory, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    browser = subprocess.run(
        [*command, (study_directory / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )

    page = ParsedPage(browser.stdout)
    assert MARKUP in page.texts
    assert {"table", "img"} <= page.tags
    assert "script" not in page.tags
