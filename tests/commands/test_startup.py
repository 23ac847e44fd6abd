"""What a process imports: a plain run loads only the libraries and schemes that it uses."""

import subprocess

import pytest
from helpers import cli

from rascnet.allocation.policies.base import POLICIES
from rascnet.routing.base import ROUTINGS
from rascnet.specs import _index_scheme_modules
from rascnet.topology.base import TOPOLOGIES
from rascnet.transport.base import TRANSPORTS
from rascnet.workload.base import WORKLOADS

UNUSED_BY_PLAIN_RUN = (
    *("distributed", "matplotlib", "networkx", "numba", "rich", "scipy", "simpy"),
    *("importlib.metadata", "polars.catalog", "polars.io.iceberg", "xml"),
    *("rascnet.allocation", "rascnet.cosim", "rascnet.figures", "rascnet.fluid.simulation"),
    *("rascnet.papers", "rascnet.placement", "rascnet.services", "rascnet.study"),
    *("rascnet.routing.ugal", "rascnet.transport.dcqcn", "rascnet.transport.ndp"),
    *("rascnet.topology.formats", "rascnet.topology.metrics", "rascnet.workload.rpc"),
)
LIST_MODULES_SCRIPT = """
import atexit, pathlib, sys
from rascnet.commands.main import main

atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
main()
"""
USE_DEFERRED_NAMES_SCRIPT = """
import sys
from rascnet.lazy_imports import enable_lazy_imports

enable_lazy_imports()
import polars
from pydantic.plugin import _loader

assert "polars.io" not in sys.modules and "importlib.metadata" not in sys.modules
_loader.get_plugins()  # Uses a deferred name as a global.
assert "importlib.metadata" in sys.modules
assert polars.io.csv.functions.read_csv is polars.read_csv
assert not hasattr(polars, "absent") and not hasattr(polars.io, "absent")
for package in (polars, polars.io, polars.io.csv):
    for name in package.__all__:
        assert type(getattr(package, name)).__module__ != "rascnet.lazy_imports", name
"""


@pytest.mark.parametrize("options", ["-t fat-tree:k=4 -s tcp", "-t torus:4x4"])
def test_plain_run_does_not_import_unused_modules(start_python, tmp_path, options):
    arguments = f"run {options} -w permutation:size=10kB --no-plot".split()
    assert cli(*arguments).exit_code == 0  # Fills the kernel cache.

    process = start_python("-c", LIST_MODULES_SCRIPT, *arguments, stdout=subprocess.PIPE)

    assert (process.communicate()[1], process.returncode) == ("", 0)
    modules = (tmp_path / "modules.txt").read_text().split()
    assert "rascnet.engine.simulation" in modules
    assert not set(modules).intersection(UNUSED_BY_PLAIN_RUN)


def test_deferred_library_names_resolve_on_first_use(start_python):
    env = {"PYDANTIC_DISABLE_PLUGINS": ""}

    process = start_python("-c", USE_DEFERRED_NAMES_SCRIPT, env=env, stdout=subprocess.PIPE)

    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize(
    ("registry", "package"),
    [
        (POLICIES, "rascnet.allocation.policies"),
        (ROUTINGS, "rascnet.routing"),
        (TOPOLOGIES, "rascnet.topology"),
        (TRANSPORTS, "rascnet.transport"),
        (WORKLOADS, "rascnet.workload"),
    ],
)
def test_source_index_names_the_module_of_every_builtin_scheme(registry, package):
    expected = {name: scheme.__module__ for name, scheme in registry.schemes.items()}

    assert _index_scheme_modules(package).items() >= expected.items()
