import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rascnet import plugins
from rascnet.allocation.policies.base import POLICIES
from rascnet.routing.base import ROUTINGS
from rascnet.scheduling.base import SCHEDULERS
from rascnet.topology.base import TOPOLOGIES
from rascnet.transport.base import TRANSPORTS
from rascnet.workload.base import WORKLOADS

CHECKOUT = Path(__file__).parent.parent


def pytest_runtest_logstart():
    """Exclude all surviving objects from garbage collection, before each test.

    Many runs start with a full collection, which would otherwise traverse the objects of pytest,
    Numba and every other library: about 0.3 s each time.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def unregister_plugins():
    """Remove the schemes that a test's plug-ins register, so that test order does not matter."""
    yield
    if plugins._execute_plugins.cache_info().misses:
        plugins._execute_plugins.cache_clear()
        for registry in (POLICIES, ROUTINGS, SCHEDULERS, TOPOLOGIES, TRANSPORTS, WORKLOADS):
            for name, scheme in list(registry.schemes.items()):
                if scheme.__module__.startswith("rascnet_plugin_"):
                    del registry.schemes[name]


def reset_sigint_handler():
    """Restore SIGINT's default action, which a shell's background job and its children ignore."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start_python():
    """Yield a function that starts a Python subprocess, which is killed after the test."""
    processes = []

    def start_process(*arguments, env=None, **options):
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(CHECKOUT)} | (env or {})
        options = {"env": env, "stderr": subprocess.PIPE, "text": True} | options
        processes.append(subprocess.Popen(command, preexec_fn=reset_sigint_handler, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()
