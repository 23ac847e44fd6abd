"""Plug-in loading, tested with the examples in docs/plugins.md."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest
import simpy
from helpers import assert_rejected, cli, cli_json, create_flow, get_fcts_us, simulate

import rascnet

MANUAL_PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
DELAY_PLUGIN, OTHER_PLUGINS = re.findall(r"```python\n(.*?)```", MANUAL_PAGE, re.DOTALL)
INCAST = [create_flow(src, 4, 5000) for src in range(4)]


@pytest.fixture(autouse=True)
def write_example_plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("delay.py").write_text(DELAY_PLUGIN)
    Path("others.py").write_text(OTHER_PLUGINS)


@pytest.mark.parametrize("target_us", [20, 60])
def test_example_transport_meets_delay_target_at_full_throughput(target_us):
    options = {"stack": f"ecmp/delay:target={target_us}us", "sample": "10us", "trace": "flow=0"}
    result = simulate("star:5", *INCAST, plugin="delay.py", **options)
    assert DELAY_PLUGIN.count("\n") < 50
    assert result.samples["queues"]["deepest"].median() == pytest.approx(target_us, abs=4)
    assert result.samples["state"]["delaystate.queueing_ps"].median() == pytest.approx(
        target_us * 1e6, rel=0.15
    )
    assert max(get_fcts_us(result)) < 1.005 * 20_000


def test_documented_commands_succeed():
    for line in re.findall(r"^rascnet (.*)", MANUAL_PAGE, re.MULTILINE):
        assert cli(*shlex.split(line.replace("5MB", "50kB")), "--no-plot").exit_code == 0


def test_plugin_edit_and_revert_take_effect():
    def measure_peak_queue(source):
        Path("delay.py").write_text(source)
        result = simulate("star:5", *INCAST, plugin="delay.py", stack="ecmp/delay")
        return result.summary["peak_queue_packets"]

    first, edited = (
        measure_peak_queue(DELAY_PLUGIN),
        measure_peak_queue(DELAY_PLUGIN.replace("< rule.target_ps", "< 5 * rule.target_ps")),
    )
    assert edited > 100 > first == measure_peak_queue(DELAY_PLUGIN)


def test_plugin_registers_topology_workload_routing_and_policy():
    options = ["--plugin", "others.py", "-t", "wheel:spokes=6"]
    summary = cli_json("run", *options, "-w", "mirror", "-s", "pair/ideal", "--no-plot")
    assert cli_json("run", *options, "-w", "mirror", "--scheduler", "oldest")["finished"] == 3
    assert summary["finished"] == 3
    assert cli_json("topology", "wheel", "--plugin", "others.py")["cables"] == 16
    assert "last-fit" in cli_json("list", "--plugin", "others.py")["policy"]
    Path("nodes.csv").write_text("node,cpu\n0,4\n1,4\n2,4\n")
    Path("vms.csv").write_text("id,start_s,end_s,cpu\na,0,9,3\nb,1,9,3\n")
    files = ["--resources", "nodes.csv", "--requests", "vms.csv"]
    cli_json("place", *options, *files, "--policy", "last-fit", "--out", "p", "--no-plot")
    rows = Path("p/placements.csv").read_text().splitlines()[1:]
    assert [row.split(",")[3] for row in rows] == ["2", "1"]


def test_plugin_is_sent_to_workers_and_saved_with_run():
    options = {"topology": "star:5", "workload": "incast:size=100kB", "stack": "ecmp/delay"}
    study = rascnet.compare(**options, plugin="delay.py", seeds=2, jobs=2, out="s", plot=False)
    Path("delay.py").unlink()
    run = Path("s", study.results["run"][0])
    rerun = rascnet.run(run / "scenario.toml", plugin=list(run.glob("inputs/*.py")))
    assert rerun.summary["fct_ns"]["max"] == study.results["fct_max_ns"][0]


MARKER_SOURCE = "open('ran', 'w').close()\n"
SMALL_RUN_OPTIONS = ["-t", "star:3", "-w", "incast:size=2kB", "-s", "ecmp/tcp"]
PLACEMENT_OPTIONS = ["--resources", "uniform:nodes=2,cpu=4", "--requests", "poisson:count=9,cpu=1"]


@pytest.mark.parametrize(
    ("command", "options", "file"),
    [
        ("run", [*SMALL_RUN_OPTIONS, "--plugin", "a.py", "--plugin", "b.py"], "scenario.toml"),
        ("place", [*PLACEMENT_OPTIONS, "--plugin", "a.py"], "placement.toml"),
        ("compare", [*SMALL_RUN_OPTIONS, "--plugin", "a.py", "-j", "1"], "study.toml"),
        ("compare", [*PLACEMENT_OPTIONS, "--plugin", "a.py", "-j", "1"], "study.toml"),
        ("compare", [*SMALL_RUN_OPTIONS, "--vary", "plugin=a.py,b.py", "-j", "1"], "study.toml"),
    ],
)
def test_saved_file_executes_plugin_only_with_explicit_option(command, options, file):
    for name in ("a.py", "b.py"):
        Path(name).write_text(f"{MARKER_SOURCE}# {name} {Path.cwd()}")
    cli_json(command, *options, "--out", "my run", "--no-plot")
    for name in ("a.py", "b.py", "ran"):
        Path(name).unlink()
    saved, table = f"my run/{file}", "results.csv" if command == "compare" else "summary.json"
    message = assert_rejected(command, saved)
    with pytest.raises(rascnet.InputError, match="only if you name it"):
        getattr(rascnet, command)(saved)
    assert f"{saved}: plugin:" in message and not Path("ran").exists()
    flags, keyword = re.search(r"add (.*) \(in Python, (.*)\)", message).groups()
    before = Path("my run", table).read_text()
    rerun = cli_json(command, saved, *shlex.split(flags), "--out", "my run", "--no-plot")
    assert Path("ran").exists()
    if command == "compare":
        assert Path("my run", table).read_text() == before
    else:
        assert json.loads(before)["fingerprint"] in Path("my run", table).read_text()
        key = "fct_ns" if command == "run" else "usage"
        assert rerun[key] == json.loads(before)[key]
    name, _, value = keyword.partition("=")
    getattr(rascnet, command)(saved, **{name: ast.literal_eval(value)}, out="my run", plot=False)


@pytest.mark.parametrize(
    "text",
    [
        'PLUGIN = "a.py"',
        'vary = "--Plugin=none,a.py"',
        '[vary]\nplugin = ["a.py"]',
        'find = "plugin=a.py..a.py"\nrequire = "p99<1s"',
    ],
)
def test_study_file_keys_do_not_execute_code(text):
    Path("a.py").write_text(MARKER_SOURCE)
    Path("study.toml").write_text(text)
    assert re.search(
        "study.toml: (find: )?plugin", assert_rejected("compare", "study.toml", *SMALL_RUN_OPTIONS)
    )
    assert not Path("ran").exists()


def test_cluster_key_in_study_file_is_rejected():
    Path("study.toml").write_text('cluster = "inproc://nowhere"')
    assert "study.toml: cluster" in assert_rejected("compare", "study.toml", *SMALL_RUN_OPTIONS)


def test_explicit_plugin_does_not_enable_plugin_from_file():
    Path("a.py").write_text(MARKER_SOURCE)
    Path("s.toml").write_text('plugin = "a.py"')
    with pytest.raises(rascnet.InputError, match=r"--plugin a\.py"):
        rascnet.Fabric(simpy.Environment(), "s.toml")
    for command, options in (
        ("run", SMALL_RUN_OPTIONS),
        ("compare", SMALL_RUN_OPTIONS),
        ("place", PLACEMENT_OPTIONS),
    ):
        cli_json(command, "s.toml", *options, "--plugin", "others.py", "--no-plot")
    assert not Path("ran").exists()


def test_saved_results_load_without_executing_plugin():
    simulate("star:2", create_flow(0, 1, 1), plugin="delay.py", out="r", plot=False)
    next(Path("r/inputs").glob("*.py")).write_text("raise SystemExit('it ran')")
    assert cli("plot", "fct", "r", "-o", "fct.png").exit_code == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "bad.py:1: '(' was never closed"),
        ("\nimport nothing_at_all", "bad.py:2: ModuleNotFoundError"),
        (
            DELAY_PLUGIN.replace('"delay"', '"tcp"'),
            'bad.py:19: there is already a transport called "tcp"',
        ),
        (
            DELAY_PLUGIN.replace("window.base_rtt_ps", "window.base"),
            "bad.py:34: on_ack cannot be compiled",
        ),
        (DELAY_PLUGIN.replace("now_ps: int", "now_ps"), "on_ack needs a type for now_ps"),
        (DELAY_PLUGIN.replace(", on_timeout=restart", ""), "its rule has no on_timeout"),
    ],
    ids=range(6),
)
def test_invalid_plugin_is_rejected_with_file_and_line(source, message):
    Path("bad.py").write_text(source)
    assert message in assert_rejected(
        "run", "--plugin", "bad.py", "-t", "star:2", "-s", "ecmp/delay"
    )


def test_workload_with_invalid_host_is_rejected():
    Path("bad.py").write_text(OTHER_PLUGINS.replace("dst=site.hosts[::-1][:half]", "dst=99"))
    assert "two different hosts" in assert_rejected(
        "run", "--plugin", "bad.py", "-t", "star:2", "-w", "mirror"
    )


def test_debug_mode_reaches_studies_and_placement_policies(capsys):
    Path("delay.py").write_text(
        DELAY_PLUGIN.replace("    flow = ", "    print(window)\n    flow = ")
    )
    options = {"topology": "star:2", "workload": "incast:size=3kB", "stack": "ecmp/delay"}
    for _ in range(2):  # The second study does not reuse the first one's run.
        rascnet.compare(**options, plugin="delay.py", debug=True, jobs=2, out="s", plot=False)
        assert "Window(size=10.0, " in capsys.readouterr().out
    Path("others.py").write_text(
        OTHER_PLUGINS.replace("return -float", "print([node]); return -float")
    )
    inputs = {"resources": "uniform:nodes=2,cpu=4", "requests": "poisson:count=3,cpu=1"}
    rascnet.place(plugin="others.py", policy="last-fit", debug=True, **inputs)
    assert "[1]" in capsys.readouterr().out
