"""The manual's examples run, and its link targets exist."""

import re
import runpy
import shlex
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import cli

import rascnet

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK_PAGES = ["README.md", "docs/running.md", "docs/failures.md", "docs/switches.md"]
SMALL_STUDY = 'topology = "star:3"\nstack = "tcp"\nworkload = "incast:size=2kB"'


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


PYTHON_EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in PAGES
    for index, code in enumerate(list_code_blocks(page, "python"))
]


def list_anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_reference_page_matches_list_output(start_python):
    stdout, _ = start_python("-m", "rascnet", "list", "--markdown", stdout=-1).communicate()
    assert stdout == (ROOT / "docs/reference.md").read_text(), "run `make docs`"


def test_plugin_api_page_matches_the_source():
    expected = (ROOT / "docs/plugin-api.md").read_text()
    assert cli("list", "--api").stdout == expected, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"`[^`]+`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), anchor


@pytest.mark.parametrize("page", QUICK_PAGES)
def test_shell_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^rascnet (.*)", "".join(list_code_blocks(page, "sh")), re.MULTILINE):
        result = cli(*shlex.split(line, comments=True))
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("code", PYTHON_EXAMPLES)
def test_python_example_runs(code, monkeypatch):
    if "dask_jobqueue" in code:
        monkeypatch.setitem(sys.modules, "dask_jobqueue", Mock(SLURMCluster=start_local_cluster))
        Path("fabrics.toml").write_text(SMALL_STUDY)
    if "results/study" in code:
        shutil.copytree(ROOT / "tests/data/format1/study", "results/study")
    Path("example.py").write_text(code)

    if policy := re.search(r'@POLICIES.add\("(.*)"\)', code):
        inputs = {"resources": "uniform:nodes=2,cpu=4", "requests": "poisson:count=3,cpu=1"}
        placement = rascnet.place(plugin="example.py", policy=policy[1], **inputs)
        assert placement.placements.height == 3
    else:
        runpy.run_path("example.py")


@contextmanager
def start_local_cluster(**slurm_options):
    """Stand in for `SLURMCluster` with an in-process scheduler and one worker."""
    from distributed import LocalCluster

    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback)
    cluster.scale = Mock()
    yield cluster
    with suppress(TimeoutError):  # Dask allows its event loop only 2 s to stop.
        cluster.close()
