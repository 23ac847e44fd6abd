"""A kernel's cache key changes with everything that is compiled into it."""

import enum
import importlib
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest
from helpers import create_flow, get_fcts_us, simulate
from llvmlite import binding

from rascnet.jit import Struct, cache, digests, kernel

Pair = namedtuple("Pair", "first second")
FIXED_WINDOW_PLUGIN = """
from rascnet.jit import kernel
from rascnet.specs import option
from rascnet.transport.base import TRANSPORTS
from rascnet.transport.window import Rule, Window, WindowTransport

@TRANSPORTS.add("constant-window")
class ConstantWindow(WindowTransport):
    "The congestion window is `size` packets."

    size: int = option(1, "In packets")

    def rule(self, stack, simulation):
        size = self.size

        @kernel
        def reset_window(rule: Rule, window: Window, now_ps: int) -> None:
            window.size = size

        hooks = dict.fromkeys(("on_ack", "on_loss", "on_timeout"), reset_window)
        return Rule(initial_size=size, **hooks)
"""
MODULE_SOURCE = """
from rascnet.jit import kernel

@kernel
def get_value() -> int:
    return {}
"""


def create_module(**attributes):
    module = ModuleType("parameters")
    vars(module).update(attributes)
    return module


def define_kernel(expression, **global_values):
    """Define a kernel that returns `expression`, in a module with `global_values`."""
    namespace = {"__name__": "example", **global_values}
    exec(f"def get_value() -> float:\n    return {expression}", namespace)
    return kernel(namespace["get_value"])


def test_plugin_option_in_a_closure_takes_effect():
    Path("plugin.py").write_text(FIXED_WINDOW_PLUGIN)

    def measure_fct_us(window_size):
        options = {"stack": f"ecmp/constant-window:size={window_size}", "latency": "50us"}
        return get_fcts_us(
            simulate("star:2", create_flow(0, 1, 400), plugin="plugin.py", **options)
        )[0]

    # One window is sent per RTT of about 202 us, and the last one only travels one way.
    for window_size in (1, 20, 1):
        expected_us = (400 / window_size - 0.5) * 202 + window_size
        assert measure_fct_us(window_size) == pytest.approx(expected_us, rel=0.01)


@pytest.mark.parametrize(
    ("expression", "wrap"),
    [
        ("value", lambda number: number),
        ("value", np.float32),
        ("value[1]", lambda number: (0, number)),
        ("value.second", lambda number: Pair(0, number)),
        ("value[1]", lambda number: np.array([0, number])),
        ("value.WINDOW", lambda number: create_module(WINDOW=number)),
        ("value.inner.size", lambda number: create_module(inner=create_module(size=number))),
        ("value.A.value", lambda number: enum.IntEnum("Mode", {"A": number})),
        ("value()", lambda number: define_kernel("constant", constant=number)),
        ("value.get()", lambda number: create_module(get=define_kernel(str(number)))),
    ],
)
def test_kernel_returns_the_current_value_of_a_global(expression, wrap):
    for number in (1, 2, 1):
        assert define_kernel(expression, value=wrap(number))() == number


def test_changed_module_attribute_recompiles_a_callee(monkeypatch, tmp_path):
    monkeypatch.setenv("RASCNET_CACHE", str(tmp_path))
    parameters = create_module(WINDOW=71)
    callee = define_kernel("parameters.WINDOW", parameters=parameters)
    caller = define_kernel("callee() + 1", callee=callee)

    assert caller() == 72
    parameters.WINDOW = 81
    assert caller() == 82


def test_kernels_with_one_name_in_two_scopes_are_distinct():
    class First:
        @kernel
        def get_value() -> int:
            return 1

    class Second:
        @kernel
        def get_value() -> int:
            return 2

    assert (First.get_value(), Second.get_value()) == (1, 2)


def test_struct_layout_is_part_of_the_digest():
    def compute_digest(**fields):
        Record = type("Record", (Struct,), {"__annotations__": fields})

        @kernel
        def get_size(record: Record) -> float:
            return record.size

        descriptions = digests.describe_reachable(get_size, digests.describe_memoized)
        return digests.compute_digest(descriptions, b"")

    assert compute_digest(size=int) == compute_digest(size=int) != compute_digest(size=float)
    assert compute_digest(size=int, other=int) != compute_digest(other=int, size=int)


def test_redefined_struct_is_compiled_with_its_new_layout(monkeypatch, tmp_path):
    monkeypatch.setenv("RASCNET_CACHE", str(tmp_path))

    def read_weight(**fields):
        Record = type("Record", (Struct,), {"__annotations__": fields})

        @kernel
        def get_weight(record: Record) -> float:
            return record.weight

        return get_weight(Record(weight=5, other=7))

    assert read_weight(weight=int, other=int) == read_weight(other=int, weight=float) == 5


def test_module_edited_after_import_does_not_store_old_code_for_the_new_source(monkeypatch):
    monkeypatch.syspath_prepend(os.getcwd())
    Path("edited_module.py").write_text(MODULE_SOURCE.format(1))
    module = importlib.import_module("edited_module")
    Path("edited_module.py").write_text(MODULE_SOURCE.format(200))

    assert module.get_value() == 1
    assert importlib.reload(module).get_value() == 200
    del sys.modules["edited_module"]


def test_key_includes_numba_version_and_target_triple():
    toolchain = cache._describe_toolchain().decode()

    assert numba.__version__ in toolchain
    assert binding.get_process_triple() in toolchain


def test_warm_run_does_not_import_numba(start_python):
    options = {"topology": "star:2", "stack": "rasc-net", "workload": "incast:size=1kB"}
    code = f"import sys, rascnet; rascnet.run(**{options}); print('numba' in sys.modules)"

    outputs = [
        start_python(
            "-c", code, env={"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        ).communicate()[0]
        for seed in ("1", "2")
    ]

    assert outputs[1] == "False\n"
