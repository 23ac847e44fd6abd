"""Debug mode and the errors of compiled hooks, on the scheme of docs/plugin-tutorial.md."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import assert_rejected, cli

import rascnet
from rascnet.testing import RuleHarness

TUTORIAL = (Path(__file__).parents[2] / "docs/plugin-tutorial.md").read_text()
PLUGIN, UNIT_TEST = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
BODY_START = "    flow, excess_ps = "
BODY_LINE = PLUGIN[: PLUGIN.index(BODY_START)].count("\n") + 1
OPTIONS = {"topology": "star:4", "workload": "incast:size=30kB", "stack": "ecmp/telemetry"}
COMMAND = ["run", "--plugin", "telemetry.py", "--no-plot"]
COMMAND += [text for key, value in OPTIONS.items() for text in (f"--{key}", value)]


@pytest.fixture(autouse=True)
def write_plugin(use_empty_directory):
    Path("telemetry.py").write_text(PLUGIN)


def insert_statement(statement):
    """Make `statement` the first line of `on_ack`."""
    Path("telemetry.py").write_text(PLUGIN.replace(BODY_START, f"    {statement}\n{BODY_START}"))


def test_tutorial_commands_and_unit_test_succeed():
    for line in re.findall(r"^rascnet (.*)", TUTORIAL, re.MULTILINE):
        arguments = shlex.split(line.replace("5MB", "20kB").replace("compare", "compare -j 1"))
        assert cli(*arguments, "--no-plot").exit_code == 0
    namespace = {}
    exec(UNIT_TEST, namespace)
    namespace["test_delay_above_target_shrinks_window"]()
    assert f"telemetry.py:{BODY_LINE}: on_ack: index" in TUTORIAL


def test_harness_runs_a_builtin_rule():
    harness = RuleHarness("tcp:initial_window=3")
    for index in range(5):
        harness.acknowledge(index, 1000)
    assert harness.window.size == 3 + 5


@pytest.mark.parametrize("link", ["10Gbps", "800Gbps"])
def test_tutorial_scheme_holds_its_target(link):
    options = {"topology": "star:17", "workload": "incast:size=5MB", "sample": "2us", "link": link}
    target_us = 10 if link == "10Gbps" else 1
    stack = f"ecmp/telemetry:target={target_us}us"
    result = rascnet.run(**options, stack=stack, plugin="telemetry.py")
    target_packets = target_us * int(link.removesuffix("Gbps")) * 125 / 1500
    assert result.samples["queues"]["deepest"].median() == pytest.approx(target_packets, rel=0.3)
    assert result.summary["drops"] == 0


@pytest.mark.parametrize(
    "features",
    [{"queue": "3p"}, {"loss": "3%", "link": "400Gbps"}, {"credits": True}, {"pfc": True}],
    ids=str,
)
def test_results_are_independent_of_debug_and_threads(features):
    options = {"topology": "torus:3x3", "workload": ["all-to-all:size=9kB", "storage:operations=1"]}
    options |= {"stack": "ecmp/telemetry:target=1us", "plugin": "telemetry.py"} | features
    expected, threaded = (rascnet.run(**options, threads=count) for count in (1, 3))
    assert threaded.summary["threads"] == 3
    for result in (threaded, rascnet.run(**options, debug=True)):
        assert result.flows.equals(expected.flows) and result.links.equals(expected.links)
        assert result.scenario.compute_fingerprint() == expected.scenario.compute_fingerprint()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("assert window.arrived < 3, 'too many'", "on_ack: AssertionError: too many"),
        ("rule.flows[window.slot * 1000].decreased_ps = 1", "000 is outside a span of length"),
        ("window.size = now_ps // (window.slot * 0)", "integer division"),
        ("window.size = window.sise", 'Window has no field "sise". The closest field is "size"'),
        ("window.sise = 1", 'Window has no field "sise"'),
        ("window.size = undefined_name", "undefined_name"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--debug"]], ids=["compiled", "debug"])
def test_mistake_is_one_error_at_its_line(statement, expected, flags):
    insert_statement(statement)
    result = cli(*COMMAND, *flags)
    *traceback, message = result.stderr.splitlines()
    assert result.exit_code == 2
    assert f"telemetry.py:{BODY_LINE}: " in message and expected in message
    assert (f"    {statement}" in traceback) if flags else not traceback


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("print(f'{window.size:.1f}')", "it has an f-string"),
        ("print(window)", "cannot be compiled"),
        ("sizes = [window.size]; window.size = sizes[0]", "cannot allocate"),
        ("import math", "it has an import"),
    ],
)
def test_unsupported_statement_runs_only_in_debug_mode(statement, expected):
    insert_statement(statement)
    message = assert_rejected(*COMMAND)
    assert f"telemetry.py:{BODY_LINE}: " in message and expected in message
    assert cli(*COMMAND, "--debug").exit_code == 0


def test_print_has_the_same_output_compiled_and_in_debug_mode(capsys):
    insert_statement("print('ack', window.arrived, window.size, window.is_marked)")
    outputs = []
    for debug in (False, True):
        rascnet.run(**OPTIONS, plugin="telemetry.py", debug=debug)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] and outputs[0].startswith("ack 1 4.0 False\n")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("window.size = now_ps * now_ps * now_ps / 1e30", "overflows a 64-bit integer"),
        ("window.sent = now_ps * 1000", "Window.sent (int32) cannot store"),
        ("window.size = float('nan')", "Window.size (float64) cannot store nan"),
    ],
)
def test_debug_mode_checks_arithmetic(statement, expected):
    insert_statement(statement)
    with pytest.raises(rascnet.InputError, match=re.escape(expected)) as error:
        rascnet.run(**OPTIONS, plugin="telemetry.py", debug=True)
    assert error.value.line == BODY_LINE and isinstance(error.value.__cause__, ArithmeticError)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("target", "expected"),
    [(1, "window.size is nan"), (2, "its rate is inf"), (3, "window.timer_ps is 0")],
)
def test_invalid_window_rate_or_timer_names_the_flow(target, expected, threads):
    insert_statement(
        "zero = 0.0 * now_ps; window.size += zero / (rule.target_ps != 1); "
        "window.rate_bps /= rule.target_ps != 2; window.timer_ps *= rule.target_ps != 3"
    )
    options = {"workload": [{"id": "alpha", "src": 0, "dst": 1, "bytes": 90_000}]}
    options |= {"stack": f"ecmp/telemetry:target={target}ps", "threads": threads}
    with pytest.raises(rascnet.InputError, match=f"flow alpha under ecmp/telemetry.*{expected}"):
        rascnet.run(**OPTIONS | options, plugin="telemetry.py")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (", window: Window, now_ps: int", ", window: Window", "needs (state, Window, int) -> None"),
        ("port: EgressPort", "port: Window", "but the hook on_dequeue needs (state, EgressPort,"),
        ("on_ack(rule: TelemetryRule", "on_ack(rule: FlowState", "has the type FlowState"),
        ("@kernel\ndef on_ack", "def on_ack", "Add @kernel to on_ack"),
        ("initial_size=4", "initial_sise=4", 'The closest field is "initial_size"'),
        ("self.target,", "self.tagret,", "AttributeError"),
    ],
)
def test_wrong_declaration_is_one_error_with_its_location(old, new, expected):
    Path("telemetry.py").write_text(PLUGIN.replace(old, new))
    message = assert_rejected(*COMMAND, "--debug")
    assert re.search(r"telemetry\.py:\d+: ", message) and expected in message


def test_crash_names_the_plugin_and_pdb_works(start_python):
    insert_statement("breakpoint()")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = start_python("-m", "rascnet", *COMMAND, "--debug", **options)
    assert "(Pdb) 4.0" in process.communicate("p window.size\nquit\n", timeout=100)[0]
    assert process.returncode != 0

    crash = "    packet.owner = 1 << 30\n    delay_ps = "
    Path("telemetry.py").write_text(PLUGIN.replace("    delay_ps = ", crash))
    process = start_python("-m", "rascnet", *COMMAND)
    message = process.communicate(timeout=100)[1].splitlines()[-1]
    assert process.returncode == 3
    assert "SIGSEGV" in message and "telemetry.py" in message and "--debug" in message


@pytest.mark.parametrize(
    ("module", "option", "spec"),
    [
        *(("transport", "stack", f"ecmp/{name}") for name in ("hpcc", "timely", "swift", "rccc")),
        ("routing", "stack", "plb/uec"),
        ("scheduling", "scheduler", "srpt"),
    ],
)
def test_builtin_scheme_gives_the_same_flows_as_a_debugged_plugin(module, option, spec):
    name = spec.removeprefix("ecmp/").removesuffix("/uec")
    source = (Path(rascnet.__file__).parent / module / f"{name}.py").read_text()
    Path("copy_of_builtin.py").write_text(source.replace(f'.add("{name}")', '.add("copy")'))
    options = {"topology": "torus:3x3", "workload": "incast:size=40kB", "stack": "tcp"}
    expected = rascnet.run(**options | {option: spec}, queue="12p")
    options |= {option: spec.replace(name, "copy"), "plugin": "copy_of_builtin.py", "debug": True}
    assert rascnet.run(**options, queue="12p").flows.equals(expected.flows)
